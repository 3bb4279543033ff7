"""Screening of NWP runs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_farms import CAPACITY, forecast_with_codes, make_farm_tables, select_rows_before, split_into_runs

import windlib
from windlib.data import datasets
from windlib.forecast.nwp_screening import EXCLUDED_RUNS, LATEST_RUN_EXCLUDED, fit_nwp_statistics, screen_nwp

HISTORY, WEATHER = make_farm_tables(days=45, farms=("a", "b", "c"))
TRAINING_END = pd.Timestamp("2024-03-31")
NEWEST = pd.Timestamp("2024-04-08")
WIND = ("wind_speed", "gust")
RUNS = split_into_runs(WEATHER)
RUNS["wind_speed"] = abs(RUNS["wind_speed"] + np.random.default_rng(0).normal(0, 0.4, len(RUNS)))
LAYOUTS = {
    "overlapping": RUNS,
    "daily": WEATHER.assign(issued=WEATHER["time"].dt.normalize()),
    "no issue times": WEATHER,
}


def get_issue_times(weather):
    return weather.get("issued", weather["time"].dt.normalize())


def scale_rows(weather, rows, factor, columns=WIND):
    return weather.assign(**{name: weather[name].mask(rows, factor * weather[name]) for name in columns})


def find_excluded(weather, column="wind_speed", ranges_only=False):
    ranges, statistics = fit_nwp_statistics(weather, TRAINING_END)
    return screen_nwp(weather, ranges, {} if ranges_only else statistics)[0][column].isna()


@pytest.mark.parametrize(
    ("first", "days"), [("2024-04-08", 0), ("2024-04-04", 4), ("2024-04-03", 30), ("2024-03-10", 2)]
)
@pytest.mark.parametrize(
    ("layout", "factor"),
    [
        ("overlapping", 10),
        ("overlapping", 1 / 3.6),
        ("overlapping", 3.6),
        ("overlapping", 2.237),
        ("overlapping", 1.944),
        ("daily", 3.6),
        ("no issue times", 3.6),
    ],
)
def test_exactly_the_scaled_runs_are_excluded(layout, factor, first, days):
    weather = LAYOUTS[layout]
    faulty = get_issue_times(weather).between(first, pd.Timestamp(first) + pd.Timedelta(days=days))
    assert find_excluded(scale_rows(weather, faulty, factor)).equals(faulty)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("column", WIND)
def test_ranges_of_an_old_model_suffice(layout, column):
    faulty = get_issue_times(LAYOUTS[layout]) == NEWEST
    assert find_excluded(scale_rows(LAYOUTS[layout], faulty, 3.6, [column]), "gust", ranges_only=True).equals(faulty)


@pytest.mark.parametrize("every", ["12h", "24h"])
@pytest.mark.parametrize("speeds", [(2, 2, 2), (2, 3, 9), (5, 5, 5)])
@pytest.mark.parametrize("factor", [3.6, 1.944])
def test_scaled_run_is_excluded_at_calm_farms(speeds, factor, every):
    calm = WEATHER["farm"].map(dict(zip("abc", speeds, strict=True))) + 0.3 * np.sin(WEATHER["time"].dt.hour)
    weather = WEATHER.assign(wind_speed=WEATHER["wind_speed"].mask(WEATHER["time"] >= NEWEST, calm))
    runs = split_into_runs(weather.drop(columns="gust"), every).query("issued <= @NEWEST")
    faulty = runs["issued"] == NEWEST
    assert find_excluded(scale_rows(runs, faulty, factor, ["wind_speed"])).equals(faulty)


def test_scaled_run_of_one_farm_is_excluded_for_that_farm():
    faulty = (RUNS["issued"] == NEWEST) & (RUNS["farm"] == "b")
    assert find_excluded(scale_rows(RUNS, faulty, 3.6)).equals(faulty)


def test_farms_may_have_different_issue_times():
    faulty = RUNS["issued"] == NEWEST
    runs = RUNS.assign(issued=RUNS["issued"] + pd.to_timedelta(RUNS["farm"].map({"a": 0, "b": 5, "c": 9}), "min"))
    assert find_excluded(scale_rows(runs, faulty, 3.6)).equals(faulty)


def test_fault_may_start_within_a_day_without_issue_times():
    faulty = WEATHER["time"] >= "2024-04-08 07:00"
    assert find_excluded(scale_rows(WEATHER, faulty, 3.6)).equals(faulty)


def test_training_unit_need_not_be_metres_per_second():
    valid = RUNS["issued"] != NEWEST
    assert find_excluded(scale_rows(RUNS, valid, 3.6)).equals(~valid)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("farms", ["a", "abc"])
@pytest.mark.parametrize("hours", [12, 96])
@pytest.mark.parametrize("newest_only", [True, False])
def test_storm_is_kept(layout, farms, hours, newest_only):
    weather = LAYOUTS[layout]
    storm = weather["time"].between(NEWEST, NEWEST + pd.Timedelta(hours=hours), "left")
    storm &= weather["farm"].isin(list(farms)) & ((get_issue_times(weather) == NEWEST) | (not newest_only))
    factor = (26 + 1.5 * np.sin(weather["time"].dt.hour / 4)) / weather["wind_speed"]
    assert not find_excluded(scale_rows(weather, storm, factor), "gust").any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("factor", [3.6, 1.944, 0])
def test_faulty_further_column_is_excluded_alone(layout, factor):
    faulty = get_issue_times(LAYOUTS[layout]) == NEWEST
    weather = scale_rows(LAYOUTS[layout], faulty, factor, ["gust"])
    assert find_excluded(weather, "gust").equals(faulty)
    assert not find_excluded(weather).any()


@pytest.mark.parametrize(("columns", "factor"), [(["u10", "v10"], 3.6), (["u10"], 0)])
def test_components_of_a_further_wind_are_excluded_together(columns, factor):
    angle = np.radians(RUNS["wind_direction"])
    runs = RUNS.assign(u10=0.5 * RUNS["gust"] * np.sin(angle), v10=0.5 * RUNS["gust"] * np.cos(angle))
    faulty = runs["issued"] == NEWEST
    assert find_excluded(scale_rows(runs, faulty, factor, columns), "v10").equals(faulty)


def test_faulty_training_runs_do_not_widen_the_ranges():
    faulty = RUNS["issued"] == "2024-03-10"
    ranges, _ = fit_nwp_statistics(scale_rows(RUNS, faulty, 3.6), TRAINING_END)
    assert ranges["wind_speed"][1] == RUNS["wind_speed"][~faulty & (RUNS["time"] <= TRAINING_END)].max()


@pytest.mark.parametrize(("issued", "expected"), [("2024-04-08", [LATEST_RUN_EXCLUDED]), ("2024-04-06", [])])
def test_diagnostics_state_whether_the_latest_run_is_faulty(issued, expected):
    runs = RUNS[RUNS["issued"] <= NEWEST]
    _, diagnostics = screen_nwp(
        scale_rows(runs, runs["issued"] == issued, 3.6), *fit_nwp_statistics(runs, TRAINING_END)
    )
    assert [diagnostic.code for diagnostic in diagnostics] == [EXCLUDED_RUNS, *expected]


@settings(max_examples=15, deadline=None)
@given(st.lists(st.sampled_from([1, 0.4, 1.5, 1.944, 3.6]), min_size=8, max_size=8), st.integers(0, 7))
def test_verdict_depends_on_neither_later_runs_nor_row_order(factors, last):
    issue_times = pd.date_range("2024-04-04", periods=8, freq="12h")
    runs = scale_rows(RUNS, RUNS["issued"].isin(issue_times), RUNS["issued"].map(pd.Series(factors, issue_times)))
    earlier = runs[runs["issued"] <= issue_times[last]]
    assert find_excluded(earlier.sample(frac=1, random_state=0)).sort_index().equals(find_excluded(runs)[earlier.index])


@pytest.mark.parametrize(
    ("column", "training_range", "value", "expected"),
    [
        ("pressure", (99_000, 103_000), 1013, 101_300),
        ("pressure", (990, 1030), 101_300, 1013),
        ("msl", (99, 103), 1013, 101.3),
        ("temperature", (270, 290), 10, 283.15),
        ("t2m", (-3, 17), 283.15, 10),
        ("temperature", (30, 70), 50, 50),
        ("radiation", (200, 330), 10, 10),
    ],
)
def test_unambiguous_units_are_converted_to_those_of_training(column, training_range, value, expected):
    weather = WEATHER.head(5).assign(**{column: float(value)})
    screened, diagnostics = screen_nwp(weather, {column: training_range}, {})
    np.testing.assert_allclose(screened[column], expected)
    assert not diagnostics
    assert (weather[column] == value).all()


@pytest.fixture(scope="module")
def model():
    history = select_rows_before(HISTORY, "2024-03-31")
    return windlib.fit(history, RUNS, horizon="24h", capacity=CAPACITY, model="power-curve")


def test_faulty_run_is_replaced_by_the_previous_one_in_backtest_and_live(model):
    faulty = RUNS["issued"] == NEWEST
    weather = scale_rows(RUNS, faulty, 1.944)
    expected = model.forecast(HISTORY, RUNS[~faulty], at=NEWEST).query("farm == 'a'")["forecast"]
    live = model.forecast(HISTORY, weather, at=NEWEST).query("farm == 'a'")["forecast"]
    options = {"test_from": "2024-03-31", "horizon": "24h", "capacity": CAPACITY, "models": "power-curve"}
    tested = windlib.backtest(HISTORY, weather, target="a", **options).forecasts
    np.testing.assert_allclose(live, expected)
    np.testing.assert_allclose(tested.query("model == 'power-curve' and issued == @NEWEST")["forecast"], expected)


@pytest.mark.parametrize("column", WIND)
def test_lasting_fault_fails_strict(model, column):
    model.forecast(HISTORY, RUNS, at=NEWEST, strict=True)
    with pytest.raises(windlib.InputError):
        model.forecast(HISTORY, scale_rows(RUNS, RUNS["issued"] > "2024-04-02", 3.6, [column]), at=NEWEST, strict=True)


def test_windy_days_after_a_calm_training_period_are_kept():
    weather = make_farm_tables(days=25)[1].drop(columns="gust")
    is_windy = weather["time"] >= "2024-03-22"
    weather["wind_speed"] = (weather["wind_speed"] + 4).where(is_windy, 1.5 + weather["wind_speed"] / 2)
    screened, diagnostics = screen_nwp(weather, *fit_nwp_statistics(weather, pd.Timestamp("2024-03-21 23:00")))
    assert (screened["wind_speed"].isna().sum(), diagnostics) == (0, [])


@pytest.mark.parametrize("factor", [0, 50])
def test_flagged_latest_run_fails_strict(model, factor):
    weather = scale_rows(RUNS, RUNS["issued"] == NEWEST, factor, ["wind_speed"])
    assert LATEST_RUN_EXCLUDED in forecast_with_codes(model, HISTORY, weather, at=NEWEST)[1]


def test_file_that_is_converted_twice_throughout_is_excluded():
    screened, _ = screen_nwp(scale_rows(RUNS, RUNS["time"].notna(), 1 / 3.6), *fit_nwp_statistics(RUNS, TRAINING_END))
    assert screened["wind_speed"][RUNS["time"] > TRAINING_END].isna().all()


def test_short_calm_training_period_is_raised_towards_a_typical_climate():
    calm = scale_rows(WEATHER, WEATHER["time"].notna(), 0.5)
    short, long = (fit_nwp_statistics(calm, end)[1]["wind_speed"][0] for end in (pd.Timestamp("2024-03-06"), NEWEST))
    assert long == pytest.approx(4, rel=0.1)
    assert 6.5 < short < 8


@pytest.mark.skipif(not datasets.is_available("enda"), reason="needs `make data`")
@pytest.mark.parametrize("last_training_day", ["2020-09-01", "2021-01-01"])
def test_weeks_of_strong_wind_are_no_other_unit(last_training_day):
    weather = datasets.load_enda()[1]
    reference = fit_nwp_statistics(weather, pd.Timestamp(last_training_day, tz="Europe/Paris"))
    assert screen_nwp(weather, *reference)[0]["u"].isna().sum() == 0
