import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from models.rl.algorithms.policy_gradient import compute_returns_to_go, compute_td_advantages
from tests.models.rl.reference import (
    assert_same_weights,
    collect_rollout,
    copy_mlp,
    get_transitions,
    make_algorithm,
)


def test_returns_to_go_stop_where_a_new_episode_opens():
    rewards = np.array([1.0, 2, 4, 8, 16, 32]).reshape(1, 1, 3, 2)
    returns = compute_returns_to_go(rewards, np.array([[True, False, True]]), 0.5)
    assert returns.ravel().tolist() == [4, 6, 8, 8, 32, 32]


def test_one_step_advantages_hold_the_next_value_fixed():
    values = torch.tensor([1.0, 4, 2], requires_grad=True)
    advantages = compute_td_advantages(torch.tensor([10.0, 20]), values, 0.5)
    advantages.sum().backward()
    assert advantages.tolist() == [11, 17]
    assert values.grad.tolist() == [-1, -1, 0]


@pytest.mark.parametrize("agent", ["pg", "a2c", "a2c-continuous"])
def test_updates_equal_a_plain_loop(agent):
    algorithm = make_algorithm(agent, entropy=0.1, value_weight=0.3)
    reference = copy_mlp(algorithm.network)
    log_std = torch.tensor(
        algorithm.network.population.export_weights(1).get("log_std", 0.0)
    ).squeeze()
    adam = torch.optim.Adam(
        [*reference.parameters(), log_std.requires_grad_()], 0.01, weight_decay=0.01
    )
    discounts = torch.tensor([[0.9 ** (b - a) * (b >= a) for a in range(6)] for b in range(6)])
    for _ in range(6):
        experience, resets = collect_rollout(algorithm)
        algorithm.learn(experience, resets)

        states, actions, rewards, next_states = get_transitions(experience)
        out = reference(states)
        continuous = agent == "a2c-continuous"
        policy = (
            Normal(out[:, 0].tanh(), log_std.exp()) if continuous else Categorical(None, out[:, :3])
        )
        loss = -0.1 * policy.entropy()
        if agent == "pg":
            returns = (rewards.view(2, 6) @ discounts).flatten()
            advantages = returns - returns.mean()
        else:
            advantages = rewards + 0.9 * reference(next_states)[:, -1].detach() - out[:, -1]
            loss = loss + 0.3 * advantages**2
        adam.zero_grad()
        (loss - policy.log_prob(actions) * advantages.detach()).mean().backward()
        adam.step()
    assert_same_weights(algorithm.network, reference)
    if continuous:
        assert algorithm.network.parameters["log_std"][1].item() == pytest.approx(log_std.item())


def test_discrete_exploration_draws_from_the_softmax():
    probabilities = np.array([0.1, 0.2, 0.7])
    drawn = (
        np.log(probabilities) + make_algorithm("pg", learn_every=20_000).sample_noise()
    ).argmax(-1)
    assert np.bincount(drawn.ravel()) / drawn.size == pytest.approx(probabilities, abs=0.01)


def test_continuous_exploration_has_each_members_own_spread():
    algorithm = make_algorithm("a2c-continuous", learn_every=20_000)
    algorithm.network.parameters["log_std"].data[:, 0, 0] = torch.tensor([0.2, 0.7]).log()
    assert algorithm.sample_noise().reshape(2, -1).std(1) == pytest.approx([0.2, 0.7], rel=0.03)
