"""Between the free variables of the PyMC model and what the kernels take."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from bayesfa.models import own_priors
from bayesfa.models.parts.part import Arrays
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import chunks
from bayesfa.sampling.candidates import likely_pairs
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State

# Values of the free variables by name.
Point = dict[str, np.ndarray]


def _shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    p, k = spec.table.n_items, spec.k
    return {
        "mean": (len(spec.rows.design), p),
        "loadings": (p, k),
        "noise": (p,),
        "base": (k, k),
        "column_variance": (k,),
        "concentration": (1,),
        "excess_nu": (1,),
        "thresholds": (len(spec.owners),),
    }


def _views(spec: Spec, values: np.ndarray) -> Arrays:
    """Name the pieces of a `State`'s values, or of a record of them."""
    shapes = _shapes(spec)
    pieces = np.split(values, np.cumsum([math.prod(s) for s in shapes.values()])[:-1], axis=-1)
    lead = values.shape[:-1]
    return {n: a.reshape(*lead, *s) for (n, s), a in zip(shapes.items(), pieces, strict=True)}


@lru_cache(maxsize=2)
def prior_of(spec: Spec) -> Prior:
    """Return the priors as the kernels take them. Those that a model lacks have no effect."""
    options, (p, k) = spec.options, (spec.table.n_items, spec.k)
    mean = np.zeros((2, len(spec.rows.design), p))
    mean[0, 0, spec.has_mean] = options["mean_centre"]
    mean[1, 0, spec.has_mean] = np.square(options["mean_sd"])
    mean[1, 1:] = options.get("effect_sd", 1.0) ** 2
    centre, sd = map(np.asarray, options.get("loading_moments") or (0.0, 1.0))
    learned = "column_variance" in spec.variables and options["pattern"] is not None
    (power, rate, floor), family = map(float, options["noise_prior"]), options["noise_family"]
    table = own_priors.tabulate(json.dumps(family)) if family else np.empty((0, 0))

    def pair(name: str) -> tuple[float, float]:
        first, second = options.get(name, (1.0, 1.0))
        return float(first), float(second)

    return Prior(
        noise=NoisePrior(power, rate, floor, table),
        shared_noise=not spec.variables["noise_variance"].dims,
        mean_centre=mean[0],
        mean_variance=mean[1],
        main=spec.loadings.main(p) if learned else np.zeros((p, k), bool),  # type: ignore[union-attr]
        pull=np.zeros((p, k)) + centre / sd**2,
        pairs=likely_pairs(spec.rows) if "mask" in spec.variables else np.empty((0, 2), np.int64),
        correlated=options["correlated"],
        lkj_eta=float(options.get("lkj_eta", np.nan)),
        loading_prior=pair("loading_prior"),
        column_prior=pair("column_prior"),
        concentration=pair("concentration"),
        nu_prior=pair("nu_prior"),
        threshold_sd=float(options.get("threshold_sd", np.nan)),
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
    (p, k), options, prior = (spec.table.n_items, spec.k), spec.options, prior_of(spec)
    values = np.zeros(sum(map(math.prod, _shapes(spec).values())))
    mask = spec.loadings.free(p) & np.asarray(point.get("mask", True), bool)
    extras = {"mask": np.ascontiguousarray(mask), "precision": np.zeros((k, k))}
    state = State(values, **_views(spec, values), **extras, ridge=np.zeros((p, k)))
    lower = point.get("corr_cholesky", np.eye(k))
    state.mean[0, spec.has_mean] = point.get("raw_mean", 0.0)
    state.mean[1:] = point.get("raw_effects", 0.0)
    state.loadings[:] = spec.loadings.matrix(spec, {n: np.array(a)[None] for n, a in point.items()})
    state.noise[:] = supported(point["noise_variance"], prior.noise.table)
    state.base[:] = np.linalg.inv(lower @ lower.T)
    state.column_variance[:] = point.get("column_variance", 1.0)
    state.concentration[:] = point.get("concentration", 0.0)
    state.excess_nu[:] = point.get("raw_nu", np.inf)
    state.thresholds[:] = point.get("raw_thresholds", 0.0)
    if "mask" in point:
        prior = prior._replace(main=state.mask)
    if options.get("loading_moments"):
        state.ridge[:] = np.asarray(options["loading_moments"][1]) ** -2.0
    elif "column_variance" in point:
        state.ridge[:] = 1 / state.column_variance
        state.ridge[state.mask & ~prior.main] = (options["cross_loadings"] or 1.0) ** -2
    elif k:
        # Omega is integrated out of the model, so draw its inverse given the loadings.
        extra, variance = prior.loading_prior
        scale = variance / k * np.eye(k) + state.loadings.T @ state.loadings
        bartlett = np.tril(rng.standard_normal((k, k)), -1)
        bartlett += np.diag(np.sqrt(rng.chisquare(k + extra + p - np.arange(k))))
        factor = np.linalg.solve(np.linalg.cholesky(scale).T, bartlett)
        state.precision[:] = factor @ factor.T
    return state, prior


def decode(spec: Spec, record: np.ndarray) -> Arrays:
    """Return the free variables of each recorded state, in the form that `constrain` finishes."""
    views = _views(spec, record)
    loadings, by_item = views["loadings"], bool(spec.variables["noise_variance"].dims)
    readers = {
        "raw_loadings": lambda: loadings,
        "free_loadings": lambda: loadings[:, spec.loadings.free(spec.table.n_items)],
        "mask": lambda: loadings != 0,
        "column_variance": lambda: views["column_variance"],
        "concentration": lambda: views["concentration"][:, 0],
        "corr_cholesky": lambda: np.linalg.cholesky(np.linalg.inv(views["base"])),
        "noise_variance": lambda: views["noise"] if by_item else views["noise"][:, 0],
        "raw_mean": lambda: views["mean"][:, 0, spec.has_mean],
        "raw_effects": lambda: views["mean"][:, 1:],
        "raw_thresholds": lambda: views["thresholds"],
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
        name: np.empty((*size, *spec.shape(name)), variable.dtype)
        for name, variable in spec.variables.items()
    }


def constrain(spec: Spec, draws: Arrays, rng: Generator) -> None:
    """Put recorded loadings into the PyMC model's coordinates, in place."""
    for name, values in spec.response.exact_draws(
        spec, len(next(iter(draws.values()))), rng
    ).items():
        draws[name][:] = values
    if "departure_on" in draws:
        # The size of a departure that is off follows its prior.
        structure = spec.structure
        sd = (
            structure.normal_variances(structure.vector(draws))[:, structure.at["raw_departure"]]
            ** 0.5
        )
        off = draws["departure_on"][:, structure.gates()] == 0
        draws["raw_departure"] += off * sd * rng.standard_normal(off.shape)
    # The user's means, and whatever else is measured along the factors, rule out turning them.
    held = spec.options.get("loading_moments") or spec.design.structured
    if "raw_loadings" not in draws or held:
        return
    (n, p, k), anchors = draws["raw_loadings"].shape, spec.options["anchors"]
    for part in chunks(n, p * k):
        loadings = draws["raw_loadings"][part]
        if "mask" in draws:
            # A weight that the mask hides follows its prior.
            sd = np.sqrt(draws["column_variance"][part, None, :])
            loadings += (1 - draws["mask"][part]) * sd * rng.standard_normal(loadings.shape)
            continue
        # Without anchors, the rotation is uniform, as that of a normal matrix is.
        block = loadings[:, anchors] if anchors else rng.standard_normal((len(loadings), k, k))
        rotation, upper = np.linalg.qr(block.mT)
        loadings[:] = loadings @ (rotation * np.sign(np.diagonal(upper, 0, 1, 2))[:, None, :])
        if anchors:
            loadings[:, anchors] = np.tril(loadings[:, anchors])
