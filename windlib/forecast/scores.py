"""Forecast error metrics in %. Each is a mean of pointwise losses, so that a block bootstrap can resample it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CALM_THRESHOLD = 0.05
"""Periods with less per-unit power are excluded from MAPE and RMSPE, which divide by it, and from no other metric."""


@dataclass(frozen=True)
class Metric:
    """100 × the mean of a pointwise loss, ignoring NaN. Call it as `metric(forecast, actual, axis=None)`.

    Parameters
    ----------
    loss : callable
        `loss(forecast, actual)`, for arrays of per-unit power.
    root : bool
        Whether to take the square root of the mean.
    """

    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]
    root: bool = False

    def __call__(self, forecast: np.ndarray, actual: np.ndarray, axis: int | None = None) -> np.ndarray:
        mean_loss = np.nanmean(self.loss(forecast, actual), axis)
        return 100 * (np.sqrt(mean_loss) if self.root else mean_loss)


def compute_relative_error(forecast: np.ndarray, actual: np.ndarray, threshold: float = CALM_THRESHOLD) -> np.ndarray:
    """Compute (actual - forecast) / actual.

    Parameters
    ----------
    forecast, actual : ndarray
        Per-unit power.
    threshold : float
        Per-unit power below which an observation is excluded.

    Returns
    -------
    ndarray
        The error as a fraction, or NaN for an excluded observation.
    """
    return (actual - forecast) / np.where(actual >= threshold, actual, np.nan)


METRICS = {
    "RMSE": Metric(lambda forecast, actual: (forecast - actual) ** 2, root=True),
    "MAE": Metric(lambda forecast, actual: abs(forecast - actual)),
    "bias": Metric(lambda forecast, actual: forecast - actual),
    "MAPE": Metric(lambda forecast, actual: abs(compute_relative_error(forecast, actual))),
    "RMSPE": Metric(lambda forecast, actual: compute_relative_error(forecast, actual) ** 2, root=True),
}
"""For per-unit power, RMSE, MAE and bias are normalised (nRMSE, nMAE): they are in % of capacity."""
