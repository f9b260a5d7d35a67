"""A population's network together with the market that it observes and trades."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from models.rl.backends.torch_backend import TorchBackend
from models.rl.backends.types import ActionSpace, Rollout, RolloutPlan
from models.rl.observations import Observations, Scaler
from models.simulation.market import Market


@contextmanager
def use_one_thread() -> Iterator[None]:
    """On products this small, more threads only wait for each other."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class Policy:
    def __init__(
        self, market: Market, backend: TorchBackend, scaler: Scaler, orders: np.ndarray
    ) -> None:
        """`orders[action]` is the order that each discrete action sends."""
        self.market, self.backend, self.network = market, backend, backend.network
        self.config = config = self.network.config
        self.observations = Observations(market, config, scaler, self.network.device)
        only_targets = market.account.holds_targets and not np.isnan(orders).any()
        self.action_space = ActionSpace(
            orders, config.continuous, config.continuous or only_targets
        )

    @torch.inference_mode()
    def roll_out(self, plan: RolloutPlan) -> Rollout:
        """Trades the plan's bars. Given one row of accounts, the members act as an ensemble."""
        first_bars = plan.bars[None, :, :, 0].reshape(1, -1)
        history = self.observations.get_history(first_bars, plan.bars.shape[-1])
        return self.backend.roll_out(self.market.ledger, self.action_space, history, plan)
