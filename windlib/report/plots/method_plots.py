"""Figures of the papers' methods: block diagrams of their structure, and panels that compare their results."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
lazy import seaborn as sns

from windlib.report.notebook import show_figure
from windlib.report.style import FIGURE_WIDTH, escape_mathtext, get_colour, set_log_ticks
lazy from windlib.report.cards import get_paper_description

type Layout = Mapping[str, tuple[float, float]]


def plot_block_diagram(title: str, boxes: Layout, *paths: str, curved_paths: Sequence[str] = ()) -> None:
    """Display boxes that are joined by arrows.

    Parameters
    ----------
    title : str
    boxes : mapping of str to (float, float)
        The (column, row) of each box. Text after "#" in a name is hidden, so that two boxes can share a label.
    *paths : str
        Names of boxes that straight arrows join, such as "a > b > c".
    curved_paths : sequence of str, optional
        Paths that are drawn as arcs, such as skip connections.
    """
    draw_block_diagram(boxes, paths, curved_paths)
    routes = [" to ".join(f"'{_get_label(name)}'" for name in path.split(" > ")) for path in (*paths, *curved_paths)]
    show_figure(title, f"A block diagram, with arrows from {'; and from '.join(routes)}.".replace("\n", " "))


def plot_flowchart(
    title: str, steps: Sequence[str], curved_paths: Sequence[str] = (), columns: int | None = None
) -> None:
    """Display a block diagram of consecutive steps.

    Parameters
    ----------
    title : str
    steps : sequence of str
        The names of the boxes, as in `plot_block_diagram`.
    curved_paths : sequence of str, optional
        Further paths, such as "a > c", which are drawn as arcs.
    columns : int, optional
        The number of boxes in a row. By default all.
    """
    boxes = compute_serpentine_layout(steps, columns or len(steps))
    plot_block_diagram(title, boxes, " > ".join(steps), curved_paths=curved_paths)


def plot_method(paper: str, title: str) -> None:
    """Display the flowchart of a paper's method.

    Parameters
    ----------
    paper : str
        A key of `PAPERS`, such as "sagru".
    title : str
    """
    if description := get_paper_description(paper):
        plot_flowchart(title, description.steps, columns=3)


def compute_serpentine_layout(names: Sequence[str], columns: int) -> Layout:
    """Return the (column, row) of boxes in rows that alternate between left-to-right and right-to-left."""
    cells = {name: divmod(index, columns) for index, name in enumerate(names)}
    return {name: (columns - 1 - column if row % 2 else column, row) for name, (row, column) in cells.items()}


def draw_block_diagram(boxes: Layout, paths: Sequence[str], curved_paths: Sequence[str] = ()) -> Figure:
    """Draw the figure of `plot_block_diagram`, without a title."""
    columns, rows = zip(*boxes.values(), strict=True)
    figure, axis = plt.subplots(figsize=(FIGURE_WIDTH, 1.1 + 0.75 * (max(rows) - min(rows)) + 0.4 * bool(curved_paths)))
    box_style = {"boxstyle": "round,pad=0.35", "facecolor": "#eaf3fa", "edgecolor": get_colour("wind")}
    texts = {
        name: axis.text(*position, _get_label(name), ha="center", va="center", fontsize=9, bbox=box_style)
        for name, position in boxes.items()
    }
    for path in (*paths, *curved_paths):
        for start, end in pairwise(path.split(" > ")):
            curvature = -0.16 * (max(columns) + 1) / (boxes[end][0] - boxes[start][0]) if path in curved_paths else 0
            patches = {"patchA": texts[start].get_bbox_patch(), "patchB": texts[end].get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": "0.3", "connectionstyle": f"arc3,rad={curvature}"}
            axis.annotate("", boxes[end], boxes[start], arrowprops=arrow | patches, zorder=4)
    axis.set_xlim(min(columns) - 0.5, max(columns) + 0.5)
    axis.set_ylim(max(rows) + 0.5, min(rows) - 0.5 - 0.5 * bool(curved_paths))
    axis.set_axis_off()
    return figure


def _get_label(name: str) -> str:
    return name.partition("#")[0]


def plot_panels(
    table: pd.DataFrame,
    title: str,
    x: str,
    y: str,
    by: str,
    kind: str = "line",
    labels: tuple[str, str] | None = None,
    log: str = "",
    **line_options: Any,
) -> None:
    """Display small multiples, with each method in its own colour.

    Parameters
    ----------
    table : DataFrame
        In long format, with the column "method".
    title : str
    x, y : str
        The columns on the two axes.
    by : str
        The column with one value for each panel.
    kind : {"line", "strip"}, default "line"
        A line shows the mean of the rows and their range. A strip plot shows every row, and a bar at the mean.
    labels : (str, str), optional
        The labels of the two axes, with units. By default `x` and `y`.
    log : {"", "x", "y", "xy"}, default ""
        The axes that have a logarithmic scale.
    **line_options
        Passed to `seaborn.lineplot`.
    """
    groups = dict(list(table.groupby(by, sort=False)))
    column_count = min(len(groups), 2)
    row_count = -(-len(groups) // column_count)
    size = FIGURE_WIDTH, 1.4 + 2.1 * row_count
    is_strip = kind == "strip"
    figure, axes = plt.subplots(row_count, column_count, figsize=size, squeeze=False, sharex=is_strip, sharey=is_strip)
    x_label, y_label = labels or (x, y)
    handles: dict[str, Any] = {}
    for axis, (name, rows) in zip(axes.flat, groups.items(), strict=False):
        if is_strip:
            _draw_strips(axis, rows, x, y)
        else:
            _draw_lines(axis, rows, x, y, **line_options)
            handles |= {label: handle for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)}
        axis.set(title=textwrap.fill(escape_mathtext(name), 64 // column_count), xlabel=x_label, ylabel=y_label)
        for dimension in log:
            axis.set(**{f"{dimension}scale": "log"})
            set_log_ticks(getattr(axis, f"{dimension}axis"))
        if "x" in log and not is_strip:
            axis.set_xticks(rows[x].unique(), rows[x].unique(), rotation=45)
    for axis in axes.flat[len(groups) :]:
        axis.remove()
    if handles:
        figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=3)
    if is_strip:
        content = f"'{x_label}' as a dot for each run, in a row for each of {', '.join(map(str, table[y].unique()))}"
    else:
        content = f"'{y_label}' against '{x_label}', with a line for each of {', '.join(handles)}"
    show_figure(title, f"It shows {content}. The panels are: {'; '.join(map(str, groups))}.")


def _draw_lines(axis: Axes, table: pd.DataFrame, x: str, y: str, **options: Any) -> None:
    full_range = {"errorbar": ("pi", 100), "err_kws": {"alpha": 0.12, "linewidth": 0}}
    sns.lineplot(table, x=x, y=y, hue="method", palette=_build_palette(table), ax=axis, **full_range, **options)
    axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axis.get_legend().remove()  # type: ignore[union-attr]


def _draw_strips(axis: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    palette = _build_palette(table)
    sns.stripplot(table, x=x, y=y, hue="method", palette=palette, size=3.5, alpha=0.6, legend=False, ax=axis)
    means = table.groupby(y, sort=False)[x].mean()
    axis.plot(means, means.index, "|", markersize=14, markeredgewidth=2, color="black", zorder=5)


def _build_palette(table: pd.DataFrame) -> dict[str, str]:
    return {method: get_colour(method) for method in table["method"].unique()}
