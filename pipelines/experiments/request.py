"""Resolves which settings a run uses, and the origin to record with its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.experiments import loader
from pipelines.experiments.config import Experiment
from pipelines.experiments.published import PublishedResults
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot


@dataclass(frozen=True)
class ExperimentRequest:
    """A request to run the experiment `name`.

    Attributes:
        file: The experiment file. By default it is located by `name`.
        overrides: `KEY=VALUE` changes to the file's settings.
        as_published: Use the file and overrides of the published results instead.
    """

    home: Home
    name: str
    file: str | None = None
    overrides: Sequence[str] = ()
    as_published: bool = False

    def load_settings(self) -> Experiment:
        if results := self._find_results_to_repeat():
            return results.load_current_settings()
        file = Path(self.file) if self.file else loader.locate_experiment(self.home, self.name)
        return loader.load_experiment(self.home, file, self.overrides)

    def get_origin(self) -> tuple[str | None, Sequence[str]]:
        """The portable path of the file, or None if `name` locates it, and the overrides."""
        if results := self._find_results_to_repeat():
            return results.metadata["file"], results.overrides
        default = loader.list_experiments(self.home).get(self.name)
        if not self.file or (default and default.resolve() == Path(self.file).resolve()):
            return None, self.overrides
        return loader.make_portable_path(self.home, Path(self.file)), self.overrides

    def _find_results_to_repeat(self) -> PublishedResults | None:
        """An experiment whose file is outside the home can be located only through its results."""
        is_locatable = self.file or self.name in loader.list_experiments(self.home)
        if is_locatable and not self.as_published:
            return None
        snapshot = Snapshot(self.home)
        has_results = snapshot.count_rows("experiments", self.name)
        return PublishedResults(snapshot, self.name) if has_results else None
