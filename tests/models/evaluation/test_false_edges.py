"""Spurious edges, from the backtest to the verdict."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from models.evaluation.verdict import Evaluation
from models.strategies.base import RuleStrategy
from models.strategies.baselines import BASELINES, Baseline
from tests.markets import (
    generate_random_walk,
    generate_sine_wave,
    make_bars,
    make_candles,
    make_market,
)
from tests.models.helpers import list_fills, make_fold, run_backtest

BAR_COUNT = 1200
move = pl.col("price").diff()
MOMENTUM, REVERSAL = move.sign(), -move.sign()


def evaluate_rule(series, target, provenance="checked", **settings):
    market = make_market(
        *(rows.with_columns(symbol=pl.lit(f"S{n}")) for n, rows in enumerate(series)), **settings
    )
    rule, long = (
        run_backtest(market, RuleStrategy(baseline), [make_fold(market, 0, 0)])["record"]
        for baseline in (Baseline(target.over("symbol")), BASELINES["long"])
    )
    agents = {"rule": replace(rule, provenance=provenance)}
    return Evaluation(agents, {"long": long}, 261).build_leaderboard(1)[0]


def make_bid_ask_bounce(seed, name="us"):
    close = generate_random_walk(BAR_COUNT, seed) * (
        1 + 0.005 * np.random.default_rng(-seed + 99).choice([-1, 1], BAR_COUNT)
    )
    return make_bars(close, open=np.r_[close[0], close[:-1]], market=name)


def test_an_open_that_keeps_repeating_the_close_gives_no_fill():
    series = make_bid_ask_bounce(0)
    prices = list_fills(make_market(series, fill="next-open", kind="equity"), *[1, 0] * 20)["price"]
    assert prices[5:].to_list() == series["close"][6:41].to_list()


@pytest.mark.parametrize("name", ["us", "crypto"])
def test_an_open_that_repeats_by_chance_or_in_a_continuous_market_fills(name):
    series = (
        make_bid_ask_bounce(0, name) if name == "crypto" else make_candles(generate_random_walk(50))
    )
    series[20, "open"] = series["close"][19]
    prices = list_fills(make_market(series, fill="next-open", kind="equity"), *[1, 0] * 20)["price"]
    assert prices.to_list() == series["open"][1:41].to_list()


@pytest.mark.parametrize(("name", "fill"), [("us", "close"), ("crypto", "next-open")])
def test_fading_the_bid_ask_bounce_is_no_edge(name, fill):
    row = evaluate_rule([make_bid_ask_bounce(seed, name) for seed in range(4)], REVERSAL, fill=fill)
    assert row["sharpe"] > 3 > 1 > row["delayed_sharpe"]
    assert (row["verdict"], row["flags"].split(", ")[0]) == ("unproven", "stale-prices")


@pytest.mark.parametrize("as_candles", [False, True], ids=["closes", "flat candles"])
@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("average", [([0.2], [1, -0.8]), ([0.2] * 5, [1])], ids=["ema", "sma"])
def test_following_a_smoothed_close_is_no_edge(average, count, as_candles):
    closes = [
        100 + lfilter(*average, generate_random_walk(BAR_COUNT, n) - 100) for n in range(count)
    ]
    series = [make_bars(close, **{"open": close} if as_candles else {}) for close in closes]
    row = evaluate_rule(series, MOMENTUM, fill="next-open")
    assert row["sharpe"] > row["delayed_sharpe"] > 3
    assert (row["verdict"], row["flags"]) == ("unproven", "stale-prices")


def test_a_real_cycle_in_closes_and_a_one_day_signal_with_real_opens_keep_their_edge():
    shocks = np.random.default_rng(0).normal(0, 0.01, BAR_COUNT)
    trending = make_candles(100 * np.exp(lfilter([1], [1, -0.3], shocks).cumsum()), seed=1)
    for series in (trending, make_bars(generate_sine_wave(BAR_COUNT))):
        row = evaluate_rule([series], MOMENTUM, fill="next-open")
        assert (row["verdict"], row["flags"]) == ("edge", "")
    assert (
        evaluate_rule([trending], MOMENTUM, "imported", fill="next-open")["flags"] == "unverified"
    )


LEAKS = {
    "tomorrow": move.shift(-1).sign(),
    "long only": (move.shift(-1) > 0).cast(pl.Int8),
    "rare falls": -(move.shift(-1) < -2 * pl.col("ewmsd")).cast(pl.Int8),
    "next week": (pl.col("price").shift(-5) - pl.col("price")).sign(),
    "this week": pl.when(pl.col("date").dt.weekday() == 5).then(
        (pl.col("price").shift(-5) - pl.col("price")).sign()
    ),
    "one instrument": pl.when(symbol="S1").then(move.shift(-1).sign()).otherwise(MOMENTUM),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_imported_positions_with_look_ahead_are_flagged(leak):
    series = [make_candles(generate_random_walk(BAR_COUNT, seed), seed + 9) for seed in range(3)]
    row = evaluate_rule(series, LEAKS[leak], "imported", fill="next-open")
    assert (row["verdict"], row["flags"]) == ("unproven", "likely-leak, unverified")


def test_selling_only_at_a_profit_earns_nothing_on_noise():
    stocks = make_market(
        *(make_bars(generate_random_walk(300, seed), symbol=f"S{seed:02}") for seed in range(40)),
        kind="shares",
        actions=["hold", 1, "sell-all"],
    )
    orders = []
    for instrument in stocks.instruments:
        count = cost = 0
        for close in stocks.get_rows(instrument.bars)["close"]:
            sells = count * close > cost
            orders.append(-np.inf if sells else 1)
            count, cost = (0, 0) if sells else (count + 1, cost + close)
    tables = run_backtest(
        stocks,
        RuleStrategy(Baseline(pl.lit(pl.Series(orders, strict=False)), lots=1)),
        [make_fold(stocks, 0, 0)],
    )
    profits = tables["equity"].group_by("symbol").agg(pl.last("equity") / pl.first("equity") - 1)
    assert tables["equity"].group_by("symbol").first()["equity"].sort().to_list() == pytest.approx(
        sorted(100 * stocks.frame["close"][::300])
    )
    assert tables["portfolio"]["equity"][-1] - 1 == pytest.approx(profits["equity"].mean())
