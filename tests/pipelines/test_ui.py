import re
from pathlib import Path

import dagster as dg
import pytest
import yaml

from pipelines.definitions import defs
from pipelines.orchestration.instance import open_instance
from tests.pipelines.commands import run_query, serve_ui, wait_until, write_experiment


def test_the_workspace_names_definitions_that_load():
    workspace = yaml.safe_load((Path(__file__).parents[2] / "workspace.yaml").read_text())
    assert workspace["load_from"] == [{"python_module": "pipelines.definitions"}]
    dg.Definitions.validate_loadable(defs)


def test_the_graph_runs_from_sources_to_report_and_describes_itself():
    specs = {spec.key.path[0]: spec for spec in defs.resolve_all_asset_specs()}
    parents = {name: {dep.asset_key.path[0] for dep in spec.deps} for name, spec in specs.items()}
    assert parents["bars"] == {"sample", "kaggle", "tushare", "fx", "ecb", "yahoo", "files"}
    chain = ["bars", "features", "inputs", "agents", "backtests", "verdicts", "report"]
    assert [parents[name] for name in chain[1:]] == [{name} for name in chain[:-1]]
    assert all(spec.description and spec.group_name != "default" for spec in specs.values())
    assert all("dagster/column_schema" in specs[name].metadata for name in ("bars", "signals"))
    assert parents["forward_results"] == {"signals"}


@pytest.fixture
def ui_url(home, tmp_path):
    (tmp_path / "models.py").write_text("raise RuntimeError('a user has a models.py too')")
    with serve_ui(home, cwd=tmp_path, TRADETRIAL_WORKERS="2") as address:
        yield address


@pytest.mark.slow
def test_a_new_experiment_file_runs_from_the_ui(page, ui_url, home):
    @wait_until
    def wait_for_partition():
        with dg.DagsterInstance.from_config(str(home.dagster)) as instance:
            assert instance.has_dynamic_partition("experiments", "dropped")

    write_experiment(home, "dropped", source="sample", symbols=["NASDAQ"])
    wait_for_partition()
    page.set_default_timeout(60_000)
    page.goto(f"{ui_url}/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_text("dropped", exact=True).first.click()
    page.get_by_text("Launch runs to materialize").click()
    page.get_by_role("button", name=re.compile("Launch 1 run")).click()

    @wait_until
    def wait_for_run():
        with open_instance(home) as instance:
            (run,) = instance.get_runs()
        assert run.is_finished
        return run

    assert wait_for_run().is_success
    assert run_query(home, "select distinct experiment from leaderboard").item() == "dropped"
    page.goto(f"{ui_url}/assets/report")
    page.get_by_text("on unseen data").first.wait_for()
    page.get_by_text("Show Markdown").click()
    chart = page.locator("img[src^='data:image/svg+xml']").first
    assert chart.evaluate("image => image.decode().then(() => image.naturalWidth)") == 640
