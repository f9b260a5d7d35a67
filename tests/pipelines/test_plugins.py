"""Plugins, and the examples in docs/extending.md."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import talib

from features.compute import compute_features
from features.registry import INDICATORS
from features.time_series import build_talib_expression
from pipelines.experiments import loader
from pipelines.experiments.inputs import load_market
from tests.markets import generate_random_walk, make_candles, make_weekdays
from tests.pipelines.commands import (
    get_error_message,
    read_examples,
    run_command,
    run_query,
    store_files,
    write_candles,
    write_experiment,
)
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

CLOSE, DAYS = generate_random_walk(700), make_weekdays(700)


@pytest.fixture
def experiment_directory(home, tmp_path):
    store_files(home, write_candles(tmp_path, "AAA", CLOSE))
    return home.experiments


def load_test_market(home, **settings):
    file = write_experiment(home, "x", symbols=["AAA"], **settings)
    return load_market(Snapshot(home), loader.load_experiment(home, file))


@pytest.mark.slow
def test_the_documented_example_runs_and_continues_in_a_moved_home(
    home, experiment_directory, tmp_path, monkeypatch
):
    for name, kind in (("ideas.py", "python"), ("ideas.toml", "toml"), ("positions.csv", "csv")):
        (experiment_directory / name).write_text(read_examples("extending", kind)[0])
    pl.DataFrame({"Date": DAYS, "VIX Close": generate_random_walk(700, 1)}).write_csv(
        experiment_directory / "vix.csv"
    )
    run_command("run", "ideas", "--set", "seeds=2", "--set", "learner.passes=1")
    evaluated = run_query(
        home, "select strategy from leaderboard where verdict not null"
    ).to_series()
    assert set(evaluated) == {
        "sharpe",
        "careful",
        "sharpe-ensemble",
        "careful-ensemble",
        "dip",
        "theirs",
    }
    inputs = json.loads(run_query(home, "select settings from runs")[0, 0])["features"]
    assert inputs[-4:] == ["weekday", "stretch", "range", "fear"]
    target_dates = (
        "select date::text from equity where strategy = 'theirs' and target = {} order by 1"
    )
    assert [run_query(home, target_dates.format(t))[0, 0] for t in (1, -0.5)] == [
        "2012-03-02",
        "2012-03-09",
    ]

    moved = Home(shutil.move(home.root, tmp_path / "moved"))
    monkeypatch.setenv("TRADETRIAL_HOME", str(moved.root))
    (moved.experiments / "ideas.py").write_text("raise RuntimeError('half written')")
    run_command("import", write_candles(tmp_path, "AAA", generate_random_walk(701)))
    output = run_command("signals").output
    assert str(make_weekdays(701)[-1]) in output
    assert "stale" in output


@pytest.mark.slow
def test_a_weekday_effect_is_found_through_a_users_feature(home, tmp_path):
    days = make_weekdays(1500)
    log_returns = np.random.default_rng(0).normal(0, 0.01, 1500) + 0.015 * (days.dt.weekday() == 3)
    store_files(home, write_candles(tmp_path, "AAA", 100 * np.exp((log_returns - 0.003).cum_sum())))
    (tmp_path / "models.py").write_text("import polars as pl\nday = pl.col('date').dt.weekday()")
    (tmp_path / "x.toml").write_text('symbols = ["AAA"]\nseeds = 3\nfeatures.day = "models.py:day"')
    assert "Edge: sharpe" in run_command("run", tmp_path / "x.toml").output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        ("features", "pl.col('close').shift(-1)", "Look-ahead in mine"),
        ("features", "pl.col('close') - pl.col('close').mean()", "Look-ahead in mine"),
        ("rules", "pl.col('close').diff().shift(-1).sign()", "Look-ahead in mine"),
        ("features", "pl.col('clsoe')", "clsoe"),
        ("features", "pl.col('mine') + 1", "by way of itself"),
        ("features", "3", "must be a Polars expression"),
        ("features", "1 / 0", "own.py, line 2: ZeroDivisionError"),
        ("features", "(", "SyntaxError"),
        ("rewards", "lambda context: context.feature('rsi_14')", "add that to its `features`"),
        ("rewards", "lambda context: context.step", "line 2: AttributeError"),
    ],
)
def test_a_faulty_plugin_is_reported_and_nothing_trains(
    home, experiment_directory, table, code, message
):
    (experiment_directory / "own.py").write_text(f"import polars as pl\nmine = {code}")
    learner = {"learner": {"reward": "mine"}} if table == "rewards" else {}
    write_experiment(home, "x", symbols=["AAA"], **{table: {"mine": "own.py:mine"}}, **learner)
    assert message in get_error_message("run", "x")
    assert not home.weights.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["macd"]}, "learner.features"),
        ({"features": {"macd": {"talib": "RSI"}}}, "'macd' is in use"),
        ({"features": {"a": {"talib": "RIS"}}}, "RSI"),
        ({"features": {"a": {"talib": "RSI", "period": 3}}}, "timeperiod"),
        ({"features": {"a": {"talib": "BBANDS"}}}, "upperband"),
        ({"features": {"a": {"talib": "RSI", "timeperiod": -3}}}, "RSI fails"),
        ({"rules": {"a": "missing.py:a"}}, "no file"),
        ({"columns": {"mood": "wide.csv"}}, "no column 'mood'"),
        ({"positions": {"a": "wide.csv"}}, "from -1 to 1"),
    ],
    ids=str,
)
def test_an_invalid_setting_is_reported(home, experiment_directory, settings, message):
    (experiment_directory / "wide.csv").write_text("date,position\n2011-03-01,100\n")
    write_experiment(home, "x", symbols=["AAA"], **settings)
    assert message in get_error_message("run", "x")


@pytest.mark.slow
def test_an_edited_reward_retrains_and_counts_as_a_trial(home, experiment_directory):
    write_experiment(
        home, "x", symbols=["AAA"], rewards={"r": "r.py:r"}, agent={"dqn": {"reward": "r"}}
    )
    for side in (1, -1):
        (experiment_directory / "r.py").write_text(
            f"def r(context): return {side} * context.steps['target']"
        )
        assert "Training 2 of 2" in run_command("run", "x").output
        median_target = run_query(
            home, "select median(target) from equity where strategy = 'dqn'"
        ).item()
        assert median_target == side
    assert run_query(home, "select max(trials) from leaderboard").item() == 2


def test_talib_gets_adjusted_prices():
    factor, adjusted = np.where(np.arange(700) < 300, 1.0, 2.0), make_candles(CLOSE)
    split = adjusted.with_columns(
        pl.col("open", "high", "low", "close") / factor, adj_factor=factor
    )
    indicators = INDICATORS | {
        "atr": build_talib_expression("atr"),
        "low_band": build_talib_expression("BBANDS", output="lowerband"),
    }
    features = compute_features(split, ["atr", "low_band"], indicators)
    np.testing.assert_allclose(
        features["atr"], talib.ATR(adjusted["high"], adjusted["low"], adjusted["close"])
    )
    np.testing.assert_allclose(features["low_band"], talib.BBANDS(CLOSE)[2])


@pytest.mark.parametrize(
    "text",
    [
        "date,mood\n2010-01-05,-1.5\n2010-01-09,0\n2010-01-13,2\n",
        "Moods\n\nDATE;Close;MOOD\n13.01.2010;7;2\n09.01.2010;7;0\n\n05.01.2010;7;-1,5\n",
        "Ticker,Date,Mood\naaa,1/5/2010,-1.5\nB,1/6/2010,9\naaa,1/9/2010,0\naaa,1/13/2010,2\n",
        ",mood,other\n2010-01-05,-1.5,1\n2010-01-09,0,1\n2010-01-13,2,1\n",
    ],
)
def test_a_column_applies_from_its_date_in_any_file_format(home, experiment_directory, text):
    (experiment_directory / "m.csv").write_text(text)
    columns = {"mood": "m.csv", "late": {"file": "m.csv", "column": "mood", "lag_days": 2}}
    frame = load_test_market(home, columns=columns).frame.head(9)
    assert frame["mood"].to_list() == [None, -1.5, -1.5, -1.5, -1.5, 0, 0, 2, 2]
    assert frame["late"].to_list() == [None, None, None, -1.5, -1.5, 0, 0, 0, 0]


def test_a_blank_in_a_column_is_missing(home, experiment_directory):
    (experiment_directory / "m.csv").write_text(
        "date,mood\n2010-01-05,3\n2010-01-06,\n2010-01-08,4\n"
    )
    assert load_test_market(home, columns={"mood": "m.csv"}).frame["mood"][:5].to_list() == [
        None,
        3,
        None,
        None,
        4,
    ]


@pytest.mark.slow
def test_imported_positions_get_the_correct_verdict(home, experiment_directory):
    same_day = np.sign(np.diff(CLOSE, prepend=CLOSE[0]))
    pl.DataFrame({"date": DAYS, "position": same_day, "next": np.roll(same_day, -1)}).write_csv(
        experiment_directory / "p.csv"
    )
    positions = {"same-day": "p.csv", "look-ahead": {"file": "p.csv", "column": "next"}}
    write_experiment(home, "x", symbols=["AAA"], agents=[], positions=positions)
    assert "cannot be verified" in run_command("run", "x").output
    evaluated = run_query(
        home, "select verdict, flags from leaderboard where not is_baseline order by sharpe"
    )
    assert "edge" not in evaluated["verdict"]
    assert ["likely-leak" in flags for flags in evaluated["flags"]] == [False, True]
    run_command("run", "x", "--set", "baselines=look-ahead")
    assert (
        run_query(home, "select verdict from leaderboard where not is_baseline").item() == "worse"
    )
