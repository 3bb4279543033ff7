"""Stage 2 of the default model: model output statistics (MOS) for each farm, by Bayesian ridge regression.

The residual of stage 1 is regressed on how the neighbours' forecasts differ from the farm's, and on random Fourier
features of wind speed, direction and time of day. The absolute residual is regressed on the spread of the forecast.
Stage 1 with both corrections, and then that of any `drift`, is the *base forecast*.

To avoid leakage, each regression has several *versions* of its weights, and a query uses one that was not fitted on
its period: one version per fold in training (`OutOfFoldRidge`), and one per day in forecasting (`OnlineRidge`).

References
----------
Ridge regression: https://scikit-learn.org/stable/modules/generated/sklearn.linear_model.Ridge.html

Random Fourier features: the documentation of `sklearn.kernel_approximation.RBFSampler`, after Rahimi and Recht.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from windlib.data.panel import FarmPanel, NWPLookup, take_rows
from windlib.data.schema import HOUR
from windlib.forecast.backtest import FOLD_COUNT
from windlib.forecast.base import Task, compute_period_mean
from windlib.forecast.default.drift import DRIFT_TRAINING_DAYS, DriftFilter
from windlib.forecast.default.ensemble import NO_FOLD
from windlib.forecast.default.nwp_network import NWPForecast, NWPModel
from windlib.forecast.prediction_intervals import (
    LEVELS,
    compute_curve_slope,
    compute_mean,
    scale_quantiles,
    shift_quantiles,
)

FOURIER_FEATURE_COUNT = 96
INVERSE_LENGTH_SCALES = np.array([0.7, 0.7, 0.7, 0.5, 0.5])
"""One for each of `NWPForecast.covariates`, in the RBF kernel that the Fourier features approximate."""
PRIOR_STD = {"neighbour": 0.15, "pooled": 0.5, "level": 0.05, "fourier": 0.07, "control": 0.2, "spread": 0.8}
"""Prior standard deviation of the weights of each group of regressors. "level" is the intercept and the farm's own
forecast, and "control" is the neighbours' simultaneous residuals."""
NOISE_STD = 0.12
"""Standard deviation of the regression's noise, per unit."""
NOISE_AUTOCORRELATION = 0.5
"""AR(1) coefficient of that noise at a lag of one hour."""
SMOOTHING_WEIGHT = 0.2
"""Weight of the previous hour, and of the next hour, in the moving average that smooths the base forecast."""


def count_steps(hours: float, step_hours: float) -> int:
    """Return the nearest number of steps to `hours`, and at least one."""
    return max(round(hours / step_hours), 1)


def _solve_ridge(gram: np.ndarray, output_count: int) -> np.ndarray:
    """Return the posterior mean (input, output) from the Gram matrix of [X, Y], for unit prior and noise variance."""
    input_count = len(gram) - output_count
    return np.linalg.solve(gram[:input_count, :input_count] + np.eye(input_count), gram[:input_count, input_count:])


@dataclass
class OutOfFoldRidge:
    """Ridge regressions for training: version k is fitted on all rows outside fold k."""

    folds: np.ndarray
    gram_matrices: dict[str, np.ndarray] = field(default_factory=dict)
    """The Gram matrix of `data` over all folds, by "name/farm". These keys are stored in saved models."""

    def fit_weights(self, name: str, farm: int, data: np.ndarray, output_count: int) -> np.ndarray:
        """Return weights (version, input, output) for `data` = [X, Y], which has one row for each time."""
        fold_grams = [rows.T @ rows for rows in (data[self.folds == fold] for fold in range(FOLD_COUNT))]
        gram = self.gram_matrices[f"{name}/{farm}"] = np.sum(fold_grams, axis=0)
        return np.stack([_solve_ridge(gram - fold_gram, output_count) for fold_gram in fold_grams])

    def select_versions(self, origin_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.get_folds(rows)

    def get_folds(self, rows: np.ndarray) -> np.ndarray:
        return self.folds.take(rows, mode="clip")

    def split_days(self, row_count: int, day_steps: int) -> list[np.ndarray]:
        """Return the rows of the last days, from which the drift at the end of training is estimated."""
        stops = range(row_count, day_steps - 1, -day_steps)[:DRIFT_TRAINING_DAYS]
        return [np.arange(stop - day_steps, stop) for stop in reversed(stops)]

    def get_gram_matrices(self, farms: list[int]) -> dict[str, np.ndarray]:
        return {key: gram for key, gram in self.gram_matrices.items() if int(key.partition("/")[2]) in farms}


@dataclass
class OnlineRidge:
    """Ridge regressions for forecasting: version k is fitted on the training data plus k days from `first_row` on."""

    gram_matrices: dict[str, np.ndarray]
    first_row: int
    day_steps: int

    def __post_init__(self) -> None:
        if self.first_row < 0:  # the history starts after the fit: start at the day that contains row 0
            self.first_row = -(-self.first_row % self.day_steps)

    def fit_weights(self, name: str, farm: int, data: np.ndarray, output_count: int) -> np.ndarray:
        """Return weights (version, input, output) for `data` = [X, Y], which has one row for each time."""
        gram = np.zeros((data.shape[1], data.shape[1]))
        gram += self.gram_matrices.get(f"{name}/{farm}", 0)  # a cold-start farm has none
        versions = [_solve_ridge(gram, output_count)]
        for day in self.split_days(len(data), self.day_steps):
            rows = data[day]
            gram += rows.T @ rows
            versions.append(_solve_ridge(gram, output_count))
        return np.stack(versions)

    def split_days(self, row_count: int, day_steps: int) -> list[np.ndarray]:
        """Return the rows that each version adds."""
        stops = range(self.first_row + day_steps, row_count + 1, day_steps)
        return [np.arange(max(stop - day_steps, 0), stop) for stop in stops]

    def select_versions(self, origin_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        day_counts = ((origin_indices + 1 - self.first_row) // self.day_steps).clip(0)
        return np.broadcast_to(day_counts, rows.shape)

    def get_folds(self, rows: np.ndarray) -> np.ndarray:
        return np.full_like(rows, NO_FOLD)


type RidgeStrategy = OutOfFoldRidge | OnlineRidge


def draw_fourier_features(rng: np.random.Generator) -> np.ndarray:
    """Return a row of random frequencies for each covariate, and a last row of phases."""
    frequencies = rng.normal(size=(len(INVERSE_LENGTH_SCALES), FOURIER_FEATURE_COUNT)) * INVERSE_LENGTH_SCALES[:, None]
    return np.vstack([frequencies, rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT)])


@dataclass
class SiteRegression:
    """The regressions of one farm: one shifts the quantiles of stage 1, and one scales their spread."""

    farm: int
    fourier_features: np.ndarray
    step_hours: float
    shrinkage_weight: float

    def fit(self, ridge: RidgeStrategy, past: NWPForecast, residuals: np.ndarray) -> Self:
        """Fit every version to the `past` forecasts of stage 1 and their `residuals` (time, farm)."""
        x = self._build_regressors(past)
        y = residuals[:, self.farm]
        is_missing = np.isnan(y)
        row_weight = np.sqrt(min(self.step_hours, 1))  # the rows of one hour count as one observation
        lag = count_steps(1, self.step_hours)

        # The neighbours' simultaneous residuals are control variables: they absorb the NWP error that all farms
        # share. They are unknown at the issue time, so their weights are discarded.
        controls = PRIOR_STD["control"] * np.nan_to_num(np.delete(residuals, self.farm, axis=1))
        data = np.hstack([x, controls, y[:, None]])
        # Prewhitening removes the AR(1) autocorrelation of the noise.
        data[is_missing] = 0
        data[lag:] -= NOISE_AUTOCORRELATION ** max(self.step_hours, 1) * data[:-lag]
        data[is_missing] = 0
        weights = ridge.fit_weights("shift", self.farm, data * (row_weight / NOISE_STD), 1)[:, : x.shape[1], 0]
        # Stage 1 fits a long history itself, so the shift is then damped by up to a half.
        self.shift_weights = weights * (1 - self.shrinkage_weight**2 / 2)

        spread = compute_mean(abs(past.quantiles[:, self.farm] - past.mean[:, [self.farm]]))
        data = np.nan_to_num(np.c_[spread, abs(y) - spread]) * ~is_missing[:, None]
        weights = ridge.fit_weights("spread", self.farm, data * row_weight * PRIOR_STD["spread"], 1)[:, 0, 0]
        self.spread_factors = (1 + weights).clip(0.5, 2)
        return self

    def predict(self, forecast: NWPForecast, pair_indices: np.ndarray, versions: np.ndarray) -> np.ndarray:
        """Return corrected quantiles (*pair_indices.shape, level) for pairs of `forecast`, each by its version."""
        version_count = len(self.shift_weights)
        unique_keys, inverse = np.unique(pair_indices * version_count + versions, return_inverse=True)
        pair, version = np.divmod(unique_keys, version_count)
        # `_build_regressors` does not read the quantiles, so an empty slice avoids copying them.
        x = self._build_regressors(NWPForecast(forecast.quantiles[:0], *(values[pair] for values in forecast[1:])))
        shift = np.einsum("ki,ki->k", x, self.shift_weights[version])[:, None]
        quantiles = shift_quantiles(forecast.quantiles[pair, self.farm], shift)
        mean = forecast.mean[pair, self.farm, None] + shift
        return scale_quantiles(quantiles, mean, self.spread_factors[version, None])[inverse.reshape(pair_indices.shape)]

    def _build_regressors(self, forecast: NWPForecast) -> np.ndarray:
        """Return (pair, regressor), each scaled by its prior standard deviation, and zero where it is missing."""
        mean = forecast.mean[:, [self.farm]]
        angles = forecast.covariates[:, self.farm] @ self.fourier_features[:-1] + self.fourier_features[-1]
        fourier = np.cos(angles.astype(np.float32)) * np.sqrt(2 / self.fourier_features.shape[1])
        regressors = [
            PRIOR_STD["neighbour"] * (forecast.mean - mean),
            PRIOR_STD["pooled"] * (forecast.pooled_mean[:, [self.farm]] - mean),
            PRIOR_STD["level"] * (mean - 0.3),
            np.full_like(mean, PRIOR_STD["level"]),
            PRIOR_STD["fourier"] * (compute_curve_slope(mean) + 0.1) * fourier,
        ]
        x = np.hstack(regressors)
        return np.where(np.isnan(x), 0, x)


class Queries(NamedTuple):
    """Requested forecasts for one farm. Each query is an origin and a lead, counted from 0."""

    farm: int
    origin_indices: np.ndarray
    leads: np.ndarray
    masks_nwp: np.ndarray | bool = False
    """Input dropout in training: whether stage 3 must forecast without NWP."""
    delay_steps: np.ndarray | int = 0
    """Input dropout in training: how many of the latest observations are masked."""

    def get_period_starts(self, task: Task) -> np.ndarray:
        return self.origin_indices + 1 + self.leads * task.period


class BaseForecast(NamedTuple):
    """The output of stage 2 for one farm."""

    quantiles: np.ndarray
    """(query, level), NaN where there is no NWP."""
    ramps: np.ndarray
    """(query, 2): the mean an hour before the period, and an hour after it, minus the period's mean."""


@dataclass
class BaseForecaster:
    """Stages 1 and 2 on the first `row_count` rows, and for queries with origins in those rows.

    The constructor runs stage 1, whose `residuals` are shaped (time, farm). `fit_regressions` then fits stage 2, and
    sets its `base_residuals` (time,) by farm. Without an `nwp_model`, both are the residuals of `mean_power`.
    It also updates the `drift_filters`, by farm. Their versions follow the days, so only an `OnlineRidge` applies them.
    """

    farms: FarmPanel
    task: Task
    mean_power: np.ndarray
    nwp_model: NWPModel | None
    fourier_features: np.ndarray
    ridge: RidgeStrategy
    row_count: int
    drift_filters: dict[int, DriftFilter]

    def __post_init__(self) -> None:
        self.rows = np.arange(self.row_count)
        self.step_hours = self.farms.step / HOUR
        self.power = take_rows(self.farms.power, self.rows).clip(0, 1)
        self.residuals = self.power - self.mean_power
        if self.nwp_model:
            self.lookup = NWPLookup(self.farms, self.nwp_model.columns)
            self.past = self.nwp_model.predict(self.lookup, self.rows, self.rows, self.ridge.get_folds(self.rows))
            self.residuals = self.power - self.past.mean

    def fit_regressions(self, farm_indices: Iterable[int]) -> Self:
        """Fit stage 2 for the farms that `predict` will be asked for."""
        self.regressions: dict[int, SiteRegression] = {}
        self.base_residuals = {farm: self.residuals[:, farm] for farm in farm_indices}
        if not self.nwp_model:
            return self
        versions = self.ridge.select_versions(self.rows - 1, self.rows)
        days = self.ridge.split_days(self.row_count, count_steps(24, self.step_hours))
        for farm in self.base_residuals:
            shrinkage_weight = self.nwp_model.shrinkage_weight[farm]
            regression = SiteRegression(farm, self.fourier_features, self.step_hours, shrinkage_weight)
            self.regressions[farm] = regression.fit(self.ridge, self.past, self.residuals)
            past, power = regression.predict(self.past, self.rows, versions), self.power[:, farm]
            if farm in self.drift_filters:
                self.drift_filters[farm] = self.drift_filters[farm].update(past, power, days, self.step_hours)
            self.base_residuals[farm] = power - compute_mean(self._correct_drift(farm, past, versions))
        return self

    def estimate_total_drift(self, farm: int) -> DriftFilter:
        """Return the drift from the regressions of the fit. `drift_filters` lack the part that their updates absorb."""
        drift, days = self.drift_filters[farm], self.ridge.split_days(self.row_count, count_steps(24, self.step_hours))
        past = self.regressions[farm].predict(self.past, self.rows, np.zeros_like(self.rows))
        return drift.update(past, self.power[:, farm], days, self.step_hours)

    def _correct_drift(self, farm: int, quantiles: np.ndarray, versions: np.ndarray) -> np.ndarray:
        is_applied = farm in self.drift_filters and isinstance(self.ridge, OnlineRidge)
        return self.drift_filters[farm].correct(quantiles, versions) if is_applied else quantiles

    def predict(self, queries_by_farm: list[Queries]) -> Iterator[BaseForecast]:
        """Yield the base forecast of each item of `queries_by_farm`."""
        if not self.nwp_model:
            for count in [len(queries.leads) for queries in queries_by_farm]:
                yield BaseForecast(np.full((count, len(LEVELS)), np.nan), np.zeros((count, 2)))
            return

        # Stage 1 runs once for all farms: an hour before each period, an hour after it, and on each of its steps.
        period = self.task.period
        hour_steps = count_steps(1, self.step_hours)
        offsets = [-hour_steps, period - 1 + hour_steps, *range(period)]
        origins = np.concatenate([queries.origin_indices for queries in queries_by_farm])[:, None]
        rows = np.concatenate([queries.get_period_starts(self.task) for queries in queries_by_farm])[:, None] + offsets
        forecast, pair_indices = self._predict_unique_pairs(self.nwp_model, origins, rows)
        versions = self.ridge.select_versions(origins, rows)

        stop = 0
        for queries in queries_by_farm:
            start, stop = stop, stop + len(queries.leads)
            corrected = self.regressions[queries.farm].predict(forecast, pair_indices[start:stop], versions[start:stop])
            corrected = self._correct_drift(queries.farm, corrected, versions[start:stop])
            adjacent = corrected[:, :2]
            quantiles = compute_period_mean(corrected[:, 2:], axis=1)
            if period == 1 and self.step_hours <= 1:
                quantiles = quantiles + SMOOTHING_WEIGHT * np.nan_to_num(adjacent - quantiles[:, None]).sum(axis=1)
            yield BaseForecast(quantiles, np.nan_to_num(compute_mean(adjacent - quantiles[:, None])))

    def _predict_unique_pairs(
        self, model: NWPModel, origins: np.ndarray, rows: np.ndarray
    ) -> tuple[NWPForecast, np.ndarray]:
        """Return stage 1 for the unique pairs, and the index of each given pair. Pairs in `past` are reused."""
        origins, rows, pair_indices = self.lookup.deduplicate_pairs(origins, rows)
        forecast = NWPForecast(*(values.take(rows, axis=0, mode="clip") for values in self.past))
        has_other_runs = self.lookup.count_known_runs(origins) != self.lookup.count_known_runs(rows)
        is_new = (rows < 0) | (rows >= self.row_count) | has_other_runs
        if is_new.any():
            new_forecast = model.predict(self.lookup, origins[is_new], rows[is_new], self.ridge.get_folds(rows[is_new]))
            for values, new_values in zip(forecast, new_forecast, strict=True):
                values[is_new] = new_values
        return forecast, pair_indices
