"""Merges the rows of one day, week or month into one bar.

`mark_partial_bars` gives such rows one `date` and sets `is_part`. Each is validated under its own
`ts`, and `merge_partial_bars` then aggregates the valid ones.
"""

import polars as pl

from warehouse.readers.clock import get_week_start, is_month_start, split_timeframe
from warehouse.storage.series import is_group_start

_SHORTEST_MONTH_DAYS = 26  # between monthly rows that are rolled to trading days
_date = pl.col("date")


def mark_partial_bars(rows: pl.DataFrame, timeframe: str) -> pl.DataFrame:
    """Give a second row in a period, such as Yahoo's latest quote, the date of the first."""
    count, unit = split_timeframe(timeframe)
    if unit == "d":
        return rows
    if unit == "w":
        in_period = get_week_start(_date) == get_week_start(_date).shift()
    else:
        months = (_date.dt.year() * 12 + _date.dt.month()).diff()
        is_last = is_group_start("series").shift(-1, fill_value=True)
        follows_starts = is_last & (is_month_start(_date) | is_last).all().over("series")
        in_period = (months < pl.when(is_month_start(_date.shift())).then(count).otherwise(1)) & (
            follows_starts | (_date.diff().dt.total_days() < _SHORTEST_MONTH_DAYS)
        )
    continues = rows.select((in_period & ~is_group_start("series")).fill_null(False)).to_series()
    if not continues.any():
        return rows
    is_counted = (
        continues
        & (rows["close"] == rows["close"].shift())
        & (rows["date"].diff().dt.total_days() > 0)
    )
    return rows.with_columns(
        date=pl.when(continues)
        .then(pl.when(~continues).then(_date).forward_fill())
        .otherwise(_date),
        volume=pl.when(is_counted).then(None).otherwise("volume"),
        is_part=continues | continues.shift(-1, fill_value=False),
    )


def merge_partial_bars(bars: pl.DataFrame) -> pl.DataFrame:
    """Aggregate the partial rows that share a date. `bars` is sorted by series and time."""
    if "is_part" not in bars.columns:
        return bars
    aggregates = {
        "high": pl.max_horizontal("open", "high", "close").max(),
        "low": pl.min_horizontal("open", "low", "close").min(),
        "volume": pl.sum("volume"),
    }
    merged = (
        bars.filter("is_part")
        .group_by("series", "date")
        .agg(
            pl.exclude("open", "prev_close", *aggregates).last(),
            pl.first("open", "prev_close"),
            **{name: pl.when(pl.count(name) > 0).then(value) for name, value in aggregates.items()},
        )
        .with_columns(ts=_date.cast(pl.Datetime("us")))
    )
    return pl.concat([bars.remove(pl.col("is_part")), merged[bars.columns]]).sort("series", "ts")
