"""Fast operations on run-length-grouped rows, where each run of rows belongs to one series."""

from collections.abc import Sequence

import numpy as np
import polars as pl


def is_group_start(*columns: str) -> pl.Expr:
    """True where a row differs from the previous one in `columns`: a group's first sorted row."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)


def sort_runs(rows: pl.DataFrame, keys: Sequence[str], time: str = "ts") -> pl.DataFrame:
    """Sort `rows` by `keys` and `time`, by reordering whole sorted runs where possible."""
    starts = rows.select(is_group_start(*keys) | (pl.col(time) < pl.col(time).shift())).to_series()
    start = pl.lit(starts.arg_true()).cast(pl.Int64)
    runs = (
        rows.select(*keys, time)
        .filter(starts)
        .with_columns(start=start, stop=start.shift(-1, fill_value=rows.height))
    )
    ordered = runs.with_columns(end=rows[time].gather(runs["stop"] - 1)).sort(*keys, time)
    if ordered.select(
        (~is_group_start(*keys) & (pl.col(time) < pl.col("end").shift())).any()
    ).item():
        return rows.sort(*keys, time)
    if ordered["start"].is_sorted():
        return rows
    return rows[ordered.select(pl.int_ranges("start", "stop").explode()).to_series()]


def join_labels(rows: pl.DataFrame, labels: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Inner-join `labels` to `rows` with one lookup per run, preserving row order."""
    first_rows, run_index = _encode_runs(rows.select(keys))
    labels = labels.with_columns(_found=True)
    matched = first_rows.join(labels, keys, "left", nulls_equal=True, maintain_order="left")
    joined = rows.with_columns(column.gather(run_index) for column in matched.drop(*keys, "_found"))
    return (
        joined.filter(matched["_found"].gather(run_index))
        if matched["_found"].has_nulls()
        else joined
    )


def select_series(rows: pl.DataFrame, series: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Select and sort the rows of `series`, adding its columns and an index column, `series`.

    The integer index is faster to compare than the string `keys`.
    """
    numbered = series.sort(keys).with_row_index("series")
    return sort_runs(join_labels(rows.rechunk(), numbered, keys), ["series"])


def cast_to_enum(texts: pl.Series) -> pl.Series:
    """Cast `texts` to an enum of their sorted distinct values, with one lookup per run."""
    first_rows, run_index = _encode_runs(texts.to_frame())
    values = first_rows.to_series()
    return values.cast(pl.Enum(values.drop_nulls().unique().sort())).gather(run_index)


def _encode_runs(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The first row of each run of equal rows, and each row's run index."""
    starts = rows.select(is_group_start(*rows.columns)).to_series()
    if rows.height:
        starts[0] = True  # even if the first row is all null
    start_indices = starts.arg_true()
    lengths = np.diff(start_indices, append=rows.height)
    return rows[start_indices], pl.Series(
        np.arange(len(start_indices), dtype=np.uint32).repeat(lengths)
    )
