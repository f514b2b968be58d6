"""ArviZ's table of models, and the weights of their mixture."""

from collections.abc import Hashable, Mapping
from dataclasses import fields

import arviz as az
import numpy as np
import pandas as pd
from arviz_stats.utils import ELPDData, ELPDDataLOO
from scipy.optimize import minimize
from scipy.special import softmax

from bayesfa.comparison.pointwise import Result, shares

# Below this log ratio a model adds nothing to a row's mixture, and its density would underflow.
_NEGLIGIBLE = -200


def stacking_weights(pointwise: np.ndarray, row_weight: np.ndarray | None = None) -> np.ndarray:
    """Return the mixture that predicts best, from the elpd by (model, row).

    ArviZ maximises the sum over rows, which underflows on wide rows and on a million rows stops
    at weights that do not add up to 1. The mean of relative densities has the same maximum.
    """
    density = np.exp(np.maximum(pointwise - pointwise.max(axis=0), _NEGLIGIBLE))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixture = weights @ density
        gradient = weights * (1 - np.average(density / mixture, 1, row_weight))
        return -np.average(np.log(mixture), weights=row_weight), gradient

    options = {"ftol": 1e-15, "gtol": 1e-12}
    start = np.zeros(len(density))
    return softmax(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _stacked(results: list[Result]) -> np.ndarray:
    """Return the stacking weights. The mixture predicts single rows, where all models can."""
    if results[0].sizes is None or any(result.is_joint for result in results):
        return stacking_weights(np.array([result.elpd_i for result in results]))
    rows = np.array([result.row_elpd for result in results])
    scored = ~np.isnan(rows).any(axis=0)
    return stacking_weights(rows[:, scored], results[0].units.weight[scored])


def arviz_table(results: Mapping[Hashable, Result], weights: str) -> pd.DataFrame:
    """Call `arviz.compare` on copies without the data, as it copies its input."""
    names, entries = list(results), list(results.values())
    shared = [field.name for field in fields(ELPDData)]
    copies = {
        str(i): ELPDDataLOO(**{name: result[name] for name in shared})
        for i, result in enumerate(entries)
    }
    for copy, result in zip(copies.values(), entries, strict=True):
        copy.elpd_i = result.elpd_i.copy(data=shares(result))
    method = "pseudo-bma" if weights == "stacking" else weights
    table = az.compare(copies, method=method, round_to="none")
    order = [int(i) for i in table.index]
    table["se"] = [entries[i].se for i in order]
    if weights == "stacking":
        table["weight"] = _stacked([entries[i] for i in order])
    return table.set_axis(pd.Index([names[i] for i in order], tupleize_cols=False))
