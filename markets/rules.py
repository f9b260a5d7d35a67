"""An instrument's fees and trading rules on each date."""

from collections.abc import Mapping
from datetime import date
from math import inf

import numpy as np

from markets.definitions import MARKETS, Rule

DEFAULT_RULES: dict[str, Rule] = {
    "commission_bp": 0,
    "minimum_commission": 0,
    "transfer_fee_bp": 0,
    "buy_tax_bp": 0,
    "sell_tax_bp": 0,
    "half_spread": 0,
    "lot": 1,  # shares in one unit of an order
    "lot_step": 1,  # order size increment above one lot, in shares
    "can_short": True,
    "can_halt": False,
    "t_plus_one": False,
    "leverage": 1,  # maximum exposure / capital under volatility scaling
    "price_limit": inf,
    "limit_tick": 0,  # tick size to which limit prices are rounded
    "limit_tolerance": 0,  # tolerance for detecting a limit move when prices are off that tick
}


def get_rules(
    market: str, symbol: str, asset_class: str | None = None, special_treatment: bool = False
) -> dict[str, Rule]:
    """The market's rules, overridden by those of the instrument's type or else of its ST state."""
    definition = MARKETS[market]
    overrides = definition.special_treatment if special_treatment else {}
    if instrument_type := definition.find_instrument_type(symbol, asset_class):
        overrides = instrument_type.rules
    return {**DEFAULT_RULES, **definition.rules, **overrides}


def list_changes(rule: Rule) -> list[tuple[date, float]]:
    """The `(effective date, value)` pairs of `rule`, oldest first."""
    dated = rule.items() if isinstance(rule, Mapping) else [("always", rule)]
    return sorted((date.min if k == "always" else date.fromisoformat(k), v) for k, v in dated)


def evaluate_rule(rule: Rule, dates: np.ndarray) -> np.ndarray:
    """The value of `rule` on each of `dates`, both `[bar]`."""
    starts, values = zip(*list_changes(rule), strict=True)
    return np.array(values)[np.searchsorted(np.array(starts, "datetime64[D]"), dates, "right") - 1]
