"""A reference (vendor) forecast: its values at each issue, and the checks of its times and its unit.

As with an NWP run, a value counts only from its issue time. The thresholds are chosen, not tuned.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from windlib.data.panel import FarmPanel, build_panel, take_rows
from windlib.data.read.vendors import is_windlib_forecast
from windlib.data.schema import DAY, HOUR, ParsedTable, get_farm_names, get_quantile_level
from windlib.errors import Diagnostic, InputError
from windlib.forecast.input_schema import UNNAMED, require_matching_timezones
from windlib.forecast.prediction_intervals import LEVELS
from windlib.forecast.preprocessing import ModelInputs
from windlib.forecast.results import TOTAL
from windlib.forecast.schedule import Issues, TimeGrid, format_duration, get_step
from windlib.forecast.selection import rename_vendors
from windlib.formatting import format_amount, format_count, format_period

NOT_COVERED = "reference-missing"
FULL_SCALE = {"pu": 1, "%": 100}
"""The value at capacity, in the relative units."""
MIN_TIMELY_FRACTION = 0.25
"""A day-ahead reference is rejected if less than this fraction of the points that it covers is issued by the gate."""
MAX_RATED_PEAK, MAX_INFERRED_PEAK = 1.5, 3
"""The largest plausible value, as a multiple of a capacity that was given, and of one that was inferred."""
RELATIVE_BIAS_SD = 0.08
"""The assumed standard deviation of a usable forecast's long-run bias, as a fraction of the mean power."""
DAILY_ERROR_SD = 0.08
"""The assumed standard deviation of the error of its daily mean, per unit of capacity."""
BIAS_Z, UNIT_Z = 3.5, 2.5
"""In those standard deviations: a bias beyond the first is implausible, and a unit within the second explains it."""
MIN_MEAN_RATIO = 0.2
"""An implausible bias below this ratio is rejected even if no unit explains it, or if the unit was stated."""
MIN_UNIT_DAYS = 2
"""Over fewer days, a bias that is not certain may be one missed weather event, and is attributed to no unit."""
MAX_OUTLIER_FRACTION = 0.05
"""Implausibly large values count as outliers up to this fraction of the points, and as another unit beyond it."""
MIN_RMSE = 0.005
"""Per unit of capacity. Values that are closer to a varying power are a copy of it."""
MIN_SHIFTED_ERROR_RATIO = 0.75
"""If a shift of the timestamps leaves less than this fraction of the error, they are wrong."""
UNIT_CHECK_WINDOW = 7 * DAY
"""The unit is also checked in windows of this length, as it may change. A time shift needs so much data."""


@dataclass(frozen=True)
class FarmPoints:
    """The points (issue, point) at which one farm is tested.

    Attributes
    ----------
    times : DatetimeIndex
        The time of each row of the grid.
    actual, metered, installed : ndarray
        In the unit of power: the observations without outages and with them, and the capacity.
    is_rated : bool
        Whether the capacity was given, and not inferred.
    """

    farm: str
    issues: Issues
    times: pd.DatetimeIndex
    step: pd.Timedelta
    actual: np.ndarray
    metered: np.ndarray
    installed: np.ndarray
    is_rated: bool

    @classmethod
    def from_inputs(cls, inputs: ModelInputs, farm: str, issues: Issues, times: pd.DatetimeIndex) -> Self:
        farms, state = inputs.farms, inputs.availability
        index = farms.get_farm_index(farm)
        installed = state.installed[:, index].take(issues.delivery_rows, mode="clip") * farms.capacity[index]
        actual, metered = (
            np.where(issues.point_mask, take_rows(per_unit[:, index], issues.delivery_rows), np.nan)
            * farms.capacity[index]
            for per_unit in (state.running, state.metered)
        )
        actual = np.where(installed > 0, actual, np.nan)
        return cls(farm, issues, times, farms.step, actual, metered, installed, farm in inputs.schema.rated_farms)

    @property
    def max_plausible_power(self) -> float:
        peak = max(self.installed.max(), np.nanmax(self.actual, initial=0))
        return peak * (MAX_RATED_PEAK if self.is_rated else MAX_INFERRED_PEAK)


class ReferenceValues(NamedTuple):
    """One farm's reference forecast (issue, point) and its quantiles at `LEVELS`, in the unit of power."""

    power: np.ndarray
    quantiles: np.ndarray
    has_issue_times: bool


@dataclass(frozen=True)
class ReferenceRuns:
    """One vendor's `rows` for one farm, in the `unit` of their source, and the `panel` that holds them on the grid."""

    rows: pd.DataFrame
    unit: str | None
    panel: FarmPanel

    @classmethod
    def build_by_farm(
        cls, table: ParsedTable, targets: Collection[str], farms: FarmPanel, grid: TimeGrid
    ) -> dict[str, Self]:
        """Return the runs of those `targets` that the table covers."""
        rows_by_farm = _split_by_farm(table.frame.dropna(subset="power"), targets, farms, grid)
        times, unit = pd.DataFrame({"time": farms.time, "power": 1.0}), table.source_units.get("power")
        return {
            farm: cls(rows, unit, build_panel(times, grid.to_grid_time(rows)))
            for farm, rows in rows_by_farm.items()
            if farm in targets
        }

    def get_power(self, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the newest point forecast of `rows` that is issued by the fractional rows `positions`."""
        return self.panel.get_nwp("power", positions - 1, rows)[..., 0]

    def get_quantiles(self, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Like `get_power`, at `LEVELS`. They are interpolated over normal scores, and NaN outside those given."""
        names = sorted(filter(get_quantile_level, self.rows))
        if not names:
            return np.full((*rows.shape, len(LEVELS)), np.nan)
        scores = ndtri([get_quantile_level(name) for name in names])
        values = np.concatenate(list(self.panel.get_nwp_columns(names, positions - 1, rows).values()), axis=-1)
        values = np.where(np.isnan(values).any(axis=-1, keepdims=True), np.nan, np.sort(values, axis=-1))
        targets, scores = ndtri(LEVELS).round(9), scores.round(9)
        return values @ np.stack([np.interp(targets, scores, unit, np.nan, np.nan) for unit in np.eye(len(names))])


def extract_references(
    tables: Mapping[str, ParsedTable],
    tested: Sequence[FarmPoints],
    inputs: ModelInputs,
    diagnostics: list[Diagnostic],
    is_evaluation: bool = False,
) -> dict[str, dict[str, ReferenceValues]]:
    """Return each table's checked forecast of each farm that it covers. A message names its table, if that is needed.

    With `is_evaluation`, a value that is issued late is scored too, and windlib's own forecasts are never rejected.
    """
    references = {}
    for name, table in tables.items():
        prefix = f"{name}: " * (len(tables) > 1)
        try:
            references[name], table_diagnostics = _extract_table(table, tested, inputs, is_evaluation)
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        diagnostics += [replace(each, message=prefix + each.message) for each in table_diagnostics]
    return references


def check_training_references(
    vendors: Mapping[str, ParsedTable], targets: Sequence[str], inputs: ModelInputs, last_issue: Issues
) -> list[Diagnostic]:
    """Check the vendors' forecasts as a backtest of the training period would, up to `last_issue`."""
    farms, grid, schedule = inputs.farms, inputs.grid, inputs.schema.schedule
    interval = DAY if schedule.horizon is None else schedule.horizon * grid.step
    first_issue = last_issue.issue_times[0] - (last_issue.origins[0] * grid.step // interval) * interval
    issues, _ = schedule.list_issues(first_issue, int(last_issue.first_rows[0]), None, farms, grid)
    times = grid.get_times(farms, np.arange(issues.delivery_rows.max() + 1))
    tested = [FarmPoints.from_inputs(inputs, farm, issues, times) for farm in targets]
    diagnostics: list[Diagnostic] = []
    extract_references(rename_vendors(vendors), tested, inputs, diagnostics)
    return list({each.message: each for each in diagnostics}.values())


def _extract_table(
    table: ParsedTable, tested: Sequence[FarmPoints], inputs: ModelInputs, is_evaluation: bool
) -> tuple[dict[str, ReferenceValues], list[Diagnostic]]:
    runs = ReferenceRuns.build_by_farm(table, [points.farm for points in tested], inputs.farms, inputs.grid)
    references, diagnostics = {}, []
    for points in tested:
        if points.farm not in runs:
            names = ", ".join(map(repr, get_farm_names(table.frame.dropna(subset="power"))[:20])) or "none"
            message = f"The reference forecast has no rows for {points.farm!r}. Its farms are: {names}."
            diagnostics.append(Diagnostic(NOT_COVERED, message, points.farm))
        elif values := _extract_values(runs[points.farm], points, inputs, diagnostics, is_evaluation):
            references[points.farm] = values
            step = get_step(runs[points.farm].rows, points.step)
            try:
                diagnostics += _check_unit(values.power, points, step, runs[points.farm].unit)
                _reject_copy(values.power, points)
                _reject_time_shift(values.power, points)
            except InputError as error:
                if not (is_evaluation and is_windlib_forecast(table)):
                    raise
                diagnostics.append(Diagnostic("reference-biased", str(error), points.farm))
    return references, diagnostics


def _split_by_farm(
    frame: pd.DataFrame, targets: Collection[str], farms: FarmPanel, grid: TimeGrid
) -> dict[str, pd.DataFrame]:
    require_matching_timezones(grid.timezone, frame, "present")
    if "farm" in frame and farms.names == (UNNAMED,) and frame["farm"].nunique() == 2:
        frame = frame[frame["farm"] != TOTAL]
    if "farm" not in frame and len(targets) > 1:
        raise InputError(f"`present` needs a farm column, since {len(targets)} farms are tested.")
    rows = frame[[*frame.columns.intersection(["time", "issued", "power"]), *filter(get_quantile_level, frame)]]
    if "farm" not in frame or (farms.names == (UNNAMED,) and frame["farm"].nunique() == 1):
        return dict.fromkeys(targets, rows) if len(rows) else {}
    return {str(farm): farm_rows for farm, farm_rows in rows.groupby(frame["farm"].astype(str))}


def _extract_values(
    runs: ReferenceRuns, points: FarmPoints, inputs: ModelInputs, diagnostics: list[Diagnostic], accepts_late: bool
) -> ReferenceValues | None:
    """Return the values that are known at each issue, or None if the runs cover no observation."""
    issues, rows, has_issue_times = points.issues, runs.rows, "issued" in runs.rows
    positions = inputs.grid.get_positions(inputs.farms, issues.issue_times)[:, None]
    tested = np.isfinite(points.actual) if np.isfinite(points.actual).any() else issues.point_mask
    covered = tested & np.isfinite(runs.get_power(np.array(np.inf), issues.delivery_rows))
    if not covered.any():
        message = (
            f"The reference forecast has no value at any observed time in the test of {points.farm!r}: it covers "
            f"{format_period(rows['time'].min(), rows['time'].max())}. Check its timestamps."
        )
        diagnostics.append(Diagnostic(NOT_COVERED, message, points.farm))
        return None
    late = covered & np.isnan(runs.get_power(positions, issues.delivery_rows))
    diagnostics += _check_issue_times(rows, points, covered, late, accepts_late)
    if has_issue_times and not accepts_late and _has_ambiguous_issue_dates(rows["issued"], issues):
        message = (
            "The reference forecast's column 'issued' holds only dates, so it was not checked that each value was "
            "known by the issue time on that day. Add the time of day."
        )
        has_issue_times = False
        diagnostics.append(Diagnostic("reference-without-issue-times", message, points.farm))
    positions = np.where(late & accepts_late, np.inf, positions)
    factor = np.where(issues.point_mask, get_unit_factor(runs.unit, points.installed, points.farm, inputs), np.nan)
    power = runs.get_power(positions, issues.delivery_rows) * factor
    quantiles = runs.get_quantiles(positions, issues.delivery_rows) * factor[..., None]
    return ReferenceValues(power, quantiles, has_issue_times)


def get_unit_factor(unit: str | None, installed: np.ndarray, farm: str, inputs: ModelInputs) -> np.ndarray | float:
    """Return the factor from a reference forecast in `unit` to the unit of power, for the `installed` capacity."""
    if unit not in FULL_SCALE:
        return 1
    factor = installed / FULL_SCALE[unit]
    if farm in inputs.schema.rated_farms:
        return factor
    if not factor.size or 0.5 <= factor.max() <= 1.05:  # the history is in the same relative unit
        return 1
    raise InputError(f"The reference forecast is in {unit!r}, which requires the `capacity` of {farm!r}.")


def _check_issue_times(
    rows: pd.DataFrame, points: FarmPoints, covered: np.ndarray, late: np.ndarray, accepts_late: bool
) -> list[Diagnostic]:
    """Reject a reference that is issued too late to be compared, and report one that is late at some points."""
    if "issued" not in rows:
        message = "The reference forecast has no issue times, so it was not checked that it was known at each issue."
        return [Diagnostic("reference-without-issue-times", message, points.farm)]
    issues = points.issues
    if not late.any():
        return _check_run_age(rows, points)
    first_issued = rows.groupby("time")["issued"].min()
    point_times = points.times[issues.delivery_rows[late]]
    issued = pd.DatetimeIndex(first_issued).take((first_issued.index.searchsorted(point_times, "right") - 1).clip(0))
    issued = issued.tz_convert(point_times.tz) if issued.tz else issued
    deadlines = issues.issue_times[late.nonzero()[0]]
    index = int(np.argsort(issued - deadlines, kind="stable")[len(issued) // 2])
    zone = f" ({point_times.tz})" if point_times.tz else ""
    fraction = f"{late.sum():,} of " if late.sum() < covered.sum() else ""
    message = (
        f"The reference forecast is issued too late for {fraction}the {format_count(covered.sum(), 'point')} "
        f"that it covers. Its value for {point_times[index]:%Y-%m-%d %H:%M} is issued at "
        f"{issued[index]:%Y-%m-%d %H:%M}, after {'the gate closure' if issues.is_day_ahead else 'the issue time'} at "
        f"{deadlines[index]:%Y-%m-%d %H:%M}{zone}."
    )
    if accepts_late:
        return [Diagnostic("reference-late", f"{message} Its last run is scored, which favours it.", points.farm)]
    timely_fraction = 1 - late.sum() / covered.sum()
    if timely_fraction > (MIN_TIMELY_FRACTION if issues.is_day_ahead else 0):
        diagnostic = Diagnostic("reference-partly-late", f"{message} Those points are not compared.", points.farm)
        return [diagnostic, *_check_run_age(rows, points)]
    advice = "Give a run that is issued earlier, or check its column 'issued' and `present_timezone`."
    same_day = issued.tz_localize(None).normalize() == deadlines.tz_localize(None).normalize()
    if issues.is_day_ahead and same_day.mean() > 0.5:
        advice += (
            f" To compare at its own issue time, pass `day_ahead='{max(issued[same_day].ceil('min').time):%H:%M}'`."
        )
    elif not issues.is_day_ahead:
        advice += " If it is a forecast for the next day, pass `day_ahead` in place of `horizon`."
    raise InputError(f"{points.farm}: {message} {advice}")


def _has_ambiguous_issue_dates(issued: pd.Series, issues: Issues) -> bool:
    """Return whether `issued` is always midnight, and so may be a date, on a day with a later issue time."""
    dates, issue_times = pd.DatetimeIndex(issued.dropna()).tz_localize(None), issues.issue_times.tz_localize(None)
    return dates.is_normalized and issue_times[issue_times != issue_times.normalize()].normalize().isin(dates).any()


def _check_run_age(rows: pd.DataFrame, points: FarmPoints) -> list[Diagnostic]:
    """Report a reference whose first run of the day usually misses the gate closure, so that an older run is used."""
    if not points.issues.is_day_ahead:
        return []
    gates = points.issues.issue_times
    issued = pd.DatetimeIndex(rows["issued"].dropna().unique()).sort_values()
    issued = issued.tz_convert(gates.tz) if issued.tz else issued
    first_runs = pd.Series(issued).groupby(issued.date).min().reindex(gates.date)
    delays = (pd.DatetimeIndex(first_runs) - gates).dropna()
    if not len(delays) or (delays > pd.Timedelta(0)).mean() <= 0.5:
        return []
    message = (
        f"The reference forecast is usually issued at {gates[-1] + delays.median():%H:%M}, after the gate closure at "
        f"{gates[-1]:%H:%M}. It is therefore scored on its run of an earlier day."
    )
    return [Diagnostic("reference-run-after-gate", message, points.farm)]


def _reject_copy(values: np.ndarray, points: FarmPoints) -> None:
    paired = np.isfinite(values + points.actual)
    forecast, actual = values[paired] / points.installed[paired], points.actual[paired] / points.installed[paired]
    if paired.sum() >= 48 and np.sqrt(np.mean((forecast - actual) ** 2)) < min(MIN_RMSE, actual.std() / 20):
        raise InputError(f"The reference forecast repeats the measured power of {points.farm!r}, so it is no forecast.")


def _reject_time_shift(values: np.ndarray, points: FarmPoints) -> None:
    """Raise if the values fit the power of another step, or of up to 14 hours before or after, much better.

    A lag of over a quarter of the horizon is exempt, since a forecast from the latest power has one.
    """
    paired = np.isfinite(values + points.actual)
    rows, forecast, step = points.issues.delivery_rows[paired], values[paired], points.step
    if len(np.unique(rows)) * step < max(UNIT_CHECK_WINDOW, 48 * step):
        return
    power = np.full(rows.max() + 1, np.nan)
    power[rows] = points.actual[paired]
    shifts = {1} | {hours * HOUR // step for hours in range(1, 15)} - {0}
    max_lag = np.inf if points.issues.is_day_ahead else values.shape[1] / 4
    shifts |= {-shift for shift in shifts if shift <= max_lag}
    errors = {shift: pd.Series(forecast - take_rows(power, rows + shift)).std() for shift in (0, *sorted(shifts))}
    best = min(errors, key=errors.__getitem__)
    if errors[best] < MIN_SHIFTED_ERROR_RATIO * errors[0]:
        raise InputError(
            f"The timestamps of the reference forecast seem to be {format_duration(abs(best) * step)} too "
            f"{'early' if best > 0 else 'late'}: shifted, its error on {points.farm!r} is "
            f"{1 - errors[best] / errors[0]:.0%} lower. Check `present_timezone` and `present_stamps`."
        )


class _Bias(NamedTuple):
    """An implausible ratio of the mean forecast to the mean power, and the `units` that explain it, best first.

    It is certain if no forecast in the right unit could have it. A forecast that is too high but within the capacity
    is never certain, since curtailment has the same effect.
    """

    ratio: float
    units: list[str]
    is_certain: bool
    text: str


def _find_bias(
    values: np.ndarray, points: FarmPoints, mask: np.ndarray, step: pd.Timedelta, unit: str | None
) -> _Bias | None:
    """Test the mean of `values` at `mask`. They were read in `unit`, from intervals of length `step`."""
    observed = points.actual[mask].mean() if mask.any() else 0
    if observed <= 0:
        return None
    forecast, capacity = values[mask].mean(), points.installed[mask].mean()
    times = points.times[np.unique(points.issues.delivery_rows[mask])]
    day_count = max(len(times) * points.step / DAY, 1)
    log_sd = np.hypot(RELATIVE_BIAS_SD, DAILY_ERROR_SD * capacity / observed / np.sqrt(day_count))
    log_ratio = np.log(max(forecast / observed, 1e-12))
    is_too_high = (values[mask] > points.max_plausible_power).mean() > MAX_OUTLIER_FRACTION
    if abs(log_ratio) < BIAS_Z * log_sd and not is_too_high:
        return None

    ratios = _get_unit_ratios(step, capacity)
    stated_ratio = next((ratio for name, ratio in ratios.items() if name.lower() == unit), 1)
    distances = {name: abs(log_ratio - np.log(ratio / stated_ratio)) for name, ratio in ratios.items()}
    units = [
        name
        for name in sorted(distances, key=distances.__getitem__)
        if distances[name] < min(UNIT_Z * log_sd, abs(log_ratio) / 2) and not (step == HOUR and name.endswith("h"))
    ]
    is_certain = is_too_high or forecast < MIN_MEAN_RATIO * observed
    text = (
        f"The reference forecast averages {format_amount(forecast)} where the power of {points.farm!r} averages "
        f"{format_amount(observed)}, {format_period(times[0], times[-1])}."
    )
    return _Bias(forecast / observed, units if is_certain or day_count >= MIN_UNIT_DAYS else [], is_certain, text)


def _check_unit(values: np.ndarray, points: FarmPoints, step: pd.Timedelta, unit: str | None) -> list[Diagnostic]:
    """Reject values above the capacity, a negative mean, and the bias of another unit in the test or a part of it."""
    rows = points.issues.delivery_rows
    paired = np.isfinite(values + points.actual)
    out_of_range = abs(values) > points.max_plausible_power
    bias = _find_bias(values, points, paired, step, unit)
    if out_of_range.any() and (bias is None or out_of_range[paired].mean() <= MAX_OUTLIER_FRACTION):
        index = np.argmax(out_of_range)
        raise InputError(
            f"The reference forecast is {format_amount(values.flat[index])} at "
            f"{points.times[rows.flat[index]]:%Y-%m-%d %H:%M}, but the capacity of {points.farm!r} is "
            f"{format_amount(points.installed.flat[index])}. Remove such values, or correct `capacity`. If it is in "
            "another unit, name that, as in `present_unit='kW'`."
        )

    windows = (rows - rows.min()) // max(UNIT_CHECK_WINDOW // points.step, 1)
    parts = [
        _find_bias(values, points, paired & (windows == index), step, unit) for index in np.unique(windows[paired])
    ]
    wrong_part = next((part for part in parts if part and part.is_certain and part.units), None)
    if wrong_part and not (bias and wrong_part.units[0] in bias.units):
        raise InputError(
            f"{wrong_part.text} That part seems to be in {_describe_unit(wrong_part.units[0])}. Convert the whole "
            "file to one unit, and name that as `present_unit`."
        )

    if bias is None:
        return []
    if bias.ratio < 0:
        raise InputError(f"{bias.text} Its sign seems to be reversed: generation must be positive.")
    if bias.units and (bias.is_certain or unit is None):
        override = "" if bias.is_certain else " If it is in MW, and that biased, pass `present_unit='MW'`."
        raise InputError(f"{bias.text} {_format_unit_advice(bias.units)}{override}")
    message = f"{bias.text} Check that it is for this farm, and its unit (`present_unit`)."
    if bias.is_certain:
        raise InputError(message)
    return [Diagnostic("reference-biased", message, points.farm)]


def _get_unit_ratios(step: pd.Timedelta, capacity: float) -> dict[str, float]:
    """Return the value of 1 MW in each unit, for intervals of `step`."""
    ratios = {"MW": 1, "kW": 1e3, "W": 1e6, "GW": 1e-3}
    ratios |= {f"{name}h": ratio * (step / HOUR) for name, ratio in ratios.items()}
    return ratios | {name: full_scale / capacity for name, full_scale in FULL_SCALE.items()}


def _describe_unit(unit: str) -> str:
    if unit.endswith("h"):
        return f"{unit} per interval"
    return {"pu": "per unit of capacity", "%": "% of capacity"}.get(unit, unit)


def _format_unit_advice(units: list[str]) -> str:
    """Return the advice for the units that explain a bias, best first."""
    text = f"It seems to be in {_describe_unit(units[0])}: pass `present_unit={units[0]!r}`."
    text += "".join(f" If it is in {_describe_unit(unit)}, pass `present_unit={unit!r}`." for unit in units[1:2])
    if units[0] == "GW":
        text += " If it is in MW and the history in kW, pass `unit='kW'`."
    return text
