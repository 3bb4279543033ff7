"""A random table, written in a random form, reads back as itself; a damaged file never crashes the reader."""

import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from windlib.data.checks import check, describe_extent
from windlib.data.read import read_table
from windlib.errors import InputError

DATES = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %m %Y", "%Y/%m/%d", "%d-%b-%Y", "%Y%m%d"]


def make_table(choose):
    """Three days across a clock change or a leap day, for two farms."""
    start = choose(["2021-03-27", "2021-10-30", "2020-02-28"])
    step = pd.Timedelta(choose(["15min", "30min", "1h"]))
    time = pd.date_range(start, periods=pd.Timedelta("72h") // step, freq=step, tz="Europe/Berlin", unit="us")
    power = np.random.default_rng(choose(range(1000))).integers(-50, 3_000_000, 2 * len(time)) / 100
    power[choose(range(5, 20)) :: 23] = np.nan
    return pd.DataFrame(
        {"time": time.append(time), "farm": np.repeat(["Hill", "North Sea"], len(time)), "power": power}
    )


def save(table, choose, directory):
    """Write the table as someone might, and return the paths with the options that they need."""
    step = table["time"][1] - table["time"][0]
    unit, factor = choose([("MW", 1), ("kW", 1000), ("MWh", step / pd.Timedelta("1h"))])
    separator = choose(",;\t|")
    decimal, thousands = choose([(".", ""), (".", ","), (",", ""), (",", "."), (",", " ")])
    missing, date, case = choose(["", "-", "n/e", "-9999", "NaN"]), choose(DATES), choose([str, str.upper, str.title])
    form = choose(["one", "two", "interval", "offset", "end"])

    time = table["time"] + step * int(form == "end")
    day, clock = time.dt.strftime(date), time.dt.strftime(choose(["%H:%M", "%H:%M:%S", "%I:%M %p"]))
    keys = {
        "two": {"date": day, "time": clock},
        "interval": {"time": day + " " + clock + " - " + (time + step).dt.strftime(f"{date} %H:%M")},
        "offset": {"time": day + time.dt.strftime(" %H:%M%z")},
    }.get(form, {"time": day + " " + clock})
    marks = str.maketrans({",": thousands, ".": decimal})
    values = [missing if np.isnan(value) else f"{value * factor:,.4f}".translate(marks) for value in table["power"]]
    rows = pd.DataFrame(keys).rename(columns=case)
    in_header = choose([True, False])
    suffix = f" [{unit}]" * in_header
    if wide := choose([True, False]):
        half = len(rows) // 2
        rows = rows[:half].assign(**{f"Hill{suffix}": values[:half], f"North Sea{suffix}": values[half:]})
    else:
        rows = rows.assign(**{case(" farm"): table["farm"] + choose(["", " "]), case("power") + suffix: values})
        rows = rows.loc[table.sort_values("time", kind="stable").index] if choose([True, False]) else rows
    rows = rows[:: choose([1, -1])]
    units = [] if in_header else [separator.join([""] * (len(keys) + (not wide)) + [unit] * (1 + wide))]

    first_day = table["time"].dt.day[rows.index] == table["time"][0].day
    parts = choose([[rows], [rows[~first_day], rows[first_day]]])
    paths = [directory / f"{number}.csv" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        header, *lines = part.to_csv(index=False, sep=separator, quoting=choose([0, 1])).splitlines()
        lines.insert(choose(range(len(lines))), choose(["", separator * (part.shape[1] - 1)]))
        title = choose([[], ["Übersicht der Windparks, 2021", ""], [f"Exported{separator}2022-01-05"]])
        text = choose(["\n", "\r\n"]).join([*title, header, *units, *lines, ""])
        path.write_bytes(text.encode(choose(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return paths, {"timezone": "Europe/Berlin", "stamps": "end" if form == "end" else None}


@pytest.mark.parametrize("seed", range(40))
def test_any_form_reads_back(seed, tmp_path):
    choose = random.Random(seed).choice
    table = make_table(choose)
    paths, options = save(table, choose, tmp_path)
    result = read_table(paths, **options).sort_values(["farm", "time"], ignore_index=True)
    pd.testing.assert_frame_equal(result, table, rtol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_damage_gives_a_table_or_a_message(seed, tmp_path):
    choose = random.Random(seed).choice
    paths, options = save(make_table(choose), choose, tmp_path)
    data = bytearray(paths[0].read_bytes()[: choose([60, 300, 2000])])
    for _ in range(choose([1, 3, 10])):
        index = choose(range(len(data) + 1))
        data[index : index + choose([0, 1, 8])] = choose(
            [b"", b'"', b"\n", b",", b";", b"9", b"x", b"\0", b"\xff", b" "]
        )
    paths[0].write_bytes(data)
    try:
        table = read_table(paths[0], **options)
    except InputError as error:
        assert paths[0].name in str(error)
    else:
        assert not table.duplicated(table.columns.intersection(["time", "farm"])).any()
        assert (check(table).summary()["count"] > 0).all()
        assert describe_extent(table).startswith(f"{len(table)} rows")


FACTORS = {"MW": 1, "kW": 1e3, "W": 1e6, "GW": 1e-3}


@given(
    seed=st.integers(0, 1000),
    case=st.sampled_from([str, str.upper, str.title]),
    unit=st.sampled_from(list(FACTORS)),
    timezone=st.sampled_from(["UTC", "Asia/Shanghai", "America/St_Johns", "Europe/Berlin"]),
    container=st.sampled_from(["frame", "index", "csv", "parquet"]),
)
def test_a_table_does_not_depend_on_its_representation(tmp_path_factory, seed, case, unit, timezone, container):
    expected = make_table(random.Random(seed).choice).assign(availability=0.5)
    columns = {
        case("time"): expected["time"].dt.tz_convert(timezone),
        case("farm"): expected["farm"],
        f"{case('power')} ({unit})": expected["power"] * FACTORS[unit],
        case("availability"): 50,
    }
    source = pd.DataFrame(columns).sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    if container == "index":
        source = source.set_index([case("farm"), case("time")])
    elif container != "frame":
        path = tmp_path_factory.mktemp("table") / "table"
        getattr(source, f"to_{container}")(path, index=False)
        source = path
    table = read_table(source, timezone="Europe/Berlin")
    pd.testing.assert_frame_equal(table.sort_values(["farm", "time"], ignore_index=True), expected)
    pd.testing.assert_frame_equal(read_table(table), table)
