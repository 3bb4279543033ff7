"""Wall times of a call and of a command."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def measure_call(function: Callable[[], object]) -> float:
    """Return the wall time in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_command(arguments: list[str]) -> float:
    """Return the wall time in seconds of `windlib` with `arguments`, including its start-up."""
    command = [Path(sys.executable).with_name("windlib"), *arguments]
    return measure_call(lambda: subprocess.run(command, check=True, capture_output=True))
