"""The parameters of many seeds in one tensor, with a row for each member of the population."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.rl.job import Weights

# Rows are padded to whole vector registers, so a member's rounding, and with it its result,
# does not depend on its index in the population.
_ROW_ALIGNMENT = 64


class ParameterSpec(NamedTuple):
    """One parameter of one member, initialised uniformly within `bound` of `mean`."""

    shape: tuple[int, ...]
    bound: float = 0
    mean: float = 0
    requires_grad: bool = True


class SeedGenerators:
    """A random generator for each member, so that none draws from another's."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def __len__(self) -> int:
        return len(self.generators)

    def draw(self, sample: Callable[[np.random.Generator], np.ndarray]) -> np.ndarray:
        """`[member, ...]`: the result of `sample` on each member's generator."""
        return np.array([sample(generator) for generator in self.generators])

    def draw_uniform(self, *shape: int) -> np.ndarray:
        return self.draw(lambda generator: generator.random(shape, np.float32))


class Population:
    """`rows` is `[member, parameter]`, and `parameters` are named `[member, ...]` views of it."""

    def __init__(self, specs: Mapping[str, ParameterSpec], size: int, device: str) -> None:
        self.specs = specs
        *offsets, count = accumulate((prod(spec.shape) for spec in specs.values()), initial=0)
        self.offsets = dict(zip(specs, offsets, strict=True))
        self.rows = torch.zeros(size, count + -count % _ROW_ALIGNMENT, device=device)
        self.parameters = self.split_rows(self.rows)
        for name, spec in specs.items():
            self.parameters[name].requires_grad_(spec.requires_grad)

    def initialise(self, generators: SeedGenerators) -> None:
        for name, spec in self.specs.items():
            values = spec.mean + spec.bound * (2 * generators.draw_uniform(*spec.shape) - 1)
            self.parameters[name].data.copy_(torch.from_numpy(values))

    def load_weights(self, members: Sequence[Weights]) -> None:
        for name, parameter in self.parameters.items():
            parameter.data.copy_(torch.from_numpy(np.stack([member[name] for member in members])))

    def export_weights(self, member: int) -> Weights:
        named = self.parameters.items()
        return {name: parameter[member].detach().cpu().numpy().copy() for name, parameter in named}

    def split_rows(self, rows: Tensor) -> dict[str, Tensor]:
        """Named views of any tensor that has the layout of `self.rows`."""
        return {
            name: rows.data[:, start : start + prod(spec.shape)].view(len(rows), *spec.shape).data
            for (name, spec), start in zip(self.specs.items(), self.offsets.values(), strict=True)
        }
