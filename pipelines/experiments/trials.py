"""The history of tested configurations, which the multiple-testing correction counts."""

from datetime import date

import polars as pl

from pipelines.experiments import format_1
from pipelines.experiments.fingerprints import compute_fingerprint, hash_columns
from pipelines.experiments.plan import ExperimentPlan
from pipelines.runtime import timestamps
from warehouse.storage.store import Snapshot, Transaction

_PER_STRATEGY_KEYS = {"hindsight", "baselines", "agents", "learner", "rules", "positions"}


class TrialHistory:
    """A plan's agents, rules and positions, matched with the trials that a home has recorded.

    User data is identified by its values up to the end of the test. Appending rows therefore
    continues a trial under a new fingerprint, and changing a tested row starts a new trial.

    Attributes:
        configurations: Each strategy's current fingerprint.
        aliases: The current fingerprint for each earlier one of the same trial.
        stored: The rows of `trials` on the plan's symbols, with aliases resolved.
    """

    def __init__(self, snapshot: Snapshot, plan: ExperimentPlan) -> None:
        self.plan, (self.start, self.end) = plan, plan.test_dates
        self.symbols = [instrument.symbol for instrument in plan.market.instruments]
        stored = snapshot.scan("trials", symbols=self.symbols).collect()
        self.configurations = self._hash_configurations(self.end)

        experiment = plan.experiment
        self.aliases: dict[str, str] = {}
        test_ends = (
            stored["test_end"].unique() if experiment.columns or experiment.positions else ()
        )
        for end in {*test_ends, date.max} if stored.height else ():
            bars = plan.market.frame.filter(pl.col("date") <= end)
            for strategy, fingerprint in self._hash_configurations(min(end, self.end)).items():
                fingerprints = fingerprint, format_1.hash_trial(plan, strategy, bars)
                self.aliases |= dict.fromkeys(fingerprints, self.configurations[strategy])
        self.stored = self._resolve_aliases(stored)

    def count_trials(self) -> int:
        """Configurations tested on any of the plan's symbols and test dates, its own included."""
        overlaps = (pl.col("test_start") <= self.end) & (pl.col("test_end") >= self.start)
        return len({*self.stored.filter(overlaps)["configuration"], *self.configurations.values()})

    def count_looks(self) -> dict[str, int]:
        """For each configuration, the number of test ends at which it has been evaluated."""
        looks = pl.col("looks").fill_null(1).max() + (pl.max("test_end") < self.end)
        earlier = dict(self.stored.group_by("configuration").agg(looks).rows())
        return {key: earlier.get(key, 1) for key in self.configurations.values()}

    def record_trials(self, transaction: Transaction, leaderboard: pl.DataFrame) -> None:
        """Merge the plan's trials into `trials`, one row per configuration and symbol."""
        if not self.configurations:
            return
        configuration = pl.col("strategy").replace_strict(self.configurations)
        rows = (
            leaderboard.filter(pl.col("strategy").is_in(list(self.configurations)))
            .join(pl.DataFrame({"symbol": self.symbols}), how="cross")
            .with_columns(
                experiment=pl.lit(self.plan.name),
                configuration=configuration,
                test_start=self.start,
                test_end=self.end,
                looks=configuration.replace_strict(self.count_looks(), return_dtype=pl.Int32),
                tried_at=timestamps.get_utc_now(),
            )
        )
        keys = ["configuration", "symbol"]
        is_current = pl.col("configuration").is_in(list(self.configurations.values()))
        for name in {self.plan.name, *self.stored.filter(is_current)["experiment"]}:
            earlier = self._resolve_aliases(transaction.read("trials", name))
            merged = pl.concat([earlier, rows.filter(experiment=name).select(earlier.columns)])
            merged = merged.with_columns(
                pl.min("test_start").over(keys), pl.max("test_end", "looks").over(keys)
            )
            transaction.replace(
                "trials", name, merged.unique(keys, keep="first", maintain_order=True)
            )

    def _resolve_aliases(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(pl.col("configuration").replace(self.aliases))

    def _hash_configurations(self, end: date) -> dict[str, str]:
        """Each strategy's fingerprint, covering user data up to `end` but no bars."""
        experiment, frame = self.plan.experiment, self.plan.market.frame

        def hash_values(name: str) -> str:
            values = frame.select("symbol", "ts", name, market=pl.lit("")).filter(
                frame["date"] <= end
            )
            return hash_columns(values.drop_nulls(), ("ts", name))

        settings = experiment.dump_result_settings()
        shared = {key: value for key, value in settings.items() if key not in _PER_STRATEGY_KEYS}
        shared |= frame.select("source", "timeframe").row(0, named=True)
        shared["symbols"] = self.symbols
        shared["columns"] = {name: hash_values(name) for name in experiment.columns}
        strategies = settings["learner"] | experiment.rules
        strategies |= {name: hash_values(name) for name in experiment.positions}
        return {
            name: compute_fingerprint(shared, strategy) for name, strategy in strategies.items()
        }
