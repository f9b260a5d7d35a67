"""From agents to report, with a partition for each experiment."""

import logging
from collections.abc import Iterator
from typing import Any

import dagster as dg
from filelock import FileLock

from pipelines.data.stored_features import update_features
from pipelines.experiments.bars import find_missing_symbols
from pipelines.experiments.config import Experiment
from pipelines.experiments.fingerprints import compute_fingerprint
from pipelines.experiments.inputs import compute_inputs_version, hash_inputs
from pipelines.experiments.model_spec import get_jobs_by_key
from pipelines.experiments.plan_cache import PlanCache
from pipelines.experiments.publishing import publish_results
from pipelines.live import tracking
from pipelines.orchestration.assets.common import (
    EXPERIMENT_PARTITIONS,
    build_preview,
    describe_table,
    get_row_count_metadata,
    is_asset_selected,
    translate_user_errors,
)
from pipelines.orchestration.assets.market import features
from pipelines.orchestration.resources import RequestResource
from pipelines.report.page import write_report
from pipelines.report.summary import HEADLINE_COLUMNS, format_results
from pipelines.training.runner import train_missing_seeds
from warehouse.maintenance import quality
from warehouse.sources import SOURCES, refresh_source
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

log = logging.getLogger(__name__)


def _fetch_missing_symbols(
    context: dg.AssetExecutionContext, home: Home, experiment: Experiment
) -> None:
    """Fetch the experiment's missing symbols if the run does not include its source's asset."""
    source = experiment.source
    if (
        source in SOURCES
        and not is_asset_selected(context, source)
        and (symbols := find_missing_symbols(Snapshot(home), experiment))
    ):
        for failure in refresh_source(home, source, symbols=symbols).failures:
            log.warning("%s", failure)
        quality.update_coverage(home)
        update_features(home)


@dg.asset(deps=[features], partitions_def=EXPERIMENT_PARTITIONS, group_name="research")
def inputs(
    context: dg.AssetExecutionContext,
    home: dg.ResourceParam[Home],
    request: RequestResource,
    plans: dg.ResourceParam[PlanCache],
) -> dg.MaterializeResult:
    """The experiment's own settings and data. Only a change to these makes its results stale."""
    with translate_user_errors():
        resolved = request.resolve(home, context.partition_key)
        _fetch_missing_symbols(context, home, resolved.load_settings())
        plan = plans.get_plan(resolved)
        versions = hash_inputs(
            Snapshot(home), plan.experiment, plan.market.frame, plan.test_dates[1]
        )
        return dg.MaterializeResult(
            metadata={"symbols": len(plan.market.instruments), "bars": plan.market.frame.height},
            data_version=dg.DataVersion(compute_inputs_version(plan.experiment, versions)),
        )


@dg.asset(
    deps=[inputs],
    partitions_def=EXPERIMENT_PARTITIONS,
    group_name="research",
    kinds={"pytorch"},
    metadata=describe_table("runs"),
)
def agents(
    context: dg.AssetExecutionContext,
    home: dg.ResourceParam[Home],
    request: RequestResource,
    plans: dg.ResourceParam[PlanCache],
) -> dg.MaterializeResult:
    """Every seed of every agent, trained. Seeds that are up to date are not trained again."""
    with translate_user_errors():
        resolved = request.resolve(home, context.partition_key)
        _fetch_missing_symbols(context, home, resolved.load_settings())
        plan = plans.get_tuned_plan(resolved)
        for note in plan.notes:
            log.warning("%s", note)
        if not (trained_count := train_missing_seeds(home, get_jobs_by_key(plan.models))):
            log.info("Nothing to train: every seed is up to date.")
        seed_count = len(plan.models) * len(plan.experiment.seeds)
        return dg.MaterializeResult(
            metadata={"dagster/row_count": seed_count, "trained_now": trained_count}
        )


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            "backtests",
            deps=[agents],
            description="Agents and baselines through the ledger: fills, equity and metrics.",
            metadata=describe_table("equity"),
            kinds={"duckdb"},
        ),
        dg.AssetSpec(
            "verdicts",
            deps=["backtests"],
            description="Whether each agent beats the baselines on test data: the leaderboard.",
            metadata=describe_table("leaderboard"),
            kinds={"duckdb"},
        ),
    ],
    partitions_def=EXPERIMENT_PARTITIONS,
    group_name="research",
)
def results(
    context: dg.AssetExecutionContext,
    home: dg.ResourceParam[Home],
    request: RequestResource,
    plans: dg.ResourceParam[PlanCache],
) -> Iterator[dg.MaterializeResult]:
    """One step and one commit, so that a leaderboard always matches its backtests."""
    with translate_user_errors():
        resolved = request.resolve(home, name := context.partition_key)
        plan = plans.get_tuned_plan(resolved)
        # Another run of this experiment must not publish before these results are read back.
        with FileLock(home.store / f"results-{compute_fingerprint(name)}.lock"):
            publish_results(home, plan, *resolved.get_origin())
            tracking.update_signals(home, name, plan.market)
            leaderboard = build_preview(
                Snapshot(home).read("leaderboard", name).select(HEADLINE_COLUMNS)
            )
            metadata: dict[str, Any] = {
                "leaderboard": leaderboard,
                "summary": format_results(home, name),
            }
        yield dg.MaterializeResult(
            asset_key="backtests", metadata=get_row_count_metadata(home, "equity", name)
        )
        yield dg.MaterializeResult(
            asset_key="verdicts",
            metadata=get_row_count_metadata(home, "leaderboard", name) | metadata,
        )


@dg.asset(
    deps=["verdicts"], partitions_def=EXPERIMENT_PARTITIONS, group_name="research", kinds={"plotly"}
)
def report(context: dg.AssetExecutionContext, home: dg.ResourceParam[Home]) -> dg.MaterializeResult:
    """A self-contained HTML page for the experiment, and the index of all of them."""
    with translate_user_errors():
        written = write_report(home, context.partition_key)
        return dg.MaterializeResult(
            metadata={
                "verdict": written.verdict,
                "equity": dg.MetadataValue.md(written.chart),
                "path": dg.MetadataValue.path(written.path),
            }
        )
