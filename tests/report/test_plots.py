import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from windlib.data.checks import check
from windlib.report import style
from windlib.report.plots import data_plots
from windlib.report.style import render_figure


def test_data_plots_count_unflagged_values_and_escape_names():
    time = pd.date_range("2020-01-01", periods=72, freq="h")
    table = pd.DataFrame(
        {"time": time, "farm": r"$\odd$", "power": np.linspace(1, 2, 72), "wind_speed": time.hour + 0.5}
    )
    table.loc[10:15, "power"] = 0
    quality = check(table[time.day != 2], 2)
    np.testing.assert_allclose(data_plots.compute_daily_coverage(quality), [[0.75, 1], [0, 0], [1, 1]])
    figures = [
        plot(quality) for plot in (data_plots.plot_coverage, data_plots.plot_power_curve, data_plots.plot_daily_profile)
    ]
    for figure in figures:
        figure.draw_without_rendering()
        plt.close(figure)
    assert figures[1].axes[0].get_legend_handles_labels()[1] == ["not flagged (42)", "likely curtailment or outage (6)"]


@pytest.mark.filterwarnings("error:Glyph")
def test_the_font_has_chinese_glyphs():
    images = []
    with plt.rc_context():
        style.apply_style()
        for name in ("双龙风电场", "马力风电场"):
            plt.figure()
            images.append(render_figure(name, "").png)
    assert images[0] != images[1]


def test_the_methods_of_one_figure_have_different_colours():
    methods = ["rescae", "k-means", "k-medoids", "pca", "untrained", "pca-2", "cae", "stacked-cae"]
    assert len(set(map(style.get_colour, methods))) == len(methods)


def test_one_missing_day_in_ten_years_shows_in_the_coverage():
    time = pd.date_range("2010", "2020", freq="6h", tz="UTC", inclusive="left")
    table = pd.DataFrame({"time": time, "farm": "a", "power": time.hour / 24})
    figure = data_plots.plot_coverage(check(table[time.normalize() != "2015-06-01"]))
    bins = figure.axes[0].collections[0].get_array()
    plt.close(figure)
    assert bins.size <= data_plots.MAX_TIME_BINS
    assert (bins == 0).sum() == 1
