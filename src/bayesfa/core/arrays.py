"""A fit's posterior as plain arrays, with chains and draws joined on the first axis."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import settings_of, stacked
from bayesfa.rotation import align


def ensure_aligned(fit: xr.DataTree) -> xr.DataTree:
    """Return the fit itself if it is aligned, and otherwise under its default rotation."""
    return fit if settings_of(fit).get("rotation") else align(fit)


def common_factors(fit: xr.DataTree) -> int:
    """Count the leading columns of an aligned fit that are factors; a buffet fit has others."""
    alignment = fit["alignment"]
    if "kind" in alignment:
        return int((alignment["kind"].to_numpy() == "common").sum())
    return alignment.sizes["factor"]


@dataclass(frozen=True, eq=False)
class Draws:
    """The variables that define the distribution of a row. Absent ones are None."""

    items: pd.Index
    factors: pd.Index
    loadings: np.ndarray
    uniqueness: np.ndarray
    item_sd: np.ndarray
    factor_corr: np.ndarray | None
    item_mean: np.ndarray | None
    thresholds: np.ndarray | None
    nu: np.ndarray | None

    @classmethod
    def of(cls, fit: xr.DataTree) -> "Draws":
        """Read a fit, without copying its arrays."""
        settings_of(fit)
        posterior = fit["posterior"]
        return cls(
            posterior["item"].to_index(),
            posterior["factor"].to_index(),
            *(stacked(fit, name) for name in _ALWAYS),  # type: ignore[arg-type]
            *(stacked(fit, name) if name in posterior else None for name in _OPTIONAL),
        )

    def __len__(self) -> int:
        return len(self.loadings)

    def take(self, part: slice) -> "Draws":
        """Return some of the draws."""
        arrays = {name: getattr(self, name) for name in _ALWAYS + _OPTIONAL}
        return replace(self, **{name: a[part] for name, a in arrays.items() if a is not None})

    def thinned(self, most: int) -> "Draws":
        """Return at most so many evenly spaced draws."""
        return self.take(slice(None, None, -(-len(self) // most)))

    def structure(self, items: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return L Phi, the correlations of these items with the factors."""
        loadings = self.loadings[:, items]
        return loadings if self.factor_corr is None else loadings @ self.factor_corr

    def orthogonal(self) -> np.ndarray:
        """Return loadings on uncorrelated factors that imply the same correlations."""
        if self.factor_corr is None:
            return self.loadings
        return self.loadings @ np.linalg.cholesky(self.factor_corr)

    def scale(self, items: slice = slice(None)) -> np.ndarray:
        """Return the items' SDs, or for Student-t rows the roots of the scale matrix's diagonal."""
        sd = self.item_sd[:, items]
        return sd if self.nu is None else sd * np.sqrt(1 - 2 / self.nu)[:, None]


_ALWAYS = ("loadings", "uniqueness", "item_sd")
_OPTIONAL = ("factor_corr", "item_mean", "thresholds", "nu")
