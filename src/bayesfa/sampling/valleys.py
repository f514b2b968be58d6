"""Helping chains across the valley between two modes, by umbrella sampling.

Where two sets of items compete for a factor, their noise variances have two levels, and chains
seldom pass between them. The sweeps can then target the posterior times a lift w >= 1 along a
contrast of those variances, which is learned so that the way is level (Torrie and Valleau 1977). A
state is kept with chance 1 / w, and the kept ones form a Markov chain on the posterior itself.
"""

from typing import Any

import numpy as np

from bayesfa.sampling.chain import Chain
from bayesfa.sampling.convergence import MIN_ESS, array_stats
from bayesfa.sampling.kernels.types import Lift, Prior
from bayesfa.sampling.workers import Workers

# Learning a lift pays where the contrast has at most this ESS.
_SLOW_ESS = MIN_ESS / 3
# Means of so many successive draws show the levels, and so many items are in the contrast.
_BATCH, _ITEMS = 10, 8
# The way between them has so many knots. A valley's log density is this far below both its rims.
_KNOTS, _LEAST_DEPTH = 10, 1.0
# The lift is learned in rounds, in which each chain visits so many states, so many sweeps apart.
_VISITS, _SWEEPS, _FEWEST_ROUNDS, _MOST_ROUNDS = 250, 2, 6, 24
# A chain is stuck if it would keep less than this share of a round, or refuses so many in a row.
_LEAST_KEPT, _PATIENCE = 0.02, 10_000
# So many items are named for telling two modes apart.
_NAMED = 3


class Stuck(Exception):
    """The lift holds a chain where the posterior has next to no mass."""


class LiftedChain(Chain):
    """A chain on the lifted posterior. Its `sweeps` are the average for each draw that it keeps."""

    kept_share = 1.0

    def use(self, lift: Lift) -> None:
        """Take this lift for the sweeps to come."""
        noise = self.prior.noise._replace(lift=lift._replace(noise=self.state.noise))
        self.prior = self.prior._replace(noise=noise)

    def visit(self, count: int, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return states of the lifted posterior, and their positions."""
        record = super().record(count, sweeps)
        noise = self.update.decode(self.spec, record)["noise_variance"]
        return record, np.log(noise) @ self.prior.noise.lift.weights

    def record(self, draws: int, sweeps: int, products: np.ndarray | None = None) -> np.ndarray:
        """Return so many states of the posterior."""
        kept, refused, apart = [], 0, max(round(sweeps * self.kept_share), 1)
        while draws:
            record, positions = self.visit(draws, apart)
            is_kept = self.rng.exponential(size=draws) >= _heights(self.prior.noise.lift, positions)
            refused = 0 if is_kept.any() else refused + draws
            if refused > _PATIENCE:
                raise Stuck
            kept.append(record[is_kept])
            draws -= len(kept[-1])
        return np.concatenate(kept)


def _heights(lift: Lift, positions: np.ndarray) -> np.ndarray:
    return np.interp(positions, np.linspace(lift.low, lift.high, len(lift.heights)), lift.heights)


def _visits(lift: Lift, positions: np.ndarray) -> np.ndarray:
    """Count the positions within half a step of each knot, and one more."""
    half = (lift.high - lift.low) / (_KNOTS - 1) / 2
    return 1.0 + np.histogram(positions, _KNOTS, (lift.low - half, lift.high + half))[0]


def _slowest_contrast(logs: np.ndarray) -> np.ndarray:
    """Return weights for the slowest of (batch, draw, item) values, which move together."""
    within = np.sqrt(logs.var(axis=1).mean(axis=0))
    means = logs.mean(axis=1) / within
    items, weights = np.argsort(-means.var(axis=0))[:_ITEMS], np.zeros(len(within))
    weights[items] = np.linalg.eigh(np.atleast_2d(np.cov(means[:, items].T)))[1][:, -1]
    return weights / within


def _two_levels(means: np.ndarray) -> tuple[float, float]:
    """Return the medians of the two groups that leave the least variance within them."""
    ordered, below = np.sort(means), np.arange(1, len(means))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    low, high = np.split(ordered, [between.argmax() + 1])
    return float(np.median(low)), float(np.median(high))


def find_valley(noise: np.ndarray) -> Lift | None:
    """Return a flat lift for (chain, draw, item) variances, if they seldom change their mode."""
    chains, draws, p = noise.shape
    logs = np.log(noise[:, : draws - draws % _BATCH]).reshape(-1, _BATCH, p)
    weights = _slowest_contrast(logs)
    positions = logs @ weights
    if not array_stats.ess(positions.reshape(chains, -1)) < _SLOW_ESS:
        return None
    lift = Lift(weights, *_two_levels(positions.mean(axis=1)), np.zeros(_KNOTS))
    visits = _visits(lift, positions)
    rims = np.minimum(np.maximum.accumulate(visits), np.maximum.accumulate(visits[::-1])[::-1])
    return lift if np.log(rims / visits).max() > _LEAST_DEPTH else None


def _learn(chains: list[LiftedChain], lift: Lift, workers: Workers) -> float | None:
    """Level the way in rounds, and return the share of states to be kept, unless that fails.

    The log density's slope between two knots is an average over the rounds, by how often both were
    visited (Berg 1996). The mode that holds the chains is never lifted, lest that keep them there.
    """
    costs, (slopes, weights) = chains[0].costs, np.zeros((2, _KNOTS - 1))
    has_seen = np.zeros((len(chains), 2), bool)

    def explore(chain: LiftedChain, lift: Lift) -> np.ndarray:
        chain.choose_sweep()
        chain.use(lift)
        return chain.visit(_VISITS, _SWEEPS * costs.fewest)[1]

    for done in range(1, _MOST_ROUNDS + 1):
        seen = np.array(workers.map(costs.response, explore, chains, [lift] * len(chains)))
        has_seen |= np.column_stack([seen.min(axis=1) < lift.low, seen.max(axis=1) > lift.high])
        shares = np.exp(-_heights(lift, seen)).mean(axis=1)
        # Chains that had only left a mode would hide it from the convergence check.
        if done >= _FEWEST_ROUNDS and has_seen.all() and shares.min() > _LEAST_KEPT:
            return float(shares.mean())
        visits = _visits(lift, seen)
        weight = 1 / (1 / visits[1:] + 1 / visits[:-1])
        slopes += weight * np.diff(np.log(visits) - lift.heights)
        weights += weight
        logs = np.r_[0, np.cumsum(slopes / weights)]
        level = logs[0] if visits[0] > visits[-1] else logs[-1]
        lift = lift._replace(heights=np.maximum(level - logs, 0))
    return None


def lifted(chains: list[Chain], noise: np.ndarray, workers: Workers) -> list[Chain] | None:
    """Return new chains that cross the valley which these draws show, if they can learn to.

    Buffets and the general sweep's models are not lifted.
    """
    first = chains[0]
    can_lift = isinstance(first.prior, Prior) and noise.ndim == 3 and not first.update.slow_jumps
    if not can_lift or (lift := find_valley(noise)) is None:
        return None
    new = [LiftedChain(old.spec, old.point(), old.rng.spawn(1)[0], stop=old.stop) for old in chains]
    task = workers.progress.add_task("Joining two modes", total=None)
    share = _learn(new, lift, workers)
    workers.progress.remove_task(task)
    if share is None:
        return None
    for chain, old in zip(new, chains, strict=True):
        chain.kept_share, chain.sweeps = share, max(old.sweeps, round(first.costs.fewest / share))
    return list(new)


def two_modes(chain: Chain, noise: np.ndarray) -> dict[str, Any] | None:
    """Return the items that tell a lifted run's modes apart, and the lesser one's share."""
    if not isinstance(chain, LiftedChain):
        return None
    lift, logs = chain.prior.noise.lift, np.log(noise.reshape(-1, noise.shape[-1]))
    is_high = logs @ lift.weights > (lift.low + lift.high) / 2
    if is_high.all() or not is_high.any():
        return None
    gaps = np.abs(logs[is_high].mean(axis=0) - logs[~is_high].mean(axis=0)) / logs.std(axis=0)
    items = chain.spec.table.items[np.argsort(-gaps)[:_NAMED]].astype(str).tolist()
    return {"items": items, "share": float(min(is_high.mean(), 1 - is_high.mean()))}
