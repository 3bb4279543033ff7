"""A source's cells before they have a role: the grammar of numbers and times, `RawTable`, and its header row."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, zip_longest
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from windlib.data.read.headers import TIME_WORD, get_role, get_words, parse_unit
from windlib.data.schema import format_headers, normalize_text
from windlib.errors import InputError

MISSING = (
    *("", "-", "--", "---", "–", "—", ".", "..", "...", "?", "/", "\\n", "na", "n/a", "n.a.", "n/e", "nan", "-nan"),
    *("<na>", "nat", "null", "none", "nil", "missing", "nd", "n/d", "no data", "k.a.", "缺失", "缺测", "无"),
    *("#n/a", "#nv", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#wert!"),
)
SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -32767, -32768, -99999, -999999)
BOOLEANS = {"true": "1", "false": "0"}
GROUPING = " '\u2019\xa0\u202f\u2009"
NUMBERS = {
    mark: rf"(?:[-+]?(?:(?:[0-9]+|[1-9][0-9]?[0-9]?(?:[{other}{GROUPING}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:e[-+]?[0-9]+)?|[-+]?inf(?:inity)?)"
    for mark, other in (".,", ",.")
}
"""The pattern of a number, for each decimal mark."""
_ANY_NUMBER = re.compile(rf"(?:{'|'.join(NUMBERS.values())})(?: ?[a-z°%][a-z/]*)?")
WITH_UNIT = r"^(.*\d)\s*([a-z°%][a-z/]*)$"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"\d{4} ?[-/. 年] ?\d\d? ?[-/. 月] ?\d\d? ?[日.]?|\d\d?[-/. ] ?\d\d?[-/. ] ?(?:\d{4}|\d\d)"
    r"|(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
    rf"|\d\d?(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*(?:\d{{4}}|\d\d)|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?"
    rf"|{_MONTH}[-. ]+\d\d?(?:st|nd|rd|th)?[-, ]+\d{{4}}"
)
_CLOCK = r"\d\d?[:.h时]\d\d?分?(?:[:.]?\d\d(?:[.,]\d+)?秒?)?(?: ?[ap]\.?m\.?)?|\d\d? ?[ap]m|\d{6}|\d{4}|\d\d?时?"
_ZONE = r"z|(?:utc|gmt)? ?[+-]\d\d(?::?\d\d)?|(?:utc|gmt)(?:[+-]\d)?|[a-z]{2,3}t|mes?z|msk"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
TIMESTAMP = re.compile(
    rf"{_WEEKDAY}(?P<date>{_DATE})(?:(?:t|[_:-]|,? (?:at )?|)(?P<clock>{_CLOCK}))?"
    rf"(?: dst| ?\(?(?P<zone>{_ZONE})\)?(?:\[[a-z_/]+\])?)?"  # "dst" marks a repeated hour, as the row order does too
    r"(?:(?: (?:-|to|bis) | ?[–~/] ?)(?P<end>\d.*|[a-z]{3}.*\d.*))?"
)
CLOCK = re.compile(
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:-|–|~|to|bis) ?(?P<end>\d\d?:\d\d(?::\d\d)?))?|1 day, 0:00:00"
)
DATE_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_UNAMBIGUOUS_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%Y %b %d")

type Rows = list[list[str]]
DATAFRAME = "DataFrame"
SAMPLE_SIZE = 100
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?")


def match_timestamp(cell: str) -> re.Match[str] | None:
    return TIMESTAMP.fullmatch(normalize_text(cell).strip("'\"=").removesuffix(".0"))


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with either decimal mark and with or without a unit."""
    return bool(_ANY_NUMBER.fullmatch(normalize_text(cell).strip('"= ').replace("−", "-")))


def infer_type(sample: list[str]) -> str:
    """Return what at least half of some filled cells are: "timestamp", "clock", "number", or else "text"."""
    if not sample:
        return "blank"
    if all(re.fullmatch(r"1\d{9}(?:000)?(?:\.0)?", cell) and not float(cell) % 60 for cell in sample):
        return "timestamp"  # Unix time
    tests = {"timestamp": match_timestamp, "clock": lambda cell: CLOCK.fullmatch(cell.lower()), "number": is_number}
    return next((name for name, test in tests.items() if 2 * sum(map(bool, map(test, sample))) >= len(sample)), "text")


def clean_numbers(text: pd.Series) -> pd.Series:
    """Return the cells in lower case and without padding, with NaN for a mark for missing."""
    text = text.str.strip(' \t"=' + GROUPING).str.lower().str.replace("−", "-").replace(BOOLEANS)
    return text.mask(text.isin(MISSING) | text.str.fullmatch(r"-9999?\.(?:0|9|99)"))


def clean_timestamps(text: pd.Series) -> pd.Series:
    """Return the cells in lower case, with single spaces, and without quotes or the letter of the hour `2A:00`."""
    text = text.str.lower().str.strip(" \t\xa0'\"=")
    if text.str.contains(r"  |[^ -~]|\d[ab]:").any():
        text = text.str.replace("\uff1a", ":").str.replace("[ \t\xa0\u202f\u3000]+", " ", regex=True).str.strip()
        text = text.str.replace(r"(\d)[ab]:", r"\1:", regex=True)
    return text


def split_timestamps(text: pd.Series) -> pd.DataFrame:
    """Return the `date`, `clock`, `zone` and interval `end` of cleaned cells. All are NaN where there is no match."""
    fields = pc.extract_regex(pa.array(text), f"^(?:{TIMESTAMP.pattern})$")
    parts = pd.DataFrame({name: pc.struct_field(fields, name).to_pandas() for name in TIMESTAMP.groupindex})
    parts.index = text.index
    # The dash in "10:00-10:15" opens a UTC offset only if that is plausible, and does not move with the clock.
    dashed = parts["zone"].str.startswith("-", na=False)
    offsets = pd.Index(parts["zone"][dashed].unique())
    if len(offsets) > 3 or not offsets.str.fullmatch(r"-(?:0\d|1[01])(?::?[03]0)?").all():
        parts["end"] = parts["end"].mask(dashed, parts["zone"].str[1:])
        parts["zone"] = parts["zone"].mask(dashed, "")
    # "10:00 - 11:00 (UTC)" names the zone of both ends.
    if (parts["end"].fillna("") != "").any():
        zones = parts["end"].str.extract(r"\d ?\(?([a-z]{2,3}t|utc|z)\)?$")[0]
        if zones.notna().mean() > 0.5:
            parts["zone"] = parts["zone"].mask((parts["zone"] == "") & zones.notna(), zones)
    return parts


def parse_dates(text: pd.Index, order: str | None) -> pd.DatetimeIndex:
    """Return the dates, or NaT. `order` is a key of `DATE_ORDERS`, for those dates that do not show theirs."""
    parts = text.str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True).str.replace("sept ", "sep ")
    parts = parts.str.replace("([a-z]+)", r" \1 ", regex=True).str.replace("[^a-z0-9]+", " ", regex=True).str.strip()
    has_month_names = parts.str.contains("[a-z]").any()
    dates = pd.Series(pd.NaT, index=range(len(text)), dtype="datetime64[us]")
    for date_format in (*_UNAMBIGUOUS_DATES, *DATE_ORDERS.get(order or "", ())):
        if dates.isna().any() and (has_month_names or "%b" not in date_format.lower()):
            dates = dates.fillna(pd.Series(pd.to_datetime(parts, format=date_format, errors="coerce").as_unit("us")))
    return pd.DatetimeIndex(dates)


def parse_clock(text: str) -> float:
    """Return the seconds since midnight, up to 24:00. An empty text is midnight, and an invalid one is NaN."""
    if text == "1 day, 0:00:00":  # a workbook's 24:00
        return 86_400
    match = re.fullmatch(
        r"(?:(\d\d?)(?:[:.h时]?(\d\d|\d$)分?(?:[:.]?(\d\d(?:[.,]\d+)?)秒?)?)?时? ?(?:([ap])\.?m\.?)?)?"
        r"(?: ?(?:-|–|~|to|bis) ?\d.*)?",
        text.zfill(4) if len(text) == 3 and text.isdecimal() else text,
    )
    if not match:
        return np.nan
    hour, minute, second = (float((part or "0").replace(",", ".")) for part in match.groups()[:3])
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p") if hour <= 12 else np.nan
    seconds = 3600 * hour + 60 * minute + second
    return round(seconds) if minute < 60 and second < 60 and seconds <= 86_400 else np.nan


class EmptyTableError(InputError):
    """A source has no rows, as after a failed download."""


class AmbiguousFormatError(InputError):
    """A source does not show its date order or its decimal mark. Other files of the same input may."""


@dataclass(frozen=True)
class RawTable:
    """The cells of one file or DataFrame.

    Attributes
    ----------
    body : DataFrame
        Text, numbers or timestamps. Columns are numbered from 0, and the index is the row number in the source.
    has_decimal_point : bool
        Whether the format implies that the point of 1.234 is a decimal point.
    titles, subheaders : list of list of str
        The rows above the header, and those between the header and the data.
    spreadsheet_epoch : str
        The date from which day numbers count.
    """

    name: str
    description: str
    headers: list[str]
    body: pd.DataFrame
    has_decimal_point: bool = True
    titles: Rows = field(default_factory=list)
    subheaders: Rows = field(default_factory=list)
    spreadsheet_epoch: str = "1899-12-30"

    @property
    def is_dataframe(self) -> bool:
        return self.description == DATAFRAME

    def raise_error(self, reason: str, row: int | None = None, error: type[InputError] = InputError) -> NoReturn:
        raise error(f"{self.name}{'' if row is None else f', row {row}'}: {reason}")

    def reject_cell(self, index: int, row: int, reason: str) -> NoReturn:
        self.raise_error(
            f"{str(self.body[index][row]).strip()[:60]!r} under {self.format_headers([index])} {reason}", row
        )

    def reject_column(self, index: int, reason: str) -> NoReturn:
        ignore = f"`columns={{'ignore': {self.headers[index]!r}}}`"
        self.raise_error(f"{self.format_headers([index])} {reason} If it does not matter, pass {ignore}.")

    def format_headers(self, indices: Iterable[int] | None = None) -> str:
        return format_headers(self.headers, range(len(self.headers)) if indices is None else indices)

    def get_text(self, index: int) -> pd.Series:
        return self.body[index].astype(str).fillna("")

    @cached_property
    def samples(self) -> list[list[str]]:
        """For each column, up to `SAMPLE_SIZE` filled cells from all over it, as text."""
        return [_sample_cells(column) for _, column in self.body.items()]

    @cached_property
    def types(self) -> list[str]:
        """What most cells of each column are: "timestamp", "clock", "number", "text" or "blank"."""
        return [infer_type(sample[:: len(sample) // 25 + 1]) for sample in self.samples]

    def get_sample(self, index: int) -> pd.Series:
        return pd.Series(self.samples[index], dtype=str)

    @cached_property
    def title_lines(self) -> list[str]:
        return [" ".join(_get_filled(row)).lstrip("#% ") for row in self.titles]


def _sample_cells(column: pd.Series) -> list[str]:
    if not (sample := _get_sampled_text(column)) and len(column) > SAMPLE_SIZE:  # a sparse column is searched whole
        return _get_sampled_text(column[~column.isin(MISSING)].dropna())
    return sample


def _get_sampled_text(column: pd.Series) -> list[str]:
    texts = (str(cell).strip() for cell in column.iloc[:: len(column) // SAMPLE_SIZE + 1].dropna())
    return [text for text in texts if text.lower() not in MISSING]


def find_first_row(mask: pd.Series | np.ndarray, rows: pd.Index) -> int:
    """Return the source's row number of the first true value."""
    return int(rows[np.argmax(np.asarray(mask))])


def _get_filled(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _count_dates(row: Sequence[str]) -> int:
    return sum(bool(match_timestamp(cell)) for cell in row[:200] if len(cell) > 5)


def _count_numbers(row: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in _get_filled(row))


def is_dated(row: Sequence[str]) -> bool:
    return len(row) > 1 and _count_dates(row) > 0


def find_dated_rows(rows: Rows) -> list[int]:
    """Return the indices of the longest sequence of rows that hold a date. Empty rows do not interrupt it."""
    filled = [index for index, row in enumerate(rows) if _get_filled(row)]
    sequences = [list(group) for dated, group in groupby(filled, lambda index: is_dated(rows[index])) if dated]
    return max(reversed(sequences), key=len, default=[])


def _score_header(row: Sequence[str], named: Collection[str]) -> tuple[int, ...]:
    """Rank a row by the headers that the user named, a time header, known roles, no units or numbers, and width."""
    filled = _get_filled(row)
    return (
        len({normalize_text(cell) for cell in filled} & set(map(normalize_text, named)))
        * (_count_numbers(row) < len(row)),
        any(len(cell) < 40 and TIME_WORD.search(get_words(cell)) for cell in filled),
        min(sum(bool(get_role(cell)) for cell in filled), 2),
        not (_count_numbers(row) or any(map(parse_unit, filled))),
        len(filled),
    )


def find_header(name: str, rows: Rows, named: Collection[str]) -> tuple[int, int]:
    """Return the indices of the header and of the first data row. A header of two rows is joined in place."""
    dated = find_dated_rows(rows)
    if len(dated) == 1 and sum(_count_numbers(row) > 1 and not is_dated(row) for row in rows[dated[0] :]) > 2:
        if _count_dates(rows[dated[0]]) > max(len(_get_filled(rows[dated[0]])) / 2, 1):
            raise InputError(
                f"{name}, row {dated[0] + 1}: the headers are dates, so each column seems to hold one day. "
                "Transpose the table, so that each row holds one day."
            )
        dated = []  # the date of a title
    # A header is about as wide as the data, which a title is not.
    min_width = max(2, (len(_get_filled(rows[dated[0]])) + 1) // 2) if dated else 2
    scores = {
        index: _score_header(row, named)
        for index, row in enumerate(rows[: dated[0] if dated else None])
        if not is_dated(row) and (len(_get_filled(row)) >= min_width or (len(row) == 2 and get_role(row[1])))
    }
    best = max(scores, key=lambda index: (dated or scores[index][1], scores[index], index), default=None)
    if best is None and dated:
        raise InputError(f"{name}, row {dated[0] + 1}: the data has no header. Add a row above it, such as time,power.")
    if best is None or not (dated or any(scores[best][:3])):
        if not any(map(_get_filled, rows)):
            raise EmptyTableError(f"{name}: the file is empty.")
        raise InputError(
            f"{name}: found no header and no times, in columns separated by commas, semicolons, tabs or bars."
        )
    header = _join_header_rows(rows, rows.index(rows[best]))
    data = (index for index in range(header + 1, len(rows)) if is_dated(rows[index]) or _count_numbers(rows[index]))
    return header, next(data, len(rows))


def _join_header_rows(rows: Rows, header: int) -> int:
    """If a header repeats names, complete them from the row under it or above it. Return its new index."""

    def has_repeats(row: Sequence[str]) -> bool:
        return len(set(_get_filled(row))) < len(_get_filled(row))

    for upper in (header, header - 1) if has_repeats(rows[header]) else ():
        pair = rows[upper : upper + 2] if upper >= 0 else []
        if len(pair) < 2 or any(is_dated(row) or len(_get_filled(row)) < 2 for row in pair):
            continue
        joined = []
        merged_cell = ""
        for first, second in zip_longest(*pair, fillvalue=""):
            merged_cell = first.strip() or (merged_cell if second.strip() else "")
            joined.append(" ".join(dict.fromkeys(_get_filled([merged_cell, second]))))
        if not has_repeats(joined):
            rows[upper : upper + 2] = joined, []
            return upper
    return header


def build_raw_table(name: str, description: str, titles: Rows, head: Rows, body: pd.DataFrame) -> RawTable:
    """Return the table of a text file or a sheet. `head` is the header with any rows of units under it."""
    head = [[" ".join(cell.split()) for cell in row] + [""] * (body.shape[1] - len(row)) for row in head]
    headers = [header.removeprefix("'") for header in head[0]]
    headers[0] = headers[0].lstrip("#% ")
    # Files that were concatenated repeat their header and their units.
    for row in filter(_get_filled, head) if len(body) else ():
        index = row.index(_get_filled(row)[0])
        repeats = body[index].str.strip("\ufeff ") == row[index]
        if repeats.any():
            repeats[repeats] = (
                body[repeats].map(lambda cell: " ".join(cell.strip("\ufeff").split())).eq(row).all(axis=1)
            )
            body = body[~repeats]
    raw = RawTable(name, f"{description}, header in row {len(titles) + 1}", headers, body, True, titles, head[1:])
    # A number with an unquoted decimal comma splits in two, and pushes the last cell past the header.
    last_named = max((index for index, header in enumerate(headers) if header), default=len(headers))
    for index in range(last_named + 1, len(headers)) if len(body) else ():
        if (extra := body[index].str.fullmatch(r"\s*[-+]?[\d.]+\s*")).any():
            advice = "Name every column, and quote numbers that hold a comma."
            raw.raise_error(f"the row has more cells than the header. {advice}", extra.idxmax())
    return raw
