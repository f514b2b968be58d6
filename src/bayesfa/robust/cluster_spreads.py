"""Measuring the scores of a two-level model's real clusters, and of clusters simulated from it."""

import numpy as np

from bayesfa.core.scheme import Units
from bayesfa.models.folding import fold
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import chunks
from bayesfa.robust.cluster_sites import ClusterRows, expected_slopes, flat_moments, law_of
from bayesfa.robust.coordinates import Coordinates
from bayesfa.robust.spreads import Measured

_STEP = 1e-6


class MeasuredClusters(Measured):
    """What the clusters of a model show, whose `coordinates` are those of its components."""

    def __init__(self, spec: Spec, coordinates: Coordinates, rng: np.random.Generator) -> None:
        assert spec.levels is not None
        self.spec, self.coordinates, self.design = spec, coordinates, spec.design_matrix
        self.folded, is_of_cluster = fold(spec.structure, spec.levels), spec.levels.is_of_cluster
        self.seen = self.folded.seen[:, :, None] & self.folded.seen[:, None]
        rows = ClusterRows(spec.table, is_of_cluster, (spec.observed - spec.centre) / spec.scale)
        covariances, effects, cuts = (own[0] for own in self._moments(coordinates.typical[None]))
        law = law_of(self.design @ effects, covariances, cuts, is_of_cluster)
        jacobian, self.n_units = self._jacobian(), len(rows.clusters)
        wanted = self._wanted(self.n_units)
        expected = expected_slopes(rows, law, self.design, wanted, rng) @ jacobian.T
        totals = rows.given(law).moment_slopes(self.design) @ jacobian.T

        self.rows, table = np.arange(spec.table.n_obs), spec.table
        units = Units(table.scheme, table.group_of_rows, table.weight, table.n_obs)
        by_unit = np.zeros_like(totals)
        by_unit[units.of_row[rows.clusters.first_rows]] = totals
        self.pull = np.zeros(coordinates.size)
        squares = np.vecdot(expected.T, expected.T)
        self._set_spread(expected, self._of_units(units, table.group_of_rows, by_unit, squares))

    def _moments(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return by vector the covariances at both levels, the effects and the thresholds."""
        point = self.coordinates.point
        flat = {name: np.tile(value.ravel(), (len(vectors), 1)) for name, value in point.items()}
        self.coordinates.write(flat, vectors)
        matrices = self.folded.matrices(self.folded.shaped(flat))
        structure, levels = self.spec.structure, self.spec.levels
        assert levels is not None
        effects = structure.item_effects(structure.matrices(structure.shaped(flat)))[:, 0]
        effects = effects * levels.ratio @ np.eye(levels.n_items)[levels.item_of]
        return (
            self.folded.item_covariance(matrices) * self.seen,
            effects,
            matrices["thresholds"][:, 0],
        )

    def _jacobian(self) -> np.ndarray:
        """Return the derivatives of `flat_moments`, by (coordinate, moment)."""
        typical, size = self.coordinates.typical, self.coordinates.size
        at_centre, steps = flat_moments(*self._moments(typical[None])), _STEP * np.eye(size)
        parts = chunks(size, 4 * at_centre.size)
        moved = np.vstack([flat_moments(*self._moments(typical + steps[at])) for at in parts])
        return (moved - at_centre) / _STEP

    def bend(self) -> None:
        """Return nothing, so that the expected information stands."""
