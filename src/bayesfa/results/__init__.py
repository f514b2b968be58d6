"""What a fit says: summary, diagnosis, number of factors, fit and reliability."""

from bayesfa.results.count import factor_count, factor_count_prior
from bayesfa.results.diagnosis import Diagnosis, diagnose
from bayesfa.results.summaries import Summary, summary

__all__ = ["Diagnosis", "Summary", "diagnose", "factor_count", "factor_count_prior", "summary"]
