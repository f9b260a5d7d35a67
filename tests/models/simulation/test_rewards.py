from datetime import date

import numpy as np
import pandas as pd
import pytest

from models.errors import ExperimentError
from models.simulation.account import Fees
from models.simulation.rewards import (
    REWARDS,
    Reward,
    RewardCalculator,
    RewardContext,
    RewardSettings,
)
from tests.markets import WEEKDAYS_A_YEAR, generate_random_walk, make_bars, make_market
from tests.models.helpers import ALL, HOLD, replay_orders


def compute_rewards(name, market, orders, features=None, **settings):
    """`features` maps a name and a number of bars ahead to the feature's values."""
    context = RewardContext(
        replay_orders(market, *orders),
        lambda feature, ahead: np.array(features[feature][ahead], float),
        market.ledger.capital,
        RewardSettings(**settings),
    )
    return REWARDS[name].function(context)


def make_cash_market(*close, **settings):
    return make_market(make_bars(close), kind="cash", capital=1000, **settings)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trade-sign", [0, 0, 1]),
        ("strict-trade-sign", [0, 0, 1]),
        ("since-start", [0, 0.1, 0.05]),
        ("since-yesterday", [0, 0.1, -50 / 1100]),
        ("average-cost", [0, 0, 0.5]),
        ("profit", [0.1, -0.05, 0]),
        ("return", [0.1, -50 / 1100, 0]),
    ],
)
def test_buying_at_100_holding_at_200_and_selling_at_150(name, expected):
    assert compute_rewards(
        name, make_cash_market(100, 200, 150, 999), [1, HOLD, -1]
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected_when_flat"), [("trade-sign", 0), ("strict-trade-sign", -1)]
)
def test_the_sign_of_selling_nothing_at_a_loss_and_at_cost(name, expected_when_flat):
    prices = make_cash_market(1, 10, 9, 0.1, 0.2, 0.15, 1)
    assert compute_rewards(name, prices, [-ALL, 1, -ALL, 1, 1, -ALL]).tolist() == [
        expected_when_flat,
        0,
        -1,
        0,
        0,
        0,
    ]


def test_profit_rewards_sum_to_the_change_in_the_ledger():
    rewards = compute_rewards(
        "profit", make_cash_market(100, 100.5, 90, fees=Fees(commission_bp=50)), [1, -1]
    )
    assert 1000 * rewards.sum() == pytest.approx(-0.5025)


def test_with_next_open_fills_a_reward_runs_from_its_fill_to_the_next():
    split = make_bars([100, 112, 62, 70], open=[100, 110, 60, 65], adj_factor=[1, 1, 2, 2])
    stock = make_market(
        split, kind="cash", capital=1000, fill="next-open", fees=Fees(half_spread=1)
    )
    rewards = 1000 * compute_rewards("profit", stock, [1, HOLD, -1])
    assert rewards == pytest.approx([120 - 110 - 1, 2 * (65 - 60), 70 - 65 - 1])
    assert rewards.sum() == pytest.approx(replay_orders(stock, 1, HOLD, -1)["equity"][-1] - 1000)


def test_scaled_move_rewards_the_position_held():
    yen = make_market(make_bars([100, 102, 101, 104], market="fx"), kind="equity")
    features = {
        "price": {0: [100, 102, 101], 1: [102, 101, 104]},
        "sigma": {-1: [np.nan, 2, 2.5], 0: [2, 2.5, 5]},
    }
    rewards = compute_rewards(
        "scaled-move", yen, [1, HOLD, -1], features, sigma_target=5, cost=0.001
    )
    # The positions are 2.5, 2 and -1.
    assert rewards == pytest.approx([5 - 0.25, -2 - 0.051, -3 - 0.303])


def test_trend_rewards_the_lots_requested_even_if_refused():
    features = {"price": {-2: [8, 8, 8], 0: [10, 10, 10], 1: [10.2, 10.2, 10.2]}}
    rewards = compute_rewards(
        "trend", make_cash_market(10, 10, 10, 10), [-5, 0, 10], features, trend_bars=3
    )
    assert rewards == pytest.approx([0.9 * 1.25, 1.25, 1.2 * 1.25])


@pytest.mark.parametrize(
    ("rsi", "lots", "percent", "multiplier"),
    [
        (75, -2, -3, 1.4),
        (75, -2, 3, 1.1),
        (75, 0, -3, 0.9),
        (75, 2, 3, 0.9),
        (25, 2, 3, 1.4),
        (25, 2, -3, 1.1),
        (25, -2, -3, 0.9),
        (70, -2, -3, 1),
        (30, 2, 3, 1),
        (np.nan, 2, 3, 1),
    ],
)
def test_rsi_shaping_multiplies_the_trend_reward(rsi, lots, percent, multiplier):
    features = {"price": {-99: [80], 0: [100], 1: [100 + percent]}, "rsi_14": {0: [rsi]}}
    trend_reward = (1 + lots * percent / 100) * 1.25
    assert compute_rewards("rsi-shaped", make_cash_market(1, 1), [lots], features) == pytest.approx(
        [trend_reward * multiplier]
    )


@pytest.mark.parametrize("name", ["profit", "return"])
def test_a_volatility_accounts_reward_matches_the_futures_formula(name):
    price = pd.Series(generate_random_walk(200))
    actions = np.random.default_rng(0).uniform(-1, 1, 200)
    units = (
        actions * 0.1 / WEEKDAYS_A_YEAR**0.5 / price.diff().ewm(span=60, min_periods=60).std()
    ).fillna(0)
    expected = units.shift() * price.diff() - (0.002 * price * units.diff().abs()).shift()
    futures = make_market(
        make_bars(price.to_numpy(), market="futures"), fees=Fees(commission_bp=20)
    )
    assert compute_rewards(name, futures, actions[:-1]) == pytest.approx(
        expected.fillna(0)[1:].to_numpy()
    )


def compute_holding_rewards(reward, market, end=date.max):
    steps = replay_orders(market, *[1] * 4)
    return RewardCalculator(market, Reward(reward, ("price",)), RewardSettings(), end)(
        steps, np.arange(4)
    )


def test_a_reward_cannot_read_past_the_end_of_its_split():
    rising = make_market(make_bars(range(1, 21)))
    rewards = compute_holding_rewards(
        lambda context: context.feature("price", 3), rising, rising.frame["date"][5]
    )
    assert rewards.tolist() == [4, 5, 5, 5]


def test_a_reward_that_is_not_finite_raises_an_error_that_names_its_bar():
    def root_of_change(context):
        change = context.feature("price", 1) - context.feature("price", 0)
        return np.where(change < 0, np.nan, change)

    with pytest.raises(ExperimentError, match="root_of_change is nan for AAA on 2010-01-06"):
        compute_holding_rewards(root_of_change, make_market(make_bars([1, 2, 3, 2, 3])))
