"""The weight that a Student-t fit gives to each row."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.interrupts import interruptible
from bayesfa.core.views import each_group, refuse_levels
from bayesfa.fits.draws import Draws
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.scores.conditioning import Conditioning, Mixture, over_rows, rows_to_read
from bayesfa.scores.continuous_rows import ContinuousRows


@interruptible
def row_weights(
    fit: xr.DataTree, data: Any = None, *, max_draws: int | None = None, missing_values: Any = None
) -> pd.DataFrame:
    """Return how much each row counts in a Student-t fit, so that outliers can be found.

    A Student-t row is a normal row whose covariance is divided by its weight. Weights average
    about 1, and a row of weight 0.1 pulls on the loadings as a tenth of a normal row would.

    Parameters
    ----------
    fit : xarray.DataTree
        Of a model with ``likelihood="student_t"``.
    data, max_draws, missing_values
        As in `factor_scores`.

    Returns
    -------
    pandas.DataFrame
        The posterior mean ``weight`` and ``weight_sd`` of each input row, in their order.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> table.loc[7] = [9, 1, 5, 0, 7, 0, 8, 2, 9]
    >>> model = bfa.factor_analysis(table, 3, likelihood="student_t")
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> int(bfa.row_weights(fit)["weight"].idxmin())
    7
    """
    refuse_levels(fit, "row_weights", "its rows are normal, and have no weights.")
    if Draws.of(each_group(fit)[0]).nu is None:
        raise ValueError(
            "Every row of this fit has weight 1. Only a model built with likelihood='student_t' "
            "weighs its rows."
        )
    table = rows_to_read(fit, data, missing_values, "row_weights")
    return over_rows(_weights, own_posterior(fit), table, max_draws, "row_weights").to_dataframe()


def _weights(given: Conditioning) -> xr.Dataset:
    rows, weights = ContinuousRows(given.values), Mixture()
    for draw in given.used.each():
        shape, rate = rows.weight_law(draw)
        weights.add(shape / rate, shape / np.square(rate))
    columns = {"weight": ("obs", weights.mean), "weight_sd": ("obs", weights.sd)}
    return xr.Dataset(columns, {"obs": given.table.rows})
