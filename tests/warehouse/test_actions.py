from dataclasses import replace
from datetime import date
from itertools import permutations

import polars as pl
import pytest

from markets.calendar import Calendar
from markets.definitions import MARKETS
from tests.warehouse.bars import ingest_rows, make_rows, read_adjusted_closes, read_stored
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions

pytestmark = pytest.mark.usefixtures("empty_catalogs")

HOLIDAY = date(2024, 3, 1)


@pytest.fixture(autouse=True)
def calendar(monkeypatch):
    def load_calendar(home, market):
        return Calendar(MARKETS[market].week_mask, holidays=(HOLIDAY,))

    monkeypatch.setattr("warehouse.ingestion.corporate_actions.load_calendar", load_calendar)


def make_bars(offsets, closes, references, symbol="600999.SH", market="cn", start=date(2024, 3, 4)):
    """Bars on the weekdays that are `offsets` after `start`."""
    dates = pl.select(pl.repeat(start, len(offsets)).dt.add_business_days(pl.Series(offsets)))
    days = dates.to_series()
    return make_rows(
        closes, symbol=symbol, market=market, prev_close=references, date=days, ts=days
    ).cast({"ts": pl.Datetime("us")})


@pytest.mark.parametrize(
    ("symbol", "market", "missing", "reference", "is_action"),
    [
        ("600999.SH", "cn", 0, 19.9, True),
        ("600999.SH", "cn", 1, 18.09, False),  # a day at the lower limit
        ("600999.SH", "cn", 1, 16.3, True),  # beyond it
        ("300999.SZ", "cn", 1, 16.3, False),  # within ChiNext's
        ("600999.SH", "cn", 3, 14.65, False),  # three days at the limit
        ("600999.SH", "cn", 30, 17.3, False),
        ("600999.SH", "cn", 30, 15.46, True),  # 3 bonus shares for 10
        ("600999.SH", "cn", 30, 9.9, True),  # 10 for 10, and cash
        ("600999.SH", "cn", 250, 9.9, False),  # a missing year
        ("600999.SH", "cn", 30, 31.0, False),
        ("005930", "kr", 3, 10.05, True),
        ("005930", "kr", 3, 100.5, True),
        ("AAA", "us", 1, 14.0, False),
        ("AAA", "us", 1, 4.9, True),
    ],
)
def test_a_step_across_missing_days_is_an_action_only_if_no_move_explains_it(
    home, symbol, market, missing, reference, is_action
):
    neighbour = make_bars([0, 2], [10, 9], [10, 9], symbol="000001.SZ")
    bars = make_bars([0, 1 + missing], [20.1, reference], [20, reference], symbol, market)
    ingest_rows(home, neighbour, bars)
    assert read_adjusted_closes(home) == pytest.approx(
        [10, 9, 20.1, 20.1 if is_action else reference]
    )


def test_a_holiday_and_a_weekend_are_not_missing_days(home):
    ingest_rows(home, make_bars([0, 2], [10, 9.8], [10, 9.8], start=date(2024, 2, 29)))
    assert read_adjusted_closes(home) == pytest.approx([10, 10])


@pytest.mark.slow
def test_chunks_in_any_order_find_the_dividend_after_a_missing_row(home):
    bars = make_bars([0, 1, 2, 3], [10.1, 9.1, 9.0, 9.0], [10, 10.1, 9.0, 9.0])
    for order_index, order in enumerate(permutations([0, 1, 2])):
        source = f"order{order_index}"
        for index in order:
            ingest_rows(home, bars[index : index + 1 + (index == 2)], source=source)
            if set(order[: order.index(index) + 1]) == {0, 2}:
                assert read_adjusted_closes(home, source) == [10.1, 9.0, 9.0]
        assert read_adjusted_closes(home, source) == pytest.approx([10.1, 9.1, 9.1, 9.1])


@pytest.mark.parametrize("evidence", ["halts", "authoritative"])
def test_a_dividend_in_a_known_suspension_survives_a_later_correction(home, evidence):
    bars = make_bars([0, 1, 4, 5], [10, 10, 9.8, 9.8], [10, 10, 9.8, 9.8])
    halts = make_bars([2, 3], [0, 0], None).head(2 if evidence == "halts" else 0)
    batch = replace(validate_bars(bars, origin="test"), halts=halts.select("symbol", "date"))
    ingest_batches(home, "files", [batch], authoritative=evidence == "authoritative")
    assert ingest_rows(home, bars[0].with_columns(volume=5.0)).changed_bars == 1
    assert read_adjusted_closes(home) == pytest.approx([10] * 4)


def test_a_halt_on_only_some_missing_days_does_not_imply_an_action(home):
    batch = validate_bars(make_bars([0, 3], [10, 9.8], [10, 9.8]), origin="test")
    halts = make_bars([1], [0], None).select("symbol", "date")
    ingest_batches(home, "files", [replace(batch, halts=halts)], authoritative=False)
    assert read_stored(home)["adj_factor"].to_list() == [1, 1]


@pytest.mark.parametrize(("offset", "expected"), [(5, 10), (10, 9.8)])
def test_weekly_bars_lack_a_row_only_if_they_skip_a_week(home, offset, expected):
    bars = make_bars([0, offset], [10, 9.8], [10, 9.8])
    ingest_rows(home, bars.with_columns(timeframe=pl.lit("1w")))
    assert read_adjusted_closes(home) == pytest.approx([10, expected])


def test_a_files_halted_rows_show_that_no_day_is_missing(home, tmp_path):
    (file := tmp_path / "600999.SH.csv").write_text(
        "date,open,high,low,close,pre_close,volume\n"
        "2024-03-04,10,10,10,10,10,100\n"
        "2024-03-05,0,0,0,0,10,0\n"
        "2024-03-06,9.8,9.8,9.8,9.8,9.8,100\n"
    )
    ingest_batches(home, "files", read_files([file], ImportOptions()), authoritative=False)
    assert read_adjusted_closes(home) == pytest.approx([10, 10])
