"""Collects rollouts from parallel environments that cycle through the training bars."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.rl.backends.types import RolloutPlan
from models.rl.config.algorithms import RolloutConfig
from models.rl.policy import Policy
from models.simulation.rewards import RewardCalculator


class Experience(NamedTuple):
    """Sequences of steps, `[member, ..., time]`.

    When every action is tried, the last three fields have a further axis for the action.
    """

    starts: np.ndarray  # each sequence's first bar; it has no time axis
    account_states: np.ndarray  # before each step, and after the last
    actions: np.ndarray
    rewards: np.ndarray
    next_account_states: np.ndarray


class RolloutCollector:
    """The end of an instrument's training bars is a truncation, never a terminal state.

    The last step there leads to a real bar and account, whose value the algorithm bootstraps.
    Only then does the environment go on to the next instrument, with a new account.
    """

    def __init__(
        self,
        policy: Policy,
        config: RolloutConfig,
        spans: Sequence[range],
        compute_rewards: RewardCalculator,
    ) -> None:
        self.policy, self.compute_rewards = policy, compute_rewards
        self.tries_all_actions = False
        self.sequence_length = length = config.stretch
        starts = [np.arange(span.start + len(span) % length, span.stop, length) for span in spans]
        self.starts = np.concatenate(starts)
        self.resets = np.concatenate([np.arange(len(own)) == 0 for own in starts])

        self.epoch_steps = max(len(self.starts) * length, config.shortest_pass)
        sequence_count = max(1, self.to_steps(config.learn_every) // length)
        env_count = min(config.lanes, len(self.starts), sequence_count)
        self.rollout_shape = (env_count, sequence_count // env_count, length)
        self.rollout_steps = env_count * (sequence_count // env_count) * length
        if config.learn_every == "pass":
            self.epoch_steps = self.rollout_steps
        self.cursors = np.arange(env_count) * len(self.starts) // env_count
        member_count = len(policy.network.early_stopped)
        self.accounts = policy.market.ledger.open_accounts(member_count, env_count)

    def to_steps(self, setting: int | str) -> int:
        """A setting that is a number of steps, or `pass` for an epoch."""
        return setting if isinstance(setting, int) else self.epoch_steps

    def collect(self, noise: np.ndarray) -> tuple[Experience, np.ndarray]:
        """One rollout, and `[env, sequence]` flags for the sequences that began an episode."""
        sequence_count = self.rollout_shape[1]
        indices = (self.cursors[:, None] + np.arange(sequence_count)) % len(self.starts)
        self.cursors += sequence_count
        starts, resets = self.starts[indices], self.resets[indices]
        bars = starts[..., None] + np.arange(self.sequence_length)
        plan = RolloutPlan(self.accounts, bars, noise, resets, self.tries_all_actions)
        states, actions, steps, accounts = self.policy.roll_out(plan)
        next_states = states[..., 1:, :]
        if accounts is not None:
            bars = bars[..., None].repeat(len(self.policy.action_space.orders), -1)
            actions, steps, next_states = self._try_all_actions(accounts, bars)
        rewards = self.compute_rewards(steps, bars).astype(np.float32)
        starts = np.repeat(starts[None], len(self.accounts), axis=0)
        return Experience(starts, states, actions, rewards, next_states), resets

    def _try_all_actions(self, accounts: np.ndarray, bars: np.ndarray) -> tuple[np.ndarray, ...]:
        """Orders do not move prices, so a copy of each account can take each action."""
        policy, shape = self.policy, (len(accounts), *bars.shape)
        copies = accounts.repeat(shape[-1]).reshape(shape[0], -1)
        actions = np.broadcast_to(np.arange(shape[-1]), shape)
        orders = policy.action_space.orders[actions].reshape(*copies.shape, 1)
        steps = policy.market.ledger.trade(copies, bars.reshape(-1, 1), orders).reshape(shape)
        fields = policy.backend.observed_fields
        return actions, steps, copies["observed"][..., fields].reshape(*shape, len(fields))
