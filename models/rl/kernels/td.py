"""Q-learning's TD errors, and a sequence of its updates on dense layers."""

import numpy as np

from models.rl.kernels import dense
from models.rl.kernels.dense import f32, kernel


@kernel
def compute_td_errors(
    q: np.ndarray,
    online_q: np.ndarray,
    target_q: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    loss_weights: np.ndarray,
    gamma: float,
    is_huber: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """TD errors against `reward + gamma * target_q[argmax(online_q)]`.

    Args:
        q: `[row, action]`, of the current states.
        online_q: `[row * tried, action]`, of the next states. Plain DQN passes `target_q`.
        target_q: `[row * tried, action]`, of the next states.
        actions: `[row, tried]`.
        rewards: `[row, tried]`.
        loss_weights: `[row]`.
        gamma: The discount factor.
        is_huber: Whether the loss is Huber's, or else squared.

    Returns:
        `[row, tried]` errors, and the `[row, action]` gradient of the loss at `q`.
    """
    errors, grad = np.empty_like(rewards), np.zeros_like(q)
    for row, tried in np.ndindex(actions.shape):
        next_row, action = row * actions.shape[1] + tried, actions[row, tried]
        target = rewards[row, tried] + f32(gamma) * target_q[next_row, online_q[next_row].argmax()]
        error = errors[row, tried] = q[row, action] - target
        error_grad = min(max(error, f32(-1)), f32(1)) if is_huber else f32(2) * error
        grad[row, action] = error_grad * loss_weights[row]
    return errors, grad


@kernel
def update_q_network(
    layers: np.ndarray,
    leak: float,
    online: np.ndarray,
    target: np.ndarray,
    output_matrix: np.ndarray,
    early_stopped: np.ndarray,
    moments: np.ndarray,
    adam: tuple,
    transitions: tuple,
    rule: tuple,
) -> np.ndarray:
    """Takes each member through all its minibatches while its weights are in the cache.

    `output_matrix` turns the layers' outputs into Q-values. Returns `[member, row, tried]` errors.
    """
    inputs, next_inputs, actions, rewards, loss_weights = transitions
    batch_size, is_double, gamma, is_huber = rule
    tried, unit_count = actions.shape[2], layers[-1].unit_offset + layers[-1].output_size
    activations = np.empty(batch_size * tried * unit_count, f32)
    unit_grads = np.empty(batch_size * unit_count, f32)
    errors, grad = np.zeros_like(rewards), np.zeros(online.shape[1], f32)

    def compute_q(parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(x), len(output_matrix)), f32)
        dense.forward_member(layers, f32(leak), parameters, x, activations, outputs)
        return _multiply_small(outputs, output_matrix)

    for member in range(len(online)):
        if early_stopped[member]:
            continue
        parameters = online[member]
        for step, start in enumerate(range(0, inputs.shape[1], batch_size)):
            stop = start + batch_size
            x, next_x = (
                inputs[member][start:stop],
                next_inputs[member][start * tried : stop * tried],
            )
            target_q = compute_q(target[member], next_x)
            online_q = compute_q(parameters, next_x) if is_double else target_q
            batch_errors, q_grad = compute_td_errors(
                compute_q(parameters, x),
                online_q,
                target_q,
                actions[member][start:stop],
                rewards[member][start:stop],
                loss_weights[member][start:stop],
                gamma,
                is_huber,
            )
            dense.copy_matrix(batch_errors, errors[member][start:stop])
            output_grad = _multiply_small(q_grad, output_matrix.T)
            dense.backward_member(
                layers, f32(leak), parameters, x, activations, output_grad, unit_grads, grad
            )
            dense.step_adam(parameters, grad, moments[0, member], moments[1, member], adam, step)
    return errors


@kernel
def _multiply_small(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, where `right` is too small to repay a call to BLAS."""
    out = np.empty((len(left), right.shape[1]), f32)
    for row, column in np.ndindex(out.shape):
        total = f32(0)
        for inner in range(len(right)):
            total += left[row, inner] * right[inner, column]
        out[row, column] = total
    return out
