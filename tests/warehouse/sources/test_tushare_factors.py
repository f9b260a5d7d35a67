"""Tushare's adj_factor, and the share reform that pre_close misses."""

from datetime import date

import polars as pl
import pytest

from tests.warehouse.services import list_weekdays, make_json_response, read_stored_bars, set_clock
from warehouse.ingestion.ingest import ingest_batches
from warehouse.sources import refresh_source
from warehouse.sources.share_reform import find_uncertain_steps
from warehouse.sources.tushare_codes import validate_rows
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home

pytestmark = pytest.mark.usefixtures("empty_catalogs")

REFORMED, UNCHANGED = "600030.SH", "000001.SZ"
DAYS = list_weekdays(date(2005, 8, 1), 20)
SUSPENDED, REFORM, DIVIDEND = DAYS[5:10], DAYS[10], DAYS[17]
BY_CODE = {"symbols": [REFORMED, UNCHANGED]}
MARKET = {"whole_market": True, "start": str(DAYS[0])}
IN_BOTH_MODES = pytest.mark.parametrize(
    "settings", [BY_CODE, MARKET], ids=["by code", "whole market"]
)
RETURNS = [0] * 4 + [0.832 * 1.349 - 1] + [0] * 9  # REFORMED's, to a holder


@pytest.fixture(scope="module")
def calendar_home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("calendar"))


@pytest.fixture(autouse=True)
def shared_calendar(monkeypatch, calendar_home):
    """Builds the calendar once for all tests."""
    target = "warehouse.sources.share_reform.load_calendar"
    monkeypatch.setattr(target, lambda _, market: load_calendar(calendar_home, market))


@pytest.fixture
def reform(server, monkeypatch):
    """REFORMED falls 16.8% as its holders get 34.9% more shares, and later pays a 5% dividend."""
    for day in DAYS:
        close = 10 if day < REFORM else 8.32 if day < DIVIDEND else 7.904
        factor = 3 * (1 if day < REFORM else 1.349 if day < DIVIDEND else 1.349 / 0.95)
        if day not in SUSPENDED:
            server.add(REFORMED, day, close, 10 if day == REFORM else close)
        server.add_factor(REFORMED, day, factor)
        server.add(UNCHANGED, day, 20, 20)
        server.add_factor(UNCHANGED, day, 7)
    set_day(monkeypatch, DAYS[-1])
    return server


def set_day(monkeypatch, day):
    set_clock(monkeypatch, f"{day} 20:00+08:00")


def get_returns(home, code=REFORMED):
    price = pl.col("close") * pl.col("adj_factor")
    returns = (
        read_stored_bars(home, "tushare", symbol=code).select(price / price.shift() - 1).to_series()
    )
    return pytest.approx(returns[1:].to_list(), abs=1e-9)


def refresh_and_get_notes(home, settings=None):
    result = refresh_source(home, "tushare", settings or {})
    assert result.failures == []
    return " ".join(result.notes)


def store_from_pre_close(home, server):
    """Store every bar with derived factors and no record of them."""
    rows = pl.DataFrame(list(server.rows.values()), server.FIELDS, orient="row", strict=False)
    day = pl.col("trade_date").str.to_date("%Y%m%d")
    rows = rows.with_columns(
        symbol="ts_code", date=day, prev_close="pre_close", volume=(pl.col("vol") * 100).round()
    )
    ingest_batches(home, "tushare", [validate_rows(rows)])


@IN_BOTH_MODES
def test_factors_are_joined_by_date_across_pages(home, reform, settings):
    reform.allows_factors, reform.page_size = True, 4
    assert refresh_and_get_notes(home, settings) == ""
    assert (get_returns(home), get_returns(home, UNCHANGED)) == (RETURNS, [0] * 19)


@IN_BOTH_MODES
def test_the_free_tier_omits_the_reform_until_the_token_gains_factors(home, reform, settings):
    notes = refresh_and_get_notes(home, settings)
    assert f"left out before these dates: {REFORMED} 2005-08-15. " in notes
    assert "may not call `adj_factor`" in notes
    assert (get_returns(home), get_returns(home, UNCHANGED)) == (RETURNS[5:], [0] * 19)
    assert [call["api"] for call in reform.calls].count("adj_factor") == 1
    assert refresh_and_get_notes(home) == notes
    reform.allows_factors = True
    assert refresh_and_get_notes(home) == ""
    assert get_returns(home) == RETURNS


@IN_BOTH_MODES
@pytest.mark.parametrize("first", [True, False], ids=["lost", "gained"])
def test_a_change_of_permission_leaves_no_jump(home, reform, monkeypatch, settings, first):
    settings = settings if first else settings | {"start": str(REFORM)}
    for allows_factors, day in [(first, DAYS[15]), (not first, DAYS[18]), (first, DAYS[19])]:
        reform.allows_factors = allows_factors
        set_day(monkeypatch, day)
        assert refresh_and_get_notes(home, settings) == ""
    assert get_returns(home) == RETURNS[0 if first else 5 :]
    assert read_stored_bars(home, "tushare", symbol=UNCHANGED)["adj_factor"].n_unique() == 1


def test_a_restatement_on_the_free_tier_keeps_the_stated_step(home, reform):
    reform.allows_factors = True
    refresh_and_get_notes(home, BY_CODE)
    reform.allows_factors = False
    reform.add(REFORMED, DAYS[-1], 7.904, 7.904, vol=1)
    assert refresh_and_get_notes(home) == ""
    assert (
        get_returns(home),
        read_stored_bars(home, "tushare", symbol=REFORMED)["volume"][-1],
    ) == (RETURNS, 100)


@IN_BOTH_MODES
def test_stored_bars_are_not_continued_across_a_reform(home, reform, monkeypatch, settings):
    set_day(monkeypatch, DAYS[4])
    refresh_and_get_notes(home, settings)
    set_day(monkeypatch, DAYS[-1])
    assert f"left out from these dates: {REFORMED} 2005-08-15" in refresh_and_get_notes(home)
    assert get_returns(home) == RETURNS[:4]
    reform.allows_factors = True
    assert refresh_and_get_notes(home) == ""
    assert get_returns(home) == RETURNS


@IN_BOTH_MODES
def test_wrong_stored_factors_are_reported_and_kept_and_then_corrected(home, reform, settings):
    store_from_pre_close(home, reform)
    before = read_stored_bars(home, "tushare")
    assert f"may be wrong up to these dates: {REFORMED} 2005-08-15. " in refresh_and_get_notes(
        home, settings
    )
    assert read_stored_bars(home, "tushare").equals(before)
    reform.allows_factors = True
    assert refresh_and_get_notes(home) == ""
    assert get_returns(home) == RETURNS
    reform.calls.clear()
    refresh_and_get_notes(home)
    assert min(call.get("start_date") or call["trade_date"] for call in reform.calls) > "20050810"


@IN_BOTH_MODES
def test_missing_factors_are_derived_on_the_scale_of_the_others(home, reform, settings):
    reform.allows_factors = True
    for day in (DAYS[0], DIVIDEND, DAYS[-1]):
        del reform.factors[f"{day:%Y%m%d}", REFORMED]
    refresh_and_get_notes(home, settings)
    assert get_returns(home) == RETURNS


def test_a_rate_limit_on_factors_is_not_a_lack_of_permission(home, reform, sleep_durations):
    reform.allows_factors = True
    limit = make_json_response(
        code=40203, msg="抱歉，您每分钟最多访问该接口5次，权限的具体详情访问", data=None
    )
    reform.override_response = lambda _: (
        reform.calls[-1]["api"] == "adj_factor" and not sleep_durations and limit
    )
    assert refresh_and_get_notes(home, BY_CODE) == ""
    assert (get_returns(home), sleep_durations) == (RETURNS, [1])


def test_a_daily_limit_on_factors_does_not_stop_loading_bars(home, reform):
    limit = make_json_response(code=40203, msg="抱歉，您每天最多访问该接口5次", data=None)
    reform.override_response = lambda _: reform.calls[-1]["api"] == "adj_factor" and limit
    assert "limit on calls" in refresh_and_get_notes(home, BY_CODE)
    assert get_returns(home) == RETURNS[5:]


@pytest.mark.parametrize(
    ("code", "first", "moves", "is_from_listing", "expected"),
    [
        ("600688.SH", date(2013, 8, 5), {}, False, [4, 9]),  # no move past 5%: still unreformed
        ("600688.SH", date(2013, 8, 5), {4: 0.08}, False, [4, 9]),  # a resumption has no limit
        ("600688.SH", date(2013, 8, 5), {6: 0.08}, False, [4]),
        ("600688.SH", date(2013, 8, 5), {1: -0.08, 6: -0.12}, False, [6]),
        ("600688.SH", date(2006, 8, 7), {1: 0.08}, False, [4, 9]),  # before the narrow limit
        ("600688.SH", date(2004, 8, 2), {}, True, []),
        ("600688.SH", date(2019, 8, 5), {}, False, []),
        ("600999.SH", date(2013, 8, 5), {}, True, []),  # listed after the reform began
        ("300001.SZ", date(2013, 8, 5), {}, False, []),
    ],
)
def test_uncertain_steps_depend_on_code_date_and_price_moves(
    home, code, first, moves, is_from_listing, expected
):
    days = list_weekdays(first, 12)
    traded = [n for n in range(12) if n not in (3, 7, 8)]
    bars = pl.DataFrame(
        {"date": [days[n] for n in traded], "close": [10.0 + 10 * moves.get(n, 0) for n in traded]}
    ).with_columns(symbol=pl.lit(code), prev_close=10.0, adj_factor=None)
    steps = find_uncertain_steps(home, bars, is_from_listing)
    assert steps["date"].to_list() == [days[n] for n in expected]
