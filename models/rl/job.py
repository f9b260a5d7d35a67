"""One unit of training and its result. Both are pickled between processes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

from models.rl.config import AgentConfig
from models.simulation.market import Market
from models.simulation.rewards import REWARDS, Reward, RewardCalculator
from models.simulation.splits import Fold, Split

LEARNER_VERSION = 2  # raise it when a change to the code should retrain stored seeds

type Weights = dict[str, np.ndarray]
type BackendName = Literal["fastest", "torch"]


@dataclass(frozen=True)
class TrainingJob:
    market: Market  # ends before the fold's test, so training cannot read later bars
    fold: Fold
    warmup: int
    settings: AgentConfig
    seeds: tuple[int, ...]
    hindsight: Market | None = None  # with the test bars, only to score each epoch for the report
    own_reward: Reward | None = None  # the user's, if `settings.reward` names no built-in one
    device: str = "cpu"
    backend: BackendName = "fastest"

    @property
    def reward(self) -> Reward:
        return self.own_reward or REWARDS[self.settings.reward]

    def build_reward_calculator(self, split: Split = "train") -> RewardCalculator:
        """A calculator that is scaled on the training bars, and reads no bar after `split`."""
        terms = self.market, self.reward, self.settings.reward_settings
        training, calculator = (
            RewardCalculator(*terms, self.fold.get_dates(own)[1]) for own in ("train", split)
        )
        if self.settings.scale_rewards:
            calculator.scale = training.measure_scale(self.decisions("train"))
        return calculator

    def decisions(self, split: Split, market: Market | None = None) -> list[range]:
        """For each instrument with any, the decision bars whose outcome also lies in `split`."""
        market = market or self.market
        dates = self.fold.get_dates(split)
        spans = (market.get_span(own, *dates, self.warmup) for own in market.instruments)
        # A reward runs to the following fill, which with next-open fills is one bar further on.
        horizon = 2 if split == "train" and market.fill == "next-open" else 1
        return [span[:-horizon] for span in spans if len(span) > horizon]


class EpochMetrics(NamedTuple):
    """One seed's metrics after one epoch."""

    loss: float | None
    reward: float
    validation_sharpe: float | None
    test_sharpe: float | None


class TrainedSeed(NamedTuple):
    seed: int
    weights: Weights
    curve: list[EpochMetrics]
    chosen_pass: int  # the epoch of the checkpoint, from 1
    at: datetime | None = None  # when it was stored, in UTC
