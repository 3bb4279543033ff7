import numpy as np
import pytest

from windlib.forecast.base import compute_period_mean
from windlib.forecast.scores import METRICS


def test_metrics_match_known_values():
    forecast, actual = np.array([0.3, 0.3, 0.11]), np.array([0.2, 0.4, 0.01])  # the last day is calm
    scores = {name: metric(forecast, actual) for name, metric in METRICS.items()}
    assert scores == pytest.approx({"MAE": 10, "RMSE": 10, "bias": 10 / 3, "MAPE": 37.5, "RMSPE": 39.5285}, abs=1e-4)


def test_the_mean_of_an_incomplete_period_is_nan():
    days = np.where(np.arange(24) < [[2], [3]], np.nan, 0.5)
    np.testing.assert_array_equal(compute_period_mean(days, axis=1), [0.5, np.nan])
