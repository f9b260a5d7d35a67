"""Loads `data/*.toml`, one file for each market. Importing this module loads no data library."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from importlib.resources import files
from typing import Any

# A constant, or values keyed by the ISO date on which each takes effect; `always` is the first.
type Rule = float | Mapping[str, float]

DEFAULT_MARKET = "us"


@dataclass(frozen=True)
class InstrumentType:
    """Instruments whose rules differ from those of their market."""

    name: str
    rules: Mapping[str, Rule]
    symbols: str | None = None  # a regular expression that matches the start of their symbols
    asset_classes: Sequence[str] = ()  # in lower case

    def matches(self, symbol: str, asset_class: str | None) -> bool:
        by_symbol = self.symbols and re.match(self.symbols, symbol)
        return bool(by_symbol) or (asset_class or "").lower() in self.asset_classes


@dataclass(frozen=True)
class MarketDefinition:
    """The contents of one market's TOML file."""

    name: str
    description: str
    zone: str
    closes: timedelta  # local time after midnight at which a daily bar is final
    session: timedelta  # from the open to the close
    jump_ratio: float  # a daily move beyond this ratio suggests a missed split
    days_a_week: int = 5
    exchange: str | None = None  # the calendar's name in exchange_calendars; None means no holidays
    calendar_start: date = date.min
    annual_holidays: Mapping[str, int] = field(default_factory=dict)  # "MM-DD" to its first year
    symbols: str | None = None  # a regular expression for whole symbols that imply this market
    allows_negative_prices: bool = False
    has_corporate_actions: bool = True  # whether `prev_close` can imply an adjustment factor
    pads_halts: bool = False  # whether vendors export halted days as zero-volume rows
    rules: Mapping[str, Rule] = field(default_factory=dict)
    special_treatment: Mapping[str, Rule] = field(default_factory=dict)  # for the default type
    instrument_types: Sequence[InstrumentType] = ()  # the first match applies

    @property
    def is_continuous(self) -> bool:
        """Whether each trading day opens at the previous day's close."""
        return self.session == timedelta(days=1)

    @property
    def week_mask(self) -> tuple[bool, ...]:
        """Whether the market trades on each day from Monday to Sunday."""
        return tuple(day < self.days_a_week for day in range(7))

    def find_instrument_type(self, symbol: str, asset_class: str | None) -> InstrumentType | None:
        return next((t for t in self.instrument_types if t.matches(symbol, asset_class)), None)


def parse_definition(name: str, text: str) -> MarketDefinition:
    """Parse `text`, the TOML file of the market `name`."""
    table: dict[str, Any] = tomllib.loads(text)
    closes, session = (timedelta(hours=table.pop(key)) for key in ("close_hour", "session_hours"))
    instrument_types = [
        InstrumentType(key, **type_fields)
        for key, type_fields in table.pop("instrument_types", {}).items()
    ]
    return MarketDefinition(
        name, closes=closes, session=session, instrument_types=instrument_types, **table
    )


def find_market(symbol: str) -> str | None:
    """The market that an upper-case symbol implies, such as `hk` for 0700.HK."""
    matching = (m.name for m in MARKETS.values() if m.symbols and re.fullmatch(m.symbols, symbol))
    return next(matching, None)


MARKETS = {
    (name := file.name.removesuffix(".toml")): parse_definition(name, file.read_text("utf-8"))
    for file in sorted(files("markets").joinpath("data").iterdir(), key=lambda file: file.name)
    if file.name.endswith(".toml")
}
