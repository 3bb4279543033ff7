import numpy as np
import pytest
from scipy.stats import multivariate_normal

from windlib.data.impute import GaussianEM, Imputer


def test_em_recovers_a_known_gaussian_and_its_likelihood_never_decreases():
    rng = np.random.default_rng(0)
    mean, covariance = np.array([1, -1, 0]), np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 2]])
    rows = rng.multivariate_normal(mean, covariance, 2000)
    rows[rows[:, 0] > 1, 1] = np.nan  # missing depending on column 0, so the observed mean is biased
    rows[rng.random(2000) < 0.2, 2] = np.nan
    em = GaussianEM(ridge=0, tolerance=1e-6).fit(rows)
    np.testing.assert_allclose(em.mean, mean, atol=0.1)
    np.testing.assert_allclose(em.covariance, covariance, atol=0.15)
    assert len(em.log_likelihoods) > 5
    assert (np.diff(em.log_likelihoods) >= 0).all()
    assert (np.diff(GaussianEM(ridge=0.1, tolerance=1e-9).fit(rows[:50]).log_likelihoods) >= -1e-12).all()

    em.mean, em.covariance = mean, covariance
    imputed, _, likelihood = em._run_e_step(np.array([[2, np.nan, np.nan]]))
    assert imputed[0] == pytest.approx([2, -0.2, 0.3])
    assert likelihood == pytest.approx(multivariate_normal(1, 1).logpdf(2))


def test_knn_weights_by_inverse_distance():
    training = np.array([[1.0, 10], [4, 40]])[..., None]  # two days of two steps
    imputed = Imputer(training, np.array([False]))(np.array([[2, np.nan]])[..., None])
    assert imputed.ravel() == pytest.approx([2, (10 / 1 + 40 / 2) / (1 / 1 + 1 / 2)])
