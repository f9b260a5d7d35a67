"""Finds the tables under some paths, and batches those that share a layout."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from warehouse.errors import WarehouseError
from warehouse.readers.cells import Sheet
from warehouse.readers.data_files import (
    READ_ERRORS,
    FileFinder,
    InputFile,
    extract_tables,
    read_content,
)
from warehouse.readers.import_log import ImportLog
from warehouse.readers.layout import find_table
from warehouse.readers.options import ImportOptions
from warehouse.readers.symbols import parse_file_name

BATCH_BYTES = 24 * 2**20  # about the text of one stored file


def find_sheets(
    paths: Sequence[Path],
    options: ImportOptions,
    import_log: ImportLog,
    only: Container[str] | None,
) -> Iterator[Sheet]:
    """Yield the tables under `paths`, recording skipped and failed files in `import_log`."""
    finder = FileFinder(
        partial(import_log.add_note, "Skipped, not price files"), import_log.add_failure
    )
    for path in paths:
        failure_count = len(import_log.failures)
        # Sorted by symbol, so that each stored file covers a narrow range of symbols.
        files = sorted(
            ((parse_file_name(file.stem), file) for file in finder.find_files(path)),
            key=lambda item: (
                item[0].upper(),
                item[1].stem,
                len(item[1].directories),
                item[1].name,
            ),
        )
        if not files and failure_count == len(import_log.failures):
            message = "It holds no price files. Those end in .csv, .txt, .parquet or .xlsx."
            import_log.add_failure(str(path), WarehouseError(message))
        previous = None
        for label, file in files:
            if only is not None and file.name not in only:
                continue
            try:
                content = read_content(file)
                if (file.stem, content) == previous:
                    import_log.add_note("Skipped, copies of other files", file.name)
                    continue
                previous = file.stem, content
                sheets = _extract_sheets(content, file, label, options, import_log)
            except (WarehouseError, *READ_ERRORS) as error:
                import_log.add_failure(file.name, error)
                continue
            if not sheets:
                import_log.add_note("Files that were empty", file.name)
            yield from sheets


def _extract_sheets(
    content: bytes, file: InputFile, label: str, options: ImportOptions, import_log: ImportLog
) -> list[Sheet]:
    tables, errors = {}, {}
    for name, text in extract_tables(content, options.encoding).items():
        try:
            if table := find_table(text, file.stem, options.columns):
                tables[name] = table
        except WarehouseError as error:
            errors[name] = error
    if errors and not tables:
        raise next(iter(errors.values()))
    for name in errors:
        import_log.add_note("Skipped, sheets without a known table", f"{file.name} [{name}]")
    if len(tables) > 1:  # a sheet for each symbol, unless the sheets are only numbered
        return [
            Sheet(
                replace(file, name=f"{file.name} [{name}]", stem=f"{file.stem} {name}"),
                table,
                label
                if re.fullmatch(r"(?i)(19|20)\d\d|sheet ?\d+", name)
                else parse_file_name(name),
            )
            for name, table in tables.items()
        ]
    return [Sheet(file, table, _choose_label(label, table.title)) for table in tables.values()]


def _choose_label(from_name: str, title: str) -> str:
    """Prefer the code in a title row, where Chinese terminals put it, to a name without one."""
    code = re.search(r"^\s*(\d{6}) \D|\((\d{6})\)", title)
    return code[1] or code[2] if code and not re.search(r"\d{6}", from_name) else from_name


def batch_sheets(sheets: Iterator[Sheet]) -> Iterator[list[Sheet]]:
    """Batch consecutive sheets with equal layouts, which preserves the order of files."""
    batch: list[Sheet] = []
    size = 0
    for sheet in sheets:
        size += len(sheet.table.body)
        if batch and (size > BATCH_BYTES or sheet.table.layout != batch[0].table.layout):
            yield batch
            batch, size = [], len(sheet.table.body)
        batch.append(sheet)
    if batch:
        yield batch
