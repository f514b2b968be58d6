"""The thresholds of ordinal items."""

from itertools import product

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.parts import Linked, Polychoric, Probit
from bayesfa.models.priors import Entries
from bayesfa.models.structure import Cuts


def add_thresholds(sheet: Sheet) -> None:
    """Add the thresholds, which groups share if they share their loadings."""
    response, items = sheet.parts.response, sheet.table.threshold_items
    if not isinstance(response, Probit | Linked | Polychoric) or not len(items):
        return
    entry = np.empty((sheet.n, len(items)), int)
    owners: list[int] = []
    labels: list[str] = []
    for item, groups in product(sorted(sheet.table.categories), sheet.frames):
        own = np.arange(*np.searchsorted(items, [item, item + 1]))
        entry[np.ix_(groups, own)] = members = len(owners) + np.arange(len(own))
        owners += [len(sheet.cuts)] * len(own)
        labels += [
            name + sheet.sharing.suffix(groups[0]) for name in sheet.coords["threshold"][own]
        ]
        sheet.cuts.append(Cuts(item, groups, members.tolist()))
    dim = "threshold" if sheet.sharing.one_frame else sheet.dim("threshold_term", labels)
    prior = priors.SortedNormal(np.array(owners), response.threshold_sd)
    variable = sheet.add("raw_thresholds", (dim,), prior).variable
    sheet.fill("thresholds", tuple(np.indices(entry.shape)), Entries(variable, entry))
