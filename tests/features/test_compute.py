import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.compute import compute_features, expand_feature_sets
from features.errors import FeatureError
from features.registry import FEATURE_SETS, INDICATORS
from features.validation.schema import check_schema
from tests.markets import generate_random_walk, make_bars, make_candles

NAMES = list(INDICATORS)
seeds = st.integers(0, 1000)
few_examples = settings(max_examples=12)


def compute_values(frame, names=NAMES):
    return compute_features(frame, names).select(names).to_numpy()


def assert_finite(frame):
    features = compute_features(frame, NAMES)
    assert features.select(pl.all_horizontal(pl.col(NAMES).is_finite().all())).item()
    check_schema(features, NAMES)
    return features


def test_sets_expand_in_order_without_repeats():
    assert expand_feature_sets(["macd", "momentum"]) == list(
        dict.fromkeys(["macd", *FEATURE_SETS["momentum"]])
    )


def test_a_misspelt_feature_gets_a_suggestion():
    with pytest.raises(FeatureError, match=r"'rsi14'.*rsi_14"):
        expand_feature_sets(["rsi14"])


def test_later_prices_do_not_change_earlier_features():
    close = generate_random_walk(700)
    changed = np.r_[close[:600], 10 * close[600:]]
    np.testing.assert_array_equal(
        compute_values(make_candles(changed))[:600], compute_values(make_candles(close))[:600]
    )


def test_one_more_bar_does_not_change_the_first_500():
    history = make_candles(generate_random_walk(501))
    np.testing.assert_array_equal(compute_values(history.head(500)), compute_values(history)[:500])


@pytest.mark.parametrize(
    "series",
    [
        make_bars([5.0] * 600),
        make_bars([0.0] * 600),
        make_bars(generate_random_walk(9)),
        make_bars([7.0]),
        make_bars(generate_random_walk(600) - 100),
        make_candles(generate_random_walk(600), volume=[0] * 600),
        make_candles(generate_random_walk(600), open=[0] * 600),
    ],
    ids=["flat", "zero", "nine bars", "one bar", "negative", "no volume", "zero opens"],
)
def test_a_degenerate_series_is_finite_or_null_and_does_not_affect_others(series):
    other = make_candles(generate_random_walk(600, seed=1), symbol="ZZZ")
    features = assert_finite(pl.concat([series, other], how="diagonal"))
    np.testing.assert_array_equal(
        features.tail(600).select(NAMES).to_numpy(), compute_values(other)
    )


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("index", [0, 300])
def test_features_recover_from_a_missing_close(missing, index):
    complete = make_candles(generate_random_walk(1000))
    with_missing = complete.with_columns(complete["close"].clone().scatter(index, missing))
    assert_finite(with_missing)
    np.testing.assert_allclose(
        compute_values(with_missing)[-1], compute_values(complete)[-1], rtol=0.02, equal_nan=False
    )


@pytest.mark.parametrize("scale", [1, 1e3, 1e6])
def test_constant_prices_after_large_moves_give_bounded_values(scale):
    close = np.r_[
        generate_random_walk(300) * scale, [100.1] * 400, generate_random_walk(700, seed=1)
    ]
    features = assert_finite(make_candles(close))
    assert features["close_z"][560:700].null_count() == 140
    assert features["close_z"].abs().max() < 252**0.5
    assert features.tail(1).select(NAMES).null_count().sum_horizontal().item() == 0
    last_year = close[-252:]
    expected = (close[-1] - last_year.mean()) / last_year.std(ddof=1)
    assert features["close_z"][-1] == pytest.approx(expected, rel=1e-6)


def test_an_outlier_has_no_effect_once_it_is_outside_the_window():
    close = generate_random_walk(700)
    spiked = np.r_[close[:100], 1e13, close[101:]]
    actual, expected = (compute_values(make_bars(x), ["close_z"])[400:] for x in (spiked, close))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@few_examples
@given(seeds, st.integers(1, 599))
def test_a_prefix_has_the_same_features_as_the_full_series(seed, length):
    history = make_candles(generate_random_walk(600, seed))
    np.testing.assert_allclose(
        compute_values(history.head(length)), compute_values(history)[:length], rtol=1e-9
    )


@few_examples
@given(st.integers(1, 400), st.sampled_from(["source", "symbol", "timeframe"]))
def test_series_that_differ_in_any_key_are_independent(length, key):
    first = make_candles(generate_random_walk(length) * 1e4).with_columns(pl.lit("0").alias(key))
    second = make_candles(generate_random_walk(550, seed=1))
    np.testing.assert_array_equal(
        compute_values(pl.concat([first, second]))[length:], compute_values(second)
    )


@few_examples
@given(seeds, st.floats(1e-6, 1e6))
def test_ratio_features_are_scale_invariant(seed, scale):
    names = [name for name in FEATURE_SETS["standard"] if name != "ewmsd"]
    names += ["change_rate", "rsi_60", "move_42", "sma_80_deviation", "cmo_256", "ppo_12_26"]
    close = generate_random_walk(400, seed)
    scaled, unscaled = (
        compute_values(make_candles(close * scale), names),
        compute_values(make_candles(close), names),
    )
    np.testing.assert_allclose(scaled, unscaled, rtol=1e-6, atol=1e-8)


@few_examples
@given(
    st.lists(st.tuples(st.integers(-(10**9), 10**9), st.integers(1, 150)), min_size=1, max_size=8)
)
def test_piecewise_constant_prices_give_finite_features(levels):
    assert_finite(make_candles(np.repeat(*zip(*levels, strict=True))))
