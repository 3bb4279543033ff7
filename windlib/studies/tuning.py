"""The one-at-a-time hyperparameter search behind the fair protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

TIE_TOLERANCE = 0.002
"""The relative difference below which two errors tie. Other seeds change an error by several times as much."""

type Hyperparameters = dict[str, Any]
type Candidate = tuple[str, Hyperparameters]
"""A method's name, and the hyperparameters to try it with."""
type Grids = Mapping[str, Mapping[str, Sequence[Any]]]
"""The values to try, indexed by [method][hyperparameter]."""


def configure_model[Model: Any](model: Model, hyperparameters: Hyperparameters) -> Model:
    """Copy the dataclass `model` with new `hyperparameters`. Those that are not fields go into its `architecture`."""
    field_names = {field.name for field in fields(model)}
    architecture = model.architecture | hyperparameters.get("architecture", {})
    architecture |= {name: value for name, value in hyperparameters.items() if name not in field_names}
    changes = {name: value for name, value in hyperparameters.items() if name in field_names}
    return replace(model, **changes | {"architecture": architecture})


def search_one_at_a_time(
    initial: Mapping[str, Hyperparameters],
    grids: Grids,
    score_candidates: Callable[[list[Candidate]], Sequence[float]],
    measure: str,
) -> pd.DataFrame:
    """Score each value of `grids`, with the method's other hyperparameters as in `initial`. Return rows of tuning.csv.

    `score_candidates` receives all candidates at once, so that it can run them in parallel, and returns their errors.
    """
    points = [(method, name, value) for method in grids for name, values in grids[method].items() for value in values]
    candidates = [(method, initial[method] | {name: value}) for method, name, value in points]
    distinct = [candidate for index, candidate in enumerate(candidates) if candidate not in candidates[:index]]
    errors = score_candidates(distinct)
    table = pd.DataFrame(points, columns=["method", "setting", "value"], dtype=object)
    table = table.assign(measure=measure, error=[errors[distinct.index(candidate)] for candidate in candidates])
    best_rows = table.groupby(["method", "setting"])["error"].agg(_select_best_row)
    return table.assign(chosen=table.index.isin(best_rows))


def _select_best_row(errors: pd.Series) -> int:
    """Return the row label of the lowest error in one grid. A tie goes to the value nearest the middle."""
    distance_from_middle = pd.Series(abs(np.arange(len(errors)) - (len(errors) - 1) / 2), errors.index)
    tied = errors[errors <= errors.min() * (1 + TIE_TOLERANCE)].sort_values()
    return int(distance_from_middle[tied.index].idxmin())
