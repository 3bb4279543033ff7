"""The cases of the GR-GAN study. Each farm is a case, with the inputs that are known at the issue time."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from windlib.data import datasets
from windlib.data.datasets import hourly_farms
from windlib.data.panel import FarmPanel
from windlib.data.schema import DAY
from windlib.errors import InputError
from windlib.forecast.base import Task
from windlib.forecast.models.grgan import MAX_MISSING_FRACTION
from windlib.studies.records import Place
from windlib.studies.run import USER_DATASET, Run

FEW_DAY_COUNT = 60
"""Our few-shot setting, in which most sites have at least five unlabelled days for each labelled one."""
SMALL_DAY_COUNT = 200
"""The smallest number of training days in the paper's experiments."""
DAY_COUNTS = (FEW_DAY_COUNT, SMALL_DAY_COUNT, 500, 1000)
"""The numbers of labelled days in the paper's Fig. 4, and ours."""
SIZE_NAMES = {day_count: f"{day_count} days" for day_count in DAY_COUNTS}
"""The value of `Measure.size` for each."""
FEW_SIZE = SIZE_NAMES[FEW_DAY_COUNT]
SMALL_SIZE = SIZE_NAMES[SMALL_DAY_COUNT]
FULL_SIZE = "all days"
MIN_USER_DAY_COUNT = 90
"""60 training days and 30 test days."""
DEVELOPMENT_DAY_COUNT = 165
"""Hyperparameters are scored on this many days, which are the last before the test."""
WEATHER_ROLES = ("wind_speed", "temperature", "humidity")
GEFCOM = "GEFCom2014"
DEVELOPMENT_FARMS = ("La Haute Borne", "site 1", "zone 1", "zone 4")
DETAILED_FARMS = ("La Haute Borne", "site 1")
"""Every network is trained at every size on these, for the paper's Fig. 4."""
EARLIER_TEST_YEARS = {"site 1": (2018, 2019), "site 4": (2018, 2019, 2020)}
"""Further cases of the Kaggle sites: each year that has a whole year before it, and that no tuning has scored."""
NEIGHBOUR_GROUPS = {
    "zones 1, 7, 8 and 9": ("zone 1", "zone 7", "zone 8", "zone 9"),
    "zones 4, 5, 6 and 10": ("zone 4", "zone 5", "zone 6", "zone 10"),
    "enda's farms": ("eo_1", "eo_2", "eo_3", "eo_4"),
    **{f"{group.capitalize()} group": tuple(farms) for group, farms in datasets.CHINESE_GROUPS.items()},
}
"""Farms that share their weather. Each group is one cluster of the confidence intervals."""


def build_daily_task(farms: FarmPanel) -> Task:
    """Build the paper's task: the mean power of the next day.

    Parameters
    ----------
    farms : Farms
        The targets. Their time step must divide a day.

    Returns
    -------
    Task
    """
    return Task(farms.names, period=DAY // farms.step)


@dataclass(frozen=True)
class Site:
    """One farm, with its history alone or with an NWP forecast too.

    Attributes
    ----------
    test_from : int
        The first row of the test.
    unseen : bool
        Whether the farm had no part in any choice of hyperparameters.
    detailed : bool
        Train every network at all `DAY_COUNTS`, instead of only what the claims need.
    """

    dataset: str
    farms: FarmPanel
    test_from: int
    unseen: bool = False
    detailed: bool = False
    cluster: str = ""

    @property
    def case(self) -> str:
        return self.farms.names[0]

    @property
    def name(self) -> str:
        return f"{self.case}, {self.farms.weather_kind}"

    @property
    def place(self) -> Place:
        return Place(self.dataset, self.case, self.farms.weather_kind, self.unseen, cluster=self.cluster)

    @property
    def steps_per_day(self) -> int:
        return DAY // self.farms.step

    @property
    def training_day_count(self) -> int:
        return math.ceil(self.test_from / self.steps_per_day)

    @property
    def has_wind_speed(self) -> bool:
        """Whether a day without power still has inputs, and so can be an unlabelled sample."""
        speed = self.farms.get_past_values("wind_speed")
        return speed is not None and bool(np.isnan(speed[: self.test_from]).mean() <= MAX_MISSING_FRACTION)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of labelled days of each size that this site is trained at, by name."""
        requested = DAY_COUNTS if self.detailed else DAY_COUNTS[:2] if self.has_wind_speed else (SMALL_DAY_COUNT,)
        sizes = {SIZE_NAMES[day_count]: day_count for day_count in requested if day_count <= self.training_day_count}
        return sizes if self.training_day_count == SMALL_DAY_COUNT else sizes | {FULL_SIZE: self.training_day_count}

    def list_seeds(self, run: Run, halved: bool = False) -> range:
        """Return this farm's own seeds. The ten zones of GEFCom2014, which cost the most, have half as many."""
        count = run.get_seed_count("grgan")
        if halved or self.dataset == GEFCOM:
            count = max(count // 2, min(count, 2))
        first_seed = zlib.crc32(self.case.encode()) + run.first_seed
        return range(first_seed, first_seed + count)

    def with_actual_weather(self) -> Site:
        """Return this site with the measured weather as a perfect forecast. No verdict may use it."""
        return replace(self, farms=self.farms.with_actual_weather())


def list_sites(run: Run) -> list[Site]:
    """List the sites that `run` trains. The quick and the sample profile take only La Haute Borne."""
    if run.files:
        return _list_user_sites(run.farms, run.get_option("target"))
    names = [name for name in _LOADERS if not (run.quick or run.is_sample) and datasets.is_available(name)]
    return [_load_la_haute_borne(), *(site for name in names for site in _LOADERS[name]())]


def list_development_sites() -> list[Site]:
    """List the tuning data: `DEVELOPMENT_FARMS` without their tests, and with a test of their own before that."""
    return [
        Site(
            site.dataset,
            site.farms.slice_rows(0, site.test_from),
            site.test_from - DEVELOPMENT_DAY_COUNT * site.steps_per_day,
        )
        for site in [_load_la_haute_borne(), *_load_kaggle_sites(), *_load_gefcom_sites()]
        if site.case in DEVELOPMENT_FARMS
    ]


def load_example_site() -> Site:
    """Load the data of the teaching notebooks.

    Returns
    -------
    Site
        La Haute Borne as one hourly farm, with its measured weather as a perfect forecast. The test year is 2015.
    """
    return _load_la_haute_borne().with_actual_weather()


def select_training_window(
    farms: FarmPanel, test_from: int, day_count: int, unlabelled_weather: bool = False
) -> FarmPanel:
    """Select the last days before the test.

    Parameters
    ----------
    farms : Farms
        The whole record.
    test_from : int
        The first row of the test.
    day_count : int
        The number of days with power values.
    unlabelled_weather : bool, default False
        Also keep all earlier days as unlabelled data. Their power is masked, so no label is left in a lagged input.

    Returns
    -------
    Farms
    """
    start = test_from - day_count * build_daily_task(farms).period
    if not unlabelled_weather:
        return farms.slice_rows(start, test_from)
    power = np.where(np.arange(len(farms.time))[:, None] < start, np.nan, farms.power)
    return replace(farms, measured=farms.measured | {"power": power}).slice_rows(0, test_from)


def split_weather_days(site: Site) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Reshape a site's weather into days, for the imputation experiment. It reads no day of the forecasts' test.

    Parameters
    ----------
    site : Site
        A site with at least one of `WEATHER_ROLES`.

    Returns
    -------
    training, test : ndarray of shape (day, step, channel)
        The two halves of the last 400 days before `site.test_from`, in m/s, °C and % humidity.
    roles : list of str
        The role of each channel.
    """
    series = {role: values[:, 0] for role in WEATHER_ROLES if (values := site.farms.get_past_values(role)) is not None}
    weather = np.stack(list(series.values()), axis=-1)[site.test_from % site.steps_per_day : site.test_from]
    training, test = np.array_split(weather.reshape(-1, site.steps_per_day, len(series))[-2 * SMALL_DAY_COUNT :], 2)
    return training, test, list(series)


def sample_gap_mask(shape: tuple[int, ...], fraction: float, length: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the values to mask.

    Parameters
    ----------
    shape : (int, int, int)
        The numbers of days, steps and channels.
    fraction : float
        The expected fraction of masked values.
    length : int
        The length of a gap, in steps.
    rng : Generator
        The source of randomness.

    Returns
    -------
    ndarray of bool
        True for a masked value, in that `shape`.
    """
    day_count, step_count, channel_count = shape
    is_gap = rng.random((day_count, math.ceil(step_count / length), channel_count)) < fraction
    return np.repeat(is_gap, length, axis=1)[:, :step_count]


def _build_site(dataset: str, farm: FarmPanel, test_from: str | pd.Timestamp) -> Site:
    (name,) = farm.names
    farm = replace(farm, measured={role: values for role, values in farm.measured.items() if np.isfinite(values).any()})
    if dataset == USER_DATASET:
        return Site(dataset, farm, farm.row(test_from), detailed=True)
    cluster = next((group for group, names in NEIGHBOUR_GROUPS.items() if name in names), "")
    return Site(dataset, farm, farm.row(test_from), name not in DEVELOPMENT_FARMS, name in DETAILED_FARMS, cluster)


def _build_sites(dataset: str, farms: FarmPanel, test_from: str | pd.Timestamp) -> list[Site]:
    return [_build_site(dataset, farms.select_farms([name]), test_from) for name in farms.names]


def _load_la_haute_borne() -> Site:
    return _build_site("La Haute Borne", hourly_farms("la-haute-borne").aggregate_farms("La Haute Borne"), "2015")


def _load_kaggle_sites() -> list[Site]:
    """Site 4 tuned nothing, but its test year was scored while the study was designed."""
    sites = []
    for site in _build_sites("Kaggle sites", hourly_farms("kaggle-sites"), "2021"):
        site = replace(site, unseen=False, cluster=site.case)
        sites.append(site)
        for year in EARLIER_TEST_YEARS[site.case]:
            farm = replace(site.farms.slice_rows(0, site.farms.row(str(year + 1))), names=(f"{site.case} in {year}",))
            sites.append(replace(site, farms=farm, test_from=farm.row(str(year)), detailed=False))
    return sites


def _load_gefcom_sites() -> list[Site]:
    return _build_sites(GEFCOM, hourly_farms("gefcom2014"), "2013")


def _load_chinese_sites() -> list[Site]:
    """These farms have one year, so they train on 200 days and are tested on the rest."""
    farms = hourly_farms("chinese-farms")
    return _build_sites("Chinese farms", farms, farms.time[0] + SMALL_DAY_COUNT * DAY)


def _load_enda_sites() -> list[Site]:
    """These farms have one year too. They train on its first eight months."""
    return _build_sites("enda", hourly_farms("enda"), "2020-09-01")


_LOADERS = {
    "kaggle-sites": _load_kaggle_sites,
    "gefcom2014": _load_gefcom_sites,
    "chinese-farms": _load_chinese_sites,
    "enda": _load_enda_sites,
}


def _list_user_sites(farms: FarmPanel, target: str | None) -> list[Site]:
    """Take `target` or the first two farms. The test is the last year, or the last third of under two years."""
    if DAY % farms.step:
        raise InputError(f"The GR-GAN study needs a time step that divides a day, not {farms.step}.")
    steps_per_day = DAY // farms.step
    sites = []
    for name in [target] if target else farms.names[:2]:
        farm = farms.select_farms([name])
        valid_rows = np.flatnonzero(np.isfinite(farm.power[:, 0]))
        if (count := len(valid_rows) // steps_per_day) < MIN_USER_DAY_COUNT:
            raise InputError(f"The GR-GAN study needs {MIN_USER_DAY_COUNT} days of power values; {name!r} has {count}.")
        farm = farm.slice_rows(int(valid_rows[0]), int(valid_rows[-1]) + 1)
        day_count = len(farm.time) // steps_per_day
        test_length = pd.Timedelta(days=365 if day_count >= 729 else day_count // 3)
        sites += _build_sites(USER_DATASET, farm, (farm.time[-1] + farm.step).normalize() - test_length)
    return sites
