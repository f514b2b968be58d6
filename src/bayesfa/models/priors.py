"""The priors that a free variable can have, as data. A number may be an array over its entries.

`graph` declares them in PyMC, `prior_density` evaluates them, and the sweeps read them.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesfa.models.parts import Family

Numbers = float | np.ndarray


class Entries(NamedTuple):
    """Some entries of a free variable, by their positions once it is flattened."""

    variable: str
    at: np.ndarray


class Normal(NamedTuple):
    """Normal entries. Those whose position in `variances` is not negative learn their variance."""

    mean: Numbers = 0.0
    sd: Numbers = 1.0
    variances: Entries | None = None


class LearnedRows(NamedTuple):
    """Rows that are N(0, w Omega), with Omega ~ inverse-Wishart(k + extra, variance I / k).

    `multiples` names the variable that holds each row's w. Without one, w is 1. `views` has each
    row's view, and each of those has its own Omega.
    """

    extra: float
    variance: float
    anchors: list[int] | None
    multiples: str | None
    views: np.ndarray


class NoiseVariance(NamedTuple):
    """The density psi^(power - 1) exp(-rate psi - floor / psi), unless a `family` replaces it."""

    power: float
    rate: float
    floor: float
    family: Family | None


class Correlation(NamedTuple):
    """Entries that are uniform from -1 to 1, wherever the matrices that they fill are valid."""


class CorrelationRoot(NamedTuple):
    """The Cholesky factor of a matrix of correlations, under the LKJ prior."""

    eta: float


class Gamma(NamedTuple):
    """Gamma entries."""

    shape: Numbers
    rate: Numbers


class InverseGamma(NamedTuple):
    """Inverse-gamma entries."""

    shape: Numbers
    scale: Numbers


class Beta(NamedTuple):
    """Beta entries."""

    first: Numbers
    second: Numbers


class Switches(NamedTuple):
    """Entries that are 1 with the probabilities that `shares` hold, and otherwise 0."""

    shares: Entries


class BuffetMask(NamedTuple):
    """A binary matrix from the truncated Indian buffet process."""

    concentration: str


class SortedNormal(NamedTuple):
    """Normal entries around zero, sorted within each run of equal `owners`.

    Where ties ask for more order than that, `inside` are values that have it.
    """

    owners: np.ndarray
    sd: float
    inside: np.ndarray | None = None


class Supplied(NamedTuple):
    """A user's distribution that no part can express, so that only NUTS samples under it."""

    distribution: Any


Prior = (
    Normal
    | LearnedRows
    | NoiseVariance
    | Correlation
    | CorrelationRoot
    | Gamma
    | InverseGamma
    | Beta
    | Switches
    | BuffetMask
    | SortedNormal
    | Supplied
)
