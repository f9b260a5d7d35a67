"""The types that declare a table of the SQL contract."""

import zlib
from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str  # a DuckDB type
    comment: str


class Table(NamedTuple):
    name: str
    comment: str
    columns: tuple[Column, ...]
    materialized: bool = False  # copied into the catalog as a real table; for small tables only
    query: str = ""  # if set, the table is a view over earlier tables and stores no files

    @property
    def schema_id(self) -> str:
        """A checksum of the column names. It changes when a release adds a column."""
        return f"{zlib.crc32(' '.join(column.name for column in self.columns).encode()):08x}"
