"""Signals, forward results and staleness, through the command line."""

from datetime import date, datetime

import dagster as dg
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipelines.live import staleness, tracking
from pipelines.orchestration.instance import open_instance
from pipelines.runtime import timestamps
from tests.markets import generate_random_walk, generate_sine_wave, make_candles
from tests.pipelines.commands import get_error_message, run_command, run_query, write_experiment
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.store import Snapshot

pytestmark = pytest.mark.slow

WAVES = pl.concat(
    make_candles(generate_sine_wave(560, 30 + 9 * n, 1, n), symbol="AB"[n]) for n in (0, 1)
)
DAYS = WAVES["date"].unique().sort()
EXPERIMENT = {"symbols": ["A", "B"], "test_start": DAYS[420], "cost_bp": 3}


def store_bars(home, rows):
    ingest_batches(home, "files", [validate_bars(rows, origin="test")])


def store_bars_through(home, day):
    store_bars(home, WAVES.filter(pl.col("date") <= DAYS[day]))


def run_experiment(home, day=499, name="x", **settings):
    store_bars_through(home, day)
    write_experiment(home, name, **EXPERIMENT | settings)
    run_command("run", name)


def feed_day(home, day):
    store_bars(home, WAVES.filter(date=DAYS[day]))
    tracking.update_signals(home, "x")


def list_printed_targets():
    printed = pl.read_csv(run_command("signals", "--csv").stdout.encode())
    return dict(printed["symbol", "target_position"].rows())


LSTM = {"passes": 1, "shortest_pass": 0, "network": "lstm", "window": 5, "hidden": [4]}


@pytest.mark.parametrize(
    ("settings", "day_count"),
    [
        ({"agents": ["double-dqn", "sharpe"]}, 12),
        ({"learner": LSTM, "retrain_every": "3mo"}, 4),
        ({"account": {"kind": "portfolio"}}, 4),
        ({"account": {"kind": "cash", "actions": [-50, 0, 50]}, "fill": "close"}, 4),
    ],
    ids=["two agents", "lstm in folds", "portfolio", "lots"],
)
def test_days_fed_one_at_a_time_give_the_backtests_positions(home, settings, day_count):
    run_experiment(home, **settings)
    for day in range(500, 500 + day_count):
        feed_day(home, day)
    signals = run_query(home, "from signals order by all")
    assert "Nothing to train" in run_command("run", "x").output
    assert_frame_equal(run_query(home, "from signals order by all"), signals)
    paired = run_query(
        home,
        """select target_position, held from signals join (
            select *, lead(coalesce(target, position)) over (
                partition by strategy, seed, symbol order by ts) as held
            from equity where split = 'test') using (strategy, symbol, ts) where held not null""",
    )
    assert paired.height == day_count * 2 * len(settings.get("agents", [1]))
    assert paired["held"].n_unique() > 1
    np.testing.assert_allclose(paired["target_position"], paired["held"], atol=1e-5)


def test_data_that_ends_on_a_friday_has_a_target_for_the_next_trading_day(home):
    friday = DAYS.index_of(date(2012, 1, 13))  # the Monday after was a holiday
    run_experiment(home, friday)
    assert run_query(home, "select max(date) from equity").item() == DAYS[friday]
    printed = pl.read_csv(run_command("signals", "--csv").stdout.encode())
    assert printed.select("symbol", "date", "next_date").rows() == [
        (symbol, "2012-01-13", "2012-01-17") for symbol in "AB"
    ]
    assert "no signals of 'y'" in get_error_message("signals", "y")


def test_corrections_and_retraining_rewrite_no_signal_and_the_current_models_is_shown(home):
    run_experiment(home)
    feed_day(home, 500)
    before = run_query(home, "from signals order by all")
    store_bars(home, make_candles(generate_random_walk(502), symbol="A"))
    run_command("run", "x", "--set", "seeds=3", "--set", "learner.hidden=[5]")
    after = run_query(home, "from signals order by all")
    earlier = pl.col("model").is_in(before["model"].to_list())
    assert_frame_equal(after.filter(earlier), before)
    added = after.remove(earlier)
    assert added["symbol", "date"].rows() == [("A", DAYS[501]), ("B", DAYS[500])]
    assert (home.weights / added["model"][0] / "2.safetensors").exists()
    assert list_printed_targets() == pytest.approx(dict(added["symbol", "target_position"].rows()))

    for file in home.weights.glob("*/1.safetensors"):
        file.write_bytes(file.read_bytes()[:-10])
    assert "Training 2 of 2" in run_command("run", "x", "--set", "symbols=B").output
    assert list(list_printed_targets()) == ["B"]
    assert (
        "Training 1 of 3"
        in run_command("run", "x", "--set", "seeds=3", "--set", "learner.hidden=[5]").output
    )


def test_forward_results_keep_live_signals_apart_and_match_a_reference_calculation(
    home, monkeypatch
):
    def set_clock(day, hour):
        timestamp = datetime.combine(DAYS[day], datetime.min.time()).replace(hour=hour)
        monkeypatch.setattr(timestamps, "get_utc_now", lambda: timestamp)

    set_clock(479, 23)
    run_experiment(home, 479, account={"kind": "equity"}, fill="close", cost_bp=0)
    set_clock(481, 15)  # the next bar has opened
    feed_day(home, 480)
    feed_day(home, 481)
    store_bars_through(home, 559)
    run_command("signals")
    results = run_query(home, "from forward_results order by first_date")
    assert results.select("timing", "bars", "first_date").rows() == [
        ("live", 2, DAYS[480]),
        ("late", 1, DAYS[481]),
        ("backfilled", 77, DAYS[483]),
    ]
    assert results["standing"].to_list()[:2] == ["too early"] * 2
    assert results["standing"][2] != "too early"
    backtest = run_query(home, "select sharpe_low from leaderboard where strategy like '%ensemble'")
    assert results["backtest_low"][2] == pytest.approx(backtest.item())

    targets = run_query(home, "from signals order by symbol, ts")["target_position"].to_numpy()
    opens, close = (WAVES[name].to_numpy().reshape(2, -1)[:, 479:] for name in ("open", "close"))
    # Live signals fill at the next open, the late one at the next close, and the rest at their own.
    prices = np.c_[opens[:, 1], close[:, 2], opens[:, 3], close[:, 3:]]
    growth = 1 + targets.reshape(2, -1)[:, :-1] * (prices[:, 1:] / prices[:, :-1] - 1)
    equity = growth.cumprod(1).mean(0)
    bars_a_year = run_query(home, "select bars_a_year from experiments").item()
    backfilled_returns = equity[3:] / equity[2:-1] - 1
    assert results["total_return"][2] == pytest.approx(equity[-1] / equity[2] - 1)
    assert results["sharpe"][2] == pytest.approx(
        backfilled_returns.mean() / backfilled_returns.std(ddof=1) * bars_a_year**0.5
    )
    first = run_query(home, "from forward_returns qualify ts = min(ts) over () order by symbol")
    from_open = targets.reshape(2, -1)[:, 0] * (close[:, 1] / opens[:, 1] - 1)
    np.testing.assert_allclose(first["net_return"], from_open)
    page = (home.reports / "x.html").read_text()
    assert page.index("Recorded in time") < page.index("Backfilled")


def test_an_experiment_can_opt_out(home):
    run_experiment(home, track=False)
    assert "no signals" in get_error_message("signals")


def test_only_the_results_that_a_change_affects_become_stale(home):
    def get_stale_reasons():
        run_command("signals")
        return dict(
            run_query(home, "select experiment, stale from status where stale not null").rows()
        )

    def get_data_versions():
        with open_instance(home) as instance:
            latest = instance.get_latest_data_version_record
            records = (latest(dg.AssetKey("inputs"), partition_key=name) for name in "ab")
            return [record.asset_materialization.tags["dagster/data_version"] for record in records]

    def list_due_for_retraining():
        return staleness.find_experiments_to_retrain(Snapshot(home))

    for name in "ab":
        run_experiment(home, name=name, symbols=[name], test_end=DAYS[499 if name == "b" else 550])
    first = get_data_versions()
    assert list_due_for_retraining() == []
    store_bars_through(home, 505)
    assert (get_stale_reasons(), get_data_versions(), list_due_for_retraining()) == (
        {},
        first,
        ["a"],
    )

    store_bars(home, WAVES.filter(symbol="A", date=DAYS[450]).with_columns(close="open"))
    assert get_stale_reasons() == {"a": "Its tested data has changed."}
    assert [now != previous for now, previous in zip(get_data_versions(), first, strict=True)] == [
        True,
        False,
    ]
    assert "These results are stale" in (home.reports / "a.html").read_text()

    assert "Nothing to train" in run_command("run", "a").output
    write_experiment(
        home, "b", **EXPERIMENT | {"symbols": ["b"], "test_end": DAYS[499], "cost_bp": 9}
    )
    assert (get_stale_reasons(), list_due_for_retraining()) == (
        {"b": "Its settings have changed: cost_bp."},
        ["b"],
    )
    assert get_data_versions()[1] != first[1]
