"""Every command and its Python function, on a small input and on ten times the usual one. The data is synthetic.

The usual inputs are a year of four farms with a weather forecast, hourly, and a year of a region, every 15 minutes.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import measure_call, measure_command

from windlib.data.checks import check
from windlib.data.read import read_table
from windlib.data.write import write_table
from windlib.forecast.compare import compare
from windlib.forecast.fitted import fit
from windlib.forecast.saving import load
from windlib.scenarios.choose import typical_days

SIZES = {"small": (2, 60, 90), "ten times": (20, 730, 3650)}  # farms, their days, and the region's days
END, TEST_FROM = pd.Timestamp("2024-01-01"), "2023-12-02"


def simulate_ar1(rng: np.random.Generator, size: int, coefficient: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=size))


def write_inputs(farm_count: int, days: int, region_days: int) -> None:
    rng, time = np.random.default_rng(0), pd.date_range(end=END + pd.Timedelta("23h"), periods=24 * days + 24, freq="h")
    shared, parts = 8 + 2.5 * simulate_ar1(rng, len(time), 0.95), []
    for farm in range(farm_count):
        speed = (shared + simulate_ar1(rng, len(time), 0.9)).clip(0)
        power = 20 / (1 + np.exp(6 - (speed + simulate_ar1(rng, len(time), 0.8)) / 1.5))
        direction = (240 + 60 * simulate_ar1(rng, len(time), 0.95)) % 360
        columns = {"power": power, "wind_speed": speed, "wind_direction": direction}
        parts.append(pd.DataFrame({"time": time, "farm": f"F{farm}", **columns}))
    table = pd.concat(parts).round(dict.fromkeys(columns, 3))
    write_table(table.loc[table["time"] < END, ["time", "farm", "power"]], "farms.csv")
    write_table(table.drop(columns="power"), "weather.csv")

    time = pd.date_range(end=END - pd.Timedelta("15min"), periods=96 * region_days, freq="15min")
    day, year = 2 * np.pi * np.arange(len(time)) / 96, 2 * np.pi * time.day_of_year.to_numpy() / 365
    wind, cloud, load = (simulate_ar1(rng, len(time), 0.995) for _ in range(3))
    channels = {
        "wind": 50 / (1 + np.exp(1 - 1.3 * wind)),
        "pv": 40 * (-np.cos(day) - 0.3 * np.cos(year)).clip(0) / (1 + np.exp(cloud)),
        "load": 55 - 10 * np.cos(day) + 5 * np.cos(year) + 3 * load,
    }
    write_table(pd.DataFrame({"time": time, **channels}).round(dict.fromkeys(channels, 3)), "region.csv")


def build_cases() -> dict[str, tuple[str, Callable[[], object] | None]]:
    """Map each case to its command line, and to the equivalent Python call on loaded tables, if there is one."""
    history, weather, region = (read_table(f"{name}.csv") for name in ("farms", "weather", "region"))
    files, settings = "farms.csv --weather weather.csv", {"test_from": TEST_FROM, "horizon": "24h"}
    backtest = f"backtest {files} --test-from {TEST_FROM} --horizon 24h --out test"
    cases: dict[str, tuple[str, Callable[[], object] | None]] = {
        "check, with reading": ("check farms.csv --out tidy.csv", lambda: check(read_table("farms.csv"))),
        "scenarios": ("scenarios region.csv --out days", lambda: typical_days(region)),
        "scenarios --no-report": ("scenarios region.csv --no-report --out days", lambda: typical_days(region)),
    }
    for method in ("k-medoids", "rescae"):
        cases[f"scenarios --method {method}"] = (
            f"scenarios region.csv --method {method} --out days",
            lambda method=method: typical_days(region, method=method),
        )
    for paper, file in (("sagru", "farms.csv"), ("rescae", "region.csv")):
        options = f"--paper {paper} --profile quick"
        cases[f"reproduce {options}"] = f"reproduce {file} {options} --out pages", None
    return cases | {
        "backtest": (f"{backtest} --target F0", lambda: compare(history, weather, target="F0", **settings)),
        "backtest --all": (f"{backtest} --all", lambda: compare(history, weather, **settings)),
        "fit": (f"fit {files} --horizon 24h --out model", lambda: fit(history, weather, horizon="24h")),
        "forecast": (f"forecast model {files} --out next.csv", lambda: load("model").forecast(history, weather)),
    }


if __name__ == "__main__":
    times: dict[tuple[str, str], dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["WINDLIB_CACHE"] = f"{directory}/cache"
        for size, shape in SIZES.items():
            write_inputs(*shape)
            for name, (line, call) in build_cases().items():
                times.setdefault((size, "command"), {})[name] = measure_command(line.split())
                times.setdefault((size, "Python"), {})[name] = measure_call(call) if call else np.nan
    print(f"Seconds\n{pd.DataFrame(times).round(2).to_string()}")
