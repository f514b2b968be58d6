"""`diagnose`: one verdict on a fit, with the remedies."""

from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.saved import (
    groups_of,
    has_correlated_columns,
    settings_of,
    shown_level,
    table_of,
    whole_table_of,
)
from bayesfa.core.views import has_levels, reference_of
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.diagnosis import Diagnosis
from bayesfa.diagnostics.evidence import (
    likelihood_findings,
    open_signs,
    undetermined_factors,
    unlinked_items,
)
from bayesfa.diagnostics.heywood import heywood_findings
from bayesfa.diagnostics.rotation_checks import (
    aligned_blocks,
    alignment_findings,
    congruence_of,
    place_of,
    unlike_groups,
)
from bayesfa.fits.level_views import each_level
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.models.saved_parts import design_of
from bayesfa.robust.account import design_problems
from bayesfa.sampling.convergence import (
    Mixing,
    invariant_mixing,
    named_blocks,
    slowest,
)
from bayesfa.sampling.verdict import (
    describe_modes,
    describe_rival,
    divergences,
    has_serious_rival,
    mixing_problem,
    sampling_problems,
)

# How many of the slowest quantities of each kind ArviZ measures.
_KEEP = 8
_NO_NOISE = (
    "These draws have no noise variances, so the loadings are in the model's own units, and a "
    "chance factor may pass for a real one. Name noise_variance= in align to standardise them."
)
_UNCORRELATED = (
    "This is the buffet's own posterior, which puts the correlations of factors too near zero if "
    "the items are many or the rows few. bayesfa.sample mends that, unless robust=False."
)
_PRIOR = (
    "These draws are from the prior, and say nothing about the data. Any pattern in the mean "
    "loadings comes from aligning them."
)


def diagnose(fit: xr.DataTree) -> Diagnosis:
    """Judge whether the results of a fit can be trusted.

    A fit fails if its chains have not mixed, in the quantities that no rotation changes or in
    the aligned loadings and factor correlations; if NUTS diverged; if an unvisited mode comes
    close; if a buffet's truncation binds, or it misses a factor between clusters; if the factors
    cannot be matched across draws; if a factor cannot be told from noise; or if the intervals do
    not allow for the rows' skew, tails or design, or rest on single rows. Whether the factors
    explain the correlations is a question for `fit_indices`.

    Parameters
    ----------
    fit : xarray.DataTree
        From `sample` or `align`. Unaligned draws are judged under the default rotation.

    Returns
    -------
    Diagnosis
        Printable, with ``ok``, ``problems``, ``notes``, ``mixing``, ``heywood`` and
        ``undetermined``.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> bfa.diagnose(bfa.sample(model, random_seed=1, progressbar=False)).ok
    True
    """
    # What align warns of is part of the verdict.
    return judge(aligned_whole(fit, quietly=True))


def judge(fit: xr.DataTree) -> Diagnosis:
    """Return the result of `diagnose` for an aligned fit."""
    levels = each_level(fit)
    views = [AlignedFit(view, needs_noise=False) for view in levels]
    views = views or AlignedFit.by_group(fit, needs_noise=False)
    aligned, posterior = views[reference_of(fit)], groups_of(fit)["posterior"]
    # Those that were aligned on their own.
    leading, table = views if levels else [aligned], whole_table_of(fit)
    invariant = invariant_mixing(groups_of(own_posterior(fit))["posterior"], _KEEP)
    rotated = slowest(chain.from_iterable(map(aligned_blocks, views)), _KEEP)
    own = aligned.settings.get("own_variables", [])
    turned = [name for name in map(str, posterior.data_vars) if name.startswith("aligned_")]
    invariant += slowest(named_blocks(posterior, own), _KEEP)
    rotated += slowest(named_blocks(posterior, [*turned, "defined"]), _KEEP)
    problems = sampling_problems(fit, invariant)

    congruence = pd.concat([congruence_of(view).set_axis(_names(view, fit)) for view in leading])
    if aligned.traits.is_prior:
        # Independent draws that ignore the rows can neither mix badly nor misfit.
        return Diagnosis([], [_PRIOR], _mixing_table(invariant), 0, congruence, np.nan, [], [])
    alignment_problems, notes, undetermined, not_found = [], [], [], []
    for view in (view for view in leading if not view.rotation.get("follows")):
        found, noted = alignment_findings(view, congruence_of(view))
        alignment_problems += _placed(found, view, leading)
        notes += _placed(noted, view, leading)
    # Loadings that the groups share are found once for all.
    for view in leading if design_of(fit).shares_loadings else views:
        names, findings = undetermined_factors(view)
        names = _names(view, fit)[view.factors.isin(names)].tolist()
        undetermined += [name for name in names if name not in undetermined]
        not_found += _placed(findings, view, views)
    notes += unlike_groups(views, aligned)
    if not not_found:
        notes += [note for view in leading for note in _placed(open_signs(view), view, leading)]
    # Aligned loadings mix badly as a consequence of the other faults, whose remedies come first.
    settled = all(m.ok for m in invariant) and not alignment_problems
    if settled and (problem := mixing_problem(fit, rotated)):
        problems.append(problem)
    heywood, noted = heywood_findings(views)
    notes += noted
    if aligned.settings["sampling"]["rival"] and not has_serious_rival(fit):
        notes.append(describe_rival(fit))
    notes += describe_modes(fit)
    if left := aligned.rotation.get("unturned"):
        notes.append(f"Not aligned, and so on other factors than the tables: {listed(left)}.")
    if aligned.is_counted and aligned.k > 1 and not has_correlated_columns(fit):
        notes.append(_UNCORRELATED)
    if not aligned.draws.has_noise:
        notes.append(_NO_NOISE)
    if not table.n_obs:
        notes.append("The model was built elsewhere, so its fit to the rows was not checked.")
    elif table.values is None and table.moments is None:
        notes.append(
            "This is a posterior alone, so the rows and NUTS's divergences were not checked. "
            "Diagnose the whole fit too."
        )
    if posterior.sizes["chain"] == 1:
        notes.append("One chain gives no R-hat and cannot show a second mode. Sample 4 chains.")
    of_rows, noted = likelihood_findings(views)
    if not of_rows and not noted:
        noted = unlinked_items(table_of(fit))
    return Diagnosis(
        problems + not_found + alignment_problems + of_rows + design_problems(fit),
        notes + noted,
        _mixing_table(invariant + rotated),
        divergences(fit),
        congruence,
        max(float(view.alignment["ambiguous"]) for view in leading),
        heywood,
        undetermined,
    )


def _names(view: AlignedFit, fit: xr.DataTree) -> pd.Index:
    """Return the names that the judged fit has for the common factors of one of its views."""
    if not has_levels(fit) or not (shown := shown_level(view.fit)):
        return view.factors
    is_its = np.equal(settings_of(fit)["rotation"]["factor_level"], shown.level)
    return groups_of(fit)["posterior"].indexes["factor"][is_its][: view.k]


def _placed(findings: list[str], view: AlignedFit, views: list[AlignedFit]) -> list[str]:
    """Start the findings with their group or level, if there are several."""
    where = place_of(view)
    return [f"{where[:1].upper()}{where[1:]}: " * (len(views) > 1) + text for text in findings]


def _mixing_table(mixing: list[Mixing]) -> pd.DataFrame:
    return pd.DataFrame(
        [(m.ess, m.rhat, m.min_ess, m.max_rhat, m.ok) for m in mixing],
        pd.Index([m.quantity for m in mixing], name="quantity"),
        ["ess", "r_hat", "min_ess", "max_r_hat", "ok"],
    ).sort_values("ess")
