"""Trains a population, and keeps each member's best checkpoint on the validation bars."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import torch

from models.errors import ExperimentError
from models.rl.algorithms.base import BaseAlgorithm
from models.rl.backends import create_backend
from models.rl.inference import run_policy
from models.rl.job import EpochMetrics, TrainedSeed, TrainingJob
from models.rl.networks.network import Network
from models.rl.networks.population import SeedGenerators
from models.rl.observations import Scaler
from models.rl.policy import Policy, use_one_thread
from models.simulation.metrics import compute_sharpe


@use_one_thread()
def train_population(
    job: TrainingJob, report_epochs: Callable[[int], None] = lambda _: None
) -> list[TrainedSeed]:
    """Trains the job's seeds. Each result depends only on the job and that seed.

    Args:
        job: What to train.
        report_epochs: Called with a number of epochs when they are done or skipped.

    Returns:
        A result for each of `job.seeds`.
    """
    if job.device == "cuda" and not torch.cuda.is_available():
        raise ExperimentError(
            "device is 'cuda', but torch finds no GPU here. Install a CUDA build of torch, or set "
            "device = 'cpu'."
        )
    # A batch of one takes another torch kernel, which rounds differently, so one seed is doubled.
    batched = replace(job, seeds=job.seeds * 2) if len(job.seeds) == 1 else job
    torch.set_flush_denormal(True)
    try:
        return _run_epochs(batched, report_epochs)[: len(job.seeds)]
    finally:
        torch.set_flush_denormal(False)


def build_algorithm(job: TrainingJob) -> tuple[BaseAlgorithm, Scaler]:
    """The job's algorithm, with a newly initialised population."""
    market, config, generators = job.market, job.settings, SeedGenerators(job.seeds)
    scaler = Scaler.fit(market, config, np.concatenate(job.decisions("train")))
    network = Network(config, len(market.orders), len(job.seeds), job.device)
    network.population.initialise(generators)
    policy = Policy(market, create_backend(network, job.backend), scaler, market.orders)
    return resolve_name(config.algorithm_path)(job, policy, generators), scaler


def _run_epochs(job: TrainingJob, report_epochs: Callable[[int], None]) -> list[TrainedSeed]:
    config, orders, member_count = job.settings, job.market.orders, len(job.seeds)
    algorithm, scaler = build_algorithm(job)
    network, validation = algorithm.network, job.decisions("validation")
    hindsight = job.hindsight and Policy(job.hindsight, algorithm.backend, scaler, orders)
    missing = [None] * member_count

    curves: list[list[EpochMetrics]] = [[] for _ in job.seeds]
    checkpoints = [network.population.export_weights(member) for member in range(member_count)]
    best_scores, best_epochs = np.full(member_count, -np.inf), np.zeros(member_count, int)
    for epoch in range(1, config.passes + 1):
        losses, rewards = algorithm.run_epoch()
        _require_finite_parameters(network, job)
        columns: tuple[list, ...] = (
            torch.stack(losses, 1).double().mean(1).tolist() if losses else missing,
            rewards.tolist(),
            _score_policy(algorithm.policy, validation),
            _score_policy(hindsight, job.decisions("test", job.hindsight))
            if hindsight
            else missing,
        )
        for member in np.flatnonzero(~network.early_stopped).tolist():
            metrics = EpochMetrics(*(column[member] for column in columns))
            curves[member].append(metrics)
            score = epoch if metrics.validation_sharpe is None else metrics.validation_sharpe
            if score > best_scores[member]:
                best_scores[member], best_epochs[member] = score, epoch
                checkpoints[member] = network.population.export_weights(member)
        network.early_stopped |= epoch - best_epochs >= (config.patience or np.inf)
        report_epochs(1)
        if network.early_stopped.all():
            report_epochs(config.passes - epoch)
            break

    shared = {"scaler.mean": scaler.mean, "scaler.std": scaler.std, "orders": orders}
    return [
        TrainedSeed(seed, checkpoints[member] | shared, curves[member], int(best_epochs[member]))
        for member, seed in enumerate(job.seeds)
    ]


def _score_policy(policy: Policy, spans: Sequence[range]) -> list:
    """Each member's Sharpe ratio on an equal-weight portfolio of `spans`; 0 if it is flat."""
    market, member_count = policy.market, len(policy.network.early_stopped)
    if not spans:
        return [None] * member_count
    returns = np.zeros((member_count, market.time_index.max() + 1))
    is_traded = np.zeros(returns.shape[1], bool)
    results = run_policy(policy, spans, market.ledger.open_accounts(member_count, len(spans)))
    for span, steps in zip(spans, results, strict=True):
        times = market.time_index[span.start + 1 : span.stop + 1]
        returns[:, times] += steps["net_return"]
        is_traded[times] = True
    bars_a_year = market.compute_bars_a_year(market.timeline.dates[is_traded])
    return np.nan_to_num(compute_sharpe(returns.compress(is_traded, axis=1), bars_a_year)).tolist()


def _require_finite_parameters(network: Network, job: TrainingJob) -> None:
    diverged = ~network.population.rows.isfinite().all(1).cpu().numpy() & ~network.early_stopped
    if diverged.any():
        raise ExperimentError(
            f"Training diverged for seed {job.seeds[diverged.argmax()]}. Lower "
            "learner.learning_rate, or turn on learner.scale_inputs and learner.scale_rewards."
        )
