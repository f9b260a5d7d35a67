"""Removes damaged files from the warehouse, and makes the other tables consistent."""

import json
import logging
import shlex
from collections.abc import Sequence

import polars as pl

from markets.definitions import DEFAULT_MARKET, find_market
from warehouse.maintenance.lost_bars import record_lost_bars
from warehouse.schema.market import SERIES_KEYS
from warehouse.schema.results import RUN_TABLES
from warehouse.sources import SOURCES, get_state_path
from warehouse.storage.damage import describe_data_file, find_damaged_files, quarantine_file
from warehouse.storage.home import Home, write_atomically
from warehouse.storage.manifest import DataFile
from warehouse.storage.store import Snapshot, Transaction, begin_transaction, get_schema

_REBUILT = "It is rebuilt."
_RELOAD = "Import or refresh that source again to restore its rows."
_CONSEQUENCES = {
    **dict.fromkeys(("features", "feature_state", "coverage", "status"), _REBUILT),
    **dict.fromkeys(("bars", "quarantine", "special_treatment"), _RELOAD),
    **dict.fromkeys(RUN_TABLES, "Run the experiment again; its weights are kept."),
    "series": f"{_REBUILT} Import or refresh that source again to restore its asset classes.",
    "forward_returns": "The signals are scored again when the next bar is loaded.",
    "signals": "The signals that it held are lost.",
    "trials": "The trials that it held no longer count against a verdict.",
}
_MARK_STALE = {"features_stale_from": pl.col("first_date").cast(pl.Datetime("us"))}

log = logging.getLogger(__name__)


def remove_damaged_files(home: Home, *, thorough: bool = False) -> list[DataFile]:
    """Quarantine the damaged data files, and repair the tables that depend on them.

    Args:
        home: The home to repair.
        thorough: Whether to read every row of every file, rather than only each file's footer.

    Returns:
        The files that were removed from the manifest.
    """
    snapshot = Snapshot(home)
    if not (thorough or find_damaged_files(home, snapshot.manifest.parts)):
        return []
    with begin_transaction(home) as transaction:
        data_files = transaction.manifest.parts
        damaged = find_damaged_files(home, data_files)
        damaged += [p for p in data_files if thorough and p not in damaged and _is_corrupt(home, p)]
        for data_file in damaged:
            quarantine_file(home, data_file.file)
            data_files.remove(data_file)
        for owner in sorted({data_file.owner for data_file in damaged}):
            owned = [data_file for data_file in damaged if data_file.owner == owner]
            _repair_source(transaction, owner, owned)
            _repair_experiment(transaction, owner, owned)
    for data_file in damaged:
        retained = home.quarantine_directory / data_file.file
        state = f"damaged, and is now {retained}" if retained.exists() else "missing"
        consequence = _CONSEQUENCES.get(data_file.table, "")
        log.warning(
            "A file of the %s was %s. %s", describe_data_file(data_file), state, consequence
        )
    return damaged


def _is_corrupt(home: Home, data_file: DataFile) -> bool:
    try:
        return pl.read_parquet(home.store / data_file.file, glob=False).height != data_file.rows
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        return True


def _repair_source(transaction: Transaction, source: str, damaged: Sequence[DataFile]) -> None:
    table_names = {data_file.table for data_file in damaged}
    if "series" in table_names:
        transaction.replace("series", source, _rebuild_series(transaction, source))
    series = transaction.read("series", source)
    if "bars" in table_names:
        remaining = _count_bars(transaction, source)
        incomplete = series.join(remaining, [*SERIES_KEYS, "rows"], "anti")
        record_lost_bars(transaction.home, source, incomplete)
        retained = series.join(remaining, SERIES_KEYS, "semi").update(remaining, SERIES_KEYS)
        transaction.replace("series", source, retained)
        _discard_derived(transaction, source, incomplete)
    for data_file in (data_file for data_file in damaged if data_file.table == "features"):
        in_range = pl.col("symbol").is_between(
            pl.lit(data_file.first_symbol), pl.lit(data_file.last_symbol)
        )
        _discard_derived(transaction, source, series.filter(in_range))
    if source in SOURCES and table_names & {"bars", "series", "special_treatment"}:
        removed = series.join(transaction.read("series", source), "symbol", "anti")
        _reset_progress(transaction.home, source, removed["symbol"].to_list())


def _reset_progress(home: Home, source: str, symbols: list[str]) -> None:
    """Make the source's next refresh load full histories, including those of `symbols`."""
    if (path := get_state_path(home, source)).exists():
        settings = json.loads(path.read_bytes())["settings"]
        settings["symbols"] = sorted({*settings.get("symbols", []), *symbols})
        write_atomically(path, json.dumps({"settings": settings, "progress": {}}).encode())


def _count_bars(transaction: Transaction, source: str) -> pl.DataFrame:
    return (
        transaction.scan("bars", source)
        .group_by(SERIES_KEYS)
        .agg(first_date=pl.min("date"), last_date=pl.max("date"), rows=pl.len().cast(pl.Int64))
        .collect()
    )


def _rebuild_series(transaction: Transaction, source: str) -> pl.DataFrame:
    """Rebuild `series` from `bars`, with each series' market from `coverage`."""
    markets = transaction.read("coverage", source).select(*SERIES_KEYS, "market")
    counted = _count_bars(transaction, source).join(markets, SERIES_KEYS, "left")
    inferred_markets = pl.Series(
        [find_market(s) or DEFAULT_MARKET for s in counted["symbol"]], dtype=pl.String
    )
    series = counted.with_columns(pl.col("market").fill_null(inferred_markets), **_MARK_STALE)
    return pl.concat([get_schema("series").to_frame(), series], how="diagonal").sort(SERIES_KEYS)


def _discard_derived(transaction: Transaction, source: str, series: pl.DataFrame) -> None:
    """Make the next update recompute the features and coverage of `series` in full."""
    for table in ("features", "feature_state", "coverage"):
        transaction.remove_series(table, source, series)
    stored = transaction.read("series", source)
    stale = stored.join(series, SERIES_KEYS, "semi").with_columns(**_MARK_STALE)
    transaction.replace("series", source, stored.update(stale, SERIES_KEYS))


def _repair_experiment(transaction: Transaction, name: str, damaged: Sequence[DataFile]) -> None:
    """Incomplete results stay readable, but are no longer tracked or listed as published."""
    results = [data_file for data_file in damaged if data_file.table in RUN_TABLES]
    if results:
        command = _get_run_command(transaction, name)
        problem = f"Its table `{results[0].table}` was damaged. Run `{command}`."
        status = pl.DataFrame([{"experiment": name, "problem": problem}], get_schema("status"))
        for data_file in transaction.list_files("experiments", name):
            quarantine_file(transaction.home, data_file.file)
        transaction.drop("experiments", name)
        transaction.replace("status", name, status)
    elif any(data_file.table in ("signals", "forward_returns") for data_file in damaged):
        transaction.drop("status", name)  # so that its signals are updated again


def _get_run_command(transaction: Transaction, name: str) -> str:
    arguments = [name]
    for file, overrides in transaction.read("experiments", name).select("file", "overrides").rows():
        target = str(transaction.home.experiments / file) if file else name
        arguments = [target, *(f"--set={override}" for override in json.loads(overrides))]
    return shlex.join(["tradetrial", "run", *arguments])
