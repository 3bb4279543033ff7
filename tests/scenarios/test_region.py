"""What `typical_days` states holds against the table that it was given."""

import numpy as np
import pytest
from synthetic_regions import choose_days, get_codes, make_region

import windlib
from windlib.scenarios.export import pypsa_snapshots

REGION = make_region()


@pytest.mark.parametrize("total", [False, True])
def test_channels_of_one_kind_are_summed_for_net_load_and_stay_apart(total):
    offshore = REGION["wind"].to_numpy()[::-1] / 3
    parts = REGION.assign(
        **{"Wind Onshore": REGION["wind"], "Wind Offshore": offshore, "wind": REGION["wind"] + offshore}
    )
    result = choose_days(parts if total else parts.drop(columns="wind"), 4, extremes=["max:net-load"])
    np.testing.assert_allclose(
        result.scenarios.days.compute_net_load().ravel(), parts["load"] - parts["wind"] - parts["pv"]
    )
    snapshots = pypsa_snapshots(result)
    np.testing.assert_allclose(snapshots["wind"], snapshots["Wind Onshore"] + snapshots["Wind Offshore"])


def test_a_channel_that_may_include_another_is_rejected():
    with pytest.raises(windlib.InputError, match="'load' may or may not include 'load north'"):
        windlib.typical_days(REGION.assign(**{"load north": REGION["load"] / 3}))


def test_the_joint_peak_of_two_zones():
    zones = {"north": REGION["load"].to_numpy(), "south": REGION["load"].to_numpy()[::-1] / 2}
    long = REGION[["time"]].assign(**zones).melt("time", var_name="farm", value_name="load")
    result = choose_days(long, extremes=["max:load"])
    assert result.forced[0] == REGION["time"][np.argmax(zones["north"] + zones["south"])].normalize()


@pytest.mark.parametrize("code", [-31_000, 999_999])
def test_python_checks_its_table_as_the_command_does(code):
    corrupted = REGION.assign(load=REGION["load"].mask(REGION.index == 700, code))
    result = choose_days(corrupted, extremes=["min:load", "max:load"])
    assert result.table()["load"].between(REGION["load"].min(), REGION["load"].max()).all()
    assert get_codes(result)[0] == "flagged-values" and result.filled.strftime("%F").tolist() == ["2023-01-30"]


def test_gaps_that_would_bias_the_energies_are_filled():
    daily = REGION.groupby(REGION["time"].dt.date)["wind"].transform("mean")
    windy = daily > daily.quantile(0.85)
    result = windlib.typical_days(REGION.assign(load=REGION["load"].mask(windy & REGION["time"].dt.hour.between(3, 6))))
    table = result.table()
    error = 100 * (np.average(table["wind"], weights=table["probability"]) / REGION["wind"].mean() - 1)
    assert result.errors["wind energy"] == pytest.approx(error)
    assert abs(error) < 0.5
    assert len(result.assignments()) == 120
    assert get_codes(result)[0] == "gaps-filled" and len(result.filled) == 18


def test_a_channel_that_lacks_much_of_the_period_is_rejected():
    with pytest.raises(windlib.InputError, match="50% of 'pv' is missing"):
        windlib.typical_days(REGION.assign(pv=REGION["pv"].mask(REGION.index < 1440)))


def test_a_change_of_unit_is_rejected():
    corrupted = REGION.assign(load=REGION["load"].mask(REGION["time"] >= "2023-03-01", 1000 * REGION["load"]))
    with pytest.raises(windlib.InputError, match=r"2023-03-01 00:00.*change of unit"):
        windlib.typical_days(corrupted)


def test_a_week_without_wind_is_kept_and_named():
    result = choose_days(REGION.assign(wind=REGION["wind"].mask(REGION.index < 168, 0)))
    assert get_codes(result)[0] == "standstill"
    assert result.filled.empty


def test_pv_that_is_empty_at_night_is_named():
    with pytest.raises(windlib.InputError, match=r"'pv' lacks \d+% of its values"):
        windlib.typical_days(REGION.assign(pv=REGION["pv"].mask(REGION["time"].dt.hour < 6)))


def test_an_extreme_on_a_day_with_a_gap_is_kept():
    day = REGION["time"].dt.strftime("%F") == "2023-02-10"
    table = REGION.assign(
        load=REGION["load"].mask(day, 1.6 * REGION["load"]), pv=REGION["pv"].mask(day & (REGION["time"].dt.hour < 4))
    )
    peak = (table["load"] - table["wind"] - table["pv"]).max()
    excluded, forced = choose_days(table), choose_days(table, extremes=["max:net-load"])
    assert "days-excluded" in get_codes(excluded)
    missed = excluded.scenarios.typical.compute_net_load().max() - peak
    assert excluded.errors["peak"] == pytest.approx(100 * missed / table["load"][~day].max())
    assert forced.scenarios.typical.compute_net_load().max() == pytest.approx(peak)
