"""The three searches of matching: simulated annealing, evolutionary search, and the assignment of dates.

The first two select k of many points, with weights w that sum to 1, whose weighted mean is near the origin. With the
Gram matrix G of the points' inner products, the squared error is w' G w. `sets` (set, k) holds indices of points.
A point is a candidate day's vector of feature errors, and `counts` (set, k) are the weights in whole days.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

ANNEALING_SWEEPS = 10
"""The number of times that a chain replaces each of its k points."""
INITIAL_TEMPERATURE = 0.6
"""The temperature starts at this value divided by k, and falls linearly to 0."""
CHAIN_BUDGET = 7000
MAX_CHAINS = 200
"""The number of chains is `CHAIN_BUDGET / k**2` up to this limit, so that the time hardly depends on k."""

GENERATION_COUNT = 14
MAX_EVOLVED_K = 40
"""Larger sets are accurate enough after annealing, and would be slow to evolve."""
PARENT_COUNT = 16
REMOVALS_PER_GENERATION = 48
INSERTIONS_PER_REMOVAL = 4
WEIGHT_MUTATIONS_PER_GENERATION = 96

MAX_ASSIGNMENT_SIZE = 1200
"""The number of dates in one linear assignment problem, whose time is cubic."""
MAX_SWAP_DISTANCE = 120
"""The largest distance between two dates that exchange their typical days, in days or weeks."""
MAX_SWAP_ROUNDS = 300
STORAGE_AMPLITUDE_FACTOR = 1.05
"""The target state of charge has this multiple of the true amplitude, since undersized storage costs far more."""
DISSIMILARITY_WEIGHT = 2.0
"""The weight of `dissimilarity` against the squared error of the state of charge, in days of mean discharge."""

type ScoreFunction = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""Maps `sets`, `counts` and a cutoff to scores. Lower is better, and scores above the cutoff need not be exact."""


# Optimal weights for given sets


def select_submatrices(gram: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Return the Gram matrix (set, k, k) of each set."""
    return gram[sets[:, :, None], sets[:, None]]


def fit_weights(grams: np.ndarray, min_weight: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimise w' G w for each of `grams` (set, k, k), subject to sum(w) = 1 and w >= `min_weight`.

    This is an active-set heuristic: a weight that violates the bound is fixed there, and never released. Returns
    `weights`, `projection` and `unit_weights`. If a point with the inner products b joins the set with the weight t,
    the optimal `weights` fall by t * (`projection` @ b + `unit_weights`).
    """
    k = grams.shape[1]
    is_free = np.ones(grams.shape[:2], bool)
    while True:
        inverse = np.linalg.inv(np.where(is_free[:, :, None] & is_free[:, None], grams, np.eye(k))) * is_free[:, None]
        row_sums = inverse.sum(axis=2)
        unit_weights = row_sums / row_sums.sum(axis=1, keepdims=True)
        projection = inverse - row_sums[:, :, None] * unit_weights[:, None]
        correction = np.einsum("sij,sj->si", projection, grams.sum(axis=2))
        weights = min_weight + (1 - k * min_weight) * unit_weights - min_weight * correction
        is_violated = is_free & (weights < min_weight)
        if not is_violated.any():
            return weights, projection, unit_weights
        is_free &= ~is_violated


def fit_integer_weights(grams: np.ndarray, total: int) -> np.ndarray:
    """Return positive integer weights (set, k) that sum to `total`: rounding, then steepest descent by unit moves."""
    set_count, k, _ = grams.shape
    if k == total:
        return np.ones((set_count, k), int)
    excess = fit_weights(grams, 1 / total)[0] * total - 1
    counts = 1 + np.diff(excess.cumsum(axis=1).round().astype(int), prepend=0)
    squared_norms = grams.diagonal(axis1=1, axis2=2)
    squared_distances = squared_norms[:, :, None] + squared_norms[:, None] - 2 * grams
    while True:
        gradient = np.einsum("sij,sj->si", grams, counts)
        changes = squared_distances + 2 * (gradient[:, None] - gradient[:, :, None])  # (set, source, target)
        changes = np.where(counts[..., None] > 1, changes, 0).reshape(set_count, -1)
        improvable = np.flatnonzero(changes.min(axis=1) < -1e-9 * squared_norms.max(axis=1))
        if not improvable.size:
            return counts
        source, target = np.divmod(changes[improvable].argmin(axis=1), k)
        counts[improvable, source] -= 1
        counts[improvable, target] += 1


def compute_insertion_errors(gram: np.ndarray, sets: np.ndarray, min_weight: float) -> np.ndarray:
    """Return the squared error (set, point) after each point has joined each set, with the weights refitted.

    The error is a parabola in the new point's weight, so its minimum has a closed form for all points at once.
    """
    rows = gram[sets]
    weights, projection, unit_weights = fit_weights(select_submatrices(gram, sets), min_weight)
    weight_decrease = projection @ rows + unit_weights[..., None]  # (set, k, point), per unit of the new weight
    products, unit_products = (np.stack([weights, unit_weights], axis=1) @ rows).swapaxes(0, 1)

    def sum_over_set(values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return (np.take_along_axis(values, sets, axis=1) * coefficients).sum(axis=1, keepdims=True)

    slope = products - sum_over_set(products, unit_weights)
    curvature = gram.diagonal() - np.einsum("skn,skn->sn", weight_decrease, rows) - unit_products
    curvature = (curvature + sum_over_set(unit_products, unit_weights)).clip(min=1e-12)

    # The new weight may grow until another weight reaches `min_weight`.
    weight_decrease /= (weights - min_weight).clip(min=1e-12)[..., None]
    max_weight = 1 / weight_decrease.max(axis=1).clip(min=1e-12)
    new_weight = np.minimum(-slope / curvature, max_weight).clip(min=min_weight)

    errors = (sum_over_set(products, weights) + new_weight * (2 * slope + new_weight * curvature)).clip(min=1e-12)
    errors[max_weight < min_weight] *= 1e3
    np.put_along_axis(errors, sets, np.inf, axis=1)
    return errors


# Simulated annealing


def run_simulated_annealing(
    gram: np.ndarray, penalty: np.ndarray, k: int, forced: np.ndarray, min_weight: float, rng: np.random.Generator
) -> np.ndarray:
    """Minimise the squared error plus the smallest `penalty` in the set. Every set contains the `forced` points.

    In each step, every chain replaces its oldest unforced point by the point with the lowest error, after each error
    is multiplied by an exponential variate raised to the temperature. Returns all distinct visited sets, best first.
    """
    if k == len(forced):
        return forced[None]
    if k == 1:
        return np.argsort(gram.diagonal(), kind="stable")[:, None]
    others = np.setdiff1d(np.arange(len(gram)), forced)
    chains = np.arange(np.clip(CHAIN_BUDGET // k**2, 1, MAX_CHAINS))
    sets = np.array([np.r_[forced, rng.choice(others, k - len(forced), replace=False)] for _ in chains])
    # Sets of over 64 points need little search, and their steps are expensive.
    step_count = min(ANNEALING_SWEEPS * k, max(ANNEALING_SWEEPS * 64**3 // k**2, 40))
    visited_sets, visited_errors = [], []
    for temperature in np.linspace(INITIAL_TEMPERATURE / k, 0, step_count):
        kept = np.delete(sets, len(forced), axis=1)
        errors = compute_insertion_errors(gram, kept, min_weight)
        errors += np.minimum(penalty, penalty[kept].min(axis=1, keepdims=True))
        inserted = np.argmin(errors * rng.exponential(size=len(gram)) ** temperature, axis=1)
        sets = np.column_stack([kept, inserted])
        visited_sets.append(np.sort(sets))
        visited_errors.append(errors[chains, inserted])
    ranked = np.concatenate(visited_sets)[np.argsort(np.concatenate(visited_errors), kind="stable")]
    return np.array(list(dict.fromkeys(map(tuple, ranked.tolist()))))


# Evolutionary search


def run_evolutionary_search(
    gram: np.ndarray,
    sets: np.ndarray,
    counts: np.ndarray,
    forced: np.ndarray,
    compute_scores: ScoreFunction,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `sets` and their integer weights `counts` by mutation and elitist selection. Return the best of each."""
    scores = compute_scores(sets, counts, np.inf)
    is_removable = ~np.isin(np.arange(len(gram)), forced)
    can_evolve = max(len(forced), 1) < sets.shape[1] <= MAX_EVOLVED_K
    for _ in range(GENERATION_COUNT if can_evolve else 0):
        # The parents are distinct sets. Otherwise the many weightings of the best set would displace all others.
        ranked = np.argsort(scores, kind="stable")[: 20 * PARENT_COUNT]
        first_occurrences = np.sort(np.unique(sets[ranked], axis=0, return_index=True)[1])
        parents = ranked[first_occurrences[:PARENT_COUNT]]
        swapped_sets, swapped_counts = _mutate_points(gram, sets[parents], is_removable, counts[0].sum(), rng)
        reweighted_sets, reweighted_counts = _mutate_weights(sets[parents], counts[parents], rng)
        child_sets, child_counts = np.r_[swapped_sets, reweighted_sets], np.r_[swapped_counts, reweighted_counts]
        sets, counts = np.r_[sets, child_sets], np.r_[counts, child_counts]
        scores = np.r_[scores, compute_scores(child_sets, child_counts, scores[parents[-1]])]
    return sets[scores.argmin()], counts[scores.argmin()]


def _mutate_points(
    gram: np.ndarray, parents: np.ndarray, is_removable: np.ndarray, total: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Replace a random point of random parents by points with a low quadratic error, and refit the weights."""
    sets = parents[rng.integers(len(parents), size=REMOVALS_PER_GENERATION)]
    removed = (rng.random(sets.shape) * is_removable[sets]).argmax(axis=1)
    kept = sets[np.arange(sets.shape[1]) != removed[:, None]].reshape(len(sets), -1)
    errors = compute_insertion_errors(gram, kept, 1 / total) * rng.exponential(size=(len(sets), len(gram))) ** 0.2
    insertion_count = min(INSERTIONS_PER_REMOVAL, len(gram) - kept.shape[1])
    inserted = np.argsort(errors, axis=1, kind="stable")[:, :insertion_count]
    children = np.sort(np.column_stack([kept.repeat(insertion_count, axis=0), inserted.ravel()]))
    return children, fit_integer_weights(select_submatrices(gram, children), total)


def _mutate_weights(parents: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Move weight between two random points of random parents: up to 30% of the smaller weight."""
    children = np.arange(WEIGHT_MUTATIONS_PER_GENERATION)
    parent_indices = rng.integers(len(parents), size=len(children))
    counts = counts[parent_indices]
    source, target = rng.integers(counts.shape[1], size=(2, len(children)))
    smaller = np.minimum(counts[children, source], counts[children, target])
    moved = np.ceil(0.3 * smaller * rng.random(len(children)) ** 2).astype(int)
    moved = np.minimum(moved, counts[children, source] - 1)
    counts[children, source] -= moved
    counts[children, target] += moved
    return parents[parent_indices], counts


# Assignment of dates to typical days


def assign_dates(dissimilarity: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each date's typical day, minimising `dissimilarity` (date, typical day). Day j gets `counts[j]` dates."""
    slots = np.repeat(np.arange(len(counts)), counts)
    labels = np.empty(len(slots), int)
    # Many years are split into interleaved blocks, so that each block spans all seasons.
    block_count = -(-len(slots) // MAX_ASSIGNMENT_SIZE)
    for offset in range(block_count):
        block = slice(offset, None, block_count)
        labels[block] = slots[block][linear_sum_assignment(dissimilarity[block][:, slots[block]])[1]]
    return labels


def refine_sequence(
    labels: np.ndarray,
    swap_groups: np.ndarray,
    true_inflow: np.ndarray,
    typical_inflow: np.ndarray,
    dissimilarity: np.ndarray,
) -> np.ndarray:
    """Swap the labels of pairs of dates, by local search, until the seasonal state of charge follows the true one.

    Only dates with the same positive value in `swap_groups` may swap. The storage's net inflows have the shapes
    (date, system) and (typical day, system), and `dissimilarity` has the shape (date, typical day).
    """
    labels = labels.copy()
    date_count, system_count = true_inflow.shape
    typical_inflow = typical_inflow / np.sqrt(system_count)
    true_inflow = true_inflow / np.sqrt(system_count)
    target_inflow = STORAGE_AMPLITUDE_FACTOR * (true_inflow - true_inflow.mean(axis=0))
    squared_differences = ((typical_inflow[:, None] - typical_inflow) ** 2).sum(axis=2)
    distances = np.arange(1, min(MAX_SWAP_DISTANCE, date_count // 2) + 1)
    first = np.arange(date_count)[:, None]
    second = (first + distances) % date_count  # the year is cyclic
    is_allowed = (swap_groups[first] == swap_groups[second]) & (swap_groups[first] > 0)
    for _ in range(MAX_SWAP_ROUNDS if len(distances) else 0):
        # The error of the state of charge (date, system), without its linear drift and its constant offset.
        inflow = typical_inflow[labels]
        errors = (inflow - inflow.mean(axis=0) - target_inflow).cumsum(axis=0)
        errors = errors - errors.mean(axis=0)

        # A swap shifts the state of charge between its two dates by a constant. The change of the objective therefore
        # has a linear term, from the cumulative errors at both dates, and a quadratic term, from their distance.
        costs = DISSIMILARITY_WEIGHT * dissimilarity - 2 * (errors.cumsum(axis=0) - errors) @ typical_inflow.T
        current = costs[first, labels[first]]
        changes = costs[first, labels[second]] + costs[second, labels[first]] - current - current[second, 0]
        changes += distances * (1 - distances / date_count) * squared_differences[labels[first], labels[second]]
        if not _apply_best_swaps(labels, np.where(is_allowed, changes, 0).round(6)):
            break
    return labels


def _apply_best_swaps(labels: np.ndarray, changes: np.ndarray) -> bool:
    """Apply the best swaps with disjoint date intervals to `labels` in place. Return whether any was applied.

    `changes` (date, distance - 1) holds each swap's change of the objective.
    """
    distances = changes.argmin(axis=1) + 1
    best_changes = changes.min(axis=1)
    is_affected = np.zeros(len(labels), bool)
    for date in np.argsort(best_changes, kind="stable")[: np.count_nonzero(best_changes < -1e-3)]:
        interval = np.arange(date, date + distances[date] + 1) % len(labels)
        if not is_affected[date] and not is_affected[interval].any():
            is_affected[interval] = True
            labels[interval[[0, -1]]] = labels[interval[[-1, 0]]]
    return bool(is_affected.any())
