import torch
from torch.distributions import Categorical

from tests.models.rl.reference import (
    assert_same_weights,
    collect_rollout,
    copy_mlp,
    get_transitions,
    make_algorithm,
)


def test_updates_equal_a_plain_loop():
    terms = {"batch": 12, "epochs": 5, "clip": 0.02, "gae_lambda": 0.5, "entropy": 0.1}
    ppo = make_algorithm("ppo", sparsity=0, weight_decay=0, **terms)
    reference = copy_mlp(ppo.network)
    adam, clipped = torch.optim.Adam(reference.parameters(), 0.01), 0
    discounts = torch.tensor([[0.45 ** (b - a) * (b >= a) for a in range(6)] for b in range(6)])
    for _ in range(4):
        experience, resets = collect_rollout(ppo)
        ppo.learn(experience, resets)

        states, actions, rewards, next_states = get_transitions(experience)
        old_outputs = reference(states).detach()
        errors = rewards + 0.9 * reference(next_states)[:, 3].detach() - old_outputs[:, 3]
        advantages = (errors.view(2, 6) @ discounts).flatten()
        for _ in range(5):
            out = reference(states)
            policy, old = Categorical(logits=out[:, :3]), Categorical(logits=old_outputs[:, :3])
            ratio = (policy.log_prob(actions) - old.log_prob(actions)).exp()
            clipped += ((ratio - 1).abs() > 0.02).sum()
            gain = torch.min(ratio * advantages, ratio.clamp(0.98, 1.02) * advantages)
            critic = (out[:, 3] - old_outputs[:, 3] - advantages) ** 2
            adam.zero_grad()
            (0.5 * critic - gain - 0.1 * policy.entropy()).mean().backward()
            adam.step()
    assert clipped > 20
    assert_same_weights(ppo.network, reference)
