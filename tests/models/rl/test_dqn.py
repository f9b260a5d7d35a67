import numpy as np
import pytest
import torch
from torch.nn import functional

from models.rl.backends import NumbaBackend, TorchBackend
from models.rl.networks.optimiser import Adam
from models.rl.training import train_population
from tests.markets import WEEKDAYS_A_YEAR, generate_random_walk, make_bars, make_market
from tests.models.helpers import make_config, make_fold, make_job
from tests.models.rl.reference import (
    MARKET,
    SPAN,
    assert_same_weights,
    collect_rollout,
    copy_mlp,
    get_transitions,
    make_algorithm,
)


def run_rollout(dqn):
    experience, resets = collect_rollout(dqn)
    return experience, dqn.learn(experience, resets)


@pytest.mark.parametrize("backend", [TorchBackend, NumbaBackend])
def test_plain_and_double_targets(backend):
    compute_td_errors = backend.compute_td_errors
    target, online = np.float32([[1, 5, 3], [4, 2, 0]]), np.float32([[0, 1, 9], [0, 7, 1]])
    values, actions = np.float32([[0, 9, 0], [1, 0, 0]]), np.array([[1], [0]])
    outcome = actions, np.float32([[1], [0]]), np.float32([1, 0.25]), 0.5
    errors, grad = compute_td_errors(values, target, target, *outcome, False)
    assert (errors.tolist(), grad.tolist()) == ([[5.5], [-1]], [[0, 11, 0], [-0.5, 0, 0]])
    errors, grad = compute_td_errors(values, online, target, *outcome, True)
    assert (errors.tolist(), grad.tolist()) == ([[6.5], [0]], [[0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {"stretch": 2}),
        ("dueling-double-dqn-per", {"dueling_hidden": 5}),
        ("all-action-dqn", {"double": True, "sparsity": 0, "sees": []}),
    ],
)
def test_compiled_updates_follow_the_reference(agent, settings):
    terms = {"memory": 24, "replay_bars": "memory", "batch": 4, "learn_after": 0} | settings
    compiled, plain = (
        make_algorithm(agent, **terms),
        make_algorithm(agent, backend="torch", **terms),
    )
    for _ in range(4):
        torch.testing.assert_close(
            run_rollout(compiled)[1], run_rollout(plain)[1], atol=0, rtol=1e-4
        )
    assert compiled.optimiser.step_count == plain.optimiser.step_count == 21
    rows = (dqn.network.population.rows for dqn in (compiled, plain))
    torch.testing.assert_close(*rows, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("agent", "loss"),
    [("dqn", "squared"), ("double-dqn", "huber"), ("dueling-double-dqn", "squared")],
)
def test_updates_equal_a_plain_loop_that_bootstraps_the_last_bar(agent, loss):
    terms = {"replay": "sweep", "memory": 12, "batch": 12, "target_every": 48, "learn_after": 0}
    dqn = make_algorithm(agent, loss=loss, dueling_hidden=0, **terms)
    online, target = copy_mlp(dqn.network), copy_mlp(dqn.network)
    adam, reached = torch.optim.Adam(online.parameters(), 0.01, weight_decay=0.01), set()

    def q(reference, states):
        out = reference(states)
        return out[:, 3:] + out[:, :3] - out[:, :3].mean(1, True) if "dueling" in agent else out

    for number in range(1, 11):
        experience, found = run_rollout(dqn)
        states, actions, rewards, next_states = get_transitions(experience)
        best = q(online if "double" in agent else target, next_states).argmax(1)
        td_target = rewards + 0.9 * q(target, next_states)[range(12), best].detach()
        distance = functional.mse_loss if loss == "squared" else functional.huber_loss
        expected = distance(q(online, states)[range(12), actions], td_target)
        adam.zero_grad()
        expected.backward()
        adam.step()
        if number % 4 == 0:
            target.load_state_dict(online.state_dict())
        assert found[1].item() == pytest.approx(expected.item(), rel=1e-4)
        reached.update(experience.starts.ravel())
    assert reached == set(SPAN)
    assert_same_weights(dqn.network, online)


def test_prioritised_replay_weights_the_loss_and_keeps_the_errors(monkeypatch):
    dqn = make_algorithm(
        "dqn", replay="proportional", loss="squared", memory=12, batch=12, learn_after=0
    )
    weights = np.linspace(0.1, 1, 12, dtype="f4")
    drawn = np.tile(np.arange(12), (2, 1)), np.tile(weights, (2, 1))
    monkeypatch.setattr(dqn.buffer, "sample_indices", lambda *_: drawn)
    reference = copy_mlp(dqn.network).requires_grad_(False)
    experience, loss = run_rollout(dqn)
    states, actions, rewards, next_states = get_transitions(experience)
    errors = (
        rewards + 0.9 * reference(next_states).amax(1) - reference(states)[range(12), actions]
    ).numpy()
    assert loss[1].item() == pytest.approx((weights * errors**2).mean(), rel=1e-4)
    assert dqn.buffer.errors[1] == pytest.approx(abs(errors), abs=1e-5)


def test_epsilon_decays_by_step_once_learning_starts():
    schedule = {"epsilon_start": 1, "epsilon_end": 0.1, "epsilon_decay": 0.02, "learn_after": 24}
    dqn = make_algorithm("dqn", epsilon_by="bar", **schedule)
    found = [run_rollout(dqn) and dqn.epsilon for _ in range(7)]
    assert found == pytest.approx([1, 1, 0.76, 0.52, 0.28, 0.1, 0.1])


def test_epsilon_decays_by_epoch():
    schedule = {"epsilon_start": 0.9, "epsilon_end": 0.001, "epsilon_decay": 0.06}
    dqn = make_algorithm("dqn", epsilon_by="pass", **schedule)
    found = [run_rollout(dqn) and dqn.epsilon for _ in range(4)]
    assert found == pytest.approx([0.001 + 0.9 / (1 + 0.06 * n) for n in (0, 1, 1, 2)])


@pytest.mark.parametrize(
    ("by", "start", "share"), [("bar", 0.3, 0.1), ("bar", 1, 1 / 3), ("pass", 1, 1 / 3)]
)
def test_exploration_forces_every_action_equally(by, start, share):
    dqn = make_algorithm(
        "dqn", epsilon_by=by, epsilon_start=start, epsilon_end=0.1, learn_every=20_000
    )
    assert (dqn.sample_noise() > 0).reshape(-1, 3).mean(0) == pytest.approx([share] * 3, abs=0.01)


def test_sweeping_a_small_buffer_makes_22_050_updates_on_446_bars(monkeypatch):
    updates, reserve = [], Adam.reserve_steps
    monkeypatch.setattr(Adam, "reserve_steps", lambda o, n: updates.append(n) or reserve(o, n))
    stock = make_market(make_bars(generate_random_walk(450)))
    schedule = {"passes": 50, "shortest_pass": 0, "lanes": 1, "learn_every": 10, "batch": 20}
    schedule |= {"memory": 200, "learn_after": 200, "replay": "sweep", "patience": None}
    settings = make_config(features=["ret_1d"], hidden=[1], sees=[], **schedule)
    train_population(make_job(stock, make_fold(stock, 446, 446), settings, warmup=0))
    assert sum(updates) == 22_050


def test_all_action_updates_equal_a_plain_loop_over_every_target():
    terms = {"replay": "sweep", "memory": 12, "batch": 12, "scale_rewards": False}
    dqn = make_algorithm("all-action-dqn", sparsity=0, weight_decay=0, target_every=10_000, **terms)
    online, target = copy_mlp(dqn.network), copy_mlp(dqn.network)
    adam, targets = torch.optim.Adam(online.parameters(), 0.01), torch.tensor([-1.0, 0, 1])
    unit = (
        0.1 / WEEKDAYS_A_YEAR**0.5 * MARKET.frame["close"].diff().shift(-1) / MARKET.frame["ewmsd"]
    )
    for _ in range(5):
        experience, _ = run_rollout(dqn)
        states, _, _, next_states = get_transitions(experience)
        rewards = (
            torch.tensor(unit.to_numpy()[experience.starts[1].ravel(), None]).float() * targets
        )
        later = [
            target(torch.cat([next_states[:, :2], t.expand(12, 1)], 1)).amax(1) for t in targets
        ]
        td_target = rewards + 0.9 * torch.stack(later, 1).detach()
        adam.zero_grad()
        functional.mse_loss(online(states), td_target).backward()
        adam.step()
    assert_same_weights(dqn.network, online)
