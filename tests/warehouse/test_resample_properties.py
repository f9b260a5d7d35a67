"""Resampling is causal in every market, for session, round-the-clock and weekend bars."""

from datetime import datetime, timedelta
from itertools import product

import numpy as np
import polars as pl
import pytest

from markets.clock import get_close_time, get_open_time, get_trading_day
from markets.definitions import MARKETS
from warehouse.ingestion.resample import DAY, can_resample, parse_duration, resample_bars
from warehouse.storage.store import cast_to_schema

START = datetime(2024, 2, 24)  # a Saturday; New York and London change their clocks in March
DAY_COUNT, PREFIX_COUNT = 70, 12


def make_bars(market, timeframe, is_round_the_clock):
    """Bars whose prices are the hours from START at which they begin and end."""
    ts, day, length = pl.col("ts"), pl.col("date"), parse_duration(timeframe)
    timestamps = pl.datetime_range(START, START + DAY_COUNT * DAY, timeframe, eager=True)
    bars = pl.DataFrame({"ts": timestamps})
    if length == DAY:
        bars = bars.with_columns(date=ts.dt.date())
        begins, ends = get_open_time(day, market), get_close_time(day, market)
    else:
        bars = bars.with_columns(date=get_trading_day(ts, market))
        begins, ends = ts, ts + length
    if not is_round_the_clock:
        opens, closes = get_open_time(day, market), get_close_time(day, market)
        is_weekday = day.dt.weekday() <= MARKETS[market].days_a_week
        bars = bars.filter(is_weekday, ends > opens, begins < closes)
        if not MARKETS[market].is_continuous:
            ends = pl.min_horizontal(ends, closes)
    first, last = count_hours(begins), count_hours(ends)
    bars = bars.with_columns(
        source=pl.lit("s"), symbol=pl.lit("all"), timeframe=pl.lit(timeframe), prev_close=None,
        open=first, low=first, high=last, close=last, volume=1.0, adj_factor=1.0,
    )  # fmt: skip
    return cast_to_schema("bars", bars)


def count_hours(ts):
    return (ts - START).dt.total_minutes() / 60


def get_end_time(timeframe, market, is_round_the_clock):
    if parse_duration(timeframe) < DAY:
        return pl.col("ts") + parse_duration(timeframe)
    last_day = pl.col("date").dt.truncate(timeframe).dt.offset_by(timeframe) - DAY
    if timeframe != "1d":
        mask = MARKETS[market].week_mask
        last_day = last_day.dt.add_business_days(0, week_mask=mask, roll="backward")
    # Trades in the evening after a close count towards that day, until local midnight.
    evening = DAY - MARKETS[market].closes if is_round_the_clock else timedelta()
    if is_round_the_clock and market == "uk":
        evening += timedelta(hours=1)  # in summer, the UTC bar that holds the close ends at 01:00
    elif MARKETS[market].is_continuous and not is_round_the_clock:
        evening = (last_day.dt.weekday() == 5).cast(pl.Int8) * (DAY - MARKETS[market].closes)
    return get_close_time(last_day, market) + evening


@pytest.mark.slow
@pytest.mark.parametrize("is_round_the_clock", [False, True], ids=["sessions", "round the clock"])
@pytest.mark.parametrize("market", MARKETS)
def test_resampling_is_causal(monkeypatch, market, is_round_the_clock):
    # The prefixes share one call with the full series, beside which they would count as halted.
    monkeypatch.setattr("warehouse.ingestion.resample.LATE_DATA_TIMEOUT", 2 * DAY_COUNT * DAY)
    rng = np.random.default_rng(0)
    pairs = product(["30m", "4h", "12h", "1d"], ["4h", "12h", "1d", "2d", "1w", "1mo"])
    for fine, coarse in (pair for pair in pairs if can_resample(*pair)):
        bars = make_bars(market, fine, is_round_the_clock)
        # Evening trading is known from earlier periods, so every prefix has some weeks of them.
        lengths = rng.integers(bars.height * 3 // 4, bars.height, PREFIX_COUNT)
        prefixes = [bars.head(n).with_columns(symbol=pl.lit(str(n))) for n in set(lengths)]
        resampled = resample_bars(pl.concat([bars, *prefixes]), coarse, market)
        series = resampled.partition_by("symbol", as_dict=True, include_key=False)
        final = series.pop(("all",))
        case = f"{fine} to {coarse}"
        assert len(series) == len(prefixes), case
        assert all(early.equals(final.head(early.height)) for early in series.values()), case
        end = count_hours(get_end_time(coarse, market, is_round_the_clock))
        assert final.filter(pl.col("high") > end).is_empty(), case
        assert final["ts" if parse_duration(coarse) < DAY else "date"].is_unique().all(), case
        assert (final["open"] >= final["close"].shift()).all(), case
