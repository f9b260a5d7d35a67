"""Experiments, from the command line to the warehouse."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.markets import generate_random_walk, generate_sine_wave, make_weekdays
from tests.pipelines.commands import (
    get_error_message,
    run_command,
    run_query,
    start_command,
    store_files,
    wait_for_output,
    write_candles,
    write_experiment,
    write_prices,
)
from warehouse.storage.home import Home

pytestmark = pytest.mark.slow


@pytest.fixture
def random_walk_bars(home, tmp_path):
    write_candles(tmp_path / "data", "AAA", generate_random_walk(700, seed=1))
    write_prices(tmp_path / "data", "BBB", generate_random_walk(700, seed=2))
    store_files(home, tmp_path / "data")


def test_default_settings_find_an_edge_in_a_sine_wave(home, tmp_path):
    store_files(home, write_candles(tmp_path, "WAVE", generate_sine_wave(900)))
    file = tmp_path / "wave.toml"
    file.write_text('symbols = ["WAVE"]\nseeds = 3')
    output = run_command("run", file).stdout
    best = run_query(home, "from leaderboard where strategy = 'sharpe'").row(0, named=True)
    assert (best["strategy"], best["verdict"], best["seeds"]) == ("sharpe", "edge", 3)
    assert best["sharpe_low"] < best["sharpe"] < best["sharpe_high"]
    assert "Edge: sharpe" in output
    assert str(home.reports / "wave.html") in output


def test_the_tables_agree_with_each_other(home, random_walk_bars):
    write_experiment(home, "x", symbols=["AAA", "BBB"], cost_bp=5)
    run_command("run", "x")
    recomputed = run_query(
        home,
        """select m.sharpe, e.sharpe as again, m.costs_paid, f.fees, e.shares, f.bought
        from metrics m
        join (select strategy, seed, split, symbol, arg_max(position, ts) as shares,
                avg(net_return) / nullif(stddev(net_return), 0) * sqrt(365.25 * 5 / 7) as sharpe
              from (from equity qualify ts > min(ts) over (partition by split))
              group by all) e using (strategy, seed, split, symbol)
        join (select strategy, seed, split, symbol, sum(fee) as fees, sum(quantity) as bought
              from fills where status = 'filled' group by all) f
              using (strategy, seed, split, symbol)
        where fold is null""",
    )
    assert recomputed.height >= 30
    np.testing.assert_allclose(recomputed["sharpe"], recomputed["again"], rtol=0.015)
    for actual, expected in (("costs_paid", "fees"), ("shares", "bought")):
        np.testing.assert_allclose(recomputed[actual], recomputed[expected], atol=1e-9)
    splits = run_query(home, "select split, min(date), max(date) from equity group by 1 order by 2")
    assert splits["split"].to_list() == ["train", "validation", "test"]
    assert splits.row(2)[1:] == (make_weekdays(700)[490], make_weekdays(700)[-1])


def test_finished_training_is_never_repeated(home, random_walk_bars):
    write_experiment(home, "x", symbols=["AAA"])
    assert "Training 2 of 2" in run_command("run", "x").output
    before = [
        run_query(home, f"from {table} order by all") for table in ("runs", "fills", "leaderboard")
    ]
    assert "Nothing to train" in run_command("run", "x").output
    for table, rows in zip(("runs", "fills", "leaderboard"), before, strict=True):
        assert_frame_equal(run_query(home, f"from {table} order by all"), rows)
    assert "Training 1 of 3" in run_command("run", "x", "--set", "seeds=3").output
    earlier_fills = run_query(
        home, "from fills where seed < 2 and strategy != 'sharpe-ensemble' order by all"
    )
    assert_frame_equal(earlier_fills, before[1].remove(strategy="sharpe-ensemble"))
    assert "Training 2 of 2" in run_command("run", "x", "--set", "cost_bp=9").output


def test_later_prices_change_nothing_before_them(home, tmp_path):
    prices, day = generate_random_walk(700), make_weekdays(700)[600]
    write_experiment(home, "x", symbols=["AAA"])
    store_files(home, write_candles(tmp_path, "AAA", prices))
    run_command("run", "x")
    early_fills = f"from fills where date <= '{day}' order by all"
    before, last = (
        run_query(home, early_fills),
        run_query(home, "select max(close) from bars").item(),
    )
    store_files(home, write_candles(tmp_path, "AAA", np.r_[prices[:601], prices[601:] * 10]))
    assert run_query(home, "select max(close) from bars").item() > 5 * last
    assert "Nothing to train" in run_command("run", "x").output
    assert_frame_equal(run_query(home, early_fills), before)


def test_fresh_processes_agree_however_many_cores_they_use(tmp_path):
    data = write_candles(tmp_path, "AAA", generate_random_walk(500))
    (tmp_path / "models.py").write_text("raise RuntimeError('a user has a models.py too')")
    fills = []
    for workers in "12":
        home = Home(tmp_path / workers)
        write_experiment(home, "x", symbols=["AAA"], seeds=3)
        store_files(home, data)
        wait_for_output(start_command(home, "run", "x", cwd=tmp_path, TRADETRIAL_WORKERS=workers))
        fills.append(run_query(home, "from fills where strategy = 'sharpe' order by all"))
    assert fills[0]["seed"].n_unique() == 3
    assert_frame_equal(*fills, check_exact=True)


def test_eight_concurrent_imports_into_a_new_home_all_succeed(home, tmp_path):
    files = [
        write_prices(tmp_path, f"S{n % 6}", generate_random_walk(300, seed=n % 6)) for n in range(8)
    ]
    for process in [start_command(home, "import", file) for file in files]:
        wait_for_output(process)
    for table in ("bars", "features"):
        counts = run_query(home, f"select count(*), count(distinct (symbol, ts)) from {table}")
        assert counts.row(0) == (1800, 1800)


def test_error_messages_state_their_cause(home, random_walk_bars, tmp_path):
    write_experiment(home, "x", symbols=["AAA"])
    store_files(home, write_prices(tmp_path, "SHORT", generate_random_walk(90)))
    assert "Did you mean 'seeds'" in get_error_message("run", "x", "--set", "seedz=1")
    assert "Unknown symbol 'AAAA'" in get_error_message("run", "x", "--set", "symbols=AAAA")
    assert "It is in 'files'" in get_error_message("run", "x", "--set", "source=other")
    assert "too little history to train" in get_error_message("run", "x", "--set", "symbols=SHORT")
    assert "too little history to test" in get_error_message(
        "run", "x", "--set", "test_start=2030-01-01"
    )
    assert "Load finer bars" in get_error_message("run", "x", "--set", "timeframe=1h")
    assert "Raise account.capital" in get_error_message(
        "run", "x", "--set", "account.kind=cash", "--set", "account.capital=5"
    )
    assert "no experiment 'y'" in get_error_message("run", "y")
    assert run_query(home, "from leaderboard").is_empty()


def test_irregular_series_are_included_and_the_others_complete(home, random_walk_bars, tmp_path):
    directory = tmp_path / "odd"
    write_prices(directory, "LATE", generate_random_walk(600, seed=3), start=make_weekdays(101)[-1])
    write_prices(directory, "GONE", np.r_[np.full(560, 50.0), np.linspace(50, 5, 40)])
    write_prices(directory, "TINY", generate_random_walk(9))
    store_files(home, directory)
    write_experiment(home, "x", symbols=["*"], pool="symbol")
    assert "TINY has too little history" in run_command("run", "x").output
    returns = run_query(
        home,
        "select symbol, total_return from metrics where strategy = 'buy-and-hold' "
        "and split = 'test' and fold is null and symbol is not null",
    )
    assert set(returns["symbol"]) == {"AAA", "BBB", "GONE", "LATE"}
    assert returns.filter(symbol="GONE")["total_return"].item() == pytest.approx(-0.9, abs=1e-3)
    assert run_query(home, "from equity where not isfinite(net_return + equity)").is_empty()


def test_walk_forward_joins_its_folds(home, random_walk_bars):
    write_experiment(home, "x", symbols=["AAA"], test_start=date(2011, 7, 1), retrain_every="6mo")
    run_command("run", "x")
    starts = run_query(home, "select distinct test_start from runs order by 1")["test_start"]
    assert starts.to_list() == [date(2011, 7, 1), date(2012, 1, 1), date(2012, 7, 1)]
    tested = run_query(home, "select date from equity where split = 'test' and seed = 1 order by 1")
    assert tested["date"].equals(
        make_weekdays(700).filter(make_weekdays(700) >= starts[0]), check_names=False
    )


def test_the_warehouse_counts_every_configuration_on_the_same_test_data(home, random_walk_bars):
    def count_trials(name, *overrides):
        run_command("run", name, *(f"--set={override}" for override in overrides))
        return run_query(
            home, f"select max(trials) from leaderboard where experiment = '{name}'"
        ).item()

    write_experiment(home, "x", symbols=["AAA"])
    write_experiment(home, "y", symbols=["BBB"])
    assert count_trials("x") == 1
    assert count_trials("x", "description=again") == 1
    assert count_trials("x", "seeds=[7, 8]") == 2
    assert count_trials("y") == 1
    assert count_trials("y", "symbols=AAA,BBB") == 4
    assert count_trials("x", "test_start=2011-03-01", "test_end=2011-09-01") == 1


def test_a_search_never_reads_test_data(home, tmp_path):
    prices, space = (
        generate_sine_wave(700, noise=1),
        {"learning_rate": [1e-9, 1e-2], "gamma": {"low": 0, "high": 1}},
    )
    write_experiment(home, "x", symbols=["AAA"], search={"trials": 5, "seeds": 2, "space": space})
    store_files(home, write_candles(tmp_path, "AAA", prices))
    run_command("run", "x")
    trials = run_query(home, "from search_trials order by trial")
    best = trials.sort("validation_sharpe").row(-1, named=True)
    used_settings = json.loads(run_query(home, "select settings from runs").item(0, 0))
    assert (trials.height, trials["chosen"].sum(), best["chosen"]) == (5, 1, True)
    assert json.loads(best["settings"]) == {"learning_rate": 1e-2, "gamma": used_settings["gamma"]}

    store_files(
        home, write_candles(tmp_path, "AAA", np.r_[prices[:490], generate_random_walk(210)])
    )
    assert "Training" not in run_command("run", "x").output
    assert_frame_equal(run_query(home, "from search_trials order by trial"), trials)


def test_the_demo_fetches_its_data_and_evaluates_two_agents(home):
    run_command("demo", "--set", "seeds=2", "--set", "learner.passes=1")
    leaderboard = run_query(home, "from leaderboard where experiment = 'demo'")
    assert leaderboard["is_baseline"].to_list().count(False) == 4  # each agent and its ensemble
    assert leaderboard.filter(pl.col("is_baseline"))["strategy"].sort().to_list() == [
        *("buy-and-hold", "long", "macd", "sign")
    ]
    assert run_query(home, "select count(distinct symbol) from features").item() == 6


def test_baselines_match_independent_figures_on_real_futures(home, real_data):
    run_command("import", real_data / "futures", "--market", "futures")
    settings = {"test_start": date(2011, 1, 1), "cost_bp": 20, "fill": "close", "agents": []}
    write_experiment(home, "x", symbols=["ES", "TY", "CL"], **settings)
    run_command("run", "x")
    sharpes = run_query(
        home,
        "select sharpe from metrics where split = 'test' and fold is null and symbol is not null "
        "and strategy <> 'buy-and-hold' order by strategy, symbol",
    )
    expected = [-0.438, 0.681, 0.222, 0.012, 0.161, -0.065, 0.147, 0.104, -0.279]
    np.testing.assert_allclose(sharpes["sharpe"], expected, atol=0.01)
