"""Trading-day arithmetic, and the annualisation factor of a sequence of bars."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class Calendar:
    """The days of `week_mask` except `holidays`, which are known from `first` to `last`."""

    week_mask: tuple[bool, ...]
    first: date = date.min
    last: date = date.max
    holidays: tuple[date, ...] = ()

    def is_trading_day(self, day: date) -> bool:
        return self.week_mask[day.weekday()] and day not in self.holidays

    def count_days_between(self, earlier: pl.Expr, later: pl.Expr) -> pl.Expr:
        """The number of known trading days after `earlier` and before `later`."""
        start = (earlier + timedelta(days=1)).clip(self.first, self.last)
        end = later.clip(self.first, self.last)
        return pl.business_day_count(
            start, end, week_mask=self.week_mask, holidays=self.holidays
        ).clip(0)

    def add_days(self, day: pl.Expr, count: int, roll: Literal["forward", "backward"]) -> pl.Expr:
        """`day` plus `count` trading days, after a `roll` to a trading day."""
        return day.dt.add_business_days(
            count, week_mask=self.week_mask, holidays=self.holidays, roll=roll
        )

    def compute_bars_a_year(self, dates: np.ndarray) -> float:
        """Compute the number of bars per year.

        Over a year or more, this is the bar count divided by the time span. A shorter span is
        measured as a fraction of the trading days in the year up to its last date.

        Args:
            dates: `[bar]` sorted `datetime64[D]` dates.
        """
        bar_days = dates.astype(int)
        first, last = min(bar_days[0], bar_days[-1] - 1), bar_days[-1]
        days = np.arange(min(first, last - 365) + 1, last + 1)
        is_trading_day = np.is_busday(
            days.astype("datetime64[D]"), self.week_mask, self._holiday_array
        )
        is_trading_day[bar_days[bar_days >= days[0]] - days[0]] = True
        years = (
            is_trading_day[days > first].sum() / is_trading_day.sum() * len(days) / DAYS_PER_YEAR
        )
        return float((bar_days > first).sum() / years)

    @cached_property
    def _holiday_array(self) -> np.ndarray:
        return np.array(self.holidays, "datetime64[D]")
