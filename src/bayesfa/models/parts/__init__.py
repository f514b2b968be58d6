"""The parts of a model. Each is frozen data, saved with the fit, and follows `Part`."""

from bayesfa.models.parts.design import OneGroup
from bayesfa.models.parts.factors import Correlated, Orthogonal
from bayesfa.models.parts.loadings import Buffet, Free, Informed, Pattern
from bayesfa.models.parts.noise import PerItem, Shared
from bayesfa.models.parts.response import Normal, Ordinal, StudentT

__all__ = [
    "Buffet",
    "Correlated",
    "Free",
    "Informed",
    "Normal",
    "OneGroup",
    "Ordinal",
    "Orthogonal",
    "Pattern",
    "PerItem",
    "Shared",
    "StudentT",
]
