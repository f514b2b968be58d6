"""The parts of a model. Each is frozen data, saved with the fit, and follows `Part`."""

from bayesfa.models.parts.design import Adjusted, Conditional, OneGroup
from bayesfa.models.parts.factors import Correlated, Orthogonal, Restricted, SecondOrder
from bayesfa.models.parts.loadings import Buffet, Constrained, Free, Informed, Pattern
from bayesfa.models.parts.noise import Paired, PerItem, Shared
from bayesfa.models.parts.polychoric import Polychoric
from bayesfa.models.parts.response import Normal, Ordinal, StudentT

__all__ = [
    "Adjusted",
    "Buffet",
    "Conditional",
    "Constrained",
    "Correlated",
    "Free",
    "Informed",
    "Normal",
    "OneGroup",
    "Ordinal",
    "Orthogonal",
    "Paired",
    "Pattern",
    "PerItem",
    "Polychoric",
    "Restricted",
    "SecondOrder",
    "Shared",
    "StudentT",
]
