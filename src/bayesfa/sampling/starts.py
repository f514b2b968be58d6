"""Where chains start. Short pilot chains find the dominant mode, since real posteriors have several."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from bayesfa.models.identification import principal_axes
from bayesfa.models.spec import Spec
from bayesfa.models.statistics import reduce_rows
from bayesfa.sampling.chain import Chain, Costs
from bayesfa.sampling.responses import Normal, StudentT, normal_scores

Point = dict[str, np.ndarray]
Mapper = Callable[..., Iterable[Any]]

_PILOTS = 24
_BURN, _LOOKS, _SWEEPS_PER_LOOK = 80, 12, 5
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


def run_pilots(spec: Spec, rng: Generator, mapper: Mapper = map) -> list[Pilot]:
    """Run pilots from the principal axes and from random starts. Highest first."""
    (p, k), costs = spec.main.shape, Costs(spec)
    thresholds, cost = np.empty(0), costs.mean_sweep
    response: Normal | StudentT
    if spec.table.categories:
        # Normal scores have the same modes as the categories, at a fraction of the cost.
        rows, thresholds = normal_scores(spec)
        response, cost = Normal(spec, reduce_rows(rows.columns.T)), costs.sweep
    else:
        response = StudentT(spec) if "raw_nu" in spec.dims else Normal(spec, spec.rows)

    def run(number: int, rng: Generator) -> Pilot:
        loadings = rng.normal(size=(p, k)) * np.sqrt(0.5 / max(k, 1))
        if number == 0 and spec.model != "confirmatory":
            loadings = _principal_loadings(spec)
        chain = Chain(
            spec, _point(spec, loadings, rng.uniform(0.1, 0.9, p), thresholds), rng, response
        )
        chain.advance(_BURN)
        heights, uniqueness = np.empty(_LOOKS), np.zeros(p)
        for look in range(_LOOKS):
            chain.advance(_SWEEPS_PER_LOOK)
            state = chain.state
            heights[look] = response.log_likelihood(state)
            uniqueness += state.noise / (state.noise + np.sum(state.whitened() ** 2, axis=1))
        error = heights.std(ddof=1) / np.sqrt(_LOOKS)
        return Pilot(chain.point(), float(heights.mean()), float(error), uniqueness / _LOOKS)

    count = int(np.clip(_BUDGET / (cost * (_BURN + _LOOKS * _SWEEPS_PER_LOOK)), 6, _PILOTS))
    return sorted(mapper(run, range(count), rng.spawn(count)), key=lambda pilot: -pilot.height)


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
    margin = 3 * np.median([pilot.error for pilot in pilots])
    best = [pilot for pilot in pilots if pilot.height >= pilots[0].height - margin]
    chosen = np.linspace(0, len(best) - 1, chains).round().astype(int)
    return [best[i].point for i in chosen], pilots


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
            return {"gap": gap, "items": posterior["item"].to_numpy()[away].astype(str).tolist()}
    return None
