"""Confidence intervals from a paired bootstrap over seeds and non-overlapping blocks of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

RESAMPLE_COUNT = 1000
"""The Monte Carlo error of an interval's width is then about 1 / sqrt(2 * 1000), or 2%."""


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval, whose bounds are NaN if it has none."""

    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True)
class BootstrapScores:
    """One method's scores under each resample of time. Methods are paired by using the same resamples.

    Attributes
    ----------
    values : ndarray, shape (seed, resample)
        Resample 0 is the original data. A deterministic method has one seed.
    sample_size : int
        The number of independent observations: the blocks of time, or the resamples if they are fewer.
    """

    values: np.ndarray
    sample_size: int

    @property
    def mean(self) -> float:
        """The score on the original data, averaged over the seeds."""
        return float(self.values[:, 0].mean())


class EffectReplicates(NamedTuple):
    """The bootstrap replicates of an effect over time and over seeds. `time_replicates[0]` is the point estimate."""

    time_replicates: np.ndarray
    seed_replicates: np.ndarray
    sample_size: int
    seed_count: int


@lru_cache(64)
def draw_block_weights(block_count: int, resample_count: int = RESAMPLE_COUNT, seed: int = 0) -> np.ndarray:
    """Return how often each resample draws each block, shaped (1 + resample, block). Row 0 is all ones."""
    counts = np.random.default_rng(seed).multinomial(block_count, np.full(block_count, 1 / block_count), resample_count)
    weights = np.vstack([np.ones(block_count), counts])
    weights.flags.writeable = False
    return weights


def sum_blocks(losses: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums and counts (seed, block) of the non-NaN `losses` (seed, time, ...) in blocks of `block` steps."""
    flat = losses.reshape(*losses.shape[:2], -1).astype(float)
    starts = np.arange(0, flat.shape[1], block)
    totals = np.add.reduceat(np.nan_to_num(flat).sum(axis=2), starts, axis=1)
    counts = np.add.reduceat((~np.isnan(flat)).sum(axis=2), starts, axis=1)
    return totals, counts


def resample_blocks(totals: np.ndarray, counts: np.ndarray, seed: int = 0) -> BootstrapScores:
    """Bootstrap the mean from the result of `sum_blocks`, skipping empty blocks. A seed without values gets NaN."""
    is_used = counts.any(axis=0) if counts.any() else np.ones(counts.shape[1], bool)
    block_count = int(is_used.sum())
    weights = draw_block_weights(block_count, seed=seed).T
    with np.errstate(invalid="ignore"):
        return BootstrapScores((totals[:, is_used] @ weights) / (counts[:, is_used] @ weights), block_count)


def resample_mean(losses: np.ndarray, block: int, seed: int = 0) -> BootstrapScores:
    """Apply the non-overlapping block bootstrap to a mean loss.

    Parameters
    ----------
    losses : ndarray, shape (seed, time, ...)
        NaN is ignored.
    block : int
        The block length in time steps.
    seed : int
        The seed of the resamples. Methods that are compared must use the same one.

    Returns
    -------
    BootstrapScores
        In the unit of `losses`.
    """
    return resample_blocks(*sum_blocks(losses, block), seed)


def compute_relative_improvement(new: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the reduction of the error, in % of `reference`: the skill score."""
    return 100 * (1 - new / reference)


def compute_absolute_improvement(new: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the reduction of the error, in the error's unit."""
    return reference - new


def compute_relative_increase(new: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the increase of the score, in % of `reference`."""
    return -compute_relative_improvement(new, reference)


def resample_effect(effect: Callable[..., np.ndarray], *methods: BootstrapScores) -> EffectReplicates:
    """Evaluate `effect` on the mean scores of `methods`, under each resample of time and of seeds."""
    seed_count = max(len(method.values) for method in methods)
    seed_weights = draw_block_weights(seed_count)[1:] / seed_count
    time_replicates = effect(*(method.values.mean(axis=0) for method in methods))
    seed_replicates = effect(*(seed_weights @ np.broadcast_to(method.values[:, 0], seed_count) for method in methods))
    return EffectReplicates(time_replicates, seed_replicates, min(method.sample_size for method in methods), seed_count)


def compute_bootstrap_variance(replicates: np.ndarray, sample_size: int) -> np.ndarray:
    """Return the variance over the last axis, times n / (n - 1) to remove the bootstrap's small-sample bias."""
    return replicates.var(axis=-1, ddof=1) * sample_size / max(sample_size - 1, 1)


def compute_half_width(
    variances: Sequence[float] | np.ndarray, sample_sizes: Sequence[int], tail_probability: float = 0.025
) -> float:
    """Return the half-width of Student's t interval for a sum of `variances`, by the Welch-Satterthwaite equation.

    A percentile interval over five seeds would be far too narrow.
    """
    variances = np.asarray(variances)
    if variances.sum() < 1e-24:
        return 0.0
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / np.maximum(np.array(sample_sizes) - 1, 1)).sum()
    return float(stdtrit(degrees_of_freedom, 1 - tail_probability) * np.sqrt(variances.sum()))


def estimate_effect(effect: Callable[..., np.ndarray], *methods: BootstrapScores) -> Estimate:
    """Estimate an effect, with a 95% confidence interval that adds the variances over time and over seeds.

    Parameters
    ----------
    effect : callable
        A function of one score for each method, such as `compute_relative_improvement`.
    *methods : BootstrapScores
        The paired scores, in the order of the arguments of `effect`.

    Returns
    -------
    Estimate
        In the unit of `effect`. It has no interval if there are fewer than two blocks.
    """
    time_replicates, seed_replicates, sample_size, seed_count = resample_effect(effect, *methods)
    value = float(time_replicates[0])
    if sample_size < 2:
        return Estimate(value)
    time_variance = compute_bootstrap_variance(time_replicates[1:], sample_size)
    seed_variance = compute_bootstrap_variance(seed_replicates, seed_count)
    half_width = compute_half_width(np.array([time_variance, seed_variance]), [sample_size, seed_count])
    return Estimate(value, value - half_width, value + half_width)
