"""Schedules and sensors: their decisions at fixed times, then the real daemon."""

from datetime import date, timedelta

import dagster as dg
import polars as pl
import pytest

from markets.clock import get_last_finished_day
from pipelines.orchestration import automation
from pipelines.orchestration.instance import open_instance
from pipelines.orchestration.repository import build_definitions
from pipelines.orchestration.resources import build_resources
from tests.markets import generate_random_walk, make_bars
from tests.pipelines.commands import run_command, run_query, serve_ui, wait_until, write_experiment
from tests.warehouse import services
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.calendars import load_calendar


def store_bars(home, source, market, last_date):
    rows = make_bars([1.0, 1.0], market=market, date=[last_date - timedelta(days=1), last_date])
    ingest_batches(home, source, [validate_bars(rows, origin="test")])


def list_sources(requests):
    return [request.asset_selection[0].path[0] for request in requests]


def test_each_market_has_a_schedule_in_its_own_zone_that_is_stopped_by_default():
    schedules = {s.name: (s.cron_schedule, s.execution_timezone) for s in automation.SCHEDULES}
    assert schedules["after_us_close"] == ("30 17 * * *", "America/New_York")
    assert schedules["after_cn_close"] == ("30 16 * * *", "Asia/Shanghai")
    assert schedules["after_kr_close"] == ("0 17 * * *", "Asia/Seoul")
    assert schedules["after_hk_close"] == ("30 17 * * *", "Asia/Hong_Kong")
    assert schedules["after_jp_close"] == ("0 17 * * *", "Asia/Tokyo")
    assert schedules["after_uk_close"] == ("0 18 * * *", "Europe/London")
    assert schedules["after_crypto_close"] == ("30 1 * * *", "UTC")
    assert {s.default_status.name for s in [*automation.SCHEDULES, automation.catch_up]} == {
        "STOPPED"
    }


@pytest.mark.parametrize(
    ("market", "now", "expected"),
    [
        ("us", "2024-07-03T17:30-04:00", ["yahoo"]),
        ("us", "2024-07-04T17:30-04:00", []),
        ("us", "2024-07-06T17:30-04:00", []),
        ("crypto", "2024-07-07T01:30Z", ["yahoo"]),
        ("crypto", "2024-07-08T01:30Z", ["yahoo"]),
    ],
    ids=["trading day", "holiday", "saturday", "crypto saturday", "crypto sunday"],
)
def test_a_schedule_follows_its_markets_calendar(home, monkeypatch, market, now, expected):
    for source in ("yahoo", "kaggle", "files"):
        store_bars(home, source, market, date(2024, 7, 2))
    services.set_clock(monkeypatch, now)
    defs = build_definitions(home)
    with dg.build_schedule_context(
        repository_def=defs.get_repository_def(), resources=build_resources(home)
    ) as context:
        tick = defs.resolve_schedule_def(f"after_{market}_close").evaluate_tick(context)
    assert list_sources(tick.run_requests) == expected


def test_catch_up_requests_each_lagging_source_once(home, monkeypatch):
    store_bars(home, "yahoo", "us", date(2024, 7, 3))
    store_bars(home, "ecb", "fx", date(2024, 7, 3))  # which traded on the fourth
    services.set_clock(monkeypatch, "2024-07-05T09:00-04:00")
    defs = build_definitions(home)
    with (
        open_instance(home) as instance,
        dg.build_sensor_context(
            instance, repository_def=defs.get_repository_def(), resources=build_resources(home)
        ) as context,
    ):
        (request,) = automation.catch_up.evaluate_tick(context).run_requests
        assert list_sources([request]) == ["ecb"]
        instance.add_run(dg.DagsterRun("refresh", tags=request.tags))
        assert not automation.catch_up.evaluate_tick(context).run_requests


@pytest.mark.slow
def test_the_daemon_catches_up_then_signals_and_retrains_unattended(home, monkeypatch):
    last_date, calendar = get_last_finished_day("cn"), load_calendar(home, "cn")
    days = pl.date_range(last_date - timedelta(days=800), last_date, eager=True)
    days, tushare = [day for day in days if calendar.is_trading_day(day)], services.FakeTushare()
    closes = generate_random_walk(len(days) + 1).round(2).tolist()

    def publish_days(count):
        for day, previous_close, close in zip(days[:count], closes, closes[1:], strict=False):
            tushare.add("600030.SH", day, close, previous_close)

    @wait_until
    def wait_for_retraining():
        assert run_query(home, "select test_end from experiments").item() == days[-1]
        with open_instance(home) as instance:
            assert all(run.is_success for run in instance.get_runs())
            return [{*run.tags.values()} for run in instance.get_runs()]

    with services.run_server(tushare) as address:
        monkeypatch.setenv("TUSHARE_URL", address)
        monkeypatch.setenv("TUSHARE_TOKEN", services.TOKEN)
        publish_days(-4)
        write_experiment(home, "x", source="tushare", symbols=["600030.SH"])
        run_command("run", "x", "--set", "seeds=3")
        publish_days(None)
        with serve_ui(home, "--schedules", TRADETRIAL_RETRAIN_CRON="* * * * *"):
            tags = wait_for_retraining()

    assert all(any(name in run for run in tags) for name in ("catch_up", "retrain"))
    assert run_query(home, "select max(date) from features").item() == days[-1]
    signals = run_query(home, "select distinct date, timing = 'backfilled' from signals order by 1")
    assert signals.rows() == list(zip(days[-5:], [False, True, True, True, False], strict=True))
    assert run_query(home, "select sum(bars) from forward_results").item() == 4
    assert run_query(home, "select count(*) from runs").item() == 3
