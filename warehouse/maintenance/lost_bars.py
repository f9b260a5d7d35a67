"""Records the series that lost bars with a damaged file, until those bars are loaded again."""

import json
import shutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from warehouse.errors import WarehouseError
from warehouse.sources import SOURCES
from warehouse.storage.home import Home, write_atomically
from warehouse.storage.store import Snapshot

MAX_NAMED_SYMBOLS = 10
_COLUMNS = ("symbol", "timeframe", "rows")


def _get_directory(home: Home) -> Path:
    return home.store / "lost-bars"


def _read_record(path: Path) -> list[list]:
    return json.loads(path.read_bytes()) if path.exists() else []


def record_lost_bars(home: Home, source: str, series: pl.DataFrame) -> None:
    """Record how many bars each of `series` had before the loss."""
    path = _get_directory(home) / f"{source}.json"
    write_atomically(path, json.dumps(_read_record(path) + series.select(_COLUMNS).rows()).encode())


def clear_lost_bars(home: Home, source: str | None = None) -> None:
    """Accept the losses of one source, or of all."""
    if source:
        (_get_directory(home) / f"{source}.json").unlink(missing_ok=True)
    else:
        shutil.rmtree(_get_directory(home), ignore_errors=True)


def describe_lost_bars(
    home: Home, source: str | None = None, patterns: Sequence[str] = ("*",)
) -> list[str]:
    """One message per source in which series that match `patterns` still lack bars."""
    messages = []
    for path in sorted(_get_directory(home).glob("*.json")):
        if source not in (None, name := path.stem):
            continue
        stored = Snapshot(home).read("series", name).select(_COLUMNS).rows()
        counts = {(symbol, timeframe): rows for symbol, timeframe, rows in stored}
        incomplete = {s for s, t, rows in _read_record(path) if counts.get((s, t), 0) < rows}
        if symbols := sorted(s for s in incomplete if any(fnmatchcase(s, p) for p in patterns)):
            omitted_count = len(symbols) - MAX_NAMED_SYMBOLS
            symbol_list = ", ".join(
                symbols[:MAX_NAMED_SYMBOLS]
            ) + f" and {omitted_count:,} more" * (omitted_count > 0)
            command = f"refresh {name}" if name in SOURCES else f"import PATH --source {name}"
            messages.append(
                f"The table `bars` of source '{name}' lost bars of {symbol_list} with a damaged "
                f"file. Load them again with `tradetrial {command}`, or continue without them "
                "after `tradetrial repair --accept-losses`."
            )
    return messages


def require_no_lost_bars(home: Home, source: str | None, patterns: Sequence[str]) -> None:
    """Raise if bars are lost, since an experiment would run on other data than it specifies."""
    if messages := describe_lost_bars(home, source, patterns):
        raise WarehouseError(messages[0])
