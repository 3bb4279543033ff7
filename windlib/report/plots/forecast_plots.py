"""Figures of a backtest: fan charts, error by lead time, calibration and daily accuracy.

A figure that compares models uses only the points that they share.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from windlib.data.schema import DAY, HOUR
from windlib.forecast.assessment import compute_daily_accuracy
from windlib.forecast.prediction_intervals import LEVELS, P10_INDEX, P90_INDEX, interpolate_quantiles
from windlib.forecast.results import BacktestResult
from windlib.forecast.selection import get_display_name, is_reference
from windlib.formatting import describe_duration
from windlib.report.style import (
    FIGURE_WIDTH,
    RenderedFigure,
    assign_colours,
    escape_mathtext,
    get_colour,
    render_figure,
    set_date_ticks,
)


def _finish_figure(axis: Axes, title: str) -> RenderedFigure:
    handles, labels = axis.get_legend_handles_labels()
    axis.figure.legend(handles, map(escape_mathtext, labels), loc="outside lower center", ncols=min(len(labels), 5))
    x_label = axis.get_xlabel() or "Time"
    return render_figure(title, f"It shows '{axis.get_ylabel()}' against '{x_label}', for: {', '.join(labels)}.")


def _has_quantiles(result: BacktestResult, model: str) -> bool:
    return not np.isnan(result.quantiles[model]).all()


def _select_windows(result: BacktestResult, model: str) -> dict[str, np.ndarray]:
    """Return the issues of the window with the median error and of the worst, without overlapping forecasts."""
    mask = result.shared_points.mask if model in result.shared_points.models else result.get_scored_mask(model)
    issues = np.arange(0, len(result.issues), -(-(result.schedule.horizon or 1) // result.stride))
    size = int(np.clip(max(5 * DAY / result.step, 30) // result.actual.shape[1], 1, 24))
    windows = [window for window in np.split(issues, range(size, len(issues), size)) if mask[window].any()]
    max_count = max((mask[window].sum() for window in windows), default=0)
    windows = [window for window in windows if mask[window].sum() >= max_count / 2]
    if len(windows) < 2:
        return {"The test": windows[0] if windows else issues}
    squared = (result.points[model] - result.actual) ** 2
    windows.sort(key=lambda window: np.nanmean(squared[window]))
    return {"A typical period": windows[(len(windows) - 1) // 2], "The worst period": windows[-1]}


def plot_fans(result: BacktestResult, model: str) -> RenderedFigure:
    """Plot consecutive forecasts with their prediction intervals, in the median and the worst period.

    Any reference forecast is plotted with the model that it was compared with.

    Parameters
    ----------
    result : BacktestResult
        The backtest of one farm.
    model : str
        One of its models.

    Returns
    -------
    RenderedFigure
    """
    colours = assign_colours(result.points)
    other = result.find_best_comparator(model, result.points) if is_reference(model) else result.best_reference
    models = [model, other or model]
    windows = _select_windows(result, model)
    _, axes = plt.subplots(len(windows), figsize=(FIGURE_WIDTH, 0.9 + 2.1 * len(windows)), sharey=True, squeeze=False)
    local_times = result.times.tz_localize(None)
    for axis, (title, window) in zip(axes.flat, windows.items(), strict=True):
        # Each value holds for its interval, and a NaN separates one forecast from the next.
        edges = np.c_[
            result.delivery_rows[window], result.delivery_rows[window, -1] + 1, result.delivery_rows[window, -1] + 1
        ].ravel()
        time = local_times[np.minimum(edges, len(local_times) - 1)]

        def build_steps(values: np.ndarray, window: np.ndarray = window) -> np.ndarray:
            return 100 * np.c_[values[window], values[window, -1], np.full(len(window), np.nan)].ravel()

        for low, high in (
            ((P10_INDEX, P90_INDEX), (P10_INDEX + 2, P90_INDEX - 2)) if _has_quantiles(result, model) else ()
        ):
            bounds = (build_steps(result.quantiles[model][..., level]) for level in (low, high))
            label = f"{100 * LEVELS[low]:.0f}-{LEVELS[high]:.0%}"
            alpha = 0.18 + (low > P10_INDEX) / 8
            axis.fill_between(time, *bounds, step="post", color=colours[model], alpha=alpha, lw=0, label=label)
        for name in dict.fromkeys(models):
            line = {"lw": 1.5} if name == model else {"lw": 1, "ls": (0, (3, 1))}
            axis.step(time, build_steps(result.points[name]), where="post", color=colours[name], label=name, **line)
        axis.step(time, build_steps(result.actual), where="post", color=get_colour("actual"), lw=1, label="actual")
        axis.set(title=title, ylabel="Power (% of capacity)")
        set_date_ticks(axis)
    length = describe_duration(result.schedule.horizon * result.step if result.schedule.horizon else DAY)
    subject = get_display_name(model).replace("your", "Your", 1) if is_reference(model) else f"The {model} model"
    return _finish_figure(axes[0, 0], f"{subject}: consecutive forecasts of {length} each")


def plot_error_by_lead(result: BacktestResult) -> RenderedFigure:
    """Plot the nRMSE against the time from the start of the forecast period to the end of each interval.

    Parameters
    ----------
    result : BacktestResult
        The backtest of one farm.

    Returns
    -------
    RenderedFigure
    """
    colours = assign_colours(result.points)
    _, axis = plt.subplots()
    lead_count = int(np.median(result.issues.point_counts))
    unit, unit_name = (DAY, "days") if lead_count * result.step > 3 * DAY else (HOUR, "hours")
    bin_starts = np.arange(0, lead_count, -(-lead_count // 48))
    lead_times = np.r_[bin_starts[1:], lead_count] * (result.step / unit)
    mask = result.shared_points.mask
    counts = np.add.reduceat(mask.sum(axis=0)[:lead_count], bin_starts)
    for model in result.shared_scores["model"]:
        squared = np.where(mask, (result.points[model] - result.actual) ** 2, 0).sum(axis=0)
        rmse = 100 * np.sqrt(np.add.reduceat(squared[:lead_count], bin_starts) / np.where(counts, counts, np.nan))
        axis.plot(lead_times, rmse, marker=".", color=colours[model], label=model)
    by_lead = result.schedule.gate is None
    x_label = f"Lead time ({unit_name})" if by_lead else "Hour of the day"
    axis.set(xlabel=x_label, ylabel="RMSE (% of capacity)", ylim=(0, None))
    return _finish_figure(axis, "The error by lead time" if by_lead else "The error through the day of delivery")


def plot_calibration(result: BacktestResult) -> RenderedFigure:
    """Plot a reliability diagram: the fraction of observations below each quantile, against its level.

    Ties, as at zero power, count in favour of the nominal level.

    Parameters
    ----------
    result : BacktestResult
        The backtest of one farm.

    Returns
    -------
    RenderedFigure
    """
    colours = assign_colours(result.points)
    _, axis = plt.subplots(figsize=(FIGURE_WIDTH, 4.2))
    levels, mask = LEVELS[1:-1], result.shared_points.mask
    actual = result.actual[mask].clip(0, 1)[:, None]
    axis.plot([0, 100], [0, 100], color=get_colour("actual"), lw=1, ls="--", label="perfect")
    for model in result.shared_scores["model"]:
        if _has_quantiles(result, model):
            quantiles = np.ma.masked_invalid(interpolate_quantiles(result.quantiles[model][mask], levels))
            bounds = (quantiles > actual).mean(axis=0), (quantiles >= actual).mean(axis=0)
            fraction = levels.clip(*(bound.filled(np.nan) for bound in bounds))
            axis.plot(100 * levels, 100 * fraction, marker=".", color=colours[model], label=model)
    axis.set(xlabel="Level of the quantile (%)", ylabel="Observations below it (%)")
    return _finish_figure(axis, "How often the observation falls below each quantile")


def plot_daily_accuracy(result: BacktestResult) -> RenderedFigure:
    """Plot each model's daily accuracy, 1 - nRMSE, from worst to best, with the threshold.

    Parameters
    ----------
    result : BacktestResult
        The backtest of one farm.

    Returns
    -------
    RenderedFigure
    """
    colours = assign_colours(result.points)
    _, axis = plt.subplots()
    mask = result.shared_points.mask
    for model in result.shared_scores["model"]:
        days = np.sort(compute_daily_accuracy(result.build_table(model, mask), result.base_power[mask]))
        axis.stairs(days, np.linspace(0, 100, len(days) + 1), baseline=None, color=colours[model], label=model, lw=1.5)
    axis.axhline(result.thresholds.accuracy, color=get_colour("actual"), lw=1, ls="--", label="threshold")
    axis.set(xlabel="Share of days, worst first (%)", ylabel="1 - RMSE / capacity (%)")
    return _finish_figure(axis, "Each day's accuracy, against the threshold")
