import pytest

from warehouse.storage import catalog


@pytest.fixture
def empty_catalogs(monkeypatch):
    """Skip the DuckDB views, which take most of a small commit's time, in tests without SQL."""

    def build_empty_catalog(home, manifest, damaged):
        (home.store / "catalogs").mkdir(exist_ok=True)
        (home.store / manifest.catalog).touch()

    monkeypatch.setattr(catalog, "build_catalog", build_empty_catalog)
