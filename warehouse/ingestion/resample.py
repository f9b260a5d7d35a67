"""Resamples bars to a coarser timeframe."""

import re
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from markets.calendar import Calendar
from markets.clock import get_close_time, get_open_time, get_trading_day
from markets.definitions import MARKETS
from warehouse.errors import WarehouseError
from warehouse.schema.market import SERIES_KEYS, TIMEFRAME_PATTERN
from warehouse.storage.store import cast_to_schema

DAY = timedelta(days=1)
LATE_DATA_TIMEOUT = 7 * DAY  # a series' last period is closed once others are this far ahead
_UNIT_DURATIONS = {
    "s": timedelta(seconds=1),
    "m": timedelta(minutes=1),
    "h": timedelta(hours=1),
    "d": DAY,
    "w": 7 * DAY,
    "mo": 30 * DAY,
}
_INSTRUMENT_KEYS = ("source", "symbol")
_LAST_INSTANT = pl.col("ends") - timedelta(microseconds=1)


class _Periods(NamedTuple):
    """The periods of a timeframe. `key` maps a fine bar to its period; the rest are per period."""

    key: pl.Expr
    ts: pl.Expr
    date: pl.Expr
    opens: pl.Expr
    closes: pl.Expr


def parse_duration(timeframe: str) -> timedelta:
    """The length of a bar, taking a month as 30 days."""
    if match := re.fullmatch(TIMEFRAME_PATTERN, timeframe):
        return int(match[1]) * _UNIT_DURATIONS[match[2]]
    raise WarehouseError(f"{timeframe!r} is not a timeframe. Write one as 15m, 4h, 1d, 1w or 1mo.")


def can_resample(fine: str, coarse: str) -> bool:
    """Whether bars of timeframe `fine` can be aggregated into longer bars of `coarse`."""
    fine_duration, coarse_duration = parse_duration(fine), parse_duration(coarse)
    return (
        fine_duration < coarse_duration
        and fine_duration <= DAY
        and not min(coarse_duration, DAY) % fine_duration
    )


def get_bar_times(timeframe: str, market: str) -> tuple[pl.Expr, pl.Expr]:
    """The UTC start and end of a bar whose `timeframe` is at most one day."""
    if parse_duration(timeframe) < DAY:
        return pl.col("ts"), pl.col("ts") + parse_duration(timeframe)
    return get_open_time(pl.col("date"), market), get_close_time(pl.col("date"), market)


def resample_bars(bars: pl.DataFrame, timeframe: str, market: str) -> pl.DataFrame:
    """Aggregate bars into complete bars of `timeframe`.

    Intraday periods are aligned to 00:00 UTC; daily and longer ones follow the trading day.

    Args:
        bars: Rows of the `bars` table, in any order.
        timeframe: The target timeframe.
        market: The market whose hours and trading week apply.

    Returns:
        Rows of the `bars` table, sorted by series and time. A partially covered first or last
        period is omitted.

    Raises:
        WarehouseError: A timeframe in `bars` does not divide `timeframe`.
    """
    resampled = [
        _resample_timeframe(rows.sort(*SERIES_KEYS, "ts"), fine, timeframe, market)
        for (fine,), rows in bars.group_by("timeframe")
    ]
    return pl.concat([cast_to_schema("bars", bars.clear()), *resampled]).sort(*SERIES_KEYS, "ts")


def _resample_timeframe(bars: pl.DataFrame, fine: str, coarse: str, market: str) -> pl.DataFrame:
    if not can_resample(fine, coarse):
        raise WarehouseError(
            f"{coarse} bars cannot be resampled from {fine} bars. Load finer ones."
        )
    begins, ends = get_bar_times(fine, market)
    build_periods = (
        _build_intraday_periods if parse_duration(coarse) < DAY else _build_calendar_periods
    )
    periods = build_periods(coarse, market)

    def adjust_price(price: str) -> pl.Expr:
        return pl.col(price) * (pl.col("adj_factor") / pl.last("adj_factor"))

    merged = (
        bars.with_columns(begins=begins, ends=ends)
        .with_columns(day=_get_end_day(market) if parse_duration(fine) < DAY else "date")
        .group_by(*_INSTRUMENT_KEYS, period=periods.key, maintain_order=True)
        .agg(
            pl.first("date", "begins"),
            pl.last("close", "adj_factor", "ends"),
            last_begins=pl.last("begins"),
            open=adjust_price("open").first(),
            high=adjust_price("high").max(),
            low=adjust_price("low").min(),
            volume=pl.when(pl.count("volume") > 0).then(pl.sum("volume")),
        )
        .with_columns(opens=periods.opens, closes=periods.closes)
        .filter(_is_complete())
        .with_columns(timeframe=pl.lit(coarse), ts=periods.ts, date=periods.date, prev_close=None)
    )
    return cast_to_schema("bars", merged)


def _get_end_day(market: str) -> pl.Expr:
    """The trading day in which an intraday bar ends. An exchange's close ends a bar early."""
    day, date = get_trading_day(_LAST_INSTANT, market), pl.col("date")
    if MARKETS[market].is_continuous:
        return day
    return pl.when(pl.col("begins") < get_close_time(date, market)).then(date).otherwise(day)


def _is_complete() -> pl.Expr:
    """Whether the series covers a period, including the after-hours span of a week earlier."""
    closes, period = pl.col("closes"), pl.col("period")
    after_hours = pl.when(pl.col("last_begins") >= closes).then(pl.col("ends") - closes)
    time_of_week = (period - period.dt.truncate("1w")).alias("time_of_week")
    expected = after_hours.shift().over(*_INSTRUMENT_KEYS, time_of_week).fill_null(timedelta())
    starts_in_time = pl.min("begins").over(_INSTRUMENT_KEYS) <= pl.col("opens")
    is_last = pl.col("ends") == pl.max("ends").over(_INSTRUMENT_KEYS)
    is_overdue = pl.max("ends") >= closes + LATE_DATA_TIMEOUT  # the series is halted or has ended
    return starts_in_time & (~is_last | is_overdue | (pl.col("ends") >= closes + expected))


def _build_intraday_periods(timeframe: str, market: str) -> _Periods:
    """A fine bar belongs to the period in which it ends, so no bar includes later prices."""
    calendar = Calendar(MARKETS[market].week_mask)
    key, start = _LAST_INSTANT.dt.truncate(timeframe), pl.col("period")
    date = first = pl.col("date")
    if MARKETS[market].is_continuous:
        date = pl.max_horizontal(first, calendar.add_days(start.dt.date(), 0, "forward"))
        if parse_duration(timeframe) >= DAY / 2:  # Sunday evening is too short to be a half-day
            next_day = calendar.add_days(key.dt.date(), 0, "forward").cast(pl.Datetime("us"))
            key = pl.max_horizontal(key, next_day)
    end = start + parse_duration(timeframe)
    opens, closes = get_open_time(first, market), get_close_time(first, market)
    previous_close = get_close_time(calendar.add_days(first, -1, "forward"), market)
    next_open = get_open_time(calendar.add_days(first, 1, "backward"), market)
    starts_closed = start.is_between(previous_close, opens)
    ends_closed = (start < closes) & end.is_between(closes, next_open)
    return _Periods(
        key=key,
        ts=start,
        date=date,
        opens=pl.when(starts_closed).then(opens).otherwise(start),
        closes=pl.when(ends_closed).then(closes).otherwise(end),
    )


def _build_calendar_periods(timeframe: str, market: str) -> _Periods:
    """A day outside the trading week has its own daily bar, and is in the next longer period."""
    calendar = Calendar(
        MARKETS[market].week_mask if parse_duration(timeframe) > DAY else (True,) * 7
    )
    first = calendar.add_days(pl.col("period"), 0, "forward")
    last = calendar.add_days(pl.col("period").dt.offset_by(timeframe) - DAY, 0, "backward")
    return _Periods(
        key=calendar.add_days(pl.col("day"), 0, "forward").dt.truncate(timeframe),
        ts=first,
        date=first,
        opens=get_open_time(first, market),
        closes=get_close_time(last, market),
    )
