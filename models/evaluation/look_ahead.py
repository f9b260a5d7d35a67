"""Detects positions that predict price moves more accurately than is plausible without a leak."""

import numpy as np

from models.evaluation.instrument_result import InstrumentResult
from models.simulation.records import Sizing

# The capture ratio is the sum of profits over the sum of their absolute values. A Sharpe ratio of
# 2.5 on one instrument's daily bars needs a capture ratio of about 0.25.
MAX_BAR_CAPTURE = 0.5
MAX_TRADE_CAPTURE, MAX_TRADE_WIN_RATE = 0.6, 0.7
MIN_POOLED_T, MIN_SINGLE_T = 3.5, 5  # t-statistics; higher for one instrument, as many are tested


def _summarise_profits(profits: np.ndarray) -> np.ndarray:
    """Return the sum, absolute sum, sum of squares, positive count and non-zero count."""
    terms = (profits, np.abs(profits), profits**2, profits > 0, profits != 0)
    return np.array([term.sum() for term in terms])


def _exceeds_limits(
    summary: np.ndarray, capture: float, t_statistic: float, win_rate: float = 0
) -> bool:
    total, absolute_sum, square_sum, win_count, count = summary
    is_significant = total > t_statistic * square_sum**0.5
    return bool(is_significant and total > capture * absolute_sum and win_count > win_rate * count)


class LookAheadDetector:
    """Scores the seeds' mean position on the price moves from the decision and from the fill.

    Positions are centred on their median and moves on their mean, so drift contributes nothing.
    Whole trades are scored as well as bars, which covers a leak of any horizon.
    """

    def __init__(self) -> None:
        self.by_bar, self.by_trade = np.zeros((2, 5)), np.zeros((2, 5))  # [move, statistic]
        self.found_in_one_instrument = False

    def add_result(self, result: InstrumentResult) -> None:
        if not (span := result.decisions):
            return
        ledger, bars = result.ledger, result.ledger.execution_data[span.start : span.stop]
        positions = result.steps["target" if ledger.sizing <= Sizing.EQUITY else "shares"].mean(0)
        positions -= np.median(positions)
        trade_starts = np.flatnonzero(np.diff(np.sign(positions), prepend=np.nan))
        from_close = bars["next_close"] * bars["adjustment_ratio"] - bars["close"]
        from_fill = from_close if ledger.fills_at_close else bars["next_fill"] - bars["fill"]
        for index, price_moves in enumerate((from_close, from_fill)):
            moves = price_moves * bars["shares_per_capital"]
            profits = positions * (moves - moves.mean())
            summary = _summarise_profits(profits)
            self.found_in_one_instrument |= _exceeds_limits(summary, MAX_BAR_CAPTURE, MIN_SINGLE_T)
            self.by_bar[index] += summary
            self.by_trade[index] += _summarise_profits(np.add.reduceat(profits, trade_starts))

    def is_implausible(self) -> bool:
        """Return whether one instrument, or all of them pooled, exceed the limits."""
        trade_limits = MAX_TRADE_CAPTURE, MIN_POOLED_T, MAX_TRADE_WIN_RATE
        return (
            self.found_in_one_instrument
            or any(_exceeds_limits(row, MAX_BAR_CAPTURE, MIN_POOLED_T) for row in self.by_bar)
            or any(_exceeds_limits(row, *trade_limits) for row in self.by_trade)
        )
