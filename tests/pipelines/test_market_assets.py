"""Importing and refreshing through the real assets."""

import dagster as dg
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from features.registry import INDICATORS
from features.standard import STANDARD_FEATURES
from pipelines.orchestration.instance import open_instance
from pipelines.orchestration.repository import build_definitions
from tests.markets import generate_random_walk, make_weekdays
from tests.pipelines.commands import (
    get_error_message,
    run_command,
    run_query,
    store_files,
    write_candles,
    write_experiment,
    write_prices,
)
from warehouse.sources import SOURCES
from warehouse.sources.source import get_state_path
from warehouse.storage.home import write_atomically
from warehouse.storage.store import Snapshot, begin_transaction, get_schema


def get_latest_check(home, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    with open_instance(home) as instance:
        return instance.get_latest_asset_check_evaluation_record(key).evaluation


def test_the_features_table_holds_the_standard_set():
    assert get_schema("features").names()[5:] == list(STANDARD_FEATURES)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["append", "correct", "prepend"])
def test_an_update_equals_a_full_build(home, tmp_path, change):
    full_file = write_candles(tmp_path / "whole", "AAA", generate_random_walk(501))
    rows = pl.read_csv(full_file)
    wrong_close = (
        pl.when(pl.int_range(501) == 400)
        .then((pl.col("open") + pl.col("close")) / 2)
        .otherwise("close")
        .alias("close")
    )
    initial_rows = {
        "append": rows.head(500),
        "prepend": rows.tail(300),
        "correct": rows.with_columns(wrong_close),
    }
    assert not initial_rows[change].equals(rows)
    initial_rows[change].write_csv(tmp_path / "AAA.csv")
    run_command("import", tmp_path / "AAA.csv")
    run_command("import", full_file)
    run_command("import", full_file, "--source", "fresh")
    updated, fresh = (Snapshot(home).read("features", s).drop("source") for s in ("files", "fresh"))
    assert_frame_equal(updated.sort("ts"), fresh, check_exact=True)


@pytest.mark.slow
def test_new_days_for_many_bars_equal_a_full_build(home, tmp_path):
    days = make_weekdays(1000).filter(np.random.default_rng(0).random(1000) < 0.9)
    for stops in ((800, 200, 700), (805, 205, 700), (870, 206, 701)):
        for symbol, stop in zip("ABC", stops, strict=True):
            write_prices(tmp_path / "data", symbol, generate_random_walk(stop), date=days[:stop])
        run_command("import", tmp_path / "data")
    run_command("import", tmp_path / "data", "--source", "fresh")
    for table in ("features", "feature_state", "coverage"):
        rows = f"select * exclude source from {table} where source = '{{}}' order by all"
        updated, fresh = (run_query(home, rows.format(source)) for source in ("files", "fresh"))
        assert_frame_equal(updated, fresh, check_exact=True)


@pytest.mark.slow
def test_appended_corrected_and_new_series_together_equal_a_full_build(home, tmp_path):
    data, walks = tmp_path / "data", {s: generate_random_walk(900, n) for n, s in enumerate("ABCD")}
    for symbol, stop in {"A": 899, "B": 400, "C": 900}.items():
        write_candles(data, symbol, walks[symbol][:stop])
    run_command("import", data)
    walks["C"][700] *= 1.01
    for symbol, walk in walks.items():
        write_candles(data, symbol, walk)
    for source in ("files", "fresh"):
        run_command("import", data, "--source", source)
    rows = "select * exclude source from features where source = '{}' order by all"
    updated, fresh = (run_query(home, rows.format(source)) for source in ("files", "fresh"))
    assert updated.height == 3600
    assert_frame_equal(updated, fresh, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["old bars", "state"])
def test_a_new_day_needs_either_the_state_or_the_old_bars(home, tmp_path, lost):
    walk = generate_random_walk(701)
    run_command("import", write_candles(tmp_path, "AAA", walk[:700]))
    with begin_transaction(home) as tables:
        if lost == "state":
            tables.drop("feature_state", "files")
        else:
            tables.replace("bars", "files", tables.read("bars").tail(1))
    full_file = write_candles(tmp_path, "AAA", walk)
    pl.read_csv(full_file).tail(1).write_csv(tmp_path / "day.csv")
    run_command("import", tmp_path / "day.csv", "--symbol", "AAA")
    run_command("import", full_file, "--source", "fresh")
    updated, fresh = (Snapshot(home).read("features", s).drop("source") for s in ("files", "fresh"))
    assert_frame_equal(updated.sort("ts"), fresh, check_exact=True)


@pytest.mark.slow
def test_unchanged_series_get_no_new_features(home, tmp_path):
    run_command("import", write_prices(tmp_path, "AAA", generate_random_walk(300)))
    before = Snapshot(home).list_files("features")
    run_command(
        "import", tmp_path / "AAA.csv", write_prices(tmp_path, "BBB", generate_random_walk(70))
    )
    unchanged, added = Snapshot(home).list_files("features")
    assert ([unchanged], added.rows) == (before, 70)


@pytest.mark.slow
def test_a_feature_with_look_ahead_fails_its_check_and_nothing_trains(home, tmp_path, monkeypatch):
    monkeypatch.setitem(INDICATORS, "ret_1d", pl.col("price").shift(-1) - pl.col("price"))
    assert "ret_1d" in get_error_message(
        "import", write_prices(tmp_path, "AAA", generate_random_walk(500))
    )
    check = get_latest_check(home, "features", "no_look_ahead")
    assert (check.passed, check.blocking) == (False, True)

    write_experiment(home, "x", symbols=["AAA"])
    assert "Look-ahead in ret_1d" in get_error_message("run", "x")
    assert "Look-ahead in ret_1d" in get_training_failure(home)
    assert run_query(home, "from features").is_empty()
    assert not home.weights.exists()


def get_training_failure(home):
    with open_instance(home) as instance:
        job = build_definitions(home).resolve_job_def("experiment")
        result = job.execute_in_process(
            instance=instance,
            partition_key="x",
            asset_selection=[dg.AssetKey("agents")],
            raise_on_error=False,
        )
    return result.failure_data_for_node("agents").user_failure_data.description


FAULTS = [
    {"close": None},
    {"close": float("inf")},
    {"close": 0.0, "low": 0.0},
    {"high": 1.0},
    {"low": 1e4},
    {"volume": -1.0},
    {"adj_factor": 0.0},
]


def inject_faults(rows, faults):
    for row, fault in enumerate(faults, 100):
        for column, value in fault.items():
            rows[row, column] = value
    return rows


def test_each_bad_row_is_quarantined_on_import(home, tmp_path):
    file = write_candles(
        tmp_path, "AAA", generate_random_walk(500), volume=np.ones(500), adj_factor=np.ones(500)
    )
    inject_faults(pl.read_csv(file), FAULTS).write_csv(file)
    run_command("import", file)
    assert run_query(home, "select line from quarantine order by 1")["line"].to_list() == [
        *range(102, 109)
    ]
    assert run_query(home, "select count(*) from features").item() == 500 - len(FAULTS)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_bad_stored_row_stops_training_launched_alone(home, tmp_path, fault):
    store_files(home, write_candles(tmp_path, "AAA", generate_random_walk(500)))
    with begin_transaction(home) as tables:
        tables.replace("bars", "files", inject_faults(tables.read("bars"), [fault]))
    write_experiment(home, "x", symbols=["AAA"])
    assert "A bar of AAA on 2010-05-24 breaks a rule" in get_training_failure(home)


def test_one_unreadable_file_is_reported_and_the_rest_load(home, tmp_path):
    write_prices(tmp_path / "data", "AAA", generate_random_walk(70))
    (tmp_path / "data" / "broken.csv").write_bytes(bytes(range(256)))
    assert "broken.csv" in get_error_message("import", tmp_path / "data")
    assert run_query(home, "select count(*) from features").item() == 70
    assert not get_latest_check(home, "files", "loaded").passed


def test_a_jump_warns_without_stopping_the_import(home, tmp_path):
    output = run_command("import", write_prices(tmp_path, "AAA", [20.0] * 5 + [5.0] * 5)).output
    check = get_latest_check(home, "bars", "no_jumps")
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "AAA" in output.splitlines()[-1]
    assert run_query(home, "select rows from coverage").item() == 10


def test_a_refresh_without_names_runs_the_sources_in_use_and_skips_one_that_lost_its_token(
    home, monkeypatch
):
    monkeypatch.delenv("TUSHARE_TOKEN", raising=False)
    write_atomically(get_state_path(home, "tushare"), b"{}")
    assert "TUSHARE_TOKEN" in run_command("refresh").output
    with open_instance(home) as instance:
        selected = {key.to_user_string() for key in instance.get_runs()[0].asset_selection}
    assert selected & set(SOURCES) == {"tushare"}


@pytest.mark.slow
def test_a_source_that_is_not_configured_is_reported_and_stops_no_other(home, monkeypatch):
    monkeypatch.delenv("TUSHARE_TOKEN", raising=False)
    assert "Skipped" in run_command("refresh").output
    assert run_query(home, "from bars").is_empty()
    assert "TUSHARE_TOKEN" in get_error_message("refresh", "tushare", "sample")
    assert run_query(home, "select count(distinct symbol) from features").item() == 6
    assert "no source 'nope'" in get_error_message("refresh", "nope")
    assert "no setting 'fodler'" in get_error_message("refresh", "fx", "--set", "fodler=x")
