"""Which changes cause a new trial, new weights or stale results."""

from dataclasses import replace

import polars as pl
import pytest
from pydantic import create_model

from markets.definitions import MARKETS
from models.rl.config import AgentConfig
from models.simulation import market as market_module
from pipelines.experiments import format_1, loader
from pipelines.experiments.fingerprints import FORMAT_1_DEFAULTS, compute_fingerprint, to_canonical
from pipelines.experiments.inputs import load_market
from pipelines.experiments.plan import ExperimentPlan
from pipelines.experiments.publishing import publish_results
from pipelines.experiments.trials import TrialHistory
from pipelines.live import tracking
from tests.markets import generate_random_walk, make_candles, make_weekdays
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.store import Snapshot, begin_transaction, cast_to_schema

DAYS = make_weekdays(600)
BARS = pl.concat(
    make_candles(generate_random_walk(500), symbol=symbol, market="fx") for symbol in "AB"
)
BASE = {"symbols": ["*"], "test_start": DAYS[400], "seeds": 2}
MIXED = {
    "agents": ["sharpe", "dqn"],
    "fees": {"commission_bp": 1},
    "learner": {"passes": 1, "leak": 0},
    "columns": {"mood": "mood.csv"},
    "rules": {"up": "own.py:up"},
    "positions": {"theirs": "p.csv"},
    "features": {"r": {"talib": "RSI", "timeperiod": 3}},
}
# What the release with format 1 stored for MIXED.
FORMAT_1_TRIALS = {
    "sharpe": "472f1ebbf2e74f14bd6610eb",
    "dqn": "791446413ee89abcf32b1406",
    "up": "d400dd935de75ae11ddf9471",
    "theirs": "eb2991f67a7f36aefd499f1d",
}


def store_bars(home, bars):
    ingest_batches(home, "files", [validate_bars(bars, origin="test")])


def write_files(home, changed_row=None):
    row = pl.int_range(600, eager=True)
    row = row if changed_row is None else row.scatter(changed_row, changed_row + 1)
    pl.DataFrame({"date": DAYS, "mood": row % 7}).write_csv(home.experiments / "mood.csv")
    positions = (pl.DataFrame({"date": DAYS, "symbol": s, "position": row % 3 - 1}) for s in "AB")
    pl.concat(positions).write_csv(home.experiments / "p.csv")


@pytest.fixture(autouse=True)
def _fill_home(home):
    store_bars(home, BARS)
    write_files(home)
    (home.experiments / "own.py").write_text("import polars as pl\nup = pl.col('ret_1d').sign()\n")


def make_plan(home, name="x", **settings):
    resolved = loader.resolve_plugins(home, BASE | settings, home.experiments)
    experiment = loader.validate_experiment(resolved, name)
    return ExperimentPlan(name, experiment, load_market(Snapshot(home), experiment))


def count_trials_and_looks(home, name="x", **settings):
    publish_results(home, make_plan(home, name, agents=[], **settings))
    return Snapshot(home).read("leaderboard", name).select(pl.max("trials", "looks")).row(0)


def add_bars(home, count):
    store_bars(
        home,
        pl.concat(
            make_candles(generate_random_walk(count), symbol=s, market="fx")[500:] for s in "AB"
        ),
    )


def test_a_fingerprint_ignores_class_names_key_order_and_new_fields_at_their_defaults():
    def hash_config(settings):
        return compute_fingerprint(to_canonical(settings, FORMAT_1_DEFAULTS["learner"]))

    renamed = create_model("Renamed", __base__=AgentConfig, added=(int, 3))
    assert hash_config(renamed(leak=1, passes=2)) == hash_config(AgentConfig(passes=2, leak=1.0))
    assert hash_config(renamed(added=4)) != hash_config(AgentConfig())
    assert hash_config(
        create_model("Retuned", __base__=AgentConfig, passes=(int, 9))()
    ) != hash_config(AgentConfig())


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": {"mood": "mood.csv"}, "rules": {"up": "own.py:up"}},
        {"positions": {"p": "p.csv"}},
    ],
    ids=["columns", "positions"],
)
def test_rewritten_data_is_a_new_trial_and_appended_data_is_another_look(home, settings):
    assert count_trials_and_looks(home, **settings) == (1, 1)
    add_bars(home, 520)
    assert count_trials_and_looks(home, "renamed", **settings) == (1, 2)
    assert count_trials_and_looks(home, **settings) == (1, 2)
    write_files(home, changed_row=510)
    assert count_trials_and_looks(home, **settings) == (2, 1)


def test_a_user_rule_is_a_trial_as_a_baseline_too(home):
    settings = {"rules": {"up": "own.py:up"}, "positions": {"p": "p.csv"}}
    assert count_trials_and_looks(home, baselines=["up"], **settings) == (2, 1)
    assert count_trials_and_looks(home, **settings) == (2, 1)


def test_trials_of_format_1_are_not_counted_twice(home):
    rows = pl.DataFrame(
        {"strategy": list(FORMAT_1_TRIALS), "configuration": list(FORMAT_1_TRIALS.values())}
    )
    dates = {"test_start": DAYS[400], "test_end": DAYS[499]}
    rows = rows.with_columns(
        experiment=pl.lit("old"), symbol=pl.lit("A"), **dates, sharpe=0, looks=None, tried_at=None
    )
    with begin_transaction(home) as tables:
        tables.append("trials", "old", cast_to_schema("trials", rows))
    add_bars(home, 510)
    plan = make_plan(home, **MIXED)
    assert TrialHistory(Snapshot(home), plan).count_trials() == 4
    assert TrialHistory(Snapshot(home), make_plan(home, **MIXED, cost_bp=3)).count_trials() == 8
    stored = plan.experiment.model_dump_json(exclude_unset=True, exclude_none=True)
    assert format_1.hash_signal_settings(stored) == "f26ba102023765328d522f66"


def raise_commission(home, monkeypatch, since="always"):
    rules = {**MARKETS["fx"].rules, "commission_bp": {"always": 1} | {since: 2}}
    monkeypatch.setitem(MARKETS, "fx", replace(MARKETS["fx"], rules=rules))


def change_ledger(home, monkeypatch):
    def build_with_wider_spread(*arguments, original=market_module.build_execution_data):
        execution_data = original(*arguments)
        execution_data["half_spread"] += 0.01
        return execution_data

    monkeypatch.setattr(market_module, "build_execution_data", build_with_wider_spread)


@pytest.mark.parametrize(
    ("change", "invalidates"),
    [
        (raise_commission, True),
        (change_ledger, True),
        (lambda home, _: store_bars(home, BARS.with_columns(market=pl.lit("futures"))), True),
        (lambda home, monkeypatch: raise_commission(home, monkeypatch, "2030-01-01"), False),
        (lambda home, _: add_bars(home, 520), False),
    ],
    ids=["fees", "ledger", "market", "future fees", "new bars"],
)
def test_a_change_to_how_bars_were_traded_retrains_and_makes_results_stale(
    home, monkeypatch, change, invalidates
):
    publish_results(home, make_plan(home, agents=[]))
    (before,) = make_plan(home).models
    key = before.key
    change(home, monkeypatch)
    tracking.update_signals(home, "x")
    assert (make_plan(home).models[0].key != key) is invalidates
    assert bool(Snapshot(home).read("status")["stale"].item()) is invalidates


def test_the_device_is_part_of_the_weights_key(home):
    assert make_plan(home).models[0].key != make_plan(home, device="cuda").models[0].key
