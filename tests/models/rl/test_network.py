import pytest
import torch
from torch import nn
from torch.testing import assert_close

from models.rl.backends import create_backend
from models.rl.networks.population import SeedGenerators
from tests.models.helpers import make_config
from tests.models.rl.reference import copy_layer, make_backend

RANDOM = torch.Generator().manual_seed(0)
HISTORY = torch.randn(2, 50, 6, 2, generator=RANDOM)  # a window of 4, old_outputs 2 more bars
ACCOUNT = torch.randn(2, 50, 3, 1, generator=RANDOM)
WINDOWS = torch.stack([HISTORY[1, :, bar : bar + 4].flatten(1) for bar in range(3)], 1)
STATES = torch.cat([WINDOWS, ACCOUNT[1]], -1).flatten(0, 1)


def make_network(backend="fastest", **settings):
    shared = {"features": ["macd", "rsi_14"], "window": 4, "hidden": [8], "sees": ["position"]}
    return make_backend(make_config(**shared | {"leak": 0} | settings), backend).network


def run_network(network, generators=None, backend="fastest"):
    outputs = create_backend(network, backend).forward(network.encode(HISTORY), ACCOUNT, generators)
    return outputs[1].flatten(0, 1)


@pytest.mark.parametrize("leak", [0, 0.2])
def test_an_mlp_equals_torch_nn(leak):
    network, activation = make_network(hidden=[8, 5], leak=leak), nn.LeakyReLU(leak)
    first, second, output = (copy_layer(network, name) for name in ("dense0", "dense1", "output"))
    assert_close(
        run_network(network), nn.Sequential(first, activation, second, activation, output)(STATES)
    )


@pytest.mark.parametrize("units", [0, 5])
def test_a_dueling_head_adds_centred_advantages_to_a_value(units):
    network = make_network(dueling=True, dueling_hidden=units)
    hidden = copy_layer(network, "dense0")(STATES).relu()
    if units:
        advantage, value = (
            copy_layer(network, name)(copy_layer(network, f"{name}_hidden")(hidden).relu())
            for name in ("advantage", "value")
        )
    else:
        advantage, value = copy_layer(network, "output")(hidden).split(3, 1)
    assert_close(run_network(network), value + advantage - advantage.mean(1, keepdim=True))


def test_batch_norm_equals_torch_nn_in_training_and_evaluation():
    network = make_network(batch_norm=True)
    first, output = copy_layer(network, "dense0"), copy_layer(network, "output")
    reference = nn.Sequential(first, nn.BatchNorm1d(8), nn.ReLU(), output)
    for _ in range(10):
        assert_close(run_network(network, SeedGenerators((0, 1))), reference(STATES))
    # torch keeps the unbiased variance, 150/149 of ours.
    assert_close(run_network(network), reference.eval()(STATES), atol=5e-3, rtol=0)


@pytest.mark.parametrize("backend", ["fastest", "torch"])
def test_an_lstm_equals_torch_nn_along_a_sequence(backend):
    network, x = make_network(backend, network="lstm", hidden=[8, 5]), HISTORY[1]
    for layer, units in enumerate([8, 5]):
        lstm = nn.LSTM(x.shape[-1], units, batch_first=True)
        parts = [
            network.parameters[f"lstm{layer}.{part}"][1] for part in ("input", "state", "bias")
        ]
        lstm.load_state_dict(dict(zip(lstm.state_dict(), [*parts, 0 * parts[2]], strict=True)))
        x = lstm(x)[0]
    expected = copy_layer(network, "output")(torch.cat([x[:, 3:].relu(), ACCOUNT[1]], -1))
    assert_close(run_network(network, backend=backend), expected.flatten(0, 1))


def test_dropout_acts_only_in_training_and_keeps_the_mean():
    network, generators = make_network(dropout=0.5), SeedGenerators((0, 1))
    draws = torch.stack([run_network(network, generators) for _ in range(400)])
    assert (draws[0] != draws[1]).any()
    assert_close(run_network(network), run_network(make_network(dropout=0)))
    assert_close(draws.mean(0), run_network(network), atol=0.1, rtol=0)
