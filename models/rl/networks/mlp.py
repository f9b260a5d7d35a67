"""A multilayer perceptron on the flattened window."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from models.rl.networks.encoder import Encoder


class MlpEncoder(Encoder):
    """It only flattens. The hidden layers are the head's, so that they also read the account."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.output_size = self.window * self.feature_count
        self.head_sizes, self.head_batch_norm = config.hidden, config.batch_norm

    def forward(self, history: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        return history.flatten(2).unfold(2, self.output_size, self.feature_count)
