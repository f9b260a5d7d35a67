"""Writes an experiment's results to files incrementally, and publishes them in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import polars as pl

from warehouse.storage.home import Home
from warehouse.storage.manifest import DataFile
from warehouse.storage.store import FILE_ROWS, Transaction, write_data_file


class StagedWriter:
    """Buffers one experiment's rows per table, and writes files that stay uncommitted."""

    def __init__(self, home: Home, experiment: str) -> None:
        self.home, self.experiment = home, experiment
        self.data_files: list[DataFile] = []
        self.rows: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.buffered_row_counts: Counter[str] = Counter()

    def add(self, table: str, rows: pl.DataFrame, **constants: object) -> None:
        """Buffer `rows` for `table`, with a constant column for each of `constants`."""
        if rows.is_empty():
            return
        labels = {k: pl.lit(v) for k, v in (constants | {"experiment": self.experiment}).items()}
        self.rows[table].append(rows.with_columns(**labels))
        self.buffered_row_counts[table] += rows.height
        if self.buffered_row_counts[table] >= FILE_ROWS:
            self._write_table(table)

    def flush(self) -> None:
        for table in list(self.rows):
            self._write_table(table)

    def replace(self, transaction: Transaction, table_names: Iterable[str]) -> None:
        """Replace the experiment's rows in `table_names` with the staged files."""
        self.flush()
        for name in table_names:
            transaction.drop(name, self.experiment)
        transaction.add(self.data_files)

    def _write_table(self, table: str) -> None:
        rows = pl.concat(self.rows.pop(table), how="vertical_relaxed", rechunk=True)
        del self.buffered_row_counts[table]
        self.data_files.append(write_data_file(self.home, table, self.experiment, rows))
        for data_file in self.data_files:  # unreferenced files are garbage-collected by age
            (self.home.store / data_file.file).touch()
