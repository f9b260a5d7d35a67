"""The digests that homes of format 1 stored, by which their trials and signals are recognised.

They hash Python's `repr` of settings, so the keys and their order are frozen here.
"""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from models.rl.config import get_settings_model
from pipelines.experiments.config import Experiment
from pipelines.experiments.fingerprints import FORMAT_1_DEFAULTS, hash_text
from pipelines.experiments.plan import ExperimentPlan

_OF_ONE_STRATEGY = {"hindsight", "baselines", "agents", "agent", "learner", "rules", "positions"}
_RESOLVED_KEYS = ("features", "sees", "continuous", "reward", "reward_settings")
_DATA_FILE_KEYS = ("file", "column", "lag_days", "date_order", "timezone")


def hash_trial(plan: ExperimentPlan, strategy: str, bars: pl.DataFrame) -> str:
    """`trials.configuration`, had the strategy been tried on `bars`."""
    experiment = plan.experiment
    settings = _restrict(experiment.model_dump(mode="json"), FORMAT_1_DEFAULTS)
    shared = {key: value for key, value in settings.items() if key not in _OF_ONE_STRATEGY}
    shared |= plan.market.frame.select("source", "timeframe").row(0, named=True)
    shared["symbols"] = [instrument.symbol for instrument in plan.market.instruments]
    shared["columns"] = {
        name: {key: own[key] for key in _DATA_FILE_KEYS} for name, own in shared["columns"].items()
    }
    if code := experiment.rules.get(strategy):
        own = f"Code(file={code.file!r}, name={code.name!r}, source={code.source!r})"
    elif strategy in experiment.positions:
        series = bars.group_by("symbol", "market", maintain_order=True).len().rows()
        own = repr(hash_text(repr(series), bars[strategy].fill_null(0).to_numpy()))
    else:
        own = repr(_dump_learner(experiment, strategy))
    return hash_text(f"({shared!r}, {own})")


def hash_signal_settings(stored_settings: str) -> str:
    """`signals.configuration`, from `experiments.settings`."""
    given = {
        key: own for key, own in json.loads(stored_settings).items() if key in FORMAT_1_DEFAULTS
    }
    return hash_text(repr((given,)))


def _dump_learner(experiment: Experiment, agent: str) -> dict[str, Any]:
    """Format 1 gave each agent every setting of every algorithm."""
    config = experiment.get_agent_config(agent)
    settings = {
        key: own for key, own in FORMAT_1_DEFAULTS["learner"].items() if key != "reward_settings"
    }
    settings |= experiment.collect_agent_settings(agent)
    settings |= {key: getattr(config, key) for key in _RESOLVED_KEYS}
    return _restrict(get_settings_model()(**settings).model_dump(), FORMAT_1_DEFAULTS["learner"])


def _restrict(settings: Any, reference: Any) -> Any:
    """Just the keys of format 1, in their order."""
    if not (isinstance(reference, Mapping) and reference):
        return settings
    return {key: _restrict(settings.get(key, own), own) for key, own in reference.items()}
