from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.simulation.account import Fees
from tests.markets import generate_random_walk, make_candles, make_market
from tests.models.helpers import ALL, HOLD, replay_orders

BAR_COUNT = 80
CLOSE = (generate_random_walk(BAR_COUNT + 1) / 100) ** 5 * 20
lot_orders = st.lists(
    st.sampled_from([HOLD, ALL, -ALL, 0, 1, -1, 7, -3, 500]), min_size=5, max_size=40
)
seeds, fill_modes = st.integers(0, 1000), st.sampled_from(["close", "next-open"])
few_examples = settings(max_examples=20)


def draw_targets(seed):
    return np.random.default_rng(seed).choice([-1, -0.3, 0, 0.5, 1, HOLD], BAR_COUNT)


@given(lot_orders, fill_modes, st.sampled_from(["us", "cn", "kr"]), st.floats(1, 1e5), seeds)
def test_cash_and_shares_stay_at_or_above_zero(orders, fill, market_name, capital, seed):
    factor = np.random.default_rng(seed).choice([1, 1, 1, 1.02, 1.3, 0.5], BAR_COUNT + 1).cumprod()
    series = make_candles(CLOSE / factor, market=market_name, adj_factor=factor)
    steps = replay_orders(
        make_market(series, kind="cash", capital=capital, fill=fill, fees=None), *orders
    )
    position_value = steps["shares"] * series["close"][1 : len(orders) + 1].to_numpy()
    assert (steps["shares"] >= 0).all()
    assert (steps["shares"] % 1 == 0).all()
    assert (steps["equity"] - position_value >= -1e-9).all()
    assert steps["profit"].sum() == pytest.approx(steps["equity"][-1] - capital, abs=1e-6)


@few_examples
@given(lot_orders, fill_modes)
def test_a_cash_account_agrees_with_a_reference_loop(orders, fill):
    series, fees = make_candles(CLOSE), Fees(commission_bp=30, minimum_commission=1, sell_tax_bp=10)
    prices = CLOSE if fill == "close" else series["open"][1:]
    cash, shares, expected = 1000.0, 0, []
    for order, price, mark in zip(orders, prices, CLOSE[1:], strict=False):
        quantity = 0 if np.isnan(order) else int(np.clip(order, -shares, 1000))
        while quantity > 0 and quantity * price + max(1, quantity * price * 0.003) > cash:
            quantity -= 1
        if quantity:
            value = abs(quantity) * price
            cash -= quantity * price + max(1, value * 0.003) + value * 0.001 * (quantity < 0)
            shares += quantity
        expected.append(cash + shares * mark)
    steps = replay_orders(
        make_market(series, kind="cash", capital=1000, fill=fill, fees=fees), *orders
    )
    assert steps["equity"] == pytest.approx(expected)


@few_examples
@given(seeds, fill_modes, st.sampled_from(["volatility", "equity"]))
def test_realised_and_unrealised_profit_add_up_to_the_change_in_equity(seed, fill, kind):
    fees = Fees(commission_bp=20, half_spread=0.01)
    steps = replay_orders(
        make_market(make_candles(CLOSE), kind=kind, fill=fill, fees=fees), *draw_targets(seed)
    )
    unrealised = steps["shares"] * CLOSE[1:] - steps["basis"]
    assert steps["realised"].cumsum() + unrealised == pytest.approx(steps["equity"] - 1, abs=1e-9)
    assert steps["profit"].cumsum() == pytest.approx(steps["equity"] - 1, abs=1e-9)


@few_examples
@given(seeds, fill_modes, st.sampled_from(["volatility", "equity"]))
def test_the_same_targets_earn_less_at_a_higher_cost(seed, fill, kind):
    markets = (
        make_market(make_candles(CLOSE), kind=kind, fill=fill, fees=Fees(commission_bp=cost))
        for cost in (0, 10, 50)
    )
    final_equities = [
        replay_orders(market, *draw_targets(seed))["equity"][-1] for market in markets
    ]
    assert all(
        at_lower_cost > at_higher_cost for at_lower_cost, at_higher_cost in pairwise(final_equities)
    )


@given(lot_orders, seeds, fill_modes, st.sampled_from(["volatility", "equity", "cash", "shares"]))
def test_gains_equal_the_profits_of_a_full_replay(in_lots, seed, fill, kind):
    actions = [0, 1] if kind == "shares" else None
    ledger = make_market(
        make_candles(CLOSE, market="cn"), kind=kind, actions=actions, fill=fill
    ).ledger
    orders = np.tile(np.clip(in_lots, -9, 9) if ledger.whole_lots else draw_targets(seed), (11, 1))
    steps = ledger.replay(span := range(orders.shape[1]), orders)
    expected = steps["profit"] / ledger.get_stated_capital(span)
    np.testing.assert_array_equal(ledger.compute_gains([span], [orders])[0], expected)
