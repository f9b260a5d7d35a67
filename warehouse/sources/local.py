"""Reads the files of a directory or zip that are new or changed since the last refresh."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import BarBatch
from warehouse.readers.data_files import FileFinder, InputFile
from warehouse.readers.files import read_files
from warehouse.readers.import_log import ImportLog
from warehouse.readers.options import ImportOptions
from warehouse.sources.source import RefreshContext


def resolve_path(path: str | None) -> str | None:
    """Make `path` absolute, since a schedule runs from another working directory."""
    return path and str(Path(path).expanduser().resolve())


class LocalFiles:
    def __init__(self, context: RefreshContext, root: Path, setting: str) -> None:
        if not root.exists():
            raise WarehouseError(f"{root} does not exist. Correct it with --set {setting}=PATH.")
        self.root = root
        self.loaded: dict[str, list[int]] = context.progress.setdefault("files", {})
        import_log = ImportLog()
        self.files = list(FileFinder(lambda name: None, import_log.add_failure).find_files(root))
        if not self.files:
            cause = next(iter(import_log.failures), f"{root} holds no price files.")
            raise WarehouseError(f"{cause} Correct it with --set {setting}=PATH.")

    def read_changed(
        self, files: Iterable[InputFile], options: ImportOptions
    ) -> Iterator[BarBatch]:
        """Yield the bars of changed `files`, and record each as loaded unless it fails."""
        signatures = {file: [file.size, stat_input_file(file).st_mtime_ns] for file in files}
        changed = [
            file
            for file, signature in signatures.items()
            if self.loaded.get(file.name) != signature
        ]
        failures: list[str] = []
        for batch in read_files([self.root], options, only={file.name for file in changed}):
            failures += batch.failures
            yield batch
        for file in changed:
            if not any(failure.startswith(file.name) for failure in failures):
                self.loaded[file.name] = signatures[file]


def stat_input_file(file: InputFile) -> os.stat_result:
    """`os.stat` of `file`, or of the zip that contains it."""
    path = Path(file.name)
    return next(candidate for candidate in (path, *path.parents) if candidate.exists()).stat()
