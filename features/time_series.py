"""Time-series indicators, as Polars expressions over bars sorted by series and time.

An expression may refer to other features; `features.compute` evaluates those first.
"""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import talib
import talib.abstract

from features.errors import FeatureError
from features.standard import compute_momentum, compute_rolling_statistics, divide_by_std

price = pl.col("price")
sigma = pl.col("sigma")


def apply_per_series(value: pl.Expr) -> pl.Expr:
    """Evaluate `value` separately for each series."""
    return value.over("_series")


def build_talib_expression(
    function: str, *, output: int | str | None = None, **parameters: object
) -> pl.Expr:
    """Build an expression that applies a TA-Lib function to adjusted prices and volume.

    Args:
        function: The TA-Lib function's name, in any case.
        output: The index or name of the output, if the function has several.
        **parameters: The function's parameters, such as `timeperiod`.

    Returns:
        A Float64 expression that is evaluated separately for each series.

    Raises:
        FeatureError: The function, `output` or a parameter is invalid.
    """
    function = function.upper()
    if function not in talib.get_functions():
        suggestions = " or ".join(get_close_matches(function, talib.get_functions())) or "ATR"
        raise FeatureError(f"TA-Lib has no function '{function}'. Did you mean {suggestions}?")
    info = getattr(talib.abstract, function)
    outputs = info.output_names
    if unknown := set(parameters) - set(info.parameters):
        raise FeatureError(
            f"{function} has no parameter '{unknown.pop()}'. It has: {', '.join(info.parameters)}."
        )
    if output not in (*outputs, *range(len(outputs))) and (output is not None or outputs[1:]):
        raise FeatureError(f"Give {function} an output, one of: {', '.join(outputs)}.")
    output_index = outputs.index(output) if isinstance(output, str) else output or 0
    input_names = [
        n for entry in info.input_names.values() for n in ([entry] if type(entry) is str else entry)
    ]

    def call_talib(*arrays: np.ndarray) -> np.ndarray:
        result = getattr(talib, function)(*arrays, **parameters)
        return result[output_index] if outputs[1:] else result

    try:
        call_talib(*[np.array([1.0, 2.0])] * len(input_names))
    except Exception as error:  # TA-Lib raises no more specific type
        raise FeatureError(f"{function} fails with {parameters}: {error}") from None

    # TA-Lib propagates a NaN to all later values, so the close replaces a missing price.
    volume = (pl.col("volume") / pl.col("adj_factor")).fill_null(0)
    prices = {
        n: (pl.col(n) * pl.col("adj_factor")).fill_null(price) for n in ("open", "high", "low")
    }
    inputs = [(prices | {"volume": volume}).get(name, price) for name in input_names]
    return _map_per_series(call_talib, *inputs)


def _map_per_series(function: Callable[..., np.ndarray], *inputs: pl.Expr) -> pl.Expr:
    """Apply `function`, which maps `[bar]` arrays to a `[bar]` array, to each series."""

    def apply_to_columns(columns: Sequence[pl.Series]) -> pl.Series:
        starts, *arrays = (column.to_numpy(writable=True) for column in columns)
        values = np.empty(len(starts))
        for start, stop in pairwise([*np.flatnonzero(starts), len(values)]):
            values[start:stop] = function(*(array[start:stop] for array in arrays))
        return pl.Series(values, nan_to_null=True)

    return pl.map_batches([pl.col("_starts"), *inputs], apply_to_columns, return_dtype=pl.Float64)


def _scale_macd(macd: np.ndarray, prices: np.ndarray) -> np.ndarray:
    for window in (126, 252):
        macd = divide_by_std(macd, compute_rolling_statistics(prices, window, 0)[1], prices)
    return macd


_macd_16_52 = build_talib_expression("MACD", output=0, fastperiod=16, slowperiod=52, signalperiod=1)

HALFDAY_FEATURES = {
    "price": apply_per_series(
        (pl.col("close") * pl.col("adj_factor")).fill_nan(None).forward_fill()
    ),
    "change_rate": apply_per_series(price.pct_change()),
    "rsi_60": build_talib_expression("RSI", timeperiod=60),
    "macd_16_52": _map_per_series(_scale_macd, _macd_16_52, price),
    **{
        f"move_{n}": _map_per_series(partial(compute_momentum, horizon=n), price, sigma)
        for n in (42, 84, 126, 504)
    },
    "sma_256": build_talib_expression("SMA", timeperiod=256),
    "sma_80_deviation": 100 * (price / build_talib_expression("SMA", timeperiod=80) - 1),
    "bollinger_upper_256": build_talib_expression(
        "BBANDS", output=0, timeperiod=256, nbdevup=2, nbdevdn=2
    ),
    "bollinger_lower_256": build_talib_expression(
        "BBANDS", output=2, timeperiod=256, nbdevup=2, nbdevdn=2
    ),
    "cmo_256": build_talib_expression("CMO", timeperiod=256),
    "ppo_12_26": build_talib_expression(
        "PPO", fastperiod=12, slowperiod=26, matype=talib.MA_Type.EMA
    ),
    "sigma": apply_per_series(price.ewm_std(span=120, min_samples=120)),
}

DIFFERENCE_FEATURES = {
    "difference": apply_per_series(price.diff()),
    "change_1y": apply_per_series(price.diff(252)),
}
