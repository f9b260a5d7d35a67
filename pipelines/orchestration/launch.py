"""Runs the Dagster jobs from the command line, in the instance that the UI shows.

Each function that runs a job returns its error messages, which are empty on success.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from pipelines.data.repair import repair_home
from pipelines.experiments import loader
from pipelines.orchestration import removal
from pipelines.orchestration.assets.sources import IMPLICIT_SOURCES_TAG
from pipelines.orchestration.instance import open_instance
from pipelines.orchestration.jobs import DAILY_ASSETS, DOWNSTREAM_OF_SOURCES, RESEARCH_ASSETS
from pipelines.orchestration.repository import build_definitions
from pipelines.orchestration.runs import get_process_tag
from pipelines.training.precompile import precompile_in_background
from warehouse.errors import WarehouseError
from warehouse.maintenance.lost_bars import (
    clear_lost_bars,
    describe_lost_bars,
    require_no_lost_bars,
)
from warehouse.sources import SOURCES, list_used_sources, validate_source_settings
from warehouse.storage import catalog
from warehouse.storage.home import Home

log = logging.getLogger(__name__)


def _execute_job(
    home: Home,
    job: str,
    assets: Sequence[str],
    config: dict[str, Any],
    experiment: str | None = None,
    **tags: str,
) -> dg.ExecuteInProcessResult:
    """Materialise `assets` of `job` in this process, for the partition `experiment` if given."""
    with open_instance(home, *filter(None, [experiment])) as instance:
        definition = build_definitions(home).resolve_job_def(job)
        result = definition.execute_in_process(
            run_config=config | {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            partition_key=experiment,
            asset_selection=[dg.AssetKey(name) for name in assets],
            tags=get_process_tag() | tags,
            raise_on_error=False,
        )
    catalog.collect_garbage(home)
    for line in describe_lost_bars(home):
        log.warning("%s", line)
    return result


def _list_problems(result: dg.ExecuteInProcessResult) -> list[str]:
    checks = result.get_asset_check_evaluations()
    problems = [str(c.metadata["failures"].value) for c in checks if "failures" in c.metadata]
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if user_failure := failure.user_failure_data:
            problems.append(str(user_failure.description))
        elif failure.error and failure.error.cls_name != "DagsterExecutionInterruptedError":
            problems.append(failure.error.to_string())
    return problems or ([] if result.success else ["Stopped. Run it again to finish the job."])


def import_files(home: Home, **config: Any) -> list[str]:
    options = {key: value for key, value in config.items() if value is not None}
    ops = {"files": {"config": options}}
    return _list_problems(
        _execute_job(home, "refresh", ["files", *DOWNSTREAM_OF_SOURCES], {"ops": ops})
    )


def refresh_sources(home: Home, names: Sequence[str], settings: dict[str, str]) -> list[str]:
    if settings and len(names) != 1:
        raise WarehouseError(
            "--set is for one source: name it, as in `refresh fx --set KEY=VALUE`."
        )
    ops = {
        name: {"config": validate_source_settings(name, settings).model_dump(exclude_unset=True)}
        for name in names
    }
    # Unused sources are not selected, because even a step that skips takes time.
    sources = names or list_used_sources(home)
    if unused := [name for name in SOURCES if not names and name not in sources]:
        log.info("Skipped, as not used yet: %s. Run `tradetrial refresh NAME`.", ", ".join(unused))
    tags = {} if names else {IMPLICIT_SOURCES_TAG: "yes"}
    result = _execute_job(home, "refresh", [*sources, *DOWNSTREAM_OF_SOURCES], {"ops": ops}, **tags)
    return _list_problems(result)


def run_experiment(home: Home, file: Path, overrides: Sequence[str]) -> tuple[str, list[str]]:
    """Run the experiment in `file`, from fetching its bars to writing its report.

    Returns:
        The text summary and the error messages. The summary comes from this run's events, because
        a concurrent run may already have replaced the tables.
    """
    experiment = loader.load_experiment(home, file, overrides)
    source = experiment.source
    repair_home(home)
    require_no_lost_bars(home, source, experiment.symbols)
    assets = [
        *(name for name in SOURCES if name == source),
        *DOWNSTREAM_OF_SOURCES,
        *RESEARCH_ASSETS,
    ]
    request = {"request": {"config": {"file": str(file), "overrides": list(overrides)}}}
    with precompile_in_background():
        result = _execute_job(home, "experiment", assets, {"resources": request}, file.stem)
    summaries = (
        str(event.materialization.metadata["summary"].value)
        for event in result.get_asset_materialization_events()
        if event.asset_key == dg.AssetKey("verdicts")
    )
    return next(summaries, ""), _list_problems(result)


def track_experiments(home: Home) -> list[str]:
    return _list_problems(_execute_job(home, "track", DAILY_ASSETS, {}))


def repair_warehouse(home: Home, accept_losses: bool) -> list[str]:
    damaged_count = repair_home(home, thorough=True)
    log.info("Read every stored file. Damaged: %d.", damaged_count)
    if accept_losses:
        clear_lost_bars(home)
    return track_experiments(home)


def remove_stored(home: Home, kind: str, name: str) -> None:
    repair_home(home)
    (removal.remove_source if kind == "source" else removal.remove_experiment)(home, name)
    with open_instance(home) as instance:
        if kind == "experiment" and name not in loader.list_experiments(home):
            instance.delete_dynamic_partition("experiments", name)
    catalog.collect_garbage(home)
