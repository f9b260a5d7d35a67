"""The Python interface: the warehouse as Polars frames, and markets as Gymnasium environments."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from pipelines.data.sql import query_frame
from warehouse.errors import WarehouseError
from warehouse.schema import TABLES
from warehouse.schema.market import SERIES_KEYS
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

if TYPE_CHECKING:
    from models.rl.environment import MarketEnv
    from models.simulation.splits import Split

__all__ = ["bars", "environment", "features", "results", "sql"]

SymbolSelection = str | Sequence[str] | None
DateLike = date | str | None


def bars(
    symbols: SymbolSelection = None,
    *,
    source: str | None = None,
    start: DateLike = None,
    end: DateLike = None,
) -> pl.DataFrame:
    """Rows of `bars` from `start` to `end` inclusive, sorted by series and time."""
    return _read_series("bars", symbols, source, start, end)


def features(
    symbols: SymbolSelection = None,
    *,
    source: str | None = None,
    start: DateLike = None,
    end: DateLike = None,
) -> pl.DataFrame:
    """Rows of `features`, selected and sorted as `bars` does."""
    return _read_series("features", symbols, source, start, end)


def results(experiment: str, table: str = "leaderboard") -> pl.DataFrame:
    """One experiment's rows of any table of results."""
    tables = [t.name for t in TABLES.values() if t.columns[0].name == "experiment"]
    if table not in tables:
        raise WarehouseError(f"There is no table of results '{table}' among {', '.join(tables)}.")
    if not Snapshot(_get_home()).count_rows("experiments", experiment):
        raise WarehouseError(f"'{experiment}' has no results. Run it with `tradetrial run`.")
    return sql(f"from {table} where experiment = ?", experiment)


def sql(query: str, *parameters: object) -> pl.DataFrame:
    """One read-only query, with a parameter for each `?`."""
    return query_frame(_get_home(), query, parameters)


def environment(
    experiment: str | Path | None = None,
    symbol: str | None = None,
    split: "Split" = "train",  # noqa: UP037 (quoted, so that inspect.signature works)
    **settings: Any,
) -> "MarketEnv":  # noqa: UP037
    """One instrument of an experiment, in a split of its first fold.

    `experiment` is a name or a file, and `settings` override its keys. Without one, `symbol` is
    enough. Observations, actions and rewards follow `[learner]`.
    """
    from pipelines.experiments.environments import build_environment

    return build_environment(_get_home(), experiment, symbol, split, settings)


def _get_home() -> Home:
    """Read on each call, so that a change to TRADETRIAL_HOME takes effect."""
    return Home.from_environment()


def _read_series(
    table: str, symbols: SymbolSelection, source: str | None, start: DateLike, end: DateLike
) -> pl.DataFrame:
    if symbols is not None:
        symbols = [s.upper() for s in ([symbols] if isinstance(symbols, str) else symbols)]
    first_date, last_date = (
        date.fromisoformat(str(day)[:10]) for day in (start or date.min, end or date.max)
    )
    snapshot = Snapshot(_get_home())
    stored = snapshot.read("series", source)["symbol"]
    if unknown := sorted(set(symbols or ()) - set(stored)):
        raise WarehouseError(f"There are no bars of {unknown[0]}. The table `series` lists all.")
    rows = snapshot.scan(table, source, symbols).filter(
        pl.col("date").is_between(first_date, last_date)
    )
    return rows.sort(*SERIES_KEYS, "ts").collect()
