"""REINFORCE and advantage actor-critic, with a categorical or a Gaussian policy."""

import numpy as np
from torch import Tensor

from models.rl.algorithms.base import RolloutAlgorithm
from models.rl.algorithms.collector import Experience
from models.rl.config.algorithms import ActorCriticConfig, PolicyGradientConfig


def compute_returns_to_go(rewards: np.ndarray, resets: np.ndarray, gamma: float) -> np.ndarray:
    """Discounted sums of `rewards[member, env, sequence, time]`, cut at each episode's end."""
    returns, following = np.empty_like(rewards), np.zeros(rewards.shape[:2], rewards.dtype)
    for sequence in reversed(range(rewards.shape[2])):
        for time in reversed(range(rewards.shape[3])):
            following = rewards[:, :, sequence, time] + gamma * following
            returns[:, :, sequence, time] = following
        following = following * ~resets[:, sequence]
    return returns


def compute_td_advantages(rewards: Tensor, values: Tensor, gamma: float) -> Tensor:
    """`r + gamma * V(next) - V(now)`, where `values` has one more step than `rewards`."""
    return rewards + gamma * values[..., 1:].detach() - values[..., :-1]


class PolicyGradient(RolloutAlgorithm):
    """What on-policy algorithms share."""

    config: PolicyGradientConfig

    def sample_noise(self) -> np.ndarray:
        """Gaussian noise on a target, or the Gumbel noise that makes an argmax a softmax sample."""
        shape = (*self.collector.rollout_shape, self.network.action_count)
        if not self.config.continuous:
            return self.generators.draw(lambda generator: generator.gumbel(size=shape))
        std = np.exp(self.network.parameters["log_std"].detach().cpu().numpy().astype(float))
        noise = self.generators.draw(lambda generator: generator.normal(size=shape))
        return noise * std[:, None, None]

    def to_tensors(self, experience: Experience) -> tuple[Tensor, ...]:
        """History, account states, actions and rewards, each `[member or 1, sample, time, ...]`."""
        starts = experience.starts[:1].reshape(1, -1)
        history = self.observations.get_history(starts, self.config.stretch + 1)
        return history, *(self.network.to_tensor(x).flatten(1, 2) for x in experience[1:4])

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log probability of each action and the policy's entropy, both up to a constant."""
        outputs = outputs[..., : self.network.action_count]
        if self.config.continuous:
            log_std = self.network.parameters["log_std"]
            z_scores = (actions - outputs.squeeze(-1).tanh()) / log_std.exp()
            return -0.5 * z_scores.square() - log_std, log_std
        log_probs = outputs.log_softmax(-1)
        log_prob = log_probs.gather(-1, actions[..., None]).squeeze(-1)
        return log_prob, -(log_probs.exp() * log_probs).sum(-1)

    def minimise(self, step_losses: Tensor) -> Tensor:
        """One update on the mean of `[member, sample, time]` losses, which it returns."""
        losses = step_losses.mean((1, 2))
        self.backend.step(self.optimiser, losses)
        return losses.detach()


class Reinforce(PolicyGradient):
    """Monte Carlo returns, with the rollout's mean as their baseline."""

    def learn(self, experience: Experience, resets: np.ndarray) -> Tensor:
        history, states, actions, _ = self.to_tensors(experience)
        outputs = self.backend.forward(self.network.encode(history), states, self.generators)
        log_prob, entropy = self.evaluate_actions(outputs[:, :, :-1], actions)
        returns = compute_returns_to_go(experience.rewards, resets, self.config.gamma)
        advantages = self.network.to_tensor(returns).flatten(1, 2)
        advantages = advantages - advantages.mean((1, 2), keepdim=True)
        return self.minimise(-self.config.entropy * entropy - log_prob * advantages)


class A2c(PolicyGradient):
    config: ActorCriticConfig

    def learn(self, experience: Experience, resets: np.ndarray) -> Tensor:
        history, states, actions, rewards = self.to_tensors(experience)
        outputs = self.backend.forward(self.network.encode(history), states, self.generators)
        log_prob, entropy = self.evaluate_actions(outputs[:, :, :-1], actions)
        entropy_loss = -self.config.entropy * entropy
        advantages = compute_td_advantages(rewards, outputs[..., -1], self.config.gamma)
        value_loss = self.config.value_weight * advantages.square()
        return self.minimise(entropy_loss + value_loss - log_prob * advantages.detach())
