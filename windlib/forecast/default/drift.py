"""Drift between fits: a hidden Markov model of how a farm's power has come to differ from its base forecast.

Each *state* is a curve from forecast to actual power: no change, a gain (of the capacity or the meter), a shift of the
logit (a factor on the NWP's wind speed), or a limit. The forward algorithm updates their probabilities once a day, and
the forecast is mapped through the mean curve. The constants were chosen on GEFCom2014's year 2012, on enda before
September 2020 and on 50Hertz before August 2026, with and without injected drift.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from windlib.errors import Diagnostic
from windlib.forecast.prediction_intervals import (
    LEVELS,
    P10_INDEX,
    P50_INDEX,
    P90_INDEX,
    compute_mean,
    compute_pinball_loss,
)

KNOTS = np.linspace(0, 1, 101)
"""The per-unit forecasts at which each curve is tabulated."""
GAINS = np.exp(np.r_[-18:0, 1:15] / 20)
LOGIT_SHIFTS = np.r_[-10:0, 1:11] / 4
LIMITS = np.arange(4, 38) / 40
PRIOR = np.concatenate(
    [[0.5], *(np.full(count, 1 / 6 / count) for count in (len(GAINS), 2 * len(LOGIT_SHIFTS), len(LIMITS)))]
)
"""The probability of each state after a change, in the order of `DriftFilter.curves`. Saved models depend on it."""
NO_DRIFT = np.eye(len(PRIOR))[0]
DRIFT_TRAINING_DAYS = 60
"""A fit estimates the drift at the end of its training from this many days."""
CHANGE_PROBABILITY = 0.02
"""Of a change on any one day."""
EVIDENCE_PER_HOUR = 4
"""Converts an hour's pinball loss, relative to the width of its prediction interval, to a negative log-likelihood."""
CONTRADICTION_LOSS = 1.25
"""Added to that loss for an hour that contradicts a state: power above its plateau, or at a limit that it lacks."""
LIMIT_TOLERANCE = 0.997
MIN_LIMIT_VALUES = 4
"""A day's highest power is a limit if this many hourly values reach it, within that ratio."""
MIN_DISTINCT_SHARE = 0.75
"""Of the day's other values. With fewer distinct ones, the power repeats because it is rounded or resampled."""
PLATEAU_TOLERANCE = 1.04
MIN_PLATEAU_DAYS = 4
"""The highest power is a plateau if this many days have reached it, within that ratio."""
MAX_STEP_HOURS = 4
"""A longer step counts as this many hours, since it is only one observation."""
TAIL_INDEX = 2
"""A day's likelihood has a power-law tail with this exponent, so that one bad NWP run is no drift."""
MIN_INTERVAL_WIDTH = 0.1
"""Added to that width, per unit."""
MIN_REPORTED_CHANGE = 0.1
MIN_REPORTED_PROBABILITY = 0.85
"""A drift is reported once the mean power has changed by that fraction, with this probability."""
_LEVEL_INDICES = [P10_INDEX, P50_INDEX, P90_INDEX]


def _apply_curves(curves: np.ndarray, indices: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Map `power` through `curves[indices]`, by linear interpolation. NaN stays NaN."""
    position = power.clip(0, 1) * (len(KNOTS) - 1)
    knot = np.nan_to_num(position).astype(int).clip(max=len(KNOTS) - 2)
    return curves[indices, knot] + (position - knot) * np.diff(curves)[indices, knot]


def find_plateau(power: np.ndarray, day_steps: int) -> float:
    """Return a farm's rated output in its training `power`, or infinity if it has not shown one.

    The recent days are read only as far as necessary, so that the filter still finds a growth that precedes the fit.
    """
    maxima = pd.Series(power).groupby(np.arange(len(power)) // day_steps).max().dropna().to_numpy()
    for day_count in range(max(len(maxima) - DRIFT_TRAINING_DAYS, len(maxima) // 2) + 1, len(maxima) + 1):
        peak = maxima[:day_count].max()
        if (PLATEAU_TOLERANCE * maxima[:day_count] > peak).sum() >= MIN_PLATEAU_DAYS:
            return peak
    return np.inf


@dataclass(frozen=True)
class DriftFilter:
    """The drift of one farm.

    Attributes
    ----------
    climate : ndarray, shape (level,)
        The quantiles of its power in training.
    probabilities : ndarray, shape (version, state)
        Version k follows k daily updates.
    plateau : float
        From `find_plateau`.
    """

    climate: np.ndarray
    probabilities: np.ndarray
    plateau: float = np.inf

    @cached_property
    def curves(self) -> np.ndarray:
        """(state, knot). A shifted curve saturates at the capacity, or at the 99th percentile of training."""
        shifted = [
            np.where(top > KNOTS, top * expit(logit(KNOTS / top) + LOGIT_SHIFTS[:, None]), KNOTS)
            for top in (1, max(self.climate[-1], KNOTS[1]))
        ]
        return np.vstack([KNOTS, GAINS[:, None] * KNOTS, *shifted, np.minimum(KNOTS, LIMITS[:, None])]).clip(max=1)

    @cached_property
    def power_bounds(self) -> np.ndarray:
        """(state, 1): the highest power that does not contradict each state's plateau."""
        plateaus = _apply_curves(self.curves, np.arange(len(PRIOR))[:, None], np.array(self.plateau))
        return PLATEAU_TOLERANCE * plateaus.clip(min=self.plateau)

    @property
    def highest_limit(self) -> float:
        """A higher limit cannot be told from the rated output, and is not reported."""
        return (1 - MIN_REPORTED_CHANGE) * self.climate[-1]

    def update(self, quantiles: np.ndarray, power: np.ndarray, days: list[np.ndarray], step_hours: float) -> Self:
        """Return version 0, and a version for each of `days`: rows of the base forecast and of the observed `power`."""
        versions, states = [self.probabilities[0]], np.arange(len(PRIOR))[:, None, None]
        stride = max(int(1 / step_hours), 1)  # hourly values suffice
        for day in days:
            rows = day[::stride][np.isfinite(power[day] + quantiles[day, 0])[::stride]]
            forecast = quantiles[rows][:, _LEVEL_INDICES]
            # The scale is the same for all states, which keeps the score proper: a calibrated forecast minimises it.
            scale = forecast[:, -1] - forecast[:, 0] + MIN_INTERVAL_WIDTH
            losses = compute_pinball_loss(
                _apply_curves(self.curves, states, forecast), power[rows], LEVELS[_LEVEL_INDICES]
            )
            contradictions = self._find_contradictions(forecast[:, 1], power[rows])
            costs = (losses / scale + CONTRADICTION_LOSS * contradictions).sum(axis=1)
            costs = (costs - costs.min()) * EVIDENCE_PER_HOUR * min(stride * step_hours, MAX_STEP_HOURS)
            prior = versions[-1] + CHANGE_PROBABILITY * (PRIOR - versions[-1]) * bool(len(rows))
            posterior = prior * (1 + costs / TAIL_INDEX) ** -TAIL_INDEX
            versions.append(posterior / posterior.sum())
        return replace(self, probabilities=np.array(versions))

    def _find_contradictions(self, median: np.ndarray, power: np.ndarray) -> np.ndarray:
        """Return which of a day's values contradict each state (state, value). Wide quantiles would hide these."""
        contradicts = (power > self.power_bounds) & (median <= self.plateau)
        peak = power.max(initial=0)
        is_at_peak = power >= LIMIT_TOLERANCE * peak
        lower = power[~is_at_peak & (power > 0)]
        is_continuous = len(np.unique(lower)) > MIN_DISTINCT_SHARE * len(lower)
        if is_continuous and is_at_peak.sum() >= MIN_LIMIT_VALUES and LIMITS[0] <= peak < self.highest_limit:
            state = len(PRIOR) - len(LIMITS) + abs(LIMITS - peak).argmin()
            contradicts[np.arange(len(PRIOR)) != state] |= is_at_peak
        return contradicts

    def correct(self, quantiles: np.ndarray, versions: np.ndarray) -> np.ndarray:
        """Map `quantiles` (*versions.shape, level) through the mean curve of each version."""
        return _apply_curves(self.probabilities @ self.curves, versions[..., None], quantiles)

    def describe(self, farm: str, versions: np.ndarray, times: pd.DatetimeIndex) -> list[Diagnostic]:
        """Report the latest drift that is evident in the `versions` of the issues at `times`."""
        mean_power = compute_mean(_apply_curves(self.curves, np.arange(len(PRIOR))[:, None], self.climate))
        changes = mean_power / max(mean_power[0], 1e-9) - 1
        is_relevant = abs(changes) >= MIN_REPORTED_CHANGE
        is_relevant[-len(LIMITS) :] = self.highest_limit > LIMITS
        indices = np.flatnonzero(self.probabilities[versions] @ is_relevant >= MIN_REPORTED_PROBABILITY)
        if not len(indices):
            return []
        latest = self.probabilities[versions[indices[-1]]]
        dates = " to ".join(times[indices[[0, -1]]].strftime("%Y-%m-%d").unique())
        if (limits := latest[-len(LIMITS) :]).sum() > 0.5:
            message = (
                f"At the issues of {dates}, the recent power of {farm} shows a limit at about "
                f"{LIMITS[limits.argmax()]:.0%} of its capacity, which the forecast follows. Declare it with "
                "`availability`."
            )
            return [Diagnostic("undeclared-limit", message, farm)]
        message = (
            f"At the issues of {dates}, the recent power of {farm} has drifted by about {latest @ changes:+.0%} from "
            "what the weather implies, which the forecast follows. Check its capacity, its meter and the NWP provider."
        )
        return [Diagnostic("drift", message, farm)]
