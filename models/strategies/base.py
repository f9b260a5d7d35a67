"""The interface between a backtest and a strategy, for baselines and trained agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from models.rl.config import AgentConfig
from models.simulation.ledger import Ledger
from models.simulation.market import Market
from models.strategies.baselines import Baseline

ENSEMBLE_SUFFIX = "-ensemble"  # appended to an agent's name

type FoldSpans = Mapping[int, Sequence[range]]  # by fold number, a span for each instrument
type Orders = list[np.ndarray]


class Strategy(Protocol):
    """A source of orders, with one set of accounts for each seed."""

    @property
    def seeds(self) -> Sequence[int]: ...

    def get_ledger(self, market: Market) -> Ledger:
        """Return the ledger that executes the strategy's orders."""

    def trade(
        self, market: Market, fold: int, spans: Sequence[range], accounts: np.ndarray
    ) -> list[np.ndarray]:
        """Decide and execute orders within one fold.

        Args:
            market: The instruments to trade.
            fold: The fold number, which selects an agent's weights.
            spans: The bar indices of each instrument.
            accounts: `[seed, instrument]` ACCOUNT records, updated in place.

        Returns:
            `[seed, bar]` STEP records for each span.
        """

    def allocate(self, market: Market, spans: Sequence[range], by_fold: FoldSpans) -> Orders:
        """Compute a portfolio's weights over several folds, without executing them.

        Args:
            market: The portfolio's instruments.
            spans: The bar indices of each instrument.
            by_fold: The part of each span that lies in each fold.

        Returns:
            `[seed, bar]` weights for each span.
        """


@dataclass(frozen=True)
class RuleStrategy:
    """A deterministic baseline, whose orders do not depend on the account."""

    baseline: Baseline
    seeds: Sequence[int] = (0,)

    def get_ledger(self, market: Market) -> Ledger:
        return self.baseline.get_ledger(market)

    def trade(
        self, market: Market, fold: int, spans: Sequence[range], accounts: np.ndarray
    ) -> list[np.ndarray]:
        return self.get_ledger(market).replay_all(spans, self.allocate(market, spans, {}), accounts)

    def allocate(self, market: Market, spans: Sequence[range], by_fold: FoldSpans) -> Orders:
        orders = self.baseline.compute_orders(market)
        return [orders[None, span.start : span.stop] for span in spans]


@dataclass(frozen=True)
class AgentStrategy:
    """A trained agent.

    Attributes:
        settings: The agent's configuration.
        seeds: The seed of each account.
        weights: By fold number, each member's tensors. In a fold without any, the agent holds.
    """

    settings: AgentConfig
    seeds: Sequence[int]
    weights: Mapping[int, Sequence[dict[str, np.ndarray]]]

    @property
    def ensemble(self) -> AgentStrategy:
        """The strategy in which all members trade one account, reported as seed 0."""
        return replace(self, seeds=(0,))

    def get_ledger(self, market: Market) -> Ledger:
        return market.ledger

    def trade(
        self, market: Market, fold: int, spans: Sequence[range], accounts: np.ndarray
    ) -> list[np.ndarray]:
        from models.rl.inference import load_policy, run_policy  # torch takes seconds to import

        if fold in self.weights:
            policy = load_policy(market, self.settings, self.weights[fold])
            return run_policy(policy, spans, accounts)
        holds = [np.full((len(accounts), len(span)), np.nan) for span in spans]
        return market.ledger.replay_all(spans, holds, accounts)

    def allocate(self, market: Market, spans: Sequence[range], by_fold: FoldSpans) -> Orders:
        from models.rl.inference import compute_raw_weights, load_policy

        member_count = max(map(len, self.weights.values()), default=len(self.seeds))
        fold_weights = [
            compute_raw_weights(load_policy(market, self.settings, self.weights[fold]), fold_spans)
            if fold in self.weights
            else [np.full((member_count, len(span)), np.nan) for span in fold_spans]
            for fold, fold_spans in by_fold.items()
        ]
        raw_weights = [np.hstack(parts) for parts in zip(*fold_weights, strict=True)]
        weights = market.allocate(spans, raw_weights)
        if member_count == len(self.seeds):
            return weights
        return [by_member.mean(0, keepdims=True) for by_member in weights]
