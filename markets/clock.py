"""Opening times, closing times and trading days of a market. Timestamp columns are naive UTC."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from markets.definitions import MARKETS

PUBLICATION_DELAY = timedelta(hours=1, minutes=30)  # covers delayed quotes and Korea's late closes


def get_current_time() -> datetime:
    return datetime.now(UTC)


def get_open_time(day: pl.Expr, market: str) -> pl.Expr:
    return _convert_to_utc(day, MARKETS[market].closes - MARKETS[market].session, market)


def get_close_time(day: pl.Expr, market: str) -> pl.Expr:
    return _convert_to_utc(day, MARKETS[market].closes, market)


def get_last_closed_day(market: str, time: datetime) -> date:
    """The latest calendar day whose close is at or before the timezone-aware `time`."""
    return (time.astimezone(ZoneInfo(MARKETS[market].zone)) - MARKETS[market].closes).date()


def get_last_finished_day(market: str, ago: timedelta = timedelta()) -> date:
    """The latest calendar day whose daily bar was final at the current time minus `ago`."""
    return get_last_closed_day(market, get_current_time() - PUBLICATION_DELAY - ago)


def get_trading_day(ts: pl.Expr, market: str) -> pl.Expr:
    """The trading day of an intraday bar that starts at `ts`."""
    definition = MARKETS[market]
    local = ts.dt.replace_time_zone("UTC").dt.convert_time_zone(definition.zone)
    local = local.dt.replace_time_zone(None)
    if not definition.is_continuous:
        return local.dt.date()
    day = (local + (timedelta(days=1) - definition.closes)).dt.date()
    if all(definition.week_mask):
        return day
    # A broker's Friday session can run past the close, so it ends at midnight. Later bars belong to
    # Monday.
    is_open = day.dt.is_business_day(week_mask=definition.week_mask)
    day = pl.when(is_open).then(day).otherwise(local.dt.date())
    return day.dt.add_business_days(0, week_mask=definition.week_mask, roll="forward")


def _convert_to_utc(day: pl.Expr, after_midnight: timedelta, market: str) -> pl.Expr:
    local = (day.cast(pl.Datetime("us")) + after_midnight).dt.replace_time_zone(
        MARKETS[market].zone
    )
    return local.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
