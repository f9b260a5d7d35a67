"""Runs training jobs on a Dask cluster. Workers need no home: a job contains all its data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from itertools import islice
from typing import Any

from models.errors import ExperimentError
from models.rl.job import LEARNER_VERSION, TrainedSeed, TrainingJob
from pipelines.runtime.process import configure_process
from pipelines.training.worker import run_job

TIMEOUT_SECONDS = 30  # to connect to the scheduler, and for its first worker to appear


def get_scheduler_address() -> str | None:
    return os.environ.get("TRADETRIAL_DASK_SCHEDULER") or None


def count_threads() -> int:
    """The total thread count of the cluster's workers."""
    with _connect_client() as client:
        try:
            client.wait_for_workers(1, TIMEOUT_SECONDS)
        except TimeoutError:
            raise ExperimentError(
                f"The scheduler at {get_scheduler_address()} has no workers."
            ) from None
        return int(sum(client.nthreads().values()))


def run_jobs(
    jobs: Sequence[TrainingJob], worker_count: int
) -> Iterator[tuple[int, list[TrainedSeed]]]:
    """Yield each job's index and trained seeds, in order of completion.

    Dask reschedules a killed worker's job. To bound memory, at most `2 * worker_count` jobs are
    in flight.
    """
    with _connect_client() as client:
        from distributed import KilledWorker, as_completed
        from distributed.client import FutureCancelledError

        queued, futures, release = enumerate(jobs), as_completed(loop=client.loop), _get_release()

        def submit_jobs(count: int) -> None:
            for index, job in islice(queued, count):
                futures.add(client.submit(_run_on_worker, index, job, release, pure=False))

        submit_jobs(2 * worker_count)
        try:
            for future in futures:
                yield future.result()
                submit_jobs(1)
        except (KilledWorker, FutureCancelledError) as error:
            raise ExperimentError(
                f"A job failed permanently on the cluster ({type(error).__name__}): the scheduler "
                "stopped, or its workers are out of memory. Finished seeds are stored: run again."
            ) from None


@contextmanager
def _connect_client() -> Iterator[Any]:
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise ExperimentError(
            "TRADETRIAL_DASK_SCHEDULER is set, but Dask is not installed. Install tradetrial with "
            "its `dask` extra."
        ) from None
    address = get_scheduler_address()
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "8GB"}):
        try:
            client = Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
        except OSError, ValueError:
            raise ExperimentError(
                f"Cannot connect to a Dask scheduler at {address}. Start one, or unset "
                "TRADETRIAL_DASK_SCHEDULER to use the local cores."
            ) from None
        with client:
            yield client


def _get_release() -> str:
    return f"{version('tradetrial')} (learner {LEARNER_VERSION})"


def _run_on_worker(index: int, job: TrainingJob, release: str) -> tuple[int, list[TrainedSeed]]:
    configure_process()
    if release != _get_release():
        raise ExperimentError(
            f"A worker has tradetrial {_get_release()}. Install {release} on every worker."
        )
    return index, run_job(job, lambda _: None)
