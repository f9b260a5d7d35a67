from datetime import datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from features.compute import compute_features
from features.standard import STANDARD_FEATURES
from pipelines.data.stored_features import update_features
from tests.markets import generate_random_walk
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

BAR_DURATIONS = {"1d": timedelta(days=1), "4h": timedelta(hours=4)}
ORDER = ["symbol", "timeframe", "ts"]

# A series, the overlap with its stored bars, the bar count, and whether to update features.
batches = st.tuples(
    st.sampled_from([("A", "1d"), ("A", "4h"), ("B", "1d")]),
    st.sampled_from([0, 0, 0, 1, 30, 900]),
    st.sampled_from([1, 2, 400]),
    st.booleans(),
)


def store_bars(home, symbol, timeframe, start, count, seed):
    times = [
        datetime(2010, 1, 1) + BAR_DURATIONS[timeframe] * n for n in range(start, start + count)
    ]
    close = generate_random_walk(count, seed)
    rows = pl.DataFrame({"ts": times, "date": times, "open": close * 1.01, "close": close})
    labelled = rows.with_columns(symbol=pl.lit(symbol), timeframe=pl.lit(timeframe))
    ingest_batches(home, "files", [validate_bars(labelled, origin="test")])


@pytest.mark.slow
@settings(max_examples=8)
@given(st.lists(batches, min_size=4, max_size=8))
def test_incremental_features_equal_a_full_computation_for_any_batches(tmp_path_factory, steps):
    home, ends = Home(tmp_path_factory.mktemp("home")), {}
    for seed, (series, overlap, count, should_update) in enumerate(steps):
        end = ends.get(series, 0)
        store_bars(home, *series, end - overlap, count, seed)
        ends[series] = max(end, end - overlap + count)
        if should_update:
            update_features(home)
    update_features(home)
    stored = Snapshot(home).read("features").sort(ORDER)
    expected = compute_features(Snapshot(home).read("bars").sort(ORDER), STANDARD_FEATURES)
    assert_frame_equal(stored, expected.select(stored.columns), check_exact=True)
