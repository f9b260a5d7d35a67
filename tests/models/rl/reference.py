"""Small algorithms, and one member of a population rebuilt from plain torch.nn layers."""

from dataclasses import dataclass

import torch
from torch import nn

from models.rl.backends import create_backend
from models.rl.job import TrainingJob
from models.rl.networks.network import Network
from models.rl.networks.population import SeedGenerators
from models.rl.training import build_algorithm
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import make_config, make_fold

SPAN = range(100, 124)
MARKET = make_market(make_bars(generate_random_walk(130)))
SMALL = {"features": ["ret_1d", "rsi_14"], "hidden": [8], "shortest_pass": 0, "sees": ["position"]}
SMALL |= {"lanes": 2, "learn_every": 12, "gamma": 0.9, "learning_rate": 0.01, "leak": 0}


@dataclass(frozen=True)
class JobOnSpans(TrainingJob):
    spans: tuple = ()

    def decisions(self, split, market=None):
        return list(self.spans)


def make_backend(config, backend="fastest"):
    network = Network(config, action_count=3, member_count=2)
    network.population.initialise(SeedGenerators((0, 1)))
    return create_backend(network, backend)


def make_algorithm(agent, spans=(SPAN,), market=MARKET, backend="fastest", **settings):
    """A small algorithm with two seeds, before its first rollout."""
    config, fold = make_config(agent, **SMALL | settings), make_fold(market, 129, 129)
    return build_algorithm(
        JobOnSpans(market, fold, 0, config, (0, 1), backend=backend, spans=spans)
    )[0]


def collect_rollout(algorithm):
    return algorithm.collector.collect(algorithm.sample_noise())


def copy_layer(network, name, member=1):
    weights = network.population.export_weights(member)
    layer = nn.Linear(*weights[f"{name}.weight"].shape)
    layer.weight.data = torch.tensor(weights[f"{name}.weight"].T)
    layer.bias.data = torch.tensor(weights[f"{name}.bias"][0])
    return layer


def copy_mlp(network):
    return nn.Sequential(copy_layer(network, "dense0"), nn.ReLU(), copy_layer(network, "output"))


def get_transitions(experience, member=1):
    """The states, actions, rewards and next states of a rollout on MARKET."""
    features = MARKET.frame.select(SMALL["features"]).to_numpy()
    scaled = (features - features[SPAN].mean(0)) / features[SPAN].std(0, ddof=1)
    starts, accounts, actions, rewards = (
        torch.tensor(x[member]).flatten(0, 1) for x in experience[:4]
    )
    states, next_states = (
        torch.cat([torch.tensor(scaled).float()[starts + offset], accounts[:, offset]], 1)
        for offset in (0, 1)
    )
    return states, actions[:, 0], rewards[:, 0], next_states


def assert_same_weights(network, reference):
    actual = copy_mlp(network).state_dict()
    torch.testing.assert_close(actual, reference.state_dict(), atol=1e-5, rtol=1e-4)
