"""When users' columns become available, and how their positions are validated."""

from datetime import date

import polars as pl
import pytest

from models.errors import ExperimentError
from pipelines.experiments.config import Experiment
from pipelines.experiments.inputs import load_inputs, load_market
from pipelines.experiments.plan import ExperimentPlan
from tests.markets import generate_random_walk, make_candles, make_weekdays
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.store import Snapshot

DAYS = make_weekdays(800)


@pytest.fixture(autouse=True)
def _store_bars(home):
    rows = pl.concat(
        make_candles(generate_random_walk(800), symbol=s, market="fx") for s in ("AAPL", "MSFT")
    )
    ingest_batches(home, "files", [validate_bars(rows, origin="test")])


def find_first_dates(home, dates, timeframe="1d", **options):
    """The bar on which each value of a column with these dates is first seen."""
    pl.DataFrame({"date": dates, "x": range(len(dates))}).write_csv(home.experiments / "x.csv")
    columns = {"x": {"file": "x.csv"} | options}
    bars = load_inputs(
        Snapshot(home), Experiment(symbols=["AAPL"], columns=columns, timeframe=timeframe)
    )
    return bars.drop_nulls("x").unique("x", keep="first").sort("x")["date"].cast(str).to_list()


@pytest.mark.parametrize(
    ("first", "interval", "expected"),
    [
        ("2010-01-04", "1w", ["2010-01-08", "2010-01-15"]),  # Mondays
        ("2010-01-03", "1w", ["2010-01-08", "2010-01-15"]),  # Sundays
        ("2010-01-08", "1w", ["2010-01-08", "2010-01-15"]),  # Fridays
        ("2010-01-06", "1w", ["2010-01-12", "2010-01-19"]),  # Wednesdays
        ("2010-01-04", "2w", ["2010-01-15", "2010-01-29"]),
        ("2010-01-01", "1mo", ["2010-01-29", "2010-02-26"]),
        ("2010-03-31", "1mo", ["2010-03-31", "2010-04-30"]),
        ("2010-01-01", "3mo", ["2010-03-31", "2010-06-30"]),
        ("2010-01-01", "1y", ["2010-12-31", "2011-12-30"]),
        ("2010-01-04", "1d", ["2010-01-04", "2010-01-05"]),
    ],
)
def test_a_value_is_available_at_the_end_of_its_period(home, first, interval, expected):
    dates = pl.date_range(date.fromisoformat(first), date(2012, 12, 31), interval, eager=True)
    assert find_first_dates(home, dates)[:2] == expected


def test_a_week_that_starts_after_a_holiday_still_ends_on_friday(home):
    dates = DAYS[::5].scatter(8, DAYS[41])
    assert find_first_dates(home, dates)[8] == str(DAYS[44])


def test_irregular_dates_are_events_that_are_known_on_the_day(home):
    dates = DAYS[[3, 9, 40, 52, 110, 118, 200, 230]]
    assert find_first_dates(home, dates) == dates.cast(str).to_list()


def test_weekly_bars_see_their_own_weeks_value_and_a_period_can_be_given(home):
    assert find_first_dates(home, DAYS[::5], timeframe="1w")[:2] == ["2010-01-04", "2010-01-11"]
    assert find_first_dates(home, DAYS[::5], period="1d")[:2] == ["2010-01-04", "2010-01-11"]


def make_plan_with_positions(home, text):
    (home.experiments / "p.csv").write_text(f"symbol,date,position\n{text}")
    settings = {"symbols": ["*"], "agents": [], "positions": {"p": {"file": "p.csv"}}}
    experiment = Experiment(test_start=date(2011, 1, 3), **settings)
    return ExperimentPlan("x", experiment, load_market(Snapshot(home), experiment))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("APPL,2011-01-03,1\nMSFT,2011-01-03,1\n", "'APPL'.* Did you mean AAPL"),
        ("AAPL,2011-01-03,1\nMSFT,2012-06-01,1\n", "no position for MSFT through 2012-05-31"),
        ("AAPL,2011-01-03,1\n", "no position for MSFT"),
    ],
)
def test_positions_that_miss_a_symbol_or_much_of_the_test_are_rejected(home, text, message):
    with pytest.raises(ExperimentError, match=message):
        make_plan_with_positions(home, text)


def test_a_blank_position_is_flat(home):
    text = "AAPL,2011-01-03,1\nAAPL,2011-01-05,\nMSFT,2011-02-01,-1\n"
    frame = make_plan_with_positions(home, text).market.frame.filter(
        pl.col("date") >= date(2011, 1, 3)
    )
    assert frame["p"][:4].to_list() == [1, 1, 0, 0]


@pytest.mark.parametrize("values", ["2010-01-04,7\n", "2012-06-01,7\n2012-06-04,8\n"])
def test_a_named_feature_that_is_constant_or_null_in_training_is_rejected(home, values):
    (home.experiments / "x.csv").write_text(f"date,mood\n{values}")
    experiment = Experiment(symbols=["AAPL"], columns={"mood": {"file": "x.csv"}})
    with pytest.raises(ExperimentError, match="cannot learn from mood: constant or null"):
        ExperimentPlan("x", experiment, load_market(Snapshot(home), experiment))


def test_a_member_of_a_set_that_has_not_warmed_up_is_noted(home):
    experiment = Experiment(symbols=["AAPL"], test_start=DAYS[350])
    (note,) = ExperimentPlan("x", experiment, load_market(Snapshot(home), experiment)).notes
    assert "without macd" in note
