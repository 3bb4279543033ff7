"""Screening of NWP (numerical weather prediction) input: runs in a wrong unit, and columns that leak the outcome.

A wrong unit multiplies a whole run by a known factor, at every lead time and farm. A storm does not keep the shape
of the run before it. `_find_scaled_runs` weighs such evidence with the forward pass of the Viterbi algorithm, whose
hidden state is the unit factor. So a run's verdict depends only on itself, on earlier runs and on training statistics.
A threshold without another origin is chosen, not tuned.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from windlib.data.nwp import detect_zero_wind, get_northward_name, get_primary_speed, infer_nwp_role, is_direction
from windlib.data.nwp_models import MultiModelArchive
from windlib.data.panel import FarmPanel
from windlib.errors import Diagnostic, InputError
from windlib.formatting import format_amount, format_count

type ColumnStatistics = dict[str, tuple[float, float]]
"""Two numbers for each column: its lowest and highest value, or those of `_summarize_runs`."""

EXCLUDED_RUNS = "nwp-excluded"
LATEST_RUN_EXCLUDED = "nwp-latest-excluded"

MAX_FLAGGED_FRACTION = 0.25
"""With more of its wind speeds flagged, as zeros or as impossible, a run counts as excluded."""
UNIT_FACTORS = np.array([1.944, 2.237, 3.6])
"""Knots, mph and km/h in one m/s."""
RARE_FACTORS = np.array([10, 1 / 3.6])
"""Tenths of m/s, and a conversion from km/h of values that were in m/s already."""
MAX_MEAN_SPEED = 14
"""In m/s. A higher training median suggests another unit, so that a later run in m/s would be the faulty one."""
MAX_PEAK_SPEED = 32
"""In m/s, hurricane force. A higher peak is evidence against a run's unit, but never enough by itself."""
RATED_SPEED = 12
"""In m/s. Training data that never reaches it may be a calm period, which says little about the site's climate."""
TYPICAL_CLIMATE = (8.0, 8.0 / 7)
"""The mean speed and the variability that are then assumed, in m/s. Chosen, not tuned."""
CLIMATE_PERIOD = pd.Timedelta("30D")
"""A shorter training period may have been calm, so its statistics are raised towards `TYPICAL_CLIMATE`."""
COMPARED_HOURS = 72
"""The leading part of a run by which it is judged. It bounds the run time."""
MAX_SAMPLED_RUNS = 200
"""The training statistics come from at most this many evenly spaced runs."""
VARIABILITY_HOURS = 3
"""A run's variability is the median change of its speed over this lag."""
VARIABILITY_EXPONENT = 0.45
"""Real variability grows with about this power of the mean speed. Under a wrong unit, it grows in proportion."""
SEASONAL_LOG_RATIO = 0.3
"""A mean speed within this log ratio of the training median is no evidence, since a windy season lasts for weeks."""
MAX_GAP_HOURS = 6
"""Runs that do not overlap are compared at their boundary, if they are at most this far apart."""
JUMP_RATIO = 1.6
"""Without issue times, a run ends at midnight UTC, and wherever the speed jumps by this ratio."""

# Costs are negative log-likelihoods under Laplace errors. These and the error scales in the two cost functions were
# chosen on the data of benchmarks/nwp_screening.py and on synthetic runs.
FAULT_COST = 6.0
"""Of entering a wrong unit."""
INITIAL_FAULT_COST = 2.5
"""The same for the first run, which has no continuity to speak for it."""
SINGLE_FARM_COST = 1.5
"""Added where one farm's values are all the evidence."""
RARE_FACTOR_COST = 10.0
"""Added for one of `RARE_FACTORS`, where no overlap tells it from a storm or a calm."""
DAILY_FAULT_COST = 0.5
"""Of staying in a wrong unit. It is doubled for knots and mph, which a windy spell resembles."""
RECOVERY_COST = 2.0
"""Of returning to the unit of training."""
MAX_REVISION_COST = 10.0
"""Of any difference from the overlapped run, such as a storm. A unit factor must explain it at a lower cost."""
MAX_JUMP_COST = 7.5
"""The same at the boundary of runs that do not overlap."""

MAX_RANGE_MULTIPLE = 5
"""Any other column is excluded from a run that lies this many times its training range outside that range."""
UNIT_SYSTEMS: dict[str, list[tuple[float, float, float, float]]] = {
    r"temp|dew|^(t|d|td|skt|sst)[ _]?\d* ?m?$|^2[td]$": [(-90, 60, 1, 0), (180, 335, 1, 273.15)],
    r"pres|^(p|sp|slp|msl|mslp|prmsl|psfc)$": [(500, 1100, 1, 0), (50, 110, 0.1, 0), (50_000, 110_000, 100, 0)],
}
"""Column name -> each unit's lowest and highest value, scale and offset: °C and K; hPa, kPa and Pa."""
_WIND_NAME = re.compile(r"(?i)speed|gust|wind|wspd|^(ws|ff|fg|si)[ _]?\d* ?m?$")
_NOT_A_SPEED = re.compile(r"(?i)dir|chill|shear|power|energy|stress|factor|std|spread")

MAX_POWER_CORRELATION = 0.98
"""A column that correlates better with the power is derived from it. Real forecasts of power reach about 0.93."""
MAX_WIND_CORRELATION = 0.9995
"""The same for a wind speed, which may follow the power closely, but never linearly."""
LEAKAGE_LAGS = range(-2, 3)
"""In steps: a copy may be labelled by the other end of its interval, or be in another time zone."""


def fit_nwp_statistics(weather: pd.DataFrame, last: pd.Timestamp) -> tuple[ColumnStatistics, ColumnStatistics]:
    """Return the ranges and the wind statistics of the weather up to the time `last`, without its faulty runs."""
    training = weather[weather["time"] <= last]
    statistics = _compute_statistics(training)
    screened, diagnostics = screen_nwp(training, _compute_ranges(training), statistics)
    return _compute_ranges(screened), _compute_statistics(screened) if diagnostics else statistics


def screen_nwp(
    weather: pd.DataFrame, ranges: ColumnStatistics, statistics: ColumnStatistics
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return the weather in the units of training, with NaN for the values of faulty runs, and the diagnostics.

    Parameters
    ----------
    weather : DataFrame
        The tidy weather. If a run's main wind speed is in a wrong unit, the whole run is excluded, so that the
        previous one is used. A wrong unit or constant zeros in a further wind column exclude only that column.
    ranges, statistics : dict
        From `fit_nwp_statistics`. Without `statistics`, they are estimated from the `ranges`.
    """
    if weather.empty:
        return weather, []
    weather = _convert_units(weather, ranges)
    statistics = statistics or _estimate_statistics(ranges)
    if "wind_speed" in statistics and ranges["wind_speed"][1] < RATED_SPEED:
        statistics = statistics | {"wind_speed": max(statistics["wind_speed"], TYPICAL_CLIMATE)}
    numeric = list(weather.select_dtypes("number").columns.drop("farm", errors="ignore"))
    index = _RowIndex.from_frame(weather)
    diagnostics: list[Diagnostic] = []

    def exclude_rows(rows: np.ndarray, columns: list[str], name: str, cause: str) -> None:
        if rows.any():
            diagnostics.extend(describe_exclusion(weather, rows, name, cause))
            weather[columns] = weather[columns].mask(pd.Series(rows, weather.index), axis=0)

    wind_columns = _find_wind_columns(numeric)
    for name, columns in wind_columns.items():
        if name not in statistics:
            continue
        is_main = name == "wind_speed"
        if not is_main:
            exclude_rows(_find_zeros(weather, columns, index), columns, name, "stays at 0")
        runs = _summarize_runs(index, _get_speed(weather, columns), None if is_main else get_primary_speed(weather))
        if runs is not None:
            typical_speed = statistics[name][0] * (1 if is_main else statistics.get("wind_speed", (0, 0))[0])
            faulty = _find_scaled_runs(runs, statistics[name], typical_speed, is_main)
            cause = "seems to be in another unit than in training, such as km/h, knots or mph for m/s"
            exclude_rows(faulty, numeric if is_main else columns, name, cause)

    for name, (low, high) in ranges.items():
        if name in numeric and name not in wind_columns and high > low and infer_nwp_role(name) == "other":
            outside = abs(weather[name] - weather[name].clip(low, high)) > MAX_RANGE_MULTIPLE * (high - low)
            if outside.any():
                faulty = outside.groupby([index.run, index.farm]).transform("mean").to_numpy() > 0.9
                bounds = f"{format_amount(low)} to {format_amount(high)}"
                cause = f"lies far outside its training range of {bounds}, as in another unit"
                exclude_rows(faulty, [name], name, cause)
    return weather, diagnostics


def describe_exclusion(weather: pd.DataFrame, rows: np.ndarray, name: str, cause: str) -> list[Diagnostic]:
    """Return the diagnostics for excluding the `rows` of one model, whose column `name` has the fault `cause`."""
    has_runs = "issued" in weather
    model = f" {weather['model'].iloc[0]!r}" if "model" in weather else ""
    times = weather["issued" if has_runs else "time"][rows]
    farms = weather["farm"][rows].unique() if "farm" in weather else []
    farm = str(farms[0]) if len(farms) == 1 and weather["farm"].nunique() > 1 else None
    period = " to ".join(dict.fromkeys(f"{time:%Y-%m-%d %H:%M}" for time in (times.min(), times.max())))
    message = (
        f"Excluded from the weather forecast{model}{f' of {farm}' if farm else ''}: "
        f"{format_count(times.nunique(), 'run' if has_runs else 'timestamp')} ({period}), in which {name!r} {cause}. "
        "Correct those values, or name a file's unit in its header."
    )
    diagnostics = [Diagnostic(EXCLUDED_RUNS, message, farm)]
    if has_runs and _is_latest_run(weather)[rows].any():
        message = f"In the latest NWP run{model}, issued {times.max():%Y-%m-%d %H:%M}, {name!r} {cause}."
        diagnostics.append(Diagnostic(LATEST_RUN_EXCLUDED, message, farm))
    return diagnostics


def _is_latest_run(weather: pd.DataFrame) -> pd.Series:
    latest = weather.groupby("farm")["issued"].transform("max") if "farm" in weather else weather["issued"].max()
    return weather["issued"] == latest


def describe_flagged_run(weather: pd.DataFrame, clean: pd.DataFrame) -> list[Diagnostic]:
    """Return a diagnostic if `clean` lacks much of the wind speed of a farm's latest run in `weather`."""
    if "issued" not in weather:
        return []
    rows = _is_latest_run(weather) & get_primary_speed(weather).notna()
    is_flagged = get_primary_speed(clean).isna()[rows]
    fractions = is_flagged.groupby(weather["farm"]).mean() if "farm" in weather else is_flagged.mean()
    if not np.any(fractions > MAX_FLAGGED_FRACTION):
        return []
    message = f"In the latest NWP run, issued {weather['issued'].max():%Y-%m-%d %H:%M}, the wind speed is flagged."
    return [Diagnostic(LATEST_RUN_EXCLUDED, message)]


def _convert_units(weather: pd.DataFrame, ranges: ColumnStatistics) -> pd.DataFrame:
    """Return a copy with temperatures and pressures in their training unit. Each value's magnitude shows its own."""
    weather = weather.copy(deep=False)
    for name, (low, high) in ranges.items():
        units = next((units for pattern, units in UNIT_SYSTEMS.items() if re.search(pattern, name.lower())), [])
        trained = next((unit for unit in units if unit[0] <= low and high <= unit[1]), None)
        if trained is None or name not in weather:
            continue
        values = weather[name]
        for lowest, highest, scale, offset in (unit for unit in units if unit != trained):
            converted = (values - offset) / scale * trained[2] + trained[3]
            weather[name] = weather[name].mask(values.between(lowest, highest), converted)
    return weather


def _find_wind_columns(names: list[str]) -> dict[str, list[str]]:
    """Return each wind speed's name and its column or its two components, with the main speed first."""
    main = ["u", "v"] if {"u", "v"} <= set(names) else ["wind_speed"]
    winds = {"wind_speed": main} if main[0] in names else {}
    pairs = {name: [name, partner] for name in names if (partner := get_northward_name(name)) in names}
    for name in names:
        if name in ("wind_speed", *main) or is_direction(name) or any(name == pair[1] for pair in pairs.values()):
            continue
        if name in pairs or (_WIND_NAME.search(name) and not _NOT_A_SPEED.search(name)):
            winds[name] = pairs.get(name, [name])
    return winds


def _get_speed(weather: pd.DataFrame, columns: list[str]) -> pd.Series:
    return np.hypot(*(weather[name] for name in columns)) if len(columns) == 2 else weather[columns[0]]


def _find_zeros(weather: pd.DataFrame, columns: list[str], index: _RowIndex) -> np.ndarray:
    """Return the rows in which a speed stays at zero for hours, or one of its components for a whole run."""
    zeros = detect_zero_wind(weather.filter(["farm", "issued", "time"]).assign(wind_speed=_get_speed(weather, columns)))
    for name, partner in zip(columns, columns[::-1], strict=True):
        if name != partner and (weather[name] == 0).any():
            flags = pd.DataFrame({"zero": weather[name] == 0, "rounded": weather[partner] % 1 == 0})
            groups = flags.groupby([index.run, index.farm])
            whole_run = groups.transform("all")
            zeros = zeros | (whole_run["zero"] & ~whole_run["rounded"] & (groups.transform("size") >= 8)).to_numpy()
    return zeros


def _compute_ranges(weather: pd.DataFrame) -> ColumnStatistics:
    columns = weather.select_dtypes("number").drop(columns=["farm", "u", "v"], errors="ignore")
    columns = columns.assign(wind_speed=get_primary_speed(weather))
    return {str(name): (float(values.min()), float(values.max())) for name, values in columns.items() if values.count()}


def _compute_statistics(weather: pd.DataFrame) -> ColumnStatistics:
    """Return the median level of each wind speed's runs, and a second number.

    For the main speed, these are in m/s, and the second is the median variability. A further speed's level is its
    ratio to the main one, and the second number is the mean absolute deviation of that ratio's logarithm.
    """
    statistics: ColumnStatistics = {}
    if weather.empty:
        return statistics
    weight = min((weather["time"].max() - weather["time"].min()) / CLIMATE_PERIOD, 1)
    if "issued" in weather:
        run, issue_times = pd.factorize(weather["issued"], sort=True)
        weather = weather[run % (len(issue_times) // MAX_SAMPLED_RUNS + 1) == 0]
    index = _RowIndex.from_frame(weather)
    for name, columns in _find_wind_columns(list(weather.select_dtypes("number"))).items():
        speed, is_main = _get_speed(weather, columns), name == "wind_speed"
        runs = _summarize_runs(index, speed, None if is_main else get_primary_speed(weather))
        if runs is None or (not is_main and (speed <= 0).sum() > speed.count() / 2):
            continue
        levels = pd.Series(runs.level[:, 0])
        if not np.isfinite(level := levels.median()):
            continue
        if is_main:
            variability = np.exp(pd.Series(runs.variability[:, 0]).median())
            climate = np.array([np.exp(level), variability if variability > 0 else np.exp(level) / 7])
            if climate[0] < TYPICAL_CLIMATE[0]:
                climate = climate**weight * np.array(TYPICAL_CLIMATE) ** (1 - weight)
            statistics[name] = (float(climate[0]), float(climate[1]))
        else:
            statistics[name] = (float(np.exp(level)), float(abs(runs.level - level)[np.isfinite(runs.level)].mean()))
    return statistics


def _estimate_statistics(ranges: ColumnStatistics) -> ColumnStatistics:
    """Return the statistics of a typical wind climate with these ranges, for a model that was saved without any."""
    if not (highest := ranges.get("wind_speed", (0, 0))[1]) > 0:
        return {}
    ratios = {name: (max(-low, high) / highest, 0.2) for name, (low, high) in ranges.items() if high > 0}
    return ratios | {"wind_speed": (0.45 * highest, 0.45 * highest / 7)}


class _RowIndex(NamedTuple):
    """For each row: the numbers of its farm and run, and its time in minutes. `order` sorts by these three.

    Without issue times, `run` numbers the days.
    """

    farm: np.ndarray
    run: np.ndarray
    minute: np.ndarray
    order: np.ndarray
    has_issue_times: bool

    @classmethod
    def from_frame(cls, weather: pd.DataFrame) -> _RowIndex:
        minute = weather["time"].to_numpy("datetime64[m]").astype(np.int64)
        farm = pd.factorize(weather["farm"], use_na_sentinel=False)[0] if "farm" in weather else np.zeros_like(minute)
        has_issue_times = "issued" in weather
        run = pd.factorize(weather["issued"] if has_issue_times else minute // 1440, sort=True)[0].clip(min=0)
        minute -= minute.min()
        order = np.argsort(((farm * (run.max() + 1) + run) << 32) + minute, kind="stable")
        return cls(farm, run, minute, order, has_issue_times)


@dataclass(frozen=True)
class _RunSummary:
    """One wind speed as arrays (run, group), with NaN where unknown. Group 0 pools all farms; the rest are one each.

    Attributes
    ----------
    row_run, row_group
        For each row of the table, its run and its farm's group.
    peak
        The highest speed, averaged over the farms.
    level, variability
        The logarithms of the mean speed (or of its ratio to the main speed), and of its typical change.
    days
        The period that the run adds to the one before, which weights the evidence of `level` and `variability`.
    ratio, variability_ratio
        The log ratios to the previous run: of the speeds where they overlap or meet, and of the variabilities.
    shape_error, lower_speed
        The mean absolute difference of those speeds, each divided by its mean; and the lower of these two means.
    spread_ratio
        The log ratio of their relative deviations, which a unit keeps and a storm does not.
    gap_hours
        The time between the compared values: zero if the runs overlap.
    """

    row_run: np.ndarray
    row_group: np.ndarray
    peak: np.ndarray
    level: np.ndarray
    variability: np.ndarray
    days: np.ndarray
    ratio: np.ndarray
    variability_ratio: np.ndarray
    shape_error: np.ndarray
    spread_ratio: np.ndarray
    lower_speed: np.ndarray
    gap_hours: np.ndarray


def _split_at_jumps(index: _RowIndex, speed: np.ndarray) -> np.ndarray:
    """Return each row's run for weather without issue times: a day, or a part of it between jumps of the speed."""
    times = pd.DataFrame({"speed": speed, "day": index.run}).groupby(index.minute).mean()
    current, previous = times["speed"], times["speed"].ffill().shift()
    jumps = np.maximum(current, previous) > np.maximum(JUMP_RATIO * np.minimum(current, previous), 5)
    return (jumps | (times["day"].diff() > 0)).cumsum().to_numpy()[times.index.searchsorted(index.minute)]


@np.errstate(divide="ignore", invalid="ignore")
def _summarize_runs(index: _RowIndex, speeds: pd.Series, main_speeds: pd.Series | None) -> _RunSummary | None:
    """Compare each run with the last earlier one that has values. Return None if no run has any."""
    all_speeds = speeds.to_numpy(float)
    rows = index.order[all_speeds[index.order] >= 0]
    if not len(rows):
        return None
    row_run = index.run if index.has_issue_times else _split_at_jumps(index, all_speeds)
    run_count, farm_count = row_run.max() + 1, index.farm.max() + 1

    # A series is one farm's part of one run.
    series_keys = index.farm[rows] * run_count + row_run[rows]
    is_first = np.diff(series_keys, prepend=-1) != 0
    series = is_first.cumsum() - 1
    farm, run = np.divmod(series_keys[is_first], run_count)
    compared = index.minute[rows] - index.minute[rows[is_first]][series] <= 60 * COMPARED_HOURS
    rows, series = rows[compared], series[compared]
    speed, minute = all_speeds[rows], index.minute[rows]
    keys = (series << 32) + minute
    first = series.searchsorted(np.arange(len(run)))
    last = np.r_[first[1:], len(rows)] - 1
    has_previous = np.diff(farm, prepend=-1) == 0
    # Farms are pooled only where they have the same previous run.
    run_rank = np.unique(run, return_inverse=True)[1]
    is_consecutive = has_previous & (np.diff(run_rank, prepend=0) == 1)

    def compute_mean(values: np.ndarray, of_series: np.ndarray, pooled: np.ndarray | bool = True) -> np.ndarray:
        """Return the mean (run, group) of values that each belong to a series."""
        finite = np.isfinite(values)
        totals = np.zeros((2, run_count, farm_count + 1))
        for total, weights in zip(totals, (np.where(finite, values, 0), finite), strict=True):
            total[run, farm + 1] = sums = np.bincount(of_series, weights, len(run))
            total[:, 0] = np.bincount(run, sums * pooled, run_count)
        return (totals[0] / totals[1])[:, : farm_count + 1 if farm_count > 1 else 1]

    mean_speed = compute_mean(speed, series)
    level = np.log(mean_speed)
    if main_speeds is not None:
        main = main_speeds.to_numpy(float)[rows]
        level = np.log(compute_mean(speed + 0 * main, series) / compute_mean(main, series))
    later = keys.searchsorted(keys + 60 * VARIABILITY_HOURS).clip(max=len(keys) - 1)
    changes = np.where((series[later] == series) & (minute[later] > minute), abs(speed[later] - speed), np.nan)
    median_changes = pd.Series(changes).groupby(series).median().to_numpy()
    variability = np.log(np.maximum(compute_mean(median_changes, series[first]), 0.001 * mean_speed))
    level, variability = (np.where(np.isfinite(values), values, np.nan) for values in (level, variability))
    previous_end = np.where(has_previous, minute[np.roll(last, 1)], minute[first])
    days = compute_mean((minute[last] - previous_end).clip(0, minute[last] - minute[first] + 60) / 1440, series[first])

    # Pair each value with that of the previous run for the same time, or else the first value with its last.
    earlier = keys.searchsorted(keys - (1 << 32))
    new = np.flatnonzero(has_previous[series] & (keys[earlier] == keys - (1 << 32)))
    gap_minutes = minute[first] - previous_end
    meets = (gap_minutes > 0) & (gap_minutes <= 60 * MAX_GAP_HOURS)
    new, old = np.r_[new, first[meets]], np.r_[earlier[new], first[meets] - 1]
    pairs = series[new]
    new_mean, old_mean = (compute_mean(speed[part], pairs, is_consecutive) for part in (new, old))
    shape_error, spread_ratio = np.empty((2, *new_mean.shape))
    for groups, group in [(slice(1), 0 * pairs), (slice(1, None), farm[pairs] + 1)][: 1 + (farm_count > 1)]:
        new_shape, old_shape = speed[new] / new_mean[run[pairs], group], speed[old] / old_mean[run[pairs], group]
        shape_error[:, groups], new_spread, old_spread = (
            compute_mean(abs(differences), pairs, is_consecutive)[:, groups]
            for differences in (new_shape - old_shape, new_shape - 1, old_shape - 1)
        )
        spread_ratio[:, groups] = np.log((new_spread + 0.01) / (old_spread + 0.01))
    return _RunSummary(
        row_run=row_run,
        row_group=index.farm + (farm_count > 1),
        peak=compute_mean(np.maximum.reduceat(speed, first), series[first]),
        level=level,
        variability=variability,
        days=days,
        ratio=np.log(new_mean / old_mean),
        variability_ratio=variability - pd.DataFrame(variability).ffill().shift().to_numpy(),
        shape_error=shape_error,
        spread_ratio=spread_ratio,
        lower_speed=np.minimum(new_mean, old_mean),
        gap_hours=compute_mean((minute[new] - minute[old]) / 60, pairs, is_consecutive),
    )


def _find_scaled_runs(
    runs: _RunSummary, statistics: tuple[float, float], typical_speed: float, is_main: bool
) -> np.ndarray:
    """Return which rows belong to a run whose likeliest unit factor, given the runs up to it, is not 1."""
    factors = np.r_[1, UNIT_FACTORS, 1 / UNIT_FACTORS if typical_speed > MAX_MEAN_SPEED else [], RARE_FACTORS]
    costs = _compute_transition_costs(runs, factors)
    enters_rare = (np.arange(len(factors)) >= len(factors) - len(RARE_FACTORS)) & (factors != factors[:, None])
    costs += RARE_FACTOR_COST * enters_rare * (runs.gap_hours != 0)[:, :, None, None]
    costs += _compute_state_costs(runs, factors, statistics, typical_speed, is_main)[:, :, None]
    path_costs = np.tile(np.where(factors == 1, 0, np.inf), (costs.shape[1], 1))
    has_values = np.isfinite(runs.peak)
    faulty = np.zeros(has_values.shape, bool)
    for run in np.flatnonzero(has_values[:, 0]):
        extended = (path_costs[:, :, None] + costs[run]).min(axis=1)
        path_costs = np.where(has_values[run, :, None], extended, path_costs)
        faulty[run] = path_costs.argmin(axis=1) > 0
    faulty &= has_values
    return faulty[runs.row_run, 0] | faulty[runs.row_run, runs.row_group]


@np.errstate(divide="ignore", invalid="ignore")
def _compute_transition_costs(runs: _RunSummary, factors: np.ndarray) -> np.ndarray:
    """Return the cost (run, group, previous factor, factor) of the difference between a run and the previous one."""
    ratio, variability_ratio, shape_error, speed, gap_hours = (
        values[:, :, None, None]
        for values in (runs.ratio, runs.variability_ratio, runs.shape_error, runs.lower_speed, runs.gap_hours)
    )
    change = np.log(factors / factors[:, None])
    overlaps = gap_hours == 0
    # Relative errors are larger in light wind, and between different times.
    overlap_scale = np.minimum(0.06 + 0.15 / speed, 0.05 + shape_error)
    scale = np.where(overlaps, overlap_scale, (0.08 + 0.25 / speed) * np.sqrt(gap_hours.clip(min=1)))
    cost = (abs(ratio - change) + 0.7 * shape_error) / scale
    cost += np.nan_to_num(abs(variability_ratio - change)) / np.where(overlaps, 0.6, 1)
    cost += overlaps * abs(runs.spread_ratio[:, :, None, None]) / 0.3
    enters_fault = (change != 0) & (factors != 1)
    cost = np.where(np.isfinite(cost), cost, 0)
    # A fault at one farm of several must fit twice as closely, since there are many chances for a coincidence.
    cost[:, 1:] += enters_fault * (cost + np.where(overlaps, 0, 2 * SINGLE_FARM_COST))[:, 1:]
    cost = np.where(enters_fault, cost, np.minimum(cost, np.where(overlaps, MAX_REVISION_COST, MAX_JUMP_COST)))
    is_first = np.isfinite(runs.peak).cumsum(axis=0)[:, :, None, None] == 1
    cost += np.where(is_first, INITIAL_FAULT_COST, FAULT_COST) * enters_fault
    cost += RECOVERY_COST * ((change != 0) & (factors == 1))
    if cost.shape[1] == 1:
        cost += SINGLE_FARM_COST * enters_fault * ~overlaps * ~is_first
    return cost


def _compute_state_costs(
    runs: _RunSummary, factors: np.ndarray, statistics: tuple[float, float], typical_speed: float, is_main: bool
) -> np.ndarray:
    """Return the cost (run, group, factor) of the difference between the training data and a rescaled run."""
    level = runs.level[..., None] - np.log(factors * statistics[0])
    if is_main:
        variability = runs.variability[..., None] - np.log(factors * statistics[1])
        anomaly = (abs(level) - SEASONAL_LOG_RATIO).clip(min=0)
        daily_cost = np.nan_to_num(anomaly / 0.75 + abs(variability - VARIABILITY_EXPONENT * level) / 0.3)
        excess = runs.peak[..., None] / factors - max(MAX_PEAK_SPEED, 2.5 * typical_speed)
        daily_cost += np.nan_to_num(excess / 2).clip(0, 3)
    else:
        daily_cost = np.nan_to_num(abs(level)) / max(statistics[1], 0.1)
    # An overlap shows the unit more directly than the climate does.
    weight = np.nan_to_num(runs.days) * np.where(runs.gap_hours == 0, 0.5, 1)
    fault_cost = DAILY_FAULT_COST * (factors != 1) * (1 + np.isin(factors, UNIT_FACTORS[:2]))
    return weight[..., None] * (daily_cost + fault_cost)


def drop_leaking_columns(farms: FarmPanel, metered: np.ndarray) -> tuple[FarmPanel, list[Diagnostic]]:
    """Return the farms without the weather columns that repeat the `metered` power or one of their measurements."""
    rows = np.arange(len(farms.time))[-20_000:]
    kept, diagnostics = list(farms.weather), []
    # A weighted mean would hide that one of its models is a copy.
    for model, archive in farms.weather.archives.items() if isinstance(farms.weather, MultiModelArchive) else ():
        speed = replace(farms, weather=archive).get_nwp("wind_speed", rows, rows)
        for role, values in (farms.measured | {"power": metered}).items():
            if max(map(_compute_correlation, speed.T, values[rows].T, strict=True)) > MAX_WIND_CORRELATION:
                raise InputError(f"The NWP model {model!r} repeats the history's {role}, so remove it from `weather`.")
    for name, values in farms.get_nwp_columns(farms.weather.names, rows, rows).items():
        roles = [
            role
            for role, measured in farms.measured.items()
            if role != "power" and _is_copy_of_measurement(values, measured[rows])
        ]
        if not (roles or _is_copy_of_power(name, values, metered[rows])):
            continue
        source = f"the history's measured {roles[0]}" if roles else "the power that is to be forecast"
        if name == "wind_speed":
            raise InputError(
                f"The weather's wind speed repeats {source}, so it is no forecast. Give a real forecast as `weather`, "
                "or none. If it is a forecast after all, remove its column from the history."
            )
        message = f"The weather's column {name!r} is excluded, since it repeats {source} and so is no forecast."
        diagnostics.append(Diagnostic("nwp-leakage", message))
        kept.remove(name)
    return replace(farms, weather=farms.weather.select_columns(kept)), diagnostics


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the absolute correlation, or 0 for a constant or for fewer than 48 pairs."""
    both = np.isfinite(first + second)
    if both.sum() < 48 or np.ptp(first[both]) == 0 or np.ptp(second[both]) == 0:
        return 0
    return abs(np.corrcoef(first[both], second[both])[0, 1])


def _is_copy_of_power(name: str, values: np.ndarray, metered: np.ndarray) -> bool:
    is_wind = any(word in name.lower() for word in ("speed", "gust", "wind")) or infer_nwp_role(name) == "u"
    threshold = MAX_WIND_CORRELATION if is_wind else MAX_POWER_CORRELATION
    total = metered.sum(axis=1)
    return any(
        _compute_correlation(values[:, farm], np.roll(power, lag)) > threshold
        for farm in range(metered.shape[1])
        for power in (metered[:, farm], total)
        for lag in LEAKAGE_LAGS
    )


def _is_copy_of_measurement(values: np.ndarray, measured: np.ndarray) -> bool:
    both = np.isfinite(values + measured)
    return both.sum() >= 48 and values[both].std() > 0.5 and np.mean(abs(values - measured)[both] < 0.06) > 0.9
