"""The posterior of the missing cells."""

from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import roots_hermitenorm

from bayesfa.core.errors import DataError
from bayesfa.core.interrupts import interruptible
from bayesfa.core.views import refuse_levels
from bayesfa.data import Table
from bayesfa.data.problems import listing
from bayesfa.fits.parameters import Conditional, SkewedItems
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.numerics.families import draw_counts
from bayesfa.scores.batch_shift import LEAST_ROWS
from bayesfa.scores.conditioning import Conditioning, Mixture, over_rows, rows_to_read
from bayesfa.scores.ordinal_rows import OrdinalRows

# Gauss-Hermite nodes that take a normal response's moments to the units of a skewed item.
_NODES, _WEIGHTS = roots_hermitenorm(32)


@interruptible
def impute(
    fit: xr.DataTree,
    data: Any = None,
    *,
    draws: bool | int = False,
    max_draws: int | None = None,
    missing_values: Any = None,
    new_batch: Any = None,
    offset: Any = None,
    random_seed: int | np.random.Generator | None = None,
) -> xr.Dataset:
    """Return the posterior of the missing cells, given the rest of their rows.

    The cells are taken to be missing at random. For a further analysis use `draws`: a table
    filled with means has too little variance.

    Parameters
    ----------
    fit : xarray.DataTree
        From `sample` or `align`. The rotation does not matter.
    data, max_draws, missing_values, new_batch, offset, random_seed
        As in `factor_scores`.
    draws : bool or int
        How many completed tables to draw, for multiple imputation. True gives one for each of
        `max_draws`.

    Returns
    -------
    xarray.Dataset
        Over ``obs, item``: ``value``, the observed value or the posterior mean; ``value_sd``,
        which is 0 where observed; and ``missing``. On request ``value_draws`` over
        ``draw, obs, item``. With ordinal items also ``probability`` over ``obs, item, category``,
        with each ``category_label``. An ordinal item's values are its labels if these are
        numbers, and otherwise their positions 0, 1, ... Counts and skewed items are in the
        data's units, and the draws of a count are whole numbers at its row's offset.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> table.loc[0, "x4"] = None
    >>> fit = bfa.sample(bfa.factor_analysis(table, 3), draws=250, random_seed=1, progressbar=False)
    >>> filled = bfa.impute(fit, draws=20, random_seed=1)
    >>> round(filled["value_sd"].sel(obs=0, item="x4").item(), 1)
    0.7
    >>> filled["value_draws"].isel(draw=0).to_pandas().shape
    (301, 9)
    """
    refuse_levels(fit, "impute", "gaps are integrated out of its likelihood, but are not filled.")
    table = rows_to_read(fit, data, missing_values, "impute", new_batch, offset)
    own, rng = own_posterior(fit), np.random.default_rng(random_seed)
    return over_rows(lambda given: _imputed(given, draws, rng), own, table, max_draws, "impute")


def _imputed(given: Conditioning, draws: bool | int, rng: np.random.Generator) -> xr.Dataset:
    table, size = given.table, given.how_many(draws, given.values.size)
    missing, items = np.isnan(given.values), given.rows.gaps.items
    if given.new_batch and (is_rare := np.sum(~missing, axis=0) < LEAST_ROWS).any():
        raise DataError(
            f"The new batch {given.new_batch} has fewer than {LEAST_ROWS} values of "
            f"{listing(table.items[is_rare].tolist())}, so its effect on them is not known, and "
            "they cannot be imputed. factor_scores can do without them."
        )
    numbers = category_numbers(table)

    cells, total = Mixture(), np.zeros((len(items), numbers.shape[1]))
    for conditional, skew in zip(given.conditionals(), given.used.skews(), strict=True):
        cells.add(*_in_data_units(conditional, skew, items))
        total += conditional.probabilities
    value, sd = given.values.copy(), np.zeros(missing.shape)
    value[missing], sd[missing] = cells.mean, cells.sd

    dims = ("obs", "item")
    result = xr.Dataset({"missing": (dims, missing)}, {"obs": table.rows, "item": table.items})
    if table.categories:
        ordinal = table.is_ordinal
        probability = (given.values[..., None] == np.arange(numbers.shape[1])).astype(float)
        probability[missing] = total / len(given.used)
        probability[:, ~ordinal] = np.nan
        value[:, ordinal] = np.sum(probability * numbers, axis=-1)[:, ordinal]
        squares = probability * (numbers - value[..., None]) ** 2
        sd[:, ordinal] = np.sqrt(squares.sum(axis=-1))[:, ordinal]
        result["probability"] = (*dims, "category"), probability
        result.coords["category_label"] = ("item", "category"), _category_labels(table)
    result = result.assign(value=(dims, value), value_sd=(dims, sd))
    if size:
        completed = np.tile(value, (size, 1, 1))
        completed[:, missing] = _draw_gaps(given, numbers, size, rng)
        result["value_draws"] = ("draw", *dims), completed
    return result


def _in_data_units(
    conditional: Conditional, skew: SkewedItems | None, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gaps' means and variances. A response is taken to be normal given its row."""
    mean, variance = conditional.gap_mean.copy(), conditional.gap_variance.copy()
    if skew is not None:
        (at, transformation), weights = skew.of_cells(items), _WEIGHTS / _WEIGHTS.sum()
        values = transformation.inverse(mean[at] + np.sqrt(variance[at]) * _NODES[:, None])
        mean[at] = weights @ values
        variance[at] = weights @ (values - mean[at]) ** 2
    return mean, variance


def _draw_gaps(
    given: Conditioning, numbers: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the gaps by (draw, gap). Those of one row share its scores, so they correlate."""
    rows, items = given.rows.gap_rows, given.rows.gaps.items
    result, ordinal = np.empty((size, len(items))), given.table.is_ordinal[items]
    is_count, offset = given.table.is_count[items], given.offset[rows, items]
    for d, (draw, z, weight) in enumerate(given.samples(size, rng)):
        location = draw.mean_of(rows, items) + np.sum(draw.loadings[items] * z[rows], axis=1)
        result[d] = rng.normal(location, np.sqrt(draw.noise[items] / weight[rows]))
        if isinstance(given.rows, OrdinalRows) and ordinal.any():
            codes = np.sum(result[d, :, None] > given.rows.cuts(draw)[items], axis=1)
            result[d, ordinal] = numbers[items, codes][ordinal]
        result[d, is_count] = draw_counts((result[d] + offset)[is_count], rng)
        if draw.skew is not None:
            at, transformation = draw.skew.of_cells(items)
            result[d, at] = transformation.inverse(result[d, at])
    return result


def category_numbers(table: Table) -> np.ndarray:
    """Return the number that stands for each (item, category)."""
    numbers = np.zeros((table.n_items, max(map(len, table.categories.values()), default=0)))
    for j, labels in table.categories.items():
        numeric = all(isinstance(label, Real) for label in labels)
        numbers[j, : len(labels)] = labels if numeric else np.arange(len(labels))
    return numbers


def _category_labels(table: Table) -> np.ndarray:
    """Return the text of each (item, category), which is empty where there is none."""
    text = np.full(category_numbers(table).shape, "", dtype=object)
    for j, labels in table.categories.items():
        text[j, : len(labels)] = labels
    return text.astype(str)
