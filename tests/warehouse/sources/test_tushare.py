import logging
from datetime import date

import pytest
from polars.testing import assert_frame_equal

from tests.warehouse.services import (
    TOKEN,
    FakeTushare,
    list_weekdays,
    make_json_response,
    read_stored_bars,
    set_clock,
)
from warehouse.sources import NotConfiguredError, refresh_source
from warehouse.storage.home import Home

pytestmark = pytest.mark.usefixtures("empty_catalogs")

A, B, C = "600030.SH", "000001.SZ", "600048.SH"
DAYS = list_weekdays(date(2024, 3, 4), 40)  # to Friday 26 April
MARKET = {"whole_market": True, "start": "2024-03-04"}
MINUTE_LIMIT_RESPONSE = make_json_response(
    code=40203, msg="抱歉，您每分钟最多访问该接口50次", data=None
)
DAILY_LIMIT_RESPONSE = make_json_response(
    code=40203, msg="抱歉，您每天最多访问该接口8000次", data=None
)


def count_bars(home):
    return dict(read_stored_bars(home, "tushare").group_by("symbol").len().rows())


def test_bars_come_in_shares_with_factors_on_the_right_dates(home, server):
    traded = DAYS[:3] + DAYS[5:10]  # two days suspended, during which the shares double
    closes = [20, 21, 22, 11.5, 12, 13, 14, 15]
    for day, close, previous_close in zip(
        traded, closes, [19, 20, 21, 11, 11.5, 12, 13, 14], strict=True
    ):
        server.add(A, day, close, previous_close)
    assert refresh_source(home, "tushare", symbols=[A.lower()]).failures == []
    assert read_stored_bars(home, "tushare").select(
        "date", "close", "adj_factor", "volume"
    ).rows() == [
        (day, close, factor, 1_790_901)
        for day, close, factor in zip(traded, closes, [1] * 3 + [2] * 5, strict=True)
    ]


def test_every_row_is_loaded_despite_silent_truncation(home, server):
    server.add_series(A, DAYS)
    server.page_size = 7
    refresh_source(home, "tushare", symbols=[A])
    assert read_stored_bars(home, "tushare")["date"].to_list() == DAYS


def test_a_per_minute_rate_limit_is_retried_with_backoff(home, server, sleep_durations):
    server.add_series(A, DAYS)
    server.page_size = 7
    server.override_response = lambda call: (
        call >= 3 and sum(sleep_durations) < 60 and MINUTE_LIMIT_RESPONSE
    )
    assert refresh_source(home, "tushare", symbols=[A]).failures == []
    assert count_bars(home) == {A: 40}
    assert 60 <= sum(sleep_durations) < 70


def test_the_daily_limit_stops_the_load_and_a_bare_refresh_resumes_it(
    home, server, sleep_durations
):
    for code in (A, B, C):
        server.add_series(code, DAYS)
    server.page_size = 30
    server.override_response = lambda call: call >= 5 and DAILY_LIMIT_RESPONSE
    (failure,) = refresh_source(home, "tushare", {"symbols": f"{A},{B},{C}"}).failures
    assert "limit" in failure
    assert (count_bars(home), sleep_durations) == ({B: 40}, [])
    server.override_response = lambda call: False
    assert refresh_source(home, "tushare").failures == []
    assert count_bars(home) == {A: 40, B: 40, C: 40}


@pytest.mark.parametrize(
    "error_response", [None, (502, {}, b""), (429, {}, b""), (200, {}, b"<html>")]
)
def test_a_transient_error_is_retried_and_a_persistent_error_is_a_failure(
    home, server, error_response
):
    server.add_series(A, DAYS)
    server.override_response = lambda call: error_response
    assert len(refresh_source(home, "tushare", symbols=[A]).failures) == 1
    server.calls.clear()
    server.override_response = lambda call: call <= 2 and error_response
    assert refresh_source(home, "tushare", symbols=[A]).failures == []
    assert count_bars(home) == {A: 40}


def test_a_refresh_requests_only_new_days_and_an_overlap(home, server):
    server.add_series(A, DAYS[:39])
    refresh_source(home, "tushare", symbols=[A])
    server.add_series(A, DAYS)
    server.calls.clear()
    assert refresh_source(home, "tushare").changed_bars == 1
    assert [(call["api"], call["start_date"]) for call in server.calls] == [
        ("daily", "20240411"),
        ("adj_factor", "20240411"),
    ]
    assert refresh_source(home, "tushare").changed_bars == 0


@pytest.mark.parametrize("settings", [{"symbols": [A]}, MARKET])
def test_restated_history_equals_a_fresh_load(home, server, settings, tmp_path):
    server.add_series(A, DAYS)
    refresh_source(home, "tushare", settings)
    server.add(A, DAYS[2], 22, 10.5)
    server.add(A, DAYS[-1], 70, 58)
    refresh_source(home, "tushare")
    fresh = Home(tmp_path / "fresh")
    refresh_source(fresh, "tushare", settings)
    assert read_stored_bars(home, "tushare")["adj_factor"][-1] == 2
    assert_frame_equal(read_stored_bars(home, "tushare"), read_stored_bars(fresh, "tushare"))


def test_an_earlier_start_loads_the_missing_history(home, server):
    server.add_series(A, DAYS)
    refresh_source(home, "tushare", {"symbols": [A], "start": DAYS[30]})
    assert count_bars(home) == {A: 10}
    refresh_source(home, "tushare", {"start": "2020-01-01"})
    assert count_bars(home) == {A: 40}


def test_todays_bar_waits_for_the_close(home, server, monkeypatch):
    server.add_series(A, DAYS)
    set_clock(monkeypatch, "2024-04-26 14:00+08:00")
    refresh_source(home, "tushare", symbols=[A])
    assert count_bars(home) == {A: 39}
    set_clock(monkeypatch, "2024-04-26 17:00+08:00")
    refresh_source(home, "tushare")
    assert count_bars(home) == {A: 40}


def test_the_whole_market_includes_delisted_codes_and_resumes(home, server):
    server.add_series(A, DAYS)
    server.add_series(B, DAYS[:10])
    server.add_series(C, DAYS[5:])
    server.page_size = 2
    server.override_response = lambda call: call > 50 and DAILY_LIMIT_RESPONSE
    assert refresh_source(home, "tushare", MARKET).failures
    assert 20 < count_bars(home)[A] < 40
    server.override_response = lambda call: False
    server.calls.clear()
    assert refresh_source(home, "tushare").failures == []
    assert count_bars(home) == {A: 40, B: 10, C: 35}
    assert min(call["trade_date"] for call in server.calls) > f"{DAYS[15]:%Y%m%d}"


def test_a_day_that_cannot_be_paged_is_not_partially_stored(home, server):
    for code in (A, B, C):
        server.add_series(code, DAYS)
    server.page_size, server.honours_offset, server.sets_has_more = 2, False, True
    assert "only 2 of the stocks" in refresh_source(home, "tushare", MARKET).failures[0]
    assert count_bars(home) == {}
    server.page_size = 3
    assert refresh_source(home, "tushare", MARKET).failures == []
    assert count_bars(home) == {A: 40, B: 40, C: 40}


def test_unknown_codes_are_reported_once_and_the_rest_load(home, server):
    server.add_series(A, DAYS)
    result = refresh_source(home, "tushare", {"symbols": [A, "999999.SH", "600030"]})
    assert [failure.split(":")[0] for failure in result.failures] == ["600030", "999999.SH"]
    assert count_bars(home) == {A: 40}
    assert refresh_source(home, "tushare").failures == []


def test_a_fund_is_rejected_as_a_fund_with_no_call(home, server):
    failures = refresh_source(
        home, "tushare", symbols=["510300.SH", "588000.SH", "159915.SZ"]
    ).failures
    assert (["is a fund" in failure for failure in failures], server.calls) == ([True] * 3, [])


@pytest.mark.parametrize(
    "echo",
    [
        make_json_response(code=40101, msg=f"token {TOKEN} 不对", data=None),
        make_json_response(code=TOKEN, msg="x" * 180 + TOKEN, data=None),
        make_json_response(code=0, data={"fields": FakeTushare.FIELDS, "items": [[TOKEN] * 8]}),
        make_json_response(
            code=0, data={"fields": FakeTushare.FIELDS, "items": [["20240304", A, *[TOKEN] * 6]]}
        ),
        ((500, TOKEN), {"X-Token": TOKEN}, TOKEN.encode()),
    ],
)
def test_an_echoed_token_is_never_logged_or_stored(home, server, caplog, echo):
    caplog.set_level(logging.DEBUG)
    server.override_response = lambda call: echo
    result = refresh_source(home, "tushare", symbols=[A])
    assert result.failures or result.quarantined
    assert TOKEN[:8] not in f"{result}{caplog.text}"
    files = [path for path in home.root.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN[:8].encode() in path.read_bytes()]


def test_a_bad_token_is_not_retried(home, server, monkeypatch):
    monkeypatch.setenv("TUSHARE_TOKEN", "mistyped")
    assert "Check TUSHARE_TOKEN" in refresh_source(home, "tushare", symbols=[A, B]).failures[0]
    assert len(server.calls) == 1


def test_a_redirect_is_not_followed(home, server):
    server.override_response = lambda call: (307, {"Location": "/elsewhere"}, b"")
    assert "HTTP 307" in refresh_source(home, "tushare", symbols=[A]).failures[0]
    assert len(server.calls) == 1


def test_plain_http_is_rejected_beyond_loopback(home, server, monkeypatch):
    monkeypatch.setattr("httpx.Client", None)  # so that nothing can be sent if the guard fails
    monkeypatch.setenv("TUSHARE_URL", "http://127.0.0.1.invalid")
    assert "https://" in refresh_source(home, "tushare", symbols=[A]).failures[0]


def test_missing_symbols_or_token_are_reported(home, server, monkeypatch):
    with pytest.raises(NotConfiguredError, match="--set symbols="):
        refresh_source(home, "tushare", is_requested=True)
    monkeypatch.delenv("TUSHARE_TOKEN")
    with pytest.raises(NotConfiguredError, match="TUSHARE_TOKEN"):
        refresh_source(home, "tushare", symbols=[A])
    assert server.calls == []
