"""Backtests all the strategies of a plan, and stages the tables that result."""

import logging
from collections import defaultdict

import polars as pl

from models.evaluation.backtest import Backtest
from models.evaluation.returns import StrategyReturns
from models.rl.job import TrainedSeed
from models.strategies.base import ENSEMBLE_SUFFIX, AgentStrategy, RuleStrategy, Strategy
from pipelines.experiments.model_spec import InstrumentPool, ModelSpec
from pipelines.experiments.plan import ExperimentPlan
from pipelines.training import weights
from warehouse.progress import ProgressLogger
from warehouse.storage.home import Home
from warehouse.storage.staging import StagedWriter

log = logging.getLogger(__name__)


def run_backtests(
    home: Home, plan: ExperimentPlan, writer: StagedWriter
) -> dict[str, StrategyReturns]:
    """Backtest every baseline, rule, agent and ensemble of `plan`.

    Args:
        home: The home that holds the trained weights.
        plan: A plan whose models are all trained.
        writer: Receives the rows of `equity`, `fills`, `runs` and the metrics tables.

    Returns:
        Each strategy's test returns, by name.
    """
    experiment, market = plan.experiment, plan.market
    log.info("Backtesting.")
    models: dict[tuple[InstrumentPool, str], list[ModelSpec]] = defaultdict(list)
    for model in plan.models:
        models[model.pool, model.agent].append(model)
    rules: dict[str, Strategy] = {
        name: RuleStrategy(experiment.all_rules[name])
        for name in (*experiment.baseline_names, *experiment.judged_rules)
    }

    backtests: dict[str, Backtest] = {}
    completed, log_progress = 0, ProgressLogger()
    for pool in plan.pools:
        agents = {n: _load_agent(home, plan, n, models[pool, n], writer) for n in experiment.agents}
        agents |= {name + ENSEMBLE_SUFFIX: agent.ensemble for name, agent in agents.items()}
        for chunk in market.split_by_instrument(
            pool.symbols, len(experiment.seeds) * len(plan.folds)
        ):
            for name, strategy in (rules | agents).items():
                if name not in backtests:
                    backtests[name] = Backtest(market, plan.folds, experiment.warmup, strategy)
                for result in backtests[name].add_batch(chunk, strategy):
                    writer.add("equity", result.build_equity_rows(), strategy=name)
                    writer.add("fills", result.build_fill_rows(), strategy=name)
            completed += len(chunk.instruments)
            log_progress(f"Backtesting: {completed / len(market.instruments):.0%}")

    for name, backtest in backtests.items():
        for table, rows in backtest.build_tables().items():
            writer.add(table, rows, strategy=name)
    return {name: backtest.compute_strategy_returns() for name, backtest in backtests.items()}


def _load_agent(
    home: Home, plan: ExperimentPlan, name: str, models: list[ModelSpec], writer: StagedWriter
) -> AgentStrategy:
    """Load an agent's weights for each fold, and stage the rows that describe their training."""
    weights_by_fold = {}
    for model in models:
        seeds = [weights.load_seed(home, model.key, seed) for seed in model.job.seeds]
        weights_by_fold[model.job.fold.number] = [trained.weights for trained in seeds]
        _stage_training_rows(writer, model, seeds)
    return AgentStrategy(plan.agent_configs[name], plan.experiment.seeds, weights_by_fold)


def _stage_training_rows(writer: StagedWriter, model: ModelSpec, seeds: list[TrainedSeed]) -> None:
    home, fold, pool = writer.home, model.job.fold, model.pool
    labels = {"strategy": model.agent, "fold": fold.number}
    labels |= {"symbol": pool.symbol, "asset_class": pool.asset_class}
    runs = [
        {
            "seed": trained.seed,
            "passes": len(trained.curve),
            "chosen_pass": trained.chosen_pass,
            "trained_at": trained.at,
            "weights": str(
                weights.get_weights_path(home, model.key, trained.seed).relative_to(home.root)
            ),
            "settings": model.job.settings.model_dump_json(),
            "data_version": model.data_version,
        }
        for trained in seeds
    ]
    curves = [
        metrics._asdict() | {"seed": trained.seed, "pass": epoch}
        for trained in seeds
        for epoch, metrics in enumerate(trained.curve, 1)
    ]
    writer.add("runs", pl.DataFrame(runs), **labels, **vars(fold))
    writer.add("learning_curves", pl.DataFrame(curves, infer_schema_length=None), **labels)
