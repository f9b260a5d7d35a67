"""Merges batches into the tables `bars`, `quarantine` and `series`."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import polars as pl

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import REJECTED_SCHEMA, BarBatch, IngestResult
from warehouse.ingestion.identity import may_jump
from warehouse.ingestion.writer import BarWriter, get_extents
from warehouse.progress import ProgressLogger
from warehouse.schema.market import SYMBOL_TIMEFRAME
from warehouse.storage.home import Home
from warehouse.storage.series import sort_runs
from warehouse.storage.store import FILE_ROWS, begin_transaction, use_in_memory_engine

_MIN_BATCH_ROWS = FILE_ROWS // 2


def ingest_batches(
    home: Home,
    source: str,
    batches: Iterable[BarBatch],
    *,
    authoritative: bool = True,
    replace: bool = False,
) -> IngestResult:
    """Store `batches` in one transaction. If two have the same bar, the later takes precedence.

    Args:
        home: The home to write to.
        source: The name of the source.
        batches: Validated bars.
        authoritative: False if the source may omit rows or reuse a symbol for another instrument.
            Bars that contradict their stored series are then rejected.
        replace: Whether to delete each stored series that is in `batches` first.

    Returns:
        The row counts, notes and failures.

    Raises:
        WarehouseError: `source` is not a valid name.
    """
    if not re.fullmatch(r"\w[\w.-]{0,63}", source):
        raise WarehouseError(
            f"{source!r} is not a valid source name. Use up to 64 letters, digits, dots or hyphens."
        )
    result = IngestResult()
    rejected = [REJECTED_SCHEMA.to_frame()]
    halts: list[pl.DataFrame] = []

    def iterate_bars() -> Iterator[pl.DataFrame]:
        for batch in batches:
            result.bars += batch.bars.height
            result.quarantined += batch.rejected.height
            result.notes += batch.notes
            result.failures += batch.failures
            rejected.append(batch.rejected)
            if batch.halts.height:
                halts.append(batch.halts)
            yield batch.bars

    with (
        begin_transaction(home) as transaction,
        use_in_memory_engine(),
        ThreadPoolExecutor(1) as executor,
    ):
        writer, log_progress = (
            BarWriter(transaction, source, authoritative, replace, halts),
            ProgressLogger(),
        )
        # Each batch is stored while the next is read.
        for changed_count in executor.map(
            writer.write_batch, _coalesce_frames(iterate_bars()), buffersize=1
        ):
            result.changed_bars += changed_count
            log_progress(f"{source}: {result.bars:,} bars so far")
        writer.finish(pl.concat(rejected))
    result.failures += writer.failures
    return result


def _coalesce_frames(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Concatenate small frames, unless two chunks of a series overlap or differ in price level.

    Such chunks are yielded separately, so that the later is compared with the earlier.
    """
    pending: list[pl.DataFrame] = []
    spans: dict[tuple[str, str], tuple[datetime, datetime]] = {}
    last_closes: dict[tuple[str, str], float] = {}

    def flush_pending() -> Iterator[pl.DataFrame]:
        if pending:
            yield sort_runs(pl.concat(pending), SYMBOL_TIMEFRAME) if pending[1:] else pending[0]
        pending.clear()
        spans.clear()

    def has_conflict(
        key: tuple[str, str],
        first: datetime,
        last: datetime,
        close: float,
        _: float,
        row_count: int,
    ) -> bool:
        overlaps = first <= spans[key][1] and spans[key][0] <= last
        return overlaps or may_jump(last_closes[key], close, row_count)

    for bars in filter(len, frames):
        if not pending and len(bars) >= _MIN_BATCH_ROWS:
            yield bars
            continue
        columns = "first_ts", "last_ts", "first_close", "last_close", "rows"
        extents = {
            row[:2]: row[2:] for row in get_extents(bars).select(*SYMBOL_TIMEFRAME, *columns).rows()
        }
        if any(has_conflict(key, *extents[key]) for key in extents.keys() & spans):
            yield from flush_pending()
        for key, (first, last, _, last_close, _) in extents.items():
            bounds = (first, last, *spans.get(key, ()))
            spans[key], last_closes[key] = (min(bounds), max(bounds)), last_close
        pending.append(bars)
        if sum(map(len, pending)) >= _MIN_BATCH_ROWS:
            yield from flush_pending()
    yield from flush_pending()
