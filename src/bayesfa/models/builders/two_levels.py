"""Dividing a table between the levels, and refusing what a two-level model cannot hold."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesfa.core.clusters import Clusters, split_regressors
from bayesfa.core.errors import DataError
from bayesfa.core.levels import BETWEEN, DEVIATION, LEVELS, MEAN, SUFFIX, WHOLE, WITHIN, Levels
from bayesfa.core.table import Table
from bayesfa.data import coding
from bayesfa.data.labels import names_of
from bayesfa.data.problems import listing
from bayesfa.data.variation import ORDINAL_SD, Variation, rough_responses
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.models.parts import Design
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import check_width

# Each factor between clusters needs so many of them, and the items' own variances as many again.
_CLUSTERS_EACH = 5
# Fewer rows than this beyond one in each cluster cannot tell the levels apart.
_LEAST_WITHIN = 10
_CLUSTER_ALONE = "Use cluster= without a second level, whose intervals allow for both."
_REFUSED = {
    "weights": "a row's weight and its cluster's would both be needed, and both change the "
    f"likelihood. {_CLUSTER_ALONE}",
    "strata": "the clusters are modelled as one sample. Name the strata in adjust_for=.",
    "time": "the rows of a cluster are modelled as exchangeable. Put a trend in adjust_for=.",
    "group": "the levels take the place of the groups. Fit each group, or make it a covariate.",
    "waves": "write the waves' equal loadings as labels under each level.",
    "free": "only groups and waves have parameters to free.",
    "views": "each level has one scale of loadings for all its items.",
    "offset": "counts have no second level.",
    "anchors": "the axes of each level are left to align.",
    "residual_pairs": "a pair belongs to one level, and there is no search. Write a ~~ b under its "
    "level in the text of confirmatory.",
    "cross_loadings": "write each under its level, or use factor_analysis with between=.",
    "covariates": "write each under its level, as in f ~ age.",
}


def refuse_options(cluster: Any, likelihood: str, **options: Any) -> None:
    """Refuse a second level without clusters, and the builders' options that it cannot have."""
    if cluster is None or cluster is False:
        raise ValueError(
            "A second level needs cluster=, the column that says which rows belong together."
        )
    if likelihood == "student_t":
        raise ValueError(
            "Two levels with likelihood='student_t' are not supported: a row's weight would also "
            f"stretch its cluster's effect. {_CLUSTER_ALONE}"
        )
    for name, given in options.items():
        if given is not None and given is not False:
            raise ValueError(f"Two levels with {name}= are not supported: {_REFUSED[name]}")


def _check_stated(variation: Variation, j: int, name: str, levels: Collection[int]) -> None:
    """Refuse a column that does not vary at the levels under which a text names it."""
    if WITHIN not in levels and not variation.is_constant_within[j]:
        raise DataError(
            f"{name!r} is only under level: 2, so it must have one value in each cluster, and it "
            f"varies within {variation.varying(j)}. Correct those rows, or name it under level: 1 "
            "too."
        )
    if WITHIN in levels and variation.is_constant_within[j]:
        raise DataError(
            f"{name!r} has one value in each cluster, so it tells nothing within them. Name it "
            "under level: 2 alone."
        )
    if BETWEEN in levels and variation.is_centred[j]:
        raise DataError(
            f"{name!r} has the same mean in every cluster, as if that had been subtracted, so it "
            "tells nothing between them. Use it uncentred, or under level: 1 alone."
        )


def _components(table: Table, stated: Mapping[str, Collection[int]], trusted: list[str]) -> Levels:
    """Return the levels of the items, without regressors and factors."""
    values, clusters, names = rough_responses(table), Clusters(table), names_of(table.items)
    if table.n_obs - len(clusters) < _LEAST_WITHIN:
        raise DataError(
            f"The {table.n_obs} rows lie in {len(clusters)} clusters, so hardly any two share one, "
            "and the levels cannot be told apart. Check the column in cluster=."
        )
    if clash := [name for name in names if name + SUFFIX in names]:
        raise DataError(f"The model needs the name {clash[0] + SUFFIX!r}. Rename that column.")
    variation = Variation(values, clusters)
    has = ~np.array([variation.is_constant_within, variation.is_centred])
    for j, name in enumerate(names if stated else ()):
        _check_stated(variation, j, name, stated[name])
        has[:, j] = [level in stated[name] for level in (WITHIN, BETWEEN)]
    variation.check_slips(names, trusted)
    if not has[BETWEEN].any():
        raise DataError(
            "Every item has the same mean in all clusters, as if that had been subtracted, so "
            "nothing is left between them. Use the items uncentred."
        )
    if not has[WITHIN].any():
        raise DataError(
            "Every item has one value in each cluster. Keep one row of each, and fit one level."
        )
    added, sds = np.flatnonzero(has.all(axis=0)), np.sqrt([variation.within, variation.of_means])
    own = np.where(table.is_ordinal, ORDINAL_SD, np.where(has[WITHIN], *sds))
    centre = np.where(table.is_ordinal, 0.0, np.nanmean(variation.means, axis=0))
    # A cluster's mean holds chance too, and so is worth less than its effect would be.
    chance = variation.within * np.mean(1 / clusters.sizes) / np.maximum(variation.of_means, 1e-300)
    worth = np.mean(np.clip(1 - chance[has[BETWEEN]], 0, 1)) ** 2
    n_within = table.n_obs - len(clusters)
    return Levels(
        item_of=[*range(table.n_items), *added.tolist()],
        level_of=[*np.where(has[WITHIN], WITHIN, BETWEEN).tolist(), *[BETWEEN] * len(added)],
        centre=[*centre.tolist(), *[0.0] * len(added)],
        scale=[*own.tolist(), *sds[BETWEEN, added].tolist()],
        n_units=[n_within, len(clusters)],
        n_counted=[n_within, max(round(worth * len(clusters)), 2 * _CLUSTERS_EACH)],
    )


def _regressors(
    table: Table, design: Design, stated: Mapping[str, Collection[int]], trusted: list[str]
) -> list[tuple[int, str]]:
    """Return `Levels.regressors`. A covariate that no text places gets a slope at each level."""
    if table.regressors is None:
        return []
    columns = [rule["column"] for rule in design.coding for _ in coding.regressor_names([rule])]
    variation, regressors = Variation(table.regressors, Clusters(table)), []
    variation.check_slips(columns, [*trusted, *(x for x in stated if WITHIN not in stated[x])])
    for d, column in enumerate(columns):
        if column in stated:
            # One category may be that of whole clusters, so a column is judged by its liveliest.
            own = np.flatnonzero(np.equal(columns, column))
            _check_stated(variation, own[variation.within[own].argmax()], column, stated[column])
            kinds = [MEAN if BETWEEN in stated[column] else WHOLE]
        elif variation.is_constant_within[d]:
            kinds = [MEAN]
        elif d < design.n_covariates and not variation.is_centred[d]:
            kinds = [DEVIATION, MEAN]
        else:
            kinds = [WHOLE]
        regressors += [(d, kind) for kind in kinds]
    return regressors


def _with_regressors(table: Table, design: Design, levels: Levels) -> tuple[Design, Levels]:
    """Name and standardise the regressors, each over the units of its own level."""
    if (values := split_regressors(table, levels)) is None:
        return design, levels
    is_between, firsts = levels.regressor_level == BETWEEN, Clusters(table).first_rows
    names = [
        design.regressors[d] + SUFFIX * (kind == MEAN and (d, DEVIATION) in levels.regressors)
        for d, kind in levels.regressors
    ]
    centre = np.where(is_between, values[firsts].mean(axis=0), values.mean(axis=0))
    scale = np.where(is_between, values[firsts].std(axis=0, ddof=1), values.std(axis=0, ddof=1))
    q, values = (
        sum(d < design.n_covariates for d, _ in levels.regressors),
        (values - centre) / scale,
    )
    within, between = values * ~is_between, values[firsts] * is_between
    among = within.T @ within / len(within) + between.T @ between / len(between)
    design = replace(design, regressors=names, n_covariates=q, flat_effects=True)
    design = replace(design, regressor_centre=centre.tolist(), regressor_scale=scale.tolist())
    return design, replace(levels, covariates=among[:q, :q].tolist())


def divided(
    table: Table, design: Design, allow: Any, stated: Mapping[str, Collection[int]] | None = None
) -> Design:
    """Return the design of two levels, whose factors are still to be placed.

    `stated` has the levels under which a text names each column.
    """
    if table.has_links:
        odd = names_of(table.items[table.is_count | table.is_skewed])
        raise ValueError(
            f"Two levels with counts or skewed items ({listing(odd)}) are not supported. Transform "
            "them or take them as ordinal, and pass counts=False and skewed=False."
        )
    stated = stated or {}
    trusted = [*names_of(table.items), *(rule["column"] for rule in design.coding)]
    if allow is not True:
        trusted = names_of([allow] if isinstance(allow, str) else allow or ())
    levels = _components(table, stated, trusted)
    levels = replace(levels, regressors=_regressors(table, design, stated, trusted))
    design, levels = _with_regressors(table, design, levels)
    return replace(design, invariance="scalar", levels=asdict(levels))


def with_factors(design: Design, factor_level: Sequence[int], *, shared: bool = False) -> Design:
    """Return the design with each factor's level."""
    return replace(
        design, levels={**design.levels, "factor_level": factor_level, "shares_loadings": shared}
    )


def check_clusters(table: Table, design: Design, n_factors: int) -> None:
    """Refuse clusters that are too few for so many factors between them."""
    levels = Levels(**design.levels)
    count, n_regressors = levels.n_units[BETWEEN], int(np.sum(levels.regressor_level == BETWEEN))
    if count < (least := _CLUSTERS_EACH * (n_factors + 1) + n_regressors):
        beside = f" and {n_regressors} regressor(s)" * bool(n_regressors)
        raise DataError(
            f"Too few clusters: {table.scheme.columns['cluster']!r} has {count}, and {n_factors} "
            f"factor(s){beside} {LEVELS[BETWEEN]} them need {least}. Ask for fewer, or use "
            "cluster= without a second level."
        )


def finished(spec: Spec, priors: Mapping[str, Any] | None) -> Spec:
    """Return a two-level model with a user's priors, which the Gibbs sampler must keep."""
    check_width(spec.table.n_items)
    chosen = with_priors(spec.stacked, priors)
    if chosen.priors or chosen.parts.loading_moments or chosen.noise.noise_family:
        raise ValueError(
            "Two levels take a normal prior for 'mean', an inverse gamma for 'loading_variance' or "
            "'column_variance', and a gamma for 'concentration'. One prior for the loadings or the "
            "noise would not suit both levels."
        )
    return chosen.on(spec.table)
