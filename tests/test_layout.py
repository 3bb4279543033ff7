import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "notebooks").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def test_importing_windlib_loads_no_large_library():
    script = "import sys, windlib\nprint(*{'torch', 'pandas'} & set(sys.modules))\nwindlib.fit\nprint(*sys.modules)"
    first, then = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert first == ""
    assert "torch" not in then.split()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_needs_at_most_five_imports_of_windlib(path):
    cells = json.loads(path.read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    statements = [ast.unparse(node) for node in ast.parse(code).body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert (path.stem != "glossary") <= sum("windlib" in statement for statement in statements) <= 5
