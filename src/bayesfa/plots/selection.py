"""Which items and factors of a fit a figure shows."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.arrays import common_factors, ensure_aligned
from bayesfa.core.saved import settings_of, stacked
from bayesfa.diagnostics.evidence import undetermined_factors

# More rows than this cannot be read on any page.
MOST_ITEMS = 150

Labels = Sequence[Hashable] | None


def positions(known: pd.Index, wanted: Iterable[Hashable], option: str) -> np.ndarray:
    """Return where these labels are, or say which of them is unknown."""
    single = isinstance(wanted, str) or not isinstance(wanted, Iterable)
    labels = list(dict.fromkeys([wanted] if single else wanted))
    choices = ", ".join(map(repr, known[:12].tolist())) + ", ..." * (len(known) > 12)
    if not labels:
        raise ValueError(f"{option} is empty. Choose from {choices}.")
    for label in labels:
        if label not in known:
            raise ValueError(
                f"{option} names {label!r}, which the fit lacks. Choose from {choices}."
            )
    return known.get_indexer_for(labels)


def choose_items(fit: xr.DataTree, items: Labels) -> tuple[np.ndarray, str]:
    """Return the positions of the items to show, and a remark if some had to be left out."""
    settings_of(fit)
    known = fit["posterior"]["item"].to_index()
    if items is not None:
        return positions(known, items, "items"), ""
    if len(known) <= MOST_ITEMS:
        return np.arange(len(known)), ""
    largest = np.argsort(stacked(fit, "uniqueness").mean(axis=0))[:MOST_ITEMS]
    return np.sort(largest), f"The {MOST_ITEMS} of {len(known)} items with the highest communality"


@dataclass(frozen=True, eq=False)
class Factors:
    """An aligned fit, and the factors of it to show."""

    fit: xr.DataTree
    columns: np.ndarray

    @classmethod
    def of(cls, fit: xr.DataTree, factors: Labels) -> "Factors":
        """Align the fit if need be. By default, choose all its common factors."""
        fit = ensure_aligned(fit)
        common = fit["posterior"]["factor"].to_index()[: common_factors(fit)]
        if common.empty:
            raise ValueError(
                "This fit has no common factors, so it has no loadings to draw. plot_residuals "
                "and plot_communality work without any."
            )
        return cls(fit, positions(common, common if factors is None else factors, "factors"))

    @property
    def names(self) -> pd.Index:
        """The labels of the chosen factors."""
        return self.fit["posterior"]["factor"].to_index()[self.columns]

    @property
    def titles(self) -> list[str]:
        """The labels, with a mark on each factor that cannot be told from noise."""
        lost = undetermined_factors(self.fit)[0]
        return [f"{name} (not found)" if name in lost else name for name in self.names]

    @property
    def items(self) -> pd.Index:
        """The labels of all items."""
        return self.fit["posterior"]["item"].to_index()

    @property
    def means(self) -> np.ndarray:
        """The mean loadings of all items on the chosen factors."""
        return stacked(self.fit, "loadings").mean(axis=0)[:, self.columns]

    @property
    def method(self) -> str:
        """How the axes were fixed, in words."""
        settings = settings_of(self.fit)
        if name := settings["rotation"]["name"]:
            return name.replace("_", " ")
        return "confirmatory" if settings["model"] == "confirmatory" else "sparse, not rotated"

    def draws(self, items: np.ndarray) -> np.ndarray:
        """Return the loadings of these items, by draw, item and chosen factor."""
        return stacked(self.fit, "loadings")[:, items[:, None], self.columns]

    def grouped(self, items: np.ndarray) -> np.ndarray:
        """Order items by the factor of their largest loading and then its size, as `summary`."""
        groups = np.ones(len(self.columns), dtype=bool)
        if settings_of(self.fit)["rotation"]["general"] and len(groups) > 1:
            groups = self.columns != 0
        sizes = np.abs(self.means[items][:, groups])
        return items[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]
