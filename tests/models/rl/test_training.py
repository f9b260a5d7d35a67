from dataclasses import replace

import numpy as np
import pytest
import torch

from models.errors import ExperimentError
from models.rl.config import AGENTS
from models.rl.training import train_population
from models.simulation.account import Fees
from models.simulation.metrics import compute_sharpe
from models.strategies.base import AgentStrategy
from tests.markets import (
    generate_random_walk,
    generate_sine_wave,
    make_bars,
    make_candles,
    make_market,
)
from tests.models.helpers import make_config, make_fold, make_job, run_backtest

BRIEF = {"passes": 2, "shortest_pass": 0, "learn_every": 32, "lanes": 8, "batch": 16}
BRIEF |= {"hidden": [7, 5], "patience": None, "learn_after": 0}
LSTM = {"network": "lstm", "window": 8}
NOISE = make_market(make_bars(generate_random_walk(400)))
FOLD = make_fold(NOISE, 220, 300)


def trade_from(start, market, settings, trained):
    agent = AgentStrategy(settings, [t.seed for t in trained], {0: [t.weights for t in trained]})
    span = range(start, market.frame.height - 1)
    return agent.trade(market, 0, [span], market.ledger.open_accounts(len(trained), 1))[0]


def assert_identical(one, other):
    assert (one.curve, one.chosen_pass) == (other.curve, other.chosen_pass)
    np.testing.assert_equal(one.weights, other.weights)


def assert_learns_a_sine_wave(agent, settings, series=make_candles, kind="volatility"):
    close = generate_sine_wave(1101)
    wave = make_market(series(close), kind=kind, fill="next-open", fees=Fees(commission_bp=2))
    settings = make_config(agent, passes=5, **settings)
    trained = train_population(make_job(wave, make_fold(wave, 800, 900), settings, seeds=(0, 1)))
    holding = compute_sharpe(close[901:] / close[900:-1] - 1, 252)
    unseen = compute_sharpe(trade_from(900, wave, settings, trained)["net_return"], 252)
    assert unseen.min() > max(holding, 0) + 10  # a perfect policy has 30, or 13 if long only


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        *((agent, {}) for agent in AGENTS),
        ("dueling-double-dqn", {"replay": "sliced"}),
        ("double-dqn", {"batch_norm": True, "dropout": 0.1}),
        ("dqn", LSTM | {"hidden": [16]}),
        *((agent, LSTM | {"hidden": [16], "stretch": 4}) for agent in ("dqn", "pg", "a2c")),
        ("sharpe", LSTM | {"hidden": [16]}),
        ("ppo", {"continuous": True}),
    ],
    ids=str,
)
def test_every_seed_learns_a_sine_wave_and_beats_holding(agent, settings):
    assert_learns_a_sine_wave(agent, settings)


@pytest.mark.parametrize("kind", ["cash", "equity"])
def test_in_an_account_that_compounds(kind):
    assert_learns_a_sine_wave("dqn", {}, kind=kind)


@pytest.mark.parametrize("settings", [{}, LSTM | {"hidden": [16], "stretch": 4}], ids=str)
@pytest.mark.parametrize("agent", ["dqn", "a2c"])
def test_on_closes_alone_which_fill_a_whole_bar_later(agent, settings):
    assert_learns_a_sine_wave(agent, settings, series=make_bars)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {}),
        ("dueling-double-dqn-per", {"batch_norm": True, "dropout": 0.2, "dueling_hidden": 3}),
        ("double-dqn", LSTM | {"stretch": 4, "passes": 5, "patience": 1, "replay": "sliced"}),
        ("dueling-double-dqn", {"hidden": [100, 100], "dueling_hidden": 50, "batch": 50}),
        ("pg", {}),
        ("a2c", LSTM),
        ("a2c-continuous", {}),
        ("ppo", {}),
        ("all-action-dqn", {"double": True}),
        ("sharpe", {"batch": 256}),
        ("sharpe", LSTM | {"batch": 96}),
    ],
    ids=str,
)
def test_a_seed_gives_the_same_bits_in_any_population(agent, settings):
    settings = make_config(agent, **BRIEF | settings)
    first, second, alone = (
        train_population(make_job(NOISE, FOLD, settings, s)) for s in ((7, 1), (2, 3, 7), (7,))
    )
    assert_identical(first[0], second[2])
    assert_identical(first[0], alone[0])
    assert first[0].curve != first[1].curve
    together, separate = (
        trade_from(300, NOISE, settings, t)["order"][-1] for t in (second, first[::-1])
    )
    np.testing.assert_array_equal(together, separate)


@pytest.mark.parametrize("settings", [{}, LSTM | {"stretch": 4}], ids=str)
@pytest.mark.parametrize("day", [299, 350])
def test_later_prices_leave_scalers_weights_and_actions_alone(settings, day):
    settings = make_config("a2c-continuous", **BRIEF | settings)
    changed = make_market(
        make_bars(generate_random_walk(400) * np.where(np.arange(400) > day, 10, 1))
    )
    # The whole market is handed over, so that training itself must keep to its dates.
    plain, other = (
        train_population(replace(make_job(m, FOLD, settings), market=m)) for m in (NOISE, changed)
    )
    assert_identical(plain[0], other[0])
    orders = [trade_from(280, m, settings, plain)["order"][0] for m in (NOISE, changed)]
    np.testing.assert_array_equal(orders[0][: day - 279], orders[1][: day - 279])
    assert orders[0][day - 279] != orders[1][day - 279]


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_validation_bars_choose_a_checkpoint_and_change_no_weight(fill):
    settings = make_config(**BRIEF | {"passes": 1})
    closes = (
        generate_random_walk(400),
        np.r_[generate_random_walk(220), generate_random_walk(180, seed=1)],
    )
    plain, other = (
        train_population(make_job(make_market(make_bars(c), fill=fill), FOLD, settings))[0]
        for c in closes
    )
    np.testing.assert_equal(plain.weights, other.weights)
    assert plain.curve[0].validation_sharpe != other.curve[0].validation_sharpe


def test_the_checkpoint_kept_is_the_best_on_validation_whatever_hindsight_says():
    settings, seeds = make_config(**BRIEF | {"passes": 6}), (0, 1, 2, 3)
    trained = train_population(replace(make_job(NOISE, FOLD, settings, seeds), hindsight=NOISE))
    assert [t.chosen_pass for t in trained] == [
        1 + np.argmax([progress.validation_sharpe for progress in t.curve]) for t in trained
    ]
    assert min(t.chosen_pass for t in trained) < 6
    agent = AgentStrategy(settings, seeds, {0: [t.weights for t in trained]})
    equity = run_backtest(NOISE, agent, [FOLD])["equity"]
    for t in trained:
        for split in ("validation", "test"):
            returns = equity.filter(split=split, seed=t.seed)["net_return"].to_numpy()[1:]
            recorded = getattr(t.curve[t.chosen_pass - 1], f"{split}_sharpe")
            assert np.nan_to_num(compute_sharpe(returns, 261)) == pytest.approx(recorded, rel=3e-3)


def test_without_validation_bars_the_last_pass_is_kept():
    assert (
        train_population(make_job(NOISE, make_fold(NOISE, 300, 300), make_config(**BRIEF)))[
            0
        ].chosen_pass
        == 2
    )


def test_each_seed_stops_early_on_its_own_validation():
    settings, counted = make_config(**BRIEF | {"passes": 50, "patience": 2}), []
    trained = train_population(make_job(NOISE, FOLD, settings, (0, 1, 2)), counted.append)
    assert [len(t.curve) - t.chosen_pass for t in trained] == [2, 2, 2]
    assert sum(counted) == 50


def test_divergence_is_an_error_that_names_a_remedy():
    with pytest.raises(ExperimentError, match="learning_rate"):
        train_population(make_job(NOISE, FOLD, make_config(**BRIEF | {"learning_rate": 1e30})))


def test_training_restores_the_denormal_mode_and_thread_count():
    torch.set_num_threads(2)
    train_population(make_job(NOISE, FOLD, make_config(**BRIEF)))
    assert np.finfo(float).smallest_normal / 2 > 0
    assert torch.get_num_threads() == 2
