"""Converts wall-clock times to UTC timestamps and trading days."""

from datetime import time

import polars as pl

from markets.clock import get_trading_day
from markets.definitions import DEFAULT_MARKET, MARKETS
from warehouse.readers.header import Layout
from warehouse.readers.options import ImportOptions, split_zone
from warehouse.readers.spacing import DAY_SECONDS, TIME_OF_DAY
from warehouse.storage.series import is_group_start

UNSTATED_ZONE = "UTC (assumed)"
_FRIDAY, _SATURDAY, _SUNDAY = 5, 6, 7
_wall = pl.col("wall")


def add_daily_timestamps(rows: pl.DataFrame, market: str, layout: Layout) -> pl.DataFrame:
    """Add `date` and `ts` to bars of a day or longer.

    In a file that also has intraday rows, each row is marked `is_part` of the bar of its written
    date.
    """
    day = _wall.dt.date()
    rows = rows.with_columns(zone=pl.lit(None, pl.String))
    if layout.dialect.labels_day_end:
        rows = rows.with_columns(
            wall=_wall - pl.duration(days=(_wall.dt.hour() == 0).cast(pl.Int32))
        )
    if not rows.select((TIME_OF_DAY != 0).any()).item():
        return rows.with_columns(date=day, ts=_wall)
    is_later_in_day = (day == day.shift()) & is_group_start("wall") & ~is_group_start("series")
    rows = rows.with_columns(is_part=is_later_in_day.sum().over("file") > 1)
    rows = rows.with_columns(date=pl.when("is_part").then(day).otherwise(_get_bar_date(market)))
    ts = pl.when("is_part").then(_wall).otherwise(pl.col("date").cast(pl.Datetime("us")))
    return rows.with_columns(ts=ts)


def _get_bar_date(market: str) -> pl.Expr:
    """The date of a daily bar, whose timestamp may be its open on the previous evening."""
    day = _wall.dt.date()
    if all(MARKETS[market].week_mask):
        utc = _wall - pl.col("offset")
        return pl.when(utc.dt.time() == time()).then(utc.dt.date()).otherwise(day)
    is_evening = TIME_OF_DAY >= DAY_SECONDS * 10**6 // 2
    weekday = _wall.dt.weekday().filter(is_evening & pl.col("volume").ne_missing(0))
    sundays, fridays = ((weekday == n).sum().over("file") for n in (_SUNDAY, _FRIDAY))
    has_saturdays = (weekday == _SATURDAY).any().over("file")
    labels_previous_evening = (
        sundays >= fridays if market == "fx" else (sundays > fridays) & ~has_saturdays
    )
    return day + pl.duration(days=(is_evening & labels_previous_evening).cast(pl.Int32))


def add_intraday_timestamps(
    rows: pl.DataFrame, market: str, timeframe: str, layout: Layout, options: ImportOptions
) -> pl.DataFrame:
    """Add `ts`, its trading `date`, and the `zone` in which the times were interpreted."""
    definition, dialect = MARKETS[market], layout.dialect
    local_zone = definition.zone if definition.exchange and market != DEFAULT_MARKET else None
    zone = layout.zone or options.zone or dialect.zone or local_zone
    zoned, zone_name = _convert_to_utc(zone or "UTC"), pl.lit(zone or UNSTATED_ZONE)
    if dialect.former_zone and not (layout.zone or options.zone):
        former_zone, changed_on = dialect.former_zone
        is_former = _wall < changed_on
        zoned = pl.when(is_former).then(_convert_to_utc(former_zone)).otherwise(zoned)
        zone_name = pl.when(is_former).then(pl.lit(former_zone)).otherwise(zone_name)
    utc_time = pl.coalesce(_wall - pl.col("offset"), zoned)
    has_offset = pl.col("offset").is_not_null()
    labels_bar_end = pl.lit(options.stamped == "end" if options.stamped else dialect.labels_bar_end)
    if market == "cn" and not options.stamped:
        # No bar starts at a session's close, so a file with such times labels bars by their end.
        labels_bar_end = (
            (_wall.dt.time().is_in([time(11, 30), time(15)]) & ~has_offset).any().over("file")
        )
    rows = rows.with_columns(
        ts=pl.when(labels_bar_end).then(utc_time.dt.offset_by(f"-{timeframe}")).otherwise(utc_time),
        zone=pl.when(has_offset).then(pl.lit("stated offsets")).otherwise(zone_name),
        prev_close=pl.lit(None, pl.Float64),  # the previous day's, not the previous bar's
    )
    return rows.with_columns(date=get_trading_day(pl.col("ts"), market)).sort(
        "series", "ts", maintain_order=True
    )


def _convert_to_utc(zone: str) -> pl.Expr:
    name, shift = split_zone(zone)
    # When daylight saving time ends, the second occurrence of a time is the later instant.
    ambiguous = (
        pl.when(is_group_start("series", "wall"))
        .then(pl.lit("earliest"))
        .otherwise(pl.lit("latest"))
    )
    zoned = (_wall - shift).dt.replace_time_zone(name, ambiguous=ambiguous, non_existent="null")
    return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
