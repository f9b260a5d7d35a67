"""The home directory's layout, and durable file writes."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Home:
    """The paths under the directory that holds everything tradetrial stores."""

    root: Path

    @classmethod
    def from_environment(cls) -> Home:
        root = os.environ.get("TRADETRIAL_HOME") or "~/.tradetrial"
        return cls(Path(root).expanduser().resolve())

    @property
    def warehouse(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def manifest(self) -> Path:
        return self.store / "manifest.json"

    @property
    def quarantine_directory(self) -> Path:
        """Quarantine directory for damaged and unlisted files; never garbage-collected."""
        return self.store / "set-aside"

    @property
    def weights(self) -> Path:
        return self.root / "weights"

    @property
    def experiments(self) -> Path:
        return self.root / "experiments"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def views(self) -> Path:
        return self.root / "views"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    def create(self) -> None:
        for directory in (self.store, self.experiments, self.reports, self.views, self.dagster):
            directory.mkdir(parents=True, exist_ok=True)


def generate_unique_name() -> str:
    return uuid.uuid4().hex


def sync_to_disk(path: Path, *, cached: bool = True) -> None:
    """Flush a file, or a directory's entries, to disk.

    If `cached` is false, the file is evicted from the page cache, so that the next file reuses its
    memory.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if not cached and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that readers see either the old or the new content, never a mix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{generate_unique_name()}.draft")
    try:
        temporary_path.write_bytes(content)
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
