"""The input schema of a fitted model, and the conversion of new tables to its farms, time zone and capacities.

A capacity is given or is inferred from the training power, and may change after the fit. The thresholds are chosen,
not tuned.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from windlib.data.checks import Capacity
from windlib.data.detectors import MAX_POWER_RATIO
from windlib.data.nwp_models import stack_source_columns
from windlib.data.panel import FarmPanel
from windlib.data.read import Inputs
from windlib.data.read.headers import UNITS
from windlib.data.schema import (
    DAY,
    HOUR,
    WEATHER_ROLES,
    ParsedTable,
    deserialize_timezone,
    find_dst_zones,
    get_farm_names,
    infer_step,
    match_spellings,
    rename_farms,
    to_standard_time,
)
from windlib.errors import Diagnostic, InputError
from windlib.forecast import models
from windlib.forecast.availability import MIN_CAPACITY_RATIO, PLAN_COLUMNS, AvailabilityState
from windlib.forecast.base import Forecaster
from windlib.forecast.nwp_combination import NWPCombination
from windlib.forecast.nwp_screening import ColumnStatistics
from windlib.forecast.schedule import Schedule, TimeGrid
from windlib.formatting import format_amount

UNNAMED = "farm"
"""The name of the farm in a history without a farm column."""
MAX_WEATHER_CELLS = 200_000_000
"""Each cell of the weather table takes about 40 bytes during a fit."""
UNCONVERTED_UNITS = ("K", "Pa", "kPa")
"""The units that the reader did not convert for models of formats 1 to 3."""

MAX_MEDIAN_SHARE = 5
"""A median power above this multiple of an inferred capacity is in another unit."""
MIN_PEAK_SHARE = 0.005
"""A day of distinct values that all stay under this share of an inferred capacity is in another unit."""
PLATEAU_LEVEL, MIN_PLATEAU_SHARE, MIN_PLATEAU_HOURS = 0.9, 0.02, 12
"""A farm has reached rated power if it spent this share of its training, and so many hours, near its maximum."""
MIN_EXTENSION_VALUES = 10
"""Fewer values above such a plateau may be faults of the meter, and show no extension."""
MAX_RATING_RATIO = 1.5
"""A stated capacity up to this multiple of an inferred one is the farm's rating, and not an extension."""
CHANGE_SEARCH_PERIOD = 90 * DAY
"""A change of capacity is searched for within this period, which bounds the run time."""
CHANGE_DATE_THRESHOLD = 24
"""To be dated back, a change must explain the squared error of this many hours: errors persist for about a day."""
CHANGE_DETECTION_THRESHOLD = 4 * CHANGE_DATE_THRESHOLD
"""The same where there may be no change at all, so that a period of NWP bias is not taken for one."""


@dataclass(frozen=True)
class InputSchema:
    """What a fitted model expects of its inputs.

    Attributes
    ----------
    step : Timedelta
    schedule : Schedule
        The horizon or the gate closure, and the delays.
    has_timezone : bool
        Whether the history's timestamps had a time zone.
    timezone : str or None
        Its name or offset. Models of formats 1 to 3 stored it only if it has daylight saving time.
    capacities : dict of str to float
        The capacity of each farm that the model reads, in the unit of power.
    rated_farms : tuple of str
        The farms whose capacity was given. For the others, it is the highest power in training.
    saturated_farms : tuple of str
        Those of the others whose power reached a plateau in training.
    cold_start_farms, farms_without_weather : tuple of str
        The farms that had no power in training, and those that had no weather.
    history_columns, weather_columns : tuple of str
    weather_ranges, weather_statistics : dict
        The training weather's statistics, against which NWP runs are screened.
    nwp_combination : NWPCombination or None
        The weights of the NWP models and grid points, if there were several.
    weather_has_issue_times : bool or None
        None if there was no weather.
    power_unit : "MW" or None
    table_schemas : dict of str to tuple of dict
        For each kind of input, how each of its sources was parsed.
    reading_options : dict
        The reading options of the fit, which also apply to the inputs of a forecast.
    trained_until : Timestamp or None
        The start of the last training interval, if it is known.
    run_interval : Timedelta or None
        The median time between NWP runs in training.
    """

    step: pd.Timedelta
    schedule: Schedule
    has_timezone: bool
    timezone: str | None
    capacities: dict[str, float]
    rated_farms: tuple[str, ...]
    saturated_farms: tuple[str, ...]
    cold_start_farms: tuple[str, ...]
    weather_ranges: ColumnStatistics
    weather_statistics: ColumnStatistics
    weather_has_issue_times: bool | None
    power_unit: str | None
    table_schemas: dict[str, tuple[dict[str, Any], ...]]
    nwp_combination: NWPCombination | None = None
    farms_without_weather: tuple[str, ...] = ()
    history_columns: tuple[str, ...] = ()
    weather_columns: tuple[str, ...] = ()
    reading_options: dict[str, Any] = field(default_factory=dict)
    trained_until: pd.Timestamp | None = None
    run_interval: pd.Timedelta | None = None


def get_history(table: ParsedTable, default_farm: str = UNNAMED) -> pd.DataFrame:
    """Return the history's frame, with a column `farm` of strings."""
    history = table.frame
    if "power" not in history:
        raise InputError("The farm history needs a power column. Name it with `columns={'power': 'HEADER'}`.")
    if history["power"].isna().all():
        raise InputError("The farm history holds no power.")
    farm = history["farm"].astype(str) if "farm" in history else default_farm
    return history.assign(farm=farm).reset_index(drop=True)


def get_weather(table: ParsedTable | None, farms: Collection[str], stacks_sources: bool = True) -> pd.DataFrame | None:
    """Return the weather's frame. Files that have the names of `farms` are for those, and are not several models."""
    if table is None:
        return None
    if table.frame.size > MAX_WEATHER_CELLS:
        raise InputError(
            f"`weather` has {table.frame.size:,} cells; the limit is {MAX_WEATHER_CELLS:,}. Remove the lead times "
            "beyond your horizon, or give a shorter period."
        )
    weather = table.frame
    if (
        "model" in weather
        and "farm" not in weather
        and set(match_spellings(weather["model"].unique(), farms)) & {*farms}
    ):
        weather = weather.rename(columns={"model": "farm"}).astype({"farm": str})
    return stack_source_columns(weather) if stacks_sources else weather


def conform_tables(
    schema: InputSchema, sources: Inputs, model: Forecaster, diagnostics: list[Diagnostic]
) -> tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame]:
    """Return the history and the weather as the `schema` describes them, and the history of any other farms."""
    history_table, weather_table = sources.history, sources.weather if schema.weather_columns else None
    if not schema.table_schemas:
        history_table = restore_legacy_columns(history_table, schema.history_columns)
        weather_table = weather_table and restore_legacy_columns(weather_table, schema.weather_columns)
    weather = get_weather(weather_table, schema.capacities, stacks_sources=schema.nwp_combination is not None)
    weather = rename_farms(weather, schema.capacities)
    history = _match_farms(schema, get_history(history_table), model.task.targets)
    history, weather = _convert_timezone(schema, history, weather, diagnostics)
    is_known = history["farm"].isin(list(schema.capacities))
    return _match_history_columns(schema, history[is_known], model, diagnostics), weather, history[~is_known]


def _match_farms(schema: InputSchema, history: pd.DataFrame, targets: Sequence[str]) -> pd.DataFrame:
    """Return the history with the model's spelling of each farm."""
    farms, names = list(schema.capacities), get_farm_names(history)
    if names == [UNNAMED] and UNNAMED not in farms and (len(targets) > 1 or schema.cold_start_farms):
        raise InputError(f"The history needs a farm column, since the model is for {', '.join(farms)}.")
    if names == [UNNAMED] or (farms == [UNNAMED] and len(names) == 1):
        return history.assign(farm=targets[0])
    history = rename_farms(history, farms)
    if history.loc[history["farm"].isin(farms), "power"].isna().all():
        raise InputError(f"The model is for {', '.join(farms)}, but the power is of {', '.join(names)}.")
    return history


def _match_history_columns(
    schema: InputSchema, history: pd.DataFrame, model: Forecaster, diagnostics: list[Diagnostic]
) -> pd.DataFrame:
    """Return the history with exactly the measurements of the fit."""
    roles = [role for role in schema.history_columns if role in WEATHER_ROLES]
    if missing := ", ".join(role for role in roles if role not in history):
        if models.get_model_name(type(getattr(model, "model", model))) not in ("default", *models.BASELINES):
            raise InputError(f"The model was fitted with {missing}, which the history lacks.")
        diagnostics.append(Diagnostic("missing-column", f"The history lacks {missing}, which it had for the fit."))
    columns = ["time", "farm", "power", *roles, *history.columns.intersection(PLAN_COLUMNS)]
    return history.reindex(columns=columns).reset_index(drop=True)


def restore_legacy_columns(table: ParsedTable, stored_names: Collection[str]) -> ParsedTable:
    """Return the table with the names and units of formats 1 to 3, which kept the headers and values of a DataFrame."""
    frame = table.frame
    names = {_get_column_key(name): name for name in stored_names if name not in frame}
    columns = {column.role: (each.headers[column.index], column) for each in table.schemas for column in each.values}
    for role, (header, column) in columns.items():
        name = role if role in stored_names else names.get(_get_column_key(header), names.get(_get_column_key(role)))
        if name is None or role not in frame:
            continue
        if column.unit and (column.unit in UNCONVERTED_UNITS or role != name == header):
            frame = frame.assign(**{role: frame[role] * UNITS[column.unit].divisor + UNITS[column.unit].zero})
        frame = frame.rename(columns={role: name})
    return replace(table, frame=frame)


def _convert_timezone(
    schema: InputSchema, history: pd.DataFrame, weather: pd.DataFrame | None, diagnostics: list[Diagnostic]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the tables with the history in the model's time zone."""
    times = history["time"]
    if schema.has_timezone and times.dt.tz is None:
        raise InputError("The model's timestamps had a time zone and these have none. Set `timezone`.")
    if schema.has_timezone or times.dt.tz is None:
        require_matching_timezones(times.dt.tz, weather)
        converted = times.dt.tz_convert(_select_timezone(schema, times)) if schema.has_timezone else times
        return history.assign(time=converted), weather

    last = times.max()
    message = (
        f"The model was fitted on timestamps without a time zone. They are taken to have been in UTC{last:%:z}, "
        "like the end of this history. Fit again with `timezone` to remove this assumption."
    )
    diagnostics.append(Diagnostic("assumed-timezone", message))

    def to_naive(table: pd.DataFrame) -> pd.DataFrame:
        columns = [name for name in ("time", "issued") if name in table and table[name].dt.tz]
        return table.assign(**{name: table[name].dt.tz_convert(None) + last.utcoffset() for name in columns})

    return to_naive(history), None if weather is None else to_naive(weather)


def _select_timezone(schema: InputSchema, times: pd.Series) -> tzinfo:
    """Return the model's zone, or that of `times` where the model's is unknown or only a seasonal offset."""
    last = times.max()
    if schema.timezone is None:
        # Formats 1 to 3 issued a fixed horizon in standard time if the offsets changed.
        return last.tz if schema.schedule.gate is not None else to_standard_time(pd.DatetimeIndex([last])).tz
    timezone = deserialize_timezone(schema.timezone)
    if last.tz in (timezone, UTC) or schema.schedule.gate is not None or schema.trained_until is None:
        return timezone
    candidates = find_dst_zones(timezone, schema.trained_until, schema.trained_until)
    return last.tz if any(last.tz_convert(each).utcoffset() == last.utcoffset() for each in candidates) else timezone


def require_matching_timezones(timezone: tzinfo | None, table: pd.DataFrame | None, name: str = "weather") -> None:
    """Raise unless both or neither of the history's `timezone` and the input `name` have a time zone."""
    times = pd.DataFrame() if table is None else table.filter(["time", "issued"])
    if any((column.dt.tz is None) != (timezone is None) for _, column in times.items()):
        subject = "weather forecast" if name == "weather" else "reference forecast"
        naive, aware = (subject, "history") if timezone else ("history", subject)
        parameter = f"{name}_timezone" if timezone else "timezone"
        raise InputError(f"The {aware} has a time zone and the {naive} has none. Name it with `{parameter}`.")


def _get_column_key(name: str) -> str:
    """Return a column name without its unit in brackets, its letter case and its separators."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name).casefold()


def parse_capacity(capacity: Capacity, farms: Sequence[str], default_farms: Sequence[str]) -> dict[str, float]:
    """Validate `capacity`, and return it by the names in `farms`. A single number applies to the `default_farms`."""
    given = dict(capacity) if isinstance(capacity, Mapping | pd.Series) else dict.fromkeys(default_farms, capacity)
    capacities: dict[str, float] = {}
    for name, value in zip(match_spellings(map(str, given), farms), given.values(), strict=True):
        if value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise InputError(f"`capacity` is a number above zero, or one for each farm, not {value!r}.")
        if name not in farms:
            raise InputError(f"`capacity` names {name!r}, but the farms are: {', '.join(farms)}.")
        if name in capacities:
            raise InputError(f"`capacity` names {name!r} twice.")
        capacities[name] = float(value)
    return capacities


def validate_capacity_changes(schema: InputSchema, current_capacities: Mapping[str, float]) -> None:
    """Raise if a capacity is so far under that of the fit that it must be in another unit."""
    for name, value in current_capacities.items():
        if value < MIN_CAPACITY_RATIO * schema.capacities[name]:
            raise InputError(
                f"`capacity={value:g}` seems to be in another unit than the power of {name!r}, whose capacity was "
                f"{schema.capacities[name]:g} in the fit."
            )


def fit_capacities(
    history: pd.DataFrame,
    training: pd.DataFrame,
    weather: pd.DataFrame | None,
    targets: Sequence[str],
    diagnostics: list[Diagnostic],
) -> tuple[dict[str, float], tuple[str, ...], tuple[str, ...]]:
    """Return the capacity of each usable farm, the farms for which it was given, and the cold-start farms."""
    maxima = (training["power"] / training["availability"]).groupby(training["farm"], sort=False).max()
    given = history[history["capacity"] > 0].sort_values("time").groupby("farm")["capacity"].last()
    metered_farms = set(training.loc[training["metered"].notna(), "farm"].unique())
    cold_start = tuple(name for name in targets if name not in metered_farms)
    for name in cold_start:
        if name not in given or weather is None or ("farm" in weather and name not in get_farm_names(weather)):
            raise InputError(
                f"Farm {name!r} has no training power. For a cold start from its neighbours, it needs a weather "
                "forecast and a `capacity`."
            )
    farms = get_farm_names(history)
    usable = [name for name in farms if maxima.get(name, 0) > 0 or name in cold_start]
    capacities = {name: float(given.get(name, maxima.get(name))) for name in usable}
    if unusable := [name for name in targets if name not in usable]:
        raise InputError(f"Farm {unusable[0]!r} has no usable power above zero. Check `unit` and `capacity`.")
    if len(usable) == len(cold_start):
        raise InputError("No farm has any usable power above zero. Check `unit` and `capacity`.")

    inferred = [f"{name} {format_amount(capacities[name])}" for name in targets or usable if name not in given]
    for code, message, names in (
        ("inferred-capacity", "Without `capacity`, the highest power in training is used", inferred),
        ("excluded-farm", "Excluded, for lack of training power", [name for name in farms if name not in usable]),
        ("cold-start", "Cold start, forecast from the other farms, for lack of past power", cold_start),
    ):
        if names:
            diagnostics.append(Diagnostic(code, f"{message}: {', '.join(names)}."))
    return capacities, tuple(name for name in usable if name in given), cold_start


def find_saturated_farms(
    training: pd.DataFrame, capacities: Mapping[str, float], rated: Collection[str]
) -> tuple[str, ...]:
    """Return the farms whose inferred capacity is a plateau of their power, and so is close to their rating."""
    if len(rated) == len(capacities) or training["time"].nunique() < 2:
        return ()
    shares = (training["power"] / training["farm"].map(capacities)).dropna()
    counts = (shares >= PLATEAU_LEVEL).groupby(training["farm"]).agg(["sum", "mean"])
    hours = counts["sum"] * (infer_step(pd.DatetimeIndex(training["time"])) / HOUR)
    saturated = counts.index[(counts["mean"] >= MIN_PLATEAU_SHARE) & (hours >= MIN_PLATEAU_HOURS)]
    return tuple(name for name in capacities if name in saturated and name not in rated)


def require_same_unit(schema: InputSchema, rows: pd.DataFrame, farm: str) -> None:
    """Raise if the positive power of a farm without a given capacity is implausible against its training."""
    shares = rows["power"].drop_duplicates() / schema.capacities[farm]
    training_shares = shares[:0]
    if schema.trained_until is not None:
        training_shares = shares[rows["time"].dt.tz_localize(None) <= schema.trained_until.tz_localize(None)]
    is_too_high = (shares if training_shares.empty else training_shares).median() > MAX_MEDIAN_SHARE
    if is_too_high or (len(shares) * schema.step >= DAY and shares.max() < MIN_PEAK_SHARE):
        raise InputError(
            f"The power of {farm!r} reaches {shares.max():.3g} times its highest in training, so its unit seems "
            "to differ from that of the fit. Name it with `unit`, or else fit again with `capacity`."
        )


def rescale_stated_capacity(schema: InputSchema, history: pd.DataFrame, stated_farms: Collection[str]) -> pd.Series:
    """Return the capacity column of `stated_farms`, scaled so that a mere rating equals the inferred capacity."""
    capacity = history["capacity"].where(history["farm"].isin(list(stated_farms)))
    first = capacity[history["time"].sort_values().index].groupby(history["farm"]).first()
    ratios = (first / pd.Series(schema.capacities)).drop(list(schema.rated_farms))
    return capacity / ratios.where(ratios.between(1, MAX_RATING_RATIO)).reindex(history["farm"]).fillna(1).to_numpy()


def compute_headroom(schema: InputSchema, history: pd.DataFrame, capacity: pd.Series) -> pd.Series:
    """Return the highest power up to each row as a multiple of an inferred `capacity`, or 1 within the tolerance.

    Each stated capacity of a farm has its own maximum. A saturated farm needs `MIN_EXTENSION_VALUES` exceedances.
    """
    shares = (history["metered"] / capacity.where(capacity > 0)).mask(history["farm"].isin(schema.rated_farms))
    if not (shares > MAX_POWER_RATIO).any():
        return pd.Series(1.0, history.index)
    shares = shares.where(shares > MAX_POWER_RATIO, 1)[history["time"].sort_values().index]
    keys = [history["farm"], capacity]
    exceedance_counts = (shares > 1).groupby(keys).cumsum().reindex(history.index)
    is_unconfirmed = history["farm"].isin(schema.saturated_farms) & (exceedance_counts < MIN_EXTENSION_VALUES)
    return shares.groupby(keys).cummax().reindex(history.index).mask(is_unconfirmed, 1)


def describe_headroom(
    farms: FarmPanel, state: AvailabilityState, grid: TimeGrid, targets: Sequence[str]
) -> list[Diagnostic]:
    """Return a diagnostic for each target whose power has exceeded its inferred capacity."""
    diagnostics = []
    for name in targets:
        headroom = state.headroom[:, farms.get_farm_index(name)]
        if headroom[-1] > 1:
            start = grid.get_time(farms, int(np.argmax(headroom > 1)))
            message = (
                f"From {start:%Y-%m-%d %H:%M}, the power of {name} exceeds its highest in training, by a factor of up "
                f"to {headroom[-1]:.2f}. Its capacity follows the history. A new fit is more accurate."
            )
            diagnostics.append(Diagnostic("capacity-follows-history", message, name))
    return diagnostics


def predict_from_weather(model: Forecaster, farms: FarmPanel, target: str, last_row: int) -> np.ndarray:
    """Return the model's per-unit forecast without any measured power, for each row up to `last_row`, or NaN."""
    leads = model.task.leads
    first_row = max(last_row - CHANGE_SEARCH_PERIOD // farms.step, 0)
    origins = np.arange(last_row - leads, first_row - 1, -leads)[::-1]
    expected = np.full(last_row + 1, np.nan)
    if len(origins) and target in model.task.targets and farms.weather:
        masked = replace(farms, measured=farms.measured | {"power": np.nan * farms.power})
        expected[origins[0] + 1 :] = model.predict(masked, origins)[0, :, model.task.targets.index(target)].ravel()
    return expected


def find_capacity_change(
    power: np.ndarray, expected: np.ndarray, ratio: float, step_hours: float, is_rated: bool
) -> int | None:
    """Return the row from which the capacity is `ratio` times the model's; at the latest, `len(power)`.

    It is the least-squares change point of `power` against `expected`. If the model's capacity was inferred, a higher
    one may be the true rating. The result is then None, unless the power shows a change.
    """
    is_valid = np.isfinite(power + expected)
    old, new = (np.where(is_valid, (power - factor * expected) ** 2, 0) for factor in (1, ratio))
    cost = np.r_[0, old.cumsum()] + np.r_[new[::-1].cumsum()[::-1], 0]
    # Power never exceeds the capacity of its time.
    if is_rated and len(above := np.flatnonzero(power > MAX_POWER_RATIO)):
        cost[above[0] + 1 :] = np.inf
    if len(above := np.flatnonzero(power > MAX_POWER_RATIO * ratio)) and ratio < 1:
        cost[: above[-1] + 1] = np.inf
    latest = int(np.flatnonzero(np.isfinite(cost)).max(initial=len(power) if np.isinf(cost).all() else 0))
    best = int(np.argmin(cost))
    hourly_cost = cost[best] / max(is_valid.sum() * step_hours, 1)
    has_changed = is_rated or ratio < 1
    threshold = CHANGE_DATE_THRESHOLD if has_changed else CHANGE_DETECTION_THRESHOLD
    if np.isfinite(cost[best]) and cost[latest] - cost[best] > threshold * hourly_cost:
        return best
    return latest if has_changed else None
