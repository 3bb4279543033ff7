"""From CSV, Excel and Parquet files, archives of them, and DataFrames to `RawTable`s, within the size limits."""

import csv
import gzip
import io
import re
import statistics
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import python_calamine

from windlib.data.read.cells import DATAFRAME, RawTable, Rows, build_raw_table, find_dated_rows, find_header, is_dated
from windlib.data.read.headers import get_role
from windlib.data.schema import ReadOptions, normalize_text
from windlib.errors import InputError

MAX_BYTES = 4_000_000_000  # of all files together, unpacked
MAX_ROWS = 50_000_000
MAX_COLUMNS = 5_000
MAX_PARQUET_CELLS = 500_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000  # unpacked
MAX_HEADER_ROW = 2_000
MAX_LEAD_TIME = np.timedelta64(17, "D")
CHUNK_SIZE = 1 << 24

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "cp1252"]
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
UNSUPPORTED_FORMATS = {
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "NetCDF and HDF5": rb"\x89HDF",
    "GRIB": rb"GRIB",
    "Feather": rb"ARROW1",
    "PDF": rb"%PDF",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[{\[])',
    "XML and HTML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
}
"""The first bytes of each."""
_TABLE_NAME = re.compile(r"(?i)(?!__MACOSX/)(?:.*/)?(?!\.|readme|licen[cs]e)[^/]+\.(csv|tsv|txt|dat|xlsx?|parquet)")


class File(NamedTuple):
    """A file, or a member of an archive. The `path` of a member continues into the archive."""

    path: Path
    open: Callable[[], Any]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    archive_errors = (EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file.") from None
    except (OSError, csv.Error, pa.ArrowException, python_calamine.CalamineError, *archive_errors) as error:
        reason = getattr(error, "strerror", None) or str(error)[:200]
        raise InputError(f"{path}: cannot be read as CSV, TSV, Excel or Parquet ({reason}).") from error


def require_limit(name: object, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{name}: {count:,} {what} are more than the limit of {limit:,}.")


def list_files(paths: list[Path]) -> list[File]:
    """Return the files and the tables in any archives, once a streaming pass has found them within the limits."""
    files = []
    byte_count = row_count = 0
    for path in paths:
        with _translate_errors(path):
            for file in _list_members(path):
                with file.open() as stream:
                    while chunk := stream.read(CHUNK_SIZE):
                        byte_count += len(chunk)
                        row_count += chunk.count(b"\n") or chunk.count(b"\r")
                        require_limit(file.path, byte_count, MAX_BYTES, "or more unpacked bytes")
                        require_limit(file.path, row_count, MAX_ROWS, "or more rows")
                files.append(file)
    return files


def _list_members(path: Path) -> list[File]:
    if path.stat() and not path.is_file():
        raise InputError(f"{path}: this is not a file.")
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature.startswith(b"\x1f\x8b"):
        return [File(path, partial(gzip.open, path))]
    if signature == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}
        if not {"[Content_Types].xml", "mimetype"} & set(members):  # else it is a workbook
            if not (names := list(filter(_TABLE_NAME.fullmatch, members))):
                raise InputError(f"{path}: the zip file holds no CSV, Excel or Parquet file.")
            if any(members[name].flag_bits & 1 for name in names):
                raise InputError(f"{path}: the zip file has a password. Unpack it first.")
            return [File(Path(f"{path}/{name}"), partial(_open_member, path, name)) for name in names]
    return [File(path, partial(path.open, "rb"))]


def _open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(name)


def read_file(file: File, options: ReadOptions) -> RawTable:
    name = str(file.path)
    with _translate_errors(file.path):
        with file.open() as stream:
            data = stream.read()
        for format_name, signature in UNSUPPORTED_FORMATS.items():
            if re.match(signature, data[:1000]):
                raise InputError(f"{name}: {format_name} files are not read. Export the table as CSV or Parquet.")
        if data.startswith(b"PAR1") or file.path.suffix.lower() == ".parquet":
            return _read_parquet(name, data, options.since)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _read_workbook(name, data, options)
        data, encoding = _decode_text(name, data, options)
        return _read_text(name, data, encoding, options)


def _get_named_headers(options: ReadOptions) -> list[str]:
    return [header for headers in {**options.optional_columns, **options.columns}.values() for header in headers]


def read_frame(frame: pd.DataFrame, name: str = DATAFRAME, description: str = DATAFRAME) -> RawTable:
    """Return a DataFrame's cells. Index levels that hold times or farms become columns."""
    for level in range(2) if frame.columns.nlevels == 2 and frame.index.dtype.kind not in "iu" else ():
        if {get_role(str(header)) for header in frame.columns.unique(level)} & {"power", "u", "wind_speed"}:
            frame = pd.DataFrame(frame.stack(1 - level)).rename_axis([*frame.index.names, "farm"])
            break
    headers = [" ".join(map(str, header if isinstance(header, tuple) else [header])).strip() for header in frame]
    columns = [column.array for _, column in frame.items()]
    for level, level_name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        is_time = values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype)
        header = str(level_name or ("time" if is_time else "farm" if frame.index.nlevels > 1 else ""))
        is_row_number = values.dtype.kind in "iu" and not get_role(header) and frame.index.nlevels == 1
        if header not in headers and not is_row_number and (header or "time" not in headers):
            headers.insert(0, header)
            columns.insert(0, values.array)
    body = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(1, len(frame) + 1), copy=False)
    for index, column in body.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            body[index] = column.dt.to_timestamp()
        elif column.dtype.kind not in "iufMm":
            body[index] = column.astype(float if column.dtype.kind == "b" else str)
    return RawTable(name, description, headers, body)


def _read_parquet(name: str, data: bytes, since: pd.Timestamp | None) -> RawTable:
    """Read one column at a time, so that there is never a second copy of the whole table."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    require_limit(name, file.metadata.num_rows, MAX_ROWS, "rows")
    require_limit(name, file.metadata.num_columns, MAX_COLUMNS, "columns")
    require_limit(name, file.metadata.num_rows * file.metadata.num_columns, MAX_PARQUET_CELLS, "cells")
    if since is not None and (raw := _read_recent_rows(name, file, since)):
        return raw
    columns = [pd.DataFrame()]
    for header in dict.fromkeys(file.schema_arrow.names):
        columns.append(file.read([header], use_threads=False).to_pandas(ignore_metadata=True).copy())
        pa.default_memory_pool().release_unused()
    return read_frame(pd.concat(columns[1:] or columns, axis=1), name, "Parquet")


def _read_recent_rows(name: str, file: pyarrow.parquet.ParquetFile, since: pd.Timestamp) -> RawTable | None:
    """Read, in one pass, the rows that may concern a time from `since` on. Return None if no timestamp reaches it."""
    headers = [field.name for field in file.schema_arrow if pa.types.is_timestamp(field.type)]
    start = since.tz_localize(None).to_datetime64()
    # A row's only timestamp may be its issue time. Otherwise the margin has to cover only time zones.
    margin = np.timedelta64(2, "D") if {"time", "issued"} <= set(headers) else MAX_LEAD_TIME
    batches, masks, reaches_start = [], [], False
    for batch in file.iter_batches(use_threads=False) if headers else ():
        latest = reduce(np.maximum, (np.asarray(batch[header]) for header in headers))
        reaches_start |= (latest >= start).any()
        masks.append(~(latest < start - margin))
        batches.append(batch.filter(masks[-1]))
    if not reaches_start:
        return None
    raw = read_frame(pa.Table.from_batches(batches).to_pandas(ignore_metadata=True), name, "Parquet")
    return replace(raw, body=raw.body.set_axis(np.flatnonzero(np.concatenate(masks)) + 1))


def _check_workbook_size(name: str, archive: zipfile.ZipFile) -> None:
    """A sheet is held as a dense grid up to its farthest cell. Its `<dimension>` may be absent or wrong."""
    require_limit(name, sum(part.file_size for part in archive.infolist()), MAX_WORKBOOK_BYTES, "unpacked bytes")
    for part in filter(re.compile(r"xl/worksheets/[^/]+xml").fullmatch, archive.namelist()):
        width = height = 0
        with archive.open(part) as sheet:
            overlap = b""
            while chunk := sheet.read(CHUNK_SIZE):
                chunk, overlap = overlap + chunk, chunk[-40:]
                for letters in set(re.findall(rb' r="([A-Z]+)', chunk)):
                    width = max(width, reduce(lambda number, letter: 26 * number + letter - 64, letters, 0))
                height = max([height, *map(int, re.findall(rb' r="(\d+)"', chunk))])
                require_limit(name, width * height, MAX_SHEET_CELLS, f"cells ({height:,} rows of {width:,} columns)")


def _read_workbook(name: str, data: bytes, options: ReadOptions) -> RawTable:
    settings = b""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_workbook_size(name, archive)
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))

    def read_sheet(sheet: str, row_count: int | None = None) -> Rows:
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False, nrows=row_count)
        return [[str(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in row] for row in rows]

    def select_sheets(sheets: list[str], requested: str | None) -> list[str]:
        return [sheet for sheet in sheets if requested is None or normalize_text(sheet) == normalize_text(requested)]

    if not (sheets := select_sheets(book.sheet_names, options.sheet)):
        raise InputError(f"{name}: there is no sheet {options.sheet!r}. The sheets are: {', '.join(book.sheet_names)}.")
    if len(sheets) > 1:
        tables = [sheet for sheet in sheets if len(find_dated_rows(read_sheet(sheet, MAX_HEADER_ROW))) > 1]
        sheets = select_sheets(tables, options.defaults.get("sheet")) or tables or sheets[:1]
        if len(sheets) > 1:
            raise InputError(f"{name}: the sheets {', '.join(map(repr, sheets))} all hold data. Pick one with `sheet`.")
    rows = read_sheet(sheets[0])
    head = rows[:MAX_HEADER_ROW]
    header, start = find_header(name, head, _get_named_headers(options))
    require_limit(name, len(rows[header]), MAX_COLUMNS, "columns")
    body = pd.DataFrame(rows[start:], pd.RangeIndex(start + 1, len(rows) + 1), range(len(rows[header])), dtype=str)
    raw = build_raw_table(name, f"sheet {sheets[0]!r}", head[:header], head[header:start], body)
    return replace(raw, spreadsheet_epoch="1904-01-01") if re.search(rb'date1904="(1|true)"', settings) else raw


def _decode_text(name: str, data: bytes, options: ReadOptions) -> tuple[bytes, str]:
    """Return the file as UTF-8 with Unix line ends, and its original encoding."""
    candidates = [*ENCODINGS[:5], options.defaults["encoding"]] if "encoding" in options.defaults else ENCODINGS
    try:
        encoding = options.encoding or str(
            chardet.detect(data, include_encodings=candidates, max_bytes=len(data) + 1)["encoding"]
        )
        data = data if encoding == "ascii" and data.isascii() else data.decode(encoding).encode()
    except (ValueError, LookupError) as error:
        row = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, row {row}: this is not text, or its encoding must be named with `encoding`."
        ) from None
    data = data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\x1a").replace(b"\0", b"")
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data, encoding.lower()


def _read_first_lines(data: bytes) -> list[str]:
    """Return the lines up to the first 100 consecutive ones with a date or a time."""
    lines = []
    dated_count = 0
    for line in islice(io.BytesIO(data), MAX_HEADER_ROW):
        lines.append(line[:1_000_000].decode(errors="ignore"))
        dated_count = dated_count + 1 if re.search(rb"\d[-/.]\d+[-/.]\d|\d:\d\d", line[:200]) else 0
        if dated_count == 100:
            break
    return lines


def _read_text(name: str, data: bytes, encoding: str, options: ReadOptions) -> RawTable:
    lines = _read_first_lines(data)

    # csv.Sniffer is misled by titles and decimal commas. The right separator is the one that isolates the timestamps.
    def score_separator(separator: str) -> tuple[int, int]:
        rows = [next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)) for line in lines]
        return sum(map(is_dated, rows)), sum(len(row) > 1 for row in rows)

    separator = max(SEPARATORS, key=score_separator)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    first_lines = [0]
    for row in reader:
        rows.append(row)
        first_lines.append(reader.line_num)
    require_limit(name, max(map(len, rows), default=0), MAX_COLUMNS, "columns")
    header, start = find_header(name, rows, _get_named_headers(options))
    offset = sum(len(line.encode()) for line in lines[: first_lines[start]])
    usual_width = statistics.mode([len(row) for row in rows[start:] if row] or [1])
    body = _read_body(name, pa.py_buffer(data)[offset:], separator, usual_width, start + 1)
    for index in range(body.shape[1], max(map(len, rows[header:]))):
        body[index] = pd.Series("", index=body.index, dtype=str)
    # A quoted cell may span lines, but not lines that are rows of data.
    for _, column in body.items() if len(body) < data.count(b"\n") - first_lines[start] else ():
        if (unclosed := column.str.contains(r"\n[^\n]*\d[-/.]\d+[-/.]\d[^\n]*[,;\t|]")).any():
            raise InputError(f"{name}, row {unclosed.idxmax()}: a quotation mark is opened and not closed.")
    raw = build_raw_table(
        name, f"{encoding} text with {SEPARATORS[separator]}", rows[:header], rows[header:start], body
    )
    return replace(raw, has_decimal_point=separator == ",")


def _read_body(name: str, data: pa.Buffer, separator: str, width: int, first_row: int) -> pd.DataFrame:
    """Return the rows under the header. Arrow reads those with `width` cells, and `csv` the few others."""
    if data.size < 100 and not data.to_pybytes().strip():
        return pd.DataFrame()
    ragged: dict[int, str] = {}

    def collect_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number + first_row - 1] = row.text
        return "skip"

    headers = [str(index) for index in range(width)]
    table = pyarrow.csv.read_csv(
        data,
        pyarrow.csv.ReadOptions(column_names=headers, use_threads=False, block_size=CHUNK_SIZE),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=collect_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(headers, pa.large_string())),
    )
    body = table.to_pandas().set_axis(range(width), axis=1)
    body.index = pd.RangeIndex(first_row, first_row + len(body) + len(ragged)).difference(list(ragged))
    if not ragged:
        return body
    if unclosed := [row for row, text in ragged.items() if "\n" in text.strip() and '"' in text]:
        raise InputError(f"{name}, row {unclosed[0]}: a quotation mark is opened and not closed.")
    rows = [next(csv.reader([text], delimiter=separator, skipinitialspace=True), []) for text in ragged.values()]
    require_limit(name, max_width := max(map(len, rows)), MAX_COLUMNS, "columns")
    padded = pd.DataFrame([row + [""] * (max_width - len(row)) for row in rows], index=list(ragged), dtype=str)
    return pd.concat([body, padded]).sort_index().fillna("")
