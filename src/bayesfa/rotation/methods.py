"""The rotations on offer, and the checks of a user's options for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfa.rotation.criteria import BIFACTOR, CRAWFORD_FERGUSON, GEOMIN, OBLIMIN, TARGET
from bayesfa.rotation.targets import read_markers, read_target


class _Offer(NamedTuple):
    """A rotation's criterion and the values that its options may take, the default first."""

    criterion: int | None
    oblique: tuple[bool, ...]
    normalize: tuple[bool, ...]
    min_factors: int = 0


_NO, _YES, _OFF, _ON = (False,), (True,), (False, True), (True, False)
_OFFERS = {
    "varimax": _Offer(CRAWFORD_FERGUSON, _NO, _ON),
    "quartimax": _Offer(CRAWFORD_FERGUSON, _NO, _OFF),
    "equamax": _Offer(CRAWFORD_FERGUSON, _NO, _OFF),
    "oblimin": _Offer(OBLIMIN, _YES, _OFF),
    "promax": _Offer(CRAWFORD_FERGUSON, _YES, _ON),
    "geomin": _Offer(GEOMIN, _ON, _OFF),
    "crawford_ferguson": _Offer(CRAWFORD_FERGUSON, _ON, _OFF),
    "bifactor": _Offer(BIFACTOR, _OFF, _OFF, min_factors=3),
    "schmid_leiman": _Offer(OBLIMIN, _YES, _OFF, min_factors=2),
    "target": _Offer(TARGET, _ON, _NO),
    "markers": _Offer(None, _ON, _NO),
    "principal_axes": _Offer(None, _NO, _NO),
}
ROTATIONS = tuple(_OFFERS)

_PARAMETERS = {
    "oblimin": ("gamma, below 1", lambda value: value < 1),
    "schmid_leiman": ("oblimin's gamma, below 1", lambda value: value < 1),
    "crawford_ferguson": ("kappa, from 0 to 1", lambda value: 0 <= value <= 1),
    "geomin": ("delta, above 0", lambda value: value > 0),
    "promax": ("the power, above 1", lambda value: value > 1),
}


@dataclass(frozen=True, eq=False)
class Method:
    """A rotation with every option settled.

    Attributes
    ----------
    criterion, parameter
        What the optimiser minimises. No criterion means a closed form.
    power : float or None
        Promax's power.
    target : ndarray of shape (item, factor), or None
        NaN marks a free entry.
    markers : ndarray of int, or None
        The position of each factor's marker item.
    labels : list or None
        Factor names that came with the target.
    """

    name: str
    criterion: int | None
    oblique: bool
    normalize: bool
    parameter: float | None = None
    power: float | None = None
    target: np.ndarray | None = None
    markers: np.ndarray | None = None
    labels: list[Any] | None = None

    @property
    def oblique_search(self) -> bool:
        """Whether the optimiser's axes may correlate. Promax tilts them only afterwards."""
        return self.oblique and self.power is None

    @property
    def general(self) -> bool:
        """Whether the first factor is a general one."""
        return self.name in ("bifactor", "schmid_leiman")


def choose_method(
    rotation: str,
    items: pd.Index,
    n_factors: int,
    *,
    normalize: bool | None = None,
    oblique: bool | None = None,
    target: Any = None,
    parameter: float | None = None,
) -> Method:
    """Check a user's options, and fill in the defaults."""
    name = str(rotation).lower().replace("-", "_").replace(" ", "_")
    if name not in _OFFERS:
        raise ValueError(
            f"Unknown rotation {rotation!r}. Choose from {', '.join(ROTATIONS)}, or in align none."
        )
    offer = _OFFERS[name]
    if n_factors < offer.min_factors:
        raise ValueError(
            f"{name} needs at least {offer.min_factors} factors, and there are {n_factors}. "
            "Fit more factors, or use oblimin."
        )
    oblique = _flag("oblique", oblique, name)
    normalize = _flag("normalize", normalize, name)
    parameter = _parameter(parameter, name, len(items), n_factors)
    if name == "target":
        matrix, labels = read_target(target, items, n_factors, oblique)
        return Method(name, TARGET, oblique, normalize, target=matrix, labels=labels)
    if name == "markers":
        markers = read_markers(target, items, n_factors)
        return Method(name, None, oblique, normalize, markers=markers)
    if target is not None:
        raise ValueError(f"{name} takes no target. Pass rotation='target' or rotation='markers'.")
    if name == "promax":
        return Method(name, offer.criterion, oblique, normalize, 1 / len(items), power=parameter)
    return Method(name, offer.criterion, oblique, normalize, parameter)


def inherited(name: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Return those of a fit's saved options that a user could have chosen for its rotation."""
    offer = _OFFERS.get(name, _Offer(None, _NO, _NO))
    is_open = {option: len(getattr(offer, option)) > 1 for option in ("oblique", "normalize")}
    is_open |= {"parameter": name in _PARAMETERS, "target": saved.get("target") is not None}
    return {option: value for option, value in saved.items() if is_open[option]}


def _flag(option: str, value: bool | None, name: str) -> bool:
    allowed: tuple[bool, ...] = getattr(_OFFERS[name], option)
    if value is None:
        return allowed[0]
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{option} must be True, False or None, got {value!r}.")
    if value not in allowed:
        others = [other for other, offer in _OFFERS.items() if value in getattr(offer, option)]
        raise ValueError(f"{name} cannot have {option}={value}. These can: {', '.join(others)}.")
    return bool(value)


def _parameter(value: float | None, name: str, p: int, k: int) -> float | None:
    if value is None:
        kappa = {"varimax": 1 / p, "quartimax": 0.0, "equamax": k / (2 * p)}
        others = {"oblimin": 0.0, "schmid_leiman": 0.0, "geomin": 0.01, "promax": 4.0}
        return (kappa | others | {"crawford_ferguson": 1 / p}).get(name)
    if name not in _PARAMETERS:
        raise ValueError(f"{name} takes no parameter. These do: {', '.join(_PARAMETERS)}.")
    meaning, is_valid = _PARAMETERS[name]
    if not (isinstance(value, Real) and np.isfinite(value) and is_valid(value)):
        raise ValueError(f"The parameter of {name} is {meaning}; got {value!r}.")
    return float(value)


def factor_labels(names: Sequence[Any] | None, n_named: int, n_columns: int) -> list[str]:
    """Return the user's names for the first `n_named` columns, and F<position> for the others."""
    labels = [f"F{position + 1}" for position in range(n_columns)]
    if names is None:
        return labels
    if isinstance(names, str | set | dict) or len(names) != n_named:
        raise ValueError(
            f"names must be a list of {n_named}, one for each factor in order; got {names!r}."
        )
    labels[:n_named] = map(str, names)
    if len(set(labels)) < n_columns:
        raise ValueError(f"Factor names must differ from each other, got {labels}.")
    return labels
