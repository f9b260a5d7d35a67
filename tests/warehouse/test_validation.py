from math import inf, nan

import polars as pl
import pytest

from tests.warehouse.bars import make_rows
from warehouse.errors import WarehouseError
from warehouse.ingestion.validation import check_bars, validate_bars

INVALID_CELLS = [
    ("symbol", "aaa", "symbol is not"),
    ("symbol", "../X", "symbol is not"),
    ("symbol", "<SCRIPT>", "symbol is not"),
    ("symbol", "A';--", "symbol is not"),
    ("symbol", None, "symbol is not"),
    ("timeframe", "daily", "timeframe is unknown"),
    ("ts", None, "date is missing"),
    ("close", None, "close is missing"),
    ("close", nan, "not a finite number"),
    ("high", inf, "not a finite number"),
    ("low", -1, "at or below 0"),
    ("high", 1, "high is below low"),
    ("open", 99, "open is outside"),
    ("close", 1, "close is outside"),
    ("volume", -1, "volume is negative"),
    ("adj_factor", 0, "adj_factor is not"),
]


def set_second_row(bars, column, value):
    cell = pl.when(pl.int_range(pl.len()) == 1).then(pl.lit(value)).otherwise(column)
    return bars.with_columns(cell.cast(bars[column].dtype).alias(column))


def make_stored_bars(closes, **columns):
    bars = validate_bars(make_rows(closes, adj_factor=1.0, **columns), origin="test").bars
    return bars.with_columns(source=pl.lit("files"))


@pytest.mark.parametrize(("column", "value", "reason"), INVALID_CELLS)
def test_each_rule_rejects_its_row_and_fails_the_stored_bars_check(column, value, reason):
    bars = set_second_row(make_stored_bars([10, 11, 12]), column, value)
    batch = validate_bars(bars, origin="a service")
    assert batch.bars["close"].to_list() == [10, 12]
    assert reason in batch.rejected["reason"].item()
    assert batch.rejected["file"].item() == "a service"
    with pytest.raises(WarehouseError, match=f"on 2020-01-02 .*{reason}"):
        check_bars(bars)


@pytest.mark.parametrize("symbol", ["NAN", "BRK-B", "005930", "600030.SH", "^GSPC", "ES=F", "삼성"])
def test_real_symbols_pass(symbol):
    assert (
        validate_bars(make_rows([1], symbol=symbol), origin="test").bars["symbol"].item() == symbol
    )


def test_the_last_valid_row_of_a_repeated_time_is_kept():
    batch = validate_bars(
        pl.concat([make_rows([10]), make_rows([11]), make_rows([-1])]), origin="test"
    )
    assert batch.bars["close"].to_list() == [11]
    assert batch.rejected.height == 2


def test_stored_bars_may_not_repeat_or_change_type():
    bars = make_stored_bars([10, 11])
    check_bars(bars)
    with pytest.raises(WarehouseError, match="repeated"):
        check_bars(pl.concat([bars, bars[-1]]))
    with pytest.raises(WarehouseError, match="close"):
        check_bars(bars.cast({"close": pl.String}))


@pytest.mark.parametrize("market", ["us", "futures"])
@pytest.mark.parametrize("column", ["open", "high", "low"])
def test_a_zero_beside_a_good_close_is_a_missing_price(market, column):
    bars = validate_bars(
        set_second_row(make_rows([10, 11, 12], market=market), column, 0), origin="test"
    ).bars
    assert bars[column].is_null().to_list() == [False, True, False]


def test_a_future_that_crosses_zero_keeps_a_zero_within_its_range():
    prices = {"open": [0.0, 0.0], "high": [1.0, 9.0], "low": [-2.0, 7.0]}
    bars = validate_bars(make_rows([-1, 8], market="futures", **prices), origin="test").bars
    assert bars["open"].to_list() == [0, None]


def test_only_futures_may_have_negative_prices():
    bars = make_rows([-3, 0, 2]).drop("open", "high", "low")
    assert (
        validate_bars(bars.with_columns(market=pl.lit("futures")), origin="test").bars.height == 3
    )
    assert validate_bars(bars, origin="test").bars.height == 1
