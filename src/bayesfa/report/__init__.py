"""The summary of a fit, and its exports."""

from bayesfa.report.departure_table import departures
from bayesfa.report.factor_counts import factor_count, factor_count_prior
from bayesfa.report.summaries import GroupSummary, Summary, summary

__all__ = ["GroupSummary", "Summary", "departures", "factor_count", "factor_count_prior", "summary"]
