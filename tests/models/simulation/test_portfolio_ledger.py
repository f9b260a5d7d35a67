"""The portfolio ledger, against values computed independently."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.simulation.account import Fees
from models.simulation.records import Status
from models.strategies.base import RuleStrategy
from models.strategies.baselines import BASELINES
from tests.markets import generate_random_walk, make_bars, make_candles, make_market, make_weekdays
from tests.models.helpers import make_fold, run_backtest


def make_portfolio(*series, **settings):
    named = (rows.with_columns(symbol=pl.lit("ABCDE"[n])) for n, rows in enumerate(series))
    return make_market(*named, kind="portfolio", capital=1000, **settings)


def replay_weights(portfolio, *weights):
    spans = [instrument.bars[:-1] for instrument in portfolio.instruments]
    orders = [np.array([row], float) for row in weights]
    accounts = portfolio.ledger.open_accounts(1, len(spans))
    return [steps[0] for steps in portfolio.ledger.replay_all(spans, orders, accounts)]


def test_one_instruments_gain_is_redistributed_at_the_next_fill():
    a, b = replay_weights(
        make_portfolio(make_bars([10, 20, 20]), make_bars([10, 10, 5])), [0.5, 0.5], [0.5, 0.5]
    )
    assert (a["shares"].tolist(), b["shares"].tolist()) == ([50, 37.5], [50, 75])
    assert (a["profit"] + b["profit"]).tolist() == [500, -375]


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_an_instrument_is_liquidated_after_a_year_without_bars_and_its_cash_reinvested(fill):
    delisted, new_listing = make_bars([10, 10, 1]), make_bars([2] * 300, start=make_weekdays(4)[3])
    portfolio = make_portfolio(delisted, new_listing, fill=fill)
    a, b = replay_weights(portfolio, [1, 1], [1] * 299)
    assert a["profit"].sum() == -900
    gap = new_listing["date"][int(b["shares"].argmax()) + (fill != "close")] - delisted["date"][-1]
    assert (gap.days, b["shares"].max()) == (366, 50)


def test_an_instrument_that_lacks_a_bar_keeps_its_weight_and_the_others_share_the_rest():
    portfolio = make_portfolio(make_bars([1] * 3), make_bars([1] * 2), make_bars([1] * 3))
    raw_weights = [np.array([row], float) for row in ([1, 1, 6], [2, 2], [1, 1, 2])]
    a, b, c = portfolio.allocate([i.bars for i in portfolio.instruments], raw_weights)
    assert np.hstack([a, b, c])[0] == pytest.approx(
        [0.25, 0.25, 0.375, 0.5, 0.5, 0.25, 0.25, 0.125]
    )


def test_a_halted_sale_leaves_no_cash_to_buy_with():
    halted = make_bars(
        [10, 10, 10, 10], volume=[1, 0, 1, 1], high=[11, 10, 11, 11], low=[9, 10, 9, 9]
    )
    a, b = replay_weights(make_portfolio(halted, make_bars([5, 5, 5, 5])), [0.8, 0, 0], [0, 1, 1])
    assert a["status"][1] == Status.HALTED
    assert b["shares"] == pytest.approx([0, 40, 200])


def test_a_price_after_a_gap_does_not_affect_earlier_positions():
    def compute_shares(resume_price):
        gapped = make_bars(
            [10, 10, resume_price, resume_price], date=make_weekdays(6)[[0, 1, 4, 5]]
        )
        return replay_weights(make_portfolio(gapped, make_bars([5] * 6)), [0.5] * 3, [0.5] * 5)[1][
            "shares"
        ]

    assert compute_shares(1)[:4].tolist() == compute_shares(100)[:4].tolist() == [100] * 4


@given(st.integers(0, 10_000), st.sampled_from(["close", "next-open"]), st.sampled_from([0, 50]))
def test_cash_is_never_negative_and_cash_flows_sum_to_the_profit(seed, fill, cost):
    rng = np.random.default_rng(seed)
    series = [
        make_candles(generate_random_walk(30, seed + n), market="cn").filter(rng.random(30) < 0.8)
        for n in range(3)
    ]
    portfolio = make_portfolio(*series, fill=fill, fees=Fees(commission_bp=cost, sell_tax_bp=cost))
    all_steps = replay_weights(
        portfolio, *(rng.choice([0, 0.2, 0.9, np.nan], len(rows) - 1) for rows in series)
    )
    flows, cash = np.zeros(32), 1000
    for steps, (_, _, span) in zip(all_steps, portfolio.instruments, strict=True):
        outflow = (
            steps["quantity"] * portfolio.ledger.execution_data["fill"][span[:-1]] + steps["fee"]
        )
        time_index = portfolio.time_index[span[:-1] if fill == "close" else span[1:]]
        flows[time_index] -= outflow * (steps["status"] == Status.FILLED)
        final_value = steps["shares"][-1] * portfolio.frame["close"][span[-1]]
        flows[-1] += final_value
        assert steps["shares"].min() >= -1e-9
    assert (cash + flows.cumsum()).min() > -1e-6
    assert flows.sum() == pytest.approx(sum(steps["profit"].sum() for steps in all_steps))


@pytest.mark.parametrize("name", ["equal-weight", "inverse-volatility"])
def test_portfolio_baselines_equal_a_weighted_mean_of_returns(name):
    closes = np.stack([generate_random_walk(300, n) ** (1 + n) for n in range(3)])
    portfolio = make_portfolio(*map(make_bars, closes))
    raw_weights = closes / portfolio.frame["ewmsd"].to_numpy().reshape(3, -1)
    raw_weights = (raw_weights if name == "inverse-volatility" else np.ones_like(raw_weights))[
        :, 200:-1
    ]
    expected = (raw_weights * (closes[:, 201:] / closes[:, 200:-1] - 1)).sum(0) / raw_weights.sum(0)
    folds = [make_fold(portfolio, 150, 200)]
    returns = run_backtest(portfolio, RuleStrategy(BASELINES[name]), folds)["record"]
    np.testing.assert_allclose(returns.test[0], expected, atol=1e-12)
    np.testing.assert_allclose(returns.by_cost[0], returns.test, atol=1e-12)
