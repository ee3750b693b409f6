"""95% confidence intervals, and aggregate statistics for comparing agents."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLE_COUNT = 2_000
MAX_VALUES_PER_BATCH = 1_000_000  # bounds the memory of the bootstrap


def compute_wilson_interval(success_count: int, episode_count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of the rate `success_count / episode_count`."""
    interval = stats.binomtest(success_count, episode_count).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def compute_bootstrap_interval(values: np.ndarray) -> tuple[float, float] | None:
    """Return a 95% percentile bootstrap interval for the mean of `values`, of shape (n,).

    The resampling seed is fixed. With fewer than two values, the result is None.
    """
    if len(values) < 2:
        return None
    interval = stats.bootstrap(
        (values,),
        np.mean,
        n_resamples=RESAMPLE_COUNT,
        batch=max(MAX_VALUES_PER_BATCH // len(values), 1),
        method="percentile",
        rng=0,
    ).confidence_interval
    return float(interval.low), float(interval.high)


def compute_iqm(scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean of `scores` over the last axis, as in rliable.

    Of n scores, the lowest and the highest n // 4 are discarded.
    """
    return np.asarray(stats.trim_mean(scores, 0.25, axis=-1))


def compute_pooled_iqm(*env_scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean over all `env_scores`, each of shape (..., seeds, tasks)."""
    flat = [scores.reshape(*scores.shape[:-2], -1) for scores in env_scores]
    return compute_iqm(np.concatenate(flat, axis=-1))


def compute_improvement_probability(*env_scores: NDArray[np.float64]) -> np.ndarray:
    """Return the probability that a run of one agent outscores one of another on a random task.

    The first half of `env_scores` are the first agent's scores in each environment, and the second
    half the other's. Each has shape (..., seeds, tasks). A tie counts as 0.5.
    """
    half = len(env_scores) // 2
    probabilities = [
        (np.sign(first[..., :, None, :] - second[..., None, :, :]).mean(axis=(-3, -2)) + 1) / 2
        for first, second in zip(env_scores[:half], env_scores[half:], strict=True)
    ]
    return np.concatenate(probabilities, axis=-1).mean(axis=-1)


def compute_stratified_interval(
    statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]
) -> tuple[float, float] | None:
    """Return a 95% stratified bootstrap interval for `statistic(*strata)`, or None for one seed.

    The seeds of each stratum, of shape (seeds, tasks), are resampled independently (Agarwal et al.,
    2021). A plain percentile interval is too narrow for few seeds, so its tails are widened like
    those of a t interval (Hesterberg, 2015).
    """
    min_seed_count = min(len(stratum) for stratum in strata)
    if min_seed_count < 2:
        return None
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [
            statistic(
                *(
                    stratum[rng.integers(len(stratum), size=(100, len(stratum)))]
                    for stratum in strata
                )
            )
            for _ in range(RESAMPLE_COUNT // 100)
        ]
    )
    degrees_of_freedom = sum(len(stratum) - 1 for stratum in strata)
    tail = stats.norm.cdf(
        np.sqrt(min_seed_count / (min_seed_count - 1)) * stats.t.ppf(0.025, degrees_of_freedom)
    )
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)
