"""Markets, timeframes and clocks that the reader infers from times."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.warehouse.test_reader import HEADER, read_path
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions

MONDAY = datetime(2024, 1, 8)


def make_times(day_count, hours=24, start=MONDAY):
    return [start + timedelta(hours=hours * n) for n in range(day_count * 24 // hours)]


def format_closes(times, moves=lambda time: True):
    """A close that rises at each time that `moves`, and otherwise repeats."""
    closes = pl.Series([moves(time) for time in times]).cum_sum() + 10
    return "Date,Close\n" + "".join(f"{t},{c}\n" for t, c in zip(times, closes, strict=True))


def read_text(tmp_path, text, name="COIN.csv", **arguments):
    (tmp_path / name).write_text(text)
    return pl.concat(
        batch.bars for batch in read_files([tmp_path / name], ImportOptions(), **arguments)
    )


@pytest.mark.parametrize("hours", [24, 12, 1])
def test_a_seven_day_series_is_crypto_with_utc_days(tmp_path, hours):
    times = make_times(21, hours)
    bars = read_text(tmp_path, format_closes(times))
    assert bars.select("market", "ts", "date").rows() == [("crypto", t, t.date()) for t in times]


def test_only_the_seven_day_series_of_a_file_is_crypto(tmp_path):
    lines = [f"{t},COIN,{n + 1}\n" for n, t in enumerate(make_times(21))]
    lines += [f"{t},AAA,{n + 1}\n" for n, t in enumerate(make_times(21)) if t.weekday() < 5]
    bars = read_text(tmp_path, "date,symbol,close\n" + "".join(lines))
    assert dict(bars.select("symbol", "market").rows()) == {"AAA": None, "COIN": "crypto"}


def is_in_broker_week(time):
    """From Sunday evening to the small hours of Saturday."""
    return not 5 * 24 + 3 < time.weekday() * 24 + time.hour < 6 * 24 + 21


FIVE_DAY_FILES = {
    "padded weekends": format_closes(make_times(70), lambda t: t.weekday() < 5),
    "padded Saturdays": format_closes(make_times(70), lambda t: t.weekday() != 5),
    "padded hours": format_closes(make_times(28, 1), is_in_broker_week),
    "broker Saturdays": format_closes(list(filter(is_in_broker_week, make_times(28, 1)))),
    "Sunday to Thursday": format_closes([t for t in make_times(70) if t.weekday() not in (4, 5)]),
    "Saturday to Wednesday": format_closes(
        [t for t in make_times(70) if t.weekday() not in (3, 4)]
    ),
    "weekly on Saturdays": format_closes(make_times(70)[5::7]),
    "monthly": format_closes([date(2010 + n // 12, n % 12 + 1, 1) for n in range(120)]),
    "a few days": format_closes(make_times(9)),
    "stray weekends": format_closes([t for t in make_times(140) if t.weekday() < 5 or t.month < 2]),
}


@pytest.mark.parametrize("kind", FIVE_DAY_FILES)
def test_other_weekend_rows_do_not_make_a_series_crypto(tmp_path, kind):
    assert read_text(tmp_path, FIVE_DAY_FILES[kind])["market"].unique().to_list() == [None]
    assert not read_path(tmp_path / "COIN.csv", market="fx")[2].failures


@pytest.mark.parametrize(("name", "options"), [("EURUSD", {}), ("COIN", {"market": "futures"})])
def test_a_five_day_continuous_market_rejects_intraday_weekends(tmp_path, name, options):
    text = format_closes(make_times(4, 1, MONDAY + timedelta(4)))
    bars, _, summary = read_path(tmp_path / f"{name}.csv", text, **options)
    assert bars.is_empty()
    assert "--market crypto" in summary.failures[0]


@pytest.mark.parametrize(
    ("stored", "day_count", "expected"),
    [("crypto", 2, "crypto"), ("us", 21, "us"), ("us", 70, "crypto"), ("hk", 70, "hk")],
)
def test_a_short_batch_follows_the_stored_market(tmp_path, stored, day_count, expected):
    text = format_closes(make_times(day_count, 12))
    bar = read_text(tmp_path, text, stored_markets={"COIN": stored}).row(0, named=True)
    assert bar["market"] == expected
    assert bar["date"] == date(2024, 1, 7 if expected == "us" else 8)


def test_a_flat_weekend_is_a_bar_in_a_seven_day_market(tmp_path):
    text = HEADER + "2024-01-05,5,6,4,5,9\n2024-01-06,5,5,5,5,0\n"
    assert [read_path(tmp_path / f"{s}.csv", text)[0].height for s in ("AAA", "AAA-USD")] == [1, 2]


@pytest.mark.parametrize(
    ("name", "symbol", "market", "utc_hour"),
    [
        ("0700.HK", "0700.HK", "hk", 2),
        ("00700.hk", "0700.HK", "hk", 2),
        ("7203.T_daily", "7203.T", "jp", 1),
        ("VOD.L", "VOD.L", "uk", 9),
        ("BTC-USD", "BTC-USD", "crypto", 10),
        ("AAAUSDT", "AAAUSDT", "crypto", 10),
        ("CL=F", "CL=F", "futures", 10),
        ("EUR-USD", "EURUSD", "fx", 10),
        ("IDR-USD", "IDRUSD", "fx", 10),
    ],
)
def test_a_symbol_implies_its_market_and_local_time(tmp_path, name, symbol, market, utc_hour):
    bars = read_text(tmp_path, "Date,Close\n2024-07-08 10:00,1\n2024-07-08 11:00,2", f"{name}.csv")
    expected = (symbol, market, datetime(2024, 7, 8, utc_hour))
    assert bars.select("symbol", "market", "ts").row(0) == expected


@pytest.mark.slow
@settings(max_examples=30)
@given(
    timeframe=st.sampled_from(["3d", "1w", "2w", "4w", "1mo", "2mo", "3mo", "6mo", "12mo"]),
    start=st.dates(date(1980, 1, 1), date(1990, 1, 1)),
    count=st.integers(8, 30),
    on_weekdays=st.booleans(),
)
def test_a_regular_spacing_is_the_timeframe(tmp_path_factory, timeframe, start, count, on_weekdays):
    days = pl.date_range(start, date(2025, 1, 1), timeframe, eager=True).head(count)
    if on_weekdays and timeframe != "3d":
        days = days.dt.add_business_days(0, roll="forward")
    bars = read_text(tmp_path_factory.mktemp("spaced"), format_closes(days))
    assert bars.select("timeframe", "date").rows() == [(timeframe, day) for day in days]


@pytest.mark.parametrize(
    ("name", "timeframe", "day", "last_day"),
    [
        ("AAA", "1w", date(2024, 1, 8), date(2024, 1, 12)),
        ("AAA-USD", "1w", date(2024, 1, 8), date(2024, 1, 14)),
        ("AAA", "2w", date(2024, 1, 8), date(2024, 1, 19)),
        ("AAA", "2w", date(2024, 1, 12), date(2024, 1, 12)),
        ("AAA-USD", "3d", date(2024, 1, 12), date(2024, 1, 14)),
        ("AAA", "3mo", date(2024, 1, 1), date(2024, 3, 29)),
        ("AAA-USD", "3mo", date(2024, 1, 1), date(2024, 3, 31)),
        ("AAA-USD", "3mo", date(2024, 3, 31), date(2024, 3, 31)),
    ],
)
def test_a_period_is_finished_after_its_last_trading_day(tmp_path, name, timeframe, day, last_day):
    path = tmp_path / f"{name}.csv"
    path.write_text(format_closes([day]))
    noon = datetime(*last_day.timetuple()[:3], 12, tzinfo=UTC)
    for days_later in (0, 1):
        batches = read_files(
            [path], ImportOptions(timeframe=timeframe), now=noon + timedelta(days_later)
        )
        assert sum(batch.bars.height for batch in batches) == days_later


@pytest.mark.parametrize(("daily_count", "hourly_count"), [(40, 10), (10, 40), (300, 3)])
def test_daily_rows_and_then_hourly_ones_are_daily_bars(tmp_path, daily_count, hourly_count):
    days = [t for t in make_times(500) if t.weekday() < 5][: daily_count + hourly_count]
    lines = [f"{day.replace(hour=23)},5,6,4,5,7\n" for day in days[:daily_count]]
    for day in days[daily_count:]:
        cells = {15: "5,9,4,6,1", 16: "6,7,2,3,2", 17: "3,4,3,4,3", 18: ",,,,"}
        lines += [f"{day.replace(hour=hour)},{row}\n" for hour, row in cells.items()]
    bars = read_text(tmp_path, HEADER + "".join(lines), "EURUSD.csv")
    assert bars.select("timeframe", "ts", "date").rows() == [("1d", d, d.date()) for d in days]
    prices = bars.select("open", "high", "low", "close", "volume").rows()
    assert prices == [(5, 6, 4, 5, 7)] * daily_count + [(5, 9, 2, 4, 6)] * hourly_count


@pytest.mark.parametrize(
    ("timeframe", "extra_days"), [("1w", 4), ("1mo", 11), ("1mo", 29), ("3mo", 50)]
)
@pytest.mark.parametrize(("close", "volume"), [(21, 500), (23, 600)])
def test_a_latest_quote_joins_the_bar_of_its_period(tmp_path, timeframe, extra_days, close, volume):
    days = pl.date_range(date(2018, 1, 1), date(2024, 1, 1), timeframe, eager=True).head(8)
    text = "".join(f"{day},20,22,19,21,500\n" for day in days)
    text += f"{days[-1] + timedelta(extra_days)},21,24,20,{close},100\n"
    bars = read_text(tmp_path, HEADER + text)
    assert bars["date"].equals(days)
    assert bars.select("open", "high", "low", "close", "volume").row(-1) == (
        20,
        24,
        19,
        close,
        volume,
    )


@pytest.mark.parametrize(
    ("written", "utc_hour"),
    [
        ("20180701 17", 21),
        ("20180318 17", 21),
        ("20190317 16", 21),
        ("20190707 17", 21),
        ("20190106 17", 22),
    ],
)
def test_histdata_weeks_open_at_17_in_new_york(tmp_path, written, utc_hour):
    text = f"{written}0000;1;1;1;1;0\n{written}0100;1;1;1;1;0\n"
    assert read_text(tmp_path, text, "DAT_ASCII_EURUSD_M1_2018.csv")["ts"][0].hour == utc_hour


@pytest.mark.parametrize(
    ("monday", "expected"),
    [("2024.01.08", datetime(2024, 1, 7, 22)), ("2024.03.18", datetime(2024, 3, 17, 21))],
)
def test_a_broker_clock_runs_seven_hours_ahead_of_new_york(tmp_path, monday, expected):
    text = f"{monday},00:00,1,1,1,1,5\n{monday},01:00,1,1,1,1,5\n"
    bars, *_ = read_path(tmp_path / "EURUSD60.csv", text, timezone="america/new_york+7")
    assert bars.select("ts", "date").row(0) == (expected, expected.date() + timedelta(1))
