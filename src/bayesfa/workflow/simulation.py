"""`simulate`: a table from a factor model whose truth is known."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.estimates import check_fraction
from bayesfa.core.formats import listed
from bayesfa.core.options import true_or_false, whole_number
from bayesfa.data.kinds import Kinds
from bayesfa.data.labels import portable
from bayesfa.numerics.families import LARGEST_LOG_RATE, draw_counts


def _labelled(loadings: Any) -> pd.DataFrame:
    """Return the loadings by item and factor, with names for whichever has none."""
    loadings = loadings.to_pandas() if getattr(loadings, "dims", None) else loadings
    if np.ndim(loadings) not in (1, 2) or not np.size(loadings):
        raise ValueError(f"loadings needs one row per item, and has shape {np.shape(loadings)}.")
    frame = pd.DataFrame(loadings).astype(float)
    if frame.index.nlevels > 1 or not np.isfinite(frame.to_numpy()).all():
        raise ValueError(
            "loadings must be a matrix of finite numbers, with 0 for no loading. Of a summary, "
            "pass loadings['mean'].unstack()."
        )
    if not isinstance(loadings, pd.DataFrame | pd.Series):
        frame.index = pd.Index([f"x{j + 1}" for j in range(len(frame))])
    if not isinstance(loadings, pd.DataFrame):
        frame.columns = pd.Index([f"F{c + 1}" for c in range(frame.shape[1])])
    return frame


def _in_order(given: Any, labels: pd.Index, name: str) -> np.ndarray:
    """Return an option as numbers. One that has labels is matched by them."""
    if isinstance(given, pd.Series | pd.DataFrame):
        if any(set(axis) != set(labels) for axis in given.axes):
            raise ValueError(
                f"{name} must have the labels {listed(labels.tolist())}, or be an array."
            )
        given = given.loc[(labels,) * given.ndim]
    if not np.isfinite(values := np.asarray(given, float)).all():
        raise ValueError(f"{name} must hold finite numbers.")
    return values


def _root(factor_corr: Any, factors: pd.Index) -> np.ndarray:
    k, corr = len(factors), _in_order(factor_corr, factors, "factor_corr")
    corr = np.where(np.eye(k), 1.0, corr) if corr.ndim == 0 else corr
    valid = corr.shape == (k, k) and np.allclose(corr, corr.T) and np.allclose(np.diag(corr), 1)
    if not valid or np.linalg.eigvalsh(corr)[0] <= 0:
        raise ValueError(
            f"factor_corr must be a positive definite {k} x {k} correlation matrix, or the one "
            "correlation of all its pairs."
        )
    return np.linalg.cholesky(corr)


def _by_item(given: Any, items: pd.Index, name: str) -> np.ndarray:
    if (values := _in_order(given, items, name)).shape not in ((), items.shape):
        raise ValueError(f"{name} must be one number, or one for each of the {len(items)} items.")
    return values


def _categories(latent: np.ndarray, items: pd.Index, thresholds: Any) -> dict[Any, np.ndarray]:
    """Return the codes of the items that have thresholds."""
    named = thresholds if isinstance(thresholds, dict) else dict.fromkeys(items, thresholds)
    if unknown := [item for item in named if item not in items]:
        raise ValueError(f"thresholds names {unknown[0]!r}. Choose from {listed(items.tolist())}.")
    codes = {}
    for item, given in named.items():
        cuts = np.atleast_1d(np.asarray(given, float))
        if cuts.ndim > 1 or not cuts.size or not (np.diff(cuts, prepend=-np.inf) > 0).all():
            raise ValueError(f"The thresholds of {item!r} must be increasing numbers: {given!r}.")
        codes[item] = 1 + np.searchsorted(cuts, latent[:, items.get_loc(item)])
    return codes


def _offset(offset: Any, is_count: np.ndarray, n: int) -> np.ndarray:
    """Return the log exposures, in a shape that broadcasts to the cells."""
    if offset is not None and not is_count.any():
        raise ValueError("offset is the log exposure of counts. Name them in counts=.")
    values = np.asarray(0.0 if offset is None else offset, float)
    if values.shape not in ((), (n,), (n, len(is_count))):
        raise ValueError(f"offset needs one value for each of the {n} rows, or for each cell.")
    if not (np.abs(values) < LARGEST_LOG_RATE).all():
        raise ValueError("offset must hold finite logarithms: pass offset=np.log(exposure).")
    return values[:, None] if values.ndim == 1 else values


def simulate(
    loadings: Any,
    n_obs: int,
    *,
    factor_corr: Any = None,
    means: Any = 0.0,
    sds: Any = 1.0,
    thresholds: Any = None,
    counts: Any = False,
    offset: Any = None,
    skewed: Any = False,
    nu: float | None = None,
    missing: float = 0.0,
    with_scores: bool = False,
    random_seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Simulate a table from standardised loadings, to plan a study or to test a method.

    Each item's uniqueness is what its loadings leave of a variance of 1.

    Parameters
    ----------
    loadings : DataFrame or array
        By item and factor. A vector is one factor.
    n_obs : int
        Number of rows.
    factor_corr : matrix or float, optional
        The factors' correlations, or one for all pairs. By default 0.
    means, sds : float, or one for each item
        Of the continuous items, the log rates of counts, and the logarithms of skewed items.
    thresholds : list, or dict of lists, optional
        Cuts in SDs, for all items or by item. Such an item takes the values 1, 2, ...
    counts : bool or list
        The items that are Poisson counts, at the rate exp(offset + the item's normal value).
    offset : array, optional
        The log exposure of the counts, by row or by row and item. Pass it to the builder too.
    skewed : bool or list
        The items that are log-normal. Here and in `counts`, True takes all other items.
    nu : float, optional
        Degrees of freedom, above 2, for Student-t rows. By default the rows are normal.
    missing : float
        The probability that a cell is a gap, whatever its value.
    with_scores : bool
        Whether to add the rows' true scores, as columns named after the factors.
    random_seed : int or Generator, optional
        One seed gives one result.

    Returns
    -------
    pandas.DataFrame

    Examples
    --------
    >>> import bayesfa as bfa
    >>> truth = [[0.8, 0], [0.7, 0], [0.6, 0], [0, 0.8], [0, 0.7], [0, 0.6]]
    >>> table = bfa.simulate(truth, 200, factor_corr=0.3, thresholds=[-1, 0, 1], random_seed=1)
    >>> table.shape, sorted(set(table["x1"]))
    ((200, 6), [1, 2, 3, 4])
    """
    truth, n = _labelled(loadings), whole_number(n_obs, "n_obs", 1)
    (items, factors), rng = truth.axes, np.random.default_rng(random_seed)
    with_scores = true_or_false(with_scores, "with_scores")
    if not (items.append(factors) if with_scores else items).is_unique:
        raise ValueError("Two columns would have the same name. Rename the items or the factors.")
    root = _root(0.0 if factor_corr is None else factor_corr, factors)
    unique = 1 - np.sum((truth.to_numpy() @ root) ** 2, axis=1)
    if (unique < -1e-12).any():
        raise ValueError(
            f"The loadings of {listed(items[unique < -1e-12].tolist())} explain more than a "
            "variance of 1. Give standardised loadings, and the items' SDs as sds=."
        )
    means, sds = _by_item(means, items, "means"), _by_item(sds, items, "sds")
    if (sds <= 0).any():
        raise ValueError("sds must be positive.")
    if nu is not None and not 2 < nu < np.inf:
        raise ValueError(f"nu must be above 2, for the items to have a variance, and is {nu!r}.")

    scores = rng.standard_normal((n, len(factors))) @ root.T
    noise = rng.standard_normal((n, len(items))) * np.sqrt(np.maximum(unique, 0))
    if nu is not None:
        spread = np.sqrt((nu - 2) / rng.chisquare(nu, (n, 1)))
        scores, noise = scores * spread, noise * spread
    latent = scores @ truth.to_numpy().T + noise
    codes = {} if thresholds is None else _categories(latent, items, thresholds)
    options = {
        "ordinal": portable(pd.Index(list(codes))).tolist() or False,
        "counts": counts,
        "skewed": skewed,
    }
    kinds = Kinds.of(portable(items), np.arange(len(items)), options)
    if kinds.auto:
        raise ValueError("counts and skewed must be True, False or a list of items.")
    values = means + sds * latent
    values[:, kinds.skewed] = np.exp(values[:, kinds.skewed])
    columns = dict(zip(items, values.T, strict=True)) | codes
    log_rates = (values + _offset(offset, kinds.counts, n))[:, kinds.counts]
    columns |= zip(items[kinds.counts], draw_counts(log_rates, rng).astype(int).T, strict=True)
    table = pd.DataFrame(columns)
    table = table.mask(rng.random(table.shape) < check_fraction(missing, "missing", zero=True))
    return table.join(pd.DataFrame(scores, columns=factors)) if with_scores else table
