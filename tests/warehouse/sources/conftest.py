from types import SimpleNamespace

import pytest
from tenacity import nap

from tests.warehouse.services import TOKEN, FakeTushare, run_server, set_clock


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    """The seconds that retries would have slept."""
    seconds = []
    monkeypatch.setattr(nap, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


@pytest.fixture(autouse=True)
def disable_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("TUSHARE_TOKEN", raising=False)


@pytest.fixture
def server(monkeypatch, disable_proxies):
    """Tushare, on the morning after Friday 2024-04-26."""
    service = FakeTushare()
    with run_server(service) as address:
        monkeypatch.setenv("TUSHARE_URL", address)
        monkeypatch.setenv("TUSHARE_TOKEN", TOKEN)
        set_clock(monkeypatch, "2024-04-27 09:00+08:00")
        yield service
