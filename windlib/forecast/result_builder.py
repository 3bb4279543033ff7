"""From the forecasts of a backtest or of an evaluation to a `BacktestResult`, for each farm and for their sum."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from windlib.data.panel import take_rows
from windlib.data.schema import ParsedTable, get_farm_names
from windlib.errors import Diagnostic, InputError
from windlib.forecast import copula
from windlib.forecast.assessment import Thresholds
from windlib.forecast.prediction_intervals import OUTPUT_LEVELS
from windlib.forecast.preprocessing import ModelInputs
from windlib.forecast.reference_forecast import NOT_COVERED, FarmPoints, ReferenceRuns, extract_references
from windlib.forecast.results import SOME_INPUT, TOTAL, BacktestResult, get_base_power
from windlib.forecast.schedule import Issues
from windlib.forecast.selection import is_reference
from windlib.forecast.walk_forward import FarmForecasts, ModelForecasts
from windlib.formatting import format_count, format_date, join_words

MAX_POINTS = 3_000_000
"""The limit on one model's points over all farms, which bounds the memory."""


def find_last_rows(inputs: ModelInputs, test_ends: Mapping[str, pd.Timestamp], total: bool) -> dict[str, int]:
    """Return each target's last row. A decommissioned farm does not end a `total`."""
    rows = np.floor(inputs.grid.get_positions(inputs.farms, pd.DatetimeIndex(list(test_ends.values())))).astype(int)
    last_rows = {}
    for name, row in zip(test_ends, rows, strict=True):
        later_ceiling = inputs.availability.ceiling[row + 1 : rows.max() + 1, inputs.farms.get_farm_index(name)]
        last_rows[name] = int(rows.max() if total and not later_ceiling.any() else row)
    return last_rows


@dataclass
class ResultBuilder:
    """What the results of several farms share. The constructor checks the forecasts in `given`, by model name.

    `issues` are those of the farm with the longest test, about `stride` rows apart. `last_rows` gives the end of each
    target's test. The `requested` models must have forecasts, unlike a baseline.
    """

    inputs: ModelInputs
    issues: Issues
    stride: int
    last_rows: dict[str, int]
    given: Mapping[str, ParsedTable]
    thresholds: Thresholds
    total: bool
    requested: Collection[str] = ()
    levels: np.ndarray = field(default_factory=OUTPUT_LEVELS[3].copy)
    refit_interval: pd.Timedelta | None = None
    is_evaluation: bool = False

    def __post_init__(self) -> None:
        inputs = self.inputs
        row_count = max(len(inputs.farms.time), self.issues.delivery_rows.max() + 2)
        self.times = inputs.grid.get_times(inputs.farms, np.arange(row_count))
        self.tested = {
            farm: FarmPoints.from_inputs(inputs, farm, self.issues[self.issues.first_rows <= last_row], self.times)
            for farm, last_row in self.last_rows.items()
        }
        self.given_diagnostics: list[Diagnostic] = []
        self.given_values = extract_references(
            self.given, list(self.tested.values()), inputs, self.given_diagnostics, self.is_evaluation
        )
        if self.given and not any(self.given_values.values()):
            raise InputError(next(each.message for each in self.given_diagnostics if each.code == NOT_COVERED))

    def build(self, forecasts: dict[str, FarmForecasts], is_fleet: bool, skip_failures: bool) -> BacktestResult:
        """Return the result, and empty `forecasts`. With `skip_failures`, a farm that fails becomes a diagnostic."""
        results, failures = {}, []
        for farm in self.last_rows:
            try:
                results[farm] = self._build_farm_result(farm, forecasts.pop(farm))
            except InputError as error:
                if not is_fleet:
                    raise
                failures.append(Diagnostic("farm-not-tested", f"{farm} is not tested. {error}", farm))
        if not is_fleet:
            return results[farm]
        if failures and not (skip_failures and results):
            raise InputError(failures[0].message)
        indices = [self.inputs.farms.get_farm_index(farm) for farm in results]
        total = _sum_results(list(results.values()), self.inputs.availability.ceiling[:, indices] == 0)
        if self.total:
            total = replace(total, quantiles=total.quantiles | self._extract_total_quantiles(total))
        diagnostics = failures + _merge_diagnostics(results, total)
        return replace(total, farms=results, total=total, lists_total=self.total, diagnostics=diagnostics)

    def _extract_total_quantiles(self, total: BacktestResult) -> dict[str, np.ndarray]:
        """Return the quantiles of the given rows for the farm "total", where their forecast is the farms' sum."""
        farms, grid, rows = self.inputs.farms, self.inputs.grid, total.delivery_rows
        positions = grid.get_positions(farms, total.issues.issue_times)[:, None]
        quantiles = {}
        for name, table in self.given.items():
            if name in total.points and TOTAL in get_farm_names(table.frame):
                for runs in ReferenceRuns.build_by_farm(table, [TOTAL], farms, grid).values():
                    is_sum = np.isclose(
                        runs.get_power(positions, rows) / total.base_power, total.points[name], atol=1e-3
                    )
                    values = runs.get_quantiles(positions, rows) / total.base_power[..., None]
                    quantiles[name] = np.where(is_sum[..., None], values, np.nan)
        return quantiles

    def _build_farm_result(self, farm: str, forecasts: FarmForecasts) -> BacktestResult:
        if forecasts.error:
            raise InputError(forecasts.error)
        inputs, farms, tested = self.inputs, self.inputs.farms, self.tested[farm]
        index = farms.get_farm_index(farm)
        diagnostics = [*inputs.diagnostics, *(each for each in self.given_diagnostics if each.farm in (None, farm))]
        diagnostics += forecasts.diagnostics
        diagnostics += dict.fromkeys(each for model in forecasts.models.values() for each in model.drift)

        capacity = float(farms.capacity[index])
        base_power = get_base_power(tested.installed, capacity)
        window = tuple(map(slice, base_power.shape))
        has_issue_times = {"weather": bool(len(farms.weather.arrival_rows))} if farms.weather else {}
        models = {}
        for name, values_by_farm in self.given_values.items():
            if values := values_by_farm.get(farm):
                missing_inputs = np.where(np.isnan(values.power), "forecast", "")
                models[name] = ModelForecasts(values.power, values.quantiles, missing_inputs, [])
                has_issue_times[name] = values.has_issue_times
        models |= forecasts.models
        points = {name: model.points[window] / base_power for name, model in models.items()}

        if farm in inputs.schema.cold_start_farms and np.isnan(tested.metered).all():
            message = "The farm has no power in the test either, so its forecasts have no scores."
            diagnostics.append(Diagnostic("no-observations", message, farm))
        else:
            diagnostics += self._drop_unscored_baselines(points, tested)
        if not points:
            raise InputError(f"No forecast has a value for any observation of {farm!r}.")
        if forecasts.models and (stopped_count := int(inputs.availability.get_stopped(tested.issues)[:, index].sum())):
            issue_count = format_count(stopped_count, "issue")
            message = f"At {issue_count}, zero output had lasted too long for a calm: the farm was forecast as stopped."
            diagnostics.append(Diagnostic("forecast-as-stopped", message, farm))

        return BacktestResult(
            target=farm,
            capacity=capacity,
            installed=tested.installed,
            step=farms.step,
            training=int(np.isfinite(farms.power[: self.issues.origins[0] + 1, index]).sum()) * farms.step,
            schedule=inputs.schema.schedule,
            times=self.times,
            issues=tested.issues,
            stride=self.stride,
            last=self.last_rows[farm],
            actual=tested.actual / base_power,
            metered=tested.metered / base_power,
            points=points,
            quantiles={name: model.quantiles[window] / base_power[..., None] for name, model in models.items()},
            missing_inputs={name: model.missing_inputs[window] for name, model in models.items()},
            past_levels={name: model.past_levels for name, model in models.items() if model.past_levels is not None},
            thresholds=self.thresholds,
            has_issue_times=has_issue_times,
            diagnostics=diagnostics,
            levels=self.levels,
            refit_interval=self.refit_interval,
            is_evaluation=self.is_evaluation,
        )

    def _drop_unscored_baselines(self, points: dict[str, np.ndarray], tested: FarmPoints) -> list[Diagnostic]:
        """Remove from `points` the baselines that forecast no observation. For a requested model, that is an error."""
        if np.isnan(tested.actual).all():
            raise InputError(f"{tested.farm!r} was not running at any time in the test. Run windlib check on it.")
        diagnostics = []
        for name in [name for name, values in points.items() if np.isnan(values + tested.actual).all()]:
            if name in self.requested:
                raise InputError(
                    f"The {name} forecast has no value for any observation of {tested.farm!r}. "
                    "Check the timestamps and the column 'issued'."
                )
            message = f"{name} is excluded, since it has no forecast for any observation."
            diagnostics.append(Diagnostic("baseline-excluded", message, tested.farm))
            del points[name]
        return diagnostics


def _merge_diagnostics(results: Mapping[str, BacktestResult], total: BacktestResult) -> list[Diagnostic]:
    """Return the diagnostics of all results. A message that every farm has appears once; any other names its farm."""
    entries_by_key = defaultdict(list)
    for farm, result in results.items():
        for diagnostic in result.diagnostics:
            entries_by_key[diagnostic.code, diagnostic.message].append((farm, diagnostic.farm))
    merged = []
    for (code, message), entries in entries_by_key.items():
        farms, subjects = zip(*entries, strict=True)
        if set(farms) == results.keys():
            merged.append(Diagnostic(code, message, subjects[0] if len(set(subjects)) == 1 else None))
        else:
            merged += [Diagnostic(code, f"{farm}: {message}", farm) for farm in farms]
    return merged + [item for item in total.diagnostics if (item.code, item.message) not in entries_by_key]


def _sum_results(results: Sequence[BacktestResult], switched_off: np.ndarray) -> BacktestResult:
    """Return the backtest of the sum of the farms, over the period in which all of them are tested.

    Its observations include the farms' outages, since a large fleet nearly always has one. It has quantiles only if
    the results have `past_levels`. `switched_off` (time, farm) says where missing power means zero.
    """
    shortest = min(results, key=lambda result: result.last)
    issues = shortest.issues
    window = tuple(map(slice, shortest.actual.shape))
    capacity = sum(result.capacity for result in results)
    installed = np.sum([result.installed[window] for result in results], axis=0)
    weights = np.stack([result.base_power[window] for result in results]) / get_base_power(installed, capacity)

    def stack_weighted(arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return (farm, issue, point, ...), per unit of the total's capacity."""
        stacked = np.stack([values[window] for values in arrays])
        return stacked * (weights if stacked.ndim == weights.ndim else weights[..., None])

    metered = stack_weighted([result.metered for result in results])
    is_off = np.moveaxis(take_rows(switched_off, issues.delivery_rows), -1, 0) == 1
    metered = np.where(np.isnan(metered) & is_off & issues.point_mask, 0, metered).sum(axis=0)

    points, quantiles, missing_inputs = {}, {}, {}
    for model in [model for model in shortest.points if all(model in result.points for result in results)]:
        points[model] = stack_weighted([result.points[model] for result in results]).sum(axis=0)
        quantiles[model] = shortest.quantiles[model] * (1 if len(results) == 1 else np.nan)
        if model in shortest.past_levels and len(results) > 1:
            levels = np.concatenate([result.past_levels[model] for result in results], axis=1)
            templates = copula.build_rank_templates(levels, [result.target for result in results])
            weighted = stack_weighted([result.quantiles[model] for result in results])
            quantiles[model] = copula.compute_total_quantiles(weighted, issues.leads, templates)
        incomplete = [result.missing_inputs[model][window] != "" for result in results]
        missing_inputs[model] = np.where(np.any(incomplete, axis=0), SOME_INPUT, "")

    diagnostics = [item for item in shortest.diagnostics if all(item in result.diagnostics for result in results)]
    if any(result.last > shortest.last for result in results):
        end = format_date(shortest.times[shortest.last])
        message = f"The total ends on {end}, as the power of {shortest.target} does."
        diagnostics.append(Diagnostic("total-ends-early", message))
    if excluded := {name for result in results for name in result.points if is_reference(name)} - points.keys():
        message = f"The total is not compared with {join_words(sorted(excluded))}, which does not cover every farm."
        diagnostics.append(Diagnostic("total-without-reference", message))
    return replace(
        shortest,
        target=TOTAL,
        capacity=capacity,
        installed=installed,
        training=max(result.training for result in results),
        actual=np.where(installed > 0, metered, np.nan),
        metered=metered,
        points=points,
        quantiles=quantiles,
        missing_inputs=missing_inputs,
        past_levels={},
        has_issue_times={name: flag for result in results for name, flag in result.has_issue_times.items()},
        diagnostics=diagnostics,
        is_total=True,
    )
