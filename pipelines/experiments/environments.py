"""Builds a Gymnasium environment from an experiment's settings and the warehouse's bars."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from models.errors import ExperimentError
from models.rl.environment import MarketEnv
from models.rl.job import TrainingJob
from models.rl.observations import Observations, Scaler
from models.simulation.splits import Split
from pipelines.experiments import loader
from pipelines.experiments.inputs import load_market
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot


def build_environment(
    home: Home,
    name: str | Path | None,
    symbol: str | None,
    split: Split,
    overrides: Mapping[str, Any],
) -> MarketEnv:
    """Build the environment of one instrument, in one split of the first fold.

    Args:
        home: The home that holds the bars.
        name: An experiment's name or file. With None, the default settings apply.
        symbol: The instrument. It may be None if the experiment has only one.
        split: `train`, `validation` or `test`.
        overrides: Settings to merge over the experiment's.
    """
    if split not in get_args(Split):
        raise ExperimentError(f"split must be train, validation or test, not '{split}'.")
    settings: dict[str, Any] = {"symbols": [symbol]} if symbol else {}
    if name:
        settings = loader.read_settings(home, loader.locate_experiment(home, str(name)))
    overrides = loader.resolve_plugins(home, overrides, Path())
    settings = loader.merge_settings(settings, overrides) | {"agents": ["a2c"], "agent": {}}
    experiment = loader.validate_experiment(settings | {"search": None}, "the environment")
    full_market, config = (
        load_market(Snapshot(home), experiment),
        experiment.get_agent_config("a2c"),
    )

    symbols = [instrument.symbol for instrument in full_market.instruments]
    symbol = symbol.upper() if symbol else symbols[0] if len(symbols) == 1 else None
    if symbol is None or symbol not in symbols:
        raise ExperimentError(f"symbol must be one of {', '.join(symbols[:10])}.")
    market = replace(full_market.select_instruments([symbol]), for_training=split == "train")
    fold = experiment.compute_folds(full_market.frame)[0]
    reward = experiment.get_reward(config)
    job = TrainingJob(market, fold, experiment.warmup, config, seeds=(), own_reward=reward)
    training_spans, spans = job.decisions("train"), job.decisions(split)
    if not (training_spans and spans):
        raise ExperimentError(f"{symbol} has too few bars to train on, or in its {split} split.")
    observations = Observations(
        market, config, Scaler.fit(market, config, np.concatenate(training_spans))
    )
    return MarketEnv(market, spans[0], config, observations, job.build_reward_calculator(split))
