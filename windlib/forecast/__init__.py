"""Forecasters behind one interface, their backtest and their scores.

`fitted` and `compare` are the functions `windlib.fit` and `windlib.backtest`. Both take their inputs through
`preprocessing`, and accept any `base.Forecaster`: the `baselines`, the papers' `models`, or the `default` model.
The package exports the names that the notebooks use.
"""

lazy from windlib.forecast.backtest import roll_forecasts
lazy from windlib.forecast.base import Forecaster, Task
lazy from windlib.forecast.baselines import Climatology, Persistence, PowerCurve
lazy from windlib.forecast.default.residual_correction import compute_autoregressive_forecast
lazy from windlib.forecast.models.grgan import (
    SVR,
    VALIDATION_INTERVAL,
    CNNForecaster,
    GRGANForecaster,
    LSTMForecaster,
    OriginalRGANForecaster,
)
lazy from windlib.forecast.models.sagru import SAGRUForecaster, WindowBuilder, compute_neighbour_correlations
lazy from windlib.forecast.models.sagru_cso import CSOObjective, SAGRUCSOForecaster
lazy from windlib.forecast.schedule import format_duration
lazy from windlib.forecast.scores import CALM_THRESHOLD, METRICS, Metric, compute_relative_error
lazy from windlib.forecast.selection import compute_rmse_gain

__all__ = [
    "CALM_THRESHOLD",
    "METRICS",
    "SVR",
    "VALIDATION_INTERVAL",
    "CNNForecaster",
    "CSOObjective",
    "Climatology",
    "Forecaster",
    "GRGANForecaster",
    "LSTMForecaster",
    "Metric",
    "OriginalRGANForecaster",
    "Persistence",
    "PowerCurve",
    "SAGRUCSOForecaster",
    "SAGRUForecaster",
    "Task",
    "WindowBuilder",
    "compute_autoregressive_forecast",
    "compute_neighbour_correlations",
    "compute_relative_error",
    "compute_rmse_gain",
    "format_duration",
    "roll_forecasts",
]
