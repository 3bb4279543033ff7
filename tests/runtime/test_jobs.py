import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch

from windlib.errors import InputError
from windlib.forecast import SAGRUCSOForecaster, SAGRUForecaster, Task
from windlib.papers.crisscross import Crisscross
from windlib.report.notebook import begin
from windlib.runtime.device import get_free_core_count, get_precision
from windlib.runtime.jobs import map_in_processes, map_in_subprocesses, map_in_threads, run_jobs


@pytest.fixture
def two_threads():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_count)


def test_the_number_of_cores_changes_no_forecast(turbines, monkeypatch, two_threads):
    def compute_forecast(cores):
        monkeypatch.setenv("WINDLIB_JOBS", str(cores))
        model = SAGRUForecaster(32, epochs=8).fit(turbines.slice_rows(0, 360), Task(turbines.names[:1]))
        assert (get_free_core_count(), len(list(model.build_examples(turbines.slice_rows(0, 360))))) == (cores, 2)
        return model.predict(turbines, np.arange(359, 400))

    np.testing.assert_array_equal(compute_forecast(1), compute_forecast(2))


def test_a_search_in_another_process_finds_the_same_weights(turbines):
    training = turbines.slice_rows(0, 360)
    model = SAGRUCSOForecaster(SAGRUForecaster(2, epochs=3), Crisscross(iterations=3))
    model.fit(training, Task(turbines.names[:1]))
    remote = list(map_in_processes(model._search_member, model.base.build_examples(training, 1), 2))
    np.testing.assert_array_equal(np.concatenate([curve for _, curve in remote]), model.loss_curve)


@pytest.mark.parametrize("map_calls", [map_in_threads, map_in_subprocesses])
def test_a_worker_has_the_callers_precision_and_no_nested_parallelism(double_precision, two_threads, map_calls):
    assert list(map_calls(lambda: (get_precision(), get_free_core_count()), [(), ()], 2)) == [(torch.float64, 1)] * 2
    assert torch.get_num_threads() == 2


def test_even_one_fresh_worker_is_another_process():
    assert os.getpid() not in set(map_in_subprocesses(os.getpid, [()] * 3, 1))


def test_the_quick_profile_keeps_the_default_dtype_of_pytorch(monkeypatch, turbines):
    monkeypatch.setattr("windlib.report.notebook.set_style", lambda: None)
    begin("quick")
    fitted = SAGRUForecaster(epochs=1).fit(turbines, Task(turbines.names[:1]))
    assert fitted.weights["dense.W"].dtype == torch.float64
    assert torch.nn.Linear(2, 1)(torch.ones(2, dtype=torch.float32)).dtype == torch.float32


def test_an_invalid_core_count_is_named(monkeypatch):
    monkeypatch.setenv("WINDLIB_JOBS", "0")
    with pytest.raises(InputError, match="WINDLIB_JOBS"):
        get_free_core_count()


def test_a_killed_worker_is_reported_and_the_next_run_works(monkeypatch):
    monkeypatch.setenv("WINDLIB_JOBS", "2")
    with pytest.raises(InputError, match=r"out of memory.*WINDLIB_JOBS"):
        run_jobs(signal.raise_signal, [(signal.SIGKILL,)] * 2)
    assert run_jobs(abs, [(-1,), (-2,)]) == [1, 2]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_busy_and_idle_workers_end_with_their_parent(signal_number):
    script = """
from windlib.runtime.jobs import map_in_subprocesses
def spin():
    print("started", flush=True)
    while True:
        pass
list(map_in_subprocesses(spin, [()], 2))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline() == b"started\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal_number)
        try:
            assert len(children) >= 2
            parent.communicate(timeout=60)  # returns when every process that inherited stdout has ended
        except subprocess.TimeoutExpired:
            for child in filter(psutil.Process.is_running, children):
                child.kill()
            raise
