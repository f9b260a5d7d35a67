"""Adam for a whole population. No member's gradient affects another's parameters."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from models.rl.networks.network import Network

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_OPTIONS: dict[str, Any] = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "fused": True}
_OPTIONS |= {"weight_decay": 0, "amsgrad": False, "maximize": False}


class Adam:
    def __init__(self, network: Network) -> None:
        self.network, self.config, self.step_count = network, network.config, 0
        population = network.population
        self.moments = population.rows.new_zeros(2, *population.rows.shape)  # first and second
        self.grad = torch.zeros_like(population.rows)
        self.trainable = {n: own for n, own in population.parameters.items() if own.requires_grad}
        self.named_grads = population.split_rows(self.grad)
        self.weight_decays = torch.zeros_like(population.rows[:1])
        for name, view in population.split_rows(self.weight_decays).items():
            view.fill_(self.config.weight_decay * (name in self.trainable))

    def step(self, outputs: Tensor, output_grad: Tensor) -> None:
        """Back-propagates `output_grad` from `outputs`, and updates the parameters."""
        rows = self.network.population.rows
        grads = torch.autograd.grad(outputs, list(self.trainable.values()), output_grad)
        for name, grad in zip(self.trainable, grads, strict=True):
            self.named_grads[name].copy_(grad)
        if self.config.weight_decay:
            self.grad.addcmul_(rows, self.weight_decays)
        (mean, square), steps = self.moments, rows.new_full((), self.step_count)
        self.step_count += 1
        # The class `torch.optim.Adam` would spend over a second importing torch's compiler.
        learning_rate = self.config.learning_rate
        adam([rows], [self.grad], [mean], [square], [], [steps], lr=learning_rate, **_OPTIONS)

    def reserve_steps(self, count: int) -> tuple[np.ndarray, tuple[float, ...]]:
        """The moments and hyperparameters with which a kernel takes the next `count` steps."""
        first, self.step_count = self.step_count + 1, self.step_count + count
        terms = first, self.config.learning_rate, self.config.weight_decay, BETA1, BETA2, EPSILON
        return self.moments.numpy(), tuple(map(float, terms))

    def apply_group_lasso(self) -> None:
        """The proximal step, which shrinks the root mean square of each input's weights."""
        if sparsity := self.config.sparsity:
            weights = self.network.input_weights
            size = weights.square().mean(-1, keepdim=True).sqrt()
            weights *= (1 - self.config.learning_rate * sparsity / size).clamp(0)
