from datetime import date

import pytest
from arch.data import nasdaq, sp500, wti
from currency_converter import CurrencyConverter

from tests.warehouse.services import read_stored_bars
from warehouse.sources import refresh_source
from warehouse.storage.store import Snapshot


def test_sample_bars_equal_those_of_the_packages_loaders(home):
    result = refresh_source(home, "sample", is_requested=True)
    assert (result.quarantined, result.failures) == (0, [])
    closes = {
        "SP500": sp500.load()["Close"],
        "NASDAQ": nasdaq.load()["Close"],
        "WTI": wti.load()["DCOILWTICO"].dropna(),
    }
    for symbol, expected in closes.items():
        bars = read_stored_bars(home, "sample", symbol=symbol)
        assert bars["date"].to_list() == list(expected.index.date)
        assert bars["close"].to_list() == pytest.approx(list(expected))
    converter, day = CurrencyConverter(), date(2016, 6, 24)
    for base in ("USD", "EUR", "GBP"):
        close = read_stored_bars(home, "sample", symbol=f"{base}JPY", date=day)["close"].item()
        assert close == pytest.approx(converter.convert(1, base, "JPY", day))
    assert read_stored_bars(home, "sample", volume=0).is_empty()


def test_a_second_refresh_writes_nothing(home):
    refresh_source(home, "sample", is_requested=True)
    before = Snapshot(home).manifest
    assert refresh_source(home, "sample").changed_bars == 0
    assert Snapshot(home).manifest == before


def test_only_the_requested_symbols_are_loaded(home):
    (failure,) = refresh_source(home, "sample", symbols=["wti", "GOOG"]).failures
    assert failure.startswith("GOOG: not in the sample")
    assert Snapshot(home).read("series").select("symbol", "market").rows() == [("WTI", "futures")]
