"""Bayesian factor analysis on PyMC."""

from bayesfa.data import Covariance, datasets
from bayesfa.errors import ConvergenceWarning, DataError
from bayesfa.models import confirmatory, factor_analysis, ibp, model_of, ppca
from bayesfa.sampling import FactorGibbs, sample
