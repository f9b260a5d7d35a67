import numpy as np
import polars as pl
import pytest

from features.errors import FeatureError, LookAheadError
from features.registry import INDICATORS
from features.validation.look_ahead import check_look_ahead
from features.validation.schema import check_schema
from tests.markets import generate_random_walk, make_bars, make_candles

BARS = make_candles(generate_random_walk(600))
close = pl.col("close")
OPAQUE_NEXT_CLOSE = close.map_batches(lambda series: series.shift(-1), pl.Float64)

LOOK_AHEADS = {
    "next bar": close.shift(-1),
    "next bar, filled in": close.shift(-1).forward_fill(),
    "far ahead": close.shift(-100),
    "centred window": close.rolling_mean(5, center=True),
    "whole-history mean": close - close.mean(),
    "whole-history maximum": close / close.max(),
    "rank": close.rank(),
    "bars left": pl.len() - pl.int_range(pl.len()),
    "end of the month": close.last().over(pl.col("date").dt.truncate("1mo")),
    "through another feature": pl.col("ret_1d").shift(-1),
    "rare jump tomorrow": (close.shift(-1) > 1.025 * close).fill_null(False),
}


def test_every_built_in_feature_passes_and_only_the_leaky_one_is_reported():
    check_look_ahead(BARS, list(INDICATORS))
    with pytest.raises(LookAheadError, match="Look-ahead in leaky: earlier values of AAA"):
        check_look_ahead(BARS, ["macd", "leaky"], INDICATORS | {"leaky": OPAQUE_NEXT_CLOSE})


@pytest.mark.parametrize("kind", [kind for kind in LOOK_AHEADS if kind != "bars left"])
def test_a_look_ahead_is_rejected_even_if_the_data_never_triggers_it(kind):
    untriggered = pl.when(close < 0).then(LOOK_AHEADS[kind].cast(pl.Float64)).otherwise(0)
    with pytest.raises(LookAheadError, match="leaky: its expression has"):
        check_look_ahead(BARS, ["leaky"], {"leaky": untriggered} | INDICATORS)


@pytest.mark.parametrize(
    "otherwise", [pl.lit(0), pl.col("ret_1d").sign()], ids=["constant", "varying"]
)
def test_a_look_ahead_that_triggers_once_in_one_of_many_series_is_detected(otherwise):
    closes = [generate_random_walk(2000, seed) for seed in range(20)]
    closes[13][100:] *= 0.85
    bars = pl.concat(
        make_bars(close_prices, symbol=f"S{n:02}") for n, close_prices in enumerate(closes)
    )
    expression = pl.when(0.9 * close > OPAQUE_NEXT_CLOSE).then(-0.5).otherwise(otherwise)
    with pytest.raises(LookAheadError, match="earlier values of S13"):
        check_look_ahead(bars, ["leaky"], INDICATORS | {"leaky": expression})


@pytest.mark.parametrize(
    "expression",
    [
        close / close.first(),
        close.shift(2 * 3).diff().cum_max(),
        close.mean().rolling("date", period="9d"),
        close.cumulative_eval(pl.element().mean()),
        close.rolling_quantile(0.3, window_size=5) + close.rolling_skew(5),
        close.forward_fill().ewm_mean(span=3),
        pl.col("date").dt.weekday().is_in([1, 2]),
        close - close.first().over(pl.col("date").dt.truncate("1mo")),
        pl.int_range(pl.len()),
    ],
    ids=str,
)
def test_an_expression_of_earlier_bars_passes(expression):
    check_look_ahead(BARS[:100], ["causal"], INDICATORS | {"causal": expression})


@pytest.mark.parametrize("kind", LOOK_AHEADS)
def test_a_feature_that_reads_later_bars_is_reported(kind):
    with pytest.raises(LookAheadError, match="leaky"):
        check_look_ahead(BARS, ["leaky"], INDICATORS | {"leaky": LOOK_AHEADS[kind]})


def test_look_ahead_on_the_open_is_detected_when_the_longest_series_have_none():
    close_only = [make_bars(generate_random_walk(700), symbol=symbol) for symbol in ("FX1", "FX2")]
    mixed = pl.concat([BARS, *close_only], how="diagonal")
    with pytest.raises(LookAheadError, match="leaky"):
        check_look_ahead(mixed, ["leaky"], INDICATORS | {"leaky": pl.col("open").shift(-1)})


@pytest.mark.parametrize(
    ("name", "value"),
    [("macd", np.nan), ("macd", np.inf), ("ewmsd", -1.0), ("rsi_14", 100.1), ("rsi_30", -0.1)],
)
def test_a_value_outside_the_schema_names_its_feature(name, value):
    check_schema(pl.DataFrame({name: [None, 1.0]}), [name])
    with pytest.raises(FeatureError, match=name):
        check_schema(pl.DataFrame({name: [None, 1.0, value]}), [name])


def test_a_feature_must_be_a_float():
    with pytest.raises(FeatureError, match="macd"):
        check_schema(pl.DataFrame({"macd": [1, 2]}), ["macd"])
