"""Numbers, dates and lists as text for users."""

import datetime
import math
from collections.abc import Sequence


def format_number(value: float | None, decimals: int = 1) -> str:
    """Format with thousands separators, and a missing value as a dash."""
    return "–" if value is None or math.isnan(value) else f"{value:z,.{decimals}f}"


def format_amount(value: float) -> str:
    """Format with about three significant digits, and never with an exponent."""
    size = abs(value)
    return format_number(value, 0 if size >= 100 or size == 0 else 1 if size >= 10 else 2 if size >= 0.1 else 4)


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun, which is plural unless the count is 1."""
    number = f"{count:,.2f}".rstrip("0").removesuffix(".")
    return f"{number} {noun}{'' if number == '1' else 's'}"


def format_date(time: datetime.date) -> str:
    return f"{time.day} {time:%b %Y}"


def format_period(start: datetime.date, end: datetime.date) -> str:
    """Format the dates of a period, or its one date."""
    return " to ".join(dict.fromkeys(map(format_date, (start, end))))


def join_words(words: Sequence[str]) -> str:
    """Join as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_duration(duration: datetime.timedelta) -> str:
    """Return a text such as "2 days", in the largest of days, hours and minutes that divides `duration`."""
    units = {noun: datetime.timedelta(**{f"{noun}s": 1}) for noun in ("day", "hour", "minute")}
    noun = next((noun for noun, unit in units.items() if not duration % unit), "minute")
    return format_count(duration / units[noun], noun)
