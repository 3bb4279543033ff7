"""The baselines that any model has to beat: persistence, climatology and a power curve."""

from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from windlib.data.panel import FarmPanel, take_rows
from windlib.errors import InputError
from windlib.forecast.base import WEATHER, Forecaster, Task, compute_period_mean


def _select_training_farms(farms: FarmPanel, farm: int) -> np.ndarray:
    """Return a mask of the farms to train on: `farm` itself, or all if it has no history."""
    return (np.arange(len(farms.names)) == farm) | np.isnan(farms.power[:, farm]).all()


class _Baseline(Forecaster):
    def create_validation_model(self) -> Forecaster | None:
        """Return None for the three baselines, which cannot overfit. A subclass of them might."""
        return None if type(self) in (Persistence, Climatology, PowerCurve) else super().create_validation_model()


class Persistence(_Baseline):
    """Forecasts the mean power of the last period at every lead. Gaps are forward-filled."""

    def predict(self, farms: FarmPanel, issued: np.ndarray) -> np.ndarray:
        power = pd.DataFrame(farms.power[:, self.task.get_target_columns(farms)]).ffill().to_numpy()
        last_period = compute_period_mean(take_rows(power, issued[:, None] - np.arange(self.task.period)), axis=1)
        return np.repeat(last_period[None, ..., None], self.task.leads, axis=-1)


class Climatology(_Baseline):
    """Forecasts the mean power of the training data at every lead."""

    required_inputs = ()
    supports_cold_start = True

    def fit(self, farms: FarmPanel, task: Task) -> Self:
        masks = [_select_training_farms(farms, farm) for farm in task.get_target_columns(farms)]
        self.mean = np.array([np.nanmean(farms.power[:, mask]) for mask in masks])
        return super().fit(farms, task)

    def predict(self, farms: FarmPanel, issued: np.ndarray) -> np.ndarray:
        return np.tile(self.mean[:, None], (1, len(issued), 1, self.task.leads))


class PowerCurve(_Baseline):
    """Maps the NWP wind speed to power by isotonic regression (`scipy.optimize.isotonic_regression`)."""

    required_inputs = (WEATHER,)
    supports_cold_start = True

    def fit(self, farms: FarmPanel, task: Task) -> Self:
        if "wind_speed" not in farms.weather:
            raise InputError("The model 'power-curve' needs `weather` with a wind speed.")
        rows = np.arange(len(farms.time))
        speed = farms.get_nwp("wind_speed", rows, rows)
        self.curves = []
        for farm in task.get_target_columns(farms):
            is_usable = ~np.isnan(speed + farms.power) & _select_training_farms(farms, farm)
            if not is_usable.any():
                raise InputError(
                    f"The model 'power-curve' needs past times with both power and `weather` for {farms.names[farm]!r}."
                )
            power = pd.Series(farms.power[is_usable]).groupby(speed[is_usable]).agg(["mean", "size"])
            curve = isotonic_regression(power["mean"], weights=power["size"])
            knots = np.union1d(curve.blocks[:-1], curve.blocks[1:] - 1)
            self.curves.append((power.index.to_numpy()[knots], curve.x[knots]))
        return super().fit(farms, task)

    def predict(self, farms: FarmPanel, issued: np.ndarray) -> np.ndarray:
        speed = farms.get_nwp("wind_speed", issued[:, None, None], self.task.get_forecast_rows(issued))
        columns = self.task.get_target_columns(farms)
        power = [np.interp(speed[..., farm], *curve) for farm, curve in zip(columns, self.curves, strict=True)]
        return compute_period_mean(np.stack(power, axis=1), axis=-1)[None]
