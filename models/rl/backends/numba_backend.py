"""Backends for a CPU, which replace parts of the reference with Numba kernels."""

from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from models.rl.backends.lstm_function import LstmFunction
from models.rl.backends.torch_backend import TorchBackend
from models.rl.backends.types import (
    ActionSpace,
    Rollout,
    RolloutPlan,
    TdRule,
    Transitions,
    expand_next_bars,
    to_rows,
)
from models.rl.kernels import dense, rollout, td
from models.rl.networks.lstm import LstmEncoder
from models.rl.networks.mlp import MlpEncoder
from models.rl.networks.network import Network
from models.rl.networks.optimiser import Adam
from models.rl.networks.population import SeedGenerators
from models.simulation.ledger import Ledger


class NumbaBackend(TorchBackend):
    """Kernels for LSTM layers and TD errors, with torch for the rest."""

    compute_td_errors = staticmethod(td.compute_td_errors)

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        if isinstance(network.encoder, LstmEncoder):
            network.encoder.run_layer = partial(LstmFunction.apply, network.early_stopped)

    @classmethod
    def supports(cls, network: Network) -> bool:
        return network.device == "cpu"


class FusedNumbaBackend(NumbaBackend):
    """A plain MLP, whose members each go through a whole update or rollout in one kernel."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        *unit_offsets, self.unit_count = accumulate(
            (layer.output_size for layer in network.layers), initial=0
        )
        rows = [
            (source, inputs, units, network.population.offsets[f"{name}.weight"], offset, is_hidden)
            for (name, source, inputs, units, is_hidden), offset in zip(
                network.layers, unit_offsets, strict=True
            )
        ]
        # What each kernel takes first: the layers, the activation's slope and the parameters.
        self.model = (
            np.array(rows, dense.LAYER),
            float(network.config.leak),
            network.population.rows.numpy(),
        )
        self.output_size = sum(x.output_size for x in network.layers if not x.is_hidden)
        self.output_matrix = network.combine_outputs(torch.eye(self.output_size)).numpy()
        self.saved: tuple = ()  # inputs, activations and outputs of the latest training `forward`

    @classmethod
    def supports(cls, network: Network) -> bool:
        encoder = network.encoder
        extras = encoder.head_batch_norm or network.config.dropout or network.head.has_log_std
        return super().supports(network) and type(encoder) is MlpEncoder and not extras

    def update_q_network(
        self,
        target: TorchBackend,
        optimiser: Adam,
        transitions: Transitions,
        rule: TdRule,
        generators: SeedGenerators,
    ) -> np.ndarray:
        network, (history, states, next_states) = self.network, transitions[:3]
        if network.config.sparsity:  # its proximal step follows each update
            return super().update_q_network(target, optimiser, transitions, rule, generators)
        encoded = network.encode(history)
        inputs = network.build_head_input(encoded[:, :, :-1], states[:, :, :-1])
        next_inputs = network.build_head_input(expand_next_bars(encoded, next_states), next_states)
        return td.update_q_network(
            *self.model,
            target.network.population.rows.numpy(),
            self.output_matrix,
            network.early_stopped,
            *optimiser.reserve_steps(history.shape[1] // rule.batch_size),
            (to_rows(inputs), to_rows(next_inputs), *transitions[3:]),
            (rule.batch_size * inputs.shape[2], *rule[1:]),
        )

    def roll_out(
        self, ledger: Ledger, action_space: ActionSpace, history: Tensor, plan: RolloutPlan
    ) -> Rollout:
        if not self.observed_fields or plan.records_accounts or action_space.is_continuous:
            return super().roll_out(ledger, action_space, history, plan)
        accounts, bars, noise, resets, _ = plan
        states, actions = self._allocate_rollout(action_space, plan)
        steps = ledger.allocate_steps(len(accounts), *bars.shape)
        resets = np.zeros(bars.shape[:2], bool) if resets is None else resets
        noise = np.zeros((*actions.shape, self.network.action_count)) if noise is None else noise
        windows = history.numpy().reshape(*bars.shape[:2], -1)
        rollout.roll_out(
            (*self.model, self.output_size),
            (windows, history.shape[-1], np.array(self.observed_fields)),
            (ledger.terms, ledger.execution_data, ledger.open_accounts(1)),
            (action_space.orders, action_space.averages_orders),
            (accounts, np.ascontiguousarray(bars), resets, np.asarray(noise, float)),
            (states, actions, steps),
        )
        return Rollout(states, actions, steps)

    def _run_head(self, x: Tensor, generators: SeedGenerators | None) -> Tensor:
        inputs, saved_count = to_rows(x), len(x) if generators else 1
        activations = np.empty((saved_count, inputs.shape[1] * self.unit_count), np.float32)
        rows = np.empty((*inputs.shape[:2], self.output_size), np.float32)
        dense.forward(*self.model, inputs, activations, rows)
        outputs = torch.from_numpy(rows.reshape(*x.shape[:-1], -1))
        if generators:
            self.saved = inputs, activations, outputs.requires_grad_()
        return outputs

    def _apply_gradient(self, optimiser: Adam, result: Tensor, grad: Tensor) -> None:
        inputs, activations, outputs = self.saved
        if result is not outputs:
            (grad,) = torch.autograd.grad(result, outputs, grad)
        dense.update(*self.model, inputs, activations, to_rows(grad), *optimiser.reserve_steps(1))
