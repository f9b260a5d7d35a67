from datetime import date, datetime

import polars as pl
import pytest

from tests.warehouse.services import list_weekdays, set_clock
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.maintenance import quality
from warehouse.storage import catalog
from warehouse.storage.store import Snapshot, begin_transaction

JULY = list_weekdays(date(2024, 7, 1), 15)  # Thursday the 4th is a US holiday


def ingest_days(home, symbol, days, source="files", market="us", timeframe="1d", **columns):
    rows = pl.DataFrame({"ts": days, "date": days, "close": 10.0} | columns).with_columns(
        symbol=pl.lit(symbol), timeframe=pl.lit(timeframe), market=pl.lit(market)
    )
    ingest_batches(home, source, [validate_bars(rows, origin="test")])


def list_days_except(*days):
    return [day for day in JULY if day.day not in days]


def query_coverage(home):
    quality.update_coverage(home)
    with catalog.connect(home) as connection:
        return connection.sql("select symbol, rows, gaps from coverage order by 1").fetchall()


def test_gaps_are_counted_against_each_markets_calendar(home):
    ingest_days(home, "FULL", list_days_except(4))
    ingest_days(
        home, "GAPS", [*list_days_except(4, 9, 12, 15), date(2024, 7, 6)]
    )  # a Saturday fills no gap
    ingest_days(home, "USDJPY", list_days_except(4), market="fx")
    ingest_days(home, "WEEKLY", JULY[::5], timeframe="1w")
    ingest_days(home, "600030.SH", [date(2024, 9, 30), date(2024, 10, 8)], market="cn")
    assert query_coverage(home) == [
        ("600030.SH", 2, 0),
        ("FULL", 14, 0),
        ("GAPS", 12, 3),
        ("USDJPY", 14, 1),
        ("WEEKLY", 3, None),
    ]
    assert quality.find_gaps(Snapshot(home)).rows() == [("files", "GAPS", "1d", 3, 2, JULY[8])]


def test_a_missing_weekend_day_is_a_gap_in_crypto(home):
    days = [date(2024, 7, day) for day in range(1, 23)]
    ingest_days(home, "FULL", days, market="crypto")
    ingest_days(home, "GAPS", [day for day in days if day.day not in (6, 7, 14)], market="crypto")
    assert query_coverage(home) == [("FULL", 22, 0), ("GAPS", 19, 3)]
    assert quality.find_gaps(Snapshot(home)).rows() == [("files", "GAPS", "1d", 3, 2, days[4])]


def test_intraday_series_count_days_and_a_missing_week_of_fx_is_a_finding(home):
    timestamps = [datetime(2024, 7, day, hour) for day in (5, 15) for hour in (0, 4, 8)]
    ingest_days(home, "USDJPY", timestamps, market="fx", timeframe="4h")
    assert query_coverage(home) == [("USDJPY", 6, 5)]
    assert quality.find_gaps(Snapshot(home))["longest_gap"].to_list() == [5]


def test_coverage_follows_each_ingest_and_is_otherwise_not_modified(home):
    ingest_days(home, "A", list_days_except(4, 9))
    ingest_days(home, "B", list_days_except(4, 9))
    assert query_coverage(home) == [("A", 13, 1), ("B", 13, 1)]
    ingest_days(home, "A", [date(2024, 7, 9)])
    assert query_coverage(home) == [("A", 14, 0), ("B", 13, 1)]
    before = Snapshot(home).manifest
    quality.update_coverage(home)
    assert Snapshot(home).manifest == before


def test_only_live_series_that_have_fallen_behind_are_stale(home, monkeypatch):
    set_clock(monkeypatch, "2024-07-20 12:00Z")
    ingest_days(home, "FRESH", JULY, source="yahoo")
    ingest_days(home, "BEHIND", JULY[:3], source="yahoo")
    ingest_days(home, "LISTED", JULY, source="tushare")
    ingest_days(home, "DELISTED", [date(2020, 1, 2)], source="tushare")
    ingest_days(home, "STATIC", JULY[:3], source="kaggle")
    ingest_days(home, "USDJPY", [date(2024, 1, 5)], source="yahoo", market="fx")
    findings = quality.find_stale_series(Snapshot(home))
    assert findings.select("symbol", "days_behind").rows() == [("BEHIND", 11), ("USDJPY", 140)]


def test_a_series_falls_behind_after_its_calendars_last_known_session(home, monkeypatch):
    set_clock(monkeypatch, "2040-03-17 12:00Z")
    ingest_days(home, "600030.SH", [date(2040, 3, 2)], source="tushare", market="cn")
    assert quality.find_stale_series(Snapshot(home))["days_behind"].to_list() == [10]


def test_a_split_is_a_jump_only_when_no_factor_explains_it(home):
    closes = [20.0, 21.0, 10.5, 11.0]
    ingest_days(home, "EXPLAINED", JULY[:4], close=closes, adj_factor=[1.0, 1.0, 2.0, 2.0])
    ingest_days(home, "MISSED", JULY[:4], close=closes)
    findings = quality.update_coverage(home).select("symbol", "ts", "change")
    assert findings.rows() == [("MISSED", datetime(2024, 7, 3), pytest.approx(-0.5))]


def test_only_bars_with_stale_features_are_searched_for_jumps(home):
    ingest_days(home, "A", JULY[:2], close=[40.0, 20.0])
    with begin_transaction(home) as transaction:
        transaction.replace(
            "series", "files", transaction.read("series").with_columns(features_stale_from=None)
        )
    assert quality.update_coverage(home).is_empty()
    ingest_days(home, "A", JULY[2:3], close=[5.0])
    assert quality.update_coverage(home)["change"].to_list() == [-0.75]


def test_an_empty_warehouse_has_no_findings(home):
    assert query_coverage(home) == []
    assert quality.update_coverage(home).is_empty()
    for check in (quality.find_stale_series, quality.find_gaps):
        assert check(Snapshot(home)).is_empty()
