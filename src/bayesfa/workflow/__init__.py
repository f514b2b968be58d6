"""Before and after a fit: prior draws, simulated tables, sensitivity, and what a fit implies."""

from bayesfa.workflow.anndata_export import to_anndata
from bayesfa.workflow.implied import implied_covariance, log_density
from bayesfa.workflow.many_items import row_mean_correlation, top_items
from bayesfa.workflow.prior_draws import sample_prior
from bayesfa.workflow.sensitivity import prior_sensitivity
from bayesfa.workflow.simulation import simulate

__all__ = [
    "implied_covariance",
    "log_density",
    "prior_sensitivity",
    "row_mean_correlation",
    "sample_prior",
    "simulate",
    "to_anndata",
    "top_items",
]
