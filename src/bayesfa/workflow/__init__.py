"""Before and after a fit: prior draws, simulated tables, sensitivity, and what a fit implies."""

from bayesfa.workflow.implied import implied_covariance, log_density
from bayesfa.workflow.prior import sample_prior
from bayesfa.workflow.sensitivity import prior_sensitivity
from bayesfa.workflow.simulation import simulate
from bayesfa.workflow.wide import row_mean_correlation, top_items

__all__ = [
    "implied_covariance",
    "log_density",
    "prior_sensitivity",
    "row_mean_correlation",
    "sample_prior",
    "simulate",
    "top_items",
]
