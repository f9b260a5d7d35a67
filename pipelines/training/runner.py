"""Trains the seeds that the weight store lacks. Stored seeds are never trained again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from math import ceil

from models.rl.job import TrainingJob
from pipelines.training import weights
from pipelines.training.executor import get_worker_count, run_jobs
from warehouse.storage.home import Home

log = logging.getLogger(__name__)


def train_missing_seeds(home: Home, jobs: Mapping[str, TrainingJob]) -> int:
    """Train and store each seed of `jobs` that has no stored weights.

    Args:
        home: The home whose weight store is read and written.
        jobs: Training jobs, by the key under which their weights are stored.

    Returns:
        The number of seeds trained.
    """
    pending = [
        (key, replace(job, seeds=tuple(seeds)))
        for key, job in jobs.items()
        if (seeds := weights.find_missing_seeds(home, key, job.seeds))
    ]
    if not pending:
        return 0
    seed_count = sum(len(job.seeds) for _, job in pending)
    log.info("Training %d of %d seeds.", seed_count, sum(len(job.seeds) for job in jobs.values()))

    pending.sort(key=lambda entry: -entry[1].market.frame.height)
    worker_count = get_worker_count(pending[0][1].market.frame.height)
    shards = [
        (key, shard)
        for key, job in pending
        for shard in _shard_job(job, min_shards=worker_count // len(pending))
    ]
    for index, population in run_jobs([shard for _, shard in shards], worker_count):
        for trained in population:
            weights.save_seed(home, shards[index][0], trained)
    return seed_count


def _shard_job(job: TrainingJob, min_shards: int) -> list[TrainingJob]:
    """Split a job's seeds round-robin into jobs of at most `population_size` seeds each."""
    shard_count = max(ceil(len(job.seeds) / job.settings.population_size), min_shards)
    return [
        replace(job, seeds=job.seeds[index::shard_count])
        for index in range(min(shard_count, len(job.seeds)))
    ]
