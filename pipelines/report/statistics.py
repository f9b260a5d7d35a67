"""Statistics over seeds, for tables and charts."""

import polars as pl


def aggregate_seeds(column: str) -> pl.Expr:
    """The interquartile mean over a group's seeds. A flat seed's Sharpe ratio counts as 0."""
    values = pl.col(column).fill_null(0) if column == "sharpe" else pl.col(column).drop_nulls()
    trim_count = values.len() // 4
    mean = values.sort().slice(trim_count, values.len() - 2 * trim_count).mean()
    return pl.when(pl.col(column).count() > 0).then(mean).alias(column)


def compute_quantile_band(rows: pl.DataFrame, x: str, y: str) -> pl.DataFrame:
    """The median of `y` at each `x`, with its 10th and 90th percentiles as `low` and `high`."""
    low, high = (pl.col(y).quantile(q, "linear") for q in (0.1, 0.9))
    return rows.group_by(x).agg(pl.median(y), low=low, high=high).sort(x)
