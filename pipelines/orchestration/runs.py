"""Housekeeping of Dagster's run storage."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil

from warehouse.storage.home import Home

RETAINED_RUN_COUNT = 10  # successful runs of each daily job; all other runs are retained
START_TIMEOUT_SECONDS = 600
_PROCESS_TAG = "tradetrial/process"


def _get_process_identity(pid: int) -> str | None:
    """The PID with the start time, because PIDs are reused. None if the process has exited."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return f"{pid}-{process.create_time() - psutil.boot_time():.0f}"
    return None


def get_process_tag() -> dict[str, str]:
    return {_PROCESS_TAG: str(_get_process_identity(psutil.Process().pid))}


def fail_killed_runs(instance: dg.DagsterInstance) -> None:
    """Mark the runs whose process is gone as failed, which frees their concurrency slots."""
    statuses = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for record in instance.get_run_records(dg.RunsFilter(statuses=statuses)):
        process = record.dagster_run.tags.get(_PROCESS_TAG)
        timed_out = time.time() - record.update_timestamp.timestamp() > START_TIMEOUT_SECONDS
        if (
            _get_process_identity(int(process.partition("-")[0])) != process
            if process
            else timed_out
        ):
            instance.report_run_failed(record.dagster_run, "The run's process was killed.")


@contextmanager
def manage_run(home: Home, instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Tag a run with its process, delete old runs, and hold the event logs open while it lasts."""
    instance.add_run_tags(run_id, get_process_tag())
    _delete_old_runs(home, instance)
    with _hold_event_logs_open(home, run_id):
        yield


def _delete_old_runs(home: Home, instance: dg.DagsterInstance) -> None:
    """The log of a refresh is larger than a day's bars, so only the latest are kept."""
    for job in ("refresh", "track"):
        succeeded = dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.SUCCESS])
        for run_id in instance.get_run_ids(filters=succeeded)[RETAINED_RUN_COUNT:]:
            instance.delete_run(run_id)
            for log_file in Path(home.dagster, "history", "runs").glob(f"{run_id}.db*"):
                log_file.unlink(missing_ok=True)


@contextmanager
def _hold_event_logs_open(home: Home, run_id: str) -> Iterator[None]:
    """Dagster connects for each event, and SQLite syncs its log as the last connection closes."""
    with ExitStack() as stack:
        for name in ("index", run_id):
            if (file := Path(home.dagster, "history", "runs", f"{name}.db")).exists():
                connection = stack.enter_context(closing(sqlite3.connect(file, timeout=60)))
                connection.execute("pragma schema_version").fetchall()
        yield
