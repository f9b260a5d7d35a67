"""Brings one published experiment's status, signals and forward returns up to date."""

from typing import NamedTuple

import polars as pl

from models.simulation.market import Market
from pipelines.errors import USER_ERRORS
from pipelines.experiments.config import Experiment
from pipelines.experiments.inputs import (
    compute_inputs_version,
    hash_inputs,
    load_inputs,
    load_market,
)
from pipelines.experiments.published import PublishedResults
from pipelines.live.forward_returns import update_forward_returns
from pipelines.live.signals import append_signals, compute_signals, find_missing_signals
from pipelines.live.staleness import check_settings, describe_input_change, hash_dependencies
from pipelines.live.status import ExperimentStatus, write_status
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot, begin_transaction


class _SignalUpdate(NamedTuple):
    signals: pl.DataFrame  # new rows of `signals`; empty if only rescoring is needed
    market: Market  # the tested instruments, up to the newest bar


def update_signals(home: Home, name: str, market: Market | None = None) -> bool:
    """Check an experiment for staleness, record its missing signals, and score them.

    A user error is stored in `status.problem` instead of being raised.

    Args:
        home: The home that holds the experiment's results.
        name: The experiment's name.
        market: Its market, if the caller has already loaded it.

    Returns:
        Whether its report must be written again.
    """
    results = PublishedResults(Snapshot(home), name)
    status, update = ExperimentStatus(name, seen=hash_dependencies(results)), None
    settings, status.stale = check_settings(results)
    try:
        bars = market.frame if market else load_inputs(results.snapshot, results.pinned_experiment)
        inputs_changed = _check_inputs(results, settings, bars, status)
        missing = find_missing_signals(results, bars)
        if settings.track and results.agents and (missing.height or inputs_changed):
            market = market or load_market(results.snapshot, results.pinned_experiment, bars)
            tested = market.select_instruments(results.list_tested_symbols())
            update = _SignalUpdate(compute_signals(results, tested, missing), tested)
    except USER_ERRORS as error:
        status.problem, status.seen = str(error).partition("\n")[0], None
    return _commit_update(results, status, update)


def _check_inputs(
    results: PublishedResults, settings: Experiment, bars: pl.DataFrame, status: ExperimentStatus
) -> bool:
    """Record the state of `bars` in `status`, and return whether the tested inputs changed."""
    versions = hash_inputs(results.snapshot, results.experiment, bars, results.metadata["test_end"])
    status.newest_date = bars.select(pl.max("date")).item()
    status.inputs_version = compute_inputs_version(settings, versions)
    if reason := describe_input_change(results, versions):
        status.stale = f"{status.stale or ''} {reason}".strip()
    return bool(reason)


def _commit_update(
    results: PublishedResults, status: ExperimentStatus, update: _SignalUpdate | None
) -> bool:
    """Write everything in one transaction, and return whether the report is affected."""
    snapshot, name = results.snapshot, results.name
    with begin_transaction(snapshot.home) as transaction:
        if transaction.list_files("experiments", name) != snapshot.list_files("experiments", name):
            return False  # a concurrent run has republished or removed the experiment
        if update:
            append_signals(transaction, name, update.signals)
            update_forward_returns(transaction, results, update.market)
        staleness_changed = write_status(transaction, status)
    return update is not None or staleness_changed
