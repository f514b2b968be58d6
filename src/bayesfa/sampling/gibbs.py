"""Running the Gibbs chains of a model.

Chains are threads, because the kernels release the interpreter lock. So a script needs no main
guard, draws go straight into their final arrays, and each chain's own generator makes the result
independent of the number of cores.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numba.core import event
from numpy.random import Generator
from rich.console import Console
from rich.progress import Progress

from bayesfa.models import derived
from bayesfa.models.counting import truncation_share
from bayesfa.models.spec import Spec
from bayesfa.sampling.chain import Chain, Costs, Tuner
from bayesfa.sampling.convergence import COUNT, Mixing, invariant_mixing
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.starts import Point, choose_starts, rival_mode
from bayesfa.sampling.state import allocate, constrain

DEFAULT_TUNE = 300
_RETRIES = 2
# Below this many microseconds at a time, threads would spend their time waiting for the lock.
_WORTH_A_THREAD = 300.0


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


class _CompilationNotice(event.Listener):
    """Explains the wait, when numba finds no cached kernel."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("bayesfa"):
            self.given = True
            print(
                "bayesfa is compiling the sampler for this kind of model. It happens once per "
                "installation, and takes up to half a minute.",
                file=sys.stderr,
            )

    def on_end(self, ended: event.Event) -> None:
        pass


class _Workers:
    """Threads that stop at their next draw when the caller is interrupted."""

    def __init__(self, pool: ThreadPoolExecutor, progress: Progress) -> None:
        self.pool, self.progress, self.stop = pool, progress, threading.Event()

    def repeat(
        self, title: str, times: int, steps: list[Callable[[int], None]], cost: float
    ) -> None:
        """Call each of `steps` with 0, 1, ... `times` - 1, where a call has this `cost`."""
        task = self.progress.add_task(title, total=times * len(steps))

        def run(step: Callable[[int], None]) -> None:
            for start in range(0, times, 20):
                for index in range(start, min(start + 20, times)):
                    if self.stop.is_set():
                        return
                    step(index)
                self.progress.advance(task, min(20, times - start))

        list((self.pool.map if cost > _WORTH_A_THREAD else map)(run, steps))


@contextmanager
def _workers(plan: Plan) -> Iterator[_Workers]:
    progress = Progress(console=Console(stderr=True), disable=not plan.progressbar)
    with (
        event.install_listener("numba:compile", _CompilationNotice()),
        ThreadPoolExecutor(plan.cores) as pool,
    ):
        workers = _Workers(pool, progress)
        if plan.progressbar:
            progress.start()
        try:
            yield workers
        finally:
            workers.stop.set()
            pool.shutdown(cancel_futures=True)
            if plan.progressbar:
                progress.stop()


def _draw_cost(chains: list[Chain]) -> float:
    """Return about how long a chain runs without the interpreter lock, at a time."""
    costs = chains[0].costs
    sweeps = min(chain.sweeps for chain in chains)
    return max(costs.response * min(sweeps / costs.stride, 1), costs.sweep * sweeps)


def _tune(chains: list[Chain], tune: int, plan: Plan, workers: _Workers) -> list[Chain]:
    """Tune the chains, and return them with a truncation that they do not reach."""
    while True:
        spec, tuners = chains[0].spec, [Tuner(chain, tune) for chain in chains]
        check_memory(spec, plan.chains, plan.draws)
        steps: list[Any] = [lambda _, tuner=tuner: tuner.step() for tuner in tuners]
        # Buffet chains soon need many sweeps a draw.
        workers.repeat("Tuning", tune, steps, np.inf if spec.model == "ibp" else _draw_cost(chains))
        if not spec.options.grow or np.mean([tuner.crowded for tuner in tuners]) < 0.02:
            return chains
        chains = _grown(spec, chains)


def _draw(chains: list[Chain], draws: int, workers: _Workers) -> xr.Dataset:
    spec = chains[0].spec
    free = allocate(spec, len(chains), draws)
    views = [{name: array[c] for name, array in free.items()} for c in range(len(chains))]
    steps: list[Any] = [
        lambda index, chain=chain, view=view: chain.draw(view, index)
        for chain, view in zip(chains, views, strict=True)
    ]
    workers.repeat("Sampling", draws, steps, _draw_cost(chains))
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
    share = 0.3 if cheap else 0.125
    wanted = [total * (0.0375 if m.quantity == COUNT else share) / max(m.ess, 1.0) for m in mixing]
    return max([*wanted, 1.5 if total >= 4000 and not all(m.ok for m in mixing) else 0.0])


def _grown(spec: Spec, chains: list[Chain]) -> list[Chain]:
    """Continue buffet chains with more columns, all empty."""
    extra = max(4, spec.options.n_factors // 3)
    spec = replace(spec, options=replace(spec.options, n_factors=spec.options.n_factors + extra))
    grown = []
    for chain in chains:
        point = chain.point()
        for name in ("raw_loadings", "mask"):
            point[name] = np.pad(point[name], [(0, 0), (0, extra)])
        point["column_variance"] = np.pad(point["column_variance"], (0, extra), mode="mean")
        grown.append(Chain(spec, point, chain.rng))
    return grown


def run_gibbs(spec: Spec, plan: Plan, rng: Generator, starts: list[Point] | None = None) -> Run:
    """Find starts unless they are given, tune, and sample.

    Under the default `tune`, a run that mixed too slowly counts as more tuning, and is made
    again with more sweeps a draw.
    """
    tune = DEFAULT_TUNE if plan.tune is None else plan.tune
    retries = _RETRIES if plan.tune is None and plan.draws >= 200 else 0
    with _workers(plan) as workers:
        pilots: list[Any] = []
        if starts is None:
            costs = Costs(spec)
            mapper = workers.pool.map if max(costs.sweep, costs.response) > _WORTH_A_THREAD else map
            starts, pilots = choose_starts(spec, plan.chains, rng, mapper)
        chains = [Chain(spec, s, r) for s, r in zip(starts, rng.spawn(plan.chains), strict=True)]
        chains = _tune(chains, tune, plan, workers)
        while True:
            posterior = _draw(chains, plan.draws, workers)
            spec, costs = chains[0].spec, chains[0].costs
            if spec.options.grow and truncation_share(posterior["mask"].to_numpy()) > 0.02:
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
