import numpy as np
import pandas as pd
import pytest

from windlib.data.panel import build_panel
from windlib.errors import InputError

START = pd.Timestamp("2024-01-01")
HOUR = pd.Timedelta("1h")


def make_history(step="1h", periods=8, timezone=None, farm="a"):
    return pd.DataFrame(
        {"time": pd.date_range("2024-07-01", periods=periods, freq=step, tz=timezone), "farm": farm, "power": 1.0}
    )


def make_weather(speeds, step="1h", start="2024-07-01", timezone=None, **columns):
    time = pd.date_range(start, periods=len(speeds), freq=step, tz=timezone)
    return pd.DataFrame({"time": time, "farm": "a", "wind_speed": speeds, **columns})


def get_series(farms, name="wind_speed", origin=0):
    rows = np.arange(len(farms.time))
    return farms.get_nwp(name, np.full_like(rows, origin), rows)[:, 0]


def test_coarser_weather_is_interpolated_and_its_last_value_covers_its_interval():
    farms = build_panel(make_history("15min", 4), make_weather([4, 8], wind_direction=[350, 10]))
    assert get_series(farms) == pytest.approx([4, 5, 6, 7, 8, 8, 8, 8])
    assert np.sin(np.radians(get_series(farms, "wind_direction")[[0, 2, 4]])) == pytest.approx(
        [-0.1736, 0, 0.1736], abs=1e-4
    )
    assert np.cos(np.radians(get_series(farms, "wind_direction")[2])) == pytest.approx(1)


def test_finer_weather_is_averaged():
    farms = build_panel(make_history(periods=2), make_weather([1, 3, 5, 9], "30min", wind_direction=[350, 30, 80, 100]))
    assert get_series(farms) == pytest.approx([2, 7])
    assert get_series(farms, "wind_direction") == pytest.approx([10, 90])


def test_weather_on_the_half_hour_is_interpolated_to_the_grid():
    farms = build_panel(make_history(periods=3), make_weather([2, 4, 8], start="2024-06-30 23:30"))
    assert get_series(farms) == pytest.approx([3, 6, 8])


def test_a_gap_is_not_filled_but_a_coarsening_run_is_interpolated():
    table = make_weather(np.arange(11.0))
    np.testing.assert_allclose(
        get_series(build_panel(make_history(), table.drop([3, 4])))[:6], [0, 1, 2, np.nan, np.nan, 5]
    )
    np.testing.assert_allclose(get_series(build_panel(make_history(), table.drop([5, 6, 8, 9]))), np.arange(11))


def test_runs_are_interpolated_separately_and_used_only_once_issued():
    early = make_weather([2, 4], issued=pd.Timestamp("2024-06-30 18:00"))
    late = make_weather([10, 20], issued=pd.Timestamp("2024-07-01 00:40"))
    farms = build_panel(make_history("30min", 4), pd.concat([late, early]))
    assert get_series(farms, origin=0) == pytest.approx([2, 3, 4, 4])
    assert get_series(farms, origin=1) == pytest.approx([10, 15, 20, 20])


def test_time_zones_are_converted_and_a_missing_one_is_rejected():
    paris = make_history(periods=2, timezone="Europe/Paris")
    assert get_series(
        build_panel(paris, make_weather([1, 2, 3], start="2024-06-30 21:00", timezone="UTC"))
    ) == pytest.approx([2, 3])
    with pytest.raises(InputError, match="weather forecast's time column have none") as error:
        build_panel(paris, make_weather([1, 2]))
    assert error.value.parameter == "timezone"
    with pytest.raises(InputError, match="farm history have none") as error:
        build_panel(make_history(), make_weather([1, 2], timezone="UTC"))
    assert error.value.parameter == "timezone"


def test_weather_without_farms_applies_to_all_and_unknown_farms_are_rejected():
    both = pd.concat([make_history(periods=2), make_history(periods=2, farm="b")])
    farms = build_panel(both, make_weather([1, 2]).drop(columns="farm"))
    assert farms.get_past_values("wind_speed").tolist() == [[1, 1], [2, 2]]
    with pytest.raises(InputError, match=r" c, .* a, b") as error:
        build_panel(both, make_weather([1, 2], farm="c"))
    assert error.value.parameter == "weather"


def test_duplicate_rows_are_accepted_unless_they_conflict():
    assert get_series(build_panel(make_history(periods=2), pd.concat([make_weather([1, 2])] * 2))) == pytest.approx(
        [1, 2]
    )
    with pytest.raises(InputError, match="'issued': 'HEADER'"):
        build_panel(make_history(), pd.concat([make_weather([1, 2]), make_weather([1, 3])]))


def test_a_mistyped_year_is_rejected_before_the_grid_is_built():
    table = make_history("1min")
    table.loc[7, "time"] = pd.Timestamp("2204-07-01")
    with pytest.raises(InputError, match="mistyped date"):
        build_panel(table)


def test_a_run_is_available_exactly_at_its_issue_time():
    farms = build_panel(make_history(), make_weather([1, 2, 3], issued=pd.Timestamp("2024-07-01 01:00")))
    assert get_series(farms, origin=0)[:3].tolist() == [1, 2, 3]


def test_a_coarser_step_takes_the_time_weighted_mean():
    table = make_history("10min", 6).assign(power=[3.0, 6, 9, 3, 3, 6])
    assert build_panel(table, capacity=1, step="15min").power.ravel() == pytest.approx([4, 8, 3, 5])


@pytest.mark.parametrize("seed", range(5))
def test_a_lookup_equals_a_linear_search_through_the_runs(seed):
    """Runs of any length, with missing values, on a slice of a finer grid."""
    rng = np.random.default_rng(seed)
    runs = {
        (farm, issued): np.where(rng.random(length) < 0.15, np.nan, rng.uniform(1, 9, length))
        for farm in "ab"
        for issued, length in zip(rng.choice(20, 8, replace=False) * 3, rng.integers(2, 12, 8), strict=True)
    }
    parts = [
        pd.DataFrame({"time": START + (issued + 3 * np.arange(len(speeds))) * HOUR, "wind_speed": speeds}).assign(
            farm=farm, issued=START + issued * HOUR
        )
        for (farm, issued), speeds in runs.items()
    ]
    history = pd.concat(pd.DataFrame({"time": [START, START + HOUR], "farm": farm, "power": 1.0}) for farm in "ab")
    farms = build_panel(history, pd.concat(parts).sample(frac=1, random_state=0)).slice_rows(7, 50).select_farms(["b"])

    def search_runs(issue_hour, hour):
        for (farm, issued), speeds in sorted(runs.items(), reverse=True):
            point, remainder = divmod(hour - issued, 3)
            if farm == "b" and issued <= issue_hour and 0 <= point < len(speeds) and not np.isnan(speeds[point]):
                return speeds[point] + remainder / 3 * np.nan_to_num(np.r_[speeds, np.nan][point + 1] - speeds[point])
        return np.nan

    origins, rows = rng.integers(43, size=(2, 400))
    expected = [search_runs(origin + 8, row + 7) for origin, row in zip(origins, rows, strict=True)]
    np.testing.assert_allclose(farms.get_nwp("wind_speed", origins, rows)[:, 0], expected)
