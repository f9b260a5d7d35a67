"""No later data changes an earlier result, from stored bars and users' files to the tables."""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from markets.calendar import Calendar
from markets.definitions import MARKETS
from models.rl.training import train_population
from models.strategies.base import AgentStrategy, RuleStrategy
from pipelines.experiments import inputs, loader
from pipelines.experiments.plan import ExperimentPlan
from tests.markets import generate_random_walk, make_candles
from tests.models.helpers import run_backtest
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.slow

START, DAY_COUNT, TEST_DAY = date(2015, 1, 5), 900, 330
RULES = """
import polars as pl
gap = (pl.col("weekly") - pl.col("price")).sign() * (pl.col("daily") > 0)
"""
TIMEFRAMES = [("us", "1d"), ("cn", "1d"), ("us", "1w"), ("crypto", "1d"), ("crypto", "12h")]
AGENT_SETTINGS = {"passes": 1, "shortest_pass": 0, "features": ["ret_1d", "daily"], "hidden": [4]}


def generate_bars(random, market, half_days):
    """Ragged series: one is halted for a while, one ends, one lists late and repeats its closes."""
    days = pl.date_range(START, START + timedelta(DAY_COUNT), eager=True)
    days = days.filter(days.dt.weekday() <= MARKETS[market].days_a_week)
    dates = days.gather(np.arange(len(days)).repeat(1 + half_days))
    hours = pl.duration(hours=12 * half_days * (pl.int_range(pl.len()) % 2))
    series = []
    for index, symbol in enumerate("ABCD"):
        close, seed = generate_random_walk(len(dates), random.integers(999)), random.integers(999)
        rows = make_candles(close, seed, symbol=symbol, market=market, date=dates)
        rows = rows.with_columns(
            ts=pl.col("ts") + hours, timeframe=pl.lit("12h" if half_days else "1d")
        )
        elapsed = (pl.col("date") - START).dt.total_days() - TEST_DAY
        first, length = random.integers(10, 150), random.choice([3, 40, 400])
        masks = [
            True,
            ~elapsed.is_between(first, first + length),
            elapsed < first,
            elapsed > -first,
        ]
        if symbol == "D":
            rows = rows.with_columns(open=pl.col("close").shift(), high=None, low=None)
        series.append(rows.filter(masks[index]))
    return pl.concat(series, how="vertical_relaxed")


def backtest_until(cutoff, bars, files, config_values):
    """Each strategy's tables, from a home that holds nothing dated after `cutoff`."""
    with tempfile.TemporaryDirectory() as directory:
        home, is_known = Home(Path(directory)), pl.col("date") <= cutoff
        ingest_batches(home, "files", [validate_bars(bars.filter(is_known), origin="test")])
        for name, rows in files.items():
            # A weekly value that is dated Monday does not exist until its week is over.
            available = pl.col("date") + timedelta(4 * (name == "weekly")) <= cutoff
            rows.filter(available).write_csv(home.experiments / f"{name}.csv")
        (home.experiments / "rules.py").write_text(RULES)
        experiment = loader.validate_experiment(
            loader.resolve_plugins(home, config_values, home.experiments), "x"
        )
        plan = ExperimentPlan("x", experiment, inputs.load_market(Snapshot(home), experiment))
    names = [*experiment.baseline_names[:2], *experiment.judged_rules]
    strategies = {name: RuleStrategy(experiment.all_rules[name]) for name in names}
    for agent, config in plan.agent_configs.items():
        weights = {
            m.job.fold.number: [seed.weights for seed in train_population(m.job)]
            for m in plan.models
        }
        strategies[agent] = AgentStrategy(config, experiment.seeds, weights)
    return {
        name: run_backtest(plan.market, strategy, plan.folds)
        for name, strategy in strategies.items()
    }


@pytest.mark.parametrize("kind", ["volatility", "equity", "cash", "shares", "portfolio"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**30))
def test_no_later_data_changes_an_earlier_result(kind, seed):
    random = np.random.default_rng([seed, len(kind), ord(kind[0])])
    market, timeframe = TIMEFRAMES[random.integers(len(TIMEFRAMES))]
    bars = generate_bars(random, market, half_days=market == "crypto")
    days = bars["date"].unique().sort()
    mondays = days.filter(days.dt.weekday() == 1)
    positions = bars.unique(["symbol", "date"], maintain_order=True).select("symbol", "date")
    files = {
        "daily": pl.DataFrame({"date": days, "daily": random.normal(size=len(days))}),
        "weekly": pl.DataFrame(
            {"date": mondays, "weekly": generate_random_walk(len(mondays), seed)}
        ),
        "positions": positions.with_columns(position=random.choice([0, 0.5, 1], len(positions))),
    }
    config_values = {
        "symbols": ["*"],
        "timeframe": timeframe,
        "fill": random.choice(["close", "next-open"]).item(),
        "account": {"kind": kind} | ({"actions": ["hold", 1, -1]} if kind == "shares" else {}),
        "test_start": START + timedelta(TEST_DAY),
        "retrain_every": "9mo",
        "warmup": 5,
        "seeds": 2,
        "learner": AGENT_SETTINGS,
        "columns": {"daily": "daily.csv", "weekly": "weekly.csv"},
        "positions": {"imported": "positions.csv"},
        "rules": {"gap": "rules.py:gap"},
    } | ({"agents": []} if timeframe == "1w" else {})
    cutoff = START + timedelta(int(random.integers(TEST_DAY + 20, DAY_COUNT - 20)))

    early, late = (backtest_until(day, bars, files, config_values) for day in (cutoff, date.max))
    for name, tables in early.items():
        assert tables["portfolio"]["date"].max() > cutoff - timedelta(14)
        if timeframe == "1w":  # a halted series' last week stays open while its bars may be late
            tables["portfolio"] = tables["portfolio"][:-2]
        assert tables["fills"].height
        for table in ("equity", "portfolio"):
            keys = [
                key for key in ("split", "fold", "symbol", "seed", "ts") if key in tables[table]
            ]
            expected = late[name][table].join(tables[table], keys, "semi")
            assert_frame_equal(
                tables[table].sort(keys), expected.sort(keys), rel_tol=1e-9, abs_tol=1e-12
            )


@pytest.fixture(autouse=True)
def _skip_building_calendars(monkeypatch):
    monkeypatch.setattr(inputs, "load_calendar", lambda _, name: Calendar(MARKETS[name].week_mask))
