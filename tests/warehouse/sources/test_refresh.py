import subprocess
import sys

import pytest

from warehouse.errors import WarehouseError
from warehouse.sources import SOURCES, NotConfiguredError, Source, refresh_source


@pytest.mark.parametrize("name", SOURCES)
def test_an_unused_source_is_not_refreshed_implicitly(home, monkeypatch, name):
    defaults = SOURCES[name].settings().model_dump()
    monkeypatch.setitem(SOURCES, name, Source(name, "", SOURCES[name].settings, pytest.fail))
    with pytest.raises(NotConfiguredError, match=f"tradetrial refresh {name}"):
        refresh_source(home, name, defaults)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("kagle", {}, "Choose from sample, kaggle"),
        ("tushare", {"token": "secret"}, "no setting 'token'. It has symbols, whole_market"),
        ("tushare", {"start": "last year"}, "setting start"),
        ("fx", {"timeframes": "12 hours"}, "not a timeframe"),
        ("fx", {"timezone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_an_invalid_name_or_setting_is_reported(home, name, settings, message):
    with pytest.raises(WarehouseError, match=message):
        refresh_source(home, name, settings)


@pytest.mark.slow
def test_listing_the_sources_imports_no_client():
    code = "import sys, warehouse.sources, warehouse.maintenance.quality; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"kagglehub", "yfinance", "httpx", "arch", "exchange_calendars"} & set(loaded)
