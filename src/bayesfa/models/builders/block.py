"""`factor_block`: a factor model inside a PyMC model of the user's own."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesfa.core.saved import OBSERVED
from bayesfa.data.labels import portable
from bayesfa.models.assembly import BLOCK, REPORTED_DIMS, Origin, mark, origins_of, spec_of
from bayesfa.models.builders.confirmatory_model import confirmatory
from bayesfa.models.builders.exploratory_models import factor_analysis
from bayesfa.models.builders.residual_pairs import Pairs
from bayesfa.models.builders.roles import ItemChoice
from bayesfa.models.float64 import double_precision
from bayesfa.models.graph import add_likelihood, add_parameters, in_data_units
from bayesfa.models.likelihoods import whiten
from bayesfa.models.spec import Spec

# The key of the block that was given no name.
UNNAMED = "unnamed"
# A block's variables by row: its scores, and the standard normal noise that they are made from.
SCORES, SCORE_NOISE = "scores", "score_noise"


@dataclass(frozen=True, eq=False)
class FactorBlock:
    """The tensors on which the rest of a model can build.

    Attributes
    ----------
    scores : TensorVariable of shape (obs, column)
        The factors of every row of the data, in its order. Each has mean 0 and scale 1.
    loadings : TensorVariable of shape (item, column)
        In the items' own units, and on the columns as sampled.
    dims : tuple of str
        The model's names for the two dimensions of `scores`.
    """

    scores: TensorVariable
    loadings: TensorVariable
    dims: tuple[str, str]


def factor_block(
    data: Any,
    n_factors_or_pattern: int | str | Mapping[str, Sequence[Hashable]],
    *,
    name: str | None = None,
    constraint: str | None = None,
    anchors: Sequence[Hashable] | None = None,
    correlated: bool | None = None,
    cross_loadings: bool | float | None = None,
    residual_pairs: Pairs | None = None,
    ordinal: ItemChoice = False,
    counts: ItemChoice = False,
    skewed: ItemChoice = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    priors: Mapping[str, Any] | None = None,
) -> FactorBlock:
    """Add a factor model of these items to the open PyMC model, and return its scores.

    The priors and the likelihood are those of `factor_analysis` or `confirmatory`. The scores are
    their mean given the row's items plus scaled noise, which lets NUTS move freely. Sample the
    model with `sample`, and tell `align` which of your variables turn with the factors.

    Parameters
    ----------
    data : DataFrame or array
        One row per person. Every row gets scores, even one without any answer.
    n_factors_or_pattern : int, dict or str
        A number of exploratory factors, or the pattern of a confirmatory model. Its text may have
        residual pairs, fixed or equal loadings and higher factors, but no covariates.
    name : str, optional
        Put before the block's variables and dimensions, as in ``name_scores`` and
        ``name_column``. Blocks of the same rows share the dimension ``obs``.
    constraint, anchors
        As in `factor_analysis`, for a number of factors.
    correlated, cross_loadings
        As in `confirmatory`, for a pattern.
    residual_pairs, ordinal, likelihood, missing_values, allow, priors
        As in `factor_analysis`. With ordinal items the scores cannot be integrated out, and
        sampling is slower.
    counts, skewed : False
        A block does not take these kinds of item.

    Returns
    -------
    FactorBlock
        With ``scores``, ``loadings`` and ``dims``.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> import pymc as pm
    >>> tests = bfa.datasets.holzinger_swineford()
    >>> outcome = tests.pop("x9")
    >>> with pm.Model() as model:
    ...     block = bfa.factor_block(tests, 3)
    ...     beta = pm.Normal("beta", dims="column")
    ...     mean = pm.Normal("intercept", 5, 2) + block.scores @ beta
    ...     _ = pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=outcome, dims="obs")
    >>> block.scores.type.shape, block.dims
    ((301, 3), ('obs', 'column'))
    """
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError("factor_block adds to an open model. Call it inside `with pm.Model():`.")
    _check_name(model, name)
    if counts is not False or skewed is not False:
        raise ValueError(
            "A block cannot have counts or skewed items: its scores are drawn given normal items "
            "or ratings. Use factor_analysis, or start from models/counts.py or models/skewed.py."
        )
    exploratory = {"constraint": constraint, "anchors": anchors}
    patterned = {"correlated": correlated, "cross_loadings": cross_loadings}
    is_count = isinstance(n_factors_or_pattern, Number)
    for option, value in (patterned if is_count else exploratory).items():
        if value is not None:
            needs = "a pattern" if is_count else "a number of factors"
            raise ValueError(f"{option}= applies to a block with {needs}. Leave it out.")
    options: dict[str, Any] = {n: v for n, v in (exploratory | patterned).items() if v is not None}
    options |= {"ordinal": ordinal, "likelihood": likelihood, "missing_values": missing_values}
    # How the rows depend on each other is for the user's model to say.
    options |= {"residual_pairs": residual_pairs, "time": False}
    builder: Any = factor_analysis if is_count else confirmatory
    with pm.Model(name=BLOCK, model=None):
        spec = spec_of(builder(data, n_factors_or_pattern, allow=allow, priors=priors, **options))
    spec.table.require_rows("Giving the rows their scores")
    if not spec.k:
        raise ValueError("A block needs at least one factor.")
    if spec.design.moves_factors:
        raise ValueError(
            "A block's factors cannot be regressed on covariates. Use confirmatory, or relate the "
            "scores to the covariates in your own model."
        )
    asked = spec.factors.estimands
    if (
        asked.get("paths")
        or asked.get("definitions")
        or spec.factors.observed
        or spec.design.from_zero
    ):
        raise ValueError(
            "A block's text cannot have paths, means or definitions. Use confirmatory, or relate "
            "the scores in your own model."
        )
    if spec.structure.candidates:
        raise ValueError("NUTS samples a block, and cannot make a search. Name the terms instead.")
    return _place(model, spec, name)


def _check_name(model: pm.Model, name: str | None) -> None:
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"name must be a word of letters, digits and underscores, not {name!r}.")
    present = [origin.block for origin in origins_of(model.root)]
    if None in present:
        raise TypeError(
            "This model comes from a builder, and cannot take a block. Open a new pm.Model(), and "
            "make each factor model a block of it."
        )
    if (name or UNNAMED) in present:
        raise ValueError(f"This model already has the blocks {present}. Give this one a new name=.")


@double_precision()
def _place(model: pm.Model, spec: Spec, name: str | None) -> FactorBlock:
    """Build the block in a model of its own, and move its variables over under their new names."""
    table, prefix = spec.table.with_empty_rows(), f"{name}_" if name else ""
    coords = {dim: labels for dim, labels in spec.coords.items() if dim not in REPORTED_DIMS}
    with pm.Model(model=None) as own:
        for dim, labels in (coords | {"obs": table.obs}).items():
            own.add_coord(dim, labels, length=pt.constant(len(labels), dtype="int64"))
        scores, loadings = _build(spec.on(table, same_scaling=True), own)

    dims = {dim: prefix + dim for dim in coords} | {"obs": _rows_dim(model, table.obs, prefix)}
    # Ordinal rows have their noise already, as the scores on uncorrelated factors.
    roles = {rv: SCORE_NOISE if rv.name == SCORES else rv.name for rv in own.basic_RVs}
    cuts = {cut: cut.name for cut in own.potentials}
    names = {
        role: model.name_for(prefix + role) for role in [*roles.values(), *cuts.values(), SCORES]
    }
    wanted = {dims[dim]: own.coords[dim] for dim in dims}
    taken = [name for name in names.values() if name in model.named_vars]
    taken += [dim for dim, labels in wanted.items() if not _has_room(model, dim, labels)]
    if taken:
        raise ValueError(
            f"The model already has its own {taken}. Give the block a name=, or rename yours."
        )
    for dim, labels in wanted.items():
        if dim not in model.coords:
            # PyMC draws anew what has a variable dimension that it does not find in a fit.
            model.add_coord(dim, labels, length=pt.constant(len(labels), dtype="int64"))
    for rv, role in roles.items():
        model.register_rv(
            rv,
            names[role],
            observed=own.rvs_to_values[rv] if role == OBSERVED else None,
            dims=tuple(dims[dim] for dim in own.named_vars_to_dims.get(rv.name, ())) or None,
            default_transform=own.rvs_to_transforms[rv],
        )
    for cut, role in cuts.items():
        pm.Potential(prefix + role, cut)
    by_row = (dims["obs"], dims["column"])
    scores = pt.specify_shape(scores, (table.n_obs, spec.k))
    scores = pm.Deterministic(names[SCORES], scores, dims=by_row)
    mark(model, Origin(spec, name or UNNAMED, names, dims))
    return FactorBlock(scores, loadings, by_row)


def _has_room(model: pm.Model, dim: str, labels: Any) -> bool:
    """Whether the model lacks this dimension, or has it with these labels."""
    if dim not in model.coords:
        return True
    present = list(model.coords[dim] or ())
    return pd.Index(portable(present)).equals(pd.Index(portable(list(labels))))


def _rows_dim(model: pm.Model, rows: np.ndarray, prefix: str) -> str:
    """Return the dimension of these rows: ``obs``, unless the model has other rows by that name."""
    if _has_room(model, "obs", rows):
        return "obs"
    if sorted(map(str, portable(list(model.coords["obs"] or ())))) == sorted(map(str, rows)):
        raise ValueError(
            "The model's dimension 'obs' has this block's rows in another order, so its scores "
            "would belong to other people. Put all your tables in one order."
        )
    return f"{prefix}obs"


def _build(spec: Spec, own: pm.Model) -> tuple[TensorVariable, TensorVariable]:
    """Add the structure to the open model. Return the scores and the loadings."""
    law, k = add_parameters(spec.structure), spec.k
    observed = add_likelihood(spec, law)
    if SCORES in own.named_vars:
        scores = own[SCORES][:, :k]
    else:
        # The likelihood's own expressions, so that the two share their work.
        mean, columns, noise = in_data_units(spec, law)
        seen = ~np.isnan(spec.table.require_rows("Scores"))
        residuals = pt.switch(seen, own.rvs_to_values[observed], 0.0) - mean
        scores = _given_items(residuals, seen, columns, noise, law.nu, k)
    loadings = spec.scale[:, None] * law.loadings[0]
    if law.root is None:
        return scores, loadings
    # Ties can give a factor a variance of its own, and the user's scores are to have 1.
    sd = pt.sqrt(pt.sum(law.root[0] ** 2, axis=1)) if spec.design.tied else 1.0
    return scores @ law.root[0].T / sd, loadings * sd


def _given_items(
    residuals: TensorVariable,
    seen: np.ndarray,
    loadings: TensorVariable,
    noise: TensorVariable,
    nu: TensorVariable | None,
    k: int,
) -> TensorVariable:
    """Return uncorrelated scores, drawn from their distribution given each row's residuals r.

    With C C' = I + L' Psi^-1 L over the row's items, they are inv(C') (inv(C) L' Psi^-1 r + z)
    for standard normal z. In Student-t rows z has a scale of its own, which grows with r.
    The first k columns of L are the factors, and any others stand for residual pairs.
    """
    if (width := loadings.type.shape[1]) > k:
        # The last scores depend only on the last of z, so the other columns need no noise.
        loadings = pt.specify_shape(loadings[:, np.roll(np.arange(width), -k)], loadings.type.shape)
    gaps = None if seen.all() else seen.astype(float)
    distance, _, lower, whitened = whiten(residuals, gaps, loadings, noise)
    lower, whitened = lower[..., -k:, -k:], whitened[..., -k:]
    spread = pm.Normal(SCORE_NOISE, dims=("obs", "column"))
    if nu is not None:
        weight = pm.Gamma("score_weight", (nu + seen.sum(axis=1)) / 2, 0.5, dims="obs")
        spread = spread * pt.sqrt((nu + distance) / weight)[:, None]
    inverse = pt.linalg.solve_triangular(lower, np.eye(k), lower=True, b_ndim=2)
    if gaps is None:
        return (whitened + spread) @ inverse
    return ((whitened + spread)[:, :, None] * inverse).sum(axis=1)
