import pandas as pd
import pytest

from windlib import InputError, read_table

RUNS = pd.date_range("2024-03-30", periods=4, freq="12h")
TABLE = pd.DataFrame([(run, lead) for run in RUNS for lead in range(1, 37)], columns=["run", "lead"])
TABLE = TABLE.assign(valid=TABLE["run"] + pd.to_timedelta(TABLE["lead"], "h"), speed=1 + TABLE.index / 100)
RUN, LEAD, VALID = TABLE["run"], TABLE["lead"], TABLE["valid"]


def read_runs(tmp_path, table, **options):
    pd.DataFrame(table).assign(wind_speed=TABLE["speed"]).to_csv(tmp_path / "runs.csv", index=False)
    return read_table(tmp_path / "runs.csv", **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"issued": RUN, "lead": LEAD},
        {"Run time": RUN, "Lead time (min)": 60 * LEAD},
        {"run": RUN, "lead_hours": LEAD},
        {"time": RUN, "step": VALID - RUN},
        {"date": RUN.dt.strftime("%Y%m%d%H"), "hors": LEAD},
        {"init": RUN, "horizon": LEAD.astype(str) + "h"},
        {"time": VALID, "lead": LEAD},
        {"valid_time": VALID, "forecast_hour": LEAD},
    ],
    ids=lambda columns: "+".join(columns),
)
@pytest.mark.parametrize("kind", [None, "weather"])
def test_a_run_and_a_lead_give_the_time(tmp_path, columns, kind):
    expected = read_runs(tmp_path, {"issued": RUN, "time": VALID})
    pd.testing.assert_frame_equal(read_runs(tmp_path, columns, kind=kind), expected)


def test_columns_of_any_name(tmp_path):
    actual = read_runs(tmp_path, {"a": RUN, "b": LEAD}, columns={"issued": "a", "lead": "b"})
    pd.testing.assert_frame_equal(actual, read_runs(tmp_path, {"issued": RUN, "time": VALID}))


def test_a_lead_counts_elapsed_hours_across_a_clock_change(tmp_path):
    table = read_runs(tmp_path, {"issued": RUN, "lead": LEAD}, timezone="Europe/Berlin")
    assert sorted((table["time"] - table["issued"]).unique()) == list(pd.to_timedelta(range(1, 37), "h"))


def test_a_lead_beside_both_times_stays_an_input(tmp_path):
    assert "lead" in read_runs(tmp_path, {"issued": RUN, "time": VALID, "lead": LEAD})


@pytest.mark.parametrize(("lead", "message"), [(60 * LEAD, "needs a unit"), (-LEAD, "row 2.*is no duration")])
def test_a_doubtful_lead_is_rejected(tmp_path, lead, message):
    with pytest.raises(InputError, match=message):
        read_runs(tmp_path, {"issued": RUN, "lead": lead})


@pytest.mark.parametrize("date", ["date", "run date"])
def test_a_runs_hour_in_a_separate_column_is_not_lost(tmp_path, date):
    with pytest.raises(InputError, match="hour of each run"):
        read_runs(tmp_path, {date: RUN.dt.date, "run hour": RUN.dt.hour, "lead": LEAD})
