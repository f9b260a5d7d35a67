from datetime import date, datetime

import polars as pl
import pytest

from markets.definitions import find_market
from tests.markets import make_bars, make_market
from tests.models.helpers import ALL, HOLD, list_fills, replay_orders

LIMIT_UP, LIMIT_DOWN = "price is at the upper limit", "price is at the lower limit"


def make_stock_market(close, symbol="600000.SH", start="2021-03-01", settings=None, **columns):
    market_name = "kr" if symbol.endswith(".KS") else find_market(symbol) or "cn"
    series = make_bars(
        close, symbol=symbol, market=market_name, start=date.fromisoformat(start), **columns
    )
    return make_market(series, **{"kind": "cash", "fees": None, "capital": 1e7} | (settings or {}))


def get_last_reason(market, *orders):
    return list_fills(market, *orders)["reason"][-1]


@pytest.mark.parametrize(("opens", "closes", "reason"), [(10.2, 11, None), (11, 10.5, LIMIT_UP)])
def test_the_limit_applies_only_to_the_fill_price(opens, closes, reason):
    market = make_stock_market(
        [10, 10, closes], open=[10, 10, opens], settings={"fill": "next-open"}
    )
    assert get_last_reason(market, HOLD, 1) == reason
    assert replay_orders(market, 1, -1)["shares"].tolist() == [100, 0]


@pytest.mark.parametrize(
    ("symbol", "day", "is_special", "limit"),
    [
        ("600000.SH", "2021-03-01", False, 0.1),
        ("688001.SH", "2021-03-01", False, 0.2),
        ("300001.SZ", "2020-08-19", False, 0.1),
        ("300001.SZ", "2020-08-21", False, 0.2),
        ("300001.SZ", "2021-03-01", True, 0.2),
        ("302132.SZ", "2025-03-03", False, 0.2),
        ("510300.SH", "2021-03-01", True, 0.1),
        ("588000.SH", "2021-03-01", False, 0.2),
        ("830001.BJ", "2022-03-01", False, 0.3),
        ("920001.BJ", "2025-03-03", False, 0.3),
        ("600000.SH", "2026-07-02", True, 0.05),
        ("600000.SH", "2026-07-03", True, 0.1),
        ("005930.KS", "2015-06-11", False, 0.15),
        ("005930.KS", "2015-06-12", False, 0.3),
    ],
)
def test_the_price_limit_depends_on_the_board_and_the_fill_date(symbol, day, is_special, limit):
    def get_reason(move, *orders):
        settings = {"special_treatment": [symbol] * is_special}
        return get_last_reason(
            make_stock_market([100, 100 + 100 * move, 100], symbol, day, settings), *orders
        )

    assert get_reason(limit, HOLD, 1) == LIMIT_UP
    assert get_reason(-limit, 1, -1) == LIMIT_DOWN
    assert get_reason(limit - 0.01, HOLD, 1) is get_reason(0.01 - limit, 1, -1) is None
    assert get_reason(limit, 1, -1) is get_reason(-limit, HOLD, 1) is None


@pytest.mark.parametrize(
    ("previous_close", "close", "high", "reason"),
    [
        (10.05, 11.06, 11.06, LIMIT_UP),  # 11.055 rounds up
        (10.05, 11.05, 11.05, None),
        (3.14, 3.45, 3.45, LIMIT_UP),  # only 9.87%
        (7.1234, 7.1234 * 1.099, 7.1234 * 1.099, LIMIT_UP),  # adjusted, so off the tick
        (7.1234, 7.1234 * 1.099, 7.1234 * 1.1, None),
        (7.1234, 7.1234 * 1.098, 7.1234 * 1.098, None),
    ],
)
def test_limits_on_exact_and_on_adjusted_prices(previous_close, close, high, reason):
    market = make_stock_market([previous_close, close, close], high=[previous_close, high, close])
    assert get_last_reason(market, HOLD, 1) == reason


def test_an_st_period_narrows_the_limit_on_its_own_dates_only():
    market = make_stock_market(
        [100, 105, 100, 105, 100], special_treatment=[False, False, True, True, False]
    )
    assert list_fills(market, HOLD, 1, HOLD, 1)["reason"].to_list() == [None, LIMIT_UP]


def test_a_funds_limit_is_rounded_to_its_own_tick():
    assert get_last_reason(make_stock_market([1.234, 1.357, 1], "510300.SH"), HOLD, 1) == LIMIT_UP
    assert get_last_reason(make_stock_market([1.234, 1.356, 1], "510300.SH"), HOLD, 1) is None


def test_a_korean_fund_is_identified_by_its_asset_class_and_pays_no_tax():
    rows = make_bars([100] * 3, symbol="069500", market="kr").with_columns(
        asset_class=pl.lit("ETFs")
    )
    assert replay_orders(make_market(rows, kind="cash", fees=None), 100, -100)[
        "fee"
    ] == pytest.approx([1.5] * 2)


def test_the_limit_counts_from_the_ex_rights_close():
    assert (
        get_last_reason(make_stock_market([20, 11, 11], adj_factor=[1, 2, 2]), HOLD, 1) == LIMIT_UP
    )


def test_a_small_order_pays_the_minimum_commission():
    assert replay_orders(make_stock_market([10, 10], start="2014-03-03"), 1)["fee"] == [5]


@pytest.mark.parametrize(
    ("symbol", "day", "buy_fee", "sell_fee"),
    [
        ("600000.SH", "2007-05-29", 25 + 100, 25 + 100),
        ("600000.SH", "2007-05-30", 25 + 300, 25 + 300),
        ("600000.SH", "2008-04-24", 25 + 100, 25 + 100),
        ("600000.SH", "2008-09-19", 25, 25 + 100),
        ("600000.SH", "2015-08-03", 25 + 2, 25 + 2 + 100),
        ("600000.SH", "2023-08-25", 25 + 1, 25 + 1 + 100),
        ("600000.SH", "2023-08-28", 25 + 1, 25 + 1 + 50),
        ("510300.SH", "2022-07-12", 25, 25),
        ("159915.SZ", "2007-05-30", 25, 25),
        ("0700.HK", "2021-08-02", 30 + 8.5 + 130, 30 + 8.5 + 130),
        ("7203.T", "2021-08-02", 20, 20),
        ("VOD.L", "2021-08-02", 20 + 500, 20),
        ("BTC-USD", "2021-08-02", 100, 100),
        ("005930.KS", "2019-05-31", 15, 15 + 300),
        ("005930.KS", "2019-06-03", 15, 15 + 250),
        ("005930.KS", "2022-12-29", 15, 15 + 230),
        ("005930.KS", "2023-01-02", 15, 15 + 200),
        ("005930.KS", "2024-01-02", 15, 15 + 180),
        ("005930.KS", "2025-01-02", 15, 15 + 150),
        ("005930.KS", "2026-01-02", 15, 15 + 200),
    ],
)
@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_fees_on_100_000_are_those_of_the_day_of_the_fill(symbol, day, buy_fee, sell_fee, fill):
    days = [date(2006, 1, 4), date(2006, 1, 5), date.fromisoformat(day), date(2030, 1, 2)]
    market = make_stock_market([100] * 4, symbol, date=days, settings={"fill": fill})
    lots, holds = 1000 // market.ledger.execution_data["lot"][0], [HOLD] * (fill == "close")
    assert replay_orders(market, HOLD, *holds, lots)["fee"][-1] == pytest.approx(buy_fee)
    assert replay_orders(market, lots, *holds, -lots)["fee"][-1] == pytest.approx(sell_fee)


@pytest.mark.parametrize(
    ("symbol", "capital", "shares"),
    [
        ("600000.SH", 2600, 200),
        ("600000.SH", 1004, 0),
        ("688001.SH", 2600, 259),
        ("688001.SH", 1900, 0),
        ("830001.BJ", 1600, 159),
    ],
)
def test_an_order_shrinks_to_the_lots_that_cash_allows(symbol, capital, shares):
    assert replay_orders(make_stock_market([10, 10], symbol, settings={"capital": capital}), 10)[
        "shares"
    ] == [shares]


def test_only_yesterdays_shares_can_be_sold_on_intraday_bars():
    times = [datetime(2021, 3, day, hour) for day in (1, 2) for hour in (2, 3, 5, 6)]
    hours = make_bars([10] * 8, market="cn", symbol="600000.SH", date=[t.date() for t in times])
    market = make_market(hours.with_columns(ts=pl.Series(times)), kind="cash")
    orders = (1, -1, HOLD, HOLD, 2, -ALL, -ALL)
    assert replay_orders(market, *orders)["shares"].tolist() == [100, 100, 100, 100, 300, 200, 200]
    assert list_fills(market, *orders)["reason"].drop_nulls().str.contains(r"T\+1").sum() == 2


@pytest.mark.parametrize("symbol", ["600000.SH", "005930.KS"])
def test_a_short_target_is_flat_where_shorting_is_banned(symbol):
    market = make_stock_market([10] * 3, symbol, settings={"kind": "equity"})
    assert replay_orders(market, 1, -1)["shares"][-1] == 0
    assert market.orders.tolist() == [0, 1]
