"""Lining a fit's factors up with those of another: an earlier wave, a window or a refit."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.saved import settings_of
from bayesfa.data.labels import names_of
from bayesfa.models.traits import traits_of
from bayesfa.rotation.similarity import pair_factors, read_loadings

# Below this congruence, a factor shares under half of its squared length with its partner.
MIN_LIKENESS = 0.7


class Reference(NamedTuple):
    """The reference's mean loadings on a fit's items, NaN for those it lacks, and its rotation."""

    loadings: pd.DataFrame
    rotation: str | None
    options: dict[str, Any]

    @classmethod
    def of(cls, reference: Any, items: pd.Index) -> "Reference":
        """Read an aligned fit or a matrix."""
        draws, its_items, factors = read_loadings(reference, items)

        def on_items(matrix: Any) -> pd.DataFrame:
            frame = pd.DataFrame(matrix, names_of(its_items), dtype=float)
            return frame.reindex(names_of(items)).set_axis(items)

        loadings = on_items(draws.mean(axis=0)).set_axis(factors, axis=1)
        if (shared := int(loadings.notna().all(axis=1).sum())) < max(len(factors), 1):
            raise ValueError(
                f"The reference shares {shared} items with these draws, too few to line up its "
                f"{len(factors)} factors. Its items are {listed(list(its_items))}; give the same "
                "items the same labels."
            )
        if not isinstance(reference, xr.DataTree):
            return cls(loadings, None, {})
        record = settings_of(reference)["rotation"]
        if record["name"] is None:
            return cls(loadings, traits_of(reference).rotation and "none", {})
        options = {name: record[name] for name in ("normalize", "oblique", "parameter")}
        options["target"] = None if "target" not in record else on_items(record["target"])
        if "markers" in record:
            options["target"] = its_items[record["markers"]].tolist()
        return cls(loadings, record["name"], options)

    def line_up(
        self, means: np.ndarray, movable: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray]:
        """Pair these mean loadings with the reference's, on the items that both have.

        Returns each factor's sign, and then the new order with its names and congruences.
        Factors without a partner come last.
        """
        k, seen = means.shape[1], self.loadings.notna().all(axis=1).to_numpy()
        rows, columns, coefficients = pair_factors(means[seen], self.loadings.to_numpy()[seen])
        theirs = [str(name) for name in self.loadings.columns]
        spare = [f"F{j + 1}" for j in range(len(theirs), k + len(theirs) + k)]
        labels = np.array(theirs + [name for name in spare if name not in theirs])
        partner, likeness = np.full(k, -1), np.full(k, np.nan)
        partner[rows], likeness[rows] = columns, coefficients
        partner[partner < 0] = len(theirs) + np.arange(k - len(rows))
        order = np.arange(k)
        order[movable] = order[movable][np.argsort(partner[movable])]
        sign = np.where(likeness < 0, -1.0, 1.0)
        return sign, order, labels[partner[order]].tolist(), np.abs(likeness[order])
