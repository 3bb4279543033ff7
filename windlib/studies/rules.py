"""The rules that test a claim: `Comparison`, `ExactValue` and `Untestable`.

A verdict is one decision: on which side of the threshold the 95% confidence interval lies. That is a minimum-effect
test together with its inferiority counterpart.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from windlib.bootstrap import (
    EffectReplicates,
    Estimate,
    compute_bootstrap_variance,
    compute_half_width,
    compute_relative_improvement,
    draw_block_weights,
    resample_effect,
)
from windlib.studies.records import Measure, Place, Runs, ScoreKey, to_measure

REPLICATED = "Replicated"
NOT_REPLICATED = "Not replicated"
INCONCLUSIVE = "Inconclusive"
UNTESTABLE = "Not testable"
VERDICT_MEANINGS = {
    REPLICATED: "the 95% confidence interval lies wholly on the claim's side of the threshold",
    NOT_REPLICATED: "the interval lies wholly on the other side",
    INCONCLUSIVE: "the interval contains the threshold",
    UNTESTABLE: "the claim is tied to the authors' data, or ours lacks what it needs",
}
VERDICTS = tuple(VERDICT_MEANINGS)
MISSING_DATA_NOTE = "the data lacks what this needs"
MIN_RUN_PERCENT = 80
"""The percentage of runs that a descriptive claim must fit. Chosen, not tuned."""
MIN_CASE_COUNT = 3
"""With fewer cases or clusters, the interval omits the variance between them, and holds for those alone."""
TAIL_PROBABILITY = 0.025
"""The probability on each side of a 95% confidence interval."""
MAX_DATA_MULTIPLE = 100
"""A note names no larger multiple of the data, since the estimate then lies too near the threshold to tell."""


class ClaimResult(NamedTuple):
    """The result of one rule. The fields are columns of `claims.csv`.

    Attributes
    ----------
    at_most : bool
        Whether the claim needs a value of at most `threshold`, instead of at least.
    better_cases : float
        The number of cases in which every contrast is positive or, for a descriptive claim, meets the threshold.
    prediction_low, prediction_high : float
        The 95% prediction interval of the effect in one new case.
    """

    comparison: str
    verdict: str
    unit: str
    paper: float = np.nan
    threshold: float = np.nan
    at_most: bool = False
    ours: float = np.nan
    low: float = np.nan
    high: float = np.nan
    cases: int = 0
    better_cases: float = np.nan
    prediction_low: float = np.nan
    prediction_high: float = np.nan
    note: str = ""


class Contrast(NamedTuple):
    """An `effect`: a function with one argument for each of `score_keys`, which receives that key's scores.

    If `geometric`, the effect is a relative increase in %, and the cases are pooled by the geometric mean of their
    ratios. That suits a score that spans orders of magnitude, where one case would dominate the arithmetic mean.
    No effect can exceed `maximum`.
    """

    name: str
    effect: Callable[..., np.ndarray]
    score_keys: tuple[ScoreKey, ...]
    geometric: bool = False
    maximum: float = np.inf


def over(
    method: str, baseline: str, measure: Measure | str, effect: Callable[..., np.ndarray] = compute_relative_improvement
) -> Contrast:
    """Build the contrast of a method with a baseline.

    Parameters
    ----------
    method, baseline : str
        The names under which the two were recorded.
    measure : Measure or str
        The measure on which they are compared.
    effect : callable, optional
        A function of their two scores. The default is the relative reduction of the error, in %.

    Returns
    -------
    Contrast
    """
    measure = to_measure(measure)
    score_keys = (method, measure), (baseline, measure)
    maximum = 100 if effect is compute_relative_improvement else np.inf
    return Contrast(f"{method} over {baseline}, {measure}", effect, score_keys, maximum=maximum)


def mean_of(method: str, measure: Measure | str) -> Contrast:
    """Build the contrast of a descriptive claim, whose effect is the score itself."""
    return Contrast(f"{method}, {measure}", np.asarray, ((method, to_measure(measure)),))


@dataclass(frozen=True)
class Comparison:
    """A rule that tests an effect, pooled over all cases that have the records it needs. Call it with `Runs`.

    With several contrasts, such as one for each baseline, the least favourable is reported. The claim needs all of
    them, so the bound on its side is the least favourable of their bounds (an intersection-union test). One is enough
    to refute it, so the other bound has a Bonferroni correction.

    Parameters
    ----------
    contrasts : sequence of Contrast
        The effects that must all hold.
    label : str, optional
        The description in tables. The default is the name of the first contrast.
    unit : str, default "%"
        The unit of the effect.
    paper : float, optional
        The effect that the paper reports, in `unit`. The threshold is half of it.
    default_threshold : float, default 10
        The threshold, in `unit`, if the paper reports no value.
    missing_note : str, optional
        The note if no case has the records.
    at_most : bool, default False
        The claim needs an effect of at most the threshold, instead of at least.
    limits : (float, float), optional
        The range of possible effects, such as (-1, 1) for a correlation, to which the intervals are clipped.
        A relative reduction of an error is at most 100% in any case.
    shared_seeds : bool, default False
        Allow for a seed that favours a method in every case, as it can if all cases use the same initial weights.
    """

    contrasts: Sequence[Contrast]
    label: str = ""
    unit: str = "%"
    paper: float = np.nan
    default_threshold: float = 10
    missing_note: str = MISSING_DATA_NOTE
    at_most: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)
    shared_seeds: bool = False

    @property
    def threshold(self) -> float:
        """The smallest effect that counts as the claimed one, or the largest if `at_most`."""
        return self.default_threshold if np.isnan(self.paper) else self.paper / 2

    @property
    def score_keys(self) -> list[ScoreKey]:
        return [key for contrast in self.contrasts for key in contrast.score_keys]

    def __call__(self, runs: Runs) -> ClaimResult:
        label = self.label or self.contrasts[0].name
        result = ClaimResult(label, UNTESTABLE, self.unit, self.paper, self.threshold, self.at_most)
        cases = self._group_tracks(runs)
        if not cases:
            return result._replace(note=self.missing_note)
        clusters = [tracks[0].cluster or str(tracks[0][:2]) for tracks in cases]
        effects = [
            PooledEffect(_bootstrap_cases(contrast, runs, cases), clusters, contrast.geometric, self.shared_seeds)
            for contrast in self.contrasts
        ]
        if not all(np.isfinite(effect.value) for effect in effects):
            return result._replace(cases=len(cases), note="some runs diverged, or had nothing to score")

        sign = -1 if self.at_most else 1
        weakest = min(effects, key=lambda effect: sign * effect.value)
        corrected_tail = TAIL_PROBABILITY / len(effects)
        pessimistic = min(sign * effect.compute_bound(-sign, TAIL_PROBABILITY) for effect in effects)
        optimistic = min(sign * effect.compute_bound(sign, corrected_tail) for effect in effects)
        limits = self.limits[0], min(self.limits[1], max(contrast.maximum for contrast in self.contrasts))
        low, high = np.sort(np.clip([sign * pessimistic, sign * optimistic], *limits))
        prediction = np.clip(weakest.compute_prediction_interval(), *limits)
        estimate = Estimate(weakest.value, float(low), float(high))
        verdict = classify_effect(estimate, self.threshold, self.at_most)

        by_case = np.min([sign * effect.by_case for effect in effects], axis=0)
        if len(self.score_keys) == len(self.contrasts):  # a descriptive claim
            better_count = int((by_case >= sign * self.threshold).sum())
            outcome = f"at {'most' if self.at_most else 'least'} {self.threshold:g}{'%' * (self.unit == '%')}"
        else:
            better_count, outcome = int((by_case > 0).sum()), "better"
        notes = [f"{outcome} in {better_count} of {len(cases)} cases"]
        if len(effects) > 1:
            notes.append(f"the least favourable contrast is {self.contrasts[effects.index(weakest)].name}")
        if len(set(clusters)) < MIN_CASE_COUNT:
            notes.append("too few independent cases to generalise")
        if verdict == INCONCLUSIVE:
            multiple = estimate_data_multiple(estimate, self.threshold)
            amount = f"about {multiple}" if multiple <= MAX_DATA_MULTIPLE else f"over {MAX_DATA_MULTIPLE}"
            notes.append(f"{amount} times as much data would settle it")
        return result._replace(
            verdict=verdict,
            ours=estimate.value,
            low=estimate.low,
            high=estimate.high,
            cases=len(cases),
            better_cases=better_count,
            prediction_low=prediction[0],
            prediction_high=prediction[1],
            note="; ".join(notes),
        )

    def _group_tracks(self, runs: Runs) -> list[list[Place]]:
        """Return, for each case, its tracks that have a record for all `score_keys`."""
        first, *others = (runs.get_records(*key) for key in self.score_keys)
        tracks_by_case = defaultdict(list)
        for track, record in first.items():
            if all(track in records for records in others):
                tracks_by_case[track[:2]].append(record.place)
        return list(tracks_by_case.values())


@dataclass(frozen=True)
class ExactValue:
    """A rule for a claim that arithmetic decides, without data. The fields are those of `ClaimResult`."""

    label: str
    value: float
    unit: str
    threshold: float
    at_most: bool = False
    note: str = ""

    @property
    def score_keys(self) -> list[ScoreKey]:
        return []

    def __call__(self, runs: Runs) -> ClaimResult:
        estimate = Estimate(self.value, self.value, self.value)
        verdict = classify_effect(estimate, self.threshold, self.at_most)
        result = ClaimResult(self.label, verdict, self.unit, np.nan, self.threshold, self.at_most, *estimate)
        return result._replace(note=self.note)


@dataclass(frozen=True)
class Untestable:
    """A rule for a claim that only the authors' data could test. It reports our value, and the `reason`."""

    method: str
    measure: Measure
    unit: str
    reason: str
    paper: float = np.nan

    @property
    def score_keys(self) -> list[ScoreKey]:
        return [(self.method, self.measure)]

    def __call__(self, runs: Runs) -> ClaimResult:
        value, case_count = _average_score(runs, self.method, self.measure)
        label = str(self.measure)
        return ClaimResult(label, UNTESTABLE, self.unit, self.paper, ours=value, cases=case_count, note=self.reason)


type Rule = Comparison | ExactValue | Untestable


def require_recordable(rule: Rule, recordable: Collection[ScoreKey]) -> None:
    """Raise `ValueError` if `rule` selects a score outside `recordable`, which would otherwise be "Not testable".

    An empty `recordable`, as for a paper without published records, accepts every rule.
    """
    for method, measure in rule.score_keys:
        if recordable and (method, measure) not in recordable:
            names = [f"{known_method}: {known_measure}" for known_method, known_measure in recordable]
            closest = get_close_matches(f"{method}: {measure}", names, cutoff=0)
            raise ValueError(
                f"A rule selects method={method!r} with measure={str(measure)!r}, which the study does not record. "
                f"The closest are {closest}. If only some data gives this score, list it in findings(recordable=...)."
            )


def classify_effect(effect: Estimate, threshold: float, at_most: bool = False) -> str:
    """Return the verdict from the position of the confidence interval relative to `threshold`."""
    if np.isnan(effect.low):
        return UNTESTABLE
    holds = [bound <= threshold if at_most else bound >= threshold for bound in (effect.low, effect.high)]
    if all(holds):
        return REPLICATED
    return INCONCLUSIVE if any(holds) else NOT_REPLICATED


def estimate_data_multiple(effect: Estimate, threshold: float) -> int:
    """Return the multiple n of the data at which an interval that shrinks as 1/√n excludes `threshold`."""
    if effect.value == threshold:
        return MAX_DATA_MULTIPLE + 1
    bound = effect.high if effect.value < threshold else effect.low
    return math.floor(((bound - effect.value) / (threshold - effect.value)) ** 2) + 1


def _bootstrap_cases(contrast: Contrast, runs: Runs, cases: list[list[Place]]) -> list[EffectReplicates]:
    """Return the bootstrap replicates of `contrast` in each case, averaged over its tracks."""
    records = [runs.get_records(*key) for key in contrast.score_keys]
    replicates = []
    for tracks in cases:
        by_track = [resample_effect(contrast.effect, *(by[track[:3]].scores for by in records)) for track in tracks]
        over_time, over_seeds, block_counts, seed_counts = zip(*by_track, strict=True)
        means = np.mean(over_time, axis=0), np.mean(over_seeds, axis=0)
        replicates.append(EffectReplicates(*means, min(block_counts), max(seed_counts)))
    return replicates


class PooledEffect:
    """The mean effect over cases, with the variances of a paired bootstrap over time, seeds, cases and clusters.

    Parameters
    ----------
    cases : sequence of EffectReplicates
        The replicates of each case. All use the same resamples, which preserves their covariance, such as that of a
        year's weather.
    clusters : sequence of str
        The cluster of each case.
    geometric : bool
        Pool the logarithms of the ratios, as `Contrast` describes.
    shared_seeds : bool
        Keep the covariance between cases over seeds too. Otherwise each case's seeds are an independent sample.
    """

    def __init__(
        self, cases: Sequence[EffectReplicates], clusters: Sequence[str], geometric: bool, shared_seeds: bool
    ) -> None:
        def to_pooling_scale(effects: list) -> np.ndarray:
            return np.log1p(np.array(effects) / 100) if geometric else np.array(effects)

        self.geometric = geometric
        self.by_case = np.array([case.time_replicates[0] for case in cases])
        self._scaled = to_pooling_scale(list(self.by_case))
        self.value = self._shift_mean(0)
        stop = min(len(case.time_replicates) for case in cases)  # methods that are rerun on resamples have few
        block_count = min(max(case.sample_size for case in cases), stop - 1)
        over_time = to_pooling_scale([case.time_replicates[1:stop] for case in cases])
        over_seeds = to_pooling_scale([case.seed_replicates for case in cases])
        # Each source of noise has the replicates of the cases that it affects, and a sample size.
        sources = [(over_time, block_count)]
        if shared_seeds:
            sources.append((over_seeds, max(case.seed_count for case in cases)))
        else:
            sources += [(values[None], case.seed_count) for values, case in zip(over_seeds, cases, strict=True)]
        sizes = [size for _, size in sources]
        within = np.array([compute_bootstrap_variance(values.sum(axis=0), size) for values, size in sources])
        # The variance between cases already contains each one's independent noise, but not the noise that they share.
        independent = np.array([compute_bootstrap_variance(values, size).sum() for values, size in sources])
        shared = (within - independent).clip(min=0) / len(cases) ** 2

        self._variance_models = [(within / len(cases) ** 2, sizes)]
        for groups in (np.arange(len(cases)), np.unique(clusters, return_inverse=True)[1]):
            if (group_count := int(groups.max()) + 1) >= MIN_CASE_COUNT:
                weights = draw_block_weights(group_count)[1:, groups]
                between = compute_bootstrap_variance(weights @ self._scaled / weights.sum(axis=1), group_count)
                self._variance_models.append((np.r_[between, shared], [group_count, *sizes]))

    def compute_bound(self, side: int, tail_probability: float) -> float:
        """Return the lower (`side=-1`) or the upper (`side=1`) confidence bound."""
        return self._shift_mean(side * self._compute_margin(tail_probability))

    def compute_prediction_interval(self) -> tuple[float, float]:
        """Return the 95% prediction interval for one new case, or NaN if there are too few cases."""
        if len(self.by_case) < MIN_CASE_COUNT:
            return np.nan, np.nan
        spread = compute_half_width([self._scaled.var(ddof=1)], [len(self.by_case)])
        margin = math.hypot(spread, self._compute_margin(TAIL_PROBABILITY))
        return self._shift_mean(-margin), self._shift_mean(margin)

    def _compute_margin(self, tail_probability: float) -> float:
        """Return the widest half-width of Student's t: for these cases, for new cases or for new clusters."""
        return max(compute_half_width(variances, sizes, tail_probability) for variances, sizes in self._variance_models)

    def _shift_mean(self, offset: float) -> float:
        """Add `offset` to the mean on the pooling scale, and return the result in the unit of the effect."""
        shifted = self._scaled.mean() + offset
        return float(100 * np.expm1(shifted) if self.geometric else shifted)


def _average_score(runs: Runs, method: str, measure: Measure) -> tuple[float, int]:
    """Return the mean of the finite scores over seeds, then tracks, then cases, and the number of cases."""
    scores_by_case = defaultdict(list)
    for track, record in runs.get_records(method, measure).items():
        if np.isfinite(record.scores.mean):
            scores_by_case[track[:2]].append(record.scores.mean)
    case_means = [np.mean(scores) for scores in scores_by_case.values()]
    return float(np.mean(case_means)) if case_means else np.nan, len(case_means)
