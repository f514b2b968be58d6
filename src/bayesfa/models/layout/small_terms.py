"""The small differences that every group has in every intercept, to which a departure adds."""

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.loading_terms import measurement_mask
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.priors import Entries

SMALL_VARIANCE, SMALL_INTERCEPTS = "small_variance", "raw_small_intercepts"


def _items(sheet: Sheet) -> np.ndarray:
    """Return the items that measure a factor, and whose intercept is neither free nor settled."""
    is_located = sheet.table.has_mean | sheet.table.is_ordinal
    measures = measurement_mask(sheet.parts, sheet.p).any(axis=1)
    items = np.flatnonzero(is_located & measures & ~sheet.sharing.exempt("intercepts"))
    return items[~np.isin(items, [j for d, j in sheet.settled("effects") if not d])]


def add_small_differences(sheet: Sheet) -> None:
    """Add a normal term to each group's intercepts, with one learned variance for all."""
    prior = sheet.parts.design.small_differences.get("intercept")
    if prior is None or not len(items := _items(sheet)):
        return
    dims = (sheet.dim("small_kind", ["intercept"]),)
    sheet.add(SMALL_VARIANCE, dims, priors.InverseGamma(*prior), positive=True)
    # A group that never saw an item has a term too, since its intercept there is as uncertain.
    group, item = np.repeat(np.arange(sheet.n), len(items)), np.tile(items, sheet.n)
    names = sheet.sharing.labels
    labels = [f"{sheet.items[j]} | {names[g]}" for g in range(sheet.n) for j in items]
    normal = priors.Normal(variances=Entries(SMALL_VARIANCE, np.zeros(len(labels), int)))
    entries = sheet.add(SMALL_INTERCEPTS, (sheet.dim("small_term", labels),), normal)
    sheet.fill("effects", (group, 0, item), entries)
