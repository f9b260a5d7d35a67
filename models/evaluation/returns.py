"""The output of a backtest that a verdict is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

# The source of a strategy's decisions: code that is checked for look-ahead, data or code that
# cannot be checked, or positions from another tool.
type Provenance = Literal["checked", "unchecked", "imported"]


@dataclass(frozen=True)
class StrategyReturns:
    """A strategy's portfolio returns, each `[seed, bar]`, and its backtest's diagnostics.

    Attributes:
        test: Net returns on the test split.
        by_cost: Those of the same orders at each flat cost in basis points, ascending from 0.
        delayed: Those of the same orders, sent one bar later.
        executable: Those of the same orders, without stale prices.
        train: Net returns on the training splits, concatenated.
        fills_at_close: Whether orders filled at the close on which they were decided.
        is_ruined: Whether any account lost all of its capital in the test.
        has_look_ahead: Whether `LookAheadDetector` found the positions implausibly accurate.
        provenance: The source of the decisions.
    """

    test: np.ndarray
    by_cost: Mapping[int, np.ndarray]
    delayed: np.ndarray
    executable: np.ndarray
    train: np.ndarray | None = None
    fills_at_close: bool = False
    is_ruined: bool = False
    has_look_ahead: bool = False
    provenance: Provenance = "checked"
