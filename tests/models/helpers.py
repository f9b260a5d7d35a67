"""Helpers that trade, train and backtest on a test market."""

from datetime import timedelta

import numpy as np
import polars as pl

from features.compute import expand_feature_sets
from models.evaluation.backtest import Backtest
from models.evaluation.instrument_result import InstrumentResult
from models.rl.config import AGENTS, build_agent_config
from models.rl.job import TrainingJob
from models.simulation.splits import Fold

HOLD, ALL = np.nan, np.inf


def replay_orders(market, *orders):
    """Return the ledger's steps for one order per bar, from the first bar on."""
    return market.ledger.replay(range(len(orders)), np.array([orders], float))[0]


def list_fills(market, *orders):
    steps = replay_orders(market, *orders, HOLD)[None]
    labels = market.frame.select("date").head(len(orders) + 1)
    return InstrumentResult(
        market.ledger, (0,), range(len(orders) + 1), steps, labels
    ).build_fill_rows()


def make_fold(market, validation, test):
    """Return a fold whose validation and test splits start at these date indices."""
    days = market.frame["date"].unique().sort()
    return Fold(0, days[0], days[validation], days[test], days[-1] + timedelta(days=1))


def run_backtest(market, strategy, folds, warmup=0):
    """Return the result tables by name, and the `StrategyReturns` under `record`."""
    backtest = Backtest(market, folds, warmup, strategy)
    results = list(backtest.add_batch(market, strategy))
    rows = {
        "equity": pl.concat(result.build_equity_rows() for result in results),
        "fills": pl.concat(result.build_fill_rows() for result in results),
    }
    return backtest.build_tables() | rows | {"record": backtest.compute_strategy_returns()}


def make_config(agent="dqn", **settings):
    config = build_agent_config(AGENTS[agent] | settings)
    return config.model_copy(update={"features": expand_feature_sets(config.features)})


def make_job(market, fold, settings, seeds=(0,), warmup=60):
    symbols = [instrument.symbol for instrument in market.instruments]
    return TrainingJob(
        market.select_instruments(symbols, fold.test_start), fold, warmup, settings, seeds
    )
