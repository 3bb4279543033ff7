"""Saved models: a zip file of one JSON description and plain NumPy arrays. Loading runs no code from the file.

`PARTS` is the format. A file holds the keys listed there, and only the classes listed there or in `MODELS` are ever
instantiated. Raise `VERSION` when a key or its meaning changes, and add a step to `_migrate_part`.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
lazy import torch

from windlib.errors import InputError
from windlib.forecast import models
from windlib.forecast.schedule import Schedule
from windlib.runtime.files import write_atomically
lazy from windlib.papers.layers import Weights
lazy from windlib.runtime.device import to_array, to_tensor

type Fields = dict[str, Any]

FORMAT = "windlib forecaster"
VERSION = 4
DESCRIPTION_FILE = "model.json"
MAX_BYTES = 2**30
"""The limit on the unpacked size of a file, which bounds the memory."""


class Part:
    """A class that a model file can hold.

    `keys` lists the stored keys whose attribute has the same name. Any other is a keyword `stored_key="attribute"`. So
    a renamed attribute becomes such a keyword, and its stored key stays.
    """

    def __init__(self, address: str, keys: str = "", **attributes: str) -> None:
        self.address = f"windlib.{address}"
        self.attributes = {key: key for key in keys.split()} | attributes


PARTS = {
    "fitted": Part("forecast.fitted:ForecastPipeline", "name schema diagnostics model", patterns="rank_templates"),
    "input-schema": Part(
        "forecast.input_schema:InputSchema",
        "step schedule has_timezone timezone capacities rated_farms saturated_farms cold_start_farms "
        "farms_without_weather history_columns weather_columns weather_ranges weather_statistics "
        "weather_has_issue_times power_unit table_schemas reading_options trained_until run_interval nwp_combination",
    ),
    "nwp-combination": Part(
        "forecast.nwp_combination:NWPCombination",
        "point_weights point_levels model_weights model_levels ranges statistics",
    ),
    "diagnostic": Part("errors:Diagnostic", "code message farm"),
    "schedule": Part("forecast.schedule:Schedule", "horizon gate meter_delay weather_delay"),
    "task": Part("forecast.base:Task", "targets leads period", skipped="skipped_leads", every="issue_interval"),
    "default": Part(
        "forecast.default:DefaultForecaster",
        "task seeds trained_until corrector drift_probabilities plateaus",
        climate="farm_statistics",
        weather_model="nwp_model",
        waves="fourier_features",
        moments="gram_matrices",
        training_weight="coverage_prior_weight",
    ),
    "blend": Part("forecast.blend:BlendForecaster", "default vendor_units training_queries"),
    "climate": Part(
        "forecast.default.residual_correction:FarmStatistics",
        "quantiles",
        wind="wind_speed_moments",
        similarity="neighbour_weights",
    ),
    "weather-model": Part(
        "forecast.default.nwp_network:NWPModel",
        "columns mean scale weights",
        trust="shrinkage_weight",
        borrowing="transfer_weight",
        coverage="nwp_availability",
        curves="power_curves",
    ),
    "corrector": Part(
        "forecast.default.residual_correction:ResidualCorrector",
        "coverage weights",
        memory="autocorrelation",
        spread="residual_scale",
        limits="input_bounds",
        network_share="network_weight",
    ),
    "banded": Part(
        "forecast.prediction_intervals:ResidualQuantileForecaster", "task model", errors="residual_quantiles"
    ),
    "persistence": Part("forecast.baselines:Persistence", "task"),
    "climatology": Part("forecast.baselines:Climatology", "task mean"),
    "power-curve": Part("forecast.baselines:PowerCurve", "task curves"),
    "sa-gru": Part("forecast.models.sagru:SAGRUForecaster", "task seeds architecture members windows weights"),
    "sa-gru-cso": Part("forecast.models.sagru_cso:SAGRUCSOForecaster", "task tuned"),
    "windows": Part("forecast.models.sagru:WindowBuilder", "lags names roles mean", low="minimum", span="value_range"),
    "gr-gan": Part(
        "forecast.models.grgan:GRGANForecaster",
        "task seeds architecture shape candidates chosen diverged samples weights",
    ),
    "samples": Part("forecast.models.grgan:SampleBuilder", "task channels imputer", low="minimum", span="value_range"),
    "imputer": Part("data.impute:Imputer", "smooth mean spread donors em"),
    "gaussian": Part("data.impute:GaussianEM", "mean covariance"),
}
"""The parts by their stored type. Any other model of `MODELS` is saved under its name there, with all attributes."""
_PART_NAMES = {part.address: name for name, part in PARTS.items()}


def _encode_value(value: Any, key_path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return a value as JSON. A type that JSON lacks becomes an object with a `type`; arrays go into `arrays`."""

    def encode_items(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _encode_value(item, f"{key_path}/{key}", arrays) for key, item in items.items()}

    value_type = type(value)
    name = _PART_NAMES.get(f"{value_type.__module__}:{value_type.__qualname__}")
    if name and getattr(value, "network_type", None) is getattr(value_type, "network_type", None):
        fields = {key: getattr(value, attribute) for key, attribute in PARTS[name].attributes.items()}
        return {"type": name} | encode_items(fields)
    if not name and (model_name := models.get_model_name(value_type)):
        return {"type": "listed", "name": model_name, "attributes": encode_items(vars(value))}
    if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype != object):
        file = f"{key_path}.npy"
        arrays[file] = to_array(value) if isinstance(value, torch.Tensor) else value
        return {"type": "weights" if isinstance(value, torch.Tensor) else "array", "file": file}
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return {"type": "time" if isinstance(value, pd.Timestamp) else "duration", "iso": value.isoformat()}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"type": "map", "items": encode_items(value)}
    if isinstance(value, list | tuple):
        return [_encode_value(item, f"{key_path}/{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"The model cannot be saved, because {key_path.removeprefix('arrays/')} is a {value_type.__name__} that a "
        "model file cannot hold. It holds numbers, text, arrays, tensors, lists and dictionaries of these, and the "
        "classes that are listed in windlib.forecast.models.MODELS."
    )


def _create_instance(instance_type: type, attributes: Mapping[str, Any]) -> object:
    instance: object = object.__new__(instance_type)
    vars(instance).update(attributes)
    return instance


def _create_part(name: str, fields: Mapping[str, Any]) -> object:
    attributes = {attribute: fields[key] for key, attribute in PARTS[name].attributes.items()}
    return _create_instance(resolve_name(PARTS[name].address), attributes)


def _decode_value(value: Any, archive: zipfile.ZipFile, file_version: int) -> Any:
    def decode_items(items: Mapping[Any, Any]) -> dict[str, Any]:
        return {key: _decode_value(item, archive, file_version) for key, item in items.items()}

    match value:
        case list():
            return tuple(_decode_value(item, archive, file_version) for item in value)
        case {"type": "array" | "weights" as kind, "file": file}:
            values = np.lib.format.read_array(io.BytesIO(archive.read(file)), allow_pickle=False)
            return to_tensor(values) if kind == "weights" else values
        case {"type": "time", "iso": text}:
            return pd.Timestamp(text)
        case {"type": "duration", "iso": text}:
            return pd.Timedelta(text)
        case {"type": "map", "items": dict(items)}:
            return decode_items(items)
        case {"type": "listed", "name": name, "attributes": dict(attributes)}:
            return _create_instance(models.get_model_class(models.resolve_model_name(name)), decode_items(attributes))
        case {"type": name, **encoded}:
            name, fields = _migrate_part(name, decode_items(encoded), file_version)
            return fields if name == "map" else _create_part(name, fields)
    return value


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a model to a file, as its method `save` does.

    Parameters
    ----------
    model : ForecastPipeline
        From `windlib.fit` or `windlib.load`.
    path : str or path
        An existing file is replaced atomically.
    """
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "version": VERSION, "written_by": f"windlib {version('windlib')}"}
    description = json.dumps(header | {"content": _encode_value(model, "arrays", arrays)}, indent=1)
    with (
        write_atomically(Path(path)) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(DESCRIPTION_FILE, description)
        for name, values in arrays.items():
            with archive.open(name, "w") as file:
                np.lib.format.write_array(file, values, allow_pickle=False)


def _read_archive(archive: zipfile.ZipFile, path: Path) -> Any:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes.")
    description = json.loads(archive.read(DESCRIPTION_FILE))
    if description["format"] != FORMAT or description["version"] < 1:
        raise ValueError("it is of another format")
    if description["version"] > VERSION:
        raise InputError(
            f"{path} has format version {description['version']}, and this windlib reads up to {VERSION}. "
            "Update windlib, or fit the model again."
        )
    return _decode_value(description["content"], archive, description["version"])


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `windlib fit` or the method `save` wrote, with this or any earlier release.

    Parameters
    ----------
    path : str or path
        The model's file. Its checksums and a trial forecast show whether it is intact. No code in it is run.

    Returns
    -------
    ForecastPipeline
        With the method `forecast`.
    """
    path = Path(path)
    read_errors = (zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError)
    try:
        with zipfile.ZipFile(path) as archive:
            model = _read_archive(archive, path)
        model.run_smoke_test()
    except FileNotFoundError, IsADirectoryError:
        raise InputError(f"{path}: there is no such model file.") from None
    except InputError, PermissionError:
        raise
    except (*read_errors, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a model from windlib fit ({error}).") from None
    return model


# Migrations from earlier format versions. They work on stored keys, not on attribute names.

VERSION_1_KEYS = {
    "default": {"outlook": "weather_model", "patience": "training_weight"},
    "climate": {"kinship": "similarity"},
    "corrector": {"belief": "network_share"},
}
VERSION_1_GAN_LAYERS = {
    "conv1": "D.conv1.dense",
    "conv2": "D.conv2.dense",
    "features": "D.dense",
    "label": "D.label_head",
    "real": "D.real_head",
    "G.dense": "G.dense",
    "G.deconv1": "G.deconv1.dense",
    "G.deconv2": "G.deconv2.dense",
}
VERSION_3_SCHEMA_KEYS = {
    "step": "step",
    "schedule": "schedule",
    "zoned": "has_timezone",
    "zone": "timezone",
    "capacity": "capacities",
    "rated": "rated_farms",
    "new": "cold_start_farms",
    "without_weather": "farms_without_weather",
    "measured": "history_columns",
    "weather": "weather_columns",
    "weather_ranges": "weather_ranges",
    "reading": "reading_options",
    "trained_until": "trained_until",
    "run_spacing": "run_interval",
}
"""The keys of "fitted" in version 3, and the keys of "input-schema" that they became."""


def _migrate_part(part: str, fields: Fields, version: int) -> tuple[str, Fields]:
    """Return a part's name and fields in the current version. Its nested parts are migrated already."""
    if version <= 1:
        part, fields = _migrate_from_version_1(part, fields)
    if version <= 2:
        fields = _migrate_from_version_2(part, fields)
    if version <= 3 and part == "default":
        fields = fields | {"drift_probabilities": (), "plateaus": ()}
    if version <= 3 and part == "fitted":
        fields = fields | {"schema": _create_part("input-schema", _build_input_schema(fields)), "diagnostics": ()}
    return part, fields


def _build_input_schema(fields: Fields) -> Fields:
    """Return the fields of "input-schema" from those of "fitted" in version 3."""
    schema = {new_key: fields[old_key] for old_key, new_key in VERSION_3_SCHEMA_KEYS.items()}
    if fields["weather"] and fields["reading"].get("stamps") == "end":  # it shifted the weather too
        schema["reading_options"] = fields["reading"] | {"weather_stamps": "end"}
    return schema | {
        "weather_has_issue_times": None if fields["run_spacing"] is None else True,
        "saturated_farms": (),
        "weather_statistics": {},
        "nwp_combination": None,
        "power_unit": None,
        "table_schemas": {},
    }


def _migrate_from_version_1(part: str, fields: Fields) -> tuple[str, Fields]:
    fields = {VERSION_1_KEYS.get(part, {}).get(name, name): value for name, value in fields.items()}
    match part:
        case "outlook" | "corrector":
            fields["weights"] = _transpose_weights(fields["weights"])
        case "fitted":
            fields["weather_ranges"] = {}  # a forecast then computes them from its own weather input
        case "windows":
            fields["lags"] = 5
        case "sa-gru-network":
            return "map", {}  # only the paper's own network could be saved
        case "sa-gru":
            fields |= {"architecture": fields["network"], "weights": _split_gru_gates(fields["weights"])}
        case "gr-gan":
            fields |= _migrate_gan(fields["weights"])
    return "weather-model" if part == "outlook" else part, fields


def _migrate_from_version_2(part: str, fields: Fields) -> Fields:
    match part:
        case "task":
            return fields | {"skipped": 0, "every": 1}
        case "weather-model":
            return fields | {"borrowing": 0 * fields["trust"], "weights": _add_exchange_layer(fields["weights"])}
        case "fitted":
            model = fields["model"]
            unknown = dict.fromkeys(("zone", "run_spacing", "patterns"))
            known = {"schedule": Schedule(model.task.leads), "trained_until": getattr(model, "trained_until", None)}
            return fields | unknown | known | {"new": (), "without_weather": (), "reading": {}}
    return fields


def _add_exchange_layer(weights: Weights) -> Weights:
    """The NWP network had no cross-farm layer, and four inputs fewer. Zero weights give the same output."""
    members, _, farms, width = weights["farm.first"].shape
    shapes = {"exchange.W": (width, width), "exchange.b": (width,), "listening": (farms, farms)}
    zeros = {name: weights["own.W"].new_zeros(members, *shape) for name, shape in shapes.items()}
    return weights | zeros | {"own.W": torch.nn.functional.pad(weights["own.W"], (0, 4))}


def _transpose_weights(weights: Weights) -> Weights:
    """The default model's layers held W as (member, input, output), and b as (member, 1, output)."""
    migrated = {name: values.mT.contiguous() if name.endswith(".W") else values for name, values in weights.items()}
    return {name: values[:, 0] if name.endswith(".b") else values for name, values in migrated.items()}


def _flatten_biases(weights: Weights) -> Weights:
    """The papers' layers held b as (member, output, 1)."""
    return {name: values[..., 0] if name.endswith(".b") else values for name, values in weights.items()}


def _split_gru_gates(weights: Weights) -> Weights:
    """A GRU held [W U b] side by side, and its update gate above its reset gate."""
    migrated = {name.replace("attention.", "attention.score."): values for name, values in weights.items()}
    for gru in ("gru1", "gru2"):
        gates = torch.cat([migrated.pop(f"{gru}.gates"), migrated.pop(f"{gru}.candidate")], dim=1).chunk(3, dim=1)
        for gate, matrix in zip(("update", "reset", "candidate"), gates, strict=True):
            units = matrix.shape[1]
            parts = matrix.split([matrix.shape[2] - units - 1, units, 1], dim=2)
            migrated |= {f"{gru}.{gate}.{letter}": part for letter, part in zip("WUb", parts, strict=True)}
    return _flatten_biases(migrated)


def _migrate_gan(weights: Weights) -> Fields:
    """The layers had other names, and the shape of a sample was not stated."""
    migrated = _flatten_biases(
        {VERSION_1_GAN_LAYERS[name[:-2]] + name[-2:]: values for name, values in weights.items()}
    )
    _, width, inputs = migrated["D.dense.W"].shape
    shape = 4 * inputs // width, migrated["D.conv1.dense.W"].shape[2] // 2, migrated["D.label_head.W"].shape[1]
    return {"weights": migrated, "shape": shape, "architecture": {}}
