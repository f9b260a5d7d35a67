import numpy as np
import pytest

from models.rl.algorithms.sharpe import TARGET_SIZE
from models.rl.training import train_population
from models.simulation.account import Fees
from models.simulation.metrics import compute_sharpe
from models.strategies.base import AgentStrategy, RuleStrategy
from models.strategies.baselines import BASELINES
from tests.markets import (
    generate_sine_wave,
    make_bars,
    make_market,
)
from tests.models.helpers import make_config, make_fold, make_job, run_backtest


def train_agent(prices, split, **settings):
    chosen = make_config("sharpe", **{"passes": 4} | settings)
    seeds = train_population(make_job(prices, split, chosen, (0, 1)))
    return AgentStrategy(chosen, (0, 1), {0: [seed.weights for seed in seeds]})


def test_costs_make_it_trade_less_at_much_the_same_size():
    moves = np.random.default_rng(0).normal(0, 0.01, 3001)
    close = 100 * np.exp((moves[1:] - 0.3 * moves[:-1]).cumsum())
    orders = []
    for cost in (0, 60):
        prices = make_market(make_bars(close), fees=Fees(commission_bp=cost))
        agent = train_agent(prices, make_fold(prices, 2500, 2500))
        (steps,) = agent.trade(prices, 0, [range(2500, 2999)], prices.ledger.open_accounts(2, 1))
        orders.append(steps["order"])
    free, costly = (np.abs(np.diff(own)).mean() for own in orders)
    assert costly < free / 5
    assert np.sqrt(np.square(orders[0]).mean()) == pytest.approx(TARGET_SIZE, abs=0.1)


def test_it_learns_where_shorting_is_forbidden():
    wave = make_market(make_bars(generate_sine_wave(1000), market="kr"))
    agent = train_agent(wave, make_fold(wave, 700, 800))
    (steps,) = agent.trade(wave, 0, [range(800, 999)], wave.ledger.open_accounts(2, 1))
    assert steps["shares"].min() == 0
    assert compute_sharpe(steps["net_return"], 252).min() > 10


@pytest.mark.parametrize("settings", [{}, {"network": "lstm", "window": 4, "hidden": [8]}], ids=str)
def test_a_portfolio_moves_its_weight_to_what_will_rise_as_instruments_come_and_go(settings):
    waves = [
        make_bars(generate_sine_wave(1000, 30 + 7 * n, 1, n), symbol="ABCDE"[n]) for n in range(5)
    ]
    waves[3], waves[4] = waves[3].head(900), waves[4].tail(170)
    portfolio = make_market(*waves, kind="portfolio", fill="next-open", fees=Fees(commission_bp=2))
    split = make_fold(portfolio, 700, 800)
    agent = train_agent(portfolio, split, shortest_pass=4096, batch=256, **settings)
    found, equal = (
        run_backtest(portfolio, one, [split])
        for one in (agent.ensemble, RuleStrategy(BASELINES["equal-weight"]))
    )
    assert compute_sharpe(found["record"].test, 252) > compute_sharpe(equal["record"].test, 252) + 8
    held = found["equity"].filter(split="test")
    assert held.filter(symbol="E")["position"].max() > 0
    totals = held.select("date", "target").group_by("date").sum().sort("date")["target"]
    assert totals.max() == pytest.approx(1)
    assert totals[:100].median() == pytest.approx(1)  # until D ends and keeps its weight
