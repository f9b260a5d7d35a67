"""Transaction costs: the ledger's form, and the differentiable form that agents train on.

    fee = max(value * commission, minimum_commission) + value * tax + |quantity| * half_spread

`value` is `|quantity * fill|`. The minimum commission applies only to accounts that trade whole
lots; without it, the fee is linear in the quantity on each side.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import register_jitable

from models.jit import inlined_kernel
from models.simulation.records import Struct, copy_records

if TYPE_CHECKING:
    from torch import Tensor

BASIS_POINT = 1e-4


@inlined_kernel
def _get_tax_rate(bar: Struct, quantity: float) -> float:
    return bar.buy_tax if quantity > 0 else bar.sell_tax


@register_jitable
def _price_one_share(bar: Any, rate: Any) -> Any:
    """Return `rate` times the fill price, plus the half spread, of a BAR or an array of them."""
    return abs(bar["fill"]) * rate + bar["half_spread"]


@inlined_kernel
def compute_fee(bar: Struct, quantity: float, whole_lots: bool) -> float:
    """Return the fee for buying `quantity` shares, or for selling them if it is negative."""
    value = abs(quantity * bar.fill)
    commission = max(value * bar.commission, bar.minimum_commission * whole_lots)
    return commission + value * _get_tax_rate(bar, quantity) + abs(quantity) * bar.half_spread


@inlined_kernel
def compute_fee_per_share(bar: Struct, side: float) -> float:
    """Return the linear fee for buying (`side` 1) or selling (`side` -1) one share."""
    return _price_one_share(bar, bar.commission + _get_tax_rate(bar, side))


@inlined_kernel
def compute_affordable_shares(bar: Struct, cash: float, whole_lots: bool) -> float:
    """Return the largest quantity, not rounded to lots, whose value and fee `cash` covers."""
    before_commission = _price_one_share(bar, 1 + bar.buy_tax)
    return min(
        cash / (before_commission + abs(bar.fill) * bar.commission),
        (cash - bar.minimum_commission * whole_lots) / before_commission,
    )


@inlined_kernel
def compute_purchase_cost(bar: Struct, value: float) -> float:
    """Return the cash needed to buy shares worth `value`, including the linear fee."""
    return value * (1 + bar.commission + bar.buy_tax + bar.half_spread / bar.fill)


def compute_mean_fee_per_share(execution_data: np.ndarray) -> np.ndarray:
    """Return each bar's linear fee per share, averaged over buying and selling."""
    mean_tax = (execution_data["buy_tax"] + execution_data["sell_tax"]) / 2
    return _price_one_share(execution_data, execution_data["commission"] + mean_tax)


def compute_net_returns(targets: Tensor, terms: Tensor) -> Tensor:
    """Compute fill-to-fill returns after costs, differentiably in `targets`.

    Both sides pay the mean of the buy and sell taxes. If those differ, the result matches the
    ledger's over a round trip at one price, and not on each bar.

    Args:
        targets: `[..., bar]` target positions.
        terms: `[..., bar, 3]`, from `compute_unit_terms`.

    Returns:
        `[..., bar - 1]` returns. The first bar only sets the initial position.
    """
    gross_return, fee_at_fill, fee_at_next_fill = terms.unbind(-1)
    signed_fees = (targets * fee_at_fill)[..., 1:] - (targets * fee_at_next_fill)[..., :-1]
    return (targets * gross_return)[..., 1:] - signed_fees.abs()


def apply_flat_cost(execution_data: np.ndarray, cost_bp: float) -> np.ndarray:
    """Return a copy of `execution_data` whose only fee is a commission of `cost_bp`."""
    execution_data = copy_records(execution_data)
    execution_data[["minimum_commission", "buy_tax", "sell_tax", "half_spread"]] = 0
    execution_data["commission"] = cost_bp * BASIS_POINT
    return execution_data
