"""A source's cells as a tidy table in standard units.

`parse_table` applies a schema. `infer_decimal_mark` and `infer_units` supply the parts of that schema that need the
numbers themselves.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from windlib.data.read import cells, timestamps
from windlib.data.read.cells import AmbiguousFormatError, RawTable, find_first_row
from windlib.data.read.headers import POWER_UNITS, UNITS, parse_unit, split_unit
from windlib.data.schema import (
    HOUR,
    SOURCE_KEYS,
    ParsedTable,
    ReadOptions,
    TableSchema,
    TimeFormat,
    ValueColumn,
    format_quantile_name,
    get_channel_kind,
    get_quantile_level,
    infer_interval_lengths,
    infer_step,
    is_power,
    normalize_text,
)
from windlib.data.write import unescape_formulas

_FOOTER = (
    r"(?i)\s*(?:#.*|(?:grand )?totals?|summe?|gesamt|average|mean|min(?:imum)?|max(?:imum)?|count|rows|[a-z ]+:"
    r"|合计|总计|平均值?)\W*"
)
_HISTORY_RESTRICTION_HEADER = re.compile("(?i)avail|outage|curtail|derat|limit|setpoint")
MAX_MIXED_SHARE = 0.1
"""Of a history's availabilities in %, so many may lie under 1%. With more, it mixes shares and percentages."""

type Values = dict[ValueColumn, np.ndarray]

MAX_SHARE = 1.05
"""An availability without a unit is a percentage if it exceeds this."""
_SHARES = ("%", "pu")
_STANDARD_UNITS = {
    **dict.fromkeys(("wind_speed", "u", "v"), ("m/s",)),
    "wind_direction": ("°",),
    "temperature": ("°C", "°"),
    "humidity": _SHARES,
    "pressure": ("hPa",),
    "availability": _SHARES,
    "limit_share": _SHARES,
    **dict.fromkeys(("capacity", "available_capacity", "limit"), ("MW", "MWh")),
}
_RATINGS = ("capacity", "available_capacity", "limit")


def parse_table(raw: RawTable, schema: TableSchema) -> ParsedTable:
    """Return the tidy rows of one source, unsorted and indexed by their row numbers."""
    remarks = [raw.description]
    main = schema.time or schema.issued
    assert main is not None
    times = timestamps.parse_wall_times(raw, main)
    if times["wall"].hasnans:
        raw = _drop_rows_without_time(raw, schema, main, times["wall"].isna(), remarks)
        times = times.loc[raw.body.index]
    keys = pd.DataFrame(index=raw.body.index)
    for role in [role for role in ("farm", "variable", *SOURCE_KEYS) if role in schema.keys]:
        keys[role] = _parse_names(raw, schema.keys[role], is_number=role in ("point", "member"))

    if schema.kind == "availability":
        values = _parse_values(raw, schema)
        keys = keys.assign(**_parse_periods(raw, schema, main, times))
    else:
        keys, values = _parse_series(raw, schema, main, times, keys, remarks)
    if schema.kind == "reference":
        values = _convert_exceedance_levels(values)
        schema = replace(schema, values=tuple(values))
    hours = _compute_interval_hours(raw, keys["time"], schema)
    table = _stack_farms(keys, {column: convert_unit(part, column, hours) for column, part in values.items()})
    if any(column.role == "availability" and column.unit is None for column in schema.values):
        table["availability"] = convert_availability(raw, table, MAX_MIXED_SHARE * (schema.kind != "availability"))
    if schema.kind == "history":
        _reject_unused_restrictions(raw, schema, table)
    return ParsedTable(table, schema.kind, (raw.name,), (schema,), (tuple(remarks),))


def _convert_exceedance_levels(values: Values) -> Values:
    """Return a forecast's columns with P90 as q10, and so on, if they mostly fall with their level."""
    levels = {column: level for column in values if (level := get_quantile_level(column.role))}
    ordered = [values[column] for column in sorted(levels, key=levels.__getitem__)]
    if not ordered or np.nansum(np.sign(ordered[0] - ordered[-1])) <= 0:
        return values
    roles = {column: format_quantile_name(1 - level) for column, level in levels.items()}
    return {replace(column, role=roles.get(column, column.role)): part for column, part in values.items()}


def _reject_unused_restrictions(raw: RawTable, schema: TableSchema, history: pd.DataFrame) -> None:
    """The rows after the last power are a plan, so a restriction in them must not be lost."""
    for index in [
        index for index in schema.unused_columns if _HISTORY_RESTRICTION_HEADER.search(schema.headers[index])
    ]:
        planned_rows = history.index[history["time"] > history["time"][history["power"].notna()].max()]
        if raw.get_text(index).loc[planned_rows].map(cells.is_number).any():
            advice = "Give what remains as 'availability', or the highest output as 'limit'."
            raw.reject_column(index, f"seems to restrict future output, but is not understood. {advice}")


def _drop_rows_without_time(
    raw: RawTable, schema: TableSchema, time: TimeFormat, has_no_time: pd.Series, remarks: list[str]
) -> RawTable:
    """Exclude empty rows, captions, comments, footers and a legend under the data. Any other row needs a time."""
    rows = raw.body[has_no_time].astype(str).fillna("")
    indices = list(time.columns.values())
    first, last = indices[0], indices[-1]
    value_cells = rows[list(schema.day_columns or {column.index for column in schema.values})]
    has_values = value_cells.map(cells.is_number).any(axis=1)
    if schema.kind == "availability":  # whose rows without values end a restriction
        has_values |= rows[first].str.match(r"\s*\d")
    is_header = rows[first].map(normalize_text).isin({normalize_text(raw.headers[first]), "time"} - {""})
    for row, names in rows[is_header].iterrows():
        if list(map(normalize_text, names[1:])) != list(map(normalize_text, raw.headers[1:])):
            raw.raise_error("a second table starts here, with other columns. Give each table a file of its own.", row)
    is_footer = rows[0].str.fullmatch(_FOOTER) | rows[first].str.fullmatch(_FOOTER)
    is_below = rows.index > raw.body.index[~has_no_time].max()
    is_legend = (is_below & ~has_values).cummax() & ~rows[first].str.match(r"\s*\d")
    if (invalid := has_values & ~is_footer & ~is_legend).any():
        row = invalid.idxmax()
        text = " ".join(rows.loc[row, indices]).strip()
        if not rows.loc[row, last].strip():
            raw.raise_error(f"the row has values but no time under {raw.format_headers([last])}.", row)
        advice = "Correct it, or check `date_order` and `time_format`."
        raw.raise_error(f"{text[:60]!r} is not a valid time, written like the others. {advice}", row)
    if has_no_time.all():
        raw.raise_error(f"no row has a valid time under {raw.format_headers(indices)} and a value.")
    if len(filled := rows.index[rows.apply(lambda text: text.str.strip() != "").any(axis=1)]):
        remarks.append(f"excluded {len(filled):,} rows that have no time, the first in row {filled[0]}")
    return replace(raw, body=raw.body[~has_no_time])


def _parse_names(raw: RawTable, index: int, is_number: bool) -> pd.Categorical:
    """Return names without stray spaces, or the apostrophe that `write_table` puts before a formula."""
    codes, distinct = raw.body[index].factorize(use_na_sentinel=False)
    names = distinct.astype(str).fillna("").str.normalize("NFC").str.replace("[\\s\xa0]+", " ", regex=True)
    names = unescape_formulas(names.str.strip().str.replace(r'^"(.*)"$', r"\1", regex=True))
    if is_number:  # a deterministic model has no members, and the empty cells make pandas write 1 as 1.0
        names = names.str.replace(r"^-?$", "0", regex=True).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if (is_blank := names.isin(["", "-"])).any():
        raw.raise_error(
            f"the cell under {raw.format_headers([index])} is empty.", find_first_row(is_blank[codes], raw.body.index)
        )
    merged_codes, names = names.factorize()
    return pd.Categorical.from_codes(merged_codes[codes], names)


def _parse_values(raw: RawTable, schema: TableSchema) -> Values:
    """Return each series as written. With a day in each row, the days follow each other."""
    values = {}
    for column in schema.values:
        selected = raw
        if column.label:
            has_label = raw.get_text(schema.keys["variable"]).str.strip() == column.label
            selected = replace(raw, body=raw.body.where(has_label, axis=0))
        indices = schema.day_columns or [column.index]
        parts = [
            parse_numbers(selected, replace(column, index=index), schema.decimal, is_strict=True) for index in indices
        ]
        values[column] = np.column_stack(parts).ravel() if schema.day_columns else parts[0]
    return values


def _parse_series(
    raw: RawTable, schema: TableSchema, main: TimeFormat, times: pd.DataFrame, keys: pd.DataFrame, remarks: list[str]
) -> tuple[pd.DataFrame, Values]:
    """Return the `keys` with `time` and any `issued`, and the values. `times` are the wall times of `main`."""
    values = _parse_values(raw, schema)
    leads = timestamps.parse_durations(raw, schema.keys["lead"]) if "lead" in schema.keys else None
    if schema.issued:
        keys["issued"] = _parse_issue_times(raw, schema.issued, main, times)
    if schema.time is None:
        times = timestamps.split_instants(pd.DatetimeIndex(keys["issued"]) + leads, times.index)
    elif leads is not None:
        keys["lead"] = leads
    if schema.day_columns:
        rows = np.repeat(np.arange(len(times)), len(schema.day_columns))
        seconds = np.tile(list(schema.day_columns.values()), len(times)).astype("timedelta64[s]")
        times = times.iloc[rows].assign(wall=times["wall"].dt.normalize().to_numpy()[rows] + seconds)
        keys = keys.iloc[rows]
    elif (snapped := timestamps.snap_to_grid(times, keys, main.timezone)) is not times["wall"]:
        if moved_count := (snapped != times["wall"]).sum():
            remarks.append(f"moved {moved_count:,} timestamps to the nearest step")
        times = times.assign(wall=snapped)

    has_values = np.any([~np.isnan(part) for part in values.values()], axis=0)
    if (is_padding := _find_padding(times["wall"], has_values)).any():
        remarks.append(f"excluded {is_padding.sum():,} empty rows between the values")
        times, keys, has_values = times[~is_padding], keys[~is_padding], has_values[~is_padding]
        values = {column: part[~is_padding] for column, part in values.items()}

    time = timestamps.localize_intervals(raw, times, main.timezone, keys, schema.interval_label)
    if (skipped := time.isna() & has_values).any():
        raw.raise_error(
            f"{times['wall'][skipped].iloc[0]} does not exist in {main.timezone}, which skips that hour. "
            + "If each timestamp ends its interval, pass `stamps='end'`. " * (schema.interval_label == "start")
            + "If the logger has no daylight saving time, pass its offset, as in `timezone='UTC+1'`. "
            "If the rows of that hour only fill it up, delete them.",
            find_first_row(skipped, times.index),
        )
    if "lead" in keys:
        valid = timestamps.localize_intervals(raw, times, main.timezone, keys)
        keys = keys.assign(issued=valid - keys.pop("lead").to_numpy())
    keys = keys.drop(columns=["variable", "lead"], errors="ignore").assign(time=time)
    if time.hasnans:
        return keys[time.notna()], {column: part[time.notna()] for column, part in values.items()}
    return keys, values


def _parse_issue_times(raw: RawTable, issued: TimeFormat, main: TimeFormat, times: pd.DataFrame) -> pd.DatetimeIndex:
    """Issue times that state no zone of their own are in that of the valid times."""
    issue_times = times if issued is main else timestamps.parse_wall_times(raw, issued)
    if issue_times["wall"].hasnans:
        raw.reject_cell(
            next(iter(issued.columns.values())), issue_times["wall"].isna().idxmax(), "is not a valid issue time."
        )
    offsets = times["offset"]
    if issued.timezone is main.timezone and (offsets.nunique() == 1 or main.timezone is None):
        issue_times = issue_times.assign(offset=issue_times["offset"].fillna(offsets))
    if main.timezone is None and offsets.isna().all() and (issued.timezone or issue_times["offset"].notna().any()):
        raw.raise_error("the issue times have a time zone, and the valid times have none. Name theirs with `timezone`.")
    return timestamps.localize_events(raw, issue_times, issued.timezone)


def _parse_periods(
    raw: RawTable, schema: TableSchema, time: TimeFormat, starts: pd.DataFrame
) -> dict[str, pd.DatetimeIndex]:
    """Return the `time` at which each row of a plan starts, and its `end` if the plan gives ends or durations."""
    start = timestamps.localize_events(raw, starts, time.timezone)
    if "duration" in schema.keys:
        return {
            "time": start,
            "end": start + timestamps.parse_durations(raw, schema.keys["duration"], is_optional=True),
        }
    if not schema.end_columns:
        return {"time": start}
    index = schema.end_columns[0]
    if index in time.columns.values():
        text = timestamps.extract_ends(raw, schema.end_columns)
    else:
        text = cells.clean_timestamps(pd.concat(map(raw.get_text, schema.end_columns), axis=1).agg(" ".join, axis=1))
    text = text.mask(text.isin([*cells.MISSING, "open", "until further notice"]), "")
    is_clock = text.str.fullmatch(cells.CLOCK.pattern)
    text = text.mask(is_clock, starts["wall"].dt.strftime("%Y-%m-%d ") + text)
    notation = "text" if raw.body[index].dtype.kind == "M" or is_clock.any() else time.notation
    ends = timestamps.parse_text(raw, text, replace(time, notation=notation))
    ends["wall"] += pd.to_timedelta((is_clock & (ends["wall"] <= starts["wall"])).astype(int), "D")
    ends["offset"] = ends["offset"].fillna(starts["offset"]) if time.timezone is None else ends["offset"]
    end = timestamps.localize_events(raw, ends, time.timezone or start.tz)

    is_date = (cells.split_timestamps(text)["clock"] == "") & (raw.body[index].dtype.kind != "M")
    for invalid, reason in (
        (end.isna() & (text != ""), "holds no valid end. Correct it, or leave it empty for a period without end."),
        (is_date, "ends with a date, which may or may not be included. Add the time of day, such as 00:00 or 24:00."),
        (
            bool(end.tz and not start.tz) & end.notna(),
            "has a time zone, and the start has none. Name it with `timezone`.",
        ),
    ):
        if invalid.any():
            raw.reject_cell(index, find_first_row(invalid, text.index), reason)
    if (reversed_ := end <= start).any():
        raw.reject_cell(index, find_first_row(reversed_, text.index), "does not end after its start.")
    return {"time": start, "end": end}


def _find_padding(wall: pd.Series, has_values: np.ndarray) -> np.ndarray:
    """Return a mask of the empty rows that only pad the values out to a finer step."""
    if has_values.mean() > 0.55 or wall[has_values].nunique() < 3:
        return np.zeros(len(wall), bool)
    step = infer_step(pd.DatetimeIndex(wall[has_values]))
    is_off_step = ((wall - wall[has_values].iloc[0]) % step != pd.Timedelta(0)).to_numpy()
    return is_off_step & (not (has_values & is_off_step).any())


def _compute_interval_hours(raw: RawTable, time: pd.Series, schema: TableSchema) -> np.ndarray | None:
    """Return the length of each row's interval, if any column holds energy. A rating in MWh is that of an hour."""
    has_energy = any(column.unit and UNITS[column.unit].standard == "MWh" for column in schema.values)
    if not has_energy or schema.kind == "availability":
        return None
    if time.nunique() < 2:
        raw.raise_error("energy cannot be converted to power, since one timestamp does not show the interval's length.")
    return np.asarray(infer_interval_lengths(pd.DatetimeIndex(time)) / HOUR)


def _stack_farms(keys: pd.DataFrame, values: Values) -> pd.DataFrame:
    """Put a wide table's farms under each other. A column that names no farm belongs to all of them."""
    farms = list(dict.fromkeys(column.farm for column in values if column.farm))
    blocks = []
    for code, farm in enumerate(farms or [""]):
        block = keys.assign(farm=pd.Categorical.from_codes(np.full(len(keys), code), farms)) if farm else keys
        farm_values: dict[str, np.ndarray] = {}
        for column in [column for column in values if column.farm in (None, farm)]:
            farm_values[column.role] = (
                np.fmax(farm_values[column.role], values[column]) if column.role in farm_values else values[column]
            )
        blocks.append(pd.concat([block, pd.DataFrame(farm_values, index=keys.index, copy=False)], axis=1))
    return pd.concat(blocks) if len(blocks) > 1 else blocks[0]


def infer_decimal_mark(raw: RawTable, indices: Sequence[int], options: ReadOptions) -> str:
    """Return the mark of the numbers that are valid with only one: in these columns, or else in any."""
    written = [index for index in indices if raw.body[index].dtype.kind == "O"]

    def collect_evidence() -> Iterator[list[pd.Series]]:
        yield [raw.get_sample(index) for index in written[:: len(written) // 20 + 1]]
        yield [raw.body[index] for index in written]
        yield [raw.get_sample(index) for index, type_ in enumerate(raw.types) if type_ == "number" and written]

    for texts in filter(None, collect_evidence()):
        text = cells.clean_numbers(pd.Series(pd.concat(texts).unique())).str.replace(cells.WITH_UNIT, r"\1", regex=True)
        if votes := int(text.str.fullmatch(cells.NUMBERS["."]).sum() - text.str.fullmatch(cells.NUMBERS[","]).sum()):
            return "." if votes > 0 else ","
    for index in written:
        ambiguous = raw.body[index].str.contains(r"\d,\d{3}" if raw.has_decimal_point else r"\d[.,]\d{3}", na=False)
        if ambiguous.any() and raw.types[index] == "number":
            if "decimal" in options.defaults:
                return options.defaults["decimal"]
            raw.raise_error(
                f"{raw.body[index][ambiguous.idxmax()]!r} is ambiguous: its mark could be for decimals or for "
                "thousands. Pass `decimal='.'` or `decimal=','`.",
                ambiguous.idxmax(),
                AmbiguousFormatError,
            )
    return "."


def infer_units(raw: RawTable, schema: TableSchema, requested: str | None) -> tuple[ValueColumn, ...]:
    """Return the value columns with their units. `requested` overrides the stated unit of power and of channels."""
    columns = []
    for column in schema.values:
        unit = _find_stated_unit(raw, schema, column)
        if requested and is_power(column.role) and not (unit and column.role in _RATINGS):
            unit = requested.removesuffix("h") if column.role in _RATINGS else requested
        columns.append(_assign_unit(raw, column, unit))
    for other in [column for column in columns if is_power(column.role) and column.unit in POWER_UNITS][:20]:
        unitless = [column for column in columns if is_power(column.role) and column.unit is None]
        inherited = {
            column: _infer_missing_unit(raw, schema, column, other) for column in unitless if other.unit != "MW"
        }
        columns = [inherited.get(column, column) for column in columns]
    return tuple(columns)


def _find_stated_unit(raw: RawTable, schema: TableSchema, column: ValueColumn) -> str | None:
    """Return the unit in the cells, the header, the rows under it, a column of units, or the titles."""
    suffixes = {re.sub(cells.WITH_UNIT, r"\2", cell.lower()) for cell in raw.samples[column.index] if cell != "0"}
    if len(suffixes) == 1 and (unit := parse_unit(suffixes.pop())):
        return unit
    header = raw.headers[column.index]
    units = [split_unit(column.label or "")[1], split_unit(header)[1]]
    units += [parse_unit(row[column.index]) for row in raw.subheaders]
    if "unit" in schema.keys and (column.label or is_power(column.role) or len(schema.values) == 1):
        text = raw.get_text(schema.keys["unit"])
        text = text[raw.get_text(schema.keys["variable"]).str.strip() == column.label] if column.label else text
        if len(distinct := set(filter(None, map(parse_unit, text.unique())))) > 1:
            raw.raise_error(
                f"{raw.format_headers([schema.keys['unit']])} gives several units for {column.role}. Convert to one."
            )
        units += distinct
    titles = normalize_text(" ".join(raw.title_lines))
    units += map(parse_unit, re.findall(rf"(?<!\w){re.escape(normalize_text(header))} in ([^\s,;]+)", titles))
    general = map(parse_unit, re.findall(r"(?:\bunits?|\beinheit|单位)[\s:=]+([^\s)\]]+)", titles))
    units += [unit for unit in general if unit in POWER_UNITS and is_power(column.role)]
    return next(filter(None, units), None)


def _assign_unit(raw: RawTable, column: ValueColumn, unit: str | None) -> ValueColumn:
    """Return the column with its unit, which must suit its role. An availability in MW has a role of its own."""
    if unit is None:
        return column
    standard = UNITS[unit].standard
    roles = {("availability", "MW"): "available_capacity", **{("limit", share): "limit_share" for share in _SHARES}}
    role = roles.get((column.role, standard), column.role)
    if standard not in _STANDARD_UNITS.get(role, ("MW", "MWh", *_SHARES) if is_power(role) else (standard,)):
        raw.reject_column(column.index, f"is in {unit}, which is no unit of {role}. Convert it.")
    standard = "pu" if role in ("availability", "limit_share") else standard.replace("MWh", "MW")
    return replace(column, role=role, unit=unit, standard_unit=standard)


def _infer_missing_unit(raw: RawTable, schema: TableSchema, column: ValueColumn, other: ValueColumn) -> ValueColumn:
    """Settle a column without a unit, beside an `other` that is converted to MW, by the size of their values."""
    assert other.unit is not None
    peak, other_peak = (
        np.nanmax(np.abs(parse_numbers(raw, each, schema.decimal)), initial=0) for each in (column, other)
    )
    if get_channel_kind(column.role) in ("wind", "pv") and peak <= MAX_SHARE:
        return column  # per unit, which the region's capacities settle
    divisor = UNITS[other.unit].divisor
    if (
        divisor == 1
        or not peak * other_peak
        or abs(np.log(peak / other_peak * divisor)) < abs(np.log(peak / other_peak))
    ):
        return column
    if column.role not in _RATINGS:
        raw.raise_error(
            f"{raw.format_headers([other.index])} is in {other.unit}, but {raw.format_headers([column.index])} has no "
            "unit, and does not seem to be in MW. State its unit in its header, or pass "
            f"`unit={other.unit!r}` if all power is in that."
        )
    return _assign_unit(raw, column, other.unit.removesuffix("h"))


def _cast_floats(text: pd.Series) -> np.ndarray:
    array = pa.array(text)
    array = pc.if_else(pc.is_in(array, pa.array(["", "NA", "-"], array.type)), None, array)
    return pc.cast(array, pa.float64()).to_numpy(zero_copy_only=False)


def parse_numbers(raw: RawTable, column: ValueColumn, decimal: str, is_strict: bool = False) -> np.ndarray:
    """Return a column as floats, with NaN for missing. A cell that is no number is an error if `is_strict`."""
    text = raw.body[column.index]
    if text.dtype.kind in "iuf":
        values = text.to_numpy(float)
    else:
        text = text.astype(str)
        try:
            # Arrow rejects the underscore, which sends thousands marks to the slow path.
            values = _cast_floats(text if decimal == "." else text.str.replace(".", "_").str.replace(",", "."))
        except pa.ArrowInvalid:
            codes, distinct = text.factorize(use_na_sentinel=False)
            cleaned = cells.clean_numbers(pd.Series(distinct))
            if not cleaned.dropna().str.fullmatch(cells.NUMBERS[decimal]).all():
                cleaned = cells.clean_numbers(cleaned.str.normalize("NFKC"))  # full-width digits
                suffixes = cleaned.str.extract(cells.WITH_UNIT)[1].map(parse_unit, na_action="ignore")
                cleaned = cleaned.mask(suffixes == column.unit, cleaned.str.replace(cells.WITH_UNIT, r"\1", regex=True))
            invalid = (cleaned.notna() & ~cleaned.str.fullmatch(cells.NUMBERS[decimal])).to_numpy()
            if is_strict and invalid.any():
                has_other_mark = cleaned[invalid].str.fullmatch("|".join(cells.NUMBERS.values())).iloc[0]
                reason = f"does not have the decimal mark {decimal!r}" if has_other_mark else "is not a number"
                raw.reject_cell(
                    column.index, find_first_row(invalid[codes], text.index), f"{reason}. Correct the cell."
                )
            cleaned = cleaned.mask(invalid)
            cleaned = cleaned.str.replace(".", "").str.replace(",", ".") if decimal == "," else cleaned
            values = _cast_floats(cleaned.str.replace(f"[,{cells.GROUPING}]", "", regex=True))[codes]
    return (
        np.where(np.isin(values, cells.SENTINELS), np.nan, values) if (values <= max(cells.SENTINELS)).any() else values
    )


def convert_unit(values: np.ndarray, column: ValueColumn, hours: np.ndarray | None) -> np.ndarray:
    """Return the values in the column's standard unit. `hours` is the length of each interval, for energy."""
    if column.unit == column.standard_unit or column.unit is None:
        return values
    if column.unit == "%":
        return np.where(values <= 100 * MAX_SHARE, values / 100, values)  # an error code stays out of range
    unit = UNITS[column.unit]
    return (values - unit.zero) / unit.divisor / (hours if unit.standard == "MWh" and hours is not None else 1)


def convert_availability(raw: RawTable, table: pd.DataFrame, max_mixed_share: float) -> pd.Series:
    """Return an availability without a unit as a share. Each farm's values are either shares or percentages."""
    values = table["availability"]
    farms = table["farm"].to_numpy() if "farm" in table else np.zeros(len(table))
    is_percentage = values.between(MAX_SHARE, 100 * MAX_SHARE, "right")
    has_percentages = is_percentage.groupby(farms).transform("any")
    is_mixed = has_percentages & values.between(0, MAX_SHARE, "right")
    if (too_many := is_mixed & (is_mixed.groupby(farms).transform("mean") > max_mixed_share)).any():
        raw.raise_error(
            f"the availability {values[too_many].iloc[0]:g} may be a share or a percentage, since other values of its "
            "farm exceed 1. Use one of the two, and head a column of percentages 'availability (%)'.",
            find_first_row(too_many, table.index),
        )
    return values.mask(has_percentages & (values <= 100 * MAX_SHARE), values / 100)
