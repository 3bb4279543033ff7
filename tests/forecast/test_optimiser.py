import numpy as np
import pytest
import torch

from windlib.forecast.default.ensemble import compute_one_cycle_schedule
from windlib.forecast.optimiser import Adam


@pytest.mark.parametrize(("reference_class", "decay"), [(torch.optim.Adam, 0), (torch.optim.AdamW, 0.3)])
def test_adam_and_the_one_cycle_schedule_match_pytorch(double_precision, reference_class, decay):
    start = {"W": torch.tensor(np.random.default_rng(0).normal(size=(3, 4)))}
    actual, expected = ({"W": start["W"].clone().requires_grad_()} for _ in range(2))
    adam, reference = (
        Adam(actual.values(), (0.5, 0.99), decay),
        reference_class(expected.values(), betas=(0.5, 0.99), weight_decay=decay),
    )
    cycle = torch.optim.lr_scheduler.OneCycleLR(reference, 0.05, 65, pct_start=0.1, cycle_momentum=False)
    for fraction in compute_one_cycle_schedule(65):
        assert 0.05 * fraction == pytest.approx(cycle.get_last_lr()[0])
        reference.zero_grad()
        for weights in (actual, expected):
            weights["W"].sin().sum().backward()
        adam.step(0.05 * fraction)
        reference.step()
        cycle.step()
    torch.testing.assert_close(actual, expected)
    assert (actual["W"] - start["W"]).abs().min() > 0.01
