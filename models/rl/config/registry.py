"""Finds an agent's algorithm and network by name, and combines their settings."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, create_model

from models.config import BaseConfig
from models.rl.config.base import AgentConfig, NetworkConfig

ALGORITHMS: dict[str, type[AgentConfig]] = {}
NETWORKS: dict[str, type[NetworkConfig]] = {}
AGENTS: dict[str, dict[str, Any]] = {}  # the built-in agents, each with its preset settings


def register_algorithm[T: type[AgentConfig]](
    name: str, path: str, agents: Mapping[str, Mapping[str, Any]]
) -> Callable[[T], T]:
    """A decorator for an algorithm's config class.

    Args:
        name: The value of the setting `algorithm`.
        path: `module:class` of the `BaseAlgorithm`, which is imported only to train.
        agents: Names for `agents`, each with its preset settings.
    """

    def register(config: T) -> T:
        config.algorithm_path, ALGORITHMS[name] = path, config
        AGENTS.update({agent: {"algorithm": name, **preset} for agent, preset in agents.items()})
        return config

    return register


def register_network[T: type[NetworkConfig]](name: str, path: str) -> Callable[[T], T]:
    """A decorator for a network's config class. `path` is `module:class` of its `Encoder`."""

    def register(config: T) -> T:
        config.encoder_path, NETWORKS[name] = path, config
        return config

    return register


def get_settings_model() -> type[BaseConfig]:
    """A model with every setting of every algorithm and network, for a table that agents share."""
    return _build_settings_model(*ALGORITHMS.values(), *NETWORKS.values())


def build_agent_config(settings: Mapping[str, Any]) -> AgentConfig:
    """One agent's config. Settings of other algorithms and networks are validated and left out."""
    shared: Any = get_settings_model()(**settings)
    config = _combine(ALGORITHMS[shared.algorithm], NETWORKS[shared.network])
    return config(**{key: settings[key] for key in config.list_settings() & settings.keys()})


@cache
def _build_settings_model(*configs: type[NetworkConfig]) -> type[BaseConfig]:
    configs += (AgentConfig,)  # whose fields win over an algorithm's overrides
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for config in configs
        for name, field in config.model_fields.items()
    }
    for key, registry in (("algorithm", ALGORITHMS), ("network", NETWORKS)):
        fields[key] = (Annotated[str, AfterValidator(_require_one_of(registry))], fields[key][1])
    return create_model("AgentSettings", __base__=BaseConfig, **fields)


def _require_one_of(registry: Mapping[str, object]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in registry:
            raise ValueError(f"choose from {', '.join(registry)}, not '{name}'")
        return name

    return check


@cache
def _combine(algorithm: type[AgentConfig], network: type[NetworkConfig]) -> type[AgentConfig]:
    def reduce(config: AgentConfig) -> tuple:
        """A class that is made at run time cannot be pickled by its name."""
        return build_agent_config, (config.model_dump(),)

    namespace = {"__module__": __name__, "__reduce__": reduce}
    return type(f"{algorithm.__name__}With{network.__name__}", (algorithm, network), namespace)
