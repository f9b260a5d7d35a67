"""Evaluates a plan's strategies, and publishes all its result tables in one commit."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version

import polars as pl

from models.errors import ExperimentError
from models.evaluation.returns import StrategyReturns
from models.evaluation.verdict import Evaluation
from pipelines.experiments.backtests import run_backtests
from pipelines.experiments.inputs import hash_inputs
from pipelines.experiments.plan import ExperimentPlan
from pipelines.experiments.trials import TrialHistory
from pipelines.runtime import timestamps
from pipelines.training.weights import find_missing_seeds
from warehouse.schema.results import RUN_TABLES
from warehouse.storage.home import Home
from warehouse.storage.staging import StagedWriter
from warehouse.storage.store import Snapshot, begin_transaction, get_schema


def publish_results(
    home: Home, plan: ExperimentPlan, file: str | None = None, overrides: Sequence[str] = ()
) -> None:
    """Backtest and evaluate `plan`, and atomically replace its experiment's results.

    Args:
        home: The home to read weights from and publish to.
        plan: A plan whose models are all trained.
        file: The experiment file, recorded for retraining. None if the name locates it.
        overrides: The `KEY=VALUE` overrides, recorded likewise.
    """
    if any(find_missing_seeds(home, model.key, model.job.seeds) for model in plan.models):
        raise ExperimentError(f"'{plan.name}' is not trained on this data. Materialise `agents`.")
    writer = StagedWriter(home, plan.name)
    returns = run_backtests(home, plan, writer)
    snapshot = Snapshot(home)
    evaluation = _evaluate_strategies(plan, returns, TrialHistory(snapshot, plan))
    metadata = _build_metadata(snapshot, plan)
    writer.add("experiments", metadata, file=file, overrides=json.dumps(list(overrides)))
    writer.add("search_trials", pl.DataFrame(plan.search_trials))
    writer.flush()
    with begin_transaction(home) as transaction:
        history = TrialHistory(transaction, plan)  # reread: a concurrent run may have added trials
        leaderboard = _build_leaderboard(plan, evaluation, history)
        history.record_trials(transaction, leaderboard)
        writer.add("leaderboard", leaderboard.sort(-pl.col("sharpe"), "strategy", nulls_last=True))
        writer.replace(transaction, RUN_TABLES)


def _evaluate_strategies(
    plan: ExperimentPlan, returns: Mapping[str, StrategyReturns], history: TrialHistory
) -> Evaluation:
    experiment = plan.experiment
    candidates = (*experiment.agents, *experiment.ensemble_names, *experiment.judged_rules)
    return Evaluation(
        {n: replace(returns[n], provenance=experiment.get_provenance(n)) for n in candidates},
        {name: returns[name] for name in experiment.baseline_names},
        plan.bars_a_year,
        max(history.count_looks().values(), default=1),
    )


def _build_leaderboard(
    plan: ExperimentPlan, evaluation: Evaluation, history: TrialHistory
) -> pl.DataFrame:
    rows = evaluation.build_leaderboard(history.count_trials(), list(history.configurations))
    return pl.DataFrame(rows, get_schema("leaderboard")).with_columns(
        seeds=pl.when(pl.col("strategy").is_in(plan.experiment.ensemble_names))
        .then(len(plan.experiment.seeds))
        .otherwise("seeds")
    )


def _build_metadata(snapshot: Snapshot, plan: ExperimentPlan) -> pl.DataFrame:
    """The plan's row of `experiments`."""
    versions = hash_inputs(snapshot, plan.experiment, plan.market.frame, plan.test_dates[1])
    # Marks `agents` as set, so that it is stored even when it has its default.
    settings = plan.experiment.model_copy(update={"agents": plan.experiment.agents})
    return plan.market.frame.head(1).select(
        "source",
        "timeframe",
        bars_a_year=plan.bars_a_year,
        symbols=len(plan.market.instruments),
        test_start=plan.test_dates[0],
        test_end=plan.test_dates[1],
        settings=pl.lit(settings.model_dump_json(exclude_unset=True, exclude_none=True)),
        **{name: pl.lit(fingerprint) for name, fingerprint in versions.items()},
        release=pl.lit(version("tradetrial")),
        finished_at=timestamps.get_utc_now(),
        notes=pl.lit("\n".join(plan.notes)),
    )
