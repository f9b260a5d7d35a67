"""The settings that every network and every algorithm has."""

from itertools import pairwise
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from models.config import BaseConfig
from models.simulation.account import AccountConfig
from models.simulation.rewards import Reward, RewardSettings

MAX_WEIGHTS = 5_000_000

Fraction = Annotated[float, Field(ge=0, le=1)]
StepCount = Annotated[int, Field(ge=1, le=1_000_000)]


class HeadSpec(NamedTuple):
    """What an algorithm needs from a network besides one output for each action."""

    has_value: bool = False  # one more output, for a state's value
    is_dueling: bool = False  # the value and the advantages combine into Q-values
    dueling_units: int = 0  # of a hidden layer in each dueling stream
    has_log_std: bool = False  # of a Gaussian policy


class NetworkConfig(BaseConfig):
    encoder_path: ClassVar[str]  # `module:class` of its `Encoder`
    population_size: ClassVar[int] = 16  # the most seeds to train in one job

    network: str = "mlp"
    """The encoder of the observation window: `mlp` or `lstm`."""
    hidden: list[Annotated[int, Field(ge=1, le=2048)]] = Field([32, 32], min_length=1, max_length=8)
    """Units in each hidden layer."""
    leak: Fraction = 0
    """Negative slope of the LeakyReLU activation; 0 is ReLU."""
    dropout: float = Field(0, ge=0, lt=1)
    """Dropout probability of hidden units."""


class AgentConfig(NetworkConfig):
    """`build_agent_config` combines one algorithm's subclass with one network's."""

    algorithm_path: ClassVar[str]  # `module:class` of its `BaseAlgorithm`
    fixed_settings: ClassVar[frozenset[str]] = frozenset()  # fields that users cannot set for it
    allocates_portfolios: ClassVar[bool] = False

    algorithm: str = "dqn"
    """`dqn`, `pg`, `a2c`, `ppo` or `sharpe`. The agent's name sets it."""
    features: list[str] = Field(["momentum"], min_length=1)
    """The features in an observation, by name or by set."""
    window: int = Field(1, ge=1, le=1000)
    """Number of consecutive bars whose features are in an observation."""
    sees: list[Literal["position", "unrealised", "gain"]] = Field(["position"])
    """Account state in an observation: the position, its unrealised profit, its return on cost."""
    scale_inputs: bool = True
    """Standardise features on the training bars, and clip them at 5 standard deviations."""
    continuous: bool = False
    """Use a continuous action, a target from -1 to 1, in place of the account's `actions`."""
    reward: str = "return"
    """The name of the reward function."""
    reward_settings: RewardSettings = RewardSettings()
    """Parameters of the reward functions that have any."""
    scale_rewards: bool = True
    """Divide rewards by their root mean square under random actions on the training bars."""
    stretch: int = Field(1, ge=1, le=1000)
    """Sequence length: the consecutive bars in one training sample."""
    passes: int = Field(12, ge=1, le=10_000)
    """Number of epochs over the training bars. Each ends with a validation."""
    shortest_pass: NonNegativeInt = 4096
    """Minimum steps in an epoch. A shorter history is repeated."""
    patience: PositiveInt | None = None
    """Early stopping: a seed stops after this many epochs without a better validation score."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's learning rate."""
    weight_decay: NonNegativeFloat = 0.01
    """Coefficient of the L2 penalty."""
    sparsity: NonNegativeFloat = 0
    """Coefficient of the group lasso on each input's weights, which prunes unused inputs."""

    @classmethod
    def list_settings(cls) -> set[str]:
        """The keys that users can set."""
        return set(cls.model_fields) - cls.fixed_settings

    @property
    def head(self) -> HeadSpec:
        return HeadSpec()

    def find_incompatibility(self, account: AccountConfig, reward: Reward) -> str | None:
        """Why the agent cannot trade `account` under `reward`, as the end of a sentence."""
        kind = account.kind
        if kind == "portfolio" and not self.allocates_portfolios:
            return "trades each instrument alone, so it cannot allocate a portfolio. Use 'sharpe'."
        if self.continuous and not account.holds_targets:
            return (
                f"chooses any target from -1 to 1, but a '{kind}' account trades whole lots. "
                "Use a discrete agent, or set account.kind = 'volatility'."
            )
        if reward.orders == "lots" and account.holds_targets:
            return (
                f"has the reward '{self.reward}', which scores orders in lots, but a '{kind}' "
                "account holds targets. Set account.kind = 'cash', or choose another reward."
            )
        if reward.orders == "targets" and not account.holds_targets:
            return (
                f"has the reward '{self.reward}', which scores targets, but a '{kind}' account "
                "trades lots. Set account.kind = 'equity', or choose another reward."
            )
        return None

    @model_validator(mode="after")
    def _check_weight_count(self) -> Self:
        widths = [self.window * len(self.features), *self.hidden]
        if (count := sum(a * b for a, b in pairwise(widths))) > MAX_WEIGHTS:
            raise ValueError(f"hidden gives {count:,} weights, and the limit is {MAX_WEIGHTS:,}")
        return self
