"""Detects, describes and quarantines damaged files. Imports no data library."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from warehouse.errors import WarehouseError
from warehouse.schema import TABLES
from warehouse.storage.home import Home
from warehouse.storage.manifest import DataFile

_PARQUET_MAGIC = b"PAR1"  # the last bytes of every complete Parquet file


def find_damaged_files(home: Home, data_files: Iterable[DataFile]) -> list[DataFile]:
    """The data files that are missing or truncated. Reads four bytes of each."""
    return [
        data_file
        for data_file in data_files
        if not _has_parquet_footer(home.store / data_file.file)
    ]


def _has_parquet_footer(path: Path) -> bool:
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - len(_PARQUET_MAGIC)))
            return file.read() == _PARQUET_MAGIC
    except FileNotFoundError:
        return False


def describe_data_file(data_file: DataFile) -> str:
    owner_column = TABLES[data_file.table].columns[0].name
    return f"table `{data_file.table}` of {owner_column} '{data_file.owner}'"


def describe_damage(data_file: DataFile) -> str:
    return (
        f"The {describe_data_file(data_file)} is damaged: store/{data_file.file} is missing "
        "or truncated. Run `tradetrial repair`, which keeps all other data."
    )


def require_undamaged(home: Home, data_files: Iterable[DataFile]) -> None:
    if damaged := find_damaged_files(home, data_files):
        raise WarehouseError(describe_damage(damaged[0]))


def quarantine_file(home: Home, file: str) -> None:
    """Copy `file`, if it exists, to the directory that garbage collection never deletes from."""
    source, copy = home.store / file, home.quarantine_directory / file
    if source.exists() and not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            copy.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, copy)
