"""Scores recorded signals against the bars that followed them."""

import polars as pl

from markets.clock import get_close_time
from models.evaluation.forward import score_signals
from models.simulation.market import Market
from pipelines.data.periods import get_bar_end
from pipelines.experiments.published import PublishedResults
from pipelines.live.signals import SIGNAL_KEYS, get_configuration_hash
from warehouse.ingestion.resample import DAY, get_bar_times, parse_duration
from warehouse.storage.store import Transaction, cast_to_schema


def update_forward_returns(
    transaction: Transaction, results: PublishedResults, market: Market
) -> None:
    """Rescore all signals of the published configuration. Other configurations keep their rows."""
    name, is_current = results.name, pl.col("configuration") == get_configuration_hash(results)
    signals = _assign_fills(transaction.scan("signals", name).filter(is_current).collect(), market)
    by_strategy = (
        score_signals(market, rows, results.metadata["bars_a_year"])
        for rows in signals.partition_by("strategy")
    )
    returns = [cast_to_schema("forward_returns", rows) for rows in by_strategy if rows.height]
    others = transaction.scan("forward_returns", name).remove(is_current).collect()
    transaction.replace("forward_returns", name, pl.concat([others, *returns]))


def _assign_fills(signals: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Keep one signal per bar that has a next bar, and add the price that it `fills_at`.

    That is the first price after `made_at`. A signal made after the next bar closed is not a
    forward test, and is filled as in the backtest.
    """
    timeframe, made_at = market.frame["timeframe"][0], pl.col("made_at")
    next_bar_times = []
    for (name,), bars in market.frame["symbol", "market", "ts", "date"].group_by("market"):
        opens, closes = get_bar_times(timeframe, name)
        if parse_duration(timeframe) > DAY:
            closes = get_close_time(get_bar_end(timeframe, market.calendars[name]), name)
        times = bars.select("symbol", "ts", opens=opens, closes=closes)
        next_bar_times.append(
            times.with_columns(pl.col("opens", "closes").shift(-1).over("symbol"))
        )
    rows = signals.join(pl.concat(next_bar_times).drop_nulls(), ["symbol", "ts"])

    is_before_open = made_at <= pl.col("opens")
    is_after_close = (made_at >= pl.col("closes")) | (pl.col("timing") == "backfilled")
    backtest_fill = pl.lit("decision" if market.fill == "close" else "open")
    forward_fill = pl.when(is_before_open).then(pl.lit("open")).otherwise(pl.lit("close"))
    # Among several signals for one bar, keep the last before the open, or else the first.
    priority = pl.when(is_before_open).then(made_at)
    return (
        rows.with_columns(
            timing=pl.when(is_after_close, timing="live").then(pl.lit("late")).otherwise("timing"),
            fills_at=pl.when(is_after_close).then(backtest_fill).otherwise(forward_fill),
        )
        .sort(priority, made_at, descending=[True, False], nulls_last=True)
        .unique(SIGNAL_KEYS, keep="first")
    )
