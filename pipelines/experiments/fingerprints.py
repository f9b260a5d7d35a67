"""Fingerprints of settings, data and behaviour. They depend on values, not on identifiers."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from markets.rules import DEFAULT_RULES, list_changes
from models.simulation.account import AccountConfig, Fees
from models.simulation.execution_data import get_instrument_rules
from models.simulation.ledger import LEDGER_VERSION
from models.simulation.market import Market
from pipelines.experiments.plugins import CodePlugin

BAR_VALUES = ("ts", "date", "open", "high", "low", "close", "volume", "adj_factor", "prev_close")
# Frozen. A setting is omitted when it has this value, so a release that changes a default changes
# the fingerprint. A setting that is not listed is omitted at its current default.
FORMAT_1_DEFAULTS = json.loads(
    files("pipelines.experiments").joinpath("format_1_defaults.json").read_bytes()
)
_HEX_DIGITS = 24


def hash_text(text: str, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.nan_to_num(array, nan=-1e300).tobytes())
    return digest.hexdigest()[:_HEX_DIGITS]


def compute_fingerprint(*values: object) -> str:
    """A truncated SHA-256 of the canonical JSON of `values`."""
    return hash_text(json.dumps(to_canonical(values), sort_keys=True))


def to_canonical(value: Any, reference: Any = None) -> Any:
    """Convert `value` to JSON types, writing 1.0 as 1.

    Args:
        value: Settings, a plugin, a date, a scalar, or a container of those.
        reference: The frozen defaults of a settings object. A field is omitted when it equals its
            entry here or, if it has no entry, its declared default.
    """
    match value:
        case CodePlugin():
            return {"name": value.name, "source": value.source}
        case BaseModel():
            frozen = reference if isinstance(reference, dict) else {}
            fields = type(value).model_fields
            defaults = {name: _get_default(field) for name, field in fields.items()} | frozen
            dumped = {name: to_canonical(item, frozen.get(name)) for name, item in value}
            return {
                name: item
                for name, item in dumped.items()
                if item != {} or not isinstance(frozen.get(name), dict)
                if item != to_canonical(defaults.get(name))
            }
        case Mapping():
            return {key: to_canonical(item) for key, item in value.items()}
        case list() | tuple():
            return [to_canonical(item) for item in value]
        case date():
            return value.isoformat()
        case float() if value.is_integer():
            return int(value)
    return value


def _get_default(field: Any) -> Any:
    has_no_static_default = field.is_required() or field.default_factory_takes_validated_data
    return None if has_no_static_default else field.get_default(call_default_factory=True)


def hash_columns(bars: pl.DataFrame, columns: Sequence[str]) -> str:
    """A fingerprint of `columns`, and of which rows belong to which symbol and market."""
    series = bars.group_by("symbol", "market", maintain_order=True).len().rows()
    values = bars.select(pl.col(columns).to_physical())
    return compute_fingerprint(series, [hash_text("", column.to_numpy()) for column in values])


def hash_bars(bars: pl.DataFrame, user_columns: Sequence[str] = ()) -> str:
    return hash_columns(bars, (*BAR_VALUES, "special_treatment", *user_columns))


def group_by_rules(
    bars: pl.DataFrame, account: AccountConfig, fees: Fees | None
) -> dict[str, list[str]]:
    """Group the symbols of `bars` by their trading rules, keyed by the rules' JSON.

    Only rules that differ from the defaults count, and only up to the last date of `bars`.
    """
    last_date = bars.select(pl.max("date")).item()

    @cache
    def serialize_changes(rules: str) -> str:
        changes = {
            name: [change for change in list_changes(rule) if change[0] <= last_date]
            for name, rule in json.loads(rules).items()
            if rule != DEFAULT_RULES[name]
        }
        return json.dumps(to_canonical(changes), sort_keys=True)

    series = bars.group_by("symbol", maintain_order=True).agg(
        pl.first("market", "asset_class"), pl.any("special_treatment")
    )
    groups = defaultdict(list)
    for symbol, market, asset_class, has_special_treatment in series.iter_rows():
        states = sorted({symbol in account.special_treatment, has_special_treatment})
        rules = (get_instrument_rules(market, symbol, asset_class, s, fees) for s in states)
        groups["".join(serialize_changes(json.dumps(item)) for item in rules)].append(symbol)
    return groups


def hash_execution(groups: Mapping[str, Sequence[str]], sample: Market) -> str:
    """A fingerprint of the trading rules and of the ledger's output under them.

    `sample` holds the first symbol of each of `groups`. Fixed orders are replayed on it, so a
    change to the ledger's arithmetic changes the fingerprint, and a refactoring does not.
    """
    ledger, spans = sample.ledger, [instrument.bars for instrument in sample.instruments]
    choices = sample.orders if sample.account.kind != "portfolio" else np.array([0, 1 / len(spans)])
    # An irregular sequence that depends on no library's random number generator.
    orders = [choices[np.arange(len(span))[None] ** 2 // 97 % len(choices)] for span in spans]
    steps = np.concatenate(
        ledger.replay_all(spans, orders, ledger.open_accounts(1, len(spans))), axis=1
    )
    # Rounded to single precision; adding 0 removes the sign of -0.
    outputs = (
        steps[name].astype(np.float32) + np.float64(0)
        for name in ("quantity", "fee", "earned", "profit")
    )
    return compute_fingerprint(LEDGER_VERSION, groups, hash_text("", *outputs))
