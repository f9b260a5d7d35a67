"""Builds a catalog: a view for each table, followed by the user-defined views."""

import glob
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from warehouse.schema import TABLES, Table
from warehouse.storage.damage import describe_damage
from warehouse.storage.home import Home, sync_to_disk
from warehouse.storage.manifest import DataFile, Manifest

log = logging.getLogger(__name__)


def list_user_views(home: Home) -> list[Path]:
    return sorted(home.views.glob("*.sql"))


def _quote_literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _build_empty_select(table: Table, condition: str = "false") -> str:
    nulls = ", ".join(f'null::{c.type} as "{c.name}"' for c in table.columns)
    return f"select {nulls} where {condition}"


def _build_file_select(home: Home, table: Table, data_files: list[DataFile]) -> str:
    """One scan per schema, because `union_by_name` would open every file in every query."""
    paths = defaultdict(list)
    for data_file in data_files:
        paths[data_file.schema_id].append(
            _quote_literal(glob.escape(str(home.store / data_file.file)))
        )
    scans = [
        f"from read_parquet([{', '.join(group)}], hive_partitioning = false)"
        for group in paths.values()
    ]
    if list(paths) != [table.schema_id]:  # an empty select fixes the columns and their order
        scans.insert(0, _build_empty_select(table))
    return " union all by name ".join(scans)


def _build_ddl(table: Table, query: str) -> str:
    relation_type = "table" if table.materialized else "view"
    comments = (
        f'comment on column {table.name}."{column.name}" is {_quote_literal(column.comment)};'
        for column in table.columns
    )
    return (
        f"create {relation_type} {table.name} as {query};"
        f"comment on {relation_type} {table.name} is {_quote_literal(table.comment)};"
        + "".join(comments)
    )


@contextmanager
def _create_database(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Create a database. DuckDB cannot write to a `path` with a `?`, so that is built elsewhere."""
    path.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() if "?" in str(path) else nullcontext(path.parent) as directory:
        build_path = Path(directory, path.name)
        with duckdb.connect(
            build_path, config={"storage_compatibility_version": "v1.0.0"}
        ) as connection:
            yield connection
        shutil.move(build_path, path)
    sync_to_disk(path)


def build_catalog(home: Home, manifest: Manifest, damaged: list[DataFile]) -> None:
    """Build `manifest.catalog`. A table with a `damaged` file becomes a view that raises."""
    errors = {
        data_file.table: f"error({_quote_literal(describe_damage(data_file))})"
        for data_file in damaged
    }
    with _create_database(home.store / manifest.catalog) as connection:
        connection.begin()
        for table in TABLES.values():
            data_files = [
                data_file for data_file in manifest.parts if data_file.table == table.name
            ]
            if table.name in errors:
                view = table._replace(materialized=False)
                connection.execute(_build_ddl(view, _build_empty_select(table, errors[table.name])))
            else:
                query = table.query or _build_file_select(home, table, data_files)
                connection.execute(_build_ddl(table, query))
        connection.commit()
        _add_user_views(connection, list_user_views(home))


def _add_user_views(connection: duckdb.DuckDBPyConnection, files: list[Path]) -> None:
    """Views may depend on each other, so failed ones are retried while any succeeds."""
    failures = {}
    for file in files:
        try:
            (statement,) = connection.extract_statements(file.read_text("utf-8-sig"))
            name = file.stem.replace('"', '""')
            connection.execute(f'create view "{name}" as {statement.query}')
        except (duckdb.Error, ValueError) as error:
            failures[file] = str(error).splitlines()[0]
    if len(failures) < len(files):
        _add_user_views(connection, list(failures))
    else:
        for file, reason in failures.items():
            log.warning("Skipped %s, which must contain one SELECT: %s", file, reason)
