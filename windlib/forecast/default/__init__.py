"""The default forecaster, for farms with a short history. docs/benchmarks.md measures it.

It has four stages:

1. Quantile regression (`nwp_network`). One network for all farms maps numerical weather prediction (NWP) to power.
2. Model output statistics (`site_regression`). Online ridge regression adapts stage 1 to each farm, and `drift`
   follows its changes since the fit. The result is the *base forecast*.
3. Residual correction (`residual_correction`). An autoregressive model and a second network
   predict the residual of the base forecast from the latest residuals of the farm and its neighbours.
4. Calibration (`windlib.forecast.prediction_intervals`). The quantiles are scaled so that the 10-90% prediction
   interval covers 80% of the farm's observations.

Without NWP, the farm's climatological quantiles replace stages 1 and 2. The stages are stacked: each is trained on
the out-of-fold forecasts of the previous one. `ensemble` trains both networks.

A *row* is one time step of the `FarmPanel`, and a *period* is the `task.period` rows whose mean power is forecast. A
*query* requests one period of one farm: its *origin* is the last row known at the issue time, and its *lead* counts
the periods between the two, so lead 0 is the next period. A *cold-start* farm has NWP but little or no past power.

Power is per unit of capacity, and a residual is the observation minus the forecast. Unless a constant in this package
states another source, it was set by trial before the benchmarks' test year was scored.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from windlib.data.panel import FarmPanel, take_rows
from windlib.data.schema import HOUR
from windlib.errors import Diagnostic, InputError
from windlib.forecast import prediction_intervals
from windlib.forecast.backtest import assign_folds
from windlib.forecast.base import NEIGHBOURS, POWER, WEATHER, ProbabilisticForecaster, Task, compute_period_mean
from windlib.forecast.default.drift import NO_DRIFT, DriftFilter, find_plateau
from windlib.forecast.default.nwp_network import NWPModel
from windlib.forecast.default.residual_correction import (
    MAX_AGE_HOURS,
    FarmStatistics,
    FeatureBuilder,
    ResidualCorrector,
)
from windlib.forecast.default.site_regression import (
    BaseForecaster,
    OnlineRidge,
    OutOfFoldRidge,
    Queries,
    RidgeStrategy,
    count_steps,
    draw_fourier_features,
)
from windlib.forecast.prediction_intervals import LEVELS, P50_INDEX, compute_mean, scale_quantiles
from windlib.papers.settings import check_counts

MAX_QUERIES = 200_000
"""Maximum number of queries in stage 3's training set, and in one chunk of predictions. It bounds the memory."""
INPUT_DROPOUT_RATE = 0.08
"""Fraction of the training queries whose NWP is masked, and fraction whose latest observations are masked."""
MAX_OVERSAMPLING = 4
"""Farms are sampled in proportion to their history, but a short history is oversampled by up to this factor."""
MIN_PERIODS = 8
"""Minimum number of observed periods of a farm: two for each fold."""
MIN_DRIFT_SHRINKAGE_WEIGHT = 0.25
"""That of 12 days of history. With less, a farm differs from its model even without drift, so none is reported."""
MAX_FARMS = 100
"""The number of cross-farm weights in stage 1 grows with the square of the farm count."""


@dataclass
class DefaultForecaster(ProbabilisticForecaster):
    """The four-stage model of this package.

    Parameters
    ----------
    seeds : int
        Multiplies the size of both ensembles, which have 8 and 4 networks by default.
    """

    seeds: int = 1

    required_inputs = (POWER, WEATHER, NEIGHBOURS)
    supports_cold_start = True
    learns_online = True

    def __post_init__(self) -> None:
        check_counts(seeds=self.seeds)

    def fit(self, farms: FarmPanel, task: Task) -> Self:
        if len(farms.names) > MAX_FARMS:
            raise InputError(
                f"The history has {len(farms.names)} farms, and `model='default'` takes at most {MAX_FARMS}. "
                "Keep those nearest to the target."
            )
        is_observed = ~np.isnan(farms.power).all(axis=1)
        # Drop trailing rows without power, unless `task.issue_interval` > 1, which is counted from the last row.
        row_count = len(is_observed) if task.issue_interval > 1 else int(np.flatnonzero(is_observed).max(initial=0)) + 1
        period_starts = task.get_training_origins(farms.slice_rows(0, row_count)) + 1
        observations = _average_periods(farms.power, period_starts, task.period).clip(0, 1)  # (period, farm)
        period_counts = np.isfinite(observations).sum(axis=0)
        _validate_period_counts(farms, task, period_counts)

        rng = np.random.default_rng(0)
        step_hours = farms.step / HOUR
        ridge = OutOfFoldRidge(assign_folds(is_observed[:row_count], step_hours, task.period))
        self.task = task
        self.trained_until = farms.time[row_count - 1]
        self.farm_statistics = FarmStatistics.from_panel(farms)
        self.fourier_features = draw_fourier_features(rng)

        # Stage 1.
        self.nwp_model = NWPModel.fit(farms, task, ridge.folds, self.seeds, rng) if farms.weather else None

        # Stage 2, and the ARX model of stage 3. Their Gram matrices are the start of the online updates.
        periods = _sample_training_periods(rng, task, observations)
        self.drift_probabilities = np.tile(NO_DRIFT, (len(farms.names), 1)) if self.nwp_model else np.zeros(0)
        self.plateaus = np.array([find_plateau(power, count_steps(24, step_hours)) for power in farms.power.T])
        builder = self._fit_regressions(farms, ridge, row_count, list(periods))
        for farm, drift in builder.base.drift_filters.items():
            self.drift_probabilities[farm] = drift.probabilities[-1]
        self.gram_matrices = ridge.get_gram_matrices(task.get_target_columns(farms))

        # The rest of stage 3.
        queries = [
            _sample_training_queries(rng, task, farm, period_starts[indices], row_count - 1, step_hours)
            for farm, indices in periods.items()
        ]
        features = builder.build_features(queries)
        labels = np.concatenate([observations[indices, farm] for farm, indices in periods.items()])
        folds = ridge.get_folds(period_starts[np.concatenate(list(periods.values()))])
        history_hours = period_counts * min(step_hours, 1)  # the effective sample size: at most one value per hour
        self.corrector = ResidualCorrector.fit(features, labels, folds, float(history_hours.sum()), self.seeds, rng)

        # Stage 4 starts from the corrector's out-of-fold coverage.
        self.coverage_prior_weight = prediction_intervals.compute_prior_weight(history_hours)
        return self

    def predict_distribution(self, farms: FarmPanel, origin_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the quantiles, or NaN for a query with neither NWP nor power within `MAX_AGE_HOURS`."""
        task = self.task
        day_steps = count_steps(24, farms.step / HOUR)
        builder, origin_indices = self._update_online(farms, origin_indices)
        first_new_row = (self.trained_until - builder.base.farms.time[0]) // farms.step + 1

        # Stages 1 to 3 answer calibration queries on the rows since the fit, and then the requested queries.
        calibration_origins, calibration_leads = prediction_intervals.select_calibration_queries(
            task, first_new_row, origin_indices.max(), day_steps
        )
        origins = np.repeat(origin_indices, task.leads)
        leads = np.tile(np.arange(task.leads), len(origin_indices))
        quantiles, has_nwp = self._predict_uncalibrated(
            builder, np.r_[calibration_origins, origins], np.r_[calibration_leads, leads]
        )

        # Stage 4. If the model uses NWP, a query without it gets a fixed scale factor and does not update the others.
        calibration_starts = calibration_origins + 1 + calibration_leads * task.period
        lacks_nwp = has_nwp != (self.nwp_model is not None)
        coverage_without_nwp, coverage_with_nwp = self.corrector.coverage
        prior_coverage = coverage_with_nwp if self.nwp_model else coverage_without_nwp
        count = len(calibration_starts)
        means, calibrated = [], []
        for target, farm in enumerate(task.get_target_columns(farms)):
            past, requested = np.split(quantiles[target], [count])
            observations = _average_periods(builder.base.power[:, farm], calibration_starts, task.period)
            is_valid = ~lacks_nwp[target, :count] & ~np.isnan(observations + past[:, 0])
            updates = prediction_intervals.update_scale_factors(
                prior_coverage, self.coverage_prior_weight[farm], past[is_valid], observations[is_valid]
            )
            last_rows = calibration_starts[is_valid] + task.period - 1
            factors = updates[last_rows.searchsorted(origins, "right")]
            factors[lacks_nwp[target, count:]] = prediction_intervals.select_scale_factor(coverage_without_nwp)
            means.append(compute_mean(requested))
            calibrated.append(scale_quantiles(requested, requested[:, [P50_INDEX]], factors[:, None]))
        shape = len(task.targets), len(origin_indices), task.leads
        return np.reshape(means, shape).swapaxes(0, 1), np.reshape(calibrated, (*shape, -1)).swapaxes(0, 1)

    def predict_out_of_fold(self, farms: FarmPanel, origin_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `predict_distribution`, for the training panel: each period by the members that did not train on it."""
        task, row_count = self.task, (self.trained_until - farms.time[0]) // farms.step + 1
        is_observed = ~np.isnan(farms.power[:row_count]).all(axis=1)
        ridge = OutOfFoldRidge(assign_folds(is_observed, farms.step / HOUR, task.period))
        builder = self._fit_regressions(farms, ridge, row_count, task.get_target_columns(farms))
        origins, leads = np.repeat(origin_indices, task.leads), np.tile(np.arange(task.leads), len(origin_indices))
        quantiles, _ = self._predict_uncalibrated(builder, origins, leads)
        quantiles = quantiles.reshape(len(task.targets), -1, task.leads, len(LEVELS)).swapaxes(0, 1)
        factor = prediction_intervals.select_scale_factor(self.corrector.coverage[int(self.nwp_model is not None)])
        return compute_mean(quantiles), scale_quantiles(quantiles, quantiles[..., [P50_INDEX]], factor)

    def describe_drift(self, farms: FarmPanel, origin_indices: np.ndarray) -> list[Diagnostic]:
        if not self.nwp_model:
            return []
        builder, origins = self._update_online(farms, origin_indices)
        base, times = builder.base, farms.time[origin_indices] + farms.step
        versions = base.ridge.select_versions(origins, origins)
        return [
            diagnostic
            for farm in base.drift_filters
            if self.nwp_model.shrinkage_weight[farm] >= MIN_DRIFT_SHRINKAGE_WEIGHT
            for diagnostic in base.estimate_total_drift(farm).describe(farms.names[farm], versions, times)
        ]

    def _update_online(self, farms: FarmPanel, origin_indices: np.ndarray) -> tuple[FeatureBuilder, np.ndarray]:
        """Repeat the daily updates since the fit. Also return the origins, as rows of the builder's shorter panel."""
        task, day_steps = self.task, count_steps(24, farms.step / HOUR)
        first_new_row = (self.trained_until - farms.time[0]) // farms.step + 1
        # Keep the rows since the fit, the lags before them, and the NWP beyond the last lead.
        start = max(min(first_new_row, origin_indices.min()) - day_steps * (MAX_AGE_HOURS // 24 + 1), 0)
        farms = farms.slice_rows(start, origin_indices.max() + task.leads * task.period + 2 * day_steps)
        origins, ridge = origin_indices - start, OnlineRidge(self.gram_matrices, first_new_row - start, day_steps)
        return self._fit_regressions(farms, ridge, origins.max() + 1, task.get_target_columns(farms)), origins

    def _fit_regressions(
        self, farms: FarmPanel, ridge: RidgeStrategy, row_count: int, farm_indices: list[int]
    ) -> FeatureBuilder:
        """Fit the ridge regressions of some farms on the first `row_count` rows: out of fold, or online."""
        climates = self.farm_statistics.quantiles
        # A model without NWP, or of formats 1 to 3, has no drift probabilities.
        drift_farms = farm_indices if len(self.drift_probabilities) else []
        filters = {
            farm: DriftFilter(climates[farm], self.drift_probabilities[[farm]], self.plateaus[farm])
            for farm in drift_farms
        }
        base = BaseForecaster(
            farms, self.task, compute_mean(climates), self.nwp_model, self.fourier_features, ridge, row_count, filters
        )
        return FeatureBuilder(base.fit_regressions(farm_indices), self.farm_statistics).fit_arx()

    def _predict_uncalibrated(
        self, builder: FeatureBuilder, origin_indices: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles (target, query, level) of stage 3, and whether each query had NWP."""
        targets = self.task.get_target_columns(builder.base.farms)
        chunk_size = MAX_QUERIES // (len(targets) * self.task.period) + 1
        quantiles, has_nwp = [], []
        for start in range(0, len(origin_indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            features = builder.build_features([Queries(farm, origin_indices[chunk], leads[chunk]) for farm in targets])
            has_input = features.has_nwp | features.has_power
            folds = builder.base.ridge.get_folds(origin_indices[chunk] + 1 + leads[chunk] * self.task.period)
            corrected = np.where(
                has_input[:, None], self.corrector.predict(features, np.tile(folds, len(targets))), np.nan
            )
            quantiles.append(corrected.reshape(len(targets), -1, len(LEVELS)))
            has_nwp.append(features.has_nwp.reshape(len(targets), -1))
        return np.concatenate(quantiles, axis=1), np.concatenate(has_nwp, axis=1)


def _average_periods(power: np.ndarray, period_starts: np.ndarray, period: int) -> np.ndarray:
    """Return the mean of `power` over the `period` rows from each start."""
    return compute_period_mean(take_rows(power, period_starts[:, None] + np.arange(period)), axis=1)


def _validate_period_counts(farms: FarmPanel, task: Task, period_counts: np.ndarray) -> None:
    """Raise unless each target has `MIN_PERIODS` observations, or has NWP and another farm that has as many."""
    allows_cold_start = farms.weather and period_counts.max() >= MIN_PERIODS
    for name, count in zip(task.targets, period_counts[task.get_target_columns(farms)], strict=True):
        if count < MIN_PERIODS and not allows_cold_start:
            raise InputError(f"Farm {name!r} has {count} past values of power, and training needs {MIN_PERIODS}.")


def _sample_training_periods(rng: np.random.Generator, task: Task, observations: np.ndarray) -> dict[int, np.ndarray]:
    """Return, by farm, indices into `observations` (period, farm), drawn with replacement."""
    counts = np.isfinite(observations).sum(axis=0)
    weights = np.minimum(MAX_OVERSAMPLING * counts, counts.max()) * (counts >= MIN_PERIODS)
    lead_count = 1 if task.issue_interval > 1 else task.leads - task.skipped_leads
    draws_per_period = 4 * lead_count + 500 / weights.sum()  # four for each lead, and 500 more in total
    sizes = np.ceil(weights * min(MAX_QUERIES / task.period / weights.sum(), draws_per_period)).astype(int)
    return {
        int(farm): rng.choice(np.flatnonzero(np.isfinite(observations[:, farm])), sizes[farm])
        for farm in np.flatnonzero(sizes)
    }


def _sample_training_queries(
    rng: np.random.Generator, task: Task, farm: int, period_starts: np.ndarray, last_row: int, step_hours: float
) -> Queries:
    """Return a query for each period, with a random lead and input dropout.

    Unless `task.issue_interval` determines them, half of the leads are uniform. The others are log-uniform, since the
    correction is largest at short leads.
    """
    size = len(period_starts)
    lead_count = task.leads - task.skipped_leads
    log_uniform = ((lead_count + 1) ** rng.random(size) - 1) / lead_count
    fractions = np.where(rng.random(size) < 0.5, log_uniform, rng.random(size))
    leads = np.minimum(task.select_leads(period_starts, last_row, fractions), (period_starts - 1) // task.period)
    masks_nwp, masks_power = rng.random((2, size)) < INPUT_DROPOUT_RATE
    delay_steps = masks_power * ((2 * MAX_AGE_HOURS / step_hours) ** rng.random(size)).astype(int)
    return Queries(farm, period_starts - 1 - leads * task.period, leads, masks_nwp, delay_steps)
