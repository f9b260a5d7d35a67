"""Reads and modifies tables as Polars frames."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from typing import Final

import polars as pl

from warehouse.schema import TABLES
from warehouse.schema.market import SERIES_KEYS, SYMBOL_TIMEFRAME
from warehouse.storage import catalog
from warehouse.storage.damage import require_undamaged
from warehouse.storage.home import Home, generate_unique_name, sync_to_disk
from warehouse.storage.manifest import DataFile, Manifest
from warehouse.storage.series import cast_to_enum, select_series

FILE_ROWS = 500_000  # target row count of a batch or file; bounds memory use
MAX_SMALL_FILES = 8
# For batched work, where the streaming engine only adds thread overhead to many small queries.
use_in_memory_engine = partial(pl.Config, engine_affinity="in-memory")
_ROW_COUNT = pl.col("rows")
_RUN_LENGTH_COLUMNS = (
    *SERIES_KEYS,
    "experiment",
    "strategy",
)  # strings that rarely change between rows

_POLARS_TYPES: dict[str, pl.DataType] = {
    "varchar": pl.String(),
    "double": pl.Float64(),
    "blob": pl.Binary(),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
}


def get_schema(table: str) -> pl.Schema:
    return pl.Schema({c.name: _POLARS_TYPES[c.type] for c in TABLES[table].columns})


def cast_to_schema(table: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Select the columns of `table` from `rows`, in schema order and with schema types."""
    return rows.select(pl.col(name).cast(dtype) for name, dtype in get_schema(table).items())


def write_data_file(
    home: Home, table: str, owner: str, rows: pl.DataFrame, *, cached: bool = True
) -> DataFile:
    """Write `rows` to a new Parquet file, which is invisible until a transaction adds it.

    Args:
        home: The home to write in.
        table: The table's name.
        owner: The source or experiment that the rows belong to.
        rows: At least the table's columns.
        cached: Whether to leave the file in the page cache.

    Returns:
        The file's manifest entry.
    """
    file, rows = f"{table}/{generate_unique_name()}.parquet", cast_to_schema(table, rows)
    # Enums are written three times faster than strings. The metadata keeps them strings for
    # readers.
    rows.clear().write_parquet(empty := BytesIO())
    metadata = pl.read_parquet_metadata(empty.getvalue())
    rows = rows.with_columns(
        cast_to_enum(rows[name]) for name in _RUN_LENGTH_COLUMNS if name in rows.columns
    )
    # Feature values use the full mantissa, so compression would save little.
    compression: Final = "uncompressed" if table == "features" else "lz4"
    rows.write_parquet(home.store / file, compression=compression, metadata=metadata, mkdir=True)
    sync_to_disk(home.store / file, cached=cached)
    first = last = None
    if "symbol" in rows.columns:
        first, last = rows.select(first=pl.min("symbol"), last=pl.max("symbol")).row(0)
    return DataFile(table, owner, file, rows.height, first, last, TABLES[table].schema_id)


def split_into_batches(series: pl.DataFrame, rows: pl.Expr = _ROW_COUNT) -> list[pl.DataFrame]:
    """Split rows of the `series` table into batches of about `FILE_ROWS` bars."""
    batch = (rows.cum_sum() - rows) // FILE_ROWS
    return (
        series.sort(SERIES_KEYS).with_columns(batch=batch).partition_by("batch", include_key=False)
    )


class Snapshot:
    """The warehouse at one commit."""

    def __init__(self, home: Home, manifest: Manifest | None = None) -> None:
        self.home = home
        catalog.acquire_usage_lock(home)
        self.manifest = manifest or Manifest.read_current(home)

    def list_files(
        self, table: str, owner: str | None = None, symbols: Iterable[str] | None = None
    ) -> list[DataFile]:
        """List the files of `table` that belong to `owner` and may contain any of `symbols`."""
        data_files = [
            p for p in self.manifest.parts if p.table == table and owner in (None, p.owner)
        ]
        if symbols is None:
            return data_files
        sorted_symbols = sorted(symbols)
        return [
            data_file for data_file in data_files if _may_contain_symbols(data_file, sorted_symbols)
        ]

    def scan(
        self, table: str, owner: str | None = None, symbols: Sequence[str] | None = None
    ) -> pl.LazyFrame:
        """Scan the rows of `table`, in no defined order. `owner` is a source or experiment name."""
        rows = self._scan_files(table, self.list_files(table, owner, symbols))
        return rows if symbols is None else rows.filter(pl.col("symbol").is_in(list(symbols)))

    def read(self, table: str, owner: str | None = None) -> pl.DataFrame:
        return self.scan(table, owner).collect()

    def read_series(
        self, table: str, source: str, series: pl.DataFrame, *labels: str
    ) -> pl.DataFrame:
        """Read `series` of one source, sorted by series and time, with its `labels` columns."""
        rows = self.scan(table, source, series["symbol"].to_list()).collect()
        keys = SYMBOL_TIMEFRAME
        return select_series(rows, series.select(*keys, *labels), keys).drop("series")

    def count_rows(self, table: str, owner: str | None = None) -> int:
        return sum(data_file.rows for data_file in self.list_files(table, owner))

    def _scan_files(self, table: str, data_files: Sequence[DataFile]) -> pl.LazyFrame:
        if not data_files:
            return pl.LazyFrame(schema=get_schema(table))
        require_undamaged(self.home, data_files)
        files = [self.home.store / data_file.file for data_file in data_files]
        # A column that was added after a file was written reads as null.
        return pl.scan_parquet(
            files, glob=False, schema=get_schema(table), missing_columns="insert"
        )


class Transaction(Snapshot):
    """A snapshot that sees its own changes. Other readers see all of them or none."""

    def add(self, data_files: Iterable[DataFile]) -> None:
        self.manifest.parts.extend(data_files)

    def append(self, table: str, owner: str, rows: pl.DataFrame) -> None:
        if rows.height:
            self.add([write_data_file(self.home, table, owner, rows)])

    def drop(self, table: str, owner: str) -> None:
        self._remove_files(self.list_files(table, owner))

    def replace(self, table: str, owner: str, rows: pl.DataFrame) -> None:
        self.drop(table, owner)
        self.append(table, owner, rows)

    def remove_series(
        self, table: str, source: str, series: pl.DataFrame, keys: Sequence[str] = SERIES_KEYS
    ) -> None:
        """Delete the rows that match `series` on `keys`, by rewriting the files with any."""
        removed = series.select(keys).lazy()
        for data_file in self.list_files(table, source, series["symbol"]):
            rows = self._scan_files(table, [data_file])
            if rows.select(keys).join(removed, on=keys, how="semi").collect().height:
                remaining = rows.join(removed, on=keys, how="anti", maintain_order="left")
                self.append(table, source, remaining.collect())
                self._remove_files([data_file])

    def compact(self, table: str, owner: str, order: Sequence[str] = (*SERIES_KEYS, "ts")) -> None:
        """Merge the small files that daily appends create, sorting rows by `order`."""
        small_files = [
            data_file
            for data_file in self.list_files(table, owner)
            if data_file.rows < FILE_ROWS // 2
        ]
        if len(small_files) <= MAX_SMALL_FILES:
            return
        group: list[DataFile] = []
        for data_file in small_files:
            group.append(data_file)
            if data_file is small_files[-1] or sum(member.rows for member in group) >= FILE_ROWS:
                merged = self._scan_files(table, group).sort(order).collect()
                self.append(table, owner, merged)
                self._remove_files(group)
                group = []

    def _remove_files(self, data_files: Sequence[DataFile]) -> None:
        for data_file in data_files:
            self.manifest.parts.remove(data_file)
            with suppress(FileNotFoundError):
                os.utime(self.home.store / data_file.file)  # starts its grace period


@contextmanager
def begin_transaction(home: Home) -> Iterator[Transaction]:
    """Yield a transaction under the write lock, and commit it unless the block raises."""
    with catalog.lock_home(home) as manifest:
        original_files = list(manifest.parts)
        yield Transaction(home, manifest)
        if manifest.parts != original_files:
            catalog.publish_catalog(home, manifest)


def _may_contain_symbols(data_file: DataFile, sorted_symbols: Sequence[str]) -> bool:
    if data_file.first_symbol is None or data_file.last_symbol is None:
        return False
    index = bisect_left(sorted_symbols, data_file.first_symbol)
    return index < len(sorted_symbols) and sorted_symbols[index] <= data_file.last_symbol
