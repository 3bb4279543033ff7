"""Fit a model on tables and forecast with it: the functions behind `windlib fit` and `windlib forecast`."""

import copy
import datetime
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from windlib.data.checks import Capacity
from windlib.data.nwp import NWPArchive
from windlib.data.panel import FarmPanel
from windlib.data.read import Columns, Inputs, Table, Vendors, read_inputs
from windlib.data.schema import DAY, deserialize_timezone, find_dst_zones
from windlib.errors import READING_OPTIONS, Diagnostic, InputError
from windlib.forecast import copula, input_checks, models, prediction_intervals, saving
from windlib.forecast.availability import describe_cut_out, predict_power
from windlib.forecast.base import WEATHER, Forecaster, ProbabilisticForecaster, Task
from windlib.forecast.blend import BlendForecaster
from windlib.forecast.input_schema import InputSchema
from windlib.forecast.preprocessing import LiveInputs, ModelInputs, Preprocessor, Target, TrainingTables
from windlib.forecast.reference_forecast import NOT_COVERED, check_training_references
from windlib.forecast.results import SOME_INPUT, TOTAL, build_quantile_columns, reject_total_as_farm_name
from windlib.forecast.schedule import MAX_LEADS, Duration, Schedule, Time, get_power_end
from windlib.forecast.selection import get_display_name, is_reference

MIN_TRAINING_VALUES = 8
"""A model that pools farms scales by the capacity, which fewer values do not show. Chosen, not tuned."""
MAX_TRAJECTORIES = 1000
MAX_TRAJECTORY_VALUES = 20_000_000
"""The limit on the values of all trajectories together, which bounds the memory."""
UNUSED_VENDORS = Diagnostic("reference-unused", "`present` is not used, since only `model='blend'` reads it.")


class ForecastWarning(UserWarning):
    """A warning about the input of one forecast. Its `diagnostic` has a `code`, a `message` and a `farm`."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic

    def __str__(self) -> str:
        return self.diagnostic.message


@dataclass(frozen=True, repr=False)
class ForecastPipeline:
    """A fitted model with the schema of its inputs. A forecast never changes it.

    Attributes
    ----------
    name : str
        The name of the model, such as "default".
    schema : InputSchema
        The capacities, columns, step, time zone, schedule and reading options of the fit. The read-only attributes
        `capacity`, `rated`, `measured`, `weather`, `weather_ranges`, `zoned`, `zone`, `schedule`, `trained_until`,
        `new`, `without_weather`, `run_spacing` and `reading` give its fields.
    rank_templates : ndarray or None
        The dependence of its past errors, for totals and trajectories; also `patterns`.
    diagnostics : list of Diagnostic
        The warnings of the fit. `notes` holds their messages.
    """

    name: str
    model: ProbabilisticForecaster
    schema: InputSchema
    rank_templates: np.ndarray | None
    diagnostics: Sequence[Diagnostic]

    @property
    def notes(self) -> list[str]:
        """The warnings of the fit."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    capacity = property(attrgetter("schema.capacities"))
    rated = property(attrgetter("schema.rated_farms"))
    measured = property(attrgetter("schema.history_columns"))
    weather = property(attrgetter("schema.weather_columns"))
    weather_ranges = property(attrgetter("schema.weather_ranges"))
    zoned = property(attrgetter("schema.has_timezone"))
    zone = property(attrgetter("schema.timezone"))
    schedule = property(attrgetter("schema.schedule"))
    trained_until = property(attrgetter("schema.trained_until"))
    new = property(attrgetter("schema.cold_start_farms"))
    without_weather = property(attrgetter("schema.farms_without_weather"))
    run_spacing = property(attrgetter("schema.run_interval"))
    reading = property(attrgetter("schema.reading_options"))
    patterns = property(attrgetter("rank_templates"))

    def __repr__(self) -> str:
        targets = self.model.task.targets
        farms = ", ".join(targets) if len(targets) <= 8 else f"{len(targets)} farms"
        return f"{self.name}, which forecasts {self.schema.schedule.describe_horizon(self.schema.step)} for {farms}"

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self.capacity.items(), columns=["farm", "capacity"])
        table["role"] = np.where(table["farm"].isin(self.model.task.targets), "target", "neighbour")
        schedule = self.schema.schedule.describe_horizon(self.schema.step).rstrip(",")
        return table.assign(model=self.name, forecasts=schedule).to_html(index=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, which `windlib.load` and `windlib forecast` read.

        Parameters
        ----------
        path : str or path
            An existing file is replaced atomically.
        """
        saving.save(self, path)

    def forecast(
        self,
        power: Table,
        weather: Table | None = None,
        quantiles: int | Sequence[float] = 3,
        capacity: Capacity = None,
        *,
        at: Time | None = None,
        availability: Table | None = None,
        present: Vendors | None = None,
        total: bool = False,
        trajectories: int = 0,
        strict: bool = False,
        new_options: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Forecast the fitted horizon, or the next day for a day-ahead model.

        Each warning about the input is issued as a `windlib.ForecastWarning`.

        Parameters
        ----------
        power : DataFrame, Series or path
            The history since the fit, from which the default model goes on learning. Later rows without power may
            plan the `availability`, the `capacity` or a `limit`.
        weather : DataFrame or path, optional
            The weather forecast, with the columns of the fit.
        quantiles : int or list of float
            Their number (3, 9, 19 or 99), or their levels, each from 0.01 to 0.99.
        capacity : float or dict, optional
            The current capacity in the unit of power, if it has changed since the fit. The forecast is scaled to it.
        at : str or Timestamp, optional
            The issue time, or "now". Input that arrives later is not used. By default, it is the arrival of the
            latest power or NWP run; for a day-ahead model, it is the gate closure of that day.
        availability : DataFrame or path, optional
            The availability plan: `time`, `farm`, and any of `availability`, `capacity` and `limit`.
        present : DataFrame, path, list or dict, optional
            For the model "blend": the vendors' forecasts since the fit. One that is omitted or late gets no weight.
        total : bool
            Add rows for the sum of the targets, as the farm "total".
        trajectories : int
            Add this many columns, each with one joint trajectory of all farms. The limit is 1,000.
        strict : bool
            Raise `InputError` if any input is stale or incomplete. Without `at`, the issue time is then the present.
        new_options : bool
            Read the inputs without the reading options of the fit.
        **options
            Reading options, such as `timezone` or `unit`. Each replaces that of the fit.

        Returns
        -------
        DataFrame
            `issued`, `time`, `farm`, `forecast`, quantiles such as `q10`, what each row `lacked`, and then any
            `trajectory_1` and so on. Power is in the unit of the history.
        """
        task = self.model.task
        levels = prediction_intervals.parse_quantiles(quantiles)
        _validate_trajectories(trajectories, task)
        validate_flags(total=total, strict=strict, new_options=new_options)
        if total:
            reject_total_as_farm_name(task.targets)

        sources = self.read_inputs((power, weather, availability, present), capacity, at, new_options, **options)
        at = "now" if strict and at is None else at
        inputs = Preprocessor(self.schema).transform(sources, self.model, capacity, at)
        diagnostics = inputs.diagnostics + input_checks.find_stale_inputs(inputs, self.model)
        if at is None:
            diagnostics += input_checks.check_issue_time(inputs)
        if strict and (failures := [each.message for each in diagnostics if each.code in input_checks.STRICT_CODES]):
            raise InputError(
                f"The input is stale or incomplete at {inputs.issue_time:%Y-%m-%d %H:%M}. {' '.join(failures)}"
            )
        model = self.model
        if isinstance(model, BlendForecaster):
            # A day-ahead issue time may precede the gate closure of `inputs.issues`.
            issues = replace(inputs.issues, issue_times=pd.DatetimeIndex([inputs.issue_time]))
            model = model.with_vendors(sources.present, task.targets, inputs, issues)
        elif sources.present:
            diagnostics.append(UNUSED_VENDORS)
        table = self._build_forecast_table(model, inputs, levels, total, trajectories)
        for diagnostic in diagnostics + self._describe_forecast(inputs, table):
            warnings.warn(ForecastWarning(diagnostic), stacklevel=2)
        return table

    def read_inputs(
        self, sources: Sequence[Any], capacity: Capacity, at: Time | None, new_options: bool, **options: Any
    ) -> Inputs:
        """Parse `sources`, in the order of `Inputs`, with the reading options of the fit unless they are replaced."""
        saved = {} if new_options else self.schema.reading_options
        if unknown := [name for name in options if name not in READING_OPTIONS]:
            raise InputError(
                f"There is no keyword `{unknown[0]}`. The reading options are: {', '.join(READING_OPTIONS)}."
            )
        power, weather, availability, present = sources
        options = collect_reading_options(options, power, weather)
        merged = saved | options | {"columns": saved.get("columns", {}) | options.get("columns", {})}
        merged["weather_since"] = Preprocessor(self.schema).get_weather_start(at, capacity is not None)
        if (combination := self.schema.nwp_combination) and len(combination.ranges) > 1:
            merged["weather_models"] = list(combination.ranges)
        try:
            vendors = self.model.vendor_units if isinstance(self.model, BlendForecaster) else None
            return read_inputs(power, weather, availability, present, fitted_vendors=vendors, **merged)
        except InputError as error:
            if saved:
                error.args = (f"{error} The reading options of the fit apply, unless you pass `new_options=True`.",)
            raise

    def _build_forecast_table(
        self, model: ProbabilisticForecaster, inputs: LiveInputs, levels: np.ndarray, total: bool, trajectory_count: int
    ) -> pd.DataFrame:
        farms, issues = inputs.farms, inputs.issues
        names = list(model.task.targets)
        if inputs.weather is not None and WEATHER in model.required_inputs:
            input_checks.require_weather(inputs, names, issues)
        points, quantiles = predict_power(model, farms, inputs.availability, issues)
        if np.isnan(points).all():
            raise InputError(
                "No forecast can be made: the model has neither the weather nor the recent power it needs."
            )
        power_rows = np.array([inputs.latest_row])
        missing_inputs = input_checks.describe_missing_inputs(inputs, issues, model, power_rows)[:, 0]

        capacity = np.array([self.schema.capacities[name] for name in names])[:, None, None]
        points = (points * capacity)[:, 0]  # (target, point)
        quantiles = quantiles * capacity[..., None]  # (target, 1, point, level)
        trajectories = np.zeros((0, *points.shape))
        if trajectory_count:
            sampled = copula.sample_quantile_levels(self.rank_templates, trajectory_count)
            trajectories = copula.build_trajectories(quantiles[:, 0], sampled[..., issues.leads[0]])
        if total:
            total_quantiles = quantiles[0]
            if len(names) > 1:
                total_quantiles = copula.compute_total_quantiles(quantiles, issues.leads, self.rank_templates)
            names.append(TOTAL)
            quantiles = np.concatenate([quantiles, total_quantiles[None]])
            points = np.vstack([points, points.sum(axis=0)])
            trajectories = np.concatenate([trajectories, trajectories.sum(axis=1, keepdims=True)], axis=1)
            is_incomplete = (missing_inputs != "").any(axis=0)
            missing_inputs = np.vstack([missing_inputs, np.where(is_incomplete, SOME_INPUT, "")])

        columns = {
            "issued": inputs.issue_time,
            "time": inputs.grid.get_times(farms, np.tile(issues.delivery_rows[0], len(names))),
            "farm": pd.Index(names).repeat(points.shape[1]),
            "forecast": points.ravel(),
            **build_quantile_columns(quantiles, levels),
            "lacked": missing_inputs.ravel().astype(str),
        }
        columns |= {f"trajectory_{number}": values.ravel() for number, values in enumerate(trajectories, 1)}
        return pd.DataFrame(columns)

    def _describe_forecast(self, inputs: LiveInputs, table: pd.DataFrame) -> list[Diagnostic]:
        schema, farms, targets = self.schema, inputs.farms, self.model.task.targets
        (is_stopped,) = inputs.availability.get_stopped(inputs.issues)
        diagnostics = [
            Diagnostic(
                "forecast-as-stopped",
                f"The zero output of {name} is too long for a calm, so it is forecast as stopped. If it will run, add "
                "a row for that time to the history or to the availability plan, with an 'availability' and no power.",
                name,
            )
            for name in targets
            if is_stopped[farms.get_farm_index(name)]
        ]
        diagnostics += describe_cut_out(self.model, farms, inputs.availability, inputs.issues)
        diagnostics += self.model.describe_drift(farms, inputs.issues.origins)
        for name in schema.cold_start_farms:
            message = f"The model was fitted without any power of {name}. Fit again once there is some."
            diagnostics.append(Diagnostic("cold-start", message, name))
        first_time = farms.time[0] + inputs.issues.first_rows[0] * schema.step
        if schema.trained_until is not None and schema.trained_until >= first_time:
            message = "The model was trained on the times that it forecasts here, so this forecast is in-sample."
            diagnostics.append(Diagnostic("in-sample", message))
        labels = table.assign(label=table["lacked"].str.split("; ")).explode("label")
        for vendor, rows in labels[labels["label"].map(is_reference)].groupby("label"):
            message = (
                f"The blend omits {get_display_name(str(vendor))} in {len(rows):,} forecasts of "
                f"{', '.join(rows['farm'].unique())}: it is missing, late, frozen, or implausibly high or low, as in "
                "another unit."
            )
            diagnostics.append(Diagnostic(NOT_COVERED, message))
        is_incomplete = table.loc[table["farm"].isin(targets), "lacked"] != ""
        if count := is_incomplete.sum():
            message = f"{count:,} of {len(is_incomplete):,} forecasts lacked some input; see the column 'lacked'."
            diagnostics.append(Diagnostic("missing-input", message))
        return diagnostics

    def run_smoke_test(self) -> None:
        """Forecast from synthetic inputs, which raises if the parts of a loaded model do not fit together."""
        schema = self.schema
        timezone = "UTC" if schema.has_timezone and schema.step < DAY else None
        times = pd.date_range("2000", periods=2, freq=schema.step, tz=timezone)
        if schema.timezone is not None:
            deserialize_timezone(schema.timezone)
        shape = (len(times), len(schema.capacities))
        measured = {role: np.zeros(shape) for role in schema.history_columns}
        weather = NWPArchive.from_grid({name: np.zeros(shape) for name in schema.weather_columns})
        capacities = np.array(list(schema.capacities.values()), float)
        if self.model.task.leads > 3 * MAX_LEADS:  # the delays add to the horizon
            raise ValueError("its horizon is too long")
        self.model.predict_distribution(
            FarmPanel(times, tuple(schema.capacities), capacities, measured, weather), np.zeros(1, int)
        )


def fit(
    power: Table,
    weather: Table | None = None,
    *,
    horizon: Duration | int | None = None,
    day_ahead: str | datetime.time | None = None,
    meter_delay: Duration | None = None,
    weather_delay: Duration | None = None,
    target: Target = None,
    model: str | Forecaster | None = None,
    present: Vendors | None = None,
    capacity: Capacity = None,
    availability: Table | None = None,
    step: Duration | None = None,
    seeds: int = 1,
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
) -> ForecastPipeline:
    """Fit a model on the farms' history and, if there are any, the weather forecasts of the same period.

    Parameters
    ----------
    power : DataFrame, Series or path
        The history: long, with `time`, `farm` and `power`; wide, with a column for each farm; or one farm's Series.
        It is converted to MW if its unit is stated. Otherwise any unit will do, and the forecast is in the same.
    weather : DataFrame or path, optional
        `time`, and `u` and `v` or `wind_speed`, in m/s; optionally `farm`, `issued`, `model`, `point`, `member` and
        further inputs. A dictionary gives each NWP model's DataFrame.
    horizon : str, Timedelta or int
        A duration such as "4h" or "31d", or a number of steps.
    day_ahead : str or time
        In place of `horizon`: the gate closure, such as "10:00", at which the next calendar day is forecast.
    meter_delay, weather_delay : str or Timedelta, optional
        How long after the end of its interval power can be used, and how long after its `issued` an NWP run.
    target : str or list of str, optional
        One farm or several; by default, all. The others serve as neighbours. A target needs no power of its own, if it
        has weather and a capacity.
    model : str or Forecaster, optional
        A name from `windlib.forecast.models.MODELS`, or a `Forecaster` of your own. By default, "default", or "blend"
        if `present` is given.
    present : DataFrame, path, list or dict, optional
        The vendors' past forecasts, as for `backtest`.
    capacity : float or dict, optional
        One figure or one for each farm, in the unit of power. By default, the highest power so far.
    availability : DataFrame or path, optional
        The availability plan: `time`, `farm`, and any of `availability`, `capacity` and `limit`.
    step : str or Timedelta, optional
        Average the history to this step first, such as "15min".
    seeds : int
        Average this many separately trained members.
    columns, timezone, unit, stamps, date_order, time_format, decimal, encoding, sheet : optional
        The options of `read_table`, for the history. A role such as "weather.issued" names a header of that input.
    weather_timezone, weather_stamps, present_timezone, present_stamps, present_unit : str, optional
        The same for the weather and the vendors' forecasts. The model remembers all reading options.

    Returns
    -------
    ForecastPipeline
        With the methods `forecast` and `save`.
    """
    options = collect_reading_options(locals(), power, weather)
    sources = read_inputs(power, weather, availability, present, **options)
    name, forecaster = models.build_model(
        ("blend" if sources.present else "default") if model is None else model, seeds
    )
    tables = TrainingTables.from_inputs(sources, target, capacity, step)
    grid, times = tables.grid, tables.history["time"]
    schedule = Schedule.from_options(grid.step, horizon, day_ahead, meter_delay, weather_delay)
    if schedule.gate is not None and find_dst_zones(grid.timezone, times.min(), times.max()):
        raise InputError(
            f"The history has the offset {times.min():%:z} throughout, which does not show daylight saving time. "
            "A day-ahead model needs that for the length of each day. Name the zone, as in `timezone='Europe/Berlin'`; "
            f"or `timezone='UTC{times.min():%:z}'` if the offset holds all year."
        )

    # The model learns from what is known at the last issue time, so it equals that of a backtest which starts there.
    issue_time = schedule.get_last_issue_time(get_power_end(tables.history, grid.step), grid)
    training_end = None if schedule.gate is None else issue_time - schedule.meter_delay
    if training_end is not None and training_end <= times.min():
        raise InputError("A day-ahead model learns from the power before a gate closure, and the history reaches none.")
    inputs = Preprocessor.fit(tables, schedule, tables.targets, training_end)
    farms, issue_times = inputs.farms, pd.DatetimeIndex([issue_time])
    if schedule.gate is None:
        issue_times = grid.get_times(farms, np.ceil(grid.get_positions(farms, issue_times)))
    issues = schedule.build_issues(issue_times, farms, grid)
    farms = schedule.shift_arrivals(farms, issues, grid).slice_rows(0, max(issues.origins[0] + 1, 2))
    task, diagnostics = schedule.build_task(tables.targets, farms, grid), inputs.diagnostics
    if isinstance(forecaster, BlendForecaster):
        blend = forecaster.with_vendors(sources.present, tables.targets, inputs, issues)
        diagnostics = diagnostics + check_training_references(sources.present, tables.targets, inputs, issues)
        fitted: ProbabilisticForecaster = blend.fit_weights(fit_model(blend.default, inputs, farms, task), farms)
    else:
        diagnostics = diagnostics + [UNUSED_VENDORS] * bool(sources.present)
        fitted = fit_model(forecaster, inputs, farms, task)

    run_interval = farms.weather.run_interval
    schema = replace(
        inputs.schema,
        reading_options=options,
        trained_until=farms.time[-1],
        run_interval=(run_interval * farms.step).round("s") if np.isfinite(run_interval) else None,
    )
    if schedule.gate is not None or schedule.weather_delay:
        diagnostics = diagnostics + input_checks.describe_missing_issue_times(schema)
    templates = copula.build_rank_templates(copula.compute_observed_levels(fitted, farms, fitted.task), tables.targets)
    return ForecastPipeline(name, fitted, schema, templates, diagnostics)


def fit_model(model: Forecaster, inputs: ModelInputs, training: FarmPanel, task: Task) -> ProbabilisticForecaster:
    """Return a fitted copy of the model, with quantiles."""
    for name in task.targets:
        if name in inputs.schema.cold_start_farms and not model.supports_cold_start:
            raise InputError(
                f"This model requires past power of `target={name!r}`. For a cold start, use `model='default'`."
            )
        if (
            model.supports_cold_start
            and isinstance(model, ProbabilisticForecaster)
            and not has_training_data(name, inputs, training)
        ):
            count = np.isfinite(training.power[:, training.get_farm_index(name)]).sum()
            raise InputError(
                f"Farm {name!r} has {count} training values. It needs {MIN_TRAINING_VALUES}, or else a "
                "weather forecast and a `capacity`."
            )
    return prediction_intervals.ensure_probabilistic(copy.deepcopy(model)).fit(training, task)


def has_training_data(farm: str, inputs: ModelInputs, training: FarmPanel) -> bool:
    """Return whether a farm has enough power to learn from, or else the rating and the weather for a cold start."""
    count = int(np.isfinite(training.power[1:, training.get_farm_index(farm)]).sum())
    return count >= MIN_TRAINING_VALUES or (farm in inputs.schema.rated_farms and bool(training.weather))


def validate_flags(**flags: object) -> None:
    """Raise unless each keyword is a boolean."""
    for name, value in flags.items():
        if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
            raise InputError(f"`{name}` is True or False, not {value!r}.")


def collect_reading_options(arguments: Mapping[str, Any], history: Table, weather: Table | None) -> dict[str, Any]:
    """Return the reading options that are given among `arguments`, in a form that can be saved."""
    options = {name: value for name, value in arguments.items() if name in READING_OPTIONS and value is not None}
    if not isinstance(options.get("columns"), Mapping | None):
        raise InputError(f"`columns` is a dictionary from role to header, not {options['columns']!r}.")
    frame_options = ["unit", "stamps"] if isinstance(history, pd.DataFrame | pd.Series) else []
    if isinstance(weather, pd.DataFrame | pd.Series | Mapping) or frame_options:
        frame_options.append("weather_stamps")
    options = {name: str(value) if isinstance(value, datetime.tzinfo) else value for name, value in options.items()}
    return {"convert_frames": True} | options if any(map(options.get, frame_options)) else options


def _validate_trajectories(count: int, task: Task) -> None:
    limit = min(MAX_TRAJECTORIES, MAX_TRAJECTORY_VALUES // (len(task.targets) * task.leads))
    if not (isinstance(count, Integral) and 0 <= count <= limit):
        raise InputError(f"`trajectories` is a whole number from 0 to {limit:,} for this model, not {count!r}.")
