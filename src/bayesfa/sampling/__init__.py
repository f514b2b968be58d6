"""From a model to posterior draws: starting points, step methods and their kernels."""

from bayesfa.sampling.run import sample
from bayesfa.sampling.step import FactorGibbs

__all__ = ["FactorGibbs", "sample"]
