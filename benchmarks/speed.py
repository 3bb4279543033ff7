"""The papers' networks beside the plain loop, with the same epochs and evaluations, on all cores.

The plain loop's time is proportional to the number of models, so it is timed on a few and scaled up. Its tensors are
so small that more threads can slow it down, so it gets the better of one thread and all.
"""

import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import plain
import torch
from timing import measure_call, measure_command

from windlib.data.datasets import hourly_farms
from windlib.data.panel import FarmPanel
from windlib.forecast.base import Task
from windlib.forecast.models.grgan import SampleBuilder
from windlib.forecast.models.sagru import SAGRUForecaster, WindowBuilder
from windlib.forecast.models.sagru_cso import SAGRUCSOForecaster
from windlib.runtime.device import to_tensor
from windlib.studies.grgan import build_daily_task
from windlib.studies.grgan.experiment import NETWORKS, select_training_window

SEED_COUNT, PLAIN_SEED_COUNT = 40, 2
TRAINING_HOURS = 360


def measure_plain(function: Callable[[], object]) -> float:
    """Return the shorter of the wall times in seconds with one thread and with all threads."""
    times = []
    for thread_count in (1, torch.get_num_threads()):
        torch.set_num_threads(thread_count)
        times.append(measure_call(function))
    return min(times)


def measure_backtest_command(farms: FarmPanel) -> float:
    index = pd.MultiIndex.from_product([farms.time, farms.names], names=["time", "farm"])
    table = pd.DataFrame({role: values.ravel() for role, values in farms.measured.items()}, index)
    options = f"--target {farms.names[0]} --horizon 1h --every 1h --model sa-gru-cso --seeds {SEED_COUNT}".split()
    options += ["--test-from", str(farms.time[TRAINING_HOURS])]
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(f"{directory}/farms.csv")
        return measure_command(["backtest", f"{directory}/farms.csv", *options, "--out", f"{directory}/out"])


def measure_sagru_cso() -> dict[str, tuple[float, float]]:
    """Return the seconds of the plain loop and of windlib for each stage."""
    farms = hourly_farms("la-haute-borne").slice_rows(23, 23 + 1080)
    training, task = farms.slice_rows(0, TRAINING_HOURS), Task(farms.names[:1])
    windows, labels = WindowBuilder(training, farms.names[0]).build_examples(training, task)
    x, y, models = to_tensor(windows.transpose(3, 0, 1, 2)), to_tensor(labels[0]), []
    plain.train_sagru(x[:8], y[:8])  # warm up, to exclude PyTorch's one-time imports from both times
    scale = SEED_COUNT / PLAIN_SEED_COUNT
    plain_adam = scale * measure_plain(lambda: models.extend(plain.train_sagru(x, y) for _ in range(PLAIN_SEED_COUNT)))
    plain_search = scale * measure_plain(lambda: [plain.run_search(model, x, y) for model in models[:PLAIN_SEED_COUNT]])
    forecaster = SAGRUCSOForecaster(SAGRUForecaster(SEED_COUNT))
    adam = measure_call(partial(forecaster.base.fit, training, task))
    search = measure_call(partial(forecaster.run_search, training))
    plain_total = plain_adam + plain_search
    return {
        f"SA-GRU, {SEED_COUNT} seeds": (plain_adam, adam),
        f"CSO, {SEED_COUNT} seeds": (plain_search, search),
        "Both": (plain_total, adam + search),
        "Both, by windlib backtest with its start-up and report": (plain_total, measure_backtest_command(farms)),
    }


def measure_daily_networks() -> dict[str, tuple[float, float]]:
    """Return the seconds of the plain loop and of windlib for each network of the GR-GAN paper."""
    farm = hourly_farms("la-haute-borne").aggregate_farms("farm").with_actual_weather()
    training, task = select_training_window(farm, farm.row("2015"), 200), build_daily_task(farm)
    x, y, x_validation, y_validation, _ = map(to_tensor, SampleBuilder(training, task).build_split(training))
    validation = x_validation, y_validation
    times = {}
    for name, forecaster_type in NETWORKS.items():
        forecaster = forecaster_type(seeds=5)
        train_plain = partial(plain.train_daily, name, forecaster, forecaster.candidates[1], x, y, validation)
        plain_seconds = 15 * measure_plain(train_plain)
        times[f"{name}, 5 seeds x 3 candidates"] = plain_seconds, measure_call(partial(forecaster.fit, training, task))
    return times | {"The four networks": tuple(np.sum(list(times.values()), axis=0))}


if __name__ == "__main__":
    table = pd.DataFrame(measure_sagru_cso() | measure_daily_networks(), ["plain, s", "windlib, s"]).T
    print(table.assign(ratio=table["plain, s"] / table["windlib, s"]).round(1).to_string())
