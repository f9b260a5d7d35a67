"""`device = "cuda"`: on a GPU if there is one, and always on a stand-in that is as strict."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from models.errors import ExperimentError
from models.rl.config import AGENTS
from models.rl.training import train_population
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import make_config, make_fold, make_job

BRIEF = {"passes": 1, "shortest_pass": 0, "learn_every": 64, "batch": 32, "hidden": [6]}
LSTM = {"network": "lstm", "window": 4, "stretch": 4}
CASES = [
    *((agent, {}, "volatility") for agent in AGENTS),
    ("double-dqn", LSTM | {"dropout": 0.1}, "volatility"),
    ("pg", {"batch_norm": True, "weight_decay": 0.1}, "cash"),
    ("sharpe", LSTM, "portfolio"),
]


class OnGpu(torch.Tensor):
    """Like a CUDA tensor, it will not become an array, nor mix with a tensor on the CPU."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, leaves = function.__name__, tree_leaves((args, kwargs))
        assert name not in ("numpy", "__array__"), "an array of a GPU tensor"
        cpu_inputs = [x for x in leaves if type(x) in (torch.Tensor, np.ndarray) and x.ndim]
        assert not cpu_inputs or name == "copy_", f"{name} mixes devices"
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
            return _move_tensors(result, to_gpu=name != "cpu")


def _move_tensors(result, to_gpu):
    kind = OnGpu if to_gpu else torch.Tensor
    wrap = lambda x: x.as_subclass(kind) if torch.is_tensor(x) and type(x) is not kind else x  # noqa: E731
    return result if isinstance(result, torch.Size) else tree_map(wrap, result)


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function.__name__ == "to" and args[1] == "cuda":
            return _move_tensors(args[0], to_gpu=True)
        if kwargs.get("device") == "cuda":
            return _move_tensors(function(*args, **kwargs | {"device": "cpu"}), to_gpu=True)
        return function(*args, **kwargs)


def make_brief_job(agent, settings, kind):
    pair = make_market(
        *(make_bars(generate_random_walk(300, n), symbol="AB"[n]) for n in (0, 1)), kind=kind
    )
    return make_job(pair, make_fold(pair, 200, 280), make_config(agent, **BRIEF | settings), (0, 1))


def assert_close_weights(one, other):
    for name, weight in one[1].weights.items():
        if not name.endswith(".bias"):  # before a batch norm, its gradient is rounding error
            np.testing.assert_allclose(other[1].weights[name], weight, atol=5e-3)


@pytest.mark.parametrize(("agent", "settings", "kind"), CASES, ids=str)
def test_every_tensor_keeps_to_the_device(agent, settings, kind, monkeypatch):
    on_cpu = make_brief_job(agent, settings, kind)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with PretendGpu():
        trained = train_population(replace(on_cpu, device="cuda"))
    assert_close_weights(train_population(on_cpu), trained)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(("agent", "settings", "kind"), CASES, ids=str)
def test_a_gpu_learns_what_the_cpu_does(agent, settings, kind):
    on_cpu = make_brief_job(agent, settings, kind)
    assert_close_weights(train_population(on_cpu), train_population(replace(on_cpu, device="cuda")))


def test_without_a_gpu_the_message_names_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ExperimentError, match="device = 'cpu'"):
        train_population(replace(make_brief_job("dqn", {}, "volatility"), device="cuda"))
