"""Small frames of bars for the tests of validation and merging."""

from datetime import date, datetime, time, timedelta

import polars as pl

from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.store import Snapshot, begin_transaction


def get_date(offset):
    return date(2020, 1, 1) + timedelta(days=offset)


def get_midnight(offset):
    return datetime.combine(get_date(offset), time())


def make_rows(closes, start=0, symbol="AAA", **columns):
    closes = pl.Series(closes, dtype=pl.Float64)
    offsets = range(start, start + len(closes))
    prices = {"open": closes, "high": closes * 1.25, "low": closes * 0.75, "close": closes}
    times = {"ts": [get_midnight(n) for n in offsets], "date": [get_date(n) for n in offsets]}
    labels = {"symbol": symbol, "timeframe": "1d", "volume": 100.0}
    return pl.DataFrame(times | prices | labels | columns, strict=False)


def ingest_rows(home, *frames, source="files", authoritative=False, replace=False):
    batches = [validate_bars(frame, origin="test") for frame in frames]
    return ingest_batches(home, source, batches, authoritative=authoritative, replace=replace)


def read_adjusted_closes(home, source="files"):
    bars = read_stored(home, source=source)
    return (bars["close"] * bars["adj_factor"]).to_list()


def mark_features_done(home):
    with begin_transaction(home) as transaction:
        series = transaction.read("series").with_columns(features_stale_from=None)
        transaction.replace("series", "files", series)


def read_stored(home, table="bars", source="files"):
    frame = Snapshot(home).read(table, source)
    return frame.sort(name for name in ("symbol", "ts", "line") if name in frame.columns)
