"""`information` and `irt_parameters`: a fit in the terms of item response theory."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import COLUMNS, Entry, moments_and_limits, with_notes
from bayesfa.core.levels import BETWEEN, LEVELS
from bayesfa.core.options import true_or_false
from bayesfa.core.table import Table
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.fits.draws import Draws
from bayesfa.models.item_lists import item_positions
from bayesfa.numerics.polychoric import normal_density

TEST = "(test)"
_LEVELS = np.linspace(-3, 3, 25)
# So many draws times items make a curve, but enough draws for an interval.
_BUDGET, _LEAST_DRAWS = 20_000, 100
# The logistic curve of 1.702 z is within 0.01 of the normal distribution function.
_LOGISTIC = 1.702
# A difficulty divides by the loading, so it has no mean unless that is so many SDs from zero.
_CLEAR_LOADING = 3.0


def _cuts(draws: Draws, table: Table) -> dict[int, np.ndarray]:
    """Return the (draw, threshold) cut points of each ordinal item."""
    if draws.thresholds is None:
        return {}
    ends = np.cumsum([len(labels) - 1 for _, labels in sorted(table.categories.items())])
    return dict(
        zip(sorted(table.categories), np.split(draws.thresholds, ends[:-1], 1), strict=True)
    )


def share_kept(cuts: np.ndarray) -> np.ndarray:
    """Return the share of a normal response's information that its category keeps.

    It is the sum over categories of (phi(lower) - phi(upper))^2 / P(category), where `cuts` are on
    the last axis, in residual SDs from the response's mean.
    """
    edges = np.pad(cuts, [(0, 0)] * (cuts.ndim - 1) + [(1, 1)], constant_values=(-np.inf, np.inf))
    # In the upper tail, the difference of two values near 1 would lose its digits.
    mass = np.where(edges[..., :-1] > 0, -np.diff(ndtr(-edges)), np.diff(ndtr(edges)))
    return np.sum(np.diff(normal_density(edges)) ** 2 / np.maximum(mass, 1e-300), axis=-1)


def _common(fit: xr.DataTree) -> AlignedFit:
    aligned = AlignedFit(fit)
    if not aligned.k:
        raise ValueError("This fit has no common factor, so its items measure nothing.")
    if aligned.draws.nu is not None:
        raise ValueError(
            "With Student-t rows each person has a noise of their own, so an item's precision is "
            "no function of the factor. Use reliability, or the SDs from factor_scores."
        )
    return aligned


def information(
    fit: xr.DataTree,
    *,
    at: ArrayLike | None = None,
    items: Sequence[Hashable] | None = None,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return how precisely each item, and all together, measure each level of each factor.

    Information is 1 over the squared standard error of a score. It is taken along one factor,
    with the others known to be 0. It is flat for continuous and skewed items. The test's is the
    sum of its items', less what correlated residuals repeat.

    Parameters
    ----------
    fit : xarray.DataTree
        Unaligned draws get the default rotation.
    at : array, optional
        Levels of the factor, in its SDs. By default -3 to 3 in steps of 0.25.
    items : list, optional
        The items of a short form. By default all.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        ``median``, ``mean``, ``sd``, ``lower`` and ``upper`` by ``factor``, ``item`` and ``level``.
        The item ``"(test)"`` is all of them, and one whose loading is fixed at zero has no rows.
        Report the median: a few draws with almost no noise can inflate the mean.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), "textual =~ x4 + x5 + x6")
    >>> table = bfa.information(bfa.sample(model, random_seed=1, progressbar=False), at=[0])
    >>> round(table.loc[("textual", "(test)", 0), "median"])
    8
    """
    ci_prob, aligned = interval_probability(ci_prob), _common(fit)
    levels = np.unique(np.asarray(_LEVELS if at is None else at, dtype=float))
    if not len(levels) or not np.isfinite(levels).all():
        raise ValueError(f"at must be one or more finite levels of the factor, not {at!r}.")
    used = chosen_items(aligned.table, items)
    if aligned.table.is_count[used].any():
        raise ValueError(
            "What a count tells of a factor depends on its row's exposure, so it has no one curve. "
            "Use the SDs from factor_scores, or choose other items in items=[...]."
        )
    draws = aligned.draws.thinned(max(_LEAST_DRAWS, _BUDGET // len(used)))
    cuts, (columns, own) = _cuts(draws, aligned.table), draws.standardised(used)
    shared = columns[..., aligned.k :]
    noise = own + np.sum(shared**2, axis=-1)

    tables, rows = [], []
    for c, factor in enumerate(aligned.factors):
        loadings = draws.loadings[:, used, c]
        kept = np.ones((*loadings.shape, len(levels)))
        for i, j in enumerate(used):
            if j in cuts:
                distance = cuts[j][:, None] - np.outer(loadings[:, i], levels)[..., None]
                kept[:, i] = share_kept(distance / np.sqrt(noise[:, i, None, None]))
        # Categories act like further noise of an item's own, which leaves the shared noise as is.
        weights = kept / (kept * own[..., None] + (1 - kept) * noise[..., None])
        test = np.vecmat(loadings**2, weights)
        for level in range(len(levels)) if shared.size else ():
            weighted = shared.mT * weights[:, None, :, level]
            overlap = np.matvec(weighted, loadings)
            inner = np.eye(shared.shape[2]) + weighted @ shared
            test[:, level] -= np.vecdot(overlap, np.linalg.solve(inner, overlap[..., None])[..., 0])
        free = aligned.draws.loadings[..., c].any(axis=0)[used]
        each = (kept * (loadings**2 / noise)[..., None])[:, free]
        curves = np.concatenate([test[:, None], each], axis=1).reshape(len(draws), -1)
        tables += [np.column_stack([np.median(curves, 0), moments_and_limits(curves, ci_prob)])]
        names = [TEST, *draws.items[used[free]]]
        rows += [(factor, name, level) for name in names for level in levels.tolist()]
    index = in_order(rows, ["factor", "item", "level"])
    return pd.DataFrame(np.vstack(tables), index, ["median", *COLUMNS])


def chosen_items(table: Table, items: Sequence[Hashable] | None) -> np.ndarray:
    """Return the positions of a short form's items, by default of all."""
    if items is None:
        return np.arange(table.n_items)
    if not (positions := item_positions(table, items, "items")):
        raise ValueError("items is empty. Name the items of the short form, or leave it out.")
    return np.sort(positions)


def in_order(rows: Sequence[tuple[Hashable, ...]], names: list[str]) -> pd.MultiIndex:
    """Return an index whose levels are in the order of the rows, so that look-ups do not warn."""
    by_level = (pd.Index(level).factorize() for level in zip(*rows, strict=True))
    codes, levels = zip(*by_level, strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def irt_parameters(
    fit: xr.DataTree, *, logistic: bool = False, ci_prob: float | None = None
) -> pd.DataFrame:
    """Return the ordinal items' discriminations and difficulties, as in a graded response model.

    The chance of an answer above a threshold is Phi(a (theta - b)), with the discrimination
    a = loading / residual SD and the difficulty b = threshold / loading. An item with several
    factors has an a for each, and its b lies along the mix of factors that it measures, in SDs of
    that mix, signed as its largest loading is.

    Parameters
    ----------
    fit : xarray.DataTree
        Unaligned draws get the default rotation.
    logistic : bool, default False
        Multiply the discriminations by 1.702, for comparison with logistic software.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        The columns of `information`, by ``item``, ``parameter`` and ``of``, which is
        the factor of a ``discrimination`` or the two categories of a ``difficulty``. The
        difficulties are NaN for an item whose loading may be zero.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> passed = bfa.datasets.holzinger_swineford() > 3
    >>> model = bfa.confirmatory(passed, "textual =~ x4 + x5 + x6", ordinal=True)
    >>> table = bfa.irt_parameters(bfa.sample(model, random_seed=1, progressbar=False))
    >>> table.loc["x6"].index.get_level_values("parameter").tolist()
    ['discrimination', 'difficulty']
    """
    ci_prob, aligned = interval_probability(ci_prob), _common(fit)
    unit, draws = _LOGISTIC if true_or_false(logistic, "logistic") else 1.0, aligned.draws
    cuts = _cuts(draws, aligned.table)
    if not cuts and aligned.table.level == LEVELS[BETWEEN]:
        raise ValueError(
            "Between clusters an item is a continuous effect, without thresholds. Pass "
            "bayesfa.select_level(fit, 'within')."
        )
    if not cuts:
        raise ValueError(
            "Discriminations and difficulties describe ordinal items, and this fit has none. "
            "Build the model with ordinal=True."
        )
    entries = {}
    for j, thresholds in cuts.items():
        item, labels = draws.items[j], aligned.table.categories[j]
        loadings = draws.loadings[:, j, : aligned.k]
        common = np.vecdot(loadings, draws.structure(np.array([j]))[:, 0, : aligned.k])
        for c in np.flatnonzero(loadings.any(axis=0)):
            slope = unit * loadings[:, c] / np.sqrt(1 - common)
            entries[item, "discrimination", aligned.factors[c]] = Entry(slope)
        main = loadings[:, np.abs(aligned.means[j]).argmax()]
        clear = abs(main.mean()) > _CLEAR_LOADING * main.std() and common.all()
        for t, cut in enumerate(thresholds.T):
            entries[item, "difficulty", f"{labels[t]}|{labels[t + 1]}"] = (
                Entry(cut / np.sqrt(common) * np.sign(main.mean()))
                if clear
                else Entry(np.nan, "undefined: the loading may be zero")
            )
    index = in_order(list(entries), ["item", "parameter", "of"])
    table = with_notes(list(entries.values()), index, ci_prob)
    table.insert(0, "median", [np.median(entry.value) for entry in entries.values()])
    return table
