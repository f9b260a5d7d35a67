"""The part of a network that reads market features, which do not depend on the agent's actions."""

from collections.abc import Mapping

from torch import Tensor, nn

from models.rl.config import AgentConfig
from models.rl.networks.population import ParameterSpec


class Encoder(nn.Module):
    """Its parameters are held by the population, and are passed to `forward`.

    A subclass sets `output_size`, and whichever of the other attributes it needs.
    """

    output_size: int

    def __init__(self, config: AgentConfig) -> None:
        super().__init__()
        self.window, self.feature_count = config.window, len(config.features)
        self.parameter_specs: dict[str, ParameterSpec] = {}
        self.head_sizes: list[int] = []  # hidden layers between it and the network's outputs
        self.head_batch_norm = False
        self.activates_output = False  # whether the activation and dropout apply to its output
        self.state_size = 0  # activations for each bar of a window, which bounds batch sizes

    def forward(self, history: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """Encodes each window of `history`.

        Args:
            history: `[member, sample, window + time - 1, feature]`.
            parameters: `[member, ...]` for each of `parameter_specs`.

        Returns:
            `[member, sample, time, output_size]`. Each step may depend only on bars up to its own.
        """
        raise NotImplementedError

    def get_input_weights(self, parameters: Mapping[str, Tensor]) -> Tensor | None:
        """`[member, input, unit]` outside autograd, for `sparsity`. None uses the head's."""
        return None
