"""The classes that `diagnose` and `summary` return."""

from bayesfa.diagnostics import Diagnosis
from bayesfa.report import Summary

__all__ = ["Diagnosis", "Summary"]
