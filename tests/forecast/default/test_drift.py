"""The default model follows drift within two weeks and reports it, and reports none on clean data."""

import numpy as np
import pandas as pd
import pytest
from synthetic_farms import CAPACITY, forecast_with_codes, make_farm_tables, select_rows_before

import windlib
from windlib.forecast.default.drift import NO_DRIFT, DriftFilter, find_plateau
from windlib.forecast.prediction_intervals import LEVELS

HISTORY, WEATHER = make_farm_tables(days=70, farms=["up"])
CHANGE = pd.Timestamp("2024-04-12")
OPTIONS = {"day_ahead": "10:00", "capacity": 1.3 * CAPACITY}
DRIFT_CODES = {"drift", "undeclared-limit"}


def change_column(table, column, values):
    return table.assign(**{column: table[column].mask(table["time"] >= CHANGE, values)})


METER_GAIN = 1 - 0.3 * ((HISTORY["time"] - CHANGE) / pd.Timedelta("14D")).clip(0, 1)
CASES = {
    "clean": (HISTORY, WEATHER, set()),
    "growth": (change_column(HISTORY, "power", 1.25 * HISTORY["power"]), WEATHER, {"drift"}),
    "meter": (change_column(HISTORY, "power", METER_GAIN * HISTORY["power"]), WEATHER, {"drift"}),
    "provider": (HISTORY, change_column(WEATHER, "wind_speed", 0.72 * WEATHER["wind_speed"]), {"drift"}),
    "limit": (change_column(HISTORY, "power", HISTORY["power"].clip(upper=8)), WEATHER, {"undeclared-limit"}),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model"
    windlib.fit(select_rows_before(HISTORY, "2024-04-09 10:00"), WEATHER.drop(columns="gust"), **OPTIONS).save(path)
    return windlib.load(path)


@pytest.mark.parametrize("case", CASES)
def test_two_weeks_after_a_change_it_is_reported_and_the_bias_is_gone(model, case):
    history, weather, expected_codes = CASES[case]
    forecasts = [forecast_with_codes(model, history, weather, at=f"2024-04-{day}") for day in range(26, 31)]
    assert forecasts[-1][1] & DRIFT_CODES == expected_codes
    table = pd.concat(table for table, _ in forecasts).merge(history, on="time")
    assert table["forecast"].mean() == pytest.approx(table["power"].mean(), rel=0.12)


def test_a_backtest_reports_drift_and_equals_the_live_forecast(model):
    history = CASES["limit"][0]
    result = windlib.backtest(history, WEATHER.drop(columns="gust"), test_from="2024-04-10", **OPTIONS)
    assert [each.farm for each in result.diagnostics if each.code == "undeclared-limit"] == ["up"]
    actual = result.forecasts.query("model == 'default' and time.dt.day == 27")["forecast"]
    np.testing.assert_allclose(
        actual, forecast_with_codes(model, history, WEATHER, at="2024-04-26")[0]["forecast"], atol=1e-3
    )


def test_calibrated_forecasts_of_a_skewed_distribution_show_no_drift():
    power = 0.6 * np.random.default_rng(0).random(2400) ** 4
    quantiles = np.tile(0.6 * LEVELS**4, (len(power), 1))
    drift = DriftFilter(quantiles[0], NO_DRIFT[None]).update(quantiles, power, np.split(np.arange(2400), 100), 1)
    assert drift.describe("up", np.arange(100), pd.date_range("2024", periods=100)) == []


def test_the_filter_recovers_a_gain_and_ignores_days_without_power():
    median = np.tile(np.linspace(0.1, 0.7, 24), 12)
    power = np.where(np.arange(len(median)) < 240, 0.67 * median, np.nan)
    days = np.split(np.arange(len(median)), 12)
    drift = DriftFilter(LEVELS, NO_DRIFT[None]).update(median[:, None] + (LEVELS - 0.5) / 10, power, days, 1)
    corrected = drift.correct(np.full((3, 1), 0.6), np.array([0, 10, 12]))[:, 0]
    assert corrected[:2] == pytest.approx([0.6, 0.4], abs=0.02)
    assert corrected[2] == pytest.approx(corrected[1])


@pytest.mark.parametrize(
    ("daily_maxima", "expected"),
    [
        ([0.8, 0.3, 0.79, 0.78, 0.5, 0.8, 0.1, 0.2], 0.8),
        ([0.8, 0.3, 0.79, 0.78, 0.5, 0.8, 0.95, 0.95], 0.8),  # a recent growth
        ([0.8, 0.3, 0.79, 0.7, 0.5, 0.8, np.nan, 0.2], np.inf),
        ([np.nan] * 8, np.inf),
        ([0] * 8, np.inf),
    ],
)
def test_a_plateau_needs_four_days_at_the_same_maximum(daily_maxima, expected):
    assert find_plateau(np.outer(daily_maxima, [0.5, 1]).ravel(), day_steps=2) == expected


def test_power_above_the_plateau_shows_a_growth_that_wide_quantiles_hide():
    quantiles = np.tile(LEVELS, (3 * 24, 1))
    power, days = np.tile(0.92 * np.linspace(0, 1.3, 24).clip(max=1), 3), np.split(np.arange(3 * 24), 3)
    filters = [DriftFilter(LEVELS, NO_DRIFT[None], plateau) for plateau in (np.inf, 0.8)]
    without, with_plateau = (
        each.update(quantiles, power, days, 1).correct(np.array([[0.8]]), np.array([3])) for each in filters
    )
    assert without < 0.83
    assert with_plateau > 0.88


@pytest.mark.parametrize(("limit", "expected_codes"), [(0.3, ["undeclared-limit"]), (1, [])])
def test_a_limit_that_barely_binds_is_reported_from_its_constant_power(limit, expected_codes):
    median = np.tile(np.linspace(0.05, 0.36, 24), 3)
    quantiles, days = median[:, None] * (0.5 + LEVELS), np.split(np.arange(len(median)), 3)
    drift = DriftFilter(LEVELS, NO_DRIFT[None]).update(quantiles, median.clip(max=limit), days, 1)
    assert [
        each.code for each in drift.describe("up", np.arange(4), pd.date_range("2024", periods=4))
    ] == expected_codes


@pytest.mark.parametrize("power", [np.linspace(0.1, 0.34, 24).round(1), np.repeat([0.2, 0.3], 12), np.full(24, 0.3)])
def test_rounded_or_resampled_power_shows_no_limit(power):
    power = np.tile(power, 3)
    drift = DriftFilter(LEVELS, NO_DRIFT[None]).update(
        power[:, None] * (0.5 + LEVELS), power, np.split(np.arange(72), 3), 1
    )
    assert drift.correct(np.array([[0.8]]), np.array([3])) > 0.75
