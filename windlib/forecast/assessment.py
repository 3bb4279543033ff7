"""Scores of a table of forecasts, including those by which grid operators assess a farm."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from windlib.errors import InputError
from windlib.forecast.prediction_intervals import compute_pinball_loss

MIN_GROUP_FRACTION = 0.25
"""A month or lead time can be the worst only with this fraction of the largest one's points. Chosen, not tuned."""


@dataclass(frozen=True)
class Thresholds:
    """A grid operator's thresholds. The defaults implement no particular standard.

    Parameters
    ----------
    tolerance : float
        The largest permitted error of a point, in % of capacity.
    accuracy : float
        The daily accuracy that a day must reach, in %.
    """

    tolerance: float = 25
    accuracy: float = 80

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= 100:
                raise InputError(f"`{name}={value:g}` is out of range: thresholds are percentages from 0 to 100.")


def get_thresholds(thresholds: Thresholds | None) -> Thresholds:
    """Return the option `thresholds`, or its default."""
    if not isinstance(thresholds, Thresholds | None):
        raise InputError(f"`thresholds` is a windlib.forecast.assessment.Thresholds, not {thresholds!r}.")
    return thresholds or Thresholds()


def compute_daily_accuracy(table: pd.DataFrame, capacity: float | np.ndarray) -> pd.Series:
    """Return 100 x (1 - nRMSE) for each local calendar day. `capacity` is one value, or one for each row."""
    squared = ((table["forecast"] - table["actual"]) / capacity) ** 2
    return 100 * (1 - squared.groupby(table["time"].dt.tz_localize(None).dt.floor("D")).mean().dropna() ** 0.5)


def compute_scores(table: pd.DataFrame, capacity: float | np.ndarray, thresholds: Thresholds) -> dict[str, float]:
    """Return the errors in % of `capacity` and the rates in %, for a `table` as from `BacktestResult.build_table`."""
    errors = compute_group_errors(table, capacity, np.zeros(len(table), int)).reindex([0]).loc[0]
    daily_accuracy = compute_daily_accuracy(table, capacity)
    absolute_error = 100 * abs(table["forecast"] - table["actual"]) / capacity
    return errors.drop("points").to_dict() | {
        "daily_accuracy": daily_accuracy.mean(),
        "days_passed": 100 * (daily_accuracy >= thresholds.accuracy - 1e-9).mean(),
        "within_tolerance": 100 * (absolute_error <= thresholds.tolerance + 1e-9).mean(),
    }


def compute_group_errors(table: pd.DataFrame, capacity: float | np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Return the errors of `compute_scores` and the number of `points`, for each value of `groups`.

    The scores of the quantiles use the rows that have them, and clip an observation to zero and capacity.
    """
    values = table[["forecast", "actual", "q10", "q50", "q90"]].to_numpy() / np.reshape(capacity, (-1, 1))
    error, actual, quantiles = values[:, 0] - values[:, 1], values[:, 1], values[:, 2:]
    has_interval = np.isfinite(quantiles).all(axis=1)
    below = np.where(has_interval, actual.clip(0, 1) < quantiles[:, 0], np.nan)
    above = np.where(has_interval, actual.clip(0, 1) > quantiles[:, 2], np.nan)
    losses = {
        "MAE": abs(error),
        "RMSE": error**2,
        "bias": error,
        "pinball": compute_pinball_loss(quantiles, actual, np.array([0.1, 0.5, 0.9])),
        "coverage": 1 - below - above,
        "below_q10": below,
        "above_q90": above,
    }
    grouped = pd.DataFrame(losses).groupby(groups)
    means = grouped.mean()
    return (100 * means.assign(RMSE=means["RMSE"] ** 0.5)).assign(points=grouped.size())


def label_worst_groups(errors: pd.DataFrame) -> pd.Series:
    """Return, for each row of `compute_group_errors`, the measures in which it is the worst, such as "RMSE, bias"."""
    measures = errors[["RMSE", "bias", "below_q10", "above_q90"]].abs()
    eligible = measures[errors["points"] >= MIN_GROUP_FRACTION * errors["points"].max()]
    eligible = eligible.loc[:, (eligible > 0).any()]
    worst = eligible.idxmax() if eligible.size else pd.Series()
    return pd.Series([", ".join(worst.index[worst == group]) for group in errors.index], errors.index, str)
