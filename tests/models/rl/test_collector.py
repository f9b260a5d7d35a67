import numpy as np
import pytest

from models.rl.observations import Observations, Scaler
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import make_config
from tests.models.rl.reference import collect_rollout, make_algorithm


def test_the_last_bar_leads_to_its_own_account_before_a_new_one_opens():
    always_long = make_market(make_bars(generate_random_walk(130)), actions=[1, 1])
    dqn = make_algorithm(
        "dqn", [range(100, 103), range(110, 112)], always_long, lanes=1, learn_every=6
    )
    experience, resets = collect_rollout(dqn)
    assert experience.starts[0, 0].tolist() == [100, 101, 102, 110, 111, 100]
    assert resets[0].tolist() == [True, False, False, True, False, True]
    assert experience.account_states[0, 0, :, :, 0].T.tolist() == [[0, 1, 1, 0, 1, 0], [1] * 6]


def test_a_reward_reads_the_move_after_the_action_and_its_own_instrument_only():
    close = generate_random_walk(130, seed=1)
    pair = make_market(
        make_bars(generate_random_walk(130)),
        make_bars(close, symbol="BBB"),
        kind="cash",
        actions=[-2, 3],
    )
    terms = {"reward": "trend", "reward_settings": {"trend_bars": 4}, "scale_rewards": False}
    dqn = make_algorithm("dqn", [range(130, 142)], pair, lanes=1, **terms)
    experience, _ = collect_rollout(dqn)
    lots, now = np.array([-2, 3])[experience.actions[0].ravel()], np.arange(12)
    drift = close[now] / close[np.maximum(now - 3, 0)]
    expected = (1 + lots * (close[now + 1] / close[now] - 1)) * drift
    assert experience.rewards[0].ravel() == pytest.approx(expected)


def test_a_window_is_blank_before_its_series_starts():
    pair = make_market(
        make_bars([1, 2, 4]), make_bars([10, 20, 50], symbol="BBB"), features=["difference"]
    )
    settings = make_config(features=["difference"], window=4, scale_inputs=False)
    inputs = Observations(pair, settings, Scaler.fit(pair, settings, [1, 2]))
    windows = inputs.get_history(np.array([2, 3, 5]), 1)[..., 0]
    assert windows.tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [0, 0, 10, 30]]


def test_scaled_inputs_are_clipped_and_blank_where_training_saw_nothing():
    stock = make_market(make_bars([1, 2, 3, 4, 1000]), features=["difference"])
    settings = make_config(features=["price", "difference", "macd"], window=1, scale_inputs=True)
    inputs = Observations(stock, settings, Scaler.fit(stock, settings, [0, 1, 2]))
    assert inputs.get_history(np.array([0, 3, 4]), 1)[:, 0].tolist() == [
        [-1, 0, 0],
        [2, 0, 0],
        [5, 0, 0],
    ]
