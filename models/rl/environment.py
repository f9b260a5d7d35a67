"""One instrument as a Gymnasium environment, with the agents' ledger, observations and rewards."""

from typing import Any

import gymnasium
import numpy as np

from models.rl.config import AgentConfig
from models.rl.observations import Observations
from models.simulation.market import Market
from models.simulation.records import OBSERVED
from models.simulation.rewards import RewardCalculator

_MAX_FLOAT = np.finfo(np.float32).max


class MarketEnv(gymnasium.Env):
    """An episode trades `span` from a new account. Its end is a time limit, so it truncates."""

    def __init__(
        self,
        market: Market,
        span: range,
        config: AgentConfig,
        observations: Observations,
        compute_rewards: RewardCalculator,
    ) -> None:
        self.market, self.span = market, span
        self.observations, self.compute_rewards = observations, compute_rewards
        self.orders = None if config.continuous else market.orders
        self.observed_fields = [OBSERVED.index(name) for name in config.sees]
        size = config.window * observations.feature_count + len(config.sees)
        self.observation_space = gymnasium.spaces.Box(-_MAX_FLOAT, _MAX_FLOAT, (size,))
        self.action_space = (
            gymnasium.spaces.Box(-1, 1, (1,))
            if self.orders is None
            else gymnasium.spaces.Discrete(len(self.orders))
        )
        self.reset()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.bar, self.account = self.span.start, self.market.ledger.open_accounts(1, 1)
        return self._get_observation(), self._get_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if self.bar >= self.span.stop:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset().")
        order = np.clip(action, -1, 1) if self.orders is None else self.orders[int(action)]
        bars, ledger = np.array([[self.bar]]), self.market.ledger
        steps = ledger.trade(self.account, bars, np.reshape(order, (1, 1, 1)))
        self.bar += 1
        info = {name: steps[name].item() for name in ("net_return", "equity", "shares", "fee")}
        terminated = ledger.stops_at_ruin and info["equity"] <= 0
        reward, truncated = self.compute_rewards(steps, bars).item(), self.bar == self.span.stop
        return self._get_observation(), reward, terminated, truncated, self._get_info() | info

    def _get_observation(self) -> np.ndarray:
        window = self.observations.get_history(np.array([self.bar]), 1).numpy().ravel()
        return np.concatenate([window, self.account["observed"][0, 0, self.observed_fields]])

    def _get_info(self) -> dict[str, Any]:
        return dict(self.market.frame.select("symbol", "ts", "date").row(self.bar, named=True))
