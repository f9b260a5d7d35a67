"""Performance metrics of return series. Time is the last axis, and an undefined metric is NaN."""

import numpy as np
import polars as pl

from models.jit import kernel

MAX_RESCALING = 10  # caps the leverage applied to a portfolio with near-zero volatility


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where `denominator` is negative or within rounding error of 0."""
    return numerator / np.where(denominator > 1e-14, denominator, np.nan)


def _compute_std(returns: np.ndarray) -> np.ndarray:
    if returns.shape[-1] < 2:
        return np.full(returns.shape[:-1], np.nan)
    return returns.std(-1, ddof=1)


def compute_sharpe(returns: np.ndarray, bars_a_year: float) -> np.ndarray:
    """Return the annualised Sharpe ratio of `[..., bar]` returns, with a risk-free rate of 0."""
    return divide_or_nan(returns.mean(-1), _compute_std(returns)) * bars_a_year**0.5


def compute_equity(returns: np.ndarray, compounds: bool) -> np.ndarray:
    """Return the `[..., bar]` equity after each return, starting from 1."""
    return np.cumprod(1 + returns, -1) if compounds else 1 + np.cumsum(returns, -1)


@kernel
def compute_max_drawdown(returns: np.ndarray, compounds: bool) -> np.ndarray:
    """Return the `[seed]` maximum drawdown of `[seed, bar]` returns, from an initial peak of 1."""
    drawdown = np.empty(len(returns))
    for seed in range(len(returns)):
        equity = peak = min_ratio = 1.0
        for bar in range(returns.shape[1]):
            equity += returns[seed, bar] * (equity if compounds else 1.0)
            peak = max(peak, equity)
            min_ratio = min(min_ratio, equity / peak)
        drawdown[seed] = 1 - min_ratio
    return drawdown


def compute_performance(
    returns: np.ndarray, compounds: bool, bars_a_year: float
) -> dict[str, np.ndarray]:
    """Compute the metrics that depend only on returns.

    Args:
        returns: `[seed, bar]` or `[bar]` net returns.
        compounds: Whether returns compound, rather than add.
        bars_a_year: The annualisation factor.

    Returns:
        Arrays shaped like `returns` without its last axis, keyed by result column.
    """
    equity, years = compute_equity(returns, compounds), returns.shape[-1] / bars_a_year
    gains, losses = np.maximum(returns, 0), np.maximum(-returns, 0)
    win_count, loss_count = (returns > 0).sum(-1), (returns < 0).sum(-1)
    annual_return = returns.mean(-1) * bars_a_year
    downside = np.sqrt(np.square(losses).mean(-1) * bars_a_year)
    by_seed = np.ascontiguousarray(np.atleast_2d(returns))  # Numba compiles once per layout
    drawdown = compute_max_drawdown(by_seed, compounds).reshape(returns.shape[:-1])
    with np.errstate(over="ignore"):
        growth_rate = np.maximum(equity[..., -1], 0) ** (1 / years) - 1
    return {
        "annual_return": annual_return,
        "volatility": _compute_std(returns) * bars_a_year**0.5,
        "downside_deviation": downside,
        "sharpe": compute_sharpe(returns, bars_a_year),
        "sortino": divide_or_nan(annual_return, downside),
        "max_drawdown": drawdown,
        "calmar": divide_or_nan(annual_return, drawdown),
        "positive_share": divide_or_nan(win_count, win_count + loss_count),
        "gain_loss_ratio": divide_or_nan(
            divide_or_nan(gains.sum(-1), win_count), divide_or_nan(losses.sum(-1), loss_count)
        ),
        "total_return": equity[..., -1] - 1,
        "compound_annual_return": np.where(np.isinf(growth_rate), np.nan, growth_rate),
    }


def stop_at_ruin(returns: np.ndarray, compounds: bool) -> np.ndarray:
    """Limit the loss in `[seed, bar]` returns to the equity, and set later returns to 0."""
    equity = compute_equity(returns, compounds)
    ruined = np.maximum.accumulate(equity <= 0, axis=1)
    if compounds:
        return np.where(ruined, -np.diff(ruined.astype(float), prepend=0), returns)
    return np.where(ruined, np.diff(equity * ~ruined, prepend=1), returns)


def scale_to_volatility(returns: np.ndarray, target: float, span: int = 60) -> np.ndarray:
    """Scale `[seed, bar]` returns to the per-bar volatility `target`, using earlier bars only."""
    trailing = pl.DataFrame(returns.T).select(pl.all().ewm_std(span=span, min_samples=span).shift())
    scale = np.nan_to_num(divide_or_nan(np.array(target), trailing.to_numpy().T), nan=1)
    return returns * np.minimum(scale, MAX_RESCALING)
