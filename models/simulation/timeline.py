"""The time axis that a portfolio's instruments share, and the normalisation of weights along it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from models.jit import kernel

# A delisting cannot be told from a halt when it starts. A gap this long counts as a delisting.
DELISTED_AFTER = np.timedelta64(365, "D")


@dataclass(frozen=True)
class Timeline:
    """The distinct timestamps of a market's bars.

    Attributes:
        dates: `[time]` date of each timestamp.
        time_index: `[bar]` index of the bar's timestamp.
        is_last: `[bar]` whether the bar ends its series.
        delisted_at: `[bar]` time index at which the gap after the bar exceeds DELISTED_AFTER,
            or -1.
    """

    dates: np.ndarray
    time_index: np.ndarray
    is_last: np.ndarray
    delisted_at: np.ndarray

    @classmethod
    def build(cls, time_index: np.ndarray, bar_dates: np.ndarray, is_last: np.ndarray) -> Timeline:
        """Build a timeline from `[bar]` arrays, sorted by symbol and time."""
        dates = np.empty(time_index.max() + 1, bar_dates.dtype)
        dates[time_index] = bar_dates
        dates = np.maximum.accumulate(dates)  # markets in other time zones can differ by a day
        deadlines = dates.searchsorted(bar_dates + DELISTED_AFTER, "right")
        next_times = np.where(is_last, len(dates), np.roll(time_index, -1))
        return cls(dates, time_index, is_last, np.where(deadlines < next_times, deadlines, -1))

    def allocate(
        self, spans: Sequence[range], raw_weights: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Divide each raw weight by the sum of every instrument's latest raw weight.

        An instrument with no bar at a time index keeps its weight until it counts as delisted.
        The others are scaled down, if necessary, so that the total is at most 1.

        Args:
            spans: The bar indices of each instrument.
            raw_weights: `[member, bar]` non-negative values for each span. NaN holds the position.

        Returns:
            `[member, bar]` portfolio weights for each span, NaN where the raw weight is.
        """
        lengths = [len(span) for span in spans]
        bars = np.concatenate([np.array(span, int) for span in spans])
        instruments = np.repeat(np.arange(len(spans)), lengths)
        is_delisted = self.delisted_at[bars] >= 0
        # A delisting is one more event, with a raw weight of 0.
        times = np.r_[self.time_index[bars], self.delisted_at[bars[is_delisted]]]
        instruments = np.r_[instruments, instruments[is_delisted]]
        weights = np.hstack([*raw_weights, np.zeros((len(raw_weights[0]), is_delisted.sum()))])
        _normalise_weights(weights, instruments, *group_by_time(times), len(spans))
        return np.split(weights, np.cumsum(lengths), axis=1)[:-1]


def group_by_time(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group events by their `[event]` time indices.

    Returns:
        `[event]` event indices sorted by time, and `[group + 1]` offsets of the groups in them.
    """
    events = times.argsort(kind="stable")
    return events, np.flatnonzero(np.diff(times[events], prepend=-1, append=-1))


@kernel
def _normalise_weights(
    raw_weights: np.ndarray,
    instruments: np.ndarray,
    sorted_events: np.ndarray,
    offsets: np.ndarray,
    instrument_count: int,
) -> None:
    """Overwrite `raw_weights[member, event]` with portfolio weights."""
    for row in raw_weights:
        latest_raw, weights = np.zeros(instrument_count), np.zeros(instrument_count)
        for group in range(len(offsets) - 1):
            events, group_total = sorted_events[offsets[group] : offsets[group + 1]], 0.0
            for event in events:
                if not isnan(row[event]):
                    latest_raw[instruments[event]], weights[instruments[event]] = row[event], 0.0
                    group_total += row[event]
            available = max(1 - weights.sum(), 0.0)
            scale = min(1 / latest_raw.sum(), available / group_total) if group_total > 0 else 0.0
            for event in events:
                if not isnan(row[event]):
                    row[event] = weights[instruments[event]] = row[event] * scale
