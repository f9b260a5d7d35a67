"""Registers each algorithm, with the settings that only it has and its built-in agents."""

from collections.abc import Set
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from models.rl.config.base import AgentConfig, Fraction, HeadSpec, StepCount
from models.rl.config.registry import NETWORKS, register_algorithm
from models.simulation.account import AccountConfig
from models.simulation.rewards import Reward

_DUELING_DOUBLE = {"double": True, "dueling": True}
_SPARSE = {"shortest_pass": 8192, "weight_decay": 0.002, "sparsity": 0.2}


class RolloutConfig(AgentConfig):
    """For algorithms that alternate between collecting a rollout and learning from it."""

    lanes: int = Field(64, ge=1, le=4096)
    """Parallel environments for each seed, which start at different points of the history."""
    learn_every: StepCount | Literal["pass"] = 256
    """Steps in a rollout, over all environments; `pass` is a whole epoch."""
    gamma: Fraction = 0.5
    """Discount factor per bar."""


class MinibatchConfig(AgentConfig):
    batch: StepCount = 128
    """Minibatch size, in bars."""


@register_algorithm(
    "dqn",
    "models.rl.algorithms.dqn:Dqn",
    {
        "dqn": {},
        "double-dqn": {"double": True},
        "dueling-double-dqn": _DUELING_DOUBLE,
        "dueling-double-dqn-per": _DUELING_DOUBLE | {"replay": "proportional"},
        "all-action-dqn": _SPARSE | {"all_actions": True, "patience": 4},
    },
)
class DqnConfig(RolloutConfig, MinibatchConfig):
    fixed_settings = frozenset({"continuous"})

    double: bool = False
    """Double DQN: the online network selects the next action, and the target network values it."""
    dueling: bool = False
    """Dueling head: `Q = V + A - mean(A)`."""
    dueling_hidden: NonNegativeInt = 0
    """Units in a hidden layer of each dueling stream; 0 for none."""
    all_actions: bool = False
    """Learn from every action on each bar, not only the one that was taken."""
    loss: Literal["huber", "squared"] = "squared"
    """Loss on the TD error."""
    memory: StepCount | Literal["pass"] = 32_768
    """Capacity of the replay buffer, in steps."""
    replay: Literal["uniform", "sweep", "sliced", "proportional"] = "uniform"
    """Replay sampling: `sweep` is without replacement, `sliced` is stratified by TD error, and
    `proportional` is prioritised replay."""
    replay_bars: StepCount | Literal["memory"] | None = None
    """Steps replayed after each rollout. By default the rollout's size; for `sweep`, the buffer."""
    priority_exponent: Fraction = 0.6
    """Prioritised replay's alpha: the priority is the absolute TD error to this power."""
    importance_exponent: Fraction = 0.4
    """Prioritised replay's initial beta. It rises to 1 by the last epoch."""
    learn_after: NonNegativeInt = 0
    """Steps collected before updates start and epsilon begins to decay."""
    target_every: StepCount | Literal["pass"] = 2048
    """Steps between updates of the target network."""
    epsilon_start: Fraction = 1
    """Initial probability of a random action."""
    epsilon_end: Fraction = 0.3
    """Minimum probability of a random action."""
    epsilon_decay: NonNegativeFloat = 5e-5
    """Linear decay of epsilon per step; or, by `pass`, the k of `end + start / (1 + k * epoch)`."""
    epsilon_by: Literal["bar", "pass"] = "bar"
    """Whether epsilon decays by step or by epoch."""

    @property
    def head(self) -> HeadSpec:
        return HeadSpec(self.dueling, self.dueling, self.dueling_hidden * self.dueling)

    def find_incompatibility(self, account: AccountConfig, reward: Reward) -> str | None:
        if self.all_actions and not account.holds_targets:
            return (
                f"learns from every target at once, but a '{account.kind}' account trades lots. "
                "Use 'double-dqn', or set account.kind = 'volatility'."
            )
        return super().find_incompatibility(account, reward)


@register_algorithm(
    "pg",
    "models.rl.algorithms.policy_gradient:Reinforce",
    {"pg": {"learn_every": 128, "lanes": 16}},
)
class PolicyGradientConfig(RolloutConfig):
    entropy: NonNegativeFloat = 0.01
    """Coefficient of the entropy bonus."""

    @property
    def head(self) -> HeadSpec:
        return HeadSpec(has_log_std=self.continuous)


@register_algorithm(
    "a2c",
    "models.rl.algorithms.policy_gradient:A2c",
    {"a2c": {"learn_every": 128}, "a2c-continuous": {"continuous": True, "learn_every": 128}},
)
class ActorCriticConfig(PolicyGradientConfig):
    value_weight: NonNegativeFloat = 0.5
    """Coefficient of the value loss."""

    @property
    def head(self) -> HeadSpec:
        return super().head._replace(has_value=True)


@register_algorithm(
    "ppo", "models.rl.algorithms.ppo:Ppo", {"ppo": _SPARSE | {"learn_every": 1024, "batch": 256}}
)
class PpoConfig(ActorCriticConfig, MinibatchConfig):
    epochs: int = Field(4, ge=1, le=100)
    """Optimisation epochs over each rollout."""
    clip: Fraction = 0.2
    """PPO clip range."""
    gae_lambda: Fraction = 0.8
    """GAE's lambda: 0 is the one-step advantage, and 1 the Monte Carlo one."""


@register_algorithm(
    "sharpe",
    "models.rl.algorithms.sharpe:build_algorithm",
    {
        "sharpe": {"stretch": 32, "batch": 1024, "passes": 20, "shortest_pass": 16_384}
        | {"learning_rate": 0.02, "weight_decay": 0.002, "sparsity": 0.25}
    },
)
class SharpeConfig(MinibatchConfig):
    """It chooses a whole sequence of targets at once, and is trained on their net returns."""

    fixed_settings = frozenset({"sees", "continuous", "reward", "reward_settings", "scale_rewards"})
    allocates_portfolios = True

    sees: list[Literal["position", "unrealised", "gain"]] = Field([])
    continuous: bool = True
    tilt: float = Field(3, gt=0, le=20)
    """In a portfolio, `weight ∝ exp(tilt * tanh(score)) / volatility`."""

    @model_validator(mode="after")
    def _require_a_sequence(self) -> Self:
        if self.stretch < 2:
            raise ValueError("sharpe needs a stretch of 2 or more; set it in [agent.sharpe]")
        return self


def choose_default_agent(account: AccountConfig, given_settings: Set[str]) -> str:
    """`sharpe`, unless the account or `given_settings` need what only a DQN has."""
    of_networks = {key for network in NETWORKS.values() for key in network.model_fields}
    supported = (SharpeConfig.list_settings() | of_networks) - {"algorithm"}
    suits = account.holds_targets and not account.actions and given_settings <= supported
    return "sharpe" if suits or account.kind == "portfolio" else "double-dqn"
