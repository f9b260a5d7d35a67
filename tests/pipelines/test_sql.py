import csv
import io
import re
from pathlib import Path

import polars as pl
import pytest

from pipelines.data.sql import print_frame_as_csv, print_query
from tests.markets import generate_random_walk
from tests.pipelines.commands import get_error_message, run_command, run_query, write_prices
from tests.warehouse.bars import ingest_rows, make_rows, read_stored
from warehouse.ingestion.ingest import ingest_batches
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions

DOCS = Path(__file__).parents[2] / "docs"


def test_csv_output_is_nothing_but_csv(home):
    sql = """select 'a,"b"' as "x y", null as n, 0.1::double as f, date '2020-01-02' as d"""
    assert run_command("sql", sql, "--csv").stdout == 'x y,n,f,d\n"a,""b""",,0.1,2020-01-02\n'


def test_csv_text_is_never_a_formula_and_numbers_stay_numbers(home, capsys):
    texts = ["=1+1", "+A", "-1", "@SUM(1+1)", "\tA", "\rA", "A=1"]
    print_frame_as_csv(pl.DataFrame({'=a"': texts, "n": -1.5}))
    header, *cells = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert header == ["'=a\"", "n"]
    assert cells == [[f"'{text}", "-1.5"] for text in texts[:-1]] + [["A=1", "-1.5"]]
    print_query(
        home, """select -n as "-n", '=A'::enum('=A') e from range(3) t(n) order by 1""", True
    )
    assert capsys.readouterr().out == "'-n,e\n-2,'=A\n-1,'=A\n0,'=A\n"


def test_a_symbol_that_looks_like_a_formula_imports_back(home, tmp_path, capsys):
    ingest_rows(home, make_rows([1, 2, 3], symbol="@SUM(1+1)", market="crypto"))
    print_query(home, "select symbol, date, close from bars", as_csv=True)
    (file := tmp_path / "export.csv").write_text(capsys.readouterr().out)
    ingest_batches(home, "copy", read_files([file], ImportOptions(market="crypto")))
    assert read_stored(home, source="copy")["symbol"].to_list() == ["@SUM(1+1)"] * 3


def test_a_new_home_returns_empty_tables(home):
    assert run_command("sql", "select count(*) as n from leaderboard", "--csv").stdout == "n\n0\n"
    assert "adj_factor" in run_command("sql", "describe bars").stdout


@pytest.mark.parametrize(
    "sql",
    [
        "drop view bars",
        "copy (select 1) to '{}'",
        "explain analyze copy (select 1) to '{}'",
        "select 1; copy (select 1) to '{}'",
        "copy (pivot (values ('a', 1)) t(k, v) on k using sum(v)) to '{}'",
        "attach '{}'",
        "",
    ],
)
def test_nothing_can_be_written(home, tmp_path, sql):
    assert "read-only" in get_error_message("sql", sql.format(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_a_pivot_is_a_query(home):
    sql = "pivot (values ('a', 1), ('b', 2)) t(k, v) on k using sum(v)"
    assert run_command("sql", sql, "--csv").stdout == "a,b\n1,2\n"


def test_an_invalid_query_reports_its_error(home):
    assert "clsoe" in get_error_message("sql", "select clsoe from bars")


@pytest.mark.slow
def test_every_recipe_in_the_docs_returns_rows(home, tmp_path):
    run_command("import", write_prices(tmp_path, "AAA", [*generate_random_walk(70), 0.0]))
    fast_settings = ("seeds=2", "learner.passes=1", "search.trials=1", "search.space.gamma=[0.5]")
    run_command("demo", *(f"--set={setting}" for setting in fast_settings))
    recipes = re.findall(r"```sql\n(.*?)```", (DOCS / "sql.md").read_text(), re.DOTALL)
    assert len(recipes) >= 10
    for recipe in recipes:
        assert run_query(home, recipe).height, recipe
