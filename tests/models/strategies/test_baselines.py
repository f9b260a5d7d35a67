from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from models.simulation.account import Fees
from models.simulation.splits import SplitConfig
from models.strategies.base import RuleStrategy
from models.strategies.baselines import BASELINES, Baseline
from tests.markets import (
    WEEKDAYS_A_YEAR,
    generate_random_walk,
    make_bars,
    make_market,
    read_bars_csv,
)
from tests.models.helpers import make_fold, run_backtest

EXPECTED_SHARPES = {
    "equity/ES": {"long": (0.763, 0.681), "sign": (0.319, 0.104), "macd": (0.339, 0.161)},
    "rates/TY": {"long": (0.413, 0.222), "sign": (0.206, -0.279), "macd": (0.411, -0.065)},
    "commodity/CL": {"long": (-0.405, -0.438), "sign": (0.305, 0.147), "macd": (0.095, 0.012)},
}


def compute_sharpes_at_0_and_20_bp(series, name):
    futures = make_market(series, fees=Fees(commission_bp=20))
    folds = SplitConfig(test_start=date(2011, 1, 1)).compute_folds(series)
    tables = run_backtest(futures, RuleStrategy(BASELINES[name]), folds)
    sharpe_by_cost = dict(tables["cost_sweep"].select("cost_bp", "sharpe").rows())
    assert tables["class_metrics"]["sharpe"][0] == pytest.approx(sharpe_by_cost[20])
    return sharpe_by_cost[0], sharpe_by_cost[20]


@pytest.mark.parametrize("name", ["long", "sign", "macd"])
@pytest.mark.parametrize("contract", EXPECTED_SHARPES)
def test_sharpe_ratios_on_real_futures(real_data, contract, name):
    series = read_bars_csv(real_data / "futures" / f"{contract}.csv")
    expected = EXPECTED_SHARPES[contract][name]
    assert compute_sharpes_at_0_and_20_bp(series, name) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["long", "sign", "macd"])
def test_sharpe_ratios_on_generated_futures_match_pandas(name):
    series = make_bars(generate_random_walk(1000), market="futures", start=date(2009, 1, 5))
    price, macd = (pd.Series(make_market(series).frame[c].to_numpy()) for c in ("close", "macd"))
    action = {
        "long": 1,
        "sign": np.sign(price.diff(252)),
        "macd": macd * np.exp(-(macd**2) / 4) / 0.89,
    }[name]
    days = series["date"].to_numpy()
    is_test = (series["date"] >= date(2011, 1, 1)).to_numpy()
    units = (action * 0.1 / WEEKDAYS_A_YEAR**0.5 / price.diff().ewm(span=60).std()).where(
        is_test, 0
    )
    returns = (
        (units.shift() * price.diff() - (cost * price * units.diff().abs()).shift())[is_test][1:]
        for cost in (0, 0.002)
    )
    years = np.ptp(days[is_test]).astype(int) / 365.25
    expected = [r.mean() / r.std() * (len(r) / years) ** 0.5 for r in returns]
    assert compute_sharpes_at_0_and_20_bp(series, name) == pytest.approx(expected)


def trade_baseline(name, market):
    rule, span = RuleStrategy(BASELINES[name]), range(market.frame.height - 1)
    return rule.trade(market, 0, [span], rule.get_ledger(market).open_accounts(1, 1))[0][0]


@pytest.mark.parametrize(("kind", "shares"), [("volatility", 2.5), ("equity", 2.5), ("cash", 2)])
def test_buy_and_hold_buys_once(kind, shares):
    steps = trade_baseline(
        "buy-and-hold", make_market(make_bars([400, 100, 50, 800]), kind=kind, capital=1000)
    )
    assert steps["quantity"] == pytest.approx([shares, 0, 0])
    assert steps["equity"][-1] == pytest.approx(1000 + 400 * shares)


def test_holding_a_future_through_a_price_of_zero_is_a_gain():
    future = make_market(make_bars([5.75, 2, -30, 0, 40, 188], market="futures"))
    tables = run_backtest(
        future, RuleStrategy(BASELINES["buy-and-hold"]), [make_fold(future, 0, 0)]
    )
    assert tables["metrics"]["total_return"].to_list() == pytest.approx([188 / 5.75 - 1] * 4)
    assert (tables["metrics"]["sharpe"] > 0).all()


def test_a_custom_rule_trades_whole_lots_and_pays_the_minimum_commission():
    market = make_market(
        make_bars([10] * 5, market="cn", symbol="600000.SH"),
        kind="cash",
        capital=10_000,
        fees=Fees(commission_bp=1, minimum_commission=5),
    )
    rule = RuleStrategy(Baseline(pl.lit(pl.Series([0.55, 0.56, 1, 0, 0])), whole_lots=True))
    fills = run_backtest(market, rule, [make_fold(market, 0, 0)])["fills"]
    assert fills["quantity", "fee"].rows() == [(500, 5), (400, 5), (-900, 5)]


def test_a_trend_rule_cannot_short_in_a_cash_account():
    falling = make_bars(np.linspace(200, 100, 300))
    assert not trade_baseline("sign", make_market(falling, kind="cash"))["shares"].any()
    assert trade_baseline("sign", make_market(falling, kind="equity"))["shares"][-1] < 0


def test_the_rsi_rule_trades_ten_lots_against_the_extremes():
    close = np.r_[np.linspace(12, 10, 17), np.linspace(10.2, 16, 30)]
    market = make_market(make_bars(close, market="cn", symbol="600000.SH"), kind="cash")
    steps, rsi = trade_baseline("rsi", market), market.frame["rsi_14"].to_numpy()[:-1]
    assert np.array_equal(np.nan_to_num(steps["order"]), 10 * (rsi < 30) - 10 * (rsi > 70))
    assert steps["quantity"][14] == 1000
    assert steps["shares"][-1] == 0
