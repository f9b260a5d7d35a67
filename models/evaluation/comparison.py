"""Tests of agents' Sharpe ratios against the baselines', corrected for multiple comparisons."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.evaluation import statistics

SIGNIFICANCE = 0.05
MIN_TEST_BARS = 60  # a block bootstrap of fewer returns is unreliable


class EdgeScores(NamedTuple):
    """An agent's evidence for an edge. The fields are leaderboard columns.

    Attributes:
        p_value: The corrected p-value of its least significant difference from a baseline.
        deflated_sharpe: The probability that its Sharpe ratio exceeds the expected maximum of
            that many trials without skill.
        deflated_lead: The same for its smallest standardised difference from a baseline.
    """

    p_value: float
    deflated_sharpe: float
    deflated_lead: float

    @property
    def is_significant(self) -> bool:
        confidence = min(self.deflated_sharpe, self.deflated_lead)
        return self.p_value <= SIGNIFICANCE and confidence >= 1 - SIGNIFICANCE


class BootstrapComparison:
    """A joint bootstrap of the per-bar Sharpe ratios of agents and baselines, including cash.

    Args:
        returns: Each strategy's `[seed, bar]` returns, on the same bars.
        agents: The keys of `returns` to test. The others are baselines.
        looks: How many times the configuration has been evaluated on a growing test split.
    """

    def __init__(
        self, returns: Mapping[str, np.ndarray], agents: Sequence[str], looks: int
    ) -> None:
        self.returns, self.agents = returns, agents
        self.baselines = ["cash", *(name for name in returns if name not in agents)]
        self.bar_count = next(iter(returns.values())).shape[1]
        self.penalty = statistics.compute_look_penalty(looks)
        # With this many replicates, the smallest corrected p-value is SIGNIFICANCE / 2.
        required = math.ceil(4 / SIGNIFICANCE * len(agents) * len(self.baselines) * self.penalty)
        count = min(max(required, statistics.MIN_REPLICATES), statistics.MAX_REPLICATES)
        replicates = statistics.bootstrap_sharpes(list(returns.values()), count)
        self.replicates = {"cash": np.zeros(count)} | dict(zip(returns, replicates, strict=True))
        self.sharpes = {"cash": 0.0} | {
            name: statistics.compute_typical_sharpe(values) for name, values in returns.items()
        }

    def score_edges(self, trials: int) -> dict[str, EdgeScores]:
        """Score each agent. It must beat every baseline, so its largest p-value counts."""
        p_values = [
            max(self._test_difference(agent, baseline) for baseline in self.baselines)
            for agent in self.agents
        ]
        return {
            agent: EdgeScores(p_value, *self._deflate_scores(agent, trials))
            for agent, p_value in self._correct_p_values(p_values).items()
        }

    def test_underperformance(self) -> dict[str, float]:
        """Return each agent's corrected p-value for being worse than a baseline.

        Any one baseline is enough, so a Bonferroni correction covers them. The test is two-sided,
        because underperformance is not the hypothesis that an experiment sets out to test.
        """
        p_values = [
            min(self._test_difference(baseline, agent) for baseline in self.baselines)
            for agent in self.agents
        ]
        return self._correct_p_values([2 * p_value * len(self.baselines) for p_value in p_values])

    def get_interval(self, name: str) -> np.ndarray:
        """Return the bounds of the percentile confidence interval of a per-bar Sharpe ratio."""
        return np.quantile(self.replicates[name], [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2])

    def _correct_p_values(self, p_values: Sequence[float]) -> dict[str, float]:
        corrected = statistics.apply_holm_correction(np.array(p_values) * self.penalty)
        return dict(zip(self.agents, corrected.tolist(), strict=True))

    def _get_sharpe_difference(self, first: str, second: str) -> tuple[float, np.ndarray]:
        """Return the observed difference and its bootstrap replicates."""
        difference = self.sharpes[first] - self.sharpes[second]
        return difference, self.replicates[first] - self.replicates[second]

    def _test_difference(self, first: str, second: str) -> float:
        if self.bar_count < MIN_TEST_BARS:
            return 1
        return statistics.compute_p_value(*self._get_sharpe_difference(first, second))

    def _deflate_scores(self, agent: str, trials: int) -> tuple[float, float]:
        skew, kurtosis = statistics.compute_skew_and_kurtosis(self.returns[agent])
        # Trials without skill have Sharpe ratios of variance 1 / bar_count.
        deflated_sharpe = statistics.compute_deflated_sharpe(
            self.sharpes[agent], max(self.bar_count, 2), skew, kurtosis, trials, 1 / self.bar_count
        )
        # In a rising market any long agent passes that test, so the difference is deflated too.
        differences = (self._get_sharpe_difference(agent, name) for name in self.baselines)
        z_score = min(value / max(replicates.std(), 1e-12) for value, replicates in differences)
        threshold = statistics.compute_expected_max_normal(trials)
        return deflated_sharpe, float(statistics.NORMAL.cdf(z_score - threshold))
