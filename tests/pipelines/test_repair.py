import pytest

from pipelines import api
from pipelines.data.repair import repair_home
from pipelines.data.stored_features import update_features
from tests.markets import generate_random_walk, make_weekdays
from tests.pipelines.commands import get_error_message, run_command, write_experiment, write_prices
from tests.warehouse.bars import ingest_rows, make_rows, read_stored
from warehouse.errors import WarehouseError
from warehouse.maintenance import quality
from warehouse.maintenance.lost_bars import describe_lost_bars
from warehouse.sources import refresh_source
from warehouse.storage.store import Snapshot

CLOSES = generate_random_walk(40)


def damage_file(home, table, owner="files", damage="truncated"):
    path = home.store / Snapshot(home).list_files(table, owner)[0].file
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(content[:100] + (content[-100:] if damage == "corrupt" else b""))
    return path


def load_bars(home, *frames):
    ingest_rows(home, *frames)
    quality.update_coverage(home)
    update_features(home)


def read_tables(home):
    tables = ("bars", "series", "features", "feature_state", "coverage")
    return {table: read_stored(home, table).rows() for table in tables}


@pytest.fixture
def tables(home):
    """Store two data files, both with AAA, and return the tables' rows."""
    load_bars(
        home,
        make_rows(CLOSES[:30], market="crypto"),
        make_rows(CLOSES, symbol="BBB", market="crypto"),
    )
    load_bars(home, make_rows(CLOSES[30:], 30), make_rows(CLOSES, symbol="CCC", market="crypto"))
    return read_tables(home)


@pytest.mark.parametrize(
    ("table", "damage"),
    [("features", "truncated"), ("coverage", "missing"), ("series", "corrupt")],
)
def test_a_derived_table_is_rebuilt(home, tables, table, damage):
    damage_file(home, table, damage=damage)
    assert repair_home(home, thorough=damage == "corrupt") == 1
    assert read_tables(home) == tables


@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_lost_bars_are_reported_until_they_are_imported_again(home, tables, damage):
    damage_file(home, "bars", damage=damage)
    for is_rebuilt in (False, True):
        if is_rebuilt:
            ingest_rows(home, make_rows([1]), source="other")
        for read in (api.bars, lambda: api.sql("select count(*) from bars")):
            with pytest.raises(
                WarehouseError, match=r"^The table `bars` of source 'files'.*repair"
            ):
                read()
    repair_home(home)
    assert read_stored(home, "series").select("symbol", "rows").rows() == [("AAA", 10), ("CCC", 40)]
    assert read_stored(home, "features").height == 50
    assert "AAA, BBB with" in describe_lost_bars(home)[0]
    assert describe_lost_bars(home, patterns=["C*"]) == []
    load_bars(home, make_rows(CLOSES), make_rows(CLOSES, symbol="BBB", market="crypto"))
    assert read_tables(home) == tables
    assert describe_lost_bars(home) == []


def test_a_refresh_restores_a_sources_lost_bars(home):
    refresh_source(home, "sample", is_requested=True)
    expected = read_stored(home, source="sample")
    damage_file(home, "bars", "sample")
    repair_home(home)
    assert not refresh_source(home, "sample").failures
    assert read_stored(home, source="sample").equals(expected)


@pytest.mark.slow
def test_commands_still_work_after_damage_to_an_experiment_or_its_bars(home, tmp_path):
    file = write_prices(tmp_path, "AAA", generate_random_walk(400))
    run_command("import", file, "--market", "crypto")
    write_experiment(home, "mine", symbols=["*"], agents=["dqn"])
    run_command("run", "mine", "--set", "seeds=1")
    leaderboard = api.results("mine").select("strategy", "sharpe").sort("strategy")

    damaged = [damage_file(home, table, "mine") for table in ("leaderboard", "trials", "signals")]
    output = run_command("import", file, "--source", "other", "--symbol", "BBB").output
    assert "table `trials` of experiment 'mine'" in output
    assert all(
        (home.quarantine_directory / path.relative_to(home.store)).exists() for path in damaged
    )
    assert "`tradetrial run mine --set=seeds=1`" in get_error_message("signals")

    run_command("import", write_prices(tmp_path / "longer", "AAA", generate_random_walk(403)))
    damage_file(home, "bars")
    with pytest.raises(WarehouseError, match="source 'files'"):
        api.environment("mine")
    repair_home(home)
    with pytest.raises(WarehouseError, match="lost bars of AAA"):
        api.environment("mine")
    assert "`tradetrial import PATH --source files`" in get_error_message("run", "mine")
    run_command("import", file, "--market", "crypto")
    run_command("run", "mine", "--set", "seeds=1", "--set", f"test_end={make_weekdays(400)[-1]}")
    assert api.results("mine").select("strategy", "sharpe").sort("strategy").equals(leaderboard)
    damage_file(home, "status", "mine")
    assert "AAA" in run_command("signals", "--csv").stdout
