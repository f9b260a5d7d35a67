"""The resources that Dagster injects into assets, schedules and sensors."""

from collections.abc import Iterator
from contextlib import nullcontext

import dagster as dg

from pipelines.experiments.plan_cache import PlanCache
from pipelines.experiments.request import ExperimentRequest
from pipelines.orchestration.runs import manage_run
from warehouse.storage.home import Home


class RequestResource(dg.ConfigurableResource):
    """Where an experiment's settings come from. By default, the file named after its partition."""

    file: str | None = None
    overrides: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    as_published: bool = False  # use the file and the overrides of its last run

    def resolve(self, home: Home, name: str) -> ExperimentRequest:
        return ExperimentRequest(home, name, self.file, self.overrides, self.as_published)


def build_resources(home: Home) -> dict[str, object]:
    """The resources by key. `home` is not run config, so a stored run survives a moved home."""

    @dg.resource(description="The warehouse, with its weights and reports.")
    def provide_home(context: dg.InitResourceContext) -> Iterator[Home]:
        instance, run = context.instance, context.run  # a schedule or sensor has no run
        with manage_run(home, instance, run.run_id) if instance and run else nullcontext():
            yield home

    return {
        "home": provide_home,
        "request": RequestResource(),
        "plans": dg.ResourceDefinition(lambda _: PlanCache(), description="The run's plan."),
    }
