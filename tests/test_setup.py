"""The lock, the conda file and the Makefile."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
LOCK = {pin.name: pin for pin in map(Requirement, (ROOT / "requirements.lock").read_text().splitlines()[1:])}


def test_every_setup_file_names_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    assert f"- python={version}\n" in (ROOT / "environment.yml").read_text()
    assert f"in python{version} " in (ROOT / "Makefile").read_text()
    assert metadata("windlib")["Requires-Python"] == f">={version}"


def test_the_lock_installs_on_every_python_3_15():
    requirements = {
        library.name: library.metadata.get("Requires-Python", "") for library in distributions() if library.name in LOCK
    }
    assert len(requirements) > 100
    assert {
        name: specifier for name, specifier in requirements.items() if "3.15.0" not in SpecifierSet(specifier)
    } == {}


def test_the_licence_covers_the_bundled_data():
    assert metadata("windlib")["License-Expression"].split(" AND ") == ["MIT", "etalab-2.0", "ODbL-1.0"]


@pytest.fixture
def make(tmp_path):
    """Runs make in a copy of the set-up files, with nothing but `tmp_path/bin` on the PATH."""
    for name in ("Makefile", "requirements.lock", "environment.yml", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)

    def run_make(*arguments, programs=(), **variables):
        for name in programs:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("#!/bin/sh\n")
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": str(tmp_path / "bin"), **variables}
        command = [shutil.which("make"), "--dry-run", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run_make


def test_make_without_python_or_conda_names_what_to_install(make):
    process = make()
    assert process.returncode != 0
    assert len(process.stderr.splitlines()) == 1
    assert "Install Python 3.15" in process.stderr


@pytest.mark.parametrize(
    ("programs", "conda", "expected"),
    [
        (["bin/conda", "bin/mamba"], None, 'bin/mamba" env create'),
        (["bin/micromamba", "miniconda/bin/conda"], "miniconda", 'bin/micromamba" env create'),
        (["miniconda/bin/conda"], "miniconda", 'miniconda/bin/conda" env create'),
        (["bin/python3.15", "empty/other"], "empty", "python3.15 -m venv"),
        (["bin/conda", "mine/tool"], "mine/tool", 'mine/tool" env create'),
        (["bin/conda", "bin/python3.15"], "", "python3.15 -m venv"),
    ],
)
def test_conda_may_be_unset_a_directory_a_program_or_empty(make, programs, conda, expected):
    variables = {} if conda is None else {"CONDA": conda}
    assert expected in make("setup", programs=programs, **variables).stdout


def test_the_lab_takes_the_environments_kernel(make, tmp_path):
    recipe = make("lab", programs=["bin/python3.15"]).stdout
    assert f'JUPYTER_PATH="{tmp_path}/.venv/share/jupyter"' in recipe
    assert "/lab/tree/overview.ipynb" in recipe

    subprocess.run([sys.executable, "-m", "ipykernel", "install", "--prefix", tmp_path], check=True)
    environment_path = Path(sys.prefix, "share/jupyter")
    variables = {"JUPYTER_DATA_DIR": str(tmp_path / "share/jupyter"), "JUPYTER_PREFER_ENV_PATH": "0"}
    script = "from jupyter_client.kernelspec import get_kernel_spec; print(get_kernel_spec('python3').resource_dir)"
    for path, expected in (("", tmp_path), (str(environment_path), environment_path)):
        environment = os.environ | variables | {"JUPYTER_PATH": path}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).startswith(
            str(expected)
        )
