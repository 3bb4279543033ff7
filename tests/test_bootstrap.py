import numpy as np
import pytest

from windlib.bootstrap import (
    BootstrapScores,
    compute_absolute_improvement,
    compute_relative_improvement,
    estimate_effect,
    resample_mean,
)


def simulate_scores(rng, effect, seeds, seed_std, day_std):
    """Bootstrap two methods' hourly losses over 30 days, with shared weather and independent noise by day and seed."""
    weather = rng.gamma(2, 1, 30).repeat(24)
    return [
        resample_mean(
            10 + mean + weather + rng.normal(0, day_std, 30).repeat(24) + rng.normal(0, seed_std, (seeds, 1)), 24
        )
        for mean in (-effect, 0)
    ]


@pytest.mark.parametrize(("seeds", "seed_std", "day_std"), [(5, 1, 0.1), (5, 0.01, 2), (10, 0.5, 1), (1, 0, 1)])
def test_the_false_positive_rate_is_about_five_percent(seeds, seed_std, day_std):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_effect(compute_relative_improvement, *simulate_scores(rng, 0, seeds, seed_std, day_std))
        for _ in range(600)
    ]
    assert 0.02 <= np.mean([not low <= 0 <= high for _, low, high in estimates]) <= 0.085


def test_the_interval_covers_a_true_effect_and_excludes_zero():
    rng = np.random.default_rng(1)
    estimates = [estimate_effect(compute_absolute_improvement, *simulate_scores(rng, 2, 5, 0.4, 1)) for _ in range(200)]
    assert 0.91 <= np.mean([low <= 2 <= high for _, low, high in estimates]) <= 0.99
    assert np.mean([estimate.low > 0 for estimate in estimates]) > 0.95


def test_seeds_alone_give_students_paired_interval():
    differences = np.array([1.0, 2, 3, 4, 5])  # mean 3, standard error 0.7071, t(4) = 2.776
    new, reference = BootstrapScores(np.zeros((5, 50)), 49), BootstrapScores(np.tile(differences[:, None], 50), 49)
    assert estimate_effect(compute_absolute_improvement, new, reference) == pytest.approx(
        (3, 3 - 1.963, 3 + 1.963), abs=0.1
    )
