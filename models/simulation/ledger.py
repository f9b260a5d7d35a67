"""The ledger: runs the account step over arrays of accounts, bars and orders.

Array axes: `member` is a seed or other population member, `env` an independent account of one
member, and `bar` a decision time. Bar indices are rows of `Market.frame`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.jit import kernel
from models.simulation.records import ACCOUNT, STEP, TERMS, Sizing
from models.simulation.step import advance_account, take_step

LEDGER_VERSION = 1  # increment for a change of behaviour that the fingerprint's orders could miss

_INTERLEAVED_ACCOUNTS = 8


@dataclass(frozen=True)
class Ledger:
    """Executes orders in one account per instrument. The caller holds the accounts' state.

    Attributes:
        execution_data: `[bar]` BAR records.
        sizing: How an order becomes a number of shares.
        capital: The starting cash of each account.
        whole_lots: Whether quantities are rounded to lots and the minimum commission applies.
        fills_at_close: Whether orders fill at the decision's close, rather than on the next bar.
        compounds: Whether returns are relative to current equity, rather than to `capital`.
        stops_at_ruin: Whether an account stops trading when its equity reaches 0.
        capital_in_lots: If not 0, reported returns are relative to the value of this many lots.
    """

    execution_data: np.ndarray
    sizing: Sizing
    capital: float
    whole_lots: bool
    fills_at_close: bool
    compounds: bool
    stops_at_ruin: bool
    capital_in_lots: int = 0

    @cached_property
    def terms(self) -> np.ndarray:
        """A TERMS array of length 1, for the kernels."""
        return np.array([tuple(getattr(self, name) for name in TERMS.names or ())], TERMS)

    def count_accounts(self, instrument_count: int) -> int:
        """Return how many accounts start with `capital` to trade `instrument_count` instruments."""
        return instrument_count

    def open_accounts(self, *shape: int) -> np.ndarray:
        """Return ACCOUNT records of `shape`, with the starting capital and no position."""
        accounts = np.zeros(shape, ACCOUNT)
        accounts["cash"] = accounts["marked"] = self.capital
        return accounts

    @staticmethod
    def allocate_steps(*shape: int) -> np.ndarray:
        """Return zeroed STEP records of `shape`."""
        return np.zeros(shape, STEP)

    def trade(self, accounts: np.ndarray, bars: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Execute orders on arbitrary sequences of bars.

        Args:
            accounts: `[member, env]` ACCOUNT records, updated in place.
            bars: `[env, time]` bar indices. A negative index is padding, and is skipped.
            orders: `[member, env, time]` orders.

        Returns:
            `[member, env, time]` STEP records.
        """
        steps = self.allocate_steps(*orders.shape)
        bars, orders = np.ascontiguousarray(bars, "i8"), np.require(orders, "f8", ("C", "W"))
        _execute_orders(self.terms, self.execution_data, accounts, bars, orders, steps)
        return steps

    def replay(
        self, span: range, orders: np.ndarray, accounts: np.ndarray | None = None
    ) -> np.ndarray:
        """Execute orders on consecutive bars of one instrument.

        Args:
            span: The bar indices.
            orders: `[member, bar]` orders.
            accounts: `[member]` ACCOUNT records, updated in place. By default, new accounts.

        Returns:
            `[member, bar]` STEP records.
        """
        contiguous = self.open_accounts(len(orders)) if accounts is None else accounts.copy()
        bars = np.arange(span.start, span.stop)
        steps = self.trade(contiguous[:, None], bars[None], orders[:, None])
        if accounts is not None:
            accounts[:] = contiguous
        return steps[:, 0]

    def replay_all(
        self, spans: Sequence[range], orders: Sequence[np.ndarray], accounts: np.ndarray
    ) -> list[np.ndarray]:
        """Execute orders on consecutive bars of several instruments.

        Args:
            spans: The bar indices of each instrument.
            orders: `[member, bar]` orders for each span.
            accounts: `[member, instrument]` ACCOUNT records, updated in place.

        Returns:
            `[member, bar]` STEP records for each span.
        """
        return [
            self.replay(span, span_orders, accounts[:, index])
            for index, (span, span_orders) in enumerate(zip(spans, orders, strict=True))
        ]

    def compute_gains(
        self, spans: Sequence[range], orders: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Compute only the profits of `replay_all` from new accounts, which is much faster.

        Returns:
            `[member, bar]` close-to-close profit per unit of stated capital, for each span.
        """
        gains = [np.empty(span_orders.shape) for span_orders in orders]
        for span, span_orders, out in zip(spans, orders, gains, strict=True):
            accounts = self.open_accounts(len(span_orders))
            bars = self.execution_data[span.start : span.stop]
            _compute_profits(self.terms, bars, accounts, np.asarray(span_orders, "f8"), out)
            out /= self.get_stated_capital(span)
        return gains

    def get_stated_capital(self, span: range) -> float:
        """Return the denominator of reported returns over `span`, known at its first bar."""
        first = self.execution_data[span.start]
        return float(self.capital_in_lots * first["close"] * first["lot"]) or self.capital


@kernel
def _execute_orders(
    terms: np.ndarray,
    execution_data: np.ndarray,
    accounts: np.ndarray,
    bars: np.ndarray,
    orders: np.ndarray,
    steps: np.ndarray,
) -> None:
    for member in range(orders.shape[0]):
        for env in range(orders.shape[1]):
            for time in range(orders.shape[2]):
                if bars[env, time] >= 0:
                    step, bar = steps[member, env, time], execution_data[bars[env, time]]
                    step.order = orders[member, env, time]
                    take_step(terms[0], bar, accounts[member, env], step)


@kernel
def _compute_profits(
    terms: np.ndarray,
    execution_data: np.ndarray,
    accounts: np.ndarray,
    orders: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write `out[member, time]`. Accounts are interleaved for instruction-level parallelism."""
    step = np.zeros(1, STEP)[0]
    for first in range(0, len(accounts), _INTERLEAVED_ACCOUNTS):
        for time in range(len(execution_data)):
            for member in range(first, min(first + _INTERLEAVED_ACCOUNTS, len(accounts))):
                account, bar, profit = accounts[member], execution_data[time], 0.0
                opening_equity = account.cash + account.shares * bar.close
                step.order = orders[member, time]
                if opening_equity > 0 or not terms[0].stops_at_ruin:
                    step.realised = 0.0
                    profit = advance_account(terms[0], bar, account, step) - opening_equity
                out[member, time] = profit
