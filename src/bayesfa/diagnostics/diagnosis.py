"""`diagnose`: one verdict on a fit, with the remedies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.formats import Grid, Report, as_html, as_text, listed
from bayesfa.core.levels import BETWEEN, LEVELS
from bayesfa.core.saved import (
    groups_of,
    settings_of,
    shown_level,
    stacked,
    table_of,
    whole_table_of,
)
from bayesfa.core.views import has_levels, reference_of, shown_label
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.evidence import (
    likelihood_findings,
    open_signs,
    undetermined_factors,
    unlinked_items,
)
from bayesfa.fits.level_views import each_level
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.models.saved_parts import design_of
from bayesfa.numerics.pieces import chunks, in_pieces
from bayesfa.robust.account import design_problems
from bayesfa.rotation.reference import MIN_LIKENESS
from bayesfa.sampling.convergence import (
    Block,
    Mixing,
    invariant_mixing,
    named_blocks,
    slowest,
)
from bayesfa.sampling.verdict import (
    describe_rival,
    divergences,
    has_serious_rival,
    mixing_problem,
    sampling_problems,
)

# How many of the slowest quantities of each kind ArviZ measures.
_KEEP = 8
# Above these shares of ambiguous draws, an alignment gets a note, and fails.
NOTED_AMBIGUITY = 0.05
MAX_AMBIGUITY = 0.2
MAX_UNCONVERGED = 0.01
# See `heywood_cases`.
HEYWOOD_SPREAD = 0.6
HEYWOOD_MEDIAN = 0.2
_NO_NOISE = (
    "These draws have no noise variances, so the loadings are in the model's own units, and a "
    "chance factor may pass for a real one. Name noise_variance= in align to standardise them."
)
_PRIOR = (
    "These draws are from the prior, and say nothing about the data. Any pattern in the mean "
    "loadings comes from aligning them."
)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The verdict on a fit. Print it to read it.

    Attributes
    ----------
    problems : list of str
        Reasons not to trust the fit, each with its remedy.
    notes : list of str
        What to know when reporting it. Notes do not change the verdict.
    mixing : pandas.DataFrame
        Bulk ESS and rank R-hat of the slowest quantities, and the limits that apply to each.
    divergences : int
        Divergent NUTS transitions.
    congruence : pandas.Series
        Each factor's mean Tucker coefficient with the reference of the alignment.
    ambiguous : float
        Share of the draws whose factors could be matched in another way.
    heywood : list
        Items whose uniqueness only the prior holds above zero.
    undetermined : list
        Factors whose sign the draws do not determine. They have not been found.
    """

    problems: list[str]
    notes: list[str]
    mixing: pd.DataFrame
    divergences: int
    congruence: pd.Series
    ambiguous: float
    heywood: list[Any]
    undetermined: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def verdict(self) -> list[str]:
        """Return the verdict, the problems and the notes as paragraphs."""
        figures = f"smallest ESS {self.mixing['ess'].min():.0f}"
        if self.mixing["r_hat"].notna().any():
            figures += f", largest R-hat {self.mixing['r_hat'].max():.3f}"
        verdict = "ok" if self.ok else "NOT OK, resolve the problems before you report this fit"
        return [
            f"Diagnosis: {verdict} (among the slowest quantities: {figures}).",
            *(f"Problem: {problem}" for problem in self.problems),
            *(f"Note: {note}" for note in self.notes),
        ]

    def _report(self) -> Report:
        worst = self.mixing.sort_values(["ok", "ess"]).head(5)
        cells = pd.DataFrame(
            {"ESS": worst["ess"].map("{:.0f}".format), "R-hat": worst["r_hat"].map("{:.3f}".format)}
        )
        report: Report = [*self.verdict(), Grid("Slowest quantities", cells)]
        if len(self.congruence):
            report.append(
                f"Alignment: lowest mean congruence {self.congruence.min():.3f} "
                f"({self.congruence.idxmin()}); {self.ambiguous:.1%} of the draws are ambiguous."
            )
        return report

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())


def diagnose(fit: xr.DataTree) -> Diagnosis:
    """Judge whether the results of a fit can be trusted.

    A fit fails if its chains have not mixed, in the quantities that no rotation changes or in
    the aligned loadings and factor correlations; if NUTS diverged; if an unvisited mode comes
    close; if a buffet's truncation binds; if the factors cannot be matched across draws; if a
    factor cannot be told from noise; or if the intervals do not allow for the rows' skew, tails
    or design, or rest on single rows. Whether the factors explain the correlations is a question
    for `fit_indices`.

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
    rotated = slowest(chain.from_iterable(map(_aligned_blocks, views)), _KEEP)
    own = aligned.settings.get("own_variables", [])
    turned = [name for name in map(str, posterior.data_vars) if name.startswith("aligned_")]
    invariant += slowest(named_blocks(posterior, own), _KEEP)
    rotated += slowest(named_blocks(posterior, [*turned, "defined"]), _KEEP)
    problems = sampling_problems(fit, invariant)

    congruence = pd.concat([_congruence(view).set_axis(_names(view, fit)) for view in leading])
    if aligned.traits.is_prior:
        # Independent draws that ignore the rows can neither mix badly nor misfit.
        return Diagnosis([], [_PRIOR], _mixing_table(invariant), 0, congruence, np.nan, [], [])
    alignment_problems, notes, undetermined, not_found = [], [], [], []
    for view in (view for view in leading if not view.rotation.get("follows")):
        found, noted = _alignment_findings(view, _congruence(view))
        alignment_problems += _placed(found, view, leading)
        notes += _placed(noted, view, leading)
    # Loadings that the groups share are found once for all.
    for view in leading if design_of(fit).shares_loadings else views:
        names, findings = undetermined_factors(view)
        names = _names(view, fit)[view.factors.isin(names)].tolist()
        undetermined += [name for name in names if name not in undetermined]
        not_found += _placed(findings, view, views)
    notes += _unlike_groups(views, aligned)
    if not not_found:
        notes += [note for view in leading for note in _placed(open_signs(view), view, leading)]
    # Aligned loadings mix badly as a consequence of the other faults, whose remedies come first.
    settled = all(m.ok for m in invariant) and not alignment_problems
    if settled and (problem := mixing_problem(fit, rotated)):
        problems.append(problem)
    heywood, noted = _heywood_findings(views)
    notes += noted
    if aligned.settings["sampling"]["rival"] and not has_serious_rival(fit):
        notes.append(describe_rival(fit))
    if left := aligned.rotation.get("unturned"):
        notes.append(f"Not aligned, and so on other factors than the tables: {listed(left)}.")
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


def _congruence(aligned: AlignedFit) -> pd.Series:
    return aligned.alignment["congruence"].to_series().set_axis(aligned.draws.factors)[: aligned.k]


def _names(view: AlignedFit, fit: xr.DataTree) -> pd.Index:
    """Return the names that the judged fit has for the common factors of one of its views."""
    if not has_levels(fit) or not (shown := shown_level(view.fit)):
        return view.factors
    is_its = np.equal(settings_of(fit)["rotation"]["factor_level"], shown.level)
    return groups_of(fit)["posterior"].indexes["factor"][is_its][: view.k]


def _where(view: AlignedFit) -> str:
    """Return such words as "in Pasteur" or "between clusters", or none for a whole fit."""
    shown, label = shown_level(view.fit), shown_label(view.fit)
    return shown.words if shown else f"in {label}" * (label is not None)


def _placed(findings: list[str], view: AlignedFit, views: list[AlignedFit]) -> list[str]:
    """Start the findings with their group or level, if there are several."""
    where = _where(view)
    return [f"{where[:1].upper()}{where[1:]}: " * (len(views) > 1) + text for text in findings]


def _heywood_findings(views: list[AlignedFit]) -> tuple[list[Any], list[str]]:
    """Return the items that are Heywood cases, and the notes."""
    notes, last = [], views[-1]
    if last.table.level == LEVELS[BETWEEN]:
        views = views[:-1]
        if at_zero := last.draws.items[_heywood_items(last)].tolist():
            notes.append(
                f"Between clusters the uniqueness of {listed(at_zero)} may be zero, as it often is "
                "there. Its lower limit depends on the prior."
            )
    flagged = np.array(list(map(_heywood_items, views)))
    if not flagged.any():
        return [], notes
    heywood = views[0].draws.items[flagged.any(axis=0)].tolist()
    where = [shown_label(views[g].fit) for g in np.flatnonzero(flagged.any(axis=1))]
    named = listed(heywood) + f" in {listed(where)}" * (len(views) > 1)
    return heywood, [
        f"Heywood case: only the prior holds the uniqueness of {named} above zero, "
        "so its lower limit depends on that prior. Look for near-duplicate items, or a factor "
        "that rests on one or two items.",
        *notes,
    ]


def _heywood_items(aligned: AlignedFit) -> np.ndarray:
    floor, unique = aligned.traits.noise_floor, aligned.draws.uniqueness
    flagged = in_pieces(lambda part: heywood_cases(unique[:, part], floor), *unique.T.shape)
    flagged[list(aligned.traits.fixed_noise)] = False
    return flagged


def _unlike_groups(views: list[AlignedFit], reference: AlignedFit) -> list[str]:
    """Return a note on factors that a configural model matched to unlike ones."""
    unlike = [
        f"{factor} in {shown_label(view.fit)} ({likeness:.2f})"
        for view, row in zip(views, reference.rotation.get("group_congruence", ()), strict=False)
        for factor, likeness in zip(view.factors, row[: view.k], strict=True)
        if likeness < MIN_LIKENESS and len(views) > 1
    ]
    advice = "Do not read these as the same factors."
    return [
        f"Unlike the reference group's, by their congruence: {listed(unlike)}. {advice}"
    ] * bool(unlike)


def _aligned_blocks(aligned: AlignedFit) -> Iterator[Block]:
    """Yield the loadings and correlations of the common factors, and their means and slopes."""
    draws, k, posterior = aligned.draws, aligned.k, groups_of(aligned.fit)["posterior"]
    chains, where = posterior.sizes["chain"], f" {_where(aligned)}".rstrip()
    items, factors, length = draws.items, draws.factors, len(draws) // chains

    def block(part: slice) -> Block:
        return Block(
            draws.loadings[:, part, :k].reshape(chains, length, -1),
            lambda i: f"the loading of {items[part][i // k]} on {factors[i % k]}{where}",
        )

    if k:
        yield from map(block, chunks(len(items), chains * length * k // 4))
    if k > 1 and draws.factor_corr is not None:
        left, right = np.triu_indices(k, 1)
        yield Block(
            draws.factor_corr[:, left, right].reshape(chains, length, -1),
            lambda i: (
                f"the correlation of factors {factors[left[i]]} and {factors[right[i]]}{where}"
            ),
        )
    for name, words in (
        ("factor_mean", "the mean"),
        ("factor_sd", "the SD"),
        ("factor_slopes", "a slope"),
    ):
        if name in posterior and k:
            values = stacked(aligned.fit, name)[..., :k].reshape(chains, length, -1)
            yield Block(values, partial(lambda i, w: f"{w} of {factors[i % k]}{where}", w=words))


def _alignment_findings(aligned: AlignedFit, congruence: pd.Series) -> tuple[list[str], list[str]]:
    """Return the problems and the notes that concern the rotation."""
    problems, notes, rotation, name = [], [], aligned.rotation, aligned.rotation["name"]
    ambiguous, converged = (float(aligned.alignment[share]) for share in ("ambiguous", "converged"))
    if 1 - converged > MAX_UNCONVERGED:
        problems.append(
            f"The {name} rotation did not converge in {1 - converged:.0%} of the draws. Use fewer "
            "factors, the default parameter, or an orthogonal rotation."
        )
    if len(congruence) and ambiguous > NOTED_AMBIGUITY:
        finding = (
            f"The factors cannot be told apart in {ambiguous:.0%} of the draws; the least stable "
            f"is {congruence.idxmin()}, with mean congruence {congruence.min():.2f}."
        )
        if ambiguous > MAX_AMBIGUITY and aligned.is_sparse:
            problems.append(
                f"{finding} Several sparse patterns fit these data, so name a rotation before you "
                "read the loadings: align(fit, 'oblimin'). The count, communalities, fit and LOO "
                "are not affected."
            )
        elif ambiguous > MAX_AMBIGUITY:
            problems.append(
                f"{finding} Their loadings are blends, and more draws will not help. Use fewer "
                "factors or another rotation. Communalities, fit and LOO are not affected."
            )
        else:
            notes.append(f"{finding} The intervals include that doubt.")
    if rotation["rival_optima"]:
        notes.append(
            f"The {name} criterion has another optimum that is about as simple. The loadings "
            "describe one of them; a target rotation chooses between them."
        )
    if rotation.get("heywood", 0) > NOTED_AMBIGUITY:
        notes.append(
            f"In {rotation['heywood']:.0%} of the draws a group factor has no variance apart from "
            "the general factor."
        )
    return problems, notes


def heywood_cases(uniqueness: np.ndarray, floor: float) -> np.ndarray:
    """Flag the columns of (draw, item) uniquenesses that pile up against zero.

    If the likelihood does not fall towards zero, the posterior is like exp(-a psi - floor / psi),
    under which Var(log psi) (1 + 2 E[floor / psi]) is 1 or more, whatever a is. The product is
    near (SE / estimate)^2 when the data determine psi, however small psi is. It passes
    `HEYWOOD_SPREAD` when the estimate lies within about 1.5 standard errors of zero.
    """
    spread = np.log(uniqueness).var(axis=0) * (1 + 2 * (floor / uniqueness).mean(axis=0))
    flagged = spread > HEYWOOD_SPREAD
    flagged[flagged] = np.median(uniqueness[:, flagged], axis=0) < HEYWOOD_MEDIAN
    return flagged


def _mixing_table(mixing: list[Mixing]) -> pd.DataFrame:
    return pd.DataFrame(
        [(m.ess, m.rhat, m.min_ess, m.max_rhat, m.ok) for m in mixing],
        pd.Index([m.quantity for m in mixing], name="quantity"),
        ["ess", "r_hat", "min_ess", "max_r_hat", "ok"],
    ).sort_values("ess")
