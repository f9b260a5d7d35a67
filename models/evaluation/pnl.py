"""Per-bar profit and loss of one account or of several, and the metrics computed from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.jit import kernel
from models.simulation.metrics import compute_performance
from models.simulation.records import Status

_AVERAGED = ("gain", "traded", "invested")  # relative quantities, averaged over accounts
_SUMMED = ("profit", "costs_paid", "realised_profit", "trades")


def compute_returns(
    gains: np.ndarray, compounds: bool, flow: np.ndarray | None = None
) -> np.ndarray:
    """Convert amounts per unit of starting capital to returns.

    Args:
        gains: `[seed, bar]` profit per unit of starting capital.
        compounds: Whether to divide by the equity before each bar. If not, nothing changes.
        flow: `[seed, bar]` amounts to convert instead of `gains`, which still determine equity.

    Returns:
        `[seed, bar]` returns. With `compounds`, they are 0 once the equity is 0.
    """
    flow = gains if flow is None else flow
    return _divide_by_equity(gains, flow) if compounds else flow


@kernel
def _divide_by_equity(gains: np.ndarray, flow: np.ndarray) -> np.ndarray:
    returns = np.empty(flow.shape)
    for seed in range(len(gains)):
        equity = 1.0
        for bar in range(gains.shape[1]):
            returns[seed, bar] = flow[seed, bar] / equity if equity > 1e-12 else 0.0
            equity += gains[seed, bar]
    return returns


class PnlSegment(NamedTuple):
    """A slice of a `PnlSeries`, with `returns` and `turnover`, that can be concatenated."""

    flows: dict[str, np.ndarray]
    bar_count: int
    years: float


@dataclass(frozen=True)
class PnlSeries:
    """Profit, trading and costs on each bar. The first bar opens the account, and has none.

    Attributes:
        flows: `[seed, bar]` arrays. `gain` (profit) and `traded` (value) are per unit of starting
            capital, and `invested` is the fraction of instruments with a position. The others
            are named after the metrics that sum them.
        compounds: Whether returns are relative to current equity.
    """

    flows: dict[str, np.ndarray]
    compounds: bool

    @classmethod
    def zeros(cls, seed_count: int, bar_count: int, compounds: bool) -> PnlSeries:
        flows = {name: np.zeros((seed_count, bar_count)) for name in _AVERAGED + _SUMMED}
        return cls(flows, compounds)

    @classmethod
    def from_steps(
        cls, steps: np.ndarray, fill_prices: np.ndarray, capital: float, compounds: bool
    ) -> PnlSeries:
        """Record each of `steps[seed, bar]` on the bar after its decision."""
        series = cls.zeros(len(steps), steps.shape[1] + 1, compounds)
        is_filled = steps["status"] == Status.FILLED
        traded = np.abs(steps["quantity"] * fill_prices) * is_filled
        averaged = (steps["profit"] / capital, traded / capital, steps["shares"] != 0)
        summed = (steps["profit"], steps["fee"], steps["realised"], is_filled)
        for flow, values in zip(series.flows.values(), averaged + summed, strict=True):
            flow[:, 1:] = values
        return series

    def add_instrument(
        self, other: PnlSeries, indices: np.ndarray, instrument_count: int, account_count: int
    ) -> None:
        """Add one instrument's series to this total.

        Args:
            other: The instrument's series.
            indices: The index in this series of each bar of `other`.
            instrument_count: The number of instruments in the total.
            account_count: The number of equal starting capitals in the total.
        """
        divisors = {"gain": account_count, "traded": account_count, "invested": instrument_count}
        for name, flow in other.flows.items():
            self.flows[name][:, indices] += flow / divisors.get(name, 1)

    @property
    def returns(self) -> np.ndarray:
        """`[seed, bar]` net returns."""
        return compute_returns(self.flows["gain"], self.compounds)

    def get_segment(self, bars: slice, bars_a_year: float) -> PnlSegment:
        turnover = compute_returns(self.flows["gain"], self.compounds, self.flows["traded"])
        flows = self.flows | {"returns": self.returns, "turnover": turnover}
        elapsed = slice(max(bars.start, 1), bars.stop)  # the opening bar has no return
        years = (elapsed.stop - elapsed.start) / bars_a_year
        flows = {name: flow[:, elapsed] for name, flow in flows.items()}
        return PnlSegment(flows, bars.stop - bars.start, years)


def compute_metrics(segments: Sequence[PnlSegment], compounds: bool) -> dict[str, np.ndarray]:
    """Return `[seed]` values of the `metrics` table's columns over the concatenated `segments`."""
    flows = {name: np.hstack([s.flows[name] for s in segments]) for name in segments[0].flows}
    totals = {name: flow.sum(1) for name, flow in flows.items()}
    returns, years = flows["returns"], sum(segment.years for segment in segments) or np.nan
    if not returns.size:
        returns = np.zeros((len(returns), 1))
    return {
        **compute_performance(returns, compounds, returns.shape[1] / years),
        **{name: totals[name] for name in _SUMMED},
        "turnover": totals["turnover"] / years,
        "time_in_market": totals["invested"] / returns.shape[1],
        "bars": np.full(len(returns), sum(segment.bar_count for segment in segments)),
    }
