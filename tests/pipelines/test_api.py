"""The Python interface, and the examples in docs/python.md."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from pipelines import api
from tests.markets import generate_sine_wave
from tests.pipelines.commands import (
    read_examples,
    run_command,
    run_query,
    store_files,
    write_candles,
    write_experiment,
)
from warehouse.errors import WarehouseError

# The checker warns about environments that are not made through Gymnasium's registry.
pytestmark = pytest.mark.filterwarnings("ignore:.*not having a spec")


@pytest.fixture
def sine_wave_bars(home, tmp_path):
    store_files(home, write_candles(tmp_path, "WAVE", generate_sine_wave(700)))


@pytest.mark.slow
def test_the_documented_examples_run_through_to_a_verdict(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command("demo", "--set", "seeds=1", "--set", "agents=sharpe", "--set", "learner.passes=1")
    namespace = {}
    for example in read_examples("python", "python"):
        exec(example, namespace)
    assert (namespace["prices"].height, namespace["wti"].item()) == (2 * 252, 145.31)
    assert namespace["inputs"].height == api.bars("sp500").height
    assert namespace["fills"].height == run_query(home, "from fills").height
    assert "sharpe" in namespace["board"]["strategy"]
    with pytest.raises(WarehouseError, match="no bars of SP50"):
        api.bars("SP50")

    positions = {"sb3": str(tmp_path / "ppo.csv")}
    write_experiment(home, "x", extends="demo", symbols=["SP500"], agents=[], positions=positions)
    run_command("run", "x")
    targets = run_query(
        home, "select target from equity where strategy = 'sb3' and split = 'test' order by ts"
    )
    assert targets["target"][1:].to_list() == [row["position"] for row in namespace["rows"]]
    final_equity = api.sql("select arg_max(equity, ts) from equity where strategy = 'sb3'").item()
    assert final_equity == pytest.approx(namespace["info"]["equity"])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"learner": {"continuous": True, "window": 3}, "account": {"kind": "equity"}},
        {"account": {"kind": "cash"}, "learner": {"reward": "average-cost", "sees": ["gain"]}},
        {"experiment": "us-dqn", "source": "files", "symbols": ["WAVE"], "test_start": "default"},
    ],
    ids=str,
)
def test_an_environment_passes_gymnasiums_checker(sine_wave_bars, settings):
    check_env(api.environment(symbol="wave", **settings))


@pytest.mark.slow
def test_stable_baselines3_learns_a_sine_wave(sine_wave_bars):
    from stable_baselines3 import PPO

    train, test = (api.environment(symbol="WAVE", split=split) for split in ("train", "test"))
    model = PPO("MlpPolicy", train, 3e-3, n_steps=256, n_epochs=4, gamma=0.5, seed=0).learn(2000)
    (observation, _), returns, truncated = test.reset(), [], False
    while not truncated:
        observation, _, _, truncated, info = test.step(
            model.predict(observation, deterministic=True)[0]
        )
        returns.append(info["net_return"])
    assert len(returns) == 209
    assert np.mean(returns) / np.std(returns) * 252**0.5 > 10
