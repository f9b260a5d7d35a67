"""A new algorithm or network takes one class and one registration."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from models.rl.algorithms.base import BaseAlgorithm, EpochResult
from models.rl.config import (
    AGENTS,
    ALGORITHMS,
    NETWORKS,
    AgentConfig,
    NetworkConfig,
    register_algorithm,
    register_network,
)
from models.rl.networks.encoder import Encoder
from models.rl.networks.population import ParameterSpec
from models.rl.training import train_population
from models.strategies.base import AgentStrategy
from pipelines.experiments.config import Experiment
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import make_fold, make_job, run_backtest


class WindowAverage(Encoder):
    def __init__(self, config):
        super().__init__(config)
        self.output_size = self.feature_count
        self.parameter_specs["gain"] = ParameterSpec((1, 1, self.feature_count), mean=config.gain)

    def forward(self, history, parameters):
        return history.unfold(2, self.window, 1).mean(-1) * parameters["gain"]


class ConstantTarget(BaseAlgorithm):
    def __init__(self, job, policy, generators):
        super().__init__(job, policy, generators)
        bars = np.concatenate(job.decisions("train"))
        self.history = self.observations.get_history(bars[None], 1)

    def run_epoch(self):
        for _ in range(100):
            outputs = self.backend.forward(self.network.encode(self.history), None, self.generators)
            losses = (outputs.tanh() - self.config.level).square().mean((1, 2, 3))
            self.backend.step(self.optimiser, losses)
        return EpochResult([losses.detach()], np.zeros(len(losses)))


@pytest.fixture(autouse=True)
def _register(monkeypatch):
    for registry, name in ((ALGORITHMS, "constant"), (AGENTS, "constant"), (NETWORKS, "average")):
        monkeypatch.setitem(registry, name, None)  # so that the entry is removed afterwards
    monkeypatch.setitem(sys.modules, "plugin", SimpleNamespace(**globals()))
    presets = {"continuous": True, "sees": [], "learning_rate": 0.05}

    @register_algorithm("constant", "plugin:ConstantTarget", {"constant": presets})
    class ConstantConfig(AgentConfig):
        level: float = 0

    @register_network("average", "plugin:WindowAverage")
    class AverageConfig(NetworkConfig):
        gain: float = 1


@pytest.mark.parametrize("agent", ["constant", "dqn", "sharpe"])
def test_a_new_network_trains_and_trades_under_any_algorithm(agent):
    learner = {"network": "average", "window": 3, "gain": 2, "passes": 1, "level": -0.5}
    config = Experiment(symbols=["A"], agents=[agent], learner=learner).get_agent_config(agent)
    assert pickle.loads(pickle.dumps(config)) == config
    assert hasattr(config, "level") is (agent == "constant")

    market = make_market(make_bars(generate_random_walk(600)))
    fold = make_fold(market, 500, 500)
    (trained,) = train_population(make_job(market, fold, config))
    assert not np.allclose(trained.weights["gain"], 2)
    equity = run_backtest(market, AgentStrategy(config, (0,), {0: [trained.weights]}), [fold])[
        "equity"
    ]
    assert equity["target"].abs().max() > 0
    if agent == "constant":
        assert equity.filter(split="test")["target"].median() == pytest.approx(-0.5, abs=0.05)
