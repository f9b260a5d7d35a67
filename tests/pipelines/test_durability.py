"""Stored data survives killed processes, moves, removals and upgrades."""

import multiprocessing
import os
import random
import shutil
import sqlite3
import time
import zipfile
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest
from polars.testing import assert_frame_equal

from pipelines.orchestration import launch
from tests.markets import generate_random_walk
from tests.pipelines.commands import (
    get_error_message,
    run_command,
    run_in_home,
    run_query,
    store_files,
    write_candles,
    write_experiment,
)
from tests.warehouse import services
from warehouse.schema import TABLES
from warehouse.storage.home import Home

KILL_COUNT = int(os.environ.get("TRADETRIAL_TEST_KILLS", "6"))
INCONSISTENCIES = """
    select 'series' from series full join (
        select source, symbol, count(*) as stored, count(distinct ts) as times
        from bars group by all
    ) using (source, symbol) where rows is distinct from stored or times != stored
    union all select 'features' from series left join (
        select source, symbol, count(*) as stored from features group by all
    ) using (source, symbol) where features_stale_from is null and rows is distinct from stored
    union all select 'results' from leaderboard where strategy = 'sharpe' and (
        seeds != (select count(*) from runs)
        or seeds != (select count(distinct seed) from equity)
        or (select max(date) from portfolio) != (select test_end from experiments))
    union all select 'signals' from signals group by strategy, symbol, ts having count(*) > 1"""


def read_committed_rows(home):
    """Check consistency and read rows through a plain DuckDB connection."""
    with duckdb.connect(home.warehouse, read_only=True) as shell:
        assert shell.sql(INCONSISTENCIES).fetchall() == []
        for table in TABLES:
            shell.sql(f"from {table}").fetchall()
        queries = ("from bars", "from signals", "select experiment from experiments")
        return {row for rows in queries for row in shell.sql(rows).fetchall()}


@pytest.mark.slow
def test_kills_at_random_times_lose_nothing_and_the_next_run_finishes(home, tmp_path):
    forkserver, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    # Preloading makes a kill interrupt the command instead of its imports.
    forkserver.set_forkserver_preload(["pipelines.orchestration.launch", "models.rl.training"])
    tushare, days = (
        services.FakeTushare(),
        services.list_weekdays(date(2020, 1, 6), 50 + 3 * KILL_COUNT),
    )
    write_experiment(home, "x", symbols=["AAA"], source="files")

    def start_process(home, command, iteration):
        write_candles(tmp_path / "data", "AAA", generate_random_walk(400 + iteration))
        tushare.add_series("600030.SH", days[: 30 + iteration])
        arguments = {
            "import": [tmp_path / "data"],
            "refresh": ["tushare", "--set", "symbols=600030.SH"],
            "run": ["x", "--set", f"seeds={2 + iteration % 2}"],
        }
        process = forkserver.Process(
            target=run_in_home, args=(home, environment, command, *arguments[command])
        )
        process.start()
        return process

    def run_all_commands(home, iteration):
        seconds = {}
        for command in ("import", "refresh", "run"):
            process, started = start_process(home, command, iteration), time.monotonic()
            process.join()
            seconds[command] = time.monotonic() - started
            assert process.exitcode == 0
        return seconds

    with services.run_server(tushare) as address:
        environment = {"TUSHARE_URL": address, "TUSHARE_TOKEN": services.TOKEN}
        seconds, committed, killed, iteration = (
            run_all_commands(home, 0),
            read_committed_rows(home),
            0,
            0,
        )
        while killed < KILL_COUNT:
            command, iteration = list(seconds)[killed % 3], iteration + 1
            process = start_process(home, command, iteration)
            process.join(rng.uniform(0, seconds[command]))
            process.kill()
            process.join()
            assert process.exitcode in (0, -9)
            killed += process.exitcode == -9
            assert committed <= (committed := read_committed_rows(home))
        fresh = Home(tmp_path / "fresh")
        shutil.copytree(home.experiments, fresh.experiments)
        run_all_commands(home, iteration), run_all_commands(fresh, iteration)
    history_columns = "trials$|^deflated|^looks$|^p_"  # they depend on the earlier runs
    for table in ("bars", "features", "coverage", "fills", "leaderboard"):
        rows = f"select columns(lambda c: not regexp_matches(c, '{history_columns}')) from {table}"
        assert_frame_equal(
            *(run_query(each_home, f"{rows} order by all") for each_home in (home, fresh))
        )


def measure_bytes(directory):
    return sum(file.stat().st_size for file in directory.rglob("*.parquet"))


@pytest.mark.slow
def test_daily_imports_use_little_more_space_than_a_fresh_build(home, tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.orchestration.runs.RETAINED_RUN_COUNT", 2)
    for day in range(11):
        run_command("import", write_candles(tmp_path, "AAA", generate_random_walk(5000 + day)))
    fresh = Home(tmp_path / "fresh")
    monkeypatch.setenv("TRADETRIAL_HOME", str(fresh.root))
    run_command("import", tmp_path / "AAA.csv")
    assert measure_bytes(home.store) < 1.2 * measure_bytes(fresh.store)
    assert len(list(home.dagster.glob("history/runs/*-*.db"))) == 3


@pytest.fixture
def populated_home(home, tmp_path):
    for source in ("files", "other"):
        store_files(home, write_candles(tmp_path, "AAA", generate_random_walk(400)), source)
    for name in ("x", "copy"):
        write_experiment(home, name, symbols=["AAA"])
        run_command("run", name)


def test_a_full_disk_is_reported(home, tmp_path, monkeypatch):
    def raise_disk_error(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    home.create()
    monkeypatch.setattr(launch, "import_files", raise_disk_error)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert "is full. Free some space" in get_error_message("import", tmp_path)


@pytest.mark.slow
def test_removing_leaves_everything_else(home, populated_home):
    assert "files, other" in get_error_message("remove", "source", "../other", "--yes")
    run_command("remove", "source", "other", "--yes")
    run_command("remove", "experiment", "copy", "--yes")
    for table in TABLES.values():
        owners = run_query(home, f"select distinct #1 from {table.name}").to_series().to_list()
        assert set(owners) <= ({"x", "copy"} if table.name == "trials" else {"files", "x"})
    assert sorted(page.name for page in home.reports.iterdir()) == ["index.html", "x.html"]
    assert "Nothing to train" in run_command("run", "x").output

    run_command("remove", "source", "files", "--yes")
    assert "No bars of 'AAA'" in get_error_message("signals")
    run_command("remove", "experiment", "x", "--yes")
    assert [*home.weights.iterdir(), *home.store.glob("bars/*")] == []
    assert run_query(home, "select count(*) from trials").item() == 2


@pytest.mark.slow
def test_a_home_of_format_1_opens_intact_and_accepts_new_bars(home, tmp_path):
    """`make_format_1.py` made it elsewhere, so it has also been moved, and lost its symlink."""
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(home.root)
    counts = {table: run_query(home, f"select count(*) from {table}").item() for table in TABLES}
    recorded = run_query(home, f"from '{home.root / 'counts.csv'}'").rows()
    assert [(table, counts[table]) for table, _ in recorded] == recorded
    assert all(rows for _, rows in recorded)
    assert run_query(home, "from last_closes").height == 2
    before = run_query(home, "from signals order by all")

    new_day = write_candles(tmp_path, "AAA", [100.0], start=date(2011, 7, 21))
    run_command("import", new_day, "--timeframe", "1d")
    assert "2011-07-21" in run_command("signals").stdout
    after = run_query(home, "from signals order by all")
    assert_frame_equal(after.join(before, ["strategy", "symbol", "ts"], "semi"), before)
    assert (after.height, after["model"].n_unique()) == (before.height + 2, 2)
    assert "earlier release" in run_query(home, "select stale from status").item()
