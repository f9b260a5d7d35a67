"""The standard features, computed incrementally in one compiled pass.

A series' state holds its running averages as of `LOOKBACK` bars ago, and its prices since then.
Results are bit-identical however the bars are split between calls. All kernels are in this file
because Numba's cache is not invalidated by a change to a kernel in another file.
"""

from collections.abc import Sequence
from math import inf, isnan, nan, sqrt
from typing import Any

import numpy as np
import polars as pl
from numba import njit

STANDARD_FEATURES = (
    *("ewmsd", "ret_1d", "ret_1m", "ret_2m", "ret_3m", "ret_1y", "macd", "rsi_14", "rsi_30"),
    *("open_change", "close_change", "close_z"),
)
# Arrays, because Numba would compile a separate specialisation for each integer constant.
WINDOWS, HORIZONS = np.array([63, 252]), np.array([1, 21, 42, 63, 252])
LOOKBACK = int(WINDOWS.sum())
EWMSD_SPAN = 60
RSI_PERIODS = (14, 30)
MACD_TIMESCALES = (8, 24, 16, 48, 32, 96)  # short and long, in pairs

# Indices into a state. States are stored, so a change here needs a migration.
_BAR_COUNT, _DIFF_COUNT, _PRICE, _DIFF_WEIGHT, _DIFF_MEAN, _DIFF_VARIANCE, _DIFF_BIAS = range(7)
_GAINS, _LOSSES, _WEIGHTS, _MEANS, _RECENT = 7, 9, 11, 17, 23
_INITIAL_STATE = np.r_[np.zeros(_RECENT), np.full(LOOKBACK, nan)]

type Arrays = tuple[np.ndarray, ...]  # NaN marks a missing value
_JIT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
kernel = njit(cache=True, **_JIT_OPTIONS)


def compute_standard_features(
    bars: pl.DataFrame, starts: pl.Series, states: Sequence[bytes | None] = ()
) -> tuple[pl.DataFrame, list[bytes]]:
    """Compute the standard features, resuming each series from its state.

    Args:
        bars: `open`, `close` and `adj_factor`, sorted by series and time.
        starts: `[bar]` booleans, true on the first bar of each series.
        states: Each series' state from an earlier call. Without one, a series has no earlier bars.

    Returns:
        A frame with a row per bar and a column per feature, and each series' updated state.
    """
    adjusted = bars.select(pl.col("open", "close") * pl.col("adj_factor"))
    opens, closes = (column.to_numpy(writable=True) for column in adjusted)
    bounds = np.append(np.flatnonzero(starts), bars.height)
    state_matrix = np.tile(_INITIAL_STATE, (len(bounds) - 1, 1))
    for series, state in enumerate(states):
        if state:
            state_matrix[series] = np.frombuffer(state)
    columns = tuple(
        np.empty((len(STANDARD_FEATURES), bars.height))
    )  # a single allocation gets huge pages
    _compute_all_series(opens, closes, bounds, state_matrix, columns)
    features = pl.DataFrame(dict(zip(STANDARD_FEATURES, columns, strict=True)), nan_to_null=True)
    return features, [state.tobytes() for state in state_matrix]


@kernel
def _compute_all_series(
    opens: np.ndarray, closes: np.ndarray, bounds: np.ndarray, states: np.ndarray, columns: Arrays
) -> None:
    for series in range(len(states)):
        start, stop = bounds[series], bounds[series + 1]
        features = _compute_series(states[series], opens[start:stop], closes[start:stop])
        for index in range(len(features)):
            column, values = columns[index][start:stop], features[index][LOOKBACK:]
            for t in range(len(column)):
                column[t] = values[t] if abs(values[t]) < inf else nan


@kernel
def _compute_series(state: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> Arrays:
    """One `[LOOKBACK + bar]` array per standard feature, in order. Updates `state`."""
    prices, start_index = _extend_prices(state, closes), int(state[_BAR_COUNT])
    ewmsd, rsi, macd_lines = _compute_averages(state, prices)

    quarter, year = WINDOWS
    macd, quarter_std = (
        np.full(len(prices), 0.0),
        compute_rolling_statistics(prices, quarter, start_index)[1],
    )
    for k in range(len(macd_lines)):
        trend = divide_by_std(macd_lines[k], quarter_std, prices)
        scaled = divide_by_std(
            trend, compute_rolling_statistics(trend, year, start_index)[1], trend
        )
        for t in range(len(prices)):
            macd[t] += scaled[t] / len(macd_lines)

    open_change, close_change = np.empty(len(prices)), np.empty(len(prices))
    for t in range(len(opens)):
        open_change[LOOKBACK + t] = opens[t] / prices[LOOKBACK + t - 1] - 1
        close_change[LOOKBACK + t] = closes[t] / opens[t] - 1

    deviations, year_std = compute_rolling_statistics(prices, year, start_index)
    return (
        ewmsd,
        compute_momentum(prices, ewmsd, HORIZONS[0]),
        compute_momentum(prices, ewmsd, HORIZONS[1]),
        compute_momentum(prices, ewmsd, HORIZONS[2]),
        compute_momentum(prices, ewmsd, HORIZONS[3]),
        compute_momentum(prices, ewmsd, HORIZONS[4]),
        macd,
        rsi[0],
        rsi[1],
        open_change,
        close_change,
        divide_by_std(deviations, year_std, prices),
    )


@kernel
def _extend_prices(state: np.ndarray, closes: np.ndarray) -> np.ndarray:
    """Append forward-filled `closes` to the state's prices, and store the last `LOOKBACK`."""
    prices = np.empty(LOOKBACK + len(closes))
    for t in range(LOOKBACK):
        prices[t] = state[_RECENT + t]
    for t in range(len(closes)):
        prices[LOOKBACK + t] = prices[LOOKBACK + t - 1] if isnan(closes[t]) else closes[t]
    for t in range(LOOKBACK):
        state[_RECENT + t] = prices[len(closes) + t]
    return prices


@kernel
def _compute_averages(state: np.ndarray, prices: np.ndarray) -> Arrays:
    """The recursive averages: `ewmsd` `[bar]`, RSIs `[2, bar]` and MACD lines `[3, bar]`."""
    bar_count, current = len(prices), state[:_RECENT].copy()
    ewmsd, rsi, macd_lines = np.empty(bar_count), np.empty((2, bar_count)), np.empty((3, bar_count))
    for t in range(bar_count):
        current[_BAR_COUNT] += 1
        if not isnan(prices[t]):
            _update_averages(current, prices[t])
        if t == bar_count - 1 - LOOKBACK:
            for index in range(_RECENT):
                state[index] = current[index]

        variance = current[_DIFF_VARIANCE] / (1 - current[_DIFF_BIAS])
        ewmsd[t] = sqrt(variance) if current[_DIFF_COUNT] >= EWMSD_SPAN else nan
        for k in range(len(RSI_PERIODS)):
            total_change = current[_GAINS + k] + current[_LOSSES + k]
            gain_ratio = current[_GAINS + k] / total_change if total_change else 0.5
            rsi[k, t] = 100 * gain_ratio if current[_DIFF_COUNT] >= RSI_PERIODS[k] else nan
        for k in range(len(MACD_TIMESCALES) // 2):
            macd_lines[k, t] = current[_MEANS + 2 * k] - current[_MEANS + 2 * k + 1]
    return ewmsd, rsi, macd_lines


@kernel
def _update_averages(current: np.ndarray, price: float) -> None:
    """Update the running averages by one bar. All but Wilder's use bias-adjusted weights."""
    if current[_WEIGHTS]:  # the first bar has no price difference
        diff = price - current[_PRICE]
        current[_DIFF_COUNT] += 1
        current[_DIFF_WEIGHT] = current[_DIFF_WEIGHT] * (1 - 2 / (EWMSD_SPAN + 1)) + 1
        rate, residual = 1 / current[_DIFF_WEIGHT], diff - current[_DIFF_MEAN]
        current[_DIFF_MEAN] += rate * residual
        current[_DIFF_VARIANCE] = (1 - rate) * (
            current[_DIFF_VARIANCE] + rate * residual * residual
        )
        current[_DIFF_BIAS] = (1 - rate) * (1 - rate) * current[_DIFF_BIAS] + rate * rate
        gain, loss = (diff, 0.0) if diff > 0 else (0.0, -diff)
        for k in range(len(RSI_PERIODS)):  # a simple mean over the first period
            rate = (
                1 / current[_DIFF_COUNT]
                if current[_DIFF_COUNT] < RSI_PERIODS[k]
                else 1 / RSI_PERIODS[k]
            )
            current[_GAINS + k] += rate * (gain - current[_GAINS + k])
            current[_LOSSES + k] += rate * (loss - current[_LOSSES + k])
    current[_PRICE] = price
    for k in range(len(MACD_TIMESCALES)):
        current[_WEIGHTS + k] = current[_WEIGHTS + k] * (1 - 1 / MACD_TIMESCALES[k]) + 1
        current[_MEANS + k] += (price - current[_MEANS + k]) / current[_WEIGHTS + k]


@kernel
def divide_by_std(values: np.ndarray, stds: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`values / stds`, or NaN where the std is within rounding error of `levels`."""
    ratios = np.empty(len(values))
    for t in range(len(values)):
        ratios[t] = values[t] / stds[t] if stds[t] > 1e-7 * abs(levels[t]) else nan
    return ratios


@kernel
def compute_momentum(prices: np.ndarray, volatility: np.ndarray, horizon: int) -> np.ndarray:
    """`(prices[t] - prices[t - horizon]) / (volatility[t] * sqrt(horizon))`, as `[bar]`."""
    changes, scale = np.full(len(prices), nan), 1 / sqrt(horizon)
    later_prices, defined_changes = prices[horizon:], changes[horizon:]
    for t in range(len(later_prices)):
        defined_changes[t] = (later_prices[t] - prices[t]) * scale
    return divide_by_std(changes, volatility, prices)


@kernel
def compute_rolling_statistics(values: np.ndarray, window: int, start_index: int) -> Arrays:
    """Compute deviations from a rolling mean, and the rolling sample std.

    Each window is summed outwards from an anchor inside it, so a value outside the window
    contributes no rounding error. Anchors are at multiples of `window` from the series' first bar.

    Args:
        values: `[bar]`.
        window: The window length in bars.
        start_index: The index of `values[0]` in its series.

    Returns:
        `values` minus the mean of the trailing window, and that window's std, both `[bar]`. They
        are NaN where the window is incomplete or contains a NaN.
    """
    sums, squares = np.full(len(values) + window, nan), np.full(len(values) + window, nan)
    deviations = np.full(len(values), nan)
    for anchor in range(-start_index % window, len(values), window):
        level, total, square = values[anchor], 0.0, 0.0
        for lag in range(min(window, anchor + 1)):
            centred = values[anchor - lag] - level
            total, square = total + centred, square + centred * centred
            sums[anchor + window - 1 - lag], squares[anchor + window - 1 - lag] = total, square
        total, square = 0.0, 0.0
        for t in range(anchor, min(anchor + window, len(values))):
            deviations[t] = centred = values[t] - level
            total, square = total + centred, square + centred * centred
            sums[t] += total
            squares[t] += square
    for t in range(len(values)):
        mean = sums[t] * (1 / window)
        deviations[t] -= mean
        squares[t] = sqrt((squares[t] - sums[t] * mean) * (1 / (window - 1)))
    return deviations, squares[: len(values)]
