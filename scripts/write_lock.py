"""Rewrite requirements.lock from this environment. Platform-specific lines keep their environment markers."""

from importlib.metadata import distributions
from pathlib import Path

LOCK_FILE = Path(__file__).parents[1] / "requirements.lock"
EXCLUDED_PACKAGES = ("windlib", "pip", "setuptools", "wheel")
TORCH_DEPENDENCY_PREFIXES = ("nvidia", "cuda", "triton")

if __name__ == "__main__":
    heading, *lines = LOCK_FILE.read_text().splitlines()
    pins = {line.partition("==")[0]: line for line in lines if ";" in line}
    for package in distributions():
        if package.name not in EXCLUDED_PACKAGES and not package.name.startswith(TORCH_DEPENDENCY_PREFIXES):
            _, separator, marker = pins.get(package.name, "").partition(";")
            pins[package.name] = f"{package.name}=={package.version.removesuffix('+cpu')}{separator}{marker}"
    LOCK_FILE.write_text("\n".join([heading, *(pins[name] for name in sorted(pins, key=str.lower))]) + "\n")
