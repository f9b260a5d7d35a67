"""Tushare's bars with their factors, by code or by day, in as few calls as paging allows."""

from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial

import polars as pl

from warehouse.errors import WarehouseError
from warehouse.sources.tushare_api import AccessError, TushareApi

DOCUMENTED_PAGE_SIZE = 6000


class BarClient:
    """Rows have a null adj_factor where Tushare gives none."""

    def __init__(self, api: TushareApi) -> None:
        self._api = api
        self._largest_page_size: Counter[str] = Counter()
        self.factor_error: AccessError | None = None  # once set, factors are not requested again

    def fetch_history(self, code: str, first: date, last: date) -> pl.DataFrame:
        bars = self._page_by_date("daily", code, first, last)
        if bars.height:
            first = bars.select(pl.min("date")).item()
        return self._join_factors(
            bars, partial(self._page_by_date, "adj_factor", code, first, last)
        )

    def fetch_day(self, day: date) -> pl.DataFrame:
        bars = self._page_by_offset("daily", day)
        return self._join_factors(bars, partial(self._page_by_offset, "adj_factor", day))

    def _join_factors(self, bars: pl.DataFrame, fetch: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        if bars.height and not self.factor_error:
            try:
                factors = fetch().filter(pl.col("adj_factor") > 0).unique(["symbol", "date"])
                return bars.join(factors, ["symbol", "date"], "left", maintain_order="left")
            except AccessError as error:
                self.factor_error = error
        return bars.with_columns(adj_factor=pl.lit(None, pl.Float64))

    def _fetch_page(self, name: str, **params: str | int) -> tuple[pl.DataFrame, bool, bool]:
        """A page, the server's `has_more` flag, and whether the page may be truncated."""
        page, has_more = self._api.fetch(name, **params)
        is_largest = page.height >= self._largest_page_size[name]
        self._largest_page_size[name] = max(self._largest_page_size[name], page.height)
        return page, has_more, page.height > 0 and (has_more or is_largest)

    def _page_by_date(self, name: str, code: str, first: date, last: date) -> pl.DataFrame:
        pages = []
        while True:
            page, _, may_continue = self._fetch_page(
                name, ts_code=code, start_date=f"{first:%Y%m%d}", end_date=f"{last:%Y%m%d}"
            )
            pages.append(page.filter(pl.col("date").is_between(first, last), symbol=code))
            oldest = pages[-1].select(pl.min("date")).item()
            if oldest in (None, first) or not may_continue:
                return pl.concat(pages)
            last = oldest - timedelta(days=1)

    def _page_by_offset(self, name: str, day: date) -> pl.DataFrame:
        fetch = partial(self._fetch_page, name, trade_date=f"{day:%Y%m%d}")
        page, has_more, may_continue = fetch()
        rows = page
        while may_continue:
            is_truncated = has_more or page.height >= DOCUMENTED_PAGE_SIZE
            page, has_more, may_continue = fetch(offset=rows.height)
            if page.join(rows, on="symbol", how="semi", nulls_equal=True).height:
                if not is_truncated or name != "daily":  # the offset was ignored
                    break
                raise WarehouseError(
                    f"Tushare gives only {rows.height} of the stocks of {day}. "
                    "Name the codes with --set symbols=... --set whole_market=false."
                )
            rows = pl.concat([rows, page])
        return rows.filter(date=day)
