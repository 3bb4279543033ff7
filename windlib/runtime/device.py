"""The device, precision and CPU cores that windlib computes with, and the conversion between arrays and tensors.

They are set by `WINDLIB_DEVICE`, `WINDLIB_PRECISION` and `WINDLIB_JOBS`. PyTorch's own defaults are left unchanged.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import joblib
import numpy as np
lazy import torch

from windlib.errors import InputError, require_choice

PRECISIONS = ("float32", "float64")


@cache
def _open_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"WINDLIB_DEVICE={name} cannot be used: {str(error).splitlines()[0]}") from None


def get_device() -> torch.device:
    """Return the device that `WINDLIB_DEVICE` names, by default the CPU."""
    return _open_device(os.environ.get("WINDLIB_DEVICE") or "cpu")


def get_precision() -> torch.dtype:
    """Return the dtype that `WINDLIB_PRECISION` names, by default float32."""
    name = os.environ.get("WINDLIB_PRECISION") or "float32"
    require_choice("WINDLIB_PRECISION", name, PRECISIONS)
    return getattr(torch, name)


@contextmanager
def use_precision() -> Iterator[None]:
    """Set PyTorch's default dtype to `get_precision()`. That default is global, so this is not thread-safe."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(get_precision())
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)


def to_tensor(values: np.ndarray) -> torch.Tensor:
    """Copy an array to windlib's device, in its precision."""
    return torch.tensor(np.ascontiguousarray(values), dtype=get_precision(), device=get_device())


def to_array(values: torch.Tensor) -> np.ndarray:
    """Detach a tensor and move it to the CPU."""
    return values.numpy(force=True)


def get_core_count() -> int:
    """Return `WINDLIB_JOBS`, by default the number of available cores."""
    limit = os.environ.get("WINDLIB_JOBS") or str(joblib.cpu_count())
    if not limit.isdecimal() or int(limit) < 1:
        raise InputError(f"WINDLIB_JOBS must be a positive number of processes, not {limit!r}.")
    return int(limit)


def get_free_core_count() -> int:
    """Return the number of cores that the caller may use for nested parallelism, which is 1 inside a worker."""
    return min(get_core_count(), torch.get_num_threads())


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Disable PyTorch's intra-op threads, which gain little on small tensors and stall when a core is busy."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
