"""The classes that `diagnose`, `summary` and `invariance_table` return."""

from bayesfa.comparison.ladder import InvarianceTable
from bayesfa.diagnostics import Diagnosis
from bayesfa.report import GroupSummary, Summary

__all__ = ["Diagnosis", "GroupSummary", "InvarianceTable", "Summary"]
