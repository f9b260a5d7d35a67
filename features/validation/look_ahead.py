"""Rejects features whose values depend on later bars."""

from collections.abc import Mapping, Sequence
from itertools import batched, pairwise, zip_longest

import numpy as np
import polars as pl

from features.compute import SERIES_KEYS, compute_features
from features.errors import LookAheadError
from features.registry import INDICATORS
from features.validation.expressions import find_look_ahead

SYNTHETIC_BAR_COUNT = 400
MIN_TRUNCATIONS, MAX_TRUNCATIONS = 6, 64  # per series
BATCH_ROWS = 1_000_000  # also the row budget that sets the number of truncations
_ERROR_HINT = "A feature may use only its own bar and earlier ones."


def check_look_ahead(
    bars: pl.DataFrame, names: Sequence[str], indicators: Mapping[str, pl.Expr] = INDICATORS
) -> None:
    """Check that no feature in `names` depends on later bars.

    Args:
        bars: Bars sorted by series and time.
        names: The features to check.
        indicators: Expressions by name.

    Raises:
        LookAheadError: An expression reads later rows, or truncating a series changes earlier
            values.
    """
    for name in names:
        is_custom = indicators[name] is not INDICATORS.get(name)
        if is_custom and (operation := find_look_ahead(indicators[name])):
            raise LookAheadError(
                f"Look-ahead in {name}: its expression has {operation}. {_ERROR_HINT}"
            )
    if names:
        _check_truncations(
            bars,
            names,
            indicators,
            int(np.clip(BATCH_ROWS // len(bars), MIN_TRUNCATIONS, MAX_TRUNCATIONS)),
        )


def check_built_in_features(names: Sequence[str]) -> None:
    """Run `check_look_ahead` on a synthetic series longer than the standard features' warm-up."""
    prices = np.exp(np.random.default_rng(0).normal(0, 0.01, 2 * SYNTHETIC_BAR_COUNT).cumsum())
    opens, closes = prices[::2], prices[1::2]
    bars = pl.DataFrame({"open": opens, "close": closes, "volume": 1.0, "adj_factor": 1.0})
    check_look_ahead(
        bars.with_columns(pl.lit("a generated series").alias(k) for k in SERIES_KEYS), names
    )


def _check_truncations(
    bars: pl.DataFrame,
    names: Sequence[str],
    indicators: Mapping[str, pl.Expr],
    truncation_count: int,
) -> None:
    expected = compute_features(bars, names, indicators).select(names).to_numpy()
    series_id = bars.select(pl.struct(SERIES_KEYS).rle_id()).to_series().to_numpy()
    bounds = [*np.flatnonzero(np.diff(series_id, prepend=-1)), len(bars)]
    prices = (bars["close"] * bars["adj_factor"]).to_numpy()
    rng = np.random.default_rng(0)
    prefixes = [
        np.arange(start, start + last + 1)
        for start, stop in pairwise(bounds)
        for last in _choose_truncation_points(
            expected[start:stop], prices[start:stop], truncation_count, rng
        )
    ]
    for batch in batched(
        prefixes, 1 + BATCH_ROWS * len(prefixes) // sum(map(len, prefixes)), strict=False
    ):
        rows = np.concatenate(batch)
        prefix_ids = pl.Series(np.repeat(np.arange(len(batch)), list(map(len, batch))))
        values = compute_features(
            bars[rows].with_columns(source=prefix_ids), names, indicators
        ).select(names)
        differs = ~np.isclose(values.to_numpy(), expected[rows], 1e-9, 1e-12, equal_nan=True)
        if differs.any():
            leaking_names = ", ".join(np.array(names)[differs.any(0)])
            symbol = bars["symbol"][int(rows[differs.any(1).argmax()])]
            raise LookAheadError(
                f"Look-ahead in {leaking_names}: earlier values of {symbol} change when later "
                f"bars are removed. {_ERROR_HINT}"
            )


def _choose_truncation_points(
    values: np.ndarray, prices: np.ndarray, count: int, rng: np.random.Generator
) -> list[int]:
    """Choose the last index of each of up to `count` prefixes of a series.

    A rare look-ahead is detected only if the prefix ends where it triggers. The candidates are
    therefore the extremes and change points of `values` `[bar, feature]`, the bars before the
    largest moves of `prices` `[bar]`, and random bars.
    """
    filled = np.nan_to_num(values)
    abs_returns = np.abs(np.diff(prices)) / np.maximum(np.abs(prices[:-1]), 1e-12)
    candidates = (
        rng.permutation(np.r_[filled.argmin(0), filled.argmax(0)]),
        np.argsort(-abs_returns)[:count],
        rng.permutation(np.flatnonzero(np.diff(filled, axis=0).any(1)) + 1)[:count],
        rng.integers(len(prices), size=count),
    )
    interleaved = (bar for bars in zip_longest(*candidates) for bar in bars if bar is not None)
    return list(dict.fromkeys(interleaved))[:count]
