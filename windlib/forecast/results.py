"""The result of a backtest: its tables and its summary, for one farm or for a fleet."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy import jinja2

from windlib.data.schema import DAY, HOUR, format_quantile_name
from windlib.errors import Diagnostic, InputError
from windlib.forecast.assessment import Thresholds, compute_group_errors, compute_scores, label_worst_groups
from windlib.forecast.models import BASELINES
from windlib.forecast.prediction_intervals import OUTPUT_LEVELS, interpolate_quantiles
from windlib.forecast.schedule import Schedule
from windlib.forecast.scores import METRICS
from windlib.forecast.selection import ModelSelection, PairedComparison, SharedPoints, get_display_name, is_reference
from windlib.formatting import format_count, join_words

MIX_MODEL = "the recommended mix"
"""The model name of the sum of the farms' recommended forecasts."""
TOTAL = "total"
SOME_INPUT = "some farm's input"
"""The total's value of `lacked` where any farm's is not empty."""
MAX_LEAD_BINS = 26
"""The lead times are grouped into at most this many bins, which is one for each hour of a day-ahead forecast."""

_NOTEBOOK_TEMPLATE = """<p>{{ headline }}</p>{{ table | safe }}
{%- for note in notes %}<p><small>{{ note }}</small></p>{% endfor %}"""
_WORST_CLAUSES = {
    "RMSE": "an RMSE of {:.1f}%",
    "bias": "a bias of {:+.1f}%",
    "below_q10": "{:.1f}% of observations below q10",
    "above_q90": "{:.1f}% above q90",
}


def reject_total_as_farm_name(targets: Collection[str]) -> None:
    if any(name.casefold() == TOTAL for name in targets):
        raise InputError(
            f"One of the farms is itself named {TOTAL!r}, like the rows that `total` adds. Rename it, or exclude it "
            "with `target`."
        )


def build_quantile_columns(quantiles: np.ndarray, levels: np.ndarray) -> dict[str, np.ndarray]:
    """Return a flat column for each of `levels`."""
    values = interpolate_quantiles(quantiles, levels).reshape(-1, len(levels))
    return {format_quantile_name(level): values[:, index] for index, level in enumerate(levels)}


class Recommendation(NamedTuple):
    """The `model` to use, and a `text` with the evidence."""

    model: str
    text: str


class RecommendedTotal(NamedTuple):
    """The sum of each farm's recommended forecast, which is `model` in `result`, and its `comparison`."""

    result: BacktestResult
    model: str
    shared_points: SharedPoints
    comparison: PairedComparison | None


@dataclass(frozen=True, repr=False)
class BacktestResult(ModelSelection, Mapping[str, "BacktestResult"]):
    """Several models' forecasts of one farm or of a fleet, with their scores.

    It maps each farm, and any "total", to the result of that farm alone. A fleet's tables start with a column `farm`,
    and its arrays describe the sum of its farms. Arrays are shaped (issue, point), per unit of each point's capacity.

    Attributes
    ----------
    capacity : float
        The latest capacity, in the unit of power.
    installed : ndarray
        The capacity at each point, in the unit of power.
    training : Timedelta
        The amount of observed power before the test.
    last : int
        The row of the last observation.
    metered : ndarray
        The observations in all hours, outages included.
    quantiles, missing_inputs : dict of ndarray
        Each model's quantiles at `LEVELS` on a further axis, and its column `lacked`.
    past_levels : dict of ndarray
        For a total: the quantile level of each observation in training, for each model.
    has_issue_times : dict of bool
        For the input "weather" and for each forecast that was given, whether its issue times could be checked.
    levels : ndarray
        The levels of the quantiles in `forecasts`.
    refit_interval : Timedelta or None
    is_evaluation : bool
        Whether the forecasts were read from files, by `windlib.evaluate`.
    diagnostics : list of Diagnostic
        What was excluded or assumed. Those of a fleet start with the farms that could not be tested.
    farms : dict of BacktestResult
        The result of each farm of a fleet. It is empty for one farm.
    total : BacktestResult or None
        The result of a fleet's sum, in which `is_total` is true. The mapping includes it if `lists_total`.
    """

    target: str
    capacity: float
    installed: np.ndarray
    training: pd.Timedelta
    schedule: Schedule
    last: int
    metered: np.ndarray
    quantiles: dict[str, np.ndarray]
    missing_inputs: dict[str, np.ndarray]
    past_levels: dict[str, np.ndarray]
    thresholds: Thresholds
    has_issue_times: dict[str, bool]
    diagnostics: list[Diagnostic]
    levels: np.ndarray
    refit_interval: pd.Timedelta | None
    is_evaluation: bool
    is_total: bool = False
    farms: dict[str, BacktestResult] = field(default_factory=dict)
    total: BacktestResult | None = None
    lists_total: bool = False

    @property
    def _results(self) -> dict[str, BacktestResult]:
        if self.total and self.lists_total:
            return self.farms | {TOTAL: self.total}
        return self.farms or {self.target: self}

    def __getitem__(self, farm: str) -> BacktestResult:
        return self._results[farm]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def kind(self) -> str:
        return "Evaluation" if self.is_evaluation else "Backtest"

    def __repr__(self) -> str:
        if not self.farms:
            subject = f"{format_count(len(self.points), 'model')} on {self.target}"
            return f"{self.kind} of {subject}. {self.describe_decision()}"
        subject = format_count(len(self.farms), "farm") + " and the total" * self.lists_total
        return f"{self.kind} of {subject}. {self.describe_recommendations()}"

    def _repr_html_(self) -> str:
        headline = repr(self) if self.farms else f"{self!r} {self.describe_shared_points()}"
        table = self._build_recommendation_table() if self.farms else self.shared_scores
        html = table.to_html(index=False, float_format="{:.2f}".format, na_rep="–")
        template = jinja2.Template(_NOTEBOOK_TEMPLATE, autoescape=True)
        return template.render(headline=headline, table=html, notes=self.notes)

    def format_summary(self) -> str:
        """Return the text that the command prints: the recommendation, then the scores on the shared points."""
        if not self.farms:
            if not self.shared_points.size:
                return self.describe_decision()
            lines = [self.describe_decision(), self.describe_worst(self.main_model), ""]
            return "\n".join([*lines, self.describe_shared_points(), _format_table(self.shared_scores)])
        lines = [self.describe_recommendations()]
        if len(self.farms) > 1 and (comparison := self.recommended_total.comparison):
            lines.append(f"Sum of the {len(self.farms)} farms: {comparison.text}")
        lines.append("")
        for farm, result in self.items():
            decision = [] if result.is_total else [f"Farm {farm}:", result.describe_decision()]
            lines.append(" ".join([*(decision or ["Total:"]), result.describe_worst(result.main_model)]))
        lines += ["", "RMSE in % of capacity, on the points that each farm's models share:"]
        table = self._build_recommendation_table().drop(columns=["start", "end", "text"])
        table["period"] = [result.shared_points.period for result in self.values()]
        return "\n".join([*lines, _format_table(table)])

    @property
    def notes(self) -> list[str]:
        """The messages of `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    @cached_property
    def base_power(self) -> np.ndarray:
        """The factor from the arrays' per-unit values to the unit of power."""
        return get_base_power(self.installed, self.capacity)

    def build_table(self, model: str, mask: np.ndarray, levels: np.ndarray = OUTPUT_LEVELS[3]) -> pd.DataFrame:
        """Return one model's rows of `forecasts`, at the points of `mask`."""
        base_power = self.base_power[mask]
        per_unit = {"forecast": self.points[model][mask], "actual": self.actual[mask]}
        per_unit |= build_quantile_columns(self.quantiles[model][mask], levels)
        return pd.DataFrame(
            {
                "model": model,
                "issued": self.issues.issue_times[mask.nonzero()[0]],
                "time": self.times[self.delivery_rows[mask]],
                **{name: values * base_power for name, values in per_unit.items()},
                "lacked": self.missing_inputs[model][mask],
                "metered": self.metered[mask] * base_power,
            }
        )

    def _join_tables(self, attribute: str) -> pd.DataFrame:
        tables = {farm: getattr(result, attribute) for farm, result in self.items()}
        return pd.concat(tables, names=["farm"]).reset_index("farm").reset_index(drop=True)

    @cached_property
    def forecasts(self) -> pd.DataFrame:
        """`model`, `issued`, `time`, `forecast`, `actual`, quantiles such as `q10`, `lacked` and `metered`."""
        if self.farms:
            return self._join_tables("forecasts")
        mask = self.issues.point_mask & (self.delivery_rows <= self.last)
        return pd.concat([self.build_table(model, mask, self.levels) for model in self.points], ignore_index=True)

    def _compute_scores(self, model: str, mask: np.ndarray) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the mean of no points is NaN
            return compute_scores(self.build_table(model, mask), self.base_power[mask], self.thresholds)

    def _get_metered_mask(self, *models: str) -> np.ndarray:
        """Like `get_scored_mask`, but with the outages."""
        return ~np.isnan(sum((self.points[model] for model in models), self.metered)) & (self.installed > 0)

    def _compute_metered_rmse(self, model: str, mask: np.ndarray) -> float:
        return float(METRICS["RMSE"](self.points[model][mask], self.metered[mask])) if mask.any() else np.nan

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each `model`, lowest RMSE first. Each is scored on all that it forecast.

        Rows with different `points` are not comparable; `RMSE_shared` and `shared_scores` are.
        """
        if self.farms:
            return self._join_tables("scores")
        rows = []
        for model in self.points:
            mask, all_hours = self.get_scored_mask(model), self._get_metered_mask(model)
            shared_mask = self.shared_points.mask & (model in self.shared_points.models)
            rows.append(
                {
                    "model": model,
                    **self._compute_scores(model, mask),
                    "points": mask.sum(),
                    "missing": (self.get_scored_mask() & ~mask).sum(),
                    "RMSE_all_hours": self._compute_metered_rmse(model, all_hours),
                    "points_all_hours": all_hours.sum(),
                    "RMSE_shared": self.compute_error("RMSE", model, shared_mask),
                    "points_shared": shared_mask.sum(),
                }
            )
        return pd.DataFrame(rows).sort_values("RMSE", kind="stable", ignore_index=True)

    @cached_property
    def scores_by_month(self) -> pd.DataFrame:
        """The errors of each `model` in each local `month`. `worst` names the measures in which a row is the worst."""
        if self.farms:
            return self._join_tables("scores_by_month")
        months = self.times.tz_localize(None).to_numpy().astype("datetime64[M]")
        return self._score_groups("month", months.astype(str).take(self.delivery_rows, mode="clip"))

    @cached_property
    def scores_by_lead(self) -> pd.DataFrame:
        """Like `scores_by_month`, for bins of the time from the issue to an interval's end, up to `lead_hours`."""
        if self.farms:
            return self._join_tables("scores_by_lead")
        first_times = self.times.take(self.issues.first_rows)
        steps = np.asarray((first_times - self.issues.issue_times) / self.step)[:, None] + 1
        steps = steps + self.delivery_rows - self.issues.first_rows[:, None]
        widths = [width for width in (HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY) if width > self.step]
        for width in [self.step, *widths, 30 * DAY]:
            bins = np.ceil(steps * (self.step / width) - 1e-9)
            if np.ptp(bins) < MAX_LEAD_BINS:
                break
        is_known = not self.is_evaluation or any(self.has_issue_times.values())
        return self._score_groups("lead_hours", bins * (width / HOUR if is_known else np.nan))

    def _score_groups(self, column: str, groups: np.ndarray) -> pd.DataFrame:
        tables = {}
        for model in self.points:
            mask = self.get_scored_mask(model)
            errors = compute_group_errors(self.build_table(model, mask), self.base_power[mask], groups[mask])
            tables[model] = errors.assign(worst=label_worst_groups(errors))
        return pd.concat(tables, names=["model", column]).reset_index()

    def describe_worst(self, model: str) -> str:
        """Return sentences that name the month and the lead time with the largest RMSE, bias and tail of `model`."""
        sentences = []
        for noun, table in ("month", self.scores_by_month), ("lead time", self.scores_by_lead):
            rows = table[table["model"] == model]
            if len(rows) > 1:
                labels = rows["month"] if noun == "month" else rows["lead_hours"].map("{:g} h".format)
                clauses = [
                    f"{template.format(rows[measure][index])} ({labels[index]})"
                    for measure, template in _WORST_CLAUSES.items()
                    for index in rows.index[rows["worst"].str.contains(measure)]
                ]
                sentences.append(f"In its worst {noun}s, {get_display_name(model)} had {join_words(clauses)}.")
        return " ".join(sentences)

    @cached_property
    def shared_scores(self) -> pd.DataFrame:
        """The scores on the points that the models share, lowest RMSE first."""
        if self.farms:
            return self._join_tables("shared_scores")
        all_hours = self._get_metered_mask(*self.shared_points.models)
        rows = [
            {"model": model, **self._compute_scores(model, self.shared_points.mask)}
            | {"RMSE_all_hours": self._compute_metered_rmse(model, all_hours)}
            for model in self.shared_points.models
        ]
        return pd.DataFrame(rows).sort_values("RMSE", kind="stable", ignore_index=True)

    @cached_property
    def recommendation(self) -> Recommendation | pd.DataFrame:
        """The `model` to use, and a `text` with the evidence. Any gain over the reference forecast comes first.

        For a fleet, it is a table: each `farm`, the model to `use`, every model's RMSE in % of capacity on the shared
        `points` from `start` to `end`, and the `text`.
        """
        if self.farms:
            return self._build_recommendation_table()
        return Recommendation(self.decision.model, self.describe_decision())

    def _build_recommendation_table(self) -> pd.DataFrame:
        results = list(self.values())
        rmse = pd.DataFrame([result.scores.set_index("model")["RMSE_shared"].to_dict() for result in results])
        table = pd.DataFrame({"farm": list(self), "use": [result.decision.model for result in results]})
        return table.join(rmse.add_prefix("RMSE of ")).assign(
            points=[result.shared_points.size for result in results],
            start=[result.shared_points.start for result in results],
            end=[result.shared_points.end for result in results],
            text=[result.describe_decision() for result in results],
        )

    def describe_recommendations(self, max_names: int = 8) -> str:
        """Return a sentence that names a fleet's farms for each recommended model, or counts them if they are many."""
        if len(self.points) == 1 and not any(result.decision.comparisons for result in self.farms.values()):
            return f"For the sum of the farms: {(self.total or self).describe_decision()}"
        farms_by_model = defaultdict(list)
        for farm, result in self.farms.items():
            farms_by_model[get_display_name(result.decision.model)].append(farm)
        if len(farms_by_model) == 1 and len(self.farms) > 1:
            return f"Use {next(iter(farms_by_model))} on every farm."
        parts = [
            f"{model} on {len(farms)} farms"
            if len(farms) > max_names
            else f"{model} on the farm{'s' * (len(farms) > 1)} {join_words(farms)}"
            for model, farms in sorted(farms_by_model.items(), key=lambda item: -len(item[1]))
        ]
        return f"Use {'; '.join(parts)}."

    @cached_property
    def recommended_total(self) -> RecommendedTotal:
        """The sum of the recommended forecasts, against the reference forecast or else the best baseline."""
        total, results = self.total or self, list(self.farms.values()) or [self]
        choices = {result.decision.model for result in results}
        model = choices.pop() if len(choices) == 1 else MIX_MODEL
        if model == MIX_MODEL:
            window = tuple(map(slice, total.actual.shape))
            power = sum((result.points[result.decision.model] * result.base_power)[window] for result in results)
            total = replace(total, points=total.points | {MIX_MODEL: power / total.base_power})
        references = [] if is_reference(model) else list(filter(is_reference, total.points))
        for candidates in (references, () if is_reference(model) else BASELINES, total.points):
            if comparator := total.find_best_comparator(model, candidates):
                comparison = total.compare_pair(model, comparator)
                return RecommendedTotal(total, model, comparison.shared_points, comparison)
        return RecommendedTotal(total, model, total.find_shared_points(model), None)


def get_base_power(installed: np.ndarray, capacity: float) -> np.ndarray:
    """Return `installed`, with `capacity` in place of zero. Points without installed capacity are never scored."""
    return np.where(installed > 0, installed, capacity)


def _format_table(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:z.2f}".format, na_rep="-")
