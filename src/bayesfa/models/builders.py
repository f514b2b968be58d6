"""The four models that users build."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.data import prepare
from bayesfa.data.table import Table
from bayesfa.errors import DataError
from bayesfa.models import identification
from bayesfa.models.assembly import assemble
from bayesfa.models.priors import CONCENTRATION
from bayesfa.models.spec import Options, Spec
from bayesfa.tree import settings_of

_CROSS_LOADING_SD = 0.1


def _check_likelihood(table: Table, likelihood: str) -> None:
    if likelihood not in ("normal", "student_t"):
        raise ValueError(f"likelihood must be 'normal' or 'student_t', not {likelihood!r}.")
    if likelihood == "student_t":
        table.require_rows("likelihood='student_t'")
        if table.categories:
            raise ValueError(
                "Ordinal items with likelihood='student_t' are not supported. Drop one of the two."
            )


def _exploratory(
    model: str,
    table: Table,
    options: Options,
    anchors: Sequence[Hashable] | None,
    priors: Mapping[str, Any] | None,
) -> pm.Model:
    """Build a model with a fixed number of factors, after choosing or checking its anchors."""
    _check_likelihood(table, options.likelihood)
    if options.constraint not in ("triangular", "none"):
        raise ValueError(f"constraint must be 'triangular' or 'none', not {options.constraint!r}.")
    k = identification.check_count(table, options.n_factors, shared_noise=model == "ppca")
    # A user's prior on the loadings need not survive rotation, so it gets the whole matrix.
    triangular = options.constraint == "triangular" and "loadings" not in (priors or {})
    options = replace(options, n_factors=k, constraint="triangular" if triangular else "none")
    spec = Spec.of(model, table, options, priors)
    positions = None
    if anchors is not None:
        if not triangular:
            raise ValueError(
                "anchors need constraint='triangular' and the default prior on the loadings."
            )
        positions = identification.item_positions(table, anchors, "anchors")
        if len(positions) != k:
            raise ValueError(f"{k} factors need {k} anchors, and {len(positions)} were given.")
    elif triangular and k:
        positions = identification.choose_anchors(spec.rows, k)
    return assemble(replace(spec, options=replace(options, anchors=positions)))


def factor_analysis(
    data: Any,
    n_factors: int,
    *,
    constraint: str = "triangular",
    anchors: Sequence[Hashable] | None = None,
    ordinal: bool | Collection[Hashable] = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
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
    constraint : {"triangular", "none"}
        Whether the sampled loadings are lower triangular on the anchors. Both describe the same
        model; the constraint makes NUTS faster.
    anchors : list of column names, optional
        One item per factor. By default, items that measure different things.
    ordinal : bool or list of column names
        Items to model as ordered categories, by a probit link with thresholds.
    likelihood : {"normal", "student_t"}
        Student-t rows resist outliers, and learn their degrees of freedom.
    missing_values : list, optional
        Codes that mean a gap. An empty list says that all values are real.
    allow : list of column names
        Columns to exempt from the input checks.
    priors : dict, optional
        Distributions such as ``pm.Normal.dist(0, 1)``, on the standardised scale, for
        ``"loadings"``, ``"noise_variance"``, ``"mean"`` or ``"nu"`` (its excess over 2). The
        model is then sampled by NUTS. A prior for the loadings covers the whole matrix, and
        lifts the constraint.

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
    ['raw_loadings', 'noise_variance', 'raw_mean']
    """
    table = prepare(
        data,
        ordinal=ordinal,
        missing_values=missing_values,
        allow=allow,
        heavy_tails=likelihood == "student_t",
    )
    options = Options(n_factors, likelihood, constraint=constraint)
    return _exploratory("factor_analysis", table, options, anchors, priors)


def ppca(
    data: Any,
    n_factors: int,
    *,
    standardize: bool = False,
    constraint: str = "triangular",
    anchors: Sequence[Hashable] | None = None,
    ordinal: bool | Collection[Hashable] = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a probabilistic PCA, with one noise variance for all items.

    Parameters
    ----------
    data, n_factors, constraint, anchors, likelihood, missing_values, allow, priors
        As in `factor_analysis`.
    standardize : bool
        By default the noise is equal in the data's own units, as in PCA of the covariance.
        If true, it is equal after dividing each column by its SD, as in PCA of the correlations.
    ordinal : False
        Not supported: a latent response has no unit in which noise could be equal.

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
    if ordinal is not False:
        raise ValueError("ppca with ordinal items is not supported. Use factor_analysis.")
    table = prepare(
        data, missing_values=missing_values, allow=allow, heavy_tails=likelihood == "student_t"
    )
    options = Options(n_factors, likelihood, bool(standardize), constraint)
    return _exploratory("ppca", table, options, anchors, priors)


def ibp(
    data: Any,
    *,
    max_factors: int | None = None,
    ordinal: bool | Collection[Hashable] = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a sparse factor model whose number of factors is unknown.

    The loadings are a binary mask, with an Indian buffet prior over the items, times normal
    weights. `factor_count` reads the number of common factors from a fit.

    Parameters
    ----------
    data, ordinal, likelihood, missing_values, allow
        As in `factor_analysis`.
    max_factors : int, optional
        Number of columns of the mask. Residual correlations take columns too, so leave room. By
        default it is set from the data, and `sample` raises it if the posterior reaches it.
    priors : dict, optional
        ``{"concentration": pm.Gamma.dist(shape, rate)}``; the default is Gamma(1, 1). A larger
        concentration expects more factors. `sample` refuses other changes to this model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ibp(bfa.datasets.holzinger_swineford(), max_factors=8)
    >>> model["mask"].type.shape
    (9, 8)
    """
    table = prepare(
        data,
        ordinal=ordinal,
        missing_values=missing_values,
        allow=allow,
        heavy_tails=likelihood == "student_t",
    )
    _check_likelihood(table, likelihood)
    identification.check_count(table, 1, shared_noise=False)
    priors, concentration = dict(priors or {}), CONCENTRATION
    if (prior := priors.pop("concentration", None)) is not None:
        node = getattr(prior, "owner", None)
        if node is None or not isinstance(node.op, pm.Gamma):
            raise ValueError("The prior of 'concentration' must be pm.Gamma.dist(shape, rate).")
        shape, scale = (float(v.eval(mode="FAST_COMPILE")) for v in node.op.dist_params(node))
        concentration = (shape, 1 / scale)
    if priors:
        raise ValueError(f"ibp takes a prior for 'concentration' only, not for {list(priors)}.")
    options = Options(0, likelihood, grow=max_factors is None, concentration=concentration)
    spec = Spec.of("ibp", table, options)
    if max_factors is None:
        # Twice the eigenvalues beyond those of noise, and room for columns of one or two items.
        eigenvalues = identification.principal_axes(spec.rows)[1]
        max_factors = 2 * identification.beyond_noise(eigenvalues, table.n_items, table.n_obs) + 6
    k = identification.whole_number(max_factors, "max_factors", 1)
    return assemble(replace(spec, options=replace(options, n_factors=k)))


def confirmatory(
    data: Any,
    pattern: Mapping[str, Sequence[Hashable]],
    *,
    correlated: bool = True,
    cross_loadings: bool | float = False,
    ordinal: bool | Collection[Hashable] = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a confirmatory factor model from the items of each named factor.

    Parameters
    ----------
    data, ordinal, likelihood, missing_values, allow
        As in `factor_analysis`. Every column must be in the pattern.
    pattern : dict
        The items of each factor. An item may belong to several. `align` makes the loading of
        each factor's first item positive.
    correlated : bool
        Whether the factors correlate, with a uniform prior over correlation matrices.
    cross_loadings : bool or float
        If false, loadings outside the pattern are exactly zero. Otherwise they are shrunk
        towards zero by a normal prior with this SD, which is 0.1 for ``True``.
    priors : dict, optional
        As in `factor_analysis`, and also ``"column_variance"``. ``"loadings"`` covers every
        loading that is not fixed at zero.

    Returns
    -------
    pymc.Model

    Raises
    ------
    DataError
        If the pattern is not identified, or does not match the columns.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pattern = {
    ...     "visual": ["x1", "x2", "x3"],
    ...     "textual": ["x4", "x5", "x6"],
    ...     "speed": ["x7", "x8", "x9"],
    ... }
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), pattern)
    >>> model["free_loadings"].type.shape
    (9,)
    """
    table = prepare(
        data,
        ordinal=ordinal,
        missing_values=missing_values,
        allow=allow,
        heavy_tails=likelihood == "student_t",
    )
    _check_likelihood(table, likelihood)
    if not isinstance(pattern, Mapping) or not pattern:
        raise TypeError("pattern must be a dict from each factor's name to a list of its items.")
    positions = {
        str(name): identification.item_positions(table, items, f"The factor {name!r}")
        for name, items in pattern.items()
    }
    sd = _CROSS_LOADING_SD if cross_loadings is True else float(cross_loadings)
    if not 0 <= sd < np.inf:
        raise ValueError(f"cross_loadings must be a bool or a positive SD, not {cross_loadings!r}.")
    options = Options(
        len(positions),
        likelihood,
        pattern=positions,
        correlated=bool(correlated),
        cross_loadings=sd,
    )
    identification.check_count(table, options.n_factors, shared_noise=True)
    spec = Spec.of("confirmatory", table, options, priors)
    if len(unused := table.items[~spec.main.any(axis=1)]):
        raise DataError(
            f"The pattern gives no factor to {unused.tolist()}. Add them to a factor, or drop "
            "these columns from the data."
        )
    identification.check_pattern(spec.main, list(positions), correlated=options.correlated)
    return assemble(spec)


def model_of(fit: xr.DataTree) -> pm.Model:
    """Build again the model that a fit was sampled from.

    PyMC's own functions need it, for a fit that was loaded from a file or whose buffet
    truncation grew while sampling.

    Parameters
    ----------
    fit : DataTree
        From `sample` or `align`.

    Returns
    -------
    pymc.Model

    Raises
    ------
    ValueError
        If the model had been changed, since a fit does not hold the changes.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bfa.model_of(fit)["raw_loadings"].type.shape
    (9, 3)
    """
    if changes := settings_of(fit)["changes"]:
        raise ValueError(
            f"This fit is of a changed model ({', '.join(changes)}). Build it again with the "
            "code that made it."
        )
    return assemble(Spec.from_fit(fit))
