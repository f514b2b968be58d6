"""The state of one chain, and its relation to the free variables of the PyMC model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bayesfa.models import priors
from bayesfa.models.derived import chunks, raw_loadings
from bayesfa.models.spec import Spec


@dataclass(eq=False)
class State:
    """The arrays that the kernels update; `bayesfa.sampling.kernels` explains their names.

    Exploratory loadings are kept unconstrained. Every move treats all rotations alike, so that
    rotating a draw onto the anchors afterwards gives the constrained model's posterior.
    """

    loadings: np.ndarray
    noise: np.ndarray
    mean: np.ndarray
    mean_variance: np.ndarray
    base: np.ndarray
    mask: np.ndarray
    main: np.ndarray
    precision: np.ndarray
    ridge: np.ndarray
    column_variance: np.ndarray
    concentration: float
    nu: float
    thresholds: np.ndarray

    @classmethod
    def at(cls, spec: Spec, point: Mapping[str, np.ndarray], rng: Generator) -> "State":
        """Return the state at these values of the free variables."""
        p, k = spec.table.n_items, spec.options.n_factors
        loadings = raw_loadings(
            spec, {name: np.array(value)[None] for name, value in point.items()}
        )
        mean = np.zeros(p)
        mean[spec.has_mean] = point.get("raw_mean", 0.0)
        lower = point.get("corr_cholesky", np.eye(k))
        mask = np.array(point.get("mask", np.ones((p, k))), dtype=bool, order="C")
        state = cls(
            loadings=np.array(loadings[0], dtype=float, order="C"),
            noise=np.ones(p) * point["noise_variance"],
            mean=mean,
            mean_variance=priors.MEAN_SD**2 * spec.has_mean,
            base=np.ascontiguousarray(np.linalg.inv(lower @ lower.T)),
            mask=mask,
            main=mask,
            precision=np.zeros((k, k)),
            ridge=np.zeros((p, k)),
            column_variance=np.array(point.get("column_variance", np.ones(k)), dtype=float),
            concentration=float(point.get("concentration", 0.0)),
            nu=2.0 + float(point.get("raw_nu", np.inf)),
            thresholds=np.array(point.get("raw_thresholds", ()), dtype=float),
        )
        if spec.model in ("factor_analysis", "ppca"):
            # Omega is integrated out of the model, so draw its inverse given the loadings.
            scale = (
                priors.LOADING_VARIANCE / max(k, 1) * np.eye(k) + state.loadings.T @ state.loadings
            )
            normal = rng.standard_normal((k, k + priors.EXTRA_DOF + p))
            factor = np.linalg.solve(np.linalg.cholesky(scale).T, normal)
            state.precision[:] = factor @ factor.T
        else:
            state.ridge[:] = 1 / state.column_variance
        if spec.model == "confirmatory":
            state.mask, state.main = spec.free, spec.main
            if spec.options.cross_loadings:
                state.ridge[~state.main] = spec.options.cross_loadings**-2
        return state

    def value(self, name: str, dims: tuple[str, ...]) -> np.ndarray | float:
        """Return a free variable, in the form that `constrain` finishes."""
        match name:
            case "raw_loadings":
                return self.loadings
            case "free_loadings":
                return self.loadings[self.mask]
            case "noise_variance":
                return self.noise if dims else self.noise[0]
            case "raw_mean":
                return self.mean[self.mean_variance > 0]
            case "corr_cholesky":
                return np.linalg.cholesky(np.linalg.inv(self.base))
            case "raw_thresholds":
                return self.thresholds
            case "raw_nu":
                return self.nu - 2.0
        return getattr(self, name)

    def whitened(self) -> np.ndarray:
        """Return the loadings as they would be on uncorrelated factors."""
        return self.loadings @ np.linalg.cholesky(np.linalg.inv(self.base))


def allocate(spec: Spec, *size: int) -> dict[str, np.ndarray]:
    """Return an array of this leading size for each free variable."""
    coords = spec.coords
    return {
        name: np.empty(
            (*size, *(len(coords[d]) for d in dims)), "int8" if name == "mask" else float
        )
        for name, dims in spec.dims.items()
    }


def constrain(spec: Spec, draws: dict[str, np.ndarray], rng: Generator) -> None:
    """Put recorded loadings into the PyMC model's coordinates, in place."""
    if "raw_loadings" not in draws:
        return
    n, p, k = draws["raw_loadings"].shape
    anchors = spec.options.anchors
    for part in chunks(n, p * k):
        loadings = draws["raw_loadings"][part]
        if spec.model == "ibp":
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
