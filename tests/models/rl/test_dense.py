"""The compiled layers against NumPy and against the torch backend."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from models.rl.backends import FusedNumbaBackend, TorchBackend
from models.rl.kernels.matmul import multiply
from models.rl.networks.optimiser import Adam
from models.rl.networks.population import SeedGenerators
from tests.models.helpers import make_config
from tests.models.rl.reference import make_backend

SIZE = st.integers(1, 70)
GENERATORS = SeedGenerators((0, 1))


@example(3, 9, 301, False)
@given(SIZE, SIZE, SIZE, st.booleans())
def test_a_product_equals_numpys_and_stays_inside_its_matrix(rows, depth, columns, is_transposed):
    random = np.random.default_rng(0)
    left, right = random.random((rows, depth), "f4"), random.random((depth, columns), "f4")
    padded = np.full((rows + 2, columns), -1, "f4")
    multiply(np.asfortranarray(left) if is_transposed else left, right, padded[1:-1])
    np.testing.assert_allclose(padded[1:-1], left.astype(float) @ right, rtol=1e-5)
    assert (padded[[0, -1]] == -1).all()


@given(SIZE, st.integers(8, 300))
def test_a_row_of_a_product_has_the_same_bits_alone(depth, columns):
    random = np.random.default_rng(0)
    left, right = random.random((7, depth), "f4"), random.random((depth, columns), "f4")
    whole, alone = np.empty((7, columns), "f4"), np.empty((1, columns), "f4")
    multiply(left, right, whole)
    multiply(left[6:], right, alone)
    np.testing.assert_array_equal(alone, whole[6:])


@pytest.mark.parametrize(
    "settings",
    [{}, {"leak": 0.2}, {"dueling": True}, {"dueling": True, "dueling_hidden": 9}],
    ids=str,
)
def test_compiled_training_follows_the_reference(settings):
    config = make_config(features=["macd"], window=11, hidden=[37, 20], sparsity=0.1, **settings)
    compiled, reference = make_backend(config), make_backend(config, "torch")
    assert (type(compiled), type(reference)) == (FusedNumbaBackend, TorchBackend)
    initial = reference.network.population.rows.clone()
    for backend in (compiled, reference):
        random, optimiser = torch.Generator().manual_seed(0), Adam(backend.network)
        for _ in range(20):
            history, account = (torch.randn(2, 23, n, 1, generator=random) for n in (11, 1))
            outputs = backend.forward(backend.network.encode(history), account, GENERATORS)
            backend.step(optimiser, (outputs - history[:, :, None, :3, 0]).square().mean((1, 2, 3)))
    actual, expected = (backend.network.population.rows for backend in (compiled, reference))
    assert (expected - initial).abs().max() > 0.03
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


def test_sparsity_prunes_an_unused_input_and_keeps_a_useful_one():
    backend = make_backend(make_config(features=["macd", "rsi_14"], sees=[], sparsity=0.3))
    random, optimiser = torch.Generator().manual_seed(0), Adam(backend.network)
    for _ in range(1500):
        x, noise = (torch.randn(2, 64, 1, n, generator=random) for n in (2, 3))
        outputs = backend.forward(backend.network.encode(x), None, GENERATORS)
        backend.step(optimiser, (outputs - x[..., :1] - noise).square().mean((1, 2, 3)))
    useful, unused = backend.network.input_weights.norm(dim=-1).T
    assert (useful > 20 * unused).all()
