"""The schema that features must satisfy before storage or training."""

import sys
from collections.abc import Sequence

import pandera.polars as pa
import polars as pl

from features.errors import FeatureError

_TOLERANCE = 1e-6
_MAX_FLOAT = sys.float_info.max
_RANGES = {
    "ewmsd": (0, _MAX_FLOAT),
    "sigma": (0, _MAX_FLOAT),
    **{f"rsi_{period}": (-_TOLERANCE, 100 + _TOLERANCE) for period in (14, 30, 60)},
}


def _build_range_checks(names: Sequence[str]) -> list[pl.Expr]:
    """One expression per feature: whether all values are in range. NaN and infinity are not."""
    return [pl.col(n).is_between(*_RANGES.get(n, (-_MAX_FLOAT, _MAX_FLOAT))).all() for n in names]


def build_feature_schema(names: Sequence[str]) -> pa.DataFrameSchema:
    """Build a schema with one check for all columns, since each pandera check costs 1 ms."""
    valid = pl.all_horizontal(True, *_build_range_checks(names))
    return pa.DataFrameSchema(
        {name: pa.Column(pl.Float64, nullable=True) for name in names},
        checks=pa.Check(lambda data: data.lazyframe.select(valid), name="ranges"),
    )


def check_schema(features: pl.DataFrame, names: Sequence[str]) -> None:
    """Raise FeatureError if a column in `names` is not Float64, finite and in its range."""
    try:
        build_feature_schema(names).validate(features.select(names))
    except pa.errors.SchemaError as error:
        if getattr(error.check, "name", None) != "ranges":
            raise FeatureError(f"The features do not match their schema: {error}") from None
        name = next(
            column.name for column in features.select(_build_range_checks(names)) if not column[0]
        )
        raise FeatureError(f"Feature '{name}' is not finite, or is out of its range.") from None
