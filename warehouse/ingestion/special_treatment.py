"""Converts per-bar `special_treatment` flags into date intervals."""

import polars as pl

from warehouse.storage.series import is_group_start
from warehouse.storage.store import Transaction

TABLE = "special_treatment"  # also the name of the flag column

_flag = pl.col(TABLE)


def update_special_treatment(transaction: Transaction, source: str, incoming: pl.DataFrame) -> None:
    """Apply the non-null flags of `incoming`, whose bars are already stored.

    An interval is a run of consecutive stored dates, so weekends and suspensions do not split it.
    """
    if not incoming[TABLE].count():
        return
    flags = incoming.drop_nulls(TABLE).group_by("symbol", "date").agg(_flag.any())
    intervals = transaction.read(TABLE, source)
    changed = _add_stored_flags(flags, intervals).filter(_flag != pl.col("stored"))
    if symbols := changed["symbol"].unique().to_list():
        dates = (
            transaction.scan("bars", source, symbols).select("symbol", "date").unique().collect()
        )
        days = _add_stored_flags(dates.join(flags, ["symbol", "date"], "left"), intervals)
        rebuilt = _find_runs(days.with_columns(_flag.fill_null(pl.col("stored"))))
        kept = intervals.remove(pl.col("symbol").is_in(symbols))
        combined = pl.concat([kept, rebuilt.with_columns(source=pl.lit(source))], how="diagonal")
        transaction.replace(TABLE, source, combined.sort("symbol", "start_date"))


def _add_stored_flags(days: pl.DataFrame, intervals: pl.DataFrame) -> pl.DataFrame:
    """Sort `days`, and add `stored`: whether the date is in one of its symbol's `intervals`."""
    joined = days.sort("symbol", "date").join_asof(
        intervals.sort("symbol", "start_date"),
        left_on="date",
        right_on="start_date",
        by="symbol",
        check_sortedness=False,
    )
    return joined.with_columns(stored=(pl.col("date") <= pl.col("end_date")).fill_null(False))


def _find_runs(days: pl.DataFrame) -> pl.DataFrame:
    runs = days.with_columns(run=is_group_start("symbol", TABLE).cum_sum()).filter(_flag)
    spans = runs.group_by("run", "symbol").agg(start_date=pl.min("date"), end_date=pl.max("date"))
    return spans.drop("run")
