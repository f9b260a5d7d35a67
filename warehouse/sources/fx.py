"""A directory of intraday FX exports, stored as given and resampled to coarser timeframes."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from pydantic import Field, field_validator

from warehouse.errors import WarehouseError
from warehouse.ingestion.resample import can_resample, get_bar_times, parse_duration, resample_bars
from warehouse.ingestion.validation import validate_bars
from warehouse.readers.dialects import DIALECTS
from warehouse.readers.options import ImportOptions
from warehouse.readers.symbols import normalise_symbol, parse_file_name
from warehouse.sources.local import LocalFiles, resolve_path, stat_input_file
from warehouse.sources.source import NotConfiguredError, RefreshContext, Source, SourceSettings
from warehouse.storage.store import Snapshot

CLOCK_VERSION = 2  # version 1 read HistData as UTC-5 all year


class FxSettings(SourceSettings):
    folder: str | None = Field(None, description="The directory that holds the exports.")
    timezone: str | None = Field(
        None,
        description="Time zone of timestamps with no offset, such as Europe/Athens. Default: UTC.",
    )
    timeframes: list[str] | None = Field(
        None, description="Coarser timeframes to resample to and store, such as 12h and 1d."
    )

    _resolve_directory = field_validator("folder")(resolve_path)

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str) -> str:
        ImportOptions(timezone=timezone)
        return timezone

    @field_validator("timeframes")
    @classmethod
    def _sort_timeframes(cls, timeframes: list[str]) -> list[str]:
        return sorted(set(timeframes), key=parse_duration)


def _fetch_bars(context: RefreshContext) -> None:
    if not context.settings.folder:
        raise NotConfiguredError(
            "fx needs intraday files. Run `tradetrial refresh fx --set folder=PATH`, "
            "or use the source ecb for daily rates."
        )
    local_files = LocalFiles(context, Path(context.settings.folder), "folder")
    from_files: dict[str, list[str]] = context.progress.setdefault("from_files", {})
    resampled: dict[str, dict[str, bool]] = context.progress.setdefault("up_to_date", {})
    _invalidate_changed_timezones(context, local_files)

    options = ImportOptions(market="fx", timezone=context.settings.timezone)
    exported_at = max(stat_input_file(file).st_mtime for file in local_files.files)
    for batch in local_files.read_changed(local_files.files, options):
        for symbol, timeframe in batch.bars.select("symbol", "timeframe").unique().rows():
            from_files[symbol] = sorted({*from_files.get(symbol, []), timeframe})
            resampled[symbol] = dict.fromkeys(resampled.get(symbol, {}), False)
        context.add_batch(replace(batch, bars=_drop_unfinished_bar(batch.bars, exported_at)))
    context.commit()

    series = context.read_series()
    for symbol in context.list_symbols():
        if symbol not in series["symbol"]:
            context.reject_symbol(
                symbol, f"no file in {local_files.root} holds it. Add an export of it there."
            )
        elif symbol in from_files:
            pair_series = series.filter(
                pl.col("timeframe").is_in(from_files[symbol]), symbol=symbol
            )
            states = dict.fromkeys(context.settings.timeframes or [], False) | resampled[symbol]
            for timeframe, is_current in states.items():
                if not is_current and timeframe not in from_files[symbol]:
                    _resample_pair(context, pair_series, symbol, timeframe)


def _resample_pair(
    context: RefreshContext, series: pl.DataFrame, symbol: str, timeframe: str
) -> None:
    """Resample `symbol` to `timeframe` from its longest series that divides it."""
    usable = [fine for fine in series["timeframe"] if can_resample(fine, timeframe)]
    if not usable:
        available = ", ".join(series["timeframe"])
        context.result.failures.append(
            f"{symbol}: its {available} bars cannot be resampled to {timeframe}. "
            "Add a finer export."
        )
        return
    age = pl.col("first_date") - pl.col("last_date")
    base = series.filter(pl.col("timeframe").is_in(usable)).sort(age, -pl.col("rows")).head(1)
    bars = resample_bars(
        Snapshot(context.home).read_series("bars", context.name, base), timeframe, "fx"
    )
    context.progress["up_to_date"][symbol][timeframe] = True
    context.add_batch(validate_bars(bars.with_columns(market=pl.lit("fx")), origin="resampling"))


def _drop_unfinished_bar(bars: pl.DataFrame, exported_at: float) -> pl.DataFrame:
    """Drop a last bar that was still open at the Unix time `exported_at`."""
    export_time = datetime.fromtimestamp(exported_at, UTC).replace(tzinfo=None)
    is_last = pl.col("ts") == pl.max("ts").over("symbol", "timeframe")
    for timeframe in bars["timeframe"].unique():
        begins, ends = get_bar_times(timeframe, "fx")
        bars = bars.remove(is_last, begins <= export_time, ends > export_time, timeframe=timeframe)
    return bars


def _invalidate_changed_timezones(context: RefreshContext, local_files: LocalFiles) -> None:
    """Remove the pairs whose files were parsed in another time zone, so that they are reloaded."""
    progress, timezone = context.progress, context.settings.timezone
    is_same_directory = any(file.name in local_files.loaded for file in local_files.files)
    if progress.get("timezone") != timezone and is_same_directory:
        _invalidate_pairs(
            context, local_files, set(progress["from_files"]), "A new timezone", "keep the timezone"
        )
    elif progress.get("clock_version") != CLOCK_VERSION and not timezone:
        histdata = re.compile(DIALECTS["HistData"].file_name, re.IGNORECASE)
        if pairs := {
            _get_pair(name) for name in local_files.loaded if histdata.match(Path(name).name)
        }:
            alternative = "start again with `tradetrial remove source fx`"
            _invalidate_pairs(
                context, local_files, pairs, "Correcting HistData's summer times", alternative
            )
    progress.update(timezone=timezone, clock_version=CLOCK_VERSION)


def _invalidate_pairs(
    context: RefreshContext, local_files: LocalFiles, pairs: set[str], cause: str, alternative: str
) -> None:
    other_pairs = context.progress["from_files"].keys() - pairs
    names = [name for name in local_files.loaded if _get_pair(name) not in other_pairs]
    present = {file.name for file in local_files.files}
    if present.isdisjoint(local_files.loaded):  # the directory has moved
        base_names = {Path(name).name for name in present}
        present = {name for name in names if Path(name).name in base_names}
    if missing := sorted(set(names) - present):
        raise WarehouseError(
            f"{cause} requires reading the files again, and {missing[0]} is not in the directory. "
            f"Restore it, or {alternative}."
        )
    local_files.loaded.update({name: [] for name in names})
    context.remove_series(sorted(pairs))


def _get_pair(file_name: str) -> str:
    return normalise_symbol(parse_file_name(Path(file_name).stem), "fx")[0]


SOURCE = Source(
    "fx",
    "A directory of intraday FX exports, resampled to any coarser timeframe.",
    FxSettings,
    _fetch_bars,
)
