"""Writing tables as Parquet, or as CSV that is protected against formula injection in a spreadsheet."""

import codecs
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from windlib.errors import InputError
from windlib.runtime.files import write_atomically

_CELL_START = r"(^|[;\t\r\n])"
"""Where a spreadsheet may begin a cell. In a locale that uses semicolons, it splits the text of a CSV file at them."""
_FORMULA = r"""([\s"]*[=+\-@])"""
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".gz", ".json", ".nc", ".feather", ".tsv")


def escape_formulas(names: pd.Index) -> pd.Index:
    """Insert an apostrophe before any text that a spreadsheet would evaluate as a formula."""
    return names.astype(str).map(lambda name: re.sub(f"{_CELL_START}(?={_FORMULA})", r"\1'", name)).astype(str)


def unescape_formulas(names: pd.Index) -> pd.Index:
    """Invert `escape_formulas`."""
    return names.str.replace(f"{_CELL_START}'{_FORMULA}", r"\1\2", regex=True)


def format_timestamps(time: pd.DatetimeIndex) -> pd.Index:
    """Format timestamps as ISO 8601, with their UTC offset if they have a time zone."""
    local_time = time.tz_localize(None)
    unit: Literal["us", "s"] = "us" if local_time.microsecond.any() else "s"
    text = pd.Index(np.datetime_as_string(local_time.to_numpy(), unit=unit), dtype=str)
    if time.tz is None:
        return text
    codes, minutes = pd.factorize((local_time - time.tz_convert(None)) // pd.Timedelta("1min"))
    offsets = [f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}" for offset in minutes]
    return text + pd.Index(offsets, dtype=str)[codes]


def escape_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with ISO 8601 timestamps, and with formulas escaped in its headers and text."""
    escaped = table.set_axis(escape_formulas(table.columns), axis=1)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            codes, uniques = column.factorize()
            text = format_timestamps(uniques) if isinstance(uniques, pd.DatetimeIndex) else escape_formulas(uniques)
            escaped.isetitem(index, text.array.take(codes, allow_fill=True))
    return escaped


def get_byte_order_mark(escaped: pd.DataFrame) -> bytes:
    """Return the UTF-8 byte order mark if the table has non-ASCII text, which Excel would otherwise misread."""
    texts = [escaped.columns, *(escaped[name].dropna().unique() for name in escaped.select_dtypes("str"))]
    return b"" if all(pd.Index(text, dtype=str).str.isascii().all() for text in texts) else codecs.BOM_UTF8


def validate_output_format(path: Path) -> None:
    """Raise `InputError` if the suffix of `path` is one of `UNSUPPORTED_SUFFIXES`."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: tables are written as CSV or Parquet. End the name in .csv or .parquet.")


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table atomically, without its index.

    Parameters
    ----------
    table : DataFrame
    path : str or path-like
        The format is Parquet for the suffix ".parquet", and otherwise CSV.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file, such as {path / 'table.csv'}.")
    validate_output_format(path)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            stripped = table.copy(deep=False)
            stripped.attrs = {}  # they may contain the paths of input files
            stripped.to_parquet(file, index=False)
            return
        escaped = escape_table(table)
        # Arrow writes many times faster than pandas, but quotes all text or none.
        needs_quotes = any(
            pd.Index(escaped[name].unique()).str.contains('[",\r\n]').any() for name in escaped.select_dtypes("str")
        )
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
        file.write(get_byte_order_mark(escaped) + escaped.head(0).to_csv(index=False, lineterminator="\n").encode())
        pyarrow.csv.write_csv(pa.Table.from_pandas(escaped, preserve_index=False), file, options)
