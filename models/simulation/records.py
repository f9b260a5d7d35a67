"""The record types that the ledger's kernels read and write, and fast copies of their arrays."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

Struct = Any  # one element of a structured array


class Sizing(IntEnum):
    """How an order becomes a number of shares. Values up to EQUITY take targets."""

    VOLATILITY = 0  # a fraction of the volatility-scaled position
    EQUITY = 1  # a fraction of current equity
    CASH = 2  # lots, limited by cash
    SHARES = 3  # lots, with no limit on cash
    BUY_ONCE = 4  # all the cash, when the account is flat


class Status(IntEnum):
    """The result of an order. Values above FILLED are reasons for refusal."""

    NO_ORDER = 0
    FILLED = 1
    HALTED = 2
    LIMIT_UP = 3
    LIMIT_DOWN = 4
    NOT_ENOUGH_CASH = 5
    NOTHING_TO_SELL = 6
    T_PLUS_ONE = 7


# The execution data for an order decided on one bar. Fees and rules are those at the fill.
BAR = np.dtype(
    [
        ("close", "f8"),
        ("fill", "f8"),  # the price at which the order fills
        ("next_close", "f8"),
        ("next_fill", "f8"),  # the next order's fill price, adjusted to the shares after this step
        ("adjustment_ratio", "f8"),  # the next bar's adj_factor over this bar's
        ("shares_per_capital", "f8"),  # of a volatility-scaled target of 1
        ("commission", "f8"),  # a fraction of the value traded, as are the taxes
        ("minimum_commission", "f8"),
        ("buy_tax", "f8"),
        ("sell_tax", "f8"),
        ("half_spread", "f8"),  # per share
        ("day", "i4"),  # the date of the fill, in days since the epoch
        ("lot", "i2"),  # shares in a lot, which is the minimum purchase
        ("lot_step", "i2"),  # the increment above one lot
        ("buy_status", "i1"),  # the Status that the market gives a purchase
        ("sell_status", "i1"),  # the Status that the market gives a sale
        ("can_short", "?"),
        ("t_plus_one", "?"),  # whether shares cannot be sold on the day of their purchase
    ],
    align=True,
)

# The fields of `Ledger` that the kernels read.
TERMS = np.dtype(
    [
        ("capital", "f8"),
        ("sizing", "i1"),
        ("whole_lots", "?"),
        ("fills_at_close", "?"),
        ("compounds", "?"),
        ("stops_at_ruin", "?"),
    ],
    align=True,
)

OBSERVED = ("position", "unrealised", "gain")  # the account state that an agent can observe

ACCOUNT = np.dtype(
    [
        ("cash", "f8"),
        ("shares", "f8"),
        ("basis", "f8"),  # the cost of the shares held, including fees
        ("target", "f8"),  # the last target that was not refused
        ("marked", "f8"),  # equity at the last fill price
        ("locked", "f8"),  # shares that T+1 settlement locks on `locked_day`
        ("locked_day", "i4"),
        ("observed", ("f4", len(OBSERVED))),
    ],
    align=True,
)

# The result of one step. Users' reward functions read these fields by name.
STEP = np.dtype(
    [
        ("order", "f8"),
        ("quantity", "f8"),  # shares bought, negative if sold; those requested if refused
        ("fee", "f8"),
        ("realised", "f8"),  # profit on the shares closed, at average cost and after fees
        ("sold_cost", "f8"),  # the basis of the shares closed
        ("shares", "f8"),
        ("target", "f8"),
        ("previous_target", "f8"),
        ("marked", "f8"),
        ("previous_marked", "f8"),
        ("basis", "f8"),
        ("stake", "f8"),  # the denominator that turns `earned` into a return
        ("earned", "f8"),  # profit from this fill to the next
        ("profit", "f8"),  # profit from this close to the next
        ("net_return", "f8"),  # `profit` as a return
        ("equity", "f8"),  # at the next close
        ("status", "i1"),
    ],
    align=True,
)


def view_as_bytes(records: np.ndarray) -> np.ndarray:
    """View records as opaque bytes. NumPy otherwise copies them field by field, which is slow."""
    return records.view(f"V{records.itemsize}")


def copy_records(records: np.ndarray) -> np.ndarray:
    return view_as_bytes(records).copy().view(records.dtype)


def concatenate_records(arrays: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    return np.concatenate([view_as_bytes(array) for array in arrays], axis).view(arrays[0].dtype)
