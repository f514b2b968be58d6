"""Starting the general sweep near the pilots of a model that a special sweep can sample."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from bayesfa.models.directions import leads_of, signs_of
from bayesfa.models.identification import made_valid
from bayesfa.models.layout.level_terms import BORROWING, PREFIXES
from bayesfa.models.parts import Design, Factors, Noise, Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.sampling.state import Point, as_draw
from bayesfa.sampling.structured.engine import decode
from bayesfa.sampling.structured.listing import Listing
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.records import ONE

# Where a variable starts, if the pilots say nothing of it and it is not at zero.
_STARTS = {
    "column_variance": 0.3,
    "concentration": 1.0,
    "loading_variance": 1.0,
    "raw_factor_variance": 1.0,
    "noise_variance": 0.5,
    "raw_nu": 5.0,
    "departure_share": 0.05,
    "departure_variance": 0.1,
    "small_variance": 0.01,
}
# A pilot's noise may be far smaller than what one of the groups has.
_LEAST_NOISE = 0.05
_SINGLE_LOADING = 0.9
_TRANSFORMING = {"raw_skew", "raw_skew_tail"}


def simplified(spec: Spec) -> Spec:
    """Return the nearest such model, of all groups together."""
    pattern, factors = spec.parts.pattern, Factors()
    if pattern and spec.k > 1 and spec.structure.factors_correlate:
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


def cells_of(simple: Spec, point: Point) -> Arrays:
    """Return the matrices of a model of one group, and any transformations of its items."""
    matrices = {name: a[0, 0] for name, a in simple.structure.matrices(as_draw(point)).items()}
    return matrices | {name: point[name] for name in _TRANSFORMING & point.keys()}


def _wanted_cells(spec: Spec, matrices: Arrays) -> Arrays:
    """Return the matrices that every group should start with."""
    loadings, corr = matrices["loadings"], matrices["links"]
    # Under fixed values or prior means, the other sign of a factor is a mode that no chain leaves.
    signs = signs_of(loadings, corr, leads_of(spec.parts.pattern))
    if spec.parts.loading_moments:
        agreement = np.sum(loadings * _prior_loadings(spec), axis=0)
        signs = np.where(agreement == 0, signs, np.sign(agreement))
    corr, paths = corr * np.outer(signs, signs), np.zeros(spec.structure.shapes["paths"][1:])
    for h, lower in enumerate(map(list, spec.factors.higher.values())):
        is_against = [max(lower[0], c) < spec.k and corr[lower[0], c] < 0 for c in lower]
        paths[lower, spec.k + h] = np.where(is_against, -0.5, 0.5)
    # A single indicator has its loading from its fixed noise, of which the pilots know nothing.
    if spec.parts.pattern:
        is_single = (loadings != 0) & (np.count_nonzero(loadings, axis=0) == 1)
        loadings = np.where(is_single, np.copysign(_SINGLE_LOADING, loadings), loadings)
    return {
        "loadings": loadings * signs,
        "noise": np.maximum(matrices["noise"], _LEAST_NOISE),
        "paths": paths,
        "thresholds": matrices["thresholds"],
    }


def _centre_means(spec: Spec, theta: np.ndarray) -> None:
    """Set, in place, the intercepts and means that come nearest to centring the items."""
    listing, structure = schedule_of(spec).listing, spec.structure
    at = listing.of("raw_mean") + listing.of("raw_factor_mean")
    stepped = np.tile(theta, (1 + len(at), 1))
    stepped[1 + np.arange(len(at)), at] += 1
    means = structure.item_effects(structure.matrices(decode(spec, stepped)))[:, :, 0]
    means = means.reshape(len(stepped), -1)
    theta[at] -= np.linalg.lstsq((means[1:] - means[0]).T, means[0], rcond=1e-6)[0]


def start_from(spec: Spec, simple: Arrays) -> Point:
    """Return a start near the `cells_of` a simpler model."""
    listing, wanted = schedule_of(spec).listing, _wanted_cells(spec, simple)
    theta, products, asked = np.zeros(listing.size), [], defaultdict(list)
    for (name, value), prefix in product(_STARTS.items(), (*PREFIXES, BORROWING)):
        theta[listing.of(prefix + name)] = value
    for name in _TRANSFORMING & simple.keys():
        theta[listing.of(name)] = simple[name]
    departures = set(listing.of("raw_departure"))
    # The listing of a two-level model has added up the components that `simple` holds apart.
    for term in (Listing(spec.structure) if spec.levels else listing).terms:
        if term.matrix not in wanted or term.a == ONE or term.a in departures:
            continue
        cell = wanted[term.matrix][term.row if term.column < 0 else (term.row, term.column)]
        if term.b == ONE:
            asked[term.a].append((cell, term.weight))
        else:
            products.append((term.a, term.b, cell / term.weight))
    for i, (cells, weights) in ((i, np.transpose(own)) for i, own in asked.items()):
        # Cells that disagree in sign must not cancel, as zero may lie between two modes.
        size = np.linalg.norm(cells) / np.linalg.norm(weights)
        theta[i] = np.copysign(size, cells @ weights)
    # A product's first parameter mostly stands alone too, in its factor's first loading.
    for a, b, both in products:
        theta[b] = both / theta[a] if theta[a] else both
    if spec.design.tied:
        valid = made_valid(spec.structure, decode(spec, theta[None]))
        for name in valid.keys() & listing.at.keys():
            theta[listing.at[name]] = valid[name][0]
    if spec.design.from_zero or spec.design.waves:
        _centre_means(spec, theta)
    return {name: value[0] for name, value in decode(spec, theta[None]).items()}
