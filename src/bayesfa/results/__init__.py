"""What a fit says: summary, diagnosis, number of factors, fit and reliability."""

from bayesfa.results.count import factor_count, factor_count_prior
from bayesfa.results.diagnosis import Diagnosis, diagnose
from bayesfa.results.indices import fit_indices
from bayesfa.results.misfit import residuals
from bayesfa.results.scales import reliability
from bayesfa.results.summaries import Summary, summary

__all__ = [
    "Diagnosis",
    "Summary",
    "diagnose",
    "factor_count",
    "factor_count_prior",
    "fit_indices",
    "reliability",
    "residuals",
    "summary",
]
