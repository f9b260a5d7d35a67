"""Runs training jobs in this process, in a local process pool, or on a Dask cluster."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import psutil

from models.errors import ExperimentError
from models.rl.job import TrainedSeed, TrainingJob
from pipelines.training import cluster
from pipelines.training.worker import initialize_worker, run_job, send_progress
from warehouse.progress import ProgressLogger

MAX_DEFAULT_WORKERS = 8
WORKER_BASE_BYTES, WORKER_BYTES_PER_BAR = 700e6, 650  # peak memory, with the default features
PROGRESS_INTERVAL_SECONDS = 10
MAX_POOL_RESTARTS = 2


def get_worker_count(bar_count: int) -> int:
    """By default, one worker per core, as far as memory allows for jobs of `bar_count` bars."""
    if cluster.get_scheduler_address():
        return cluster.count_threads()
    override = os.environ.get("TRADETRIAL_WORKERS", "")
    if override and not (override.isdecimal() and int(override)):
        raise ExperimentError(f"TRADETRIAL_WORKERS must be a positive integer, not '{override}'.")
    worker_bytes = WORKER_BASE_BYTES + WORKER_BYTES_PER_BAR * bar_count
    memory_limit = psutil.virtual_memory().available / worker_bytes
    core_count = os.process_cpu_count() or 1
    return int(override or max(1, min(core_count, MAX_DEFAULT_WORKERS, memory_limit)))


def run_jobs(
    jobs: Sequence[TrainingJob], worker_count: int
) -> Iterator[tuple[int, list[TrainedSeed]]]:
    """Run `jobs` on up to `worker_count` workers, and log their progress.

    Yields:
        Each job's index and trained seeds, in order of completion.
    """
    total_epochs, completed_epochs = sum(job.settings.passes for job in jobs), 0
    log_progress = ProgressLogger(PROGRESS_INTERVAL_SECONDS)

    def on_epochs(epoch_count: int) -> None:
        nonlocal completed_epochs
        completed_epochs += epoch_count
        log_progress(f"Training: {min(completed_epochs / total_epochs, 1):.0%}")

    if cluster.get_scheduler_address():
        for index, trained in cluster.run_jobs(jobs, worker_count):
            on_epochs(jobs[index].settings.passes)
            yield index, trained
    elif min(worker_count, len(jobs)) <= 1:
        yield from enumerate(run_job(job, on_epochs) for job in jobs)
    else:
        yield from _run_with_restarts(dict(enumerate(jobs)), worker_count, on_epochs)


def _run_with_restarts(
    remaining: dict[int, TrainingJob], worker_count: int, on_epochs: Callable[[int], None]
) -> Iterator[tuple[int, list[TrainedSeed]]]:
    """Start a new pool for the `remaining` jobs whenever a worker is killed."""
    for _ in range(1 + MAX_POOL_RESTARTS):
        with suppress(BrokenProcessPool):
            for index, trained in _run_in_pool(dict(remaining), worker_count, on_epochs):
                del remaining[index]
                yield index, trained
            return
    raise ExperimentError(
        f"Training workers were killed {1 + MAX_POOL_RESTARTS} times, possibly out of memory. "
        "Finished seeds are stored: run again with TRADETRIAL_WORKERS=1."
    )


def _run_in_pool(
    jobs: dict[int, TrainingJob], worker_count: int, on_epochs: Callable[[int], None]
) -> Iterator[tuple[int, list[TrainedSeed]]]:
    context, pool_size = multiprocessing.get_context("spawn"), min(worker_count, len(jobs))
    pipe, worker_end = context.Pipe()
    with ProcessPoolExecutor(pool_size, context, initialize_worker, (worker_end,)) as pool, pipe:
        pending = {pool.submit(run_job, job, send_progress): index for index, job in jobs.items()}
        pool.submit(int)  # otherwise the queue retains the last job's pickle, a copy of its market
        while pending:
            finished, _ = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
            yield from ((pending.pop(future), future.result()) for future in finished)
            while pipe.poll():
                on_epochs(pipe.recv())
