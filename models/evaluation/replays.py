"""Robustness checks: the test's orders, replayed at other costs, times and prices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.evaluation.instrument_result import InstrumentResult
from models.evaluation.stale_prices import delay_orders, remove_stale_prices
from models.simulation.costs import apply_flat_cost
from models.simulation.ledger import Ledger
from models.simulation.market import Market
from models.strategies.base import Strategy

SWEPT_COSTS_BP = (0, 1, 2, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 100, 200)


class OrderReplays:
    """Each replay's `[seed, time]` profit per unit of capital, summed over instruments.

    Attributes:
        by_cost: With each of SWEPT_COSTS_BP as the only fee.
        delayed: With every order sent one bar later.
        executable: Without stale prices.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.by_cost = {cost: np.zeros(shape) for cost in SWEPT_COSTS_BP}
        self.delayed, self.executable = np.zeros(shape), np.zeros(shape)

    def add_results(
        self,
        market: Market,
        strategy: Strategy,
        results: Sequence[InstrumentResult],
        time_indices: Sequence[np.ndarray],
    ) -> None:
        """Replay the orders of some instruments, and add their profits to the totals.

        Args:
            market: The market in which `results` were traded.
            strategy: Supplies the ledger.
            results: The instruments' results on the test split.
            time_indices: For each result, the `[bar]` indices of its bars on the time axis.
        """
        spans = tuple(result.bars for result in results)
        test_orders = [result.all_steps["order"].copy() for result in results]

        def replay_orders(ledger: Ledger, orders: list[np.ndarray], totals: np.ndarray) -> None:
            for indices, gains in zip(
                time_indices, ledger.compute_gains(spans, orders), strict=True
            ):
                totals[:, indices[1:]] += gains[:, :-1]

        ledger = strategy.get_ledger(market)
        for cost, totals in self.by_cost.items():
            execution_data = apply_flat_cost(ledger.execution_data, cost)
            replay_orders(replace(ledger, execution_data=execution_data), test_orders, totals)
        replay_orders(ledger, [delay_orders(orders, 1) for orders in test_orders], self.delayed)
        prices = remove_stale_prices(market, spans)
        executable_orders = prices.adapt_orders(test_orders)
        replay_orders(strategy.get_ledger(prices.market), executable_orders, self.executable)
