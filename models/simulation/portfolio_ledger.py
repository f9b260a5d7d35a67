"""The portfolio ledger: the same account step, with one cash balance for all instruments.

An order is a weight: a fraction of the portfolio's equity. At each time index sales fill first.
Purchases follow, scaled down pro rata to the available cash, so that a halt or a price limit
never causes borrowing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from models.jit import kernel
from models.simulation.costs import compute_purchase_cost
from models.simulation.ledger import Ledger
from models.simulation.records import ACCOUNT, Status, Struct
from models.simulation.step import take_step
from models.simulation.timeline import Timeline, group_by_time


@dataclass(frozen=True, kw_only=True)
class PortfolioLedger(Ledger):
    """A long-only ledger whose instruments share one starting capital.

    In `accounts[member, instrument]`, instrument 0 holds the cash between calls, and `marked` is
    the value of the position at its latest known price.
    """

    timeline: Timeline

    @classmethod
    def from_ledger(cls, ledger: Ledger, timeline: Timeline) -> PortfolioLedger:
        """Convert `ledger`, modifying its `execution_data` in place."""
        execution_data, is_delisted = ledger.execution_data, timeline.delisted_at >= 0
        execution_data["can_short"] = False
        if ledger.fills_at_close:  # the step precedes the liquidation, and must have no profit
            execution_data["next_close"][is_delisted] = execution_data["close"][is_delisted]
            execution_data["adjustment_ratio"][is_delisted] = 1
        return cls(**vars(ledger), timeline=timeline)

    def count_accounts(self, instrument_count: int) -> int:
        return 1

    def open_accounts(self, *shape: int) -> np.ndarray:
        accounts = np.zeros(shape, ACCOUNT)
        accounts["cash"][..., 0] = self.capital
        return accounts

    def replay_all(
        self, spans: Sequence[range], orders: Sequence[np.ndarray], accounts: np.ndarray
    ) -> list[np.ndarray]:
        timeline, lengths = self.timeline, [len(span) for span in spans]
        order_bars = np.concatenate([np.array(span, int) for span in spans])
        order_instruments = np.repeat(np.arange(len(spans)), lengths)
        next_bars = order_bars + ~timeline.is_last[order_bars]
        fill_times = timeline.time_index[order_bars if self.fills_at_close else next_bars]
        if not self.fills_at_close:  # an order on a series' last bar comes after all others
            fill_times[timeline.is_last[order_bars]] = len(timeline.time_index)

        # The events are the orders, followed by the liquidations of delisted instruments.
        marked_bars, first_indices = np.unique(np.r_[order_bars, next_bars], return_index=True)
        is_delisted = timeline.delisted_at[marked_bars] >= 0
        delisted_instruments = np.tile(order_instruments, 2)[first_indices[is_delisted]]
        bars = np.r_[order_bars, marked_bars[is_delisted]]
        instruments = np.r_[order_instruments, delisted_instruments]
        times = np.r_[fill_times, timeline.delisted_at[marked_bars[is_delisted]]]

        steps = self.allocate_steps(len(accounts), sum(lengths))
        steps["order"] = np.concatenate(orders, axis=1)
        events = bars, instruments, *group_by_time(times)
        _process_events(self.terms, self.execution_data, accounts, steps, *events)
        return np.split(steps, np.cumsum(lengths)[:-1], axis=1)

    def compute_gains(
        self, spans: Sequence[range], orders: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        steps = self.replay_all(spans, orders, self.open_accounts(len(orders[0]), len(spans)))
        return [span_steps["profit"] / self.capital for span_steps in steps]


@kernel
def _process_events(
    terms: np.ndarray,
    execution_data: np.ndarray,
    accounts: np.ndarray,
    steps: np.ndarray,
    bars: np.ndarray,
    instruments: np.ndarray,
    sorted_events: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Rebalance each member's portfolio at each time index.

    Args:
        terms: `Ledger.terms`.
        execution_data: `[bar]` BAR records.
        accounts: `[member, instrument]` ACCOUNT records, updated in place.
        steps: `[member, event]` STEP records with `order` set, which receive the results. An
            event beyond the last of them is a liquidation.
        bars: `[event]` bar indices.
        instruments: `[event]` indices into the second axis of `accounts`.
        sorted_events: From `group_by_time`.
        offsets: From `group_by_time`.
    """
    for member in range(len(accounts)):
        positions, cash = accounts[member], accounts[member, 0].cash
        for group in range(len(offsets) - 1):
            events = sorted_events[offsets[group] : offsets[group + 1]]
            trades = events[events < steps.shape[1]]
            for event in events:
                account, bar = positions[instruments[event]], execution_data[bars[event]]
                if event >= steps.shape[1]:
                    cash += account.shares * bar.close
                    account.shares = 0.0
                split_ratio = 1.0 if terms[0].fills_at_close else bar.adjustment_ratio
                account.marked = account.shares * split_ratio * bar.fill
            equity = cash + positions["marked"].sum()
            if equity <= 0:
                break

            changes = np.array(
                [steps[member, e].order * equity - positions[instruments[e]].marked for e in trades]
            )
            required_cash = 0.0
            for event, change in zip(trades, changes):  # noqa: B905 (Numba has no `strict`)
                account, bar = positions[instruments[event]], execution_data[bars[event]]
                if not change > 0:  # a sale, or NaN to hold
                    step = steps[member, event]
                    cash += _change_position(terms[0], bar, account, step, equity, change)
                elif bar.buy_status == Status.FILLED:
                    required_cash += compute_purchase_cost(bar, change)
            scale = min(1.0, max(cash, 0.0) / required_cash) if required_cash else 1.0
            for event, change in zip(trades, changes):  # noqa: B905
                if change > 0:
                    account, bar = positions[instruments[event]], execution_data[bars[event]]
                    step = steps[member, event]
                    cash += _change_position(terms[0], bar, account, step, equity, change * scale)
        positions["cash"][:] = 0
        positions[0].cash = cash


@kernel
def _change_position(
    terms: Struct, bar: Struct, account: Struct, step: Struct, equity: float, change: float
) -> float:
    """Change a position's value by `change`, and return the change in the portfolio's cash.

    For this step the account holds the rest of the portfolio's `equity` as cash.
    """
    order, other_equity = step.order, equity - account.marked
    account.cash, step.order = other_equity, (account.marked + change) / equity
    take_step(terms, bar, account, step)
    if step.status <= Status.FILLED and not isnan(order):
        account.target = step.target = order
    step.order = order
    account.marked -= account.cash
    return account.cash - other_equity
