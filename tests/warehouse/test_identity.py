import numpy as np
import polars as pl
import pytest

from pipelines.data.stored_features import update_features
from tests.markets import generate_random_walk
from tests.warehouse.bars import get_date, ingest_rows, make_rows, read_stored
from warehouse.ingestion.identity import describe_mismatch
from warehouse.maintenance import quality

pytestmark = pytest.mark.usefixtures("empty_catalogs")

FIRST, SECOND = generate_random_walk(200, seed=1), generate_random_walk(200, seed=2)
INDEX = np.arange(200)


def is_rejected(old, new, start=0):
    old, new = make_rows(old, adj_factor=1.0), make_rows(new, start, adj_factor=1.0)
    return describe_mismatch(old, new, "us") is not None


@pytest.mark.parametrize(
    "restated",
    [
        FIRST / 4,
        np.where(INDEX < 120, FIRST / 2, FIRST),
        FIRST * 0.99 ** (10 - INDEX // 20),
        FIRST * 0.7 - 3 * (10 - INDEX // 20),
        FIRST - 150,
        FIRST.round(),
        (FIRST / 100).round(2),
        np.where(INDEX % 9 == 4, FIRST * 1.2, FIRST),
        np.where(INDEX % 9 == 4, FIRST * 1.2, FIRST) / 2,
        FIRST * (1 + np.random.default_rng(3).normal(0, 0.004, 200)),
    ],
    ids=[
        *("split", "split inside", "dividends", "subtracted dividends", "futures roll"),
        *("rounded", "rescaled and rounded", "corrected", "corrected and split", "other hour"),
    ],
)
@pytest.mark.parametrize("overlap", [200, 40])
def test_a_restatement_is_accepted(restated, overlap):
    assert not is_rejected(FIRST[:overlap], restated)


@pytest.mark.parametrize("overlap", [5, 10, 30, 200])
@pytest.mark.parametrize("correlation", [0, 0.6])
def test_other_instruments_are_rejected(overlap, correlation):
    others = [
        1.4 * FIRST**correlation * generate_random_walk(200, seed) ** (1 - correlation**2) ** 0.5
        for seed in range(10, 50)
    ]
    rejected = [is_rejected(FIRST[:overlap], other * 140 / other[0]) for other in others]
    assert np.mean(rejected) >= (1 if overlap >= 30 else 0.85)


@pytest.mark.parametrize(
    ("ratio", "gap", "count", "expected"),
    [
        (1.02, 0, 50, False),
        (0.4, 0, 50, False),  # a crash
        (0.101, 0, 50, False),  # a split
        (0.08, 0, 1, False),  # a day's bar is always stored
        (0.08, 400, 50, False),
        (0.08, 0, 50, True),
        (12, -150, 50, True),  # it ends where the stored bars start
    ],
)
def test_without_an_overlap_only_an_unexplained_jump_is_rejected(ratio, gap, count, expected):
    assert is_rejected([100] * 100, [100 * ratio] * count, 100 + gap) == expected


def test_a_short_overlap_with_other_prices_is_rejected():
    assert is_rejected([50, 51, 52, 53], [90, 80, 81, 82, 83, 84, 85], start=2)
    assert not is_rejected([50, 51, 5.2, 530], [52, 53, 54, 55, 56, 57, 58], start=2)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("start", "level"), [(0, 1.4), (200, 13), (-200, 13)])
def test_a_rejected_series_changes_nothing_and_the_others_are_stored(home, together, start, level):
    edge = FIRST[-1] / SECOND[0] if start >= 0 else FIRST[0] / SECOND[-1]
    other = pl.concat([make_rows(SECOND * edge * level, start), make_rows(SECOND, symbol="BBB")])
    if not together:
        ingest_rows(home, make_rows(FIRST))
    (failure,) = ingest_rows(home, *[make_rows(FIRST)] * together, other).failures
    assert failure.startswith("AAA 1d was refused")
    assert "--replace" in failure
    assert read_stored(home)["close"].to_list() == [*FIRST, *SECOND]


def test_an_authoritative_source_is_not_rejected(home):
    assert not ingest_rows(home, make_rows(FIRST), make_rows(SECOND), authoritative=True).failures
    assert read_stored(home)["close"].to_list() == list(SECOND)


def test_replacing_a_series_equals_importing_it_into_an_empty_source(home):
    labels = {"market": "crypto"}
    neighbour = make_rows(FIRST, symbol="BBB", special_treatment=True, **labels)
    chunks = [make_rows(SECOND[n : n + 60], 300 + n, **labels) for n in (0, 50)]
    ingest_rows(home, make_rows([*FIRST, -1], special_treatment=True, **labels), neighbour)
    for step in (quality.update_coverage, update_features):
        step(home)
    assert not ingest_rows(home, *chunks, replace=True).failures
    ingest_rows(home, *chunks, neighbour, source="expected")
    for step in (quality.update_coverage, update_features):
        step(home)
    assert read_stored(home)["date"].min() == get_date(0)
    table_names = "bars series features feature_state coverage special_treatment quarantine"
    for table in table_names.split():
        actual, expected = (read_stored(home, table, name) for name in ("files", "expected"))
        assert actual.drop("source").equals(expected.drop("source")), table
