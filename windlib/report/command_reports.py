"""The HTML reports of the commands: self-contained pages that state the answer first, and print on A4."""

from collections.abc import Sequence
from dataclasses import replace
from inspect import getmembers, isfunction
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd

from windlib import formatting
from windlib.data.schema import ParsedTable, get_channel_kind
from windlib.errors import render_flags
from windlib.forecast.models import BASELINES
from windlib.report.rendering import write_page
from windlib.report.style import RenderedFigure, apply_style
from windlib.runtime.device import get_core_count
lazy from windlib.forecast.results import BacktestResult
lazy from windlib.forecast.selection import SharedPoints, get_display_name
lazy from windlib.report.plots import forecast_plots, scenario_plots
lazy from windlib.runtime.jobs import map_in_processes
lazy from windlib.scenarios.days import HOURS_PER_YEAR
lazy from windlib.scenarios.fidelity import compute_storage_errors, covers_seasons
lazy from windlib.scenarios.result import TypicalDays
lazy from windlib.scenarios.validation import MAX_REGRET

PAGES_PER_PROCESS = 3
"""Plotting about this many pages takes as long as starting another process."""
MAX_FARMS_WITH_FIGURES = 12
"""A fleet page embeds its farms' figures up to this many farms, which keeps it small enough for an email."""
METHOD_DESCRIPTIONS = {
    "matching": "searches for real ones whose weighted sum behaves like all of them",
    "k-medoids": "groups similar ones, and picks the most central of each group",
    "k-means": "groups similar ones, and picks the one nearest to each group's mean",
    "pca": "groups those with similar principal components, and picks the most central of each group",
}
AUTOENCODER_DESCRIPTION = "groups those that a neural network finds similar, and picks the most central of each group"
MAX_CHANNELS = 12
"""With more channels, the scenario report lists those with the largest errors."""
MIN_ANNUAL_DAYS = 360
"""With fewer dates, energies are those of the data's period, and are not extrapolated to a year."""


class ReportInputs(NamedTuple):
    """The line that says how each input of a command was read, and whether the power is known to be in MW."""

    descriptions: Sequence[str]
    in_megawatts: bool


def init_plotting() -> None:
    """Select the non-interactive backend, regardless of MPLBACKEND, and apply the figure style."""
    matplotlib.use("agg")
    apply_style()


def write_report(path: Path, template: str, inputs: ReportInputs, **values: Any) -> None:
    """Render `template`, which extends command_report.html, with `values` and the formatting functions."""
    functions = dict(getmembers(formatting, isfunction))
    write_page(path, template, inputs=inputs, render_flags=render_flags, **functions, **values)


def write_backtest_report(result: BacktestResult, inputs: ReportInputs, path: Path) -> None:
    """Write the report of `backtest` or `evaluate`. A fleet also gets a numbered, self-contained page for each farm."""
    if not result.farms:
        _write_farm_page(result, inputs, path)
        return
    embed_figures = len(result.farms) <= MAX_FARMS_WITH_FIGURES
    paths = {farm: path.with_stem(f"{path.stem}-farm-{number}") for number, farm in enumerate(result, 1)}
    calls = [(result[farm], inputs, farm_path) for farm, farm_path in paths.items()]
    figures = map_in_processes(_write_farm_page, calls, min(get_core_count(), len(result) // PAGES_PER_PROCESS))
    _write_backtest_page(
        path,
        "fleet.html",
        inputs,
        fleet=result,
        figures={farm: items if embed_figures else {} for farm, items in zip(result, figures, strict=True)},
        file_names={farm: farm_path.name for farm, farm_path in paths.items()},
        models=list(dict.fromkeys(model for farm in result.values() for model in farm.ranking)),
    )


def _write_farm_page(result: BacktestResult, inputs: ReportInputs, path: Path) -> dict[str, RenderedFigure]:
    """Write one farm's page, and return its figures."""
    figures = {}
    if result.shared_points.size:
        init_plotting()
        figures = {
            "fan_chart": forecast_plots.plot_fans(result, result.decision.model),
            "by_lead": forecast_plots.plot_error_by_lead(result),
            "calibration": forecast_plots.plot_calibration(result),
            "accuracy": forecast_plots.plot_daily_accuracy(result),
        }
    _write_backtest_page(path, "backtest.html", inputs, result=result, figures=figures)
    return figures


def _write_backtest_page(path: Path, template: str, inputs: ReportInputs, **values: Any) -> None:
    functions = (get_display_name, get_test_period, compute_daily_absolute_error, compute_daily_energy)
    write_report(
        path, template, inputs, baselines=BASELINES, **values, **{function.__name__: function for function in functions}
    )


def get_test_period(result: BacktestResult) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return the first and the last time that is forecast."""
    return result.times[result.issues.first_rows[0]], result.times[min(result.last, result.delivery_rows.max())]


def compute_daily_energy(result: BacktestResult, per_unit: np.ndarray, shared: SharedPoints) -> float:
    """Return the mean of the `per_unit` power or error on `shared`, in MWh per day."""
    return 24 * float((per_unit * result.base_power)[shared.mask].mean()) if shared.size else np.nan


def compute_daily_absolute_error(result: BacktestResult, model: str, shared: SharedPoints) -> float:
    return compute_daily_energy(result, abs(result.points[model] - result.actual), shared)


def write_scenario_report(result: TypicalDays, inputs: Sequence[ParsedTable], path: Path) -> None:
    """Write the report of `windlib scenarios`. It omits the directories of the `inputs`, as it may be forwarded."""
    descriptions = [
        replace(table, source_names=tuple(Path(name).name for name in table.source_names)).describe_reading()
        for table in inputs
    ]
    scenarios, days = result.scenarios, result.scenarios.days
    init_plotting()
    figures = {
        "days": scenario_plots.plot_days(scenarios),
        "calendar": scenario_plots.plot_calendar(scenarios),
        "curves": scenario_plots.plot_duration_curves({result.method: scenarios}, result.unit or "Unit of the input"),
    }
    if result.main_series:
        if covers_seasons(days.dates):
            figures["storage"] = scenario_plots.plot_storage(result)
        if len(result.errors_by_days) > 1:
            figures["counts"] = scenario_plots.plot_error_by_days(result)
    chosen = scenarios.to_frame().assign(
        count=(scenarios.probability * len(days)).round().astype(int),
        season=scenarios.typical.seasons,
        peak=(scenarios.typical.compute_net_load() * (1 if "load" in days.kinds else -1)).max(axis=1),
        forced=scenarios.typical.dates.isin(result.forced),
    )
    kinds = [kind.replace("pv", "PV") for kind in days.kinds]
    scale_messages = [
        f"{name} is multiplied by {np.format_float_positional(factor, 4, trim='-')}."
        for name, factor in result.scale.items()
    ]
    is_annual = len(result.region.calendar) >= MIN_ANNUAL_DAYS
    hours = HOURS_PER_YEAR if is_annual else 24 * len(result.region.calendar)
    write_report(
        path,
        "scenarios.html",
        ReportInputs(descriptions, in_megawatts=result.unit == "MW"),
        title=result.describe_count(),
        result=result,
        days=days,
        noun=result.period,
        series=result.main_series,
        kinds=kinds,
        generation=[kind for kind in kinds if kind != "load"],
        method=METHOD_DESCRIPTIONS.get(result.method, AUTOENCODER_DESCRIPTION),
        chosen=chosen,
        storage_error=compute_storage_errors(result.storage)["size"] if "storage" in figures else None,
        max_regret=MAX_REGRET,
        energy_period="a year" if is_annual else "in this period",
        channels=_build_channel_table(result, hours),
        years=hours / HOURS_PER_YEAR,
        max_channels=MAX_CHANNELS,
        plotted=scenario_plots.list_plotted_series(days),
        max_plotted=scenario_plots.MAX_CHANNELS,
        figures=figures,
        warnings=scale_messages + result.cautions(),
    )


def _build_channel_table(result: TypicalDays, hours: float) -> pd.DataFrame:
    """Return each channel's errors, and its energy in `hours`. Above `MAX_CHANNELS`, sort by descending error."""
    days = result.scenarios.days
    table = pd.DataFrame(
        {kind: [result.errors[f"{name} {kind}"] for name in days.channels] for kind in ("energy", "curve")}
    )
    is_power = [get_channel_kind(name) is not None for name in days.channels]
    table = table.assign(channel=days.channels, total=pd.Series(hours * result.region.channel_means).where(is_power))
    return table if len(table) <= MAX_CHANNELS else table.sort_values("curve", ascending=False)
