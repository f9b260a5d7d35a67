"""Proximal policy optimisation (Schulman and others, 2017), with generalised advantages."""

import numpy as np
import torch
from torch import Tensor

from models.rl.algorithms.collector import Experience
from models.rl.algorithms.policy_gradient import (
    PolicyGradient,
    compute_returns_to_go,
    compute_td_advantages,
)
from models.rl.config.algorithms import PpoConfig


class Ppo(PolicyGradient):
    config: PpoConfig

    def learn(self, experience: Experience, resets: np.ndarray) -> Tensor:
        config, network = self.config, self.network
        history, states, actions, rewards = self.to_tensors(experience)
        with torch.no_grad():
            outputs = self.backend.forward(network.encode(history), states)
            log_prob, _ = self.evaluate_actions(outputs[:, :, :-1], actions)
        deltas = compute_td_advantages(rewards, outputs[..., -1], config.gamma).cpu().numpy()
        deltas = deltas.reshape(experience.rewards.shape)
        estimates = compute_returns_to_go(deltas, resets, config.gamma * config.gae_lambda)
        advantages = network.to_tensor(estimates).flatten(1, 2)
        returns = advantages + outputs[:, :, :-1, -1]

        member_count, sample_count = actions.shape[:2]
        history, members = (
            history.expand(member_count, -1, -1, -1),
            np.arange(member_count)[:, None],
        )
        columns = (history[:, :, :-1], states[:, :, :-1], actions, log_prob, advantages, returns)
        batch_count = min(max(1, self.collector.rollout_steps // config.batch), sample_count)
        losses = []
        for _ in range(config.epochs):
            order = self.generators.draw(lambda generator: generator.permutation(sample_count))
            for batch in np.array_split(order, batch_count, axis=1):
                indices = network.to_tensor(members), network.to_tensor(batch)
                losses.append(self._update(*(column[indices] for column in columns)))
        return torch.stack(losses, 1).mean(1)

    def _update(
        self,
        history: Tensor,
        states: Tensor,
        actions: Tensor,
        old_log_prob: Tensor,
        advantages: Tensor,
        returns: Tensor,
    ) -> Tensor:
        config = self.config
        outputs = self.backend.forward(self.network.encode(history), states, self.generators)
        log_prob, entropy = self.evaluate_actions(outputs, actions)
        ratio = (log_prob - old_log_prob).exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        value_loss = config.value_weight * (outputs[..., -1] - returns).square()
        surrogate = torch.minimum(ratio * advantages, clipped * advantages)
        return self.minimise(value_loss - surrogate - config.entropy * entropy)
