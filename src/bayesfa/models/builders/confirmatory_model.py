"""The confirmatory model that users build."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pymc as pm

from bayesfa.core.options import true_or_false
from bayesfa.data import find_items
from bayesfa.data.labels import names_of
from bayesfa.models.assembly import assemble
from bayesfa.models.builders.finishing import finish
from bayesfa.models.builders.item_views import Views, views_of
from bayesfa.models.builders.residual_pairs import ResidualPairs, noise_of
from bayesfa.models.builders.roles import Collected, ItemChoice, ItemOptions, Roles, read_table
from bayesfa.models.builders.two_levels import (
    check_clusters,
    divided,
    finished,
    refuse_options,
    with_factors,
)
from bayesfa.models.identification import check_rank
from bayesfa.models.layout.loading_terms import measurement_mask
from bayesfa.models.parts import Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import check_width
from bayesfa.models.syntax.formulas import Statement
from bayesfa.models.syntax.level_blocks import TwoBlocks
from bayesfa.models.syntax.stated import Stated, read_pattern
from bayesfa.models.syntax.translation import translate

# Muthen and Asparouhov (2012): 95% of such loadings lie within 0.2.
_CROSS_LOADING_SD = 0.1


def _cross_loadings(given: Any) -> tuple[float, bool]:
    """Return the prior SD of the loadings outside the pattern, and whether they are searched."""
    if isinstance(given, str) and given == "search":
        return 0.0, True
    sd = _CROSS_LOADING_SD if given is True or given is np.True_ else given
    if not isinstance(sd, Real | np.bool_) or not 0 <= float(sd) < np.inf:
        raise ValueError(
            f'cross_loadings must be "search", a bool or a positive SD, not {given!r}.'
        )
    return float(sd), False


def _with_cross_loadings(spec: Spec, stated: Stated, sd: float, search: bool) -> Pattern:
    """Return the loadings. Those outside the pattern have a small SD, or are searched."""
    pattern, table, zeros = spec.parts.pattern, spec.table, stated.zeros("=~")
    assert pattern is not None
    if sd and zeros:
        raise zeros[0].line.error(
            "It fixes a loading at 0, and cross_loadings= lets every loading differ from 0. Use "
            'cross_loadings="search", which keeps this one at 0.'
        )
    if not search:
        return replace(pattern, cross_loadings=sd)
    check_width(table.n_items)
    searched = measurement_mask(spec.parts, table.n_items) & ~spec.structure.occupied("loadings")[0]
    names = list(pattern.pattern)
    for s in (s for s in zeros if s.left in names and s.right in stated.items):
        searched[find_items(table.items, s.right, "The model"), names.index(s.left)] = False
    return replace(pattern, searched_loadings=[(j, c) for j, c in np.argwhere(searched).tolist()])


def _two_levels(blocks: TwoBlocks, read: Mapping[str, Any], allow: Any) -> Spec:
    """Return the model of a text with levels."""
    table, cast = read["table"], blocks.cast
    check_width(table.n_items)
    design = with_factors(
        divided(table, read["design"], allow, blocks.columns), blocks.factor_level
    )
    is_latent = [name not in cast.observed for name in cast.factors]
    check_clusters(table, design, int(np.dot(blocks.factor_level, is_latent)))
    if any(s.labels or s.value for s in cast.statements):
        # A value or a tie needs a unit, and an ordinal item's is its residual's, as in Mplus.
        stated = {s.left for s in cast.of("~~") if s.left == s.right}
        ordinal = [name for name in names_of(table.items[table.is_ordinal]) if name not in stated]
        units = [Statement(cast.statements[0].line, x, "~~", x, 1.0) for x in ordinal]
        cast = replace(cast, statements=cast.statements + units)
    given = Spec(table, Pattern(0, {}), response=read["response"], design=design)
    spec = translate(cast, {}, given.stacked)
    check_rank(spec)
    return spec.on(table)


def confirmatory(
    data: Any,
    pattern: str | Mapping[str, Sequence[Hashable]],
    *,
    correlated: bool = True,
    cross_loadings: bool | float | Literal["search"] = False,
    residual_pairs: ResidualPairs = None,
    ordinal: ItemChoice = False,
    counts: ItemChoice = False,
    offset: Any = None,
    skewed: ItemChoice = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    group: Any = None,
    reference_group: Any = None,
    invariance: str = "search",
    free: Mapping[str, Sequence[Hashable]] | None = None,
    covariates: Any = None,
    adjust_for: Any = None,
    waves: Mapping[str, Sequence[str]] | None = None,
    views: Views = None,
    cluster: Any = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a confirmatory factor model from the items of each named factor.

    Parameters
    ----------
    data, residual_pairs, ordinal, counts, offset, skewed, likelihood, missing_values, allow
        As in `factor_analysis`. Columns that the pattern does not name are left out.
    pattern : dict or str
        The items of each factor, or a model in lavaan's syntax, which means what it does in
        ``cfa()``: with paths, means, constraints and ``:=``. An item may belong to several
        factors. With `cluster`, the text may have the blocks ``level: 1`` and ``level: 2``, within
        and between the clusters. `align` makes the loading of each factor's first item positive,
        unless the text fixes a sign.
    correlated : bool
        Whether the factors correlate, with a uniform prior over correlation matrices. If false,
        only those do that the text joins by ``~~``.
    cross_loadings : bool, float or "search"
        If false, loadings outside the pattern are exactly zero. A number shrinks them towards
        zero by a normal prior with this SD, which is 0.1 for ``True``. With "search" each is
        either zero or free, and `departures` gives the probabilities.
    group, reference_group, invariance, free, covariates, adjust_for
        As in `factor_analysis`. A line such as ``visual ~ age`` also names a covariate.
    waves : dict, optional
        For each construct that was measured several times, its factors in order of time. Their
        items are matched by position, and each item's residuals correlate across waves.
        `invariance` then says what the waves share, and `free` names columns that it does not
        bind. The default search finds the items that drift.
    views, cluster, weights, strata, time
        As in `factor_analysis`.
    priors : dict, optional
        As in `factor_analysis`, and also ``"column_variance"``. ``"loadings"`` covers the
        pattern's loadings; cross-loadings keep their own SD, unless it gives one for each.

    Returns
    -------
    pymc.Model

    Raises
    ------
    DataError
        If the pattern is not identified, or does not match the columns.
    ValueError
        If a line of the text cannot be read or is not supported. It says what to do instead.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pattern = '''
    ...     visual  =~ x1 + x2 + x3
    ...     textual =~ x4 + x5 + x6
    ...     speed   =~ x7 + x8 + x9
    ... '''
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), pattern)
    >>> model["free_loadings"].type.shape
    (9,)
    """
    correlated, cross = true_or_false(correlated, "correlated"), _cross_loadings(cross_loadings)
    stated = read_pattern(
        pattern, data, correlated=correlated, waves=waves, has_groups=group is not None
    )
    if stated.blocks:
        others = {"weights": weights, "strata": strata, "time": time, "group": group, "free": free}
        others |= {"waves": waves, "views": views, "offset": offset, "covariates": covariates}
        others |= {"residual_pairs": residual_pairs, "cross_loadings": cross_loadings}
        refuse_options(cluster, likelihood, **others)
    roles = Roles(group, reference_group, invariance, free, covariates, adjust_for)
    roles = roles._replace(
        stated=stated.covariates, has_waves=bool(stated.waves), is_text=isinstance(pattern, str)
    )
    intake = {"missing_values": missing_values, "allow": allow, "items": stated.items}
    collected = Collected(cluster, weights, strata, time)
    options = ItemOptions(ordinal, counts, skewed, offset)
    read = read_table(data, likelihood, options, roles, collected, **intake)
    if stated.blocks:
        return assemble(finished(_two_levels(stated.blocks, read, allow), priors))
    spec = stated.spec(**read)
    table, unpaired = spec.table, [(s.left, s.right) for s in stated.zeros("~~")]
    noise = noise_of(spec, residual_pairs, unpaired)
    loadings = _with_cross_loadings(spec, stated, *cross)
    loadings = replace(loadings, views=views_of(table, views, data))
    return assemble(finish(replace(spec, loadings=loadings, noise=noise), priors))
