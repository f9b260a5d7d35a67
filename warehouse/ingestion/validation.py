"""Validation rules for bars, applied as a pandera schema and as a row filter."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import inf

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaError

from markets.definitions import MARKETS
from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import BATCH_SCHEMA, REJECTED_SCHEMA, BarBatch
from warehouse.schema.market import SYMBOL_TIMEFRAME, TIMEFRAME_PATTERN
from warehouse.storage.series import is_group_start
from warehouse.storage.store import get_schema

PRICE_COLUMNS = ["open", "high", "low", "close"]
SYMBOL_PATTERN = r"^[\w^$@#][\w.^$@#=&+!:() -]*$"
MAX_SYMBOL_LENGTH = 64
RANGE_TOLERANCE = 1e-9  # adjusted prices can exceed their range by floating-point error
ALLOWS_NEGATIVE_PRICES = pl.any_horizontal(
    pl.col("market").eq_missing(m.name) for m in MARKETS.values() if m.allows_negative_prices
)


def _is_outside_range(price: str) -> pl.Expr:
    excess = pl.max_horizontal(pl.col(price) - pl.col("high"), pl.col("low") - pl.col(price))
    return excess > RANGE_TOLERANCE * pl.col(price).abs()


def _is_not_finite(*columns: str) -> pl.Expr:
    """Several times faster than `Expr.is_finite`."""
    return pl.any_horizontal(~pl.col(columns).is_between(-inf, inf, closed="none"))


def is_symbol(text: str) -> bool:
    is_well_formed = re.fullmatch(SYMBOL_PATTERN, text) and text == text.upper()
    return bool(is_well_formed) and len(text) <= MAX_SYMBOL_LENGTH


def _is_invalid_text(name: str, is_valid: Callable[[str], object]) -> pl.Expr:
    """True where column `name` is null or fails `is_valid`, which runs once per distinct value."""

    def find_invalid(texts: pl.Series) -> pl.Series:
        distinct = texts.filter(texts.ne_missing(texts.shift())).drop_nulls().unique()
        invalid = [text for text in distinct if not is_valid(text)]
        return texts.is_null() | texts.is_in(invalid) if invalid else texts.is_null()

    return pl.col(name).map_batches(find_invalid, pl.Boolean)


# Each expression is true for an invalid row. The first match gives the reason. The reasons are
# stored in `quarantine`, where they identify duplicates.
_RANGE_VIOLATIONS = {
    "high is below low": pl.col("low") - pl.col("high") > RANGE_TOLERANCE * pl.col("low").abs(),
    "open is outside low to high": _is_outside_range("open"),
    "close is outside low to high": _is_outside_range("close"),
}
VIOLATIONS = {
    "symbol is not short upper-case text": _is_invalid_text("symbol", is_symbol),
    "date is missing or unreadable": pl.col("ts").is_null() | pl.col("date").is_null(),
    "timeframe is unknown": _is_invalid_text("timeframe", re.compile(TIMEFRAME_PATTERN).fullmatch),
    "close is missing": pl.col("close").is_null(),
    "price is not a finite number": _is_not_finite(*PRICE_COLUMNS),
    "price is at or below 0": pl.any_horizontal(pl.col(PRICE_COLUMNS) <= 0)
    & ~ALLOWS_NEGATIVE_PRICES,
    **_RANGE_VIOLATIONS,
    "volume is negative or not a finite number": (pl.col("volume") < 0) | _is_not_finite("volume"),
    "adj_factor is not a positive number": (pl.col("adj_factor") <= 0)
    | _is_not_finite("adj_factor"),
}
DUPLICATE_REASON = "ts is repeated"
_STORED_VIOLATIONS = VIOLATIONS | {
    "adj_factor is missing": pl.col("adj_factor").is_null(),
    DUPLICATE_REASON: (pl.col("ts") <= pl.col("ts").shift())
    & ~is_group_start("source", *SYMBOL_TIMEFRAME),
}


def _get_reason(violations: Mapping[str, pl.Expr]) -> pl.Expr:
    reasons = (pl.when(violation).then(pl.lit(reason)) for reason, violation in violations.items())
    return pl.coalesce(reasons).alias("reason")


@cache
def build_bars_schema() -> pa.DataFrameSchema:
    """Build the schema of stored bars with their market, sorted by series and time."""
    types = get_schema("bars") | {"market": pl.String()}
    is_invalid = pl.any_horizontal(violation.any() for violation in _STORED_VIOLATIONS.values())
    return pa.DataFrameSchema(
        {name: pa.Column(dtype, nullable=True) for name, dtype in types.items()},
        checks=pa.Check(lambda data: data.lazyframe.select(~is_invalid), name="rules"),
        name="bars",
    )


def check_bars(bars: pl.DataFrame) -> None:
    """Raise WarehouseError if a stored bar violates a rule."""
    try:
        build_bars_schema().validate(bars)
    except SchemaError as error:
        if getattr(error.check, "name", None) != "rules":
            raise WarehouseError(f"The bars do not match their schema: {error}") from error
        bar = (
            bars.with_columns(_get_reason(_STORED_VIOLATIONS))
            .drop_nulls("reason")
            .row(0, named=True)
        )
        raise WarehouseError(
            f"A bar of {bar['symbol']} on {bar['date']} breaks a rule: {bar['reason']}. "
            "Import or refresh a correct copy of it."
        ) from error


def _nullify_zeros(rows: pl.DataFrame, series: Sequence[str]) -> pl.DataFrame:
    """Replace an open, high or low of 0 by null, unless 0 is a valid price in the series."""
    prices = pl.col(PRICE_COLUMNS[:3])
    if not rows.select(pl.any_horizontal((prices == 0).any())).item():
        return rows
    is_missing = pl.col("close") > 0
    if rows.select(ALLOWS_NEGATIVE_PRICES.any()).item():
        is_out_of_range = pl.any_horizontal(_RANGE_VIOLATIONS.values())
        is_missing_if_signed = is_missing.all().over(series) | is_out_of_range
        is_missing = (
            pl.when(ALLOWS_NEGATIVE_PRICES).then(is_missing_if_signed).otherwise(is_missing)
        )
    return rows.with_columns(
        pl.when(is_missing & (pl.col(name) == 0)).then(None).otherwise(name).alias(name)
        for name in PRICE_COLUMNS[:3]
    )


def split_valid_rows(
    rows: pl.DataFrame,
    series: Sequence[str] = SYMBOL_TIMEFRAME,
    extra_violations: Mapping[str, pl.Expr] | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split rows into valid and rejected ones. Of valid rows with equal `ts`, the last is kept.

    Args:
        rows: Rows sorted by series and time. Extra columns pass through.
        series: The columns that identify a series.
        extra_violations: Additional rules by reason, checked before the standard ones.

    Returns:
        The valid rows, and the rejected rows with a `reason` column.
    """
    violations = {**(extra_violations or {}), **VIOLATIONS}
    is_invalid = pl.any_horizontal(violations.values()).fill_null(False)
    rows = _nullify_zeros(rows, series).lazy().with_columns(is_invalid=is_invalid).collect()
    if rows["prev_close"].count():
        # After a rejected row, prev_close differs from the last kept close without any action.
        follows_rejected = pl.col("is_invalid").shift(fill_value=False) & ~is_group_start(*series)
        is_usable = (
            pl.col("prev_close").is_finite() & (pl.col("prev_close") > 0) & ~follows_rejected
        )
        rows = rows.with_columns(prev_close=pl.when(is_usable).then("prev_close"))
    rejected = rows.filter("is_invalid").with_columns(_get_reason(violations))
    valid = rows.remove(pl.col("is_invalid")) if rejected.height else rows
    is_duplicate = valid.select(
        ~is_group_start("ts", *series).shift(-1, fill_value=True)
    ).to_series()
    if is_duplicate.any():
        rejected = rejected.vstack(
            valid.filter(is_duplicate).with_columns(reason=pl.lit(DUPLICATE_REASON))
        )
        valid = valid.filter(~is_duplicate)
    return valid.drop("is_invalid"), rejected.drop("is_invalid")


def validate_bars(rows: pl.DataFrame, *, origin: str) -> BarBatch:
    """Validate a source's rows.

    Args:
        rows: Columns of `BATCH_SCHEMA`, in any row order. Missing columns are null.
        origin: The file or service to record with rejected rows.

    Returns:
        The sorted valid bars and the rejected rows.
    """
    present_columns = [name for name in BATCH_SCHEMA if name in rows.columns]
    typed = rows.with_columns(
        pl.lit(None).alias(name) for name in BATCH_SCHEMA if name not in present_columns
    )
    typed = typed.select(pl.col(name).cast(dtype) for name, dtype in BATCH_SCHEMA.items())
    valid, rejected = split_valid_rows(typed.sort(*SYMBOL_TIMEFRAME, "ts", maintain_order=True))
    cells = (pl.format(f"{name}={{}}", pl.col(name).cast(pl.String)) for name in present_columns)
    rejected = rejected.with_columns(
        file=pl.lit(origin),
        line=pl.lit(None, pl.Int64),
        row=pl.concat_str(cells, separator=", ", ignore_nulls=True),
    )
    return BarBatch(valid, rejected.select(REJECTED_SCHEMA.names()))
