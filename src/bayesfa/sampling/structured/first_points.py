"""Starting the general sweep near the pilots of a model that a special sweep can sample."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesfa.models.directions import leads_of, signs_of
from bayesfa.models.parts import Design, Factors, Noise, Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.sampling.state import Point, as_draw
from bayesfa.sampling.structured.engine import decode
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.records import ONE

# Where a variable starts, if the pilots say nothing of it and it is not at zero.
_STARTS = {
    "column_variance": 0.3,
    "loading_variance": 1.0,
    "raw_factor_variance": 1.0,
    "raw_nu": 5.0,
    "departure_share": 0.05,
    "departure_variance": 0.1,
}
# A pilot's noise may be far smaller than what one of the groups has.
_LEAST_NOISE = 0.05


def simplified(spec: Spec) -> Spec:
    """Return the nearest such model, of all groups together."""
    pattern, factors = spec.parts.pattern, Factors()
    if pattern and (spec.factors.links or spec.factors.fixed_links or spec.factors.higher):
        factors = Factors(links=list(combinations(range(spec.k), 2)), cholesky=True)
    return replace(
        spec,
        table=replace(spec.table, group=None, group_moments=None, regressors=None),
        loadings=Pattern(spec.k, pattern.pattern, pattern.cross_loadings)
        if pattern
        else spec.loadings,
        factors=factors,
        noise=Noise(),
        design=Design(),
        priors={},
    )


def _prior_loadings(spec: Spec) -> np.ndarray:
    """Return the first group's loadings at the means of a user's prior."""
    means = {
        name: np.broadcast_to(getattr(variable.prior, "mean", 0.0), variable.shape)[None]
        for name, variable in spec.variables.items()
    }
    return spec.structure.matrix("loadings", means)[0, 0]


def _wanted_cells(spec: Spec, simple: Spec, point: Point) -> Arrays:
    """Return the matrices that every group should start with."""
    matrices = {name: a[0, 0] for name, a in simple.structure.matrices(as_draw(point)).items()}
    loadings, corr = matrices["loadings"], matrices["links"]
    # Under fixed values or prior means, the other sign of a factor is a mode that no chain leaves.
    signs = signs_of(loadings, corr, leads_of(spec.parts.pattern))
    if spec.parts.loading_moments:
        agreement = np.sum(loadings * _prior_loadings(spec), axis=0)
        signs = np.where(agreement == 0, signs, np.sign(agreement))
    corr, paths = corr * np.outer(signs, signs), np.zeros(spec.structure.shapes["paths"][1:])
    for h, lower in enumerate(map(list, spec.factors.higher.values())):
        paths[lower, spec.k + h] = np.where(corr[lower[0], lower] < 0, -0.5, 0.5)
    return {
        "loadings": loadings * signs,
        "noise": np.maximum(matrices["noise"], _LEAST_NOISE),
        "paths": paths,
        "thresholds": matrices["thresholds"],
    }


def start_from(spec: Spec, simple: Spec, point: Point) -> Point:
    """Return a start near a point of the simplified model."""
    listing, wanted = schedule_of(spec).listing, _wanted_cells(spec, simple, point)
    theta, products = np.zeros(listing.size), []
    for name, value in _STARTS.items():
        theta[listing.of(name)] = value
    for name in {"raw_skew", "raw_skew_tail"} & set(point):
        theta[listing.of(name)] = point[name]
    for term in listing.terms:
        if term.matrix not in wanted or term.a == ONE or term.a in listing.gated:
            continue
        cell = wanted[term.matrix][term.row if term.column < 0 else (term.row, term.column)]
        if term.b == ONE:
            theta[term.a] = cell / term.weight
        else:
            products.append((term.a, term.b, cell / term.weight))
    # A product's first parameter mostly stands alone too, in its factor's first loading.
    for a, b, product in products:
        theta[b] = product / theta[a] if theta[a] else product
    return {name: value[0] for name, value in decode(spec, theta[None]).items()}
