import numpy as np
import polars as pl
import pytest

from tests.markets import generate_random_walk
from tests.warehouse.bars import (
    get_midnight,
    ingest_rows,
    make_rows,
    mark_features_done,
    read_adjusted_closes,
    read_stored,
)
from warehouse.ingestion.validation import PRICE_COLUMNS, check_bars
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.usefixtures("empty_catalogs")

CLOSES = generate_random_walk(30).round(2)
FULL_BARS = make_rows(CLOSES, open=CLOSES - 1, high=CLOSES + 2, low=CLOSES - 2)


def keep_closes(bars):
    return bars.drop("open", "high", "low", "volume")


def make_download(factors, count, noise=0.0, decimals=12):
    """Bars with an adjusted close that ends at the close, as Yahoo gives them."""
    closes, factors = CLOSES[:count], np.array(factors[:count]) / factors[count - 1]
    errors = np.random.default_rng(count).uniform(-noise, noise, count)
    return make_rows(closes, adj_factor=(closes * factors * (1 + errors)).round(decimals) / closes)


def test_closes_alone_change_no_stored_bar(home):
    references = [None, *CLOSES[:9], CLOSES[9] / 2, *CLOSES[10:-1]]
    ingest_rows(home, FULL_BARS.with_columns(prev_close=pl.Series(references, dtype=pl.Float64)))
    before = read_stored(home)
    assert ingest_rows(home, keep_closes(FULL_BARS)).changed_bars == 0
    assert read_stored(home).equals(before)


@pytest.mark.parametrize("index", [0, 12, 29])
@pytest.mark.parametrize("alone", [False, True])
def test_a_corrected_close_keeps_the_open_and_widens_the_range(home, index, alone):
    ingest_rows(home, FULL_BARS)
    closes = CLOSES.copy()
    closes[index] += 5
    corrected = keep_closes(make_rows(closes))
    assert ingest_rows(home, corrected[index] if alone else corrected).changed_bars == 1
    bar = read_stored(home).select(*PRICE_COLUMNS, "volume", "adj_factor").row(index)
    assert bar == (CLOSES[index] - 1, closes[index], CLOSES[index] - 2, closes[index], 100, 1)


def test_stored_prices_far_from_a_corrected_close_are_discarded(home):
    ingest_rows(home, make_rows([10, 10, 100, 10]))
    ingest_rows(home, keep_closes(make_rows([10, 10, 10, 10])))
    assert read_stored(home).select(*PRICE_COLUMNS, "volume").row(2) == (None, None, None, 10, 100)


@pytest.mark.parametrize("scales", [[0.5] * 30, [0.98] * 20 + [1] * 10, [0.25] * 29 + [1]])
def test_rescaled_closes_rescale_the_kept_prices(home, scales):
    ingest_rows(home, FULL_BARS)
    ingest_rows(home, keep_closes(make_rows(CLOSES * scales)))
    bars = read_stored(home)
    for name in PRICE_COLUMNS:
        assert bars[name].to_list() == pytest.approx(
            list(FULL_BARS[name] * pl.Series(np.array(scales)))
        )
    check_bars(bars.with_columns(market=pl.lit("us")))


@pytest.mark.parametrize("start", [0, 15, 19])
@pytest.mark.parametrize(("noise", "decimals"), [(0, 12), (5e-6, 6), (0, 2)])
def test_a_new_dividend_only_appends_bars(home, start, noise, decimals):
    factors = [1] * 8 + [1.013] * 17 + [1.031] * 5
    ingest_rows(home, make_download(factors, 20, noise, decimals))
    mark_features_done(home)
    before, data_files = read_stored(home), Snapshot(home).list_files("bars")
    assert ingest_rows(home, make_download(factors, 30, noise, decimals)[start:]).changed_bars == 10
    after = read_stored(home)
    assert after.head(20).equals(before)
    assert Snapshot(home).list_files("bars")[:-1] == data_files
    assert read_stored(home, "series")["features_stale_from"].item() == get_midnight(20)
    expected = [factor / 1.013 for factor in factors]
    assert after["adj_factor"].to_list() == pytest.approx(expected, rel=2e-5 + 10**-decimals / 50)


def test_bars_without_an_overlap_continue_on_the_kept_scale(home):
    factors = [1] * 15 + [1.02] * 15
    for start, end in ((0, 10), (0, 20), (20, 25), (25, 30)):
        ingest_rows(home, make_download(factors, end)[start:])
    assert read_adjusted_closes(home) == pytest.approx(list(CLOSES * factors))


@pytest.mark.parametrize("index", [1, 10, 15, 29])
def test_a_dividend_that_the_vendor_adds_to_stored_dates_is_stored(home, index):
    ingest_rows(home, make_download([1] * 30, 30))
    factors = [1] * index + [1.002] * (30 - index)
    ingest_rows(home, make_download(factors, 30))
    result = read_stored(home)["adj_factor"]
    assert list(result / result[0]) == pytest.approx(factors)


def test_one_corrected_factor_is_stored(home):
    ingest_rows(home, make_rows(CLOSES, adj_factor=1.0))
    ingest_rows(home, make_rows(CLOSES, adj_factor=0.9)[10])
    assert read_stored(home)["adj_factor"].to_list() == [1] * 10 + [0.9] + [1] * 19
