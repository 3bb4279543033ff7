"""`windlib evaluate`, and the scores by month and by lead time."""

import numpy as np
import pandas as pd
import pytest
from synthetic_farms import CAPACITY, make_farm_tables, select_rows_before

import windlib
from windlib.cli import main
from windlib.data.write import write_table

HISTORY, WEATHER = make_farm_tables(days=35, timezone="Europe/Berlin")
HISTORY = select_rows_before(HISTORY, "2024-04-05")
OPTIONS = {"day_ahead": "10:00", "capacity": CAPACITY}


def test_issued_files_get_the_scores_of_the_backtest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    training = select_rows_before(HISTORY, "2024-03-29 10:00")
    model = windlib.fit(training, WEATHER, model="power-curve", **OPTIONS)
    days = pd.date_range("2024-03-29", "2024-04-03")
    for day in days:
        write_table(model.forecast(HISTORY, WEATHER, at=f"{day:%Y-%m-%d}", total=True), tmp_path / f"{day:%A}.csv")
    HISTORY.to_csv("farms.csv", index=False)
    noise = np.random.default_rng(0).normal(size=len(HISTORY))
    vendor = HISTORY.assign(power=HISTORY["power"] + noise, issued=HISTORY["time"].dt.normalize() - pd.Timedelta("6h"))
    vendor.to_csv("acme.csv", index=False)
    options = [
        "--observed",
        "farms.csv",
        "--capacity",
        "20",
        "--timezone",
        "Europe/Berlin",
        "--no-report",
        "--out",
        "out",
    ]
    assert main(["evaluate", "acme.csv", *(f"{day:%A}.csv" for day in days), *options]) == 0

    backtest = windlib.backtest(HISTORY, WEATHER, test_from="2024-03-30", models="power-curve", total=True, **OPTIONS)
    for name in "scores", "scores_by_month", "scores_by_lead":
        actual, expected = pd.read_csv(f"out/{name}.csv"), getattr(backtest, name)
        assert set(actual["model"]) == {"forecast", "acme"}
        columns = ["RMSE", "bias", "pinball", "below_q10", "above_q90", "points"]
        actual, expected = actual.query("model == 'forecast'"), expected.query("model == 'power-curve'")
        np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-3)
    assert "acme: " in capsys.readouterr().err  # it is issued after the gate closure, and scored nevertheless


def test_scores_by_month_and_lead_equal_a_manual_calculation_and_name_the_worst():
    history = HISTORY[HISTORY["farm"] == "up"]
    history = history.assign(power=history["power"] / 2 + 5)
    lead = np.arange(len(history)) % 4
    error = np.where(history["time"].dt.month == 4, -2.0, 0.5) * (1 + lead) / 2
    table = history[["time"]].assign(
        issued=history["time"] - pd.to_timedelta(lead, "h"), forecast=history["power"] + error
    )
    table = table.assign(q10=table["forecast"] - 1.5, q50=table["forecast"], q90=table["forecast"] + 1.5)
    result = windlib.evaluate({"ours": table}, history, capacity=CAPACITY)

    losses = pd.DataFrame({"RMSE": error**2, "bias": error, "below_q10": error > 1.5, "above_q90": error < -1.5})
    for actual, groups in (result.scores_by_month, history["time"].dt.month), (result.scores_by_lead, lead):
        means = losses.groupby(np.asarray(groups)).mean()
        expected = 100 * means.assign(RMSE=means["RMSE"] ** 0.5 / CAPACITY, bias=means["bias"] / CAPACITY)
        np.testing.assert_allclose(actual[list(losses)], expected, atol=1e-9)
    assert result.scores_by_lead["lead_hours"].tolist() == [1, 2, 3, 4]
    assert result.scores_by_lead["worst"].str.contains("RMSE").tolist() == [False, False, False, True]
    assert result.scores_by_month["month"].tolist() == ["2024-03", "2024-04"]
    assert result.scores_by_month["worst"][1] == ""  # April has too few points to be named


def test_a_forecast_that_was_written_twice_does_not_split_its_series(tmp_path):
    model = windlib.fit(select_rows_before(HISTORY, "2024-03-29"), WEATHER, model="power-curve", horizon=24)
    paths = [tmp_path / f"bid_{number}.csv" for number in range(4)]
    for path, day in zip(paths, [1, 2, 3, 1], strict=True):
        table = model.forecast(HISTORY, WEATHER, at=f"2024-04-0{day}")
        write_table(table, path)
    pd.testing.assert_frame_equal(*(windlib.evaluate(each, HISTORY).scores for each in (paths, paths[:3])))
    write_table(table.assign(forecast=0.9 * table["forecast"]), paths[3])
    with pytest.raises(windlib.InputError, match=r"bid_0\.csv.*bid_3\.csv"):
        windlib.evaluate(paths, HISTORY)


def test_forecasts_outside_the_observations_are_rejected():
    table = HISTORY.assign(time=HISTORY["time"] + pd.Timedelta("100D"))
    with pytest.raises(windlib.InputError, match="no power"):
        windlib.evaluate(table, HISTORY)
