"""`windlib.evaluate`: the scores of a backtest, for forecasts that were really issued."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from windlib.data.checks import Capacity
from windlib.data.read import Columns, Inputs, Table, Vendors, read_inputs
from windlib.data.read.vendors import group_issued_forecasts, is_windlib_forecast, list_sources
from windlib.data.schema import DAY, get_farm_names
from windlib.errors import Diagnostic, InputError
from windlib.forecast.assessment import Thresholds, get_thresholds
from windlib.forecast.fitted import collect_reading_options
from windlib.forecast.input_schema import require_matching_timezones
from windlib.forecast.preprocessing import ModelInputs, Preprocessor, Target, TrainingTables
from windlib.forecast.result_builder import MAX_POINTS, ResultBuilder, find_last_rows
from windlib.forecast.results import TOTAL, BacktestResult
from windlib.forecast.schedule import Duration, Issues, Schedule, get_step
from windlib.forecast.walk_forward import FarmForecasts
from windlib.formatting import format_period, join_words

MIN_TRAINING_PERIOD = 7 * DAY
"""With so much power before the first forecast, an unknown capacity is inferred from that part, as in a backtest."""


def evaluate(
    forecasts: Vendors,
    observed: Table,
    *,
    target: Target = None,
    capacity: Capacity = None,
    availability: Table | None = None,
    step: Duration | None = None,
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
    present_timezone: str | None = None,
    present_stamps: str | None = None,
    present_unit: str | None = None,
) -> BacktestResult:
    """Score forecasts that were issued against the power that was then observed.

    Parameters
    ----------
    forecasts : DataFrame, path, list or dict
        Tables from `forecast` or from vendors: `time`, `forecast`, and any `issued`, `farm` and quantiles. A
        dictionary names each forecaster. In a list, the tables of `forecast` are one forecaster, and so are files
        whose names differ only in digits, unless they overlap. All are scored at the issues of one forecaster:
        windlib's, or else the first that has issue times.
    observed : DataFrame, Series or path
        The history, as for `backtest`.
    target : str or list of str, optional
        The farms to score. By default, all that have forecasts and observations.
    capacity, availability, thresholds : optional
        As for `backtest`.
    step : str or Timedelta, optional
        The step at which to score. By default, that of the forecasts, or of the history if that is longer.
    columns, timezone, unit, stamps, date_order, time_format, decimal, encoding, sheet : optional
        The options of `read_table`, for the history. A role such as "present.issued" names a header of the forecasts.
    present_timezone, present_stamps, present_unit : str, optional
        The same for the forecasts.

    Returns
    -------
    BacktestResult
        As from `backtest`. For several farms, it includes their "total".
    """
    options = collect_reading_options(locals(), observed, None)
    sources = read_forecasts(forecasts, observed, availability, **options)
    history, present = sources.history.frame, sources.present
    leading = max(
        present.values(), key=lambda table: is_windlib_forecast(table) * len(table.frame) + ("issued" in table.frame)
    ).frame
    require_matching_timezones(history["time"].dt.tz, leading, "present")
    if step is None:
        history_step = get_step(history, DAY)
        last_issue = leading[leading["issued"] == leading["issued"].max()] if "issued" in leading else leading
        step = max(get_step(last_issue, history_step), history_step)
    covered = [farm for farm in get_farm_names(history) if farm in get_farm_names(leading)]
    tables = TrainingTables.from_inputs(sources, target or covered, capacity, step)

    start = leading.get("issued", leading["time"]).min()
    spans = tables.history.dropna(subset="power").groupby("farm")["time"].agg(["min", "max"]).reindex(tables.targets)
    spans = spans[(spans["max"] >= leading["time"].min()) & (spans["min"] <= leading["time"].max())]
    if spans.empty:
        raise InputError(
            f"The forecasts cover {format_period(leading['time'].min(), leading['time'].max())}, and `observed` has "
            f"no power of {join_words(tables.targets)} in that period."
        )
    has_training = spans["min"].max() + MIN_TRAINING_PERIOD <= start
    inputs = Preprocessor.fit(tables, None, list(spans.index), start if has_training else None)
    diagnostics = [
        Diagnostic("farm-not-tested", f"{farm} is not scored, since it has no observed power in the period.", farm)
        for farm in get_farm_names(leading)
        if "farm" in history and not target and farm not in (*spans.index, TOTAL)
    ]
    has_total = len(spans) > 1 and TOTAL not in spans.index.str.casefold()
    last_rows = find_last_rows(inputs, dict(spans["max"].items()), has_total)
    schedule, issues = _build_issues(leading, inputs, max(last_rows.values()))
    inputs = replace(
        inputs, schema=replace(inputs.schema, schedule=schedule), diagnostics=diagnostics + inputs.diagnostics
    )
    stride = int(np.median(np.diff(issues.first_rows))) if len(issues) > 1 else int(issues.point_counts[0])
    builder = ResultBuilder(
        inputs, issues, max(stride, 1), last_rows, present, get_thresholds(thresholds), has_total, is_evaluation=True
    )
    forecasts_by_farm = {farm: FarmForecasts() for farm in last_rows}
    return builder.build(forecasts_by_farm, is_fleet=len(spans) > 1, skip_failures=not target)


def read_forecasts(forecasts: Vendors, observed: Table, availability: Table | None, **options: Any) -> Inputs:
    """Parse the inputs of `evaluate`. `present` holds one table for each forecaster."""
    sources = list_sources(forecasts)
    if not isinstance(forecasts, Mapping):
        inputs = read_inputs(observed, None, availability, {str(n): each for n, each in enumerate(sources)}, **options)
        observed, availability, forecasts = inputs.history, inputs.availability, {}
        for name, indices in group_issued_forecasts(list(inputs.present.values())).items():
            group = [sources[index] for index in indices]
            forecasts[name] = pd.concat(group) if isinstance(group[0], pd.DataFrame | pd.Series) else group
    inputs = read_inputs(observed, None, availability, forecasts, **options)
    if not inputs.present:
        raise InputError("`forecasts` is empty. Give at least one table.")
    return inputs


def _build_issues(forecast: pd.DataFrame, inputs: ModelInputs, last_row: int) -> tuple[Schedule, Issues]:
    """Return the issues of a `forecast` up to `last_row`. Without issue times, each calendar day is one issue."""
    farms, grid = inputs.farms, inputs.grid
    times = pd.DatetimeIndex(forecast["time"])
    times = times.tz_convert(grid.timezone) if times.tz else times
    issued = pd.DatetimeIndex(forecast.get("issued", grid.localize(times.tz_localize(None).normalize())))
    issued = issued.tz_convert(grid.timezone) if issued.tz else issued
    rows = np.floor(grid.get_positions(farms, times)).astype(int)
    is_ahead = (rows >= 0) & (rows + 1 > grid.get_positions(farms, issued))
    bounds = pd.Series(rows[is_ahead]).groupby(issued[is_ahead]).agg(["min", "max"])
    bounds = bounds[bounds["min"] <= last_row].sort_values("min", kind="stable")
    first_rows, counts = bounds["min"].to_numpy(), (bounds["max"] - bounds["min"]).to_numpy() + 1
    if not 0 < len(bounds) * counts.max(initial=0) <= MAX_POINTS:
        raise InputError(
            f"The forecasts have {counts.sum():,} points after their issue times and inside `observed`. They need "
            f"from 1 to {MAX_POINTS:,}. Check the column 'issued'."
        )
    issue_times = pd.DatetimeIndex(bounds.index)
    next_midnights = issue_times.tz_localize(None).normalize() + DAY
    is_next_day = grid.get_times(farms, first_rows).tz_localize(None) == next_midnights
    is_day_ahead = "issued" not in forecast or bool(is_next_day.mean() > 0.5 and np.median(counts) * grid.step == DAY)
    gate = (issue_times.tz_localize(None) - next_midnights + DAY).median()
    schedule = Schedule(None, gate) if is_day_ahead else Schedule(int(np.median(counts)))
    return schedule, Issues(issue_times, first_rows - 1, first_rows, counts, is_day_ahead)
