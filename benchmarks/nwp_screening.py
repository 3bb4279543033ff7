"""False alarms of the NWP screening on real forecasts, and its detection rate for faults injected into them.

    python benchmarks/nwp_screening.py [--trials N]

Needs `make data`. The method is in docs/benchmarks.md.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from windlib.data import datasets
from windlib.data.nwp import get_primary_speed
from windlib.forecast.nwp_screening import fit_nwp_statistics, screen_nwp

DAY = pd.Timedelta("1D")
TRAINING_PERIOD = 30 * DAY
FALSE_ALARM_TRAINING_DAYS = ((0, 30), (150, 180), (0, 240))
"""The first and last day of each training period. A calm one makes a windy season look like another unit."""
FACTORS = {"km/h": 3.6, "mph": 2.237, "knots": 1.944}


def load_50hertz() -> Iterator[tuple[str, pd.DataFrame]]:
    """Each model's daily runs, which do not overlap. Then three models as successive runs for the same day."""
    weather = datasets.load_50hertz()[1].query("time.dt.minute == 0")
    for _, region in weather.groupby("farm", sort=False):
        table = region[["time", "wind_speed"]].assign(farm=region["point"].astype(str))
        table["issued"] = table["time"].dt.normalize() - DAY
        models = [rows for _, rows in table.groupby(region["model"], sort=False)]
        yield from (("50Hertz, daily runs", model) for model in models)
        # Four models as successive runs differ more than one model's runs do.
        runs = [model.assign(issued=model["issued"] + number * DAY / 4) for number, model in enumerate(models)]
        yield "50Hertz, overlapping runs", pd.concat(runs, ignore_index=True)


def load_cases() -> Iterator[tuple[str, pd.DataFrame]]:
    yield from load_50hertz()
    yield "GEFCom2014", datasets.load_gefcom2014()[1]
    yield "enda", datasets.load_enda()[1]


def get_runs(weather: pd.DataFrame) -> pd.Series:
    """Each row's issue time, or else its day."""
    return weather["issued"] if "issued" in weather else weather["time"].dt.normalize()


def scale_columns(
    weather: pd.DataFrame, rows: pd.Series, columns: list[str], factor: float | pd.Series
) -> pd.DataFrame:
    return weather.assign(**{name: weather[name].mask(rows, weather[name] * factor) for name in columns})


def measure_case(weather: pd.DataFrame, trial_count: int) -> Iterator[tuple[str, float]]:
    """For each run or trial, the measure and the share of its values that were excluded."""
    weather = weather[get_primary_speed(weather).notna()].reset_index(drop=True)
    reference = fit_nwp_statistics(weather, weather["time"].min() + TRAINING_PERIOD)
    main = ["u", "v"] if "u" in weather else ["wind_speed"]
    further = list(weather.columns.intersection(["u10", "v10"]))
    runs = get_runs(weather)
    for first_day, last_day in FALSE_ALARM_TRAINING_DAYS:
        training = weather[weather["time"] >= weather["time"].min() + first_day * DAY]
        statistics = fit_nwp_statistics(training, weather["time"].min() + last_day * DAY)
        excluded = screen_nwp(weather, *statistics)[0][main + further].isna().any(axis=1)
        yield from (("false alarms", share) for share in excluded.groupby(runs).mean())

    rng = np.random.default_rng(0)
    for start in rng.choice(runs[runs > runs.min() + TRAINING_PERIOD].unique(), trial_count):
        recent = weather[runs.between(start - 7 * DAY, start + 6 * DAY)]
        recent_runs = get_runs(recent)
        newest, week = recent_runs == start, recent_runs >= start

        def get_excluded(table: pd.DataFrame, rows: pd.Series, column: str = main[0]) -> float:
            return screen_nwp(table, *reference)[0][column].isna()[rows].mean()

        for unit, factor in FACTORS.items():
            table = scale_columns(recent, newest, main + further, factor)
            yield f"one run in {unit}", get_excluded(table, newest)
            yield "valid runs after a fault", get_excluded(table, week & ~newest)
            yield f"a week in {unit}", get_excluded(scale_columns(recent, week, main + further, factor), week)
        alone = recent[newest]
        for name, factor in ("valid", 1), ("km/h", 3.6):
            table = scale_columns(alone, newest[newest], main + further, factor)
            yield f"a file of one run, {name}", get_excluded(table, newest[newest])
        if further:
            yield "further column in km/h", get_excluded(scale_columns(recent, newest, further, 3.6), newest, "u10")
        # A storm raises the run's mean to 26 m/s at once, or its middle to 26 m/s gradually.
        speed = get_primary_speed(recent).clip(lower=0.1)
        rise = (26 - speed[newest].mean()) / speed
        window = np.sin(np.pi * (recent["time"] - recent["time"][newest].min()) / DAY) ** 2
        for name, factor in ("sudden storm", 1 + rise), ("gradual storm", 1 + window * rise):
            yield name, get_excluded(scale_columns(recent, newest, main + further, factor), newest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20, help="for each data set, model or region")
    arguments = parser.parse_args()
    records = []
    for name, weather in load_cases():
        first_farm = weather[weather["farm"] == weather["farm"].iloc[0]]
        for farms, table in ("all farms", weather), ("one farm", first_farm):
            records += [(name, farms, *result) for result in measure_case(table, arguments.trials)]
    results = pd.DataFrame(records, columns=["data", "farms", "measure", "excluded"]).astype({"excluded": float})
    print("Excluded, in %")
    print((100 * results.pivot_table("excluded", "measure", ["farms", "data"])).round(1).to_string())
    print(results.query("measure == 'false alarms'").groupby(["farms", "data"])["excluded"].agg(["sum", "size"]))


if __name__ == "__main__":
    main()
