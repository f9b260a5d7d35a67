"""Loads Tushare's codes one at a time, and records which histories need `adj_factor`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import polars as pl

from markets.clock import get_last_finished_day
from markets.definitions import MARKETS
from warehouse.ingestion.adjustment import fill_factors
from warehouse.ingestion.batch import BarBatch
from warehouse.sources.daily import (
    OVERLAP,
    build_daily_batch,
    compare_with_stored,
    read_date_ranges,
)
from warehouse.sources.share_reform import FIRST_REFORM, find_uncertain_steps, may_precede_reform
from warehouse.sources.source import RefreshContext, get_state_path
from warehouse.storage.store import Snapshot, split_into_batches

if TYPE_CHECKING:
    from warehouse.sources.tushare_bars import BarClient

FIRST_TRADING_DAY = MARKETS["cn"].calendar_start
MAX_LISTED_CODES = 20
_CODE = re.compile(r"\d{6}\.(SH|SZ|BJ)")


def validate_rows(rows: pl.DataFrame) -> BarBatch:
    return build_daily_batch(rows, "cn", "Tushare daily")


class CodeLoader:
    def __init__(self, context: RefreshContext, client: BarClient) -> None:
        self.context, self.client = context, client
        self.start = date.fromisoformat(context.settings.start or str(FIRST_TRADING_DAY))
        self.end = get_last_finished_day("cn")
        self.date_ranges = read_date_ranges(context)
        # By code: the uncertain steps before which, and from which, bars are omitted.
        self.omitted_before: dict[str, str] = context.progress.setdefault("left_out_before", {})
        self.omitted_from: dict[str, str] = context.progress.setdefault("left_out_from", {})
        # By code: the last uncertain step, if any, among stored factors that were never verified.
        if "unverified" not in context.progress:
            context.progress["unverified"] = self._find_unverified()
        self.unverified: dict[str, str | None] = context.progress["unverified"]
        for record in (self.omitted_before, self.omitted_from, self.unverified):
            for removed in record.keys() - self.date_ranges.keys():
                del record[removed]

    def list_repairable(self) -> list[str]:
        return sorted({*self.omitted_before, *self.omitted_from, *self.unverified})

    def update_code(self, code: str) -> None:
        if not _CODE.fullmatch(code):
            self.context.reject_symbol(
                code, "write Tushare codes with their exchange, as 600030.SH."
            )
        elif (
            instrument_type := MARKETS["cn"].find_instrument_type(code, None)
        ) and "fund" in instrument_type.name:
            self.context.reject_symbol(
                code, "it is a fund, and Tushare's `daily` has only stocks. Use yahoo or a file."
            )
        elif not (self._append_recent(code) or self.load_history(code)):
            self.context.reject_symbol(
                code, f"Tushare has no bars since {self.start}. Check the code."
            )

    def load_history(self, code: str) -> bool:
        """Load the bars of `code` whose factors are certain. Return whether Tushare has any."""
        first = (
            min(self.start, self.date_ranges[code][0]) if code in self.date_ranges else self.start
        )
        history = validate_rows(self.client.fetch_history(code, first, self.end))
        if history.bars.is_empty() and history.rejected.is_empty():
            return False
        steps = self._find_steps(history.bars, first == FIRST_TRADING_DAY)
        bars = self._omit_uncertain_bars(code, history.bars, steps)
        if not steps and bars["adj_factor"].count():
            self.unverified.pop(code, None)
        self.context.progress.setdefault("codes", {})[code] = str(self.start)
        self.context.add_batch(replace(history, bars=_fill_factors(bars)))
        return True

    def describe_uncertain(self) -> list[str]:
        """Notes on the omitted bars, and on stored bars that may be wrong."""
        cause = self.client.factor_error or "Tushare gave no adj_factor for those days."
        reason = (
            "pre_close misses the bonus shares of the share reform, which began in 2005. "
            f"The next refresh with a token that may call adj_factor corrects this. {cause}"
        )
        problems: dict[str, Mapping[str, str | None]] = {
            "Bars are left out before these dates": self.omitted_before,
            "Bars are left out from these dates": self.omitted_from,
            "Stored returns may be wrong up to these dates": self.unverified,
        }
        return [
            f"tushare: {problem}: {entries}. Without adj_factor, {reason}"
            for problem, dates in problems.items()
            if (entries := self._format_codes(dates))
        ]

    def _format_codes(self, dates: Mapping[str, str | None]) -> str:
        entries = [f"{code} {day}" for code, day in sorted(dates.items()) if day]
        if (omitted_count := len(entries) - MAX_LISTED_CODES) > 0:
            path = get_state_path(self.context.home, self.context.name)
            entries[MAX_LISTED_CODES:] = [f"and {omitted_count} more that {path} lists"]
        return ", ".join(entries)

    def _append_recent(self, code: str) -> bool:
        """Add the new bars, or return False if the overlap shows that a full reload is needed."""
        loaded_from = self.context.progress.get("codes", {}).get(code, "9999")
        if code not in self.date_ranges or loaded_from > str(self.start):
            return False
        first, last = self.date_ranges[code]
        recent = validate_rows(
            self.client.fetch_history(code, max(first, last - OVERLAP), self.end)
        )
        if code in self.list_repairable() and not self.client.factor_error:
            return False
        new, restated, scales = compare_with_stored(self.context, recent.bars)
        is_unscaled = scales.get(code) is None and recent.bars["adj_factor"].count()
        has_new_step = any(step > last for step in self._find_steps(recent.bars, False))
        if restated or is_unscaled or has_new_step:
            return False
        self.context.add_batch(replace(recent, bars=new))
        return True

    def _find_steps(self, bars: pl.DataFrame, is_from_listing: bool) -> list[date]:
        return find_uncertain_steps(self.context.home, bars, is_from_listing)["date"].to_list()

    def _omit_uncertain_bars(
        self, code: str, bars: pl.DataFrame, steps: list[date]
    ) -> pl.DataFrame:
        """Keep the bars linked by certain steps to the stored bars, or else to the latest bar."""
        first, last = self.date_ranges.get(code, (date.max, date.max))
        lower = max((step for step in steps if step <= first), default=None)
        upper = min((step for step in steps if step > last), default=None)
        for record, step in ((self.omitted_before, lower), (self.omitted_from, upper)):
            record.pop(code, None)
            record |= {code: str(step)} if step else {}
        return bars.filter(pl.col("date").is_between(lower or date.min, upper or date.max, "left"))

    def _find_unverified(self) -> dict[str, str | None]:
        """Codes whose reform years were stored from pre_close, with their last uncertain step."""
        series = (
            self.context.read_series()
            .filter(pl.col("last_date") >= FIRST_REFORM, timeframe="1d")
            .with_columns(date="first_date")
        )
        series = series.filter(may_precede_reform())
        last_steps: dict[str, str | None] = dict.fromkeys(series["symbol"])
        for batch in split_into_batches(series):
            bars = Snapshot(self.context.home).read_series("bars", self.context.name, batch)
            bars = bars.with_columns(adj_factor=None)
            steps = find_uncertain_steps(self.context.home, bars, self.start == FIRST_TRADING_DAY)
            last_steps |= {code: str(day) for code, day in steps.iter_rows()}
        return last_steps


def _fill_factors(bars: pl.DataFrame) -> pl.DataFrame:
    """Derive one code's missing factors, on the scale of those that Tushare gives."""
    if bars["adj_factor"].count() in (0, bars.height):
        return bars
    derived = fill_factors(bars.with_columns(adj_factor=pl.lit(None, pl.Float64)))["adj_factor"]
    scale = (bars["adj_factor"] / derived).forward_fill().backward_fill()
    return bars.with_columns(pl.col("adj_factor").fill_null(derived * scale))
