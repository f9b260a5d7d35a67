"""A new source needs only its module and an entry in `SOURCES`."""

from datetime import date

import polars as pl
import pytest

from tests.warehouse.services import set_clock
from warehouse.maintenance.quality import find_stale_series
from warehouse.sources import SOURCES, Source, list_used_sources, refresh_source
from warehouse.sources.daily import build_daily_batch
from warehouse.sources.source import SourceSettings
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.usefixtures("empty_catalogs")

LAST_DATES = {"CURRENT": date(2024, 7, 19), "ENDED": date(2020, 1, 2)}


class ExampleSettings(SourceSettings):
    close: float | None = None


def fetch_bars(context):
    for symbol in context.list_symbols():
        row = {"symbol": symbol, "date": LAST_DATES[symbol], "close": context.settings.close}
        context.add_batch(build_daily_batch(pl.DataFrame([row]), "crypto", "example"))


@pytest.mark.parametrize(("includes_delisted", "expected_stale"), [(False, ["ENDED"]), (True, [])])
def test_a_registered_source_is_refreshed_saved_and_checked(
    home, monkeypatch, includes_delisted, expected_stale
):
    source = Source("example", "", ExampleSettings, fetch_bars, includes_delisted=includes_delisted)
    monkeypatch.setitem(SOURCES, source.name, source)
    set_clock(monkeypatch, "2024-07-20 12:00Z")
    assert refresh_source(home, "example", {"symbols": "CURRENT,ENDED", "close": 7}).bars == 2
    assert list_used_sources(home) == ["example"]
    result = refresh_source(home, "example")
    assert (result.bars, result.changed_bars, result.failures) == (2, 0, [])
    assert find_stale_series(Snapshot(home))["symbol"].to_list() == expected_stale
