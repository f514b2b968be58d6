"""The power to which each row's likelihood is raised, under weights, clusters or time."""

from dataclasses import replace

import numpy as np

from bayesfa.core.scheme import INDEX
from bayesfa.models.design_effects import design_effect, frequencies_over_time, standardised
from bayesfa.models.parts import Buffet, Gaussian
from bayesfa.models.spec import Spec
from bayesfa.numerics.rounding import balanced_counts

# However dependent they are, the rows of a group count as at least so many.
_LEAST_ROWS = 10


def with_powers(spec: Spec) -> Spec:
    """Return the model with its table's scheme measured, and with the powers that it calls for."""
    table, scheme = spec.table, spec.table.scheme
    if scheme.period is not None:
        scheme = replace(scheme, frequencies=frequencies_over_time(table))
        if not scheme.frequencies and scheme.columns["time"] == INDEX:
            others = {key: name for key, name in scheme.columns.items() if key != "time"}
            scheme = replace(scheme, period=None, columns=others)
        spec = spec.on(table := replace(table, scheme=scheme))
    if scheme.is_simple:
        return spec
    effect = _effect_on_choices(spec)
    if effect == 1 and np.ptp(table.weight) < 1e-9:
        return spec
    power = np.empty(table.n_obs)
    for g in range(table.group_of_rows.max() + 1):
        at = np.flatnonzero(table.group_of_rows == g)
        share = max(1 / effect, min(1, _LEAST_ROWS / len(at)))
        power[at] = _feasible(spec, at, share * table.weight[at])
    return spec.on(replace(table, power=power))


def _effect_on_choices(spec: Spec) -> float:
    """Return how many rows count as one.

    Intervals can be widened afterwards, but a count of factors or a search's probabilities cannot.
    """
    pattern, design = spec.parts.pattern, spec.design
    of_covariances = bool(
        isinstance(spec.loadings, Buffet)
        or spec.noise.searched_pairs
        or (pattern and pattern.searched_loadings)
    )
    if not (of_covariances or design.searches):
        return 1.0
    n_covariates = design.n_covariates if design.searches else None
    return design_effect(spec.table, of_covariances=of_covariances, n_covariates=n_covariates)


def _feasible(spec: Spec, at: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the nearest powers under which one group's rows can be sampled exactly.

    Complete normal rows enter by their cross-products, and so can have any power. A row with a gap,
    a rating or a weight of its own is completed by the sampler, and so counts a whole number of
    times.
    """
    values, design = spec.rough_values[at], spec.design_matrix[at]
    is_free = ~np.isnan(values).any(axis=1) & isinstance(spec.response, Gaussian)
    # Cross-products cannot stand for fewer rows than their rank. Twice that leaves room for folds.
    rank = min(np.sum(is_free), 2 * (values.shape[1] + design.shape[1]))
    power = wanted.copy()
    if wanted[is_free].sum() < 0.9 * rank:
        is_free[:] = False
    if not is_free.all():
        columns = standardised(np.hstack([values, design[:, 1:]]))
        power[~is_free] = balanced_counts(wanted[~is_free], columns[~is_free])
    return power
