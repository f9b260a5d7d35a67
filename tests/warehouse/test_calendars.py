from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import pytest

from markets.definitions import MARKETS
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Shared, so that each calendar is built once."""
    return Home(tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize(
    ("market", "holiday", "short_session"),
    [
        ("hk", date(2024, 7, 1), date(2024, 12, 24)),
        ("jp", date(2024, 7, 15), date(2008, 12, 30)),
        ("uk", date(2024, 8, 26), date(2024, 12, 24)),
    ],
)
def test_holidays_are_closed_and_short_sessions_are_open(home, market, holiday, short_session):
    calendar = load_calendar(home, market)
    assert not calendar.is_trading_day(holiday)
    assert calendar.is_trading_day(short_session)


def test_koreas_constitution_day_is_a_holiday_from_2026(home, monkeypatch):
    # Korea's own calendar takes seconds to build. London's has no holiday in July either.
    monkeypatch.setitem(MARKETS, "kr", replace(MARKETS["kr"], exchange="XLON"))
    calendar = load_calendar(home, "kr")
    assert [calendar.is_trading_day(date(year, 7, 17)) for year in (2025, 2026)] == [True, False]


def test_weekdays_after_the_last_known_session_trade_and_are_never_gaps(home):
    calendar = load_calendar(home, "cn")
    friday = calendar.last + timedelta(days=18 - calendar.last.weekday())
    assert [calendar.is_trading_day(friday + timedelta(days=n)) for n in (0, 1)] == [True, False]
    assert pl.select(
        next_day=calendar.add_days(pl.lit(friday), 1, "backward"),
        gaps=calendar.count_days_between(pl.lit(friday), pl.lit(friday + timedelta(days=14))),
    ).row(0) == (friday + timedelta(days=3), 0)
