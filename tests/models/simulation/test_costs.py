import numpy as np
import polars as pl
import pytest
import torch

from models.simulation import costs
from models.simulation.account import Fees
from models.simulation.unit_terms import compute_unit_terms
from tests.markets import generate_random_walk, make_candles, make_market

FEES = Fees(commission_bp=10, minimum_commission=5, buy_tax_bp=7, sell_tax_bp=23, half_spread=0.02)


def compute_both_returns(fill, fees):
    """The differentiable returns and the ledger's steps, for three instruments with splits."""
    factors = [np.where(np.arange(300) < 150 + 40 * n, 1.0, 1.0 + n) for n in range(3)]
    series = [
        make_candles(
            generate_random_walk(300, n), n, symbol="ABC"[n], adj_factor=factor
        ).with_columns(pl.col("open", "high", "low", "close") / pl.col("adj_factor"))
        for n, factor in enumerate(factors)
    ]
    market = make_market(*series, fill=fill, fees=fees)
    spans = [instrument.bars[100:297] for instrument in market.instruments]
    targets = np.random.default_rng(0).uniform(-1, 1, (3, 4, 197))
    terms = torch.from_numpy(compute_unit_terms(market, spans)[np.array(spans)])
    returns = costs.compute_net_returns(torch.from_numpy(targets), terms[:, None])
    steps = market.ledger.replay_all(spans, targets, market.ledger.open_accounts(4, 3))
    return returns.numpy(), np.stack(steps)[..., 1:]


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_differentiable_returns_equal_the_ledgers(fill):
    returns, steps = compute_both_returns(fill, FEES.model_copy(update={"sell_tax_bp": 7}))
    assert (steps["fee"] > 0).all()
    np.testing.assert_allclose(returns, steps["earned"], atol=1e-8)


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_differentiable_returns_charge_both_sides_the_mean_of_unequal_taxes(fill):
    returns, steps = compute_both_returns(fill, FEES)
    _, expected = compute_both_returns(
        fill, FEES.model_copy(update={"buy_tax_bp": 15, "sell_tax_bp": 15})
    )
    np.testing.assert_allclose(returns, expected["earned"], atol=1e-8)
    total_error = np.abs((returns - steps["earned"]).sum(-1))
    assert (total_error < 0.01 * steps["fee"].sum(-1)).all()


def test_every_form_of_the_fee_agrees_with_compute_fee():
    execution_data = make_market(make_candles([90, 110]), fees=FEES).ledger.execution_data
    bar, price = execution_data[0], 90
    buy_fee, sell_fee = (costs.compute_fee(bar, side, False) for side in (1.0, -1.0))
    assert (buy_fee, sell_fee) == pytest.approx((price * 17e-4 + 0.02, price * 33e-4 + 0.02))
    assert costs.compute_fee_per_share(bar, 1.0) == pytest.approx(buy_fee)
    assert costs.compute_fee_per_share(bar, -1.0) == pytest.approx(sell_fee)
    mean_fee = costs.compute_mean_fee_per_share(execution_data)[0]
    assert mean_fee == pytest.approx((buy_fee + sell_fee) / 2)
    assert costs.compute_purchase_cost(bar, 3.0 * price) == pytest.approx(3 * (price + buy_fee))
    for cash in (1e3, 1e6):  # the minimum commission binds only on the first
        shares = costs.compute_affordable_shares(bar, cash, True)
        assert shares * price + costs.compute_fee(bar, shares, True) == pytest.approx(cash)
