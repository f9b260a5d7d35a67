"""An experiment's inputs: loading them, building a market from them, and fingerprinting them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date

import polars as pl

from features.compute import compute_features, expand_feature_sets
from features.errors import FeatureError
from features.registry import INDICATORS
from features.validation.look_ahead import check_built_in_features, check_look_ahead
from features.validation.schema import check_schema
from models.errors import ExperimentError
from models.evaluation.verdict import EVALUATION_VERSION
from models.rl.job import LEARNER_VERSION
from models.simulation.market import Market
from pipelines.experiments.bars import load_bars
from pipelines.experiments.config import Experiment
from pipelines.experiments.fingerprints import (
    compute_fingerprint,
    group_by_rules,
    hash_bars,
    hash_columns,
    hash_execution,
)
from pipelines.experiments.user_data import join_user_data
from warehouse.storage.calendars import load_calendar
from warehouse.storage.store import Snapshot

_REQUIRED_FEATURES = ("ewmsd", "change_1y", "macd", "rsi_14")  # by the ledger and the baselines


def load_inputs(snapshot: Snapshot, experiment: Experiment) -> pl.DataFrame:
    """All the data that an experiment's results depend on: its bars, joined with the user's."""
    return join_user_data(snapshot, load_bars(snapshot, experiment), experiment)


def load_market(
    snapshot: Snapshot, experiment: Experiment, bars: pl.DataFrame | None = None
) -> Market:
    """Build an experiment's market, with its features computed and checked for look-ahead.

    Args:
        snapshot: The warehouse state to read.
        experiment: The settings, which select the series, features, account and fees.
        bars: The result of `load_inputs`, if the caller already has it.
    """
    bars = load_inputs(snapshot, experiment) if bars is None else bars
    with _translate_plugin_errors(experiment):
        check_look_ahead(bars, [*experiment.features, *experiment.rules], experiment.indicators)
    market = _build_market(snapshot, experiment, bars)
    check_built_in_features([name for name in market.frame.columns if name in INDICATORS])
    return market


def hash_inputs(
    snapshot: Snapshot, experiment: Experiment, bars: pl.DataFrame, test_end: date
) -> dict[str, str]:
    """Fingerprint everything but the settings that results depend on.

    Returns:
        `data_version` and `simulation_version`. Bars after `test_end` affect neither.
    """
    bars = bars.drop(experiment.indicators, strict=False).filter(pl.col("date") <= test_end)
    if bars.is_empty():
        raise ExperimentError(f"None of its bars up to {test_end} is stored. Run it again.")
    return {
        "data_version": hash_bars(bars, (*experiment.columns, *experiment.positions)),
        "simulation_version": _hash_simulation(snapshot, experiment, bars),
    }


def compute_inputs_version(experiment: Experiment, versions: Mapping[str, str]) -> str:
    """One fingerprint of the settings and the `versions` that `hash_inputs` returned."""
    return compute_fingerprint(experiment.dump_result_settings(), versions)


def _hash_simulation(snapshot: Snapshot, experiment: Experiment, bars: pl.DataFrame) -> str:
    """Changes with market rules, agents' defaults, and the output of features and the ledger."""
    groups = group_by_rules(bars, experiment.account, experiment.fee_schedule)
    sample_bars = bars.filter(pl.col("symbol").is_in([symbols[0] for symbols in groups.values()]))
    sample = _build_market(snapshot, experiment, sample_bars)
    features = hash_columns(sample.frame, sorted(set(sample.frame.columns) - set(bars.columns)))
    agent_settings = experiment.dump_result_settings()["learner"]
    classes = bars.group_by("symbol", maintain_order=True).agg(pl.first("asset_class")).rows()
    versions = LEARNER_VERSION, EVALUATION_VERSION
    return compute_fingerprint(
        versions, hash_execution(groups, sample), features, agent_settings, classes
    )


def _build_market(snapshot: Snapshot, experiment: Experiment, bars: pl.DataFrame) -> Market:
    agent_features = (
        name
        for agent in experiment.agents
        for config in experiment.list_agent_configs(agent)
        for name in (*config.features, *experiment.get_reward(config).features)
        if name not in bars.columns
    )
    plugins = [*experiment.features, *experiment.rules]
    names = expand_feature_sets([*_REQUIRED_FEATURES, *plugins, *agent_features], plugins)
    with _translate_plugin_errors(experiment):
        frame = compute_features(bars, names, experiment.indicators)
    check_schema(frame, names)
    calendars = {
        name: load_calendar(snapshot.home, name) for name in sorted(bars["market"].unique())
    }
    return Market(frame, experiment.account, experiment.fill, experiment.fee_schedule, calendars)


@contextmanager
def _translate_plugin_errors(experiment: Experiment) -> Iterator[None]:
    """Raise a Polars error as a `FeatureError` that lists the user's features and rules."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        plugins, cause = [*experiment.features, *experiment.rules], str(error).partition("\n")[0]
        raise FeatureError(f"One of {', '.join(plugins)} cannot be computed: {cause}") from None
