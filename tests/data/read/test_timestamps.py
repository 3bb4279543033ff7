"""Each file has its own clock, and periods are placed once."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from windlib.data.read import read_table
from windlib.errors import InputError

BERLIN = {"timezone": "Europe/Berlin"}
NOON = "¶2021-07-01 12:00,1"


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("# Time zone: UTC¶time,power" + NOON, "12:00"),
        ("Timezone,America/New_York¶time,power" + NOON, "16:00"),
        ("All times are in GMT+8¶time,power" + NOON, "04:00"),
        ("# Units: time in UTC, local_time in Asia/Tokyo¶time,power" + NOON, "12:00"),
        ("lat,lon,utc_offset_seconds,timezone¶54,9,3600,Europe/Berlin¶¶time,power" + NOON, "11:00"),
        ("time (Europe/London),power" + NOON, "11:00"),
        ("time,power,timezone" + NOON + ",UTC", "12:00"),
        ("Time zone: CET¶time,power" + NOON, "10:00"),
        ("Exported 2021-07-02 09:00 UTC¶time,power" + NOON, "10:00"),
        ("Export time: 2021-07-02 09:00 UTC¶time,power" + NOON, "10:00"),
        ("Date/Time in local standard time¶time,power" + NOON, "10:00"),
    ],
)
def test_a_zone_that_the_file_states_wins(read, text, utc):
    time = read(text, **BERLIN)["time"][0]
    assert (f"{time.tz_convert('UTC'):%H:%M}", str(time.tz)) == (utc, "Europe/Berlin")


def test_the_user_may_specify_which_cet_is_meant(read):
    assert read("time (CET),power" + NOON, timezone="UTC+1")["time"][0] == pd.Timestamp("2021-07-01 11:00Z")


@pytest.mark.parametrize("columns", ["time (UTC),issued,u,v¶2021-07-01 12:00", "time,issued,u,v¶2021-07-01T12:00Z"])
def test_bare_issue_times_are_on_the_clock_of_the_times_forecast(read, columns):
    assert read(columns + ",2021-07-01 06:00,1,1", **BERLIN)["issued"][0] == pd.Timestamp("2021-07-01 06:00Z")


def write_periods(header, day, numbers):
    return f"date,{header},load¶" + "".join(f"{day},{number},{index}¶" for index, number in enumerate(numbers))


@pytest.mark.parametrize("stamps", [None, "end"])
@pytest.mark.parametrize(
    ("header", "day", "numbers", "step"),
    [
        ("Hour Ending", "2021-05-03", range(1, 25), "h"),
        ("Settlement Period", "2021-03-28", range(1, 47), "30min"),
        ("Settlement Period", "2021-10-31", range(1, 51), "30min"),
        ("HE", "2021-03-28", [1, 2, *range(4, 25)], "h"),
        ("HE", "2021-10-31", [1, 2, 3, *range(3, 25)], "h"),
        ("hour", "2021-10-31", range(1, 26), "h"),
    ],
)
def test_periods_are_placed_once_and_across_clock_changes(read, header, day, numbers, step, stamps):
    table = read(write_periods(header, day, numbers), stamps=stamps, **BERLIN)
    assert list(table["time"]) == list(pd.date_range(day, periods=len(numbers), freq=step, tz="Europe/Berlin"))
    assert list(table["load"]) == list(range(len(numbers)))


@pytest.mark.parametrize(("day", "count"), [("2021-03-28", 46), ("2021-10-31", 50)])
def test_periods_of_a_clock_change_ask_for_the_zone(read, day, count):
    with pytest.raises(InputError, match="`timezone"):
        read(write_periods("period", day, range(1, count + 1)))


@pytest.mark.parametrize(("stamps", "hour"), [(None, 0), ("end", 0), ("start", 1)])
def test_a_header_that_says_ending_is_believed(read, stamps, hour):
    assert read("Hour Ending,load¶2021-05-03 01:00,1¶2021-05-03 02:00,2", stamps=stamps)["time"][0].hour == hour


def test_empty_rows_between_the_values_do_not_set_the_step(read):
    rows = "".join(f"2021-05-03 0{hour}:00,5¶2021-05-03 0{hour}:30,¶" for hour in range(4))
    assert read("time,load [MWh]¶" + rows).drop(columns="time").to_dict("list") == {"load": [5] * 4}


def test_day_numbers_of_a_1904_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    for row in (["time", "power"], [42369, 1], [42369.5, 2]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx")["time"][0] == pd.Timestamp("1904-01-01") + pd.Timedelta(days=42369)


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("HourUTC,HourLocal,power¶2021-07-01 12:00,2021-07-01 14:00,1", "12:00"),
        ("TIMESTAMPUTC,power" + NOON, "12:00"),
        ("Time (EST),power" + NOON, "17:00"),
        ("datetime_beginning_ept,power" + NOON, "16:00"),
        ("Time AEST,power" + NOON, "02:00"),
        ("Datum (MESZ),power" + NOON, "10:00"),
        ("Date et heure,power" + NOON, "10:00"),
        ("Time (Pacific Standard Time),power" + NOON, "20:00"),
        ("All times are in Eastern Time¶time,power" + NOON, "16:00"),
        ("time,power¶UTC,MW" + NOON, "12:00"),
        ("time,power¶2021-07-01 12:00 ADT,1", "15:00"),
        ("time,power¶2021-07-01 12:00 CDT,1¶2021-12-01 12:00 CST,1", "17:00"),
        ("time,power¶2021-07-01T12:00+01:00[Europe/London],1", "11:00"),
        ("time,Time Zone,power¶2021-07-01 12:00,EDT,1¶2021-12-01 12:00,EST,1", "16:00"),
    ],
)
def test_a_stated_zone_is_detected(read, text, utc):
    assert f"{read(text, **BERLIN)['time'][0].tz_convert('UTC'):%H:%M}" == utc


@pytest.mark.parametrize("text", ["time (CST),power" + NOON, "time,power¶2021-07-01 12:00 CST,1"])
def test_an_ambiguous_abbreviation_needs_its_zone(read, text):
    with pytest.raises(InputError, match=r"CST.*ambiguous.*`timezone`"):
        read(text, timezone="UTC")
    assert read(text, timezone="Asia/Shanghai")["time"][0] == pd.Timestamp("2021-07-01 04:00Z")


def test_changing_offsets_give_a_zone_with_those_rules(read):
    winter, summer = "¶2021-01-01T12:00+01:00,1", "¶2021-07-01T12:00+02:00,1"
    for texts in ["time,power" + winter + summer], ["time,power" + winter, "time,power" + summer]:
        assert read(*texts)["time"].dt.strftime("%H:%M%z").tolist() == ["12:00+0100", "12:00+0200"]


@pytest.mark.parametrize(
    ("head", "first"),
    [
        *((f"{header},load", "00:00") for header in ("Time (hour ending)", "PERIOD_END", "intervalend", "Zeit [Ende]")),
        ("time,load (hour ending)", "00:00"),
        ("Time stamps indicate the end of the time step¶time,load", "00:00"),
        ("Time (mid-interval),load", "00:30"),
        ("Period ending 2021-05-31¶time,load", "01:00"),
        ("Time (from - to),load", "01:00"),
    ],
)
def test_a_stated_interval_label_is_detected(read, head, first):
    assert f"{read(head + '¶2021-05-03 01:00,1¶2021-05-03 02:00,2')['time'][0]:%H:%M}" == first


def test_a_day_that_runs_to_24_00_ends_its_intervals(read):
    table = read("time,load" + "".join(f"¶2021-05-03 {hour:02}:00,1" for hour in range(1, 25)))
    assert list(table["time"]) == list(pd.date_range("2021-05-03", periods=24, freq="h"))


def test_daily_end_labels_keep_midnight_across_a_clock_change(read):
    table = read("time,load" + "".join(f"¶2021-03-{day},1" for day in range(27, 31)), stamps="end", **BERLIN)
    assert list(table["time"]) == list(pd.date_range("2021-03-26", periods=4, tz="Europe/Berlin"))


def test_a_skipped_hour_suggests_end_labels(read):
    text = "time,load" + "".join(f"¶2021-03-28 0{hour}:00,1" for hour in (1, 2, 4, 5))
    with pytest.raises(InputError, match="`stamps='end'`"):
        read(text, **BERLIN)
    assert list(read(text, stamps="end", **BERLIN)["time"].diff()[1:]) == [pd.Timedelta("1h")] * 3


@pytest.mark.parametrize("labels", ["1 2 2A 3", "1 2 3A 3B", "1 2 3 3*", "HE01 HE02 HE02X HE03"])
def test_a_repeated_hour_with_a_suffix(read, labels):
    table = read(write_periods("Hour", "2021-10-31", [*labels.split(), *range(4, 25)]), **BERLIN)
    assert list(table["time"]) == list(pd.date_range("2021-10-31", periods=25, freq="h", tz="Europe/Berlin"))
    assert list(table["load"]) == list(range(25))


@pytest.mark.parametrize("header", ["Year,Month,Day,Period", "YEAR,MO,DY,HR", "yyyy,mm,dd,hh"])
def test_a_date_in_parts_beside_numbered_headers(read, header):
    table = read(f"{header},1,2" + "".join(f"¶2022,1,2,{hour},5,6" for hour in range(1, 25)), columns={"load": "1"})
    assert table.to_dict("list") == {"time": list(pd.date_range("2022-01-02", periods=24, freq="h")), "load": [5] * 24}


def test_an_unusual_timestamp_is_read_with_its_format(read):
    text = "when,power¶2021/032 06h,1¶2021/032 07h,2"
    with pytest.raises(InputError, match="`time_format`"):
        read(text, columns={"time": "when"})
    table = read(text, columns={"time": "when"}, time_format="%Y/%j %Hh")
    assert list(table["time"]) == list(pd.date_range("2021-02-01 06:00", periods=2, freq="h"))


@pytest.mark.parametrize(
    ("step", "phase", "low", "high"), [("30min", 0, 33, 42), ("10min", 0, -20, 20), ("h", 10, -5, 5)]
)
@pytest.mark.parametrize("stamps", ["start", "end"])
def test_jitter_is_snapped_to_the_grid(step, phase, low, high, stamps):
    grid = pd.date_range("2021-10-30", "2021-11-01", freq=step, tz="Europe/Berlin") + pd.Timedelta(minutes=phase)
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(low, high, 2 * len(grid)), "s")
    wall = (grid.tz_localize(None).repeat(2) + jitter).astype(str)
    frame = pd.DataFrame({"time": wall, "farm": ["a", "b"] * len(grid), "power": np.arange(len(wall))})
    table = read_table(frame, stamps=stamps, **BERLIN)
    assert list(table["time"]) == 2 * list(grid - (grid[1] - grid[0]) * int(stamps == "end"))


def test_captions_and_a_legend_are_skipped(read):
    rows = "".join(f"¶2022-06-06,{hour},5" for hour in range(1, 25))
    table = read(f'day,hour,load¶"June 06, 2022",,{rows}¶¶load: in MW at 2 m¶(c) A service, 2001, 2022')
    assert table["load"].tolist() == [5] * 24
