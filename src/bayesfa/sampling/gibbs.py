"""Running the Gibbs chains of a model: tuning, drawing, and running on if need be."""

from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.random import Generator

from bayesfa.fits.joining import Run, ScoreProducts
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.models.counting import truncation_share
from bayesfa.models.parts import Buffet
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.sampling.chain import Chain, tune_window, windows
from bayesfa.sampling.convergence import MIN_ESS, Mixing, invariant_mixing
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.rivals import rival_mode
from bayesfa.sampling.score_products import PRODUCTS
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import Point, allocate, constrain
from bayesfa.sampling.valleys import Stuck, lifted, two_modes
from bayesfa.sampling.workers import Workers, open_workers

DEFAULT_TUNE = 300
# Chains that go on from a like posterior, with its sweeps, need only forget where they were.
_WARM_TUNE = 25
# In a run that can be extended, tuning gives no chain more than so many times the typical sweeps.
_OWN_SWEEPS = 1.5
# A run of at least so many draws that mixed too slowly is extended, at most so many times.
_JUDGED_DRAWS, _EXTENSIONS = 200, 5
# The ESS per draw that a run should give: where a draw takes under `_CHEAP` microseconds, where it
# does not, and for a discrete quantity. At the default draws, each is safely above its limit.
_SHARE_CHEAP, _SHARE_DEAR, _SHARE_COUNT, _CHEAP = 0.3, 0.115, 0.0375, 1000.0
# Such chains make few draws, so they may be asked for this share to pass the check.
_SHARE_WARM = 0.6
# An extension aims this far past the need. A low ESS is a rough guide, and mostly too low, so the
# growth is limited, and more so the first time.
_MARGIN, _LEAST_GROWTH, _FIRST_GROWTH, _MOST_GROWTH = 1.15, 1.25, 2.0, 4.0
# From so many draws on, an R-hat above its limit also calls for an extension.
_RHAT_DRAWS = 4000
# A run that would fail the check may take so many times the usual most sweeps, if that should do.
_WITHIN_REACH = 4
# Tuning was short for a chain that proves slow, so this share of its draws goes as burn-in too.
_LATE_BURN = 0.1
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

    @property
    def extends(self) -> bool:
        """Whether a run that mixed too slowly goes on."""
        return self.tune is None and self.draws >= _JUDGED_DRAWS


class WarmStart(NamedTuple):
    """The last draws of a fit's chains, and their sweeps per draw if those are known."""

    points: list[Point]
    sweeps: int = 0


def may_grow(spec: Spec) -> bool:
    """Say whether the model is a buffet whose truncation the sampler may raise."""
    return isinstance(spec.loadings, Buffet) and spec.loadings.grow


def _tune(chains: list[Chain], lengths: list[int], plan: Plan, workers: Workers) -> list[Chain]:
    """Tune the chains in these windows, and return them with a truncation that they do not reach.

    Chains that grow keep what they have learned, and have at least one more window.
    """
    progress, left = workers.progress, list(lengths)
    task = progress.add_task("Tuning", total=sum(lengths) * len(chains))

    def run(chain: Chain, length: int) -> float:
        crowded = tune_window(chain, length, final=not plan.extends)
        progress.advance(task, length)
        return crowded

    while left:
        spec, length = chains[0].spec, left.pop(0)
        # Chains that started full are still crowded in the first window.
        judged = may_grow(spec) and (chains[0].warm or not left)
        shares = workers.map(chains[0].costs.response, run, chains, [length] * len(chains))
        if plan.extends:
            # One rare excursion in a window makes a chain look slow. The draws will tell if it is.
            typical = median_low(chain.sweeps for chain in chains)
            for chain in chains:
                chain.sweeps = min(chain.sweeps, int(_OWN_SWEEPS * typical))
        if judged and (crowded := float(np.mean(shares))) >= _CROWDED:
            chains, left = _grown(spec, chains, crowded, plan), left or [length]
            progress.update(task, completed=(sum(lengths) - sum(left)) * len(chains))
    return chains


def _draw(chains: list[Chain], free: Arrays, kept: list[int], workers: Workers) -> None:
    """Fill each chain's draws after those that it keeps."""
    spec, draws = chains[0].spec, free["noise_variance"].shape[1]
    task = workers.progress.add_task("Sampling", total=draws * len(chains) - sum(kept))

    def run(c: int, chain: Chain) -> None:
        view = {name: array[c, kept[c] :] for name, array in free.items()}
        for part in chain.batches(draws - kept[c]):
            chain.draw(view, part)
            workers.progress.advance(task, part.stop - part.start)
        if not np.isfinite(view["noise_variance"]).all():
            raise FloatingPointError(
                "A chain broke down numerically. Look for columns that are exact functions of "
                "others, or try fewer factors."
            )
        constrain(spec, view, chain.rng)

    workers.map(chains[0].costs.response, run, range(len(chains)), chains)


def _like(given: Spec, sampled: Spec) -> Spec:
    """Return the model that was asked for, with the truncation that its chains have reached."""
    return given if given.k == sampled.k else given.with_loadings(n_factors=sampled.k)


def _sweeps_needed(
    mixing: list[Mixing], total: int, chains: list[Chain], most: float, reach: float = _SHARE_CHEAP
) -> int | None:
    """Return the sweeps per draw for the ESS that so many draws should give, if that is more."""
    costs, sweeps = chains[0].costs, np.mean([chain.sweeps for chain in chains])

    def shortfall(share: float) -> float:
        return max(total * (_SHARE_COUNT if m.discrete else share) / max(m.ess, 1) for m in mixing)

    affordable = 0.0 if costs.frugal else _CHEAP / (costs.mean_sweep * sweeps) / _LEAST_GROWTH
    # Fewer draws than the default still pass the check, if a share within `reach` is enough.
    needed = _MARGIN * MIN_ESS / total
    least = max(_SHARE_DEAR, needed) if needed <= reach else _SHARE_DEAR
    growth = max(shortfall(least), min(shortfall(_SHARE_CHEAP), affordable))
    if growth <= 1 and (total < _RHAT_DRAWS or all(m.ok for m in mixing)):
        return None
    wanted = np.ceil(sweeps * np.clip(_MARGIN * growth, _LEAST_GROWTH, most))
    more = costs.rounded(wanted)
    failing = total >= _RHAT_DRAWS and not all(m.ok for m in mixing)
    if failing and growth * sweeps <= _WITHIN_REACH * costs.most:
        more = min(int(wanted), _WITHIN_REACH * costs.most)
    return more if more > sweeps else None


def _is_in_vain(chains: list[Chain], mixing: list[Mixing]) -> bool:
    """Say whether buffet chains have been apart for too much of the longest run that they may make.

    Those draws would be kept, so the run would fail even if the chains met at once.
    """
    first = chains[0]
    is_late = _MOST_GROWTH * min(chain.sweeps for chain in chains) >= first.costs.most
    return isinstance(first.spec.loadings, Buffet) and is_late and any(m.is_apart for m in mixing)


def _thin(chains: list[Chain], free: Arrays, sweeps: int) -> list[int]:
    """Thin the draws so far to the new sweeps per draw, in place. Return how many each keeps."""
    draws, kept = free["noise_variance"].shape[1], []
    usable = draws - int(_LATE_BURN * draws)
    for c, chain in enumerate(chains):
        at = draws - usable + spread_evenly(usable, max(usable * chain.sweeps // sweeps, 1))
        for array in free.values():
            array[c, : len(at)] = array[c, at]
        kept.append(len(at))
        chain.choose_sweep()
        chain.sweeps = sweeps
    return kept


def _grown(spec: Spec, chains: list[Chain], crowded: float, plan: Plan) -> list[Chain]:
    """Continue buffet chains with empty columns added: the more, the more often they were full."""
    extra, grown = max(4, int(spec.k * (1 / 3 + crowded / 2))), []
    spec = spec.with_loadings(n_factors=spec.k + extra)
    check_memory(spec, plan.chains, plan.draws)
    for chain in chains:
        point = chain.point()
        for name in ("raw_loadings", "mask"):
            point[name] = np.pad(point[name], [(0, 0), (0, extra)])
        widths = [(0, 0)] * (point["column_variance"].ndim - 1) + [(0, extra)]
        point["column_variance"] = np.pad(point["column_variance"], widths, mode="mean")
        wider = Chain(spec, point, chain.rng, chain.response, chain.stop)
        wider.sweeps, wider.warm = wider.costs.rounded(chain.sweeps), chain.warm
        grown.append(wider)
    return grown


def run_gibbs(
    spec: Spec, plan: Plan, rng: Generator, warm: WarmStart | None = None
) -> tuple[Run, list[Mixing]]:
    """Find starts unless they are given, tune, and sample. Also return the slowest quantities.

    Under the default `tune`, a run that mixed too slowly goes on with more sweeps a draw, and its
    draws so far are thinned to match.
    """
    tune, extensions = DEFAULT_TUNE if plan.tune is None else plan.tune, _EXTENSIONS * plan.extends
    given, spec = spec, spec.counted
    with open_workers(plan.cores, plan.progressbar) as workers:
        starts, pilots = (
            (warm.points, []) if warm else choose_starts(spec, plan.chains, rng, workers)
        )
        each = zip(starts, rng.spawn(plan.chains), strict=True)
        chains = [Chain(spec, start, own, stop=workers.stop) for start, own in each]
        lengths, reach = windows(tune), _SHARE_CHEAP
        if warm and warm.sweeps and plan.extends:
            lengths, reach = [tune := _WARM_TUNE], _SHARE_WARM
            for chain in chains:
                chain.sweeps = warm.sweeps
        chains, kept = _tune(chains, lengths, plan, workers), None
        unlifted: list[Chain] = []
        while True:
            spec = chains[0].spec
            if kept is None:
                free, kept = allocate(spec, plan.chains, plan.draws), [0] * plan.chains
                if isinstance(spec.loadings, Buffet) and not warm:
                    free[PRODUCTS] = np.empty((plan.chains, plan.draws, 2, spec.k, spec.k))
            try:
                _draw(chains, free, kept, workers)
            except Stuck:
                chains, kept = unlifted, None
                continue
            posterior = posterior_of(given := _like(given, spec), free)
            if may_grow(spec) and (crowded := truncation_share(free["mask"])) > _CROWDED:
                del posterior
                chains = _grown(spec, chains, crowded, plan)
                chains, kept = _tune(chains, lengths[-1:], plan, workers), None
                continue
            mixing = invariant_mixing(posterior, keep=6)
            most = _FIRST_GROWTH if extensions == _EXTENSIONS else _MOST_GROWTH
            more = _sweeps_needed(mixing, plan.chains * plan.draws, chains, most, reach)
            # A refit is not aligned or summarised, so it needs no ESS to spare.
            is_enough = warm and all(m.ok for m in mixing)
            if not extensions or more is None or is_enough or _is_in_vain(chains, mixing):
                break
            del posterior
            may_lift = not unlifted and extensions >= _EXTENSIONS - 1
            if may_lift and (new := lifted(chains, free["noise_variance"], workers)):
                chains, unlifted, kept = new, chains, [0] * plan.chains
                continue
            extensions, kept = extensions - 1, _thin(chains, free, more)
    sweeps = np.array([chain.sweeps for chain in chains])
    stats = {"sweeps": (("chain", "draw"), np.repeat(sweeps[:, None], plan.draws, axis=1))}
    sample_stats = xr.Dataset(stats, {dim: posterior[dim] for dim in ("chain", "draw")})
    products = ScoreProducts(free[PRODUCTS], chains[0].n_rows) if PRODUCTS in free else None
    rival = rival_mode(given, pilots, posterior)
    modes = two_modes(chains[0], free["noise_variance"])
    return Run(given, posterior, sample_stats, tune, rival, products, modes), mixing
