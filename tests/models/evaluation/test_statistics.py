from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm, trim_mean
from statsmodels.stats.multitest import multipletests

from models.evaluation import statistics


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 10, 13])
def test_the_interquartile_mean_equals_scipys_trimmed_mean(count):
    values = generate_noise(3, count)
    assert statistics.compute_interquartile_mean(values) == pytest.approx(
        trim_mean(values, 0.25, axis=1)
    )


@pytest.mark.parametrize("p_values", [[0.03], [0.04, 0.01, 0.03, 0.005], [0.02, 0.6, 0.02, 0.9]])
def test_holm_equals_statsmodels(p_values):
    expected = multipletests(p_values, method="holm")[1]
    assert statistics.apply_holm_correction(np.array(p_values)) == pytest.approx(expected)


def test_the_published_deflated_sharpe_ratio():
    assert (0.5 / 250) ** 0.5 * statistics.compute_expected_max_normal(100) == pytest.approx(
        0.1132, abs=5e-5
    )
    deflated = statistics.compute_deflated_sharpe(2.5 / 250**0.5, 1250, -3, 10, 100, 0.5 / 250)
    assert deflated == pytest.approx(0.9004, abs=5e-5)


def test_the_probability_of_overfitting_on_four_blocks():
    means = np.array([[5, -1, -2, 4], [0, 0, 0, 0]]) @ statistics.build_half_masks(4) / 2
    assert statistics.compute_overfit_probability(means) == pytest.approx(1 / 3)


def test_sharpe_ratios_on_every_half_of_the_blocks():
    returns = generate_noise(100)
    blocks = np.array_split(returns, statistics.OVERFIT_BLOCKS)
    halves = map(np.concatenate, combinations(blocks, len(blocks) // 2))
    expected = [half.mean() / half.std(ddof=1) for half in halves]
    assert statistics.compute_half_sharpes(returns[None])[0] == pytest.approx(expected)


def test_the_bootstrap_is_paired_and_has_the_theoretical_standard_error():
    returns = generate_noise(1, 900)
    unlevered, levered = statistics.bootstrap_sharpes([returns, 3 * returns], 500)
    assert levered == pytest.approx(unlevered)
    assert unlevered.std() == pytest.approx(1 / 30, rel=0.2)


def test_the_bootstrap_widens_with_disagreeing_seeds_and_with_persistent_returns():
    shared = generate_noise(1, 900)
    seeds = shared + np.array([[-0.3], [0], [0.3]])
    persistent = np.repeat(generate_noise(1, 180), 5, axis=1)
    standard_errors = statistics.bootstrap_sharpes([shared, seeds, persistent], 500).std(axis=1)
    assert (standard_errors[1:] > 1.5 * standard_errors[0]).all()


@pytest.mark.parametrize("difference", [-2, 0, 1, 1.645, 6])
def test_the_p_value_of_a_normal_difference_is_its_tail_probability(difference):
    p_value = statistics.compute_p_value(difference, difference + generate_noise(20_000))
    assert p_value == pytest.approx(norm.sf(difference), abs=0.015)
    assert p_value > 0
