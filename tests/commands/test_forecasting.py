import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic_farms import make_farm_tables, select_rows_before, split_into_runs

import windlib
from windlib.cli import main
from windlib.errors import InputError
from windlib.report import command_reports

pytestmark = pytest.mark.usefixtures("short_training")

MANUAL = (Path(__file__).parents[2] / "docs" / "forecasting.md").read_text(encoding="utf-8")
ODD = "=<b>$x^$"
QUICK = shlex.split(
    "backtest farms.csv --target north --test-from 2024-03-16 --horizon 3h --model persistence --out test"
)


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history, weather = make_farm_tables(days=20, farms=(ODD, "north"))
    history = select_rows_before(history, "2024-03-20")
    history.to_csv("farms.csv", index=False)
    weather.to_csv("weather.csv", index=False)
    noise = np.random.default_rng(0).normal(size=len(history))
    history.assign(power=(history["power"] + noise).clip(0, 20)).to_csv("vendor.csv", index=False)
    split_into_runs(weather, "12h", 6).to_csv("runs.csv", index=False)
    Path("outages.csv").write_text("time,farm,availability\n2024-03-20 06:00,north,50\n2024-03-20 18:00,north,100\n")
    pd.concat([weather, weather.query("farm == 'north'").assign(farm="east")]).to_csv("sites.csv", index=False)
    return history, weather


def test_the_documented_commands():
    for line in re.findall(r"^windlib (.*)", MANUAL, re.MULTILINE):
        assert main(shlex.split(line)) == 0
    names = {"forecasts.csv", "scores.csv", "scores_by_month.csv", "scores_by_lead.csv", "report.html"}
    assert {path.name for path in Path("test").iterdir()} == names
    page, scores = Path("test/report.html").read_text(encoding="utf-8"), pd.read_csv("test/scores.csv")
    assert set(scores["model"]) == {"default", "persistence", "climatology", "power-curve"}
    assert page.count("<img") == 4
    assert f"<td>{scores['RMSE'][0]:.2f}</td>" in page
    table = pd.read_csv("forecast.csv")
    assert list(table) == ["issued", "time", "farm", "forecast", *(f"q{n:02}" for n in range(1, 100)), "lacked"]
    assert table.groupby("farm")["time"].agg(["min", "size"]).to_dict("index") == {
        farm: {"min": "2024-03-20T00:00:00", "size": 24} for farm in (f"'{ODD}", "north")
    }


def test_the_documented_python():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, names)
    assert names["result"].scores["model"][0] == "default"
    assert names["table"]["forecast"].between(0, 20).sum() == 4


def test_each_file_may_have_different_headers(tables):
    history, weather = tables
    plain = [*QUICK, "--no-report", "--weather", "weather.csv", "--present", "reference.csv"]
    reference = history.rename(columns={"power": "forecast"}).assign(forecast=7.0)
    reference.to_csv("reference.csv", index=False)
    assert main(plain) == 0
    expected = pd.read_csv("test/forecasts.csv")
    assert set(expected.query("model == 'present'")["forecast"].round(6)) == {7}

    history.assign(power=1000 * history["power"]).set_axis(["Stamp", "Site", "Out"], axis=1).to_csv(
        "farms.csv", index=False
    )
    weather.rename(columns={"farm": "Point", "wind_speed": "S1"}).to_csv("weather.csv", index=False)
    reference.assign(ours=7000).drop(columns="forecast").to_csv("reference.csv", index=False)
    named = "time=Stamp farm=Site power=Out wind_speed=S1 weather.farm=Point present.forecast=ours"
    assert main([*plain, "--unit", "kW", *(f"--column={each}" for each in named.split())]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("test/forecasts.csv"), expected)


def test_a_failed_report_leaves_the_earlier_outputs(monkeypatch, capsys):
    assert main([*QUICK, "--no-report"]) == 0
    before = {path: path.read_bytes() for path in Path("test").iterdir()}

    def raise_error(*_):
        raise InputError("no kernel")

    monkeypatch.setattr(command_reports, "write_backtest_report", raise_error)
    assert main([*QUICK, "--every", "1h"]) == 2
    assert "no kernel" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("test").iterdir()} == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit farms.csv --horizon 3h --out farms.csv", "would overwrite"),
        ("fit farms.csv --horizon 3h --out .", "is a directory"),
        ("fit farms.csv --horizon 3 --out model", "is a duration"),
        ("fit farms.csv --horizon 3h --column wether.u=U --out model", "--column"),
        ("fit farms.csv --horizon 3h --capacity 0.0000001 --out model", "above its capacity"),
        ("backtest farms.csv --test-from 2024-03-16 --horizon 3h --out test", "--target"),
        ("forecast model farms.csv --out forecast.xlsx", "CSV or Parquet"),
        ("forecast farms.csv farms.csv --out forecast.csv", "is not a model"),
        ("forecast model farms.csv --out forecast.csv", "no such model"),
        ("backtest farms.csv --test-from 2024-03-16 --horizon 3h --out weather.csv", "is a file"),
        ("backtest farms.csv --test-from 2024-03-16 --horizon 3h --tolerance nan --out test", "percentages"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(line, message, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_figures_of_a_single_forecast_with_gaps(tables, monkeypatch):
    import matplotlib.pyplot as plt

    from windlib.forecast.compare import compare
    from windlib.report.plots import forecast_plots as plots

    history = tables[0].query("farm == 'north'").assign(power=lambda rows: rows["power"].mask(rows.index % 9 == 0))
    result = compare(history, test_from="2024-03-19 12:00", horizon="24h", models=["persistence"], capacity=20)
    monkeypatch.setattr(plots, "render_figure", lambda *_: None)  # which would close the figure
    plots.plot_fans(result, "persistence")
    forecast, actual = (line.get_ydata() for line in plt.gca().lines)
    np.testing.assert_allclose(actual[:12], 5 * history["power"].tail(12))
    assert np.nanmax(forecast) == pytest.approx(5 * history["power"].ffill().iloc[-13])
    plots.plot_error_by_lead(result)
    np.testing.assert_allclose(
        plt.gca().lines[list(result.scores["model"]).index("persistence")].get_ydata(), abs(forecast - actual)[:24]
    )
    plt.close("all")


def test_several_farms_get_one_set_of_tables_and_linked_pages(capsys):
    every = [word for word in QUICK if word not in ("--target", "north")]
    assert main([*every, "--all"]) == 0
    scores = pd.read_csv("test/scores.csv").set_index(["farm", "model"])
    assert list(pd.read_csv("test/forecasts.csv"))[:4] == ["farm", "model", "issued", "time"]
    summary = Path("test/report.html").read_text(encoding="utf-8")
    assert '<a href="#farm-1">=&lt;b&gt;$x^$</a>' in summary
    error = f"<td>{scores['RMSE']['north', 'persistence']:.2f}</td>"
    page = Path("test/report-farm-2.html").read_text(encoding="utf-8")
    assert error in summary
    assert error in page
    assert page.count("<img") == 4

    assert main([*QUICK, "--no-report"]) == 0
    assert "report-farm-2.html is from an earlier run" in capsys.readouterr().err
    assert sorted(path.suffix for path in Path("test").iterdir()) == [".csv"] * 4 + [".old"] * 3
    pd.testing.assert_frame_equal(pd.read_csv("test/scores.csv").set_index("model"), scores.loc["north"])


def test_a_workbook_of_weather_needs_no_sheet_of_the_historys_name(tables):
    weather = tables[1].query("farm == 'north'")
    plain = [*QUICK, "--no-report", "--weather"]
    assert main([*plain, "weather.csv"]) == 0
    expected = pd.read_csv("test/scores.csv")
    weather.to_excel("one.xlsx", sheet_name="Forecast", index=False)
    with pd.ExcelWriter("two.xlsx") as book:
        weather.assign(wind_speed=3.0).to_excel(book, sheet_name="Old", index=False)
        weather.to_excel(book, sheet_name="Data", index=False)
    for name in ("one.xlsx", "two.xlsx"):
        assert main([*plain, name, "--sheet", "Data"]) == 0
        pd.testing.assert_frame_equal(pd.read_csv("test/scores.csv"), expected)


def read_page_text(path):
    html = Path(path).read_text(encoding="utf-8")
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]+>", " ", html, flags=re.DOTALL).split())


def test_the_report_answers_first_and_names_its_input():
    line = "backtest farms.csv --target north --test-from 2024-03-08 --day-ahead 10:00 --meter-delay 2h --out test"
    assert main([*line.split(), "--model", "persistence", "--capacity", "20", "--unit", "MW"]) == 0
    rows = pd.read_csv("test/forecasts.csv").query("model == 'climatology'")
    opening = read_page_text("test/report.html").partition("The errors of each model")[0]
    missed = (rows["forecast"] - rows["actual"]).abs().sum() / 12
    for expected in ("8 Mar 2024 to 19 Mar 2024", "farms.csv", "Each day at 10:00", "power after 2 hours"):
        assert expected in opening
    assert f"missed by {missed:.{0 if missed >= 100 else 1}f} MWh a day" in opening
    assert not re.search("default|power.curve|Exercise|2014", read_page_text("test/report.html"))


def test_the_report_counts_the_observations_without_a_forecast(tables):
    weather = tables[1]
    weather[weather["time"].dt.normalize() != "2024-03-17"].to_csv("gap.csv", index=False)
    assert main([*QUICK, "--weather", "gap.csv", "--every", "3h", "--model", "power-curve"]) == 0
    assert "has no value for 24 observations" in read_page_text("test/report.html")


def test_a_farm_without_any_power_gets_forecasts_and_no_scores():
    line = "backtest farms.csv --weather sites.csv --target east --capacity 20 --test-from 2024-03-16 --horizon 24h"
    assert main([*line.split(), "--model", "power-curve", "--out", "test"]) == 0
    rows = pd.read_csv("test/forecasts.csv").query("model == 'power-curve'")
    assert len(rows) == 96 and rows["forecast"].notna().all() and rows["actual"].isna().all()
    assert "could not be scored" in read_page_text("test/report.html")


def test_a_saved_model_remembers_how_to_read_its_files(tables, capsys):
    history = tables[0]
    export = history.assign(power=1000 * history["power"], time=history["time"] + pd.Timedelta("1h"))
    export.set_axis(["Stamp", "Site", "Out"], axis=1).to_csv("export.csv", index=False)
    reading = "--column time=Stamp --column farm=Site --column power=Out --unit kW --stamps end"
    assert main(f"fit export.csv {reading} --horizon 2h --model persistence --out model".split()) == 0
    assert main(["forecast", "model", "export.csv", "--out", "remembered.csv"]) == 0
    assert "--unit kW --stamps end" in capsys.readouterr().out
    table = pd.read_csv("remembered.csv")
    assert table["time"][0] == "2024-03-20T00:00:00"
    assert table["forecast"].iloc[-1] == pytest.approx(history["power"].iloc[-1])
    assert windlib.load("model").forecast("export.csv")["forecast"].tolist() == pytest.approx(
        table["forecast"].tolist()
    )

    assert main(["forecast", "model", "farms.csv", "--out", "plain.csv"]) == 2
    assert "--new-options" in capsys.readouterr().err
    assert main(["forecast", "model", "farms.csv", "--new-options", "--out", "plain.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("plain.csv"), table)
