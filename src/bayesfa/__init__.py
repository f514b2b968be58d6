"""Bayesian factor analysis on PyMC."""

from importlib import metadata as _metadata

# It inspects every loaded module, which takes half a second longer once SciPy is among them.
import arviz_base  # noqa: F401

from bayesfa import classical, results
from bayesfa.classical import explore
from bayesfa.comparison import by_cell, compare, invariance_table, kfold, loo, sweep
from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.data import Covariance, datasets
from bayesfa.diagnostics import diagnose
from bayesfa.goodness import fit_indices, residuals
from bayesfa.models import confirmatory, factor_analysis, factor_block, ibp, model_of, ppca
from bayesfa.plots import (
    plot_alignment,
    plot_biplot,
    plot_communality,
    plot_departures,
    plot_elpd_gain,
    plot_factor_count,
    plot_groups,
    plot_information,
    plot_loading_heatmap,
    plot_loadings,
    plot_paths,
    plot_residuals,
    plot_scores,
    plot_scree,
    plot_views,
)
from bayesfa.reliability import information, irt_parameters, reliability
from bayesfa.report import departures, factor_count, factor_count_prior, summary
from bayesfa.rotation import align, congruence, rotate, select_group, select_level
from bayesfa.sampling import FactorGibbs, sample
from bayesfa.scores import factor_scores, impute, row_weights
from bayesfa.workflow import (
    implied_covariance,
    log_density,
    prior_sensitivity,
    row_mean_correlation,
    sample_prior,
    simulate,
    to_anndata,
    top_items,
)

__version__ = _metadata.version("bayesfa")

__all__ = [
    "ConvergenceWarning",
    "Covariance",
    "DataError",
    "FactorGibbs",
    "align",
    "by_cell",
    "classical",
    "compare",
    "confirmatory",
    "congruence",
    "datasets",
    "departures",
    "diagnose",
    "explore",
    "factor_analysis",
    "factor_block",
    "factor_count",
    "factor_count_prior",
    "factor_scores",
    "fit_indices",
    "ibp",
    "implied_covariance",
    "impute",
    "information",
    "invariance_table",
    "irt_parameters",
    "kfold",
    "log_density",
    "loo",
    "model_of",
    "plot_alignment",
    "plot_biplot",
    "plot_communality",
    "plot_departures",
    "plot_elpd_gain",
    "plot_factor_count",
    "plot_groups",
    "plot_information",
    "plot_loading_heatmap",
    "plot_loadings",
    "plot_paths",
    "plot_residuals",
    "plot_scores",
    "plot_scree",
    "plot_views",
    "ppca",
    "prior_sensitivity",
    "reliability",
    "residuals",
    "results",
    "rotate",
    "row_mean_correlation",
    "row_weights",
    "sample",
    "sample_prior",
    "select_group",
    "select_level",
    "simulate",
    "summary",
    "sweep",
    "to_anndata",
    "top_items",
]
