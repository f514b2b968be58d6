"""The means and covariances that a model implies, as a smooth function of its parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.numerics.pieces import chunks

# A covariance is known by its products with so many more random vectors than it has factors.
_SPARE_PROBES = 8
# A small imaginary step gives derivatives without cancellation.
_STEP = 1e-20
# Square roots have no derivative at zero, so variances stay this far from it.
_EDGE = 1e-9
# Singular values below this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-9


class _Stratum(NamedTuple):
    """Rows of one group: their design in as few rows as possible, and the items that they saw."""

    group: int
    design: np.ndarray
    seen: np.ndarray


def _cells(spec: Spec, peers: Sequence[Spec]) -> list[_Stratum]:
    """Cut the rows by the groups of all peers, and put all their designs on one basis."""
    values = spec.table.require_rows("Comparing models")
    which = np.unique([peer.table.group_of_rows for peer in peers], axis=1, return_inverse=True)[1]
    together = np.hstack([peer.design_matrix for peer in peers])
    design, cells = spec.design_matrix, []
    for cell in range(which.max() + 1):
        rows = np.flatnonzero(which == cell)
        basis = np.linalg.qr(together[rows])[0] / np.sqrt(len(rows))
        seen = ~np.isnan(values[rows]).all(axis=0)
        cells.append(_Stratum(spec.table.group_of_rows[rows[0]], basis.T @ design[rows], seen))
    return cells


def _free_entries(spec: Spec, *, small: bool) -> Arrays:
    """Return by variable the entries that fill a cell, with or without those held near zero."""
    structure, pattern = spec.structure, spec.parts.pattern
    at = {
        name: np.arange(own.size) for name, own in spec.variables.items() if name in structure.used
    }
    if small:
        return at
    at.pop("raw_departure", None)
    at.pop("raw_small_intercepts", None)
    if pattern and pattern.cross_loadings:
        entries, _, items, factors = structure.filled_by("loadings", "free_loadings")
        is_main = pattern_mask(pattern.pattern, spec.table.n_items)[items, factors]
        at["free_loadings"] = np.unique(entries[is_main])
    return at


class ImpliedMoments:
    """Maps a model's free values to a vector that determines the law of its rows.

    The `peers` are models of the same table, this one among them. Their vectors are equal just if
    their laws are, whatever their groups, regressors, scaling and order of items. Without
    `small`, what a search or a prior holds near zero is fixed there.
    """

    def __init__(self, spec: Spec, peers: Sequence[Spec], *, small: bool = True) -> None:
        spec = replace(spec, factors=replace(spec.factors, cholesky=False))
        self.spec, self.cells, self.at = spec, _cells(spec, peers), _free_entries(spec, small=small)
        # The variable of each free value.
        self.names = np.repeat(list(self.at), [len(at) for at in self.at.values()])

        # Items are listed by name, and measured as the first peer measures them.
        self.order, theirs = (np.argsort(each.table.items.astype(str)) for each in (spec, peers[0]))
        rank = np.argsort(self.order)
        self.unit = spec.scale / peers[0].scale[theirs][rank]
        self.origin = (spec.centre - peers[0].centre[theirs][rank]) / spec.scale
        count = min(len(rank), sum(peer.k for peer in peers) + _SPARE_PROBES)
        probes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(rank), count)))[0]
        self.probes = probes[rank]

    def __call__(self, free: np.ndarray) -> np.ndarray:
        """Return the (point, moment) vectors of (point, free value) parameters."""
        structure, k, values = self.spec.structure, self.spec.k, {}
        for name, variable in structure.variables.items():
            # What has no free value is zero, and every switch is on.
            entries = np.full((len(free), variable.size), variable.dtype is np.int8, free.dtype)
            entries[:, self.at.get(name, [])] = free[:, self.names == name]
            values[name] = entries.reshape(len(free), *variable.shape)
        matrices = structure.matrices(values)
        matrices["factors"] = structure.factor_covariance(matrices)[..., :k, :k]
        matrices["effects"] = structure.item_effects(matrices)
        matrices["pairs"], each = structure.residual_corr(matrices), []
        for cell in self.cells:
            own = {name: matrix[:, cell.group] for name, matrix in matrices.items()}
            variance = np.sum(own["loadings"] @ own["factors"] * own["loadings"], -1) + own["noise"]
            # A latent response is known only in its own SDs. A search may try negative variances.
            per_sd = (variance**2) ** -0.25
            unit = cell.seen * np.where(self.spec.table.is_ordinal, per_sd, self.unit)
            each += [self._covariance(own, unit), cell.design @ self._locations(own, unit)]
        return np.hstack([part.reshape(len(free), -1) for part in each])

    def _covariance(self, own: dict[str, np.ndarray], unit: np.ndarray) -> np.ndarray:
        """Return the covariance times the probes, which spares a matrix of all pairs."""
        probes, paired = unit[..., None] * self.probes, self.spec.structure.paired
        sd = own["noise"][..., None] ** 0.5
        residual = sd * probes
        residual[:, paired] = own["pairs"] @ residual[:, paired]
        common = own["loadings"] @ (own["factors"] @ (own["loadings"].mT @ probes))
        return (unit[..., None] * (common + sd * residual))[:, self.order]

    def _locations(self, own: dict[str, np.ndarray], unit: np.ndarray) -> np.ndarray:
        """Return the design's effects on each item, or on its distance from each threshold."""
        spec, effects = self.spec, own["effects"].copy()
        effects[:, 0] += self.origin
        items = np.concatenate([spec.table.threshold_items, np.flatnonzero(~spec.table.is_ordinal)])
        locations = effects[..., items]
        locations[:, 0, : len(spec.table.threshold_items)] -= own["thresholds"]
        by_name = np.argsort(np.argsort(self.order)[items], kind="stable")
        return (locations * unit[:, None, items])[..., by_name]

    def jacobian(self, free: np.ndarray) -> np.ndarray:
        """Return the (moment, free value) derivatives at a point."""
        stepped, size = free + 1j * _STEP * np.eye(len(free)), len(self.cells) * self.probes.size
        return np.vstack([self(stepped[at]).imag for at in chunks(len(free), size)]).T / _STEP

    def random_point(self, rng: np.random.Generator) -> np.ndarray:
        """Return ordinary values that meet no constraint beyond the model's own."""
        is_link = np.isin(self.names, ["raw_factor_corr", "raw_residual_corr"])
        # Several paths into one factor must leave it some variance of its own.
        shrinkage = np.where(np.isin(self.names, ["raw_paths", "raw_covariances"]), 0.3, 1.0)
        return shrinkage * rng.uniform(0.3, np.where(is_link, 0.5, 0.9))

    def bounds(self) -> np.ndarray:
        """Return the lower and upper limits within which the moments are defined."""
        limits = {
            "noise_variance": (_EDGE, np.inf),
            "raw_factor_variance": (_EDGE, np.inf),
            "raw_higher_loadings": (_EDGE - 1, 1 - _EDGE),
        }
        anywhere = (-np.inf, np.inf)
        return np.array([limits.get(name, anywhere) for name in self.names]).T


def determined_parameters(spec: Spec) -> int:
    """Count the parameters, means included, that the items seen by each group can determine."""
    moments = ImpliedMoments(spec, [spec])
    jacobian = moments.jacobian(moments.random_point(np.random.default_rng(0)))
    return int(np.linalg.matrix_rank(jacobian, rtol=_RANK_TOLERANCE))
