"""The public data sets: downloading and verifying their files, and loading them as tidy tables.

docs/data.md gives their origins, licences and limitations.
"""

import os
import warnings
import zipfile
from functools import cache
from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

from windlib.errors import InputError, require_choice
from windlib.runtime.files import USER_CACHE, create_private_directory
lazy from windlib.data.checks import QualityReport, check
lazy from windlib.data.panel import FarmPanel, build_panel
lazy from windlib.data.read import read_table

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, pooch's progress bar requires ipywidgets
    import pooch

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
REGISTRY_FILE = Path(__file__).with_name("registry.txt")
DOWNLOADED_DATASETS = ("gefcom2014", "kaggle-sites", "germany", "chinese-farms", "enda", "europe-2017")
STUDY_DATASETS = ("la-haute-borne", "simbench", *DOWNLOADED_DATASETS)
BENCHMARK_DATASETS = ("50hertz",)
"""These are downloaded too, but only benchmarks use them."""
FARM_DATASETS = ("la-haute-borne", "gefcom2014", "kaggle-sites", "chinese-farms", "enda")
RETRY_COUNT = 2
"""The number of retries of a failed download. pooch waits 1 s before the first, and 2 s before the second."""

TURBINE_MW = 2.05
"""The rated power of each turbine of La Haute Borne."""
GERMAN_MW = {"Wind Onshore": 53_190, "Wind Offshore": 7_560, "Solar": 48_860}
"""The installed capacities by which Germany's capacity factors are multiplied."""
FIFTY_HERTZ_MW = {"onshore": 21_000, "offshore": 2_100}
"""The capacities that the two regions of 50hertz are given."""
FIFTY_HERTZ_RUN_HOURS = {"icon-eu": 6, "icon-d2": 6, "icon-global": 0, "gfs": 0}
"""The NWP models in the order of the files' columns, with the UTC hour of their run on the day before delivery."""
REGION_MW = {"wind": 9_416, "pv": 6_202, "load": 20_000}
"""The capacities and the peak load that each European country is given. They are those of the SimBench region."""
EUROPEAN_UTC_OFFSETS = (
    dict.fromkeys(["GB", "IE", "PT"], 0)
    | dict.fromkeys(
        ["AT", "BE", "CH", "CZ", "DE", "DK", "ES", "FR", "HR", "HU", "IT", "LU", "NL", "NO", "PL", "SE", "SI", "SK"], 1
    )
    | dict.fromkeys(["BG", "EE", "FI", "GR", "LT", "LV", "RO"], 2)
)
"""The standard time of each country of europe-2017, in hours after UTC."""
CHINESE_GROUPS = {
    "mali": {
        "Mali": {"power": 3},
        "Taonan": {"power": 10},
        "Taobei": {"power": 11},
        "Chaganhaote": {"power": 12},
        "Xiangyang": {"power": 13},
    },
    "shuanglong": {
        "Shuanglong": {"power": 3, "wind_speed": 6, "wind_direction": 2},
        "Wangzi": {"power": 7, "wind_speed": 10},
        "Ruifeng": {"power": 11},
        "Dagang": {"power": 12},
    },
}
"""Workbook -> farm -> role -> column index, because the headers are not unique.

The met masts of Mali and Dagang are excluded: their values are frozen or impossible for most of the year.
"""


def load_registry() -> pooch.Pooch:
    """Return the registry of downloads, which are stored in `WINDLIB_DATA` or the user's cache directory."""
    directory = Path(os.environ.get("WINDLIB_DATA") or USER_CACHE / "data")
    downloads = pooch.create(directory.expanduser(), base_url="", retry_if_failed=RETRY_COUNT)
    downloads.load_registry(REGISTRY_FILE)
    return downloads


def list_dataset_files(dataset: str) -> list[Path]:
    """List the files of a data set, whether or not they have been downloaded.

    Parameters
    ----------
    dataset : str
        One of `STUDY_DATASETS` or `BENCHMARK_DATASETS`.

    Returns
    -------
    list of Path
    """
    require_choice("data set", dataset, (*STUDY_DATASETS, *BENCHMARK_DATASETS))
    if dataset not in (*DOWNLOADED_DATASETS, *BENCHMARK_DATASETS):
        return [BUNDLED_DIRECTORY / f"{dataset}.parquet"]
    downloads = load_registry()
    return [downloads.abspath / name for name in downloads.registry if name.startswith(f"{dataset}/")]


def is_available(dataset: str) -> bool:
    """Test whether all files of a data set exist.

    Parameters
    ----------
    dataset : str
        One of `STUDY_DATASETS` or `BENCHMARK_DATASETS`.

    Returns
    -------
    bool
    """
    return all(path.is_file() for path in list_dataset_files(dataset))


def get_verified_path(name: str) -> Path:
    """Return the path of the registry's file `name` after verifying its checksum. It never downloads."""
    downloads = load_registry()
    path = downloads.abspath / name
    if not path.is_file():
        raise InputError(f"{path} is missing. Fetch it with 'make data' or 'windlib data'.")
    if pooch.file_hash(str(path)) != downloads.registry[name]:
        raise InputError(f"{path} does not have its published checksum. Fetch it again with 'windlib data'.")
    return path


def _download_file(url: str, temporary_file: str, downloads: pooch.Pooch) -> None:
    """Download into a new file, whose mode follows the umask. The one that pooch has created has mode 0600."""
    Path(temporary_file).unlink()
    Path(temporary_file).touch()
    pooch.HTTPDownloader(progressbar=True)(url, temporary_file, downloads)


def download_datasets() -> Path:
    """Download every missing or corrupt file, and return the directory. A failure does not stop the other files."""
    downloads = load_registry()
    if downloads.abspath.is_relative_to(USER_CACHE.resolve()):
        create_private_directory(USER_CACHE)  # it also holds the result cache, which must not be group-writable
    failures = []
    for name in downloads.registry:
        try:
            downloads.fetch(name, downloader=_download_file)
        except (OSError, ValueError) as error:
            reason = "its checksum is wrong" if "hash of downloaded file" in str(error) else str(error)
            failures.append(f"Could not fetch {name}: {reason}")
    if failures:
        raise InputError("\n".join(failures))
    return downloads.abspath


def la_haute_borne() -> pd.DataFrame:
    """Load the SCADA data of four turbines, every 10 minutes in 2014 and 2015, including its faults.

    Returns
    -------
    DataFrame
        A tidy farm history with one `farm` for each turbine, and `power` in MW.
    """
    return read_table(list_dataset_files("la-haute-borne"), "history")


def simbench() -> pd.DataFrame:
    """Load a region built from SimBench's profiles, every 15 minutes in 2016.

    Returns
    -------
    DataFrame
        `time`, and `wind`, `pv` and `load` in MW.
    """
    return read_table(list_dataset_files("simbench"), "region")


def load_gefcom2014() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the per-unit power and the NWP wind components of ten farms, hourly in 2012 and 2013."""

    def read_zones(kind: str, december_files: list[str], **columns: str) -> pd.DataFrame:
        names = [*(f"Task15_W_Zone{zone}" for zone in range(1, 11)), *december_files]
        paths = [get_verified_path(f"gefcom2014/{name}.csv") for name in names]
        table = read_table(paths, kind, columns={"farm": "ZONEID", **columns}, stamps="end")
        return table.assign(farm="zone " + table["farm"])[["time", "farm", *columns]]

    december_forecasts = [f"TaskExpVars15_W_Zone{zone}" for zone in range(1, 11)]
    return (
        read_zones("history", ["solution15_W"], power="TARGETVAR"),
        read_zones("weather", december_forecasts, u="U100", v="V100", u10="U10", v10="V10"),
    )


def load_kaggle_sites() -> pd.DataFrame:
    """Return the history of two anonymous sites, hourly in 2017 to 2021. Power is the daily mean, per unit."""
    columns = {
        "wind_speed": "windspeed_100m",
        "wind_direction": "winddirection_100m",
        "temperature": "temperature_2m",
        "humidity": "relativehumidity_2m",
    }
    tables = []
    for site in (1, 4):
        table = read_table(get_verified_path(f"kaggle-sites/Location{site}.csv"), "history", columns=columns)
        table.insert(1, "farm", f"site {site}")
        # The hourly values are interpolated, so the last ones of a day would leak the next day's power.
        table["power"] = table["power"].groupby(table["time"].dt.date).transform("mean")
        table["temperature"] = (table["temperature"] - 32) / 1.8
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def load_germany(year: int) -> pd.DataFrame:
    """Return the national wind, PV and load in MW, every 15 minutes of the `year` 2019 or 2021, in UTC+1."""
    require_choice("year of Germany", year, (2019, 2021))
    supply_path, load_path = (get_verified_path(f"germany/{year}_{name}_df.csv") for name in ("availability", "demand"))
    factors = read_table(supply_path, "region", columns={name: name for name in GERMAN_MW})
    output = factors[list(GERMAN_MW)] * pd.Series(GERMAN_MW)
    supply = factors[["time"]].assign(wind=output["Wind Onshore"] + output["Wind Offshore"], pv=output["Solar"])
    return supply.merge(read_table(load_path, "region", columns={"load": "demand_EOM"}), on="time")


def load_european_country(country: str) -> pd.DataFrame:
    """Return the onshore wind, PV and load of a `country`, such as "ES", hourly in 2017 and scaled to `REGION_MW`."""
    require_choice("country", country, EUROPEAN_UTC_OFFSETS)
    source = pd.read_csv(get_verified_path(f"europe-2017/{country}.csv"), index_col=0)
    load = source["ELECTRICITY"] / source["ELECTRICITY"].max()
    table = pd.DataFrame({"wind": source["WIND_ONSHORE"], "pv": source["PV"], "load": load}) * pd.Series(REGION_MW)
    time = pd.to_datetime(table.index).tz_localize(None) + pd.Timedelta(hours=EUROPEAN_UTC_OFFSETS[country])
    return table.set_index(time.rename("time")).reset_index()


def load_chinese_farms() -> pd.DataFrame:
    """Return the history of two groups of neighbouring farms, every 15 minutes of a leap year, including its faults."""
    time = pd.date_range("2012", "2013", freq="15min", inclusive="left")  # the files have the year 3912
    tables = []
    for group, farms in CHINESE_GROUPS.items():
        sheet = pd.read_excel(get_verified_path(f"chinese-farms/{group}.xlsx"), engine="calamine")
        for farm, columns in farms.items():
            values = {role: sheet.iloc[:, index].astype(float) for role, index in columns.items()}
            tables.append(pd.DataFrame({"time": time, "farm": farm} | values))
    return pd.concat(tables, ignore_index=True)


def load_enda() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the history in MW, the NWP and the availability plan of four French farms, every 10 minutes in 2020."""
    with zipfile.ZipFile(get_verified_path("enda/example_d.zip")) as archive:
        power, wind, stations, events = (
            pd.read_csv(archive.open(f"{name}.csv")).rename(columns={"station": "farm"})
            for name in ("wind/production_wind", "wind/weather_forecast_wind", "wind/stations_wind", "events")
        )

    def parse_times(timestamps: pd.Series) -> pd.Series:
        return pd.to_datetime(timestamps, utc=True, format="ISO8601").dt.tz_convert("Europe/Paris")

    history = power[["farm"]].assign(time=parse_times(power["time"]), power=power["power_kw"] / 1000)
    components = {"u": wind["east_west_wind_speed"], "v": wind["north_south_wind_speed"]}
    weather = wind[["farm"]].assign(time=parse_times(wind["time"]), **components)
    commissioning_time = pd.to_datetime(stations["date_start"]).dt.tz_localize("Europe/Paris")
    events = events[events["farm"].isin(stations["farm"])]
    availability = 100 - events["impact_production_pct_kw"]
    changes = [
        stations[["farm"]].assign(time=commissioning_time, capacity=stations["installed_capacity_kw"] / 1000),
        events[["farm"]].assign(time=parse_times(events["time_start"]), availability=availability),
        events[["farm"]].assign(time=parse_times(events["time_end"]), availability=100),
    ]
    return history, weather, pd.concat(changes, ignore_index=True)


def load_50hertz() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the history, the NWP and the vendor's hindcast of two regions in MW, every 15 minutes from April 2026.

    The NWP is a long table of four models (`model`) at six grid points (`point`). The hindcast is issued at 13:30.
    """
    with zipfile.ZipFile(get_verified_path("50hertz/wind-pair-clean-seed.zip")) as archive:
        actuals, totals, *regions = (
            pd.read_parquet(archive.open(f"{name}.parquet")).tz_convert("Europe/Berlin").rename_axis("time")
            for name in ("actuals", "totals", *(f"weather/{farm}" for farm in FIFTY_HERTZ_MW))
        )
    tables = []
    for farm, region in zip(FIFTY_HERTZ_MW, regions, strict=True):
        keys = [region.index, [farm], range(1, 7), list(FIFTY_HERTZ_RUN_HOURS)]
        table = pd.MultiIndex.from_product(keys, names=["time", "farm", "point", "model"]).to_frame(index=False)
        speed, sine, cosine, temperature = region.to_numpy().reshape(-1, 4).T
        run_day = table["time"].dt.tz_localize(None).dt.normalize() - pd.Timedelta("1D")
        run_time = run_day + pd.to_timedelta(table["model"].map(FIFTY_HERTZ_RUN_HOURS), "h")
        table["issued"] = run_time.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
        direction = np.degrees(np.arctan2(sine, cosine)) % 360
        tables.append(table.assign(wind_speed=speed, wind_direction=direction, temperature=temperature))
    weather = pd.concat(tables).dropna(subset="wind_speed").reset_index(drop=True)

    power = actuals.loc[weather["time"].min() :, list(FIFTY_HERTZ_MW)]
    history = power.reset_index().melt("time", var_name="farm", value_name="power")
    hindcast = totals.rename(columns=lambda name: name.removesuffix("_point_mw")).reset_index()
    hindcast["issued"] = pd.to_datetime(hindcast["issue_time_utc"]).dt.tz_convert("Europe/Berlin")
    return history, weather, hindcast.melt(["time", "issued"], list(FIFTY_HERTZ_MW), "farm", "forecast")


def _check_separately(table: pd.DataFrame, capacity: float | None = None) -> QualityReport:
    """Check power and weather independently, for data whose wind speed is no evidence about its power."""
    power = check(table[["time", "farm", "power"]], capacity)
    weather = check(table.drop(columns="power"), kind="measurements")
    return QualityReport(table, pd.concat([power.flags, weather.flags], axis=1))


@cache
def _load_checked_panel(dataset: str) -> tuple[FarmPanel, int]:
    require_choice("data set of farms", dataset, FARM_DATASETS)
    if dataset == "gefcom2014":
        history, weather = (check(table, capacity=1) for table in load_gefcom2014())
        return build_panel(history.clean, weather.clean, capacity=1), history.left_out + weather.left_out
    if dataset == "enda":
        history, weather = (check(table) for table in load_enda()[:2])
        return build_panel(history.clean, weather.clean, step="1h"), history.left_out + weather.left_out
    if dataset == "kaggle-sites":
        report = _check_separately(load_kaggle_sites(), capacity=1)  # power is a daily mean, and wind speed is hourly
        return build_panel(report.clean, capacity=1), report.left_out
    if dataset == "chinese-farms":
        report = _check_separately(load_chinese_farms())  # the met masts have faults that the farms do not share
        return build_panel(report.clean, step="1h"), report.left_out
    report = check(la_haute_borne(), capacity=TURBINE_MW)
    return build_panel(report.clean, capacity=TURBINE_MW, step="1h"), report.left_out


def hourly_farms(source: str) -> FarmPanel:
    """Load a data set of farms as the studies use it: hourly, with the flagged values set to NaN.

    Parameters
    ----------
    source : {"la-haute-borne", "gefcom2014", "kaggle-sites", "chinese-farms", "enda"}
        All but the first must have been downloaded with ``windlib data``.

    Returns
    -------
    FarmPanel
        With per-unit power. It is cached, so do not modify its arrays.
    """
    return _load_checked_panel(source)[0]


def count_excluded_values(source: str) -> int:
    """Count the values that `hourly_farms` excludes, at the data set's native resolution.

    Parameters
    ----------
    source : str
        As for `hourly_farms`.

    Returns
    -------
    int
    """
    return _load_checked_panel(source)[1]
