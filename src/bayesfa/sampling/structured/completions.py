"""Turning each group's observed rows into complete normal ones, for the general sweep."""

import numpy as np
from numpy.random import Generator

from bayesfa.models.spec import Spec
from bayesfa.numerics.lanes import LANES
from bayesfa.numerics.rows import Rows, compress
from bayesfa.sampling.links import links_of
from bayesfa.sampling.responses import StepCost, normal_scores, standardised_rows
from bayesfa.sampling.structured.cell_draws import draw_cells, draw_weights
from bayesfa.sampling.structured.count_moves import move_counts
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.planner import Planner
from bayesfa.sampling.structured.records import Grouped, Model, Position

# An update of ratings or weights serves a draw for each so many microseconds that it takes.
_DEAR_CELLS = 600.0


def _side_by_side(groups: list[Rows]) -> Grouped:
    columns, design = (np.ascontiguousarray(np.hstack([g[i] for g in groups])) for i in (0, 1))
    bounds = np.cumsum([0, *(rows.columns.shape[1] for rows in groups)])
    return Grouped(columns, design, bounds, np.array([float(rows.n) for rows in groups]))


def _padded(rows: Rows) -> Rows:
    """Add rows of zeros up to whole vectors, on which the sweep's short loops are faster."""
    (p, r), q = rows.columns.shape, len(rows.design)
    stacked = np.zeros((q + p, r + -r % LANES))
    stacked[:q, :r], stacked[q:, :r] = rows.design, rows.columns
    return Rows(stacked[q:], stacked[:q], rows.n)


def _compressed(rows: Grouped) -> Grouped:
    spans = map(slice, rows.bounds, rows.bounds[1:])
    each = [
        Rows(rows.columns[:, s], rows.design[:, s], int(n))
        for s, n in zip(spans, rows.n, strict=True)
    ]
    return _side_by_side([_padded(compress(own)) for own in each])


class FilledGroups:
    """Normal rows, whose gaps and latent responses are part of the chain's state.

    `filled` gives those, by (item, row) in the table's order. By default they are guessed.
    """

    def __init__(
        self, spec: Spec, filled: np.ndarray | None = None, *, whole: bool = False
    ) -> None:
        table, self.group = spec.table, spec.table.group_of_rows
        listing, _, self.cuts, seen = schedule_of(spec)
        self.shift_terms = [term for shift in listing.shifts for term in listing.terms_of[shift]]
        order, has_responses = (
            np.argsort(self.group, kind="stable"),
            table.has_latent or table.has_links,
        )
        self.links = links_of(spec, order)
        self.skew_at = np.array(
            [listing.of("raw_skew"), listing.of("raw_skew_tail")], np.int64
        ).T.copy()
        if table.counts:
            self.blocks = Planner(listing, seen).count_blocks(self.links.counts.items)
        if filled is None and not (whole or has_responses):
            self.rows = _side_by_side(spec.group_rows)
            observed = self.rows.columns.copy()
        else:
            rows, group = standardised_rows(spec), spec.table.group_of_rows
            filled = normal_scores(spec)[0].columns if filled is None else filled
            members = [group == g for g in range(len(spec.group_rows))]
            self.rows = _side_by_side(
                [Rows(filled[:, m], rows.design[:, m], m.sum()) for m in members]
            )
            observed = rows.columns[:, order]
        np.nan_to_num(self.rows.columns, copy=False)
        codes = np.nan_to_num(observed * table.is_ordinal[:, None], nan=-1)
        self.codes = np.array(codes, np.int16, order="C")
        in_likelihood = np.repeat(seen, np.diff(self.rows.bounds), axis=0).T
        gaps = np.sum(np.isnan(observed) & in_likelihood, axis=1)
        m = spec.k + len(spec.structure.paired)
        per_row = table.n_items * (0.01 + 0.001 * m) + 0.015 * len(table.categories)
        time = 60 * len(self.rows.n) + codes.shape[1] * per_row + self.links.time
        self.draws_cells = bool(gaps.any() or has_responses)
        self.cost = StepCost(time if whole or self.draws_cells else 0.0)
        if gaps.any() and not (whole or has_responses):
            # A few imputed cells hold the chain back so little that they can last several draws.
            self.cost = StepCost(time, max(int(0.1 * table.n_obs / gaps.max()), 1))
        elif not table.has_links:
            self.cost = self.cost.spread(_DEAR_CELLS)

    def _draw_cells(self, rows: Grouped, state: Position, model: Model, rng: Generator) -> None:
        tables = self.codes, np.empty((0, 0)), self.cuts, self.links, self.skew_at
        draw_cells(rows, *tables, state, model, rng)

    def complete(self, state: Position, model: Model, rng: Generator) -> Grouped:
        """Return complete rows."""
        if self.draws_cells:
            self._draw_cells(self.rows, state, model, rng)
        if len(self.links.counts.items):
            move_counts(self.links.counts, self.blocks, self.rows, state, model, rng)
        return _compressed(self.rows)

    def by_row(self, state: Position) -> np.ndarray:
        """Return the standardised (row, item) responses as the PyMC model has them."""
        # The chain keeps the rows in order of group, and shifts an item along with its thresholds.
        rows = np.empty_like(self.rows.columns.T)
        rows[np.argsort(self.group, kind="stable")] = self.rows.columns.T
        for term in self.shift_terms:
            rows[self.group == term.group, term.column] -= term.weight * state.values[term.a]
        return rows


class WeightedGroups(FilledGroups):
    """Student-t rows, as normal rows whose precisions have gamma weights."""

    def __init__(self, spec: Spec, filled: np.ndarray | None = None) -> None:
        super().__init__(spec, filled, whole=True)

    def complete(self, state: Position, model: Model, rng: Generator) -> Grouped:
        """Return complete, weighted rows."""
        rows, roots = self.rows, draw_weights(self.rows, state, model, rng)
        rows = rows._replace(columns=rows.columns * roots, design=rows.design * roots)
        if self.draws_cells:
            self._draw_cells(rows, state, model, rng)
            np.divide(rows.columns, roots, out=self.rows.columns, where=self.codes < 0)
        return _compressed(rows)
