import numpy as np
import pytest

from windlib.scenarios.matching.surrogate_systems import compute_residual_load, compute_unmet_load


def test_the_battery_shaves_the_peak_and_fills_the_valley():
    net = np.array([0.0, 0, 0, 0, *[5] * 16, 8, 8, 10, 10])
    profiles = np.stack([0 * net, 0 * net, net])[:, None]
    assert compute_residual_load(profiles, 0, 0, 8)[0] == pytest.approx(
        [*[2] * 4, *[5] * 16, 7, 7, 8, 8]
    )  # 2 an hour at most
    assert compute_residual_load(profiles, 0, 0, 0)[0] == pytest.approx(net)
    assert compute_residual_load(profiles, 0, 0, 99)[0] == pytest.approx(np.full(24, 116 / 24))


def test_the_state_of_charge_is_cyclic():
    assert compute_unmet_load(np.array([3.0, 3, 0.5, -0.5, -5]), np.array(4.0)).tolist() == [2, 2.5, 0.5, 0, 0]
