"""What the aligned draws show: their mixing, and how well the factors were matched."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bayesfa.core.formats import listed
from bayesfa.core.saved import (
    groups_of,
    shown_level,
    stacked,
)
from bayesfa.core.views import shown_label
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.numerics.pieces import chunks
from bayesfa.rotation.alignment import MAX_UNCONVERGED, fewer_factors_call, rotation_remedy
from bayesfa.rotation.reference import MIN_LIKENESS
from bayesfa.sampling.convergence import (
    Block,
)

# Above these shares of ambiguous draws, an alignment gets a note, and fails.
NOTED_AMBIGUITY = 0.05
MAX_AMBIGUITY = 0.2


def congruence_of(aligned: AlignedFit) -> pd.Series:
    """Return each common factor's mean congruence with the reference."""
    return aligned.alignment["congruence"].to_series().set_axis(aligned.draws.factors)[: aligned.k]


def place_of(view: AlignedFit) -> str:
    """Return such words as "in Pasteur" or "between clusters", or none for a whole fit."""
    shown, label = shown_level(view.fit), shown_label(view.fit)
    return shown.words if shown else f"in {label}" * (label is not None)


def aligned_blocks(aligned: AlignedFit) -> Iterator[Block]:
    """Yield the loadings and correlations of the common factors, and their means and slopes."""
    draws, k, posterior = aligned.draws, aligned.k, groups_of(aligned.fit)["posterior"]
    chains, where = posterior.sizes["chain"], f" {place_of(aligned)}".rstrip()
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


def alignment_findings(aligned: AlignedFit, congruence: pd.Series) -> tuple[list[str], list[str]]:
    """Return the problems and the notes that concern the rotation."""
    problems, notes, rotation, name = [], [], aligned.rotation, aligned.rotation["name"]
    ambiguous, converged = (float(aligned.alignment[share]) for share in ("ambiguous", "converged"))
    if 1 - converged > MAX_UNCONVERGED:
        problems.append(
            f"The {name} rotation did not converge in {1 - converged:.0%} of the draws. "
            + rotation_remedy(aligned.fit)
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
            fewer = f", as in {fewer_factors_call(aligned.fit)}," * aligned.is_counted
            problems.append(
                f"{finding} Their loadings are blends, and more draws will not help. Use fewer "
                f"factors{fewer} or another rotation. Communalities, fit and LOO are not affected."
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


def unlike_groups(views: list[AlignedFit], reference: AlignedFit) -> list[str]:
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
