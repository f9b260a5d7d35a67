"""Read access to one experiment's published results."""

import json
from functools import cached_property
from typing import Any

import polars as pl

from models.errors import ExperimentError
from pipelines.experiments import loader
from pipelines.experiments.config import Experiment
from warehouse.storage.store import Snapshot


class PublishedResults:
    """The result tables of the experiment `name`, as of one snapshot.

    Attributes:
        leaderboard: Its rows of `leaderboard`.
        metadata: Its row of `experiments`.
    """

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self.snapshot, self.name = snapshot, name
        self.leaderboard = self.read_table("leaderboard")
        if self.leaderboard.is_empty():
            raise ExperimentError(f"'{name}' has no results yet. Materialise `verdicts` first.")
        self.metadata: dict[str, Any] = self.read_table("experiments").row(0, named=True)

    def read_table(self, table: str) -> pl.DataFrame:
        return self.snapshot.read(table, self.name)

    @cached_property
    def experiment(self) -> Experiment:
        """The settings that produced these results."""
        return Experiment.model_validate(json.loads(self.metadata["settings"]))

    @cached_property
    def pinned_experiment(self) -> Experiment:
        """The same settings, with `source` and `timeframe` fixed to those that the run resolved."""
        resolved = {key: self.metadata[key] for key in ("source", "timeframe")}
        return self.experiment.model_copy(update=resolved)

    @cached_property
    def portfolio(self) -> pl.DataFrame:
        return self.read_table("portfolio").sort("strategy", "seed", "ts")

    @cached_property
    def test_metrics(self) -> pl.DataFrame:
        return self.snapshot.scan("metrics", self.name).filter(split="test").collect()

    @property
    def agents(self) -> list[str]:
        return self.experiment.agents

    @property
    def strategies(self) -> list[str]:
        experiment = self.experiment
        candidates = [*self.agents, *experiment.ensemble_names, *experiment.judged_rules]
        return [*candidates, *experiment.baseline_names]

    @property
    def overrides(self) -> list[str]:
        return json.loads(self.metadata["overrides"])

    def list_tested_symbols(self) -> list[str]:
        symbols = self.snapshot.scan("metrics", self.name).select("symbol").drop_nulls().unique()
        return symbols.collect().to_series().sort().to_list()

    def load_current_settings(self) -> Experiment:
        """Reload its file with its overrides. If the file is gone, return the stored settings."""
        home, file = self.snapshot.home, self.metadata["file"]
        path = home.experiments / file if file else loader.list_experiments(home).get(self.name)
        if path and path.is_file():
            return loader.load_experiment(home, path, self.overrides)
        return self.experiment
