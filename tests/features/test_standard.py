from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import talib
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from polars.testing import assert_frame_equal

from features.standard import LOOKBACK, compute_rolling_statistics, compute_standard_features
from tests.markets import generate_random_walk, make_candles

few_examples = settings(max_examples=25)


def compute_for_one_series(bars, states=()):
    return compute_standard_features(bars, pl.int_range(bars.height, eager=True) == 0, states)


@few_examples
@given(st.integers(0, 1000), st.sets(st.integers(1, 1199), max_size=6))
@example(0, {LOOKBACK - 1, LOOKBACK, LOOKBACK + 1, 1199})
def test_incremental_features_equal_those_of_a_single_pass(seed, split_points):
    close = generate_random_walk(1200, seed)
    close[400 : 400 + seed % 100] = close[400]  # a halt, which may give nulls in `macd`
    bars, chunks, states = make_candles(close), [], ()
    for start, stop in pairwise([0, *sorted(split_points), bars.height]):
        chunk, states = compute_for_one_series(bars[start:stop], states)
        chunks.append(chunk)
    expected, last_states = compute_for_one_series(bars)
    assert_frame_equal(pl.concat(chunks), expected, check_exact=True)
    assert states == last_states


@pytest.mark.parametrize("period", [14, 30])
@pytest.mark.parametrize(
    "close",
    [
        generate_random_walk(900),
        np.full(50, 5.0),
        np.arange(1.0, 50),
        np.r_[generate_random_walk(40), [90.0] * 200],
    ],
    ids=["walk", "flat", "rising", "halted"],
)
def test_rsi_equals_ta_libs(close, period):
    actual = compute_for_one_series(make_candles(close))[0][f"rsi_{period}"].to_numpy()
    np.testing.assert_allclose(actual, talib.RSI(close, period), rtol=1e-10)


@few_examples
@given(st.lists(st.integers(0, 149), max_size=4), st.integers(2, 40), st.integers(0, 100))
def test_rolling_statistics_equal_numpys_and_are_nan_only_while_the_window_has_a_nan(
    nan_indices, window, start_index
):
    values = generate_random_walk(150)
    values[nan_indices] = np.nan
    windows = sliding_window_view(np.r_[[np.nan] * (window - 1), values], window)
    deviations, std = compute_rolling_statistics(values, window, start_index)
    np.testing.assert_allclose(deviations, values - windows.mean(1), atol=1e-10)
    np.testing.assert_allclose(std, windows.std(1, ddof=1), rtol=1e-9)
