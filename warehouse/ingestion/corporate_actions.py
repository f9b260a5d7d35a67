"""Finds corporate actions where a bar's `prev_close` differs from the previous bar's `close`.

If trading days lie between the two bars, either the stock was suspended and resumed ex-rights, or
rows are missing and the price moved on those days. Only the first is an action.
"""

from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import polars as pl

from markets.definitions import MARKETS
from markets.rules import evaluate_rule, get_rules
from warehouse.ingestion.batch import HALTS_SCHEMA
from warehouse.ingestion.resample import DAY, parse_duration
from warehouse.schema.market import SYMBOL_TIMEFRAME
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home
from warehouse.storage.series import is_group_start

ADJUSTED_TOLERANCE = 2e-3  # relative rounding error of prev_close in rescaled prices
MAX_CONSOLIDATION_STEP = 0.7  # a factor falls only in a reverse split, by this ratio or lower
LIMIT_MARGIN = 0.01  # limit prices are rounded to a tick
MAX_LIMIT_DAYS = 3  # over a longer gap, price limits allow more than any likely move
MAX_SUSPENSION_DAYS = 200  # a longer gap is more likely a missing year of rows
MIN_SPLIT_RATIO = 1.2

_previous_close, _reference_price, _step = (
    pl.col("close").shift(),
    pl.col("prev_close"),
    pl.col("step"),
)


def _is_in_cents(*prices: pl.Expr) -> pl.Expr:
    return pl.all_horizontal((price - price.round(2)).abs() < 1e-6 for price in prices)


def get_implied_step() -> pl.Expr:
    """factor[t] / factor[t-1] implied by `prev_close` if no day is missing; 1 if no action."""
    step = _previous_close / _reference_price
    tolerance = (
        pl.when(_is_in_cents(_previous_close, _reference_price))
        .then(1e-6)
        .otherwise(ADJUSTED_TOLERANCE)
    )
    is_action = (step > 1 + tolerance) | step.is_between(0, MAX_CONSOLIDATION_STEP, closed="right")
    starts_day = ~is_group_start(*SYMBOL_TIMEFRAME) & is_group_start("date")
    return pl.when(is_action & starts_day).then(step).otherwise(1.0)


@dataclass(frozen=True)
class ActionFinder:
    """Distinguishes corporate actions from price moves on missing days."""

    home: Home
    markets: pl.DataFrame  # the `market` and `asset_class` of each series
    authoritative: bool  # whether the source has every bar, so that each gap is a suspension
    halts: list[pl.DataFrame] = field(default_factory=list)

    def find_steps(self, bars: pl.DataFrame) -> pl.Series:
        """factor[t] / factor[t-1] for each of the sorted `bars`; 1 where there is no action."""
        steps = bars.select(get_implied_step()).to_series()
        if self.authoritative:
            return steps
        gaps = (
            bars.select(
                *SYMBOL_TIMEFRAME,
                "date",
                "prev_close",
                before=_previous_close,
                after=pl.col("date").shift(),
            )
            .with_columns(step=steps)
            .with_row_index()
            .filter(_step != 1, pl.col("date") - pl.col("after") > DAY)
            .join(self.markets, SYMBOL_TIMEFRAME)
        )
        for (market, timeframe), group in gaps.group_by("market", "timeframe"):
            counted = self._count_missing_days(group, market, parse_duration(timeframe))
            if (ambiguous := counted.filter(pl.col("missing") > 0)).height:
                price_moves = ambiguous.remove(
                    _is_split_ratio() | _is_implausible(ambiguous, market)
                )
                steps = steps.scatter(price_moves["index"].sort(), 1.0)
        return steps

    def _count_missing_days(
        self, gaps: pl.DataFrame, market: str, bar_length: timedelta
    ) -> pl.DataFrame:
        """Add `missing`: the trading days in each gap that have neither a bar nor a halted row."""
        calendar = load_calendar(self.home, market)
        # A long bar may be dated at either end of its period, so only a skipped period counts.
        margin = timedelta(days=bar_length.days * 3 // 2 if bar_length > DAY else 0)
        skipped = calendar.count_days_between(pl.col("after") + margin, pl.col("date"))
        halt = pl.col("halt")
        halted = (
            gaps.join(
                pl.concat([HALTS_SCHEMA.to_frame(), *self.halts]).rename({"date": "halt"}), "symbol"
            )
            .filter(halt.is_between("after", "date", closed="none"))
            .filter(calendar.count_days_between(halt - DAY, halt + DAY) > 0)
            .group_by("index")
            .agg(halted=halt.n_unique())
        )
        missing = skipped - pl.col("halted").fill_null(0)
        return gaps.join(halted, "index", "left").with_columns(missing=missing)


def _is_split_ratio() -> pl.Expr:
    """Whether `step` is, to the cent, an n-for-10 split or a 1-for-n reverse split."""
    ratio = pl.when(_step > 1).then(_step.round(1)).otherwise(1 / (1 / _step).round())
    is_exact = (pl.col("before") / ratio - _reference_price).abs() < 0.00501
    return is_exact & ~ratio.is_between(MAX_CONSOLIDATION_STEP, MIN_SPLIT_RATIO, closed="none")


def _is_implausible(gaps: pl.DataFrame, market: str) -> pl.Expr:
    """Whether `step` is larger than any move that the price could make on the `missing` days."""
    limits = [
        evaluate_rule(
            get_rules(market, symbol, asset_class)["price_limit"], np.array([day], "M8[D]")
        )
        for symbol, asset_class, day in gaps.select("symbol", "asset_class", "date").rows()
    ]
    limit = pl.lit(pl.Series(np.concatenate(limits), dtype=pl.Float64)) + LIMIT_MARGIN
    missing, jump_ratio = pl.col("missing"), MARKETS[market].jump_ratio
    is_limited = (limit < 1) & (missing <= MAX_LIMIT_DAYS) & (pl.col("timeframe") == "1d")
    max_fall = pl.when(is_limited).then((1 - limit) ** -missing).otherwise(jump_ratio)
    # Consolidations are rare, and have large ratios.
    max_rise = pl.when(is_limited).then((1 + limit) ** missing).otherwise(jump_ratio**2)
    return (missing <= MAX_SUSPENSION_DAYS) & ~_step.is_between(1 / max_rise, max_fall)
