"""One Markov chain: a state, its sweeps, and the choice of how many make a draw."""

from collections.abc import Mapping
from threading import Event

import numpy as np
from numpy.random import Generator

from bayesfa.models.counting import truncation_share
from bayesfa.models.quantities import standardise
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.sampling.convergence import invariants, lag_one
from bayesfa.sampling.kernels.own_noise import move_apart
from bayesfa.sampling.kernels.types import Prior
from bayesfa.sampling.responses import Completion, LatentRows, StepCost
from bayesfa.sampling.score_products import PRODUCTS, score_products
from bayesfa.sampling.state import Point, allocate, recorded
from bayesfa.sampling.structured.clustered_rows import ClusteredRows
from bayesfa.sampling.updates import Update, update_of

# Microseconds of a draw. Below the first, more sweeps go unnoticed beside the rest of a call.
_FREE_DRAW, _CHEAP_DRAW, _DEAREST_DRAW = 40.0, 600.0, 12_000.0
# A kernel returns after about so many microseconds, so that an interrupt is not kept waiting.
_LONGEST_CALL = 100_000.0
# The tuner watches so many items, in at most so many draws, and needs at least so many.
_MONITORED, _RECORDED, _ENOUGH = 60, 200, 30
# Where the windows end. The first is mostly burn-in, but already tells a slow chain from a fast.
_WINDOWS = (0, 0.2, 0.55, 1)
# The log of the factor by which autocorrelation falls in a draw: nearly independent draws where
# they are cheap, and an ESS of a third or a fifth where they are not.
_FOLDS_CHEAP, _FOLDS, _FOLDS_DEAR = 1.6, 0.7, 0.4
# A draw may grow to this many times its fewest sweeps whatever they cost, and to this many sweeps.
_GROWTH, _MOST_SWEEPS = 8, 1000
# Where jumps are slow, the sweeps limit the mixing, so they get this many times a response's time.
_SWEEPS_FIRST = 3
# Each draw that a dear response serves has at least so many sweeps, if they cost less than it.
_SWEEPS_EACH = 2


class Costs:
    """What a model's updates cost, and so how many a draw can afford."""

    def __init__(self, spec: Spec, update: Update, response: StepCost) -> None:
        self.sweep, self.response = update.time(spec), response.time
        # The response is drawn again after `stride` sweeps.
        longest = max(update.stride, response.lasting, _SWEEPS_EACH * response.draws)
        share = _SWEEPS_FIRST if update.slow_jumps else 1
        self.stride = int(np.clip(share * self.response / self.sweep, 1, longest))
        self.mean_sweep = self.sweep + self.response / self.stride
        self.dear = self.mean_sweep > 2 * _CHEAP_DRAW
        # Where the response sets the pace, as for ratings, a spare ESS is never free.
        self.frugal = self.dear or bool(response.time and not response.lasting)
        free = min(_GROWTH, int(_FREE_DRAW / self.mean_sweep))
        self.fewest = max(1 if response.lasting or update.slow_jumps else self.stride, free)
        affordable = min(_MOST_SWEEPS, int(_DEAREST_DRAW / self.mean_sweep))
        self.most = max(_GROWTH * max(self.fewest, self.stride * update.slow_jumps), affordable)
        self.fewest = -(-self.fewest // response.draws)

    def rounded(self, sweeps: float) -> int:
        """Return the nearest affordable number of sweeps, leaning upwards."""
        return int(np.clip(sweeps + 0.7, self.fewest, self.most))


class Chain:
    """A chain that starts at the given values of the free variables. `stop` interrupts it."""

    def __init__(
        self,
        spec: Spec,
        start: Mapping[str, np.ndarray],
        rng: Generator,
        response: Completion | None = None,
        stop: Event | None = None,
    ) -> None:
        self.spec, self.rng, self.update, self.stop = spec, rng, update_of(spec), stop or Event()
        self.state, self.prior = self.update.encode(spec, start, rng)
        self.response = response or self.update.responses[type(spec.response)](spec)
        self.costs = Costs(spec, self.update, self.response.cost)
        self.sweeps, self._fresh_for = self.costs.fewest, 0.0
        # Whether a window of tuning lies behind it.
        self.warm = False
        self.learn = self.update.learn
        self._own_noise = isinstance(self.prior, Prior) and len(self.prior.noise.table) > 0

    def choose_sweep(self) -> None:
        """Take the shortcut or leave it. This looks at the state, so it is a part of tuning."""
        self.update = update_of(self.spec)
        if isinstance(self.response, LatentRows):
            self.response.adapt(self.state)
        if shortcut := self.update.shortcut:
            if shortcut.suits(self.state):
                self.update = self.update._replace(sweep=shortcut.sweep, time=shortcut.time)
            self.costs = Costs(self.spec, self.update, self.response.cost)

    def _call(self, sweeps: int, record: np.ndarray) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        if self.learn:
            self.learn(self.spec, self._rows, self.state, self.prior, self.rng)
            self.learn = None
        if self._own_noise:
            move_apart(self._rows, self.state, self.prior, self.rng)
        self.update.sweep(self._rows, self.state, self.prior, sweeps, record, self.rng)

    def advance(self, sweeps: int) -> None:
        """Make so many sweeps."""
        while sweeps:
            if not self._fresh_for:
                self._rows = self.response.complete(self.state, self.prior, self.rng)
                self._fresh_for = self.costs.stride if self.costs.response else np.inf
            repeats = int(min(self._fresh_for, sweeps, 1 + _LONGEST_CALL // self.costs.sweep))
            sweeps, self._fresh_for = sweeps - repeats, self._fresh_for - repeats
            self._call(repeats, np.empty((1, 0)))

    def point(self) -> Point:
        """Return a copy of the free variables, not yet constrained."""
        free = self.update.decode(self.spec, self.state.values[None])
        return {name: np.array(value[0]) for name, value in free.items()}

    def batches(self, draws: int) -> list[slice]:
        """Cut so many draws into runs that `draw` makes without keeping anyone waiting."""
        size = int(1 + _LONGEST_CALL / (self.sweeps * self.costs.mean_sweep))
        return [slice(start, min(start + size, draws)) for start in range(0, draws, size)]

    def record(self, draws: int, sweeps: int, products: np.ndarray | None = None) -> np.ndarray:
        """Return the state's values after every so many sweeps, for so many draws.

        A buffet's `score_products` are written too, if there is room for them.
        """
        record = np.empty((draws, len(self.state.values)))
        at_once = draws * sweeps * self.costs.sweep <= 2 * _LONGEST_CALL and not self._own_noise
        for index in range(draws):
            if at_once and self._fresh_for == np.inf:
                part = slice(index, draws)
                self._call(sweeps, record[part])
            else:
                part = slice(index, index + 1)
                self.advance(sweeps)
                record[part] = self.state.values
            if products is not None:
                products[part] = self._products(record[part])
            if part.stop == draws:
                break
        return record

    def _products(self, record: np.ndarray) -> np.ndarray:
        if isinstance(self.response, ClusteredRows):
            return self.response.products(record)
        states = self.state if len(record) == 1 else recorded(self.spec, self.state, record)
        return score_products(self._rows, states)

    @property
    def n_rows(self) -> list[int]:
        """As how many the rows of each level count in the latest sweep."""
        if isinstance(self.response, ClusteredRows):
            return [self.response.n, len(self.response.sizes)]
        return [self._rows.n]

    def draw(self, into: Arrays, part: slice) -> None:
        """Make the draws of one batch, and record them, not yet constrained."""
        products = into[PRODUCTS][part] if PRODUCTS in into else None
        record = self.record(part.stop - part.start, self.sweeps, products)
        for name, values in self.update.decode(self.spec, record).items():
            into[name][part] = values


def windows(tune: int) -> list[int]:
    """Return the lengths of the tuning windows."""
    return np.diff(sorted({round(tune * share) for share in _WINDOWS})).tolist()


def tune_window(chain: Chain, length: int, *, final: bool = True) -> float:
    """Run one window, and set the sweeps per draw from the autocorrelation of the invariants.

    Unless the choice is `final`, it makes no allowance for doubt, as the draws will show the need.
    Returns the share of the window in which a buffet chain had hardly a column to spare.
    """
    chain.choose_sweep()
    chain.advance(max(length - _RECORDED, 0) * chain.sweeps)
    length, costs = min(length, _RECORDED), chain.costs
    draws = allocate(chain.spec, length)
    for part in chain.batches(length):
        chain.draw(draws, part)
    # Where sweeps are dear, burn-in must not be mistaken for slow mixing.
    if length >= _ENOUGH and (chain.warm or not costs.dear):
        named = {name: a[None] for name, a in (standardise(chain.spec, draws) | draws).items()}
        blocks = invariants(named, spread_evenly(chain.spec.table.n_items, _MONITORED))
        if not (final or chain.update.slow_jumps):
            # A departure that switched once in a short window says nothing of its pace.
            blocks = (block for block in blocks if not block.discrete)
        largest = max(np.nanmax(lag_one(block.values), initial=0.0) for block in blocks)
        # Each estimate from a short window is too low, but their largest is three errors too high.
        largest = min(largest + (1 + 3 * largest) / length, 0.99)
        correlation = np.clip(largest - 3 * (1 - largest) / np.sqrt(length), 0.02, 0.98)
        per_fold = chain.sweeps / -np.log(correlation)
        least = _FOLDS_DEAR if costs.frugal or not final else _FOLDS
        if chain.update.slow_jumps and final:
            least = _FOLDS_CHEAP
        affordable = 0.0 if costs.frugal else _CHEAP_DRAW / costs.mean_sweep / per_fold
        folds = np.clip(affordable, least, _FOLDS_CHEAP)
        chain.sweeps = costs.rounded(folds * per_fold)
    chain.warm = True
    return truncation_share(draws["mask"], spare=1) if "mask" in draws else 0.0
