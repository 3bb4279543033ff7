"""Cold start: a farm that has never reported power."""

import numpy as np
import pandas as pd
import pytest
from synthetic_farms import CAPACITY, make_farm_tables, select_rows_before

import windlib
from windlib.forecast.default.nwp_network import average_neighbour_deviations

HISTORY, WEATHER = make_farm_tables(days=70, farms=("a", "b", "new"))
NEIGHBOUR_HISTORY = select_rows_before(HISTORY[HISTORY["farm"] != "new"], "2024-04-20")
OBSERVED = HISTORY.query("farm == 'new' and time >= '2024-04-20'")["power"].to_numpy()
OPTIONS = {"horizon": "20d", "target": "new", "capacity": CAPACITY}


def test_the_neighbour_with_the_same_weather_has_the_largest_weight():
    weather = np.array([[[0.0], [0], [1], [0]]])
    deviations = np.array([[9, 0.1, -0.1, np.nan]])
    near, far = 0.02**-1.5, 1.02**-1.5
    shift = 0.1 * (near - far) / (near + far)
    assert np.ravel(average_neighbour_deviations(weather, deviations, np.ones(4), 0)) == pytest.approx(
        [shift, 0.01 + shift**2]
    )


@pytest.fixture(scope="module")
def reference_mse():
    """The MSE of a power curve that is fitted on the farm's real history."""
    history = select_rows_before(HISTORY, "2024-04-20")
    table = windlib.fit(history, WEATHER, model="power-curve", **OPTIONS).forecast(history, WEATHER)
    return np.mean((table["forecast"] - OBSERVED) ** 2)


@pytest.mark.parametrize("has_past_weather", [True, False])
def test_cold_start_rmse_is_close_to_that_with_a_history(has_past_weather, reference_mse):
    weather = WEATHER[has_past_weather | (WEATHER["farm"] != "new") | (WEATHER["time"] >= "2024-04-20")]
    model = windlib.fit(NEIGHBOUR_HISTORY, weather, **OPTIONS)
    table = model.forecast(NEIGHBOUR_HISTORY, weather, at="2024-04-20", strict=True)
    assert np.mean((table["forecast"] - OBSERVED) ** 2) < 1.15**2 * reference_mse
    assert 0.72 < pd.Series(OBSERVED).between(table["q10"], table["q90"]).mean() < 0.92


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"capacity": None}, "`capacity`"),
        ({"weather": None, "capacity": {"new": 20}}, "`capacity`"),
        ({"target": "nwe"}, "'nwe'"),
        ({"model": "persistence"}, "`model='default'`"),
    ],
)
def test_the_error_names_the_parameter_or_value(change, expected):
    options = {"weather": WEATHER, "horizon": "6h", "target": "new", "capacity": 20} | change
    with pytest.raises(windlib.InputError, match=expected):
        windlib.fit(NEIGHBOUR_HISTORY, **options)
