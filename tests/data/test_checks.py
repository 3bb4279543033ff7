import numpy as np
import pandas as pd
import pytest
from synthetic_farms import make_farm_tables
from synthetic_regions import make_region

from windlib.data import checks, datasets
from windlib.data.checks import ABOVE_CAPACITY, CURTAILED, DROPOUT, FROZEN, IMPOSSIBLE, SPIKE, STOPPED, ZERO_WIND, check
from windlib.data.read import read_table
from windlib.errors import InputError


def make_hourly_table(**columns):
    table = pd.DataFrame(columns, dtype=float)
    return table.assign(time=pd.date_range("2020-01-01", periods=len(table), freq="h"))


def get_flags(table, column, capacity=None):
    return check(table, capacity).flags[column].dropna().to_dict()


def test_each_flag_and_the_clean_table():
    table = make_hourly_table(power=[1, 2.2, -0.5, 0, 0, 0, np.nan, 1], wind_speed=[8, 14, 3, 9, 4, 26, 9, -1])
    report = check(table, 2)
    assert get_flags(table, "power", 2) == {1: ABOVE_CAPACITY, 2: IMPOSSIBLE, 3: CURTAILED}
    assert get_flags(table, "wind_speed") == {7: IMPOSSIBLE}
    assert report.left_out == 4
    np.testing.assert_array_equal(report.clean["power"], [1, np.nan, np.nan, np.nan, 0, 0, np.nan, 1])
    assert table["power"][1] == 2.2


def test_a_frozen_run_is_flagged_once_it_has_lasted():
    assert get_flags(make_hourly_table(power=[1.9, 0.3] + [0.7] * 8 + [0.2]), "power") == {8: FROZEN, 9: FROZEN}


def test_farms_are_checked_separately_in_any_row_order():
    constant, varying = make_hourly_table(power=[1.9] + [0.7] * 7), make_hourly_table(power=np.linspace(1, 3, 8))
    table = pd.concat([constant.assign(farm="a"), varying.assign(farm="b")], ignore_index=True)
    assert get_flags(table.sample(frac=1, random_state=0), "power", {"b": 2.7}) == {7: FROZEN, 15: ABOVE_CAPACITY}
    with pytest.raises(InputError, match="'c'") as error:
        check(table, {"c": 1})
    assert error.value.parameter == "capacity"


@pytest.mark.parametrize("capacity", [None, 2])
@pytest.mark.parametrize(
    "columns",
    [
        {"power": [1.5] + [0] * 40, "wind_speed": [9.1] + [0] * 40},
        {"power": [0.001, -0.02] * 5 + [1.5, -0.02] * 30},
        {"power": [0.4] + [2] * 60},
        {"power": np.repeat([1.8, 0.7, 0.3], 24)},
        {"pv": ([0] * 16 + [0.2, 0.5, 1, 1.5, 1.4, 1, 0.5, 0.1]) * 3},
        {"wind_speed": [3, 4] + [5] * 12},
        {"u": [1.5] * 60, "v": [2.5] * 60, "temperature": [280.5] * 60},
    ],
    ids=["calm", "idle consumption", "rated", "daily means", "night", "integers", "forecast"],
)
def test_valid_data_is_not_flagged(columns, capacity):
    assert check(make_hourly_table(**columns), capacity).left_out == 0


@pytest.mark.parametrize("seed", range(10))
def test_flags_do_not_depend_on_the_future(seed):
    rng = np.random.default_rng(seed)

    def draw_runs(values):
        return np.repeat(rng.choice(values, 300), rng.integers(1, 12, 300))[:300]

    table = make_hourly_table(
        power=draw_runs([-0.3, 0, 0.01, 0.5, 0.9, 1, 2.5]), wind_speed=draw_runs([0, 3, 7.5, 9, 99])
    )
    for capacity in None, 2:
        all_flags = check(table, capacity).flags
        assert all_flags["power"].notna().any()
        for length in rng.integers(1, 300, 5):
            pd.testing.assert_frame_equal(check(table[:length], capacity).flags, all_flags[:length])


def test_summary_counts():
    table = make_hourly_table(load=np.arange(100.0, 140)).drop(index=[5, 6, 7, 30])
    table.loc[[10, 11, 12], "load"] = np.nan, -1, 9999
    summary = check(table).summary()
    assert [(row[0], row[2], row[3].hour, row[4]) for row in summary.to_numpy()] == [
        ("gap", 4, 5, False),
        ("missing value", 1, 10, False),
        (DROPOUT, 1, 11, True),
        (SPIKE, 1, 12, True),
    ]
    assert checks.find_time_gaps(check(table))["stamps"].tolist() == [3, 1]


@pytest.mark.parametrize("step", ["h", "D", "MS"])
def test_dst_transitions_and_short_months_are_not_gaps(step):
    time = pd.date_range("2020-01-01", "2020-12-31", freq=step, tz="Europe/Berlin")
    assert check(pd.DataFrame({"time": time, "load": np.arange(len(time)) + 100.5})).summary().empty


def test_the_studies_exclude_a_known_fault():
    raw = datasets.la_haute_borne()
    assert raw["temperature"].min() < -273
    assert np.nanmin(datasets.hourly_farms("la-haute-borne").measured["temperature"]) > -20
    assert 0 < datasets.count_excluded_values("la-haute-borne") < 0.01 * len(raw)


FARM = make_farm_tables(days=40, farms=("a",))[0].drop(columns="farm").round({"power": 3})
REGION = make_region()


def replace_values(table, column, rows, values):
    table = table.copy()
    table.loc[rows, column] = values
    return table


@pytest.mark.parametrize(
    ("rows", "values"),
    [([0], 9999), ([959], 65535), ([5, 400, 700], [60, 9999, 1e9]), (list(range(100, 400)), 999.9)],
    ids=["first", "last", "of many sizes", "for weeks"],
)
def test_spikes_are_flagged_and_change_no_other_flag(rows, values):
    report = check(replace_values(FARM, "power", rows, values).assign(wind_speed=7 + FARM["power"] / 4))
    assert report.flags["power"].dropna().to_dict() == dict.fromkeys(rows, SPIKE)
    assert report.problems == []


def test_a_negative_error_code_is_detected_in_the_first_row():
    assert list(get_flags(replace_values(FARM, "power", [0], -32000), "power")) == [0]


def test_a_capacity_increase_is_not_a_spike():
    report = check(FARM.assign(power=FARM["power"] * np.where(FARM.index < 800, 1, 5)))
    assert (report.left_out, report.problems) == (0, [])


@pytest.mark.parametrize("factor", [1000, 0.001])
@pytest.mark.parametrize(("first", "last"), [(500, 959), (300, 420), (880, 959)])
@pytest.mark.parametrize(("table", "column"), [(FARM, "power"), (REGION[:960], "load")], ids=["farm", "load"])
def test_a_change_of_unit_is_located_in_time(table, column, first, last, factor):
    rows = range(first, last + 1)
    (problem,) = check(replace_values(table, column, rows, factor * table[column][rows])).problems
    assert problem.finding == "change of unit"
    assert abs(problem.first - table["time"][first]) <= pd.Timedelta("3h")


@pytest.mark.parametrize(
    ("capacity", "message"), [(0.02, "capacity of 0.02, up to"), (15, "capacity of 15, up to"), (20_000, "only 0.10%")]
)
def test_an_implausible_capacity_is_a_problem(capacity, message):
    with pytest.raises(InputError, match=message):
        check(FARM, capacity).raise_problems()


@pytest.mark.parametrize("limit", [300, 287.65])
def test_an_export_limit_is_not_flagged(limit):
    limited = REGION.assign(wind=REGION["wind"].where(REGION.index < 600, REGION["wind"].clip(upper=limit)))
    assert (limited["wind"] == limit).rolling(24).sum().max() == 24
    assert check(limited).left_out == 0


def test_a_round_set_point_is_valid_and_another_constant_is_frozen():
    assert get_flags(replace_values(FARM, "power", range(300, 320), 7.5), "power") == {}
    assert get_flags(replace_values(FARM, "power", range(300, 320), 7.531), "power") == dict.fromkeys(
        range(306, 320), FROZEN
    )


def test_constant_pv_through_the_night_is_frozen_even_near_its_peak():
    frozen = replace_values(REGION, "pv", range(108, 180), 0.97 * REGION["pv"].max())
    assert get_flags(frozen, "pv") == dict.fromkeys(range(108, 180), FROZEN)


@pytest.mark.parametrize("value", [0, 0.03, -5, -32000])
def test_load_dropouts_are_flagged(value):
    assert set(get_flags(replace_values(REGION, "load", [0, 50, 51, 900], value), "load")) == {0, 50, 51, 900}


@pytest.mark.parametrize(
    "load",
    [
        REGION["load"] - 3.2 * REGION["pv"],
        REGION["load"].where(REGION["time"].dt.hour.between(6, 19), 0),
        REGION["load"].where(REGION["time"].dt.day_of_week < 5, 0),
        0 * REGION["load"] + 500.5,
    ],
    ids=["rooftop pv", "off at night", "off at weekends", "flat"],
)
def test_valid_load_is_not_flagged(load):
    report = check(REGION.assign(load=load))
    assert (report.left_out, report.problems) == (0, [])


def test_a_stopped_farm_is_detected_without_a_wind_column():
    report = check(replace_values(FARM, "power", range(200, 400), 0))
    assert report.flags["power"].dropna().to_dict() == dict.fromkeys(range(272, 400), STOPPED)
    assert report.summary().set_index("finding")["count"].to_dict() == {"whole standstill": 200, STOPPED: 128}


def test_a_weather_run_of_zeros_is_flagged_and_the_other_runs_are_not():
    runs = [
        make_hourly_table(u=[speed] * 8, v=[0] * 8).assign(issued=pd.Timestamp(2019, 12, day))
        for day, speed in ((1, 0), (2, 3))
    ]
    assert get_flags(pd.concat(runs, ignore_index=True), "u") == dict.fromkeys(range(8), ZERO_WIND)


@pytest.mark.parametrize(("table", "column"), [(FARM, "power"), *((REGION, name) for name in ("wind", "pv", "load"))])
def test_a_reversed_sign_is_a_problem(table, column):
    (problem,) = check(table.assign(**{column: -table[column]})).problems
    assert (problem.finding, problem.column) == ("reversed sign", column)


def test_idle_consumption_is_not_a_reversed_sign():
    assert check(FARM.assign(power=-FARM["power"] / 500), 20).problems == []


@pytest.mark.parametrize(("max_power", "days", "speed"), [(0.2, 4, np.nan), (0.2, 10, np.nan), (0.02, 4, 2.5)])
def test_a_calm_is_not_a_change_of_unit(max_power, days, speed):
    rows = range(300, 300 + 24 * days)
    fractions = np.random.default_rng(0).random(len(rows))
    calm = replace_values(FARM, "power", rows, max_power * fractions)
    assert check(replace_values(calm, "wind_speed", rows, speed + fractions), 20).problems == []


def test_flags_do_not_depend_on_how_the_frame_was_made(tmp_path):
    weather = make_hourly_table(wind_speed=[3.1, 4.2] + [7.5] * 30, wind_direction=range(32))
    weather.to_csv(tmp_path / "weather.csv", index=False)
    table = read_table(tmp_path / "weather.csv", "weather")
    for source in table, table.merge(table[["time"]]), tmp_path / "weather.csv":
        assert (check(source).left_out, check(source, kind="weather").left_out) == (24, 0)
