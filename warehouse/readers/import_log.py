"""Collects an import's notes, failures and per-series row counts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from markets.definitions import DEFAULT_MARKET
from warehouse.errors import WarehouseError
from warehouse.readers.cells import Sheet
from warehouse.readers.timing import UNSTATED_ZONE

MAX_LISTED_NAMES = 5
_COUNT_LABELS = {
    "kept": "kept",
    "rejected": "rejected",
    "merged": "merged into the bar of their day or period",
    "idle": "without trading skipped",
    "unfinished": "unfinished skipped",
}


@dataclass
class _SeriesSummary:
    market: str | None
    zone: str | None
    file: str
    provenance: tuple[object, ...]
    days: tuple[date, ...] = ()  # the first and the last
    counts: Counter[str] = field(default_factory=Counter)


class ImportLog:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)
        self._series: dict[tuple[str, str], _SeriesSummary] = {}

    def add_note(self, message: str, name: str) -> None:
        """Record a note on a file or symbol. Notes with equal `message` share one line."""
        self._notes[message][name] = None

    def add_failure(self, name: str, error: Exception) -> None:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, WarehouseError):
            cause = f"It cannot be read ({cause}). Check that it is complete and readable."
        self.failures.append(f"{name}: {cause}")

    def register_sheet(self, sheet: Sheet, sheet_series: list[dict]) -> bool:
        """Count a sheet's series, or return False if an unrelated file already supplied one."""
        # Chunks and later downloads of one series share a directory, and a name except for digits.
        provenance = (sheet.file.directories, re.sub(r"[\W\d_]", "", sheet.file.stem))
        for series in sheet_series:
            summary = self._series.get((series["symbol"], series["timeframe"]))
            if (
                summary
                and summary.provenance != provenance
                and _has_large_overlap(summary.days, series)
            ):
                hint = "Import it with its own --symbol or --source, or alone with --replace."
                message = f"{summary.file} gives {series['symbol']} bars for the same days. {hint}"
                self.add_failure(sheet.file.name, WarehouseError(message))
                return False
        for series in sheet_series:
            new = _SeriesSummary(series["market"], series["zone"], sheet.file.name, provenance)
            summary = self._series.setdefault((series["symbol"], series["timeframe"]), new)
            summary.counts.update({name: series[name] for name in _COUNT_LABELS})
            if series["kept"]:
                days = (*summary.days, series["first"], series["last"])
                summary.days = min(days), max(days)
            if series["zone"] == UNSTATED_ZONE:
                self.add_note(
                    "Times taken as UTC, unless --timezone says otherwise", series["symbol"]
                )
            if series.get("is_unlinked"):
                self.add_note(
                    "Split on the first row not applied; import it together with the day before",
                    series["symbol"],
                )
        if unused_columns := sheet.table.layout.unused_columns:
            self.add_note(f"Columns not read ({', '.join(unused_columns)})", sheet.file.name)
        if not sheet.table.layout.names:
            roles = ", ".join(role for role, _ in sheet.table.layout.groups[0][1])
            self.add_note(f"No header, so read as {roles}", sheet.file.name)
        return True

    def format_notes(self) -> tuple[str, ...]:
        """The notes, then a line per series. Notes are first because long output is truncated."""
        notes = (f"{message}: {_abbreviate_names(names)}" for message, names in self._notes.items())
        return (*notes, *(_describe_series(*key, summary) for key, summary in self._series.items()))


def _has_large_overlap(days: tuple[date, ...], series: dict) -> bool:
    if not days or not series["kept"]:
        return False
    shared = min(days[1], series["last"]) - max(days[0], series["first"])
    return shared.days >= 0 and shared * 4 >= 3 * min(
        days[1] - days[0], series["last"] - series["first"]
    )


def _abbreviate_names(names: Iterable[str]) -> str:
    names = list(map(str, names))
    more = f" and {len(names) - MAX_LISTED_NAMES:,} more" if names[MAX_LISTED_NAMES:] else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + more


def _describe_series(symbol: str, timeframe: str, summary: _SeriesSummary) -> str:
    facts = [
        f"market {summary.market}"
        if summary.market
        else f"market not stated ({DEFAULT_MARKET} if new)",
        summary.zone and f"times in {summary.zone}",
        " to ".join(map(str, summary.days)),
        *(
            f"{summary.counts[name]:,} {label}"
            for name, label in _COUNT_LABELS.items()
            if summary.counts[name] or name in ("kept", "rejected")
        ),
    ]
    return f"{symbol} {timeframe}: {', '.join(filter(None, facts))}"
