"""The warnings that accompany an agent's verdict."""

from collections.abc import Mapping

import numpy as np

from models.evaluation.comparison import MIN_TEST_BARS
from models.evaluation.returns import StrategyReturns
from models.evaluation.statistics import compute_typical_sharpe, standardise_returns

PASSIVE_BASELINES = ("buy-and-hold", "long", "equal-weight", "inverse-volatility")
MAX_PASSIVE_CORRELATION = 0.98  # above this, a seed replicates a passive baseline

FLAGS = {
    "likely-leak": "Its positions predict price moves implausibly well, so it gets no edge. "
    "Check that its data holds nothing from after each date.",
    "stale-prices": "Its advantage disappears when the same orders fill only at tradable prices: "
    "not the close that it observed, an open that repeats it, or a smoothed close. "
    "It gets no edge.",
    "unverified": "Its positions were imported. Whether they used later data cannot be verified.",
    "short-test": f"The test has fewer than {MIN_TEST_BARS} returns, too few for a verdict.",
    "ruined": "One of its accounts lost all of its capital in the test.",
    "flat": "Most of its seeds never take a position.",
    "buy-and-hold": "Most of its seeds just stay long.",
    "only-before-costs": "It is profitable before costs and not after.",
    "needs-close-fill": "Its Sharpe ratio falls by over half if orders fill at the next open.",
    "overfitted": "Its Sharpe ratio in training is over twice the test's, and above its interval.",
}


def list_flags(
    agent: StrategyReturns,
    baselines: Mapping[str, StrategyReturns],
    sharpe_high: float,
    needs_stale_prices: bool,
) -> list[str]:
    """Return the keys of FLAGS that apply to an agent, in order.

    Args:
        agent: The agent's returns.
        baselines: The baselines' returns, by name.
        sharpe_high: The upper confidence bound of the agent's per-bar test Sharpe ratio.
        needs_stale_prices: Whether its edge is significant only with stale prices.
    """
    sharpe = compute_typical_sharpe(agent.test)
    train_sharpe = -np.inf if agent.train is None else compute_typical_sharpe(agent.train)
    is_passive = [
        _compute_correlations(agent.test, baselines[name].test[0]) > MAX_PASSIVE_CORRELATION
        for name in PASSIVE_BASELINES
        if name in baselines
    ]
    applies = {
        "likely-leak": agent.has_look_ahead and agent.provenance != "checked",
        "stale-prices": needs_stale_prices,
        "unverified": agent.provenance == "imported",
        "short-test": agent.test.shape[1] < MIN_TEST_BARS,
        "ruined": agent.is_ruined,
        "flat": agent.test.any(axis=1).mean() < 0.5,
        "buy-and-hold": np.mean(np.any(is_passive, axis=0)) > 0.5,
        "only-before-costs": sharpe <= 0 < compute_typical_sharpe(agent.by_cost[0]),
        "needs-close-fill": agent.fills_at_close
        and sharpe > max(0, 2 * compute_typical_sharpe(agent.executable)),
        "overfitted": train_sharpe > max(0, 2 * sharpe, sharpe_high),
    }
    return [flag for flag in FLAGS if applies[flag]]


def _compute_correlations(returns: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return each seed's correlation with `baseline` from the seed's first non-zero return on.

    It is 0 if that return is not in the first half of the bars.
    """
    correlations = np.zeros(len(returns))
    for seed, row in enumerate(returns):
        if (start := int((row != 0).argmax())) < len(row) / 2:
            products = standardise_returns(row[start:]) * standardise_returns(baseline[start:])
            correlations[seed] = products.mean()
    return correlations
