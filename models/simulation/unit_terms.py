"""The per-bar coefficients of the differentiable cost model, `costs.compute_net_returns`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.simulation.costs import apply_flat_cost, compute_mean_fee_per_share
from models.simulation.market import Market
from models.simulation.records import Sizing, Status


def compute_unit_terms(market: Market, spans: Sequence[range]) -> np.ndarray:
    """Measure the return and the fees of a target of 1, by replaying it with no order refused.

    Args:
        market: Supplies the ledger and its execution data.
        spans: The rows of `market.frame` to measure, each within one instrument.

    Returns:
        `[bar, 3]` float32 for every row of `market.frame`, 0 outside `spans`: the gross return to
        the next fill, the fee for trading the whole position at this fill, and that at the next.
    """
    execution_data = market.ledger.execution_data
    frictionless = apply_flat_cost(execution_data, 0)
    frictionless[["buy_status", "sell_status"]] = Status.FILLED
    sizing = min(market.ledger.sizing, Sizing.EQUITY)
    ledger = replace(market.ledger, execution_data=frictionless, sizing=sizing)
    fees = compute_mean_fee_per_share(execution_data)

    terms = np.zeros((market.frame.height, 3), np.float32)
    for span in spans:
        (steps,), bars = ledger.replay(span, np.ones((1, len(span)))), np.array(span)
        split_ratio = execution_data["adjustment_ratio"][bars] if ledger.fills_at_close else 1
        shares_after = steps["shares"] / split_ratio
        shares_before = shares_after - steps["quantity"]
        stake = np.maximum(steps["stake"], 1e-12)
        terms[bars, 0] = steps["earned"] / stake
        terms[bars, 1] = fees[bars] * shares_after / stake
        terms[bars[:-1], 2] = (fees[bars] * shares_before / stake)[1:]
    return terms
