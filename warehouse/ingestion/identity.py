"""Distinguishes a restatement or continuation of a stored series from a different instrument."""

from typing import Any

import numpy as np
import polars as pl

from markets.definitions import MARKETS

MIN_OVERLAP = 3  # fewer shared bars cannot distinguish another instrument from a correction
LONG_OVERLAP = 20  # enough bars to compare the directions of moves
MAX_OPPOSITE_SHARE = 0.05  # fraction of moves that dividends and corrections may reverse
MAX_DAILY_YIELD = 0.1 / 365
MIN_BARS_TO_COMPARE = 5
MIN_JUMP_RATIO = min(market.jump_ratio for market in MARKETS.values()) ** 2
MAX_JOIN_DAYS = 31  # over a longer gap between two pieces, any move is plausible
SPLIT_RATIOS = np.array([1.5, 2.5, *range(2, 11), 15, 20, 25, 30, 40, 50, 100])
SPLIT_TOLERANCE = 0.06  # allows for the price move on the day of a split


def may_jump(stored_close: Any, first_close: Any, row_count: Any) -> Any:
    """Whether appended bars need `describe_mismatch`. Accepts numbers or expressions."""
    is_large_jump = (first_close > stored_close * MIN_JUMP_RATIO) | (
        stored_close > first_close * MIN_JUMP_RATIO
    )
    return is_large_jump & (row_count >= MIN_BARS_TO_COMPARE)


def describe_mismatch(stored: pl.DataFrame, incoming: pl.DataFrame, market: str) -> str | None:
    """Test whether two sets of bars can be the same series.

    Args:
        stored: The stored bars of one series, sorted by time.
        incoming: New bars with the same symbol and timeframe, sorted by time.
        market: The market whose `jump_ratio` applies.

    Returns:
        The reason why they are different instruments, or None if they are compatible.
    """
    incoming = incoming.with_columns(pl.col("adj_factor").fill_null(1.0))
    shared = incoming.join(stored, "ts", suffix="_old", maintain_order="left")
    is_patch = shared.height == incoming.height <= min(MIN_BARS_TO_COMPARE, stored.height / 2)
    if is_patch or (shared.height and _is_same_overlap(shared)):
        return None
    if shared.height >= MIN_OVERLAP:
        return f"its closes move differently on the {shared.height:,} bars that both have"
    new = incoming.join(stored, "ts", "anti", maintain_order="left")
    old = stored.join(incoming, "ts", "anti", maintain_order="left")
    if new.height < MIN_BARS_TO_COMPARE or old.is_empty():
        return None
    jump_ratio = MARKETS[market].jump_ratio
    for earlier, later in ((old, new), (new, old)):
        last, first = earlier.row(-1, named=True), later.row(0, named=True)
        ratio = _measure_jump(last, first)
        is_split = (np.abs(ratio / SPLIT_RATIOS - 1) < SPLIT_TOLERANCE).any()
        # Shared bars that disagree rule out a split, and a smaller jump then suffices.
        if ratio > jump_ratio**0.5 if shared.height else ratio > jump_ratio**2 and not is_split:
            jump = f"from {last['close']:g} to {first['close']:g} on {first['date']}"
            return f"the close would jump {jump}, and no shared bars show a rescaling"
    return None


def _is_same_overlap(shared: pl.DataFrame) -> bool:
    """Whether the raw or adjusted closes of one version match either kind in the other."""
    new, old = shared["close"].to_numpy(), shared["close_old"].to_numpy()
    if shared.height == 1:
        opens = shared.select(pl.col("open") / pl.col("open_old")).fill_null(np.nan).item()
        return not abs(opens * old[0] - new[0]) > 0.02 * abs(new[0]) or new[0] == old[0]
    days = np.diff(shared["date"].to_physical().to_numpy())
    return any(
        _are_prices_consistent(a, b, days)
        for a in (new, new * shared["adj_factor"].to_numpy())
        for b in (old, old * shared["adj_factor_old"].to_numpy())
    )


def _are_prices_consistent(new: np.ndarray, old: np.ndarray, days: np.ndarray) -> bool:
    """Whether `new` and `old` are equal up to a piecewise constant offset or ratio."""
    moves, old_moves = np.diff(new), np.diff(old)
    moved = (moves != 0) | (old_moves != 0)
    if not moved.any():
        return True
    with np.errstate(divide="ignore", invalid="ignore"):
        returns, old_returns = moves / np.abs(new[:-1]), old_moves / np.abs(old[:-1])
        median_return = np.nanmedian((np.abs(returns) + np.abs(old_returns))[moved]) / 2
        tolerance = median_return / 10 + MAX_DAILY_YIELD * days
        if len(new) < LONG_OVERLAP:
            tolerance += sum(0.01 / np.abs(p[1:]) for p in (new, old) if (p == p.round(2)).all())
        elif _are_directions_consistent(moves, old_moves):
            return True
        matches = (
            np.abs(new - old) <= 0.75 * min(median_return, 0.05) * np.abs(old),
            np.isclose(moves, old_moves, rtol=1e-4)[moved],
            (np.abs(returns - old_returns) <= tolerance)[moved],
        )
    return any(match.mean() >= 0.5 for match in matches)


def _are_directions_consistent(moves: np.ndarray, old_moves: np.ndarray) -> bool:
    """Rounding and rescaling never reverse a move. Monotonic prices are inconclusive."""
    signs = np.sign(moves * old_moves)
    has_both_signs = (moves > 0).any() and (moves < 0).any()
    return bool(has_both_signs and (signs < 0).sum() < MAX_OPPOSITE_SHARE * np.count_nonzero(signs))


def _measure_jump(last: dict, first: dict) -> float:
    """The ratio (>= 1) between two bars' raw or adjusted closes, whichever is smaller."""
    before, after = last["close"], first["close"]
    is_adjacent = last["ts"] < first["ts"] and (first["date"] - last["date"]).days <= MAX_JOIN_DAYS
    if min(before, after) <= 0 or not is_adjacent:
        return 1.0
    step = first["adj_factor"] / last["adj_factor"]
    ratios = [after / before, after * step / before]
    return min(max(ratio, 1 / ratio) for ratio in ratios)
