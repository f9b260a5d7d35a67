"""The code location that Dagster loads."""

from pipelines.runtime.process import configure_process
from warehouse.storage.home import Home

configure_process()

from pipelines.orchestration.repository import build_definitions  # noqa: E402 (it loads Polars)

defs = build_definitions(Home.from_environment())
