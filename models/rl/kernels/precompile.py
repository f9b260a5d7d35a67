"""Compiles the slowest kernels without data, so that it can happen while data loads."""

import numpy as np

from models import jit
from models.rl.kernels import dense, td
from models.simulation.ledger import Ledger
from models.simulation.records import BAR, Sizing


def is_precompiled() -> bool:
    return jit.is_stored(td.update_q_network)


def precompile_kernels() -> None:
    """Calls the kernels on empty arrays, with the types that training gives them."""
    matrix, batch = np.zeros((0, 0), np.float32), np.zeros((0, 0, 0), np.float32)
    network = np.zeros(1, dense.LAYER), 0.0, matrix, matrix, matrix, np.zeros(0, bool)
    transitions = batch, batch, batch.astype(int), batch, matrix
    td.update_q_network(*network, batch, (0.0,) * 6, transitions, (0, False, 0.0, False))

    ledger = Ledger(np.zeros(1, BAR), Sizing.EQUITY, 1.0, False, False, True, True)
    orders = np.zeros((1, 0))
    ledger.replay(range(0), orders)
    ledger.compute_gains([range(0)], [orders])
