from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from models.evaluation.backtest import Backtest
from models.simulation.account import Fees
from models.simulation.splits import SplitConfig
from models.strategies.base import AgentStrategy, RuleStrategy
from models.strategies.baselines import BASELINES, Baseline
from tests.markets import (
    WEEKDAYS_A_YEAR,
    generate_random_walk,
    make_bars,
    make_candles,
    make_market,
    make_weekdays,
)
from tests.models.helpers import make_config, make_fold, replay_orders, run_backtest

BUY_AND_HOLD = RuleStrategy(BASELINES["buy-and-hold"])
MOMENTUM = RuleStrategy(Baseline(pl.col("ret_1d").sign()))
SINGLE_FOLD = SplitConfig(test_start=date(2010, 9, 1))
WALK_FORWARD = SplitConfig(test_start=date(2010, 9, 1), retrain_every="3mo")


def get_test_metrics(tables, symbol=None):
    rows = tables["metrics"].filter(pl.col("symbol").eq_missing(symbol), pl.col("fold").is_null())
    return rows.row(by_predicate=pl.col("split") == "test", named=True)


def make_two_stocks(**settings):
    other = make_candles(
        generate_random_walk(330, seed=1), symbol="BBB", start=make_weekdays(71)[-1]
    )
    return make_market(
        make_candles(generate_random_walk(400)), other, fees=Fees(commission_bp=10), **settings
    )


def test_portfolio_metrics_come_from_the_combined_curve():
    rising, falling = np.linspace(100, 150, 263), np.linspace(100, 70, 263)
    pair = make_market(make_bars(rising), make_bars(falling, symbol="BBB"))
    metrics = get_test_metrics(run_backtest(pair, BUY_AND_HOLD, [make_fold(pair, 0, 0)]))
    assert metrics["total_return"] == pytest.approx(0.1)
    assert metrics["compound_annual_return"] == pytest.approx(1.1 ** (365.25 / 366) - 1)
    assert metrics["max_drawdown"] == 0


def test_a_late_listing_and_a_collapse_both_count():
    late = make_bars(np.linspace(10, 15, 100), symbol="LATE", start=make_weekdays(101)[-1])
    stocks = make_market(
        make_bars([10] * 200), make_bars(np.linspace(10, 1, 50), symbol="GONE"), late
    )
    tables = run_backtest(stocks, BUY_AND_HOLD, [make_fold(stocks, 0, 0)])
    returns = [get_test_metrics(tables, s)["total_return"] for s in ("GONE", "LATE", None)]
    assert returns == pytest.approx([-0.9, 0.5, -0.4 / 3])
    assert tables["portfolio"]["equity"].gather([49, 100]).to_list() == pytest.approx([0.7, 0.7])


@pytest.mark.parametrize(("capital", "stated_capital"), [(None, 1000), (50, 50)])
def test_a_shares_account_states_returns_on_a_capital_known_at_the_start(capital, stated_capital):
    account = {"kind": "shares", "actions": ["hold", 1, "sell-all"], "capital": capital}
    stock = make_market(make_bars([10, 20, 30, 25, 50]), **account)
    scripted = RuleStrategy(Baseline(pl.lit(pl.Series([1, 1, -2, 1, 0])), lots=1))
    metrics = get_test_metrics(run_backtest(stock, scripted, [make_fold(stock, 0, 0)]))
    expected = {
        "profit": 55,
        "realised_profit": 30,
        "total_return": 55 / stated_capital,
        "trades": 4,
    }
    expected |= {
        "time_in_market": 0.75,
        "turnover": 115 / stated_capital * 261.18 / 4,
        "costs_paid": 0,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_opening_bar_has_no_return():
    stock = make_market(make_bars(100 * np.cumprod(np.r_[1, 1 + np.tile([0.02, -0.01], 10)])))
    tables = run_backtest(stock, BUY_AND_HOLD, [make_fold(stock, 0, 0)])
    for rows in ("metrics", "cost_sweep", "class_metrics"):
        assert tables[rows]["annual_return"][0] == pytest.approx(0.005 * 261.18, rel=1e-4)


def test_each_instrument_is_annualised_by_the_time_that_its_own_bars_span():
    days = pl.date_range(date(2012, 1, 1), date(2016, 1, 1), eager=True)
    calendars = {"COIN": days, "STOCK": days.filter(days.dt.weekday() < 6), "SLOW": days[::91]}
    series = (
        make_bars(
            1.1 ** ((dates - dates[0]).dt.total_days() / 365.25),
            symbol=symbol,
            date=dates,
            market=name,
        )
        for (symbol, dates), name in zip(calendars.items(), ("crypto", "us", "us"), strict=True)
    )
    mixed = make_market(*series)
    tables = run_backtest(mixed, BUY_AND_HOLD, [make_fold(mixed, 0, 0)])
    for symbol in calendars:
        assert get_test_metrics(tables, symbol)["compound_annual_return"] == pytest.approx(0.1)


def test_a_volatility_account_stops_when_its_equity_reaches_zero():
    close = np.r_[100 + 0.1 * np.sin(np.arange(100)), 60, 30, 90, 100]
    future = make_market(make_bars(close, market="futures"))
    tables = run_backtest(future, RuleStrategy(BASELINES["long"]), [make_fold(future, 0, 0)])
    assert tables["equity"]["equity"][100:].to_list() == pytest.approx([0] * 4, abs=1e-9)
    assert get_test_metrics(tables)["max_drawdown"] == pytest.approx(1)
    assert tables["fills"]["date"].max() == future.dates[99].item()
    assert tables["record"].is_ruined
    training_steps = replay_orders(replace(future, for_training=True), *[1] * 103)
    assert training_steps["shares"][-1] > 0


@pytest.mark.parametrize("strategy", [BUY_AND_HOLD, MOMENTUM], ids=["buy-and-hold", "momentum"])
def test_walking_forward_carries_the_account_from_fold_to_fold(strategy):
    stocks = make_two_stocks(kind="equity", fill="next-open")
    single_fold, walk_forward = (
        run_backtest(stocks, strategy, s.compute_folds(stocks.frame))
        for s in (SINGLE_FOLD, WALK_FORWARD)
    )
    for table in ("equity", "fills"):
        assert_frame_equal(
            *(t[table].filter(split="test").drop("fold") for t in (single_fold, walk_forward))
        )
    first_dates = walk_forward["portfolio"].group_by("fold", maintain_order=True).first()["date"]
    assert [day.month for day in first_dates] == [9, 12, 3, 6]


@pytest.mark.parametrize("kind", ["volatility", "equity", "cash"])
def test_metrics_agree_with_the_equity_and_fill_rows(kind):
    stocks = make_two_stocks(kind=kind, fill="next-open")
    tables = run_backtest(stocks, MOMENTUM, WALK_FORWARD.compute_folds(stocks.frame))
    keys, returns = ["symbol", "split", "fold"], pl.col("net_return")
    period = pl.struct("split", pl.col("fold") * (pl.col("split") != "test"))
    expected = (
        tables["equity"]
        .filter(pl.int_range(pl.len()).over("symbol", period) > 0)
        .group_by(keys)
        .agg(
            sharpe=returns.mean() / returns.std() * WEEKDAYS_A_YEAR**0.5,
            total_return=returns.sum() if kind == "volatility" else (1 + returns).product() - 1,
        )
        .join(tables["fills"].group_by(keys).agg(costs_paid=pl.sum("fee")), on=keys)
    )
    actual = tables["metrics"].drop_nulls(keys).select(expected.columns)
    actual, expected = actual.sort(keys), expected.sort(keys)
    assert_frame_equal(actual.drop("sharpe"), expected.drop("sharpe"), check_dtypes=False)
    np.testing.assert_allclose(actual["sharpe"], expected["sharpe"], rtol=4e-3)  # 260 to 262 days

    ends = tables["equity"].filter(split="test").group_by("symbol").last()["equity"]
    growth = ends.mean() / stocks.account.starting_capital
    assert tables["portfolio"]["equity"][-1] == pytest.approx(growth)
    assert get_test_metrics(tables)["total_return"] == pytest.approx(growth - 1)


def test_each_asset_class_is_an_equal_weight_portfolio():
    ends = {"A": ("rates", 110), "B": ("rates", 130), "C": ("metals", 70)}
    series = (
        make_bars([100, 100, end], symbol=symbol).with_columns(asset_class=pl.lit(name))
        for symbol, (name, end) in ends.items()
    )
    futures = make_market(*series)
    rows = run_backtest(futures, BUY_AND_HOLD, [make_fold(futures, 0, 0)])["class_metrics"]
    actual = dict(rows.filter(~pl.col("volatility_targeted"))["asset_class", "total_return"].rows())
    assert actual == pytest.approx({None: 0.1 / 3, "rates": 0.2, "metals": -0.3})


def test_returns_fall_along_the_cost_sweep_and_are_replayed_at_the_next_open():
    at_close, at_open = (make_two_stocks(fill=fill) for fill in ("close", "next-open"))
    tables, later = (
        run_backtest(m, MOMENTUM, SINGLE_FOLD.compute_folds(m.frame)) for m in (at_close, at_open)
    )
    assert (tables["cost_sweep"].sort("cost_bp")["total_return"][:-1].diff() < 0).all()
    np.testing.assert_allclose(tables["record"].by_cost[10], tables["record"].test)
    np.testing.assert_allclose(tables["record"].executable, later["record"].test)


def test_the_delayed_replay_sends_each_order_one_bar_later():
    stocks = make_two_stocks(fill="next-open")
    late = pl.when(pl.col("date") > SINGLE_FOLD.test_start).then(pl.col("ret_1d").sign().shift())
    immediate, delayed = (
        run_backtest(stocks, s, SINGLE_FOLD.compute_folds(stocks.frame))
        for s in (MOMENTUM, RuleStrategy(Baseline(late)))
    )
    np.testing.assert_allclose(immediate["record"].delayed, delayed["record"].test, atol=1e-15)


def test_instruments_can_be_added_in_batches():
    stocks = make_two_stocks()
    folds = SINGLE_FOLD.compute_folds(stocks.frame)
    backtest = Backtest(stocks, folds, 0, RuleStrategy(BASELINES["sign"]))
    for symbol in ("BBB", "AAA"):
        backtest.add_batch(stocks.select_instruments([symbol]), MOMENTUM)
    expected = run_backtest(stocks, MOMENTUM, folds)
    for name, rows in backtest.build_tables().items():
        assert_frame_equal(rows, expected[name], check_row_order=False)


def test_an_agent_that_never_trades_has_no_sharpe_ratio():
    stocks = make_two_stocks()
    tables = run_backtest(
        stocks, AgentStrategy(make_config(), (0, 1), {}), SINGLE_FOLD.compute_folds(stocks.frame)
    )
    assert tables["fills"].is_empty()
    assert tables["metrics"]["sharpe"].is_null().all()
    assert (tables["portfolio"]["equity"] == 1).all()
