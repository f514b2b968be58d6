"""Where chains start. Short pilot chains find the highest of the posterior's modes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy import linalg

from bayesfa.models.identification import principal_axes
from bayesfa.models.spec import Spec
from bayesfa.models.statistics import reduce_rows
from bayesfa.sampling.chain import Chain, Costs
from bayesfa.sampling.responses import Normal, StudentT, normal_scores

Point = dict[str, np.ndarray]
Mapper = Callable[..., Iterable[Any]]

_PILOTS, _ROUNDS = 24, 8
_BURN, _LOOKS, _SWEEPS_PER_LOOK = 50, 10, 4
_BUDGET = 4e6
# A mode whose mean log-likelihood is further below the best than this is not worth a word.
_RIVAL_GAP = 10.0


@dataclass(frozen=True, eq=False)
class Pilot:
    """Where a pilot ended, its mean log-likelihood with a standard error, and its uniquenesses."""

    point: Point
    height: float
    error: float
    uniqueness: np.ndarray


def _point(spec: Spec, loadings: np.ndarray, noise: np.ndarray, thresholds: np.ndarray) -> Point:
    """Complete loadings and noise to values of all the free variables."""
    k = spec.options.n_factors
    values = {
        "raw_loadings": loadings,
        "free_loadings": loadings[spec.free],
        "mask": loadings != 0,
        "concentration": np.array(1.0),
        "column_variance": np.full(k, 0.2),
        "corr_cholesky": np.eye(k),
        "noise_variance": noise if spec.dims["noise_variance"] else noise.mean(),
        "raw_mean": np.zeros(spec.has_mean.sum()),
        "raw_thresholds": thresholds,
        "raw_nu": np.array(5.0),
    }
    return {name: values[name] for name in spec.dims}


def _principal_loadings(spec: Spec) -> np.ndarray:
    axes, eigenvalues = principal_axes(
        normal_scores(spec)[0] if spec.table.categories else spec.rows
    )
    loadings = np.zeros((spec.table.n_items, spec.options.n_factors))
    k = min(loadings.shape[1], len(eigenvalues))
    loadings[:, :k] = 0.9 * axes[:, :k] * np.sqrt(eigenvalues[:k])
    return loadings


def buffet_starts(spec: Spec, chains: int) -> list[Point]:
    """Start every other chain with all columns full, and the rest with none."""
    full = _principal_loadings(spec)
    thresholds = normal_scores(spec)[1] if spec.table.categories else np.empty(0)
    return [
        _point(spec, loadings, np.clip(1 - np.sum(loadings**2, axis=1), 0.1, 1), thresholds)
        for loadings in ([full, np.zeros_like(full)] * chains)[:chains]
    ]


class _Search:
    """Runs pilots on one model."""

    def __init__(self, spec: Spec, rng: Generator, mapper: Mapper) -> None:
        self.spec, self.rng, self.mapper = spec, rng, mapper
        self.thresholds, rows, cost = np.empty(0), spec.rows, Costs(spec).mean_sweep
        if spec.table.categories:
            # Normal scores have the same modes as the categories, at a fraction of the cost.
            rows, self.thresholds = normal_scores(spec)
            rows, cost = reduce_rows(rows.columns.T), Costs(spec).sweep
        self.response = StudentT(spec) if "raw_nu" in spec.dims else Normal(spec, rows)
        self.count = int(
            np.clip(_BUDGET / (cost * (_BURN + _LOOKS * _SWEEPS_PER_LOOK)), 6, _PILOTS)
        )
        columns = np.nan_to_num(rows.columns)
        self.columns = columns * np.sqrt(len(columns) / np.sum(columns**2))

    def through(self, items: np.ndarray) -> Point:
        """Return a start whose factors are these items.

        Modes differ mostly in which items their factors lean on.
        """
        loadings = 0.95 * self.columns @ np.linalg.qr(self.columns[items].T)[0]
        noise = np.sum(self.columns**2, axis=1) - np.sum(loadings**2, axis=1)
        return _point(self.spec, loadings, noise + 1e-3, self.thresholds)

    def at_random(self) -> Point:
        """Return a start that knows nothing of the data."""
        p, k = self.spec.table.n_items, self.spec.options.n_factors
        loadings = self.rng.normal(size=(p, k)) * np.sqrt(0.5 / max(k, 1))
        return _point(self.spec, loadings, self.rng.uniform(0.1, 0.9, p), self.thresholds)

    def neighbours(self, pilot: Pilot) -> list[Point]:
        """Return starts that keep all but one of the items that a pilot's factors lean on."""
        k = self.spec.options.n_factors
        weighted = pilot.point["raw_loadings"].T / np.sqrt(pilot.point["noise_variance"])
        order = linalg.qr(weighted, mode="r", pivoting=True)[1]
        newcomers = np.resize(self.rng.permutation(order[k:]), self.count)
        # The last items hold the weakest factors, which are the likeliest to have a rival.
        leaving = np.maximum(k - self.rng.geometric(0.5, self.count), 0)
        return [
            self.through(np.append(np.delete(order[:k], old), new))
            for old, new in zip(leaving, newcomers, strict=True)
        ]

    def run(self, starts: list[Point], looks: int = _LOOKS) -> list[Pilot]:
        """Run a pilot from each start."""

        def pilot(start: Point, rng: Generator) -> Pilot:
            chain = Chain(self.spec, start, rng, self.response)
            chain.advance(_BURN)
            state, heights, uniqueness = chain.state, np.empty(looks), 0.0
            for look in range(looks):
                chain.advance(_SWEEPS_PER_LOOK)
                heights[look] = self.response.log_likelihood(state)
                uniqueness += state.noise / (state.noise + np.sum(state.whitened() ** 2, axis=1))
            error = heights.std(ddof=1) / np.sqrt(looks)
            return Pilot(chain.point(), heights.mean(), error, np.asarray(uniqueness) / looks)

        return _ranked(self.mapper(pilot, starts, self.rng.spawn(len(starts))))


def _ranked(pilots: Iterable[Pilot]) -> list[Pilot]:
    return sorted(pilots, key=lambda pilot: -pilot.height)


def _error(pilots: list[Pilot]) -> float:
    return float(np.median([pilot.error for pilot in pilots]))


def run_pilots(spec: Spec, rng: Generator, mapper: Mapper = map) -> list[Pilot]:
    """Run pilots from scattered starts, and search on if they disagree. Highest first."""
    search, (p, k) = _Search(spec, rng, mapper), spec.main.shape
    exploratory = spec.model == "factor_analysis" and k > 0
    starts = [
        search.through(rng.permutation(p)[:k]) if exploratory and i % 2 else search.at_random()
        for i in range(search.count if exploratory or spec.model == "confirmatory" else 4)
    ]
    if spec.model != "confirmatory":
        starts[0] = _point(spec, _principal_loadings(spec), np.full(p, 0.5), search.thresholds)
    pilots = search.run(starts)
    if pilots[0].height - pilots[-1].height < 7 * _error(pilots):
        return pilots
    idle = 0
    for _ in range(_ROUNDS if exploratory else 0):
        best = pilots[0]
        pilots = _ranked(pilots + search.run(search.neighbours(best)))
        idle = 0 if pilots[0].height > best.height + 2 * _error(pilots) else idle + 1
        if idle == (3 if search.count == _PILOTS else 1):
            break
    # Modes may now be close in height, so measure the leaders better.
    return search.run([pilot.point for pilot in pilots[: search.count // 2 + 1]], 5 * _LOOKS)


def _oriented(spec: Spec, point: Point) -> Point:
    """Make each named factor's first loading positive, so that chains start with equal signs."""
    if spec.options.pattern is None:
        return point
    loadings = np.zeros(spec.free.shape)
    loadings[spec.free] = point["free_loadings"]
    firsts = [items[0] for items in spec.options.pattern.values()]
    signs = np.where(np.diag(loadings[firsts]) < 0, -1.0, 1.0)
    point = point | {"free_loadings": (loadings * signs)[spec.free]}
    if "corr_cholesky" in point:
        point["corr_cholesky"] = point["corr_cholesky"] * np.outer(signs, signs)
    return point


def choose_starts(
    spec: Spec, chains: int, rng: Generator, mapper: Mapper = map
) -> tuple[list[Point], list[Pilot]]:
    """Return a start for each chain, and the pilots.

    The starts are spread over the pilots that cannot be told from the best, so that modes of
    equal height show up as chains that disagree.
    """
    if spec.model == "ibp":
        return buffet_starts(spec, chains), []
    pilots = run_pilots(spec, rng, mapper)
    margin = 3 * _error(pilots)
    best = [pilot for pilot in pilots if pilot.height >= pilots[0].height - margin]
    chosen = np.linspace(0, len(best) - 1, chains).round().astype(int)
    return [_oriented(spec, best[i].point) for i in chosen], pilots


def rival_mode(pilots: list[Pilot], posterior: xr.Dataset) -> dict[str, Any] | None:
    """Describe the highest pilot that came close to the best in a place that no chain visited."""
    if not pilots or "thresholds" in posterior:
        return None
    draws = posterior["uniqueness"].to_numpy()
    low, high = draws.min(axis=(0, 1)), draws.max(axis=(0, 1))
    for pilot in pilots:
        gap = pilots[0].height - pilot.height
        away = np.maximum(low - pilot.uniqueness, pilot.uniqueness - high) > 0.1 * (high - low)
        if gap < _RIVAL_GAP and away.any() and draws[..., 0].size >= 400:
            return {
                "gap": float(gap),
                "items": posterior["item"].to_numpy()[away].astype(str).tolist(),
            }
    return None
