"""`reliability`: how much of a sum of the items is signal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.draws import Draws
from bayesfa.core.estimates import Entry, in_data_units, with_notes
from bayesfa.core.saved import alignment_of, stacked
from bayesfa.core.table import Table
from bayesfa.core.views import each_group, group_labels, reference_of
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.diagnosis import MAX_UNCONVERGED
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.models.counting import common_columns
from bayesfa.models.identification import item_positions
from bayesfa.numerics.pieces import in_pieces, spread_evenly
from bayesfa.numerics.progress import showing_progress
from bayesfa.reliability.alpha import alpha
from bayesfa.reliability.item_response import chosen_items, in_order
from bayesfa.reliability.omega import categorical_omega
from bayesfa.rotation.alignment import align_quietly, modal_count
from bayesfa.rotation.axes import Request
from bayesfa.rotation.draws import rotate_draws
from bayesfa.rotation.hierarchy import schmid_leiman
from bayesfa.rotation.matching import conventional_signs
from bayesfa.rotation.methods import choose_method

ALL, CHOSEN = "(all items)", "(chosen items)"
_MEASURES = ["omega_total", "omega_hierarchical", "omega_factor", "omega_categorical"]
_MEASURES += ["alpha", "ecv", "ave", "determinacy"]
# The reliability of category codes costs a matrix of all pairs of items in each draw. It takes so
# many correlations in all, but enough draws for an interval, and so has a limit on the items.
_CATEGORICAL_BUDGET, _CATEGORICAL_DRAWS, _MAX_CATEGORICAL_ITEMS = 5_000_000, 200, 500
# Enough for the signs of an axis.
_KEYING_DRAWS = 50


@dataclass(frozen=True, eq=False)
class _Scale:
    """A sum of items: `keys` is 1, -1 for a reversed item, or 0 for one that is left out."""

    draws: Draws
    keys: np.ndarray
    data_units: bool
    # By (draw, factor): False for a buffet's residual correlations, which count as error.
    is_common: np.ndarray

    def weights(self, draws: Draws) -> np.ndarray:
        """Return the weights of the standardised items."""
        return self.keys * draws.item_sd if self.data_units else self.keys[None, :]

    @cached_property
    def variances(self) -> np.ndarray:
        """The common and the whole variance of the sum, by draw."""
        parts, k = [], len(self.draws.factors)
        for some in self.draws.pieces():
            weights, (columns, noise) = self.weights(some), some.standardised()
            squares = np.vecmat(weights, columns) ** 2
            parts.append((squares[:, :k], squares.sum(axis=1) + np.vecdot(weights**2, noise)))
        by_factor, whole = map(np.concatenate, zip(*parts, strict=True))
        return np.array([np.vecdot(by_factor, self.is_common), whole])

    def share(self, loadings: np.ndarray) -> np.ndarray:
        """Return the share of the sum's variance that is due to (draw, item) loadings."""
        return np.vecdot(self.weights(self.draws), loadings) ** 2 / self.variances[1]

    def average(self, variances: np.ndarray) -> np.ndarray:
        """Return the mean of the items' (draw, item) shares of variance, by their weights."""
        squares = self.weights(self.draws) ** 2
        return np.vecdot(squares, variances) / squares.sum(axis=1)

    def communalities(self) -> np.ndarray:
        """Return the (draw, item) variance that is due to the common factors."""
        columns, k = self.draws.standardised()[0], len(self.draws.factors)
        return np.einsum("djc,djc,dc->dj", columns[..., :k], columns[..., :k], self.is_common)

    def categorical(self, table: Table) -> Entry:
        """Return the reliability of the sum of the codes."""
        used, k = np.flatnonzero(self.keys), len(self.draws.factors)
        if len(used) > _MAX_CATEGORICAL_ITEMS:
            return Entry(np.nan, f"not computed for over {_MAX_CATEGORICAL_ITEMS} items")
        most = max(_CATEGORICAL_DRAWS, _CATEGORICAL_BUDGET // len(used) ** 2)
        at = spread_evenly(len(self.draws), most)
        sizes = np.array([len(table.categories.get(j, [0])) - 1 for j in range(table.n_items)])

        def omega(part: slice) -> np.ndarray:
            some = self.draws.take(at[part])
            cuts = np.full((len(some), len(sizes), sizes.max()), np.nan)
            cuts[:, np.arange(sizes.max()) < sizes[:, None]] = some.thresholds
            common = some.standardised(used)[0][..., :k] * self.is_common[at[part], None]
            weights, implied = self.weights(some)[:, used], some.implied(used, used)
            return categorical_omega(weights, common @ common.mT, implied, cuts[:, used])

        return Entry(in_pieces(omega, len(at), len(used) * len(sizes)), "sum of the codes")


def _common_columns(aligned: AlignedFit) -> np.ndarray:
    if not aligned.is_counted:
        return np.ones((len(aligned.draws), aligned.k), dtype=bool)
    is_common = np.concatenate([common_columns(some.loadings) for some in aligned.draws.pieces()])
    is_common[:, : aligned.k] |= not aligned.is_sparse
    return is_common


def _principal_keys(draws: Draws) -> np.ndarray:
    """Key the items by the first principal axis of their mean common correlations."""
    columns = draws.thinned(_KEYING_DRAWS).standardised()[0][..., : len(draws.factors)]
    axis = np.linalg.svd(np.hstack(list(columns)), full_matrices=False)[0][:, :1]
    return np.where(axis[:, 0] * conventional_signs(axis) < 0, -1.0, 1.0)


def _subscales(aligned: AlignedFit) -> tuple[int | None, dict[int, Any]]:
    """Return the factor that the rotation or the pattern makes general, and the others' items."""
    if aligned.k == 1:
        return None, {}
    if aligned.traits.pattern:
        members = dict(enumerate(aligned.traits.pattern.values()))
        general = next((f for f, at in members.items() if len(at) == len(aligned.means)), None)
        return general, {f: at for f, at in members.items() if f != general}
    groups = aligned.groups(np.arange(aligned.k))
    largest = groups[np.abs(aligned.means[:, groups]).argmax(axis=1)]
    return 0 if groups[0] else None, {f: np.flatnonzero(largest == f) for f in groups}


def _higher(aligned: AlignedFit) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each higher factor's items, and their (draw, item) loadings on it."""
    names, higher = aligned.fit["posterior"].indexes.get("higher_factor", ()), {}
    for h, name in enumerate(names):
        loadings = stacked(aligned.fit, "higher_loadings")[..., h]
        members = zip((aligned.traits.pattern or {}).values(), loadings.any(axis=0), strict=True)
        items = np.unique(np.concatenate([at for at, is_under in members if is_under]))
        higher[name] = items, np.matvec(aligned.draws.loadings, loadings)
    return higher


def _general_structure(aligned: AlignedFit, general: int | None) -> Entry:
    """Return the items' (draw, item) correlations with a general factor, and its origin."""
    fit, draws, k, fixed = aligned.fit, aligned.draws, aligned.k, aligned.traits.pattern
    if general is not None:
        structure = np.concatenate([some.structure()[..., general] for some in draws.pieces()])
        return Entry(structure, f"general factor {draws.factors[general]}")
    if aligned.is_counted:
        k = aligned.rotation["n_factors"] or modal_count(fit)
    if k == 1:
        if aligned.is_sparse:
            draws = Draws.of(align_quietly(fit, "principal_axes", n_factors=1))
        return Entry(draws.loadings[..., 0], "one factor")
    if k == 0 or (fixed and draws.factor_corr is None):
        return Entry(np.nan, "undefined: the model has no general factor")
    if fixed and draws.factor_corr is not None:
        hierarchy = schmid_leiman(draws.factor_corr)
        structure = np.matvec(draws.loadings, hierarchy.transform[..., 0])
        unclear = 1 - hierarchy.converged.mean()
    elif not aligned.is_counted:
        method = choose_method("schmid_leiman", draws.items, k)
        turned = rotate_draws(draws.standardised()[0][..., :k], method, Request.n_starts, 0)
        structure, unclear = turned.loadings[..., 0], 1 - turned.converged.mean()
    else:
        rotated = align_quietly(fit, "schmid_leiman", n_factors=k)
        structure = Draws.of(rotated).loadings[..., 0]
        unclear = 1 - float(alignment_of(rotated)["converged"])
    if unclear > MAX_UNCONVERGED:
        return Entry(structure, f"no clear general factor in {unclear:.0%} of draws")
    return Entry(structure, "Schmid-Leiman" + " with equal loadings for the 2 factors" * (k == 2))


@showing_progress("Reliability")
def reliability(
    fit: xr.DataTree,
    *,
    items: Sequence[Hashable] | None = None,
    reverse: Sequence[Hashable] | None = None,
    units: str = "standardised",
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return McDonald's omegas, alpha and other measures of a scale's quality, with intervals.

    A factor's subscale is the items that load most on it, or those of a confirmatory pattern.

    Parameters
    ----------
    fit : xarray.DataTree
        Unaligned draws get the default rotation. The omegas of all items do not depend on it,
        unless it has a general factor.
    items : list, optional
        A short form. Every sum and score then uses only these items, with the whole fit's loadings.
    reverse : list, optional
        The items that are subtracted in every sum; ``[]`` for none. By default the sum of all
        items reverses those on the negative side of the first principal axis, and a subscale
        reverses those with a negative mean loading on its factor.
    units : {"standardised", "data"}
        Whether the items are standardised before they are summed.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper``, by ``measure`` and ``scale``.
        The measures are ``omega_total`` (the share of a sum's variance that all factors explain),
        ``omega_hierarchical`` (a general factor's share), ``omega_factor`` (the share of a
        subscale's own factor), ``omega_categorical`` (for sums of ordinal codes), ``alpha``,
        ``ecv`` (explained common variance, the general factor's share of it), ``ave`` (average
        variance extracted) and ``determinacy``. ``attrs["items"]`` and ``attrs["reversed"]`` list
        each scale's items, and ``attrs["notes"]`` holds the remarks printed with the table.
        Groups add a first level ``group``, and all sum the same items.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.align(bfa.sample(model, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.reliability(fit).loc["omega_total", "mean"].round(1).to_dict()
    {'(all items)': 0.8, 'F1': 0.9, 'F2': 0.6, 'F3': 0.7}
    """
    ci_prob, data_units = interval_probability(ci_prob), in_data_units(units)
    fit, labels = aligned_whole(fit), group_labels(fit)
    views = list(map(AlignedFit, each_group(fit)))
    tables = [
        _table(view, views[reference_of(fit)], reverse, items, data_units, ci_prob)
        for view in views
    ]
    if not labels:
        return tables[0]
    result = pd.concat(tables, keys=labels, names=["group"])
    result.attrs = tables[0].attrs | {
        "notes": {
            (label, *key): note
            for label, table in zip(labels, tables, strict=True)
            for key, note in table.attrs["notes"].items()
        }
    }
    return result


def _table(
    aligned: AlignedFit,
    keyed: AlignedFit,
    reverse: Any,
    items: Any,
    data_units: bool,
    ci_prob: float,
) -> pd.DataFrame:
    """Return the result for one group, of the sums that the reference group `keyed` defines."""
    table, draws, k = aligned.table, aligned.draws, aligned.k
    if not k:
        raise ValueError(
            "This fit has no common factor, so no sum of its items has reliable variance. "
            "Reliability needs at least one factor."
        )
    given = None
    if reverse is not None:
        given = np.ones(table.n_items)
        given[item_positions(table, reverse, "reverse")] = -1

    used, positions = chosen_items(table, items), np.arange(table.n_items)
    keys = (_principal_keys(keyed.draws) if given is None else given) * np.isin(positions, used)
    name, whole = (
        ALL if items is None else CHOSEN,
        _Scale(draws, keys, data_units, _common_columns(aligned)),
    )
    general, members = _subscales(keyed)
    scales, generals = {name: whole}, {}
    for factor, own in members.items():
        signs = np.where(keyed.means[:, factor] < 0, -1.0, 1.0) if given is None else given
        scales[draws.factors[factor]] = replace(
            whole, keys=signs * np.isin(positions, own) * abs(keys)
        )
    for higher, (own, loadings) in _higher(aligned).items():
        entry = Entry(loadings, f"second-order factor {higher}")
        if np.isin(used, own).all():
            generals[name] = entry
        else:
            signs = np.where(loadings.mean(axis=0) < 0, -1.0, 1.0) if given is None else given
            scales[higher] = replace(whole, keys=signs * np.isin(positions, own) * abs(keys))
            generals[higher] = entry
    if name not in generals:
        generals = {name: _general_structure(aligned, general)} | generals

    entries = _entries(aligned, scales, generals, used)
    lost = undetermined_factors(aligned)[0]
    for key, entry in entries.items():
        if key[1] in lost or len(lost) == k:
            note = f"factor not found, see diagnose; {entry.note}".rstrip("; ")
            entries[key] = Entry(entry.value, note)
    index = in_order(list(entries), ["measure", "scale"])
    result = with_notes(list(entries.values()), index, ci_prob)
    result.attrs["items"] = {n: table.items[s.keys != 0].tolist() for n, s in scales.items()}
    result.attrs["reversed"] = {n: table.items[s.keys < 0].tolist() for n, s in scales.items()}
    return result


def _entries(
    aligned: AlignedFit, scales: dict[str, _Scale], generals: dict[str, Entry], used: np.ndarray
) -> dict[tuple[str, str], Entry]:
    """Return the rows of the table. `generals` has the loadings of some scales' general factor."""
    draws, table, rows = aligned.draws, aligned.table, {}
    latent = ", latent responses" if table.categories else ""
    for name, scale in scales.items():
        if not scale.keys.any():
            rows["omega_total", name] = Entry(np.nan, "undefined: no item belongs to it")
            continue
        note = f"{np.count_nonzero(scale.keys)} items, {(scale.keys < 0).sum()} reversed{latent}"
        rows["omega_total", name] = Entry(np.divide(*scale.variances), note)
        rows["alpha", name] = alpha(table, scale.keys, scale.data_units)
        if table.categories:
            rows["omega_categorical", name] = scale.categorical(table)
        if name in generals:
            loadings, note = rows["omega_hierarchical", name] = rows["ecv", name] = generals[name]
            if isinstance(loadings, np.ndarray):
                share = scale.average(loadings**2) / scale.average(scale.communalities())
                rows["omega_hierarchical", name] = Entry(scale.share(loadings), note + latent)
                rows["ecv", name] = Entry(share, note + latent)
        elif aligned.k > 1:
            own = draws.loadings[..., draws.factors.get_loc(name)]
            rows["omega_factor", name] = Entry(scale.share(own), latent[2:])
            rows["ave", name] = Entry(scale.average(own**2), latent[2:])
        if aligned.k == 1:
            rows["ave", name] = Entry(scale.average(scale.communalities()), latent[2:])
    # A factor's correlation with its best linear predictor from the items.
    doubt = np.concatenate([some.score_variance(used) for some in draws.pieces()])
    note = "upper bound, from the latent responses" if table.categories else ""
    for name, variance in zip(aligned.factors, doubt.T, strict=False):
        rows["determinacy", name] = Entry(np.sqrt(np.maximum(1 - variance, 0)), note)
    return dict(sorted(rows.items(), key=lambda row: _MEASURES.index(row[0][0])))
