"""The tables of several sources as one: their farms, their time zones and their repeated rows."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from windlib.data.nwp import get_primary_speed
from windlib.data.read.cells import RawTable
from windlib.data.read.formats import MAX_ROWS
from windlib.data.read.headers import find_source_labels, get_role
from windlib.data.read.layout import ROLES
from windlib.data.read.timestamps import TRANSITION_MONTHS, match_timezone, split_instants
from windlib.data.schema import (
    SOURCE_KEYS,
    ParsedTable,
    ReadOptions,
    get_name_key,
    infer_step,
    is_power,
    match_names,
    match_spellings,
)
from windlib.errors import InputError

MAX_YEARS = 100
MAX_GRID_SIZE = 200_000_000  # farms times the steps from the first timestamp to the last
NAME_KEYS = ("farm", *SOURCE_KEYS)
KEYS = (*NAME_KEYS, "time", "issued")
_ROW_STRIDE = MAX_ROWS + 1
"""While tables are merged, a row's label is the index of its source times this, plus its row number."""
PERIOD_IN_FILE_NAME = re.compile(
    r"(?i)[-_ .]+(?:19|20)\d\d(?:[-_]?(?:[01]\d|q[1-4]))?(?:[-_]?[0-3]\d(?:[-_t]?[0-2]\d(?:00)?z?)?)?(?![\da-z])"
)


def find_title_farm(raw: RawTable) -> str | None:
    """Return the farm of a title such as `Turbine: Moorside 3`."""
    fields = (line.partition(":") for line in raw.title_lines)
    return next((name.strip() for label, _, name in fields if get_role(label) == "farm" and name.strip()), None)


def merge_tables(
    parts: list[ParsedTable],
    title_farms: Sequence[str | None],
    options: ReadOptions,
    reread: Callable[[int], RawTable],
) -> ParsedTable:
    """Return one sorted table, in any time zone of the `options`. `parts` is emptied, to free its memory.

    `reread` returns the cells of a source, which are needed only to explain a conflict.
    """
    _require_alike(parts)
    kind = "weather" if any(part.kind == "weather" for part in parts) else parts[0].kind
    names, schemas, remarks = zip(
        *((part.source_names[0], part.schemas[0], part.remarks[0]) for part in parts), strict=True
    )
    frames = [parts.pop(0).frame for _ in names]
    if kind != "region" and "farm" not in frames[0]:
        _assign_source_farms(frames, names, title_farms, kind)
    if kind == "weather":
        _assign_source_models(frames, names, options.models)
    table = _concatenate_frames(frames, options.timezone, options.models)
    if table.empty:
        raise InputError(f"{names[0]}: there are no rows of data.")
    table, is_repeat = _sort_rows(table)
    repeated_times = None
    if kind != "availability":  # whose few rows may lie years apart, and may overlap
        _check_span(table, names)
        if is_repeat.any():
            table, repeated_times = _merge_repeats(table, is_repeat, names, reread)
    source_rows = table.index.to_numpy() if len(names) == 1 else None
    table = table[[name for name in dict.fromkeys(("time", "end", *KEYS, *ROLES[kind], *table)) if name in table]]
    if "farm" in table:
        table["farm"] = table["farm"].cat.categories.astype(str).array.take(table["farm"].cat.codes.to_numpy())
    if kind == "weather" and (sources := [*table.get("model", pd.Series()).unique(), *find_source_labels(table)]):
        remarks = tuple((*clauses, f"NWP sources: {', '.join(sorted(sources))}") for clauses in remarks)
    return ParsedTable(table.reset_index(drop=True), kind, names, schemas, remarks, source_rows, repeated_times)


def _require_alike(parts: list[ParsedTable]) -> None:
    names = [part.source_names[0] for part in parts]
    for has, what, advice in (
        ([part.frame["time"].dt.tz is not None for part in parts], "a time zone", "Name it with `timezone`"),
        (["farm" in part.frame for part in parts], "a farm column", "Add one"),
        (["issued" in part.frame for part in parts], "issue times", "Add them"),
    ):
        if len(set(has)) > 1:
            raise InputError(f"{names[has.index(True)]} has {what}, but {names[has.index(False)]} does not. {advice}.")
    units = {
        (column.role, column.unit): name
        for name, part in zip(names, parts, strict=True)
        for column in part.schemas[0].values
        if is_power(column.role)
    }
    for (role, unit), name in units.items():
        if unit not in (None, "MW") and units.get((role, None), name) != name:
            raise InputError(f"{name} gives a unit for {role}, but {units[role, None]} does not. Pass `unit`.")


def _get_file_labels(names: Sequence[str]) -> list[str]:
    """Return each file's name without its period, or that of its directory if those are all the same."""
    paths = [Path(name.removesuffix(".gz")) for name in names]
    stems = [PERIOD_IN_FILE_NAME.sub("", path.stem) for path in paths]  # north_2023 and north_2024 are one farm
    return stems if len(set(stems)) > 1 or len(paths) == 1 else [path.parent.name for path in paths]


def _assign_key(frame: pd.DataFrame, key: str, name: str) -> None:
    if key not in frame:
        frame[key] = pd.Categorical.from_codes(np.zeros(len(frame), int), [name])


def _assign_source_farms(
    frames: list[pd.DataFrame], names: Sequence[str], title_farms: Sequence[str | None], kind: str
) -> None:
    """Give each source a farm, if their titles name different ones, or if their measurements differ."""
    farms = [farm or "" for farm in title_farms]
    if not all(farms) or len(set(farms)) == 1:
        if kind == "weather" or not any(_have_different_values(*pair) for pair in combinations(frames, 2)):
            return
        farms = _get_file_labels(names)
    for frame, farm in zip(frames, farms, strict=True) if len(set(farms)) > 1 else ():
        _assign_key(frame, "farm", farm)


def _assign_source_models(frames: list[pd.DataFrame], names: Sequence[str], known_models: Collection[str]) -> None:
    """Name the model of each weather file, if any is known, or if two have other forecasts for the same period."""
    models = match_spellings(_get_file_labels(names), known_models)
    if (
        set(models) & set(known_models)
        or any("model" in frame for frame in frames)
        or any(
            left_model != right_model and (_have_interleaved_runs(left, right) or _have_different_values(left, right))
            for (left, left_model), (right, right_model) in combinations(zip(frames, models, strict=True), 2)
        )
    ):
        for frame, model in zip(frames, models, strict=True):
            _assign_key(frame, "model", model)
    for key in [key for key in ("point", "member") if any(key in frame for frame in frames)]:
        for frame in frames:
            _assign_key(frame, key, "0")


def _have_different_values(left: pd.DataFrame, right: pd.DataFrame) -> bool:
    """Return whether they share many times and differ at most of those, unlike two exports of one farm."""
    left, right = (
        frame.assign(wind_speed=get_primary_speed(frame)) if "u" in frame else frame for frame in (left, right)
    )
    role = next((role for role in ("power", "wind_speed") if role in left and role in right), None)
    if role is None or left["time"].min() > right["time"].max() or right["time"].min() > left["time"].max():
        return False
    keys = [key for key in KEYS if key in left and key in right]
    both = pd.merge(*(frame[[*keys, role]].drop_duplicates(keys) for frame in (left, right)), on=keys).dropna()
    first, second = both[f"{role}_x"], both[f"{role}_y"]
    differs = ~np.isclose(first, second, rtol=0.01)[(first != 0) | (second != 0)]
    return len(both) >= max(min(left[role].count(), right[role].count()) / 4, 2) and differs.sum() > len(differs) / 2


def _have_interleaved_runs(left: pd.DataFrame, right: pd.DataFrame) -> bool:
    """Return whether each has runs of its own for the same farm and period."""
    if "issued" not in left or not all({"u", "wind_speed"} & set(frame) for frame in (left, right)):
        return False
    for key in left.columns.intersection(right.columns).intersection(NAME_KEYS):
        if not set(left[key].cat.categories) & set(right[key].cat.categories):
            return False
    a, b = (pd.DatetimeIndex(frame["issued"].unique()) for frame in (left, right))
    only_a, only_b = a.difference(b), b.difference(a)
    return bool(len(only_a) and len(only_b) and only_a.min() < only_b.max() and only_b.min() < only_a.max())


def _concatenate_frames(
    frames: list[pd.DataFrame], timezone: dt.tzinfo | None, models: Collection[str]
) -> pd.DataFrame:
    """Return all rows in one time zone, with one spelling of each farm and column. `frames` is emptied."""
    timezones = {frame["time"].dt.tz for frame in frames}
    if timezone is None and len(timezones) > 1:
        instants = [pd.DatetimeIndex(frame["time"].unique()) for frame in frames]
        offsets = np.concatenate([split_instants(part, part)["offset"] for part in instants])
        timezone = match_timezone(
            pd.DatetimeIndex([]).tz_localize("UTC").append([part.tz_convert("UTC") for part in instants]), offsets
        )
    timezone = timezone or timezones.pop()
    for key in frames[0].columns.intersection(NAME_KEYS):
        _unify_spellings(frames, key, models if key == "model" else ())
    columns = {get_name_key(name): name for frame in reversed(frames) for name in frame}
    for index, frame in enumerate(frames):
        frame.index += index * _ROW_STRIDE
        frame.columns = [columns[get_name_key(name)] for name in frame]
        for name in frame.select_dtypes("datetimetz"):
            frame[name] = frame[name].dt.tz_convert(timezone)
    table = pd.concat(frames)
    frames.clear()
    return table


def _unify_spellings(frames: list[pd.DataFrame], key: str, known: Collection[str]) -> None:
    """Give the column `key` the same categories in all frames, each in its `known` or most frequent spelling."""
    counts: Counter[str] = Counter()
    for frame in frames:
        counts.update(frame[key].value_counts(sort=False).to_dict())
    spellings = match_names(counts, [*sorted(counts, key=lambda name: (-counts[name], name), reverse=True), *known])
    categories = pd.Index(spellings.values()).unique()
    for frame in frames:
        codes = categories.get_indexer(frame[key].cat.categories.map(spellings))
        frame[key] = pd.Categorical.from_codes(codes[frame[key].cat.codes], categories)


def _format_location(label: int, names: Sequence[str]) -> str:
    source, row = divmod(label, _ROW_STRIDE)
    return f"{names[source]}, row {row}"


def _sort_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table sorted by `KEYS`, and a mask of the rows that have the keys of the row before."""
    keys = [
        table[key].cat.codes.to_numpy() if key in NAME_KEYS else table[key].array.asi8 for key in KEYS if key in table
    ]
    order = np.lexsort(keys[::-1])
    is_repeat = np.r_[False, np.all([np.diff(key[order]) == 0 for key in keys], axis=0)]
    if (np.diff(order) < 0).any():
        # Column by column, so that each old one is freed before the next is copied.
        rows = table.index[order]
        table = pd.DataFrame({name: table.pop(name).array.take(order) for name in list(table)}, rows, copy=False)
    return table, is_repeat


def _check_span(table: pd.DataFrame, names: Sequence[str]) -> None:
    """Reject a few timestamps that lie years from the others, and a grid that is too large to hold."""
    time = pd.DatetimeIndex(table["time"].unique()).sort_values()
    if len(time) < 2:
        return
    gaps = time[1:] - time[:-1]
    step = infer_step(time)
    for index in np.flatnonzero(gaps > max(pd.Timedelta(days=300), 20 * min(step, gaps.min()))):
        count_before, count_after = index + 1, len(time) - index - 1
        if min(count_before, count_after) <= max(3, len(time) // 1000) or gaps[index].days > 20 * 365:
            stray = time[index] if count_before < count_after else time[index + 1]
            raise InputError(
                f"{_format_location((table['time'] == stray).idxmax(), names)}: {stray:%Y-%m-%d %H:%M} lies "
                f"{gaps[index].days:,} days from the other timestamps. Its year looks mistyped: correct it."
            )
    span = time[-1] - time[0]
    farm_count = len(table["farm"].cat.categories) if "farm" in table else 1
    if span.days > 365.25 * MAX_YEARS or span // step * farm_count > MAX_GRID_SIZE:
        raise InputError(
            f"{_format_location(table['time'].idxmax(), names)}: the timestamps run from {time[0]} to {time[-1]} "
            f"in steps of {step}. The limits are {MAX_YEARS} years, and {MAX_GRID_SIZE:,} steps over all farms. "
            "Is a year mistyped?"
        )


def _merge_repeats(
    table: pd.DataFrame, is_repeat: np.ndarray, names: Sequence[str], reread: Callable[[int], RawTable]
) -> tuple[pd.DataFrame, pd.Series]:
    """Merge the rows of one key, unless they disagree. Also return the time of each row that added nothing."""
    is_shared = is_repeat | np.r_[is_repeat[1:], False]
    groups = np.cumsum(~is_repeat)[is_shared]
    values = table[is_shared].drop(columns=list(KEYS), errors="ignore").groupby(groups)
    differs = (values.max() - values.min() > 1e-9 * values.max().abs()).any(axis=1)
    if differs.any():
        conflicts = table[is_shared].assign(_group=groups)[differs[groups].to_numpy()]
        _reject_conflicts(conflicts, len(differs), names, reread)
    spare_counts = (values.count().max(axis=1) - 1).clip(lower=0).to_numpy()
    table, is_merged = table[~is_repeat], is_shared[~is_repeat]
    table.loc[is_merged, list(values.first())] = values.first().to_numpy()
    return table, table["time"][is_merged].repeat(spare_counts)


def _reject_conflicts(
    conflicts: pd.DataFrame, repeated_count: int, names: Sequence[str], reread: Callable[[int], RawTable]
) -> NoReturn:
    time = conflicts["time"].dt
    first = conflicts[conflicts["_group"] == conflicts["_group"].iloc[conflicts["time"].argmin()]]
    location, other_location = (_format_location(label, names) for label in first.index[[0, -1]])
    key = f"{first['time'].iloc[0]:%Y-%m-%d %H:%M}" + (f" of {first['farm'].iloc[0]!r}" if "farm" in first else "")
    at_transition = (
        time.month.isin(TRANSITION_MONTHS) & (time.day_of_week >= 5) & ((time.hour <= 4) | (time.hour == 23))
    )
    if at_transition.all() and (time.tz is None or time.tz.utcoffset(None) is not None):
        raise InputError(
            f"{location}: {key} is repeated with different values, as happens at a clock change, when daylight saving "
            "time ends. Name the time zone with `timezone`, such as Europe/Berlin."
        )
    source = first.index[0] // _ROW_STRIDE
    source_conflicts = conflicts[conflicts.index // _ROW_STRIDE == source]
    raise InputError(
        f"{location}: {repeated_count:,} timestamps repeat, {conflicts['_group'].nunique():,} of them with different "
        f"values. The first is {key}, again in {other_location}. "
        f"{_describe_conflicts(source_conflicts, reread(source))}"
    )


def _describe_conflicts(conflicts: pd.DataFrame, raw: RawTable) -> str:
    """Name the column with the fewest values that tells the conflicting rows apart, if there is one."""
    groups = conflicts["_group"].to_numpy()[:20_000]
    rows = raw.body.loc[conflicts.index[:20_000] % _ROW_STRIDE]
    max_count = min(3 * np.bincount(groups).max(), len(rows) / 2)
    counts = {
        index: count
        for index, column in rows.iloc[:, :100].items()
        if 1 < (count := column.nunique()) <= max_count
        and not pd.MultiIndex.from_arrays([groups, column]).has_duplicates
    }
    if not counts or len(set(groups)) == len(groups):
        return "Remove the wrong rows. If they are different series, add a column 'farm', 'issued' or 'point'."
    index = min(counts, key=lambda index: (counts[index], raw.types[index] == "number"))
    header = raw.headers[index]
    advice = f"They are told apart by {header!r}."
    if raw.types[index] != "text" and not conflicts["time"].dt.hour.any() and counts[index] >= 23:
        advice += f" If that is the hour or the period of the day, pass `columns={{'time': {header!r}}}`."
    patterns = {"member": "(?i)member|number|ensemble", "point": r"(?i)^(lat|lon)(g?itude)?$|grid|cell"}
    if key := next((key for key, pattern in patterns.items() if re.search(pattern, header)), None):
        advice += f" If it names an NWP's {key}s, pass `columns={{{key!r}: {header!r}}}`. Otherwise keep"
    elif not re.search("(?i)height|level|quantile|model", header):
        advice += f" If it names farms or zones, pass `columns={{'farm': {header!r}}}`. Otherwise keep"
    else:
        advice += " Keep"
    return f"{advice} the rows of one of its values, or give each value columns of its own."
