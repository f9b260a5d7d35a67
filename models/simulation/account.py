"""The configuration of an account and of its fees."""

from math import inf, nan
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from models.config import BaseConfig

Fill = Literal["next-open", "close"]
Action = float | Literal["hold", "buy-all", "sell-all"]

_NAMED_ORDERS = {"hold": nan, "buy-all": inf, "sell-all": -inf}


class Fees(BaseConfig):
    """A fee schedule that replaces all of the market's fees and taxes."""

    commission_bp: NonNegativeFloat = 0
    """Commission, in basis points of the value of each fill."""
    minimum_commission: NonNegativeFloat = 0
    """Minimum commission per fill, in the price's currency. Only whole-lot accounts pay it."""
    buy_tax_bp: NonNegativeFloat = 0
    """Tax, in basis points of the value of each purchase."""
    sell_tax_bp: NonNegativeFloat = 0
    """Tax, in basis points of the value of each sale."""
    half_spread: NonNegativeFloat = 0
    """Half the bid-ask spread, in the price's currency, charged per unit traded."""


class AccountConfig(BaseConfig):
    """How orders are sized and returns are measured."""

    kind: Literal["volatility", "equity", "cash", "shares", "portfolio"] = "volatility"
    """`volatility`: an order is a target in [-1, 1], scaled to `volatility_target`; returns are
    additive. `equity`: a target is a fraction of equity; returns compound. `cash`: orders are in
    lots, limited by cash; returns compound. `shares`: orders are in lots, with no limit on cash;
    returns are additive. `portfolio`: all instruments share one capital, with long-only weights
    that sum to at most 1; returns compound."""
    capital: PositiveFloat | None = None
    """Starting cash of each instrument's account, or of the whole portfolio. The default is
    100,000 for `cash` and `shares`, and 1 otherwise. If it is unset, a `shares` account reports
    returns relative to the value of 100 lots at the period's first close."""
    volatility_target: PositiveFloat = 0.10
    """Annualised volatility of a target of 1 in a `volatility` account. It is also the target of
    the rows of `class_metrics` that are `volatility_targeted`."""
    actions: list[Action] | None = Field(None, min_length=2, max_length=201)
    """The discrete action space: `hold` and targets in [-1, 1], or, for `cash` and `shares`,
    whole numbers of lots, `hold`, `buy-all` (not `shares`) and `sell-all`. The default is the
    targets -1, 0 and 1 (0 and 1 if no instrument can be shorted), or `hold`, `buy-all` and
    `sell-all`."""
    special_treatment: list[str] = Field(default_factory=list)
    """Chinese main-board symbols that have the special treatment (ST) price limit on every date,
    in addition to the ST periods in the warehouse."""

    @property
    def holds_targets(self) -> bool:
        """Whether orders are targets, rather than numbers of lots."""
        return self.kind in ("volatility", "equity", "portfolio")

    @property
    def starting_capital(self) -> float:
        return self.capital or (1.0 if self.holds_targets else 100_000.0)

    def list_orders(self, can_short: bool) -> list[float]:
        """Return the ledger order for each discrete action."""
        actions: list[Action] = ["hold", "buy-all", "sell-all"]
        if self.holds_targets:
            actions = [-1, 0, 1] if can_short else [0, 1]
        return [_NAMED_ORDERS[a] if isinstance(a, str) else a for a in self.actions or actions]

    @model_validator(mode="after")
    def _validate_actions(self) -> Self:
        if self.holds_targets and any(abs(order) > 1 for order in self.list_orders(can_short=True)):
            raise ValueError(
                f"actions of a '{self.kind}' account must be 'hold' or targets from -1 to 1; "
                "to trade in lots, set account.kind = 'cash'"
            )
        if not self.holds_targets and any(
            0 < order % 1 < 1 for order in self.list_orders(can_short=False)
        ):
            raise ValueError(f"actions of a '{self.kind}' account must be whole numbers of lots")
        if self.kind == "shares" and inf in self.list_orders(can_short=False):
            raise ValueError(
                "a 'shares' account has no limit on cash, so it cannot 'buy-all'; "
                "set account.actions = ['hold', 1, 'sell-all']"
            )
        return self
