import os

import pandas as pd
import pyarrow.csv
import pytest

from windlib.data.read import read_table
from windlib.data.write import write_table
from windlib.errors import InputError
from windlib.runtime.files import check_outputs


def test_formulas_are_escaped_and_negative_numbers_are_not(tmp_path):
    write_table(pd.DataFrame({"=name": ["=1+1", "@x", "a", None], "value": [-1.5, None, 0.1, 2.5]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "'=name,value\n'=1+1,-1.5\n'@x,\na,0.1\n,2.5\n"


def test_a_written_table_round_trips(tmp_path):
    time = pd.date_range("2021-10-31 00:00", periods=2, freq="h", tz="UTC").tz_convert("Europe/Berlin")
    table = pd.DataFrame({"time": time, "farm": '=Süd, "old" one', "power": [1 / 3, 2]})
    write_table(table, path := tmp_path / "new" / "a.csv")
    assert pd.read_csv(path)["time"].tolist() == ["2021-10-31T02:00:00+02:00", "2021-10-31T02:00:00+01:00"]
    pd.testing.assert_frame_equal(read_table(path, timezone="Europe/Berlin"), table, check_exact=True)


def test_a_failed_write_preserves_the_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("disk full")

    (path := tmp_path / "a.csv").write_text("earlier")
    monkeypatch.setattr(pyarrow.csv, "write_csv", raise_disk_full)
    with pytest.raises(OSError, match=r"a\.csv cannot be written: disk full"):
        write_table(pd.DataFrame({"a": [1]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_an_input_is_protected_under_any_name(tmp_path):
    (source := tmp_path / "a.csv").touch()
    (tmp_path / "link.csv").symlink_to(source)
    check_outputs([tmp_path / "b.csv"], [source])
    for name in "a.csv", "link.csv", "absent/../a.csv":
        with pytest.raises(InputError, match="overwrite"):
            check_outputs([tmp_path / name], [source])


def test_a_formula_after_a_semicolon_is_escaped_and_non_ascii_text_gets_a_bom(tmp_path):
    table = pd.DataFrame({"time": pd.Timestamp("2020-01-01"), "farm": ["a;=1+1", "Süd"], "power": 1.0})
    write_table(table, path := tmp_path / "a.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbftime,")
    assert "a;'=1+1" in path.read_text(encoding="utf-8")
    assert list(read_table(path)["farm"]) == ["a;=1+1", "Süd"]


def test_the_suffix_selects_the_format(tmp_path):
    write_table(table := pd.DataFrame({"farm": ["=a"], "power": [1.5]}), tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), table)
    with pytest.raises(InputError, match="CSV or Parquet"):
        write_table(table, tmp_path / "a.xlsx")


def test_a_symlink_and_the_file_mode_are_preserved(tmp_path):
    (target := tmp_path / "a.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    write_table(pd.DataFrame({"a": [1]}), link)
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "a\n1\n", 0o600)


def test_an_unwritable_output_is_rejected_in_advance(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for name in ("pipe", "loop", "x" * 300):
        with pytest.raises(InputError, match=f"{name} cannot be written"):
            check_outputs([tmp_path / name], [])
