"""From parsed tables to model inputs: the one path for `fit`, `backtest`, `forecast` and the studies.

`Preprocessor.fit` learns an `InputSchema` from the training period, and `Preprocessor.transform` brings new tables to
that schema. Both apply the same steps: merge the plan, clean the history, screen the NWP runs, build the grid.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from windlib.data.checks import FAULT_FLAGS, MAX_IDLE_CONSUMPTION, Capacity, check
from windlib.data.detectors import MIN_AVAILABILITY, get_available_fraction, get_installed_capacity
from windlib.data.nwp import NO_SITE, get_primary_speed
from windlib.data.panel import FarmPanel, build_panel
from windlib.data.read import Inputs
from windlib.data.schema import (
    DAY,
    HOUR,
    SOURCE_KEYS,
    ParsedTable,
    get_farm_names,
    match_spellings,
    rename_farms,
    serialize_timezone,
)
from windlib.errors import Diagnostic, InputError
from windlib.forecast import input_schema, nwp_screening
from windlib.forecast.availability import FORWARD_FILLED, STATE_COLUMNS, AvailabilityState, merge_plan
from windlib.forecast.base import Forecaster
from windlib.forecast.input_schema import UNNAMED, InputSchema
from windlib.forecast.nwp_combination import NWPCombination, has_several_sources
from windlib.forecast.nwp_screening import ColumnStatistics
from windlib.forecast.schedule import YEAR_RANGE, Duration, Issues, Schedule, Time, TimeGrid, get_power_end, get_step

type Target = str | Sequence[str] | None

MAX_FAULTY_SHARE = 1 / 3
"""With more of a farm's power flagged as faulty, the remainder is not representative. Chosen, not tuned."""
MAX_AVAILABLE_SHARE = 1.2
"""Power above this share of the available capacity contradicts it, and is not learnt from. Chosen, not tuned."""
WEATHER_LOOKBACK = 22 * DAY
"""A model reads 8 days of weather before the end of its training, and their screening needs 14 more."""


@dataclass(frozen=True)
class ModelInputs:
    """The arrays that a model reads, with the diagnostics of their preprocessing."""

    farms: FarmPanel
    availability: AvailabilityState
    grid: TimeGrid
    schema: InputSchema
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class LiveInputs(ModelInputs):
    """The inputs of one live forecast, without anything that arrives after `issue_time`.

    Attributes
    ----------
    latest_row : int
        The row of the latest power that should have arrived.
    history_start : Timestamp
        The time of the first power.
    weather : DataFrame or None
        The screened weather table.
    """

    issues: Issues
    issue_time: pd.Timestamp
    latest_row: int
    history_start: pd.Timestamp
    weather: pd.DataFrame | None


@dataclass(frozen=True)
class TrainingTables:
    """The inputs of `fit` or `backtest`, in which each farm has one spelling and each target has a history row."""

    sources: Inputs
    history: pd.DataFrame
    weather: pd.DataFrame | None
    targets: tuple[str, ...]
    ratings: dict[str, float]
    grid: TimeGrid

    @classmethod
    def from_inputs(
        cls, sources: Inputs, target: Target = None, capacity: Capacity = None, step: Duration | None = None
    ) -> Self:
        """Match `target` and `capacity` to the farms. By default, all farms of the history are targets."""
        requested = parse_target(target)
        weather = input_schema.get_weather(sources.weather, [*get_farm_names(sources.history.frame), *requested])
        sites = get_farm_names(weather)
        history = input_schema.get_history(sources.history, next(iter(match_spellings(requested, sites)), UNNAMED))
        farms = get_farm_names(history)
        weather = rename_farms(weather, farms)
        capacity_names = list(map(str, capacity.keys())) if isinstance(capacity, Mapping | pd.Series) else []
        known = list(farms)
        for names in (sites, capacity_names):
            known = list(dict.fromkeys([*known, *match_spellings(names, known)]))
        targets = tuple(dict.fromkeys(match_spellings(requested, known))) or tuple(farms)
        if unknown := [name for name in targets if name not in known]:
            raise InputError(f"`target` names {unknown[0]!r}, but the farms are: {', '.join(farms)}.")
        if added := [name for name in targets if name not in farms]:
            rows = history.loc[[history["time"].idxmin()] * len(added), ["time"]].assign(farm=added)
            history = pd.concat([history, rows], ignore_index=True)
        ratings = input_schema.parse_capacity(capacity, [*farms, *added], [*farms, *added])
        return cls(sources, history, weather, targets, ratings, TimeGrid.from_history(history, step))


@dataclass(frozen=True)
class Preprocessor:
    """Turns tables into the inputs of a model that has the given `schema`."""

    schema: InputSchema

    @staticmethod
    def fit(
        tables: TrainingTables,
        schedule: Schedule | None = None,
        targets: Sequence[str] = (),
        training_end: pd.Timestamp | None = None,
    ) -> ModelInputs:
        """Learn the schema from the rows before `training_end`, and return all rows as model inputs.

        Farms without usable power are excluded, unless they are among the `targets`.
        """
        diagnostics: list[Diagnostic] = []
        sources, weather = tables.sources, tables.weather
        input_schema.require_matching_timezones(tables.grid.timezone, weather)
        power_unit = sources.history.units.get("power")
        history = merge_plan(
            tables.history,
            sources.availability,
            power_unit=power_unit,
            capacity=tables.ratings,
            farms=get_farm_names(tables.history),
            other_farms=get_farm_names(weather),
        )
        history = _clean_history(history, tables.ratings, training_end, diagnostics)
        training = history if training_end is None else history[history["time"] < training_end]
        fitted, rated, cold_start = input_schema.fit_capacities(history, training, weather, targets, diagnostics)

        schedule = schedule or Schedule(horizon=1)
        combination = None
        ranges: ColumnStatistics = {}
        statistics: ColumnStatistics = {}
        if weather is not None:
            weather = _clean_weather(weather, list(fitted), diagnostics)
            if has_several_sources(weather):
                combination = NWPCombination()
                weather = combination.fit_transform(weather, training, schedule.weather_delay, diagnostics)
                ranges = combination.get_ranges()
            else:
                weather, ranges, statistics = _screen_single_source(weather, {}, {}, training, diagnostics)
        diagnostics = [each for each in diagnostics if each.code != nwp_screening.LATEST_RUN_EXCLUDED]

        parsed = {kind: table for kind, table in sources._asdict().items() if isinstance(table, ParsedTable)}
        schema = InputSchema(
            step=tables.grid.step,
            schedule=schedule,
            has_timezone=tables.grid.timezone is not None,
            timezone=serialize_timezone(tables.grid.timezone),
            capacities=fitted,
            rated_farms=rated,
            saturated_farms=input_schema.find_saturated_farms(training, fitted, rated),
            cold_start_farms=cold_start,
            weather_ranges=ranges,
            weather_statistics=statistics,
            nwp_combination=combination,
            weather_has_issue_times=None if weather is None else "issued" in weather,
            power_unit=power_unit,
            table_schemas={kind: tuple(each.to_dict() for each in table.schemas) for kind, table in parsed.items()},
        )
        farms, state = Preprocessor(schema)._build_arrays(history, weather, tables.grid)
        farms, leaks = nwp_screening.drop_leaking_columns(farms, state.metered)
        without_weather = np.flatnonzero(farms.weather.farm_sites == NO_SITE)
        schema = replace(
            schema,
            farms_without_weather=tuple(farms.names[index] for index in without_weather),
            history_columns=tuple(farms.measured),
            weather_columns=tuple(farms.weather),
        )
        diagnostics += leaks + input_schema.describe_headroom(farms, state, tables.grid, targets)
        return ModelInputs(farms, state, tables.grid, schema, diagnostics)

    def transform(
        self, sources: Inputs, model: Forecaster, capacity: Capacity = None, at: Time | None = None
    ) -> LiveInputs:
        """Return the inputs of the `model` for the issue time `at`, with the schema's farms, columns and time zone."""
        schema, schedule, task = self.schema, self.schema.schedule, model.task
        diagnostics: list[Diagnostic] = []
        current_capacities = input_schema.parse_capacity(capacity, list(schema.capacities), task.targets)
        input_schema.validate_capacity_changes(schema, current_capacities)
        history, weather, other_farms = input_schema.conform_tables(schema, sources, model, diagnostics)
        grid = TimeGrid.from_history(history, schema.step)

        power_end = get_power_end(history, schema.step)
        latest_run = self._get_latest_run(weather, grid)
        if at is None:
            issue_time = schedule.infer_issue_time(power_end, latest_run, grid)
        else:
            issue_time = schedule.parse_issue_time(at, grid)
        if issue_time is not None:
            history, weather = schedule.drop_future_inputs(history, weather, issue_time, schema.step)
        # Without an issue time, it is at most one step after the arrival of the latest input.
        nominal_time = issue_time or max(
            power_end + schedule.meter_delay, (latest_run or power_end) + schedule.weather_delay
        )
        diagnostics += _describe_unknown_farms(other_farms[other_farms["time"] < nominal_time - schedule.meter_delay])

        history = merge_plan(
            history,
            sources.availability,
            power_unit=sources.history.units.get("power"),
            capacity=schema.capacities | current_capacities,
            farms=schema.capacities,
            other_farms=[*get_farm_names(other_farms), *get_farm_names(weather)],
            end_time=nominal_time + (task.leads + 1) * schema.step + DAY,
        )
        history = self._clean_live_history(history, current_capacities, diagnostics)
        weather = _drop_weather_before(
            weather, self.get_weather_start(issue_time or power_end, bool(current_capacities))
        )
        if weather is not None:
            weather = self._screen_live_weather(weather, history.dropna(subset="metered"), diagnostics)

        inputs = self._build_live_inputs(history, weather, grid, issue_time, diagnostics)
        changes = {name: value for name, value in current_capacities.items() if value != schema.capacities[name]}
        for name, value in changes.items():
            history = self._apply_capacity_change(history, inputs, model, name, value, diagnostics)
        if changes:
            inputs = self._build_live_inputs(history, weather, grid, issue_time, diagnostics)
        diagnostics += input_schema.describe_headroom(inputs.farms, inputs.availability, grid, task.targets)
        # A model that was fitted in a fixed offset lacks the leads for a 25-hour day, so its origin moves forward.
        missing_leads = max(int(inputs.issues.leads.max()) + 1 - task.leads, 0)
        return replace(inputs, issues=replace(inputs.issues, origins=inputs.issues.origins + missing_leads))

    def get_weather_start(self, at: Time | None, has_new_capacity: bool) -> pd.Timestamp | None:
        """Return the naive time before which a forecast needs no weather, if that is known."""
        if self.schema.trained_until is None or not self.schema.weather_ranges:
            return None
        times = [self.schema.trained_until, pd.to_datetime(str(at), format="ISO8601", errors="coerce")]
        earliest = min(time.tz_localize(None) for time in times if pd.notna(time) and time.year >= YEAR_RANGE[0])
        return earliest - WEATHER_LOOKBACK - int(has_new_capacity) * input_schema.CHANGE_SEARCH_PERIOD

    def _get_latest_run(self, weather: pd.DataFrame | None, grid: TimeGrid) -> pd.Timestamp | None:
        latest = pd.NaT if weather is None else get_latest_runs(weather, list(self.schema.capacities)).max()
        return None if pd.isna(latest) else latest.tz_convert(grid.timezone) if latest.tz else latest

    def _clean_live_history(
        self, history: pd.DataFrame, current_capacities: Mapping[str, float], diagnostics: list[Diagnostic]
    ) -> pd.DataFrame:
        """Clean a history that may span a change of capacity, by checking it against the larger capacity."""
        schema = self.schema
        rated = [name for name in get_farm_names(history) if name in (*schema.rated_farms, *current_capacities)]
        limits = {name: max(schema.capacities[name], current_capacities.get(name, 0)) for name in rated}
        stated = history.loc[history["capacity"].notna(), "farm"].unique() if "capacity" in history else []
        training_end = None if schema.trained_until is None else schema.trained_until + schema.step
        if training_end is not None and training_end.tz is None:  # a daily step is indexed by local date
            (training_end,) = TimeGrid(history["time"].dt.tz, schema.step).localize(pd.DatetimeIndex([training_end]))
        history = _clean_history(history, limits, training_end, diagnostics, schema.capacities)
        for name, rows in history[~history["farm"].isin([*stated, *rated])].groupby("farm"):
            input_schema.require_same_unit(schema, rows[rows["power"] > 0], str(name))
        return history.assign(capacity=input_schema.rescale_stated_capacity(schema, history, stated))

    def _screen_live_weather(
        self, weather: pd.DataFrame, history: pd.DataFrame, diagnostics: list[Diagnostic]
    ) -> pd.DataFrame:
        """Return the valid runs. If a model of one source is given several, they get equal weights."""
        schema, farms = self.schema, list(self.schema.capacities)
        ranges, statistics = schema.weather_ranges, schema.weather_statistics
        weather = _clean_weather(weather, farms, diagnostics)
        if schema.nwp_combination is None and not has_several_sources(weather):
            return _screen_single_source(weather, ranges, statistics, history, diagnostics)[0]
        combination = schema.nwp_combination or NWPCombination(ranges={"": ranges}, statistics={"": statistics})
        points = {point for weights in combination.point_weights.values() for point in weights}
        if len(points) > 1 and (missing := points - set(weather.get("point", pd.Series()).unique())):
            message = (
                f"The weather lacks these grid points of the fit: {', '.join(sorted(missing))}. The others take over."
            )
            diagnostics.append(Diagnostic("nwp-point-missing", message))
        return combination.transform(weather, farms, diagnostics)

    def _build_arrays(
        self, history: pd.DataFrame, weather: pd.DataFrame | None, grid: TimeGrid
    ) -> tuple[FarmPanel, AvailabilityState]:
        """Put cleaned tables on the grid. Power becomes a share of the available capacity."""
        schema = self.schema
        history = grid.to_grid_time(history[history["farm"].isin(list(schema.capacities))]).reset_index(drop=True)
        capacity = pd.Series(schema.capacities, dtype=float).reindex(history["farm"]).set_axis(history.index)
        stated = history["capacity"].fillna(capacity) / capacity
        available = stated * history["availability"]
        power = history["power"] / available.where(available > 0)
        headroom = input_schema.compute_headroom(schema, history, capacity * stated)
        history = history.assign(
            power=power.mask((history["availability"] < 1) & (power > MAX_AVAILABLE_SHARE * capacity * headroom)),
            installed=stated * headroom,
            available=available,
            ceiling=np.fmin(available * headroom, history.get("limit", np.nan) / capacity),
            headroom=headroom,
        )
        weather = None if weather is None else grid.to_grid_time(weather)
        model_weights = schema.nwp_combination.model_weights if schema.nwp_combination else {}
        farms = build_panel(history, weather, schema.capacities, grid.step, STATE_COLUMNS, model_weights)
        farms = replace(farms, weather=farms.weather.delay_runs(schema.schedule.weather_delay / grid.step))
        farms = farms.select_farms(list(schema.capacities))
        return AvailabilityState.extract_from(farms, schema.weather_ranges, schema.saturated_farms)

    def _build_live_inputs(
        self,
        history: pd.DataFrame,
        weather: pd.DataFrame | None,
        grid: TimeGrid,
        issue_time: pd.Timestamp | None,
        diagnostics: list[Diagnostic],
    ) -> LiveInputs:
        """Return exactly the model's farms and columns, with NaN for whatever is missing."""
        schema, schedule = self.schema, self.schema.schedule
        first = history["time"].min()
        offsets = [-2, -1]  # empty rows give every farm a column, and extend the grid past the issue time
        if issue_time is not None:
            offsets.append((max(issue_time + DAY, history["time"].max()) - first) // schema.step + 1)
        padding = pd.MultiIndex.from_product([first + schema.step * np.array(offsets), schema.capacities])
        padded = pd.concat([padding.to_frame(index=False, name=["time", "farm"]), history])
        farms, state = self._build_arrays(padded, weather, grid)
        if weather is not None and (missing := [name for name in schema.weather_columns if name not in farms.weather]):
            raise InputError(
                f"The model was fitted with the weather columns {', '.join(schema.weather_columns)}, but this "
                f"forecast lacks {', '.join(missing)}. (u and v count as wind_speed and wind_direction.)"
            )
        farms = replace(farms, weather=farms.weather.select_columns(schema.weather_columns))

        metered = history.dropna(subset="metered")
        if metered.empty:
            raise InputError("All power in the history is flagged as faulty. Run windlib check on it.")
        if issue_time is None:
            last_row = (grid.to_grid_time(metered)["time"].max() - farms.time[0]) // farms.step
            arrival = max(last_row + schedule.meter_delay / farms.step, farms.weather.arrival_rows.max(initial=-np.inf))
            issue_time = grid.get_time(farms, int(np.ceil(arrival + 1 - 1e-9)))
        nominal_time = issue_time if schedule.gate is None else schedule.get_gate(issue_time, grid)
        issues = schedule.build_issues(pd.DatetimeIndex([nominal_time]), farms, grid)
        if issues.origins[0] >= len(farms.time):
            raise InputError("The latest NWP run is issued after all the times that it forecasts. Check 'issued'.")
        return LiveInputs(
            farms=schedule.shift_arrivals(farms, issues, grid),
            availability=state,
            grid=grid,
            schema=schema,
            diagnostics=diagnostics,
            issues=issues,
            issue_time=issue_time,
            latest_row=int(schedule.build_issues(pd.DatetimeIndex([issue_time]), farms, grid).origins[0]),
            history_start=metered["time"].min(),
            weather=weather,
        )

    def _apply_capacity_change(
        self,
        history: pd.DataFrame,
        inputs: LiveInputs,
        model: Forecaster,
        farm: str,
        capacity: float,
        diagnostics: list[Diagnostic],
    ) -> pd.DataFrame:
        """Return the history with the current `capacity` of a farm, from the estimated time of the change on."""
        schema, farms, state = self.schema, inputs.farms, inputs.availability
        farm_rows = history[history["farm"] == farm].sort_values("time")
        origin, farm_index = int(inputs.issues.origins[0]), farms.get_farm_index(farm)
        change_row: int | None = origin + 1
        if farm_rows["capacity"].isna().all():
            rows = np.arange(origin + 1)
            power = state.expand_shares(farms.power[rows, farm_index], rows, farm_index)
            expected = input_schema.predict_from_weather(model, farms, farm, origin)
            ratio, is_rated = capacity / schema.capacities[farm], farm in schema.rated_farms
            change_row = input_schema.find_capacity_change(power, expected, ratio, schema.step / HOUR, is_rated)
        if change_row is None:
            message = f"The capacity of {farm} is taken as its rating, since its power shows no change."
            diagnostics.append(Diagnostic("capacity-unchanged", message, farm))
            return history
        start = inputs.grid.get_time(farms, change_row)
        message = f"{farm} is scaled to a capacity of {capacity:g}, from {start:%Y-%m-%d %H:%M} on."
        diagnostics.append(Diagnostic("capacity-changed", message, farm))
        if not (farm_rows["time"] >= start).any():
            # Add enough rows for the model's next step to have a value.
            step = get_step(history, schema.step)
            times = pd.date_range(start, periods=max(schema.step // step, 1), freq=step).astype(history["time"].dtype)
            share = farm_rows["availability"].iloc[-1] if len(farm_rows) else 1
            added = pd.DataFrame({"time": times, "farm": farm, "availability": share})
            history = pd.concat([history, added], ignore_index=True)
        is_changed = (history["farm"] == farm) & (history["time"] >= start)
        return history.assign(capacity=history["capacity"].mask(is_changed, capacity))


def parse_target(target: Target) -> list[str]:
    """Return the distinct farm names in `target`."""
    names = [] if target is None else target if pd.api.types.is_list_like(target) else [target]
    return list(dict.fromkeys(map(str, names)))


def get_latest_runs(weather: pd.DataFrame, farms: Sequence[str]) -> pd.Series:
    """Return the issue time of each farm's latest NWP run that has any wind; empty without issue times."""
    if "issued" not in weather:
        return pd.Series(dtype=weather["time"].dtype)
    issued = weather["issued"].where(get_primary_speed(weather).notna())
    if "farm" not in weather or list(farms) == [UNNAMED]:
        return pd.Series(issued.max(), list(farms), issued.dtype)
    return issued.groupby(weather["farm"].astype(str)).max().reindex(farms)


def _drop_weather_before(weather: pd.DataFrame | None, start: pd.Timestamp | None) -> pd.DataFrame | None:
    if weather is None or start is None:
        return weather
    is_needed = weather["time"].dt.tz_localize(None) >= start
    return weather[is_needed] if is_needed.any() and not is_needed.all() else weather


def _clean_history(
    history: pd.DataFrame,
    ratings: Mapping[str, float],
    training_end: pd.Timestamp | None,
    diagnostics: list[Diagnostic],
    fitted_capacities: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return the history without its flagged values, and with four derived columns.

    `metered` is the power including outages. `capacity` is the installed capacity, or NaN if it is unknown.
    `availability` is a share without gaps, and `restart` is 1 where it states that the farm runs again.
    """
    report = check(ParsedTable(history, "history"), ratings, causal_from=training_end)
    for problem in report.problems:
        # Without its capacity, the small negative power of an idle farm looks like a reversed sign.
        idle_draw = MAX_IDLE_CONSUMPTION * (fitted_capacities or {}).get(problem.farm, 0)
        power = history["power"].iloc[report.farm_rows.get(problem.farm, [])]
        if problem.finding != "reversed sign" or power.min() < -idle_draw:
            raise InputError(problem.message)
    diagnostics += [Diagnostic("flagged-history", message) for message in report.describe_flags("history")]
    capacity, share, restart = np.zeros((3, len(history)))
    for farm, indices in report.farm_rows.items():
        rows = history.iloc[indices]
        flags = report.flags["power"].iloc[indices]
        if (is_faulty := flags.isin(FAULT_FLAGS)).sum() > MAX_FAULTY_SHARE * rows["power"].count():
            raise InputError(
                f"{is_faulty.sum() / rows['power'].count():.0%} of the power of {farm!r} is flagged as faulty, mostly "
                f"as {flags[is_faulty].mode()[0]!r}, so no result would hold. Run windlib check to find that part."
            )
        capacity[indices] = get_installed_capacity(rows, ratings.get(farm))
        share[indices] = get_available_fraction(rows)
        if "availability" in rows:
            is_planned = rows["power"].bfill().isna() & (rows["availability"] > 0) & (rows.get(FORWARD_FILLED, 0) != 1)
            restart[indices] = is_planned | (np.diff(share[indices], prepend=1) > MIN_AVAILABILITY)
    metered = report.mask_flagged(FAULT_FLAGS)["power"]
    return report.clean.assign(metered=metered, capacity=capacity, availability=share, restart=restart)


def _clean_weather(weather: pd.DataFrame, farms: Sequence[str], diagnostics: list[Diagnostic]) -> pd.DataFrame:
    """Return the weather without its flagged values. A single named site is that of an unnamed farm."""
    weather = weather.reset_index(drop=True)
    if list(farms) == [UNNAMED] and len(get_farm_names(weather)) == 1:
        weather = weather.drop(columns="farm")
    report = check(ParsedTable(weather, "weather"))
    diagnostics += [Diagnostic("flagged-weather", message) for message in report.describe_flags("weather forecast")]
    if not has_several_sources(weather):
        diagnostics += nwp_screening.describe_flagged_run(weather, report.clean)
    return report.clean


def _screen_single_source(
    weather: pd.DataFrame,
    ranges: ColumnStatistics,
    statistics: ColumnStatistics,
    training: pd.DataFrame,
    diagnostics: list[Diagnostic],
) -> tuple[pd.DataFrame, ColumnStatistics, ColumnStatistics]:
    """Return the weather without faulty runs, and the `ranges` and `statistics` of its screening.

    Without `ranges`, as in `fit` or in a model of format 1, both are estimated on the period of `training`.
    """
    weather = weather.drop(columns=list(SOURCE_KEYS), errors="ignore")
    if not ranges:
        ranges, statistics = nwp_screening.fit_nwp_statistics(weather, training["time"].max())
    weather, exclusions = nwp_screening.screen_nwp(weather, ranges, statistics)
    diagnostics += exclusions
    return weather, ranges, statistics


def _describe_unknown_farms(history: pd.DataFrame) -> list[Diagnostic]:
    return [
        Diagnostic(
            "unknown-farm",
            f"The history has power of {name}, which the model was fitted without, so it is missing from the forecast "
            "and from any total. Fit again, or remove its rows.",
            name,
        )
        for name in get_farm_names(history[history["power"] > 0])
    ]
