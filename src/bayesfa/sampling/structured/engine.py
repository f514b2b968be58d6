"""A structure's entry in the table of updates: its state, its starts and its responses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from bayesfa.models import parts
from bayesfa.models.directions import signs_of
from bayesfa.models.parts.part import Arrays
from bayesfa.models.spec import Spec
from bayesfa.models.structured.structure import ONE
from bayesfa.numerics.rows import Rows, compress
from bayesfa.sampling.responses import Cost, normal_scores, standardised_rows
from bayesfa.sampling.state import Point, supported
from bayesfa.sampling.structured.cells import draw_cells, draw_weights
from bayesfa.sampling.structured.plan import plan, seen_items
from bayesfa.sampling.structured.tables import GATED, MEANS, WHOLE, Grouped, Matrices, Model, State

# The sweeps in which the slices' widths are learned. None of them is recorded.
ADAPTING = 60


def sweep_time(spec: Spec) -> float:
    """Return the rough microseconds of a sweep."""
    moves, (n, p, k) = plan(spec)[0].moves, spec.structure.shapes["loadings"]
    m, groups = k + len(spec.structure.paired), np.where(moves["group"] < 0, n, 1)
    whole = p * (0.1 + 2e-4 * m * (m + p))
    each = np.select([moves["context"] == WHOLE, moves["context"] == GATED], [3 * whole, 0.1], 0.5)
    blocks = (moves["stop"] - moves["start"])[moves["context"] == MEANS]
    return float(each @ groups + n * (5 + 3 * whole + 6e-4 * p**3) + 4e-4 * np.sum(blocks**3))


def encode(spec: Spec, point: Mapping[str, np.ndarray], rng: Generator) -> tuple[State, Model]:
    """Return the state at these values of the free variables, and the chain's own model."""
    structure, model = spec.structure, plan(spec)[0]
    values = structure.vector({name: np.asarray(value)[None] for name, value in point.items()})[0]
    noise = structure.at["noise_variance"]
    values[noise] = supported(values[noise], model.noise.table)
    cells = np.zeros(structure.size)
    views = {
        name: view for name, view in structure.split(cells).items() if name in Matrices._fields
    }
    paired = np.array(structure.paired, np.int64)
    matrices = Matrices(**views, paired=paired, parents=structure.parents, seen=seen_items(spec))
    state = State(values, cells, np.zeros((spec.k, spec.k)), np.array([ADAPTING]), matrices)
    return state, model._replace(parameters=model.parameters.copy(), moves=model.moves.copy())


def decode(spec: Spec, record: np.ndarray) -> Arrays:
    """Return the free variables of each recorded state. A departure that is off is zero."""
    structure, theta = spec.structure, record.copy()
    for cuts in structure.cuts:
        theta[:, cuts.members] -= theta[:, [cuts.shift]]
    free = {name: theta[:, at] for name, at in structure.at.items()}
    if structure.candidates:
        free["departure_on"] = theta[:, [c.members[0] for c in structure.candidates]] != 0
    return free


def simplified(spec: Spec) -> Spec:
    """Return the nearest plain model, of all groups together, whose pilots find the starts."""
    options = spec.options
    pattern = options["pattern"] and parts.Pattern(
        spec.k, options["pattern"], options["cross_loadings"]
    )
    return replace(
        spec,
        table=replace(spec.table, group=None, group_moments=None, regressors=None),
        loadings=pattern or spec.loadings,
        factors=parts.Correlated() if options["correlated"] else parts.Orthogonal(),
        noise=parts.PerItem(),
        design=parts.OneGroup(),
        priors={},
    )


def start_from(spec: Spec, plain: Spec, point: Point) -> Point:
    """Return a start near a point of the simplified model."""
    structure, batch = spec.structure, {name: np.asarray(a)[None] for name, a in point.items()}
    loadings, k = plain.loadings.matrix(plain, batch)[0], spec.k
    corr = np.eye(k) if (drawn := plain.factors.corr(batch)) is None else drawn[0]
    # Under fixed values or prior means, the other sign of a factor is a mode that no chain leaves.
    agreement = np.sum(loadings * (spec.options.get("loading_moments") or [0.0])[0], axis=0)
    signs = np.where(
        agreement == 0, signs_of(loadings, corr, spec.traits.leads), np.sign(agreement)
    )
    corr, higher = corr * np.outer(signs, signs), np.zeros(k)
    for lower in map(list, spec.options.get("higher", {}).values()):
        higher[lower] = np.where(corr[lower[0], lower] < 0, -0.5, 0.5)
    wanted = {"loadings": loadings * signs, "noise": np.maximum(point["noise_variance"], 0.05)}
    wanted |= {"higher": higher, "thresholds": point.get("raw_thresholds")}
    theta = np.array([parameter.start for parameter in structure.parameters])
    gated = {ONE, *(i for candidate in structure.candidates for i in candidate.members)}
    # A product's first parameter also stands alone, in its factor's first loading.
    for matrix, index, weight, a, b in sorted(structure.terms, key=lambda term: term.b != ONE):
        if matrix in wanted and a not in gated:
            value = wanted[matrix][index[1:]] / weight
            theta[b or a] = value / (theta[a] or 1.0) if b else value
    return {name: value[0] for name, value in decode(spec, theta[None]).items()}


def _side_by_side(groups: list[Rows]) -> Grouped:
    columns, design = (np.ascontiguousarray(np.hstack([g[i] for g in groups])) for i in (0, 1))
    bounds = np.cumsum([0, *(rows.columns.shape[1] for rows in groups)])
    return Grouped(columns, design, bounds, np.array([float(rows.n) for rows in groups]))


def _compressed(rows: Grouped) -> Grouped:
    spans = map(slice, rows.bounds, rows.bounds[1:])
    each = [
        Rows(rows.columns[:, s], rows.design[:, s], int(n))
        for s, n in zip(spans, rows.n, strict=True)
    ]
    return _side_by_side(list(map(compress, each)))


class Cells:
    """Normal rows, whose gaps and latent responses are part of the chain's state.

    `filled` gives those, by (item, row) in the table's order. By default they are guessed.
    """

    def __init__(
        self, spec: Spec, filled: np.ndarray | None = None, *, whole: bool = False
    ) -> None:
        table, self.sets = spec.table, plan(spec)[1]
        if filled is None and not (whole or table.categories):
            self.rows = _side_by_side(spec.group_rows)
            observed = self.rows.columns.copy()
        else:
            rows, group = standardised_rows(spec), spec.group_of_rows
            filled = normal_scores(spec)[0].columns if filled is None else filled
            members = [group == g for g in range(len(spec.group_rows))]
            self.rows = _side_by_side(
                [Rows(filled[:, m], rows.design[:, m], m.sum()) for m in members]
            )
            observed = rows.columns[:, np.argsort(group, kind="stable")]
        np.nan_to_num(self.rows.columns, copy=False)
        codes = np.nan_to_num(observed * table.is_ordinal[:, None], nan=-1)
        self.codes = np.array(codes, np.int16, order="C")
        in_likelihood = np.repeat(seen_items(spec), np.diff(self.rows.bounds), axis=0).T
        gaps = np.sum(np.isnan(observed) & in_likelihood, axis=1)
        m = spec.k + len(spec.structure.paired)
        per_row = table.n_items * (0.01 + 0.001 * m) + 0.04 * len(table.categories)
        time = 60 * len(self.rows.n) + codes.shape[1] * per_row
        self.draws_cells = bool(gaps.any() or table.categories)
        self.cost = Cost(time if whole or self.draws_cells else 0.0)
        if gaps.any() and not (whole or table.categories):
            # A few imputed cells hold the chain back so little that they can last several draws.
            self.cost = Cost(time, max(int(0.1 * table.n_obs / gaps.max()), 1))

    def complete(self, state: State, model: Model, rng: Generator) -> Grouped:
        """Return complete rows."""
        if self.draws_cells:
            draw_cells(self.rows, self.codes, self.sets, state, model, rng)
        return _compressed(self.rows)


class WeightedCells(Cells):
    """Student-t rows, as normal rows whose precisions have gamma weights."""

    def __init__(self, spec: Spec, filled: np.ndarray | None = None) -> None:
        super().__init__(spec, filled, whole=True)

    def complete(self, state: State, model: Model, rng: Generator) -> Grouped:
        """Return complete, weighted rows."""
        rows, roots = self.rows, draw_weights(self.rows, state, model, rng)
        rows = rows._replace(columns=rows.columns * roots, design=rows.design * roots)
        if self.draws_cells:
            draw_cells(rows, self.codes, self.sets, state, model, rng)
            np.divide(rows.columns, roots, out=self.rows.columns, where=self.codes < 0)
        return _compressed(rows)
