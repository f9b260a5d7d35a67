"""The LSTM kernels as an autograd function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.rl.kernels import lstm


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class LstmFunction(torch.autograd.Function):
    """`networks.lstm.run_lstm_layer`, after an argument that marks members to leave at 0."""

    @staticmethod
    def forward(
        context: Any,
        early_stopped: np.ndarray,
        x: Tensor,
        input_weight: Tensor,
        state_weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        inputs = _to_array(x.flatten(1, 2))
        gates = lstm.multiply_members(inputs, _to_array(input_weight.mT), early_stopped, False)
        hidden, cells = (torch.zeros(*x.shape[:-1], state_weight.shape[-1]) for _ in range(2))
        context.inputs = inputs
        context.state = gates.reshape(*x.shape[:-1], -1), cells.numpy(), early_stopped
        context.save_for_backward(hidden, input_weight, state_weight)
        lstm.forward(_to_array(state_weight.mT), _to_array(bias), hidden.numpy(), *context.state)
        return hidden

    @staticmethod
    def backward(context: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        hidden, input_weight, state_weight = context.saved_tensors
        gates, _, early_stopped = context.state
        gate_grad = np.zeros_like(gates)
        lstm.backward(
            _to_array(state_weight), _to_array(output_grads[0]), gate_grad, *context.state
        )
        gate_grad = gate_grad.reshape(*context.inputs.shape[:2], -1)

        previous_hidden = _to_array(functional.pad(hidden[:, :, :-1], (0, 0, 1, 0)).flatten(1, 2))
        weight_grads = (
            torch.from_numpy(lstm.multiply_members(inputs, gate_grad, early_stopped, True)).mT
            for inputs in (context.inputs, previous_hidden)
        )
        x_grad = None
        if context.needs_input_grad[1]:
            rows = lstm.multiply_members(gate_grad, _to_array(input_weight), early_stopped, False)
            x_grad = torch.from_numpy(rows).unflatten(1, hidden.shape[1:3])
        return None, x_grad, *weight_grads, torch.from_numpy(gate_grad.sum(1))
