"""The summary of a fit, and its exports."""

from bayesfa.report.factor_counts import factor_count, factor_count_prior
from bayesfa.report.searches import departures
from bayesfa.report.summaries import Summary, summary

__all__ = ["Summary", "departures", "factor_count", "factor_count_prior", "summary"]
