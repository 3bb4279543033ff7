"""Which sources of power forecasts belong to the same forecaster, such as a vendor, and what that one is named."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from windlib.data.read.merge import PERIOD_IN_FILE_NAME
from windlib.data.schema import ParsedTable, normalize_text
from windlib.errors import InputError


def list_sources(sources: Any) -> list[Any]:
    return list(sources) if isinstance(sources, list | tuple) else [] if sources is None else [sources]


def group_by_vendor(sources: Any) -> dict[str, Any]:
    """Return each vendor's source. A file gives its name without any date, and a DataFrame its position from 1.

    Files with the same name are told apart by their directories. In one directory, they are one vendor's.
    """
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items() if source is not None}
    vendors: dict[str, Any] = {}
    paths = defaultdict(list)
    for number, source in enumerate(list_sources(sources), 1):
        if isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            paths[path.parent, PERIOD_IN_FILE_NAME.sub("", path.stem)].append(source)
        else:
            vendors[str(number)] = source
    stems = [stem for _, stem in paths]
    for (directory, stem), files in paths.items():
        name = stem if stems.count(stem) == 1 else f"{directory.name}/{stem}"
        vendors[name if name not in vendors else str(directory / stem)] = files
    return vendors


def match_vendors(given: Collection[str], fitted: Collection[str]) -> list[str]:
    """Return the `fitted` name of each `given` one: the same name or else, if all vendors are given, the next one."""
    unknown = [name for name in given if name not in fitted]
    if unknown and len(given) != len(fitted):
        raise InputError(
            f"`present` has the vendor {unknown[0]!r}, but the model was fitted with: {', '.join(fitted)}. "
            "Name each as NAME=FILE, or with a dictionary in Python."
        )
    unmatched = (name for name in fitted if name not in given)
    return [name if name in fitted else next(unmatched) for name in given]


def is_windlib_forecast(table: ParsedTable) -> bool:
    """Return whether `windlib forecast` wrote the table."""
    return any("lacked" in map(normalize_text, schema.headers) for schema in table.schemas)


def group_issued_forecasts(tables: Sequence[ParsedTable]) -> dict[str, list[int]]:
    """Return the indices of each forecaster's tables, by its name.

    Files of `windlib forecast` are one series, and so are files whose names differ only in digits. If their periods
    overlap, they are split by those names, and then by their directories. Files that all overlap are a series each.
    """
    paths = [Path(table.source_names[0].replace("DataFrame", "forecast")).absolute() for table in tables]
    stems = [re.sub(r"\d+(T(?=\d))?", "", path.stem) for path in paths]

    def split_group(indices: list[int], keys: Sequence[Sequence[object]]) -> list[list[int]]:
        if not keys:  # a file that was only issued again is left to the reader, which rejects conflicting rows
            are_alternatives = all(_has_overlap([tables[indices[0]], tables[index]]) for index in indices[1:])
            return [[index] for index in indices] if are_alternatives else [indices]
        groups = defaultdict(list)
        for index in indices:
            groups[keys[0][index]].append(index)
        return [
            part
            for group in groups.values()
            for part in (split_group(group, keys[1:]) if _has_overlap([tables[i] for i in group]) else [group])
        ]

    indices = list(range(len(tables)))
    origins = [(is_windlib_forecast(tables[index]) or stems[index], not paths[index].suffix) for index in indices]
    groups = split_group(indices, [origins, stems, [path.parent for path in paths]])
    names = []
    for first, *others in groups:
        shared_stem = stems[first].strip("-_ .") if all(stems[index] == stems[first] for index in others) else ""
        names.append((shared_stem if others else paths[first].stem) or "forecast")
    return {
        name if names.count(name) == 1 else f"{name} {number}": group
        for number, (name, group) in enumerate(zip(names, groups, strict=True), 1)
    }


def _has_overlap(tables: Sequence[ParsedTable]) -> bool:
    """Return whether two tables have the same farm in overlapping periods of issue times, or else of valid times."""
    spans = defaultdict(list)
    for frame in (table.frame for table in tables):
        times = pd.to_datetime(frame.get("issued", frame["time"]), utc=True)
        for farm, farm_times in times.groupby(frame.get("farm", pd.Series("", frame.index))):
            spans[farm].append((farm_times.min(), farm_times.max()))
    return any(first[1] >= second[0] for each in spans.values() for first, second in pairwise(sorted(each)))
