"""Generated prices and markets for tests."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from features.compute import compute_features
from features.standard import STANDARD_FEATURES
from markets.calendar import Calendar
from markets.definitions import MARKETS
from models.simulation.account import AccountConfig, Fees
from models.simulation.market import Market

WEEKDAYS_A_YEAR = 365.25 * 5 / 7


def make_weekdays(count, start=date(2010, 1, 4)):
    days = pl.date_range(start, start + timedelta(days=count * 2 + 7), eager=True)
    return days.filter(days.dt.weekday() < 6).head(count)


def make_bars(close, *, symbol="AAA", market="us", start=date(2010, 1, 4), **columns):
    """Return rows of the `bars` table, with only closes unless `columns` gives more."""
    frame = pl.DataFrame({"close": close, **columns}, strict=False).cast({"close": pl.Float64})
    nulls = dict.fromkeys(("open", "high", "low", "volume", "prev_close"))
    numeric_columns = {
        name: (pl.col(name) if name in columns else pl.lit(default)).cast(pl.Float64)
        for name, default in (nulls | {"adj_factor": 1.0}).items()
    }
    days = pl.col("date") if "date" in columns else make_weekdays(len(close), start)
    return frame.with_columns(
        **numeric_columns,
        source=pl.lit("files"),
        symbol=pl.lit(symbol),
        timeframe=pl.lit("1d"),
        market=pl.lit(market),
        asset_class=pl.lit(None, pl.String),
        special_treatment=pl.col("special_treatment") if "special_treatment" in columns else False,
        date=days,
    ).with_columns(ts=pl.col("date").cast(pl.Datetime("us")))


def make_market(*series, fill="close", fees=Fees(), features=(), **account):  # noqa: B008
    names = dict.fromkeys([*STANDARD_FEATURES, "change_1y", "price", *features])
    frame = compute_features(pl.concat(series, how="diagonal"), names)
    calendars = {name: Calendar(MARKETS[name].week_mask) for name in frame["market"].unique()}
    return Market(frame, AccountConfig(**account), fill, fees, calendars)


def generate_random_walk(count, seed=0, drift=0.0):
    return 100 * np.exp(np.cumsum(np.random.default_rng(seed).normal(drift, 0.01, count)))


def generate_sine_wave(count, period=40, noise=0.1, seed=0):
    wave = 100 + 10 * np.sin(2 * np.pi * np.arange(count) / period)
    return wave + np.random.default_rng(seed).normal(0, noise, count)


def make_candles(close, seed=0, **columns):
    """Return OHLCV bars that open near the previous close."""
    close = np.asarray(close, float)
    opens = np.r_[close[0], close[:-1]] * np.random.default_rng(seed).normal(1, 0.002, len(close))
    high, low = np.maximum(opens, close), np.minimum(opens, close)
    ohlcv = {"open": opens, "high": high, "low": low, "volume": np.full(len(close), 1e6)}
    return make_bars(close, **ohlcv | columns)


def read_bars_csv(path):
    rows = pl.read_csv(path, try_parse_dates=True).rename(str.lower)
    columns = {name: rows[name] for name in ("date", "open") if name in rows}
    return make_bars(rows["close"], market="futures", **columns)
