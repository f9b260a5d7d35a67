"""The schema of an experiment file."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import Field, NonNegativeInt, StringConstraints, field_validator, model_validator

from features.compute import expand_feature_sets
from features.registry import FEATURE_SETS, INDICATORS
from features.validation.expressions import is_transparent
from models.config import BaseConfig
from models.errors import ExperimentError
from models.evaluation.returns import Provenance
from models.rl.config import AGENTS, AgentConfig, build_agent_config, get_settings_model
from models.rl.config.algorithms import choose_default_agent
from models.simulation.account import AccountConfig, Fees, Fill
from models.simulation.rewards import REWARDS, Reward
from models.simulation.splits import SplitConfig
from models.strategies.base import ENSEMBLE_SUFFIX
from models.strategies.baselines import BASELINES, DEFAULT_BASELINES, PORTFOLIO_BASELINES, Baseline
from pipelines.experiments.fingerprints import FORMAT_1_DEFAULTS, to_canonical
from pipelines.experiments.plugins import CodePlugin, DataFileConfig, TalibPlugin
from warehouse.schema import TABLES

MAX_SYMBOLS = 10_000
MAX_SEEDS = 1000
MAX_OWN_STRATEGIES = 500
_BAR_COLUMNS = [
    *(column.name for column in TABLES["bars"].columns),
    *("market", "asset_class", "special_treatment", "first_price"),
]

Symbol = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=1)]
AgentName = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]{0,63}$")]
Seeds = Annotated[list[NonNegativeInt], Field(min_length=1, max_length=MAX_SEEDS)]


class Range(BaseConfig):
    low: int | float
    high: int | float
    log: bool = False

    def whole(self, key: str) -> bool:
        """Whether a search draws integers for the setting `key`."""
        return (
            type(self.low) is type(self.high) is int
            and get_settings_model().model_fields[key].annotation is not float
        )

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not be above high, and must be above 0 on a log scale")
        return self


class Search(BaseConfig):
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = Field(min_length=1)
    """For each learner setting to vary, a list of choices or `{ low, high, log }`."""
    trials: int = Field(20, ge=1, le=1000)
    """Settings to try for each agent."""
    seeds: int = Field(3, ge=1, le=100)
    """Seeds trained in each trial."""

    def extremes(self) -> list[dict[str, Any]]:
        """Each choice and each end of a range, one setting at a time."""
        return [
            {key: value}
            for key, choices in self.space.items()
            for value in (choices if isinstance(choices, list) else (choices.low, choices.high))
        ]


def _choose_default_agents(given: dict[str, Any]) -> list[str]:
    searched = given["search"].space if given["search"] else ()
    settings = {*given["learner"], *searched}
    return list(given["agent"]) or [choose_default_agent(given["account"], settings)]


class Experiment(SplitConfig):
    description: str = ""
    """A sentence for the top of the report."""
    source: str | None = None
    """The source of the bars. By default `files`, or else the one source that has them."""
    symbols: list[Symbol] = Field(min_length=1, max_length=MAX_SYMBOLS)
    """The instruments. `*` is a wildcard over the stored symbols."""
    timeframe: str | None = None
    """By default `1d`, or else the one that is stored. Finer bars are resampled to it."""
    asset_classes: dict[str, list[Symbol]] = Field(default_factory=dict)
    """Symbols by class. By default a symbol's class is its file's directory, or else its market."""
    pool: Literal["all", "asset-class", "symbol"] = "all"
    """Train one model on all the instruments, one on each class, or one on each."""

    account: AccountConfig = AccountConfig()
    """The kind of account and its actions."""
    learner: dict[str, Any] = Field(default_factory=dict)
    """Settings for every agent that has them."""
    baselines: list[str] = Field(default_factory=list)
    """Baselines to run besides `buy-and-hold`, `long`, `sign` and `macd`."""
    seeds: Seeds = Field(list(range(10)))
    """How many seeds to train of each agent, or a list of them."""

    cost_bp: float | None = Field(None, ge=0, le=1000)
    """One cost on the value traded, in basis points, in place of all fees."""
    fees: Fees | None = None
    """A fee schedule in place of the market's own."""
    fill: Fill = "next-open"
    """When an order decided on a close fills. Without opens, `next-open` is the next close."""

    agent: dict[AgentName, dict[str, Any]] = Field(default_factory=dict)
    """Settings for one agent, which override `learner`."""

    features: dict[AgentName, CodePlugin | TalibPlugin] = Field(default_factory=dict)
    """Your own features, by name."""
    columns: dict[AgentName, DataFileConfig] = Field(default_factory=dict)
    """Extra data, which agents and your expressions read like a feature."""
    rewards: dict[AgentName, CodePlugin] = Field(default_factory=dict)
    """Your own rewards."""
    rules: dict[AgentName, CodePlugin] = Field(default_factory=dict, max_length=MAX_OWN_STRATEGIES)
    """Your own rule-based strategies. Each is judged, unless `baselines` names it."""
    positions: dict[AgentName, DataFileConfig] = Field(
        default_factory=dict, max_length=MAX_OWN_STRATEGIES
    )
    """Positions that another tool made. They are treated as rules are."""

    search: Search | None = None
    """A hyper-parameter search, whose choices override `learner` and `agent`."""

    agents: list[AgentName] = Field(default_factory=_choose_default_agents, max_length=50)
    """Built-in agents, or names of `[agent.NAME]` tables. By default those tables, or `sharpe`."""

    device: Literal["cpu", "cuda"] = "cpu"
    """The torch device on which agents train."""
    track: bool = True
    """Record its signals as bars arrive, and retrain it on schedule."""

    hindsight: bool = False
    """Also score each epoch on the test, to report the bias of choosing checkpoints there."""
    figures: list[Literal["actions", "classes", "comparison"]] = Field(default_factory=list)
    """Further sections for the report."""
    advice: str = ""
    """A message to show when the warehouse lacks the experiment's data."""

    @field_validator("learner")
    @classmethod
    def _validate_agent_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return get_settings_model()(**settings).model_dump(exclude_unset=True)

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seed_count(cls, seeds: Any) -> Any:
        if isinstance(seeds, list) and all(type(s) is int and s < 2**31 for s in seeds):
            return seeds
        if type(seeds) is not int or not 1 <= seeds <= MAX_SEEDS:
            raise ValueError(f"give a number from 1 to {MAX_SEEDS}, or a list of seeds")
        return list(range(seeds))

    @field_validator("symbols", "agents", "seeds")
    @classmethod
    def _remove_duplicates(cls, values: list) -> list:
        return list(dict.fromkeys(values))

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name in self.agents:
            if name in (*BASELINES, "cash"):
                raise ValueError(f"'{name}' is a baseline, so it does not belong in agents")
            if name.endswith(ENSEMBLE_SUFFIX):
                raise ValueError(f"every agent gets an ensemble, so leave '{name}' out of agents")
            if (like := self.agent.get(name, {}).get("like", name)) not in tuple(AGENTS):
                raise ValueError(
                    f"there is no agent '{like}'; choose from {', '.join(AGENTS)}, "
                    f"or define one in [agent.{name}] with like = 'dqn'"
                )
        if unknown := [name for name in self.baselines if name not in self.all_rules]:
            raise ValueError(
                f"there is no baseline '{unknown[0]}'; choose from {', '.join(BASELINES)}"
            )
        if self.account.kind == "portfolio" and self.pool != "all":
            raise ValueError("one model allocates a portfolio, so pool must be 'all'")
        if self.account.kind != "portfolio" and set(self.baselines) & set(PORTFOLIO_BASELINES):
            raise ValueError(f"{' and '.join(PORTFOLIO_BASELINES)} need account.kind = 'portfolio'")
        return self

    @model_validator(mode="after")
    def _check_name_clashes(self) -> Self:
        own = [*self.features, *self.columns, *self.rules, *self.positions]
        taken = [
            *INDICATORS,
            *FEATURE_SETS,
            *_BAR_COLUMNS,
            *BASELINES,
            "cash",
            *("_series", "_starts", "_standard"),
        ]
        counts = Counter([*own, *{*taken, *self.agents, *self.ensemble_names}])
        clashes = [name for name in own if counts[name] > 1]
        if clashes := clashes + [name for name in self.rewards if name in REWARDS]:
            raise ValueError(f"the name '{clashes[0]}' is in use already; give yours another")
        return self

    def _select_common_bars(self, bars: pl.DataFrame) -> pl.DataFrame:
        """Instruments enter and leave a portfolio, so all its dates count."""
        return bars if self.account.kind == "portfolio" else super()._select_common_bars(bars)

    @property
    def indicators(self) -> dict[str, pl.Expr]:
        """Rules are among them, and so are computed and checked as features are."""
        return INDICATORS | {
            n: part.build_expression() for n, part in (self.features | self.rules).items()
        }

    @property
    def all_rules(self) -> dict[str, Baseline]:
        own = [*self.rules, *self.positions]
        return BASELINES | {
            name: Baseline(pl.col(name).clip(-1, 1), whole_lots=True) for name in own
        }

    @property
    def judged_rules(self) -> list[str]:
        return [name for name in (*self.rules, *self.positions) if name not in self.baselines]

    @property
    def ensemble_names(self) -> list[str]:
        return [name + ENSEMBLE_SUFFIX for name in self.agents]

    @property
    def baseline_names(self) -> list[str]:
        names = list(dict.fromkeys([*DEFAULT_BASELINES, *self.baselines]))
        if self.account.kind != "portfolio":
            return names
        return [
            *PORTFOLIO_BASELINES,
            *(name for name in names if name not in ("long", *PORTFOLIO_BASELINES)),
        ]

    @property
    def fee_schedule(self) -> Fees | None:
        return self.fees if self.cost_bp is None else Fees(commission_bp=self.cost_bp)

    def dump_result_settings(self) -> dict[str, Any]:
        """The settings that bear on results, in canonical form. `learner` has each agent's own."""
        omitted = {"description", "advice", "figures", "track", "agent"}
        settings = {
            k: own for k, own in to_canonical(self, FORMAT_1_DEFAULTS).items() if k not in omitted
        }
        learners = {
            a: to_canonical(self.get_agent_config(a), FORMAT_1_DEFAULTS["learner"])
            for a in self.agents
        }
        return settings | {"learner": learners}

    def get_agent_config(self, name: str, tuned: Mapping[str, Any] = {}) -> AgentConfig:
        """An agent's config, with each set of features replaced by its members."""
        settings = self.collect_agent_settings(name, tuned)
        named = build_agent_config(settings).features
        features = expand_feature_sets(named, [*self.features, *self.columns])
        return build_agent_config(settings | {"features": features})

    def collect_agent_settings(self, name: str, tuned: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The agent's presets, overridden by `[learner]`, its own table and `tuned` in turn."""
        own = {**self.agent.get(name, {}), **tuned}
        presets = AGENTS[own.pop("like", name)]
        features = [*AgentConfig.model_fields["features"].default, *self.features, *self.columns]
        return {"features": features} | presets | self.learner | own

    def list_unused_settings(self) -> list[str]:
        """The keys that are set for agents, none of which has them."""
        used = {
            name: {
                key for config in self.list_agent_configs(name) for key in config.list_settings()
            }
            for name in self.agents
        }
        shared = {"learner": self.learner, "search.space": self.search.space if self.search else {}}
        tables = [
            (table, keys, set().union(*used.values())) for table, keys in shared.items() if used
        ]
        tables += [(f"agent.{n}", self.agent.get(n, {}), own | {"like"}) for n, own in used.items()]
        return [
            f"{table}.{key}" for table, keys, known in tables for key in keys if key not in known
        ]

    def get_provenance(self, strategy: str) -> Provenance:
        """Whether all that a strategy knows comes from bars, through code that can be checked."""
        if strategy in self.positions:
            return "imported"
        parts = [*self.features.values(), *(self.rules.values() if strategy in self.rules else ())]
        expressions = [part.build_expression() for part in parts if isinstance(part, CodePlugin)]
        reads_positions = any(set(e.meta.root_names()) & set(self.positions) for e in expressions)
        is_checked = not (self.columns or reads_positions) and all(map(is_transparent, expressions))
        return "checked" if is_checked else "unchecked"

    def list_agent_configs(self, name: str) -> list[AgentConfig]:
        """The agent as it is set, and with each value that a search may give it."""
        return [
            self.get_agent_config(name, t)
            for t in [{}, *(self.search.extremes() if self.search else [])]
        ]

    def get_reward(self, config: AgentConfig) -> Reward:
        if config.reward in self.rewards:
            return self.rewards[config.reward].build_reward()
        if config.reward not in REWARDS:
            choices = ", ".join([*self.rewards, *REWARDS])
            raise ExperimentError(f"There is no reward '{config.reward}'. Choose from {choices}.")
        return REWARDS[config.reward]

    def find_incompatibility(self, config: AgentConfig) -> str | None:
        """Why the agent cannot trade the experiment's account, if it cannot."""
        return config.find_incompatibility(self.account, self.get_reward(config))
