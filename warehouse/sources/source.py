"""The interface of a source, and the context of one refresh."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, field_validator

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import BarBatch, IngestResult
from warehouse.ingestion.ingest import ingest_batches
from warehouse.progress import ProgressLogger
from warehouse.schema.market import SERIES_KEYS
from warehouse.storage.home import Home, write_atomically
from warehouse.storage.store import FILE_ROWS, Snapshot, begin_transaction

COMMIT_SECONDS = 30  # commit interval, which bounds the work that a killed process loses


class NotConfiguredError(WarehouseError):
    """The source lacks a required setting, which the message names."""


class SourceSettings(BaseModel):
    """The settings of every source. One that is left at its default keeps its saved value."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    symbols: list[str] = Field([], description="Symbols to add to those already stored.")

    @field_validator("symbols", "timeframes", mode="before", check_fields=False)
    @classmethod
    def _split_list_setting(cls, value: Any) -> Any:
        return str(value).replace(",", " ").split() if isinstance(value, str | int) else value


@dataclass(frozen=True)
class Source:
    """A data source. To add one, define it in a module and register it in `SOURCES`.

    Attributes:
        name: The name in commands, settings and the `source` column.
        description: One line for users.
        settings: The model of its settings.
        fetch: Fetches bars and passes them to `RefreshContext.add_batch`.
        live: Whether it publishes new bars, so that it is refreshed on a schedule.
        includes_delisted: Whether a series that ended long ago is delisted rather than stale.
    """

    name: str
    description: str
    settings: type[SourceSettings]
    fetch: Callable[[RefreshContext], None]
    live: bool = True
    includes_delisted: bool = False


def get_state_path(home: Home, name: str) -> Path:
    """The file of a source's settings and progress. It exists once the source has been used."""
    return home.store / "sources" / f"{name}.json"


class RefreshContext:
    """One refresh of one source: the symbols to fetch, and the buffer for fetched bars.

    `progress` is the source's own record of what it has loaded. It is saved only after the pending
    batches are stored, so it is never ahead of the warehouse.
    """

    def __init__(
        self,
        home: Home,
        name: str,
        settings: SourceSettings,
        required_symbols: Sequence[str],
        is_explicit: bool,
    ) -> None:
        self.home, self.name, self.is_explicit = home, name, is_explicit
        self.required_symbols = _normalise_symbols(required_symbols)  # if any, only these
        self.result = IngestResult()
        self._state_path = get_state_path(home, name)
        self.has_saved_state = self._state_path.exists()
        state = json.loads(self._state_path.read_bytes()) if self.has_saved_state else {}
        self.progress: dict[str, Any] = state.get("progress", {})
        saved_settings = state.get("settings", {})
        self.configured_symbols = _normalise_symbols(
            [*saved_settings.get("symbols", []), *settings.symbols]
        )
        self.settings: Any = type(settings)(
            **saved_settings | settings.model_dump(exclude_defaults=True)
        )
        self.pending_batches: list[BarBatch] = []
        self._committed_at, self._progress_logger = time.monotonic(), ProgressLogger()

    def read_series(self) -> pl.DataFrame:
        return Snapshot(self.home).read("series", self.name)

    def list_symbols(self) -> list[str]:
        """The required symbols, or else all stored and configured ones."""
        return self.required_symbols or _normalise_symbols(
            [*self.read_series()["symbol"], *self.configured_symbols]
        )

    def add_batch(self, batch: BarBatch) -> None:
        """Buffer `batch`, and commit if the buffer is full or `COMMIT_SECONDS` have elapsed."""
        self.pending_batches.append(batch)
        is_full = sum(pending.bars.height for pending in self.pending_batches) >= FILE_ROWS // 2
        if is_full or time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()

    def remove_series(self, symbols: Sequence[str]) -> None:
        """Remove stored series that are about to be reloaded in full."""
        self.commit()  # first, so that after a crash no removed bar is recorded as loaded
        with begin_transaction(self.home) as transaction:
            series = transaction.read("series", self.name).filter(pl.col("symbol").is_in(symbols))
            for table in ("bars", "features", "coverage", "series"):
                transaction.remove_series(table, self.name, series.select(SERIES_KEYS))

    def reject_symbol(self, symbol: str, reason: str) -> None:
        """Record a failure for `symbol`, and remove it from the configured symbols."""
        self.result.failures.append(f"{symbol}: {reason}")
        self.configured_symbols = [name for name in self.configured_symbols if name != symbol]

    def log_progress(self, message: str) -> None:
        self._progress_logger(f"{self.name}: {message}")

    def commit(self) -> None:
        """Store the pending batches, then save the settings and the progress."""
        if self.pending_batches:
            stored = ingest_batches(self.home, self.name, self.pending_batches)
            for field, value in vars(stored).items():
                setattr(self.result, field, getattr(self.result, field) + value)
            self.pending_batches = []
        settings = self.settings.model_dump(exclude_defaults=True) | {
            "symbols": self.configured_symbols
        }
        state = {"settings": settings, "progress": self.progress}
        write_atomically(self._state_path, json.dumps(state).encode())
        self._committed_at = time.monotonic()


def _normalise_symbols(symbols: Sequence[str]) -> list[str]:
    return sorted({symbol.strip().upper() for symbol in symbols})
