"""An encoder and a head of dense layers, for every member of a population, in plain torch."""

from itertools import pairwise
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.rl.config import AgentConfig
from models.rl.networks.encoder import Encoder
from models.rl.networks.population import ParameterSpec, Population, SeedGenerators

_NORM_MOMENTUM = 0.1
_NORM_EPSILON = 1e-5


class DenseLayer(NamedTuple):
    name: str
    source: int  # the index of the layer that it reads, or -1 for the head's input
    input_size: int
    output_size: int
    is_hidden: bool = True  # otherwise it has no activation, and is part of the outputs


class Network:
    """The outputs are a Q-value or logit for each action, or one target; then a critic's value.

    A method that takes `generators` is in training mode if they are given: it then draws dropout
    masks from them, and uses and updates batch statistics.
    """

    def __init__(
        self, config: AgentConfig, action_count: int, member_count: int, device: str = "cpu"
    ) -> None:
        self.config, self.head, self.device = config, config.head, device
        self.action_count = 1 if config.continuous else action_count
        self.encoder: Encoder = resolve_name(config.encoder_path)(config)
        self.layers = self._list_layers()
        self.population = Population(self._list_parameters(), member_count, device)
        self.parameters = self.population.parameters
        self.early_stopped = np.zeros(member_count, bool)  # a backend may skip these members

    @property
    def input_weights(self) -> Tensor:
        """`[member, input, unit]` of the first layer, outside autograd."""
        of_encoder = self.encoder.get_input_weights(self.parameters)
        first_dense = self.parameters[f"{self.layers[0].name}.weight"].data
        return first_dense if of_encoder is None else of_encoder

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def encode(self, history: Tensor) -> Tensor:
        """`[member or 1, sample, window + time - 1, feature]` to `[member, sample, time, unit]`."""
        return self.encoder(history.expand(len(self.early_stopped), -1, -1, -1), self.parameters)

    def build_head_input(
        self, encoded: Tensor, account: Tensor | None, generators: SeedGenerators | None = None
    ) -> Tensor:
        """Joins `encoded[member, ..., unit]` and `account[member, ..., field]` on the last axis."""
        x = (
            self._activate(encoded.clone(), generators)
            if self.encoder.activates_output
            else encoded
        )
        return torch.cat([x, account], -1) if account is not None and self.config.sees else x

    def run_head(self, x: Tensor, generators: SeedGenerators | None) -> Tensor:
        """`[member, ..., input]` to the `[member, ..., output]` of the last layers."""
        activations, outputs = {-1: x.flatten(1, -2)}, []
        for index, layer in enumerate(self.layers):
            weight, bias = (self.parameters[f"{layer.name}.{part}"] for part in ("weight", "bias"))
            result = torch.baddbmm(bias, activations[layer.source], weight)
            if f"norm{index}.scale" in self.parameters:
                result = self._normalise(f"norm{index}", result, generators is not None)
            if layer.is_hidden:
                activations[index] = self._activate(result, generators)
            else:
                outputs.append(result)
        return torch.cat(outputs, -1).view(*x.shape[:-1], -1)

    def combine_outputs(self, outputs: Tensor) -> Tensor:
        """A dueling head's Q-values. It must stay linear, as a kernel applies it as a matrix."""
        if not self.head.is_dueling:
            return outputs
        advantage, value = outputs.split([self.action_count, 1], -1)
        return value + advantage - advantage.mean(-1, keepdim=True)

    def _list_layers(self) -> list[DenseLayer]:
        sizes = [self.encoder.output_size + len(self.config.sees), *self.encoder.head_sizes]
        layers = [DenseLayer(f"dense{n}", n - 1, *pair) for n, pair in enumerate(pairwise(sizes))]
        trunk = len(layers) - 1
        if not (units := self.head.dueling_units):
            output_size = self.action_count + self.head.has_value
            return [*layers, DenseLayer("output", trunk, sizes[-1], output_size, False)]
        for stream, output_size in (("advantage", self.action_count), ("value", 1)):
            layers.append(DenseLayer(f"{stream}_hidden", trunk, sizes[-1], units))
            layers.append(DenseLayer(stream, len(layers) - 1, units, output_size, False))
        return layers

    def _list_parameters(self) -> dict[str, ParameterSpec]:
        specs = dict(self.encoder.parameter_specs)
        for index, (name, _, inputs, units, _) in enumerate(self.layers):
            specs[f"{name}.weight"] = ParameterSpec((inputs, units), inputs**-0.5)
            specs[f"{name}.bias"] = ParameterSpec((1, units), inputs**-0.5)
            if self.encoder.head_batch_norm and name.startswith("dense"):
                zeros, ones = ParameterSpec((1, units)), ParameterSpec((1, units), mean=1)
                specs[f"norm{index}.scale"], specs[f"norm{index}.shift"] = ones, zeros
                specs[f"norm{index}.mean"] = zeros._replace(requires_grad=False)
                specs[f"norm{index}.variance"] = ones._replace(requires_grad=False)
        if self.head.has_log_std:
            specs["log_std"] = ParameterSpec((1, 1), mean=-0.5)
        return specs

    def _activate(self, x: Tensor, generators: SeedGenerators | None) -> Tensor:
        """The activation and dropout. It overwrites `x`."""
        leak, dropout = self.config.leak, self.config.dropout
        x = functional.leaky_relu_(x, leak) if leak else x.relu_()
        if generators and dropout:
            mask = self.to_tensor(generators.draw_uniform(*x.shape[1:]) >= dropout)
            x = x * (mask / (1 - dropout))
        return x

    def _normalise(self, name: str, x: Tensor, is_training: bool) -> Tensor:
        mean, variance = self.parameters[f"{name}.mean"], self.parameters[f"{name}.variance"]
        if is_training:
            running_statistics = mean, variance
            mean = x.mean(1, keepdim=True)
            variance = (x - mean).square().mean(1, keepdim=True)
            for running, of_batch in zip(running_statistics, (mean, variance), strict=True):
                running += _NORM_MOMENTUM * (of_batch.detach() - running)
        scale = self.parameters[f"{name}.scale"] / (variance + _NORM_EPSILON).sqrt()
        return (x - mean) * scale + self.parameters[f"{name}.shift"]
