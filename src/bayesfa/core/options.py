"""Checks of the options that many functions share."""

from collections.abc import Collection
from typing import Any

import numpy as np


def whole_number(value: Any, name: str, least: int) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def true_or_false(value: Any, name: str) -> bool:
    """Return `value` if it is a bool. A list or a word is not read for its truth."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, and cannot be {value!r}.")
    return bool(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """Return `value` if it is among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    return value


def as_seed(random_seed: int | np.random.Generator | None) -> int:
    """Return one number from which every random stream of a call follows."""
    if isinstance(random_seed, int | np.integer):
        return whole_number(random_seed, "random_seed", 0)
    return int(np.random.default_rng(random_seed).integers(2**53))
