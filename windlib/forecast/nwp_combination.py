"""Several NWP models, grid points and ensemble members, combined into one weather forecast for each farm.

A *source* is a grid point or a model. Its wind speed is divided by its *level*, the median ratio to the other sources,
so that a missing source does not bias the mean. Its weight is a softmax, learnt through a power curve.

Members and points are averaged within each run. Models have their own issue times, so `MultiModelArchive` averages
them at each forecast's origin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, softmax

from windlib.data.nwp import to_speed_and_direction
from windlib.data.nwp_models import FALLBACK_WEIGHT, UNNAMED_MODEL, compute_weighted_mean
from windlib.data.schema import HOUR, SOURCE_KEYS, infer_step
from windlib.errors import Diagnostic
from windlib.forecast.nwp_screening import (
    LATEST_RUN_EXCLUDED,
    ColumnStatistics,
    describe_exclusion,
    fit_nwp_statistics,
    screen_nwp,
)

type SourceValues = dict[str, dict[str, float]]
"""A number for each farm and source."""

MAX_TRAINING_LEAD = 48 * HOUR
"""Weights are learnt from the part of each run up to this long after its arrival."""
MAX_TRAINING_TIMES = 3000
"""A longer history is subsampled, which bounds the run time."""
ERROR_CORRELATION_TIME = 12 * HOUR
"""A period of this length counts as one independent observation, against the standard normal prior of each logit."""
MAX_SPEED_RATIO = 1.5
"""Between a run's mean speed and another model's. The smallest unit factor, for knots, is 1.94."""
MIN_SPEED_DIFFERENCE = 1.5
"""In m/s. A smaller difference of those means is no fault, even in a calm."""
MIN_SPEED_DEVIATION = 0.5
"""In m/s. A constant run is no fault if the other models' standard deviation is smaller, since it may be rounded."""


@dataclass
class NWPCombination:
    """What training has shown about each source. The default instance gives all sources equal weights.

    Attributes
    ----------
    point_weights, point_levels, model_weights, model_levels : dict
        By farm and source. A farm's weights add up to 1.
    ranges, statistics : dict
        By model, as from `fit_nwp_statistics`. A model that training did not have is screened like the first.
    """

    point_weights: SourceValues = field(default_factory=dict)
    point_levels: SourceValues = field(default_factory=dict)
    model_weights: SourceValues = field(default_factory=dict)
    model_levels: SourceValues = field(default_factory=dict)
    ranges: dict[str, ColumnStatistics] = field(default_factory=dict)
    statistics: dict[str, ColumnStatistics] = field(default_factory=dict)

    def fit_transform(
        self, weather: pd.DataFrame, training: pd.DataFrame, delay: pd.Timedelta, diagnostics: list[Diagnostic]
    ) -> pd.DataFrame:
        """Learn from the cleaned `training` history, and return what `transform` would. `delay` is the runs'."""
        available = training["capacity"].fillna(1) * training["availability"]
        power = training.assign(power=training["power"] / available).pivot(index="time", columns="farm", values="power")
        weather, last = _standardize_table(weather), power.last_valid_index()
        if "point" in weather:
            speeds = _tabulate_speeds(weather, "point", power, delay)
            self.point_levels, self.point_weights = _compute_levels(speeds), _fit_farm_weights(speeds, power)
        weather = self._average_points(weather, list(power))
        for model, rows in weather[weather["time"] <= last].groupby("model"):
            self.ranges[str(model)], self.statistics[str(model)] = fit_nwp_statistics(rows, last)
        self.model_levels = _compute_levels(_tabulate_speeds(weather, "model", power, delay))
        weather = self._screen_models(weather, diagnostics)
        self.model_weights = _fit_farm_weights(_tabulate_speeds(weather, "model", power, delay), power)
        return weather

    def transform(self, weather: pd.DataFrame, farms: Sequence[str], diagnostics: list[Diagnostic]) -> pd.DataFrame:
        """Return one row for each farm, model, run and time, with NaN for the values of faulty runs."""
        return self._screen_models(self._average_points(_standardize_table(weather), farms), diagnostics)

    def get_ranges(self) -> ColumnStatistics:
        """Return each column's lowest and highest value in any model."""
        bounds = pd.concat([pd.DataFrame(ranges) for ranges in self.ranges.values()] or [pd.DataFrame()])
        return {str(name): (float(values.min()), float(values.max())) for name, values in bounds.items()}

    def _average_points(self, weather: pd.DataFrame, farms: Sequence[str]) -> pd.DataFrame:
        """Average points and members. A table without a farm column is weighted for each of `farms`."""
        keys = list(weather.columns.intersection(["time", "issued"]))
        parts = []
        for model, farm, rows in (
            (model, farm, rows)
            for model, model_rows in weather.groupby("model")
            for farm, rows in _split_farms(model_rows, farms).items()
        ):
            runs = rows.groupby(keys)
            points = rows.get("point", pd.Series("", rows.index))
            weights = _look_up(points, self.point_weights.get(farm, {}), FALLBACK_WEIGHT)
            rows = rows.assign(wind_speed=rows["wind_speed"] / _look_up(points, self.point_levels.get(farm, {}), 1))
            compute_sum = partial(np.bincount, runs.ngroup().to_numpy())
            columns = {
                name: compute_weighted_mean(str(name), values.to_numpy(), weights, compute_sum)
                for name, values in rows.select_dtypes("number").items()
            }
            parts.append(pd.DataFrame(columns, runs.size().index).assign(farm=farm, model=model))
        return pd.concat(parts).reset_index()

    def _screen_models(self, weather: pd.DataFrame, diagnostics: list[Diagnostic]) -> pd.DataFrame:
        """Screen each model against its own past, divide by its level, and screen it against the other models."""
        parts, exclusions = [], {}
        for model, rows in weather.groupby("model"):
            known = str(model) if model in self.ranges else next(iter(self.ranges), "")
            rows, exclusions[model] = screen_nwp(rows, self.ranges.get(known, {}), self.statistics.get(known, {}))
            levels = {farm: levels.get(str(model), 1) for farm, levels in self.model_levels.items()}
            parts.append(rows.assign(wind_speed=rows["wind_speed"] / _look_up(rows["farm"], levels, 1)))
        weather = pd.concat(parts)
        is_outlier = _find_outlying_runs(weather)
        for model, rows in weather.groupby("model"):
            if (mask := is_outlier[rows.index].to_numpy()).any():
                cause = "is constant, or far from that of the other models, as in another unit"
                exclusions[model] += describe_exclusion(rows, mask, "wind_speed", cause)
        weather.loc[is_outlier, weather.select_dtypes("number").columns] = np.nan
        # The other models take over, unless all have lost their latest run.
        are_all_excluded = all(LATEST_RUN_EXCLUDED in [each.code for each in items] for items in exclusions.values())
        for items in exclusions.values():
            diagnostics += [each for each in items if are_all_excluded or each.code != LATEST_RUN_EXCLUDED]
        return weather


def has_several_sources(weather: pd.DataFrame) -> bool:
    return any(weather[key].nunique() > 1 for key in SOURCE_KEYS if key in weather)


def _standardize_table(weather: pd.DataFrame) -> pd.DataFrame:
    """Return a table with a `model`, and with a speed in place of the main components, whose mean would be lower."""
    if {"u", "v"} <= set(weather):
        speed, direction = to_speed_and_direction(weather["u"].to_numpy(), weather["v"].to_numpy())
        wind = pd.DataFrame({"wind_speed": speed, "wind_direction": direction}, weather.index)
        weather = weather.drop(columns=["u", "v"]).assign(**wind.fillna(weather.filter(list(wind))))
    return weather if "model" in weather else weather.assign(model=UNNAMED_MODEL)


def _split_farms(weather: pd.DataFrame, farms: Sequence[str]) -> dict[str, pd.DataFrame]:
    if "farm" not in weather:
        return dict.fromkeys(farms, weather)
    return {str(farm): rows for farm, rows in weather.groupby("farm")}


def _look_up(names: pd.Series, values: Mapping[str, float], default: float) -> np.ndarray:
    codes, unique_names = names.factorize()
    return np.array([values.get(name, default) for name in unique_names], float)[codes]


def _tabulate_speeds(
    weather: pd.DataFrame, key: str, power: pd.DataFrame, delay: pd.Timedelta
) -> dict[str, pd.DataFrame]:
    """Return each farm's wind speed (time, source) in training: the median over all keys but `key`."""
    times = weather["time"][weather["time"].between(power.first_valid_index(), power.last_valid_index())].unique()
    is_used = weather["time"].isin(
        np.random.default_rng(0).permutation(pd.Series(times).sort_values())[:MAX_TRAINING_TIMES]
    )
    if "issued" in weather:
        is_used &= (weather["time"] - weather["issued"]).between(delay, delay + MAX_TRAINING_LEAD)
    table = weather.filter(["time", "farm", key, "wind_speed"])[is_used & weather["wind_speed"].notna()]
    return {
        farm: rows.groupby(["time", key])["wind_speed"].median().unstack().rename(columns=str).sort_index(axis=1)
        for farm, rows in _split_farms(table, list(power)).items()
        if len(rows)
    }


def _compute_levels(speeds: Mapping[str, pd.DataFrame]) -> SourceValues:
    ratios = {farm: table.div(table.median(axis=1), axis=0).median() for farm, table in speeds.items()}
    return {farm: levels.where(levels.between(0, np.inf, "neither"), 1).to_dict() for farm, levels in ratios.items()}


def _fit_farm_weights(speeds: Mapping[str, pd.DataFrame], power: pd.DataFrame) -> SourceValues:
    """Return each farm's weights, from `power` (time, farm). A farm without power gets equal weights."""
    step, levels = infer_step(pd.DatetimeIndex(power.index)), _compute_levels(speeds)
    aligned = power.reindex(columns=list(speeds))
    weights = {}
    for farm, table in speeds.items():
        observed = aligned[farm].reindex(table.index, method="ffill", tolerance=step * 0.999)
        observed = observed[np.isfinite(observed)]
        sample_size = min(aligned[farm].count() * step / ERROR_CORRELATION_TIME, len(observed))
        x = (table / pd.Series(levels[farm])).loc[observed.index].to_numpy()
        weights[farm] = dict(zip(table, fit_weights(x, observed.to_numpy(), sample_size).tolist(), strict=True))
    return weights


def fit_weights(speeds: np.ndarray, power: np.ndarray, sample_size: float) -> np.ndarray:
    """Return the weights of `speeds` (time, source) whose mean best predicts `power` through a logistic curve.

    It is the maximum a posteriori estimate for `sample_size` independent Gaussian errors of unknown variance.
    """
    source_count = speeds.shape[1]
    if sample_size < 2 or not power.max() > 0 or not np.nanmean(speeds) > 0:
        return np.full(source_count, 1 / source_count)
    is_known, x, y = np.isfinite(speeds), np.nan_to_num(speeds / np.nanmean(speeds) - 1), power / power.max()

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        (intercept, slope, plateau), logits = parameters[:3], parameters[3:]
        shares = softmax(np.where(is_known, logits, -np.inf), axis=1)
        speed = (shares * x).sum(axis=1)
        curve = expit(intercept + slope * speed)
        errors = plateau * curve - y
        squared_error = errors @ errors + 1e-6 * len(y)
        d_errors = sample_size * errors / squared_error
        d_logit = d_errors * plateau * curve * (1 - curve)
        d_weights = slope * d_logit @ (shares * (x - speed[:, None])) + logits
        loss = (sample_size * np.log(squared_error) + logits @ logits) / 2
        return loss, np.r_[d_logit.sum(), d_logit @ speed, d_errors @ curve, d_weights]

    return softmax(minimize(compute_loss, np.r_[-1, 4, 1, np.zeros(source_count)], jac=True, method="L-BFGS-B").x[3:])


def _find_outlying_runs(weather: pd.DataFrame) -> pd.Series:
    """Return which rows belong to a run whose mean speed is far from that of most models that were issued by then.

    Against a single model, only the higher one is an outlier, since km/h, mph and knots all give higher numbers.
    A run that is constant at a farm, unlike most others, is one too. Without issue times, each day is a run.
    """
    runs = weather["issued"] if "issued" in weather else weather["time"].dt.tz_localize(None).dt.normalize()
    speeds = weather.assign(run=runs).pivot(index=["farm", "time", "run"], columns="model", values="wind_speed")
    latest = speeds.sort_index().groupby(["farm", "time"]).ffill()
    is_outlier = pd.Series(False, weather.index)
    for model, speed in speeds.items():
        others = latest.drop(columns=model)
        pairs = (0 * others).add(speed, axis=0), others.add(0 * speed, axis=0)
        means, other_means = (table.groupby("run").mean() for table in pairs)
        deviations, other_deviations = (table.groupby(["farm", "run"]).std() for table in pairs)
        is_frozen = ((deviations < 1e-6) & (other_deviations > MIN_SPEED_DEVIATION)).groupby("run").any()
        is_far = abs(means - other_means) > MIN_SPEED_DIFFERENCE
        higher_count = (is_frozen | is_far & (means > MAX_SPEED_RATIO * other_means)).sum(axis=1)
        lower_count = (is_far & (MAX_SPEED_RATIO * means < other_means)).sum(axis=1)
        half = other_means.count(axis=1) / 2
        outlying_runs = half.index[(higher_count > half) | (lower_count > half.clip(lower=1))]
        is_outlier |= (weather["model"] == model) & runs.isin(outlying_runs)
    return is_outlier
