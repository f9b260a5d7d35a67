"""The built-in indicators and feature sets, by name."""

import polars as pl

from features.standard import STANDARD_FEATURES
from features.time_series import DIFFERENCE_FEATURES, HALFDAY_FEATURES

INDICATORS: dict[str, pl.Expr] = {
    **{name: pl.col("_standard").struct.field(name) for name in STANDARD_FEATURES},
    **HALFDAY_FEATURES,
    **DIFFERENCE_FEATURES,
}

FEATURE_SETS: dict[str, list[str]] = {
    "standard": list(STANDARD_FEATURES),
    "momentum": [
        *("ret_1d", "ret_1m", "ret_2m", "ret_3m", "ret_1y"),
        *("macd", "rsi_14", "rsi_30", "close_z"),
    ],
    "halfday": list(HALFDAY_FEATURES),
}
