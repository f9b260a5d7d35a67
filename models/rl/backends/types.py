"""What backends take and return."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from models.rl.kernels.ensemble import combine_orders


class ActionSpace(NamedTuple):
    orders: np.ndarray  # [action]: the order that each discrete action sends
    is_continuous: bool
    averages_orders: bool  # whether an ensemble takes its members' mean order, or their median

    def select_actions(self, outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """`[..., action]` outputs to `[...]` targets or action indices, after adding `noise`."""
        scores = np.tanh(outputs) if self.is_continuous else outputs
        if noise is not None:
            scores = scores + noise
        return scores[..., 0] if self.is_continuous else scores.argmax(-1)

    def to_orders(self, actions: np.ndarray, account_count: int) -> np.ndarray:
        """`[member, ...]` actions to orders. With one account, the members are an ensemble."""
        orders = actions.clip(-1, 1) if self.is_continuous else self.orders[actions]
        return (
            orders if account_count == len(orders) else combine_orders(orders, self.averages_orders)
        )


class RolloutPlan(NamedTuple):
    accounts: np.ndarray  # [member or 1, env]; they are updated in place
    bars: np.ndarray  # [env, sequence, time]; an environment idles where they are below 0
    noise: np.ndarray | None = None  # [member, env, sequence, time, action], to explore
    resets: np.ndarray | None = None  # [env, sequence]: where a new account opens
    records_accounts: bool = False


class Rollout(NamedTuple):
    """Each is `[member, env, sequence, time, ...]`."""

    account_states: np.ndarray  # the observed fields before each step, and after the last
    actions: np.ndarray
    steps: np.ndarray  # the ledger's
    accounts: np.ndarray | None = None  # whole, before each step, if the plan records them


class Transitions(NamedTuple):
    """Replayed sequences. `tried` has one action, or with `all_actions` each of them."""

    history: Tensor  # [member, sample, window + time, feature]
    account_states: Tensor  # [member, sample, time + 1, field]
    next_account_states: Tensor  # [member, sample, time, tried, field]
    actions: np.ndarray  # [member, sample * time, tried]
    rewards: np.ndarray  # [member, sample * time, tried]
    loss_weights: np.ndarray  # [member, sample * time]


class TdRule(NamedTuple):
    batch_size: int  # sequences in one update
    is_double: bool
    gamma: float
    is_huber: bool


def to_rows(x: Tensor) -> np.ndarray:
    """`[member, ..., unit]` as a contiguous `[member, row, unit]` array."""
    return np.ascontiguousarray(x.detach().cpu().numpy()).reshape(len(x), -1, x.shape[-1])


def expand_next_bars(encoded: Tensor, next_account_states: Tensor) -> Tensor:
    """Each step's next encoded bar, repeated for each action that was tried."""
    return encoded[:, :, 1:, None].expand(*next_account_states.shape[:-1], -1)
