from itertools import combinations, product

import numpy as np
import pytest

from windlib.scenarios.matching.search import (
    STORAGE_AMPLITUDE_FACTOR,
    compute_insertion_errors,
    fit_integer_weights,
    fit_weights,
    refine_sequence,
    run_simulated_annealing,
)

NO_FORCED_POINTS = np.zeros(0, int)


def make_gram_matrix(seed, points=14, features=8):
    values = np.random.default_rng(seed).normal(size=(points, features))
    values -= values.mean(axis=0)
    return values @ values.T + 0.001 * np.eye(points)


def solve_unbounded_weights(gram):
    """Return the optimal weights of any sign that sum to 1, and their squared error."""
    row_sums = np.linalg.solve(gram, np.ones(len(gram)))
    return row_sums / row_sums.sum(), 1 / row_sums.sum()


def test_weights_of_two_points_cancel_their_errors():
    points = np.array([[-1.0, 1], [3, 1]])
    assert fit_weights((points @ points.T)[None], 0.01)[0][0] == pytest.approx([0.75, 0.25])


def test_a_useless_point_gets_the_minimum_weight():
    points = np.array([[-1.0, 1, 0], [1, 1, 0], [0, 5, 1]])
    assert fit_weights((points @ points.T)[None], 0.1)[0][0] == pytest.approx([0.45, 0.45, 0.1])


def test_closed_form_agrees_with_solving_each_swap():
    kept, compared = [0, 1, 2], 0
    for gram in map(make_gram_matrix, range(5)):
        errors = compute_insertion_errors(gram, np.array([kept]), 0.001)[0]
        assert np.isinf(errors[kept]).all()
        for point in range(3, len(gram)):
            weights, error = solve_unbounded_weights(gram[np.ix_([*kept, point], [*kept, point])])
            assert errors[point] >= error - 1e-9
            if weights.min() > 0.001 and solve_unbounded_weights(gram[:3, :3])[0].min() > 0.001:
                assert errors[point] == pytest.approx(error)
                compared += 1
    assert compared > 20


@pytest.mark.parametrize("seed", range(5))
def test_annealing_matches_exhaustive_search(seed):
    gram = make_gram_matrix(seed)
    optima = {
        points: solve_unbounded_weights(gram[np.ix_(points, points)]) for points in combinations(range(len(gram)), 4)
    }
    best = min((error, points) for points, (weights, error) in optima.items() if weights.min() > 0.001)[1]
    assert (
        tuple(
            run_simulated_annealing(gram, np.zeros(len(gram)), 4, NO_FORCED_POINTS, 0.001, np.random.default_rng(0))[0]
        )
        == best
    )


def test_annealing_includes_forced_and_unpenalised_points():
    penalty = np.where(np.arange(14) == 9, 0, 100.0)
    sets = run_simulated_annealing(make_gram_matrix(0), penalty, 4, np.array([5]), 0.01, np.random.default_rng(0))
    assert (sets == 5).any(axis=1).all()
    assert 9 in sets[0]


@pytest.mark.parametrize("seed", range(5))
def test_integer_weights_match_exhaustive_search(seed):
    gram = make_gram_matrix(seed)[:3, :3]
    all_counts = [np.array(counts) for counts in product(range(1, 19), repeat=3) if sum(counts) == 20]
    assert (
        fit_integer_weights(gram[None], 20)[0].tolist()
        == min(all_counts, key=lambda counts: counts @ gram @ counts).tolist()
    )


def test_swaps_keep_the_counts_and_track_the_state_of_charge():
    rng = np.random.default_rng(0)
    inflow = (np.sin(np.arange(200) / 200 * 2 * np.pi) + rng.normal(0, 0.5, 200))[:, None]
    typical = np.array([[-1.5], [0], [1.5]])
    labels = rng.permutation(np.repeat([0, 1, 2], [60, 80, 60]))
    swap_groups = (np.arange(200) > 4).astype(int)
    refined = refine_sequence(labels, swap_groups, inflow, typical, np.zeros((200, 3)))
    assert np.bincount(refined).tolist() == [60, 80, 60] and (refined[:5] == labels[:5]).all()
    assert (
        np.ptp((typical[refined] - STORAGE_AMPLITUDE_FACTOR * (inflow - inflow.mean())).cumsum())
        < 6
        < np.ptp(inflow.cumsum()) / 8
    )
