"""Where chains start. Short pilot chains find the highest of the posterior's modes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import linalg

from bayesfa.models.directions import leads_of, signs_of
from bayesfa.models.leading_axes import principal_axes
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.rows import reduce_rows
from bayesfa.sampling.chain import Chain, Costs
from bayesfa.sampling.links import first_transformations
from bayesfa.sampling.responses import NormalRows, WeightedRows, normal_scores
from bayesfa.sampling.state import Point, recorded, whitened
from bayesfa.sampling.structured.first_points import cells_of, simplified, start_from
from bayesfa.sampling.structured.level_points import joined_cells, plain_levels
from bayesfa.sampling.updates import update_of
from bayesfa.sampling.workers import Workers

# As many pilots run in a round as so many microseconds pay for, within these limits.
_BUDGET, _FEWEST_PILOTS, _PILOTS = 4e6, 6, 24
_ROUNDS = 8
# A pilot burns in for some sweeps, and then looks at its height so often, so many sweeps apart.
_BURN, _LOOKS, _SWEEPS_PER_LOOK = 50, 10, 4
# Most posteriors have one mode, which all pilots reach in this many sweeps.
_SHORT_BURN, _BUFFET_BURN = 15, 500
# Among so many items, a small factor takes long to emerge.
_MANY_ITEMS = 150
# While it burns in, a pilot chooses its sweep again after so many.
_LEG = 5
# In standard errors of a height: the range of 24 pilots in one mode, a real gain, and a tie.
_ONE_MODE, _GAIN, _TIE = 7, 2, 3


@dataclass(frozen=True, eq=False)
class Pilot:
    """Where a pilot ended, its mean log-likelihood with a standard error, and its uniquenesses."""

    point: Point
    height: float
    error: float
    uniqueness: np.ndarray


# A start for each chain, and the pilots.
Starts = tuple[list[Point], list[Pilot]]


def _point(spec: Spec, loadings: np.ndarray, noise: np.ndarray, thresholds: np.ndarray) -> Point:
    """Complete loadings and noise to values of all the free variables."""
    k = spec.k
    values = {
        "raw_loadings": loadings,
        "free_loadings": loadings[spec.structure.occupied("loadings")[0]],
        "mask": loadings != 0,
        "concentration": np.array(1.0),
        "column_variance": np.full(
            (len(spec.loadings.views), k) if spec.loadings.views else k, 0.2
        ),
        "loading_variance": np.ones(len(noise)),
        "corr_cholesky": np.eye(k),
        "noise_variance": noise.mean() if spec.noise.equal_noise else noise,
        "raw_mean": np.zeros(spec.table.has_mean.sum()),
        "raw_effects": np.zeros((len(spec.rows.design) - 1, len(noise))),
        "raw_thresholds": thresholds,
        "raw_nu": np.array(5.0),
    }
    values["raw_skew"], values["raw_skew_tail"] = first_transformations(spec)
    return {name: values[name] for name in spec.variables}


def _principal_loadings(spec: Spec) -> np.ndarray:
    axes, eigenvalues = principal_axes(
        normal_scores(spec)[0] if spec.table.categories else spec.rows
    )
    loadings = np.zeros((spec.table.n_items, spec.k))
    k = min(loadings.shape[1], len(eigenvalues))
    loadings[:, :k] = 0.9 * axes[:, :k] * np.sqrt(eigenvalues[:k])
    return loadings


def _full_and_empty(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start every other chain with all columns full, and the rest with none."""
    full = _principal_loadings(spec)
    thresholds = normal_scores(spec)[1] if spec.table.categories else np.empty(0)
    return [
        _point(spec, loadings, np.clip(1 - np.sum(loadings**2, axis=1), 0.1, 1), thresholds)
        for loadings in ([full, np.zeros_like(full)] * chains)[:chains]
    ], []


class _Search:
    """Runs pilots on one model."""

    def __init__(self, spec: Spec, rng: Generator, workers: Workers) -> None:
        self.spec, self.rng, self.workers = spec, rng, workers
        self.thresholds, rows = np.empty(0), spec.rows
        if spec.table.categories:
            # Normal scores have the same modes as the categories, at a fraction of the cost.
            rows, self.thresholds = normal_scores(spec)
            rows = reduce_rows(rows.columns.T, rows.design.T, 0.0, 1.0)
        student = "raw_nu" in spec.variables
        self.response = WeightedRows(spec) if student else NormalRows(spec, rows)
        self.cells = spec.table.n_obs * len(rows.columns) if student else rows.columns.size
        cost = Costs(spec, update_of(spec), self.response.cost).mean_sweep
        affordable = _BUDGET / (cost * (_BURN + _LOOKS * _SWEEPS_PER_LOOK))
        self.count = int(np.clip(affordable, _FEWEST_PILOTS, _PILOTS))
        columns = np.nan_to_num(rows.columns)
        self.columns = columns * np.sqrt(len(columns) / np.sum(columns**2))

    def through(self, items: np.ndarray) -> Point:
        """Return a start whose factors are these items.

        Modes differ mostly in which items their factors lean on.
        """
        loadings = 0.95 * self.columns @ np.linalg.qr(self.columns[items].T)[0]
        noise = np.sum(self.columns**2, axis=1) - np.sum(loadings**2, axis=1)
        return _point(self.spec, loadings, noise + 1e-3, self.thresholds)

    def principal(self) -> Point:
        """Return the start at the principal axes."""
        noise = np.full(self.spec.table.n_items, 0.5)
        return _point(self.spec, _principal_loadings(self.spec), noise, self.thresholds)

    def at_random(self) -> Point:
        """Return a start that knows nothing of the data."""
        p, k = self.spec.table.n_items, self.spec.k
        loadings = self.rng.normal(size=(p, k)) * np.sqrt(0.5 / max(k, 1))
        return _point(self.spec, loadings, self.rng.uniform(0.1, 0.9, p), self.thresholds)

    def neighbours(self, pilot: Pilot) -> list[Point]:
        """Return starts that keep all but one of the items that a pilot's factors lean on."""
        k = self.spec.k
        weighted = pilot.point["raw_loadings"].T / np.sqrt(pilot.point["noise_variance"])
        order = linalg.qr(weighted, mode="r", pivoting=True)[1]
        newcomers = np.resize(self.rng.permutation(order[k:]), self.count)
        # The last items hold the weakest factors, which are the likeliest to have a rival.
        leaving = np.maximum(k - self.rng.geometric(0.5, self.count), 0)
        return [
            self.through(np.append(np.delete(order[:k], old), new))
            for old, new in zip(leaving, newcomers, strict=True)
        ]

    def run(self, starts: list[Point], looks: int = _LOOKS, *, short: bool = False) -> list[Pilot]:
        """Run a pilot from each start."""
        burn, apart = (_SHORT_BURN, 1) if short else (_BURN, _SWEEPS_PER_LOOK)

        def pilot(start: Point, rng: Generator) -> Pilot:
            chain = Chain(self.spec, start, rng, self.response, self.workers.stop)
            leg = _LEG if chain.update.shortcut and chain.costs.dear else burn
            for _ in range(burn // leg):
                # Pilots look for modes, so they keep the scores integrated out while that is cheap.
                if self.spec.table.n_items >= _MANY_ITEMS:
                    chain.choose_sweep()
                chain.advance(leg)
            record, heights, uniqueness = chain.record(looks, apart), np.empty(looks), 0.0
            for part in chunks(looks, self.cells):
                states = recorded(self.spec, chain.state, record[part])
                heights[part] = self.response.log_likelihood(states)
                common = np.sum(whitened(states) ** 2, axis=2)
                uniqueness += np.sum(states.noise / (states.noise + common), axis=0)
            # A short pilot that is still climbing must not pass off its climb as its error.
            spread = np.diff(heights).std(ddof=1) / np.sqrt(2) if short else heights.std(ddof=1)
            error = spread / np.sqrt(looks)
            return Pilot(chain.point(), heights.mean(), error, np.asarray(uniqueness) / looks)

        rngs = self.rng.spawn(len(starts))
        return _ranked(self.workers.map(self.response.cost.time, pilot, starts, rngs))


def _ranked(pilots: Iterable[Pilot]) -> list[Pilot]:
    return sorted(pilots, key=lambda pilot: -pilot.height)


def _error(pilots: list[Pilot]) -> float:
    return float(np.median([pilot.error for pilot in pilots]))


def _disagree(pilots: list[Pilot]) -> bool:
    """Say whether the pilots are in several modes. Among many items, the lower half may be late."""
    last = len(pilots) // 2 if len(pilots[0].uniqueness) >= _MANY_ITEMS else -1
    return pilots[0].height - pilots[last].height >= _ONE_MODE * _error(pilots)


def _settle(search: _Search, starts: list[Point], chains: int, rounds: int = 0) -> Starts:
    """Run pilots, and search on for so many rounds if they disagree.

    The chains are spread over the pilots that cannot be told from the best, so that modes of
    equal height show up as chains that disagree.
    """
    pilots, idle = search.run(starts, short=True), 0
    if _disagree(pilots):
        pilots = search.run([pilot.point for pilot in pilots])
    if _disagree(pilots):
        for _ in range(rounds):
            best = pilots[0]
            pilots = _ranked(pilots + search.run(search.neighbours(best)))
            idle = 0 if pilots[0].height > best.height + _GAIN * _error(pilots) else idle + 1
            if idle == (3 if search.count == _PILOTS else 1):
                break
        # Modes may now be close in height, so measure the leaders better.
        pilots = search.run([pilot.point for pilot in pilots[: search.count // 2 + 1]], 5 * _LOOKS)
    ties = sum(pilot.height >= pilots[0].height - _TIE * _error(pilots) for pilot in pilots)
    return [pilots[i].point for i in np.linspace(0, ties - 1, chains).round().astype(int)], pilots


def _principal(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start a model that has one mode."""
    search = _Search(spec, rng, workers)
    return _settle(search, [search.principal(), *(search.at_random() for _ in range(3))], chains)


def _modes(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start an exploratory model in the highest mode that a search finds."""
    if not spec.k:
        return _principal(spec, chains, rng, workers)
    search, p = _Search(spec, rng, workers), spec.table.n_items
    # Every view has the same chance, so that some starts pass through a small one's factors.
    view_of = spec.structure.view_of
    chances = 1 / np.bincount(view_of)[view_of] / (view_of.max() + 1)
    starts = [
        search.through(rng.choice(p, spec.k, replace=False, p=chances))
        if i % 2
        else search.at_random()
        for i in range(1, search.count)
    ]
    return _settle(search, [search.principal(), *starts], chains, _ROUNDS)


def _pattern(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start named factors as `align` will point them, so that chains and signed priors agree."""
    search, free = _Search(spec, rng, workers), spec.structure.occupied("loadings")[0]
    starts, pilots = _settle(search, [search.at_random() for _ in range(search.count)], chains)
    leads = leads_of(spec.parts.pattern)

    def oriented(point: Point) -> Point:
        loadings = np.zeros(free.shape)
        loadings[free] = point["free_loadings"]
        signs = signs_of(loadings, None, leads)
        point = point | {"free_loadings": (loadings * signs)[free]}
        if "corr_cholesky" in point:
            point["corr_cholesky"] = point["corr_cholesky"] * np.outer(signs, signs)
        return point

    return list(map(oriented, starts)), pilots


def _simplified(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start a structure where the nearest plain model would start."""
    plain = simplified(spec)
    starts = choose_starts(plain, chains, rng, workers)[0]
    return [start_from(spec, cells_of(plain, point)) for point in starts], []


def _by_level(spec: Spec, chains: int, rng: Generator, workers: Workers) -> Starts:
    """Start two levels where a plain model of each one's rough covariance would start."""
    each = []
    for plain in plain_levels(spec):
        starts = choose_starts(plain, chains, rng, workers)[0]
        if "mask" in plain.variables:
            # The special sweep finds a sparse pattern far sooner.
            pilots = [Chain(plain, start, rng, stop=workers.stop) for start in starts]
            for pilot in pilots:
                pilot.advance(_BUFFET_BURN)
            starts = [pilot.point() for pilot in pilots]
        each.append([cells_of(plain, point) for point in starts])
    return [start_from(spec, joined_cells(spec, own)) for own in zip(*each, strict=True)], []


STARTS: dict[str, Callable[[Spec, int, Generator, Workers], Starts]] = {
    "simplified": _simplified,
    "by level": _by_level,
    "modes": _modes,
    "principal": _principal,
    "pattern": _pattern,
    "full and empty": _full_and_empty,
}


def choose_starts(
    spec: Spec, chains: int, rng: Generator, workers: Workers | None = None
) -> Starts:
    """Return a start for each chain, and the pilots."""
    return STARTS[update_of(spec).starts](spec, chains, rng, workers or Workers())
