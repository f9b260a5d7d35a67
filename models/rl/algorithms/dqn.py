"""Deep Q-learning. Double, dueling, prioritised and all-action DQN are settings of it."""

import numpy as np
import torch
from torch import Tensor

from models.rl.algorithms.base import RolloutAlgorithm
from models.rl.algorithms.collector import Experience
from models.rl.algorithms.replay_buffer import ReplayBuffer
from models.rl.backends.types import TdRule, Transitions
from models.rl.config.algorithms import DqnConfig
from models.rl.job import TrainingJob
from models.rl.networks.network import Network
from models.rl.networks.population import SeedGenerators
from models.rl.policy import Policy

_FORCING_NOISE = np.float32(1e30)  # larger than any Q-value


class Dqn(RolloutAlgorithm):
    config: DqnConfig

    def __init__(self, job: TrainingJob, policy: Policy, generators: SeedGenerators) -> None:
        super().__init__(job, policy, generators)
        config, collector, online = self.config, self.collector, self.network
        collector.tries_all_actions = config.all_actions
        target = Network(config, online.action_count, len(generators), online.device)
        target.early_stopped = online.early_stopped
        self.target = type(self.backend)(target)
        self._update_target()
        capacity = max(collector.to_steps(config.memory), collector.rollout_steps) // config.stretch
        self.buffer = ReplayBuffer(config, capacity, generators)
        batch_size = max(1, config.batch // config.stretch)
        self.rule = TdRule(batch_size, config.double, float(config.gamma), config.loss == "huber")
        self.step_count = 0

    @property
    def epsilon(self) -> float:
        start, end = self.config.epsilon_start, self.config.epsilon_end
        if self.config.epsilon_by == "pass":
            epoch = self.step_count // self.collector.epoch_steps
            return min(1, end + start / (1 + self.config.epsilon_decay * epoch))
        decay_steps = max(0, self.step_count - self.config.learn_after)
        return max(end, start - self.config.epsilon_decay * decay_steps)

    def sample_noise(self) -> np.ndarray:
        """Epsilon-greedy: with probability epsilon, it forces a uniformly random action."""
        draws = self.generators.draw_uniform(*self.collector.rollout_shape, 1)
        forced = np.floor(draws * self.network.action_count / max(self.epsilon, 1e-9))
        return (forced == np.arange(self.network.action_count)) * _FORCING_NOISE

    def learn(self, experience: Experience, resets: np.ndarray) -> Tensor | None:
        collector = self.collector
        self.buffer.add(experience)
        self.step_count += collector.rollout_steps
        loss = self._replay() if self.step_count > self.config.learn_after else None
        if self.step_count % collector.to_steps(self.config.target_every) < collector.rollout_steps:
            self._update_target()
        return loss

    def _update_target(self) -> None:
        self.target.network.population.rows.copy_(self.network.population.rows)

    def _replay(self) -> Tensor:
        """Updates the network on minibatches from the buffer. Returns `[member]` mean losses."""
        config, batch_size = self.config, self.rule.batch_size
        steps = config.replay_bars or ("memory" if config.replay == "sweep" else None)
        sample_count = len(self.buffer)
        if steps != "memory":
            sample_count = int(steps or self.collector.rollout_steps) // config.stretch
        progress = min(1.0, self.step_count / (config.passes * self.collector.epoch_steps))
        batch_count = max(1, sample_count // batch_size)
        indices, importance = self.buffer.sample_indices(batch_count, batch_size, progress)

        transitions = self._build_transitions(self.buffer.get_batch(indices), importance)
        errors = self.backend.update_q_network(
            self.target, self.optimiser, transitions, self.rule, self.generators
        ).reshape(*indices.shape, -1)
        sizes = np.abs(errors)
        if self.buffer.is_prioritised:
            self.buffer.update_priorities(indices, sizes.mean(2))
        losses = errors**2
        if self.rule.is_huber:
            losses = np.where(sizes < 1, losses / 2, sizes - 0.5)
        return torch.from_numpy((losses.mean(2) * importance).mean(1))

    def _build_transitions(self, batch: Experience, importance: np.ndarray) -> Transitions:
        length, to_tensor = self.config.stretch, self.network.to_tensor
        next_states = batch.next_account_states
        if not self.config.all_actions:  # one action was tried
            next_states = next_states[..., None, :]
        shape = (len(batch.starts), batch.starts.shape[1] * length, -1)
        actions, rewards = batch.actions.reshape(shape), batch.rewards.reshape(shape)
        loss_weights = importance.repeat(length, 1) / (
            self.rule.batch_size * length * actions.shape[-1]
        )
        history = self.observations.get_history(batch.starts, length + 1)
        states = to_tensor(batch.account_states), to_tensor(next_states)
        return Transitions(history, *states, actions, rewards, loss_weights)
