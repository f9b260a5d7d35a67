"""Gradient ascent on the net Sharpe ratio of sequences of bars.

This is the deep momentum network of Lim, Zohren and Roberts (2019). It needs no exploration, as a
position's profit and cost are both differentiable functions of the position.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from models.rl.algorithms.base import BaseAlgorithm, EpochResult
from models.rl.config.algorithms import SharpeConfig
from models.rl.job import TrainingJob
from models.rl.networks.population import SeedGenerators
from models.rl.policy import Policy
from models.simulation.costs import compute_net_returns
from models.simulation.unit_terms import compute_unit_terms

# The Sharpe ratio does not depend on scale, so a penalty holds targets near this root mean square.
TARGET_SIZE = 0.4
MAX_INSTRUMENTS = 32  # in one sample of a portfolio; a larger one is subsampled


def build_algorithm(job: TrainingJob, policy: Policy, generators: SeedGenerators) -> Sharpe:
    algorithm = PortfolioSharpe if job.market.account.kind == "portfolio" else Sharpe
    return algorithm(job, policy, generators)


class Sharpe(BaseAlgorithm):
    """Each update samples sequences from all the instruments, and pools their returns."""

    config: SharpeConfig

    def __init__(self, job: TrainingJob, policy: Policy, generators: SeedGenerators) -> None:
        super().__init__(job, policy, generators)
        market, spans, to_tensor = policy.market, job.decisions("train"), self.network.to_tensor
        terms = compute_unit_terms(market, spans)
        self.scale = float(terms[np.concatenate(spans), 0].std()) or 1.0
        self.terms = to_tensor(terms / self.scale)
        self.can_short = to_tensor(market.ledger.execution_data["can_short"].copy())
        self.length = self.config.stretch
        self.starts, step_count = self._list_starts(spans)
        self.batch_size = max(1, self.config.batch // self.length)
        epoch_steps = max(step_count, self.config.shortest_pass)
        self.update_count = -(-epoch_steps // (self.batch_size * self.length))

    def run_epoch(self) -> EpochResult:
        losses, totals = [], []
        for _ in range(self.update_count):
            starts = self.generators.draw(
                lambda random: random.choice(self.starts, self.batch_size)
            )
            returns, penalty = self._compute_returns(starts)
            mean = returns.mean((1, 2))
            std = ((returns.square().mean((1, 2)) - mean.square()).clamp(0) + 1e-9).sqrt()
            self.backend.step(self.optimiser, loss := penalty - mean / std)
            losses.append(loss.detach())
            totals.append(returns.detach().sum((1, 2)))
        return EpochResult(losses, torch.stack(totals, 1).sum(1).cpu().numpy() * self.scale)

    def _list_starts(self, spans: Sequence[range]) -> tuple[np.ndarray, int]:
        """The bars at which a sequence may start, and the number of steps in an epoch."""
        starts = [np.arange(span.start, span.stop - self.length + 1) for span in spans]
        return np.concatenate(starts), sum(map(len, spans))

    def _compute_scores(self, starts: np.ndarray, length: int) -> Tensor:
        encoded = self.network.encode(self.observations.get_history(starts, length))
        return self.backend.forward(encoded, None, self.generators)[..., 0]

    def _compute_returns(self, starts: np.ndarray) -> tuple[Tensor, Tensor]:
        """Net returns `[member, sample, time]` from `starts`, and the penalties `[member]`."""
        bars = self.network.to_tensor(starts[..., None] + np.arange(self.length))
        requested = self._compute_scores(starts, self.length).tanh()
        # A forbidden short holds nothing, but its gradient passes straight through.
        targets = requested - (requested.clamp(max=0) * ~self.can_short[bars]).detach()
        size = (requested.square().mean((1, 2)) + 1e-9).sqrt()
        return compute_net_returns(targets, self.terms[bars]), (size - TARGET_SIZE).square()


class PortfolioSharpe(Sharpe):
    """A sequence is a run of time steps, at each of which the instruments' weights sum to 1."""

    def _list_starts(self, spans: Sequence[range]) -> tuple[np.ndarray, int]:
        market, bars = self.policy.market, np.concatenate(spans)
        times = np.unique(market.time_index[bars], return_inverse=True)[1]
        self.grid = np.full((len(spans), times.max() + 1), -1)  # [instrument, time]: its bar, or -1
        self.grid[np.repeat(np.arange(len(spans)), list(map(len, spans))), times] = bars
        self.inverse_volatility = self.network.to_tensor(market.inverse_volatility.astype("f4"))
        return np.arange(self.grid.shape[1] - self.length + 1), self.grid.shape[1]

    def _compute_returns(self, starts: np.ndarray) -> tuple[Tensor, Tensor]:
        times = starts[..., None, None] + np.arange(self.length)
        is_absent = self.grid.T[starts + self.length // 2] < 0
        draws = self.generators.draw_uniform(self.batch_size, len(self.grid))
        instruments = (draws + is_absent).argsort(-1)[..., :MAX_INSTRUMENTS, None]
        indices = self.grid[instruments, times]  # [member, sample, instrument, time]
        scores = self._compute_scores(indices.clip(0).reshape(len(starts), -1), 1).view(
            indices.shape
        )
        bars, has_bar = (
            self.network.to_tensor(indices.clip(0)),
            self.network.to_tensor(indices >= 0),
        )
        raw_weights = (
            (scores.tanh() * self.config.tilt).exp() * self.inverse_volatility[bars] * has_bar
        )
        weights = raw_weights / raw_weights.sum(2, keepdim=True).clamp(1e-12)
        returns = compute_net_returns(weights, self.terms[bars]).sum(2)
        return returns, returns.new_zeros(len(returns))
