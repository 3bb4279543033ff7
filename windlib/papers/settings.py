"""Validation of hyperparameters, so that a typo raises an error and never builds a different model."""

import inspect
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} cannot be {value!r}. The choices are: {', '.join(map(repr, choices))}.")


def check_counts(minimum: int = 1, **settings: object) -> None:
    """Require each value to be an integer of at least `minimum`."""
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def check_sizes(name: str, sizes: object, layers: int | None = None) -> None:
    """Require a positive integer for each layer, and exactly `layers` of them if that is given."""
    if not isinstance(sizes, list | tuple) or not sizes or len(sizes) != (layers or len(sizes)):
        raise ValueError(f"{name} must list {layers or 'one or more'} integers, not {sizes!r}.")
    for size in sizes:
        check_counts(1, **{f"Each of {name}": size})


def check_numbers(maximum: float, **settings: object) -> None:
    """Require each value to be a number from 0 to `maximum`."""
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= maximum:
            raise ValueError(f"{name} must be a number from 0 to {maximum}, not {value!r}.")


def check_keywords(keywords: Iterable[str], function: Callable[..., object], fixed: Collection[str] = ()) -> None:
    """Require each keyword to be a parameter of `function` that the caller has not `fixed`."""
    arguments = inspect.signature(function).parameters
    if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values()):
        for keyword in keywords:
            check_choice("A keyword", keyword, [name for name in arguments if name not in fixed])
