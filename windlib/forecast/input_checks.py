"""Missing and stale inputs: the column `lacked`, and the diagnostics that fail a strict forecast."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from windlib.data.nwp import NO_SITE
from windlib.data.nwp_models import FALLBACK_WEIGHT, MultiModelArchive
from windlib.data.panel import FarmPanel, NWPLookup
from windlib.data.schema import DAY, find_dst_zones
from windlib.errors import Diagnostic, InputError
from windlib.forecast.base import NEIGHBOURS, POWER, WEATHER, Forecaster
from windlib.forecast.blend import BlendForecaster
from windlib.forecast.input_schema import InputSchema
from windlib.forecast.nwp_screening import EXCLUDED_RUNS, LATEST_RUN_EXCLUDED
from windlib.forecast.preprocessing import LiveInputs, ModelInputs, get_latest_runs
from windlib.forecast.schedule import Issues, format_duration
from windlib.formatting import format_count

MAX_RUN_AGE = pd.Timedelta("12h")
"""An NWP run is stale once available for longer than both this and the run interval. Chosen, not tuned."""
MAX_HEADROOM = 1.5
"""Power beyond this multiple of a capacity that was inferred without a plateau needs a new fit. Chosen, not tuned."""
STRICT_CODES = frozenset(
    {
        "stale-power",
        "short-history",
        "unknown-farm",
        "capacity-unknown",
        "weather-gap",
        "stale-weather",
        "weather-without-issue-times",
        "unknown-clock-change",
        LATEST_RUN_EXCLUDED,
    }
)
"""The codes of the diagnostics that fail a strict forecast."""


def _find_weather_gaps(farms: FarmPanel, issues: Issues) -> tuple[np.ndarray, np.ndarray]:
    """Return the missing channels (pair, farm, channel), and the pair index of each (issue, point)."""
    lookup = NWPLookup(farms, tuple(farms.weather))
    origins, rows, pair_indices = lookup.deduplicate_pairs(issues.origins[:, None], issues.delivery_rows)
    return np.isnan(lookup.get_channels(origins, rows)), pair_indices


def require_weather(inputs: ModelInputs, targets: Sequence[str], issues: Issues) -> None:
    """Raise if most forecasts would lack the wind speed of the weather forecast that was given."""
    farms = inputs.farms.select_farms(targets)
    gaps, pair_indices = _find_weather_gaps(farms, issues)
    rows = issues.delivery_rows
    missing = gaps[..., 0][pair_indices][rows < max(len(farms.time), rows[0, -1] + 1)]
    if missing.mean() <= 0.5:
        return
    cause = "It does not cover those times for that farm."
    if np.isnan(farms.get_nwp("wind_speed", np.array(np.inf), np.unique(rows))).mean() < 0.5:
        cause = "Its runs for those times are issued too late: check 'issued', its time zone and the weather delay."
    exclusions = [each.message for each in inputs.diagnostics if each.code in (EXCLUDED_RUNS, "flagged-weather")]
    raise InputError(
        f"{missing.mean():.0%} of the forecasts for {', '.join(targets)} would lack the weather forecast. "
        f"{' '.join(exclusions) or cause} To forecast without weather, omit `weather`."
    )


def _is_power_expected(inputs: ModelInputs, rows: np.ndarray) -> np.ndarray:
    """Power is not expected of a farm that is switched off, nor of a cold-start farm before its first value."""
    state = inputs.availability
    has_started = np.logical_or.accumulate(np.isfinite(state.metered))[rows]
    return (has_started | ~np.isin(inputs.farms.names, inputs.schema.cold_start_farms)) & (state.ceiling[rows] > 0)


def describe_missing_inputs(
    inputs: ModelInputs, issues: Issues, model: Forecaster, power_rows: np.ndarray
) -> np.ndarray:
    """Return the column `lacked` (target, issue, point) of a fitted `model`, which expects power at `power_rows`."""
    farms, farm_indices = inputs.farms, model.task.get_target_columns(inputs.farms)

    def describe_masks(masks: np.ndarray, target_label: str, neighbour_label: str) -> np.ndarray:
        """Return the labels (target, mask) of `masks` (mask, farm)."""
        unique_masks, indices = np.unique(masks, axis=0, return_inverse=True)
        labels = np.empty((len(farm_indices), len(unique_masks)), object)
        for target, index in np.ndindex(labels.shape):
            mask, farm = unique_masks[index], farm_indices[target]
            neighbours = np.flatnonzero(mask & (NEIGHBOURS in model.required_inputs))
            names = ", ".join(farms.names[neighbour] for neighbour in neighbours if neighbour != farm)
            prefix = f"{target_label}; " * bool(mask[farm])
            labels[target, index] = prefix + f"{neighbour_label} of {names}; " * bool(names)
        return labels[:, indices.ravel()]

    descriptions = np.full((len(farm_indices), *issues.delivery_rows.shape), "", object)
    if POWER in model.required_inputs:
        missing_power = np.isnan(farms.power[power_rows]) & _is_power_expected(inputs, power_rows)
        descriptions += describe_masks(missing_power, "latest power", "power")[..., None]
    if WEATHER in model.required_inputs and farms.weather:
        gaps, pair_indices = _find_weather_gaps(farms, issues)
        descriptions += describe_masks(gaps.any(axis=-1), "weather", "weather")[:, pair_indices]
    if isinstance(model, BlendForecaster):
        for name, is_missing in model.find_missing_vendors(farms, issues.origins).items():
            descriptions[np.stack([issues.select_points(mask) == 1 for mask in is_missing])] += f"{name}; "
    indices, labels = pd.factorize(descriptions.ravel())
    return np.array([label.removesuffix("; ") for label in labels], object)[indices].reshape(descriptions.shape)


def describe_missing_issue_times(schema: InputSchema) -> list[Diagnostic]:
    """Return a diagnostic if the training weather has no issue times."""
    if schema.weather_has_issue_times is not False:
        return []
    message = (
        "The weather has no issue times, so all of it counts as known at every issue, without a delay. Whether it was "
        "really available then could not be checked."
    )
    return [Diagnostic("weather-without-issue-times", message)]


def describe_missing_models(farms: FarmPanel, issues: Issues) -> list[Diagnostic]:
    """Return a diagnostic for each NWP model that has no weight, or is late or missing for most points of an issue."""
    archive = farms.weather
    if not isinstance(archive, MultiModelArchive):
        return []
    origins, rows = issues.origins.repeat(issues.delivery_rows.shape[1]), issues.delivery_rows.ravel()
    sites = np.setdiff1d(archive.farm_sites, NO_SITE)
    speeds = np.stack([archive.get_model_values(site, ["wind_speed"], origins, rows)["wind_speed"] for site in sites])
    diagnostics = []
    for index, name in enumerate(archive.archives):
        is_weighted = archive.weights[sites, index] != FALLBACK_WEIGHT
        if not is_weighted.any():
            message = f"The NWP model {name!r} has no training data, so it serves only where all others are missing."
            diagnostics.append(Diagnostic("nwp-model-unknown", message))
            continue
        is_missing = np.isnan(speeds[is_weighted, index]).reshape(-1, *issues.delivery_rows.shape)
        if len(times := issues.issue_times[(is_missing.mean(axis=2) > 0.5).any(axis=0)]):
            message = (
                f"The NWP model {name!r} is late, missing or excluded at {format_count(len(times), 'issue')}, from "
                f"{times[0]:%Y-%m-%d %H:%M} on. Any other models take over, with a wider prediction interval."
            )
            diagnostics.append(Diagnostic("nwp-model-missing", message))
    return diagnostics


def find_stale_inputs(inputs: LiveInputs, model: Forecaster) -> list[Diagnostic]:
    """Return a diagnostic for each input of a live forecast that is stale or incomplete."""
    farms = list(inputs.farms.names if NEIGHBOURS in model.required_inputs else model.task.targets)
    diagnostics = [*_check_timezone(inputs), *_check_capacity(inputs, model.task.targets)]
    if POWER in model.required_inputs:
        diagnostics += _check_power(inputs, farms)
    if model.learns_online:
        diagnostics += _check_history_start(inputs)
    if WEATHER in model.required_inputs and inputs.schema.weather_columns:
        diagnostics += [*_check_weather(inputs, farms), *describe_missing_models(inputs.farms, inputs.issues)]
    return diagnostics


def check_issue_time(inputs: LiveInputs) -> Iterator[Diagnostic]:
    """Report an issue time that was inferred from files which are out of date."""
    issues, now = inputs.issues, inputs.grid.get_current_time()
    start, end = inputs.grid.get_times(inputs.farms, np.r_[issues.first_rows, issues.first_rows + issues.point_counts])
    if now > (start if issues.is_day_ahead else min(end, inputs.issue_time + DAY)):
        yield Diagnostic(
            "stale-files",
            f"The files are stale: they give a forecast as of {inputs.issue_time:%Y-%m-%d %H:%M}, which is in the "
            "past. If that is intended, state the issue time with `at`.",
        )


def _check_timezone(inputs: LiveInputs) -> Iterator[Diagnostic]:
    """A day-ahead model of formats 1 to 3 may know only an offset, which leaves the length of a day open."""
    if inputs.issues.is_day_ahead and inputs.schema.timezone is None:
        time = inputs.issue_time
        end = inputs.grid.get_times(inputs.farms, inputs.issues.first_rows + inputs.issues.point_counts)[0]
        zones = find_dst_zones(time.tz, time - pd.Timedelta("7D"), time)
        if any(end.tz_convert(zone).utcoffset() != time.utcoffset() for zone in zones):
            yield Diagnostic(
                "unknown-clock-change",
                f"The model knows only the offset {time:%:z}, and some time zones change it by the end of the "
                "delivery day. Name yours with `timezone`.",
            )


def _check_capacity(inputs: LiveInputs, targets: Sequence[str]) -> Iterator[Diagnostic]:
    """A higher power is explained by a plateau in training, or by a `capacity` that was taken as the rating."""
    rated = [each.farm for each in inputs.diagnostics if each.code == "capacity-unchanged"]
    for name in targets:
        headroom = inputs.availability.headroom[inputs.latest_row, inputs.farms.get_farm_index(name)]
        if headroom > MAX_HEADROOM and name not in (*inputs.schema.saturated_farms, *rated):
            message = (
                f"The power of {name} has reached {headroom:.2f} times its highest in training, which may be an "
                "extension or stronger wind. Its forecast is too low after an extension. Fit again, or give `capacity`."
            )
            yield Diagnostic("capacity-unknown", message, name)


def _check_power(inputs: LiveInputs, farms: Sequence[str]) -> Iterator[Diagnostic]:
    row = inputs.latest_row
    is_late = np.isnan(inputs.availability.metered[row]) & _is_power_expected(inputs, np.array([row]))[0]
    if names := [name for name in farms if is_late[inputs.farms.get_farm_index(name)]]:
        end = inputs.grid.get_time(inputs.farms, row + 1)
        message = (
            f"The power of {', '.join(names)} does not reach {end:%Y-%m-%d %H:%M}. If it always arrives later, fit "
            "with `meter_delay`."
        )
        yield Diagnostic("stale-power", message, _get_only_farm(names))


def _check_history_start(inputs: LiveInputs) -> Iterator[Diagnostic]:
    if (trained_until := inputs.schema.trained_until) is None:
        return
    starts = {"history": inputs.history_start}
    if inputs.weather is not None:
        starts["weather"] = inputs.weather["time"].min()
    for kind, start in starts.items():
        if start.tz_localize(None) > trained_until.tz_localize(None) + inputs.schema.step + DAY:
            yield Diagnostic(
                f"short-{kind}",
                f"The {kind} starts at {start:%Y-%m-%d %H:%M}, but the training ended at "
                f"{trained_until:%Y-%m-%d %H:%M}, so the model cannot update on the days between. Give all the "
                f"{kind} since the fit, or fit again.",
            )


def _check_weather(inputs: LiveInputs, farms: Sequence[str]) -> Iterator[Diagnostic]:
    schema, issues = inputs.schema, inputs.issues
    is_running = inputs.availability.ceiling.take(issues.delivery_rows[0], axis=0, mode="clip").any(axis=0)
    has_gap = is_running & _find_weather_gaps(inputs.farms, issues)[0].any(axis=(0, 2))
    expected = [name for name in farms if name not in schema.farms_without_weather]
    if names := [name for name in expected if has_gap[inputs.farms.get_farm_index(name)]]:
        message = f"The weather of {', '.join(names)} has gaps in the times to be forecast."
        yield Diagnostic("weather-gap", message, _get_only_farm(names))
    if inputs.weather is None:
        return
    if schema.weather_has_issue_times and "issued" not in inputs.weather:
        yield Diagnostic(
            "weather-without-issue-times",
            "The model was fitted on NWP runs with issue times, and this weather has none, so its age cannot be "
            "checked. Add the column 'issued'.",
        )
    oldest = get_latest_runs(inputs.weather, inputs.farms.names).reindex(farms).min()
    if schema.run_interval is None or pd.isna(oldest):
        return
    if inputs.issue_time - oldest - schema.schedule.weather_delay > max(schema.run_interval, MAX_RUN_AGE):
        yield Diagnostic(
            "stale-weather",
            f"The latest NWP run is of {oldest:%Y-%m-%d %H:%M}, though runs came every "
            f"{format_duration(schema.run_interval)}.",
        )


def _get_only_farm(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None
