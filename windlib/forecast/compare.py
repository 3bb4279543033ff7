"""`windlib.backtest`: fit several models on a farm's past, and score their forecasts at every later issue time."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from windlib.data.checks import Capacity
from windlib.data.read import Columns, Table, Vendors, read_inputs
from windlib.errors import Diagnostic, InputError
from windlib.forecast import input_checks
from windlib.forecast import models as registry
from windlib.forecast.assessment import Thresholds, get_thresholds
from windlib.forecast.availability import PLAN_COLUMNS
from windlib.forecast.base import WEATHER, Forecaster
from windlib.forecast.blend import BlendForecaster
from windlib.forecast.fitted import collect_reading_options, validate_flags
from windlib.forecast.prediction_intervals import parse_quantiles
from windlib.forecast.preprocessing import Preprocessor, Target, TrainingTables, parse_target
from windlib.forecast.result_builder import MAX_POINTS, ResultBuilder, find_last_rows
from windlib.forecast.results import BacktestResult, reject_total_as_farm_name
from windlib.forecast.schedule import Duration, Issues, Schedule, Time, parse_duration
from windlib.forecast.selection import REFERENCE_MODEL, is_reference, rename_vendors
from windlib.forecast.walk_forward import FarmForecasts, FitPeriod, forecast_with_refits
from windlib.formatting import format_count
lazy from windlib.forecast.default import DefaultForecaster

type Model = str | Forecaster


def compare(
    power: Table,
    weather: Table | None = None,
    *,
    test_from: Time,
    horizon: Duration | int | None = None,
    day_ahead: str | datetime.time | None = None,
    meter_delay: Duration | None = None,
    weather_delay: Duration | None = None,
    target: Target = None,
    every: Duration | int | None = None,
    refit_every: Duration | None = None,
    models: Model | Sequence[Model] | Mapping[str, Model] = (),
    present: Vendors | None = None,
    capacity: Capacity = None,
    availability: Table | None = None,
    total: bool = False,
    quantiles: int | Sequence[float] = 3,
    step: Duration | None = None,
    seeds: int = 1,
    thresholds: Thresholds | None = None,
    columns: Columns | None = None,
    timezone: str | None = None,
    unit: str | None = None,
    stamps: str | None = None,
    date_order: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    weather_timezone: str | None = None,
    weather_stamps: str | None = None,
    present_timezone: str | None = None,
    present_stamps: str | None = None,
    present_unit: str | None = None,
) -> BacktestResult:
    """Fit each model on the data before `test_from`, then issue its forecasts to the end and score them.

    Parameters
    ----------
    power, weather : DataFrame or path
        The history and any weather forecasts, as for `fit`.
    test_from : str or Timestamp
        The first time that is forecast, in the history's time zone. With `day_ahead`, it is the first delivery day.
    horizon, day_ahead, meter_delay, weather_delay
        The schedule, as for `fit`. `day_ahead` also replaces `every`.
    target : str or list of str, optional
        One farm, or a list of farms. By default, every farm that can be tested. A farm that is named here needs no
        power before the test, if it has weather and a capacity.
    every : str, Timedelta or int, optional
        The time between issues, or a number of steps; by default, the horizon.
    refit_every : str or Timedelta, optional
        Fit all models again at this interval, such as "14d", on the data that has arrived by then. By default, never.
    models : str, Forecaster, list or dict
        Names from `windlib.forecast.models.MODELS`, or `Forecaster` instances, or a dictionary that names them.
        By default, "default". The three baselines are always added.
    present : DataFrame, Series, path, list or dict, optional
        The reference forecasts in use today, one for each vendor: `time`, `forecast` in the unit of power, and any
        `issued`, `farm` and quantiles. They add the model "blend" to "default".
    capacity, availability, step, seeds : optional
        As for `fit`.
    total : bool
        Also test the sum of the targets, as the farm "total".
    quantiles : int or list of float
        The quantiles in `forecasts`, as for `forecast`. The scores always use q10, q50 and q90.
    thresholds : Thresholds, optional
        A grid operator's tolerance, in % of capacity, and daily accuracy, in %.
    columns, timezone, unit, stamps, date_order, time_format, decimal, encoding, sheet : optional
        The options of `read_table`, for the history. A role such as "weather.issued" names a header of that input.
    weather_timezone, weather_stamps, present_timezone, present_stamps, present_unit : str, optional
        The same for the weather and for the reference forecast.

    Returns
    -------
    BacktestResult
        With `scores` in % of capacity, `forecasts`, `recommendation` and `notes`. For a list of targets, for a `total`,
        or for several farms without a `target`, its tables start with a column `farm`, and it maps each farm to its
        result.
    """
    options = collect_reading_options(locals(), power, weather)
    validate_flags(total=total)
    levels = parse_quantiles(quantiles)
    thresholds = get_thresholds(thresholds)
    forecasters = _build_models(models, seeds)
    refit_interval = None if refit_every is None else parse_duration(refit_every, "refit_every")
    sources = read_inputs(power, weather, availability, present, **options)
    if sources.present and type(default := forecasters.get("default")) is DefaultForecaster:
        forecasters.setdefault("blend", BlendForecaster(default))
    tables = TrainingTables.from_inputs(sources, target, capacity, step)
    grid = tables.grid
    schedule = Schedule.from_options(grid.step, horizon, day_ahead, meter_delay, weather_delay)
    if schedule.gate is not None and every is not None:
        raise InputError(f"`every={every!r}` conflicts with `day_ahead`, which issues once a day. Omit it.")
    if total:
        reject_total_as_farm_name(tables.targets)
    test_start = grid.parse_time(test_from, "test_from")
    first_issue = test_start if schedule.gate is None else schedule.get_gate(test_start, grid, days_before=1)
    training_end = first_issue - schedule.meter_delay

    is_fleet = pd.api.types.is_list_like(target) or len(tables.targets) > 1 or total
    skip_failures = is_fleet and not parse_target(target)
    test_ends, diagnostics = _find_test_ends(tables, training_end, test_start, skip_failures)
    inputs = Preprocessor.fit(tables, schedule, list(test_ends), training_end)
    diagnostics += inputs.diagnostics + input_checks.describe_missing_issue_times(inputs.schema)
    if availability is not None or tables.history.columns.isin(PLAN_COLUMNS).any():
        message = "Availability, capacity and limits are taken as known ahead, as planned outages are."
        diagnostics.append(Diagnostic("availability-known-ahead", message))

    last_rows = find_last_rows(inputs, test_ends, total)
    issues, stride = schedule.list_issues(first_issue, max(last_rows.values()), every, inputs.farms, grid)
    _validate_test_size(issues, last_rows)
    farms = schedule.shift_arrivals(inputs.farms, issues, grid)
    inputs = replace(inputs, farms=farms, diagnostics=diagnostics + input_checks.describe_missing_models(farms, issues))
    references = rename_vendors(sources.present)
    builder = ResultBuilder(
        inputs, issues, stride, last_rows, references, thresholds, total, forecasters, levels, refit_interval
    )
    whole_test = FitPeriod(inputs, issues, tuple(last_rows), forecasters, sources.present, total)
    return builder.build(_forecast_farms(whole_test, last_rows, tables, refit_interval), is_fleet, skip_failures)


def _build_models(models: Model | Sequence[Model] | Mapping[str, Model], seeds: int) -> dict[str, Forecaster]:
    if isinstance(models, Mapping):
        forecasters = {name: registry.build_model(model, seeds)[1] for name, model in models.items()}
    else:
        requested: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
        pairs = [registry.build_model(model, seeds) for model in requested or ["default"]]
        forecasters = dict(pairs)
        if len(forecasters) < len(pairs) and not all(isinstance(model, str) for model in requested):
            raise InputError("Two of the `models` have the same name. Pass a dictionary that gives each its own.")
    if any(map(is_reference, forecasters)):
        raise InputError(
            f"`models` cannot contain the name {REFERENCE_MODEL!r}, which is that of the reference forecast."
        )
    return forecasters


def _find_test_ends(
    tables: TrainingTables, training_end: pd.Timestamp, test_start: pd.Timestamp, skip_failures: bool
) -> tuple[dict[str, pd.Timestamp], list[Diagnostic]]:
    """Return the time of each testable target's last power, and a diagnostic for each skipped target.

    A farm without any power is forecast for as long as the others have some.
    """
    history = tables.history
    spans = history["time"].where(history["power"].notna()).groupby(history["farm"]).agg(["min", "max"])
    earliest, latest = spans["min"].min(), spans["max"].max()
    if not (earliest < training_end and test_start <= latest):
        raise InputError(f"`test_from='{test_start}'` must lie inside the power, from {earliest} to {latest}.")
    producing = set(history.loc[(history["time"] < training_end) & (history["power"] > 0), "farm"].unique())
    test_ends, diagnostics = {}, []
    for name, (first, last) in spans.loc[list(tables.targets)].fillna(latest).iterrows():
        if test_start <= last and (not skip_failures or name in producing):
            test_ends[name] = last
        elif not skip_failures:
            raise InputError(
                f"`test_from='{test_start}'` must lie inside the power of {name!r}, from {first} to {last}."
            )
        else:
            message = f"{name} is not tested, since it lacks power before the test or in it."
            diagnostics.append(Diagnostic("farm-not-tested", message, name))
    if not test_ends:
        raise InputError(f"No farm has power both before and after `test_from='{test_start}'`.")
    return test_ends, diagnostics


def _validate_test_size(issues: Issues, last_rows: Mapping[str, int]) -> None:
    lead_counts = issues.first_rows + issues.point_counts - issues.origins - 1
    point_counts = [lead_counts[issues.first_rows <= last].sum() for last in last_rows.values()]
    training_row_count = int(issues.origins[0] + 1) if len(issues) else 0
    if training_row_count < 2 or not all(point_counts) or sum(point_counts) > MAX_POINTS:
        raise InputError(
            f"The test has {format_count(max(training_row_count, 0), 'step')} before it and "
            f"{format_count(sum(point_counts), 'point')} to forecast. It needs at least 2 steps, and from 1 point "
            f"for each farm to {MAX_POINTS:,} in all. Change `test_from` or `every`."
        )


def _forecast_farms(
    whole_test: FitPeriod, last_rows: Mapping[str, int], tables: TrainingTables, refit_interval: pd.Timedelta | None
) -> dict[str, FarmForecasts]:
    """Return each target's forecasts. One that mostly lacks the weather that was given gets an error."""
    inputs, issues, failures = whole_test.inputs, whole_test.issues, {}
    if inputs.farms.weather and any(WEATHER in model.required_inputs for model in whole_test.models.values()):
        for farm, last_row in last_rows.items():
            try:
                input_checks.require_weather(inputs, [farm], issues[issues.first_rows <= last_row])
            except InputError as error:
                failures[farm] = FarmForecasts(error=str(error))
    if targets := tuple(farm for farm in last_rows if farm not in failures):
        return failures | forecast_with_refits(replace(whole_test, targets=targets), tables, refit_interval)
    return failures
