"""Simple rules that an agent has to beat."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from models.simulation.ledger import Ledger
from models.simulation.market import Market
from models.simulation.records import Sizing, copy_records


@dataclass(frozen=True)
class Baseline:
    """A trading rule.

    Attributes:
        target: The target on each bar, in [-1, 1]. Null holds the position.
        buys_once: Whether to spend all the capital at the first opportunity, and then hold.
        lots: If not 0, the order in an account that trades lots is `target * lots`.
        by_inverse_volatility: Whether raw portfolio weights are inverse volatilities, or else 1.
        whole_lots: Whether an account that trades lots rounds the target position to whole ones.
    """

    target: pl.Expr
    buys_once: bool = False
    lots: int = 0
    by_inverse_volatility: bool = False
    whole_lots: bool = False

    def get_ledger(self, market: Market) -> Ledger:
        """Return a ledger with the agent's fees, fills and rules, and this rule's sizing."""
        ledger, kind = market.ledger, market.account.kind
        if self.buys_once:
            # A price that can cross 0 has no percentage returns, and does not ruin a fully paid
            # position.
            compounds = not (kind == "volatility" and market.allows_negative_prices)
            terms = (kind == "cash", ledger.fills_at_close, compounds, compounds)
            return Ledger(ledger.execution_data, Sizing.BUY_ONCE, ledger.capital, *terms)
        if market.account.holds_targets or self.lots:
            return ledger
        execution_data = copy_records(ledger.execution_data)
        execution_data["can_short"] = False
        terms = (self.whole_lots, ledger.fills_at_close, True, True)
        return Ledger(execution_data, Sizing.EQUITY, ledger.capital, *terms)

    def compute_orders(self, market: Market) -> np.ndarray:
        """Return the `[bar]` orders for every row of `market.frame`."""
        size = self.lots if self.lots and not market.account.holds_targets else 1
        orders = market.frame.with_columns(order=self.target * float(size))["order"]
        targets = orders.cast(pl.Float64).to_numpy()
        if market.account.kind != "portfolio":
            return targets
        raw_weights = (
            market.inverse_volatility if self.by_inverse_volatility else np.ones(len(targets))
        )
        spans = [instrument.bars for instrument in market.instruments]
        weights = market.allocate(spans, [raw_weights[None, s.start : s.stop] for s in spans])
        return targets.clip(0, 1) * np.hstack(weights)[0]


_macd, _rsi = pl.col("macd"), pl.col("rsi_14")

BASELINES = {
    "buy-and-hold": Baseline(pl.lit(1), buys_once=True),
    "long": Baseline(pl.lit(1)),
    "sign": Baseline(pl.col("change_1y").sign().fill_null(0)),
    "macd": Baseline((_macd * (-_macd * _macd / 4).exp() / 0.89).fill_null(0)),
    "rsi": Baseline(pl.when(_rsi < 30).then(1).when(_rsi > 70).then(-1), lots=10),
    "equal-weight": Baseline(pl.lit(1)),
    "inverse-volatility": Baseline(pl.lit(1), by_inverse_volatility=True),
}
DEFAULT_BASELINES = ("buy-and-hold", "long", "sign", "macd")
PORTFOLIO_BASELINES = ("equal-weight", "inverse-volatility")  # these replace `long`
