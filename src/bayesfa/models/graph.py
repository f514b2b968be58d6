"""A structure as a PyMC model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from bayesfa.core.clusters import Clusters
from bayesfa.core.levels import BETWEEN, WITHIN, Levels
from bayesfa.core.saved import OBSERVED
from bayesfa.models import distributions, likelihoods, own_priors, priors, tall_ratings
from bayesfa.models.parts import Polychoric
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Structure, Variable
from bayesfa.numerics.families import Transformation

Tensors = Mapping[str, TensorVariable]
# The term that gives the rows their powers, and the prefix of the variables of repeated rows.
POWERS, COPIED = "row_powers", "copied_"
# The variables by row of a model whose scores cannot be integrated out. No fit keeps them.
LOG_RATES = "log_rates"
BY_CLUSTER = ("cluster_scores", "cluster_residuals")
BY_ROW = ("scores", LOG_RATES, f"{COPIED}scores", COPIED + LOG_RATES, *BY_CLUSTER)


class Law(NamedTuple):
    """By group, the standardised rows as u' effects + columns z + e, with e of variance `noise`.

    The first of the standard normal z give the factors by `root`, and the others residual pairs.
    With two levels, each row also has the `offsets` of its cluster.
    """

    effects: TensorVariable
    columns: TensorVariable
    noise: TensorVariable
    loadings: TensorVariable
    root: TensorVariable | None
    thresholds: TensorVariable
    nu: TensorVariable | None
    skew: TensorVariable | None
    skew_tail: TensorVariable | None
    offsets: TensorVariable | None = None


def _register(name: str, prior: TensorVariable, *, shape: tuple[int, ...], dims: Any) -> Any:
    """Add an unnamed distribution to the open model."""
    # Its transform must be in the precision in which the user made it.
    with pytensor.config.change_flags(floatX="float32" if prior.dtype == "float32" else "float64"):
        return pm.modelcontext(None).register_rv(change_dist_size(prior, shape), name, dims=dims)


def _normal_sd(prior: priors.Normal, earlier: Tensors) -> Any:
    if prior.variances is None:
        return prior.sd
    variable, at = prior.variances
    return pt.switch(at >= 0, pt.sqrt(earlier[variable]).ravel()[at], prior.sd)


def declare(name: str, variable: Variable, earlier: Tensors) -> TensorVariable:
    """Add a free variable to the open model, given those that its prior may depend on."""
    where: dict[str, Any] = {"shape": variable.shape, "dims": variable.dims or None}
    match variable.prior:
        case priors.Normal(mean) as prior:
            return pm.Normal(name, mean, _normal_sd(prior, earlier), **where)
        case priors.LearnedRows(multiples=multiples) as prior:
            each = earlier[multiples] if multiples else 1.0
            return distributions.learned_loadings(name, prior, each, **where)
        case priors.NoiseVariance(power, rate, floor, None):
            return distributions.noise_variance(name, (power, rate, floor), **where)
        case priors.NoiseVariance(family=family) if family:
            return _register(name, own_priors.distribution(family), **where)
        case priors.Correlation():
            return pm.Uniform(name, -1.0, 1.0, **where)
        case priors.CorrelationRoot(eta):
            return distributions.corr_cholesky(name, variable.shape[0], eta)
        case priors.Gamma(shape, rate):
            return pm.Gamma(name, shape, rate, **where)
        case priors.InverseGamma(shape, scale):
            return pm.InverseGamma(name, shape, scale, **where)
        case priors.Beta(first, second):
            return pm.Beta(name, first, second, **where)
        case priors.Switches((shares, at)):
            return pm.Bernoulli(name, earlier[shares][at], **where)
        case priors.BuffetMask(concentration):
            return distributions.buffet(name, earlier[concentration], **where)
        case priors.SortedNormal() as prior:
            return distributions.thresholds(name, prior, **where)
        case priors.Supplied(prior) if hasattr(prior, "create_variable"):
            # One value may serve all the entries.
            return pt.broadcast_to(prior.create_variable(name), variable.shape)
        case priors.Supplied(prior):
            return _register(name, prior, **where)
    raise NotImplementedError(f"{name} has a prior that PyMC was not given: {variable.prior}.")


def _matrix(structure: Structure, name: str, free: Tensors) -> TensorVariable:
    """Return `Structure.matrix` as a tensor."""
    shape = structure.shapes[name]
    if name in structure.whole:
        return pt.specify_shape(structure.values(structure.whole[name], free).reshape(shape), shape)
    fixed = np.zeros(math.prod(shape))
    for fill in structure.fills[name]:
        if not fill.factors:
            fixed[fill.cells] += fill.weights
    cells = pt.constant(fixed, dtype="float64")
    for fill in structure.fills[name]:
        if fill.factors:
            cells = cells[fill.cells].inc(structure.amounts(fill, free))
    return pt.specify_shape(cells.reshape(shape), shape)


def _require_valid(structure: Structure, matrices: Tensors) -> None:
    """Keep variances positive, correlations definite and thresholds in order, if no prior does."""
    smallest = {}
    for name, corr in (("pairs", structure.residual_corr), ("links", structure.disturbance_corr)):
        has_root = name == "links" and "corr_cholesky" in structure.variables
        is_chained = structure.occupied(name).sum(axis=2).max(initial=0) > 2
        if structure.covariances[name].any() or (is_chained and not has_root):
            smallest[name] = pt.linalg.eigh(corr(matrices))[0].min()
    if structure.path_depth:
        smallest["paths"] = pt.min(structure.left_variance(matrices))
    if structure.thresholds_may_cross and (np.diff(structure.threshold_items) == 0).any():
        smallest["thresholds"] = pt.min(structure.category_widths(matrices))
    for name, value in smallest.items():
        pm.Potential(f"valid_{name}", pt.switch(value > 0, 0.0, -np.inf))


def law_of(structure: Structure, free: Tensors) -> Law:
    """Return the law of the rows at these values of the free variables."""
    matrices = {name: _matrix(structure, name, free) for name in structure.shapes}
    (n, p, k), m = structure.shapes["loadings"], len(structure.paired)
    loadings, noise, root = matrices["loadings"], matrices["noise"], None
    if k and (structure.factors_correlate or structure.scales_factors):
        root = pt.linalg.cholesky(structure.factor_covariance(matrices)[..., :k, :k])
    columns = loadings if root is None else loadings @ root
    if m:
        # This is below the smallest eigenvalue, so it can be left on the diagonal.
        pairs = structure.residual_corr(matrices)
        own = 1 / pt.diagonal(pt.linalg.inv(pairs), 0, 1, 2).sum(axis=1, keepdims=True)
        shared = pt.linalg.cholesky(pairs - own[..., None] * np.eye(m))
        of_pairs = pt.sqrt(noise)[..., None] * (np.eye(p)[:, structure.paired] @ shared)
        columns = pt.concatenate([columns, of_pairs], axis=2) if k else of_pairs
        noise = noise[:, structure.paired].set(noise[:, structure.paired] * own)
    elif not k:
        columns = pt.constant(np.zeros((n, p, 1)))
    return Law(
        structure.item_effects(matrices),
        pt.specify_shape(columns, (n, p, max(k + m, 1))),
        noise,
        loadings,
        root,
        matrices["thresholds"],
        2 + free["raw_nu"] if "raw_nu" in free else None,
        free.get("raw_skew"),
        free.get("raw_skew_tail"),
    )


def add_parameters(structure: Structure) -> Law:
    """Add the free variables to the open model, and return the law of the rows."""
    free: dict[str, TensorVariable] = {}
    for name, variable in structure.variables.items():
        free[name] = declare(name, variable, free)
    _require_valid(structure, {name: _matrix(structure, name, free) for name in structure.shapes})
    return law_of(structure, free)


def reduced_log_likelihood(spec: Spec, law: Law) -> TensorVariable:
    """Return the log-likelihood of normal rows, at a cost that complete ones do not add to."""
    values = spec.table.values
    rows = sum(own.n for own in spec.group_rows)
    power = np.ones(spec.table.n_obs) if spec.power is None else spec.power
    cells = np.full(spec.table.n_items, rows) if values is None else power @ ~np.isnan(values)
    each = [
        likelihoods.reduced_logp(own, law.effects[g], law.columns[g], law.noise[g])
        for g, own in enumerate(spec.group_rows)
    ]
    return sum(each) - cells @ np.log(spec.scale)


def in_data_units(spec: Spec, law: Law) -> tuple[TensorVariable, ...]:
    """Return the rows' means, and the columns and the noise, by group if there are several."""
    n, p, design = spec.structure.shapes["noise"][0], spec.table.n_items, spec.design_matrix
    if n == design.shape[1] == 1:
        mean = law.effects[0, 0]
    else:
        by_group = np.eye(n)[spec.table.group_of_rows][:, :, None] * design[:, None, :]
        mean = by_group.reshape(len(design), -1) @ law.effects.reshape((-1, p))
    if law.offsets is not None:
        mean += law.offsets
    columns, noise = (law.columns, law.noise) if n > 1 else (law.columns[0], law.noise[0])
    columns = pt.specify_shape(spec.scale[:, None] * columns, columns.type.shape)
    return spec.centre + spec.scale * mean, columns, spec.scale**2 * noise


def _skewed(spec: Spec, law: Law) -> likelihoods.Skewed:
    if not spec.table.skewed:
        return None
    centre, scale, floor = spec.table.skew_constants
    transformation = Transformation(centre, scale, floor, law.skew, law.skew_tail)
    return np.flatnonzero(spec.table.is_skewed), transformation


def _add_latent_rows(spec: Spec, law: Law, prefix: str = "") -> TensorVariable:
    """Add the likelihood given the scores, which cannot be integrated out in closed form.

    A `prefix` marks further copies of some rows, which have no labels.
    """
    values, group = spec.observed, spec.table.group_of_rows
    mean, columns, noise = in_data_units(spec, law)
    width = columns.type.shape[-1] if spec.k or spec.structure.paired else 0
    cuts, has_groups = law.thresholds[0], bool(spec.design.groups)
    if has_groups:
        noise, cuts = noise[group], law.thresholds[group]
    if width:
        dims = ("obs", "column") if width == spec.k and not (prefix or spec.levels) else None
        scores = pm.Normal(f"{prefix}scores", shape=(len(values), width), dims=dims)
        mean += (
            (columns[group] * scores[:, None]).sum(axis=-1) if has_groups else scores @ columns.T
        )
    table, location = spec.table, pt.broadcast_to(mean, values.shape)
    if len(at := np.flatnonzero(table.is_count)):
        where = {"shape": (len(values), len(at)), "dims": None if prefix else ("obs", "count_item")}
        log_rates = pm.Normal(prefix + LOG_RATES, location[:, at], noise[..., at] ** 0.5, **where)
        location = location[:, at].set(table.offset_of_cells[:, at] + log_rates)
    kinds = table.threshold_items, table.is_count
    skewed = _skewed(spec, law)
    return likelihoods.rows_given_scores(values, *kinds, location, noise, cuts, prefix, skewed)


def _add_powers(spec: Spec, law: Law, rows: TensorVariable, power: np.ndarray) -> None:
    """Raise each row's likelihood to its power. Each copy of a latent row has its own scores."""
    values = spec.table.require_rows("Weighting")
    if spec.table.has_latent:
        if (power > 1).any():
            copies = spec.on(spec.table.repeated(np.maximum(power - 1, 0)), same_scaling=True)
            _add_latent_rows(copies, law, COPIED)
        power = np.minimum(power, 1)
    terms = pm.logp(rows, pt.constant(values), warn_rvs=False)
    pm.Potential(POWERS, pt.sum((power - 1) * terms))


def _given_clusters(spec: Spec, levels: Levels, law: Law) -> Law:
    """Add the clusters' effects to the open model, and return the law of the items given those.

    An item of a whole cluster is seen in one row, so its own residual stands for that row's.
    """
    clusters, p, level_of = Clusters(spec.table), levels.n_items, np.array(levels.level_of)
    of_column = np.append(levels.factor_level[: spec.k], level_of[spec.structure.paired])
    within, between = (np.flatnonzero(of_column == level) for level in (WITHIN, BETWEEN))
    to_items = np.eye(p)[levels.item_of] * levels.ratio[:, None]
    offsets = pt.zeros((len(clusters), p))
    if len(between):
        scores = pm.Normal(BY_CLUSTER[0], shape=(len(clusters), len(between)))
        offsets += scores @ law.columns[0][:, between].T @ to_items
    if len(level_of) > p:
        residuals = pm.Normal(BY_CLUSTER[1], shape=(len(clusters), len(level_of) - p))
        offsets += (residuals * law.noise[0, p:] ** 0.5) @ to_items[p:]
    columns = law.columns[:, :p][..., within] if len(within) else pt.zeros((1, p, 1))
    return law._replace(
        effects=law.effects @ to_items,
        columns=pt.specify_shape(columns, (1, p, max(len(within), 1))),
        noise=law.noise[:, :p],
        offsets=offsets[clusters.of_row],
    )


def add_likelihood(spec: Spec, law: Law) -> TensorVariable:
    """Add the rows to the open model."""
    if spec.levels:
        law = _given_clusters(spec, spec.levels, law)
    if isinstance(spec.response, Polychoric):
        table = spec.counted.table
        rows = tall_ratings.latent_rows(table, spec.response)
        total = likelihoods.reduced_logp(rows, law.effects[0], law.columns[0], law.noise[0])
        return pm.Potential(OBSERVED, total + tall_ratings.margins_logp(table, law.thresholds[0]))
    observed = _add_rows(spec, law)
    if spec.power is not None:
        _add_powers(spec, law, observed, spec.power)
    return observed


def _add_rows(spec: Spec, law: Law) -> TensorVariable:
    table = spec.table
    if table.has_latent:
        return _add_latent_rows(spec, law)
    if table.values is None:
        return pm.Potential(OBSERVED, reduced_log_likelihood(spec, law))
    group = table.group if spec.design.groups else None
    mean, columns, noise = in_data_units(spec, law)
    skewed = _skewed(spec, law)
    return likelihoods.continuous_rows(spec.observed, mean, columns, noise, law.nu, group, skewed)
