"""Exploratory factors and buffets at two levels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.levels import BETWEEN, LEVELS, WITHIN, Levels
from bayesfa.core.options import whole_number
from bayesfa.models import parts
from bayesfa.models.builders.two_levels import check_clusters, divided, with_factors
from bayesfa.models.identification import most_factors
from bayesfa.models.layout.level_terms import shared_unit
from bayesfa.models.leading_axes import beyond_noise, simple_loadings
from bayesfa.models.rough_levels import rough_covariances
from bayesfa.models.spec import Spec

# Room for a buffet's columns of one or two items, since its truncation cannot grow.
_SPARE_COLUMNS = 4
# The prior SD of a borrowed loading, if its item has one within clusters and if it has none.
_SD_AROUND_GUESS, _SD_WITHOUT_GUESS = 0.15, 0.5
# A buffet's weights are about 0.3, and this makes that a factor of full size. Under a smaller
# scale, weights that the clusters cannot rule out add up to false factors.
_BORROWED_SCALE = 4.0


def shares_loadings(invariance: str) -> bool:
    """Say whether `invariance` asks for the same loadings at both levels."""
    if invariance not in ("search", "configural", "metric"):
        raise ValueError(
            f"With between=, invariance is 'configural' (the default) or 'metric', not "
            f"{invariance!r}. Levels can share their loadings, and nothing else."
        )
    return invariance == "metric"


def _placed(design: parts.Design, counts: list[int], *, shared: bool = False) -> parts.Design:
    """Return the design with so many factors at each level, which its covariates move."""
    of_factor = np.repeat([WITHIN, BETWEEN], counts)
    of_covariate = Levels(**design.levels).regressor_level[: design.n_covariates]
    paths = [(d, c) for d, c in np.argwhere(of_covariate[:, None] == of_factor).tolist()]
    return with_factors(replace(design, paths=paths), of_factor.tolist(), shared=shared)


def exploratory_levels(
    read: Mapping[str, Any], n_factors: Any, between: Any, shared: bool, allow: Any
) -> Spec:
    """Return the factor analysis with so many factors within and between clusters."""
    table, design = read["table"], divided(read["table"], read["design"], allow)
    counts = [whole_number(n_factors, "n_factors", 0), whole_number(between, "between", 0)]
    levels = Levels(**design.levels)
    if shared and (counts[WITHIN] != counts[BETWEEN] or not counts[WITHIN]):
        raise ValueError(
            "invariance='metric' gives both levels the same factors, so between must equal "
            "n_factors, and be at least 1."
        )
    if shared and len(levels.item_of) - levels.n_items <= counts[WITHIN]:
        raise DataError(
            "invariance='metric' needs more items that vary at both levels than there are factors."
        )
    for level, keyword in enumerate(("n_factors", "between")[: 2 - shared]):
        p, n = len(levels.items(level)), levels.n_units[level]
        if counts[level] > (limit := min(most_factors(p), n - 2)):
            raise DataError(
                f"{p} items vary {LEVELS[level]} clusters, where the table identifies at most "
                f"{limit} factors, and {keyword} is {counts[level]}. Ask for fewer."
            )
    check_clusters(table, design, counts[BETWEEN])
    loadings = parts.exploratory(sum(counts), table.n_items)
    noise = parts.Noise(parts.NOISE_PRIOR if all(counts) else parts.FLAT_NOISE_PRIOR)
    design = _placed(design, counts, shared=shared)
    return Spec(table, loadings, noise, response=read["response"], design=design)


def _rough_count(levels: Levels, level: int, covariance: np.ndarray) -> int:
    """Return how many eigenvalues of a level's correlations lie beyond those of noise."""
    if len(covariance) < 3:
        raise DataError(
            f"Only {len(covariance)} item(s) vary {LEVELS[level]} clusters. A factor needs 3."
        )
    sd = np.sqrt(np.diag(covariance))
    eigenvalues = np.linalg.eigvalsh(covariance / np.outer(sd, sd))
    return beyond_noise(eigenvalues, len(sd), levels.n_units[level])


def _borrowed_moments(levels: Levels, covariance: np.ndarray, k: int) -> parts.LoadingMoments:
    """Return a prior for loadings between clusters, around those of the covariance within.

    That covariance is independent of the clusters' means, so no evidence counts twice.
    """
    within, items = np.zeros((levels.n_items, k)), levels.items(BETWEEN)
    within[levels.items(WITHIN)] = simple_loadings(covariance, k)
    means = within[items] * shared_unit(levels) / levels.ratio[levels.components(BETWEEN), None]
    sds = np.where(levels.is_of_cluster[items, None], _SD_WITHOUT_GUESS, _SD_AROUND_GUESS)
    return (_BORROWED_SCALE * means).tolist(), (_BORROWED_SCALE * sds).tolist()


def buffet_levels(read: Mapping[str, Any], between: Any, max_factors: Any, allow: Any) -> Spec:
    """Return the model with a buffet at each level."""
    if between is not True and between is not np.True_:
        raise ValueError(
            f"ibp infers the number of factors between clusters, so between must be True, not "
            f"{between!r}. For a fixed number, use factor_analysis."
        )
    table, design = read["table"], divided(read["table"], read["design"], allow)
    check_clusters(table, design, 1)
    levels = Levels(**design.levels)
    covariances = rough_covariances(table, levels)
    found = [_rough_count(levels, level, own) for level, own in enumerate(covariances)]
    wanted = [2 * k + _SPARE_COLUMNS if max_factors is None else max_factors for k in found]
    counts, borrowed = [whole_number(k, "max_factors", 1) for k in wanted], None
    if found[WITHIN]:
        borrowed = _borrowed_moments(levels, covariances[WITHIN], found[WITHIN])
        counts[BETWEEN] += found[WITHIN]
    loadings = parts.Buffet(sum(counts), borrowed_moments=borrowed)
    noise, design = parts.Noise(parts.FLAT_NOISE_PRIOR), _placed(design, counts)
    return Spec(table, loadings, noise, response=read["response"], design=design)
