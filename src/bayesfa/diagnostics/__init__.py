"""Whether a fit can be trusted."""

from bayesfa.diagnostics.diagnosis import Diagnosis
from bayesfa.diagnostics.judging import diagnose

__all__ = ["Diagnosis", "diagnose"]
