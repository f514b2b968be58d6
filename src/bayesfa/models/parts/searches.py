"""The priors of the searches, which the parts that search hold by kind of departure.

A kind's prior has a "share", the two parameters of the beta distribution of how many of its
candidates are real. The size of a real one is normal around zero, on the standardised scales, with
a fixed "slab_sd" or an inverse-gamma "slab_variance".
"""

from collections.abc import Collection, Mapping
from typing import Any

from bayesfa.models.own_priors import take

SearchPriors = Mapping[str, Mapping[str, Any]]

# A pattern may well miss nothing: with a first parameter of 1, a sixth of such tables got a
# finding. A long questionnaire has dozens of small departures, and a slab too wide for them leaves
# the factors' axes loose. So their variance is learned, as if from six of the usual size.
CROSS_LOADING_PRIORS = {"cross_loading": {"share": (0.3, 4.0), "slab_variance": (3.0, 0.3675)}}
PAIR_PRIORS = {"residual_pair": {"share": (0.3, 4.0), "slab_variance": (3.0, 0.27)}}
# A fifth of the candidates is expected to be real, and of a size worth reporting.
DIFFERENCE_PRIORS = {
    "loading": {"share": (1.0, 4.0), "slab_sd": 0.3},
    "intercept": {"share": (1.0, 4.0), "slab_sd": 0.5},
    "direct_effect": {"share": (1.0, 4.0), "slab_sd": 0.25},
}
# The keys of ``priors=``, each with the family that it takes and an example.
KEYS = {
    "departure_share": ("Beta", "pm.Beta.dist(1, 9)"),
    "departure": ("Normal", "pm.Normal.dist(0, 0.2)"),
    "departure_variance": ("InverseGamma", "pm.InverseGamma.dist(3, 0.12)"),
}


def _parameters(key: str, prior: Any) -> tuple[float, float]:
    family, example = KEYS[key]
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


def take_search_priors(priors: dict[str, Any], kinds: Collection[str]) -> SearchPriors:
    """Remove the searches' keys from a user's priors, and return what they say of each kind."""
    chosen: dict[str, dict[str, Any]] = {kind: {} for kind in kinds}
    for key in [key for key in KEYS if key in priors]:
        for kind, prior in _by_kind(key, priors.pop(key), kinds).items():
            parameters = _parameters(key, prior)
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


def updated(own: SearchPriors, chosen: SearchPriors) -> SearchPriors:
    """Return a part's priors, with those that a user has chosen in their place."""
    priors = {}
    for kind, prior in own.items():
        new = chosen.get(kind, {})
        has_slab = "slab_sd" in new or "slab_variance" in new
        priors[kind] = {"share": prior["share"], **new} if has_slab else {**prior, **new}
    return priors
