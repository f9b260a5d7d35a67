"""Combines the orders of an ensemble's members into one."""

from math import isnan

import numpy as np

from models.jit import kernel


def combine_orders(orders: np.ndarray, averages: bool) -> np.ndarray:
    """`[member, ...]` to `[1, ...]`."""
    votes = np.array(orders.reshape(len(orders), -1).T, float, order="C")
    return _combine_rows(votes, averages).reshape(1, *orders.shape[1:])


@kernel
def _combine_rows(votes: np.ndarray, averages: bool) -> np.ndarray:
    orders = np.empty(len(votes))
    for row in range(len(votes)):
        orders[row] = combine_votes(votes[row], averages)
    return orders


@kernel
def combine_votes(votes: np.ndarray, averages: bool) -> float:
    """The mean order, or else the median. Of two middle orders, it takes the smaller in size."""
    if averages:
        total = 0.0
        for vote in votes:
            total += vote
        return total / len(votes)
    low, high = _select_rank(votes, (len(votes) - 1) // 2), _select_rank(votes, len(votes) // 2)
    return high if abs(_get_sort_key(high)) < abs(_get_sort_key(low)) else low


@kernel
def _select_rank(votes: np.ndarray, rank: int) -> float:
    """The vote that a stable sort would put at `rank`. Numba's sort is slow to compile."""
    for index, vote in enumerate(votes):
        lower_count = 0
        for other in range(len(votes)):
            key = _get_sort_key(votes[other])
            lower_count += key < _get_sort_key(vote) or (
                key == _get_sort_key(vote) and other < index
            )
        if lower_count == rank:
            break
    return vote


@kernel
def _get_sort_key(order: float) -> float:
    return 0.0 if isnan(order) else order  # NaN holds, which lies between selling and buying
