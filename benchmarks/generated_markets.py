"""Generated daily markets: some unpredictable, some with a planted signal."""

from datetime import date
from functools import cache
from itertools import product

import numpy as np
import polars as pl
from numba import njit
from scipy.optimize import brentq
from scipy.signal import lfilter

from features.compute import compute_features
from markets.calendar import Calendar
from markets.definitions import MARKETS
from models.simulation.account import AccountConfig, Fees
from models.simulation.market import Market

YEAR = 261  # every weekday has a bar
VOLATILITY = 0.01
NOISES = ("random walk", "drift", "fat tails", "volatility clusters")
PLANTED_SHARPE = 2.5
PLANTED_COST_BP = 2


def generate_noise(kind: str, bars: int, random: np.random.Generator) -> np.ndarray:
    """Returns whose conditional mean is constant."""
    if kind == "fat tails":
        return np.clip(VOLATILITY * random.standard_t(3, bars) / 3**0.5, -0.5, 0.5)
    shocks = random.normal(0, VOLATILITY, bars)
    if kind == "volatility clusters":
        return shocks * np.exp(lfilter([1], [1, -0.98], random.normal(0, 0.1, bars)) - 0.25)
    return shocks + (0.5 * VOLATILITY / YEAR**0.5 if kind == "drift" else 0)


def generate_autocorrelated(
    correlation: float, bars: int, random: np.random.Generator
) -> np.ndarray:
    shocks = random.normal(0, VOLATILITY * (1 - correlation**2) ** 0.5, bars)
    return lfilter([1], [1, -correlation], shocks)


@cache
def find_planted_correlation(sign: int) -> float:
    """The one-day autocorrelation at which the best policy nets PLANTED_SHARPE.

    The last return is a sufficient statistic, so the best policy with targets -1, 0 and 1 is one
    that enters above a threshold and leaves below another.
    """

    def compute_shortfall(size: float) -> float:
        returns = generate_autocorrelated(sign * size, 4000 * YEAR, np.random.default_rng(0))
        thresholds = product(np.arange(0.3, 1.1, 0.1), np.arange(0.2, 1.0, 0.1))
        return (
            max(_compute_threshold_sharpe(returns, sign, *pair) for pair in thresholds)
            - PLANTED_SHARPE
        )

    return sign * brentq(compute_shortfall, 0.1, 0.4, xtol=1e-3)


@njit
def _compute_threshold_sharpe(
    returns: np.ndarray, sign: int, entry: float, exit_level: float
) -> float:
    net, position = np.zeros(len(returns)), 0.0
    for bar in range(1, len(returns)):
        signal = sign * returns[bar - 1] / VOLATILITY
        target = (
            np.sign(signal) if abs(signal) > entry else position * (position * signal > exit_level)
        )
        net[bar] = target * returns[bar] - PLANTED_COST_BP * 1e-4 * abs(target - position)
        position = target
    return net.mean() / net.std() * YEAR**0.5


def build_bars(returns: np.ndarray, symbol: str = "X") -> pl.DataFrame:
    """Weekday bars. Each opens near the previous close, at a price with no predictive value."""
    prices = 100 * np.cumprod(np.r_[1, 1 + returns])
    gaps = np.random.default_rng(list(symbol.encode())).normal(0, VOLATILITY / 20, len(returns))
    days = np.busday_offset(date(2000, 1, 3), np.arange(len(returns)))
    bars = pl.DataFrame({"date": days, "open": prices[:-1] * (1 + gaps), "close": prices[1:]})
    return bars.with_columns(
        high=pl.max_horizontal("open", "close"),
        low=pl.min_horizontal("open", "close"),
        ts=pl.col("date").cast(pl.Datetime("us")),
        symbol=pl.lit(symbol),
        timeframe=pl.lit("1d"),
        market=pl.lit("us"),
    )


def add_bounce(bars: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """Each close is the bid or the ask, and each open repeats it."""
    close = pl.col("close") * (1 + VOLATILITY / 2 * random.choice([-1, 1], bars.height))
    return bars.with_columns(close=close, open=close.shift(), high=None, low=None)


def smooth_closes(bars: pl.DataFrame, exponential: bool) -> pl.DataFrame:
    """Closes alone, each an average of recent ones, as a fund of illiquid assets reports."""
    close = pl.col("close")
    average = close.ewm_mean(alpha=0.3) if exponential else close.rolling_mean(5, min_samples=1)
    return bars.with_columns(close=average, open=None, high=None, low=None)


def build_market(bars: pl.DataFrame, features: list[str], cost_bp: float) -> Market:
    null = pl.lit(None, pl.Float64)
    bars = bars.cast(dict.fromkeys(("open", "high", "low"), pl.Float64)).with_columns(
        source=pl.lit("files"),
        asset_class="market",
        special_treatment=False,
        adj_factor=1.0,
        volume=null,
        prev_close=null,
    )
    frame = compute_features(bars, dict.fromkeys(["ewmsd", "change_1y", "macd", *features]))
    calendars = {"us": Calendar(MARKETS["us"].week_mask)}
    return Market(frame, AccountConfig(), "next-open", Fees(commission_bp=cost_bp), calendars)
