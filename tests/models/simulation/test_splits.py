from datetime import date, timedelta

import polars as pl
import pytest

from models.errors import ExperimentError
from models.simulation.splits import Fold, SplitConfig
from tests.markets import generate_random_walk, make_bars, make_weekdays

BARS = make_bars(generate_random_walk(1000))
DAYS = BARS["date"]
END = DAYS[-1] + timedelta(days=1)


def test_by_default_the_last_30_percent_test_and_a_fifth_of_the_rest_validates():
    assert SplitConfig().compute_folds(BARS) == [Fold(0, DAYS[60], DAYS[60 + 512], DAYS[700], END)]


def test_the_default_counts_all_dates_however_short_some_series_are():
    early, late = BARS[:400], make_bars(generate_random_walk(600), symbol="LATE", start=DAYS[400])
    short = make_bars(generate_random_walk(200), symbol="SHORT", start=DAYS[800])
    assert SplitConfig().compute_folds(pl.concat([early, late, short]))[0].test_start == DAYS[700]


def test_train_bars_count_from_the_end_of_the_warmup():
    config = SplitConfig(warmup=100, train_bars=300, validation=0.1)
    assert config.compute_folds(BARS) == [Fold(0, DAYS[100], DAYS[370], DAYS[400], END)]


def test_explicit_dates_are_used_and_test_end_is_inclusive():
    config = SplitConfig(
        train_start=DAYS[200], test_start=DAYS[600], test_end=DAYS[800], validation=0
    )
    after = DAYS[800] + timedelta(days=1)
    assert config.compute_folds(BARS) == [Fold(0, DAYS[200], DAYS[600], DAYS[600], after)]


@pytest.mark.parametrize(
    ("window", "starts"),
    [
        (None, [DAYS[60]] * 4),
        ("1y", [date(2011, 2, 1), date(2011, 8, 1), date(2012, 2, 1), date(2012, 8, 1)]),
    ],
)
def test_walk_forward_folds_partition_the_test(window, starts):
    config = SplitConfig(test_start=date(2012, 2, 1), retrain_every="6mo", train_window=window)
    folds = config.compute_folds(BARS)
    tests = [date(year, month, 1) for year in (2012, 2013) for month in (2, 8)]
    assert [fold.train_start for fold in folds] == starts
    assert [fold.get_dates("test") for fold in folds] == list(
        zip(tests, [*tests[1:], END], strict=True)
    )
    assert all(fold.train_start < fold.validation_start < fold.test_start for fold in folds)


@pytest.mark.parametrize(
    "settings", [{"test_start": date(2030, 1, 1)}, {"test_start": DAYS[-1]}, {"train_bars": 940}]
)
def test_too_little_history_raises_an_error(settings):
    with pytest.raises(ExperimentError, match="too little history"):
        SplitConfig(**settings).compute_folds(BARS)


def test_train_bars_needs_dates_that_the_symbols_share():
    later = make_bars(generate_random_walk(300), symbol="LATER", start=date(2020, 1, 6))
    with pytest.raises(ExperimentError, match="test_start"):
        SplitConfig(train_bars=100).compute_folds(pl.concat([BARS, later]))


def test_validation_leaves_training_dates_for_a_short_pool():
    days = make_weekdays(3000)
    rows = pl.concat(
        make_bars(generate_random_walk(3000 - first), symbol=symbol, start=days[first])
        for symbol, first in (("LONG", 0), ("SHORT", 2000), ("TINY", 2450))
    )
    config = SplitConfig(test_start=days[2500], warmup=0)
    assert config.compute_folds(rows)[0].validation_start == days[2000]
    (fold,) = config.compute_folds(rows, [["LONG"], ["SHORT"], ["TINY"]])
    assert (fold.train_start, fold.validation_start) == (days[0], days[2400])
