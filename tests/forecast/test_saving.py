"""Models that a released windlib wrote, with the forecasts that it made from them. Never write these files again."""

from pathlib import Path

import pandas as pd
import pytest

import windlib
from windlib.cli import main
from windlib.data.read import load_table
from windlib.forecast import saving
from windlib.forecast.input_schema import restore_legacy_columns

RELEASED = Path(__file__).with_name("released-1")
KINDS = ("default", "persistence", "climatology", "power-curve", "sa-gru", "sa-gru-cso", "gr-gan")


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_format_1_keeps_its_forecast(kind, tmp_path):
    inputs = [RELEASED / f"{kind}.windlib", RELEASED / "history.csv", "--weather", RELEASED / "weather.csv"]
    assert main(["forecast", *map(str, inputs), "--out", str(tmp_path / "forecast.csv")]) == 0
    actual, expected = pd.read_csv(tmp_path / "forecast.csv"), pd.read_csv(RELEASED / f"{kind}.csv")
    # In that release, `issued` was the start of its newest observation, and not its end.
    assert set(pd.to_datetime(actual.pop("issued")) - pd.to_datetime(expected.pop("issued"))) == {pd.Timedelta("1h")}
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_format_2_keeps_its_forecast(kind, tmp_path):
    directory = RELEASED.with_name("released-2")
    inputs = [directory / f"{kind}.windlib", RELEASED / "history.csv", "--weather", RELEASED / "weather.csv"]
    assert main(["forecast", *map(str, inputs), "--out", str(tmp_path / "forecast.csv")]) == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "forecast.csv"), pd.read_csv(directory / f"{kind}.csv"), atol=1e-4
    )


FORMAT_3 = RELEASED.with_name("released-3")
FORMAT_3_CASES = dict.fromkeys(KINDS, (RELEASED / "history.csv", RELEASED / "weather.csv", "")) | {
    name: (FORMAT_3 / f"{inputs}-history.csv", FORMAT_3 / f"{inputs}-weather.csv", options)
    for name, inputs, options in [
        ("day-ahead", "day-ahead", "--at 2024-10-26 --total --trajectories 2"),
        ("fixed-offset", "day-ahead", "--at 2024-10-24"),
        ("stamps-end", "stamps-end", ""),
    ]
}


@pytest.mark.parametrize("name", FORMAT_3_CASES)
def test_a_model_of_format_3_keeps_its_forecast(name, tmp_path):
    history, weather, options = FORMAT_3_CASES[name]
    arguments = [FORMAT_3 / f"{name}.windlib", history, "--weather", weather, *options.split()]
    assert main(["forecast", *map(str, arguments), "--out", str(tmp_path / "forecast.csv")]) == 0
    expected = pd.read_csv(FORMAT_3 / f"{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "forecast.csv"), expected, atol=1e-4)


def test_a_model_of_format_3_fitted_on_dataframes_keeps_its_forecast():
    paths = RELEASED / "history.csv", FORMAT_3 / "stamps-end-weather.csv"
    history, weather = (pd.read_csv(path, parse_dates=["time"]) for path in paths)
    actual = windlib.load(FORMAT_3 / "dataframes.windlib").forecast(history, weather)
    columns = ["forecast", "q10", "q50", "q90"]
    pd.testing.assert_frame_equal(actual[columns], pd.read_csv(FORMAT_3 / "dataframes.csv")[columns], atol=1e-4)


def test_an_old_model_says_why_it_has_no_trajectories(tmp_path, capsys):
    inputs = [RELEASED / "persistence.windlib", RELEASED / "history.csv", "--trajectories", 5]
    assert main(["forecast", *map(str, inputs), "--out", str(tmp_path / "forecast.csv")]) == 2
    assert "Fit it again" in capsys.readouterr().err


def test_an_old_model_gets_the_headers_and_units_that_it_was_fitted_on():
    frame = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=2, freq="h"), "wind_speed": [5.0, 6.0]})
    frame = frame.assign(**{"gust_kmh": [36.0, 72.0], "Temp": [3.0, 4.0], "pressure (Pa)": [99_000.0, 99_100.0]})
    restored = restore_legacy_columns(load_table(frame, "weather"), list(frame)[1:]).frame
    pd.testing.assert_frame_equal(restored, frame, check_like=True, check_dtype=False)


def test_save_and_load_are_functions_of_the_module(tmp_path):
    tables = RELEASED / "history.csv", RELEASED / "weather.csv"
    model = saving.load(RELEASED / "power-curve.windlib")
    saving.save(model, tmp_path / "model")
    pd.testing.assert_frame_equal(saving.load(tmp_path / "model").forecast(*tables), model.forecast(*tables))
