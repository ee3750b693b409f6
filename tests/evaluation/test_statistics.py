import numpy as np
import pytest
from scipy import stats

from rlrobot.evaluation.statistics import (
    compute_bootstrap_interval,
    compute_improvement_probability,
    compute_iqm,
    compute_pooled_iqm,
    compute_stratified_interval,
    compute_wilson_interval,
)
from rlrobot.reporting.comparison import MIN_RELIABLE_SEEDS


def test_wilson_interval_matches_closed_form():
    # (p + z²/2n ± z sqrt(p(1 - p)/n + z²/4n²)) / (1 + z²/n), with z = 1.96
    assert compute_wilson_interval(45, 50) == pytest.approx((0.7864, 0.9565), abs=1e-4)
    assert compute_wilson_interval(0, 50) == pytest.approx((0, 0.0713), abs=1e-4)


def test_bootstrap_interval_approximates_normal_interval():
    values = np.random.default_rng(0).normal(5, 2, 400)
    half_width = 1.96 * values.std() / 20
    assert compute_bootstrap_interval(values) == pytest.approx(
        values.mean() + np.array([-half_width, half_width]), abs=0.02
    )
    assert compute_bootstrap_interval(np.ones(5)) == (1, 1)
    assert compute_bootstrap_interval(np.ones(1)) is None


def test_iqm_matches_known_values():
    assert compute_iqm(np.array([100, 1, 2, 3, 4, 5, 6, -100.0])) == pytest.approx(3.5)
    # n // 4 scores are trimmed from each end: one of five, and none of three.
    assert compute_iqm(np.array([0, 1, 2, 7, 50.0])) == pytest.approx(10 / 3)
    assert compute_iqm(np.array([0, 0.9, 1])) == pytest.approx(1.9 / 3)
    scores = np.random.default_rng(0).lognormal(size=(2, 6, 2))
    assert compute_pooled_iqm(*scores) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_improvement_probability_matches_mann_whitney_u():
    first, second = np.array([[1.0], [2], [3]]), np.array([[2.0], [0]])
    assert compute_improvement_probability(first, second) == pytest.approx(4.5 / 6)
    a, b, c, d = np.random.default_rng(0).integers(5, size=(4, 7, 1)).astype(float)
    expected = (stats.mannwhitneyu(a, c).statistic + stats.mannwhitneyu(b, d).statistic) / 2 / 49
    assert compute_improvement_probability(a, b, c, d) == pytest.approx(expected[0])


def test_bootstrap_is_stratified_by_environment():
    assert compute_stratified_interval(compute_pooled_iqm, [np.zeros((4, 1)), np.ones((4, 1))]) == (
        0.5,
        0.5,
    )
    assert compute_stratified_interval(compute_pooled_iqm, [np.zeros((1, 3))]) is None


@pytest.mark.parametrize("env_count", [1, 4])
@pytest.mark.slow
def test_stratified_intervals_have_nominal_coverage(env_count):
    rng = np.random.default_rng(0)

    def sample_scores(seed_count, shift=0.0):
        """Return log-normal scores on two tasks, correlated through the seed."""
        seed_effect = rng.normal(shift, 1, (env_count, seed_count, 1))
        scores = np.exp(0.4 * (seed_effect + rng.normal(0, 0.5, (env_count, seed_count, 2))))
        return list(scores + np.arange(env_count)[:, None, None] / 4)

    iqm = compute_pooled_iqm(*sample_scores(100_000))
    probability = stats.norm.cdf(0.5 / np.sqrt(2 * 1.25))
    covered = []
    for _ in range(200):
        first, second = sample_scores(MIN_RELIABLE_SEEDS), sample_scores(MIN_RELIABLE_SEEDS, -0.5)
        intervals = (
            compute_stratified_interval(compute_pooled_iqm, first),
            compute_stratified_interval(compute_improvement_probability, first + second),
        )
        covered.append(
            [
                low <= truth <= high
                for truth, (low, high) in zip((iqm, probability), intervals, strict=True)
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.9).all() and (np.mean(covered, axis=0) <= 0.995).all()
