"""Reads files, directories and zips into batches of bars."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import BATCH_SCHEMA, BarBatch
from warehouse.readers.bars import ParsedBars, read_bars
from warehouse.readers.cells import Sheet
from warehouse.readers.data_files import READ_ERRORS
from warehouse.readers.import_log import ImportLog
from warehouse.readers.options import ImportOptions
from warehouse.readers.sheets import BATCH_BYTES, batch_sheets, find_sheets
from warehouse.schema.market import SYMBOL_TIMEFRAME

PREFETCH_BATCHES = 2

type ParseResult = tuple[list[Sheet], ParsedBars | Exception]


def read_files(
    paths: Sequence[Path],
    options: ImportOptions,
    only: Container[str] | None = None,
    now: datetime | None = None,
    stored_markets: Mapping[str, str] | None = None,
) -> Iterator[BarBatch]:
    """Read the bars of all price files under `paths`.

    Args:
        paths: Files, directories or zips.
        options: Overrides of what would be inferred.
        only: If given, the names of the files to read.
        now: The timezone-aware time by which a bar must have ended. Defaults to the current time.
        stored_markets: The market of each stored symbol, for files that state none.

    Yields:
        Batches of validated bars. The last batch holds the notes and the failures.

    Raises:
        WarehouseError: A path does not exist.
    """
    for path in paths:
        if not path.exists():
            raise WarehouseError(f"{path} does not exist. Give a file, a directory or a zip.")
    import_log, now = ImportLog(), now or datetime.now(UTC)
    read_batch = partial(read_bars, options=options, now=now, stored_markets=stored_markets or {})
    parse = partial(_parse_or_bisect, read_batch=read_batch)
    for results in _prefetch_batches(
        parse, batch_sheets(find_sheets(paths, options, import_log, only))
    ):
        for sheets, result in results:
            if isinstance(result, ParsedBars):
                yield from _build_bar_batches(sheets, result, import_log)
            else:
                import_log.add_failure(sheets[0].file.name, result)
    yield BarBatch(notes=import_log.format_notes(), failures=tuple(import_log.failures))


def _prefetch_batches(
    parse: Callable[[list[Sheet]], list[ParseResult]], batches: Iterator[list[Sheet]]
) -> Iterator[list[ParseResult]]:
    """Parse the next batches in threads while the caller stores the current one."""
    with ThreadPoolExecutor(PREFETCH_BATCHES) as executor:
        pending: deque[Future[list[ParseResult]]] = deque()
        for batch in batches:
            pending.append(executor.submit(parse, batch))
            is_large = sum(len(sheet.table.body) for sheet in batch) > 2 * BATCH_BYTES
            while len(pending) > (0 if is_large else PREFETCH_BATCHES):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse_or_bisect(
    sheets: list[Sheet], read_batch: Callable[[list[Sheet]], ParsedBars]
) -> list[ParseResult]:
    """Parse a batch, bisecting it on error until each failing sheet is isolated."""
    try:
        return [(sheets, read_batch(sheets))]
    except (WarehouseError, *READ_ERRORS) as error:
        if len(sheets) == 1:
            return [(sheets, error)]
    middle = len(sheets) // 2
    return _parse_or_bisect(sheets[:middle], read_batch) + _parse_or_bisect(
        sheets[middle:], read_batch
    )


def _build_bar_batches(
    sheets: list[Sheet], parsed: ParsedBars, import_log: ImportLog
) -> Iterator[BarBatch]:
    series_by_file = defaultdict(list)
    for series in parsed.series.iter_rows(named=True):
        series_by_file[series["file"]].append(series)
    rejected_indices = []
    for index, sheet in enumerate(sheets):
        if index not in series_by_file:
            import_log.add_note("Files that were empty", sheet.file.name)
        elif not import_log.register_sheet(sheet, series_by_file[index]):
            rejected_indices.append(index)
    if parsed.series.is_empty():
        return
    rejected_names = [sheets[index].file.name for index in rejected_indices]
    rejected = parsed.rejected.remove(pl.col("file").is_in(rejected_names))
    yield BarBatch(rejected=rejected, halts=parsed.halts)
    bars = (
        parsed.bars.remove(pl.col("file").is_in(rejected_indices))
        if rejected_indices
        else parsed.bars
    )
    if parsed.series["symbol"].is_duplicated().any():  # merged in order: the later file wins
        for file_bars in bars.sort("file", *SYMBOL_TIMEFRAME, maintain_order=True).partition_by(
            "file"
        ):
            yield BarBatch(file_bars.select(BATCH_SCHEMA.names()))
    else:
        yield BarBatch(bars.select(BATCH_SCHEMA.names()))
