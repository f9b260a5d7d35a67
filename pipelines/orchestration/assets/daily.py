"""Signals and forward results. One unpartitioned step updates all experiments after a refresh."""

import logging
from collections.abc import Iterator

import dagster as dg
import polars as pl

from pipelines.live import staleness, tracking
from pipelines.orchestration.assets.common import (
    build_preview,
    describe_table,
    get_row_count_metadata,
    translate_user_errors,
)
from pipelines.report.page import write_report
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

log = logging.getLogger(__name__)

# Check name: (column of `status` that must be null, description, severity)
_CHECKS = {
    "recorded": ("problem", "Every tracked experiment has its signals.", "ERROR"),
    "results_are_current": ("stale", "No experiment's data or settings have changed.", "WARN"),
}


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            "signals",
            deps=["features", "verdicts"],
            description="Each tracked ensemble's target for the next bar. Append-only.",
            metadata=describe_table("signals"),
            kinds={"duckdb"},
        ),
        dg.AssetSpec(
            "forward_results",
            deps=["signals"],
            description="The signals' realised returns, against the backtest's interval.",
            metadata=describe_table("forward_results"),
            kinds={"duckdb"},
        ),
    ],
    check_specs=[
        dg.AssetCheckSpec(name, asset="signals", description=description)
        for name, (_, description, _) in _CHECKS.items()
    ],
    group_name="daily",
)
def forward(
    context: dg.AssetExecutionContext, home: dg.ResourceParam[Home]
) -> Iterator[dg.MaterializeResult]:
    with translate_user_errors():
        # An experiment's run has already updated its own signals, and updates no others.
        names = (
            []
            if "dagster/partition" in context.run.tags
            else staleness.find_changed_experiments(Snapshot(home))
        )
        for name in names:
            if tracking.update_signals(home, name):
                write_report(home, name)
        status = Snapshot(home).read("status").sort("experiment")
        for row in status.filter(pl.col("experiment").is_in(list(names))).to_dicts():
            _report_inputs_version(context.instance, row)

        checks = [
            dg.AssetCheckResult(
                check_name=name,
                passed=not status[column].count(),
                severity=dg.AssetCheckSeverity[severity],
                metadata={
                    "findings": build_preview(status.select("experiment", column).drop_nulls())
                },
            )
            for name, (column, _, severity) in _CHECKS.items()
        ]
        newest = {"experiments": build_preview(status.select("experiment", "newest_date"))}
        yield dg.MaterializeResult(
            asset_key="signals",
            metadata=get_row_count_metadata(home, "signals") | newest,
            check_results=checks,
        )
        scored = Snapshot(home).count_rows("forward_returns")
        yield dg.MaterializeResult(asset_key="forward_results", metadata={"signals_scored": scored})


def _report_inputs_version(instance: dg.DagsterInstance, status: dict) -> None:
    """Report the data version of `inputs`, so that Dagster marks downstream assets as unsynced."""
    name, stale = status["experiment"], status["stale"]
    if stale:
        log.info("The results of %s are stale. %s", name, stale)
    if status["problem"]:
        log.warning("No signals for %s. %s", name, status["problem"])
        return
    latest = instance.get_latest_data_version_record(dg.AssetKey("inputs"), partition_key=name)
    tags = {"dagster/data_version": status["inputs_version"]}
    known_tags = latest and latest.asset_materialization and latest.asset_materialization.tags
    if not (known_tags and tags.items() <= known_tags.items()):
        event = dg.AssetMaterialization("inputs", stale, partition=name, tags=tags)
        instance.report_runless_asset_event(event)
