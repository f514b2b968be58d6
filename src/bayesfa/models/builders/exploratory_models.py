"""`factor_analysis` and `ppca`: the exploratory models with a given number of factors."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pymc as pm

from bayesfa.core.options import one_of, true_or_false
from bayesfa.data.kinds import is_auto
from bayesfa.models import parts
from bayesfa.models.assembly import assemble
from bayesfa.models.builders.exploratory_levels import (
    exploratory_levels,
    shares_loadings,
)
from bayesfa.models.builders.finishing import finish
from bayesfa.models.builders.item_views import Views, views_of
from bayesfa.models.builders.residual_pairs import ResidualPairs, noise_of
from bayesfa.models.builders.roles import Collected, ItemChoice, ItemOptions, Roles, read_table
from bayesfa.models.builders.two_levels import finished, refuse_options
from bayesfa.models.identification import check_count
from bayesfa.models.item_lists import item_positions
from bayesfa.models.leading_axes import choose_anchors
from bayesfa.models.parts import FLAT_NOISE_PRIOR, SHARED_NOISE_PRIOR
from bayesfa.models.spec import Spec


def _anchored(spec: Spec, constraint: str, anchors: Sequence[Hashable] | None) -> Spec:
    """Return an exploratory model with its anchors chosen or checked."""
    # A user's prior on the loadings need not survive rotation, so it gets the whole matrix.
    has_own_prior = spec.parts.loading_moments or "loadings" in spec.priors
    is_wanted = one_of(constraint, "constraint", ("triangular", "none")) == "triangular"
    if not is_wanted or has_own_prior or spec.design.moves_factors:
        if anchors is not None:
            raise ValueError(
                "anchors need constraint='triangular', the default prior on the loadings, and no "
                "group or covariates."
            )
        return spec
    if anchors is None:
        positions = choose_anchors(spec.rows, spec.k) if spec.k else []
    elif len(positions := item_positions(spec.table, anchors, "anchors")) != spec.k:
        raise ValueError(f"{spec.k} factors need {spec.k} anchors, not {len(positions)}.")
    return spec.with_loadings(constraint=constraint, anchors=positions or None)


def factor_analysis(
    data: Any,
    n_factors: int,
    *,
    residual_pairs: ResidualPairs = None,
    constraint: str = "triangular",
    anchors: Sequence[Hashable] | None = None,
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
    views: Views = None,
    cluster: Any = None,
    between: int | None = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build an exploratory factor analysis, with one noise variance per item.

    Each row is N(mu, L L' + Psi), so the scores are integrated out. The priors apply to
    standardised columns, and no result depends on the items' units.

    Parameters
    ----------
    data : DataFrame, array or Covariance
        One row per person and one column per item. Rows with gaps are used as far as they go.
    n_factors : int
        Number of factors. 0 is the model of independent items.
    residual_pairs : list of pairs of column names, or "search"
        Items whose residuals correlate, as in ``[("x7", "x8")]``. "search" gives every pair a
        probability of doing so; see `departures`.
    constraint : {"triangular", "none"}
        Whether the sampled loadings are lower triangular on the anchors. Both describe the same
        model; the constraint makes NUTS faster.
    anchors : list of column names, optional
        One item per factor. By default, items that measure different things.
    ordinal : bool, "auto" or list of column names
        Items to model as ordered categories, by a probit link with thresholds. "auto" takes
        whole numbers with at most 7 values and ordered categoricals, unless the rows are
        Student-t or not in memory.
    counts : bool, "auto" or list of column names
        Items to model as Poisson counts, whose log rates the factors explain. "auto" takes whole
        numbers from near zero with a long right tail, and rare ones beside them. True, here and
        in `ordinal` and `skewed`, takes the items that the other two do not name.
    offset : column name, Series, DataFrame or array, optional
        The logarithm of the counts' exposure, such as ``np.log(depth)``, by row or by cell. A
        Series or a DataFrame is matched by its labels.
    skewed : bool, "auto" or list of column names
        Items that are normal after a monotone transformation, which is learned for each. It holds
        the logarithm and the identity, and takes left skew, zeros and negative values.
    likelihood : {"normal", "student_t"}
        Student-t rows resist outliers, and learn their degrees of freedom.
    missing_values : list or dict, optional
        Codes that mean a gap: a list for every column, or ``{column: codes}``. An empty list says
        that all values are real.
    allow : list of column names
        Columns to exempt from the input checks.
    group : column name or Series, optional
        Each row's group. A Series is matched by its index. For groups known only by their
        moments, pass as `data` a dict from each label to a `Covariance`.
    reference_group : label, optional
        The group whose factors are reported with mean 0 and SD 1. By default the first category,
        or the first label in sorted order. The model does not depend on it.
    invariance : {"search", "configural", "metric", "scalar", "strict"}
        What the groups share: nothing, the loadings, the intercepts too, or the noise as well.
        Ordinal items share their thresholds from "metric" on. Only `confirmatory` has the level
        "thresholds", at which they share nothing else. "search" shares each item's loadings,
        intercept and thresholds unless the data say otherwise; see `departures`. With covariates
        it also looks for their direct effects on the items.
    free : dict, optional
        The items exempt from a fixed level, under "thresholds", "loadings", "intercepts", "noise".
    covariates : list of column names or Series, optional
        Numbers, booleans or categories on which the factors are regressed.
    adjust_for : list of column names or Series, optional
        The same kinds of column, with a free effect on every item. Numbers that stand for
        categories, such as batches, need the dtype "category", and are refused if they are seen
        to lack it.
    views : dict, optional
        The items of each kind of measurement, as in ``{"rna": genes, "lipid": lipids}``. Each view
        learns its own scale of loadings, so a factor can be absent from one. The fit reports
        ``view_variance``. A MuData object brings its own.
    cluster : column name or Series, optional
        Each row's school, household or person, if rows of one may depend on each other. At least
        10 are needed. Intervals, searches, fit indices and `loo` then allow for them.
    between : int, optional
        The number of factors between the clusters. `n_factors` are then those within them, and
        `select_level` gives each level. ``invariance="metric"`` gives both the same loadings. An
        item with one value in each cluster belongs to the clusters alone, and a covariate gets a
        slope at each level at which it varies.
    weights : column name or Series, optional
        Sampling weights, on any scale. The results describe the weighted population.
    strata : column name or Series, optional
        The strata within which the clusters, or else the rows, were drawn.
    time : column name, Series or False, optional
        Numbers or dates that put the rows in order, if they form a series. By default a
        ``DatetimeIndex`` or ``PeriodIndex`` does; False says that the rows are independent.
    priors : dict, optional
        Distributions such as ``pm.Normal.dist(0, 1)``, on the standardised scale, for
        ``"loadings"``, ``"loading_variance"`` (which sets their tails), ``"noise_variance"``,
        ``"mean"`` or ``"nu"`` (its excess over 2).
        Normal loadings and means, a gamma for nu and any standard family for the noise keep the
        fast sampler; others go to NUTS. A prior for the loadings lifts the constraint. A search
        takes a beta for ``"departure_share"``, and a normal for ``"departure"`` or an inverse
        gamma for ``"departure_variance"``; each may be a dict by kind of departure.

    Returns
    -------
    pymc.Model

    Raises
    ------
    DataError
        If the data would give a wrong answer, or cannot identify so many factors.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> [variable.name for variable in model.free_RVs]
    ['loading_variance', 'raw_loadings', 'noise_variance', 'raw_mean']
    """
    has_levels = between is not None and between is not False
    shared = has_levels and shares_loadings(invariance)
    if has_levels:
        others = {"weights": weights, "strata": strata, "time": time, "group": group, "free": free}
        others |= {"views": views, "offset": offset, "anchors": anchors}
        refuse_options(cluster, likelihood, residual_pairs=residual_pairs, **others)
        invariance = "search"
    roles = Roles(group, reference_group, invariance, free, covariates, adjust_for)
    intake = {"missing_values": missing_values, "allow": allow}
    collected = Collected(cluster, weights, strata, time)
    options = ItemOptions(ordinal, counts, skewed, offset)
    read = read_table(data, likelihood, options, roles, collected, **intake)
    if has_levels:
        spec = exploratory_levels(read, n_factors, between, shared, allow)
        return assemble(finished(spec, priors))
    k = check_count(read["table"], n_factors, shared_noise=False)
    loadings = parts.exploratory(k, read["table"].n_items, views_of(read["table"], views, data))
    noise = noise_of(Spec(loadings=loadings, **read), residual_pairs)
    # Without factors all variance is noise, which the usual prior would pull down.
    noise = noise if k else replace(noise, noise_prior=FLAT_NOISE_PRIOR)
    spec = finish(Spec(loadings=loadings, noise=noise, **read), priors)
    return assemble(_anchored(spec, constraint, anchors))


def ppca(
    data: Any,
    n_factors: int,
    *,
    standardize: bool = False,
    constraint: str = "triangular",
    anchors: Sequence[Hashable] | None = None,
    ordinal: ItemChoice = False,
    counts: ItemChoice = False,
    offset: Any = None,
    skewed: ItemChoice = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    adjust_for: Any = None,
    views: Views = None,
    cluster: Any = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a probabilistic PCA, with one noise variance for all items.

    Parameters
    ----------
    data, n_factors, constraint, anchors, likelihood, missing_values, allow, adjust_for, priors
        As in `factor_analysis`.
    views, cluster, weights, strata, time
        As in `factor_analysis`.
    standardize : bool
        By default the noise is equal in the data's own units, as in PCA of the covariance.
        If true, it is equal after dividing each column by its SD, as in PCA of the correlations.
    ordinal, counts, skewed : False or "auto"
        All items stay continuous: a latent response has no unit in which noise could be equal.
    offset : None
        It is for counts, which `factor_analysis` takes.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ppca(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> model["noise_variance"].ndim
    0
    """
    kinds = {"ordinal items": ordinal, "counts": counts, "skewed items": skewed}
    for kind, option in (kinds | {"an offset": offset is not None}).items():
        if option is not False and not is_auto(option):
            raise ValueError(
                f"ppca with {kind} is not supported, as its noise is equal in the data's units. "
                "Use factor_analysis."
            )
    roles = Roles(adjust_for=adjust_for)
    intake = {"missing_values": missing_values, "allow": allow}
    collected = Collected(cluster, weights, strata, time)
    read = read_table(data, likelihood, ItemOptions(), roles, collected, **intake)
    k = check_count(read["table"], n_factors, shared_noise=True)
    standardize = true_or_false(standardize, "standardize")
    noise = parts.Noise(SHARED_NOISE_PRIOR, equal_noise=True, standardize=standardize)
    loadings = parts.exploratory(k, read["table"].n_items, views_of(read["table"], views, data))
    spec = finish(Spec(loadings=loadings, noise=noise, **read), priors)
    return assemble(_anchored(spec, constraint, anchors))
