"""The statistics behind a verdict. Sharpe ratios here are per bar, not annualised."""

import math
from collections.abc import Sequence
from itertools import batched, combinations
from statistics import NormalDist

import numpy as np

from models.simulation.metrics import compute_sharpe, divide_or_nan

NORMAL = NormalDist()
MIN_REPLICATES, MAX_REPLICATES = 2000, 200_000
OVERFIT_BLOCKS = 12
_MAX_BATCH_ELEMENTS = 2_000_000  # of a `[replicate, bar]` matrix of resampling counts


def compute_interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Average the last axis without its lowest and highest quarters, rounded down."""
    count = values.shape[-1]
    return np.sort(values, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1)


def compute_typical_sharpe(returns: np.ndarray) -> float:
    """Return the interquartile mean Sharpe ratio of `[seed, bar]` returns; a flat seed's is 0."""
    return float(compute_interquartile_mean(np.nan_to_num(compute_sharpe(returns, 1))))


def standardise_returns(returns: np.ndarray) -> np.ndarray:
    """Return z-scores along the last axis, or 0 for a constant series."""
    centred = returns - returns.mean(axis=-1, keepdims=True)
    return np.nan_to_num(divide_or_nan(centred, centred.std(axis=-1, keepdims=True)))


def compute_skew_and_kurtosis(returns: np.ndarray) -> tuple[float, float]:
    """Pool the seeds of `[seed, bar]` returns that are not flat. The default is the normal's."""
    z_scores = standardise_returns(returns[returns.any(axis=1)])
    return (float((z_scores**3).mean()), float((z_scores**4).mean())) if z_scores.size else (0, 3)


def _compute_sharpe_from_sums(
    sums: np.ndarray, square_sums: np.ndarray, count: int | np.ndarray
) -> np.ndarray:
    """Return Sharpe ratios from sums of `count` returns and of their squares; 0 if constant."""
    variance = np.maximum(square_sums - sums**2 / count, 0) / np.maximum(count - 1, 1)
    return np.nan_to_num(divide_or_nan(sums / count, np.sqrt(variance)))


def bootstrap_sharpes(
    strategies: Sequence[np.ndarray], replicate_count: int = MIN_REPLICATES
) -> np.ndarray:
    """Resample time with a stationary bootstrap, and seeds with replacement.

    A replicate uses the same blocks of time for every strategy, so differences are paired. Seeds
    are resampled independently for each strategy.

    Args:
        strategies: Each strategy's `[seed, bar]` returns, on the same bars.
        replicate_count: The number of resamples.

    Returns:
        `[strategy, replicate]` interquartile means of the seeds' Sharpe ratios.
    """
    from arch.bootstrap import StationaryBootstrap  # takes seconds to import

    returns = np.vstack(strategies)
    powers, bar_count = np.vstack([returns, returns**2]).T, returns.shape[1]
    block_length = max(1, round(bar_count ** (1 / 3)))
    sampler = StationaryBootstrap(block_length, np.arange(bar_count), seed=0)
    samples = sampler.bootstrap(replicate_count)
    counts = (np.bincount(indices, minlength=bar_count) for (indices,), _ in samples)
    rng, stops = np.random.default_rng(0), np.cumsum([len(seeds) for seeds in strategies])

    def compute_replicates(batch: tuple[np.ndarray, ...]) -> np.ndarray:
        sums, square_sums = np.split(np.array(batch, float) @ powers, 2, axis=1)
        all_sharpes = _compute_sharpe_from_sums(sums, square_sums, bar_count)
        resampled = (
            np.take_along_axis(sharpes, rng.integers(sharpes.shape[1], size=sharpes.shape), axis=1)
            for sharpes in np.split(all_sharpes, stops[:-1], axis=1)
        )
        return np.stack([compute_interquartile_mean(sharpes) for sharpes in resampled])

    batch_size = min(MIN_REPLICATES, 1 + _MAX_BATCH_ELEMENTS // bar_count)
    batches = batched(counts, batch_size, strict=False)
    return np.hstack([compute_replicates(batch) for batch in batches])


def compute_p_value(difference: float, replicates: np.ndarray) -> float:
    """Test the null of a difference of at most 0: the larger of the percentile and basic tests."""
    tail_count = max((replicates <= 0).sum(), (replicates - difference >= difference).sum())
    return float((1 + tail_count) / (1 + len(replicates)))


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's step-down adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted[np.argsort(order)], 1)


def compute_look_penalty(looks: int) -> float:
    """Return the factor on p-values after `looks` evaluations on a growing test split.

    Successive tests share nearly all their bars, so it grows much more slowly than Bonferroni's.
    """
    return 1 + 2 * math.log(looks)


def compute_expected_max_normal(trials: int) -> float:
    """Approximate the expected maximum of `trials` independent standard normal variables."""
    if trials < 2:
        return 0.0
    low, high = (NORMAL.inv_cdf(1 - 1 / count) for count in (trials, trials * math.e))
    return float(low + np.euler_gamma * (high - low))


def compute_deflated_sharpe(
    sharpe: float, bar_count: int, skew: float, kurtosis: float, trials: int, trial_variance: float
) -> float:
    """Compute the deflated Sharpe ratio of Bailey and López de Prado (2014).

    Args:
        sharpe: The observed Sharpe ratio.
        bar_count: The number of returns behind it.
        skew: The skewness of the returns.
        kurtosis: Their kurtosis, which is 3 for a normal distribution.
        trials: The number of configurations tried.
        trial_variance: The variance of the trials' Sharpe ratios.

    Returns:
        The probability that the true ratio exceeds the expected maximum of trials without skill.
    """
    threshold = trial_variance**0.5 * compute_expected_max_normal(trials)
    variance = max(1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2, 1e-12) / (bar_count - 1)
    return float(NORMAL.cdf((sharpe - threshold) / variance**0.5))


def build_half_masks(block_count: int) -> np.ndarray:
    """Return a `[block, combination]` mask of every way to choose half of the blocks."""
    halves = combinations(range(block_count), block_count // 2)
    return np.array([[block in half for block in range(block_count)] for half in halves], float).T


def compute_half_sharpes(returns: np.ndarray) -> np.ndarray:
    """Return the `[seed, combination]` Sharpe ratios of `[seed, bar]` returns on each half."""
    blocks = np.array_split(returns, OVERFIT_BLOCKS, axis=1)
    masks = build_half_masks(OVERFIT_BLOCKS)
    sums, square_sums = (
        np.array([(block**power).sum(1) for block in blocks]).T @ masks for power in (1, 2)
    )
    counts = np.array([block.shape[1] for block in blocks]) @ masks
    return _compute_sharpe_from_sums(sums, square_sums, counts)


def compute_overfit_probability(scores: np.ndarray) -> float:
    """Compute the probability of backtest overfitting by combinatorial cross-validation.

    Args:
        scores: `[candidate, combination]` in-sample scores, in the order of `build_half_masks`.

    Returns:
        How often the best candidate in sample is at or below the median out of sample.
    """
    out_of_sample = scores[:, ::-1]  # reversing the order gives each combination's complement
    selected = out_of_sample[scores.argmax(axis=0), np.arange(scores.shape[1])]
    better, worse = (out_of_sample > selected).sum(axis=0), (out_of_sample < selected).sum(axis=0)
    return float((better >= worse).mean())
