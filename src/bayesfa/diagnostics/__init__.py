"""Whether a fit can be trusted."""

from bayesfa.diagnostics.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
