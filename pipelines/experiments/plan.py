"""An experiment resolved against its data: the folds, and the models to train."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from itertools import product
from typing import Any

from models.errors import ExperimentError
from models.evaluation.period import EvaluationPeriod
from models.rl.config import AgentConfig
from models.rl.job import TrainingJob
from models.simulation.market import Market
from models.simulation.rewards import Reward
from models.simulation.splits import Fold
from pipelines.experiments.config import Experiment
from pipelines.experiments.model_spec import InstrumentPool, ModelSpec
from pipelines.experiments.notes import list_data_notes
from pipelines.experiments.user_data import require_position_coverage


class ExperimentPlan:
    """An experiment's folds and models, validated against its market.

    Args:
        name: The experiment's name.
        experiment: Its settings.
        market: Its instruments, with their bars and features.
        search_trials: Rows of `search_trials`. The chosen ones override their agents' settings.

    Attributes:
        agent_configs: Each agent's full settings, by name.
        folds: The walk-forward folds, in time order.
        models: One for each pool, fold and agent that has enough data to train.
        notes: Warnings about the data, and the reason for each model that was skipped.
    """

    def __init__(
        self, name: str, experiment: Experiment, market: Market, search_trials: Sequence[dict] = ()
    ) -> None:
        self.name, self.experiment, self.market = name, experiment, market
        self.search_trials = search_trials
        tuned = {t["strategy"]: json.loads(t["settings"]) for t in search_trials if t["chosen"]}
        self.agent_configs = {
            a: experiment.get_agent_config(a, tuned.get(a, {})) for a in experiment.agents
        }
        self.folds = experiment.compute_folds(market.frame, [pool.symbols for pool in self.pools])
        self._require_affordable_lot()
        require_position_coverage(self.test_dates[0], market.frame, experiment)

        self.notes = list(list_data_notes(market, self.folds, experiment.warmup))
        self.models: list[ModelSpec] = []
        skip_reasons = []
        for pool, fold in product(self.pools, self.folds):
            for model in self._build_models(pool, fold):
                if reason := model.data_shortage or self._check_features(model, tuned):
                    skip_reasons.append(reason)
                else:
                    self.models.append(model)
        if skip_reasons and not any(model.job.fold.number == 0 for model in self.models):
            raise ExperimentError(
                f"{skip_reasons[0]} Load earlier bars, or set a later test_start."
            )
        self.notes = list(dict.fromkeys([*self.notes, *skip_reasons]))

    @property
    def test_dates(self) -> tuple[date, date]:
        return self.folds[0].test_start, self.folds[-1].test_end - timedelta(days=1)

    @cached_property
    def bars_a_year(self) -> float:
        """The annualisation factor of the portfolio's test period."""
        return EvaluationPeriod("test", tuple(self.folds)).compute_bars_a_year(self.market)

    @cached_property
    def pools(self) -> list[InstrumentPool]:
        instruments = self.market.instruments
        if self.experiment.pool == "symbol":
            return [InstrumentPool((i.symbol,), symbol=i.symbol) for i in instruments]
        classes: dict[str | None, list[str]] = defaultdict(list)
        for instrument in instruments:
            name = instrument.asset_class if self.experiment.pool == "asset-class" else None
            classes[name].append(instrument.symbol)
        return [
            InstrumentPool(tuple(symbols), asset_class=name) for name, symbols in classes.items()
        ]

    def build_search_models(
        self, agent: str, tuned: Mapping[str, Any], seed_count: int
    ) -> list[ModelSpec]:
        """An agent's first-fold models with the `tuned` settings, for a search trial to score."""
        changes: dict[str, Any] = {"seeds": tuple(range(seed_count)), "hindsight": None}
        changes["settings"] = self.experiment.get_agent_config(agent, tuned)
        changes["own_reward"] = self._get_plugin_reward(changes["settings"])
        first_fold = (m for m in self.models if m.agent == agent and m.job.fold.number == 0)
        models = (replace(model, job=replace(model.job, **changes)) for model in first_fold)
        return [model for model in models if not model.data_shortage]

    def _check_features(self, model: ModelSpec, tuned: Mapping[str, Any]) -> str:
        """Raise for a constant feature that is named explicitly, and note one from a feature set.

        Returns:
            The reason to skip the model if all its features are constant, else the empty string.
        """
        if not (constant := model.list_constant_features()):
            return ""
        config = self.experiment.collect_agent_settings(model.agent, tuned.get(model.agent, {}))
        pool = model.pool.symbol or model.pool.asset_class or "the instruments"
        cause = f"constant or null on all the training bars of {pool}"
        if explicit := [name for name in constant if name in config["features"]]:
            raise ExperimentError(
                f"{model.agent} cannot learn from {', '.join(explicit)}: {cause} before "
                f"{model.job.fold.validation_start}. Give more history, or change learner.features."
            )
        if constant == model.job.settings.features:
            return f"{model.agent} has nothing to learn from: every feature is {cause}."
        self.notes.append(f"Agents train without {', '.join(constant)}: {cause}.")
        return ""

    def _require_affordable_lot(self) -> None:
        account = self.market.account
        for instrument in self.market.instruments if account.kind == "cash" else ():
            test_span = self.market.get_span(instrument, self.folds[0].test_start, date.max)
            first_bar = self.market.ledger.execution_data[test_span[:1]]
            if (
                cost := float((first_bar["fill"] * first_bar["lot"]).sum())
            ) > account.starting_capital:
                raise ExperimentError(
                    f"One lot of {instrument.symbol} costs {cost:,.0f} when the test starts, and "
                    f"the account has {account.starting_capital:,.0f}. Raise account.capital."
                )

    def _build_models(self, pool: InstrumentPool, fold: Fold) -> Iterator[ModelSpec]:
        experiment, seeds = self.experiment, tuple(self.experiment.seeds)
        training_market = replace(
            self.market.select_instruments(pool.symbols, fold.test_start), for_training=True
        )
        hindsight = (
            self.market.select_instruments(pool.symbols, fold.test_end)
            if experiment.hindsight
            else None
        )
        for agent, settings in self.agent_configs.items():
            job = TrainingJob(training_market, fold, experiment.warmup, settings, seeds, hindsight)
            job = replace(
                job, own_reward=self._get_plugin_reward(settings), device=experiment.device
            )
            yield ModelSpec(agent, pool, job)

    def _get_plugin_reward(self, settings: AgentConfig) -> Reward | None:
        is_plugin = settings.reward in self.experiment.rewards
        return self.experiment.get_reward(settings) if is_plugin else None
