"""The default priors as PyMC distributions that can be drawn from. See ``docs/models.md``."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCorrTransform
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from scipy import special

from bayesfa.models.float64 import double_precision
from bayesfa.models.priors import LearnedRows, SortedNormal

# Tries of the rejection sampler for the noise. Each fails with a probability of a few percent.
_TRIES = 8


def noise_variance(
    name: str, prior: tuple[float, float, float], shape: tuple[int, ...], dims: Any
) -> TensorVariable:
    """Add a variance with density proportional to psi^(power - 1) exp(-rate psi - floor / psi)."""
    power, rate, floor = prior
    log_constant = np.log(2 * special.kv(power, 2 * np.sqrt(rate * floor)))
    log_constant += power / 2 * np.log(floor / rate)

    def draw(rate: TensorVariable, size: TensorVariable) -> TensorVariable:
        candidates = pm.Gamma.dist(power, rate[..., None], size=(*shape, _TRIES))
        passed = pm.Exponential.dist(1.0, size=(*shape, _TRIES)) > floor / candidates
        first = passed * pt.eq(passed.astype("int64").cumsum(axis=-1), 1)
        return (candidates * first).sum(axis=-1)

    def logp(value: TensorVariable, rate: TensorVariable) -> TensorVariable:
        total = (power - 1) * pt.log(value) - rate * value - floor / value - log_constant
        return pt.switch(value > 0, total, -np.inf)

    return pm.CustomDist(
        name,
        rate,
        dist=draw,
        logp=logp,
        support_point=lambda *_: pt.full(shape, 1 / rate, dtype="float64"),
        default_transform=pm.distributions.transforms.log,
        shape=shape or None,
        dims=dims,
    )


class Triangular(Transform):
    """Packs the free entries of loadings that are lower triangular on the anchors."""

    name = "triangular"
    ndim_supp = 2

    def __init__(self, n_items: int, anchors: list[int]) -> None:
        free = np.ones((n_items, len(anchors)), dtype=bool)
        free[anchors] = np.tri(len(anchors), dtype=bool)
        self.shape = free.shape
        self.items, self.columns = np.nonzero(free)
        self.diagonal = np.flatnonzero(np.asarray(anchors)[self.columns] == self.items)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the free entries, with the log of the diagonal ones."""
        packed = value[..., self.items, self.columns]
        return packed[..., self.diagonal].set(pt.log(packed[..., self.diagonal]))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the matrix."""
        packed = value[..., self.diagonal].set(pt.exp(value[..., self.diagonal]))
        matrix = pt.zeros((*value.shape[:-1], *self.shape), dtype=value.dtype)
        return matrix[..., self.items, self.columns].set(packed)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian of `backward`."""
        return value[..., self.diagonal].sum(axis=-1)


def learned_loadings(
    name: str,
    prior: LearnedRows,
    multiples: TensorVariable | float,
    shape: tuple[int, ...],
    dims: Any,
) -> TensorVariable:
    """Add loadings whose rows are N(0, w Omega), with an inverse-Wishart Omega integrated out.

    `multiples` are the rows' w, and each view has its own Omega.

    With anchors, the same matrix is rotated to be lower triangular on those items, which
    multiplies the density by the volume of O(k) and by d_i^(k - i) (Leung and Drton 2016).
    """
    (p, k), anchors = shape, prior.anchors
    dof, variance = k + prior.extra, prior.variance / k
    members = [np.flatnonzero(prior.views == view) for view in np.unique(prior.views)]
    log_constant = -p * k / 2 * np.log(np.pi * variance) + sum(
        special.multigammaln((dof + len(at)) / 2, k) - special.multigammaln(dof / 2, k)
        for at in members
    )
    if anchors is not None:
        log_constant += k * np.log(2) + k * k / 2 * np.log(np.pi) - special.multigammaln(k / 2, k)

    def draw(sd: TensorVariable, size: TensorVariable) -> TensorVariable:
        loadings = pm.Normal.dist(0, sd)
        for at in members:
            # Bartlett's factor of Omega^-1.
            roots = pt.sqrt(pm.ChiSquared.dist(dof - np.arange(k)))
            lower = pm.Normal.dist(size=(k, k)) * np.tri(k, k, -1) + np.eye(k) * roots
            rows = pt.linalg.solve_triangular(lower.T / variance**0.5, loadings[at].T, lower=False)
            loadings = loadings[at].set(rows.T)
        if anchors is None:
            return loadings
        rotation, upper = pt.linalg.qr(loadings[anchors].T)
        signs = pt.sign(pt.diagonal(upper))
        return (loadings @ rotation * signs)[anchors].set(upper.T * signs)

    def logp(value: TensorVariable, sd: TensorVariable) -> TensorVariable:
        scaled, total = value / sd, log_constant - pt.log(sd).sum()
        for at in members:
            rows = scaled[at] if len(members) > 1 else scaled
            lower = pt.linalg.cholesky(np.eye(k) + rows.T @ rows / variance)
            total -= (dof + len(at)) * pt.log(pt.diagonal(lower)).sum()
        if anchors is None:
            return total
        diagonal = value[anchors, np.arange(k)]
        return total + (np.arange(k)[::-1] * pt.log(diagonal)).sum()

    start = np.zeros((p, k))
    start[np.arange(k) if anchors is None else anchors, np.arange(k)] = 0.5
    return pm.CustomDist(
        name,
        pt.sqrt(multiples)[..., None] * np.ones((p, k)),
        dist=draw,
        logp=logp,
        support_point=lambda *_: pt.constant(start),
        signature="(p,k)->(p,k)",
        default_transform=None if anchors is None else Triangular(p, anchors),
        dims=dims,
    )


def buffet(
    name: str, concentration: TensorVariable, shape: tuple[int, ...], dims: Any
) -> TensorVariable:
    """Add a mask whose columns are Bernoulli, with Beta(alpha / K, 1) probabilities summed out."""
    p, k = shape

    def draw(strength: TensorVariable, size: TensorVariable) -> TensorVariable:
        probability = pm.Uniform.dist(size=k) ** (1 / strength[0])
        return (pm.Uniform.dist(size=(p, k)) < probability).astype("int8")

    def logp(value: TensorVariable, strength: TensorVariable) -> TensorVariable:
        a, sizes = strength[0], value.sum(axis=0)
        ways = pt.gammaln(sizes + a) + pt.gammaln(p - sizes + 1.0) - pt.gammaln(p + 1 + a)
        binary = pt.all((value >= 0) & (value <= 1))
        return pt.switch(binary, (pt.log(a) + ways).sum(), -np.inf)

    return pm.CustomDist(
        name,
        pt.full((p, k), concentration / k),
        dist=draw,
        logp=logp,
        support_point=lambda *_: pt.zeros((p, k), dtype="int8"),
        signature="(p,k)->(p,k)",
        dims=dims,
    )


class _CorrelationFactor(CholeskyCorrTransform):
    """PyMC's transform, renamed: its underscore breaks `compute_log_likelihood`."""

    name = "cholesky"

    @double_precision()
    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the Cholesky factor."""
        return super().backward(value, *inputs)


def corr_cholesky(name: str, k: int, eta: float) -> TensorVariable:
    """Add the Cholesky factor of a correlation matrix, under the LKJ prior."""
    return pm.LKJCorr(
        name, n=k, eta=eta, default_transform=_CorrelationFactor(k), dims=("column", "column_")
    )


class OrderedWithin(Transform):
    """Keeps a vector increasing within each run of equal `owners`."""

    name = "ordered"
    ndim_supp = 1

    def __init__(self, owners: np.ndarray) -> None:
        self.first = np.searchsorted(owners, owners)
        self.later = np.flatnonzero(self.first != np.arange(len(owners)))

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return each run's first entry and the logs of its steps."""
        steps = value[..., self.later] - value[..., self.later - 1]
        return value[..., self.later].set(pt.log(steps))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the increasing values."""
        steps = pt.zeros_like(value)[..., self.later].set(pt.exp(value[..., self.later]))
        total = steps.cumsum(axis=-1)
        return value[..., self.first] + total - total[..., self.first]

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian of `backward`."""
        return value[..., self.later].sum(axis=-1)


def thresholds(name: str, prior: SortedNormal, shape: tuple[int, ...], dims: Any) -> TensorVariable:
    """Add normal thresholds, sorted within each run."""
    owners, spread, inside = prior
    order = OrderedWithin(owners)
    counts = np.bincount(owners)
    start = special.ndtri((np.arange(len(owners)) - order.first + 1) / (counts[owners] + 1))

    def draw(sd: TensorVariable, size: TensorVariable) -> TensorVariable:
        values = pm.Normal.dist(0, sd)
        return values[pt.argsort(values + 100 * spread * owners)]

    def logp(value: TensorVariable, sd: TensorVariable) -> TensorVariable:
        return pm.logp(pm.Normal.dist(0, sd), value).sum() + special.gammaln(counts + 1).sum()

    return pm.CustomDist(
        name,
        np.full(shape, spread),
        dist=draw,
        logp=logp,
        support_point=lambda *_: pt.constant(start if inside is None else inside),
        signature="(t)->(t)",
        default_transform=order,
        dims=dims,
    )
