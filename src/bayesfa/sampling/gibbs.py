"""Running the Gibbs chains of a model: tuning, drawing, and drawing again if need be."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from bayesfa.models import derived
from bayesfa.models.counting import truncation_share
from bayesfa.models.spec import Spec
from bayesfa.sampling.chain import Chain, tune_window, windows
from bayesfa.sampling.convergence import Mixing, invariant_mixing
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.starts import choose_starts, rival_mode
from bayesfa.sampling.state import Point, allocate, constrain
from bayesfa.sampling.workers import Workers, open_workers

DEFAULT_TUNE = 300
# A run of at least so many draws that mixed too slowly is made again, at most so many times.
_JUDGED_DRAWS, _RETRIES = 200, 2
# The ESS per draw that a run should give: where a draw takes under a millisecond, where it does
# not, and for the number of factors. At the default draws, each is safely above its limit.
_SHARE_CHEAP, _SHARE_DEAR, _SHARE_COUNT = 0.3, 0.125, 0.0375
# A buffet grows if it is nearly full in more than this share of the draws.
_CROWDED = 0.02


@dataclass(frozen=True)
class Plan:
    """How much to sample, and how to go about it."""

    draws: int
    tune: int | None
    chains: int
    cores: int
    progressbar: bool


@dataclass(frozen=True, eq=False)
class Run:
    """What a sampler returns. `spec` differs from the one asked for if the truncation grew."""

    spec: Spec
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    mixing: list[Mixing]
    tune: int
    rival: dict[str, Any] | None
    # What the fit of a user's larger model holds beside a builder's, or in its place.
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def _tune(chains: list[Chain], tune: int, plan: Plan, workers: Workers) -> list[Chain]:
    """Tune the chains, and return them with a truncation that they do not reach."""
    spec, task = chains[0].spec, workers.progress.add_task("Tuning", total=tune * len(chains))
    check_memory(spec, plan.chains, plan.draws)

    def run(chain: Chain) -> float:
        crowded = 0.0
        for index, length in enumerate(windows(tune)):
            crowded = tune_window(chain, length, first=not index)
            workers.progress.advance(task, length)
        return crowded

    crowded = np.mean(workers.map(chains[0].costs.response, run, chains))
    if spec.options["grow"] and crowded >= _CROWDED:
        return _tune(_grown(spec, chains), tune, plan, workers)
    return chains


def _draw(chains: list[Chain], draws: int, workers: Workers) -> xr.Dataset:
    spec, task = chains[0].spec, workers.progress.add_task("Sampling", total=draws * len(chains))
    free = allocate(spec, len(chains), draws)
    views = [{name: array[c] for name, array in free.items()} for c in range(len(chains))]

    def run(chain: Chain, view: Point) -> None:
        for part in chain.batches(draws):
            chain.draw(view, part)
            workers.progress.advance(task, part.stop - part.start)

    workers.map(chains[0].costs.response, run, chains, views)
    for chain, view in zip(chains, views, strict=True):
        if not np.isfinite(view["noise_variance"]).all():
            raise FloatingPointError(
                "A chain broke down numerically. Look for columns that are exact functions of "
                "others, or try fewer factors."
            )
        constrain(spec, view, chain.rng)
    return derived.posterior(spec, free)


def _shortfall(mixing: list[Mixing], total: int, cheap: bool) -> float:
    """Return by what factor the ESS falls short of what so many draws should give."""
    share = _SHARE_CHEAP if cheap else _SHARE_DEAR
    wanted = [total * (_SHARE_COUNT if m.discrete else share) / max(m.ess, 1.0) for m in mixing]
    return max([*wanted, 1.5 if total >= 4000 and not all(m.ok for m in mixing) else 0.0])


def _grown(spec: Spec, chains: list[Chain]) -> list[Chain]:
    """Continue buffet chains with more columns, all empty."""
    extra, grown = max(4, spec.k // 3), []
    spec = spec.with_loadings(n_factors=spec.k + extra)
    for chain in chains:
        point = chain.point()
        for name in ("raw_loadings", "mask"):
            point[name] = np.pad(point[name], [(0, 0), (0, extra)])
        point["column_variance"] = np.pad(point["column_variance"], (0, extra), mode="mean")
        grown.append(Chain(spec, point, chain.rng, stop=chain.stop))
    return grown


def run_gibbs(spec: Spec, plan: Plan, rng: Generator, starts: list[Point] | None = None) -> Run:
    """Find starts unless they are given, tune, and sample.

    Under the default `tune`, a run that mixed too slowly counts as more tuning, and is made
    again with more sweeps a draw.
    """
    tune = DEFAULT_TUNE if plan.tune is None else plan.tune
    retries = _RETRIES if plan.tune is None and plan.draws >= _JUDGED_DRAWS else 0
    with open_workers(plan.cores, plan.progressbar) as workers:
        starts, pilots = (starts, []) if starts else choose_starts(spec, plan.chains, rng, workers)
        each = zip(starts, rng.spawn(plan.chains), strict=True)
        chains = [Chain(spec, start, own, stop=workers.stop) for start, own in each]
        chains = _tune(chains, tune, plan, workers)
        while True:
            posterior = _draw(chains, plan.draws, workers)
            spec, costs = chains[0].spec, chains[0].costs
            if spec.options["grow"] and truncation_share(posterior["mask"].to_numpy()) > _CROWDED:
                del posterior
                chains = _tune(_grown(spec, chains), tune, plan, workers)
                continue
            mixing = invariant_mixing(posterior, keep=6)
            sweeps = np.array([chain.sweeps for chain in chains])
            cheap = sweeps.mean() * costs.mean_sweep < 1000
            shortfall = _shortfall(mixing, plan.chains * plan.draws, cheap)
            more = costs.rounded(sweeps.mean() * min(1.5 * shortfall, 8.0))
            if not retries or shortfall <= 1 or more < 1.3 * sweeps.mean():
                break
            retries -= 1
            del posterior
            for chain in chains:
                chain.sweeps = more
    stats = {"sweeps": (("chain", "draw"), np.repeat(sweeps[:, None], plan.draws, axis=1))}
    sample_stats = xr.Dataset(stats, {dim: posterior[dim] for dim in ("chain", "draw")})
    return Run(spec, posterior, sample_stats, mixing, tune, rival_mode(pilots, posterior))
