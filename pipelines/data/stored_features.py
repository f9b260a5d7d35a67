"""Keeps the `features` table in sync with `bars`, reading only the bars that lack features."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from features.standard import STANDARD_FEATURES, compute_standard_features
from features.validation.look_ahead import check_built_in_features
from features.validation.schema import check_schema
from warehouse.ingestion.validation import check_bars
from warehouse.progress import ProgressLogger
from warehouse.schema.market import SERIES_KEYS
from warehouse.storage.home import Home
from warehouse.storage.incremental import read_pending_bars, split_pending_series
from warehouse.storage.manifest import DataFile
from warehouse.storage.series import is_group_start
from warehouse.storage.store import (
    FILE_ROWS,
    Transaction,
    begin_transaction,
    use_in_memory_engine,
    write_data_file,
)

CONCURRENT_BATCHES = 4  # with fewer, a core idles while files are flushed to disk


def update_features(home: Home) -> int:
    """Compute the standard features of every stale series, in one transaction.

    If a schema or look-ahead check fails, nothing is stored.

    Returns:
        The number of series updated.
    """
    with begin_transaction(home) as transaction, use_in_memory_engine():
        series = transaction.read("series")
        stale = series.drop_nulls("features_stale_from")
        if stale.height:
            check_built_in_features(STANDARD_FEATURES)
        for (source,), source_series in stale.group_by("source"):
            _update_source(transaction, source, source_series)
            updated = series.filter(source=source).with_columns(features_stale_from=None)
            transaction.replace("series", source, updated)
    return stale.height


def _update_source(transaction: Transaction, source: str, stale: pl.DataFrame) -> None:
    """A series with only appended bars resumes from its state. Any other is recomputed."""
    stored = transaction.read("feature_state", source)
    states = [stored.join(stale, SERIES_KEYS, "anti")]
    resumed = (
        stored.join(stale, SERIES_KEYS)
        .filter(pl.col("features_stale_from") > pl.col("last_ts"))
        .select(*SERIES_KEYS, "state", since="features_stale_from", covered="rows")
    )
    stale = stale.join(resumed, SERIES_KEYS, "left")
    transaction.remove_series("features", source, stale.filter(pl.col("since").is_null()))

    batches, log_progress, small_batches = split_pending_series(stale), ProgressLogger(), []
    with ThreadPoolExecutor(CONCURRENT_BATCHES) as executor:
        for completed, (output, state) in enumerate(
            executor.map(partial(_compute_batch, transaction), batches), 1
        ):
            states.append(state)
            if isinstance(output, DataFile):
                transaction.add([output])
            else:
                small_batches.append(output)
            log_progress(f"Features of {source}: {completed / len(batches):.0%}")
    if small_batches:
        transaction.add([_write_features(transaction, pl.concat(small_batches, rechunk=True))])
    transaction.compact("features", source)
    transaction.replace("feature_state", source, pl.concat(states))


def _compute_batch(
    transaction: Transaction, series: pl.DataFrame
) -> tuple[DataFile | pl.DataFrame, pl.DataFrame]:
    """The new rows (a file, or a frame if too few for one) and each series' next state."""
    bars = read_pending_bars(transaction, series, "ts", labels=["market"])
    is_series_start = bars.select(is_group_start("series")).to_series()
    features, states = compute_standard_features(bars, is_series_start, series["state"].to_list())
    last_ts = bars["ts"].filter(is_series_start.shift(-1, fill_value=True))
    state = series.select(*SERIES_KEYS, "rows", last_ts=last_ts, state=pl.Series(states))
    rows = bars.hstack(features)
    return _write_features(transaction, rows) if rows.height > FILE_ROWS // 20 else rows, state


def _write_features(transaction: Transaction, rows: pl.DataFrame) -> DataFile:
    check_bars(rows)
    check_schema(rows, STANDARD_FEATURES)
    return write_data_file(transaction.home, "features", rows["source"][0], rows, cached=False)
