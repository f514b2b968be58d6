"""The classes that `diagnose` and `summary` return."""

from bayesfa.diagnostics import Diagnosis
from bayesfa.report import GroupSummary, Summary

__all__ = ["Diagnosis", "GroupSummary", "Summary"]
