"""One Markov chain: a state, its sweeps, and the choice of how many make a draw."""

import sys
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from bayesfa.models.counting import truncation_share
from bayesfa.models.derived import standardise
from bayesfa.models.spec import Spec
from bayesfa.sampling.candidates import likely_pairs
from bayesfa.sampling.convergence import invariants, lag_one
from bayesfa.sampling.kernels import exploratory, sparse
from bayesfa.sampling.responses import Response, response_of
from bayesfa.sampling.state import State, allocate

# All costs are rough microseconds, from the sizes alone: a clock would let a seed's result vary.
_CHEAP_DRAW = 600.0
_DEAREST_DRAW = 12_000.0
_MONITORED = 60
_RECORDED = 200


class Costs:
    """What a model's updates cost, and so how many a draw can afford."""

    def __init__(self, spec: Spec) -> None:
        p, k, n = spec.table.n_items, spec.options.n_factors, spec.table.n_obs
        r = min(n, p + 1)
        self.sweep = 2 + p * (0.3 + 0.01 * k * k + 0.002 * k * r)
        if spec.model == "ppca":
            self.sweep /= 2
        per_row = 0.05 * k + p * (0.004 + 0.001 * k + 0.00005 * min(n, p))
        # The response is drawn again after `stride` sweeps, and by default in every draw.
        self.response, longest, every_draw = 0.0, 16 if spec.model == "ibp" else 2, True
        if spec.table.categories:
            self.response = 200 + n * (per_row + 0.12 * len(spec.table.categories))
        elif spec.options.likelihood == "student_t":
            self.response = 200 + n * per_row
        elif gaps := np.isnan(spec.rows.columns).sum(axis=1).max():
            self.response = 50 + len(spec.rows.intercept) * 2 * per_row
            # A few imputed cells hold the chain back so little that they can last several draws.
            longest, every_draw = max(longest, int(0.2 * n / gaps)), False
        self.stride = int(np.clip(self.response / self.sweep, 1, longest))
        self.mean_sweep = self.sweep + self.response / self.stride
        self.dear = self.mean_sweep > 2 * _CHEAP_DRAW
        self.fewest = max(self.stride if every_draw else 1, min(8, int(40 / self.mean_sweep)))
        self.most = max(8 * self.fewest, min(1000, int(_DEAREST_DRAW / self.mean_sweep)))

    def rounded(self, sweeps: float) -> int:
        """Return the nearest affordable number of sweeps."""
        return int(np.clip(sweeps + 0.7, self.fewest, self.most))


class Chain:
    """A chain that starts at the given values of the free variables."""

    def __init__(
        self,
        spec: Spec,
        start: Mapping[str, np.ndarray],
        rng: Generator,
        response: Response | None = None,
    ) -> None:
        self.spec, self.rng, self.costs = spec, rng, Costs(spec)
        self.state = State.at(spec, start, rng)
        self.response = response or response_of(spec)
        self.sweeps = self.costs.fewest
        self._dims, self._fresh_for = spec.dims, 0
        self._pairs = likely_pairs(spec.rows) if spec.model == "ibp" else np.empty((0, 2), np.int64)

    def advance(self, sweeps: int) -> None:
        """Make so many sweeps."""
        spec, s, rng = self.spec, self.state, self.rng
        while sweeps:
            if not self._fresh_for:
                self._rows = self.response.complete(s, rng)
                self._fresh_for = self.costs.stride if self.costs.response else sys.maxsize
            repeats = min(self._fresh_for, sweeps)
            sweeps, self._fresh_for = sweeps - repeats, self._fresh_for - repeats
            common = (
                *self._rows,
                s.mean,
                s.mean_variance,
                s.loadings,
                s.noise,
                s.base,
                s.mask,
                s.precision,
                s.ridge,
                spec.noise_floor,
            )
            if spec.model == "factor_analysis":
                exploratory.sweep_factor_analysis(*common, repeats, rng)
            elif spec.model == "ppca":
                exploratory.sweep_ppca(*common, repeats, rng)
            else:
                shape, rate = spec.options.concentration
                s.concentration = sparse.sweep(
                    *common,
                    s.main,
                    s.column_variance,
                    "corr_cholesky" in self._dims,
                    s.concentration,
                    (shape, rate),
                    self._pairs,
                    repeats,
                    rng,
                )

    def point(self) -> dict[str, np.ndarray]:
        """Return a copy of the free variables, not yet constrained."""
        return {name: np.array(self.state.value(name, dims)) for name, dims in self._dims.items()}

    def draw(self, into: Mapping[str, np.ndarray], index: int) -> None:
        """Advance by one draw, and record it, not yet constrained."""
        self.advance(self.sweeps)
        for name, dims in self._dims.items():
            into[name][index] = self.state.value(name, dims)


class Tuner:
    """Sets a chain's sweeps per draw from the autocorrelation of rotation-invariant quantities."""

    def __init__(self, chain: Chain, tune: int) -> None:
        self.chain = chain
        # The first window is mostly burn-in, but already tells a slow chain from a fast one.
        self.windows = np.diff(
            sorted({round(tune * share) for share in (0, 0.2, 0.55, 1)})
        ).tolist()
        self.draws = allocate(chain.spec, min(max(self.windows, default=0), _RECORDED))
        self.done = 0
        # The share of the last window in which a buffet chain had hardly a column to spare.
        self.crowded = 0.0

    def step(self) -> None:
        """Make one tuning draw."""
        unrecorded = max(self.windows[0] - _RECORDED, 0)
        self.chain.draw(self.draws, max(self.done - unrecorded, 0))
        self.done += 1
        if self.done == self.windows[0]:
            length = self.done - unrecorded
            # Where sweeps are dear, burn-in must not be mistaken for slow mixing.
            if length >= 30 and not (self.chain.costs.dear and len(self.windows) == 3):
                self._adapt(length)
            if "mask" in self.draws:
                self.crowded = truncation_share(self.draws["mask"][:length], spare=1)
            self.windows, self.done = self.windows[1:], 0
            if not self.windows:
                self.draws = {}

    def _adapt(self, length: int) -> None:
        chain, costs = self.chain, self.chain.costs
        derived = standardise(chain.spec, {name: a[:length] for name, a in self.draws.items()})
        items = np.unique(np.linspace(0, chain.spec.table.n_items - 1, _MONITORED).astype(int))
        blocks = invariants({name: a[None] for name, a in derived.items()}, items)
        # The largest of many estimates is too high by about three standard errors.
        largest = max(np.nanmax(lag_one(block.values), initial=0.0) for block in blocks)
        # But each estimate from a short window is too low.
        largest = min(largest + (1 + 3 * largest) / length, 0.99)
        correlation = np.clip(largest - 3 * (1 - largest) / np.sqrt(length), 0.02, 0.98)
        # Nearly independent draws where they are cheap, and an ESS of a fifth where dear.
        per_fold = chain.sweeps / -np.log(correlation)
        # A mask also changes on scales far longer than one lag shows.
        least = 1.6 if chain.spec.model == "ibp" else 0.4 if costs.dear else 0.7
        folds = np.clip(_CHEAP_DRAW / costs.mean_sweep / per_fold, least, 1.6)
        chain.sweeps = costs.rounded(folds * per_fold)
