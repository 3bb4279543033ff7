"""Small exports of each kind, with readings worked out by hand."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from windlib.data.read import formats, read_table
from windlib.errors import InputError

BERLIN = {"timezone": "Europe/Berlin"}


def format_utc(table):
    return list(table["time"].dt.tz_convert("UTC").dt.strftime("%H:%M"))


@pytest.mark.parametrize(
    "text",
    [
        "time,power¶2020-02-29T23:00,1.5¶2020-03-01T00:00,2",
        "time,power¶2020-02-29 23:00,1.5¶2020-02-29 24:00,2¶",
        "time,power¶2020-02-29 23:00:00.000,1.5¶2020-03-01,2¶¶",
        "sep=;¶Zeit;Leistung [kW]¶29.02.2020 23:00;1.500,0¶01.03.2020 00:00;2.000¶",
        "time\tpower¶2/29/2020 11:00 PM\t1.5¶3/1/2020 12:00 AM\t2¶",
        'time, power¶"Sat, 29 Feb 2020 23:00", "1.5"¶"March 1, 2020", "2"¶',
        "time,power¶29-Feb-20 23:00,1.5¶01-Mar-20 00:00,2¶",
        "time,power¶202002292300,1.5¶202003010000,2¶",
        "time,power¶2020022923,1.5¶2020030100,2¶",
        "time,power¶43890.9583333333,1.5¶43891,2¶",
        "时间,实际功率(MW)¶2020年2月29日 23时00分,1.5¶2020年3月1日 0时00分,2¶",
        "Date,Time,Power¶2020/2/29,23:00,1.5¶2020/3/1,0:00,2¶",
        "date,from,to,power¶2020-02-29,23:00,24:00,1.5¶2020-03-01,00:00,01:00,2¶",
        "date,time,power¶2020-02-29,23:00 - 24:00,1.5¶2020-03-01,00:00 - 01:00,2¶",
        "Year,Month,Day,Hour,Minute,power¶2020,2,29,23,0,1.5¶2020,3,1,0,0,2¶",
        "date,hour,power¶2020-02-29,24,1.5¶2020-03-01,1,2¶",
        "date,time,power¶2020-02-29,2300,1.5¶2020-03-01,0,2¶",
        "start,end,power¶2020-02-29 23:00,2020-03-01 00:00,1.5¶2020-03-01 00:00,2020-03-01 01:00,2¶",
        "MTU,power¶29.02.2020 23:00 - 01.03.2020 00:00,1.5¶01.03.2020 00:00 - 01.03.2020 01:00,2¶",
        "time,power¶2020-02-29 23:00-24:00,1.5¶2020-03-01 00:00-01:00,2¶",
        "time,power¶2020-02-29T23:00/2020-03-01T00:00,1.5¶2020-03-01T00:00/2020-03-01T01:00,2¶",
        ",power¶2020-02-29 23:00,1.5¶2020-03-01 00:00,2¶",
        ",time,power,¶0,2020-02-29 23:00,1.5,¶1,2020-03-01 00:00,2¶",
        "Export¶From,2020-02-29¶To,2020-03-01¶¶time,power¶,kW¶2020-02-29 23:00,1500¶,¶2020-03-01 00:00,2000¶Total,3500",
        "# logger 7¶# time,power¶2020-02-29 23:00,1.5¶# restarted, 2¶2020-03-01 00:00,2¶Exported on 3 May 2020¶",
        "time,power¶2020-02-29 23:00,1.5¶time,power¶2020-03-01 00:00,2¶2020-03-01 00:00,2¶",
        "time,power¶2020-02-29 23:00,1500 kW¶2020-03-01 00:00,2000 kW¶",
        "Output (unit: kW)¶time,power¶2020-02-29 23:00,1500¶2020-03-01 00:00,2000¶",
        "time,power,wind_direction¶2020-02-29 23:00,1.5,NNE¶2020-03-01 00:00,2,N¶",
        "time|power_kwh¶2020-02-29 23:00|1 500¶2020-03-01 00:00|2'000¶",
        'time,power (kW)¶2020-02-29 23:00,"1,500.0"¶2020-03-01 00:00,"2,000"¶',
        'time,"Power¶(kW)",note¶2020-02-29 23:00,1500,a¶2020-03-01 00:00,2000,b¶',
        pytest.param(
            "Channel:\t7¶" * 700 + "Timestamp\tPower¶2020-02-29 23:00\t1.5¶2020-03-01 00:00\t2", id="long title"
        ),
        'time,power,note¶2020-02-29 23:00,"1,5","two¶lines"¶2020-03-01 00:00,\uff12,¶',
    ],
)
def test_forms_of_one_table(read, text):
    assert read(text).to_dict("list") == {
        "time": [pd.Timestamp("2020-02-29 23:00"), pd.Timestamp("2020-03-01")],
        "power": [1.5, 2],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters(read, encoding):
    assert list(read("time,farm,power¶2020-01-01,Süd,1¶2020-01-02,süd ,1¶", saved_as=encoding)["farm"]) == ["Süd"] * 2


def test_the_commonest_spelling_names_a_farm(read):
    table = read(
        "time,farm,power¶2020-01-01,NORTH.,1¶2020-01-01,East,1", "time,farm,power¶2020-01-02,North,1¶2020-01-03,North,1"
    )
    assert list(table["farm"]) == ["North"] * 3 + ["East"]


def test_gbk(read):
    table = read("时间,功率,温度¶2019-06-01 00:00,3,21¶", saved_as="gbk", columns={"pv": "功率"})
    assert table.drop(columns="time").to_dict("list") == {"pv": [3]}


def test_marks_for_missing(read):
    marks = ["-", "n/e", "-9999", "-9999.0", "NaN", "#N/A", "", "0,5"]
    table = read("time;load¶" + "".join(f"2020-01-01 0{hour}:00;{mark}¶" for hour, mark in enumerate(marks)))
    np.testing.assert_array_equal(table["load"], [np.nan] * 7 + [0.5])


def test_units_are_converted(read):
    table = read(
        "time,power,wind speed [km/h],temperature (°F)¶2020-01-01 00:00,500,36,50¶2020-01-01 00:15,0,0,32", unit="kWh"
    )
    assert table.iloc[0, 1:].tolist() == pytest.approx([2, 10, 10])


def test_energy_follows_a_change_of_resolution(read):
    hours = pd.date_range("2020-01-01", periods=48, freq="h")
    quarters = pd.date_range("2020-01-03", periods=192, freq="15min")
    text = "time,load [MWh]¶" + "".join(f"{t},8¶" for t in hours) + "".join(f"{t},2¶" for t in quarters)
    assert set(read(text)["load"]) == {8}


@pytest.mark.parametrize(
    ("clocks", "options"),
    [
        ("01:00 02:00 02:00 03:00", {}),
        ("01:00+02:00 02:00+02:00 02:00+01:00 03:00+01:00", {}),
        ("02:00 02:00 03:00 04:00", {"stamps": "end"}),
        ("02:00 03:00 03:00 04:00", {"stamps": "end"}),
    ],
)
def test_autumn_change(read, clocks, options):
    rows = [f"2021-10-31 {clock},{value}¶" for value, clock in enumerate(clocks.split())]
    for ordered in rows, rows[::-1]:
        table = read("time,load¶" + "".join(ordered), **BERLIN, **options)
        assert (format_utc(table), list(table["load"])) == (["23:00", "00:00", "01:00", "02:00"], [0, 1, 2, 3])


def test_spring_change_drops_an_empty_row(read):
    table = read("time,load¶2021-03-28 01:00,1¶2021-03-28 02:00,¶2021-03-28 03:00,2¶", **BERLIN)
    assert format_utc(table) == ["00:00", "01:00"]


@pytest.mark.parametrize(
    "text",
    [
        "time,load¶2021-01-01T12:00Z,1",
        "time,load¶2021-01-01 07:00:00-05:00,1",
        "time,load¶2021-01-01 17:30 +0530,1",
        "time (UTC+8),load¶2021-01-01 20:00,1",
        "MTU,load¶01.01.2021 12:00 - 01.01.2021 13:00 (UTC),1",
        "timestamp,load¶1609502400,1",
    ],
)
def test_offsets(read, text):
    assert format_utc(read(text)) == format_utc(read(text, **BERLIN)) == ["12:00"]


def test_only_one_order_is_continuous(read):
    assert read("time,power¶09/01/2016 23:00,1¶10/01/2016 00:00,2")["time"].dt.day.tolist() == [9, 10]
    assert read("time,power¶01/09/2016 23:00,1¶01/10/2016 00:00,2")["time"].dt.day.tolist() == [9, 10]


def test_files_settle_each_other(read):
    table = read("time;power¶01/02/2020 00:00;1.234", "time;power¶31/01/2020 23:00;0,5")
    assert table["time"].dt.day.tolist() == [31, 1]
    assert table["power"].tolist() == [0.5, 1234]


def test_files_with_different_channels_are_joined(read):
    table = read("time,load,Hydro¶2020-01-01,5,1", "time,wind¶2020-01-01,2")
    assert table.drop(columns="time").to_dict("records") == [{"wind": 2, "load": 5, "Hydro": 1}]
    assert table.attrs["repeats"] == 0


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("time,A,B", {}),
        ("time,A (MW),B (MW)", {}),
        ("time,power_A,B power", {}),
        ("time,A,B,wind_speed", {"columns": {"power": ["A", "B"]}}),
    ],
)
def test_wide(read, header, options):
    table = read(f"{header}¶2020-01-01,1,2{',7' * ('speed' in header)}", kind="history", **options)
    assert table[["farm", "power"]].to_numpy().tolist() == [["A", 1], ["B", 2]]


def test_weather_keeps_runs_and_further_columns(read):
    text = "issued,time,u,v,Gust,model¶2020-01-01 06:00,2020-01-02,3,4,9,x¶2020-01-01 00:00,2020-01-02,1,2,8,x"
    table = read(text, **BERLIN)
    assert list(table) == ["time", "model", "issued", "u", "v", "gust"]
    assert table["u"].tolist() == [1, 3]
    assert table["issued"][0] == pd.Timestamp("2019-12-31 23:00Z")


@pytest.mark.parametrize(
    "points",
    [
        [f"{q // 4:02}:{q % 4 * 15:02}" for q in range(96)],
        [f"{q // 4}:{q % 4 * 15:02}" for q in range(1, 97)],
        [f"{q // 4 % 24}:{q % 4 * 15:02}" for q in range(1, 97)],
        [f"T{q // 4:02}{q % 4 * 15:02}" for q in range(96)],
        [f"p{q}" for q in range(1, 97)],
    ],
)
def test_a_day_in_each_row(read, points):
    values = ",".join(map(str, range(96)))
    expected = {"time": list(pd.date_range("2020-01-20", periods=96, freq="15min")), "load": list(range(96))}
    assert read(f"date,{','.join(points)}¶20200120,{values}", columns={"load": "*"}).to_dict("list") == expected
    both = read(f"date,type,{','.join(points)}¶2020-01-20,Load,{values}¶2020-01-20,PV,{values}")
    assert both.to_dict("list") == expected | {"pv": expected["load"]}


def test_a_forecast_of_power_is_read_when_named(read):
    text = "time,issued,P (kW)¶2020-01-02,2020-01-01,500¶2020-01-02,2019-12-31,250"
    assert read(text, kind="weather", columns={"power": "P"})["power"].tolist() == [0.25, 0.5]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Mast")
    for row in (
        ["Title"],
        [],
        ["Date/time", "Speed [m/s]"],
        [pd.Timestamp("2023-01-01"), 2.5],
        [pd.Timestamp("2023-01-01 01:00"), "-"],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    np.testing.assert_array_equal(read_table(path, columns={"wind_speed": "speed"})["wind_speed"], [2.5, np.nan])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="`sheet"):
        read_table(path)
    assert len(read_table(path, sheet="mast", columns={"wind_speed": "speed"})) == 2
    sheet["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="1,048,576 rows of 16,384 columns"):
        read_table(path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time,power¶01/02/2020 00:00,1¶01/02/2020 01:00,1", {}, "row 2: .*1 February 2020 or 2 January.*`date_order"),
        ("time,power¶01/01/2020,1¶01/02/2020,1¶01/03/2020,1", {}, "row 3: .*`date_order"),
        ("time,power¶13/02/2020,1¶14/02/2020,1¶02/15/2020,1", {}, "row 4: .*02/15/2020"),
        ("time,power¶2021-02-28,1¶2021-02-29,1", {}, "row 3: .*2021-02-29"),
        ("time,power¶2021-02-28 25:00,1", {}, "row 2: .*not a valid time"),
        ("time,power¶soon,1¶2021-02-28,1¶2021-03-01,1", {}, "row 2: 'soon'"),
        ("time,power¶2021-02-28,1¶,2", {}, "row 3: .*no time"),
        ("time;power¶2020-01-01;1.234", {}, "row 2: '1.234' is ambiguous.*`decimal"),
        ("time;power¶2020-01-01;1,5¶2020-01-02;2,5¶2020-01-03;1.5", {}, "row 4: .*decimal mark"),
        ("time,power¶2020-01-01,1¶2020-01-02,1,5", {}, "row 3: .*more cells"),
        ("time,power¶2020-01-01,1¶¶2020-01-02,about 3", {}, "row 4: 'about 3' under 'power'"),
        ('time,power,note¶2020-01-01,1,"odd¶2020-01-02,2,¶2020-01-03,3,¶', {}, "row 2: a quotation mark"),
        ("time,Power (kW),Power (MW)¶2020-01-01,1,1", {}, "could each be power.*`columns=.'power"),
        ("time,power_avg,power_max¶2020-01-01,1,1", {}, "`columns=.'power"),
        ("a,b,power¶2020-01-01,2020-01-02,1", {}, "could each be the date"),
        ("2020-01-01,1¶2020-01-02,2", {}, "row 1: .*no header"),
        ("Report¶2020-01-01,1¶2020-01-02,2", {}, "row 2: .*no header"),
        ("time,power¶2020-01-01,1¶2020-01-01,2", {}, "row 2: .*different values.*2020-01-01 00:00.*row 3"),
        ("time,load¶2021-10-31 02:00,1¶2021-10-31 02:00,2", {}, "row 2: .*clock change.*`timezone"),
        ("time,load¶2021-03-28 02:00,1", BERLIN, "row 2: .*does not exist"),
        ("time,load¶2021-01-01 02:00Z,1¶2021-01-01 03:00,1", {}, "row 3: .*`timezone"),
        ("time,power¶2020-01-01,1¶2120-01-02,1¶2020-01-03,1", {}, "row 3: .*mistyped"),
        ("time,power¶2020-01-01,1¶0202-01-02,1¶2020-01-03,1", {}, "row 3: .*mistyped"),
        ("time,farm,power¶2020-01-01,,1", {}, "row 2: .*'farm' is empty"),
        ("time,power¶2020-01-01,1", {"columns": {"power": "P"}}, "no column 'P'.*'time', 'power'"),
        ("time,power¶2020-01-01,1", {"kind": "region"}, "wind, pv or load"),
        ("time,power¶2020-01-01,1", {"kind": "weather"}, "u and v"),
        ("time,power¶", {}, "no rows"),
        ("", {}, "empty"),
        ("PAR1 broken", {}, "cannot be read"),
        ("PK\x03\x04 broken", {}, "cannot be read"),
    ],
)
def test_errors_name_the_file_and_the_cause(read, text, options, message):
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        read(text, **options)


def test_options_settle_what_is_ambiguous(read):
    table = read("time;power¶01/02/2020;1.234", date_order="mdy", decimal=",")
    assert table.iloc[0].tolist() == [pd.Timestamp("2020-01-02"), 1234]


@pytest.mark.parametrize("option", ["timezone", "unit", "encoding", "date_order", "kind"])
def test_unknown_options(read, option):
    with pytest.raises(InputError, match="'what'"):
        read("time,power¶2020-01-01,1", **{option: "what"})


def test_files_must_agree_on_having_a_unit(read):
    with pytest.raises(InputError, match="`unit"):
        read("time,power (kW)¶2020-01-01,1", "time,power¶2020-01-02,1")


@pytest.mark.parametrize(("module", "limit"), [(formats, "MAX_ROWS"), (formats, "MAX_COLUMNS"), (formats, "MAX_BYTES")])
def test_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="limit of 1"):
        read("time,power¶2020-01-01,1¶2020-01-02,1¶")


@pytest.mark.parametrize(("since", "first_day"), [("2024-03-01", "2024-02-28"), ("2024-06-01", "2024-01-01")])
def test_a_parquet_files_old_runs_are_skipped_unless_all_are_old(since, first_day, tmp_path):
    time = pd.date_range("2024-01-01", "2024-03-10", freq="6h")
    pd.DataFrame({"time": time, "issued": time.floor("D"), "wind_speed": 5.0}).to_parquet(tmp_path / "runs.parquet")
    table = read_table(tmp_path / "runs.parquet", since=pd.Timestamp(since))
    assert table["time"].tolist() == time[time >= first_day].tolist()
