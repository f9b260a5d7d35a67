from datetime import date
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
import requests
from polars.testing import assert_frame_equal
from yfinance import cache
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from pipelines.data.stored_features import update_features
from tests.warehouse.services import (
    FakeYahoo,
    list_weekdays,
    read_stored_bars,
    run_server,
    set_clock,
)
from warehouse.sources import NotConfiguredError, refresh_source
from warehouse.sources.source import RefreshContext, SourceSettings
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.usefixtures("empty_catalogs")

DAYS = list_weekdays(date(2024, 3, 4), 40)  # to Friday 26 April
CLOSES = [100.0 + n for n in range(40)]
KOSPI = {"zone": "Asia/Seoul", "exchangeName": "KSC"}
KOSDAQ = {"zone": "Asia/Seoul", "exchangeName": "KOE"}


@pytest.fixture
def yahoo(monkeypatch):
    """The real yfinance, with its transport redirected to the loopback server."""
    service = FakeYahoo()
    with run_server(service) as address:

        def send_request(_, url, *args, params=None, **kwargs):
            response = requests.get(address + url.partition("yahoo.com")[2], params, timeout=10)
            if response.status_code == 429:
                raise YFRateLimitError
            return response

        monkeypatch.setattr(YfData, "_make_request", send_request)
        YfData.cache_get.cache_clear()
        monkeypatch.setattr(cache, "get_tz_cache", lambda: Mock(lookup=lambda ticker: None))
        set_clock(monkeypatch, "2024-04-27 12:00Z")
        yield service


def get_markets(home):
    return dict(Snapshot(home).read("series").select("symbol", "market").rows())


def get_returns(home):
    price = pl.col("close") * pl.col("adj_factor")
    return (
        read_stored_bars(home, "yahoo").select(price / price.shift() - 1).to_series()[1:].to_list()
    )


def test_every_market_loads_in_its_stored_spelling_and_refreshes_by_it(home, yahoo):
    listings = {
        "BRK-B": ("BRK-B", "us", "America/New_York"),
        "0700.HK": ("0700.HK", "hk", "Asia/Hong_Kong"),
        "7203.T": ("7203.T", "jp", "Asia/Tokyo"),
        "^N225": ("^N225", "jp", "Asia/Tokyo"),
        "^KS11": ("^KS11", "kr", "Asia/Seoul"),
        "VOD.L": ("VOD.L", "uk", "Europe/London"),
        "BTC-USD": ("BTC-USD", "crypto", "UTC"),
        "600030.SS": ("600030.SH", "cn", "Asia/Shanghai"),
        "USDJPY=X": ("USDJPY", "fx", "Europe/London"),
        "CL=F": ("CL=F", "futures", "America/New_York"),
    }
    for count, symbols in [(39, [ticker.lower() for ticker in listings]), (40, [])]:
        for ticker, (_, _, zone) in listings.items():
            yahoo.add(ticker, DAYS[:count], CLOSES, zone=zone)
        assert refresh_source(home, "yahoo", symbols=symbols).failures == []
    assert get_markets(home) == {symbol: market for symbol, market, _ in listings.values()}
    assert read_stored_bars(home, "yahoo")["date"].to_list() == DAYS * len(listings)


@pytest.mark.parametrize(
    ("ticker", "zone", "before", "after"),
    [
        ("AAPL", "America/New_York", "2024-04-26 15:00-04:00", "2024-04-26 18:00-04:00"),
        ("7203.T", "Asia/Tokyo", "2024-04-26 15:00+09:00", "2024-04-26 17:00+09:00"),
        ("BTC-USD", "UTC", "2024-04-26 23:59Z", "2024-04-27 01:30Z"),
        ("USDJPY=X", "Europe/London", "2024-04-26 23:45+01:00", "2024-04-27 00:15+01:00"),
    ],
)
def test_an_unfinished_last_row_is_omitted_until_the_close(
    home, yahoo, monkeypatch, ticker, zone, before, after
):
    yahoo.add(ticker, DAYS, CLOSES, zone=zone)
    set_clock(monkeypatch, before)
    refresh_source(home, "yahoo", symbols=[ticker])
    assert read_stored_bars(home, "yahoo")["date"].to_list() == DAYS[:-1]
    set_clock(monkeypatch, after)
    assert refresh_source(home, "yahoo").changed_bars == 1


def test_symbols_that_it_cannot_load_are_reported_once_and_the_rest_load(
    home, yahoo, sleep_durations
):
    yahoo.add("AAPL", DAYS, CLOSES)
    yahoo.add("^GDAXI", DAYS, CLOSES, zone="Europe/Berlin")
    result = refresh_source(home, "yahoo", {"symbols": "AAPL,NOSUCH,NOSUCH2,NOSUCH3,SAP.DE,^GDAXI"})
    failures = dict(failure.split(": ", 1) for failure in result.failures)
    assert sorted(failures) == ["NOSUCH", "NOSUCH2", "NOSUCH3", "SAP.DE", "^GDAXI"]
    assert "suffix .DE" in failures["SAP.DE"]
    assert (get_markets(home), sleep_durations) == ({"AAPL": "us"}, [])
    assert refresh_source(home, "yahoo").failures == []


def test_an_etf_is_labelled_where_its_rules_differ(home, yahoo):
    yahoo.add("069500.KS", DAYS, CLOSES, **KOSPI, instrumentType="ETF")
    refresh_source(home, "yahoo", symbols=["069500"])
    assert Snapshot(home).read("series")["asset_class"].item() == "etf"


@pytest.mark.parametrize("wrong_metadata", [None, KOSDAQ, KOSPI | {"instrumentType": "MUTUALFUND"}])
def test_a_bare_korean_code_is_resolved_by_the_exchange_in_the_response(
    home, yahoo, wrong_metadata
):
    yahoo.add("005930.KS", DAYS, CLOSES, **KOSPI)
    yahoo.add("247540.KQ", DAYS, CLOSES, **KOSDAQ)
    if wrong_metadata:
        yahoo.add("247540.KS", DAYS, [5.0] * 40, **wrong_metadata)
    assert refresh_source(home, "yahoo", {"symbols": "005930,247540"}).failures == []
    assert get_markets(home) == {"005930": "kr", "247540": "kr"}
    assert read_stored_bars(home, "yahoo")["close"].to_list() == CLOSES * 2


def test_a_written_suffix_is_honoured_and_a_wrong_one_is_rejected(home, yahoo):
    yahoo.add("247540.KQ", DAYS, CLOSES, **KOSDAQ)
    yahoo.add("247540.KS", DAYS, [5.0] * 40, **KOSDAQ)
    (failure,) = refresh_source(home, "yahoo", {"symbols": "247540.KS"}).failures
    assert "247540.KS is not on that exchange" in failure
    yahoo.calls.clear()
    assert refresh_source(home, "yahoo", {"symbols": "247540.KQ"}).failures == []
    assert {ticker for ticker, _ in yahoo.calls} == {"247540.KQ"}
    assert read_stored_bars(home, "yahoo")["close"].to_list() == CLOSES


@pytest.mark.parametrize("settings", [{}, {"symbols": "247540.KQ"}])
def test_bars_of_a_wrong_saved_ticker_are_replaced(home, yahoo, settings):
    yahoo.add("247540.KS", DAYS[:30], [5.0] * 30, **KOSPI)
    refresh_source(home, "yahoo", {"symbols": "247540.KS" if settings else "247540"})
    if not settings:
        yahoo.add("247540.KS", DAYS[:30], [5.0] * 30, **KOSDAQ)
    yahoo.add("247540.KQ", DAYS[10:], CLOSES, **KOSDAQ)
    assert "replaces" in refresh_source(home, "yahoo", settings).notes[0]
    assert refresh_source(home, "yahoo").failures == []
    assert read_stored_bars(home, "yahoo")["close"].to_list() == CLOSES[:30]


def test_a_move_to_the_other_exchange_keeps_the_stored_history(home, yahoo):
    yahoo.add("035720.KQ", DAYS[:30], CLOSES, **KOSDAQ)
    refresh_source(home, "yahoo", symbols=["035720"])
    yahoo.charts.clear()
    yahoo.add("035720.KS", DAYS[20:], CLOSES[20:], **KOSPI)
    refresh_source(home, "yahoo")
    assert read_stored_bars(home, "yahoo")["close"].to_list() == CLOSES


@pytest.mark.parametrize("failing_call", [1, 2], ids=["zone lookup", "prices"])
def test_a_server_error_is_retried(home, yahoo, failing_call):
    yahoo.add("AAPL", DAYS, CLOSES)
    yahoo.status = lambda call: 500 if call == failing_call else 200
    assert refresh_source(home, "yahoo", symbols=["AAPL"]).failures == []
    assert read_stored_bars(home, "yahoo").height == 40


def test_an_outage_costs_one_backoff_and_drops_no_symbol(home, yahoo, sleep_durations):
    for ticker in ("AAPL", "GOOG", "MSFT"):
        yahoo.add(ticker, DAYS, CLOSES)
    yahoo.status = lambda call: 500
    failures = refresh_source(home, "yahoo", {"symbols": "AAPL,GOOG,MSFT"}).failures
    assert ["Internal Server Error" in failure for failure in failures] == [True] * 3
    assert sleep_durations == [2, 4, 8]
    yahoo.status = lambda call: 200
    refresh_source(home, "yahoo")
    assert sorted(get_markets(home)) == ["AAPL", "GOOG", "MSFT"]


def test_a_persistent_rate_limit_keeps_fetched_bars_and_the_next_refresh_resumes(home, yahoo):
    for ticker in ("AAPL", "MSFT"):
        yahoo.add(ticker, DAYS, CLOSES)
    yahoo.status = lambda call: 429 if call == 1 or call > 3 else 200
    (failure,) = refresh_source(home, "yahoo", {"symbols": ["AAPL", "MSFT"]}).failures
    assert "Rate limited" in failure
    assert sorted(get_markets(home)) == ["AAPL"]
    yahoo.status = lambda call: 200
    refresh_source(home, "yahoo")
    assert sorted(get_markets(home)) == ["AAPL", "MSFT"]


def test_a_dividend_appends_on_the_stored_scale_with_no_full_download(home, yahoo):
    yahoo.add("AAPL", DAYS[:38], CLOSES)
    refresh_source(home, "yahoo", symbols=["AAPL"])
    adjusted = [close * 0.9 * (1 + 2e-7 * (n % 2)) for n, close in enumerate(CLOSES[:38])]
    yahoo.calls.clear()
    for count in (39, 40):
        yahoo.add("AAPL", DAYS[:count], CLOSES, adjusted + CLOSES[38:])
        assert refresh_source(home, "yahoo").changed_bars == 1
    assert [start for _, start in yahoo.calls] == [date(2024, 4, 10), date(2024, 4, 11)]
    assert get_returns(home)[-2:] == pytest.approx([138 / 137 / 0.9 - 1, 1 / 138], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_late", [False, True], ids=["on its day", "published late"])
def test_a_dividend_leaves_earlier_bars_and_features_identical(home, yahoo, is_late):
    def refresh_tables(count, scale):
        adjusted = [float(np.float32(close * scale)) for close in CLOSES[:37]] + CLOSES[37:]
        yahoo.add("AAPL", DAYS[:count], CLOSES, adjusted)
        assert refresh_source(home, "yahoo", symbols=["AAPL"]).failures == []
        update_features(home)
        return [Snapshot(home).read(table).sort("ts").head(37) for table in ("bars", "features")]

    before = refresh_tables(38 if is_late else 37, 1)
    refresh_tables(39, 0.987)
    for old, new in zip(before, refresh_tables(40, 0.987), strict=True):
        assert_frame_equal(old, new, check_exact=True)
    assert get_returns(home)[-3:] == pytest.approx(
        [137 / 136 / 0.987 - 1, 1 / 137, 1 / 138], abs=1e-6
    )


def test_a_split_reloads_the_full_history(home, yahoo):
    yahoo.add("AAPL", DAYS[:39], CLOSES)
    refresh_source(home, "yahoo", symbols=["AAPL"])
    halved = [close / 2 for close in CLOSES]
    yahoo.add("AAPL", DAYS, halved)
    refresh_source(home, "yahoo")
    assert read_stored_bars(home, "yahoo")["close"].to_list() == halved
    assert get_returns(home) == pytest.approx([1 / close for close in CLOSES[:-1]])


def test_a_negative_adjusted_close_falls_back_to_the_dividends(home, yahoo):
    closes = [100.0] * 10 + [40.0] * 25 + [20.0] * 5
    dividends = {DAYS[5]: 5000.0, DAYS[10]: 60.0, DAYS[35]: 20.0}  # the first is a data error
    adjusted = [-3.0] * 10 + [19.0] * 25 + [20.0] * 5
    for count in (33, 40):
        yahoo.add("AAPL", DAYS[:count], closes, adjusted, dividends)
        assert refresh_source(home, "yahoo", symbols=["AAPL"]).quarantined == 0
    assert read_stored_bars(home, "yahoo")["close"].to_list() == closes
    assert get_returns(home) == pytest.approx([0] * 39)


def test_a_row_of_nulls_is_no_bar(home, yahoo):
    yahoo.add("AAPL", DAYS[:3], [50.0, None, 52.0], [49.0, None, 52.0])
    assert refresh_source(home, "yahoo", symbols=["AAPL"]).quarantined == 0
    assert get_returns(home) == pytest.approx([52 / 49 - 1])


def test_a_history_whose_factors_were_never_checked_is_downloaded_once(home, yahoo):
    yahoo.add("AAPL", DAYS[10:], CLOSES[10:])
    refresh_source(home, "yahoo", symbols=["AAPL"])
    context = RefreshContext(home, "yahoo", SourceSettings(), [], is_explicit=True)
    del context.progress["from_dividends"]
    context.commit()
    yahoo.add("AAPL", DAYS, CLOSES, [-1.0] * 10 + CLOSES[10:])
    refresh_source(home, "yahoo")
    assert read_stored_bars(home, "yahoo")["close"].to_list() == CLOSES


def test_a_refresh_without_symbols_raises(home):
    with pytest.raises(NotConfiguredError, match="--set symbols="):
        refresh_source(home, "yahoo", is_requested=True)
