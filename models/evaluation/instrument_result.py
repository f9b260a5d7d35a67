"""One instrument's ledger steps over one period, and their `equity` and `fills` rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from models.evaluation.pnl import PnlSeries
from models.simulation.ledger import Ledger
from models.simulation.records import Sizing, Status, view_as_bytes

_REFUSALS = {
    Status.HALTED: "trading is halted",
    Status.LIMIT_UP: "price is at the upper limit",
    Status.LIMIT_DOWN: "price is at the lower limit",
    Status.NOT_ENOUGH_CASH: "not enough cash",
    Status.NOTHING_TO_SELL: "nothing to sell",
    Status.T_PLUS_ONE: "shares bought today cannot be sold (T+1)",
}
_REASONS = pl.Series([_REFUSALS.get(status) for status in Status])
_STATUSES = pl.Series(["refused" if status in _REFUSALS else "filled" for status in Status])


@dataclass(frozen=True)
class InstrumentResult:
    """The steps of every seed's account in one instrument, over consecutive bars.

    Attributes:
        ledger: The ledger that executed them.
        seeds: The seed of each row of `all_steps`.
        bars: The bar indices.
        all_steps: `[seed, bar]` STEP records. The outcome of the last order is not known yet.
        labels: The `fold`, `split`, `symbol`, `ts` and `date` of each bar.
    """

    ledger: Ledger
    seeds: Sequence[int]
    bars: range
    all_steps: np.ndarray
    labels: pl.DataFrame

    @property
    def symbol(self) -> str:
        return self.labels["symbol"][0]

    @property
    def decisions(self) -> range:
        """The bars whose order has a known outcome: all but the last."""
        return self.bars[:-1]

    @property
    def steps(self) -> np.ndarray:
        """`[seed, decision]` STEP records."""
        return self.all_steps[:, :-1]

    @property
    def capital(self) -> float:
        return self.ledger.get_stated_capital(self.bars)

    @property
    def is_ruined(self) -> bool:
        return bool((self.pnl.flows["gain"].cumsum(axis=1) < -1 + 1e-9).any())

    @cached_property
    def fill_prices(self) -> np.ndarray:
        return self.ledger.execution_data["fill"][self.decisions.start : self.decisions.stop]

    @cached_property
    def pnl(self) -> PnlSeries:
        return PnlSeries.from_steps(
            self.steps, self.fill_prices, self.capital, self.ledger.compounds
        )

    def build_equity_rows(self) -> pl.DataFrame:
        """Return a row of the `equity` table for each seed and bar."""

        def prepend_zero(field: str) -> np.ndarray:
            return np.pad(self.steps[field], ((0, 0), (1, 0))).ravel()

        members, bars = np.indices((len(self.seeds), self.labels.height)).reshape(2, -1)
        has_targets = self.ledger.sizing <= Sizing.EQUITY
        return self._label_rows(members, bars).with_columns(
            position=prepend_zero("shares"),
            target=prepend_zero("target") if has_targets else pl.lit(None, pl.Float64),
            net_return=self.pnl.returns.ravel(),
            equity=(self.capital + self.pnl.flows["profit"].cumsum(axis=1)).ravel(),
        )

    def build_fill_rows(self) -> pl.DataFrame:
        """Return a row of the `fills` table for each order that was filled or refused."""
        members, decisions = np.nonzero(self.steps["status"])
        orders = view_as_bytes(self.steps)[members, decisions].view(self.steps.dtype)
        return self._label_rows(members, decisions + (not self.ledger.fills_at_close)).with_columns(
            quantity=orders["quantity"],
            price=self.fill_prices[decisions],
            fee=orders["fee"],
            realised_profit=orders["realised"],
            status=_STATUSES[orders["status"]],
            reason=_REASONS[orders["status"]],
        )

    def _label_rows(self, members: np.ndarray, bars: np.ndarray) -> pl.DataFrame:
        return self.labels[bars].with_columns(seed=np.array(self.seeds)[members])
