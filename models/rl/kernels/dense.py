"""Dense layers and their Adam step, one member at a time, so that its weights stay in the cache.

torch applies each operation to all the members, and so reads every weight from memory for each.
`parameters` is one member's row of `population`. `activations` is a flat buffer that holds each
layer's `[row, unit]` outputs in turn.
"""

from functools import partial

import numpy as np

from models import jit
from models.rl.kernels.matmul import multiply

kernel = partial(jit.kernel, fastmath=True)
f32 = np.float32

# `source` is the layer that it reads, or -1 for the input. `weight_offset` is where its weights
# start among the parameters, with the biases next. `unit_offset` counts earlier layers' units.
_FIELDS = ("source", "input_size", "output_size", "weight_offset", "unit_offset", "is_hidden")
LAYER = np.dtype([(name, "i8") for name in _FIELDS])


@kernel
def _view_matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def _view_outputs(layers: np.ndarray, index: int, buffer: np.ndarray, rows: int) -> np.ndarray:
    return _view_matrix(buffer, layers[index].unit_offset * rows, rows, layers[index].output_size)


@kernel
def copy_matrix(source: np.ndarray, target: np.ndarray) -> None:
    """Numba's assignment to a slice is several times as slow, and takes seconds to compile."""
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@kernel
def forward(
    layers: np.ndarray,
    leak: float,
    population: np.ndarray,
    x: np.ndarray,
    activations: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fills `outputs[member, row]`. `activations` has a buffer for each member, or one for all."""
    for member in range(len(population)):
        buffer = activations[member % len(activations)]
        forward_member(layers, f32(leak), population[member], x[member], buffer, outputs[member])


@kernel
def forward_member(
    layers: np.ndarray,
    leak: np.float32,
    parameters: np.ndarray,
    x: np.ndarray,
    activations: np.ndarray,
    outputs: np.ndarray,
) -> None:
    rows, column = len(x), 0
    for index, layer in enumerate(layers):
        weights = _view_matrix(
            parameters, layer.weight_offset, layer.input_size + 1, layer.output_size
        )
        inputs = x if layer.source < 0 else _view_outputs(layers, layer.source, activations, rows)
        out, bias = _view_outputs(layers, index, activations, rows), weights[-1]
        multiply(inputs, weights[:-1], out)
        negative_slope = leak if layer.is_hidden else f32(1)
        for row in range(rows):
            for unit in range(out.shape[1]):
                total = out[row, unit] + bias[unit]
                out[row, unit] = total if total > 0 else total * negative_slope
        if not layer.is_hidden:
            copy_matrix(out, outputs[:, column : column + layer.output_size])
            column += layer.output_size


@kernel
def update(
    layers: np.ndarray,
    leak: float,
    population: np.ndarray,
    x: np.ndarray,
    activations: np.ndarray,
    output_grad: np.ndarray,
    moments: np.ndarray,
    adam: tuple,
) -> None:
    """Back-propagates `output_grad[member, row, output]`, and takes each member's Adam step."""
    grad, unit_grads = np.zeros(population.shape[1], f32), np.empty(activations.shape[1], f32)
    for member in range(len(population)):
        parameters, saved = population[member], activations[member]
        backward_member(
            layers, f32(leak), parameters, x[member], saved, output_grad[member], unit_grads, grad
        )
        step_adam(parameters, grad, moments[0, member], moments[1, member], adam, 0)


@kernel
def backward_member(
    layers: np.ndarray,
    leak: np.float32,
    parameters: np.ndarray,
    x: np.ndarray,
    activations: np.ndarray,
    output_grad: np.ndarray,
    unit_grads: np.ndarray,
    grad: np.ndarray,
) -> None:
    """Fills `grad`, which is laid out as `parameters`. `unit_grads` is a scratch buffer."""
    (rows, column), visited = output_grad.shape, 0  # a bit for each layer that has a gradient
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        start, input_size, output_size = layer.weight_offset, layer.input_size, layer.output_size
        out = _view_outputs(layers, index, activations, rows)
        out_grad = _view_outputs(layers, index, unit_grads, rows)
        weight_grad = _view_matrix(grad, start, input_size + 1, output_size)
        bias_grad = weight_grad[-1]
        bias_grad[:] = 0
        if not layer.is_hidden:
            copy_matrix(output_grad[:, column - output_size : column], out_grad)
            column -= output_size
        negative_slope = leak if layer.is_hidden else f32(1)
        for row in range(rows):
            for unit in range(out.shape[1]):
                value = out_grad[row, unit] * (f32(1) if out[row, unit] > 0 else negative_slope)
                out_grad[row, unit] = value
                bias_grad[unit] += value

        inputs = x if layer.source < 0 else _view_outputs(layers, layer.source, activations, rows)
        multiply(inputs.T, out_grad, weight_grad[:-1])
        if layer.source >= 0:
            transposed = np.empty((output_size, input_size), f32)
            copy_matrix(_view_matrix(parameters, start, input_size, output_size).T, transposed)
            input_grad = _view_outputs(layers, layer.source, unit_grads, rows)
            if visited >> layer.source & 1:  # both dueling streams read it
                input_grad += np.dot(out_grad, transposed)
            else:
                multiply(out_grad, transposed, input_grad)
            visited |= 1 << layer.source


@kernel
def step_adam(
    parameters: np.ndarray,
    grad: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    adam: tuple,
    step_offset: int,
) -> None:
    """One Adam step. `adam` is from `Adam.reserve_steps`, and `step_offset` counts from there."""
    first_step, learning_rate, weight_decay, beta1, beta2, epsilon = adam
    step = first_step + step_offset
    correction = (1 - beta2**step) ** 0.5
    step_size = f32(learning_rate * correction / (1 - beta1**step))
    offset = f32(epsilon * correction)
    rate1, rate2, decay = f32(1 - beta1), f32(1 - beta2), f32(weight_decay)
    for i in range(len(parameters)):
        value = grad[i] + decay * parameters[i]
        first, second = first_moments[i], second_moments[i]
        first += rate1 * (value - first)
        second += rate2 * (value * value - second)
        first_moments[i], second_moments[i] = first, second
        parameters[i] -= step_size * first / (np.sqrt(second) + offset)
