"""The readers of files and DataFrames: `read_table` for one table, and `read_inputs` for the inputs of a forecast.

A source passes through `formats.read_file`, `layout.infer_schema`, `normalize.parse_table` and `merge.merge_tables`.
Each input has its own schema, and an option for one does not change another. docs/own-files.md lists the layouts.
"""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from windlib.data.read import formats, headers
from windlib.data.read.cells import DATE_ORDERS, AmbiguousFormatError, EmptyTableError, RawTable
from windlib.data.read.layout import KEY_ROLES, PLAN_ROLES, ROLES, infer_schema
from windlib.data.read.merge import find_title_farm, merge_tables
from windlib.data.read.normalize import convert_unit, parse_table
from windlib.data.read.timestamps import find_timezone
from windlib.data.read.vendors import group_by_vendor, match_vendors
from windlib.data.schema import (
    HOUR,
    SOURCE_KEYS,
    ParsedTable,
    ReadOptions,
    TableSchema,
    ValueColumn,
    get_channel_kind,
    get_farm_names,
    infer_interval_lengths,
    is_power,
    normalize_text,
    rename_farms,
)
from windlib.errors import FORMAT_OPTIONS, InputError, prefix_parameters

type PathLike = str | os.PathLike[str]
type Table = pd.DataFrame | pd.Series | PathLike | Sequence[PathLike] | Mapping[str, pd.DataFrame] | ParsedTable
type Vendors = Table | Sequence[Table] | Mapping[str, Table]
type Columns = Mapping[str, str | Sequence[str]]

KINDS = {"weather": "weather", "availability": "availability", "present": "reference"}
_HISTORY_ROLES = ("power", *PLAN_ROLES)
_WEATHER_ROLES = ("u", "v", "issued", "lead", *SOURCE_KEYS)


def read_table(
    paths: Table,
    kind: str | None = None,
    *,
    columns: Columns | None = None,
    timezone: str | None = None,
    unit: str | None = None,
    stamps: str | None = None,
    date_order: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    since: pd.Timestamp | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel or Parquet files, packed or not, or a DataFrame, as one tidy table.

    Parameters
    ----------
    paths : path, list of paths, DataFrame or Series
        One file or several, which may split the period, the channels or the farms; or a DataFrame or Series.
    kind : str, optional
        "history", "weather", "reference" (a forecast of power), "region", "availability" or "measurements"; by
        default, whichever the headers show.
    columns : dict, optional
        Each role's header, such as `{"power": "P"}`, where the two differ. `power` may have a list of farms, and so
        may `wind`, `pv` and `load`. The role `ignore` excludes columns.
    timezone : str, optional
        The time zone of the result, and of any file that does not state its own: "Europe/Berlin", "UTC+8".
    unit : str, optional
        The unit of power, which overrides the file's own: "kW", "MW", or energy per interval such as "kWh".
    stamps : str, optional
        Whether a timestamp marks the "start" or the "end" of its interval. Unless the file says, it is the start.
    date_order : str, optional
        "dmy", "mdy" or "ymd". Like the next four, it is needed only if the file is ambiguous or unusual.
    time_format : str, optional
        The `strptime` format of the timestamps, such as "%d|%m|%Y %H:%M".
    decimal : str, optional
        The decimal mark, "." or ",".
    encoding : str, optional
        The name of the text's encoding.
    sheet : str, optional
        The name of the sheet to read in a workbook.
    since : Timestamp, optional
        Says that nothing before this time is needed. A Parquet file's much older rows are then skipped, to save memory.

    Returns
    -------
    DataFrame
        `time` (the start of the interval, with its zone if known), any `farm` and `issued`, then the values, with power
        in MW where its unit is known. For your information, `attrs["reading"]` says how each file was read, and
        `attrs["repeats"]` counts the rows that only repeated another.

    Raises
    ------
    InputError
        For a file that is broken, ambiguous or past a limit. The message names the file and the row.
    """
    formatting = {"date_order": date_order, "time_format": time_format, "decimal": decimal, "encoding": encoding}
    meaning = {"columns": columns, "timezone": timezone, "unit": unit, "stamps": stamps}
    table = load_table(paths, kind, sheet=sheet, since=since, **meaning, **formatting)
    repeat_count = 0 if table.repeated_times is None else len(table.repeated_times)
    frame = table.frame.copy(deep=False)
    frame.attrs = {"reading": table.describe_sources(), "repeats": repeat_count}
    return frame


def _build_options(
    columns: Columns | None = None, timezone: str | None = None, unit: str | None = None, **others: Any
) -> ReadOptions:
    """Validate the keywords of `read_table`."""
    for name, choices in ("stamps", ("start", "end")), ("date_order", tuple(DATE_ORDERS)), ("decimal", (".", ",")):
        if others.get(name) not in (None, *choices):
            raise InputError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {others[name]!r}.")
    if unit and headers.parse_unit(str(unit)) not in (*headers.POWER_UNITS, "pu", "%"):
        raise InputError(f"`unit` must be W, kW, MW or GW, or Wh, kWh, MWh or GWh per interval, not {unit!r}.")
    try:
        codecs.lookup(others.get("encoding") or "utf-8")
    except LookupError:
        raise InputError(f"`encoding` must be a name such as utf-8 or gbk, not {others['encoding']!r}.") from None
    zone = find_timezone(str(timezone)) if timezone else None
    return ReadOptions(columns=normalize_columns(columns), timezone=zone, unit=headers.parse_unit(unit or ""), **others)


def normalize_columns(columns: Columns | None) -> dict[str, list[str]]:
    """Return a list of headers for each role. `Wind Speed` is `wind_speed`, and any other name a further column."""
    if not isinstance(columns or {}, Mapping):
        raise InputError(f"`columns` must map each role to its header, as {{'power': 'P'}} does, not {columns!r}.")
    roles = {headers.get_key(role): role for role in (*headers.SYNONYMS, *KEY_ROLES)}
    return {
        roles.get(headers.get_key(name), name.strip()): list(map(str, np.atleast_1d(names)))
        for name, names in (columns or {}).items()
    }


def load_table(source: Table, kind: str | None = None, **options: Any) -> ParsedTable:
    """Return a source as a tidy table with its metadata.

    Parameters
    ----------
    source : path, list of paths, DataFrame, Series or ParsedTable
        A `ParsedTable` is returned as it is.
    kind : str, optional
        As for `read_table`.
    **options
        The keywords of `read_table`.

    Returns
    -------
    ParsedTable
        The tidy `frame`, with its `units` and `describe_reading()`.
    """
    if isinstance(source, ParsedTable):
        return source
    if kind not in (None, *ROLES):
        raise InputError(f"`kind` must be one of {', '.join(map(repr, ROLES))}, not {kind!r}.")
    try:
        return _load_sources(_list_readers(source, kind), _build_options(kind=kind, **options))
    except InputError as error:
        if error.parameter and not any(options.values()):
            error.add_note(f"`{error.parameter}` is a keyword of windlib.read_table, which also takes a DataFrame.")
        raise


def _list_readers(source: Any, kind: str | None) -> list[Callable[[ReadOptions], RawTable]]:
    if isinstance(source, pd.Series):
        source = source.to_frame("power" if source.name is None or kind == "reference" else source.name)
    if isinstance(source, pd.DataFrame):
        return [lambda options: formats.read_frame(source)]
    if isinstance(source, str | os.PathLike):
        source = [source]
    paths = [] if isinstance(source, np.ndarray | Mapping) or not pd.api.types.is_list_like(source) else list(source)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        advice = " Several NWP models may be a dictionary of DataFrames." * (kind == "weather")
        raise InputError(f"A table is a pandas DataFrame or Series, or paths of files, not {source!r:.60}.{advice}")
    return [
        partial(formats.read_file, file) for file in formats.list_files([Path(path).expanduser() for path in paths])
    ]


def _load_sources(readers: list[Callable[[ReadOptions], RawTable]], options: ReadOptions) -> ParsedTable:
    required = options.columns
    if len(readers) > 1 and (options.kind == "region" or (not options.kind and any(map(get_channel_kind, required)))):
        options = replace(options, columns={}, optional_columns=required)  # each file may hold some of the channels
    parts: dict[int, ParsedTable] = {}
    title_farms: dict[int, str | None] = {}
    # A file that is ambiguous by itself is tried again, with the formats that the others have shown.
    for is_last_try in len(readers) == 1, True:
        for index in [index for index in range(len(readers)) if index not in parts]:
            try:
                raw = readers[index](options)
                if raw.body.empty and options.kind in ("availability", None) and _is_plan_header(raw, options):
                    return _create_empty_plan(raw)
                parts[index] = parse_table(raw, schema := infer_schema(raw, options))
            except EmptyTableError:
                if len(readers) == 1 or not (options.models or options.kind == "reference"):
                    raise
                return _load_sources(readers[:index] + readers[index + 1 :], options)
            except AmbiguousFormatError:
                if is_last_try:
                    raise
                continue
            title_farms[index] = find_title_farm(raw)
            formats.require_limit(raw.name, sum(len(part.frame) for part in parts.values()), formats.MAX_ROWS, "rows")
            options = replace(options, defaults={**_get_shown_formats(schema), **options.defaults})
            del raw
    ordered = [parts.pop(index) for index in range(len(readers))]
    table = merge_tables(
        ordered, [title_farms[index] for index in sorted(title_farms)], options, lambda i: readers[i](options)
    )
    if not options.columns and (absent := find_absent_columns(required, table)):
        raise InputError(f"None of the {len(readers)} files has a column {next(iter(absent.values()))[0]!r}.")
    return table


def _get_shown_formats(schema: TableSchema) -> dict[str, str]:
    """Return the date order and the decimal comma that a source has shown."""
    date_order = {"date_order": schema.time.date_order} if schema.time and schema.time.date_order else {}
    return date_order | ({"decimal": ","} if schema.decimal == "," else {})


def _is_plan_header(raw: RawTable, options: ReadOptions) -> bool:
    roles = {*map(headers.get_role, raw.headers), *options.columns}
    return bool(roles & set(PLAN_ROLES)) and "power" not in roles


def _create_empty_plan(raw: RawTable) -> ParsedTable:
    frame = pd.DataFrame(
        {"time": pd.DatetimeIndex([]).as_unit("us"), "farm": pd.Index([], dtype=str), "availability": np.zeros(0)}
    )
    return ParsedTable(frame, "availability", (raw.name,), remarks=((raw.description, "no rows"),))


def find_absent_columns(columns: Mapping[str, Sequence[str]], table: ParsedTable) -> dict[str, list[str]]:
    """Return the named headers that no source of `table` has."""
    headers_read = [normalize_text(headers.split_unit(name)[0]) for schema in table.schemas for name in schema.headers]

    def is_absent(name: str) -> bool:
        prefix = f"{normalize_text(headers.split_unit(name)[0])} "  # the upper of two header rows is enough
        return name != "*" and not any(f"{header} ".startswith(prefix) for header in headers_read)

    return {role: absent for role, names in columns.items() if (absent := list(filter(is_absent, names)))}


class Inputs(NamedTuple):
    history: ParsedTable
    weather: ParsedTable | None
    availability: ParsedTable | None
    present: dict[str, ParsedTable]

    def describe_reading(self) -> str:
        """Return one line for each input, which says how it was read."""
        tables = [self.history, self.weather, self.availability, *self.present.values()]
        return "\n".join(table.describe_reading() for table in tables if table is not None)


def read_inputs(
    history: Table,
    weather: Table | None = None,
    availability: Table | None = None,
    present: Vendors | None = None,
    columns: Columns | None = None,
    convert_frames: bool = False,
    fitted_vendors: Mapping[str, str | None] | None = None,
    **options: Any,
) -> Inputs:
    """Read the inputs of `fit`, `backtest` or `forecast`, and spell their farms as the history does.

    `options` are the reading options of `fit`, and `weather_since` and `weather_models` of a live forecast. A role in
    `columns` without a prefix holds for whichever of the history and the weather has its header. With `convert_frames`,
    `unit` and `stamps` also apply to a DataFrame that would otherwise be taken as converted. `fitted_vendors` gives a
    model's vendors with their units: `present` gets their names, and a source that states no unit gets theirs.
    """
    input_columns = _split_columns(columns or {})
    input_options = {name: _extract_options(options, name) for name in KINDS}
    plain = normalize_columns(input_columns[""])
    shared = {role: names for role, names in plain.items() if role not in _HISTORY_ROLES}
    defaults = {name: options[name] for name in FORMAT_OPTIONS if options.get(name)}

    def load_input(name: str, source: Table | None) -> ParsedTable | None:
        if source is None or (isinstance(source, list | tuple) and not source):
            return None
        keywords = {"timezone": options.get("timezone"), "defaults": defaults, **input_options[name]}
        optional = shared if name == "weather" else {}
        try:
            return _load_source(source, KINDS[name], input_columns[name], optional, convert_frames, **keywords)
        except InputError as error:
            if isinstance(error, EmptyTableError) and name == "present" and fitted_vendors:
                return None  # the forecast warns of a missing vendor
            raise InputError(prefix_parameters(str(error), name)) from None

    if isinstance(weather, Mapping) and {type(frame) for frame in weather.values()} == {pd.DataFrame}:
        weather = pd.concat([frame.assign(model=name) for name, frame in weather.items()])
    weather = load_input("weather", weather)
    missing = find_absent_columns(shared, weather) if weather else shared
    if weather and (absent := [names[0] for role, names in missing.items() if role in _WEATHER_ROLES]):
        raise InputError(f"The weather forecast has no column {absent[0]!r}, which `columns` names.")
    optional = {role: names for role, names in plain.items() if role not in _WEATHER_ROLES}
    required = {
        role: missing.get(role, names) for role, names in optional.items() if role in missing or role not in shared
    }
    history = _load_source(history, "history", required, optional, convert_frames, **options)

    farms = get_farm_names(history.frame)

    def match_farms(table: ParsedTable) -> ParsedTable:
        return replace(table, frame=rename_farms(table.frame, farms))

    sources, references = group_by_vendor(present), {}
    names = match_vendors(sources, fitted_vendors) if fitted_vendors else sources
    for name, source in zip(names, sources.values(), strict=True):
        if reference := load_input("present", source):
            references[name] = match_farms(_infer_reference_unit(reference, history, fitted_vendors, name))
    plan = load_input("availability", availability)
    return Inputs(history, weather and match_farms(weather), plan and match_farms(plan), references)


def _infer_reference_unit(
    reference: ParsedTable, history: ParsedTable, fitted_vendors: Mapping[str, str | None] | None, vendor: str
) -> ParsedTable:
    """A reference forecast without a unit is in MW or in the history's unit, which differ by a large factor.

    One calm day does not show which, so a live forecast takes the unit of the fit.
    """
    unit = headers.parse_unit(fitted_vendors[vendor] or "") if fitted_vendors else _get_source_unit(history)
    if reference.units.get("power") or not unit:
        return reference
    candidates = [reference] * (not fitted_vendors) + [_assign_power_unit(reference, unit)]
    return min(candidates, key=lambda table: abs(_get_log_level(table) - _get_log_level(history)))


def _split_columns(columns: Columns) -> dict[str, dict[str, str | Sequence[str]]]:
    """Return the roles of each input's prefix, and under "" those without one."""
    split: dict[str, dict[str, str | Sequence[str]]] = {name: {} for name in ("", *KINDS)}
    for key, names in columns.items():
        prefix, _, role = key.lower().rpartition(".")
        if prefix not in split:
            raise InputError(
                f"In `columns`, only 'weather.', 'present.' or 'availability.' may precede a role: {key!r}."
            )
        split[prefix][role] = names
    return split


def _extract_options(options: dict[str, Any], name: str) -> dict[str, Any]:
    extracted = {key.removeprefix(f"{name}_"): options.pop(key) for key in list(options) if key.startswith(f"{name}_")}
    return {key: value for key, value in extracted.items() if value is not None}


def _load_source(
    source: Table, kind: str, columns: Columns, optional: Columns, convert_frames: bool, **options: Any
) -> ParsedTable:
    must_convert = kind == "reference" or (convert_frames and (options.get("unit") or options.get("stamps")))
    if isinstance(source, pd.DataFrame | pd.Series) and not must_convert and _is_tidy(source, {**optional, **columns}):
        # `read_table` marks its results, which spares the question. The mark never changes a value.
        if kind == "history" and options.get("stamps") == "end" and "reading" not in source.attrs:
            raise InputError(
                "The DataFrame's timestamps may end their intervals, or may have been moved to their starts already. "
                "In the first case, pass `stamps='end'`."
            )
        return load_table(source, kind, timezone=options.get("timezone"), models=options.get("models", ()))
    return load_table(source, kind, columns=columns, optional_columns=optional, **options)


def _is_tidy(source: pd.DataFrame | pd.Series, columns: Columns) -> bool:
    """Return whether a DataFrame has parsed times and none of the headers that `columns` would rename."""
    frame = pd.DataFrame(source)
    named = normalize_columns(columns)
    foreign = {headers.get_key(name) for role, names in named.items() for name in names if name != role}
    has_parsed_times = any(dtype.kind == "M" for dtype in (*frame.dtypes, *frame.index.to_frame().dtypes))
    return has_parsed_times and not foreign & {headers.get_key(str(header)) for header in frame}


def _get_source_unit(history: ParsedTable) -> str | None:
    """Return the unit from which the history's power was converted to MW."""
    unit = headers.parse_unit(history.source_units.get("power", ""))
    return unit if unit in headers.POWER_UNITS and unit != "MW" else None


def _assign_power_unit(table: ParsedTable, unit: str) -> ParsedTable:
    """Return a reference forecast that states no unit as if it stated `unit`, converted to MW."""

    def assign_unit(column: ValueColumn) -> ValueColumn:
        standard_unit = headers.UNITS[unit].standard.removesuffix("h")
        return replace(column, unit=unit, standard_unit=standard_unit) if column.unit is None else column

    schemas = tuple(replace(schema, values=tuple(map(assign_unit, schema.values))) for schema in table.schemas)
    time = pd.DatetimeIndex(table.frame["time"])
    hours = np.asarray(infer_interval_lengths(time) / HOUR) if unit.endswith("h") else None
    converted = {
        role: convert_unit(table.frame[role].to_numpy(), assign_unit(ValueColumn(0, role)), hours)
        for role in table.frame
        if is_power(role) and role not in table.units
    }
    return replace(table, frame=table.frame.assign(**converted), schemas=schemas)


def _get_log_level(table: ParsedTable) -> float:
    return float(np.log(table.frame["power"].abs().quantile(0.9) + 1e-30))
