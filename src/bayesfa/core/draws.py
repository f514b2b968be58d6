"""`Draws`: a fit decoded once into plain arrays, whatever its model."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import groups_of, settings_of, stacked
from bayesfa.numerics.low_rank import LowRank, row_log_densities
from bayesfa.numerics.pieces import chunks, spread_evenly


@dataclass(frozen=True, eq=False)
class Draws:
    """The posterior with chains and draws joined on the first axis. Absent variables are None."""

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

    @classmethod
    def of(cls, fit: xr.DataTree) -> "Draws":
        """Read a fit, without copying its arrays."""
        settings_of(fit)
        posterior = groups_of(fit)["posterior"]
        if "uniqueness" not in posterior:
            raise ValueError(
                "These draws hold loadings but no noise variances, so nothing can be standardised. "
                "Align the original draws again, and name their noise_variance=."
            )
        arrays = {f.name: stacked(fit, f.name) for f in fields(cls) if f.name in posterior}
        return cls(posterior.indexes["item"], posterior.indexes["factor"], **arrays)

    def __len__(self) -> int:
        return len(self.loadings)

    def take(self, part: slice | np.ndarray) -> "Draws":
        """Return some of the draws."""
        arrays = {name: a[part] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def thinned(self, most: int) -> "Draws":
        """Return at most so many evenly spaced draws."""
        return self if most >= len(self) else self.take(spread_evenly(len(self), most))

    def structure(self, items: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return L Phi, the correlations of these items with the factors."""
        loadings = self.loadings[:, items]
        return loadings if self.factor_corr is None else loadings @ self.factor_corr

    def orthogonal(self) -> np.ndarray:
        """Return loadings on uncorrelated factors that imply the same correlations."""
        if self.factor_corr is None:
            return self.loadings
        return self.loadings @ np.linalg.cholesky(self.factor_corr)

    def scale(self) -> np.ndarray:
        """Return the items' SDs, or for Student-t rows the roots of the scale matrix's diagonal."""
        return self.item_sd if self.nu is None else self.item_sd * np.sqrt(1 - 2 / self.nu)[:, None]

    def low_rank(self) -> LowRank:
        """Return each draw's mean and covariance, or scale matrix, in the data's own units."""
        scale = self.scale()
        mean = np.zeros_like(scale) if self.item_mean is None else self.item_mean
        return LowRank(mean, self.orthogonal() * scale[..., None], self.uniqueness * scale**2)

    def row_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Return the (draw, row) log density of continuous rows, with NaN for their gaps."""
        density = row_log_densities(values, self.take(slice(1)).low_rank().mean[0])
        result = np.empty((len(self), len(values)))
        for part in chunks(len(self), max(values.shape) * (len(self.factors) + 1)):
            some = self.take(part)
            result[part] = density(some.low_rank(), some.nu)
        return result
