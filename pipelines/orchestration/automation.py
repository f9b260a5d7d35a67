"""Schedules and sensors. Those that fetch or train are off until `tradetrial ui --schedules`."""

import os
from collections.abc import Iterator
from datetime import date, timedelta

import dagster as dg
import polars as pl

from markets import clock
from markets.definitions import MARKETS
from pipelines.experiments import loader
from pipelines.experiments.fingerprints import compute_fingerprint
from pipelines.live import staleness
from pipelines.orchestration.assets.common import EXPERIMENT_PARTITIONS
from pipelines.orchestration.jobs import (
    DOWNSTREAM_OF_SOURCES,
    experiment_job,
    refresh_job,
    track_job,
)
from pipelines.orchestration.runs import fail_killed_runs
from warehouse.sources import SOURCES
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

SCHEDULES_VARIABLE = "TRADETRIAL_SCHEDULES"
RETRAIN_CRON = os.environ.get("TRADETRIAL_RETRAIN_CRON") or "0 6 * * 6"
RETRY_INTERVAL = timedelta(hours=3)
_CATCH_UP_DELAY = timedelta(minutes=10)  # so that a market's schedule runs before `catch_up`
_MARKET_TAG = "tradetrial/market"
_DEFAULT_STATUS = "RUNNING" if os.environ.get(SCHEDULES_VARIABLE) == "on" else "STOPPED"
_ACTIVE_STATUSES = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED")]


def _get_newest_dates(home: Home, market: str) -> dict[str, date]:
    """Each live source's newest day in this market."""
    live = [name for name, source in SOURCES.items() if source.live]
    series = Snapshot(home).read("series").filter(pl.col("source").is_in(live), market=market)
    return dict(series.group_by("source").agg(pl.max("last_date")).sort("source").rows())


def _get_last_trading_day(home: Home, market: str, day: date) -> date:
    calendar = load_calendar(home, market)
    while not calendar.is_trading_day(day):
        day -= timedelta(days=1)
    return day


def _request_refresh(market: str, sources: list[str]) -> dg.RunRequest:
    assets = [dg.AssetKey(name) for name in (*sources, *DOWNSTREAM_OF_SOURCES)]
    return dg.RunRequest(asset_selection=assets, tags={_MARKET_TAG: market})


def _build_close_schedule(market: str) -> dg.ScheduleDefinition:
    definition = MARKETS[market]
    hour, minute = divmod((definition.closes + clock.PUBLICATION_DELAY).seconds // 60, 60)

    @dg.schedule(
        f"{minute} {hour} * * *",
        name=f"after_{market}_close",
        description=f"Refreshes the live sources of the {market} market after each trading day.",
        execution_timezone=definition.zone,
        job=refresh_job,
        default_status=dg.DefaultScheduleStatus[_DEFAULT_STATUS],
    )
    def schedule(home: dg.ResourceParam[Home]) -> dg.RunRequest | dg.SkipReason:
        day = clock.get_last_finished_day(market)
        if not (sources := list(_get_newest_dates(home, market))):
            return dg.SkipReason(f"No live source has bars of the {market} market.")
        if _get_last_trading_day(home, market, day) != day:
            return dg.SkipReason(f"The {market} market was closed on {day}.")
        return _request_refresh(market, sources)

    return schedule


@dg.sensor(
    job=refresh_job,
    minimum_interval_seconds=60,
    default_status=dg.DefaultSensorStatus[_DEFAULT_STATUS],
)
def catch_up(
    context: dg.SensorEvaluationContext, home: dg.ResourceParam[Home]
) -> Iterator[dg.RunRequest]:
    """Refreshes a source that is behind, after downtime or a failure, at most every 3 hours."""
    now = clock.get_current_time()
    for market in MARKETS:
        recent_attempts = dg.RunsFilter(
            tags={_MARKET_TAG: market}, created_after=now - RETRY_INTERVAL
        )
        if (newest := _get_newest_dates(home, market)) and not context.instance.get_runs_count(
            recent_attempts
        ):
            expected_date = _get_last_trading_day(
                home, market, clock.get_last_finished_day(market, _CATCH_UP_DELAY)
            )
            if lagging := [source for source, day in newest.items() if day < expected_date]:
                yield _request_refresh(market, lagging)


@dg.schedule(
    RETRAIN_CRON,
    execution_timezone="UTC",
    job=experiment_job,
    default_status=dg.DefaultScheduleStatus[_DEFAULT_STATUS],
)
def retrain(
    context: dg.ScheduleEvaluationContext, home: dg.ResourceParam[Home]
) -> Iterator[dg.RunRequest]:
    """Reruns each tracked experiment that has new bars or is stale."""
    for name in staleness.find_experiments_to_retrain(Snapshot(home)):
        running = dg.RunsFilter(statuses=_ACTIVE_STATUSES, tags={"dagster/partition": name})
        if not context.instance.get_runs_count(running):
            context.instance.add_dynamic_partitions("experiments", [name])
            config = {"resources": {"request": {"config": {"as_published": True}}}}
            yield dg.RunRequest(name, run_config=config, partition_key=name)


@dg.sensor(job=track_job, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
def experiment_files_changed(
    context: dg.SensorEvaluationContext, home: dg.ResourceParam[Home]
) -> dg.SensorResult:
    """Gives each new experiment file a partition, and checks the results of those that changed."""
    instance = context.instance
    fail_killed_runs(instance)
    known = instance.get_dynamic_partitions("experiments")
    new = [name for name in loader.list_experiments(home) if name not in known]
    busy = instance.get_runs_count(dg.RunsFilter(statuses=_ACTIVE_STATUSES))
    changed = {} if busy else staleness.find_changed_experiments(Snapshot(home))
    has_new_changes = changed and compute_fingerprint(changed) != context.cursor
    return dg.SensorResult(
        run_requests=[dg.RunRequest()] if has_new_changes else [],
        dynamic_partitions_requests=[EXPERIMENT_PARTITIONS.build_add_request(new)] if new else [],
        cursor=context.cursor if busy else compute_fingerprint(changed),
    )


SCHEDULES = [*map(_build_close_schedule, MARKETS), retrain]
SENSORS = [catch_up, experiment_files_changed]
