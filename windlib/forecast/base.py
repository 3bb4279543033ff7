"""The forecasting task, and the interface of every forecaster.

Power is per unit of capacity. The *origin* of a forecast is the row of the newest observation that it may use, and
its issue time is the end of that row.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from windlib.data.panel import FarmPanel, take_rows
from windlib.errors import Diagnostic, InputError

POWER = "power"
WEATHER = "weather"
NEIGHBOURS = "neighbours"
MIN_VALID_FRACTION = 0.9
"""Fraction of a period's steps that must be observed for its mean to be valid. Chosen, not tuned."""


def compute_period_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean along `axis`, ignoring NaN, or NaN where under `MIN_VALID_FRACTION` of the values exist."""
    count = (~np.isnan(values)).sum(axis)
    mean = np.nansum(values, axis) / np.maximum(count, 1)
    return np.where(count >= MIN_VALID_FRACTION * values.shape[axis], mean, np.nan)


@dataclass(frozen=True)
class Task:
    """Forecast the mean power of each target over each of the next `leads` periods.

    On hourly data, `Task(targets, leads=3)` is one to three hours ahead, and `Task(targets, period=24)` the next day.

    Parameters
    ----------
    targets : tuple of str
        Names of the farms to forecast.
    leads : int
        Number of consecutive periods after the origin.
    period : int
        Length of a period, in steps.
    skipped_leads : int
        Number of initial leads that are never used, so that a model need not train on them.
    issue_interval : int
        Steps between forecast origins, counted from the last training row. A model may train on these origins only.
    """

    targets: tuple[str, ...]
    leads: int = 1
    period: int = 1
    skipped_leads: int = 0
    issue_interval: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.targets, str):
            raise InputError(f"`targets` is a sequence of farm names, such as {[self.targets]}, not {self.targets!r}.")

    def get_target_columns(self, farms: FarmPanel) -> list[int]:
        return [farms.get_farm_index(name) for name in self.targets]

    def get_forecast_rows(self, origin_indices: np.ndarray) -> np.ndarray:
        """Return the rows (origin, lead, step) that are forecast."""
        return origin_indices[:, None, None] + 1 + np.arange(self.leads * self.period).reshape(self.leads, self.period)

    def compute_observations(self, farms: FarmPanel, origin_indices: np.ndarray) -> np.ndarray:
        """Return the observed per-unit power (origin, target, lead)."""
        power = take_rows(farms.power[:, self.get_target_columns(farms)], self.get_forecast_rows(origin_indices))
        return compute_period_mean(power, axis=2).swapaxes(1, 2)

    def select_leads(self, rows: np.ndarray, last_training_row: int, fractions: np.ndarray) -> np.ndarray:
        """Return a lead, counted from 0, at which each of `rows` would be forecast.

        `issue_interval` determines it if that exceeds 1. Otherwise `fractions` in [0, 1) select among the used leads.
        """
        if self.issue_interval > 1:
            return self.skipped_leads + (rows - 1 - self.skipped_leads - last_training_row) % self.issue_interval
        return self.skipped_leads + (fractions * (self.leads - self.skipped_leads)).astype(int)

    def get_training_origins(self, farms: FarmPanel) -> np.ndarray:
        """Return one origin for each period, aligned with the last row of `farms`."""
        return np.arange(len(farms.time) - 1 - self.period, -1, -self.period)[::-1]


class Forecaster(ABC):
    """The base class of all forecasters. Hyperparameters are arguments of the constructor.

    Attributes
    ----------
    required_inputs : tuple of str
        Which of `POWER`, `WEATHER` and `NEIGHBOURS` it reads. The output column `lacked` reports their gaps.
    supports_cold_start : bool
        Whether it can forecast a farm without history, from the other farms.
    learns_online : bool
        Whether `predict` learns from all rows since the fit, so that a truncated history changes its forecasts.
    """

    required_inputs: tuple[str, ...] = (POWER,)
    supports_cold_start: bool = False
    learns_online: bool = False

    @cached_property
    def task(self) -> Task:
        """The task that the model was fitted for. `fit` assigns it."""
        raise InputError(f"This {type(self).__name__} is not fitted. Call its fit(farms, task) first.")

    def with_seeds(self, seeds: int) -> Self:
        """Return an unfitted copy with this number of `seeds`, or the model itself if it has no such parameter."""
        return replace(self, seeds=seeds) if is_dataclass(self) and hasattr(self, "seeds") else self

    def describe_drift(self, farms: FarmPanel, origin_indices: np.ndarray) -> list[Diagnostic]:
        """Return a diagnostic for each target whose forecasts from these origins follow a change since the fit."""
        return []

    def create_validation_model(self) -> Forecaster | None:
        """Return an unfitted model whose out-of-fold residuals give this one its prediction intervals.

        None means that the model cannot overfit, so that its in-sample residuals are used.
        """
        return copy.deepcopy(self)

    def fit(self, farms: FarmPanel, task: Task) -> Self:
        """Fit the model.

        Parameters
        ----------
        farms : FarmPanel
            The training rows, and no others.
        task : Task
            What `predict` will forecast.

        Returns
        -------
        Forecaster
            The model itself.
        """
        self.task = task
        return self

    @abstractmethod
    def predict(self, farms: FarmPanel, issued: np.ndarray) -> np.ndarray:
        """Forecast from each origin, without reading any later observation.

        Parameters
        ----------
        farms : FarmPanel
            The history and the weather.
        issued : ndarray of int, shape (origin,)
            The forecast origins, as row indices of `farms`.

        Returns
        -------
        ndarray, shape (seed, origin, target, lead)
            Per-unit power, or NaN where no forecast is possible. A deterministic model has one seed.
        """


class ProbabilisticForecaster(Forecaster):
    """A forecaster that predicts quantiles as well as a point forecast."""

    @abstractmethod
    def predict_distribution(self, farms: FarmPanel, origin_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the point forecast (origin, target, lead) and its quantiles (origin, target, lead, level)."""

    def predict(self, farms: FarmPanel, issued: np.ndarray) -> np.ndarray:
        return self.predict_distribution(farms, issued)[0][None]
