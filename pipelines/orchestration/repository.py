"""All assets, jobs, schedules, sensors and resources, as one `Definitions`."""

from functools import lru_cache

import dagster as dg

from pipelines.orchestration.assets import daily, market, research
from pipelines.orchestration.assets.sources import SOURCE_ASSETS
from pipelines.orchestration.automation import SCHEDULES, SENSORS
from pipelines.orchestration.jobs import experiment_job, refresh_job, track_job
from pipelines.orchestration.resources import build_resources
from warehouse.storage.home import Home


@lru_cache(maxsize=1)  # Dagster resolves the jobs once for each `Definitions`
def build_definitions(home: Home) -> dg.Definitions:
    return dg.Definitions(
        assets=[
            *SOURCE_ASSETS,
            *(market.bars, market.quarantine, market.features),
            *(research.inputs, research.agents, research.results, research.report),
            daily.forward,
        ],
        jobs=[refresh_job, track_job, experiment_job],
        schedules=SCHEDULES,
        sensors=SENSORS,
        resources=build_resources(home),
        executor=dg.in_process_executor,  # a process for each step would cost seconds each
    )
