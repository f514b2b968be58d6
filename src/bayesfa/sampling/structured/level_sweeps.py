"""The sweeps of one-level models, for a level whose loadings are exploratory and its own.

Given the clusters' effects, each level is an ordinary table. Its special sweep crosses in a few
steps what holds the general one back: a ridge between two uniquenesses, or between two buffets'
patterns of zeros. The general sweep is still needed, since the effects pin down small variances.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.core.table import Moments, Table
from bayesfa.models.layout.level_terms import BORROWED, PREFIXES, own_factors
from bayesfa.models.parts import Buffet
from bayesfa.models.rough_levels import rough_covariances
from bayesfa.models.spec import Spec
from bayesfa.numerics.rows import Rows, compress
from bayesfa.sampling.kernels.buffet import sweep_buffet
from bayesfa.sampling.kernels.exploratory import sweep_free
from bayesfa.sampling.score_products import score_products
from bayesfa.sampling.state import draw_precisions, encode
from bayesfa.sampling.structured.borrowing import Borrowing
from bayesfa.sampling.structured.plan import schedule_of

# The state's fields by variable.
_FIELDS = {
    "raw_loadings": "loadings",
    "loading_variance": "loading_variance",
    "column_variance": "column_variance",
    "concentration": "concentration",
}
# Sweeps in a row, which outweigh the cost of moving the state.
_SWEEPS, _BUFFET_SWEEPS = 12, 24
# Where columns borrow, the sweeps come in so many rounds. Each starts with a move of those
# columns, which takes so many microseconds.
_BORROWING_ROUNDS, _BORROWING_TIME = 4, 800


def separate_levels(spec: Spec) -> list[int]:
    """Return the levels that have such a sweep. Exploratory ridges are narrow only within."""
    levels = spec.levels
    assert levels is not None
    if spec.parts.pattern or levels.shares_loadings or spec.design.n_covariates:
        return []
    wanted = (WITHIN, BETWEEN) if isinstance(spec.loadings, Buffet) else (WITHIN,)
    return [level for level in wanted if len(levels.factors(level))]


@lru_cache(maxsize=2)
def _alone(spec: Spec, level: int) -> Spec:
    """Return a level as a model of its own. Its rough covariance only suggests a buffet's pairs."""
    levels = spec.levels
    assert levels is not None
    covariance = rough_covariances(spec.table, levels)[level]
    p, moments = len(covariance), Moments(levels.n_units[level], covariance)
    loadings = replace(spec.loadings, n_factors=len(own_factors(levels, spec.loadings, level)))
    table, ones = Table(np.arange(p), moments=moments), np.ones(p)
    return Spec(table, loadings, spec.noise, scaling=(0 * ones, ones))


class LevelSweep:
    """Updates one level's part of the general sweep's values. `time` is in microseconds."""

    def __init__(self, spec: Spec, level: int) -> None:
        assert spec.levels is not None
        alone, listing = _alone(spec, level), schedule_of(spec).listing
        ones = {name: np.ones(variable.shape) for name, variable in alone.variables.items()}
        self.state, self.prior = encode(alone, ones, np.random.default_rng(0))
        self.level, self.is_buffet = level, "mask" in ones
        self.items, components = spec.levels.items(level), spec.levels.components(level)
        self.factors = spec.levels.factors(level)
        self.ratio = spec.levels.ratio[components, None]
        fields = [(self.state.noise, listing.of("noise_variance", components.tolist()))]
        for name in _FIELDS.keys() & ones.keys():
            fields.append((getattr(self.state, _FIELDS[name]), listing.of(PREFIXES[level] + name)))
        self.fields = [(own, np.reshape(at, own.shape)) for own, at in fields]
        borrows = level == BETWEEN and BORROWED in listing.at
        self.borrowing = Borrowing(listing) if borrows else None
        self.sweeps = _BUFFET_SWEEPS if self.is_buffet else _SWEEPS
        each = 2 + len(components) * (0.45 + 0.005 * alone.k**2 + 0.002 * alone.k * len(components))
        self.rounds = _BORROWING_ROUNDS if borrows else 1
        self.time = 100 + self.sweeps * each * (1 + 2 * self.is_buffet)
        self.time += borrows * self.rounds * _BORROWING_TIME

    def _read(self, values: np.ndarray) -> None:
        for own, at in self.fields:
            own[:] = values[at]

    def products(self, values: np.ndarray) -> np.ndarray:
        """Return the `score_products` of the latest rows, under these values."""
        self._read(values)
        loadings = self.state.loadings
        if self.borrowing:
            loadings = np.hstack([loadings, self.borrowing.loadings(values)])
        return score_products(self.rows, self.state._replace(loadings=loadings))

    def __call__(self, columns: np.ndarray, n: int, values: np.ndarray, rng: Generator) -> None:
        """Sweep given the (item, row) `columns` of n rows. Those within may be compressed."""
        state, columns = self.state, np.ascontiguousarray(columns[self.items] / self.ratio)
        self._read(values)
        if self.is_buffet:
            state.mask[:], state.ridge[:] = state.loadings != 0, 1 / state.column_variance
        else:
            draw_precisions(state, self.prior, rng)
        rows = self.rows = Rows(columns, np.zeros((1, columns.shape[1])), n)
        sweep = sweep_buffet if self.is_buffet else sweep_free
        sweeps = self.sweeps // self.rounds
        for _ in range(self.rounds):
            if self.borrowing:
                self.borrowing.turn(self.rows, state, values, rng)
                rows = self.borrowing.without(self.rows, state, values, rng)
            sweep(compress(rows), state, self.prior, sweeps, np.empty((1, 0)), rng)
        for own, at in self.fields:
            values[at] = own
