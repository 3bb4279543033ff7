"""The chosen days depend on the data, and not on its representation."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_regions import choose_days, make_region

import windlib

ZONE = "Europe/Berlin"
TIME = pd.date_range("2023-03-19", periods=24 * 14, freq="h", tz=ZONE)  # daylight saving time starts on 26 March


def build_region(zone_count):
    zones = {name: make_region(14, seed).drop(columns="time") for seed, name in enumerate(["", "North ", "South "])}
    names = [""] if zone_count == 1 else ["North ", "South "]
    return pd.concat([zones[name].add_prefix(name) for name in names], axis=1).assign(time=TIME)


@cache
def get_expected(zone_count, method):
    return choose_days(build_region(zone_count), method=method, extremes=["max:net-load"])


@settings(max_examples=15)
@given(
    zone_count=st.sampled_from([1, 2]),
    method=st.sampled_from(["matching", "k-means", "k-medoids"]),
    unit=st.sampled_from([("", 1), (" (MW)", 1), (" (kW)", 1000), (" (GW)", 0.001)]),
    change_case=st.sampled_from([str, str.upper, str.lower]),
    source=st.sampled_from(["frame", "index", "offsets", "parquet", "utc"]),
    seed=st.integers(0, 1000),
)
def test_the_representation_changes_nothing(zone_count, method, unit, change_case, source, seed):
    rng = np.random.default_rng(seed)
    table = build_region(zone_count).set_index("time") * unit[1]
    table = table.rename(columns=lambda name: change_case(name) + unit[0]).reset_index()
    table = table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "region.parquet" if source == "parquet" else "region.csv")
        match source:
            case "index":
                table = table.set_index("time")
            case "parquet":
                table.to_parquet(path, index=False)
                table = path
            case "offsets":
                table.to_csv(path, index=False)
                table = path
            case "utc":
                table.assign(time=table["time"].dt.tz_convert("UTC")).to_csv(path, index=False)
                table = windlib.read_table(path, "region", timezone=ZONE)
        result = choose_days(table, method=method, extremes=[change_case("max:net-load")])
    expected = get_expected(zone_count, method)
    pd.testing.assert_frame_equal(result.assignments(), expected.assignments())
    np.testing.assert_allclose(result.errors["curve"], expected.errors["curve"])
