"""From a builder's ``priors=`` to the parts, wherever they can hold a prior as data.

Each function removes from the dict of priors what it has taken.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from bayesfa.models.layout.loading_terms import pool_over_ties
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.layout.ties import Ties
from bayesfa.models.own_priors import evaluate, family_of, log_density, spread, take, unwrapped
from bayesfa.models.parts import (
    Buffet,
    Design,
    Exploratory,
    LoadingMoments,
    Loadings,
    Noise,
    Pattern,
    Response,
    SearchPrior,
    SearchPriors,
    StudentT,
)
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Variable

# The keys of the searches, each with the family that it takes and an example.
_SEARCH_KEYS = {
    "departure_share": ("Beta", "pm.Beta.dist(1, 9)"),
    "departure": ("Normal", "pm.Normal.dist(0, 0.2)"),
    "departure_variance": ("InverseGamma", "pm.InverseGamma.dist(3, 0.12)"),
}
Left = dict[str, Any]


def _search_parameters(key: str, prior: Any) -> tuple[float, float]:
    family, example = _SEARCH_KEYS[key]
    parameters = take({key: prior}, key, family)
    if parameters is None or (key == "departure" and parameters[0] != 0):
        centred = " around zero" if key == "departure" else ""
        raise ValueError(
            f"The prior of {key!r} must be a {family} distribution{centred}, such as {example}, or "
            "a dict of those by kind of departure."
        )
    return parameters


def _by_kind(key: str, given: Any, kinds: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(kinds, given)
    if unknown := [kind for kind in given if kind not in kinds]:
        raise ValueError(
            f"The prior of {key!r} names {unknown[0]!r}, and this model searches for {list(kinds)}."
        )
    return given


def _take_searches(left: Left, kinds: Collection[str]) -> SearchPriors:
    """Return what the user says of each kind of departure."""
    chosen = {kind: SearchPrior() for kind in kinds}
    for key in [key for key in _SEARCH_KEYS if key in left]:
        for kind, prior in _by_kind(key, left.pop(key), kinds).items():
            parameters = _search_parameters(key, prior)
            if key == "departure_share":
                chosen[kind]["share"] = parameters
            elif key == "departure":
                chosen[kind]["slab_sd"] = parameters[1]
            elif "slab_sd" in chosen[kind]:
                raise ValueError(
                    f"A prior for 'departure' leaves no 'departure_variance' for {kind!r}. Give "
                    "only one."
                )
            else:
                chosen[kind]["slab_variance"] = parameters
    return chosen


def _updated(own: SearchPriors, chosen: SearchPriors) -> SearchPriors:
    """Return a part's priors of its searches, with the user's in their place."""
    priors = {}
    for kind, prior in own.items():
        new = chosen.get(kind, SearchPrior())
        has_slab = "slab_sd" in new or "slab_variance" in new
        priors[kind] = (SearchPrior(share=prior["share"]) if has_slab else prior) | new
    return priors


def _take_rate(left: Left, key: str, default: tuple[float, float]) -> tuple[float, float]:
    """Return the shape and the rate of a gamma prior, whose graph holds the scale."""
    gamma = take(left, key, "Gamma")
    return (gamma[0], 1 / gamma[1]) if gamma else default


def _take_pattern_moments(spec: Spec, part: Pattern, left: Left) -> LoadingMoments | None:
    name, given = family_of(left.get("loadings")) or (None, ())
    if name != "Normal":
        if "loadings" in left and part.cross_loadings:
            raise ValueError(
                "With cross_loadings, the prior of 'loadings' must be pm.Normal.dist(mu, sigma), "
                "so that the cross-loadings can keep their own small SD."
            )
        return None
    log_density(left.pop("loadings"), 0.0, "loadings")
    main = pattern_mask(part.pattern, spec.table.n_items)
    free = main | (part.cross_loadings > 0)
    mean, sd = np.zeros(main.shape), np.full(main.shape, part.cross_loadings or 1.0)
    for into, value in zip((mean, sd), map(np.asarray, given), strict=True):
        if value.ndim == 2:
            into[free] = np.asarray(spread(value, free.shape, "loadings"))[free]
        else:
            # Only a value for every free loading speaks of the cross-loadings too.
            at = free if value.shape == (free.sum(),) else main
            into[at] = spread(value, (int(at.sum()),), "loadings")
    if spec.design.tied:
        pool_over_ties(Ties(spec.parts, (spec.centre, spec.scale)), mean, sd)
    return mean.tolist(), sd.tolist()


def _take_loadings(spec: Spec, left: Left, searches: SearchPriors) -> Loadings:
    part, p = spec.loadings, spec.table.n_items
    if isinstance(part, Exploratory):
        moments = take(left, "loadings", "Normal", (p, spec.k))
        return replace(
            part,
            loading_moments=moments or part.loading_moments,
            tail_prior=take(left, "loading_variance", "InverseGamma") or part.tail_prior,
        )
    column_prior = take(left, "column_variance", "InverseGamma") or part.column_prior
    if isinstance(part, Buffet):
        concentration = _take_rate(left, "concentration", part.concentration)
        return replace(part, column_prior=column_prior, concentration=concentration)
    return replace(
        part,
        column_prior=column_prior,
        loading_moments=_take_pattern_moments(spec, part, left) or part.loading_moments,
        cross_loading_priors=_updated(part.cross_loading_priors, searches),
    )


def _take_noise(spec: Spec, left: Left, searches: SearchPriors) -> Noise:
    key, part = "noise_variance", spec.noise
    part = replace(part, pair_priors=_updated(part.pair_priors, searches))
    if (family := family_of(left.get(key))) is None:
        return part
    _require_positive(left.pop(key), key)
    (name, values), shape = family, spec.variables[key].shape
    if shape:
        # A value for each item serves all of that item's variances.
        entries, _, items = spec.structure.filled_by("noise", key)
        items, by_item = items[np.unique(entries, return_index=True)[1]], (spec.table.n_items,)
        values = [np.take(v, items).tolist() if np.shape(v) == by_item else v for v in values]
    for value in values:
        spread(np.nan_to_num(value), shape, key)
    return replace(part, noise_family=(name, values))


def _take_design(spec: Spec, left: Left, searches: SearchPriors) -> Design:
    part = replace(spec.design, difference_priors=_updated(spec.design.difference_priors, searches))
    normal = take(left, "mean", "Normal", (int(spec.table.has_mean.sum()),))
    return replace(part, mean_centre=normal[0], mean_sd=normal[1]) if normal else part


def _take_response(part: Response, left: Left) -> Response:
    return StudentT(_take_rate(left, "nu", part.nu_prior)) if isinstance(part, StudentT) else part


def _require_positive(prior: TensorVariable, key: str) -> None:
    if np.isfinite(log_density(prior, -1e-6, key)).any():
        raise ValueError(f"The prior of {key!r} must be on positive values only.")


def _check_supplied(prior: Any, key: str, variable: Variable) -> None:
    """Refuse what PyMC could not take as this variable's distribution."""
    if hasattr(prior, "create_variable"):
        return
    if not isinstance(prior, TensorVariable) or prior.owner is None or prior.name is not None:
        raise TypeError(
            f"The prior of {key!r} must be an unnamed distribution, such as "
            f"pm.HalfNormal.dist(1), not {prior!r}."
        )
    if variable.positive:
        _require_positive(prior, key)
    given, shape = tuple(evaluate(prior.shape).tolist()), variable.shape
    if any(size not in (1, needed) for size, needed in zip(given[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"The prior of {key!r} has the shape {given}, and needs {shape}, over {variable.dims}."
        )


def with_priors(spec: Spec, priors: Mapping[str, Any] | None) -> Spec:
    """Return the model with a user's priors. Those that no part can hold are left for NUTS."""
    if not isinstance(priors, Mapping | None):
        raise TypeError(f"priors must be a dict of distributions by name, not {priors!r}.")
    if not (left := {key: prior for key, prior in (priors or {}).items() if prior is not None}):
        return spec
    kinds = list(dict.fromkeys(candidate.kind for candidate in spec.structure.candidates))
    keyed = {variable.key: variable for variable in spec.variables.values() if variable.key}
    valid = sorted([*keyed, *(_SEARCH_KEYS if kinds else ())])
    if unknown := [key for key in left if key not in valid]:
        raise ValueError(f"This model has no prior called {unknown[0]!r}. Choose from {valid}.")
    for key in ("column_variance", "loading_variance"):
        if {"loadings", key} <= set(left):
            raise ValueError(f"A prior for 'loadings' leaves no {key!r}. Give only one.")
    for key in set(left) & set(keyed):
        left[key] = unwrapped(left[key], keyed[key].dims, spec.coords)
    if "noise_variance" in left and keyed["noise_variance"].dims:
        left["noise_variance"] = unwrapped(left["noise_variance"], ("item",), spec.coords)
    searches = _take_searches(left, kinds)
    chosen = {
        "loadings": _take_loadings(spec, left, searches),
        "noise": _take_noise(spec, left, searches),
        "design": _take_design(spec, left, searches),
        "response": _take_response(spec.response, left),
    }
    for key, prior in left.items():
        _check_supplied(prior, key, keyed[key])
    return replace(spec, **chosen, priors=left)  # type: ignore[arg-type]
