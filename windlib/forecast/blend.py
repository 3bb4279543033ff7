"""The model `blend`: a weighted mean of the default model and the vendors' forecasts, with calibrated quantiles.

The weights minimise the variance of the combined error. They are estimated for each farm and range of lead times: from
the default model's out-of-fold errors in training, then from each later observation, and shrunk towards equal weights.
A vendor's forecast is first scaled to remove its bias. It gets no weight at an issue time at which it is missing or
implausible, and is not learnt from there. Without any vendor, the forecast is the default model's.

The constants were chosen on GEFCom2014's year 2012 and on 50Hertz before August 2026, with simulated vendors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from windlib.data.panel import FarmPanel, take_rows
from windlib.data.schema import DAY, HOUR, ParsedTable
from windlib.errors import Diagnostic, InputError
from windlib.forecast.base import NEIGHBOURS, POWER, WEATHER, Forecaster, ProbabilisticForecaster, Task
from windlib.forecast.prediction_intervals import (
    LEVELS,
    P10_INDEX,
    P50_INDEX,
    P90_INDEX,
    SCALE_FACTORS,
    scale_quantiles,
    select_scale_factor,
    sort_and_clip,
)
from windlib.forecast.preprocessing import ModelInputs
from windlib.forecast.reference_forecast import MAX_RATED_PEAK, ReferenceRuns, get_unit_factor
from windlib.forecast.schedule import Issues
from windlib.forecast.selection import rename_vendors
lazy from windlib.forecast.default import DefaultForecaster

type _DefaultModel = DefaultForecaster
"""`dataclass` evaluates its annotations, which would import PyTorch. An alias is evaluated only on demand."""

LEAD_BIN_HOURS = (1, 3, 6, 12, 48)
"""The edges of the ranges of lead times that share their weights."""
LEADS_PER_BIN = 12
"""The weights are estimated from at most this many leads of each range and issue."""
MEMORY_DAYS = 90
"""The time constant with which past errors are forgotten."""
TRAINING_PERIOD = 180 * DAY
"""The errors of this much of the latest training data are used."""
PRIOR_DAYS, PRIOR_CORRELATION = 10, 0.8
"""The prior counts as this many days on which all members had equally large errors, with this correlation."""
PRIOR_VARIANCE = 0.15**2
"""The per-unit error variance before any observation."""
BIAS_PRIOR_DAYS, CALIBRATION_PRIOR_DAYS = 20, 5
"""The weights of the priors that a vendor's forecast needs no scaling, and that the prediction interval needs none."""
MAX_MEAN_RATIO, MIN_FULL_LOAD_HOURS = 2.5, 0.5
"""A vendor's energy is implausible if it differs from the default model's by more than both this factor and amount."""
FROZEN_LAG = 3 * HOUR
"""A value is frozen if it and the one this much earlier both repeat after this lag, or both after a day."""
MIN_FROZEN_FRACTION = 2 / 3
"""Fewer frozen values in an issue count only if they are zero, since a binned power curve also repeats its values."""
MAX_FROZEN_DIFFERENCE = 0.03
"""An issue is kept if its frozen values differ less from the default model's, per unit and over the whole horizon."""
STEEP_RANGE = 0.08, 0.8
"""Outside this range of per-unit power, a calm or the rated power explains a constant forecast."""


@dataclass(frozen=True)
class VendorLookup:
    """The vendors' `runs` by farm, on the grid of `inputs`. An issue time is `issue_offset` rows after its origin."""

    inputs: ModelInputs
    runs: dict[str, dict[str, ReferenceRuns]]
    issue_offset: float

    def get_shares(
        self, vendor: str, farm: str, task: Task, origins: np.ndarray, means: np.ndarray, quantiles: np.ndarray
    ) -> np.ndarray:
        """Return the vendor's shares of the available capacity (origin, lead), or NaN for an implausible issue.

        An issue is judged against the default model's `means` and `quantiles`. It is implausible if it far exceeds the
        capacity, if its energy is far from the mean and outside the prediction interval, or if it is frozen.
        """
        if (runs := self.runs.get(vendor, {}).get(farm)) is None:
            return np.full(means.shape, np.nan)
        farms, state, rows = self.inputs.farms, self.inputs.availability, task.get_forecast_rows(origins)[..., 0]
        index, lag, day = farms.get_farm_index(farm), max(FROZEN_LAG // farms.step, 1), DAY // farms.step
        installed, capacity = state.installed[:, index].take(rows, mode="clip"), farms.capacity[index]
        values = {
            offset: runs.get_power(origins[:, None] + self.issue_offset, rows - offset)
            for offset in {0, lag, 2 * lag, day, day + lag}
        }
        power = values[0] * get_unit_factor(runs.unit, installed * capacity, farm, self.inputs) / capacity
        shares = state.to_shares(power, means, origins, rows, index)

        is_judged = np.isfinite(shares + means) & (state.ceiling[:, index].take(rows, mode="clip") > 0)
        is_judged[:, : task.skipped_leads] = False
        is_implausible = (is_judged & (abs(power) > MAX_RATED_PEAK * np.maximum(installed, 1))).any(axis=1)
        energy, expected, low, high = (
            np.sum(each, axis=1, where=is_judged) * (farms.step / HOUR)
            for each in (shares, means, quantiles[..., P10_INDEX], quantiles[..., P90_INDEX])
        )
        is_implausible |= energy < np.min([expected / MAX_MEAN_RATIO, expected - MIN_FULL_LOAD_HOURS, low], axis=0)
        is_implausible |= energy > np.max([expected * MAX_MEAN_RATIO, expected + MIN_FULL_LOAD_HOURS, high], axis=0)

        is_frozen = np.any([(values[0] == values[n]) & (values[lag] == values[n + lag]) for n in (lag, day)], axis=0)
        is_frozen &= is_judged
        is_frozen &= (power == 0) | (is_frozen.sum(axis=1) > MIN_FROZEN_FRACTION * is_judged.sum(axis=1))[:, None]
        is_frozen &= np.digitize((shares + means) / 2, STEEP_RANGE) == 1
        difference = np.sum(abs(shares - means), axis=1, where=is_frozen)
        is_implausible |= difference > MAX_FROZEN_DIFFERENCE * is_judged.sum(axis=1)
        return np.where(is_implausible[:, None], np.nan, shares)


class BlendQueries(NamedTuple):
    """Flat forecasts of one farm, as shares of its available capacity. Rows count from the last one of training.

    `members` (query, member) holds the default model's mean, then the vendors' forecasts. `quantiles` are the default
    model's. `observations` is NaN for a query that is not learnt from, and `day_weights` is its weight in days.
    """

    origins: np.ndarray
    rows: np.ndarray
    lead_bins: np.ndarray
    members: np.ndarray
    quantiles: np.ndarray
    lacks_nwp: np.ndarray
    observations: np.ndarray
    day_weights: np.ndarray


@dataclass
class BlendForecaster(ProbabilisticForecaster):
    """The `default` model combined with vendors' forecasts. `windlib.fit` and `windlib.backtest` supply those.

    Attributes
    ----------
    vendor_units : dict
        The vendors of the fit, each with the unit of its source.
    training_queries : sequence of BlendQueries
        For each target, its out-of-fold forecasts in training.
    lookup : VendorLookup or None
        The vendors' current forecasts, which are not saved.
    """

    default: _DefaultModel = field(default_factory=lambda: DefaultForecaster())
    vendor_units: Mapping[str, str | None] = field(default_factory=dict)
    training_queries: Sequence[Sequence[np.ndarray]] = ()
    lookup: VendorLookup | None = None

    required_inputs = (POWER, WEATHER, NEIGHBOURS)
    supports_cold_start = True
    learns_online = True

    def with_seeds(self, seeds: int) -> Self:
        return replace(self, default=self.default.with_seeds(seeds))

    def with_vendors(
        self, tables: Mapping[str, ParsedTable], targets: Sequence[str], inputs: ModelInputs, issues: Issues
    ) -> Self:
        """Return a copy that reads the vendors' `tables`. Those of the first call become the model's vendors."""
        units = self.vendor_units or {vendor: table.source_units.get("power") for vendor, table in tables.items()}
        if not units:
            raise InputError("`model='blend'` requires a vendor's forecast. Give it as `present`.")
        farms, grid = inputs.farms, inputs.grid
        runs = {vendor: ReferenceRuns.build_by_farm(table, targets, farms, grid) for vendor, table in tables.items()}
        issue_offset = (grid.get_positions(farms, issues.issue_times) - issues.origins).min()
        return replace(self, vendor_units=units, lookup=VendorLookup(inputs, runs, issue_offset))

    @property
    def task(self) -> Task:
        return self.default.task

    def fit(self, farms: FarmPanel, task: Task) -> Self:
        return self.fit_weights(self.default.fit(farms, task), farms)

    def fit_weights(self, default: Forecaster, farms: FarmPanel) -> Self:
        """Adopt a `default` model that is fitted to `farms`, and record its errors and the vendors'."""
        assert isinstance(default, DefaultForecaster)
        self.default = default
        last_row = self._get_last_training_row(farms)
        origins = self._list_learning_origins(farms, last_row - TRAINING_PERIOD // farms.step, last_row)
        means, quantiles = self.default.predict_out_of_fold(farms, origins)
        self.training_queries = [
            self._build_queries(farms, farm, origins, means[:, target], quantiles[:, target], is_learnt=True)
            for target, farm in enumerate(self.task.targets)
        ]
        return self

    def predict_distribution(self, farms: FarmPanel, origin_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        past_origins = self._list_learning_origins(farms, self._get_last_training_row(farms), origin_indices.max())
        origins = np.union1d(past_origins, origin_indices)
        all_means, all_quantiles = self.default.predict_distribution(farms, origins)
        past, requested = origins.searchsorted(past_origins), origins.searchsorted(origin_indices)
        means, quantiles = all_means[requested], all_quantiles[requested]
        for target, farm in enumerate(self.task.targets):
            parts = [
                self._build_queries(
                    farms, farm, origins[part], all_means[part, target], all_quantiles[part, target], part is past
                )
                for part in (past, requested)
            ]
            queries = BlendQueries(*map(np.concatenate, zip(self.training_queries[target], *parts, strict=True)))
            mean, distribution = combine_members(queries, MEMORY_DAYS * (DAY / farms.step))
            means[:, target] = mean[-means[:, target].size :].reshape(len(requested), -1)
            quantiles[:, target] = distribution[-means[:, target].size :].reshape(len(requested), -1, len(LEVELS))
        return means, quantiles

    def describe_drift(self, farms: FarmPanel, origin_indices: np.ndarray) -> list[Diagnostic]:
        return self.default.describe_drift(farms, origin_indices)

    def find_missing_vendors(self, farms: FarmPanel, origin_indices: np.ndarray) -> dict[str, np.ndarray]:
        """For each vendor, return where (target, origin, lead) it gets no weight."""
        means, quantiles = self.default.predict_distribution(farms, origin_indices)
        shares = [
            self._get_vendor_shares(farm, origin_indices, means[:, target], quantiles[:, target])
            for target, farm in enumerate(self.task.targets)
        ]
        return rename_vendors(dict(zip(self.vendor_units, np.isnan(np.stack(shares, axis=1)), strict=True)))

    def _get_vendor_shares(
        self, farm: str, origins: np.ndarray, means: np.ndarray, quantiles: np.ndarray, delay: float = 0
    ) -> np.ndarray:
        """Return the shares (vendor, origin, lead) that are known `delay` rows after each issue time."""
        if self.lookup is None:
            return np.full((len(self.vendor_units), *means.shape), np.nan)
        lookup = replace(self.lookup, issue_offset=self.lookup.issue_offset + delay)
        return np.stack(
            [lookup.get_shares(name, farm, self.task, origins, means, quantiles) for name in self.vendor_units]
        )

    def _get_last_training_row(self, farms: FarmPanel) -> int:
        return (self.default.trained_until - farms.time[0]) // farms.step

    def _get_learning_stride(self, farms: FarmPanel) -> int:
        """Return the rows between the issues that are learnt from: the horizon, or at most a day."""
        return min(self.task.leads - self.task.skipped_leads, DAY // farms.step)

    def _list_learning_origins(self, farms: FarmPanel, start: int, stop: int) -> np.ndarray:
        rows = np.arange(max(start, 0), stop)
        return rows[(rows - self._get_last_training_row(farms)) % self._get_learning_stride(farms) == 0]

    def _build_queries(
        self,
        farms: FarmPanel,
        farm: str,
        origins: np.ndarray,
        means: np.ndarray,
        quantiles: np.ndarray,
        is_learnt: bool,
    ) -> BlendQueries:
        """Return the queries of all leads, or if `is_learnt` those of a sample of leads, with their observations."""
        task, index = self.task, farms.get_farm_index(farm)
        leads = np.arange(task.leads)
        bins = np.searchsorted(LEAD_BIN_HOURS, leads * (farms.step / HOUR), "right")
        if is_learnt:
            groups = np.split(leads[task.skipped_leads :], np.flatnonzero(np.diff(bins[task.skipped_leads :])) + 1)
            leads = np.concatenate([group[:: -(-len(group) // LEADS_PER_BIN)] for group in groups])
        rows, bins = origins[:, None] + 1 + leads, bins[leads]
        # Past day-ahead origins keep their UTC hour, so daylight saving time may move them an hour before the gate.
        delay = HOUR / farms.step if is_learnt and task.issue_interval > 1 else 0
        vendors = self._get_vendor_shares(farm, origins, means, quantiles, delay)[..., leads]
        lacks_nwp = np.zeros(rows.shape, bool)
        if farms.weather:
            lacks_nwp = np.isnan(farms.select_farms([farm]).get_nwp("wind_speed", origins[:, None], rows)[..., 0])
        observations = np.where(is_learnt & ~lacks_nwp, take_rows(farms.power[:, index], rows).clip(0, 1), np.nan)
        day_weights = self._get_learning_stride(farms) * (farms.step / DAY) / np.bincount(bins)[bins]
        last_row = self._get_last_training_row(farms)
        return BlendQueries(
            origins=np.repeat(origins - last_row, len(leads)),
            rows=(rows - last_row).ravel(),
            lead_bins=np.tile(bins, len(origins)),
            members=np.stack([means[:, leads], *vendors], axis=-1).reshape(rows.size, 1 + len(vendors)),
            quantiles=quantiles[:, leads].reshape(rows.size, len(LEVELS)),
            lacks_nwp=lacks_nwp.ravel(),
            observations=observations.ravel(),
            day_weights=np.tile(day_weights, len(origins)),
        )


def _sum_observed(
    queries: BlendQueries, values: np.ndarray, mask: np.ndarray, origins: np.ndarray, memory: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted sum of `values` (query at `mask`, column) that each origin has observed, and its days."""
    order = np.argsort(queries.rows[mask], kind="stable")
    rows = queries.rows[mask][order]
    terms = (
        np.c_[values, np.ones(len(rows))][order] * (queries.day_weights[mask][order] * np.exp(rows / memory))[:, None]
    )
    sums = np.vstack([np.zeros(terms.shape[1]), terms.cumsum(axis=0)])[rows.searchsorted(origins, "right")]
    sums *= np.exp(-origins.clip(min=rows.min(initial=0)) / memory)[:, None]
    return sums[:, :-1], sums[:, -1:]


def combine_members(queries: BlendQueries, memory: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's mean and quantiles, from the observations up to its origin. `memory` is in rows.

    The default model's quantiles move to the mean, shrink with the error, and widen where the members disagree.
    """
    queries = queries._replace(members=_scale_vendors(queries, memory))
    means, quantiles = queries.members[:, 0].copy(), queries.quantiles.copy()
    is_known, errors = np.isfinite(queries.members), queries.members - queries.observations[:, None]
    is_blended = is_known[:, 0] & is_known[:, 1:].any(axis=1)
    keys = np.c_[queries.lead_bins, is_known]
    for key in np.unique(keys[is_blended], axis=0):
        mask, members = (keys == key).all(axis=1), np.flatnonzero(key[1:])
        learnt = (queries.lead_bins == key[0]) & np.isfinite(errors[:, members]).all(axis=1)
        past = errors[learnt][:, members]
        products = (past[:, :, None] * past[:, None, :]).reshape(len(past), len(members) ** 2)
        sums, days = _sum_observed(queries, products, learnt, queries.origins[mask], memory)
        spread = (quantiles[mask, P90_INDEX] - quantiles[mask, P10_INDEX]) / (2 * ndtri(0.9))
        weights, ratio = _compute_weights(
            sums.reshape(-1, len(members), len(members)), days, spread**2 * queries.lacks_nwp[mask]
        )
        forecasts = queries.members[mask][:, members]
        mean = (weights * forecasts).sum(axis=1, keepdims=True)
        disagreement = np.sqrt((weights * (forecasts - mean) ** 2).sum(axis=1, keepdims=True))
        median = quantiles[mask][:, [P50_INDEX]]
        offsets = np.hypot(ratio * (quantiles[mask] - median), disagreement * ndtri(LEVELS)) * np.sign(LEVELS - 0.5)
        quantiles[mask] = sort_and_clip(mean + ratio * (median - forecasts[:, :1]) + offsets)
        means[mask] = mean[:, 0]

    quantiles[is_blended] = _calibrate_tails(queries, quantiles, is_blended, memory)
    return means, quantiles


def _scale_vendors(queries: BlendQueries, memory: float) -> np.ndarray:
    """Return the members, with each vendor's forecast times its least-squares factor for the earlier observations."""
    members = queries.members.copy()
    for forecasts in members.T[1:]:
        learnt = np.isfinite(forecasts + queries.observations)
        products = (forecasts * [queries.observations - forecasts, forecasts]).T[learnt]
        sums, days = _sum_observed(queries, products, learnt, queries.origins, memory)
        forecasts *= 1 + sums[:, 0] / (sums[:, 1] + 1e-9) * (days / (days + BIAS_PRIOR_DAYS))[:, 0]
    return members.clip(0, 1)


def _calibrate_tails(queries: BlendQueries, quantiles: np.ndarray, mask: np.ndarray, memory: float) -> np.ndarray:
    """Return the `quantiles` at `mask`, each half scaled so that 10% of the earlier observations lay beyond it."""
    learnt = mask & np.isfinite(queries.observations)
    origins, inverse = np.unique(queries.origins[mask], return_inverse=True)
    medians, prior_coverage = quantiles[:, [P50_INDEX]], 2 * ndtr(SCALE_FACTORS * ndtri(0.9)) - 1
    factors = []
    for index, sign in (P10_INDEX, -1), (P90_INDEX, 1):
        bounds = scale_quantiles(quantiles[learnt, index, None, None], medians[learnt, None], SCALE_FACTORS[:, None])
        is_in_tail = sign * (queries.observations[learnt, None] - bounds[..., 0]) > 0
        covered_days, days = _sum_observed(queries, 1 - 2 * is_in_tail, learnt, origins, memory)
        coverage = (covered_days + CALIBRATION_PRIOR_DAYS * prior_coverage) / (days + CALIBRATION_PRIOR_DAYS)
        factors.append(select_scale_factor(coverage)[inverse, None])
    return scale_quantiles(quantiles[mask], medians[mask], np.where(LEVELS < 0.5, *factors))


def _compute_weights(sums: np.ndarray, days: np.ndarray, min_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (query, member), and the ratio of the combination's error to the first member's.

    `sums` (query, member, member) are the products of the errors over so many `days`. The first member's variance is
    raised to `min_variance`, which makes the vendors take over where the default model lacks its NWP.
    """
    variances = (np.diagonal(sums, axis1=1, axis2=2) + 1e-6 * PRIOR_VARIANCE) / (days + 1e-6)
    prior = PRIOR_CORRELATION + (1 - PRIOR_CORRELATION) * np.eye(sums.shape[1])
    covariance = (sums + PRIOR_DAYS * variances.min(axis=1)[:, None, None] * prior) / (days[..., None] + PRIOR_DAYS)
    covariance[:, 0, 0] = np.maximum(covariance[:, 0, 0], min_variance)
    weights = np.linalg.solve(covariance, np.ones(sums.shape[1])).clip(min=0)
    weights /= weights.sum(axis=1, keepdims=True)
    variance = np.einsum("qi,qij,qj->q", weights, covariance, weights)
    return weights, np.sqrt(variance / np.maximum(variances[:, 0], covariance[:, 0, 0]))[:, None]
