"""When a dated value or bar becomes available: for a weekly or monthly one, at period end."""

from datetime import timedelta

import polars as pl

from markets.calendar import Calendar
from warehouse.ingestion.resample import DAY, parse_duration

WINDOW_ROWS = 5  # the trailing window from whose date spacing a row's period is inferred
DAYS_PER_MONTH = 30.44
_QUARTILES = (0.25, 0.5, 0.75)
_FRIDAY, _SUNDAY = 5, 7
_date = pl.col("date")


def infer_period_days() -> pl.Expr:
    """The trailing median gap between dates if the spacing is regular up to holidays, else 1."""
    gap_days = _date.diff().dt.total_days()

    def select_if_regular(low: pl.Expr, median: pl.Expr, high: pl.Expr) -> pl.Expr:
        tolerance = pl.when(median >= 5).then((median / 7).clip(3)).otherwise(0)
        return pl.when(high - low <= tolerance).then(median)

    def infer_from_window(row_count: int) -> pl.Expr:
        quartiles = (
            gap_days.rolling_quantile(q, "nearest", row_count, min_samples=WINDOW_ROWS)
            for q in _QUARTILES
        )
        return select_if_regular(*(quartile.backward_fill() for quartile in quartiles))

    short_series_period = select_if_regular(*(gap_days.quantile(q) for q in _QUARTILES))
    is_short = (pl.len() <= WINDOW_ROWS) & (short_series_period >= 5)
    candidates = (
        infer_from_window(WINDOW_ROWS),
        infer_from_window(5 * WINDOW_ROWS),
        pl.when(is_short).then(short_series_period),
    )
    return pl.coalesce(*candidates, 1).cast(pl.Int32)


def get_value_end(days: pl.Expr, calendar: Calendar) -> pl.Expr:
    """The last day of each value's period of `days`, in one series.

    A date counts as the start of its period, unless it clearly ends a week or a month.
    """
    weekday = _date.dt.weekday() % _SUNDAY
    usual_weekday = (
        weekday.rolling_median(WINDOW_ROWS).backward_fill().fill_null(weekday).cast(pl.Int32)
    )
    week_start = _date - pl.duration(days=(weekday - usual_weekday).clip(0))  # may be a holiday
    weeks = (days / 7).round().cast(pl.Int32)
    month_start = pl.when(_date.dt.day() < 10).then(_date.dt.month_start()).otherwise(_date)
    months = (days / DAYS_PER_MONTH).round().cast(pl.Int32)
    is_monthly = (days > 20) & ((days - months * DAYS_PER_MONTH).abs() < 10)
    next_start = (
        pl.when(is_monthly)
        .then(
            pl.when(_date.dt.day() < 25).then(month_start.dt.offset_by(pl.format("{}mo", months)))
        )
        .when(days >= 5)
        .then(pl.when(usual_weekday < _FRIDAY).then(week_start + pl.duration(weeks=weeks)))
        .otherwise(_date + pl.duration(days=days))
    )
    return pl.max_horizontal(_date, calendar.add_days(next_start - DAY, 0, "backward"))


def get_bar_end(timeframe: str, calendar: Calendar) -> pl.Expr:
    """The earliest day on which a daily or slower bar can have closed."""
    duration = parse_duration(timeframe)
    if duration < timedelta(weeks=1):
        return _date
    if timeframe.endswith("mo"):
        starts_period, start = _date.dt.day() < 10, _date.dt.month_start()
    else:
        starts_period, start = _date.dt.weekday() <= 2, _date.dt.truncate("1w")
    end = calendar.add_days(start.dt.offset_by(timeframe) - DAY, 0, "backward")
    return pl.when(starts_period).then(end).otherwise(_date)
