"""Which forecast to use: paired comparisons of the models of a backtest, and the decision that follows from them.

Models are compared only on the points that all of them forecast, and each comparison states their period.

References
----------
Block bootstrap: the R package boodd, after Carlstein (1986) and Künsch (1989),
https://rdrr.io/cran/boodd/man/blockboot.html
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from windlib.bootstrap import BootstrapScores, Estimate, compute_relative_improvement, estimate_effect, resample_mean
from windlib.forecast.models import BASELINES
from windlib.forecast.schedule import Issues
from windlib.forecast.scores import METRICS
from windlib.formatting import format_count, format_period, join_words

REFERENCE_MODEL = "present"
"""The model name of the reference forecast, which the user has today. Several are named "present:VENDOR"."""
MIN_BLOCKS = 4
"""With fewer bootstrap blocks, their variance is too uncertain for a confidence interval. Chosen, not tuned."""
BLOCK_LENGTH = pd.Timedelta("3D")
"""The bootstrap's block length, unless the horizon is longer: errors are correlated for days. Chosen, not tuned."""
MIN_SHARED_FRACTION = 0.5
"""A model joins the shared scores only if this fraction of the compared points remains. Chosen, not tuned."""


def is_reference(model: str) -> bool:
    return model.partition(":")[0] == REFERENCE_MODEL


def rename_vendors[T](vendors: Mapping[str, T]) -> dict[str, T]:
    """Return the values under the model name of each vendor's forecast."""
    return {REFERENCE_MODEL + f":{name}" * (len(vendors) > 1): value for name, value in vendors.items()}


def get_display_name(model: str) -> str:
    return f"your reference forecast {model.partition(':')[2]}".rstrip() if is_reference(model) else model


class SharedPoints(NamedTuple):
    """The observed points that all of `models` forecast: their `mask` (issue, point), and first and last time."""

    models: tuple[str, ...]
    mask: np.ndarray
    start: pd.Timestamp
    end: pd.Timestamp

    @property
    def size(self) -> int:
        return int(self.mask.sum())

    @property
    def period(self) -> str:
        return format_period(self.start, self.end) if self.size else "no period"


class PairedComparison(NamedTuple):
    """Two models on their shared points. The RMSE of `better` is `gain` % below that of `worse`."""

    better: str
    worse: str
    gain: Estimate
    shared_points: SharedPoints
    text: str

    @property
    def is_significant(self) -> bool:
        """Whether the 95% confidence interval of the gain lies above zero."""
        return bool(self.gain.low > 0)


class Decision(NamedTuple):
    """The `model` to use, whether the test shows that with 95% confidence, and the evidence, leading one first."""

    model: str
    is_significant: bool
    comparisons: tuple[PairedComparison, ...]


@dataclass(frozen=True, repr=False)
class ModelSelection:
    """The point forecasts of several models, and which of them is best.

    Attributes
    ----------
    times : DatetimeIndex
        The time of every row.
    issues : Issues
        When the forecasts were issued, about `stride` rows apart, and which rows they deliver.
    actual, points : ndarray, and dict of ndarray
        Per unit of capacity (issue, point): the observations while the farm was running, and each model's forecasts.
    """

    step: pd.Timedelta
    times: pd.DatetimeIndex
    issues: Issues
    stride: int
    actual: np.ndarray
    points: dict[str, np.ndarray]

    @cached_property
    def delivery_rows(self) -> np.ndarray:
        """The row of each (issue, point)."""
        return self.issues.delivery_rows

    @property
    def block_size(self) -> int:
        """The number of issues in a bootstrap block."""
        return int(np.ceil(max(BLOCK_LENGTH / self.step, self.actual.shape[1]) / self.stride))

    def get_scored_mask(self, *models: str) -> np.ndarray:
        """Return where the farm was running and all of `models` have a forecast."""
        return ~np.isnan(sum((self.points[model] for model in models), self.actual))

    def find_shared_points(self, *models: str) -> SharedPoints:
        mask = self.get_scored_mask(*models)
        rows = self.delivery_rows[mask]
        start, end = self.times[[rows.min(), rows.max()]] if len(rows) else (pd.NaT, pd.NaT)
        return SharedPoints(models, mask, start, end)

    def compute_error(self, metric: str, model: str, mask: np.ndarray) -> float:
        """Return one of `METRICS` at the points of `mask`, in % of capacity."""
        return float(METRICS[metric](self.points[model][mask], self.actual[mask])) if mask.any() else np.nan

    @cached_property
    def shared_points(self) -> SharedPoints:
        """The points on which all models are compared. A model that would remove most of them is excluded."""
        comparisons = self.decision.comparisons
        models = list(comparisons[0].shared_points.models) if comparisons else [self.decision.model]
        min_count = MIN_SHARED_FRACTION * self.get_scored_mask(*models).sum()
        for model in self.ranking:
            if model not in models and self.get_scored_mask(*models, model).sum() >= min_count:
                models.append(model)
        return self.find_shared_points(*models)

    def describe_shared_points(self) -> str:
        """Return the caption of `shared_scores`."""
        shared = self.shared_points
        if not shared.size:
            return ""
        text = f"Scores on {self._describe_count(shared)} that these models share, {shared.period}."
        if excluded := [get_display_name(model) for model in self.points if model not in shared.models]:
            text += f" Excluded, for lack of forecasts at those points: {join_words(excluded)}."
        return text

    def _describe_count(self, shared: SharedPoints) -> str:
        observed_count = int(self.get_scored_mask().sum())
        return f"the {f'{shared.size:,} of ' * (shared.size < observed_count)}{format_count(observed_count, 'point')}"

    @cached_property
    def ranking(self) -> list[str]:
        """The models, best first, by the number of paired comparisons that each loses (Copeland's method)."""

        def compute_sort_key(model: str) -> tuple[int, float]:
            masks = {other: self.get_scored_mask(model, other) for other in self.points}
            loss_count = sum(
                self.compute_error("RMSE", other, mask) < self.compute_error("RMSE", model, mask)
                for other, mask in masks.items()
            )
            return loss_count, np.nan_to_num(self.compute_error("RMSE", model, masks[model]), nan=np.inf)

        return sorted(self.points, key=compute_sort_key)

    def find_best_comparator(self, model: str, candidates: Collection[str]) -> str | None:
        """Return the best of `candidates`, other than `model`, that shares a point with it."""
        others = (name for name in self.ranking if name in candidates and name != model)
        return next((name for name in others if self.get_scored_mask(model, name).any()), None)

    def compare_pair(self, first: str, second: str) -> PairedComparison:
        """Compare two models on their shared points, of which there must be at least one."""
        shared = self.find_shared_points(first, second)
        better, worse = sorted(shared.models, key=lambda model: self.compute_error("RMSE", model, shared.mask))
        estimate = compute_rmse_gain(self, better, worse)
        text = (
            f"The RMSE of {get_display_name(better)} is {estimate.value:.1f}% lower than that of "
            f"{get_display_name(worse)}"
        )
        if not np.isnan(estimate.low):
            text += f" (95% confidence interval {estimate.low:.1f}% to {estimate.high:.1f}%)"
        text += f", on {self._describe_count(shared)} that both forecast, {shared.period}."
        if np.isnan(estimate.low):
            min_days = np.ceil(MIN_BLOCKS * self.block_size * self.stride * self.step / pd.Timedelta("1D"))
            text += f" That is too short for a confidence interval, which needs {min_days:.0f} days."
        elif estimate.low <= 0:
            text += " The difference is not significant."
        return PairedComparison(better, worse, estimate, shared, text)

    @cached_property
    def decision(self) -> Decision:
        """A model must beat the best baseline, and then the best reference forecast, with 95% confidence."""
        models = [model for model in self.ranking if not is_reference(model)] or self.ranking
        best = models[0]
        other_kind = [model for model in models if (model in BASELINES) != (best in BASELINES)]
        comparator = self.find_best_comparator(best, other_kind) or self.find_best_comparator(best, models)
        among_models = (self.compare_pair(best, comparator),) if comparator else ()
        is_significant = any(pair.is_significant and pair.better == best for pair in among_models)
        keeps_baseline = comparator in BASELINES and best not in BASELINES and not is_significant
        choice = comparator if comparator and keeps_baseline else best

        reference = self.best_reference
        if reference is None or reference in models:
            return Decision(choice, is_significant, among_models)
        candidates = [choice, best]
        if not self.get_scored_mask(best, reference).any():
            candidates.append(self.find_best_comparator(reference, models) or best)
        with_reference = [
            self.compare_pair(model, reference)
            for model in dict.fromkeys(candidates)
            if self.get_scored_mask(model, reference).any()
        ]
        if not with_reference:
            return Decision(choice, is_significant, among_models)
        for pair in with_reference:
            if pair.is_significant and pair.better != reference:
                return Decision(pair.better, True, (pair, *among_models))
        return Decision(reference, with_reference[-1].is_significant, (with_reference[-1], *among_models))

    @property
    def main_model(self) -> str:
        """The best model that is neither a baseline nor a reference forecast, or else the recommended one."""
        return next(
            (name for name in self.ranking if not (name in BASELINES or is_reference(name))), self.decision.model
        )

    @property
    def best_reference(self) -> str | None:
        return next(filter(is_reference, self.ranking), None)

    def describe_decision(self) -> str:
        model, is_significant, comparisons = self.decision
        if not self.get_scored_mask().any():
            return f"No power was observed in the test, so {model} could not be scored."
        if not comparisons:
            rmse = self.compute_error("RMSE", model, self.get_scored_mask(model))
            return f"The RMSE of {model} is {rmse:.2f}% of capacity. There is no other forecast to compare it with."
        advice = f"Use {get_display_name(model)}{'' if is_significant else ' for now'}."
        return " ".join([advice, *(pair.text for pair in comparisons)])


def compute_rmse_gain(result: ModelSelection, model: str, reference: str) -> Estimate:
    """Return by how many % the RMSE of `model` is below that of `reference`, on the points that both forecast.

    Parameters
    ----------
    result : BacktestResult
        The result of one farm. That of a fleet gives the gain of its sum.
    model, reference : str
        Two of its models.

    Returns
    -------
    Estimate
        The gain in %, with a 95% confidence interval from a paired block bootstrap. The interval is NaN if the
        points lie in fewer than `MIN_BLOCKS` blocks.
    """
    mask = result.get_scored_mask(model, reference)
    if not mask.any():
        return Estimate(np.nan)

    def resample_rmse(name: str) -> BootstrapScores:
        squared = np.where(mask, (result.points[name] - result.actual) ** 2, np.nan)
        mean = resample_mean(squared[None], result.block_size)
        return BootstrapScores(np.sqrt(mean.values) + 1e-12, mean.sample_size)

    scores = resample_rmse(model), resample_rmse(reference)
    estimate = estimate_effect(compute_relative_improvement, *scores)
    return estimate if scores[0].sample_size >= MIN_BLOCKS else Estimate(estimate.value)
