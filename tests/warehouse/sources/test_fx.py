import json
import os
import time
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from tests.warehouse.services import read_stored_bars
from warehouse.sources import NotConfiguredError, get_state_path, refresh_source
from warehouse.storage.home import Home

pytestmark = pytest.mark.usefixtures("empty_catalogs")

WINTER_OPEN, SUMMER_OPEN = datetime(2024, 1, 7, 22), datetime(2024, 7, 7, 21)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "exports").mkdir()
    return tmp_path / "exports"


def write_export(directory, hours, start=WINTER_OPEN, name="USDJPY60.csv"):
    """Hourly bars as MetaTrader writes them."""
    lines = [
        f"{start + timedelta(hours=n):%Y.%m.%d,%H:%M},{140 + n},{142 + n},{139 + n},{141 + n},5\n"
        for n in hours
    ]
    (directory / name).write_text("".join(lines))
    return directory / name


def load_exports(home, directory, **settings):
    return refresh_source(home, "fx", {"folder": str(directory), "timeframes": "12h,1d"} | settings)


@pytest.mark.parametrize("host_zone", ["Asia/Tokyo", "America/Los_Angeles"])
@pytest.mark.parametrize("start", [WINTER_OPEN, SUMMER_OPEN])
def test_sunday_evening_is_monday(home, directory, monkeypatch, start, host_zone):
    write_export(directory, range(120), start)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", host_zone)
        time.tzset()
        result = load_exports(home, directory)
    time.tzset()
    assert result.failures == []
    monday = date(2024, start.month, 8)
    assert (
        read_stored_bars(home, "fx", timeframe="1h", ts=start + timedelta(hours=1))["date"][0]
        == monday
    )
    assert read_stored_bars(home, "fx", timeframe="1d").select("date", "open", "close").rows() == [
        (monday + timedelta(days=n), 140 + 24 * n, 164 + 24 * n) for n in range(5)
    ]
    assert read_stored_bars(home, "fx", timeframe="12h").height == 10


def test_a_later_file_completes_the_last_bar_as_a_fresh_load_would(home, directory, tmp_path):
    write_export(directory, range(30), name="USDJPY_2024-01-09.csv")
    load_exports(home, directory)
    assert read_stored_bars(home, "fx", timeframe="12h").height == 2
    assert refresh_source(home, "fx").bars == 0
    write_export(directory, range(30, 120), name="USDJPY_2024-01-12.csv")
    assert refresh_source(home, "fx").changed_bars == 90 + 8 + 4
    fresh = Home(tmp_path / "fresh")
    load_exports(fresh, directory)
    assert_frame_equal(read_stored_bars(home, "fx"), read_stored_bars(fresh, "fx"))


def test_a_bar_that_was_open_when_its_file_was_saved_is_omitted(home, directory):
    saved_at = (WINTER_OPEN + timedelta(hours=13.5)).replace(tzinfo=UTC).timestamp()
    os.utime(write_export(directory, range(14)), (saved_at, saved_at))
    load_exports(home, directory)
    assert read_stored_bars(home, "fx")["timeframe"].to_list() == ["1h"] * 13


def test_a_timeframe_can_be_added_later_and_an_impossible_one_is_reported(home, directory):
    write_export(directory, range(120))
    load_exports(home, directory, timeframes=[])
    (failure,) = refresh_source(home, "fx", {"timeframes": ["90m", "1d"]}).failures
    assert "1h bars cannot be resampled to 90m" in failure
    assert read_stored_bars(home, "fx", timeframe="1d").height == 5


def test_correcting_the_time_zone_leaves_no_bar_at_the_wrong_time(home, directory, tmp_path):
    write_export(directory, range(120), start=datetime(2024, 1, 8))
    load_exports(home, directory)
    assert refresh_source(home, "fx", {"timezone": "Europe/Athens"}).failures == []
    assert read_stored_bars(home, "fx", timeframe="1h")["ts"][0] == WINTER_OPEN
    fresh = Home(tmp_path / "fresh")
    load_exports(fresh, directory, timezone="Europe/Athens")
    assert_frame_equal(read_stored_bars(home, "fx"), read_stored_bars(fresh, "fx"))


def test_a_new_time_zone_keeps_the_bars_of_a_missing_file(home, directory):
    write_export(directory, range(120))
    other = write_export(directory, range(120), name="EURJPY60.csv")
    load_exports(home, directory)
    before = read_stored_bars(home, "fx")
    other.unlink()
    assert "EURJPY60.csv" in refresh_source(home, "fx", {"timezone": "Europe/Athens"}).failures[0]
    assert_frame_equal(read_stored_bars(home, "fx"), before)


def load_histdata_as_fixed_est(home, directory):
    """A summer week of HistData beside another pair, stored as clock version 1 stored them."""
    timestamps = [datetime(2018, 7, 8, 17) + timedelta(hours=n) for n in range(120)]
    lines = [
        f"{ts:%Y%m%d %H%M%S};{n + 2};{n + 3};{n + 1};{n + 2};0\n" for n, ts in enumerate(timestamps)
    ]
    file = directory / "DAT_ASCII_EURUSD_M1_201807.csv"
    file.write_text("".join(lines))
    other = write_export(directory, range(120))
    load_exports(home, directory, timezone="UTC-5")
    state = json.loads(get_state_path(home, "fx").read_text())
    del state["settings"]["timezone"], state["progress"]["clock_version"]
    state["progress"]["timezone"] = None
    get_state_path(home, "fx").write_text(json.dumps(state))
    return file, other


def test_histdata_stored_an_hour_late_is_read_again_once(home, directory):
    load_histdata_as_fixed_est(home, directory)[1].unlink()
    other_pair = read_stored_bars(home, "fx", symbol="USDJPY")
    assert refresh_source(home, "fx").failures == []
    hours = read_stored_bars(home, "fx", symbol="EURUSD", timeframe="1h")["ts"]
    assert (hours[0], len(hours)) == (datetime(2018, 7, 8, 21), 120)
    days = read_stored_bars(home, "fx", symbol="EURUSD", timeframe="1d")
    assert days["open"].to_list() == [2, 26, 50, 74, 98]
    assert_frame_equal(read_stored_bars(home, "fx", symbol="USDJPY"), other_pair)
    assert refresh_source(home, "fx").bars == 0


def test_histdata_whose_file_is_missing_is_reported_and_kept(home, directory):
    load_histdata_as_fixed_est(home, directory)[0].unlink()
    before = read_stored_bars(home, "fx")
    assert "DAT_ASCII_EURUSD_M1_201807.csv" in refresh_source(home, "fx").failures[0]
    assert_frame_equal(read_stored_bars(home, "fx"), before)


def test_a_missing_directory_file_or_symbol_is_reported(home, directory):
    with pytest.raises(NotConfiguredError, match="--set folder="):
        refresh_source(home, "fx", symbols=["USDJPY"])
    assert "no price files" in load_exports(home, directory).failures[0]
    write_export(directory, range(120))
    assert load_exports(home, directory, symbols="GBPJPY").failures[0].startswith("GBPJPY: no file")


def test_half_days_of_the_real_files_equal_a_pandas_calculation(home, real_data):
    assert load_exports(home, real_data / "fx", timezone="UTC", timeframes="12h").failures == []
    names = ["ts", "open", "high", "low", "close", "volume"]
    fine = pd.read_csv(real_data / "fx/GBPJPY240.csv", sep="\t", names=names, parse_dates=["ts"])
    start = fine["ts"].dt.floor("12h")
    start = start.where(start.dt.day_of_week < 6, start.dt.ceil("D"))
    aggregations = {"open": "first", "high": "max", "low": "min", "close": "last"}
    expected = fine.groupby(start).agg(aggregations).iloc[1:]
    half_days = read_stored_bars(home, "fx", symbol="GBPJPY", timeframe="12h").tail(len(expected))
    assert half_days.select("ts", *aggregations).rows() == list(expected.itertuples(name=None))
