"""Infers timeframes from the intervals between rows."""

import polars as pl

from markets.calendar import DAYS_PER_YEAR
from warehouse.errors import WarehouseError
from warehouse.storage.series import is_group_start

DAY_SECONDS = 86_400
TIME_OF_DAY = pl.col("wall").cast(pl.Int64) % (DAY_SECONDS * 10**6)  # in microseconds
_REGULAR_SHARE = 0.7  # fraction of gaps that must fit a timeframe longer than a day
_DAILY_SHARE = 0.03  # fraction of days with daily rows above which a file is daily
_gap = pl.col("gap")


def infer_timeframes(rows: pl.DataFrame) -> dict[int, str]:
    """Each file's timeframe, from rows that are sorted by `series` and `wall`."""
    gaps = rows.select(
        pl.col("series").set_sorted(),
        "file",
        "wall",
        gap=pl.when(~is_group_start("series")).then(pl.col("wall").diff().dt.total_seconds()),
        timed=TIME_OF_DAY != 0,
    )
    counts = gaps.group_by("series").agg(  # sorted, so faster to group by than `file`
        pl.first("file"),
        pl.sum("timed"),
        dated=pl.count("timed"),
        gaps=(_gap > 0).sum(),
        long_gaps=(_gap > DAY_SECONDS * 1.5).sum(),
    )
    files = counts.group_by("file").agg(
        pl.sum("timed") > pl.sum("dated") / 4,
        slow=pl.sum("long_gaps") > _REGULAR_SHARE * pl.sum("gaps"),
    )
    timeframes = dict.fromkeys(files["file"], "1d")
    if non_daily := files.filter(pl.col("timed") | pl.col("slow"))["file"].to_list():
        timed_files = set(files.filter("timed")["file"])
        for (file,), file_gaps in gaps.filter(pl.col("file").is_in(non_daily)).group_by("file"):
            intraday = _infer_intraday(file_gaps) if file in timed_files else None
            timeframes[file] = intraday or _infer_period(
                file_gaps.filter(_gap > 0)["gap"] / DAY_SECONDS
            )
    return timeframes


def _infer_intraday(gaps: pl.DataFrame) -> str | None:
    """The modal gap as a timeframe; None if it is a day or more, or some history is daily."""
    is_daily = _gap.is_between(DAY_SECONDS - 3600, DAY_SECONDS + 3600)
    modal_gap, daily_count, day_count = gaps.select(
        modal_gap=_gap.filter(_gap > 0).mode().min(),
        daily_count=(is_daily & is_daily.shift()).sum(),
        day_count=(
            is_group_start("series") | (pl.col("wall").dt.date().diff().dt.total_days() > 0)
        ).sum(),
    ).row(0)
    if modal_gap is None:
        raise WarehouseError("One time cannot tell the length of a bar. Give --timeframe.")
    if modal_gap >= DAY_SECONDS - 3600 or daily_count >= max(3, _DAILY_SHARE * day_count):
        return None
    unit, length = next(u for u in (("h", 3600), ("m", 60), ("s", 1)) if not modal_gap % u[1])
    return f"{modal_gap // length}{unit}"


def _infer_period(gap_days: pl.Series) -> str:
    """The whole number of months, weeks or days that fits most gaps, or else 1d."""
    if len(gap_days) < 2:
        return "1d"
    median, month_days = gap_days.sort()[len(gap_days) // 2], DAYS_PER_YEAR / 12
    months, weeks, days = (round(median / length) for length in (month_days, 7, 1))
    # Each is (count, unit, length in days, tolerance in days, fraction that must fit).
    candidates = [
        (weeks, "w", 7 * weeks, 0.1, 0.95),  # first, since four weeks also fit a month
        (months, "mo", month_days * months, 4.6, _REGULAR_SHARE),
        (days, "d", days, 0.1, 0.95 if len(gap_days) >= 5 else 2),
        (weeks, "w", 7 * weeks, 1.1 if weeks == 1 else 3, _REGULAR_SHARE),  # holidays move rows
    ]
    for count, unit, length, tolerance, share in candidates:
        if count and ((gap_days - length).abs() <= tolerance).sum() > share * len(gap_days):
            return f"{count}{unit}"
    return "1d"
