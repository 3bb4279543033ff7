#!/usr/bin/env bash
# Install windlib outside the checkout, with the newest libraries that it declares and no others, and run every command.
# Usage: check_wheel.sh PYTHON [WHAT_TO_INSTALL]. By default a wheel is built from this checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
get_library_directory() { "$1" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }
library_directory=$(get_library_directory "$1")
"$1" -m venv "$work/env"
cd "$work"
unset PYTHONPATH

# PyTorch and its GPU libraries take 6 GB. Link those of PYTHON's environment, instead of installing them again.
# The links lie outside the new environment, where pip finds them but never uninstalls them.
mkdir linked-packages
for path in "$library_directory"/{torch,functorch,triton,nvidia,cuda}*; do
  if [ -e "$path" ]; then ln -s "$path" linked-packages; fi
done
echo "$work/linked-packages" > "$(get_library_directory env/bin/python)/linked-packages.pth"

export PATH="$work/env/bin:$PATH"
[ -n "${2:-}" ] || pip wheel --quiet --no-deps --wheel-dir dist "$root"
pip install --quiet "${2:-$(echo dist/*.whl)}" "$(grep '^torch==' "$root/requirements.lock")"
pip check

python - <<'PYTHON'
import sys

from windlib.runtime.files import REFERENCE

assert REFERENCE.is_relative_to(sys.prefix), f"windlib was imported from outside {sys.prefix}"
assert (REFERENCE / "verdicts.csv").is_file()
PYTHON
"$root/scripts/check_commands.sh" "$work/env/bin"
