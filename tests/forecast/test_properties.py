"""Invariants of `fit`, `forecast` and `backtest`: representation, causality, and live forecasts against backtests."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from synthetic_farms import CAPACITY, make_farm_tables, split_into_runs

import windlib

VALUES = ["forecast", "q10", "q50", "q90"]
DAY = pd.Timedelta("1D")
DST_CHANGES = [
    ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/Santiago", "2024-09-08"),  # midnight is skipped
    ("America/Havana", "2024-11-03"),  # midnight is repeated
    ("Asia/Kolkata", "2024-06-01"),
]


def make_tables(timezone, date, seed=0):
    """Return 16 days of history in `timezone` and NWP runs in UTC. `date` is the 14th day."""
    history, weather = make_farm_tables(days=16, timezone="UTC", seed=seed)
    shift = pd.Timestamp(pd.Timestamp(date) - 13 * DAY, tz=timezone) - history["time"].min()
    history = history.assign(time=(history["time"] + shift).dt.tz_convert(timezone))
    return history, split_into_runs(weather.assign(time=weather["time"] + shift), "12h", 6)


def get_local_time(history, date, offset):
    return (pd.Timestamp(date) + offset).tz_localize(history["time"].dt.tz, ambiguous=True, nonexistent="shift_forward")


HISTORY, RUNS = make_tables(*DST_CHANGES[0])
TRAINING = HISTORY[HISTORY["time"] < "2024-03-28 10:00"]
OPTIONS = {"day_ahead": "10:00", "capacity": CAPACITY}


def run_backtest(history, runs, **options):
    result = windlib.backtest(history, runs, **{"test_from": "2024-03-29", "models": "power-curve"} | options)
    return result.forecasts


@pytest.fixture(scope="module")
def default_model():
    return windlib.fit(TRAINING, RUNS, **OPTIONS)


@pytest.fixture(scope="module")
def expected_forecast(default_model):
    return default_model.forecast(HISTORY, RUNS, at="2024-03-30")


@pytest.fixture(scope="module")
def expected_backtest():
    return run_backtest(HISTORY, RUNS, target="down", **OPTIONS)


@st.composite
def draw_representation(draw, table, timezones):
    """Draw the same data in another time zone, unit, letter case and order, and whether it is written to a file."""
    timezone = draw(st.sampled_from(timezones))
    table = table.assign(**{name: table[name].dt.tz_convert(timezone) for name in ("time", "issued") if name in table})
    table = table.assign(farm=table["farm"].map(draw(st.sampled_from([str.lower, str.upper, str.title]))))
    column, units = ("power", {"MW": 1, "kW": 1000}) if "power" in table else ("wind_speed", {"m/s": 1, "km/h": 3.6})
    unit = draw(st.sampled_from(list(units)))
    table = table.assign(**{column: table[column] * units[unit]})
    change_case = draw(st.sampled_from([str.lower, str.upper, str.title]))
    table = table.rename(columns=lambda name: change_case(name) + f" ({unit})" * (name == column))
    table = table.sample(frac=1, random_state=draw(st.integers(0, 9)))
    return table[draw(st.permutations(list(table)))], draw(st.booleans())


def to_source(representation, path):
    table, is_file = representation
    if is_file:
        table.to_csv(path, index=False)
    return path if is_file else table


ANY_TIMEZONE = ["Europe/Berlin", "UTC", "+08:00", "America/New_York"]


@settings(max_examples=8)
@given(draw_representation(HISTORY, ANY_TIMEZONE), draw_representation(RUNS, ANY_TIMEZONE))
def test_forecast_is_independent_of_representation(default_model, expected_forecast, history, runs):
    with tempfile.TemporaryDirectory() as directory:
        sources = to_source(history, Path(directory, "history.csv")), to_source(runs, Path(directory, "runs.csv"))
        actual = default_model.forecast(*sources, at="2024-03-30")
    pd.testing.assert_frame_equal(actual, expected_forecast, atol=1e-4, check_dtype=False)
    assert str(actual["time"].dt.tz) == "Europe/Berlin"


@settings(max_examples=8)
@given(draw_representation(HISTORY, ANY_TIMEZONE), draw_representation(RUNS, ANY_TIMEZONE))
def test_backtest_is_independent_of_representation(expected_backtest, history, runs):
    with tempfile.TemporaryDirectory() as directory:
        sources = to_source(history, Path(directory, "history.csv")), to_source(runs, Path(directory, "runs.csv"))
        actual = run_backtest(*sources, target="Down", timezone="Europe/Berlin", **OPTIONS)
    pd.testing.assert_frame_equal(actual, expected_backtest, atol=1e-6, check_dtype=False)


def modify_future_inputs(history, runs, issue_time, alteration):
    """Change only the power and the runs that arrive after `issue_time`."""
    is_future = history["time"] >= issue_time
    is_next = history["time"] == issue_time
    power = {
        "growth": history["power"].mask(is_future, 1.8 * history["power"]),
        "spike": history["power"].mask(is_next, 5000),
        "new maximum": history["power"].mask(is_next, 1.3 * history["power"].max()),
        "outage": history["power"].mask(is_future, 0),
        "frozen": history["power"].mask(is_future).groupby(history["farm"]).ffill(),
        "gap": history["power"].mask(is_future & (history["time"] < issue_time + DAY / 2)),
    }[alteration]
    factor = {"growth": 1.3, "spike": 3.6, "outage": 0}.get(alteration, 1)
    is_next_run = runs["issued"] == runs.loc[runs["issued"] > issue_time, "issued"].min()
    return history.assign(power=power), runs.assign(
        wind_speed=runs["wind_speed"].mask(is_next_run, factor * runs["wind_speed"])
    )


ALTERATIONS = st.sampled_from(["growth", "spike", "new maximum", "outage", "frozen", "gap"])


@settings(max_examples=10)
@example(hour=20, alteration="growth", capacity=None, last_factor=3)
@given(st.integers(0, 48), ALTERATIONS, st.sampled_from([None, 2 * CAPACITY]), st.sampled_from([1, 1.5, 30]))
def test_backtest_is_independent_of_later_input(hour, alteration, capacity, last_factor):
    issue_time = pd.Timestamp("2024-03-29", tz="Europe/Berlin") + pd.Timedelta(hours=hour)
    is_last = HISTORY["time"] == issue_time - pd.Timedelta("1h")  # which may look like a spike until the next value
    history = HISTORY.assign(power=HISTORY["power"].mask(is_last, last_factor * HISTORY["power"]))
    options = {"target": "down", "horizon": "6h", "every": "1h", "capacity": capacity}
    expected, actual = (
        run_backtest(*tables, **options).query("issued <= @issue_time", local_dict={"issue_time": issue_time})
        for tables in ((history, RUNS), modify_future_inputs(history, RUNS, issue_time, alteration))
    )
    keys = ["model", "issued", "time", *VALUES, "lacked"]
    pd.testing.assert_frame_equal(actual[keys].reset_index(drop=True), expected[keys].reset_index(drop=True))


@settings(max_examples=8)
@given(st.sampled_from(["2024-03-29", "2024-03-30", "2024-03-31"]), ALTERATIONS)
def test_forecast_is_independent_of_later_input(default_model, date, alteration):
    issue_time = pd.Timestamp(f"{date} 10:00", tz="Europe/Berlin")
    actual = default_model.forecast(*modify_future_inputs(HISTORY, RUNS, issue_time, alteration), at=date)
    expected = default_model.forecast(HISTORY[HISTORY["time"] < issue_time], RUNS[RUNS["issued"] <= issue_time])
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@settings(max_examples=12)
@given(
    dst_change=st.sampled_from(DST_CHANGES),
    gate=st.sampled_from(["00:00", "10:00", "23:30"]),
    delay=st.sampled_from(["0h", "90min", "2h"]),
    name=st.sampled_from(["persistence", "power-curve"]),
    growth=st.sampled_from([1, 1.6]),
    days_before=st.integers(0, 1),
)
@example(dst_change=DST_CHANGES[1], gate="00:00", delay="90min", name="default", growth=1.6, days_before=1)
def test_live_forecast_equals_backtest(dst_change, gate, delay, name, growth, days_before):
    history, runs = make_tables(*dst_change)
    date, time_of_day = pd.Timestamp(dst_change[1]), pd.Timedelta(f"{gate}:00")
    first_gate, last_gate = (get_local_time(history, date, time_of_day - days * DAY) for days in (4, days_before))
    history = history.assign(power=history["power"].mask(history["time"] > first_gate, growth * history["power"]))
    options = {"day_ahead": gate, "meter_delay": delay, "weather_delay": delay, "target": "down"}

    def get_arrived_tables(issue_time):
        cutoff = issue_time - pd.Timedelta(delay)
        return history[history["time"] + pd.Timedelta("1h") <= cutoff], runs[runs["issued"] <= cutoff]

    model = windlib.fit(*get_arrived_tables(first_gate), model=name, **options)
    live = model.forecast(*get_arrived_tables(last_gate))
    rows = run_backtest(history, runs, test_from=date - 3 * DAY, models=name, **options)
    rows = rows[(rows["model"] == name) & (rows["issued"] == last_gate)]

    delivery_date = (date + (1 - days_before) * DAY).date()
    assert live["time"].tolist() == [time for time in history["time"].unique() if time.date() == delivery_date]
    assert live[["issued", "time"]].to_numpy().tolist() == rows[["issued", "time"]].to_numpy().tolist()
    np.testing.assert_allclose(live[VALUES], rows[VALUES], atol=5e-3)
