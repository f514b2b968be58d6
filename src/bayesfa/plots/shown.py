"""Which items and factors of a fit a figure shows."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.estimates import moments_and_limits
from bayesfa.core.formats import listed
from bayesfa.core.views import shown_label
from bayesfa.data import find_items
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.fits.draws import Draws

# More rows than this cannot be read on any page.
MOST_ITEMS = 150

Labels = Sequence[Hashable] | None


def positions(known: pd.Index, wanted: Iterable[Hashable], option: str) -> np.ndarray:
    """Return where these factors or rows are, or say which of them is unknown."""
    single = isinstance(wanted, str) or not isinstance(wanted, Iterable)
    labels = list(dict.fromkeys([wanted] if single else wanted))
    choices = listed([repr(label) for label in known.tolist()])
    if not labels:
        raise ValueError(f"{option} is empty. Choose from {choices}.")
    for label in labels:
        if label not in known:
            raise ValueError(
                f"{option} names {label!r}, which the fit lacks. Choose from {choices}."
            )
    return known.get_indexer_for(labels)


def choose_items(draws: Draws, items: Labels) -> tuple[np.ndarray, str]:
    """Return the positions of the items to show, and a remark if some had to be left out."""
    p = len(draws.items)
    if items is not None:
        if not (found := find_items(draws.items.to_numpy(), items, "items")):
            raise ValueError(f"items is empty. Choose from {listed(draws.items.tolist())}.")
        return pd.unique(np.array(found)), ""
    if p <= MOST_ITEMS:
        return np.arange(p), ""
    sizes, what = -draws.uniqueness.mean(axis=0), "highest communality"
    if not draws.has_noise:
        sizes, what = np.sum(draws.loadings.mean(axis=0) ** 2, axis=1), "largest loadings"
    largest = np.argsort(-sizes)[:MOST_ITEMS]
    return np.sort(largest), f"The {MOST_ITEMS} of {p} items with the {what}"


def estimates_of(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    """Return the mean, the lower limit and the upper limit on the first axis."""
    return moments_and_limits(draws, ci_prob).T[[0, 2, 3]].reshape(3, *draws.shape[1:])


class ShownFactors(AlignedFit):
    """An aligned fit, and the `columns` of it to show: by default its first `most` factors.

    `with_observed` counts among the factors those that only stand for a column.
    """

    def __init__(
        self,
        fit: xr.DataTree,
        factors: Labels,
        most: int | None = None,
        *,
        needs_noise: bool = False,
        with_observed: bool = False,
    ) -> None:
        super().__init__(fit, needs_noise=needs_noise)
        lost = undetermined_factors(self)[0] if self.k else []
        if with_observed:
            self.k += len(self.traits.observed)
            self.factors = self.draws.factors[: self.k]
            self.means = self.draws.loadings[..., : self.k].mean(axis=0)
        if not self.k:
            raise ValueError(
                "This fit has no common factors, so it has no loadings to draw. plot_residuals "
                "and plot_communality work without any."
            )
        wanted = self.factors[:most] if factors is None else factors
        self.columns, self.items = positions(self.factors, wanted, "factors"), self.draws.items
        self.names = self.factors[self.columns]
        self.titles = [f"{name} (not found)" if name in lost else name for name in self.names]
        unrotated = "sparse, not rotated" if self.is_sparse else self.traits.model
        self.rotation_name = (self.rotation["name"] or unrotated).replace("_", " ")
        if self.rotation["name"] and len(self.draws.factors) == 1:
            self.rotation_name = "one factor"
        label = f"{self.table.level} clusters" if self.table.level else shown_label(fit)
        self.method = self.rotation_name + ("" if label is None else f", {label}")
        self.method += "" if self.draws.has_noise else ", not standardised"

    def loadings(self, items: np.ndarray) -> np.ndarray:
        """Return the loadings of these items, by draw, item and chosen factor."""
        return self.draws.loadings[:, items[:, None], self.columns]
