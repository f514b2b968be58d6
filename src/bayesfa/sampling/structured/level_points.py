"""Plain models of a rough covariance at each level, from whose pilots two levels start."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from bayesfa.core.levels import BETWEEN, LEVELS, WITHIN, Levels
from bayesfa.core.table import Moments, Table
from bayesfa.models.layout.level_terms import own_factors, shared_unit
from bayesfa.models.parts import Factors, Loadings, Noise, Pattern
from bayesfa.models.rough_levels import first_responses, rough_covariances
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays


def _loadings(spec: Spec, levels: Levels, level: int) -> Loadings:
    factors = own_factors(levels, spec.loadings, level)
    components = levels.components(level).tolist()
    if not (pattern := spec.parts.pattern):
        return replace(spec.loadings, n_factors=len(factors))
    named = list(pattern.pattern.items())
    own = {named[c][0]: [components.index(j) for j in named[c][1]] for c in factors}
    return Pattern(len(factors), own)


def plain_levels(spec: Spec) -> list[Spec]:
    """Return a model for each level that a special sweep can sample."""
    levels = spec.levels
    assert levels is not None
    each = []
    for level, covariance in enumerate(rough_covariances(spec.table, levels)):
        p, loadings, factors = len(covariance), _loadings(spec, levels, level), Factors()
        if spec.parts.pattern and loadings.n_factors > 1 and spec.structure.factors_correlate:
            links = list(combinations(range(loadings.n_factors), 2))
            factors = Factors(links=links, cholesky=True)
        table = Table(np.arange(p), moments=Moments(levels.n_counted[level], covariance))
        noise = Noise(spec.noise.noise_prior)
        each.append(Spec(table, loadings, noise, factors, scaling=(np.zeros(p), np.ones(p))))
    return each


def _thresholds(spec: Spec, levels: Levels) -> np.ndarray:
    values, sd, each = spec.observed, first_responses(spec.table, levels).std(axis=0), [np.empty(0)]
    for j, labels in sorted(spec.table.categories.items()):
        codes = values[~np.isnan(values[:, j]), j].astype(int)
        # Half a count more, since leaving rows out can empty a category.
        counts = np.cumsum(np.bincount(codes, minlength=len(labels)) + 0.5)
        each.append(sd[j] * ndtri(counts[:-1] / counts[-1]))
    return np.concatenate(each)


def joined_cells(spec: Spec, each: tuple[Arrays, ...]) -> Arrays:
    """Return the matrices of all components, from those of the `plain_levels`."""
    levels = spec.levels
    assert levels is not None
    size = len(levels.item_of)
    loadings, noise, links = np.zeros((size, spec.k)), np.empty(size), np.eye(spec.k)
    for level in range(len(LEVELS)):
        components, factors = levels.components(level), own_factors(levels, spec.loadings, level)
        loadings[np.ix_(components, factors)] = each[level]["loadings"]
        noise[components], links[np.ix_(factors, factors)] = (
            each[level]["noise"],
            each[level]["links"],
        )
    if levels.shares_loadings:
        components, factors = levels.components(BETWEEN), levels.factors(BETWEEN)
        shared = loadings[np.ix_(levels.items(BETWEEN), levels.factors(WITHIN))]
        weights = shared_unit(levels) / levels.ratio[components, None]
        loadings[np.ix_(components, factors)] = shared * weights
    return {
        "loadings": loadings,
        "noise": noise,
        "links": links,
        "thresholds": _thresholds(spec, levels),
    }
