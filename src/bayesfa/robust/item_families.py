"""Between a row's values and its standardised responses, for each family of item."""

from typing import Any

import numpy as np

from bayesfa.models.parts import Polychoric
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.numerics.families import Transformation, draw_counts
from bayesfa.robust.sites import Sites, count_tilt, edge_slopes, refined

# The variables of a skewed item's transformation, and its fields for them.
TRANSFORMING = {"raw_skew": "skew", "raw_skew_tail": "tail"}
_STEP = 1e-5


class ItemFamilies:
    """The items' families at one point. `latent` are the ordinal items, and then the counts."""

    def __init__(self, spec: Spec, cuts: np.ndarray, point: Arrays) -> None:
        self.spec, self.table, self.cuts = spec, spec.table, cuts
        # The model of polychoric correlations sees the latent responses themselves.
        is_cut = self.table.is_ordinal & (not isinstance(spec.response, Polychoric))
        self.ordinal, owners = np.flatnonzero(is_cut), self.table.threshold_items
        self.first_cut = np.searchsorted(owners, self.ordinal)
        self.n_cuts = np.bincount(owners, minlength=self.table.n_items)[self.ordinal]
        self.counts, self.skewed = map(np.flatnonzero, (self.table.is_count, self.table.is_skewed))
        self.latent = np.concatenate([self.ordinal, self.counts])
        parameters = (np.ravel(point.get(name, ())) for name in TRANSFORMING)
        self.transformation = Transformation(*self.table.skew_constants, *parameters)

    def values_of(self, responses: np.ndarray, at: Any, rng: np.random.Generator) -> np.ndarray:
        """Return values in the data's units, with the offsets of the rows `at`."""
        values = self.spec.centre + self.spec.scale * responses
        for j, first, count in zip(self.ordinal, self.first_cut, self.n_cuts, strict=True):
            values[:, j] = np.searchsorted(self.cuts[first : first + count], values[:, j])
        if self.table.has_links:
            values[:, self.counts] = draw_counts(values[:, self.counts] + self._offset(at), rng)
            values[:, self.skewed] = self.transformation.inverse(values[:, self.skewed])
        return values

    def _offset(self, at: Any) -> np.ndarray:
        return self.table.offset_of_cells[np.ix_(at, self.counts)]

    def responses_of(self, values: np.ndarray) -> np.ndarray:
        """Return the standardised responses, with NaN for those that the values do not give."""
        responses = values.copy()
        responses[:, self.skewed] = self.transformation.forward(values[:, self.skewed])
        responses[:, self.latent] = np.nan
        return (responses - self.spec.centre) / self.spec.scale

    def conditioned(
        self,
        given: Sites,
        values: np.ndarray,
        means: np.ndarray,
        at: Any,
        columns: np.ndarray,
        noise: np.ndarray,
    ) -> tuple[Sites, np.ndarray]:
        """Condition on the ratings and counts too, and return the slopes in the thresholds."""
        edges, m = self._edges(values[:, self.ordinal]), len(self.ordinal)
        bounds = np.append(self.cuts, [-np.inf, np.inf])[edges] - means[:, self.ordinal]
        centre, scale = self.spec.centre[self.counts], self.spec.scale[self.counts]
        log_rates = self._offset(at) + centre + scale * means[:, self.counts]

        def tilt(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            of_edges, curvature = edge_slopes(bounds - mean[:, :m], sd[:, :m])
            slope, bend = count_tilt(
                values[:, self.counts], log_rates + scale * mean[:, m:], scale * sd[:, m:]
            )
            return np.hstack([-of_edges.sum(axis=0), slope * scale]), np.hstack(
                [curvature, bend * scale**2]
            )

        given, mean, sd = refined(given, tilt, self.latent, columns, noise)
        by_cut, rows = np.zeros((len(values), len(self.cuts) + 2)), np.arange(len(values))[:, None]
        by_cut[rows, edges] = edge_slopes(bounds - mean[:, :m], sd[:, :m])[0]
        return given, by_cut[:, :-2]

    def _edges(self, codes: np.ndarray) -> np.ndarray:
        """Return the positions of each rating's two thresholds. The infinite ones come last."""
        seen, category = ~np.isnan(codes), np.nan_to_num(codes).astype(int)
        lower = np.where(seen & (category > 0), self.first_cut + category - 1, len(self.cuts))
        upper = np.where(
            seen & (category < self.n_cuts), self.first_cut + category, len(self.cuts) + 1
        )
        return np.stack([lower, upper])

    def transformation_slopes(self, values: np.ndarray, slopes: np.ndarray) -> Arrays:
        """Return the slopes in the transformations, given those in the responses' means."""
        if not len(self.skewed):
            return {}
        values, pull = values[:, self.skewed], slopes[:, self.skewed] / self.spec.scale[self.skewed]

        def height(field: str, step: float) -> np.ndarray:
            moved = self.transformation._replace(
                **{field: getattr(self.transformation, field) + step}
            )
            return np.nan_to_num(moved.log_jacobian(values) - pull * moved.forward(values))

        return {
            name: (height(field, _STEP) - height(field, -_STEP)) / (2 * _STEP)
            for name, field in TRANSFORMING.items()
        }
