"""Point estimates, and the usual aids for choosing a number of factors."""

from bayesfa.classical.estimators import maximum_likelihood, principal_axis, principal_components
from bayesfa.classical.exploration import Exploration, explore
from bayesfa.classical.optimum import fit_correlation
from bayesfa.classical.solutions import LikelihoodSolution, Solution

__all__ = [
    "Exploration",
    "LikelihoodSolution",
    "Solution",
    "explore",
    "fit_correlation",
    "maximum_likelihood",
    "principal_axis",
    "principal_components",
]
