"""China's A-shares from Tushare Pro, by code or for the whole market."""

from contextlib import closing
from datetime import date, timedelta

import polars as pl
from pydantic import Field, field_validator

from warehouse.sources.daily import compare_with_stored, read_date_ranges, rescale_factors
from warehouse.sources.share_reform import may_precede_reform
from warehouse.sources.source import NotConfiguredError, RefreshContext, Source, SourceSettings
from warehouse.sources.tushare_codes import CodeLoader, validate_rows

MARKET_OVERLAP = timedelta(days=6)  # shorter than a code's, as each day costs a call

_symbol, _factor = pl.col("symbol"), pl.col("adj_factor")


class TushareSettings(SourceSettings):
    whole_market: bool | None = Field(
        None,
        description="Load every A-share, including delisted ones, at one call per trading day.",
    )
    start: str | None = Field(
        None, description="First date to load, such as 2010-01-01. Default: all history."
    )

    @field_validator("start", mode="before")
    @classmethod
    def _parse_start(cls, value: object) -> str:
        return date.fromisoformat(str(value)).isoformat()


class _MarketLoader:
    """Loads by day, oldest first, which needs no list of codes and includes delisted stocks.

    A code whose bar cannot be linked to its earlier factors is deferred, and then loaded by code.
    """

    def __init__(self, codes: CodeLoader) -> None:
        self.codes, self.context, self.client = codes, codes.context, codes.client
        self.deferred: list[str] = self.context.progress.setdefault("deferred", [])
        # Stored factor / Tushare's factor, by code. None means that the scale is unknown.
        self.scales: dict[str, float | None] = dict.fromkeys(codes.date_ranges)

    def load_market(self) -> None:
        progress, start = self.context.progress, self.codes.start
        first = start
        if progress.get("market_from", "9999") <= str(start):
            through = date.fromisoformat(progress["market_through"])
            self._check_overlap(max(start, through - MARKET_OVERLAP), through)
            first = through + timedelta(days=1)
        loaded_from = min(progress.get("market_from", "9999"), str(start))
        for day in _list_weekdays(first, self.codes.end):
            self.context.log_progress(f"the whole market, at {day}")
            rows = self._select_linked(self.client.fetch_day(day))
            progress.update(market_from=loaded_from, market_through=str(day))
            self.context.add_batch(validate_rows(rows))
        self._load_by_code()

    def _check_overlap(self, first: date, last: date) -> None:
        if not (days := [self.client.fetch_day(day) for day in _list_weekdays(first, last)]):
            return
        rows = pl.concat(days)
        new, restated, scales = compare_with_stored(self.context, validate_rows(rows).bars)
        self.scales |= scales
        self._defer_codes(restated)
        missed = rows.join(new, ["symbol", "date"], "semi", maintain_order="left")
        self.context.add_batch(validate_rows(self._select_linked(missed)))

    def _defer_codes(self, codes: list[str]) -> None:
        self.deferred += sorted(set(codes) - set(self.deferred))

    def _select_linked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of codes that are not deferred, with their factors on the stored scale."""
        is_stated = _factor.is_not_null()
        unseen = rows.filter(~_symbol.is_in(list(self.scales))).unique("symbol", keep="first")
        self.scales |= dict(unseen.select(_symbol, pl.when(is_stated).then(1.0)).rows())
        rows = rows.remove(_symbol.is_in([*self.deferred, *self.codes.omitted_from]))
        rows = rows.with_columns(is_stated=is_stated)
        if rows["adj_factor"].count():
            rows = rescale_factors(rows, self.scales)
        is_unlinked = _factor.is_null() & (pl.col("is_stated") | may_precede_reform())
        self._defer_codes(rows.filter(is_unlinked)["symbol"].drop_nulls().to_list())
        return rows.remove(_symbol.is_in(self.deferred))

    def _load_by_code(self) -> None:
        self.context.commit()
        self.codes.date_ranges = read_date_ranges(self.context)
        codes = sorted({*self.deferred, *self.codes.list_repairable()})
        for index, code in enumerate(codes):
            self.context.log_progress(f"{index} of {len(codes)} full histories")
            if code in self.deferred or not self.client.factor_error:
                self.codes.load_history(code)
            if code in self.deferred:
                self.deferred.remove(code)


def _list_weekdays(first: date, last: date) -> list[date]:
    return [day for day in pl.date_range(first, last, eager=True) if day.weekday() < 5]


def _fetch_bars(context: RefreshContext) -> None:
    from warehouse.sources.tushare_api import TushareApi
    from warehouse.sources.tushare_bars import BarClient

    with closing(TushareApi()) as api:
        loader = CodeLoader(context, BarClient(api))
        try:
            if context.settings.whole_market and not context.required_symbols:
                _MarketLoader(loader).load_market()
            else:
                _load_codes(loader, context.list_symbols())
        finally:
            context.result.notes += loader.describe_uncertain()


def _load_codes(loader: CodeLoader, codes: list[str]) -> None:
    if not codes:
        raise NotConfiguredError(
            "tushare has no codes yet. Run `tradetrial refresh tushare --set "
            "symbols=600030.SH,600048.SH`, or with `--set whole_market=true`."
        )
    for index, code in enumerate(codes):
        loader.context.log_progress(f"{index} of {len(codes)} codes")
        loader.update_code(code)


SOURCE = Source(
    "tushare",
    "China's A-shares from Tushare Pro: raw daily bars and their adjustment factors.",
    TushareSettings,
    _fetch_bars,
    includes_delisted=True,
)
