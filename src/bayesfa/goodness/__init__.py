"""How well a model reproduces the items' covariance."""

from bayesfa.goodness.indices import fit_indices
from bayesfa.goodness.worst_pairs import residuals

__all__ = ["fit_indices", "residuals"]
