"""Stacked LSTM layers. `torch.nn.LSTM` cannot batch members that have different weights."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import torch
from torch import Tensor

from models.rl.config import AgentConfig
from models.rl.networks.encoder import Encoder
from models.rl.networks.population import ParameterSpec


def run_lstm_layer(x: Tensor, input_weight: Tensor, state_weight: Tensor, bias: Tensor) -> Tensor:
    """One layer, from a zero state. After the member axis, weights are as in `torch.nn.LSTM`.

    Args:
        x: `[member, sample, time, input]`.
        input_weight: `[member, 4 * unit, input]`.
        state_weight: `[member, 4 * unit, unit]`.
        bias: `[member, 4 * unit]`.

    Returns:
        `[member, sample, time, unit]` hidden states.
    """
    projected = torch.baddbmm(bias[:, None], x.flatten(1, 2), input_weight.mT)
    hidden = cell = projected.new_zeros(*x.shape[:2], state_weight.shape[-1])
    outputs = []
    for step_input in projected.unflatten(1, x.shape[1:3]).unbind(2):
        gates = torch.baddbmm(step_input, hidden, state_weight.mT)
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs, 2)


class LstmEncoder(Encoder):
    """It runs through the first window, and then on along the sequence without a reset."""

    def __init__(self, config: AgentConfig) -> None:
        super().__init__(config)
        self.output_size, self.layer_count = config.hidden[-1], len(config.hidden)
        self.activates_output, self.state_size = True, sum(config.hidden)
        self.run_layer: Callable[..., Tensor] = run_lstm_layer  # a backend may replace it
        for layer, (inputs, units) in enumerate(pairwise([self.feature_count, *config.hidden])):
            shapes = {
                "input": (4 * units, inputs),
                "state": (4 * units, units),
                "bias": (4 * units,),
            }
            for part, shape in shapes.items():
                self.parameter_specs[f"lstm{layer}.{part}"] = ParameterSpec(shape, units**-0.5)

    def forward(self, history: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        for layer in range(self.layer_count):
            weights = (parameters[f"lstm{layer}.{part}"] for part in ("input", "state", "bias"))
            history = self.run_layer(history, *weights)
        return history[:, :, self.window - 1 :]

    def get_input_weights(self, parameters: Mapping[str, Tensor]) -> Tensor:
        return parameters["lstm0.input"].data.mT
