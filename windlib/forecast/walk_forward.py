"""The forecasts of a backtest. Each fit uses the data that has arrived by its first issue, and serves until the next.

A refit repeats the preprocessing too, so it equals `windlib.fit` at that time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from windlib.data.panel import FarmPanel
from windlib.data.schema import ParsedTable
from windlib.errors import Diagnostic, InputError
from windlib.forecast import copula, input_checks
from windlib.forecast import models as registry
from windlib.forecast.availability import predict_power
from windlib.forecast.base import WEATHER, Forecaster, ProbabilisticForecaster, Task
from windlib.forecast.blend import BlendForecaster
from windlib.forecast.fitted import fit_model, has_training_data
from windlib.forecast.prediction_intervals import LEVELS
from windlib.forecast.preprocessing import ModelInputs, Preprocessor, TrainingTables
from windlib.forecast.schedule import Issues
lazy from windlib.forecast.default import DefaultForecaster
lazy from windlib.runtime.jobs import run_jobs


class ModelForecasts(NamedTuple):
    """One model's forecasts (issue, point) of one farm, in the unit of power, with their column `lacked`.

    `past_levels` are the quantile levels of the observations in training, from which a total takes its dependence.
    """

    points: np.ndarray
    quantiles: np.ndarray
    missing_inputs: np.ndarray
    drift: list[Diagnostic]
    past_levels: np.ndarray | None = None


@dataclass
class FarmForecasts:
    """The forecasts of one farm, by model. `error` is the reason why a requested model has none."""

    models: dict[str, ModelForecasts] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class FitPeriod:
    """The `issues` that one fit serves. `models` are the requested ones, to which the baselines are added."""

    inputs: ModelInputs
    issues: Issues
    targets: tuple[str, ...]
    models: Mapping[str, Forecaster]
    vendors: Mapping[str, ParsedTable]
    needs_past_levels: bool
    _default_fits: dict[tuple[int, Task], ProbabilisticForecaster] = field(default_factory=dict, init=False)

    @property
    def training(self) -> FarmPanel:
        return self.inputs.farms.slice_rows(0, int(self.issues.origins[0] + 1))

    def forecast_farms(self) -> dict[str, FarmForecasts]:
        """Run the default model and the baselines once for all farms, and any other model in a job for each farm."""
        models = dict(self.models)
        for name, baseline in map(registry.build_model, registry.BASELINES):
            if self.inputs.farms.weather or WEATHER not in baseline.required_inputs:
                models.setdefault(name, baseline)
        results = {farm: FarmForecasts() for farm in self.targets}
        training, cold_start_farms = self.training, self.inputs.schema.cold_start_farms
        trainable = [farm for farm in self.targets if has_training_data(farm, self.inputs, training)]
        for name, model in models.items():
            is_joint = (
                isinstance(model, DefaultForecaster | BlendForecaster)
                or registry.get_model_name(type(model)) in registry.BASELINES
            )
            targets = [farm for farm in trainable if model.supports_cold_start or farm not in cold_start_farms]
            if is_joint and targets:
                with suppress(InputError):  # the job of each farm finds the farms that cause it
                    for farm, forecasts in zip(targets, self._forecast_targets(model, targets), strict=True):
                        results[farm].models[name] = forecasts

        incomplete = [farm for farm, result in results.items() if len(result.models) < len(models)]
        if not incomplete:
            return results
        jobs = [(self, farm, models, results[farm]) for farm in incomplete]
        return results | dict(zip(incomplete, run_jobs(FitPeriod.complete_forecasts, jobs, cached=False), strict=True))

    def complete_forecasts(self, farm: str, models: Mapping[str, Forecaster], joint: FarmForecasts) -> FarmForecasts:
        """Add those of the `models` that `joint` lacks. A baseline that cannot be fitted becomes a diagnostic."""
        result = FarmForecasts()
        for name, model in models.items():
            try:
                result.models[name] = joint.models.get(name) or self._forecast_targets(model, [farm])[0]
            except InputError as error:
                if name in self.models:
                    return FarmForecasts(error=f"{name}: {error}")
                result.diagnostics.append(Diagnostic("baseline-excluded", f"{name} is excluded. {error}", farm))
        return result

    def _fit_model(self, model: Forecaster, task: Task) -> ProbabilisticForecaster:
        """A blend shares the fit of its default model."""
        if isinstance(model, BlendForecaster):
            blend = model.with_vendors(self.vendors, task.targets, self.inputs, self.issues)
            return blend.fit_weights(self._fit_model(model.default, task), self.training)
        if type(model) is not DefaultForecaster:
            return fit_model(model, self.inputs, self.training, task)
        if (model.seeds, task) not in self._default_fits:
            self._default_fits[model.seeds, task] = fit_model(model, self.inputs, self.training, task)
        return self._default_fits[model.seeds, task]

    def _forecast_targets(self, model: Forecaster, targets: Sequence[str]) -> list[ModelForecasts]:
        inputs, farms, training = self.inputs, self.inputs.farms, self.training
        task = inputs.schema.schedule.build_task(self.targets, farms, inputs.grid)
        fitted = self._fit_model(model, replace(task, targets=tuple(targets)))
        levels = copula.compute_observed_levels(fitted, training, task) if self.needs_past_levels else None
        points, quantiles = predict_power(fitted, farms, inputs.availability, self.issues)
        missing_inputs = input_checks.describe_missing_inputs(inputs, self.issues, fitted, self.issues.origins)
        drift = fitted.describe_drift(farms, self.issues.origins)
        return [
            ModelForecasts(
                points[index] * capacity,
                quantiles[index] * capacity,
                missing_inputs[index],
                [diagnostic for diagnostic in drift if diagnostic.farm == targets[index]],
                None if levels is None else levels[:, [index]],
            )
            for index, capacity in enumerate(farms.capacity[fitted.task.get_target_columns(farms)])
        ]


def forecast_with_refits(
    whole_test: FitPeriod, tables: TrainingTables, refit_interval: pd.Timedelta | None
) -> dict[str, FarmForecasts]:
    """Return each farm's forecasts at all issues, with a new fit at the first issue of each `refit_interval`."""
    if refit_interval is None:
        return whole_test.forecast_farms()
    issues, schedule, grid = whole_test.issues, whole_test.inputs.schema.schedule, tables.grid
    local_times = issues.issue_times.tz_localize(None)  # so that a clock change does not move a refit by a day
    fit_numbers = np.maximum.accumulate(np.asarray((local_times - local_times[0]) // refit_interval))

    results = replace(whole_test, issues=issues[fit_numbers == 0]).forecast_farms()
    shape = issues.point_mask.shape
    for result in results.values():
        for name, first in result.models.items():
            arrays = np.full(shape, np.nan), np.full((*shape, len(LEVELS)), np.nan), np.full(shape, "", object)
            result.models[name] = ModelForecasts(*arrays, [], first.past_levels)
            _copy_forecasts(first, result.models[name], fit_numbers == 0)

    for number in np.unique(fit_numbers)[1:]:
        if not (targets := tuple(farm for farm, result in results.items() if not result.error)):
            break
        issue_times = issues.issue_times[fit_numbers == number]
        inputs = Preprocessor.fit(tables, schedule, targets, issue_times[0] - schedule.meter_delay)
        period_issues = schedule.build_issues(issue_times, inputs.farms, grid)
        inputs = replace(inputs, farms=schedule.shift_arrivals(inputs.farms, period_issues, grid))
        period = replace(whole_test, inputs=inputs, issues=period_issues, targets=targets, needs_past_levels=False)
        for farm, refitted in period.forecast_farms().items():
            result = results[farm]
            result.error = refitted.error and f"At the refit of {issue_times[0]:%Y-%m-%d %H:%M}, {refitted.error}"
            for name in result.models.keys() & refitted.models.keys():
                _copy_forecasts(refitted.models[name], result.models[name], fit_numbers == number)
    return results


def _copy_forecasts(source: ModelForecasts, destination: ModelForecasts, issue_mask: np.ndarray) -> None:
    """Write `source` at the issues of `issue_mask`. It has fewer points than `destination` without a 25-hour day."""
    for values, array in zip(source[:3], destination[:3], strict=True):
        array[issue_mask, : values.shape[1]] = values
    destination.drift.extend(source.drift)
