import dagster as dg
import pytest

from pipelines.orchestration.instance import open_instance
from pipelines.orchestration.ui import serve_ui
from warehouse.storage.home import Home


@pytest.mark.parametrize(("name", "cache"), [("home [1]*", "cache"), ("why? 100%25#", "[cache]")])
def test_dagster_gets_its_settings_at_any_path(tmp_path, monkeypatch, name, cache):
    home, environment = Home(tmp_path / name), {"XDG_CACHE_HOME": str(tmp_path / cache)}
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("os.environ", environment)
    monkeypatch.setattr("os.execv", lambda *arguments: None)
    monkeypatch.chdir(tmp_path)
    with open_instance(home, "mine") as instance:
        assert not instance.telemetry_enabled
    serve_ui(home, 3000, schedules=False)
    with dg.DagsterInstance.get() as instance:  # as the UI's subprocesses open it
        assert not instance.telemetry_enabled
        assert instance.has_dynamic_partition("experiments", "mine")
    assert (home.dagster / "history" / "runs.db").exists()
