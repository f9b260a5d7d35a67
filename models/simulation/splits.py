"""Divides history by date into training, validation and test splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Literal

import polars as pl
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from models.config import BaseConfig
from models.errors import ExperimentError

Split = Literal["train", "validation", "test"]


def _reject_number(value: object) -> object:
    if isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal()):
        raise ValueError(f"write a date as 2016-01-31, not as {value}")
    return value


Day = Annotated[date, BeforeValidator(_reject_number)]
Period = Annotated[str, Field(pattern=r"^[1-9]\d{0,2}(y|mo)$")]

TEST_FRACTION = 0.3
MIN_TRAINING_BARS = 60
MIN_POOL_DAYS = 250  # a pool with fewer dates does not shorten the others' validation split
MAX_FOLDS = 200


@dataclass(frozen=True)
class Fold:
    """The boundaries of one training run and its test. Each split ends where the next starts."""

    number: int
    train_start: date
    validation_start: date
    test_start: date
    test_end: date  # exclusive

    def get_dates(self, split: Split) -> tuple[date, date]:
        """Return the start and the exclusive end of `split`."""
        return {
            "train": (self.train_start, self.validation_start),
            "validation": (self.validation_start, self.test_start),
            "test": (self.test_start, self.test_end),
        }[split]


class SplitConfig(BaseConfig):
    """The settings that determine the folds."""

    train_start: Day | None = None
    """First date of the training split. Earlier bars still feed the features' lookback windows."""
    test_start: Day | None = None
    """First date of the test split. The default is 70% of the way through the distinct timestamps
    of all symbols, between `train_start` and `test_end`."""
    train_bars: PositiveInt | None = None
    """If `test_start` is unset, the test starts after `warmup` plus this many of the timestamps
    that the symbols have in common."""
    test_end: Day | None = None
    """Last date of the test split, inclusive. The default is the end of the data."""
    validation: float = Field(0.2, ge=0, lt=1)
    """Fraction of the dates before the test that is held out, at their end, as the validation
    split. It is used to select checkpoints, and never for gradient updates."""
    warmup: NonNegativeInt = 60
    """Number of bars at the start of each series that are excluded from training and validation."""
    retrain_every: Period | None = None
    """Walk-forward interval in years or months, such as `5y` or `6mo`. Each interval of the test is
    a fold with a newly trained model. The default is one fold."""
    train_window: Period | None = None
    """Length of a rolling window for training and validation, such as `10y` or `18mo`. The default
    is an expanding window."""

    def compute_folds(self, bars: pl.DataFrame, pools: Sequence[Sequence[str]] = ()) -> list[Fold]:
        """Compute the folds, whose test splits are consecutive.

        Args:
            bars: `symbol`, `ts` and `date` of every bar, sorted by symbol and time.
            pools: The groups of symbols that train one model. By default, all form one group.

        Raises:
            ExperimentError: If the test has fewer than 2 dates, or more than MAX_FOLDS folds.
        """
        days = bars["date"].unique().sort()
        start, last = self.test_start or self._compute_default_test_start(bars), days[-1]
        end = min(self.test_end or last, last)
        if days.is_between(start, end).sum() < 2:
            raise ExperimentError(
                f"There is too little history to test on from {start} to {self.test_end or last}: "
                f"the data runs from {days[0]} to {last}. Change test_start or test_end."
            )
        starts = [start]
        if self.retrain_every:
            starts = pl.date_range(
                start, end, self.retrain_every, closed="left", eager=True
            ).to_list()
        if len(starts) > MAX_FOLDS:
            raise ExperimentError(
                f"retrain_every = '{self.retrain_every}' gives {len(starts)} folds, "
                f"and the limit is {MAX_FOLDS}."
            )
        ends = [*starts[1:], end + timedelta(days=1)]
        pool_by_symbol = {symbol: number for number, pool in enumerate(pools) for symbol in pool}
        pool = pl.col("symbol").replace_strict(pool_by_symbol) if pools else pl.lit(0)
        pooled = bars.select("symbol", "date", pool=pool).partition_by("pool")
        usable = [self._list_usable_days(rows) for rows in pooled]
        return [
            self._build_fold(number, usable, *test)
            for number, test in enumerate(zip(starts, ends, strict=True))
        ]

    def _list_usable_days(self, bars: pl.DataFrame) -> pl.Series:
        warmup_end = bars.select(pl.col("date").shift(-self.warmup).over("symbol").min()).item()
        days = bars["date"].unique().sort()
        return days.filter(days >= max(warmup_end or days[0], self.train_start or days[0]))

    def _build_fold(
        self, number: int, pools: list[pl.Series], test_start: date, test_end: date
    ) -> Fold:
        window_start = (
            pl.Series([test_start]).dt.offset_by(f"-{self.train_window or '1000y'}").item()
        )
        pools = [days.filter(days.is_between(window_start, test_start, "left")) for days in pools]
        boundaries = [days.append(pl.Series([test_start])) for days in pools]
        # Validation starts late enough that the shortest pool keeps its fraction for training.
        min_length = min(max(map(len, boundaries)), MIN_POOL_DAYS)
        validation_start = max(
            days[round((len(days) - 1) * (1 - self.validation))]
            for days in boundaries
            if len(days) >= min_length
        )
        return Fold(
            number, min(days[0] for days in boundaries), validation_start, test_start, test_end
        )

    def _select_common_bars(self, bars: pl.DataFrame) -> pl.DataFrame:
        """Return the rows whose timestamp all symbols have."""
        # A series too short to train on must not determine the split of the others.
        length = pl.len().over("symbol")
        bars = bars.filter(length >= pl.min_horizontal(self.min_history_bars, length.max()))
        return bars.filter(pl.len().over("ts") == pl.col("symbol").n_unique())

    def _compute_default_test_start(self, bars: pl.DataFrame) -> date:
        bars = bars.select("symbol", "ts", "date")
        counted = bars if self.train_bars is None else self._select_common_bars(bars)
        in_range = pl.col("date").is_between(
            self.train_start or date.min, self.test_end or date.max
        )
        dates = counted.filter(in_range).group_by("ts").agg(pl.max("date"))["date"].sort()
        if dates.is_empty():
            raise ExperimentError("There are no dates to split. Set test_start.")
        if self.train_bars is None:
            return dates[int(len(dates) * (1 - TEST_FRACTION) + 1e-9)]
        if len(dates) <= self.warmup + self.train_bars:
            raise ExperimentError(
                f"There is too little history: the symbols share {len(dates):,} bars, and warmup "
                f"and train_bars take {self.warmup + self.train_bars:,}. Set test_start."
            )
        return dates[self.warmup + self.train_bars]

    @property
    def min_history_bars(self) -> int:
        """The number of bars that a series needs to affect the default `test_start`."""
        return self.warmup + 2 * MIN_TRAINING_BARS
