"""The reference backend. It supports every network on every device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.rl.backends.types import (
    ActionSpace,
    Rollout,
    RolloutPlan,
    TdRule,
    Transitions,
    expand_next_bars,
    to_rows,
)
from models.rl.networks.network import Network
from models.rl.networks.optimiser import Adam
from models.rl.networks.population import SeedGenerators
from models.simulation.ledger import Ledger
from models.simulation.records import OBSERVED


class TorchBackend:
    """A subclass overrides what it can do faster, and must give the same results."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.observed_fields = [OBSERVED.index(name) for name in network.config.sees]

    @classmethod
    def supports(cls, network: Network) -> bool:
        return True

    def forward(
        self, encoded: Tensor, account: Tensor | None, generators: SeedGenerators | None = None
    ) -> Tensor:
        """The network's outputs.

        Args:
            encoded: `[member, ..., unit]`, from `Network.encode`.
            account: `[member, ..., field]`, the observed account state.
            generators: If given, training mode, after which `step` may be called.

        Returns:
            `[member, ..., output]`.
        """
        x = self.network.build_head_input(encoded, account, generators)
        return self.network.combine_outputs(self._run_head(x, generators))

    def step(self, optimiser: Adam, result: Tensor, grad: Tensor | None = None) -> None:
        """One update from the latest `forward` in training mode.

        `result` is each member's loss, or any tensor at which the loss has the gradient `grad`.
        """
        self._apply_gradient(optimiser, result, torch.ones_like(result) if grad is None else grad)
        optimiser.apply_group_lasso()

    def update_q_network(
        self,
        target: TorchBackend,
        optimiser: Adam,
        transitions: Transitions,
        rule: TdRule,
        generators: SeedGenerators,
    ) -> np.ndarray:
        """A Q-learning update for each minibatch. Returns `[member, transition]` TD errors."""
        history, states, next_states = transitions[:3]
        with torch.no_grad():  # the target network is constant here, so it runs once
            next_bars = expand_next_bars(target.network.encode(history), next_states)
            all_target_q = target.forward(next_bars, next_states)
        tensors = (
            x.split(rule.batch_size, 1) for x in (history, states, next_states, all_target_q)
        )
        arrays = (np.split(x, history.shape[1] // rule.batch_size, 1) for x in transitions[3:])
        errors = []
        for bars, before, after, target_q, *outcome in zip(*tensors, *arrays, strict=True):
            encoded, online_q = self.network.encode(bars), target_q
            if rule.is_double:
                with torch.no_grad():
                    online_q = self.forward(expand_next_bars(encoded, after), after)
            q = self.forward(encoded[:, :, :-1], before[:, :, :-1], generators)
            rows = map(np.concatenate, (*map(to_rows, (q, online_q, target_q)), *outcome))
            error, grad = self.compute_td_errors(*rows, rule.gamma, rule.is_huber)
            self.step(optimiser, q, self.network.to_tensor(grad).view(q.shape))
            errors.append(error.reshape(len(q), -1))
        return np.hstack(errors)

    @staticmethod
    def compute_td_errors(*arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        """TD errors and the loss's gradient; see `kernels.td.compute_td_errors` for the shapes."""
        q, online_q, target_q, actions, rewards, loss_weights, gamma, is_huber = arguments
        next_values = np.take_along_axis(target_q, online_q.argmax(1)[:, None], 1)
        targets = rewards + np.float32(gamma) * next_values.reshape(rewards.shape)
        errors, grad = np.take_along_axis(q, actions, 1) - targets, np.zeros_like(q)
        error_grad = errors.clip(-1, 1) if is_huber else 2 * errors
        np.put_along_axis(grad, actions, error_grad * loss_weights[:, None], 1)
        return errors, grad

    def roll_out(
        self, ledger: Ledger, action_space: ActionSpace, history: Tensor, plan: RolloutPlan
    ) -> Rollout:
        """Trades `plan.bars`. `history` is `[1, env * sequence, window + time - 1, feature]`."""
        accounts, bars, noise, resets, records_accounts = plan
        (env_count, sequence_count, length), fields = bars.shape, self.observed_fields
        states, actions = self._allocate_rollout(action_space, plan)
        encoded = self.network.encode(history).unflatten(1, (env_count, sequence_count))
        if not fields:  # a policy that does not observe its account decides all its bars at once
            actions[:] = self._select_actions(action_space, encoded, states[..., :-1, :], noise)
        shape = (len(accounts), *bars.shape)
        if not (fields or records_accounts or (resets is not None and resets.any())):
            orders = action_space.to_orders(actions, len(accounts))
            orders = orders.reshape(len(accounts), env_count, -1)
            steps = ledger.trade(accounts, bars.reshape(env_count, -1), orders)
            return Rollout(states, actions, steps.reshape(shape))

        steps, observed = ledger.allocate_steps(*shape), accounts["observed"]
        recorded = ledger.open_accounts(*shape) if records_accounts else None
        for sequence in range(sequence_count):
            if resets is not None and resets[:, sequence].any():
                accounts[:, resets[:, sequence]] = ledger.open_accounts()
            for time in range(length):
                step = np.s_[:, :, sequence, time : time + 1]
                if fields:
                    states[step] = observed[:, :, None, fields]
                    inputs = encoded[step], states[step], None if noise is None else noise[step]
                    actions[step] = self._select_actions(action_space, *inputs)
                if recorded is not None:
                    recorded[step] = accounts[..., None]
                orders = action_space.to_orders(actions[step], len(accounts))
                steps[step] = ledger.trade(accounts, bars[step[1:]], orders)
            states[:, :, sequence, length] = observed[..., fields]
        return Rollout(states, actions, steps, recorded)

    def _run_head(self, x: Tensor, generators: SeedGenerators | None) -> Tensor:
        return self.network.run_head(x, generators)

    def _apply_gradient(self, optimiser: Adam, result: Tensor, grad: Tensor) -> None:
        optimiser.step(result, grad)

    def _allocate_rollout(self, action_space: ActionSpace, plan: RolloutPlan) -> list[np.ndarray]:
        """Zeros for a rollout's `account_states` and `actions`."""
        *batch_shape, length = plan.bars.shape
        state_shape = (len(plan.accounts), *batch_shape, length + 1, len(self.observed_fields))
        action_shape = (len(self.network.early_stopped), *plan.bars.shape)
        action_type = np.float32 if action_space.is_continuous else np.int64
        return [np.zeros(state_shape, np.float32), np.zeros(action_shape, action_type)]

    def _select_actions(
        self, space: ActionSpace, encoded: Tensor, states: np.ndarray, noise: np.ndarray | None
    ) -> np.ndarray:
        account = self.network.to_tensor(states).expand(*encoded.shape[:-1], -1)
        outputs = self.forward(encoded, account).cpu().numpy()
        return space.select_actions(outputs[..., : self.network.action_count], noise)
