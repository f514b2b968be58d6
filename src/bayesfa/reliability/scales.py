"""`reliability`: how much of a sum of the items is signal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import Entry, in_data_units, with_notes
from bayesfa.core.levels import BETWEEN, LEVELS
from bayesfa.core.saved import alignment_of, whole_table_of
from bayesfa.core.table import Table
from bayesfa.core.views import group_labels, reference_view
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.diagnostics.rotation_checks import MAX_UNCONVERGED
from bayesfa.fits.draws import Draws
from bayesfa.fits.level_views import each_level
from bayesfa.models.counting import common_columns
from bayesfa.models.item_lists import item_positions
from bayesfa.numerics.pieces import in_pieces, spread_evenly
from bayesfa.numerics.progress import showing_progress
from bayesfa.reliability.alpha import alpha
from bayesfa.reliability.item_response import chosen_items, in_order
from bayesfa.reliability.omega import categorical_omega
from bayesfa.reliability.shrinkage import common_gain
from bayesfa.reliability.sums import Sum, higher_factors, pattern_of, sums_of
from bayesfa.rotation.alignment import align_quietly, modal_count
from bayesfa.rotation.axes import Request
from bayesfa.rotation.hierarchy import schmid_leiman
from bayesfa.rotation.methods import choose_method
from bayesfa.rotation.stacks import rotate_draws

ALL, CHOSEN = "(all items)", "(chosen items)"
_MEASURES = ["omega_total", "omega_hierarchical", "omega_factor", "omega_categorical"]
_MEASURES += ["alpha", "ecv", "ave", "determinacy"]
# The reliability of category codes costs a matrix of all pairs of items in each draw. It takes so
# many correlations in all, but enough draws for an interval, and so has a limit on the items.
_CATEGORICAL_BUDGET, _CATEGORICAL_DRAWS, _MAX_CATEGORICAL_ITEMS = 5_000_000, 200, 500


@dataclass(frozen=True, eq=False)
class _Scale:
    """A sum of items: `keys` is 1, -1 for a reversed item, or 0 for one that is left out."""

    draws: Draws
    keys: np.ndarray
    data_units: bool
    # By (draw, factor): False for a buffet's residual correlations, which count as error.
    is_common: np.ndarray
    # How many times larger the sum's common variance would be without the prior's pull.
    gain: float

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
        common = np.vecdot(by_factor, self.is_common)
        return np.array([self.gain * common, whole + (self.gain - 1) * common])

    def share(self, loadings: np.ndarray) -> np.ndarray:
        """Return the share of the sum's variance that is due to (draw, item) loadings."""
        return self.gain * np.vecdot(self.weights(self.draws), loadings) ** 2 / self.variances[1]

    def average(self, variances: np.ndarray) -> np.ndarray:
        """Return the mean of the items' (draw, item) shares of variance, by their weights."""
        squares = self.weights(self.draws) ** 2
        return np.vecdot(squares, variances) / squares.sum(axis=1)

    def communalities(self) -> np.ndarray:
        """Return the (draw, item) variance that is due to the common factors."""
        columns, k = self.draws.standardised()[0], len(self.draws.factors)
        return np.einsum("djc,djc,dc->dj", columns[..., :k], columns[..., :k], self.is_common)

    def explained(self, loadings: np.ndarray, note: str) -> Entry:
        """Return the share of the common variance that is due to a general factor's loadings."""
        common = self.average(self.communalities())
        # A buffet's draw may hold no factor, and then there is nothing to share.
        has_factor = common > 0
        if not has_factor.all():
            note += f", in the {has_factor.mean():.0%} of draws that have a factor"
        shares = self.average(loadings**2)[has_factor] / common[has_factor]
        return Entry(shares if len(shares) else np.nan, note)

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

        share = in_pieces(omega, len(at), len(used) * len(sizes))
        return Entry(self.gain * share / (1 + (self.gain - 1) * share), "sum of the codes")


def _common_columns(aligned: AlignedFit) -> np.ndarray:
    if not aligned.is_counted:
        return np.tile(np.arange(len(aligned.draws.factors)) < aligned.k, (len(aligned.draws), 1))
    is_common = np.concatenate([common_columns(some.loadings) for some in aligned.draws.pieces()])
    is_common[:, : aligned.k] |= not aligned.is_sparse
    return is_common


def _gain(aligned: AlignedFit, summed: Sum, data_units: bool) -> float:
    """Return the correction of a sum's common variance, which is 1 where none is called for."""
    if not (summed.is_stated and summed.keys.any() and aligned.traits.shrinks_loadings):
        return 1.0
    weights = summed.keys * aligned.draws.item_sd.mean(axis=0) if data_units else summed.keys
    listed = pattern_of(aligned) if aligned.traits.pattern else None
    return common_gain(aligned.draws, weights, aligned.table.n_obs, listed)


def _stated_general(aligned: AlignedFit, name: str) -> Entry:
    """Return the items' (draw, item) correlations with a general factor of the user's."""
    draws, higher = aligned.draws, higher_factors(aligned)
    if name in higher:
        return Entry(np.matvec(draws.loadings, higher[name]), f"second-order factor {name}")
    column = draws.factors.get_loc(name)
    structure = np.concatenate([some.structure()[..., column] for some in draws.pieces()])
    return Entry(structure, f"general factor {name}")


def _derived_general(aligned: AlignedFit) -> Entry:
    """Return the same where the user has stated none, and say where the factor comes from."""
    fit, draws, k, fixed = aligned.fit, aligned.draws, aligned.k, aligned.traits.pattern
    if aligned.is_counted:
        k = aligned.rotation["n_factors"] or modal_count(fit)
    if k == 1:
        if aligned.is_sparse:
            draws = Draws.of(align_quietly(fit, "principal_axes", n_factors=1))
        return Entry(draws.loadings[..., 0], "one factor")
    if k == 0 or (fixed and draws.factor_corr is None):
        return Entry(np.nan, "undefined: the model has no general factor")
    if fixed and draws.factor_corr is not None:
        hierarchy = schmid_leiman(draws.factor_corr[:, :k, :k])
        structure = np.matvec(draws.loadings[..., :k], hierarchy.transform[..., 0])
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
    A general factor is a second-order one, the first of a bifactor rotation, or one whose items in
    a pattern or a target include all those of another factor. If it covers only some of the
    items, it has a scale of its own. A fit without any gets one by Schmid-Leiman.

    Parameters
    ----------
    fit : xarray.DataTree
        Unaligned draws get the default rotation. The omegas of all items do not depend on it,
        unless it has a general factor.
    items : list, optional
        A short form. Every sum and score then uses only these items, with the whole fit's loadings.
    reverse : list, optional
        The items that are subtracted in every sum; ``[]`` for none. By default the first
        scale reverses its items on the negative side of their first principal axis, and a subscale
        reverses those with a negative mean loading on its factor. Give the list if you know it:
        the omegas then no longer share the priors' doubt about the signs, which lowers them in
        small samples.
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
        Groups add a first level ``group``. All take the reference group's items and signs, as
        does a group from `select_group`. Two levels add a first level ``level``, and each is keyed
        on its own. Between clusters, omega and determinacy are those of a cluster's true mean.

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
    if views := each_level(fit):
        return _by_level(views, items=items, reverse=reverse, units=units, ci_prob=ci_prob)
    reference = reference_view(fit)
    keyed = AlignedFit(fit if reference is None else reference)
    if not keyed.k:
        raise ValueError(
            "This fit has no common factor, so no sum of its items has reliable variance. "
            "Reliability needs at least one factor."
        )
    used, given = keyed.indicators if items is None else chosen_items(keyed.table, items), None
    if reverse is not None:
        given = np.ones(keyed.table.n_items)
        given[item_positions(keyed.table, reverse, "reverse")] = -1
    sums = sums_of(keyed, ALL if items is None else CHOSEN, used, given)
    tables = [_table(view, sums, data_units, ci_prob) for view in AlignedFit.by_group(fit)]
    if reference is None:
        for key in (key for key in tables[0].index if key[0] == "omega_total"):
            tables[0].attrs["notes"][key] += ", keyed by this group alone"
    return _together(tables, labels, "group") if labels else tables[0]


def _by_level(views: list[xr.DataTree], **options: Any) -> pd.DataFrame:
    """Return the result for each level that has factors, from those chosen items that it has."""
    tables: dict[str, pd.DataFrame] = {}
    whole = whole_table_of(views[0])
    for level, view in zip(LEVELS, views, strict=True):
        aligned, own = AlignedFit(view), dict(options)
        for name in ("items", "reverse"):
            if options[name] is not None:
                chosen = whole.items[item_positions(whole, options[name], name)]
                own[name] = [item for item in chosen.tolist() if item in aligned.table.items]
        if aligned.k or (level == LEVELS[-1] and not tables):
            tables[level] = reliability(view, **own)
    result = _together(list(tables.values()), list(tables), "level")
    for name in ("items", "reversed"):
        result.attrs[name] = {level: table.attrs[name] for level, table in tables.items()}
    return result


def _together(tables: list[pd.DataFrame], labels: list[Any], name: str) -> pd.DataFrame:
    result = pd.concat(tables, keys=labels, names=[name])
    result.attrs = tables[0].attrs | {
        "notes": {
            (label, *key): note
            for label, table in zip(labels, tables, strict=True)
            for key, note in table.attrs["notes"].items()
        }
    }
    return result


def _generals(aligned: AlignedFit, sums: dict[str, Sum]) -> dict[str, Entry]:
    """Return the general factor of the first sum, and of those others that have one."""
    generals = {n: _stated_general(aligned, s.general) for n, s in sums.items() if s.general}
    first = next(iter(sums))
    if not generals:
        return {first: _derived_general(aligned)}
    # A factor derived from all the others would stand in for the user's own without being it.
    note = f"undefined: no general factor covers all these items; see {', '.join(generals)}"
    return {first: Entry(np.nan, note)} | generals


def _table(
    aligned: AlignedFit, sums: dict[str, Sum], data_units: bool, ci_prob: float
) -> pd.DataFrame:
    """Return the result for one group."""
    table, k, is_common = aligned.table, aligned.k, _common_columns(aligned)
    scales = {
        name: _Scale(
            aligned.draws, own.keys, data_units, is_common, _gain(aligned, own, data_units)
        )
        for name, own in sums.items()
    }
    used = np.flatnonzero(next(iter(sums.values())).keys)
    entries = _entries(aligned, scales, _generals(aligned, sums), used)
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
    is_latent = whole_table_of(aligned.fit).categories or table.has_links
    latent = ", latent responses" if is_latent else ""
    latent += " (log rates, without Poisson's noise)" * bool(table.counts)
    for name, scale in scales.items():
        if not scale.keys.any():
            rows["omega_total", name] = Entry(np.nan, "undefined: no item belongs to it")
            continue
        note = f"{np.count_nonzero(scale.keys)} items, {(scale.keys < 0).sum()} reversed{latent}"
        rows["omega_total", name] = Entry(np.divide(*scale.variances), note)
        if not table.level:
            rows["alpha", name] = alpha(table, scale.keys, scale.data_units)
        if table.categories and not table.has_links and table.level != LEVELS[BETWEEN]:
            rows["omega_categorical", name] = scale.categorical(table)
        if name in generals:
            loadings, note = rows["omega_hierarchical", name] = rows["ecv", name] = generals[name]
            if isinstance(loadings, np.ndarray):
                rows["omega_hierarchical", name] = Entry(scale.share(loadings), note + latent)
                rows["ecv", name] = scale.explained(loadings, note + latent)
        is_subscale = name in aligned.factors
        own = draws.loadings[..., draws.factors.get_loc(name) if is_subscale else 0]
        # Cross-loadings on a correlated factor can cancel variance that this one adds.
        if is_subscale:
            rows["omega_factor", name] = Entry(np.minimum(scale.share(own), 1), latent[2:])
        if is_subscale or aligned.k == 1:
            rows["ave", name] = Entry(np.minimum(scale.average(own**2), 1), latent[2:])
    # A factor's correlation with its best linear predictor from the items.
    doubt = np.concatenate([some.score_variance(used) for some in draws.pieces()])
    note = "upper bound, from the latent responses" if table.has_latent else ""
    for name, variance in zip(aligned.factors, doubt.T, strict=False):
        rows["determinacy", name] = Entry(np.sqrt(np.maximum(1 - variance, 0)), note)
    return dict(sorted(rows.items(), key=lambda row: _MEASURES.index(row[0][0])))
