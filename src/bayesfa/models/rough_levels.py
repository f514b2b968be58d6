"""First guesses for a two-level model: complete rows, and a covariance at each level."""

import numpy as np

from bayesfa.core.clusters import Clusters
from bayesfa.core.levels import Levels
from bayesfa.core.table import Table
from bayesfa.data.variation import rough_responses

# What chance leaves of a standardised covariance between clusters may have no positive eigenvalues.
_LEAST_EIGENVALUE = 0.05


def first_responses(table: Table, levels: Levels) -> np.ndarray:
    """Return standardised (row, item) values, with a guess at each latent response and gap."""
    p, clusters = table.n_items, Clusters(table)
    values = (rough_responses(table) - levels.centre[:p]) / levels.scale[:p]
    means = np.nan_to_num(clusters.means(values))[clusters.of_row]
    return np.where(np.isnan(values), means, values)


def rough_covariances(table: Table, levels: Levels) -> list[np.ndarray]:
    """Return those of each level's standardised components, by the analysis of variance."""
    values, clusters = first_responses(table, levels), Clusters(table)
    means = clusters.means(values)
    deviations = values - means[clusters.of_row]
    within = deviations.T @ deviations / max(len(values) - len(means), 1)
    between = np.atleast_2d(np.cov(means.T)) - within * np.mean(1 / clusters.sizes)
    each = []
    for level, covariance in enumerate((within, between)):
        items, ratio = levels.items(level), levels.ratio[levels.components(level)]
        sizes, axes = np.linalg.eigh(covariance[np.ix_(items, items)] / np.outer(ratio, ratio))
        each.append(axes * np.maximum(sizes, _LEAST_EIGENVALUE) @ axes.T)
    return each
