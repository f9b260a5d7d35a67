"""What the training loop needs from an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from models.rl.algorithms.collector import Experience, RolloutCollector
from models.rl.job import TrainingJob
from models.rl.networks.optimiser import Adam
from models.rl.networks.population import SeedGenerators
from models.rl.policy import Policy


class EpochResult(NamedTuple):
    losses: list[Tensor]  # [member] for each update or rollout
    rewards: np.ndarray  # [member], summed over the epoch


class BaseAlgorithm(ABC):
    """Trains every member of `policy` at once. All randomness must come from `generators`."""

    config: Any  # a subclass narrows it to its own config class

    def __init__(self, job: TrainingJob, policy: Policy, generators: SeedGenerators) -> None:
        self.policy, self.generators, self.config = policy, generators, policy.config
        self.backend, self.network = policy.backend, policy.network
        self.observations, self.optimiser = policy.observations, Adam(policy.network)

    @abstractmethod
    def run_epoch(self) -> EpochResult: ...


class RolloutAlgorithm(BaseAlgorithm):
    """Alternates between collecting a rollout and learning from it."""

    def __init__(self, job: TrainingJob, policy: Policy, generators: SeedGenerators) -> None:
        super().__init__(job, policy, generators)
        spans, rewards = job.decisions("train"), job.build_reward_calculator()
        self.collector = RolloutCollector(policy, self.config, spans, rewards)
        self._remaining_steps = 0  # of the epoch; an overshoot carries into the next

    @abstractmethod
    def sample_noise(self) -> np.ndarray:
        """`[member, env, sequence, time, action]` to add to the outputs in the next rollout."""

    @abstractmethod
    def learn(self, experience: Experience, resets: np.ndarray) -> Tensor | None:
        """Updates the network from a rollout. Returns `[member]` losses, if it made an update."""

    def run_epoch(self) -> EpochResult:
        collector, losses, totals = self.collector, [], np.zeros(len(self.generators))
        self._remaining_steps += collector.epoch_steps
        while self._remaining_steps > 0:
            experience, resets = collector.collect(self.sample_noise())
            self._remaining_steps -= collector.rollout_steps
            rewards = experience.rewards.reshape(len(totals), collector.rollout_steps, -1)
            totals += rewards.mean(2).sum(1) * collector.compute_rewards.scale
            if (loss := self.learn(experience, resets)) is not None:
                losses.append(loss)
        return EpochResult(losses, totals)
