import polars as pl
import pytest

from pipelines.orchestration.assets import research
from tests.markets import generate_random_walk
from tests.pipelines.commands import get_error_message, run_command, write_experiment, write_prices
from tests.warehouse.bars import ingest_rows, make_rows, read_stored
from warehouse.storage.store import begin_transaction


@pytest.mark.slow
def test_a_run_prints_its_own_results_even_if_another_has_replaced_them(home, monkeypatch):
    write_report = research.write_report

    def publish_other_results(home, name):
        written = write_report(home, name)
        with begin_transaction(home) as tables:
            other = tables.read("leaderboard", name).with_columns(strategy=pl.lit("other-run"))
            tables.replace("leaderboard", name, other)
        return written

    monkeypatch.setattr(research, "write_report", publish_other_results)
    ingest_rows(home, make_rows(generate_random_walk(400), market="crypto"))
    write_experiment(home, "mine", symbols=["AAA"], agents=["dqn"], seeds=1)
    output = run_command("run", "mine").stdout
    assert "Tested from" in output
    assert "other-run" not in output


@pytest.mark.slow
def test_another_instrument_is_imported_only_with_replace(home, tmp_path):
    ingest_rows(home, make_rows(generate_random_walk(60, seed=1), start=-3650, market="crypto"))
    closes = generate_random_walk(40, seed=2).round(2)
    file = write_prices(tmp_path, "AAA", closes)
    assert "--replace" in get_error_message("import", file)
    run_command("import", file, "--replace")
    assert read_stored(home)["close"].to_list() == list(closes)
    assert read_stored(home, "features").height == 40
