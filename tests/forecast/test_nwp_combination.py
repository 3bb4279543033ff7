"""Several NWP models, grid points and members: their layouts, their weights, and the failure of one model."""

import numpy as np
import pandas as pd
import pytest
from synthetic_farms import CAPACITY, forecast_with_codes, make_farm_tables, select_rows_before, simulate_ar1

import windlib
from windlib.data.panel import build_panel
from windlib.data.read.headers import find_source_labels
from windlib.forecast.nwp_combination import NWPCombination

HISTORY, WEATHER = make_farm_tables(days=40, farms=["up"])
TRAINING = select_rows_before(HISTORY, "2024-03-31 10:00")
GATE = "2024-04-06 10:00"
MODELS = {"gfs": (0, 1.6), "icon": (6, 0.5), "ifs": (0, 0.8)}
"""The hour of each model's daily run, and the standard deviation of its error."""


def make_long_table():
    """Each run covers three days. Point 1 is at the farm, and the wind reaches point 2 five hours later."""
    rng, parts = np.random.default_rng(0), []
    for model, (hour, error_std) in MODELS.items():
        error = error_std * simulate_ar1(rng, len(WEATHER), 0.8)
        for point, age in np.ndindex(2, 3):
            speed = (np.roll(WEATHER["wind_speed"], 5 * point) + error).clip(0.1).round(2)
            issued = WEATHER["time"].dt.normalize() + pd.Timedelta(days=-age, hours=hour)
            part = WEATHER[["time", "wind_direction"]].assign(issued=issued, wind_speed=speed)
            parts.append(part.assign(model=model, point=point + 1))
    return pd.concat(parts, ignore_index=True)


LONG = make_long_table()


def fit(weather, model="power-curve"):
    return windlib.fit(TRAINING, weather, day_ahead="10:00", capacity=CAPACITY, model=model)


@pytest.fixture(scope="module")
def model():
    return fit(LONG)


def write_model_files(table, directory):
    for name, rows in table.groupby("model"):
        rows.drop(columns="model").to_csv(directory / f"{name}_2024-04.csv", index=False)
    return sorted(directory.iterdir())


def test_weights_favour_the_accurate_model_and_the_point_at_the_farm(model):
    combination = model.schema.nwp_combination
    assert combination.model_weights["up"]["icon"] == pytest.approx(0.67, abs=0.2)  # its share of the precision
    assert combination.point_weights["up"]["1"] > 0.85


@pytest.mark.parametrize("layout", ["files", "wide", "members", "saved", "dictionary", "one ensemble", "spelling"])
def test_the_layout_does_not_change_the_forecast(model, layout, tmp_path):
    wide = LONG.pivot(index=["time", "issued"], columns=["model", "point"], values=["wind_speed", "wind_direction"])
    wide.columns = [f"{name}_{quantity.removeprefix('wind_')}_p{point}" for quantity, name, point in wide]
    members = [LONG.assign(member=sign, wind_speed=LONG["wind_speed"] * (1 + sign / 10)) for sign in (-1, 1)]
    weather = {"wide": wide.reset_index(), "members": pd.concat(members), "saved": LONG.sample(frac=1, random_state=0)}
    weather["dictionary"] = {name: rows.drop(columns="model") for name, rows in LONG.groupby("model")}
    weather["one ensemble"] = pd.concat([LONG.query("model != 'gfs'"), pd.concat(members).query("model == 'gfs'")])
    weather["spelling"] = LONG.assign(model=LONG["model"].str.upper(), point=LONG["point"].astype(float))
    weather = weather[layout] if layout in weather else write_model_files(LONG, tmp_path)
    fitted = fit(weather) if layout in ("files", "wide") else model
    if layout == "saved":
        fitted.save(tmp_path / "model")
        fitted = windlib.load(tmp_path / "model")
    expected = model.forecast(HISTORY, LONG, at=GATE)
    pd.testing.assert_frame_equal(fitted.forecast(HISTORY, weather, at=GATE), expected, atol=0.01)


def test_empty_wide_columns_are_a_missing_model(model):
    rows = LONG[LONG["model"] != "gfs"]
    wide = rows.pivot(index=["time", "issued"], columns=["model", "point"], values=["wind_speed", "wind_direction"])
    wide.columns = [f"{quantity}_{name}_{point}" for quantity, name, point in wide]
    table, codes = forecast_with_codes(model, HISTORY, wide.reset_index().assign(wind_speed_gfs_1=np.nan), at=GATE)
    pd.testing.assert_frame_equal(table, forecast_with_codes(model, HISTORY, rows, at=GATE)[0])
    assert codes == {"nwp-model-missing"}


def test_files_of_one_run_each_are_matched_to_the_fitted_models(model, tmp_path):
    latest = LONG[LONG["issued"].between("2024-04-06", GATE) & (LONG["model"] != "ifs")]
    table, _ = forecast_with_codes(model, HISTORY, write_model_files(latest, tmp_path), at=GATE)
    pd.testing.assert_frame_equal(table, forecast_with_codes(model, HISTORY, latest, at=GATE)[0])


def test_files_that_are_named_after_farms_are_not_models(tmp_path):
    history, weather = make_farm_tables(days=10)
    paths = write_model_files(weather.rename(columns={"farm": "model"}), tmp_path)
    options = {"test_from": "2024-03-08", "horizon": "6h", "models": "power-curve"}
    pd.testing.assert_frame_equal(*(windlib.backtest(history, each, **options).scores for each in (paths, weather)))


def test_a_backtest_equals_the_live_forecast_and_reads_no_later_run(model):
    later = LONG.assign(wind_speed=LONG["wind_speed"].mask(LONG["issued"] > GATE, 1.3 * LONG["wind_speed"]))
    result = windlib.backtest(
        HISTORY, later, test_from="2024-04-01", day_ahead="10:00", capacity=CAPACITY, models="power-curve"
    )
    actual = result.forecasts.query("model == 'power-curve' and time.dt.day == 7")["forecast"]
    np.testing.assert_allclose(actual, model.forecast(HISTORY, LONG, at=GATE)["forecast"])


@pytest.mark.parametrize("fault", ["late", "knots", "km/h", "frozen"])
def test_the_other_models_replace_a_late_or_faulty_one(model, fault):
    is_affected = (LONG["model"] == "ifs") & (LONG["issued"] >= "2024-04-06")
    mean_speed = LONG["wind_speed"][is_affected].mean()
    factor = {"late": np.nan, "knots": 1.944, "km/h": 3.6, "frozen": mean_speed / LONG["wind_speed"]}[fault]
    weather = LONG.assign(wind_speed=LONG["wind_speed"].mask(is_affected, factor * LONG["wind_speed"])).dropna()
    table, codes = forecast_with_codes(model, HISTORY, weather, at=GATE, strict=True)
    expected, _ = forecast_with_codes(model, HISTORY, LONG[LONG["model"] != "ifs"], at=GATE)
    pd.testing.assert_frame_equal(table, expected)
    assert codes == {"nwp-model-missing"} | (set() if fault == "late" else {"nwp-excluded"})
    assert forecast_with_codes(model, HISTORY, LONG, at=GATE)[1] == set()


@pytest.mark.parametrize("content", ["", "time,issued,point,wind_speed,wind_direction\n"])
def test_an_empty_file_is_a_missing_model(model, content, tmp_path):
    paths = write_model_files(LONG, tmp_path)
    paths[0].write_text(content)
    table, codes = forecast_with_codes(model, HISTORY, paths, at=GATE, strict=True)
    pd.testing.assert_frame_equal(table, forecast_with_codes(model, HISTORY, paths[1:], at=GATE)[0])
    assert codes == {"nwp-model-missing"}


def test_a_missing_grid_point_is_reported(model):
    assert "nwp-point-missing" in forecast_with_codes(model, HISTORY, LONG[LONG["point"] == 1], at=GATE)[1]


def test_a_new_model_serves_only_without_the_fitted_ones(model):
    new = LONG[LONG["model"] == "icon"].assign(model="arome")
    table, codes = forecast_with_codes(model, HISTORY, pd.concat([LONG, new]), at=GATE)
    pd.testing.assert_frame_equal(table, model.forecast(HISTORY, LONG, at=GATE), atol=1e-3)
    assert codes == {"nwp-model-unknown"}
    assert forecast_with_codes(model, HISTORY, new, at=GATE)[0]["forecast"].notna().all()


def test_the_interval_widens_without_a_model_even_if_the_others_repeat_it():
    icon = LONG[LONG["model"] == "icon"]
    weather = pd.concat([icon, icon.assign(model="copy")])
    fitted = fit(weather, "default")
    both, one = (forecast_with_codes(fitted, HISTORY, each, at=GATE)[0] for each in (weather, icon))
    assert 1.05 < (one["q90"] - one["q10"]).mean() / (both["q90"] - both["q10"]).mean() < 1.3


def test_a_source_that_copies_a_measurement_is_rejected():
    measured = TRAINING.assign(wind_speed=WEATHER["wind_speed"] + np.random.default_rng(0).uniform(0, 2, len(WEATHER)))
    with pytest.raises(windlib.InputError, match="'extra' repeats"):
        windlib.fit(measured, WEATHER.assign(extra_speed=measured["wind_speed"]), horizon=3, model="power-curve")


def test_hand_worked_means_of_points_and_models():
    time = pd.date_range("2024-03-01", periods=2, freq="h")
    rows = [("a", "x", 8, 350), ("a", "y", 6, 350), ("b", "x", 10, 10)]
    weather = pd.DataFrame(rows, columns=["model", "point", "wind_speed", "wind_direction"])
    weather = weather.merge(time.to_frame(name="time"), "cross")
    combination = NWPCombination({"farm": {"x": 0.75, "y": 0.25}}, {"farm": {"y": 0.5}}, {}, {"farm": {"b": 1.25}})
    table = combination.transform(weather, ["farm"], [])
    farms = build_panel(time.to_frame(name="time").assign(power=1), table, model_weights={"farm": {"a": 0.5, "b": 0.5}})
    values = farms.get_nwp_columns(["wind_speed", "wind_direction"], np.array(0), np.array(1))
    assert values["wind_speed"] == pytest.approx((0.75 * 8 + 0.25 * 6 / 0.5 + 10 / 1.25) / 2)
    assert np.cos(np.radians(values["wind_direction"])) == pytest.approx(1)


def test_heights_and_statistics_are_no_sources():
    others = ["wind_speed", "wind_speed_10m", "ws_80", "u10", "wind_gust_speed", "speed_std", "wind_speed_850hPa"]
    assert find_source_labels(others) == []
    assert find_source_labels(["wind_speed_100m_icon_d2", "GFS speed (m/s)", "ws_2"]) == ["icon d2", "gfs", "2"]
