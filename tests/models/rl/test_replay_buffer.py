import numpy as np
import pytest

from models.rl.algorithms.collector import Experience
from models.rl.algorithms.replay_buffer import ReplayBuffer
from models.rl.networks.population import SeedGenerators
from tests.models.helpers import make_config


def add_bars(buffer, bars):
    buffer.add(Experience(*[np.array([[bars]])] * 5))


def make_buffer(errors, replay):
    settings = make_config(replay=replay, priority_exponent=0.5, importance_exponent=0.4)
    buffer = ReplayBuffer(settings, 8, SeedGenerators([0]))
    add_bars(buffer, range(len(errors)))
    buffer.update_priorities(np.arange(len(errors))[None], np.array([errors], float))
    return buffer


def compute_frequencies(indices):
    return np.bincount(indices.ravel()) / indices.size


@pytest.mark.parametrize(
    ("replay", "expected"),
    [("uniform", [0.25] * 4), ("sliced", [0.25] * 4), ("proportional", [0.3, 0.1, 0.4, 0.2])],
)
def test_how_often_each_experience_is_drawn(replay, expected):
    indices, _ = make_buffer([9, 1, 16, 4], replay).sample_indices(10_000, 2, 0)
    assert compute_frequencies(indices) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("progress", "exponent"), [(0, 0.4), (0.5, 0.7), (1, 1)])
def test_importance_weights_undo_the_priorities(progress, exponent):
    indices, weights = make_buffer([9, 1, 16, 4], "proportional").sample_indices(1, 200, progress)
    expected = (4 * np.array([0.3, 0.1, 0.4, 0.2])) ** -exponent
    np.testing.assert_allclose(weights, (expected / expected.max())[indices], rtol=1e-5)


def test_a_sliced_batch_takes_one_from_each_slice_of_the_ranking():
    indices, _ = make_buffer([9, 1, 16, 4, 30, 20], "sliced").sample_indices(50, 3, 0)
    assert [set(column) for column in indices.reshape(50, 3).T] == [{1, 3}, {0, 2}, {4, 5}]


def test_a_sweep_takes_everything_once_in_a_shuffled_order():
    indices = make_buffer([1] * 8, "sweep").sample_indices(2, 4, 0)[0][0].tolist()
    assert indices != sorted(indices) == list(range(8))


def test_new_experience_replaces_the_oldest_at_the_highest_priority():
    buffer = make_buffer([1, 1, 1, 1, 1, 1, 25], "proportional")
    add_bars(buffer, [7, 8])
    drawn = buffer.get_batch(buffer.sample_indices(1, 20_000, 0)[0]).starts
    assert compute_frequencies(drawn) == pytest.approx(
        np.array([0, 1, 1, 1, 1, 1, 5, 5, 5]) / 20, abs=0.01
    )
