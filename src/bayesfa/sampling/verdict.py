"""What can be wrong with a run before its draws are aligned."""

import math

import xarray as xr

from bayesfa.core.saved import groups_of, settings_of
from bayesfa.models.counting import truncation_share
from bayesfa.models.layout.level_terms import PREFIXES
from bayesfa.models.saved_parts import parts_of
from bayesfa.sampling.convergence import COUNT, MIN_ESS, Mixing

# A mode this close in mean log-likelihood may hold a real share of the posterior. Within so
# many standard errors, there is one chance in ten that it is the population's best.
_SERIOUS_GAP, _SERIOUS_ERRORS = 3.0, 1.28
# A buffet may fill its truncation in this share of the draws without moving a count much.
_FULL_SHARE = 0.05
_MASKS = [prefix + "mask" for prefix in PREFIXES]
# More than so many times the draws is no remedy.
_MOST_TIMES = 10


def divergences(fit: xr.DataTree) -> int:
    """Count the divergent NUTS transitions."""
    stats = fit.children.get("sample_stats", xr.DataTree())
    return int(stats["diverging"].sum()) if "diverging" in stats else 0


def has_serious_rival(fit: xr.DataTree) -> bool:
    """Say whether the rows do not settle between the sampled mode and another."""
    rival = settings_of(fit)["sampling"]["rival"]
    return bool(rival) and rival["gap"] < max(_SERIOUS_GAP, _SERIOUS_ERRORS * rival.get("error", 0))


def describe_rival(fit: xr.DataTree) -> str:
    """Describe the mode that the pilots found and the chains did not visit."""
    rival = settings_of(fit)["sampling"]["rival"]
    error = f", give or take {rival['error']:.0f}" if rival.get("error", 0) >= 1 else ""
    return (
        f"Another mode, which no chain visited, lies {rival['gap']:.1f} log-likelihood units below "
        f"the best{error}. It differs in the uniqueness of {', '.join(rival['items'][:5])}. The "
        "data do not settle on one solution, so try another number of factors."
    )


def describe_modes(fit: xr.DataTree) -> list[str]:
    """Describe the two modes that the chains were helped to cross between, if they were."""
    if not (modes := settings_of(fit)["sampling"].get("modes")):
        return []
    return [
        f"The posterior has two modes, which differ most in the uniqueness of "
        f"{', '.join(modes['items'])}. The chains crossed between them, and the lesser holds "
        f"{modes['share']:.0%} of the draws. The means and intervals take in both."
    ]


def _remedies(fit: xr.DataTree, failed: list[Mixing]) -> list[str]:
    """Say what helps this kind of model, where more draws would not."""
    parts, posterior = parts_of(fit), groups_of(fit)["posterior"]
    variable = failed[0].quantity.partition("[")[0]
    if parts is None or variable in posterior.data_vars.keys() - {"nu"}:
        return ["Check that the data or a prior determine it in your model, and tune for longer."]
    if "n_factors" in posterior:
        if any(m.quantity.startswith(COUNT) for m in failed):
            return [
                "The count has not converged either, so do not report its probabilities. Fit each "
                "probable count with factor_analysis, and compare those."
            ]
        return [
            "The chains may hold different sparse columns for the same factors, as is usual if "
            "those correlate and have few cross-loadings. They agree on the number of factors, so "
            "factor_count holds. For loadings, fit each probable count with factor_analysis, which "
            "has no such choice."
        ]
    remedies = []
    if parts.noise.searched_pairs or (parts.pattern and parts.pattern.searched_loadings):
        remedies.append(
            "Rival departures may explain the same misfit. Name the surest in the model, or search "
            "for cross-loadings and for residual pairs in turn."
        )
    if parts.design.searches:
        remedies.append(
            "Rival sets of items may differ. Choose invariance='scalar', with free= for the items "
            "that you doubt."
        )
    if parts.design.groups:
        remedies.append(
            "A group needs enough rows, and items of each factor in common with the others. Merge "
            "small groups, or let them share more."
        )
    if parts.pattern is None:
        return [*remedies, "Compare the chains' uniquenesses, and try another number of factors."]
    return [
        *remedies,
        "A factor of few or weak items may need more items, or merging with another.",
    ]


def mixing_problem(fit: xr.DataTree, mixing: list[Mixing]) -> str | None:
    """Describe the worst failure, name the others, and give the remedy."""
    failed = [m for m in mixing if not m.ok]
    if not failed:
        return None
    failed.sort(key=lambda m: (m.is_apart, m.min_ess / max(m.ess, 1.0)), reverse=True)
    worst, sizes = failed[0], groups_of(fit)["posterior"].sizes
    figures, needed = f"ESS {worst.ess:.0f}", f"at least {worst.min_ess:.0f}"
    if sizes["chain"] > 1:
        figures = f"R-hat {worst.rhat:.3f} and {figures}"
        needed = f"at most {worst.max_rhat:.3f} and {needed}"
    figures = f"{worst.quantity} has {figures}"
    others = list(dict.fromkeys(m.quantity for m in failed))[1:3]
    also = [f"Also at fault: {', and '.join(others)}."] if others else []
    is_long = sizes["chain"] * sizes["draw"] >= MIN_ESS
    if worst.is_apart and is_long:
        finding = f"The chains disagree, and may be in different modes: {figures}."
        return " ".join([finding, *also, *_remedies(fit, failed)])
    times = max(2, math.ceil(1.5 * worst.min_ess / max(worst.ess, 1.0)))
    finding = f"The chains have not mixed enough: {figures} (needed: {needed})."
    longer = f"with about {times} times the draws."
    if is_long and times > _MOST_TIMES:
        return " ".join([finding, *also, *_remedies(fit, failed), f"Or sample again {longer}"])
    return " ".join([finding, *also, f"Sample again {longer}"])


def sampling_problems(fit: xr.DataTree, mixing: list[Mixing]) -> list[str]:
    """List the reasons not to trust a run, each with its remedy."""
    posterior, problems = groups_of(fit)["posterior"], []
    if problem := mixing_problem(fit, mixing):
        problems.append(problem)
    if count := divergences(fit):
        problems.append(
            f"NUTS diverged {count} times. Sample again with a higher target_accept, such as 0.99."
        )
    if has_serious_rival(fit):
        problems.append(describe_rival(fit))
    for mask in (posterior[name].to_numpy() for name in _MASKS if name in posterior):
        if (share := truncation_share(mask)) > _FULL_SHARE:
            remedy = ", or leave it out so that it is set from the data" * ("icc" not in posterior)
            problems.append(
                f"max_factors={mask.shape[-1]} binds: every column is in use in {share:.0%} of the "
                f"draws. Raise it{remedy}."
            )
    return problems
