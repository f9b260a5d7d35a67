"""The `status` table: the outcome of each experiment's latest check."""

from dataclasses import asdict, dataclass
from datetime import date

import polars as pl

from pipelines.runtime import timestamps
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot, Transaction, get_schema


@dataclass
class ExperimentStatus:
    """A row of `status`."""

    experiment: str
    seen: str | None  # from `hash_dependencies`; None forces another check
    stale: str | None = None
    problem: str | None = None
    newest_date: date | None = None
    inputs_version: str | None = None


def write_status(transaction: Transaction, status: ExperimentStatus) -> bool:
    """Replace the experiment's row, and return whether `stale` changed."""
    previous = transaction.read("status", status.experiment)["stale"].to_list()
    row = asdict(status) | {"checked_at": timestamps.get_utc_now()}
    transaction.replace("status", status.experiment, pl.DataFrame([row], get_schema("status")))
    return previous != [status.stale]


def get_status_messages(home: Home, experiment: str | None) -> tuple[list[str], list[str]]:
    """Messages for the experiments that are stale, and for those whose signals failed."""
    status = Snapshot(home).read("status", experiment).select("experiment", "stale", "problem")
    rows = status.sort("experiment").rows()
    return (
        [f"The results of {n} are stale. {stale} Run it again." for n, stale, _ in rows if stale],
        [f"No new signals for {name}. {problem}" for name, _, problem in rows if problem],
    )
