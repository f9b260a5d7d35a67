"""The registry of algorithms and networks, each with its own settings. It does not import torch."""

from models.rl.config import algorithms, networks
from models.rl.config.base import AgentConfig, NetworkConfig
from models.rl.config.registry import (
    AGENTS,
    ALGORITHMS,
    NETWORKS,
    build_agent_config,
    get_settings_model,
    register_algorithm,
    register_network,
)

__all__ = [
    "AGENTS",
    "ALGORITHMS",
    "NETWORKS",
    "AgentConfig",
    "NetworkConfig",
    "algorithms",
    "build_agent_config",
    "get_settings_model",
    "networks",
    "register_algorithm",
    "register_network",
]
