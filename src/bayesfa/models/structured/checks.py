"""Whether the data could determine a structure, and how many parameters it spends."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.data.problems import listing
from bayesfa.models import parts
from bayesfa.models.structured.structure import ONE, Structure
from bayesfa.models.structured.terms import lay_out

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# The means' update is cubic in the items, and a search for pairs is quadratic on top of that.
MOST_ITEMS, MOST_ITEMS_SEARCHED = 200, 100
_LOADINGS = ("raw_loadings", "free_loadings")
_ADDITIONS = ("loading_ratio", "raw_higher_loadings", "raw_factor_corr", "raw_residual_corr")
_SHAPING = (*_LOADINGS, *_ADDITIONS, "noise_variance")
_UNCOUNTED = (None, "column_variance", "raw_nu")


def check_width(n_items: int, *, searched: bool = False) -> None:
    """Refuse a table that is too wide, before any time is spent on it."""
    if n_items > (MOST_ITEMS_SEARCHED if searched else MOST_ITEMS):
        raise DataError(
            f"Groups, covariates, constraints and residual pairs take at most {MOST_ITEMS} items, "
            f"and a search for pairs {MOST_ITEMS_SEARCHED}; this table has {n_items}. "
            "Choose fewer items. adjust_for= alone has no limit."
        )


def _check_levels(spec: "Spec", structure: Structure) -> None:
    options, separate = spec.options, len(structure.frames) > 1
    if separate and (options.get("ties") or options.get("n_covariates")):
        raise ValueError(
            "A configural model gives each group factors of its own, which can share neither "
            "slopes on covariates nor fixed or equal loadings. Use invariance='metric' or above."
        )
    if structure.shapes["noise"][0] == 1 and not options.get("n_covariates"):
        return
    if (
        options["invariance"] in ("scalar", "strict", "search")
        and not (spec.has_mean | spec.table.is_ordinal).all()
    ):
        raise DataError(
            f"invariance={options['invariance']!r} compares the groups' means, and these matrices "
            "have none. Give each Covariance its means=, or use invariance='metric'."
        )
    if {tie[0] for tie in options.get("ties", ())} & set(options["exempt"].get("loadings", ())):
        raise ValueError("free= names a loading that the model fixes or ties. Drop one of the two.")
    main = spec.loadings.free(spec.table.n_items)
    for kind in ("loadings", "intercepts"):
        kept = np.delete(main, list(options["exempt"].get(kind, ())), axis=0)
        if (
            not separate
            and np.linalg.matrix_rank(kept * np.random.default_rng(0).random(kept.shape)) < spec.k
        ):
            raise DataError(
                f"free= leaves too few shared {kind} to put the factors on one scale, so the "
                "model is not identified. Keep at least one item of each factor shared."
            )


def _check_ordinal_ties(spec: "Spec") -> None:
    """Allow only what means the same whichever way a latent response's unit is set."""
    ties, main = spec.options.get("ties", ()), spec.loadings.free(spec.table.n_items)
    for j, factor, weight, names in ties:
        peers = [tie for tie in ties if set(tie[3]) & set(names)]
        plain = len(names) == 1 and main[j].sum() == 1
        plain &= all(
            i in spec.table.categories and (c, w) == (factor, weight) for i, c, w, _ in peers
        )
        if j in spec.table.categories and not plain:
            raise ValueError(
                f"The loading of {spec.table.items[j]} is fixed or tied in the data's units, and "
                "an ordinal item has none. Only ordinal items of one and the same factor can have "
                "equal loadings. Remove the constraint, or treat the items as continuous."
            )


def _check_rank(spec: "Spec") -> None:
    """Refuse unless the covariance's derivative has full rank at a random point, in one group."""
    structure = lay_out(replace(spec, design=parts.OneGroup(), scaling=(spec.centre, spec.scale)))
    small = {
        i
        for i, p in enumerate(structure.parameters)
        if p.variable == "free_loadings" and not p.prior.link
    }
    small = small if "column_variance" in structure.at else set()
    used = [
        i for i, p in enumerate(structure.parameters) if p.variable in _SHAPING and i not in small
    ]
    rng, theta = np.random.default_rng(0), np.zeros(len(structure.parameters), complex)
    theta[used], theta[ONE] = rng.uniform(0.3, 0.9, len(used)), 1.0
    lower, paired, rows = np.tril_indices(spec.table.n_items), structure.paired, []
    for part in np.array_split(used, 1 + len(used) // 50):
        # A small imaginary step gives derivatives without cancellation.
        matrices = structure.matrices(theta + 1e-20j * np.eye(len(theta))[part])
        loadings, sd = matrices["loadings"][:, 0], matrices["noise"][:, 0] ** 0.5
        corr = np.tile(np.eye(sd.shape[1], dtype=complex), (len(sd), 1, 1))
        corr[:, *np.ix_(paired, paired)] = matrices["pairs"][:, 0]
        covariance = loadings @ structure.factor_covariance(matrices)[:, 0] @ loadings.mT
        covariance += sd[:, None] * corr * sd[..., None]
        rows.append(covariance.imag[:, *lower] * 1e20)
    jacobian = np.concatenate(rows)
    values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    slack = vectors[:, values < 1e-11 * values[-1]]
    rotations = spec.k * (spec.k - 1) // 2 if spec.options["pattern"] is None else 0
    if slack.shape[1] > rotations:
        loose = [structure.parameters[used[i]] for i in np.flatnonzero(abs(slack).sum(1) > 1e-5)]
        # The loadings and noise follow along, so name what was added to them, if anything was.
        added = [p for p in loose if p.variable in _ADDITIONS]
        added = added or [p for p in loose if p.variable in _LOADINGS]
        raise DataError(
            f"The model is not identified: {listing([p.label for p in added], 12)} can change "
            "without changing the implied covariance. A factor needs 3 items whose residuals do "
            "not correlate, or 2 and a correlated factor; a higher factor needs 3 factors. Remove "
            "some of these terms, or add items."
        )


def check_structure(spec: "Spec", structure: Structure) -> None:
    """Refuse a model that is not identified or not supported."""
    _check_levels(spec, structure)
    _check_ordinal_ties(spec)
    _check_rank(spec)


def count_parameters(spec: "Spec", structure: Structure) -> float:
    """Return the free parameters, less those that would fit means and thresholds exactly."""
    if structure.candidates or spec.options["cross_loadings"]:
        return np.nan
    (n, q, _), k, table = structure.shapes["effects"], spec.k, spec.table
    count = sum(parameter.variable not in _UNCOUNTED for parameter in structure.parameters)
    if spec.options["pattern"] is None:
        loose = len(structure.at.get("raw_factor_variance", ())) == n * k
        count -= k * k if loose else len(structure.frames) * k * (k - 1) // 2
    # A latent response has no variance to fit, and its unit is no parameter.
    tied = {tie[0] for tie in spec.options.get("ties", ())}
    count += n * len(table.categories) - sum(cuts.item not in tied for cuts in structure.cuts)
    if len(tied) == table.n_items == len(table.categories) and len(structure.noise_items()) == 1:
        count -= 1  # The one unit that all items share.
    return count - n * (spec.has_mean.sum() + len(spec.owners)) - (q - 1) * table.n_items
