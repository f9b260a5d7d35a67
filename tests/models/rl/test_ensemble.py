import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.rl.kernels.ensemble import combine_orders
from models.rl.training import train_population
from models.strategies.base import AgentStrategy
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import ALL, HOLD, make_config, make_fold, make_job


@pytest.mark.parametrize(
    ("orders", "median"),
    [
        ([ALL, ALL, -ALL], ALL),
        ([ALL, HOLD, -ALL], HOLD),
        ([ALL, ALL, HOLD, HOLD], HOLD),
        ([-10, -3, -2, 8], -2),
    ],
)
def test_orders_that_cannot_be_averaged_take_their_median(orders, median):
    np.testing.assert_equal(
        combine_orders(np.array(orders, float)[:, None], averages=False), [[median]]
    )


@given(st.lists(st.sampled_from([-ALL, -3.0, -2.0, 0.0, HOLD, 2.0, ALL]), min_size=1))
def test_the_median_is_the_smaller_of_the_middle_orders(orders):
    ranked = sorted(orders, key=np.nan_to_num)
    middle = ranked[(len(orders) - 1) // 2 : len(orders) // 2 + 1]
    median = min(middle, key=lambda order: abs(np.nan_to_num(order)))
    np.testing.assert_equal(combine_orders(np.array(orders), averages=False), [median])


@pytest.mark.parametrize("agent", ["sharpe", "pg"])
def test_an_ensemble_holds_the_mean_of_its_seeds_targets(agent):
    prices, settings = (
        make_market(make_bars(generate_random_walk(400))),
        make_config(agent, passes=1, sees=[]),
    )
    seeds = train_population(make_job(prices, make_fold(prices, 250, 300), settings, (0, 1, 2)))
    each = AgentStrategy(settings, (0, 1, 2), {0: [seed.weights for seed in seeds]})
    (separate,), (together,) = (
        one.trade(prices, 0, [range(300, 399)], prices.ledger.open_accounts(len(one.seeds), 1))
        for one in (each, each.ensemble)
    )
    assert separate["target"].std(0).max() > 0.01
    np.testing.assert_allclose(together["target"][0], separate["target"].mean(0), atol=1e-7)
