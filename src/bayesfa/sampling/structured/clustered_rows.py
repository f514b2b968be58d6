"""Turning the rows of a two-level model into complete groups, for the general sweep.

The sweep has the clusters' effects integrated out. They are drawn only for the sake of gaps and
latent responses, which are then those of two groups: the rows given the effects, and the effects.
"""

import numpy as np
from numpy.random import Generator

from bayesfa.core.clusters import Clusters
from bayesfa.core.levels import WITHIN
from bayesfa.models.rough_levels import first_responses
from bayesfa.models.spec import Spec
from bayesfa.numerics.rows import from_gram
from bayesfa.sampling.links import links_of
from bayesfa.sampling.responses import StepCost
from bayesfa.sampling.structured.cell_draws import draw_cells
from bayesfa.sampling.structured.cluster_draws import ClusterSums, draw_effects, fill_clusters
from bayesfa.sampling.structured.level_sweeps import LevelSweep, separate_levels
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.records import GAP, GIVEN, Grouped, Model, Position
from bayesfa.sampling.structured.size_classes import size_classes

# A few imputed cells hold the chain back so little that they last this share of n / gaps sweeps.
_LASTING = 0.1
_PAUSE = 4


class ClusteredRows:
    """Normal rows in clusters, whose gaps and latent responses are part of the chain's state.

    `filled` gives those by (row, item), in the table's order. By default they are guessed.
    """

    def __init__(self, spec: Spec, filled: np.ndarray | None = None) -> None:
        assert spec.levels is not None
        clusters, classes = Clusters(spec.table), size_classes(spec)
        by_size = np.argsort(clusters.sizes, kind="stable")
        self.order = np.argsort(np.argsort(by_size)[clusters.of_row], kind="stable")
        self.sizes, self.n = clusters.sizes[by_size], spec.table.n_obs
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.targets = classes.sizes[classes.of_cluster[by_size]].astype(float)
        self.of_cluster = spec.levels.is_of_cluster

        filled = first_responses(spec.table, spec.levels) if filled is None else filled
        stacked = np.hstack([spec.design_matrix, filled])[self.order].T
        means = np.add.reduceat(stacked, self.starts, axis=1) / self.sizes
        self.stacked, q = (
            np.ascontiguousarray(np.hstack([stacked, means])),
            len(stacked) - len(filled.T),
        )
        # Cells are drawn in the first group and the last, which have the rows and the clusters.
        counts = np.array([self.n, *np.zeros(len(classes.sizes), int), len(clusters)])
        bounds = np.cumsum([0, *counts])
        self.cells = Grouped(self.stacked[q:], self.stacked[:q], bounds, counts.astype(float))
        self.codes, self.cuts = self._codes(spec), schedule_of(spec).cuts
        self.links, self.sums = links_of(spec, self.order), self._sums()

        widths = np.minimum(classes.n_rows, len(stacked)).astype(int)
        bounds = np.cumsum([0, len(stacked), *widths[1:]])
        room = np.zeros((len(stacked), bounds[-1]))
        self.rows = Grouped(room[q:], room[:q], bounds, classes.n_rows)
        self.sweeps = [LevelSweep(spec, level) for level in separate_levels(spec)]
        self.calls, self.lasting = 0, self._lasting(spec)
        # So many completions lie between the levels' own sweeps, which do all of a buffet's jumps.
        is_buffet = any(sweep.is_buffet for sweep in self.sweeps)
        self.pause = 1 if is_buffet or spec.table.categories else _PAUSE
        self.cost = self._cost(spec)

    def _codes(self, spec: Spec) -> np.ndarray:
        """Return the codes of the `cells`."""
        values = spec.observed[self.order].T
        codes = np.nan_to_num(values * spec.table.is_ordinal[:, None], nan=GAP)
        is_once = self.of_cluster[:, None]
        of_clusters = np.where(is_once, np.maximum.reduceat(codes, self.starts, axis=1), GIVEN)
        both = np.hstack([np.where(is_once, GIVEN, codes), of_clusters])
        return np.array(both, np.int16, order="C")

    def _lasting(self, spec: Spec) -> int:
        """Return for how many completions the drawn cells are kept, or 0 if there are none."""
        n_units = np.where(self.of_cluster, len(self.sizes), self.n)
        gaps = np.max(np.sum(self.codes == GAP, axis=1) / n_units)
        return 1 if spec.table.categories else max(int(_LASTING / gaps), 1) if gaps else 0

    def _cost(self, spec: Spec) -> StepCost:
        p, is_filled = spec.table.n_items, bool((self.targets > self.sizes).any())
        fill = 30 + len(self.sizes) * 0.004 * p * p + len(np.unique(self.sizes)) * 0.003 * p**3
        per_row = p * (0.02 + 0.001 * spec.k) + 0.04 * len(spec.table.categories)
        cells = (fill + 150 + self.n * per_row) / self.lasting if self.lasting else 0.0
        own = sum(fill + sweep.time for sweep in self.sweeps)
        changes = is_filled or cells or own
        return StepCost(fill + cells + own / self.pause if changes else 0.0)

    def _sums(self) -> ClusterSums:
        rows, q = self.stacked[:, : self.n], len(self.cells.design)
        means = np.add.reduceat(rows, self.starts, axis=1) / self.sizes
        within = rows @ rows.T - means * self.sizes @ means.T
        at = q + np.flatnonzero(self.of_cluster)
        means[at], within[at], within[:, at] = self.stacked[at, self.n :], 0.0, 0.0
        # What does not vary within clusters has exactly no cross-products there.
        is_flat = np.diag(within) < 1e-10 * self.n
        within[is_flat], within[:, is_flat] = 0.0, 0.0
        return ClusterSums(self.sizes.astype(float), np.ascontiguousarray(means.T), within)

    def _draw_cells(self, state: Position, model: Model, rng: Generator) -> None:
        effects = draw_effects(self.sums, state, model, rng)
        of_items = state.matrices.effects[0, :, : len(effects)].T @ self.cells.design[:, self.n :]
        is_drawn = ~self.of_cluster
        self.cells.columns[is_drawn, self.n :] = (effects + of_items)[is_drawn]
        offsets = np.repeat(effects, self.sizes, axis=1)
        tables = self.codes, offsets, self.cuts, self.links, np.empty((0, 2), np.int64)
        draw_cells(self.cells, *tables, state, model, rng)
        self.sums = self._sums()

    def _sweep_levels(self, state: Position, model: Model, rng: Generator) -> None:
        """Make the levels' own sweeps, given effects of the clusters that are then forgotten."""
        effects, (sizes, means, within) = draw_effects(self.sums, state, model, rng), self.sums
        net = np.vstack([-state.matrices.effects[0, :, : len(effects)], np.eye(len(effects))])
        for sweep in self.sweeps:
            if sweep.level == WITHIN:
                left = means @ net - effects.T
                gram = net.T @ within @ net + left.T * sizes @ left
                sweep(from_gram(gram, 0, self.n).columns, self.n, state.values, rng)
            else:
                sweep(effects, len(sizes), state.values, rng)

    def products(self, record: np.ndarray) -> np.ndarray:
        """Return by draw the `score_products` of both buffets, as blocks on the diagonal."""
        k = sum(len(sweep.factors) for sweep in self.sweeps)
        both = np.zeros((len(record), 2, k, k))
        for sweep in self.sweeps:
            both[..., sweep.factors[:, None], sweep.factors] = [*map(sweep.products, record)]
        return both

    def complete(self, state: Position, model: Model, rng: Generator) -> Grouped:
        """Return complete rows."""
        if self.lasting and not self.calls % self.lasting:
            self._draw_cells(state, model, rng)
        if self.sweeps and not self.calls % self.pause:
            self._sweep_levels(state, model, rng)
        self.calls += 1
        fill_clusters(self.sums, self.targets, self.rows, state, model, rng)
        return self.rows
