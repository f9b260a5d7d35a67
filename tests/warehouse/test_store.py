import json
import os
import shutil
import subprocess
import sys
import time

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.markets import generate_random_walk, make_bars
from warehouse.errors import WarehouseError
from warehouse.schema import TABLES, Column
from warehouse.storage import catalog
from warehouse.storage.home import Home
from warehouse.storage.store import (
    MAX_SMALL_FILES,
    Snapshot,
    begin_transaction,
    get_schema,
    write_data_file,
)

SHELL_SCRIPT = """
import sys, duckdb
shell = duckdb.connect(sys.argv[1])
shell.execute("create table scratch as select 1")
for _ in sys.stdin:
    print(shell.execute("select count(*) from bars").fetchone()[0], flush=True)
"""
WRITER_SCRIPT = """
import sys
from tests.markets import make_bars
from warehouse.storage.home import Home
from warehouse.storage.store import begin_transaction
for n in range(int(sys.argv[2])):
    with begin_transaction(Home.from_environment()) as transaction:
        transaction.append("bars", "files", make_bars([1.0, 2.0], symbol=f"{sys.argv[1]}-{n}"))
        transaction.compact("bars", "files")
    print(n, flush=True)
"""


def start_python(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def store_bars(home, symbol="AAA", count=5):
    with begin_transaction(home) as transaction:
        transaction.replace("bars", "files", make_bars(generate_random_walk(count), symbol=symbol))


def run_query(home, sql):
    with duckdb.connect(home.warehouse, read_only=True) as shell:
        return shell.execute(sql).fetchall()


@given(
    st.lists(st.sampled_from([None, "", "B", "a", "A", "삼성", "LONGER THAN TWELVE"]), min_size=1)
)
def test_a_data_file_holds_its_symbols_as_plain_text_and_knows_their_range(
    tmp_path_factory, symbols
):
    home = Home(tmp_path_factory.mktemp("home"))
    rows = pl.DataFrame([{"symbol": symbol} for symbol in symbols], get_schema("quarantine"))
    data_file = write_data_file(home, "quarantine", "files", rows)
    file, non_null = (
        str(home.store / data_file.file),
        [s for s in symbols if s is not None] or [None],
    )
    assert pl.read_parquet_schema(file) == rows.schema
    assert duckdb.read_parquet(file)["symbol"].fetchall() == [(symbol,) for symbol in symbols]
    assert (data_file.first_symbol, data_file.last_symbol) == (min(non_null), max(non_null))


def test_every_table_and_column_has_a_comment(home):
    catalog.ensure_published(home)
    relations = run_query(
        home,
        "select table_name, comment from duckdb_tables() union all "
        "select view_name, comment from duckdb_views() where not internal",
    )
    columns = run_query(home, "select comment from duckdb_columns() where not internal")
    assert {name for name, comment in relations if comment} == set(TABLES)
    assert len(columns) == sum(len(table.columns) for table in TABLES.values())
    assert all(comment for (comment,) in columns)


def test_stored_and_empty_tables_have_the_same_types(home):
    catalog.ensure_published(home)
    empty = run_query(home, "describe bars")
    store_bars(home)
    assert run_query(home, "describe bars") == empty


@pytest.mark.slow
def test_a_read_write_shell_blocks_nothing_and_keeps_a_consistent_snapshot(home, monkeypatch):
    monkeypatch.setattr(catalog, "GRACE_SECONDS", -1)
    store_bars(home, count=5)
    with start_python(SHELL_SCRIPT, home.warehouse) as shell:

        def count_rows_in_shell():
            print(file=shell.stdin, flush=True)
            return int(shell.stdout.readline())

        assert count_rows_in_shell() == 5
        with catalog.connect(home) as reader:
            assert reader.execute("select count(*) from bars").fetchone() == (5,)
        for count in (6, 7, 8):
            store_bars(home, count=count)
        assert count_rows_in_shell() == 5
        assert run_query(home, "select count(*) from bars") == [(8,)]
    store_bars(home, count=9)
    assert len(list(home.store.glob("bars/*"))) == 2  # this commit's and the one before's


@pytest.mark.slow
def test_eight_writers_lose_and_repeat_nothing(home):
    writers = [start_python(WRITER_SCRIPT, name, 4) for name in "ABCDEFGH"]
    assert [writer.communicate() and writer.returncode for writer in writers] == [0] * 8
    assert run_query(home, "select count(*), count(distinct symbol) from bars") == [(64, 32)]


@pytest.mark.slow
def test_a_killed_writer_loses_nothing_that_it_published(home):
    for attempt in range(4):
        with start_python(WRITER_SCRIPT, attempt, 1000) as writer:
            writer.stdout.readline()
            time.sleep(0.037 * attempt)
            writer.kill()
            published = 1 + len(writer.stdout.readlines())
        counts = run_query(
            home, f"select count(*) from bars where symbol like '{attempt}-%' group by symbol"
        )
        assert len(counts) - published in (0, 1)
        assert set(counts) == {(2,)}


def test_a_failed_transaction_changes_nothing(home):
    store_bars(home)

    def fail_mid_transaction():
        with begin_transaction(home) as transaction:
            transaction.drop("bars", "files")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        fail_mid_transaction()
    assert Snapshot(home).count_rows("bars") == 5


@pytest.mark.parametrize("keeps_links", [True, False])
def test_a_copied_home_works_at_a_path_with_special_characters(home, tmp_path, keeps_links):
    store_bars(home)
    copy = Home(tmp_path / "it's [a]* copy=1?")
    shutil.copytree(home.root, copy.root, symlinks=keeps_links)
    shutil.rmtree(home.root)
    catalog.ensure_published(copy)
    assert run_query(copy, "select count(*) from bars") == [(5,)]
    assert Snapshot(copy).read("bars").height == 5


def test_a_newer_format_is_rejected(home):
    store_bars(home)
    manifest = home.store / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    with pytest.raises(WarehouseError, match="format version 3"):
        Snapshot(home)


def test_a_format_1_home_is_marked_2_at_its_next_commit(home):
    store_bars(home)
    path = home.store / "manifest.json"
    content = json.loads(path.read_text()) | {"format_version": 1}
    del content["parts"][0]["schema_id"]
    path.write_text(json.dumps(content))
    assert Snapshot(home).manifest.format_version == 1
    with begin_transaction(home) as transaction:
        transaction.append("bars", "files", make_bars([1.0], symbol="BBB"))
    assert Snapshot(home).manifest.format_version == 2
    assert run_query(home, "select count(*) from bars") == [(6,)]


@pytest.mark.parametrize("materialized", [False, True])
@pytest.mark.parametrize("index", [0, 2, 99])
def test_a_column_added_later_is_null_in_older_files(home, monkeypatch, index, materialized):
    store_bars(home, count=1)
    columns = list(TABLES["bars"].columns)
    columns.insert(index, Column("added", "integer", "A new column."))
    table = TABLES["bars"]._replace(columns=tuple(columns), materialized=materialized)
    monkeypatch.setitem(TABLES, "bars", table)
    catalog.ensure_published(home)
    assert run_query(home, "select added from bars") == [(None,)]
    assert Snapshot(home).read("bars").schema == get_schema("bars")
    with begin_transaction(home) as transaction:
        transaction.append("bars", "files", make_bars([1.0], symbol="BBB").with_columns(added=7))
    rows = Snapshot(home).read("bars").sort("symbol")
    assert rows.select("symbol", "added").rows() == [("AAA", None), ("BBB", 7)]
    assert Snapshot(home).scan("bars").filter(pl.col("added").is_null()).collect().height == 1
    assert run_query(home, "from bars order by symbol") == rows.rows()


def test_a_database_of_another_program_is_not_modified(home):
    home.create()
    home.warehouse.write_bytes(b"someone's data")
    with pytest.raises(WarehouseError, match="move the database away"):
        store_bars(home)
    assert home.warehouse.read_bytes() == b"someone's data"


def test_users_views_survive_commits_and_a_broken_one_is_skipped(home, caplog):
    home.create()
    (home.views / "broken.sql").write_text("selec 1")
    (home.views / "harmful.sql").write_text("drop view bars")
    (home.views / "a_count.sql").write_text("select count(*) from closes")
    (home.views / "closes.sql").write_text("select close from bars;")
    store_bars(home, count=5)
    store_bars(home, count=7)
    assert run_query(home, "from a_count") == [(7,)]
    assert "broken.sql" in caplog.text


def test_compaction_keeps_every_row_in_fewer_files(home):
    days = make_bars(generate_random_walk(MAX_SMALL_FILES + 1))
    with begin_transaction(home) as transaction:
        for day in days.reverse().iter_slices(1):
            transaction.append("bars", "files", day)
        transaction.compact("bars", "files")
    assert len(Snapshot(home).list_files("bars")) == 1
    assert Snapshot(home).read("bars")["close"].equals(days["close"])


def test_removing_a_series_leaves_its_neighbours(home):
    rows = pl.concat(make_bars([1.0, 2.0], symbol=symbol) for symbol in "ABC")
    with begin_transaction(home) as transaction:
        transaction.append("bars", "files", rows)
        transaction.remove_series("bars", "files", rows.filter(symbol="B"))
    assert Snapshot(home).read("bars")["symbol"].to_list() == ["A", "A", "C", "C"]


def test_replaced_files_stay_for_the_grace_period(home):
    for count in (5, 6, 7):
        store_bars(home, count=count)
    files = list(home.store.glob("bars/*"))
    assert len(files) == 3
    for file in files:
        os.utime(file, (0, 0))
    store_bars(home, count=8)
    assert len(list(home.store.glob("bars/*"))) == 2


def test_an_old_shells_log_is_not_left_for_the_next_catalog(home):
    store_bars(home)
    log = home.root / "warehouse.duckdb.wal"
    log.write_bytes(b"changes to the old catalog")
    store_bars(home, count=6)
    assert not log.exists()
