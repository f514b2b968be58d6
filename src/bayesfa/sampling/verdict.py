"""What can be wrong with a run before its draws are aligned."""

import xarray as xr

from bayesfa.core.saved import groups_of, settings_of
from bayesfa.models.counting import truncation_share
from bayesfa.sampling.convergence import Mixing, mixing_problem

# A mode this close in mean log-likelihood may hold a real share of the posterior.
SERIOUS_RIVAL_GAP = 3.0
# A buffet may fill its truncation in this share of the draws without moving a count much.
_FULL_SHARE = 0.05


def divergences(fit: xr.DataTree) -> int:
    """Count the divergent NUTS transitions."""
    stats = fit.children.get("sample_stats", xr.DataTree())
    return int(stats["diverging"].sum()) if "diverging" in stats else 0


def describe_rival(fit: xr.DataTree) -> str:
    """Describe the mode that the pilots found and the chains did not visit."""
    rival = settings_of(fit)["sampling"]["rival"]
    return (
        f"Another mode, which no chain visited, lies {rival['gap']:.1f} log-likelihood units below "
        f"the best. It differs in the uniqueness of {', '.join(rival['items'][:5])}. The data do "
        "not settle on one solution, so try another number of factors."
    )


def sampling_problems(fit: xr.DataTree, mixing: list[Mixing]) -> list[str]:
    """List the reasons not to trust a run, each with its remedy."""
    posterior, problems = groups_of(fit)["posterior"], []
    if problem := mixing_problem(mixing, posterior.sizes["chain"] * posterior.sizes["draw"]):
        problems.append(problem)
    if count := divergences(fit):
        problems.append(
            f"NUTS diverged {count} times. Sample again with a higher target_accept, such as 0.99."
        )
    rival = settings_of(fit)["sampling"]["rival"]
    if rival and rival["gap"] < SERIOUS_RIVAL_GAP:
        problems.append(describe_rival(fit))
    if (
        "mask" in posterior
        and (share := truncation_share(posterior["mask"].to_numpy())) > _FULL_SHARE
    ):
        problems.append(
            f"max_factors={posterior['mask'].shape[-1]} binds: every column is in use in "
            f"{share:.0%} of the draws. Raise it, or leave it out so that it is set from the data."
        )
    return problems
