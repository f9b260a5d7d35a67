"""The list of the warehouse's data files. Replacing it atomically commits a change."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from warehouse.errors import WarehouseError
from warehouse.storage.home import Home, write_atomically

FORMAT_VERSION = 2


@dataclass(frozen=True)
class DataFile:
    """One immutable Parquet file, holding rows of one table for one source or experiment."""

    table: str
    owner: str
    file: str
    rows: int
    first_symbol: str | None = None
    last_symbol: str | None = None
    schema_id: str = ""  # equal for a table's files with the same columns; empty in format 1


@dataclass
class Manifest:
    """One commit of the warehouse. The field names are the keys of the stored JSON."""

    parts: list[DataFile] = field(default_factory=list)
    catalog: str = ""
    built_for: str = ""  # hash of the catalog's inputs other than the data files
    format_version: int = FORMAT_VERSION
    generation: int = 0  # incremented by each commit; always 0 in format 1

    @classmethod
    def read(cls, path: Path) -> Manifest | None:
        """Read the manifest at `path`, or return None if it is missing or corrupt."""
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise WarehouseError(
                    f"This home has format version {content['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}. Upgrade tradetrial."
                )
            return cls(
                **content | {"parts": [DataFile(**data_file) for data_file in content["parts"]]}
            )
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None

    @classmethod
    def read_newest_copy(cls, home: Home) -> Manifest | None:
        """Read the latest of the manifest copies that are stored with the catalogs."""
        linked = home.warehouse.resolve().stem
        copies = {}
        for path in home.store.glob("catalogs/*.json"):
            if copy := cls.read(path):
                copies[copy.generation, path.stem == linked, path.stat().st_mtime_ns] = copy
        return copies[max(copies)] if copies else None

    @classmethod
    def read_current(cls, home: Home) -> Manifest:
        """Read the manifest, or its newest copy if it is missing or corrupt."""
        if manifest := cls.read(home.manifest):
            return manifest
        has_data_files, has_database = any(home.store.glob("*/*.parquet")), home.warehouse.exists()
        # Read again: a concurrent first writer creates the manifest before either of those.
        if manifest := cls.read(home.manifest) or cls.read_newest_copy(home):
            return manifest
        if has_data_files:
            raise WarehouseError(
                f"{home.manifest} is missing or damaged, and so are its copies in store/catalogs. "
                "Nothing was deleted: the tables are the Parquet files in store/. Restore the "
                "manifest from a backup, or set TRADETRIAL_HOME to another directory."
            )
        if has_database:
            raise WarehouseError(
                f"{home.warehouse} belongs to no store. Set TRADETRIAL_HOME to another directory, "
                "or move the database away to start an empty warehouse."
            )
        return cls()

    def commit(self, home: Home) -> None:
        """Make this the current manifest, with a copy beside its catalog."""
        self.format_version, self.generation = FORMAT_VERSION, self.generation + 1
        content = json.dumps(asdict(self)).encode()
        if self.catalog:
            write_atomically((home.store / self.catalog).with_suffix(".json"), content)
        write_atomically(home.manifest, content)
