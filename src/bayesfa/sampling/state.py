"""Between the free variables of the PyMC model and what the kernels take."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesfa.models import own_priors, priors
from bayesfa.models.parts import Exploratory, Polychoric
from bayesfa.models.prior_density import normal_variances
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure
from bayesfa.models.tall_ratings import draw_thresholds
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.wishart import wishart_root
from bayesfa.sampling.candidates import likely_pairs
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State

# Values of the free variables by name.
Point = dict[str, np.ndarray]


def as_draw(point: Mapping[str, np.ndarray]) -> Arrays:
    """Return a point as a stack of one draw."""
    return {name: np.asarray(value)[None] for name, value in point.items()}


def _shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    p, k = spec.table.n_items, spec.k
    return {
        "mean": (len(spec.rows.design), p),
        "loadings": (p, k),
        "noise": (p,),
        "base": (k, k),
        "column_variance": (spec.structure.view_of.max() + 1, k),
        "loading_variance": (p,),
        "concentration": (1,),
        "excess_nu": (1,),
        "thresholds": (len(spec.table.threshold_items),),
    }


def _transformations(spec: Spec, values: np.ndarray) -> np.ndarray:
    """Return the skews and their tails, which follow the `_shapes`. No sweep reads them."""
    return values[..., values.shape[-1] - 2 * len(spec.table.skewed) :]


def _views(spec: Spec, values: np.ndarray) -> Arrays:
    """Name the pieces of a `State`'s values, or of a record of them."""
    shapes = _shapes(spec)
    pieces = np.split(values, np.cumsum([math.prod(s) for s in shapes.values()]), axis=-1)[:-1]
    lead = values.shape[:-1]
    return {n: a.reshape(*lead, *s) for (n, s), a in zip(shapes.items(), pieces, strict=True)}


def _normal_cells(structure: Structure, matrix: str, names: tuple[str, ...]) -> np.ndarray:
    """Return the prior means and SDs of the first group's cells, and whether an SD is learned.

    They are 0 for a cell that none of these variables fills under a normal prior.
    """
    cells = np.zeros((3, *structure.shapes[matrix]))
    for name in set(names) & set(structure.variables):
        variable, (entries, *index) = structure.variables[name], structure.filled_by(matrix, name)
        if isinstance(prior := variable.prior, priors.Normal):
            is_learned = prior.variances is not None and prior.variances.at >= 0
            for into, values in zip(cells, (prior.mean, prior.sd, is_learned), strict=True):
                into[*index] = np.broadcast_to(values, variable.shape).ravel()[entries]
    return cells[:, 0]


def noise_prior_of(structure: Structure) -> NoisePrior:
    """Return the prior of the noise variances, with a user's family as a table."""
    prior = structure.prior_of("noise_variance", priors.NoiseVariance)
    assert prior is not None, "No sweep takes a prior that was supplied."
    table = own_priors.tabulate(json.dumps(prior.family)) if prior.family else np.empty((0, 0))
    return NoisePrior(float(prior.power), float(prior.rate), float(prior.floor), table)


def _two_numbers(prior: Any) -> tuple[float, float]:
    """Return the first fields of a prior, or ones if the model has none."""
    return (1.0, 1.0) if prior is None else (float(prior[0]), float(prior[1]))


@lru_cache(maxsize=2)
def prior_of(spec: Spec) -> Prior:
    """Return the priors as the kernels take them. Those that a model lacks have no effect."""
    structure, p, is_buffet = spec.structure, spec.table.n_items, "mask" in spec.variables
    mean_centre, mean_sd, _ = _normal_cells(structure, "effects", ("raw_mean", "raw_effects"))[
        ..., :p
    ]
    centre, sd, is_learned = _normal_cells(structure, "loadings", ("raw_loadings", "free_loadings"))
    precision = np.divide(1, sd**2, out=np.ones_like(sd), where=sd > 0)
    cuts = structure.prior_of("raw_thresholds", priors.SortedNormal)
    return Prior(
        noise=noise_prior_of(structure),
        shared_noise=spec.noise.equal_noise,
        mean_centre=np.ascontiguousarray(mean_centre),
        mean_variance=mean_sd**2,
        main=is_learned.astype(bool),
        pull=centre * precision,
        pairs=likely_pairs(spec.rows) if is_buffet else np.empty((0, 2), np.int64),
        correlated=spec.factors.cholesky,
        lkj_eta=float(spec.factors.lkj_eta),
        loading_prior=_two_numbers(structure.prior_of("raw_loadings", priors.LearnedRows)),
        heavy_tails="loading_variance" in spec.variables,
        tail_prior=_two_numbers(structure.prior_of("loading_variance", priors.InverseGamma)),
        column_prior=_two_numbers(structure.prior_of("column_variance", priors.InverseGamma)),
        concentration=_two_numbers(structure.prior_of("concentration", priors.Gamma)),
        nu_prior=_two_numbers(structure.prior_of("raw_nu", priors.Gamma)),
        threshold_sd=float(cuts.sd) if cuts else np.nan,
    )


def supported(noise: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Move starting values into the support of a tabulated prior."""
    if not len(table):
        return noise
    low, high = table[:, 0], table[:, 1]
    inside = np.where(high < np.inf, (low + high) / 2, 2 * low)
    return np.where((low < noise) & (noise < high), noise, inside)


def encode(spec: Spec, point: Mapping[str, np.ndarray], rng: Generator) -> tuple[State, Prior]:
    """Return the state at these values of the free variables, and the priors.

    Exploratory loadings are kept unconstrained. Every move treats all rotations alike, so that
    rotating a draw onto the anchors afterwards gives the constrained model's posterior.
    """
    (p, k), structure, prior = (spec.table.n_items, spec.k), spec.structure, prior_of(spec)
    values = np.zeros(sum(map(math.prod, _shapes(spec).values())) + 2 * len(spec.table.skewed))
    mask = structure.occupied("loadings")[0] & np.asarray(point.get("mask", True), bool)
    extras = {"mask": np.ascontiguousarray(mask), "view_of": structure.view_of}
    extras["precision"] = np.zeros((structure.view_of.max() + 1, k, k))
    state = State(values, **_views(spec, values), **extras, ridge=np.zeros((p, k)))
    lower, draw = point.get("corr_cholesky", np.eye(k)), as_draw(point)
    state.mean[:] = structure.matrix("effects", draw)[0, 0, :, :p]
    state.loadings[:] = structure.matrix("loadings", draw)[0, 0]
    state.noise[:] = supported(point["noise_variance"], prior.noise.table)
    state.base[:] = np.linalg.inv(lower @ lower.T)
    state.column_variance[:] = point.get("column_variance", 1.0)
    state.loading_variance[:] = point.get("loading_variance", 1.0)
    state.concentration[:] = point.get("concentration", 0.0)
    state.excess_nu[:] = point.get("raw_nu", np.inf)
    state.thresholds[:] = point.get("raw_thresholds", 0.0)
    if spec.table.skewed:
        _transformations(spec, values)[:] = np.append(point["raw_skew"], point["raw_skew_tail"])
    if "mask" in point:
        prior = prior._replace(main=state.mask)
    if spec.parts.loading_moments or "column_variance" in point:
        _, sd, is_learned = _normal_cells(structure, "loadings", ("raw_loadings", "free_loadings"))
        is_fixed = (sd > 0) & (is_learned == 0)
        state.ridge[:] = 1 / state.column_variance[state.view_of]
        state.ridge[is_fixed] = sd[is_fixed] ** -2.0
    elif k:
        draw_precisions(state, prior, rng)
    return state, prior


def draw_precisions(state: State, prior: Prior, rng: Generator) -> None:
    """Draw each view's inverse of Omega given the loadings, since the model integrates it out."""
    k, (extra, variance) = len(state.base), prior.loading_prior
    for view, precision in enumerate(state.precision):
        rows = (state.loadings / np.sqrt(state.loading_variance)[:, None])[state.view_of == view]
        bartlett = wishart_root(k + extra + len(rows), (k, k), rng)
        root = np.linalg.cholesky(variance / k * np.eye(k) + rows.T @ rows)
        factor = np.linalg.solve(root.T, bartlett)
        precision[:] = factor @ factor.T


def decode(spec: Spec, record: np.ndarray) -> Arrays:
    """Return the free variables of each recorded state, in the form that `constrain` finishes."""
    views = _views(spec, record)
    loadings, by_item = views["loadings"], bool(spec.variables["noise_variance"].dims)
    readers = {
        "raw_loadings": lambda: loadings,
        "free_loadings": lambda: loadings[:, spec.structure.occupied("loadings")[0]],
        "mask": lambda: loadings != 0,
        "column_variance": lambda: views["column_variance"].reshape(
            len(record), *spec.variables["column_variance"].shape
        ),
        "loading_variance": lambda: views["loading_variance"],
        "concentration": lambda: views["concentration"][:, 0],
        "corr_cholesky": lambda: np.linalg.cholesky(np.linalg.inv(views["base"])),
        "noise_variance": lambda: views["noise"] if by_item else views["noise"][:, 0],
        "raw_mean": lambda: views["mean"][:, 0, spec.table.has_mean],
        "raw_effects": lambda: views["mean"][:, 1:],
        "raw_thresholds": lambda: views["thresholds"],
        "raw_skew": lambda: np.split(_transformations(spec, record), 2, axis=1)[0],
        "raw_skew_tail": lambda: np.split(_transformations(spec, record), 2, axis=1)[1],
        "raw_nu": lambda: views["excess_nu"][:, 0],
    }
    return {name: readers[name]() for name in spec.variables}


def recorded(spec: Spec, state: State, record: np.ndarray) -> State:
    """Return the states of a record as one, whose values have a first axis of draws."""
    return state._replace(values=record, **_views(spec, record))


def whitened(state: State) -> np.ndarray:
    """Return the loadings as they would be on uncorrelated factors."""
    return state.loadings @ np.linalg.cholesky(np.linalg.inv(state.base))


def allocate(spec: Spec, *size: int) -> Arrays:
    """Return an array of this leading size for each free variable."""
    return {
        name: np.empty((*size, *variable.shape), variable.dtype)
        for name, variable in spec.variables.items()
    }


def constrain(spec: Spec, draws: Arrays, rng: Generator) -> None:
    """Put recorded loadings into the PyMC model's coordinates, in place."""
    n, structure = len(draws["noise_variance"]), spec.structure
    if isinstance(spec.response, Polychoric):
        draws["raw_thresholds"][:] = draw_thresholds(spec.table, n, rng)
    gated = {name: own.gates.variable for name, own in spec.variables.items() if own.gates}
    for name in gated:
        # The size of a departure that is off follows its prior, and so does a hidden weight.
        for part in chunks(n, spec.variables[name].size):
            some = {other: values[part] for other, values in draws.items()}
            sd, off = (
                normal_variances(structure, name, some) ** 0.5,
                structure.values(name, some) == 0,
            )
            some[name] += (off * sd * rng.standard_normal(off.shape)).reshape(some[name].shape)
    # The user's means, and whatever else is measured along the factors, rule out turning them.
    is_held = spec.parts.loading_moments or spec.design.moves_factors or spec.levels
    if "raw_loadings" not in draws or "raw_loadings" in gated or is_held:
        return
    anchors = spec.loadings.anchors if isinstance(spec.loadings, Exploratory) else None
    _, p, k = draws["raw_loadings"].shape
    for part in chunks(n, p * k):
        loadings = draws["raw_loadings"][part]
        # Without anchors, the rotation is uniform, as that of a normal matrix is.
        block = loadings[:, anchors] if anchors else rng.standard_normal((len(loadings), k, k))
        rotation, upper = np.linalg.qr(block.mT)
        loadings[:] = loadings @ (rotation * np.sign(np.diagonal(upper, 0, 1, 2))[:, None, :])
        if anchors:
            loadings[:, anchors] = np.tril(loadings[:, anchors])
