"""A whole rollout of dense layers that observe their account, in one kernel.

Each order depends on the previous step, so in Python each bar would cost several calls.
"""

from math import inf

import numpy as np

from models.jit import kernel
from models.rl.kernels import dense
from models.rl.kernels.dense import f32
from models.rl.kernels.ensemble import combine_votes
from models.simulation.records import Struct
from models.simulation.step import take_step


@kernel
def roll_out(
    model: tuple, observations: tuple, ledger: tuple, action_space: tuple, plan: tuple, out: tuple
) -> None:
    """Takes each row of accounts through all its bars while its weights are in the cache.

    A row belongs to one member, or to all of them as an ensemble. Each member takes the action
    with the highest output plus noise. A dueling head's first outputs are its advantages, which
    rank the actions as its Q-values do. `backends.types` gives the shapes.
    """
    layers, leak, population, output_size = model
    history, feature_count, fields = observations
    terms, execution_data, new_accounts = ledger
    orders, averages_orders = action_space
    accounts, bars, resets, noise = plan
    states, actions, steps = out
    (env_count, sequence_count, length), input_size = bars.shape, layers[0].input_size
    window_size = input_size - len(fields)
    x, outputs = np.empty((env_count, input_size), f32), np.empty((env_count, output_size), f32)
    activations = np.empty(env_count * (layers[-1].unit_offset + layers[-1].output_size), f32)
    voter_count = len(population) // len(accounts)
    votes = np.empty((env_count, voter_count))

    for row, sequence, time in np.ndindex(len(accounts), sequence_count, length):
        for env in range(env_count):
            if time == 0 and resets[env, sequence]:
                accounts[row, env] = new_accounts[0]
            window = history[env, sequence, time * feature_count :]
            for index in range(window_size):
                x[env, index] = window[index]
            _observe_account(accounts[row, env], fields, x[env, window_size:])
            _observe_account(accounts[row, env], fields, states[row, env, sequence, time])
        for voter in range(voter_count):
            member = row * voter_count + voter
            dense.forward_member(layers, f32(leak), population[member], x, activations, outputs)
            for env in range(env_count):
                best, best_score = 0, -inf
                for action in range(len(orders)):
                    score = outputs[env, action] + noise[member, env, sequence, time, action]
                    if score > best_score:
                        best, best_score = action, score
                actions[member, env, sequence, time], votes[env, voter] = best, orders[best]
        for env in range(env_count):
            step, bar = steps[row, env, sequence, time], bars[env, sequence, time]
            if bar >= 0:
                step.order = combine_votes(votes[env], averages_orders)
                take_step(terms[0], execution_data[bar], accounts[row, env], step)
            _observe_account(accounts[row, env], fields, states[row, env, sequence, time + 1])


@kernel
def _observe_account(account: Struct, fields: np.ndarray, out: np.ndarray) -> None:
    for index, field in enumerate(fields):
        out[index] = account.observed[field]
