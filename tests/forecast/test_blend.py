"""Several vendors, their quantiles, and the model `blend`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from synthetic_farms import CAPACITY, forecast_with_codes, make_farm_tables, select_rows_before

import windlib
from windlib.data.read.vendors import group_by_vendor, match_vendors
from windlib.forecast.blend import BlendQueries, combine_members
from windlib.forecast.prediction_intervals import LEVELS

pytestmark = pytest.mark.usefixtures("short_training")

HISTORY, WEATHER = make_farm_tables(days=40, farms=("north",), timezone="Europe/Berlin")
OPTIONS = {"day_ahead": "10:00", "meter_delay": "1h", "capacity": CAPACITY}
VALUES = ["forecast", "q10", "q50", "q90"]


def make_vendor(noise, seed):
    """Return a vendor that issues at 09:30 for the next day."""
    error = noise * np.random.default_rng(seed).normal(size=len(HISTORY))
    issued = HISTORY["time"].dt.tz_localize(None).dt.normalize() - pd.Timedelta("14.5h")
    forecast = (HISTORY["power"] + error).clip(0, CAPACITY)
    return HISTORY[["time"]].assign(issued=issued.dt.tz_localize("Europe/Berlin"), forecast=forecast)


VENDORS = {"good": make_vendor(1, 1), "poor": make_vendor(5, 2)}


def get_rows(result, model):
    return result.forecasts[result.forecasts["model"] == model].set_index("time")


def test_weights_reach_the_inverse_variances_and_each_tail_holds_a_tenth():
    count, rng = 4000, np.random.default_rng(0)
    observations = rng.uniform(0.4, 0.6, count)
    members = observations[:, None] + rng.normal(size=(count, 3)) * [0.04, 0.02, 0.08]
    rows, zeros = np.arange(count), np.zeros(count, int)
    quantiles = members[:, :1] + 0.04 * ndtri(LEVELS)
    queries = BlendQueries(rows - 1, rows, zeros, members, quantiles, zeros > 0, observations, np.ones(count))
    means, quantiles = combine_members(queries, memory=1e6)
    assert means[0] == pytest.approx(members[0].mean())
    weights = np.linalg.lstsq(members[-500:], means[-500:])[0]
    np.testing.assert_allclose(weights, np.array([4, 16, 1]) / 21, atol=0.02)
    tails = (observations < quantiles[:, 2]).mean(), (observations > quantiles[:, -3]).mean()
    np.testing.assert_allclose(tails, 0.1, atol=0.015)


def test_a_vendors_proportional_bias_is_removed():
    count, rng = 2000, np.random.default_rng(0)
    observations = rng.uniform(0.2, 0.8, count)
    members = (observations[:, None] + rng.normal(size=(count, 2)) * 0.02) * [1, 0.7]
    rows, zeros = np.arange(count), np.zeros(count, int)
    quantiles = members[:, :1] + 0.02 * ndtri(LEVELS)
    queries = BlendQueries(rows - 1, rows, zeros, members, quantiles, zeros > 0, observations, np.ones(count))
    errors = (combine_members(queries, memory=500)[0] - observations)[-500:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(0.02 / np.sqrt(2), rel=0.1)


def test_blend_omits_late_vendors_and_reads_nothing_from_after_its_issue_time():
    options = OPTIONS | {"test_from": "2024-03-21"}
    is_late = VENDORS["good"]["time"].dt.day == 25
    vendors = {
        name: rows.assign(issued=rows["issued"] + pd.to_timedelta(is_late.astype(int), "h"))
        for name, rows in VENDORS.items()
    }
    result = windlib.backtest(HISTORY, WEATHER, present=vendors, **options)
    blend, default = get_rows(result, "blend"), get_rows(result, "default")
    np.testing.assert_allclose(blend.loc["2024-03-25", VALUES], default.loc["2024-03-25", VALUES], atol=1e-3)
    assert set(blend.loc["2024-03-25", "lacked"]) == {"present:good; present:poor"}
    scores = result.shared_scores.set_index("model")["RMSE"]
    assert scores["blend"] < scores[["default", "present:good", "present:poor"]].min()
    assert result.decision.comparisons[0].worse == "present:good"

    cutoff = pd.Timestamp("2024-04-02 10:00", tz="Europe/Berlin")
    history = HISTORY.assign(
        power=HISTORY["power"].mask(HISTORY["time"] >= cutoff - pd.Timedelta("1h"), lambda x: 0.9 * x)
    )
    vendors["good"].loc[vendors["good"]["issued"] > cutoff, "forecast"] *= 0.8
    altered = get_rows(windlib.backtest(history, WEATHER, present=vendors, **options), "blend")
    is_before = blend["issued"] <= cutoff
    np.testing.assert_allclose(altered.loc[is_before, VALUES], blend.loc[is_before, VALUES], atol=1e-6)
    assert not np.allclose(altered["forecast"], blend["forecast"])


def test_a_saved_blend_equals_the_backtest_and_survives_missing_inputs(tmp_path):
    result = windlib.backtest(HISTORY, WEATHER, present=VENDORS, test_from="2024-03-21", **OPTIONS)
    training = select_rows_before(HISTORY, "2024-03-20 09:00")
    windlib.fit(training, WEATHER, present=VENDORS, timezone="Europe/Berlin", **OPTIONS).save(tmp_path / "model")
    model = windlib.load(tmp_path / "model")

    def forecast(present, weather=WEATHER):
        return forecast_with_codes(model, HISTORY, weather, present=present, at="2024-04-04")

    table, codes = forecast(VENDORS)
    np.testing.assert_allclose(table[VALUES], get_rows(result, "blend").loc["2024-04-05", VALUES], atol=5e-3)
    assert "reference-missing" not in codes
    in_kilowatts = {"good": VENDORS["good"].assign(forecast=1000 * VENDORS["good"]["forecast"])}
    for present in None, in_kilowatts, {"good": VENDORS["good"][:0]}:
        table, codes = forecast(present)
        np.testing.assert_allclose(table[VALUES], get_rows(result, "default").loc["2024-04-05", VALUES], atol=5e-3)
        assert "reference-missing" in codes

    table, _ = forecast_with_codes(model, HISTORY, WEATHER, present=VENDORS, at="2024-04-04 09:15")
    assert table["lacked"].str.endswith("present:good; present:poor").all()  # the vendors issue at 09:30

    table, _ = forecast({"good": VENDORS["good"]}, weather=None)
    vendor = get_rows(result, "present:good").loc["2024-04-05", "forecast"]
    np.testing.assert_allclose(table["forecast"], vendor, atol=0.05 * CAPACITY)


@pytest.fixture(scope="module")
def blend_of_two_farms():
    history, weather = make_farm_tables(days=40, timezone="Europe/Berlin")
    noise = np.random.default_rng(0).normal(size=len(history))
    vendor = history.assign(power=(history["power"] + noise).clip(0, CAPACITY))
    training = select_rows_before(history, "2024-03-25")
    model = windlib.fit(training, weather, present=vendor, timezone="Europe/Berlin", **OPTIONS)
    return vendor, lambda present, at: forecast_with_codes(model, history, weather, present=present, at=at)


FEED_FAULTS = {
    "zeros": lambda power: 0 * power,
    "zeros from noon": lambda power: power.where(np.arange(len(power)) % 24 < 12, 0),
    "constant": lambda power: 0 * power + 0.4 * CAPACITY,
    "the previous day": lambda power: power.shift(24),
    "GW": lambda power: power / 1000,
    "per unit": lambda power: power / CAPACITY,
    "percent": lambda power: 100 * power / CAPACITY,
    "negative": lambda power: -power,
}


@pytest.mark.parametrize("fault", FEED_FAULTS.values(), ids=FEED_FAULTS)
def test_a_faulty_feed_equals_a_missing_one_for_that_farm_and_day(blend_of_two_farms, fault):
    vendor, forecast = blend_of_two_farms
    is_faulty = (vendor["farm"] == "up") & (vendor["time"].dt.strftime("%m-%d") == "03-28")
    faulty = vendor.assign(power=vendor["power"].mask(is_faulty, vendor.groupby("farm")["power"].transform(fault)))
    table, codes = forecast(faulty, "2024-03-27")
    assert "reference-missing" in codes
    assert table["lacked"].tolist() == np.where(table["farm"] == "up", "present", "").tolist()
    np.testing.assert_allclose(table[VALUES], forecast(vendor[~is_faulty], "2024-03-27")[0][VALUES], atol=1e-6)


def test_a_coarsely_rounded_feed_is_not_frozen(blend_of_two_farms):
    vendor, forecast = blend_of_two_farms
    rounded = vendor.assign(power=(vendor["power"] / 4).round() * 4)
    assert all("reference-missing" not in forecast(rounded, f"2024-03-{day}")[1] for day in (26, 27, 28, 29))


def test_a_faulty_week_is_not_learnt_from(blend_of_two_farms):
    vendor, forecast = blend_of_two_farms
    is_faulty = vendor["time"].dt.strftime("%m-%d").between("03-26", "03-30")
    table, codes = forecast(vendor.assign(power=vendor["power"].mask(is_faulty, 0)), "2024-04-03")
    assert "reference-missing" not in codes
    expected, _ = forecast(vendor[~is_faulty], "2024-04-03")
    np.testing.assert_allclose(table["forecast"], expected["forecast"], atol=0.02)


@pytest.mark.parametrize(
    ("headers", "scale"),
    [(["forecast", "q10", "q50", "q90"], 1), (["", "P90 (kW)", "P50 (kW)", "P10 (kW)"], 1000)],
)
def test_a_vendors_quantiles_are_scored(headers, scale):
    median = VENDORS["good"]["forecast"]
    quantiles = np.c_[median, median - 1, median, median + 2].clip(0, CAPACITY)
    vendor = HISTORY[["time"]].join(pd.DataFrame(scale * quantiles, columns=headers)).drop(columns="", errors="ignore")
    options = OPTIONS | {"test_from": "2024-03-21", "models": "persistence", "quantiles": 19}
    result = windlib.backtest(HISTORY, present=vendor, **options)
    is_tested = (HISTORY["time"] >= "2024-03-21").to_numpy()
    power, quantiles = HISTORY["power"][is_tested], quantiles[is_tested]
    scores = result.scores.set_index("model").loc["present"]
    assert scores["below_q10"] == pytest.approx(100 * (power < quantiles[:, 1]).mean())
    assert scores["above_q90"] == pytest.approx(100 * (power > quantiles[:, 3]).mean())
    np.testing.assert_allclose(get_rows(result, "present")[VALUES], quantiles, atol=1e-9)
    assert get_rows(result, "present")["q05"].isna().all() and get_rows(result, "persistence")["q05"].notna().all()


def test_exceedance_levels_are_read_as_quantiles():
    frame = VENDORS["good"][["issued", "time"]].assign(P90=1.0, P50=2.0, P10=4.0)
    frame.loc[1, "P10"] = -np.inf
    assert windlib.read_table(frame).loc[0, ["power", "q10", "q50", "q90"]].tolist() == [2, 1, 2, 4]


def test_vendors_are_named_by_their_files_and_matched_to_the_fit():
    names = group_by_vendor(["a_2024-01.csv", "a_2024-02.csv", "x/bid.csv", "y/bid.csv"])
    assert names == {"a": ["a_2024-01.csv", "a_2024-02.csv"], "x/bid": ["x/bid.csv"], "y/bid": ["y/bid.csv"]}
    assert match_vendors(["b"], ["a", "b"]) == ["b"]
    assert match_vendors(["today", "a"], ["a", "b"]) == ["b", "a"]
    with pytest.raises(windlib.InputError, match="today"):
        match_vendors(["today"], ["a", "b"])


@pytest.mark.parametrize("vendor_share", [1, 0.5])
def test_a_planned_outage_counts_once_whether_or_not_the_vendor_knows_it(vendor_share):
    present = VENDORS["good"].drop(columns="issued")
    model = windlib.fit(
        select_rows_before(HISTORY, "2024-03-20"), WEATHER, present=present, horizon=24, capacity=CAPACITY
    )
    history = select_rows_before(HISTORY, "2024-03-22")
    expected = model.forecast(history, WEATHER, present=present)["forecast"] / 2
    start = history["time"].max() + pd.Timedelta("1h")
    plan = pd.DataFrame({"time": [start], "availability": 0.5})
    factor = np.where(present["time"] >= start, vendor_share, 1)
    present = present.assign(forecast=factor * present["forecast"])
    actual = model.forecast(history, WEATHER, present=present, availability=plan)["forecast"]
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.1)
