"""Removes a source or an experiment, with the files that nothing else references."""

import shutil

from filelock import FileLock

from pipelines.report.page import write_index
from pipelines.report.summary import get_report_path
from pipelines.training.weights import get_model_key
from warehouse.errors import WarehouseError
from warehouse.maintenance.lost_bars import clear_lost_bars
from warehouse.schema import TABLES
from warehouse.sources import get_state_path, list_used_sources
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot, Transaction, begin_transaction


def _list_owned_tables(kind: str) -> list[str]:
    owned = (name for name, table in TABLES.items() if table.columns[0].name == kind)
    return [table for table in owned if table != "trials"]  # the trial count must survive


def require_stored(home: Home, kind: str, name: str) -> None:
    snapshot = Snapshot(home)
    known = {
        data_file.owner
        for table in _list_owned_tables(kind)
        for data_file in snapshot.list_files(table)
    }
    if kind == "source":
        known |= set(list_used_sources(home))
    if name not in known:
        available = ", ".join(sorted(known)) or "none"
        raise WarehouseError(f"There is no stored {kind} '{name}'. There are: {available}.")


def _drop_rows(transaction: Transaction, kind: str, name: str) -> None:
    for table in _list_owned_tables(kind):
        transaction.drop(table, name)


def remove_source(home: Home, name: str) -> None:
    """The progress state is deleted first: if it remained, it would mark the bars as loaded."""
    with FileLock(home.store / f"{name}.lock"), begin_transaction(home) as transaction:
        get_state_path(home, name).unlink(missing_ok=True)
        clear_lost_bars(home, name)
        _drop_rows(transaction, "source", name)


def remove_experiment(home: Home, name: str) -> None:
    with begin_transaction(home) as transaction:
        referenced = _list_model_keys(transaction)
        _drop_rows(transaction, "experiment", name)
        unused = referenced - _list_model_keys(transaction)
    get_report_path(home, name).unlink(missing_ok=True)
    write_index(home)
    for key in unused:
        shutil.rmtree(home.weights / key, ignore_errors=True)


def _list_model_keys(snapshot: Snapshot) -> set[str]:
    trained = snapshot.scan("runs").select("weights").collect().to_series()
    signalled = snapshot.scan("signals").select("model").drop_nulls().unique().collect()
    return {get_model_key(file) for file in trained} | set(signalled.to_series())
