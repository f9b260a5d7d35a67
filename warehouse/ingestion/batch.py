"""The input and the result of ingestion."""

from dataclasses import dataclass, field

import polars as pl

from warehouse.storage.store import get_schema

# Bars as a source supplies them. A null adj_factor is derived from prev_close, or else is 1.
BATCH_SCHEMA = pl.Schema(
    {name: dtype for name, dtype in get_schema("bars").items() if name != "source"}
    | {"market": pl.String(), "asset_class": pl.String(), "special_treatment": pl.Boolean()}
)
REJECTED_SCHEMA = pl.Schema({k: v for k, v in get_schema("quarantine").items() if k != "source"})
HALTS_SCHEMA = pl.Schema({"symbol": pl.String(), "date": pl.Date()})


@dataclass(frozen=True)
class BarBatch:
    """Valid bars, sorted by symbol, timeframe and time, with the rejected rows and messages."""

    bars: pl.DataFrame = field(default_factory=BATCH_SCHEMA.to_frame)
    rejected: pl.DataFrame = field(default_factory=REJECTED_SCHEMA.to_frame)
    notes: tuple[str, ...] = ()  # what was inferred or skipped
    failures: tuple[str, ...] = ()  # files or symbols that did not load, each with cause and remedy
    # Days that the input marks as not traded. They arrive no later than the bars that follow them.
    halts: pl.DataFrame = field(default_factory=HALTS_SCHEMA.to_frame)


@dataclass
class IngestResult:
    """The row counts and messages of an ingestion."""

    bars: int = 0
    changed_bars: int = 0
    quarantined: int = 0
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
