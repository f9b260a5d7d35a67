"""The leaderboard: whether each agent beats every baseline on test data, beyond chance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models.evaluation import statistics
from models.evaluation.comparison import (
    MIN_TEST_BARS,
    SIGNIFICANCE,
    BootstrapComparison,
    EdgeScores,
)
from models.evaluation.flags import list_flags
from models.evaluation.returns import StrategyReturns
from models.evaluation.statistics import compute_typical_sharpe

EVALUATION_VERSION = 1  # increment when a change to metrics or verdicts makes stored ones stale


class Evaluation:
    """An experiment's bootstraps, from which a leaderboard follows for any number of trials.

    Each test runs on the returns as backtested and on those without stale prices, and the weaker
    result counts.

    Args:
        agents: The returns of the strategies that get a verdict, by name.
        baselines: The returns of those that they must beat, by name. Cash is implied.
        bars_a_year: The annualisation factor.
        looks: How many times the configuration has been evaluated on a growing test split.
    """

    def __init__(
        self,
        agents: Mapping[str, StrategyReturns],
        baselines: Mapping[str, StrategyReturns],
        bars_a_year: float,
        looks: int = 1,
    ) -> None:
        self.agents, self.baselines, self.strategies = agents, baselines, {**agents, **baselines}
        self.sharpe_scale, self.looks = bars_a_year**0.5, looks
        test = {name: returns.test for name, returns in self.strategies.items()}
        executable = {name: returns.executable for name, returns in self.strategies.items()}
        self.test = self.executable = BootstrapComparison(test, [*agents], looks)
        if agents and not all(np.allclose(test[n], executable[n], atol=1e-12) for n in test):
            self.executable = BootstrapComparison(executable, [*agents], looks)
        self.best_baseline = max(self.test.baselines, key=self.test.sharpes.__getitem__)

    def build_leaderboard(
        self, trials: int, configurations: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Return a row of the `leaderboard` table for each agent, then for each baseline.

        Args:
            trials: The number of configurations that have been tried on this test data.
            configurations: The names of the strategies here that count among the `trials`.
        """
        comparisons = self.test, self.executable
        as_tested, executable = (comparison.score_edges(trials) for comparison in comparisons)
        underperformance = [comparison.test_underperformance() for comparison in comparisons]
        overfit_probability = self._estimate_overfitting(configurations, trials)
        common = {"trials": trials, "looks": self.looks, "overfit_probability": overfit_probability}
        rows = {name: self._describe_strategy(name) for name in self.strategies}
        for agent in self.agents:
            p_worse = max(p_values[agent] for p_values in underperformance)
            verdict = self._decide_verdict(agent, as_tested[agent], executable[agent], p_worse)
            rows[agent] |= common | verdict
        return list(rows.values())

    def _describe_strategy(self, name: str) -> dict[str, Any]:
        """Return the columns that agents and baselines both have."""
        returns = self.strategies[name]
        row = {"strategy": name, "is_baseline": name in self.baselines, "seeds": len(returns.test)}
        row |= {"flags": "ruined" * returns.is_ruined, "best_baseline": self.best_baseline}
        if not returns.test.any():
            return row
        low, high = self.test.get_interval(name) * self.sharpe_scale
        return row | {
            "sharpe": self.test.sharpes[name] * self.sharpe_scale,
            "sharpe_low": low,
            "sharpe_high": high,
            "delayed_sharpe": compute_typical_sharpe(returns.delayed) * self.sharpe_scale,
            "executable_sharpe": compute_typical_sharpe(returns.executable) * self.sharpe_scale,
            "break_even_bp": _compute_break_even_cost(returns.by_cost),
        }

    def _decide_verdict(
        self, agent: str, as_tested: EdgeScores, executable: EdgeScores, p_worse: float
    ) -> dict[str, Any]:
        """Return the columns that only agents have."""
        p_values, *confidences = zip(as_tested, executable, strict=True)
        weakest = EdgeScores(max(p_values), *map(min, confidences))
        flags = list_flags(
            self.strategies[agent],
            self.baselines,
            sharpe_high=self.test.get_interval(agent)[1],
            needs_stale_prices=as_tested.is_significant and not executable.is_significant,
        )
        verdict = "worse" if p_worse <= SIGNIFICANCE else "unproven"
        if weakest.is_significant and "likely-leak" not in flags:
            verdict = "edge"
        columns = {"verdict": verdict, "flags": ", ".join(flags), "p_worse": p_worse}
        return columns | weakest._asdict()

    def _estimate_overfitting(self, configurations: Sequence[str], trials: int) -> float | None:
        """Return the probability of backtest overfitting, which needs every trial's returns."""
        if not 2 <= trials <= len(configurations) or self.test.bar_count < MIN_TEST_BARS:
            return None
        by_seed = (statistics.compute_half_sharpes(self.strategies[n].test) for n in configurations)
        scores = [statistics.compute_interquartile_mean(sharpes.T) for sharpes in by_seed]
        return statistics.compute_overfit_probability(np.array(scores))


def _compute_break_even_cost(by_cost: Mapping[int, np.ndarray]) -> float | None:
    """Interpolate the cost at which the Sharpe ratio is 0, or None if it is outside the sweep."""
    costs = list(by_cost)
    sharpes = np.array([compute_typical_sharpe(returns) for returns in by_cost.values()])
    if not (index := int((sharpes <= 0).argmax())):
        return None
    return float(np.interp(0, sharpes[[index, index - 1]], [costs[index], costs[index - 1]]))
