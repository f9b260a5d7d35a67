"""Exporter-specific conventions that the files themselves do not state."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from warehouse.readers import vendors


@dataclass(frozen=True)
class Dialect:
    """An exporter's conventions. It is detected by its column names or by its file names."""

    columns: str = ""
    file_name: str = ""
    width: int | None = None  # required column count, if detected by `file_name`
    market: str | None = None
    zone: str | None = None
    former_zone: tuple[str, datetime] | None = None  # with the time at which `zone` replaced it
    date_order: str | None = None
    volume_in_lots: bool = False  # Chinese volume is in lots of 100
    pads_closed_hours: bool = False  # fills closed hours with flat bars
    labels_bar_end: bool = False
    labels_day_end: bool = False  # a daily row at midnight is the previous day's close
    timeframe: str | None = None
    extra_text_columns: str = ""  # columns with no role, passed to `convert` as text
    extra_number_columns: str = ""  # likewise, as numbers
    convert: vendors.Conversion | None = None


_CRSP = Dialect(
    market="us",
    extra_text_columns="permno",
    extra_number_columns="ret dlyret mthret cfacpr",
    convert=vendors.convert_crsp,
)
_JQUANTS = Dialect(
    extra_number_columns="adjustmentfactor adjustmentclose adjfactor adjc",
    convert=vendors.convert_jquants,
)


DIALECTS = {
    "Tushare": Dialect("tradedate vol", volume_in_lots=True),
    "old Tushare": Dialect("pricechange pchange", market="cn", volume_in_lots=True),
    "Eastmoney or akshare": Dialect("成交量 成交额 振幅", volume_in_lots=True),
    "akshare intraday": Dialect("成交量 成交额 均价", volume_in_lots=True),
    "Nasdaq.com": Dialect("closelast", date_order="mdy"),
    "Stooq": Dialect("ticker per openint", zone="Europe/Warsaw", labels_bar_end=True),
    "Dukascopy": Dialect("gmttime", date_order="dmy", pads_closed_hours=True),
    "Dukascopy local": Dialect("localtime", date_order="dmy", pads_closed_hours=True),
    "JForex": Dialect(file_name=r"_(bid|ask)_\d", date_order="dmy", pads_closed_hours=True),
    "HistData": Dialect(
        file_name=r"^dat_(ascii|mt|xlsx|nt|ms)_",
        zone="Europe/London-5",
        former_zone=("America/New_York", datetime(2018, 12, 16)),
    ),
    "Pinnacle": Dialect(file_name=r"^\w\w_(rad|rev|non)$", market="futures", date_order="mdy"),
    "tradetrial": Dialect("ts timeframe", zone="UTC"),
    "Binance": Dialect(
        file_name=r"-(?P<timeframe>[1-9]\d*(?-i:[smhdw]|mo))-\d{4}-\d\d", width=12, market="crypto"
    ),
    # Its `name` column is the numeric ID of the quote currency.
    "CoinMarketCap": Dialect("timeopen timeclose", market="crypto", extra_text_columns="name"),
    "CoinGecko": Dialect("snappedat", market="crypto", labels_bar_end=True, labels_day_end=True),
    "CRSP daily": replace(_CRSP, columns="dlycaldt"),
    "CRSP monthly": replace(_CRSP, columns="mthcaldt", timeframe="1mo"),
    "CRSP legacy": replace(_CRSP, columns="prc"),
    "J-Quants": replace(_JQUANTS, columns="adjustmentfactor code"),
    "J-Quants without codes": replace(_JQUANTS, columns="adjustmentfactor adjustmentclose"),
    "J-Quants 2": replace(_JQUANTS, columns="adjfactor c vo"),
    "Polygon": Dialect("ticker windowstart", convert=vendors.convert_polygon),
    "pysystemtrade": Dialect("pricecontract carrycontract", market="futures", timeframe="1d"),
    **{
        f"Investing.com, {close}": Dialect(close, date_order="dmy")
        for close in ("dernier", "último", "ultimo", "terakhir", "lầncuối")
    },
}
_FILE_NAME_PATTERNS = [(re.compile(d.file_name, re.I), d) for d in DIALECTS.values() if d.file_name]
NO_DIALECT = Dialect()


@lru_cache(maxsize=1024)
def find_dialect_by_columns(names: frozenset[str]) -> Dialect:
    matching = (d for d in DIALECTS.values() if d.columns and names.issuperset(d.columns.split()))
    return next(matching, NO_DIALECT)


def find_dialect_by_name(stem: str, width: int) -> Dialect:
    for pattern, dialect in _FILE_NAME_PATTERNS:
        if dialect.width in (None, width) and (match := pattern.search(stem)):
            return replace(dialect, timeframe=match.groupdict().get("timeframe"))
    return NO_DIALECT
