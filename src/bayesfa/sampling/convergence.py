"""Whether chains have mixed, judged on quantities that no rotation changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base.array import BaseArray
from scipy.special import chdtri

from bayesfa.core.levels import LEVELS
from bayesfa.models.quantities import DIMS
from bayesfa.numerics.pieces import chunks

MIN_ESS = 400
MIN_COUNT_ESS = 100
MAX_COUNT_RHAT = 1.05
# Above this R-hat, chains are in different places.
_APART = 1.2
COUNT = "the number of factors"
_ALL_PAIRS_UP_TO = 30
# A departure's probability this close to 0 or 1 is known well enough.
_SETTLED = 0.05


class _Statistics(BaseArray):
    """ArviZ's statistics, safe in threads: its own `autocov` swaps the warning filters."""

    def autocov(self, ary: np.ndarray, axis: int = -1) -> np.ndarray:
        n = ary.shape[axis]
        power = np.abs(np.fft.rfft(ary - ary.mean(axis, keepdims=True), 2 * n, axis)) ** 2
        return np.fft.irfft(power, 2 * n, axis).take(np.arange(n), axis) / n


array_stats = _Statistics()


class Block(NamedTuple):
    """Draws of some quantities by (chain, draw, quantity), and a way to name each."""

    values: np.ndarray
    name: Callable[[int], str]
    discrete: bool = False


@dataclass(frozen=True)
class Mixing:
    """ArviZ's bulk ESS and rank R-hat of one quantity, with the limits that apply to it."""

    quantity: str
    ess: float
    rhat: float
    min_ess: float
    max_rhat: float
    discrete: bool = False

    @property
    def ok(self) -> bool:
        """Whether both limits are met. One chain has no R-hat."""
        return self.ess >= self.min_ess and not self.rhat > self.max_rhat

    @property
    def is_apart(self) -> bool:
        """Whether the chains are in different places, and not merely slow."""
        return self.rhat > _APART


def invariants(
    draws: Mapping[str, np.ndarray], items: np.ndarray, labels: np.ndarray | None = None
) -> Iterator[Block]:
    """Yield the quantities of every group, and the departures about which there is doubt.

    Only naming a quantity needs the labels of the dimensions to be among the `draws`.
    """
    if "departure_on" in draws:
        doubtful = np.abs(draws["departure_on"].mean(axis=(0, 1)) - 0.5) < 0.5 - _SETTLED
        at = np.flatnonzero(doubtful)
        if len(at):
            yield Block(
                draws["departure_on"][..., at].astype(float),
                lambda i: f"the presence of the departure ({draws['candidate'][at[i]]})",
                discrete=True,
            )
    if draws["loadings"].ndim == 4:
        yield from _invariants(draws, items, labels)
        return
    if "icc" in draws:
        names = items if labels is None else labels[items]
        yield Block(draws["icc"][..., items], lambda i: f"the ICC of {names[i]}")
    for g in range(draws["loadings"].shape[2]):
        own = {n: a[:, :, g] for n, a in draws.items() if n in DIMS and a.ndim > 2 + len(DIMS[n])}
        for block in _invariants({**draws, **own}, items, labels):
            yield _in_group(block, g, draws)


def _in_group(block: Block, g: int, draws: Mapping[str, np.ndarray]) -> Block:
    def name(i: int) -> str:
        where = f"{LEVELS[g]} clusters" if "icc" in draws else f"in group {draws['group'][g]}"
        return f"{block.name(i)} {where}"

    return block._replace(name=name)


def _invariants(
    draws: Mapping[str, np.ndarray], items: np.ndarray, labels: np.ndarray | None = None
) -> Iterator[Block]:
    """Yield the quantities of these items that do not depend on rotation, order or sign.

    With many items, each is paired with two others, so that the cost stays linear.
    """
    loadings, corr = draws["loadings"], draws.get("factor_corr")
    chains, length, p, k = loadings.shape
    names = np.arange(p) if labels is None else labels

    def by_item(title: str, values: np.ndarray, at: np.ndarray) -> Block:
        return Block(values[..., at], lambda i: f"the {title} of {names[at[i]]}")

    def pairs(left: np.ndarray, right: np.ndarray, values: np.ndarray) -> Block:
        first, second = np.minimum(left, right), np.maximum(left, right)
        return Block(
            values, lambda i: f"the correlation of {names[first[i]]} and {names[second[i]]}"
        )

    def over(dim: str, title: str, values: np.ndarray) -> Block:
        return Block(values, lambda i: f"the {title} {draws[dim][i]}")

    for part in chunks(len(items), chains * length * k // 8):
        at = items[part]
        if "uniqueness" in draws:
            yield by_item("uniqueness", draws["uniqueness"], at)
            yield by_item("SD", draws["item_sd"], at)
        if "item_mean" in draws:
            yield by_item("mean", draws["item_mean"], at)
        if k and p > _ALL_PAIRS_UP_TO:
            own = loadings.take(at, axis=2) if corr is None else loadings.take(at, axis=2) @ corr
            for other in ((at + 1) % p, (at + p // 2) % p):
                partners = loadings.take(other, axis=2)
                yield pairs(at, other, np.einsum("cdjk,cdjk->cdj", own, partners))
    if k and p <= _ALL_PAIRS_UP_TO:
        # With the draws last, a long run's products are made and screened while in cache.
        first = second = np.ascontiguousarray(loadings.transpose(2, 3, 0, 1))
        if corr is not None:
            first = np.ascontiguousarray((loadings @ corr).transpose(2, 3, 0, 1))
        for part in chunks(p - 1, chains * length * p):
            products = np.einsum("ikcd,jkcd->ijcd", first[part], second[part.start + 1 :])
            left, right = np.triu_indices(len(products), 0, products.shape[1])
            values = products[0] if len(products) == 1 else products[left, right]
            yield pairs(left + part.start, right + part.start + 1, np.moveaxis(values, 0, -1))
    if "residual_corr" in draws:
        yield over("pair", "residual correlation", draws["residual_corr"])
    if "higher_loadings" in draws:
        yield over("factor", "higher loading of", np.abs(draws["higher_loadings"]).sum(-1))
    if "paths" in draws:
        yield over("path", "path", np.abs(draws["paths"]))
    if "factor_slopes" in draws:
        effects, q = (
            loadings[:, :, items] @ draws["factor_slopes"].mT,
            draws["factor_slopes"].shape[2],
        )
        yield Block(
            effects.reshape(chains, length, -1),
            lambda i: f"the effect of {draws['covariate'][i % q]} on {names[items[i // q]]}",
        )
    if "free_loadings" in draws and "factor_mean" in draws:
        signs = np.sign(np.einsum("cdjk,jk->cdk", loadings, loadings[0, 0]))
        yield over("factor", "mean of the factor", draws["factor_mean"] * signs)
    if "free_loadings" in draws and "factor_sd" in draws:
        yield over("factor", "SD of the factor", draws["factor_sd"])
    if "free_loadings" in draws:
        # A pattern fixes the axes, and the product of two loadings cancels their factor's sign.
        leading = np.abs(loadings[0]).sum(axis=0).argmax(axis=0)
        for c, j in enumerate(leading):
            # A loading that is mostly zero is judged by its presence.
            steady = items[(loadings[:, :, items, c] != 0).all(axis=(0, 1))]
            if len(steady):
                yield by_item("loading", loadings[..., c] * loadings[..., j, c, None], steady)
    if "n_factors" in draws:
        yield Block(draws["n_factors"][..., None].astype(float), lambda _: COUNT, discrete=True)
    elif corr is None and k:
        sizes = np.linalg.eigvalsh(loadings.mT @ loadings)
        yield Block(sizes, lambda i: f"the size of {_axis(loadings[0], k - 1 - i, names)}")
    if "thresholds" in draws:
        yield over("threshold", "threshold", draws["thresholds"])
    if "raw_skew" in draws:
        yield over("skewed_item", "skew of", draws["raw_skew"])
    if "nu" in draws:
        yield Block(draws["nu"][..., None], lambda _: "nu")


def _axis(loadings: np.ndarray, rank: int, names: np.ndarray) -> str:
    """Name a principal axis of a chain's loadings by the item that it weighs most on average."""
    axes = np.linalg.svd(loadings[:: 1 + len(loadings) // 10], full_matrices=False)[0][..., rank]
    return f"principal axis {rank + 1} (led by {names[np.abs(axes).sum(axis=0).argmax()]})"


def _centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return deviations from the mean of all chains, and variances, NaN for a constant."""
    mean = values.mean(axis=(0, 1))
    centred = values - mean
    variance = np.einsum("cdq,cdq->q", centred, centred) / (values.shape[0] * values.shape[1])
    return centred, np.where(variance > 1e-24 * mean**2, variance, np.nan)


def lag_one(values: np.ndarray) -> np.ndarray:
    """Return the autocorrelation of successive draws of each quantity."""
    centred, variance = _centred(values)
    return np.einsum("cdq,cdq->q", centred[:, 1:], centred[:, :-1]) / (
        variance * len(centred) * centred.shape[1]
    )


def _slowness(values: np.ndarray) -> np.ndarray:
    """Rank quantities by batch means, with short batches for precision and long for reach."""
    centred, variance = _centred(values)
    total = np.zeros(len(variance))
    for batches in (100, 20, 2):
        size = max(centred.shape[1] // batches, 1)
        kept = centred[:, : centred.shape[1] // size * size]
        means = kept.reshape(len(kept), -1, size, len(variance)).mean(axis=2)
        total += (0.2 if batches == 2 else 1.0) * size * (means**2).mean(axis=(0, 1)) / variance
    return total


def slowest(blocks: Iterable[Block], keep: int) -> list[Mixing]:
    """Screen all quantities, and have ArviZ measure the `keep` slowest. Lowest ESS first.

    ArviZ takes milliseconds for each, and wide data have tens of thousands. Constants, such as
    structural zeros, are passed over.
    """
    candidates: list[tuple[float, str, np.ndarray, bool]] = []
    total = 0
    for block in blocks:
        slowness = _slowness(block.values)
        moving = np.flatnonzero(np.isfinite(slowness))
        total += len(moving)
        for i in moving[np.argsort(-slowness[moving])[:keep]]:
            name = block.name(i)
            candidates.append(
                (
                    np.inf
                    if name.startswith(COUNT)
                    else slowness[i] * (MIN_COUNT_ESS / MIN_ESS) ** block.discrete,
                    name,
                    block.values[..., i].copy(),
                    block.discrete,
                )
            )
        candidates = sorted(candidates, key=lambda candidate: -candidate[0])[:keep]

    results = []
    for _, name, values, discrete in candidates:
        with np.errstate(all="ignore"):
            ess = float(np.nan_to_num(array_stats.ess(values)))
            rhat = float(array_stats.rhat(values)) if len(values) > 1 else np.nan
        if discrete:
            results.append(Mixing(name, ess, rhat, MIN_COUNT_ESS, MAX_COUNT_RHAT, discrete))
        else:
            results.append(Mixing(name, ess, rhat, MIN_ESS, rhat_limit(ess, len(values), total)))
    return sorted(results, key=lambda mixing: mixing.ess)


def rhat_limit(ess: float, chains: int, n_quantities: int) -> float:
    """Return the R-hat that sound chains exceed, for any of so many quantities, once in 1000.

    With m half-chains, 2 (R-hat - 1) ESS (m - 1) / m is about chi-square on m - 1 degrees.
    """
    halves = 2 * chains
    chance = chdtri(halves - 1, 0.001 / n_quantities) * halves / (halves - 1)
    return float(np.clip(1 + chance / (2 * max(ess, 1.0)), 1.01, 1.05))


def invariant_mixing(posterior: xr.Dataset, keep: int) -> list[Mixing]:
    """Return the slowest invariants of a posterior group."""
    draws = {str(name): array.to_numpy() for name, array in posterior.variables.items()}
    items = posterior["item"].to_numpy()
    return slowest(invariants(draws, np.arange(len(items)), items), keep)


def named_blocks(posterior: xr.Dataset, names: Iterable[str]) -> Iterator[Block]:
    """Yield the elements of these variables, such as a user's own."""

    def block(array: xr.DataArray) -> Block:
        def name(i: int) -> str:
            at = zip(array.dims[2:], np.unravel_index(i, array.shape[2:] or 1), strict=False)
            labels = ", ".join(str(array[dim].to_numpy()[j]) for dim, j in at)
            return f"{array.name}[{labels}]" if labels else str(array.name)

        return Block(array.to_numpy().reshape(*array.shape[:2], -1).astype(float, copy=False), name)

    for variable in names:
        if variable in posterior and posterior[variable].size:
            yield block(posterior[variable].transpose("chain", "draw", ...))
