import numpy as np
import pandas as pd
from synthetic_regions import make_days

from windlib.scenarios.days import classify_weather, to_days


def test_dst_leap_days_and_partial_days_shift_no_profile():
    time = pd.date_range("2020-02-27 06:00", "2020-10-27 11:45", freq="15min", tz="Etc/GMT-1")
    region = pd.DataFrame({"time": time.tz_convert("Europe/Berlin"), "load": time.hour + time.minute / 60})
    hole = region["time"].between("2020-05-05 10:00+02:00", "2020-05-05 11:00+02:00")  # five values
    filled = region["time"].between("2020-06-06 10:00+02:00", "2020-06-06 10:45+02:00")  # four
    days = to_days(region[~hole & ~filled])
    assert [str(date.date()) for date in days.dropped] == ["2020-02-27", "2020-05-05", "2020-10-27"]
    assert {"2020-02-29", "2020-03-29", "2020-10-25"} <= set(days.dates.strftime("%F"))
    np.testing.assert_allclose(days.values[:, 0], np.tile(np.arange(96) / 4, (len(days), 1)))


def test_weather_classes():
    days = make_days([[[wind] * 2, [0, pv]] for wind, pv in ((10, 100), (2, 50), (1, 10))], ("wind", "pv"))
    assert classify_weather(days).to_numpy().tolist() == [
        ["clear", "windy"],
        ["cloudy", "breezy"],
        ["overcast", "calm"],
    ]
