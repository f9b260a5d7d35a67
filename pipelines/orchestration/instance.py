"""Opens a home's Dagster instance."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from pipelines.data.repair import repair_home
from pipelines.experiments import loader
from pipelines.orchestration.dagster_home import get_dagster_home
from pipelines.orchestration.runs import fail_killed_runs
from warehouse.storage import catalog
from warehouse.storage.home import Home, write_atomically


@contextmanager
def open_instance(home: Home, *experiments: str) -> Iterator[dg.DagsterInstance]:
    """Repair or create the home, and yield its instance.

    Each experiment file in the home, and each name in `experiments`, gets a partition.
    """
    repair_home(home)
    catalog.ensure_published(home)
    home.create()
    with FileLock(home.dagster / "setup.lock"):  # Dagster's initialisation is not process-safe
        if not (settings := home.dagster / "dagster.yaml").exists():
            write_atomically(settings, Path(__file__).with_name("dagster.yaml").read_bytes())
        instance = dg.DagsterInstance.from_config(str(get_dagster_home(home)))
        names = {*experiments, *loader.list_experiments(home)}
        instance.add_dynamic_partitions("experiments", sorted(names))
        fail_killed_runs(instance)
    with instance:
        yield instance
