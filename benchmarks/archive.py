"""Time and memory of the commands on large synthetic input: archives of weather runs, and a region of many zones.

    python benchmarks/archive.py

The method is in docs/benchmarks.md.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

FARM_COUNT = 10
ZONE_COUNT = 100
RUN_HOURS = 240


def simulate_ar1(rng: np.random.Generator, series_count: int, length: int, coefficient: float) -> np.ndarray:
    """Return AR(1) series that share half of their variance."""
    noise = lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=(series_count + 1, length)))
    return (noise[1:] + noise[0]) / np.sqrt(2)


def write_farms(rng: np.random.Generator) -> None:
    hours = pd.date_range("2021", periods=8760 + RUN_HOURS, freq="h")
    steps = pd.date_range("2021", "2022", freq="10min", inclusive="left")
    speeds = (8 + 2.5 * simulate_ar1(rng, FARM_COUNT, len(hours), 0.95)).clip(0.1)
    actual = [np.interp(np.arange(len(steps)) / 6, np.arange(len(hours)), speed) for speed in speeds]
    power = 20 / (1 + np.exp(6 - (actual + simulate_ar1(rng, FARM_COUNT, len(steps), 0.98)) / 1.5))
    pd.DataFrame(power.T, steps.rename("time")).add_prefix("F").round(3).to_parquet("power.parquet")
    for step in (3, 1):
        run, lead = (grid.ravel() for grid in np.meshgrid(range(0, 8760, 6), range(0, RUN_HOURS, step), indexing="ij"))
        shared = {"issued": hours[run], "time": hours[run + lead], "wind_direction": (run + lead) % 360.0}
        shared |= {f"x{index}": np.sin((run + lead) / (9 + index)).round(1) for index in range(10)}
        tables = [
            pd.DataFrame(shared).assign(farm=f"F{farm}", wind_speed=(speed[run + lead] + lead / 240).round(1))
            for farm, speed in enumerate(speeds)
        ]
        pd.concat(tables).to_parquet(f"runs-{step}h.parquet", index=False)


def write_models(rng: np.random.Generator) -> None:
    """Write a long table of four NWP models at 20 points for each farm, with a 48-hour run of each model a day."""
    runs = pd.read_parquet("runs-1h.parquet", columns=["issued", "time", "farm", "wind_speed", "wind_direction"])
    runs = runs[(runs["issued"].dt.hour == 0) & (runs["time"] - runs["issued"] < pd.Timedelta("48h"))]
    tables = [
        runs.assign(
            issued=runs["issued"] + pd.Timedelta(hours=model),
            model=f"M{model}",
            point=point,
            wind_speed=(runs["wind_speed"] + rng.normal(0, 1, len(runs))).clip(lower=0).round(1),
            temperature=rng.normal(10, 5, len(runs)).round(1),
        )
        for model, point in np.ndindex(4, 20)
    ]
    pd.concat(tables).to_parquet("models.parquet", index=False)


def write_zones(rng: np.random.Generator) -> None:
    hours = pd.date_range("2010", "2020", freq="h", inclusive="left")
    day = np.cos(2 * np.pi * hours.hour.to_numpy() / 24)
    year = np.cos(2 * np.pi * hours.day_of_year.to_numpy() / 365)
    wind, cloud, noise = (simulate_ar1(rng, ZONE_COUNT, len(hours), 0.96) for _ in range(3))
    columns = {
        "wind": 500 / (1 + np.exp(1 - 1.5 * wind - 0.4 * year)),
        "pv": 400 * (-day - 0.1 - 0.3 * year).clip(0) / (1 + np.exp(cloud)),
        "load": 800 - 120 * day + 80 * year + 30 * noise,
    }
    keys = {
        "time": np.tile(hours, ZONE_COUNT),
        "zone": np.repeat([f"Z{zone}" for zone in range(ZONE_COUNT)], len(hours)),
    }
    pd.DataFrame(keys | {name: values.ravel().round(2) for name, values in columns.items()}).to_parquet("zones.parquet")


def write_inputs() -> None:
    write_farms(np.random.default_rng(0))
    write_models(np.random.default_rng(1))
    write_zones(np.random.default_rng(0))


def measure_command(command: str) -> dict[str, object]:
    start = time.perf_counter()
    program = Path(sys.executable).with_name("windlib")
    process = subprocess.Popen([program, *command.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"windlib {command} failed.")
    times = {"seconds": time.perf_counter() - start, "CPU seconds": usage.ru_utime + usage.ru_stime}
    return {"command": command, **times, "GB": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    commands = [
        f"{prefix} power.parquet --weather {name}.parquet {options}"
        for name in ("runs-3h", "runs-1h", "models")
        for prefix, options in (
            ("fit", "--day-ahead 10:00 --out model"),
            ("forecast model", "--at 2021-12-31 --out forecast.csv"),
        )
    ]
    commands += ["scenarios zones.parquet --no-report --out days", "scenarios zones.parquet --out days"]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        # Use a separate process, because the commands would inherit this one's peak memory.
        writer = get_context("spawn").Process(target=write_inputs)
        writer.start()
        writer.join()
        print(pd.DataFrame(map(measure_command, commands)).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
