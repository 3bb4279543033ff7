"""Availability plans: their periods and the units of their columns."""

import pandas as pd
import pytest

from windlib import InputError


@pytest.mark.parametrize(
    "text",
    [
        "start,end,availability¶2024-03-25 22:00,2024-03-26 04:00,0",
        "From;To;Availability (%)¶25.03.2024 22:00;26.03.2024 04:00;0",
        "time,availability¶2024-03-25 22:00 - 2024-03-26 04:00,0",
        "time,availability¶2024-03-25T22:00/2024-03-26T04:00,0",
        "time,availability¶2024-03-25 22:00 - 04:00,0",
        "time,availability,back¶2024-03-25 22:00,0,04:00",
        "date,time,availability¶2024-03-25,22:00-04:00,0",
        "date,from,to,availability¶2024-03-25,22:00,04:00,0",
        "start date,start time,end date,end time,availability¶2024-03-25,22:00,2024-03-26,04:00,0",
        "start,end,availability¶45376.916666667,45377.166666667,0",
        "time,duration (h),availability¶2024-03-25 22:00,6,0",
        "time,duration,availability,reason¶2024-03-25 22:00,360 min,0,gearbox",
    ],
)
@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
def test_forms_of_a_period(read, text, timezone):
    start, end = pd.DatetimeIndex(["2024-03-25 22:00", "2024-03-26 04:00"], tz=timezone)
    assert read(text, timezone=timezone).to_dict("records") == [{"time": start, "end": end, "availability": 0}]


def test_periods_may_overlap_and_be_open(read):
    table = read("start,end,limit,availability¶2024-03-25 06:00,,5,¶2024-03-25 06:00,2024-03-25 24:00,,0.5")
    assert table["end"].tolist() == [pd.NaT, pd.Timestamp("2024-03-26")]


def test_an_availability_may_be_true_or_false(read):
    assert read("time,power,availability¶2024-03-25,1,True¶2024-03-26,0,FALSE")["availability"].tolist() == [1, 0]


def test_a_plan_may_have_no_rows(read):
    assert read("time,farm,availability¶", kind="availability").empty


def test_each_farm_has_shares_or_percentages(read):
    table = read("time,farm,availability¶2024-03-25,a,0.5¶2024-03-26,a,1¶2024-03-25,b,80¶2024-03-26,b,0")
    assert table["availability"].tolist() == [0.5, 1, 0.8, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,availability¶2024-03-25,50¶2024-03-26,1", "row 3: .*share or a percentage"),
        ("start,end,availability¶2024-03-25,2024-03-27,0", "may or may not be included"),
        ("start,end,availability¶2024-03-25 06:00,2024-03-24 06:00,0", "does not end after its start"),
        ("start,end,availability¶2024-03-25 06:00,soon,0", "no valid end"),
        ("time,availability¶2024-03-25 02:00-08:00,0", "UTC offset or"),
        ("time,duration,availability¶2024-03-25 06:00,2,0", "needs a unit"),
        ("time,repaired,availability¶2024-03-25 06:00,2024-03-27 06:00,0", "'repaired' holds times"),
        ("time,capacity,unavailable (MW)¶2024-03-25 06:00,20,5", r"'unavailable \(MW\)' seems to restrict"),
        ("time,farm,turbine,availability¶2024-03-25 06:00,a,T1,0", "'turbine' may name a part of a farm"),
        ("time,unavailable (MW)¶2024-03-25 06:00,5", "first subtract it"),
        ("time,availability,status¶2024-03-25 06:00,0,Cancelled", "'status' marks some rows as cancelled"),
        ("time,availability¶2024-03-25 06:00,0¶2024-03-32 06:00,", "row 3: .*not a valid time"),
    ],
)
def test_a_plan_that_could_be_misread_is_rejected(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, kind="availability")


def test_an_unknown_restriction_matters_only_after_the_last_power(read):
    history = "time,power,setpoint¶2024-03-25 06:00,,9¶2024-03-25 07:00,5,9"
    assert list(read(history)) == ["time", "power"]
    with pytest.raises(InputError, match="'setpoint' seems to restrict"):
        read(history + "¶2024-03-25 08:00,,1")
