"""Computes feature columns from bars."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from math import inf

import polars as pl

from features.errors import FeatureError
from features.registry import FEATURE_SETS, INDICATORS
from features.standard import compute_standard_features
from features.time_series import apply_per_series

SERIES_KEYS = ("source", "symbol", "timeframe")


def expand_feature_sets(names: Iterable[str], custom_names: Collection[str] = ()) -> list[str]:
    """Replace each feature set in `names` by its members, without duplicates.

    Raises:
        FeatureError: A name is neither a set, a built-in feature nor in `custom_names`.
    """
    features = list(dict.fromkeys(f for name in names for f in FEATURE_SETS.get(name, [name])))
    for feature in features:
        if feature not in INDICATORS and feature not in custom_names:
            known_names = [*custom_names, *FEATURE_SETS, *INDICATORS]
            choices = ", ".join(get_close_matches(feature, known_names) or known_names)
            raise FeatureError(f"There is no feature '{feature}'. Choose from: {choices}.")
    return features


def compute_features(
    bars: pl.DataFrame, names: Iterable[str], indicators: Mapping[str, pl.Expr] = INDICATORS
) -> pl.DataFrame:
    """Add feature columns to `bars`.

    Args:
        bars: Rows of the `bars` table, sorted by series and time.
        names: The features to add. Names that are not in `indicators` are ignored.
        indicators: Expressions by name. An expression may refer to other features.

    Returns:
        `bars` with one Float64 column per feature. Non-finite values, such as the result of a
        division by zero, are null.
    """
    names = [name for name in names if name in indicators]
    series_id = bars.select(pl.struct(SERIES_KEYS).rle_id().set_sorted()).to_series()
    starts = series_id.ne_missing(series_id.shift())
    standard = compute_standard_features(bars, starts)[0].to_struct()
    frame = bars.with_columns(_series=series_id, _starts=starts, _standard=standard).lazy()
    # A custom expression is written for a single series.
    expressions = {
        n: e if e is INDICATORS.get(n) else apply_per_series(e) for n, e in indicators.items()
    }
    for stage in _group_into_stages(names, indicators):
        frame = frame.with_columns(expressions[name].cast(pl.Float64).alias(name) for name in stage)
        frame = frame.with_columns(pl.when(_is_finite(name)).then(name) for name in stage)
    return frame.select(*bars.columns, *names).collect(engine="in-memory")


def _is_finite(column: str) -> pl.Expr:
    """Several times faster than `Expr.is_finite`."""
    return pl.col(column).is_between(-inf, inf, closed="none")


def _group_into_stages(names: list[str], indicators: Mapping[str, pl.Expr]) -> list[list[str]]:
    """Sort `names` and their dependencies into stages that depend only on earlier stages."""
    depths: dict[str, int] = {}

    def get_depth(name: str, *dependents: str) -> int:
        if name in dependents:
            raise FeatureError(f"Feature '{name}' is circular: it is defined by way of itself.")
        if name not in depths:
            inputs = set(indicators[name].meta.root_names()) & indicators.keys()
            depths[name] = 1 + max(
                (get_depth(i, name, *dependents) for i in sorted(inputs)), default=-1
            )
        return depths[name]

    max_depth = max(map(get_depth, names), default=-1)
    return [[name for name in depths if depths[name] == level] for level in range(max_depth + 1)]
