"""One posterior draw at a time, in the form that the scores of a row are conditioned on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.options import whole_number
from bayesfa.core.saved import stacked


class Parameters(NamedTuple):
    """A draw as x = mean + loadings z + e, in the data's own units, with z ~ N(0, I).

    The scores of interest are ``readout @ z``. With `nu`, z and e are divided by the root of the
    row's weight. An ordinal item is on its latent scale, which `thresholds` cut.
    """

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    readout: np.ndarray
    nu: float | None
    thresholds: np.ndarray


class Conditional(NamedTuple):
    """What one draw says of the scores, by (row, factor), and of the gaps, in row order.

    A gap in an ordinal item has `probabilities` by (gap, category) in place of moments.
    """

    score_mean: np.ndarray
    score_variance: np.ndarray
    gap_mean: np.ndarray
    gap_variance: np.ndarray
    probabilities: np.ndarray


def count_draws(fit: xr.DataTree) -> int:
    """Return the number of draws in all chains."""
    return fit["posterior"].sizes["chain"] * fit["posterior"].sizes["draw"]


def spread_evenly(total: int, most: int | None) -> np.ndarray:
    """Return at most `most` evenly spaced positions among `total`."""
    size = total if most is None else min(total, whole_number(most, "max_draws", 1))
    return np.arange(size) * total // size


def parameter_draws(
    fit: xr.DataTree, positions: np.ndarray, factors: np.ndarray | None = None
) -> Iterator[Parameters]:
    """Yield the draws at these positions of the joined chains, reading out these factors."""
    names = ("item_mean", "item_sd", "uniqueness", "loadings", "factor_corr", "nu", "thresholds")
    draws = {name: stacked(fit, name) for name in names if name in fit["posterior"]}
    k = draws["loadings"].shape[2]
    factors = np.arange(0) if factors is None else factors
    for d in positions:
        nu = float(draws["nu"][d]) if "nu" in draws else None
        scale = draws["item_sd"][d] * (1.0 if nu is None else np.sqrt(1 - 2 / nu))
        root = np.linalg.cholesky(draws["factor_corr"][d]) if "factor_corr" in draws else np.eye(k)
        loadings, readout = scale[:, None] * draws["loadings"][d] @ root, root[factors]
        # Most columns of a buffet draw are empty.
        used = loadings.any(axis=0) | readout.any(axis=0)
        yield Parameters(
            np.array(draws["item_mean"][d]),
            np.ascontiguousarray(loadings[:, used]),
            draws["uniqueness"][d] * scale**2,
            np.ascontiguousarray(readout[:, used]),
            nu,
            draws["thresholds"][d] if "thresholds" in draws else np.empty(0),
        )
