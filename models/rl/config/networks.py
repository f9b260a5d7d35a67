"""Registers each network, with the settings that only it has."""

from typing import Self

from pydantic import model_validator

from models.rl.config.base import NetworkConfig
from models.rl.config.registry import register_network


@register_network("mlp", "models.rl.networks.mlp:MlpEncoder")
class MlpConfig(NetworkConfig):
    batch_norm: bool = False
    """Apply batch normalisation to each hidden layer."""


@register_network("lstm", "models.rl.networks.lstm:LstmEncoder")
class LstmConfig(NetworkConfig):
    population_size = 5  # batching seeds gains little, and smaller jobs share cores better

    @model_validator(mode="after")
    def _require_a_window(self) -> Self:
        if dict(self).get("window") == 1:
            raise ValueError("an LSTM needs a window above 1: set learner.window, say to 60")
        return self
