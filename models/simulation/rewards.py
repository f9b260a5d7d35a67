"""Reward functions. They affect only training; backtests never use them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from models.config import BaseConfig
from models.errors import ExperimentError
from models.simulation.market import Market
from models.simulation.records import Status


class RewardSettings(BaseConfig):
    """Parameters of the built-in reward functions."""

    sigma_target: PositiveFloat = 5
    """`scaled-move`: the position is `target * sigma_target / sigma`; `sigma` is a feature."""
    cost: NonNegativeFloat = 0.000015
    """`scaled-move`: the transaction cost in the reward, as a fraction of the value traded."""
    trend_bars: PositiveInt = 100
    """`trend`, `rsi-shaped`: the lookback n of the trend factor `price[t] / price[t + 1 - n]`."""
    overbought: float = 70
    """`rsi-shaped`: the RSI(14) above which selling is the favoured side."""
    oversold: float = 30
    """`rsi-shaped`: the RSI(14) below which buying is the favoured side."""
    bonus: float = 1.1
    """`rsi-shaped`: the reward multiplier for an order on the favoured side."""
    bonus_per_percent: float = 0.1
    """`rsi-shaped`: added to `bonus` for each 1% that the next bar moves in the order's favour."""
    penalty: float = 0.9
    """`rsi-shaped`: the reward multiplier for any other action while a side is favoured."""


@dataclass(frozen=True)
class RewardContext:
    """The argument of a reward function.

    Attributes:
        steps: STEP records of any shape. The function returns an array of the same shape.
        feature: `feature(name, ahead)` returns a feature `ahead` bars after each step's decision,
            in an array that broadcasts to the shape of `steps`.
        capital: The account's starting capital.
        settings: Parameters of the built-in rewards.
    """

    steps: np.ndarray
    feature: Callable[[str, int], np.ndarray]
    capital: float
    settings: RewardSettings


@dataclass(frozen=True)
class Reward:
    """A reward function, the features that it reads, and the kind of order that it requires."""

    function: Callable[[RewardContext], np.ndarray]
    features: tuple[str, ...] = ()
    orders: Literal["targets", "lots", "any"] = "any"

    @property
    def name(self) -> str:
        """The key in REWARDS, or else the function's name."""
        keys = (key for key, reward in REWARDS.items() if reward == self)
        return next(keys, getattr(self.function, "__name__", str(self.function)))


class RewardCalculator:
    """Evaluates a reward in one market, and divides it by the attribute `scale`.

    Feature lookups are clamped to each instrument's bars before the date `end`, so that a reward
    cannot read a later split.
    """

    def __init__(
        self, market: Market, reward: Reward, settings: RewardSettings, end: date = date.max
    ) -> None:
        self.market, self.reward, self.settings, self.scale = market, reward, settings, 1.0
        self._features = {name: market.frame[name].to_numpy() for name in reward.features}
        instruments = market.instruments
        bounds = [(i.bars.start, market.get_span(i, date.min, end).stop - 1) for i in instruments]
        self._first, self._last = np.repeat(bounds, [len(i.bars) for i in instruments], 0).T

    def __call__(self, steps: np.ndarray, bars: np.ndarray) -> np.ndarray:
        """Compute the scaled rewards.

        Args:
            steps: STEP records of any shape.
            bars: The bar index of each decision, broadcastable to the shape of `steps`.

        Returns:
            Rewards shaped like `steps`.

        Raises:
            ExperimentError: If a reward is not finite, or reads an undeclared feature.
        """

        def get_feature(name: str, ahead: int = 0) -> np.ndarray:
            if name not in self._features:
                raise ExperimentError(f"The reward reads '{name}': add that to its `features`.")
            return self._features[name][np.clip(bars + ahead, self._first[bars], self._last[bars])]

        context = RewardContext(steps, get_feature, self.market.ledger.capital, self.settings)
        rewards = self.reward.function(context)
        if not (finite := np.isfinite(rewards)).all():
            bar = int(np.broadcast_to(bars, finite.shape)[~finite].min())
            symbol, day = self.market.frame.select("symbol", "date").row(bar)
            raise ExperimentError(
                f"The reward {self.reward.name} is {rewards[~finite][0]} for {symbol} on {day}. "
                "It must be finite: guard its divisions, and raise warmup if it reads a feature "
                "that is still null."
            )
        return rewards / self.scale

    def measure_scale(self, spans: Sequence[range]) -> float:
        """Return the root mean square reward of uniformly random actions on `spans`."""
        rng, ledger, orders = np.random.default_rng(0), self.market.ledger, self.market.orders
        rewards = [
            self(ledger.replay(span, rng.choice(orders, (1, len(span)))), np.array(span))
            for span in spans
        ]
        return float(np.sqrt(np.square(np.concatenate(rewards, axis=1)).mean())) or 1.0


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the result is not finite."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(numerator / denominator, nan=0, posinf=0, neginf=0)


def _compute_profit(context: RewardContext) -> np.ndarray:
    """Measure from this fill to the next, which is the price move that the action is exposed to."""
    return context.steps["earned"] / context.capital


def _compute_net_return(context: RewardContext) -> np.ndarray:
    return _divide_or_zero(context.steps["earned"], np.abs(context.steps["stake"]))


def _compute_trade_sign(context: RewardContext) -> np.ndarray:
    steps = context.steps
    tolerance = 1e-12 * np.abs(steps["sold_cost"])
    return np.sign(steps["realised"]) * (np.abs(steps["realised"]) > tolerance)


def _compute_strict_trade_sign(context: RewardContext) -> np.ndarray:
    return _compute_trade_sign(context) - (context.steps["status"] == Status.NOTHING_TO_SELL)


def _compute_return_since_start(context: RewardContext) -> np.ndarray:
    return context.steps["marked"] / context.capital - 1


def _compute_return_since_last_fill(context: RewardContext) -> np.ndarray:
    steps = context.steps
    return _divide_or_zero(
        steps["marked"] - steps["previous_marked"], np.abs(steps["previous_marked"])
    )


def _compute_return_on_cost(context: RewardContext) -> np.ndarray:
    return _divide_or_zero(context.steps["realised"], np.abs(context.steps["sold_cost"]))


def _compute_scaled_move(context: RewardContext) -> np.ndarray:
    steps, feature, settings = context.steps, context.feature, context.settings
    units = _divide_or_zero(steps["target"] * settings.sigma_target, feature("sigma", 0))
    previous_units = _divide_or_zero(
        steps["previous_target"] * settings.sigma_target, feature("sigma", -1)
    )
    price = feature("price", 0)
    cost = settings.cost * np.abs(price * (units - previous_units))
    return units * (feature("price", 1) - price) - cost


def _compute_next_return(context: RewardContext) -> np.ndarray:
    return context.feature("price", 1) / context.feature("price", 0) - 1


def _get_requested_lots(context: RewardContext) -> np.ndarray:
    return np.nan_to_num(context.steps["order"], nan=0, posinf=1, neginf=-1)


def _compute_trend_reward(context: RewardContext) -> np.ndarray:
    trend = context.feature("price", 0) / context.feature("price", 1 - context.settings.trend_bars)
    return (1 + _get_requested_lots(context) * _compute_next_return(context)) * trend


def _compute_rsi_shaped_reward(context: RewardContext) -> np.ndarray:
    settings, rsi = context.settings, context.feature("rsi_14", 0)
    favoured = (rsi < settings.oversold).astype(float) - (rsi > settings.overbought)
    percent = np.maximum(0, favoured * 100 * _compute_next_return(context))
    bonus = settings.bonus + settings.bonus_per_percent * percent
    multiplier = np.where(favoured * _get_requested_lots(context) > 0, bonus, settings.penalty)
    return _compute_trend_reward(context) * np.where(favoured == 0, 1, multiplier)


REWARDS = {
    "profit": Reward(_compute_profit),
    "return": Reward(_compute_net_return),
    "trade-sign": Reward(_compute_trade_sign),
    "strict-trade-sign": Reward(_compute_strict_trade_sign, orders="lots"),
    "since-start": Reward(_compute_return_since_start),
    "since-yesterday": Reward(_compute_return_since_last_fill),
    "average-cost": Reward(_compute_return_on_cost),
    "scaled-move": Reward(_compute_scaled_move, ("price", "sigma"), orders="targets"),
    "trend": Reward(_compute_trend_reward, ("price",), orders="lots"),
    "rsi-shaped": Reward(_compute_rsi_shaped_reward, ("price", "rsi_14"), orders="lots"),
}
