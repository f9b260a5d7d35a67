"""An LSTM layer's forward and backward passes. On one sequence, torch's own is mostly overhead.

`gates` is `[member, sample, time, 4 * unit]`: the input, forget, cell and output gates.
`hidden` and `cells` are `[member, sample, time, unit]`.
"""

import numpy as np

from models.rl.kernels.dense import f32, kernel
from models.rl.kernels.matmul import multiply

_BLOCK_SIZE = 20  # samples that advance through time together, sharing each read of the weights


@kernel
def multiply_members(
    left: np.ndarray, right: np.ndarray, early_stopped: np.ndarray, transposes_left: bool
) -> np.ndarray:
    """Each member's `left @ right`, or `left.T @ right`."""
    out = np.empty((len(left), left.shape[1 + transposes_left], right.shape[2]), f32)
    for member in range(len(left)):
        if early_stopped[member]:
            out[member] = 0
        elif transposes_left:
            multiply(left[member].T, right[member], out[member])
        else:
            multiply(left[member], right[member], out[member])
    return out


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, truncated at 23. Unlike `math.tanh`, it vectorises."""
    x = min(max(x, f32(-8)), f32(8))
    square, denominator, numerator = x * x, f32(23), f32(1)
    for odd in range(21, 0, -2):
        denominator, numerator = f32(odd) * denominator + square * numerator, denominator
    return x * numerator / denominator


@kernel
def _sigmoid(x: np.float32) -> np.float32:
    return f32(0.5) + f32(0.5) * _tanh(f32(0.5) * x)


@kernel
def forward(
    state_weight: np.ndarray,
    bias: np.ndarray,
    hidden: np.ndarray,
    gates: np.ndarray,
    cells: np.ndarray,
    early_stopped: np.ndarray,
) -> None:
    """Fills `hidden` and `cells`. `gates` comes as projected inputs, and leaves as activations."""
    member_count, sample_count, length, units = hidden.shape
    for member, block in np.ndindex(member_count, -(-sample_count // _BLOCK_SIZE)):
        first = block * _BLOCK_SIZE
        state = np.zeros((min(_BLOCK_SIZE, sample_count - first), units), f32)
        projected_state, own_bias = np.empty((len(state), 4 * units), f32), bias[member]
        for time in range(0 if early_stopped[member] else length):
            multiply(state, state_weight[member], projected_state)
            for row in range(len(state)):
                index, recurrent, next_state = (
                    (member, first + row),
                    projected_state[row],
                    state[row],
                )
                gate, cell, output = gates[index][time], cells[index][time], hidden[index][time]
                previous_cell = cells[index][max(time - 1, 0)]
                for i in range(4 * units):
                    gate[i] += recurrent[i] + own_bias[i]
                input_and_forget = gate[: 2 * units]
                cell_gate, output_gate = gate[2 * units : 3 * units], gate[3 * units :]
                input_gate, forget_gate = input_and_forget[:units], input_and_forget[units:]
                for i in range(2 * units):
                    input_and_forget[i] = _sigmoid(input_and_forget[i])
                for i in range(units):
                    cell_gate[i], output_gate[i] = _tanh(cell_gate[i]), _sigmoid(output_gate[i])
                for i in range(units):
                    cell[i] = forget_gate[i] * previous_cell[i] + input_gate[i] * cell_gate[i]
                for i in range(units):
                    next_state[i] = output[i] = output_gate[i] * _tanh(cell[i])


@kernel
def backward(
    state_weight: np.ndarray,
    hidden_grad: np.ndarray,
    gate_grads: np.ndarray,
    gates: np.ndarray,
    cells: np.ndarray,
    early_stopped: np.ndarray,
) -> None:
    """Fills `gate_grads` with the gradient at each gate, before its activation."""
    member_count, sample_count, length, units = cells.shape
    one, zeros = f32(1), np.zeros(units, f32)
    for member, sample in np.ndindex(member_count, sample_count):
        state_grads, cell_grad = np.zeros((1, units), f32), zeros.copy()
        state_grad = state_grads[0]
        for time in range(-1 if early_stopped[member] else length - 1, -1, -1):
            gate = gates[member, sample, time].reshape(4, units)
            gate_grad = gate_grads[member, sample, time].reshape(4, units)
            cell, output_grad = cells[member, sample, time], hidden_grad[member, sample, time]
            previous_cell = cells[member, sample, time - 1] if time else zeros
            for i in range(units):
                cell_tanh, output_gate = _tanh(cell[i]), gate[3, i]
                grad = state_grad[i] + output_grad[i]
                gate_grad[3, i] = grad * cell_tanh * output_gate * (one - output_gate)
                cell_grad[i] += grad * output_gate * (one - cell_tanh * cell_tanh)
            for i in range(units):
                input_gate, forget_gate, cell_gate = gate[0, i], gate[1, i], gate[2, i]
                gate_grad[0, i] = cell_grad[i] * cell_gate * input_gate * (one - input_gate)
                gate_grad[1, i] = (
                    cell_grad[i] * previous_cell[i] * forget_gate * (one - forget_gate)
                )
                gate_grad[2, i] = cell_grad[i] * input_gate * (one - cell_gate * cell_gate)
                cell_grad[i] *= forget_gate
            multiply(gate_grad.reshape(1, 4 * units), state_weight[member], state_grads)
