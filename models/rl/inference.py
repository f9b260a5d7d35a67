"""Runs a policy without exploration over whole spans of bars, to validate or backtest it."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch

from models.rl.backends import create_backend
from models.rl.backends.types import RolloutPlan
from models.rl.config import AgentConfig
from models.rl.job import Weights
from models.rl.networks.network import Network
from models.rl.observations import Scaler
from models.rl.policy import Policy, use_one_thread
from models.simulation.market import Market
from models.simulation.records import view_as_bytes

MAX_ACTIVATIONS = 4_000_000  # in one batch, which bounds memory on a long history


def load_policy(market: Market, config: AgentConfig, members: Sequence[Weights]) -> Policy:
    orders = members[0]["orders"]
    network = Network(config, len(orders), len(members))
    network.population.load_weights(members)
    scaler = Scaler(members[0]["scaler.mean"], members[0]["scaler.std"])
    return Policy(market, create_backend(network), scaler, orders)


@use_one_thread()
def run_policy(policy: Policy, spans: Sequence[range], accounts: np.ndarray) -> list[np.ndarray]:
    """Trades each span in an environment of its own.

    Args:
        policy: The population.
        spans: The decision bars of each instrument.
        accounts: `[member, span]`, or `[1, span]` for an ensemble. They are updated in place.

    Returns:
        For each span, the ledger's `[member or 1, bar]` steps.
    """
    market, length = policy.market, policy.config.stretch
    if market.account.kind == "portfolio":
        weights = market.allocate(spans, compute_raw_weights(policy, spans))
        return market.ledger.replay_all(spans, weights, accounts)
    bars = np.full((len(spans), ceil(max(1, *map(len, spans)) / length), length), -1)
    for own, span in zip(bars, spans, strict=True):
        own.flat[: len(span)] = np.arange(span.start, span.stop)

    batch_size = max(1, _get_batch_size(policy, length) // len(spans))
    steps = market.ledger.allocate_steps(len(accounts), *bars.shape)
    for start in range(0, bars.shape[1], batch_size):
        batch = slice(start, start + batch_size)
        rollout = policy.roll_out(RolloutPlan(accounts, bars[:, batch]))
        view_as_bytes(steps)[:, :, batch] = view_as_bytes(rollout.steps)
    steps = steps.reshape(*accounts.shape, -1)
    return [steps[:, env, : len(span)] for env, span in enumerate(spans)]


@use_one_thread()
@torch.inference_mode()
def compute_raw_weights(policy: Policy, spans: Sequence[range]) -> list[np.ndarray]:
    """Each span's `[member, bar]` portfolio weights, before they are normalised."""
    bars = np.concatenate([np.array(span, int) for span in spans])
    network, batch_size = policy.network, _get_batch_size(policy, 1)
    tilts = np.empty((len(network.early_stopped), len(bars)))
    for start in range(0, len(bars), batch_size):
        batch = slice(start, start + batch_size)
        encoded = network.encode(policy.observations.get_history(bars[None, batch], 1))
        scores = policy.backend.forward(encoded, None)[..., 0, 0].cpu().numpy()
        tilts[:, batch] = np.exp(np.tanh(scores) * dict(policy.config)["tilt"])
    stops = np.cumsum([len(span) for span in spans])
    return np.split(tilts * policy.market.inverse_volatility[bars], stops[:-1], axis=1)


def _get_batch_size(policy: Policy, length: int) -> int:
    """How many sequences of `length` bars fit in `MAX_ACTIVATIONS`."""
    config, network = policy.config, policy.network
    size = (config.window + length) * len(config.features) + length * sum(config.hidden)
    size += config.window * network.encoder.state_size
    return max(1, MAX_ACTIVATIONS // (size * len(network.early_stopped)))
