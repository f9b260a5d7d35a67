"""Hyperparameter search with Optuna, scored on the first fold's validation bars only.

The sampler is seeded and trained seeds are stored, so searching again trains nothing.
"""

import json
import logging
from itertools import chain
from typing import Any

import numpy as np

from models.errors import ExperimentError
from models.evaluation.statistics import compute_interquartile_mean
from pipelines.experiments.config import Range, Search
from pipelines.experiments.model_spec import ModelSpec, get_jobs_by_key
from pipelines.experiments.plan import ExperimentPlan
from pipelines.training import weights
from pipelines.training.runner import train_missing_seeds
from warehouse.storage.home import Home

TRIAL_BATCH_SIZE = 4  # fixed, so that the trials do not depend on the number of cores

log = logging.getLogger(__name__)


def tune_plan(home: Home, plan: ExperimentPlan) -> ExperimentPlan:
    """The plan with each agent's best settings, if its experiment has a search."""
    if not (search := plan.experiment.search):
        return plan
    trials = [
        row for agent in plan.experiment.agents for row in _search_agent(home, plan, agent, search)
    ]
    return ExperimentPlan(plan.name, plan.experiment, plan.market, trials)


def _search_agent(
    home: Home, plan: ExperimentPlan, agent: str, search: Search
) -> list[dict[str, Any]]:
    """Run one agent's trials, and return them as rows of `search_trials`."""
    import optuna  # slow to import

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    rows: list[dict[str, Any]] = []
    while (remaining := search.trials - len(rows)) > 0:
        trials = [study.ask() for _ in range(min(remaining, TRIAL_BATCH_SIZE))]
        suggestions = [
            {key: _suggest_value(t, key, domain) for key, domain in search.space.items()}
            for t in trials
        ]
        models = [
            plan.build_search_models(agent, settings, search.seeds) for settings in suggestions
        ]
        if train_missing_seeds(home, get_jobs_by_key(chain.from_iterable(models))):
            log.info(
                "Search for %s: %d of %d trials.", agent, len(rows) + len(trials), search.trials
            )
        for trial, settings, trial_models in zip(trials, suggestions, models, strict=True):
            study.tell(trial, score := _score_models(home, trial_models))
            row = {"strategy": agent, "trial": trial.number, "validation_sharpe": score}
            rows.append(row | {"settings": json.dumps(settings)})
    return [row | {"chosen": row["trial"] == study.best_trial.number} for row in rows]


def _suggest_value(trial: Any, key: str, domain: Range | list) -> Any:
    if isinstance(domain, list):
        return domain[trial.suggest_categorical(key, range(len(domain)))]
    suggest = trial.suggest_int if domain.whole(key) else trial.suggest_float
    return suggest(key, domain.low, domain.high, log=domain.log)


def _score_models(home: Home, models: list[ModelSpec]) -> float:
    """The interquartile mean of the checkpoints' validation Sharpe ratios, averaged over pools."""
    pool_scores = []
    for model in models:
        seeds = (weights.load_seed(home, model.key, seed) for seed in model.job.seeds)
        sharpes = [seed.curve[seed.chosen_pass - 1].validation_sharpe for seed in seeds]
        if None not in sharpes:
            pool_scores.append(compute_interquartile_mean(np.array(sharpes)))
    if not pool_scores:
        raise ExperimentError("A search needs validation bars. Raise `validation` above 0.")
    return float(np.mean(pool_scores))
