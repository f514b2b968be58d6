"""From a model's parts to its `Structure`: which variables it has, and the cells that they fill."""

from collections.abc import Mapping
from typing import Any

from bayesfa.core.table import Table
from bayesfa.models.layout import (
    factor_terms,
    loading_terms,
    mean_terms,
    noise_terms,
    search_terms,
    threshold_terms,
)
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.layout.small_terms import add_small_differences
from bayesfa.models.layout.ties import Scaling
from bayesfa.models.parts import Parts
from bayesfa.models.structure import Structure


def lay_out(parts: Parts, table: Table, scaling: Scaling, supplied: Mapping[str, Any]) -> Structure:
    """Return the structure of the standardised items, with a user's `supplied` priors."""
    sheet = Sheet(parts, table, scaling, supplied)
    loading_terms.add_loadings(sheet)
    factor_terms.add_paths(sheet)
    factor_terms.add_links(sheet)
    factor_terms.add_variances(sheet)
    noise_terms.add_noise(sheet)
    noise_terms.add_pairs(sheet)
    mean_terms.add_intercepts(sheet)
    mean_terms.add_direct_effects(sheet)
    mean_terms.add_factor_means(sheet)
    mean_terms.add_slopes(sheet)
    threshold_terms.add_thresholds(sheet)
    noise_terms.add_transformations(sheet)
    noise_terms.add_tails(sheet)
    sheet.fill_ties()
    add_small_differences(sheet)
    search_terms.add_searches(sheet)
    return sheet.structure()
