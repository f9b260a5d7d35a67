from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from features.compute import compute_features
from features.registry import FEATURE_SETS, INDICATORS
from tests.markets import generate_random_walk, make_bars, make_candles, read_bars_csv

BARS = make_candles(generate_random_walk(1300))
PRICE, OPEN = (pd.Series(BARS[name].to_numpy()) for name in ("close", "open"))


def compute_wilder_averages(price, period):
    """Smoothed gains and losses, seeded with the simple mean of the first period."""

    def smooth_moves(moves):
        moves.iloc[period] = moves.iloc[1 : period + 1].mean()
        moves.iloc[:period] = np.nan
        return moves.ewm(alpha=1 / period, adjust=False).mean()

    return smooth_moves(price.diff().clip(lower=0)), smooth_moves((-price.diff()).clip(lower=0))


def compute_rsi(price, period):
    gains, losses = compute_wilder_averages(price, period)
    return 100 * gains / (gains + losses)


def compute_standard_reference(price, opens):
    ewmsd = price.diff().ewm(span=60, min_periods=60).std()
    trends = [
        (price.ewm(alpha=1 / short).mean() - price.ewm(alpha=1 / long).mean())
        / price.rolling(63).std()
        for short, long in ((8, 24), (16, 48), (32, 96))
    ]
    horizons = {"1d": 1, "1m": 21, "2m": 42, "3m": 63, "1y": 252}
    return {
        "ewmsd": ewmsd,
        **{f"ret_{name}": price.diff(h) / (ewmsd * h**0.5) for name, h in horizons.items()},
        "macd": sum(q / q.rolling(252).std() for q in trends) / 3,
        "rsi_14": compute_rsi(price, 14),
        "rsi_30": compute_rsi(price, 30),
        "open_change": opens / price.shift() - 1,
        "close_change": price / opens - 1,
        "close_z": (price - price.rolling(252).mean()) / price.rolling(252).std(),
    }


def compute_halfday_reference(price):
    def compute_ema(span):
        return price.ewm(span=span, adjust=False).mean()

    sigma, (gains, losses) = price.ewm(span=120).std(), compute_wilder_averages(price, 256)
    middle, band = price.rolling(256).mean(), 2 * price.rolling(256).std(ddof=0)
    return {
        "price": price,
        "change_rate": price / price.shift() - 1,
        "rsi_60": compute_rsi(price, 60),
        "macd_16_52": (compute_ema(16) - compute_ema(52))
        / price.rolling(126).std()
        / price.rolling(252).std(),
        **{f"move_{n}": price.diff(n) / (sigma * n**0.5) for n in (42, 84, 126, 504)},
        "sma_256": middle,
        "sma_80_deviation": 100 * (price / price.rolling(80).mean() - 1),
        "bollinger_upper_256": middle + band,
        "bollinger_lower_256": middle - band,
        "cmo_256": 100 * (gains - losses) / (gains + losses),
        "ppo_12_26": 100 * (compute_ema(12) - compute_ema(26)) / compute_ema(26),
        "sigma": sigma,
    }


EXPECTED_STANDARD = compute_standard_reference(PRICE, OPEN) | {
    "difference": PRICE.diff(),
    "change_1y": PRICE.diff(252),
}
EXPECTED_HALFDAY = compute_halfday_reference(PRICE)


def test_the_sets_hold_the_features_that_are_checked_here():
    assert set(FEATURE_SETS["standard"]) == set(compute_standard_reference(PRICE, OPEN))
    assert set(FEATURE_SETS["halfday"]) == set(EXPECTED_HALFDAY)


@pytest.mark.parametrize("name", EXPECTED_STANDARD)
def test_a_daily_feature_and_its_warm_up_equal_pandas(name):
    values = compute_features(BARS, [name])[name].to_numpy()
    np.testing.assert_allclose(values, EXPECTED_STANDARD[name], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", EXPECTED_HALFDAY)
def test_a_half_day_feature_equals_pandas_after_640_bars(name):
    values = compute_features(BARS, [name])[name].to_numpy()[640:]
    np.testing.assert_allclose(
        values, EXPECTED_HALFDAY[name][640:], rtol=1e-6, atol=1e-8, equal_nan=False
    )


def test_the_standard_features_of_goog(real_data):
    expected = {"ewmsd": 9.450556, "ret_1d": 0.845453, "ret_1m": -0.970955, "ret_2m": -0.099761}
    expected |= {"ret_3m": -0.770682, "ret_1y": 1.134893, "macd": -0.400944, "rsi_14": 44.106313}
    expected |= {"rsi_30": 45.100660, "open_change": 0.001988, "close_change": 0.009672}
    goog = read_bars_csv(real_data / "kaggle/Stocks/goog.us.txt")
    features = compute_features(goog, [*expected, "difference"])
    day = features.filter(date=date(2016, 6, 30)).select(list(expected)).row(0, named=True)
    assert day == pytest.approx(expected, abs=1e-6)
    assert features["difference"][1:4].to_list() == pytest.approx([1.53, -3.02, 10.19])


def test_differences_of_four_closes():
    differences = compute_features(make_bars([500, 501.53, 498.51, 508.70]), ["difference"])[
        "difference"
    ]
    assert differences.to_list() == pytest.approx([None, 1.53, -3.02, 10.19])


def test_a_split_changes_no_feature():
    factor = pl.when(pl.int_range(pl.len()) >= 700).then(2.0).otherwise(1.0)
    split = BARS.with_columns(pl.col("open", "high", "low", "close") / factor, adj_factor=factor)
    unadjusted, adjusted = (
        compute_features(b, INDICATORS).select(list(INDICATORS)) for b in (BARS, split)
    )
    np.testing.assert_allclose(adjusted.to_numpy(), unadjusted.to_numpy(), rtol=1e-12)
