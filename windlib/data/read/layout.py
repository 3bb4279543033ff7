"""`infer_schema`: which column has which role and unit. Each layout of the value columns has one matcher."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from windlib.data.read import cells, headers, time_columns
from windlib.data.read.cells import RawTable
from windlib.data.read.headers import get_key, get_role, get_words, split_unit
from windlib.data.read.normalize import infer_decimal_mark, infer_units
from windlib.data.schema import (
    AUXILIARY_ROLES,
    CHANNEL_KINDS,
    OPERATIONAL_ROLES,
    SOURCE_KEYS,
    WEATHER_ROLES,
    ReadOptions,
    TableSchema,
    ValueColumn,
    format_quantile_name,
    get_channel_kind,
    normalize_text,
    split_words,
)

PLAN_ROLES = (*OPERATIONAL_ROLES, "available_capacity", "limit_share")
ROLES = {
    "history": ("power", *WEATHER_ROLES, *PLAN_ROLES),
    "weather": ("u", "v", *WEATHER_ROLES),
    "reference": ("power",),
    "region": CHANNEL_KINDS,
    "availability": PLAN_ROLES,
    "measurements": WEATHER_ROLES,
}
"""The value columns of each kind of table, in their order in the tidy table."""
KEY_ROLES = ("time", "date", "issued", "lead", "end", "duration", "farm", *SOURCE_KEYS, "ignore")
HUB_HEIGHT = 100
"""In metres. Of wind at several heights, that nearest to this is the main one."""
_PERIOD_HEADER = re.compile(r"(?:[hpqtv]|he|hr|hour|point|period|value|load|power|第|时刻)?[ _]?(\d{1,4})[h点时]?")
_FORECAST_ISSUE = re.compile("^(issue|init|publi|ref(erence)?(date|time)|(model|forecast)run)")
_PLAN_RESTRICTION_HEADER = re.compile("(?i)avail|outage|reduc|curtail|derat|limit|capacity|setpoint|max")
_COMPLEMENT_ADVICE = "If a column holds what is unavailable, first subtract it from the capacity, or from 100%"
_ZONE_AND_KIND = re.compile(r"(?i)(.+?)[ _.:-]+(wind|pv|solar|load|demand)")
_NOT_A_ZONE = re.compile(
    r"\b(forecast|predicted|ahead|net|residual|capacity|installed|curtail\w*|potential|price|and|plus|max|min)\b"
    r"|\b(wind|pv|solar|gas|heat|hydrogen)$|^[uv]$"
)


@dataclass(frozen=True)
class _Candidates:
    """What a matcher gets: the headers that the user `named` for value roles, and the columns that are `free`."""

    raw: RawTable
    kind: str
    named: Mapping[str, list[int]]
    free: list[int]
    keys: Mapping[str, int]
    day_columns: Mapping[int, float]
    is_kind_stated: bool

    @property
    def numeric(self) -> list[int]:
        return [index for index in self.free if _has_values(self.raw, index)]


def infer_schema(raw: RawTable, options: ReadOptions) -> TableSchema:
    """Return how `raw` is to be parsed, or raise `InputError` where that is ambiguous."""
    if raw.body.empty:
        raw.raise_error(
            "there are no rows of data under the header, so the table is empty.", error=cells.EmptyTableError
        )
    named = _locate_named_columns(raw, options)
    free = [index for index in range(len(raw.headers)) if not any(index in indices for indices in named.values())]
    kind, keys = _find_kind_and_keys(raw, options.kind, named, free)
    free = [index for index in free if index not in keys.values()]

    day_columns = _find_day_columns(raw, free)
    named_times = {role: named[role][0] for role in KEY_ROLES if named.get(role)}
    times = time_columns.find_time_columns(raw, kind, named_times, [i for i in free if i not in day_columns])
    if times.has_time_of_day(raw):
        day_columns = {}  # numbered turbines, not numbered periods
    is_forecast = times.issued or times.durations or keys.keys() & SOURCE_KEYS or _has_components(raw, named)
    if kind == "weather" and not (options.kind or is_forecast):
        kind = "measurements"
    free = [index for index in free if index not in times.indices and index not in day_columns]

    named_values = {role: indices for role, indices in named.items() if role not in KEY_ROLES}
    values = _match_layout(_Candidates(raw, kind, named_values, free, keys, day_columns, bool(options.kind)))
    keys = {role: index for role, index in keys.items() if role != "variable" or values[0].label}
    used = {*times.indices, *day_columns, *keys.values(), *(column.index for column in values)}
    time, issued = time_columns.infer_time_formats(raw, times, replace(options, kind=kind))
    schema = TableSchema(
        kind=kind,
        headers=tuple(raw.headers),
        time=time,
        issued=issued,
        values=tuple(values),
        keys={**keys, **times.durations},
        end_columns=times.end,
        day_columns=day_columns,
        interval_label=time_columns.infer_interval_label(raw, time, day_columns, kind, options.stamps),
        decimal=options.decimal or infer_decimal_mark(raw, [*day_columns, *(each.index for each in values)], options),
        unused_columns=tuple(index for index, header in enumerate(raw.headers) if header and index not in used),
    )
    time_columns.reject_unused_times(raw, schema, [index for index in free if index not in used])
    _reject_unused_values(raw, kind, [index for index in free if index not in used])
    return replace(schema, values=infer_units(raw, schema, options.unit))


def _find_kind_and_keys(
    raw: RawTable, stated_kind: str | None, named: Mapping[str, list[int]], free: list[int]
) -> tuple[str, dict[str, int]]:
    """Return the kind of table, and the columns that give each row's "farm" (or zone), "variable" and so on."""
    farm = named["farm"][0] if named.get("farm") else _find_role(raw, "farm", free)
    variable = None if set(named) & {"power", *CHANNEL_KINDS} else _find_variable_column(raw, stated_kind, free, farm)
    kind = _infer_kind(raw, stated_kind, set(named), free, variable)
    if farm is None and kind == "region":
        zones = [index for index in free if headers.ZONE.fullmatch(get_key(raw.headers[index]))]
        farm = max(zones, key=lambda index: len(set(raw.samples[index])), default=None)
    unit = next((index for index in free if get_key(raw.headers[index]) in ("unit", "units", "einheit")), None)
    unit = None if unit is None or raw.types[unit] == "number" else unit
    keys = {"farm": farm, "variable": variable, "unit": unit}
    for key in SOURCE_KEYS if kind == "weather" else ():
        keys[key] = named[key][0] if named.get(key) else _find_role(raw, key, free)
    return kind, {role: index for role, index in keys.items() if index is not None}


def _find_header_index(raw: RawTable, role: str, header: str) -> int | None:
    """Return the column with this header. Letter case and the unit may differ."""
    for normalize in (str.strip, normalize_text, lambda text: normalize_text(split_unit(text)[0])):
        matches = [index for index, text in enumerate(raw.headers) if normalize(text) == normalize(header)]
        if len(matches) > 1:
            raw.raise_error(f"{len(matches)} columns are headed {header!r}. Rename all but the one that holds {role}.")
        if matches:
            return matches[0]
    # The upper of two header rows is enough, if only one of the columns under it can have the role.
    under = [i for i, text in enumerate(raw.headers) if normalize_text(text).startswith(f"{normalize_text(header)} ")]
    matches = [index for index in under if get_channel_kind(raw.headers[index]) == role]
    return matches[0] if len(matches) == 1 < len(under) else None


def _locate_named_columns(raw: RawTable, options: ReadOptions) -> dict[str, list[int]]:
    """Return the columns that the user named for each role. The header `*` gives an empty list."""
    named: dict[str, list[int]] = {}
    columns = {**options.optional_columns, **options.columns}
    columns["ignore"] = [*options.optional_columns.get("ignore", ()), *options.columns.get("ignore", ())]
    for role, names in columns.items():
        if len(names) > 1 and role not in ("power", "ignore", *CHANNEL_KINDS):
            raw.raise_error(f"`columns` gives several headers for {role}, which can have only one.")
        for header in names:
            column_role = _get_channel_name(role, header) if role in CHANNEL_KINDS and len(names) > 1 else role
            if (index := _find_header_index(raw, role, header)) is not None or header == "*":
                named.setdefault(column_role, []).extend([] if index is None else [index])
            elif header in options.columns.get(role, ()):
                reason = f"there is no column {header!r} for {role}. The headers are: {raw.format_headers()}."
                raw.raise_error(reason)
    return named


def _get_channel_name(kind: str, header: str) -> str:
    """Return a name for one of several columns of a kind, from which `get_channel_kind` tells that kind."""
    name = split_unit(header)[0]
    return name if get_channel_kind(name) == kind and normalize_text(name) != kind else f"{kind}: {name}"


def _has_values(raw: RawTable, index: int) -> bool:
    header = raw.headers[index]
    is_key = headers.COUNTER.fullmatch(get_key(header)) or headers.ISSUE.fullmatch(get_key(header))
    is_time = headers.TIME_WORD.search(get_words(header)) and not re.search(r"\b(sin|cos)\b", get_words(header))
    return not is_key and (raw.types[index] == "blank" or (raw.types[index] == "number" and not is_time))


def _is_boolean(raw: RawTable, index: int) -> bool:
    return {cell.lower() for cell in raw.samples[index]} <= set(cells.BOOLEANS)


def _find_role(raw: RawTable, role: str, free: Sequence[int], is_optional: bool = False) -> int | None:
    """Return the column that is headed with a role. Several are an error, unless the role `is_optional`."""
    matches = [index for index in free if get_role(raw.headers[index]) == role]
    matches = [index for index in matches if get_key(raw.headers[index]) == get_key(role)] or matches
    if len(matches) > 1 and not is_optional:
        raw.raise_error(
            f"{raw.format_headers(matches)} could each be {role}. Pick one with `columns={{'{role}': 'HEADER'}}`."
        )
    return matches[0] if len(matches) == 1 else None


def _find_at_hub_height(raw: RawTable, role: str, free: Sequence[int]) -> int | None:
    """Return the column with a header such as `wind_speed_100m` whose height is nearest to `HUB_HEIGHT`."""
    heights = {index: headers.get_role_and_height(raw.headers[index]) for index in free}
    ranks = {
        index: (abs((height or HUB_HEIGHT) - HUB_HEIGHT), height or 0, get_key(raw.headers[index]))
        for index, (header_role, height) in heights.items()
        if header_role == role
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _get_labels(raw: RawTable, variable: int | None) -> list[str]:
    return [] if variable is None else [label for label in raw.get_text(variable).str.strip().unique() if label]


def _find_variable_column(raw: RawTable, kind: str | None, free: Sequence[int], farm: int | None) -> int | None:
    """Return the column whose cells name each row's role, in a table whose headers name none."""
    roles = {"power", "u", "wind_speed", *CHANNEL_KINDS} & set(ROLES[kind] if kind else headers.SYNONYMS)
    if any(_get_variable_role(raw.headers[index]) in roles for index in free):
        return None
    for index in [index for index in free if raw.types[index] == "text" and index != farm]:
        labels = _get_labels(raw, index)
        if len(labels) <= 400 and any(_get_variable_role(label) in roles for label in labels):
            return index
    return None


def _get_variable_role(text: str) -> str | None:
    return get_role(text) or headers.get_role_and_height(text)[0] or get_channel_kind(split_unit(text)[0])


def _has_components(raw: RawTable, named: Mapping[str, list[int]]) -> bool:
    return {"u", "v"} <= {*named, *(headers.get_role_and_height(header)[0] for header in raw.headers)}


def _infer_kind(raw: RawTable, stated: str | None, named: set[str], free: Sequence[int], variable: int | None) -> str:
    """Return the kind of table. The roles that the user named count first, then exact headers, then longer ones."""
    if stated:
        return "reference" if stated == "weather" and "power" in named else stated
    texts = [raw.headers[index] for index in free] + _get_labels(raw, variable)
    exact = named | set(map(get_role, texts))
    exact |= {"forecast" for text in texts if "issued" in exact and headers.parse_quantile_level(text) == 0.5}
    time_keys = [get_key(raw.headers[index]) for index in free if raw.types[index] == "timestamp"]
    for roles in named, exact:
        if "power" in roles:
            return "reference" if "issued" in exact or any(map(_FORECAST_ISSUE.search, time_keys)) else "history"
        if "forecast" in roles and not exact & set(ROLES["weather"]):
            return "reference"
        if {"u", "v"} <= roles or "issued" in roles:
            return "weather"
        if any(get_channel_kind(role) for role in roles if role):
            return "region"
    qualified = exact | {headers.get_role_and_height(text)[0] for text in texts}
    has_power = any(split_unit(text)[1] in headers.POWER_UNITS or "power" in get_key(text) for text in texts)
    has_weather = "wind_speed" in qualified or {"u", "v"} <= qualified or exact & set(WEATHER_ROLES)
    if named - set(KEY_ROLES) - set(PLAN_ROLES) or (has_weather and not has_power):
        return "weather"
    if any(get_channel_kind(split_unit(text)[0]) in ("pv", "load") or text.startswith("wind: ") for text in texts):
        return "region"
    is_wide = any((headers.split_farm_and_role(text) or ("", ""))[1] == "power" for text in texts)
    return "availability" if exact & set(PLAN_ROLES) and not is_wide else "history"


def _find_day_columns(raw: RawTable, free: Sequence[int]) -> dict[int, float]:
    """Return the seconds after midnight of headers such as `00:15`, `p1` or `T0015`, if they divide a day."""
    names = {index: normalize_text(split_unit(raw.headers[index])[0]) for index in free}
    seconds = {index: cells.parse_clock(name) for index, name in names.items() if cells.CLOCK.fullmatch(name)}
    if len(seconds) < 12:
        numbers = {index: int(match[1]) for index, name in names.items() if (match := _PERIOD_HEADER.fullmatch(name))}
        if len(numbers) not in time_columns.PERIODS_PER_DAY:
            return {}
        first, step = min(numbers.values()), 86_400 // len(numbers)
        if first <= 1 and sorted(numbers.values()) == list(range(first, first + len(numbers))):
            return {index: (number - first) * step for index, number in numbers.items()}
        seconds = {index: cells.parse_clock(f"{number:04}") for index, number in numbers.items()}
        if set(np.diff(sorted(seconds.values()))) != {step}:
            return {}
    if invalid := [index for index, value in seconds.items() if np.isnan(value)]:
        raw.raise_error(f"the header {raw.format_headers(invalid)} is not a time of day.")
    *others, last = seconds
    if seconds[last] == 0 and seconds[others[0]] < seconds[others[-1]]:  # 00:15, ..., 23:45, 00:00
        seconds[last] = 86_400
    return seconds


def _match_variable_column(table: _Candidates) -> list[ValueColumn]:
    """`time,type,value`: each row's role stands in a column."""
    numeric = [index for index in table.numeric if get_key(table.raw.headers[index]) == "value"] or table.numeric
    if "variable" not in table.keys or not (table.day_columns or len(numeric) == 1):
        return []
    index = min(table.day_columns) if table.day_columns else numeric[0]
    labels = _get_labels(table.raw, table.keys["variable"])
    as_headers = RawTable(table.raw.name, "", labels, pd.DataFrame(np.zeros((1, len(labels)))))
    columns = _match_roles(replace(table, raw=as_headers, named={}, free=list(range(len(labels)))))
    return [ValueColumn(index, column.role, label=labels[column.index]) for column in columns]


def _match_day_per_row(table: _Candidates) -> list[ValueColumn]:
    """`date,00:00,...,23:45`: one series, with a day in each row."""
    role = next((role for role, indices in table.named.items() if not indices), None)
    if role and not table.day_columns:
        table.raw.raise_error(
            "the header '*' is for tables with a day in each row, and this is not one. Name the header."
        )
    if table.day_columns and not role and table.kind not in ("history", "reference"):
        table.raw.raise_error("each row is a day, but of which channel? Name it, as in `columns={'load': '*'}`.")
    return [ValueColumn(min(table.day_columns), role or "power")] if table.day_columns else []


def _match_roles(table: _Candidates) -> list[ValueColumn]:
    """`time,farm,power,wind_speed`: each header names a role."""
    raw, kind = table.raw, table.kind
    roles = {role: indices[0] for role, indices in table.named.items() if len(indices) == 1}
    if kind == "reference" and "power" not in table.named:
        index = roles.pop("forecast") if "forecast" in roles else _find_role(raw, "forecast", table.free)
        roles |= {} if index is None else {"power": index}
    for role in [role for role in ROLES[kind] if role not in (*roles, *table.named)]:
        is_optional = role not in ("power", "u", "v", *PLAN_ROLES) and bool(table.named)
        index = _find_role(
            raw, role, table.numeric if is_optional or role in WEATHER_ROLES else table.free, is_optional
        )
        is_text = index is not None and kind == "history" and role != "power" and raw.types[index] == "text"
        roles |= {} if index is None or (is_text and not _is_boolean(raw, index)) else {role: index}
    roles |= _find_qualified_roles(table, roles)
    if kind == "reference":
        roles |= _find_quantile_roles(table, has_point_forecast="power" in roles)
    columns = [ValueColumn(index, role) for role, index in roles.items()]
    rest = [index for index in table.numeric if index not in roles.values()]
    if len(farms := table.named.get("power", [])) > 1:
        return [ValueColumn(index, "power", split_unit(raw.headers[index])[0]) for index in farms] + columns
    if kind == "region" and not table.named:
        return columns + _label_channels(raw, rest)
    if kind == "weather" or (kind == "measurements" and not table.named):
        columns += [ValueColumn(index, normalize_text(split_unit(raw.headers[index])[0])) for index in rest]
    main_roles = {"history": {"power"}, "reference": {"power"}, "weather": {"u", "wind_speed"}}
    return columns if kind not in main_roles or main_roles[kind] & set(roles) else []


def _find_quantile_roles(table: _Candidates, has_point_forecast: bool) -> dict[str, int]:
    """Return a forecast's quantiles. Without a point forecast, the median of a symmetric set serves as that."""
    indices = [*table.numeric, *table.named.get("forecast", []), *table.named.get("power", [])]
    levels = {index: level for index in indices if (level := headers.parse_quantile_level(table.raw.headers[index]))}
    roles = {format_quantile_name(level): index for index, level in levels.items()}
    if has_point_forecast:
        return roles
    is_symmetric = roles.keys() == {format_quantile_name(1 - level) for level in levels.values()}
    return {"power": roles["q50"]} | roles if is_symmetric and "q50" in roles else {}


def _find_qualified_roles(table: _Candidates, roles: Mapping[str, int]) -> dict[str, int]:
    """Return the measures that only a header such as `wind_speed_100m` gives. A forecast keeps the others by name."""
    free = [index for index in table.numeric if index not in roles.values()]
    if table.kind == "history":
        missing = [role for role in WEATHER_ROLES if role not in roles]
    elif table.kind in ("weather", "measurements") and not {"u", "v", "wind_speed"} & set(roles):
        has_components = _find_at_hub_height(table.raw, "u", free) is not None
        missing = ["u", "v"] if has_components else [role for role in WEATHER_ROLES[:2] if role not in roles]
    else:
        return {}
    return {role: index for role in missing if (index := _find_at_hub_height(table.raw, role, free)) is not None}


def _label_channels(raw: RawTable, indices: Sequence[int]) -> list[ValueColumn]:
    """Return a region's further channels. A zone's name may hide the kind, as in `Gas Valley load`."""
    names = {index: split_unit(raw.headers[index])[0] for index in indices}
    matches = {index: match for index, name in names.items() if (match := _ZONE_AND_KIND.fullmatch(name))}
    zones = [normalize_text(match[1]) for match in matches.values()]
    for index, match in matches.items():
        if get_channel_kind(names[index]) or _NOT_A_ZONE.search(split_words(match[1])):
            continue
        name = f"{get_channel_kind(match[2])}: {match[1]}"
        others = {other[1] for other in matches.values() if get_channel_kind(other[0]) == get_channel_kind(match[2])}
        if zones.count(normalize_text(match[1])) == 1 and not others:
            raw.reject_column(
                index, f"may or may not count as {get_channel_kind(match[2])}. If it does, head it {name!r}."
            )
        names[index] = name
    is_speed = {index: get_role(raw.headers[index]) == "wind_speed" for index in indices}
    return [ValueColumn(index, "wind_speed" if is_speed[index] else name) for index, name in names.items()]


def _match_farm_and_role(table: _Candidates) -> list[ValueColumn]:
    """`time,North power,North wind speed,South power`: each header names a farm and a role."""
    parts = {
        index: split for index in table.numeric if (split := headers.split_farm_and_role(table.raw.headers[index]))
    }
    main_roles = ("u", "wind_speed") if table.kind == "weather" else ("power",)
    farms = {farm for farm, role in parts.values() if role in main_roles}
    if len(farms) < 2 and ("farm" in table.keys or len(parts) < len(table.numeric)):
        return []
    roles = ROLES[table.kind]
    return [ValueColumn(index, role, farm) for index, (farm, role) in parts.items() if farm in farms and role in roles]


def _match_source_columns(table: _Candidates) -> list[ValueColumn]:
    """`time,gfs_speed,icon_speed`: each header names an NWP source and a quantity, and keeps its name."""
    names = {index: normalize_text(split_unit(table.raw.headers[index])[0]) for index in table.numeric}
    if table.kind != "weather" or table.named or len(headers.find_source_labels(names.values())) < 2:
        return []
    return [ValueColumn(index, name) for index, name in names.items()]


def _match_farm_per_column(table: _Candidates) -> list[ValueColumn]:
    """`time,North,South`: each header names a farm, and its values could be those of wind power."""
    raw = table.raw
    units = {split_unit(raw.headers[index])[1] for index in table.numeric}
    has_one_quantity = len(units) == 1 or units <= set(headers.POWER_UNITS)
    if table.kind not in ("history", "reference") or "farm" in table.keys or not has_one_quantity:
        return []
    # A header such as 'Run' or 'Day' may be a farm's, unless its values are whole numbers.
    skipped = [index for index in table.free if raw.types[index] == "number" and index not in table.numeric]
    if any(re.search(r"[.,]\d*[1-9]", " ".join(raw.samples[index])) for index in skipped):
        return []
    min_count = 1000 if table.is_kind_stated else 24  # a few days of steady wind must not stop a forecast
    for index in table.numeric:
        is_measure = get_role(raw.headers[index]) in AUXILIARY_ROLES
        if is_measure or not headers.is_farm_name(raw.headers[index]) or _is_unlike_wind_power(raw, index, min_count):
            return []
    return [ValueColumn(index, "power", split_unit(raw.headers[index])[0]) for index in table.numeric]


def _is_unlike_wind_power(raw: RawTable, index: int, min_count: int) -> bool:
    """Return whether the values never fall low, as load does, or vanish every night, as PV does."""
    column = raw.body[index].iloc[:20_000]
    if column.dtype.kind not in "iuf":
        column = column.astype(str).str.replace(r"[.,](?=\d{3}[.,])", "", regex=True).str.replace(",", ".")
    values = pd.to_numeric(column, errors="coerce").dropna().to_numpy(float)
    values = values[~np.isin(values, cells.SENTINELS) & np.isfinite(values)]
    if len(values) < min_count or (high := np.quantile(values, 0.95)) <= 0:
        return False
    is_dark = values <= 0.001 * high
    dawn_spacing = np.diff(np.flatnonzero(is_dark[:-1] & ~is_dark[1:]))
    is_daily = len(dawn_spacing) >= 2 and np.mean(abs(dawn_spacing / np.median(dawn_spacing) - 1) < 0.05) > 0.8
    return bool(
        (is_daily and is_dark.mean() > 0.2) or values.min() > 0.35 * high or np.quantile(values, 0.05) < -0.2 * high
    )


MATCHERS = (
    _match_variable_column,
    _match_day_per_row,
    _match_roles,
    _match_farm_and_role,
    _match_source_columns,
    _match_farm_per_column,
)
"""Each returns the value columns of its layout, or none."""


def _match_layout(table: _Candidates) -> list[ValueColumn]:
    """Return the value columns of the first layout that matches, if they have the roles that the kind needs."""
    values: list[ValueColumn] = next(filter(None, (match(table) for match in MATCHERS)), [])
    raw, kind = table.raw, table.kind
    roles = {column.role for column in values}
    # A DataFrame may be the result of `read_table` with channels that the user named.
    lacks_channels = kind == "region" and not (any(map(get_channel_kind, roles)) or table.named or raw.is_dataframe)
    has_wind = {"u", "v"} <= roles or "wind_speed" in roles or len(headers.find_source_labels(roles)) > 1
    if not values or lacks_channels or (kind == "weather" and not has_wind):
        problem, role = {
            "history": ("cannot tell which column holds power (name each farm's column if there are several)", "power"),
            "reference": ("cannot tell which column holds the forecast", "forecast"),
            "region": ("no column is wind, pv or load", "load"),
            "availability": (f"no column is availability, capacity or limit. {_COMPLEMENT_ADVICE}", "availability"),
        }.get(kind, ("a weather forecast needs u and v, or wind_speed", "wind_speed"))
        advice = f"Pass `columns={{'{role}': 'HEADER'}}`, or another role."
        raw.raise_error(f"{problem}. {advice} The headers are: {raw.format_headers()}.")
    if "farm" in table.keys and any(column.farm for column in values):
        raw.raise_error("a column names the farms, so give only one column for power.")
    seen: dict[tuple[str, str], ValueColumn] = {}
    for column in values:
        first = seen.setdefault((normalize_text(column.role), normalize_text(column.farm or "")), column)
        if first.index != column.index or column.role in ("time", "issued", "farm"):
            both = raw.format_headers([first.index, column.index])
            raw.raise_error(f"{both} both stand for {column.farm or column.role}. Rename one of them.")
    return values


def _reject_unused_values(raw: RawTable, kind: str, unused: Sequence[int]) -> None:
    """Reject a forecast that mixes providers, and a plan with a restriction or a cancellation that would be lost."""
    for index in unused:
        header = raw.headers[index]
        names_provider = re.search(r"\b(provider|vendor|source|model|member)\b", get_words(header))
        if kind in ("weather", "reference") and names_provider and raw.body[index].nunique() > 1:
            naming = f", or pass `columns={{'model': {header!r}}}`" * (kind == "weather")
            advice = f"Keep the rows of one{naming}."
            raw.reject_column(index, f"names several forecasts, which would be spliced into one series. {advice}")
        restricts = _PLAN_RESTRICTION_HEADER.search(header) or split_unit(header)[1] in (*headers.POWER_UNITS, "%")
        if kind == "availability" and raw.types[index] == "number" and restricts:
            advice = f"{_COMPLEMENT_ADVICE}. Name any other role, as in `columns={{'limit': {header!r}}}`."
            raw.reject_column(index, f"seems to restrict the output, but is not understood. {advice}")
        if kind == "availability" and get_role(header) == "farm" and raw.samples[index]:
            raw.reject_column(
                index, "may name a part of a farm, but a row applies to a whole one. Give the farm's share."
            )
        if kind == "availability" and raw.get_text(index).str.fullmatch("(?i)cancell?ed|withdrawn|dismissed").any():
            raw.reject_column(index, "marks some rows as cancelled, but every row would apply. Delete those rows.")
