"""Whether a two-level buffet has missed a factor between clusters that resembles one within.

Such a factor shows only in how much the clusters' means vary along one direction, while the prior
charges for each of its loadings. With few clusters the buffet then leaves it out, and the ICCs
fall with it. One analysis of variance along that direction has the power that the buffet lacks.
"""

import numpy as np
import xarray as xr
from scipy.special import fdtrc

from bayesfa.core.clusters import Clusters
from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.core.saved import groups_of, stacked, with_both_levels
from bayesfa.data.variation import rough_responses
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import thinned

# In most of so many draws, the means must have less than this chance of varying so much.
_DRAWS, _LEAST_CHANCE = 200, 0.01


def _covariances(fit: xr.DataTree, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return by draw those within and between clusters, in the items' SDs within."""
    loadings, unique, icc = (
        thinned(stacked(fit, name), _DRAWS) for name in ("loadings", "uniqueness", "icc")
    )
    weighted = loadings = loadings[:, :, items]
    if "factor_corr" in groups_of(fit)["posterior"]:
        weighted = loadings @ thinned(stacked(fit, "factor_corr"), _DRAWS)[:, None]
    corr = weighted @ loadings.mT + unique[:, :, items, None] * np.eye(len(items))
    sd = np.sqrt(icc / (1 - icc), where=icc < 1, out=np.zeros_like(icc))[:, items]
    return corr[:, WITHIN], corr[:, BETWEEN] * sd[:, :, None] * sd[:, None]


def _responses(spec: Spec, items: np.ndarray) -> np.ndarray:
    """Return the items less their regression. Gaps and coarse categories only add noise."""
    values, design = rough_responses(spec.table)[:, items], spec.design_matrix
    values = np.nan_to_num(values - np.nanmean(values, axis=0))
    return values - design @ np.linalg.lstsq(design, values)[0]


def missed_between(fit: xr.DataTree) -> list[str]:
    """Return the problem, if the means vary too much along a principal axis of the rows within."""
    fit = with_both_levels(fit)
    if not {"icc", "n_factors"} <= groups_of(fit)["posterior"].keys():
        return []
    spec = Spec.from_fit(fit)
    if spec.levels is None or spec.table.values is None:
        return []
    items = np.flatnonzero((spec.levels.component_at >= 0).all(axis=0))
    if not len(items):
        return []
    (within, between), clusters = _covariances(fit, items), Clusters(spec.table)
    count = max(int(np.median(stacked(fit, "n_factors")[:, WITHIN])), 1)
    axes = np.linalg.eigh(within.mean(axis=0))[1][:, -count:]
    implied = np.sum(axes * (between @ axes), axis=1) / np.sum(axes * (within @ axes), axis=1)

    values = _responses(spec, items)
    deviations = values - clusters.means(values)[clusters.of_row]
    weights = axes / deviations.std(axis=0)[:, None]
    df_between, df_within = len(clusters) - 1, len(values) - len(clusters)
    pooled = np.sum((deviations @ weights) ** 2, axis=0) / df_within
    squares = clusters.means(values @ weights) ** 2 / pooled
    ratios = np.sum(squares / (implied[:, None] + 1 / clusters.sizes[:, None]), axis=1) / df_between
    ratio = np.median(ratios, axis=0).max()
    if fdtrc(df_between, df_within, ratio) > _LEAST_CHANCE:
        return []
    return [
        f"Along an axis of the factors within clusters, the clusters' means have {ratio:.1f} times "
        "the variance that this fit gives them. So the count between clusters and the ICCs are "
        "probably too low: few clusters hide from the buffet a factor that resembles one within. "
        "Fit factor_analysis with between= as large as n_factors, and try invariance='metric'."
    ]
