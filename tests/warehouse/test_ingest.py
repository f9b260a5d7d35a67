from itertools import permutations

import polars as pl
import pytest

from tests.warehouse.bars import (
    get_date,
    get_midnight,
    ingest_rows,
    make_rows,
    mark_features_done,
    read_adjusted_closes,
    read_stored,
)
from warehouse.errors import WarehouseError
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.usefixtures("empty_catalogs")

CLOSES = [20.0 + number % 7 for number in range(30)]


def test_the_same_rows_from_another_file_write_nothing(home):
    bars = make_rows([10, -1, 12])
    first = ingest_rows(home, bars)
    manifest = Snapshot(home).manifest
    second = ingest_batches(home, "files", [validate_bars(bars, origin="a copy")])
    assert (first.bars, first.changed_bars, first.quarantined) == (2, 2, 1)
    assert (second.bars, second.changed_bars, second.quarantined) == (2, 0, 1)
    assert Snapshot(home).manifest == manifest


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [0, 1])
def test_chunks_in_any_order_give_the_same_factors(home, overlap):
    closes, references = [20, 21, 10.4, 11, 10, 9.9], [19, 20, 10.5, 10.4, 10.7, 10]
    all_rows = make_rows(closes, prev_close=references)
    ingest_rows(home, all_rows)
    assert read_stored(home)["adj_factor"].to_list() == pytest.approx(
        [1, 1, 2, 2, 22 / 10.7, 22 / 10.7]
    )
    for number, starts in enumerate(permutations([0, 2, 4])):
        for start in starts:
            ingest_rows(home, all_rows[start : start + 2 + overlap], source=f"order{number}")
        for table in ("bars", "series"):
            chunks = read_stored(home, table, f"order{number}")
            assert chunks.drop("source").equals(read_stored(home, table).drop("source"))


@pytest.mark.parametrize("lengths", [(20, 3), (3, 20), (3, 20, 3), (20, 20)], ids=str)
def test_the_later_batch_wins_whether_or_not_it_fills_a_batch(home, monkeypatch, lengths):
    monkeypatch.setattr("warehouse.ingestion.ingest._MIN_BATCH_ROWS", 10)
    ingest_rows(
        home,
        *(
            make_rows(CLOSES[:n], volume=float(batch_index))
            for batch_index, n in enumerate(lengths)
        ),
    )
    latest = [
        max(batch_index for batch_index, n in enumerate(lengths) if bar < n) for bar in range(20)
    ]
    assert read_stored(home)["volume"].to_list() == latest
    assert read_stored(home, "series").select("rows", "last_date").rows() == [(20, get_date(19))]


def test_an_append_writes_only_the_new_bars(home):
    ingest_rows(home, make_rows(CLOSES), make_rows(CLOSES, symbol="BBB"))
    mark_features_done(home)
    before = Snapshot(home).list_files("bars")
    result = ingest_rows(
        home, make_rows([*CLOSES[27:], 30], start=27), make_rows([5], symbol="CCC")
    )
    *kept, added = Snapshot(home).list_files("bars")
    assert (kept, added.rows, result.changed_bars) == (before, 2, 2)
    assert read_stored(home, "series").select(
        "rows", "last_date", "features_stale_from"
    ).rows() == [
        (31, get_date(30), get_midnight(30)),
        (30, get_date(29), None),
        (1, get_date(0), get_midnight(0)),
    ]


@pytest.mark.parametrize(("start", "end"), [(10, 11), (10, 12), (9, 11), (10, 30), (0, 30)])
def test_one_corrected_bar_changes_nothing_else(home, start, end):
    ingest_rows(home, make_rows(CLOSES))
    mark_features_done(home)
    corrected = [*CLOSES[:10], 30, *CLOSES[11:]]
    assert ingest_rows(home, make_rows(corrected)[start:end]).changed_bars == 1
    assert read_adjusted_closes(home) == corrected
    assert read_stored(home, "series").select("rows", "features_stale_from").row(0) == (
        30,
        get_midnight(10),
    )


@pytest.mark.parametrize("ratio", [0.5, 0.98, 10])
@pytest.mark.parametrize(
    ("old", "new"),
    [((0, 20), (15, 30)), ((0, 20), (19, 30)), ((10, 30), (0, 15)), ((0, 30), (9, 14))],
)
def test_a_shifted_download_leaves_no_jump_and_loses_no_rows(home, ratio, old, new):
    shifted = [close * ratio for close in CLOSES]
    ingest_rows(home, make_rows(CLOSES)[slice(*old)], make_rows(shifted)[slice(*new)])
    assert read_adjusted_closes(home) == pytest.approx(shifted)
    delivered = [shifted[n] if n in range(*new) else CLOSES[n] for n in range(30)]
    assert read_stored(home)["close"].to_list() == delivered
    assert ingest_rows(home, make_rows(shifted)[slice(*new)]).changed_bars == 0


def test_the_older_download_again_and_then_a_new_bar_stay_continuous(home):
    halved = make_rows([close / 2 for close in CLOSES])
    for chunk in (make_rows(CLOSES)[:20], halved[15:29], make_rows(CLOSES)[:20], halved[29:]):
        ingest_rows(home, chunk)
    assert read_adjusted_closes(home) == pytest.approx(CLOSES)


def test_shifted_factors_continue_on_the_stored_scale(home):
    ingest_rows(home, make_rows(CLOSES, adj_factor=1.0)[:20])
    ingest_rows(home, make_rows(CLOSES, adj_factor=[0.9] * 25 + [1.0] * 5)[18:])
    assert read_stored(home)["adj_factor"].to_list() == pytest.approx([1] * 25 + [1 / 0.9] * 5)


def test_shifted_downloads_with_a_previous_close_leave_no_jump(home):
    def make_download(ratio):
        return make_rows(
            [c * ratio for c in CLOSES], prev_close=[c * ratio for c in [20, *CLOSES[:-1]]]
        )

    ingest_rows(home, make_download(1)[5:])
    ingest_rows(home, make_download(0.9)[10:20])
    ingest_rows(home, make_download(1)[:5])
    assert read_adjusted_closes(home) == pytest.approx([close * 0.9 for close in CLOSES])


@pytest.mark.parametrize(
    ("closes", "references", "last_factor"),
    [
        ([20.00, 20.1], [20, 19.99], 20 / 19.99),  # a dividend of one cent
        ([147.9831, 149.6], [147, 147.9113], 1),  # rounding in adjusted prices
        ([2, 20], [2, 20], 0.1),  # ten shares become one
        ([20, -1, 18], [20, 20, 19], 1),  # the bar between was rejected
        ([20, 22], [20, 21], 1),  # the bar between is missing
    ],
)
def test_a_previous_close_gives_a_factor_only_for_a_corporate_action(
    home, closes, references, last_factor
):
    ingest_rows(home, make_rows(closes, prev_close=references))
    assert read_stored(home)["adj_factor"][-1] == pytest.approx(last_factor)


def test_a_market_changes_only_when_one_is_given(home):
    markets = []
    for labels in ({}, {"market": "futures"}, {}, {"market": "kr"}):
        ingest_rows(home, make_rows([1, 2], **labels))
        markets.append(read_stored(home, "series")["market"].item())
    assert markets == ["us", "futures", "futures", "kr"]


def test_a_series_with_negative_prices_cannot_move_to_a_stock_market(home):
    ingest_rows(home, make_rows([-1], market="futures").drop("open", "high", "low"))
    with pytest.raises(WarehouseError, match="at or below 0"):
        ingest_rows(home, make_rows([1], start=1, market="us"))
    assert read_stored(home).height == 1


def test_intraday_bars_extend_a_day_that_is_partly_stored(home):
    hours = make_rows([1, 2, 3, 4], timeframe="1h").with_columns(
        date=get_date(0), ts=pl.lit(get_midnight(0)) + pl.duration(hours=pl.int_range(4))
    )
    assert [ingest_rows(home, hours[n : n + 1]).changed_bars for n in (1, 3, 0, 2, 2)] == [
        1
    ] * 4 + [0]
    assert read_adjusted_closes(home) == [1, 2, 3, 4]


@pytest.mark.parametrize("source", ["", "../x", "a'b", "x" * 65])
def test_a_source_name_is_validated(home, source):
    with pytest.raises(WarehouseError, match="not a valid source name"):
        ingest_rows(home, make_rows([1]), source=source)
