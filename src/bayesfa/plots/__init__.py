"""Figures for a paper. Each function returns its matplotlib figure."""

from bayesfa.plots.before_after import plot_alignment
from bayesfa.plots.biplot import plot_biplot
from bayesfa.plots.counts import plot_elpd_gain, plot_factor_count, plot_scree
from bayesfa.plots.findings import plot_departures
from bayesfa.plots.heatmaps import plot_loading_heatmap, plot_residuals
from bayesfa.plots.intervals import plot_communality, plot_loadings
from bayesfa.plots.paths import plot_paths
from bayesfa.plots.precision import plot_information
from bayesfa.plots.score_space import plot_scores
from bayesfa.plots.side_by_side import plot_groups
from bayesfa.plots.view_shares import plot_views

__all__ = [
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
]
