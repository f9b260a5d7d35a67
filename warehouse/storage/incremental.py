"""Reads only the bars that a derived table has not processed yet.

Each function takes rows of `series` for one source, with two more columns: `covered`, the number of
bars processed, and `since`, where reading resumes. Both are null to read a series in full.
"""

from collections.abc import Sequence

import polars as pl

from warehouse.schema.market import SYMBOL_TIMEFRAME
from warehouse.storage.series import select_series
from warehouse.storage.store import Snapshot, split_into_batches


def split_pending_series(series: pl.DataFrame) -> list[pl.DataFrame]:
    """Split `series` into batches of about one file's rows, never mixing full and resumed reads."""
    pending_count = pl.col("rows") - pl.col("covered").fill_null(0)
    groups = series.group_by(pl.col("since").is_null().alias("whole"), maintain_order=True)
    return [batch for _, group in groups for batch in split_into_batches(group, pending_count)]


def read_pending_bars(
    snapshot: Snapshot,
    batch: pl.DataFrame,
    time_name: str,
    columns: Sequence[str] = ("*",),
    labels: Sequence[str] = (),
) -> pl.DataFrame:
    """Read the pending bars of a batch of series.

    Args:
        snapshot: The warehouse to read from.
        batch: One batch from `split_pending_series`.
        time_name: The column, `ts` or `date`, that must be at or after `since`.
        columns: The columns of `bars` to read.
        labels: The columns of `batch` to join to each bar.

    Returns:
        Bars sorted by series and time, with the series' index in `series`.
    """
    bars = snapshot.scan("bars", batch["source"][0], batch["symbol"].to_list())
    if batch["since"].has_nulls():
        rows = bars.filter(pl.col("date") >= batch["first_date"].min()).select(columns).collect()
    else:
        time_column, starts = pl.col(time_name), batch.lazy().select(*SYMBOL_TIMEFRAME, "since")
        recent = (
            bars.filter(time_column >= batch["since"].min())
            .select(columns)
            .join(starts, SYMBOL_TIMEFRAME)
        )
        rows = (
            recent.filter(time_column >= pl.col("since")).drop("since").collect(engine="streaming")
        )
    return select_series(rows, batch.select(*SYMBOL_TIMEFRAME, *labels), SYMBOL_TIMEFRAME)
