from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from markets.clock import get_trading_day
from warehouse.errors import WarehouseError
from warehouse.ingestion.resample import can_resample, parse_duration, resample_bars
from warehouse.storage.store import cast_to_schema

UTC, NEW_YORK = ZoneInfo("UTC"), ZoneInfo("America/New_York")


def make_bars(timestamps, timeframe, get_day=datetime.date, symbol="USDJPY"):
    """Bar n opens at 100 + n and closes half a point higher."""
    price = 100.0 + pl.int_range(pl.len())
    rows = pl.DataFrame({"ts": timestamps, "date": list(map(get_day, timestamps))}).with_columns(
        source=pl.lit("s"), symbol=pl.lit(symbol), timeframe=pl.lit(timeframe),
        open=price, high=price + 2, low=price - 1, close=price + 0.5,
        volume=1.0, adj_factor=1.0, prev_close=None,
    )  # fmt: skip
    return cast_to_schema("bars", rows)


def get_fx_day(ts):
    return (ts.replace(tzinfo=UTC).astimezone(NEW_YORK) + timedelta(hours=7)).date()


def make_fx_hours(first, last):
    timestamps = pl.datetime_range(first, last, "1h", eager=True)
    return make_bars([ts for ts in timestamps if get_fx_day(ts).weekday() < 5], "1h", get_fx_day)


WINTER_WEEK = make_fx_hours(datetime(2024, 1, 7), datetime(2024, 1, 13))


def test_half_days_are_ten_a_week_and_sunday_evening_joins_monday():
    half_days = resample_bars(WINTER_WEEK, "12h", "fx")
    monday = datetime(2024, 1, 8)
    assert half_days["ts"].to_list() == [monday + timedelta(hours=12 * n) for n in range(10)]
    assert half_days["date"].to_list() == [ts.date() for ts in half_days["ts"]]
    assert half_days["volume"].to_list() == [14, *[12] * 8, 10]
    assert half_days.select("open", "high", "low", "close").row(0) == (100, 115, 99, 113.5)


@pytest.mark.parametrize("sunday", [datetime(2024, 1, 7), datetime(2024, 7, 7)])
def test_fx_days_roll_over_at_17_in_new_york(sunday):
    days = resample_bars(make_fx_hours(sunday, sunday + timedelta(days=6)), "1d", "fx")
    assert days["ts"].to_list() == [sunday + timedelta(days=n) for n in range(1, 6)]
    assert days["open"].to_list() == [100, 124, 148, 172, 196]


@pytest.mark.parametrize("timeframe", ["2h", "4h", "12h", "1d", "1w"])
def test_an_emitted_bar_does_not_change_when_data_is_appended(timeframe):
    hours = make_fx_hours(datetime(2024, 3, 3), datetime(2024, 3, 13))  # the clocks change within
    final = resample_bars(hours, timeframe, "fx")
    assert final.height
    for count in range(100, 140, 3):
        early = resample_bars(hours.head(count), timeframe, "fx")
        assert early.equals(final.head(early.height))


def test_partially_covered_bars_at_either_end_are_omitted():
    half_days = resample_bars(
        make_fx_hours(datetime(2024, 1, 9, 1), datetime(2024, 1, 10, 10)), "12h", "fx"
    )
    assert half_days["ts"].to_list() == [datetime(2024, 1, 9, 12)]


def test_a_bar_that_straddles_a_boundary_brings_no_later_price_into_the_earlier_bar():
    timestamps = [datetime(2024, 1, 8, 21) + timedelta(hours=4 * n) for n in range(7)]
    half_days = resample_bars(make_bars(timestamps, "4h", get_fx_day), "12h", "fx")
    assert half_days.select("ts", "date", "close").row(0) == (
        datetime(2024, 1, 9),
        date(2024, 1, 9),
        102.5,  # of the bar from 05:00 to 09:00
    )


def test_a_stock_day_is_complete_at_the_close_and_series_are_kept_apart():
    session = [datetime(2024, 1, 8, 14, 30) + timedelta(minutes=30 * n) for n in range(13)]
    both = pl.concat(
        [make_bars(session, "30m", symbol="A"), make_bars(session[:-1], "30m", symbol="B")]
    )
    days = resample_bars(both.reverse(), "1d", "us")
    assert days.select("symbol", "open", "close").rows() == [("A", 100, 112.5)]


@pytest.mark.parametrize(("days_ahead", "expected_symbols"), [(6, []), (8, ["HALTED"])])
def test_a_partial_last_day_is_closed_once_another_series_is_a_week_ahead(
    days_ahead, expected_symbols
):
    start = datetime(2024, 1, 8)
    halted = make_bars([start], "12h", symbol="HALTED")
    active = make_bars([start + timedelta(days=days_ahead)], "12h", symbol="ACTIVE")
    days = resample_bars(pl.concat([halted, active]), "1d", "crypto")
    assert days["symbol"].to_list() == expected_symbols


def test_a_split_within_a_week_is_put_on_the_last_days_scale():
    week = make_bars([datetime(2024, 1, day) for day in range(8, 13)], "1d").with_columns(
        pl.col("open", "high", "low", "close") / pl.Series([1, 1, 2, 2, 2]),
        adj_factor=pl.Series([1.0, 1, 2, 2, 2]),
        volume=pl.lit(None, pl.Float64),
    )
    row = resample_bars(week, "1w", "us").select(
        "open", "high", "low", "close", "adj_factor", "volume"
    )
    assert row.rows() == [(50, 53, 49.5, 52.25, 2, None)]


def make_half_days(market):
    """Three weeks of round-the-clock bars from Monday 2024-01-08, dated as `market` dates them."""
    half_days = make_bars(
        [datetime(2024, 1, 8) + timedelta(hours=12 * n) for n in range(42)], "12h"
    )
    return half_days.with_columns(date=get_trading_day(pl.col("ts"), market))


@pytest.mark.parametrize("market", ["crypto", "us"])
def test_weekend_half_days_make_daily_bars_on_their_own_dates(market):
    days = resample_bars(make_half_days(market), "1d", market)
    assert days.select("date", "open", "close").rows() == [
        (date(2024, 1, 8 + n), 100 + 2 * n, 101.5 + 2 * n) for n in range(21)
    ]


def test_crypto_weeks_run_from_monday_to_sunday():
    weeks = resample_bars(make_half_days("crypto").head(41), "1w", "crypto")
    assert weeks.select("date", "open", "close").rows() == [
        (date(2024, 1, 8), 100, 113.5),
        (date(2024, 1, 15), 114, 127.5),
    ]


def test_a_five_day_week_ends_on_friday_and_the_weekend_joins_the_next():
    weeks = resample_bars(make_half_days("us"), "1w", "us")
    assert weeks.select("open", "close").rows() == [(100, 109.5), (110, 123.5), (124, 137.5)]


@pytest.mark.parametrize(
    ("market", "zone", "sessions"),
    [
        ("hk", "Asia/Hong_Kong", [(9.5, 12), (13, 16)]),
        ("jp", "Asia/Tokyo", [(9, 11.5), (12.5, 15.5)]),
        ("uk", "Europe/London", [(8, 16.5)]),
    ],
)
def test_a_lunch_break_or_an_early_close_leaves_one_bar_a_day(market, zone, sessions):
    hours = [n / 2 for start, end in sessions for n in range(int(2 * start), int(2 * end))]
    morning = [hour for hour in hours if hour < 12]
    timestamps = [
        (datetime(2025, 7, day, tzinfo=ZoneInfo(zone)) + timedelta(hours=hour)).astimezone(UTC)
        for day, day_hours in [(7, hours), (8, morning), (9, hours), (10, morning)]
        for hour in day_hours
    ]
    days = resample_bars(
        make_bars([ts.replace(tzinfo=None) for ts in timestamps], "30m"), "1d", market
    )
    assert days.select(pl.col("date").dt.day(), "volume").rows() == [
        (7, len(hours)),
        (8, len(morning)),
        (9, len(hours)),
    ]


def test_timeframes_that_do_not_divide_are_rejected():
    assert parse_duration("90m") == timedelta(hours=1.5)
    assert [can_resample("4h", other) for other in ("1h", "4h", "6h", "8h", "1mo")] == [
        0,
        0,
        0,
        1,
        1,
    ]
    assert resample_bars(WINTER_WEEK.clear(), "1d", "fx").is_empty()
    with pytest.raises(WarehouseError, match="90m bars cannot be resampled from 1h"):
        resample_bars(WINTER_WEEK, "90m", "fx")
