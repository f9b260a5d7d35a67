"""Read-only SQL, printed as a table or as CSV."""

import glob
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import duckdb

from warehouse.errors import WarehouseError
from warehouse.storage import catalog
from warehouse.storage.damage import require_undamaged
from warehouse.storage.home import Home
from warehouse.storage.manifest import Manifest

if TYPE_CHECKING:
    import polars as pl

MAX_DISPLAY_ROWS = 1000
_FORMULA_START = r"^[=+\-@\t\r]"
_TEXT_TYPES = ("varchar", "enum", "blob", "union", "variant")
_QUERY_START = re.compile(r"[\s(]*(pivot|select|from|with)\b", re.IGNORECASE)


def print_query(home: Home, query: str, as_csv: bool = False) -> None:
    with _open_query(home, query) as rows:
        if as_csv:
            _print_csv(rows)
        else:
            rows.show(max_rows=MAX_DISPLAY_ROWS, max_width=None if sys.stdout.isatty() else 10_000)


def query_frame(home: Home, query: str, parameters: Sequence[object] = ()) -> pl.DataFrame:
    """Run one read-only `query`, binding `parameters` to its placeholders."""
    import polars as pl  # `print_query` starts faster without it

    with _open_query(home, query, parameters) as rows, TemporaryDirectory() as directory:
        rows.write_parquet(f"{directory}/rows.parquet")  # direct conversion needs PyArrow
        return pl.read_parquet(Path(directory, "rows.parquet").read_bytes())


@contextmanager
def _open_query(
    home: Home, query: str, parameters: Sequence[object] = ()
) -> Iterator[duckdb.DuckDBPyRelation]:
    try:
        with catalog.connect(home) as connection:
            connection.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
            _require_select(connection, query)
            yield connection.sql(query, params=list(parameters) or None)
    except duckdb.Error as error:
        require_undamaged(
            home, (p for p in Manifest.read_current(home).parts if p.file in str(error))
        )
        raise WarehouseError(str(error).split("\n\n")[0]) from None


def _require_select(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    """A read-only connection alone would still let COPY overwrite files."""
    statement_types = [statement.type for statement in connection.extract_statements(query)]
    # Any statement that contains a PIVOT has the type MULTI, even one that writes.
    is_pivot = statement_types == [duckdb.StatementType.MULTI] and _QUERY_START.match(query)
    if statement_types != [duckdb.StatementType.SELECT] and not is_pivot:
        raise WarehouseError("`tradetrial sql` is read-only: the query must be a SELECT.")


def print_frame_as_csv(rows: pl.DataFrame) -> None:
    with duckdb.connect() as connection, TemporaryDirectory() as directory:
        rows.write_parquet(
            file := Path(directory, "rows.parquet")
        )  # direct conversion needs PyArrow
        _print_csv(connection.read_parquet(glob.escape(str(file))))


def _print_csv(rows: duckdb.DuckDBPyRelation) -> None:
    """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    columns = []
    for position, (name, column_type) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        value = f"#{position}"
        if column_type.id in _TEXT_TYPES:
            value = rf"regexp_replace({value}::varchar, '{_FORMULA_START}', '''\0')"
        header = re.sub(_FORMULA_START, r"'\g<0>", name).replace('"', '""')
        columns.append(f'{value} as "{header}"')
    with TemporaryDirectory() as directory:
        file = Path(directory, "rows.csv")
        rows.project(", ".join(columns)).write_csv(str(file), header=True)
        with file.open("rb") as csv_file:
            shutil.copyfileobj(csv_file, sys.stdout.buffer)
