"""Determines whether a bar has ended. Every `ts` is naive UTC."""

from datetime import UTC, datetime, timedelta

import polars as pl

from markets.clock import get_last_closed_day
from markets.definitions import MARKETS


def split_timeframe(timeframe: str) -> tuple[int, str]:
    unit = timeframe.lstrip("0123456789")
    return int(timeframe.removesuffix(unit)), unit


def is_intraday(timeframe: str) -> bool:
    return timeframe[-1] in "smh"


def get_week_start(day: pl.Expr) -> pl.Expr:
    """The Monday of a weekly bar, which is dated by any day of its week or the Sunday before."""
    return (day + timedelta(days=1)).dt.truncate("1w")


def is_month_start(day: pl.Expr) -> pl.Expr:
    """Whether a bar of several months is dated by its start rather than by its end."""
    return day.dt.day() <= 15


def is_finished(market: str, timeframe: str, now: datetime) -> pl.Expr:
    """Whether the bar at `ts` and `date` had ended by the timezone-aware `now`."""
    if is_intraday(timeframe):
        return pl.col("ts").dt.offset_by(timeframe) <= now.astimezone(UTC).replace(tzinfo=None)
    day = pl.col("date")
    if timeframe != "1d":
        last_day = _get_last_day(day, timeframe)
        day = last_day.dt.add_business_days(0, week_mask=MARKETS[market].week_mask, roll="backward")
    return day <= get_last_closed_day(market, now)


def _get_last_day(day: pl.Expr, timeframe: str) -> pl.Expr:
    """The last calendar day of the bar that is dated `day`."""
    count, unit = split_timeframe(timeframe)
    if unit == "d":
        return day + timedelta(days=count - 1)
    if unit == "w":
        monday = get_week_start(day)
        weeks = pl.when(day <= monday + timedelta(days=1)).then(count).otherwise(1)
        return monday + pl.duration(days=7 * weeks - 1)
    last_month = pl.when(is_month_start(day)).then(day.dt.offset_by(f"{count - 1}mo"))
    return last_month.otherwise(day).dt.month_end()
