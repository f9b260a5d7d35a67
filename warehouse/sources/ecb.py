"""The European Central Bank's daily reference rates, as cross rates for any pair."""

import io
import os
import zipfile
from collections.abc import Sequence

import polars as pl
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from warehouse.errors import WarehouseError
from warehouse.sources.daily import build_daily_batch
from warehouse.sources.source import RefreshContext, Source, SourceSettings

DEFAULT_URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-hist.zip"
YEN_PAIRS = ("USDJPY", "EURJPY", "GBPJPY")


def load_pairs(context: RefreshContext, archive: bytes, pairs: Sequence[str]) -> None:
    """Add close-only series from the ECB's zip, which holds units of each currency per euro."""
    rates = _parse_rates(archive)
    currencies = sorted(set(rates.columns) - {"date"})
    for pair in pairs:
        base, quote = pair[:3], pair[3:]
        if base == quote or not {base, quote} <= set(currencies):
            context.reject_symbol(
                pair, f"not a pair such as USDJPY made from {', '.join(currencies)}."
            )
            continue
        rows = rates.select("date", symbol=pl.lit(pair), close=pl.col(quote) / pl.col(base))
        if rows["close"].count():
            context.add_batch(build_daily_batch(rows.drop_nulls(), "fx", "eurofxref-hist.zip"))
        else:
            context.reject_symbol(pair, "the ECB never quoted both currencies on one day.")


def _parse_rates(archive: bytes) -> pl.DataFrame:
    try:
        content = zipfile.ZipFile(io.BytesIO(archive)).read("eurofxref-hist.csv")
        table = pl.read_csv(content, infer_schema=False, null_values="N/A")
        currencies = pl.col("^[A-Z]{3}$").cast(pl.Float64)
        return table.select(currencies, date=pl.col("Date").str.to_date("%Y-%m-%d"), EUR=1.0)
    except (zipfile.BadZipFile, KeyError, pl.exceptions.PolarsError) as error:
        raise WarehouseError("The ECB's response is not a rates archive. Try later.") from error


@retry(
    retry=retry_if_exception_type(WarehouseError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(),
    reraise=True,
)
def _download_archive() -> bytes:
    import httpx

    url = os.environ.get("ECB_URL") or DEFAULT_URL
    try:
        return httpx.get(url, follow_redirects=True, timeout=30).raise_for_status().content
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).partition("\n")[0]
        raise WarehouseError(f"The ECB's rates did not download ({cause}). Try later.") from error


def _fetch_bars(context: RefreshContext) -> None:
    load_pairs(context, _download_archive(), context.list_symbols() or YEN_PAIRS)


SOURCE = Source(
    "ecb",
    "The ECB's daily reference rates since 1999, for any pair; no API key.",
    SourceSettings,
    _fetch_bars,
)
