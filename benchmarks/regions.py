"""The regions on which typical days are evaluated: real ones, and mixtures of real series from different locations."""

import numpy as np
import pandas as pd

from windlib.data import datasets

HOURS = 8760
DEVELOPMENT = ("Germany 2019", "Germany 2021", "SimBench", *(f"Mix {letter}" for letter in "ABCDEF"))
"""Matching's constants were set on these. The others are held out."""


def _resample_hourly(region: pd.DataFrame) -> pd.DataFrame:
    return region.resample("1h", on="time").mean().interpolate().iloc[:HOURS].reset_index(drop=True)


def _fill_gaps(power: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(power[:HOURS]).interpolate(limit_direction="both").clip(lower=0)


def _add_timestamps(columns: pd.DataFrame | dict) -> pd.DataFrame:
    return pd.DataFrame(columns).assign(time=pd.date_range("2019", periods=HOURS, freq="h"))


def _mix_series(farms: np.ndarray, pv: pd.Series, load: pd.Series, wind_share: float, pv_share: float) -> pd.DataFrame:
    """Combine the mean power of `farms` with `pv`, each scaled to a share of the load's energy."""
    wind = _fill_gaps(farms).mean(axis=1)
    return _add_timestamps(
        {"wind": wind_share * wind / wind.mean(), "pv": pv_share * pv / pv.mean(), "load": load / load.mean()}
    )


def load_regions() -> dict[str, pd.DataFrame]:
    first, second, simbench = map(
        _resample_hourly, (datasets.load_germany(2019), datasets.load_germany(2021), datasets.simbench())
    )
    gefcom, china, turbines = (
        datasets.hourly_farms(name).power for name in ("gefcom2014", "chinese-farms", "la-haute-borne")
    )
    southern_pv = pd.Series(np.roll(second["pv"], HOURS // 48 * 24))
    return {
        "Germany 2019": datasets.load_germany(2019),
        "Germany 2021": datasets.load_germany(2021),
        "SimBench": datasets.simbench(),
        "Mix A": _mix_series(gefcom, southern_pv, simbench["load"], 0.3, 0.1),
        "Mix B": _mix_series(turbines, simbench["pv"], first["load"], 0.1, 0.05),
        "Mix C": _mix_series(china[:, :5], first["pv"], second["load"], 0.5, 0.2),
        "Mix D": _mix_series(gefcom[-HOURS:], first["pv"], second["load"], 0.15, 0.15),
        "Mix E": _mix_series(turbines[-HOURS:], second["pv"], first["load"], 0.2, 0.05),
        "Mix F": _mix_series(china[:, 5:], simbench["pv"], simbench["load"], 0.05, 0.02),
        "Mix G": _mix_series(gefcom[-HOURS:, [0, 6, 7, 8]], simbench["pv"], first["load"], 0.35, 0.1),
        "Mix H": _mix_series(china, second["pv"], first["load"], 0.2, 0.3),
        "Mix I": _mix_series(
            np.c_[gefcom[:HOURS, 1:3], turbines[:HOURS, :2]], first["pv"], simbench["load"], 0.4, 0.15
        ),
    }


def build_zonal_region() -> pd.DataFrame:
    """Return ten zones, each with the wind of one GEFCom2014 farm, and with one of three series of PV and of load."""
    sources = [
        _resample_hourly(region)
        for region in (datasets.load_germany(2019), datasets.load_germany(2021), datasets.simbench())
    ]
    columns = {}
    for zone, wind in _fill_gaps(datasets.hourly_farms("gefcom2014").power).items():
        pv, load = sources[zone % 3]["pv"], sources[zone // 4]["load"]
        columns |= {f"z{zone} wind": wind, f"z{zone} pv": 0.15 * pv / pv.mean(), f"z{zone} load": load / load.mean()}
    return _add_timestamps(columns)
