import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from windlib.cli import main

MANUAL = (Path(__file__).parents[2] / "docs" / "own-files.md").read_text(encoding="utf-8")


def get_code_block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("export.csv").write_text(get_code_block("csv"))


def test_the_documented_command(capsys):
    command, _, output = get_code_block("console").partition("\n")
    assert main(shlex.split(command)[2:]) == 0
    assert capsys.readouterr().out == output
    assert Path("tidy.csv").read_text().splitlines()[1:] == [
        "2021-10-31T01:00:00+02:00,1.2505,8.1",
        "2021-10-31T02:00:00+02:00,0,9.4",
        "2021-10-31T02:00:00+01:00,,7.7",
        "2021-10-31T04:00:00+01:00,2.9,12",
    ]


def test_the_documented_python():
    names = {}
    exec(get_code_block("python"), names)
    assert names["findings"].left_out == 2


def test_invalid_input_gives_a_message_and_keeps_files(capsys):
    Path("tidy.csv").write_text("earlier")
    assert main(["check", "export.csv", "--column", "power=P", "--out", "tidy.csv"]) == 2
    assert main(["check", "export.csv", "--out", "./export.csv"]) == 2
    assert re.search("--timezone.*overwrite", capsys.readouterr().err, re.DOTALL)
    assert (Path("tidy.csv").read_text(), Path("export.csv").read_text()) == ("earlier", get_code_block("csv"))


@pytest.mark.parametrize("options", ["--column power", "--capacity 0", "--capacity nan", "--capacity 1 --capacity a=2"])
def test_invalid_options_are_named(options, capsys):
    with pytest.raises(SystemExit):
        main(["check", "export.csv", *options.split()])
    assert f"argument {options.split()[0]}" in capsys.readouterr().err


def test_help_imports_no_large_library_and_check_does_not_import_torch():
    arguments = shlex.split(get_code_block("console").partition("\n")[0])[2:]
    script = f"""
import contextlib, sys
from windlib.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {{"matplotlib", "pandas", "torch"}} & set(sys.modules)
assert main({arguments}) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_plan_is_shown_as_parsed_and_has_no_gaps(tmp_path, capsys):
    path = tmp_path / "plan.csv"
    rows = ["2024-03-01 06:00,north,50,gearbox", "2024-03-01 18:00,north,100,", "2024-05-07 09:30,north,0,grid"]
    path.write_text("\n".join(["time,farm,availability,reason", *rows]))
    assert main(["check", str(path)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "2024-05-07 09:30:00 north 0" in output
    assert "gap" not in output.replace(str(path), "")


def test_impossible_values_of_a_plan_are_flagged(tmp_path, capsys):
    path = tmp_path / "plan.csv"
    path.write_text("time,availability\n2024-03-01 06:00,0.5\n2024-03-02 06:00,inf\n2024-03-03 06:00,-1\n")
    assert main(["check", str(path)]) == 0
    assert "impossible value availability 2 2024-03-02 06:00" in " ".join(capsys.readouterr().out.split())
