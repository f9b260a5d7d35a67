"""How much of the best policy's net Sharpe ratio does each agent's ensemble keep?

    python benchmarks/planted_signals.py [AGENT...] [--markets 10] [--tuning] [--set KEY=VALUE]

An agent has 20 years to train and validate, and is scored on 50 more. Defaults are chosen with
`--tuning`, which draws other markets than those that are reported.
"""

import argparse
import multiprocessing
import os
import tomllib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import generated_markets as markets
import numpy as np
import polars as pl
from generated_markets import VOLATILITY, YEAR
from numba import njit

from models.rl.job import TrainingJob
from models.simulation.market import Market
from models.simulation.metrics import compute_sharpe
from models.strategies.base import AgentStrategy
from pipelines.experiments.config import Experiment
from pipelines.runtime.process import configure_process

TRAINING_BARS, TEST_BARS, COST_BP = 20 * YEAR, 50 * YEAR, 2


# Each returns the next return's mean, in standard deviations, from the returns so far.
@njit
def predict_mean_reversion(past: np.ndarray) -> float:
    return -0.205 * past[-1]


@njit
def predict_trend(past: np.ndarray) -> float:
    return 0.23 * np.tanh(past[-21:].sum() / 21**0.5 * 1.5)


@njit
def predict_regime_switches(past: np.ndarray) -> float:
    """A day's move continues while the last quarter is up, and reverses while it is down."""
    return 0.205 * past[-1] * np.sign(past[-63:].sum())


@njit
def predict_weekday_effect(past: np.ndarray) -> float:
    return (-0.3, 0.0, 0.0, 0.0, 0.35)[len(past) % 5]


@njit
def _add_signal(predict: Callable, shocks: np.ndarray) -> np.ndarray:
    means = np.zeros(len(shocks))
    for bar in range(1, len(shocks)):
        means[bar] = predict(shocks[:bar])
        shocks[bar] += means[bar]
    return means


def add_hidden_regimes(shocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The drift changes sign about twice a year, and is observed only through the returns."""
    means = 0.26 * (-1.0) ** (random.random(len(shocks)) < 1 / 126).cumsum()
    shocks += means
    return means


SIGNALS = {
    "mean reversion": predict_mean_reversion,
    "trend": predict_trend,
    "regime switches": predict_regime_switches,
    "hidden regimes": add_hidden_regimes,
    "weekday effect": predict_weekday_effect,
}


def compute_best_sharpe(
    market: Market, features: list[str], means: np.ndarray, is_hidden: bool
) -> float:
    """The Sharpe ratio of a position proportional to the true mean, under the best no-trade band
    and threshold. A hidden mean is first regressed on the features, over the test bars."""
    test_bars = range(TRAINING_BARS, TRAINING_BARS + TEST_BARS)
    means = means[TRAINING_BARS + 1 :]
    if is_hidden:
        x = market.frame.select(features).to_numpy()[test_bars]
        x = (x - x.mean(0)) / x.std(0)
        basis = np.hstack([x, np.tanh(x), np.tanh(3 * x)])
        means = basis @ np.linalg.lstsq(basis, means)[0]
    targets = means / np.abs(means).max()
    steps = product(np.array([0, 0.05, 0.1, 0.2]) * targets.std(), repeat=2)
    orders = np.stack([_apply_no_trade_band(targets, band, threshold) for band, threshold in steps])
    return float(compute_sharpe(market.ledger.compute_gains([test_bars], [orders])[0], YEAR).max())


@njit
def _apply_no_trade_band(targets: np.ndarray, band: float, threshold: float) -> np.ndarray:
    positions = np.zeros(len(targets))
    for bar in range(len(targets)):
        target = np.sign(targets[bar]) * max(abs(targets[bar]) - threshold, 0)
        positions[bar] = min(max(positions[bar - 1], target - band), target + band)
    return positions


def run_trial(settings: dict, tuning: bool, task: tuple[str, str, int]) -> dict:
    from models.rl.training import train_population

    agent, name, index = task
    random = np.random.default_rng([tuning, list(SIGNALS).index(name), index])
    returns, signal = random.normal(size=TRAINING_BARS + TEST_BARS + 1), SIGNALS[name]
    means = (
        signal(returns, random) if signal is add_hidden_regimes else _add_signal(signal, returns)
    )
    bars = markets.build_bars(VOLATILITY * returns)

    experiment = Experiment(symbols=["X"], agents=[agent], test_start=bars["date"][TRAINING_BARS])
    config = experiment.get_agent_config(agent, settings)
    market = markets.build_market(bars, config.features, COST_BP)
    if signal is predict_weekday_effect:  # as a user would give it
        market = replace(market, frame=market.frame.with_columns(day=pl.col("date").dt.weekday()))
        config = config.model_copy(update={"features": [*config.features, "day"]})

    (fold,) = experiment.compute_folds(market.frame)
    training_market, seeds = (
        market.select_instruments(["X"], fold.test_start),
        tuple(experiment.seeds),
    )
    trained = train_population(TrainingJob(training_market, fold, experiment.warmup, config, seeds))
    ensemble = AgentStrategy(config, seeds, {0: [seed.weights for seed in trained]}).ensemble
    test_bars = range(TRAINING_BARS, TRAINING_BARS + TEST_BARS)
    (steps,) = ensemble.trade(market, 0, [test_bars], market.ledger.open_accounts(1, 1))
    sharpe = np.nan_to_num(compute_sharpe(steps["net_return"], YEAR))[0]
    best = compute_best_sharpe(market, config.features, means, signal is add_hidden_regimes)
    return {"agent": agent, "signal": name, "sharpe": sharpe, "best": best}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agents", nargs="*", default=Experiment(symbols=["X"]).agents)
    parser.add_argument("--markets", type=int, default=10)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="a learner setting")
    arguments = parser.parse_args()
    run = partial(run_trial, tomllib.loads("\n".join(arguments.set)), arguments.tuning)
    configure_process()
    os.environ["POLARS_MAX_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        tasks = product(arguments.agents, SIGNALS, range(arguments.markets))
        rows = pl.DataFrame(pool.map(run, tasks, chunksize=1))
    means = rows.group_by("agent", "signal", maintain_order=True).mean()
    for agent, signal, sharpe, best in means.rows():
        print(f"{agent:<16}{signal:<17}{sharpe:5.2f} of {best:4.2f}  {sharpe / best:4.0%}")


if __name__ == "__main__":
    main()
