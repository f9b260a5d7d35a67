"""Each built-in study runs through to its report, briefly, on generated data of its kind."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

from tests.markets import generate_random_walk
from tests.pipelines.commands import (
    get_error_message,
    run_command,
    run_query,
    store_files,
    write_candles,
    write_prices,
)

pytestmark = pytest.mark.slow


def run_study(home, study, *overrides):
    settings = ("seeds=2", "learner.passes=1", *overrides)
    run_command("run", study, *(f"--set={setting}" for setting in settings))
    return (home.reports / f"{study}.html").read_text()


def list_agents(home):
    return set(
        run_query(
            home, "from leaderboard where not is_baseline and strategy not like '%-ensemble'"
        )["strategy"]
    )


def test_us_dqn(home, tmp_path):
    write_candles(tmp_path / "data", "GOOG", generate_random_walk(600), start=date(2014, 3, 27))
    store_files(home, tmp_path / "data", "kaggle")
    report = run_study(home, "us-dqn", "symbols=GOOG")
    assert list_agents(home) == {
        "dqn",
        "double-dqn",
        "dueling-double-dqn",
        "dueling-double-dqn-per",
    }
    bought = "select distinct quantity from fills where strategy like '%dqn%' and quantity > 0"
    assert run_query(home, bought)["quantity"].to_list() == [1]
    assert all(text in report for text in ('"candlestick"', "Realised profit", "survived to 2017"))


def test_fx_halfday(home, tmp_path):
    times = pl.datetime_range(
        datetime(2012, 1, 2), datetime(2020, 1, 1), timedelta(hours=4), eager=True
    )
    times = times.filter(times.dt.weekday() < 6)
    pl.DataFrame({"time": times, "close": generate_random_walk(len(times))}).write_csv(
        tmp_path / "USDJPY.csv"
    )
    assert "--set source=ecb" in get_error_message("run", "fx-halfday")
    store_files(home, tmp_path / "USDJPY.csv", "fx")
    report = run_study(home, "fx-halfday", "symbols=USDJPY")
    bars = run_query(
        home,
        "select count(*) from equity where split <> 'test' and seed = 1",
    )
    assert bars.item() == pytest.approx(3024, abs=1)  # splits fall between days
    assert run_query(home, "select bars_a_year from experiments").item() == pytest.approx(
        2 * 261, abs=2
    )
    assert "Pass picked on test" in report


def test_ashare_rsi(home, tmp_path):
    file = write_candles(
        tmp_path, "600030.SH", generate_random_walk(900).round(2) / 10, start=date(2016, 1, 4)
    )
    store_files(home, file)
    report = run_study(home, "ashare-rsi", "source=files", "symbols=600030.SH")
    assert list_agents(home) == {"plain", "shaped"}
    lots = "from fills where strategy in ('plain', 'shaped', 'rsi') and status = 'filled'"
    fills = run_query(home, lots)
    assert (fills["quantity"] % 100 == 0).all()
    assert fills["fee"].min() >= 5
    assert "Side by side" in report


def test_futures_lstm(home, tmp_path):
    for seed, (group, symbol) in enumerate([("equity", "ES"), ("rates", "TY"), ("rates", "FV")]):
        write_prices(
            tmp_path / "data" / group,
            symbol,
            generate_random_walk(2200, seed),
            start=date(2008, 1, 2),
        )
    assert "futures-lstm-etf" in get_error_message("run", "futures-lstm")
    store_files(home, tmp_path / "data", "futures", market="futures")
    report = run_study(home, "futures-lstm")
    assert list_agents(home) == {"dqn", "pg", "a2c"}
    models = run_query(home, "select distinct asset_class, test_start from runs order by all")
    assert models.rows() == [(c, date(y, 1, 1)) for c in ("equity", "rates") for y in (2011, 2016)]
    assert "rates, with a portfolio volatility target" in report


def test_futures_lstm_etf(home, tmp_path):
    for seed, symbol in enumerate(["SPY", "GLD"]):
        write_prices(
            tmp_path / "data", symbol, generate_random_walk(900, seed), start=date(2008, 1, 2)
        )
    store_files(home, tmp_path / "data", "kaggle")
    run_study(home, "futures-lstm-etf", "symbols=SPY,GLD", "agents=a2c")
    assert set(run_query(home, "from runs")["asset_class"]) == {"equity", "commodity"}


def test_futures_sharpe(home, tmp_path):
    for seed, symbol in enumerate(["ES", "TY"]):
        write_prices(
            tmp_path / "data", symbol, generate_random_walk(2200, seed), start=date(2008, 1, 2)
        )
    assert "--market futures" in get_error_message("run", "futures-sharpe")
    store_files(home, tmp_path / "data", "futures", market="futures")
    run_study(home, "futures-sharpe")
    models = run_query(home, "select distinct strategy, symbol, test_start from runs order by all")
    assert models.rows() == [("sharpe", None, date(year, 1, 1)) for year in (2011, 2016)]


def test_reward_design(home, tmp_path):
    run_command(
        "import",
        write_candles(tmp_path, "005930", generate_random_walk(600) * 500),
        "--market",
        "kr",
    )
    run_study(home, "reward-design", "source=files")
    rewards = run_query(home, "select distinct strategy, settings ->> 'reward' as reward from runs")
    assert rewards["strategy"].equals(rewards["reward"], check_names=False)
    assert list_agents(home) == {"trade-sign", "since-start", "since-yesterday", "average-cost"}
