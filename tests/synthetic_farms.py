"""Synthetic farms with a known data-generating process, for the tests of forecasting."""

import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import windlib

CAPACITY = 20


def simulate_ar1(rng, size, coefficient):
    """Return an AR(1) process with unit stationary variance."""
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=size))


def make_farm_tables(days=30, step="1h", farms=("up", "down"), timezone=None, seed=0):
    """Return a history and its NWP. The wind and the NWP error of each farm lag the previous farm's by two steps."""
    rng, hours = np.random.default_rng(seed), pd.Timedelta(step) / pd.Timedelta("1h")
    time = pd.date_range("2024-03-01", periods=round(days * 24 / hours), freq=step, tz=timezone)
    size = len(time) + 2 * len(farms)
    nwp_speed, nwp_error = 8 + 2.5 * simulate_ar1(rng, size, 0.93**hours), simulate_ar1(rng, size, 0.8**hours)
    direction = (240 + 60 * simulate_ar1(rng, size, 0.95**hours)) % 360
    history, weather = [], []
    for index, farm in enumerate(farms):
        rows = np.arange(len(time)) + 2 * (len(farms) - index - 1)
        speed = nwp_speed[rows] + nwp_error[rows] + rng.normal(0, 0.15, len(time))
        history.append(pd.DataFrame({"time": time, "farm": farm, "power": CAPACITY / (1 + np.exp(6 - speed / 1.5))}))
        columns = {
            "wind_speed": nwp_speed[rows].clip(0),
            "wind_direction": direction[rows],
            "gust": 1.4 * nwp_speed[rows],
        }
        weather.append(pd.DataFrame({"time": time, "farm": farm, **columns}))
    return pd.concat(history, ignore_index=True), pd.concat(weather, ignore_index=True)


def split_into_runs(weather, run_interval="12h", overlap_count=4):
    """Return `weather` as NWP runs, of which `overlap_count` cover each time, each with a slightly different speed."""
    latest = weather["time"].dt.floor(run_interval)
    runs = [
        weather.assign(
            issued=latest - age * pd.Timedelta(run_interval), wind_speed=weather["wind_speed"] * (1 + age / 50)
        )
        for age in range(overlap_count)
    ]
    return pd.concat(runs, ignore_index=True)


def select_rows_before(table, time):
    return table[table["time"] < pd.Timestamp(time, tz=table["time"].dt.tz)]


def forecast_with_codes(model, *tables, **options):
    """Return the model's forecast, and the codes of its warnings."""
    with warnings.catch_warnings(record=True, action="always", category=windlib.ForecastWarning) as caught:
        table = model.forecast(*tables, **options)
    return table, {warning.message.diagnostic.code for warning in caught if warning.category is windlib.ForecastWarning}
