"""Time `windlib check` on 10-minute data of 20 farms, beside pandas, which only reads the same files.

    python benchmarks/reading.py [--years 10]

The files are synthetic. Each case runs in its own process, which reports its CPU time and its peak memory.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FARM_COUNT = 20
FILE_FORMATS = ("iso", "german", "wide", "parquet")
TIMEZONE = "Europe/Berlin"


def write_inputs(directory: Path, years: float) -> None:
    import numpy as np
    import pandas as pd

    from windlib.data.write import write_table

    rng = np.random.default_rng(0)
    timestamps = pd.date_range("2010-01-01", periods=int(years * 365.25 * 144), freq="10min", tz=TIMEZONE)
    speed = 8 * rng.weibull(2, (len(timestamps), FARM_COUNT))
    power = (50 * np.clip((speed - 3) / 9, 0, 1) ** 3).round(3)
    names = [f"farm {index}" for index in range(FARM_COUNT)]
    table = pd.DataFrame(
        {
            "time": timestamps.repeat(FARM_COUNT),
            "farm": pd.Categorical.from_codes(np.tile(range(FARM_COUNT), len(timestamps)), names),
            "power": power.ravel(),
            "wind_speed": speed.round(2).ravel(),
            "wind_direction": rng.uniform(0, 360, speed.size).round(1),
        }
    )
    write_table(table, directory / "iso")
    table.to_parquet(directory / "parquet")
    write_table(pd.DataFrame(power, columns=names).assign(time=timestamps), directory / "wide")
    write_table(table.assign(time=timestamps.strftime("%d/%m/%Y %H:%M").repeat(FARM_COUNT)), directory / "german")
    (directory / "german").write_bytes((directory / "german").read_bytes().translate(bytes.maketrans(b",./", b";,.")))


def measure_reader(reader: str, path: Path) -> None:
    import pandas as pd

    from windlib.cli import main

    if reader == "windlib":
        if main(["check", str(path), "--timezone", TIMEZONE, "--capacity", "50"]):
            sys.exit(1)
    else:  # with the format given, and without checks
        is_german = path.name == "german"
        table = pd.read_csv(path, sep=";" if is_german else ",", decimal="," if is_german else ".")
        table["time"] = pd.to_datetime(
            table["time"], format="%d.%m.%Y %H:%M" if is_german else "ISO8601", utc=not is_german
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(f"{path.name:8} {path.stat().st_size / 1e6:5.0f} MB  {reader:8} {time.process_time():5.1f} s  {peak:4.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=float, default=10)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        name, path = arguments.step
        return write_inputs(Path(path), arguments.years) if name == "make" else measure_reader(name, Path(path))

    def run_step(name: str, path: Path) -> str:
        command = [sys.executable, __file__, "--years", str(arguments.years), "--step", name, str(path)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    with tempfile.TemporaryDirectory() as directory:
        run_step("make", Path(directory))
        for file_format in FILE_FORMATS:
            for reader in ("windlib", "pandas")[: 1 if file_format == "parquet" else 2]:
                print(run_step(reader, Path(directory, file_format)).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
