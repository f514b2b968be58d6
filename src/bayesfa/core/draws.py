"""`Draws`: a fit decoded once into plain arrays, whatever its model."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import groups_of, reading_of, settings_of, stacked
from bayesfa.core.views import require_one_group
from bayesfa.numerics.given_items import score_covariance
from bayesfa.numerics.low_rank import LowRank, row_log_densities
from bayesfa.numerics.pieces import chunks, spread_evenly
from bayesfa.numerics.residual_columns import residual_columns

type Items = slice | np.ndarray
_ALL = slice(None)


class Parameters(NamedTuple):
    """A draw as x = mean + loadings z + e, in the data's own units, with z ~ N(0, I).

    The scores of interest are ``origin + readout @ z``. With `nu`, z and e are divided by the root
    of the row's weight. An ordinal item is on its latent scale, which `thresholds` cut. Where rows
    differ in their regressors, `mean` and the scores' `origin` have a first axis of rows.
    """

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    readout: np.ndarray
    nu: float | None
    thresholds: np.ndarray
    origin: np.ndarray | float = 0.0

    def mean_of(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the means of these cells."""
        return self.mean[items] if self.mean.ndim == 1 else self.mean[rows, items]


class Conditional(NamedTuple):
    """What one draw says of the scores, by (row, factor), and of the gaps, in row order.

    A gap in an ordinal item has `probabilities` by (gap, category) in place of moments.
    """

    score_mean: np.ndarray
    score_variance: np.ndarray
    gap_mean: np.ndarray
    gap_variance: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Draws:
    """The posterior with chains and draws joined on the first axis. Absent variables are None.

    Every covariance, density and score follows from `standardised`.
    """

    items: pd.Index
    factors: pd.Index
    loadings: np.ndarray
    uniqueness: np.ndarray
    item_sd: np.ndarray
    factor_corr: np.ndarray | None = None
    item_mean: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    nu: np.ndarray | None = None
    n_factors: np.ndarray | None = None
    noise_ratio: np.ndarray | None = None
    # The correlations of the residuals of these pairs of items, named or searched.
    pair_corr: np.ndarray | None = None
    pairs: tuple[Any, ...] = ()
    direct_effects: np.ndarray | None = None

    @classmethod
    def of(cls, fit: xr.DataTree) -> "Draws":
        """Read a fit, without copying its arrays."""
        settings = settings_of(fit)
        if reason := settings.get("unreadable"):
            raise ValueError(reason)
        require_one_group(fit)
        posterior = groups_of(fit)["posterior"]
        arrays = {f.name: stacked(fit, f.name) for f in fields(cls) if f.name in posterior}
        if pairs := reading_of(fit).pairs:
            names = [name for name in ("residual_corr", "searched_corr") if name in posterior]
            arrays["pair_corr"] = np.hstack([stacked(fit, name) for name in names])
        return cls(posterior.indexes["item"], posterior.indexes["factor"], pairs=pairs, **arrays)

    def __len__(self) -> int:
        return len(self.loadings)

    def take(self, part: slice | np.ndarray) -> "Draws":
        """Return some of the draws."""
        given = {f.name: getattr(self, f.name) for f in fields(self)}
        arrays = {name: a[part] for name, a in given.items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def thinned(self, most: int) -> "Draws":
        """Return at most so many evenly spaced draws."""
        return self if most >= len(self) else self.take(spread_evenly(len(self), most))

    def pieces(self, values_each: int = 0) -> Iterator["Draws"]:
        """Yield all draws, a few at a time. Each needs its loadings and so many more values."""
        return map(self.take, chunks(len(self), self.loadings[0].size + values_each))

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of Phi, which turns the first columns' z into the factors."""
        if self.factor_corr is None:
            k = self.loadings.shape[2]
            return np.broadcast_to(np.eye(k), (len(self), k, k))
        return np.linalg.cholesky(self.factor_corr)

    def structure(self, items: Items = _ALL) -> np.ndarray:
        """Return L Phi, the correlations of these items with the factors."""
        loadings = self.loadings[:, items]
        return loadings if self.factor_corr is None else loadings @ self.factor_corr

    @cached_property
    def _residual_columns(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.pair_corr is not None
        return residual_columns(len(self.items), np.array(self.pairs), self.pair_corr)

    def standardised(self, items: Items = _ALL) -> tuple[np.ndarray, np.ndarray]:
        """Return C and d such that the correlations of these items are C C' + diag(d).

        The first columns of C are the factors, made uncorrelated. Any further ones are residual.
        """
        loadings = self.loadings[:, items]
        columns = loadings if self.factor_corr is None else loadings @ self.root
        noise = self.uniqueness[:, items]
        if not self.pairs:
            return columns, noise
        shared, own = (array[:, items] for array in self._residual_columns)
        return np.concatenate([columns, shared * np.sqrt(noise)[..., None]], axis=2), noise * own

    def implied(self, left: Items = _ALL, right: Items = _ALL) -> np.ndarray:
        """Return the model's correlations by (draw, left item, right item)."""
        at = np.arange(len(self.items))
        block = self.standardised(left)[0] @ self.standardised(right)[0].mT
        block[:, *np.intersect1d(at[left], at[right], True, return_indices=True)[1:]] = 1.0
        return block

    def scale(self, items: Items = _ALL) -> np.ndarray:
        """Return the items' SDs, or for Student-t rows the roots of the scale matrix's diagonal."""
        sd = self.item_sd[:, items]
        return sd if self.nu is None else sd * np.sqrt(1 - 2 / self.nu)[:, None]

    def low_rank(self) -> LowRank:
        """Return each draw's mean and covariance, or scale matrix, in the data's own units."""
        if self.direct_effects is not None:
            raise ValueError(
                "In a model with covariates or adjust_for=, each row has a mean of its own, and "
                "this result does not allow for that."
            )
        scale, (columns, noise) = self.scale(), self.standardised()
        mean = np.zeros_like(scale) if self.item_mean is None else self.item_mean
        # The likelihood of a standardised PPCA has the noise from before its calibration.
        noise = noise if self.noise_ratio is None else noise / self.noise_ratio
        return LowRank(mean, columns * scale[..., None], noise * scale**2)

    def margin(self, items: np.ndarray) -> "Draws":
        """Return the law of some items' responses, on columns that no longer name factors."""
        mean = None if self.item_mean is None else self.item_mean[:, items]
        (columns, noise), sd = self.standardised(items), self.item_sd[:, items]
        labels = self.items[items], pd.RangeIndex(columns.shape[2])
        ratio = None if self.noise_ratio is None else self.noise_ratio[:, items]
        return Draws(*labels, columns, noise, sd, item_mean=mean, nu=self.nu, noise_ratio=ratio)

    def score_variance(self, items: Items = _ALL) -> np.ndarray:
        """Return by (draw, factor) the variance that these normal items leave to the scores."""
        k, doubt = len(self.factors), score_covariance(*self.standardised(items))
        return np.vecdot(self.root @ doubt[:, :k, :k], self.root)

    def each(self, factors: Items = slice(0)) -> Iterator[Parameters]:
        """Yield one draw at a time, for conditioning on rows and reading out these factors."""
        for some in self.pieces():
            means, columns, noises = some.low_rank()
            residual = columns.shape[2] - len(self.factors)
            readouts = np.pad(some.root[:, factors], [(0, 0), (0, 0), (0, residual)])
            # Most columns of a buffet draw are empty.
            for d, used in enumerate(columns.any(axis=1) | readouts.any(axis=1)):
                yield Parameters(
                    np.array(means[d]),
                    np.ascontiguousarray(columns[d][:, used]),
                    np.ascontiguousarray(noises[d]),
                    np.ascontiguousarray(readouts[d][:, used]),
                    None if some.nu is None else float(some.nu[d]),
                    np.empty(0) if some.thresholds is None else some.thresholds[d],
                )

    def row_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Return the (draw, row) log density of continuous rows, with NaN for their gaps."""
        density = row_log_densities(values, self.take(slice(1)).low_rank().mean[0])
        result = np.empty((len(self), len(values)))
        # The densities are computed four draws at a time.
        for part in chunks(len(self), values.shape[1] * (len(self.factors) + 1), unit=4):
            some = self.take(part)
            density(some.low_rank(), some.nu, result[part])
        return result
