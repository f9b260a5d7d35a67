"""The DuckDB file that SQL users open: views over the manifest's Parquet files.

A published catalog is immutable. Each commit builds a new one and repoints the `warehouse.duckdb`
symlink, so an open connection neither blocks a write nor sees a partial one.
"""

import fcntl
import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import duckdb
from filelock import FileLock

from warehouse.schema import TABLES
from warehouse.storage.damage import find_damaged_files, quarantine_file
from warehouse.storage.home import Home, generate_unique_name
from warehouse.storage.manifest import Manifest
from warehouse.storage.views import build_catalog, list_user_views

GRACE_SECONDS = 3600  # retention of unreferenced files, for concurrent readers and writers

log = logging.getLogger(__name__)


@contextmanager
def lock_home(home: Home) -> Iterator[Manifest]:
    """Acquire the home's write lock, and yield the current manifest."""
    home.create()
    with FileLock(home.store / "write.lock"):
        yield _restore_manifest(home)


def _restore_manifest(home: Home) -> Manifest:
    """Read the manifest, rewriting it if it is missing, corrupt or older than one of its copies."""
    stored = Manifest.read(home.manifest)
    if stored and _is_linked(home, stored):
        return stored
    copy = Manifest.read_newest_copy(home)
    if stored and not (copy and copy.generation > stored.generation):
        # A manifest with no matching copy is a backup, and may predate some data files.
        if stored.catalog and not (copy and copy.catalog == stored.catalog):
            _quarantine_unlisted_files(home, stored)
        return stored
    manifest = copy or Manifest.read_current(home)
    _quarantine_unlisted_files(home, manifest)
    manifest.commit(home)
    if copy:
        log.warning("Restored %s from its copy in store/catalogs.", home.manifest)
    return manifest


def _quarantine_unlisted_files(home: Home, manifest: Manifest) -> None:
    files = {str(path.relative_to(home.store)) for path in home.store.glob("*/*.parquet")}
    if unlisted := files - {data_file.file for data_file in manifest.parts}:
        for file in unlisted:
            quarantine_file(home, file)
        log.warning(
            "Files that the manifest does not list are kept in %s.", home.quarantine_directory
        )


def publish_catalog(home: Home, manifest: Manifest) -> None:
    """Build a catalog, commit `manifest` and repoint the symlink. Requires the write lock."""
    previous = manifest.catalog
    manifest.catalog = f"catalogs/{generate_unique_name()}.duckdb"
    damaged = find_damaged_files(home, manifest.parts)
    # A catalog with a damaged table is never current, so a restored file is read again.
    manifest.built_for = "" if damaged else _hash_catalog_inputs(home)
    build_catalog(home, manifest, damaged)
    manifest.commit(home)
    link = home.store / "next-link"
    link.unlink(missing_ok=True)
    link.symlink_to((home.store / manifest.catalog).relative_to(home.root))
    # A read-write DuckDB 1.x shell puts its WAL beside the link, where it would outlive its
    # catalog.
    home.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
    link.replace(home.warehouse)
    _delete_unreferenced_files(home, manifest, GRACE_SECONDS, previous)


def ensure_published(home: Home) -> Manifest:
    """Rebuild the catalog if the home is new or moved, a view changed, or a writer was killed."""
    manifest = Manifest.read(home.manifest)
    if not (manifest and _is_current(home, manifest)):
        with lock_home(home) as manifest:
            if not _is_current(home, manifest):
                publish_catalog(home, manifest)
    return manifest


def connect(home: Home) -> duckdb.DuckDBPyConnection:
    """Open a read-only connection, even if a shell has the published catalog open for writing."""
    acquire_usage_lock(home)
    try:
        return duckdb.connect(home.store / ensure_published(home).catalog, read_only=True)
    except duckdb.IOException, duckdb.ConnectionException:
        with lock_home(home) as manifest:
            publish_catalog(home, manifest)
            return duckdb.connect(home.store / manifest.catalog, read_only=True)


@cache
def _open_usage_lock(home: Home) -> IO[bytes]:
    home.store.mkdir(parents=True, exist_ok=True)
    return (home.store / "users.lock").open("a+b")


def acquire_usage_lock(home: Home) -> None:
    """Hold a shared lock until exit, so that other processes observe the grace period."""
    with suppress(OSError):  # a read-only home is never garbage-collected
        fcntl.lockf(_open_usage_lock(home), fcntl.LOCK_SH)


def collect_garbage(home: Home) -> None:
    """Delete unreferenced files with no grace period, unless another process uses the home."""
    with lock_home(home) as manifest:
        try:
            fcntl.lockf(_open_usage_lock(home), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return
        try:
            if _is_current(home, manifest):
                _delete_unreferenced_files(home, manifest, grace_seconds=0)
        finally:
            fcntl.lockf(_open_usage_lock(home), fcntl.LOCK_UN)


def _is_linked(home: Home, manifest: Manifest) -> bool:
    catalog = home.store / manifest.catalog
    return catalog.is_file() and home.warehouse.resolve() == catalog.resolve()


def _is_current(home: Home, manifest: Manifest) -> bool:
    return _is_linked(home, manifest) and manifest.built_for == _hash_catalog_inputs(home)


def _hash_catalog_inputs(home: Home) -> str:
    views = [(path.name, path.read_bytes()) for path in list_user_views(home)]
    return hashlib.sha256(repr((home.root, views, TABLES)).encode()).hexdigest()


def _is_open(catalog: Path) -> bool:
    """DuckDB holds a lock on a database for as long as a shell has it open."""
    with catalog.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _delete_unreferenced_files(
    home: Home, manifest: Manifest, grace_seconds: float, previous: str = ""
) -> None:
    """Delete closed catalogs except `previous`, and data files that no remaining catalog lists."""
    referenced = {data_file.file for data_file in manifest.parts}
    for catalog in set(home.store.glob("catalogs/*.duckdb")) - {home.store / manifest.catalog}:
        manifest_copy = catalog.with_suffix(".json")
        if catalog == home.store / previous or (manifest_copy.exists() and _is_open(catalog)):
            referenced |= {
                data_file.file for data_file in (Manifest.read(manifest_copy) or manifest).parts
            }
        else:
            for path in (manifest_copy, catalog.with_suffix(".duckdb.wal"), catalog):
                path.unlink(missing_ok=True)
    for path in set(home.store.glob("*/*.parquet")) - {home.store / file for file in referenced}:
        if time.time() - path.stat().st_mtime >= grace_seconds:
            path.unlink()
