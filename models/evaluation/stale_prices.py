"""Removes untradable prices from the test split, for a replay of its orders.

A stale price is predictable: the close that a decision observed, an open that repeats it, and a
close that is an average of earlier prices. An edge must remain significant without them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl

from models.simulation.execution_data import is_repeated_open
from models.simulation.market import Market

MIN_RETURNS = 30  # needed to estimate the smoothing coefficient
MAX_SMOOTHING = 0.95
MAX_DELAY = 20
STALE_AUTOCORRELATION = 0.15  # orders are delayed past each lag with a higher autocorrelation
# A series is cyclical if its autocorrelation falls below 0 by this fraction of its peak, and by
# this many standard errors. The autocorrelation of a moving average does not.
MIN_CYCLE_TROUGH, MIN_CYCLE_T = 0.7, 5


@dataclass(frozen=True)
class ExecutablePrices:
    """A market without stale prices, and the changes to orders that go with it.

    Attributes:
        market: The market, with next-open fills.
        delays: For each span, the delay of its orders in bars.
        dropped: For each span, a `[bar]` mask of orders that would fill at an unchanged close.
    """

    market: Market
    delays: list[int]
    dropped: list[np.ndarray]

    def adapt_orders(self, orders: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Delay each span's `[seed, bar]` orders, and replace the dropped ones with holds."""
        return [
            np.where(mask, np.nan, delay_orders(span_orders, delay))
            for span_orders, delay, mask in zip(orders, self.delays, self.dropped, strict=True)
        ]


def delay_orders(orders: np.ndarray, delay: int) -> np.ndarray:
    """Shift `[seed, bar]` orders `delay` bars later. The first `delay` bars hold."""
    delayed = np.full(orders.shape, np.nan)
    delayed[:, delay:] = orders[:, : max(orders.shape[1] - delay, 0)]
    return delayed


@lru_cache(maxsize=1)  # consecutive strategies pass the same arguments
def remove_stale_prices(market: Market, spans: tuple[range, ...]) -> ExecutablePrices:
    """Fill at the next open if it is a distinct price, and otherwise at the next close.

    If most of a span's opens are not distinct, nothing confirms its closes, which are unsmoothed.
    """
    # A series' first bar is compared with the previous series' close, but no order fills there.
    is_distinct = ~is_repeated_open() & (pl.col("open") != pl.col("close"))
    has_open = market.frame.select(is_distinct.fill_null(False)).to_series().to_numpy()
    opens, closes, factors = (
        market.frame[name].to_numpy(writable=True) for name in ("open", "close", "adj_factor")
    )
    delays, dropped, has_open = [], [], has_open.copy()
    for span in spans:
        bars, delay = slice(span.start, span.stop), 0
        prices = closes[bars] * factors[bars]
        unchanged = np.zeros(len(span), bool)
        if has_open[bars].mean() < 0.5 and len(span) > MIN_RETURNS:
            unchanged[:-1] = prices[1:] == prices[:-1]
            unsmoothed, delay = unsmooth_prices(prices)
            closes[bars], has_open[bars] = unsmoothed / factors[bars], False
        delays.append(delay)
        dropped.append(unchanged)
    frame = market.frame.with_columns(close=closes, first_price=np.where(has_open, opens, closes))
    return ExecutablePrices(replace(market, frame=frame, fill="next-open"), delays, dropped)


def unsmooth_prices(prices: np.ndarray) -> tuple[np.ndarray, int]:
    """Remove positive first-order autocorrelation from `[bar]` prices (Geltner, 1993).

    This inverts an exponential moving average exactly.

    Returns:
        The `[bar]` prices, and an order delay in bars that covers other kinds of moving average.
    """
    is_positive = (prices > 0).all()
    levels = np.log(prices) if is_positive else prices
    moves = np.diff(levels)
    centred = moves - moves.mean()
    lags = range(1, min(3 * MAX_DELAY, len(moves) // 2))
    correlations = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    correlations /= float(centred @ centred) or 1
    if -correlations.min() > max(
        MIN_CYCLE_TROUGH * correlations.max(), MIN_CYCLE_T / len(moves) ** 0.5
    ):
        return prices, 0

    bias = (1 + 3 * correlations[0]) / len(moves)  # of a sample autocorrelation
    smoothing = np.clip(correlations[0] + bias, 0, MAX_SMOOTHING)
    levels = levels + np.r_[0, moves] * smoothing / (1 - smoothing)
    delay = int(np.cumprod(correlations[: MAX_DELAY + 1] > STALE_AUTOCORRELATION)[1:].sum())
    return np.exp(levels) if is_positive else levels, delay
