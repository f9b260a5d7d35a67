"""Computes the published ensembles' target positions for bars after the backtest."""

import json
from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl

from markets.clock import get_close_time, get_open_time
from markets.definitions import MARKETS
from models.errors import ExperimentError
from models.evaluation.forward import build_signal_ledger, compute_targets
from models.evaluation.period import EvaluationPeriod
from models.rl.config import build_agent_config
from models.simulation.market import Market
from models.simulation.splits import Fold
from models.strategies.base import ENSEMBLE_SUFFIX, AgentStrategy
from pipelines.data.periods import get_bar_end
from pipelines.experiments import format_1
from pipelines.experiments.fingerprints import compute_fingerprint
from pipelines.experiments.published import PublishedResults
from pipelines.runtime import timestamps
from pipelines.training import weights
from warehouse.ingestion.resample import DAY, parse_duration
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home
from warehouse.storage.store import Transaction, cast_to_schema

SIGNAL_KEYS = ["strategy", "symbol", "ts"]


def find_missing_signals(results: PublishedResults, bars: pl.DataFrame) -> pl.DataFrame:
    """Find the bars that lack a signal.

    A series' signals start on its last bar within the backtest. Its newest bar needs another
    signal if the stored one came from other settings or another model.

    Returns:
        `strategy`, `symbol` and `since`, the time from which signals are missing.
    """
    is_tested = pl.col("date") <= results.metadata["test_end"]
    ends = bars.group_by("symbol").agg(
        first=pl.col("ts").filter(is_tested).max(), last=pl.max("ts")
    )
    stored = (
        results.snapshot.scan("signals", results.name)
        .join(ends.lazy(), "symbol")
        .filter(pl.col("ts") <= pl.col("last"))
        .group_by(SIGNAL_KEYS[:2])
        .agg(pl.col("ts", "model", "configuration").sort_by("ts", "made_at").last())
    )
    model_keys = [
        weights.get_model_key(file) for file in results.read_table("runs")["weights"].unique()
    ]
    is_current = pl.col("model").is_in(model_keys).fill_null(True) & (
        pl.col("configuration") == get_configuration_hash(results)
    )
    next_time = pl.col("ts") + timedelta(microseconds=1)
    since = pl.when(is_current | (pl.col("ts") < pl.col("last"))).then(next_time).otherwise("ts")
    return (
        pl.DataFrame({"strategy": results.experiment.ensemble_names}, {"strategy": pl.String})
        .join(ends.filter(pl.col("symbol").is_in(results.list_tested_symbols())), how="cross")
        .join(stored.collect(), SIGNAL_KEYS[:2], "left")
        .with_columns(since=pl.coalesce(since, "first"))
        .filter(pl.col("since") <= pl.col("last"))
        .select("strategy", "symbol", "since")
    )


def compute_signals(
    results: PublishedResults, market: Market, missing: pl.DataFrame
) -> pl.DataFrame:
    """Replay each ensemble from the start of its test to the newest bar.

    Args:
        results: The published experiment.
        market: Its tested instruments, with all stored bars.
        missing: The result of `find_missing_signals`.

    Returns:
        Rows of `signals` for the missing bars.
    """
    targets = list(_compute_ensemble_targets(results, market, missing))
    if not targets:
        return pl.DataFrame()
    backtests = results.leaderboard.select(
        "strategy", backtest_sharpe="sharpe", backtest_low="sharpe_low", backtest_high="sharpe_high"
    )
    series = market.frame.group_by("symbol").agg(pl.first("market"), newest=pl.max("ts"))
    rows = pl.concat(targets).join(backtests, "strategy").join(series, "symbol")
    home, timeframe = results.snapshot.home, results.metadata["timeframe"]
    timed = pl.concat(_add_timing(home, group, timeframe) for group in rows.partition_by("market"))
    labels = {"experiment": results.name, "configuration": get_configuration_hash(results)}
    return cast_to_schema(
        "signals", timed.with_columns(**{k: pl.lit(v) for k, v in labels.items()})
    )


def append_signals(transaction: Transaction, name: str, signals: pl.DataFrame) -> None:
    """Append `signals` to the experiment `name`, except those that are already stored."""
    if signals.is_empty():
        return
    recent = transaction.scan("signals", name).filter(pl.col("ts") >= signals["ts"].min())
    latest = recent.sort("made_at").unique(SIGNAL_KEYS, keep="last").collect()
    new = signals.join(latest, [*SIGNAL_KEYS, "configuration", "model"], "anti", nulls_equal=True)
    transaction.append("signals", name, new.sort(SIGNAL_KEYS))
    transaction.compact("signals", name, SIGNAL_KEYS)


def get_configuration_hash(results: PublishedResults) -> str:
    """`signals.configuration`. A history that began in format 1 continues under its old hash."""
    legacy_hash = format_1.hash_signal_settings(results.metadata["settings"])
    stored = results.snapshot.scan("signals", results.name).filter(configuration=legacy_hash)
    if stored.head(1).collect().height:
        return legacy_hash
    return compute_fingerprint(results.experiment.dump_result_settings())


def _compute_ensemble_targets(
    results: PublishedResults, market: Market, missing: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    runs = results.read_table("runs").sort("fold", "seed")
    dates = runs.select("fold", "train_start", "validation_start", "test_start").unique("fold")
    ends = pl.col("test_start").shift(-1, fill_value=date.max)
    folds = dates.sort("fold").with_columns(test_end=ends)
    test = EvaluationPeriod("test", tuple(Fold(*row) for row in folds.rows()))
    since = {(strategy, symbol): ts for strategy, symbol, ts in missing.rows()}

    for (agent, symbol, asset_class), rows in runs.group_by("strategy", "symbol", "asset_class"):
        name, home = agent + ENSEMBLE_SUFFIX, results.snapshot.home
        pool = [
            i.symbol
            for i in market.instruments
            if symbol in (None, i.symbol) and asset_class in (None, i.asset_class)
        ]
        if not any((name, member) in since for member in pool):
            continue
        ensemble, model_keys = _load_ensemble(home, rows)
        for chunk in market.split_by_instrument(pool, len(test.folds)):
            ledger = build_signal_ledger(chunk)
            for result in test.trade(chunk, ensemble, warmup=0):
                if first_ts := since.get((name, result.symbol)):
                    start = result.labels["ts"].search_sorted(first_ts)
                    fold_numbers = result.labels["fold"][start:]
                    yield compute_targets(result, ledger, start).with_columns(
                        strategy=pl.lit(name),
                        model=fold_numbers.replace_strict(model_keys, default=None),
                    )


def _load_ensemble(home: Home, runs: pl.DataFrame) -> tuple[AgentStrategy, dict[int, str]]:
    """The published ensemble of one agent on one pool, and its model key in each fold."""
    members, model_keys = {}, {}
    for (fold,), rows in runs.group_by("fold"):
        model_keys[fold] = weights.get_model_key(rows["weights"][0])
        if weights.find_missing_seeds(home, model_keys[fold], rows["seed"]):
            raise ExperimentError(
                f"Its weights are missing or damaged in {home.weights}. Run it again."
            )
        members[fold] = [
            weights.load_seed(home, model_keys[fold], seed).weights for seed in rows["seed"]
        ]
    settings = build_agent_config(json.loads(runs["settings"][0]))
    return AgentStrategy(settings, rows["seed"].to_list(), members).ensemble, model_keys


def _add_timing(home: Home, rows: pl.DataFrame, timeframe: str) -> pl.DataFrame:
    """Add `made_at`, `next_date` and `timing`, which is `live` if made before the deadline.

    The deadline is the next bar's open, or its close if no gap separates the two bars.
    """
    market, duration = rows["market"][0], parse_duration(timeframe)
    day, now, calendar = pl.col("date"), timestamps.get_utc_now(), load_calendar(home, market)
    next_date = calendar.add_days(get_bar_end(timeframe, calendar), 1, "backward")
    deadline = (get_open_time if MARKETS[market].exchange else get_close_time)(next_date, market)
    if duration < DAY:
        mid_session = pl.col("ts") + duration < get_close_time(day, market)
        next_date = pl.when(mid_session).then(day).otherwise(next_date)
        deadline = (
            pl.when(mid_session)
            .then(pl.col("ts") + 2 * duration)
            .otherwise(get_open_time(next_date, market) + duration)
        )
    timing = pl.when(pl.col("ts") < pl.col("newest")).then(pl.lit("backfilled"))
    timed = timing.when(deadline > now).then(pl.lit("live")).otherwise(pl.lit("late"))
    return rows.with_columns(next_date=next_date, timing=timed, made_at=now)
