"""Bars, quarantine and features, with their checks."""

import logging
from collections.abc import Iterator

import dagster as dg

from features.errors import FeatureError, LookAheadError
from pipelines.data.repair import repair_home
from pipelines.data.stored_features import update_features
from pipelines.orchestration.assets.common import (
    build_preview,
    describe_table,
    get_row_count_metadata,
    translate_user_errors,
)
from pipelines.orchestration.assets.sources import SOURCE_ASSETS
from warehouse.errors import WarehouseError
from warehouse.maintenance import quality
from warehouse.schema import TABLES
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot, begin_transaction

log = logging.getLogger(__name__)

_WARNING_CHECKS = {
    "up_to_date": "No series of a live source is behind its market.",
    "no_gaps": "No series lacks trading days. The coverage table has them all.",
    "no_jumps": "No new bar jumps as a missed split would.",
}
_BLOCKING_CHECKS = {
    "schema": "Bars and features pass their pandera schemas, in values as well as types.",
    "no_look_ahead": "Features stay the same when recomputed without later bars.",
}


def _get_table_asset_options(table: str, group: str, **options: object) -> dict:
    description = TABLES[table].comment
    return {
        "group_name": group,
        "description": description,
        "metadata": describe_table(table),
        "kinds": {"duckdb"},
    } | options


@dg.asset(
    **_get_table_asset_options("bars", "market_data", deps=SOURCE_ASSETS),
    check_specs=[
        dg.AssetCheckSpec(k, asset="bars", description=v) for k, v in _WARNING_CHECKS.items()
    ],
)
def bars(home: dg.ResourceParam[Home]) -> dg.MaterializeResult:
    with translate_user_errors():
        repair_home(home)
        with begin_transaction(home) as transaction:
            for source in {data_file.owner for data_file in transaction.list_files("bars")}:
                transaction.compact("bars", source)
        findings = quality.run_quality_checks(home)
        if (jumps := findings["no_jumps"]).height:  # a missed split would corrupt every result
            symbols = ", ".join(jumps["symbol"].unique(maintain_order=True).head(10))
            log.warning("Jumps the size of a missed split: %d, in %s.", jumps.height, symbols)
        checks = [
            dg.AssetCheckResult(
                check_name=name,
                passed=rows.is_empty(),
                severity=dg.AssetCheckSeverity.WARN,
                metadata={"count": rows.height, "findings": build_preview(rows)},
            )
            for name, rows in findings.items()
        ]
        return dg.MaterializeResult(
            metadata=get_row_count_metadata(home, "bars"), check_results=checks
        )


@dg.asset(**_get_table_asset_options("quarantine", "market_data", deps=[bars]))
def quarantine(home: dg.ResourceParam[Home]) -> dg.MaterializeResult:
    with translate_user_errors():
        reasons = Snapshot(home).read("quarantine").group_by("source", "reason").len("rows")
        by_reason = build_preview(reasons.sort("rows", descending=True))
        return dg.MaterializeResult(
            metadata=get_row_count_metadata(home, "quarantine") | {"reasons": by_reason}
        )


@dg.asset(
    **_get_table_asset_options("features", "market_data", deps=[bars]),
    check_specs=[
        dg.AssetCheckSpec(name, asset="features", description=description, blocking=True)
        for name, description in _BLOCKING_CHECKS.items()
    ],
)
def features(home: dg.ResourceParam[Home]) -> Iterator[dg.AssetCheckResult | dg.MaterializeResult]:
    with translate_user_errors():
        try:
            updated = update_features(home)
        except (FeatureError, WarehouseError) as error:
            check = "no_look_ahead" if isinstance(error, LookAheadError) else "schema"
            yield dg.AssetCheckResult(check_name=check, passed=False, description=str(error))
            raise
        yield dg.MaterializeResult(
            metadata=get_row_count_metadata(home, "features") | {"series_updated": updated},
            check_results=[
                dg.AssetCheckResult(check_name=name, passed=True) for name in _BLOCKING_CHECKS
            ],
        )
