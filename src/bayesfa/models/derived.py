"""The quantities that users read, from the draws of the free variables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.models.counting import count_factors
from bayesfa.models.density import Gaps, complete_distances, log_density, row_distances
from bayesfa.models.spec import Spec
from bayesfa.tree import stacked

DIMS = {
    "loadings": ("item", "factor"),
    "uniqueness": ("item",),
    "communality": ("item",),
    "item_mean": ("item",),
    "item_sd": ("item",),
    "factor_corr": ("factor", "factor_"),
    "variance_explained": ("factor",),
    "n_factors": (),
    "thresholds": ("threshold",),
    "nu": (),
}


def chunks(n_draws: int, values_per_draw: int) -> Iterator[slice]:
    """Cut the draws into pieces whose temporary arrays stay small."""
    size = max(1, 250_000 // max(values_per_draw, 1))
    return (slice(start, start + size) for start in range(0, n_draws, size))


def raw_loadings(spec: Spec, free: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the (draw, item, column) loadings on the scale that is sampled."""
    if "raw_loadings" in free:
        return free["raw_loadings"] * free["mask"] if "mask" in free else free["raw_loadings"]
    loadings = np.zeros((len(free["noise_variance"]), spec.table.n_items, spec.options.n_factors))
    if "free_loadings" in free:
        loadings[:, spec.free] = free["free_loadings"]
    return loadings


def standardise(spec: Spec, free: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Derive the standardised variables from draws of the free ones, stacked on one axis."""
    loadings, derived = raw_loadings(spec, free), {}
    structure = loadings
    if "corr_cholesky" in free:
        derived["factor_corr"] = free["corr_cholesky"] @ free["corr_cholesky"].mT
        structure = loadings @ derived["factor_corr"]
    noise = free["noise_variance"].reshape(len(loadings), -1)
    variance = np.einsum("djk,djk->dj", loadings, structure) + noise
    if "mask" in free:
        alone = free["mask"].sum(axis=1, keepdims=True) == 1
        noise = noise + ((loadings * alone) ** 2).sum(axis=-1)
        structure = loadings = loadings * ~alone
    sd = np.sqrt(variance)
    derived["loadings"] = loadings / sd[..., None]
    derived["uniqueness"] = noise / variance
    derived["communality"] = 1 - derived["uniqueness"]
    shares = np.einsum("djk,djk->dk", derived["loadings"], structure / sd[..., None])
    derived["variance_explained"] = shares / spec.table.n_items
    derived["item_sd"] = np.where(spec.table.is_ordinal, 1.0, sd * spec.scale)
    if "raw_mean" in free or "raw_thresholds" in free:
        mean = np.zeros_like(sd)
        mean[:, spec.has_mean] = free.get("raw_mean", 0.0)
        derived["item_mean"] = spec.centre + spec.scale * mean
    if "mask" in free:
        derived["n_factors"] = count_factors(derived["loadings"], spec.table.n_obs)
    if "raw_thresholds" in free:
        derived["thresholds"] = free["raw_thresholds"] / sd[:, spec.owners]
    if "raw_nu" in free:
        derived["nu"] = 2 + free["raw_nu"]
        derived["item_sd"] *= np.sqrt(derived["nu"] / free["raw_nu"])[:, None]
    return derived


def posterior(spec: Spec, free: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Return the posterior group, from (chain, draw, ...) arrays of the free variables."""
    chains, draws = free["noise_variance"].shape[:2]
    flat = {name: array.reshape(chains * draws, *array.shape[2:]) for name, array in free.items()}
    derived: dict[str, np.ndarray] = {}
    for part in chunks(chains * draws, spec.table.n_items * (spec.options.n_factors + 1)):
        for name, piece in standardise(spec, {n: a[part] for n, a in flat.items()}).items():
            if name not in derived:
                derived[name] = np.empty((chains * draws, *piece.shape[1:]), piece.dtype)
            derived[name][part] = piece

    variables: dict[str, Any] = {
        name: (
            ("chain", "draw", *dims),
            derived[name].reshape(chains, draws, *derived[name].shape[1:]),
        )
        for name, dims in DIMS.items()
        if name in derived
    }
    variables |= {name: (("chain", "draw", *spec.dims[name]), a) for name, a in free.items()}
    names = spec.options.pattern or [f"F{c + 1}" for c in range(spec.options.n_factors)]
    factors = np.array(list(names), dtype=str)
    coords = spec.coords | {"factor": factors, "factor_": factors}
    coords |= {"chain": np.arange(chains), "draw": np.arange(draws)}
    used = {dim for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, {dim: labels for dim, labels in coords.items() if dim in used})


def unrotated(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a fit's loadings and factor correlations by (chain, draw), as before any `align`."""
    spec = Spec.from_fit(fit)
    draws = posterior(spec, {name: fit["posterior"][name].to_numpy() for name in spec.dims})
    corr = draws["factor_corr"].to_numpy() if "factor_corr" in draws else None
    return draws["loadings"].to_numpy(), corr


def row_log_likelihood(fit: xr.DataTree, values: np.ndarray) -> np.ndarray:
    """Return the (chain, draw, row) log density of continuous rows in the data's own units."""
    draws = fit["posterior"]
    mean, sd, uniqueness = (stacked(fit, n) for n in ("item_mean", "item_sd", "uniqueness"))
    loadings = stacked(fit, "loadings")
    corr = stacked(fit, "factor_corr") if "factor_corr" in draws else None
    nu = stacked(fit, "nu") if "nu" in draws else None
    gapped = np.isnan(values).any(axis=1)
    # A slice, where it will do, spares an indexed copy of every result.
    complete = np.flatnonzero(~gapped) if gapped.any() else slice(None)
    centre = mean[0]
    centred = (values[complete] - centre).T
    features = np.vstack([centred, np.ones(centred.shape[1]), centred**2])
    columns = np.array((values[gapped] - centre).T, order="C")
    gaps, ones = Gaps.of(columns), np.ones(columns.shape[1])
    cells = len(columns) - np.diff(gaps.starts)

    result = np.empty((len(mean), len(values)))
    for part in chunks(len(mean), max(values.shape) * (loadings.shape[-1] + 1)):
        tails = None if nu is None else nu[part, None]
        scale = sd[part] if tails is None else sd[part] * np.sqrt(1 - 2 / tails)
        pattern = (
            loadings[part] if corr is None else loadings[part] @ np.linalg.cholesky(corr[part])
        )
        parameters = (mean[part] - centre, pattern * scale[..., None], uniqueness[part] * scale**2)
        distances = complete_distances(features, *parameters)
        result[part, complete] = log_density(*distances, len(centre), tails)
        if len(ones):
            parameters = tuple(map(np.ascontiguousarray, parameters))  # type: ignore[assignment]
            each = [
                row_distances(columns, ones, *gaps, *one) for one in zip(*parameters, strict=True)
            ]
            distance, log_det = np.swapaxes(each, 0, 1)
            result[part, gapped] = log_density(distance, log_det, cells, tails)
    return result.reshape(draws.sizes["chain"], draws.sizes["draw"], len(values))
