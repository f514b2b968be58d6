"""`reliability`: how much of a sum of the items is signal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.arrays import Draws, common_factors, ensure_aligned
from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import Entry, in_data_units, in_pieces, with_notes
from bayesfa.core.saved import settings_of, stacked, table_of
from bayesfa.core.table import Table
from bayesfa.diagnostics.diagnosis import MAX_UNCONVERGED
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.models.counting import common_columns
from bayesfa.models.identification import item_positions
from bayesfa.reliability.omega import categorical_omega, determinacy, sum_variance
from bayesfa.rotation.alignment import align_quietly, modal_count
from bayesfa.rotation.hierarchy import schmid_leiman
from bayesfa.rotation.matching import conventional_signs

ALL = "(all items)"
# The reliability of category codes costs a matrix of all pairs of items in each draw.
_CATEGORICAL_BUDGET = 5_000_000
_MAX_CATEGORICAL_ITEMS = 500


@dataclass(frozen=True, eq=False)
class _Scale:
    """A sum of items: `keys` is 1, -1 for a reversed item, or 0 for one that is left out."""

    draws: Draws
    keys: np.ndarray
    data_units: bool
    # By (draw, column): False for a buffet's residual correlations, which count as error.
    is_common: np.ndarray

    def weights(self, draws: Draws) -> np.ndarray:
        """Return the weights of the standardised items."""
        return self.keys * draws.item_sd if self.data_units else self.keys[None, :]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum's loadings and its variance."""
        draws = self.draws
        return sum_variance(
            self.weights(draws), draws.loadings, draws.factor_corr, draws.uniqueness
        )

    def total(self) -> np.ndarray:
        """Return the share of the sum's variance that is common."""
        loadings, variance = self.moments()
        error = np.vecdot(self.weights(self.draws) ** 2, self.draws.uniqueness)
        return 1 - (error + (loadings**2 * ~self.is_common).sum(axis=1)) / variance

    def categorical(self, table: Table) -> Entry:
        """Return the reliability of the sum of the codes."""
        used = np.flatnonzero(self.keys)
        if len(used) > _MAX_CATEGORICAL_ITEMS:
            return Entry(np.nan, f"not computed for over {_MAX_CATEGORICAL_ITEMS} items")
        step = -(-len(self.draws) // max(200, _CATEGORICAL_BUDGET // len(used) ** 2))
        draws, is_common = self.draws.take(slice(None, None, step)), self.is_common[::step]
        sizes = np.array([len(table.categories.get(j, [0])) - 1 for j in range(table.n_items)])

        def omega(part: slice) -> np.ndarray:
            some = draws.take(part)
            cuts = np.full((len(some), len(sizes), sizes.max()), np.nan)
            cuts[:, np.arange(sizes.max()) < sizes[:, None]] = some.thresholds
            structure, loadings = some.structure(used), some.loadings[:, used]
            common = (structure * is_common[part, None, :]) @ loadings.mT
            weights = self.weights(some)[:, used]
            return categorical_omega(weights, common, structure @ loadings.mT, cuts[:, used])

        return Entry(in_pieces(omega, len(draws), len(used) * len(sizes)), "sum of the codes")


def _common_columns(draws: Draws, settings: dict[str, Any], k: int) -> np.ndarray:
    n, p, columns = draws.loadings.shape
    if settings["model"] != "ibp":
        return np.ones((n, columns), dtype=bool)
    is_common = in_pieces(lambda part: common_columns(draws.loadings[part]), n, p * columns)
    if settings["rotation"]["name"]:
        is_common[:, :k] = True
    return is_common


def _principal_keys(draws: Draws) -> np.ndarray:
    """Key the items by the first principal axis of their mean common correlations."""
    loadings = np.hstack(list(draws.thinned(50).orthogonal()))
    axis = np.linalg.svd(loadings, full_matrices=False)[0][:, :1]
    return np.where(axis[:, 0] * conventional_signs(axis) < 0, -1.0, 1.0)


def _general_column(settings: dict[str, Any], p: int) -> int | None:
    """Return the factor that the rotation or the pattern makes general."""
    if settings["model"] != "confirmatory":
        return 0 if settings["rotation"]["general"] else None
    sizes = [len(items) for items in settings["options"]["pattern"].values()]
    return sizes.index(p) if p in sizes else None


def _general_structure(fit: xr.DataTree, general: int | None) -> Entry:
    """Return the items' (draw, item) correlations with a general factor, and its origin."""
    settings, draws, k = settings_of(fit), Draws.of(fit), common_factors(fit)
    if general is not None:
        return Entry(_structure_on(draws, general), f"general factor {draws.factors[general]}")
    if settings["model"] == "ibp":
        k = settings["rotation"]["n_factors"] or modal_count(fit)
    if k == 1:
        if settings["model"] == "ibp" and not settings["rotation"]["name"]:
            draws = Draws.of(align_quietly(fit, "principal_axes", n_factors=1))
        return Entry(draws.loadings[..., 0], "one factor")
    if k == 0 or (settings["model"] == "confirmatory" and draws.factor_corr is None):
        return Entry(np.nan, "undefined: the model has no general factor")
    if settings["model"] == "confirmatory" and draws.factor_corr is not None:
        hierarchy = schmid_leiman(draws.factor_corr)
        structure = np.matvec(draws.loadings, hierarchy.transform[..., 0])
        converged = hierarchy.converged
    else:
        n_factors = k if settings["model"] == "ibp" else None
        rotated = align_quietly(fit, "schmid_leiman", n_factors=n_factors)
        structure = stacked(rotated, "loadings")[..., 0]
        converged = rotated["alignment"]["converged"].to_numpy()
    if 1 - converged.mean() > MAX_UNCONVERGED:
        return Entry(structure, f"no clear general factor in {1 - converged.mean():.0%} of draws")
    return Entry(
        structure, "Schmid-Leiman" + " with equal loadings for the 2 factors" * int(k == 2)
    )


def _structure_on(draws: Draws, factor: int) -> np.ndarray:
    if draws.factor_corr is None:
        return draws.loadings[..., factor]
    return np.matvec(draws.loadings, draws.factor_corr[..., factor])


def _members(means: np.ndarray, settings: dict[str, Any], general: int | None) -> dict[int, Any]:
    """Return the positions of the items of each factor but the general one."""
    groups = np.array([f for f in range(means.shape[1]) if f != general], dtype=int)
    if settings["model"] == "confirmatory":
        pattern = list(settings["options"]["pattern"].values())
        return {f: pattern[f] for f in groups}
    return {f: np.flatnonzero(groups[np.abs(means[:, groups]).argmax(1)] == f) for f in groups}


def reliability(
    fit: xr.DataTree,
    *,
    reverse: Sequence[Hashable] | None = None,
    units: str = "standardised",
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return McDonald's omegas and the determinacy of the factor scores, with intervals.

    A factor's subscale is the items that load most on it, or those of a confirmatory pattern.

    Parameters
    ----------
    fit : xarray.DataTree
        Unaligned draws get the default rotation. The omegas of all items do not depend on it,
        unless it has a general factor.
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
        subscale's own factor), ``omega_categorical`` (for sums of ordinal codes) and
        ``determinacy``. ``attrs["items"]`` and ``attrs["reversed"]`` list each scale's items,
        and ``attrs["notes"]`` holds the remarks that are printed with the table.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.align(bfa.sample(model, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.reliability(fit).loc["omega_total", "mean"].round(1).to_dict()
    {'(all items)': 0.8, 'F1': 0.9, 'F2': 0.6, 'F3': 0.7}
    """
    ci_prob, data_units = interval_probability(ci_prob), in_data_units(units)
    fit = ensure_aligned(fit)
    settings, table, draws, k = settings_of(fit), table_of(fit), Draws.of(fit), common_factors(fit)
    if not k:
        raise ValueError(
            "This fit has no common factor, so no sum of its items has reliable variance. "
            "Reliability needs at least one factor."
        )
    given = None
    if reverse is not None:
        given = np.ones(table.n_items)
        given[item_positions(table, reverse, "reverse")] = -1

    general = _general_column(settings, table.n_items) if k > 1 else None
    means = draws.loadings[..., :k].mean(axis=0)
    keys = _principal_keys(draws) if given is None else given
    whole = _Scale(draws, keys, data_units, _common_columns(draws, settings, k))
    scales, own_factor = {ALL: whole}, {}
    for factor, items in _members(means, settings, general).items() if k > 1 else ():
        keys = np.zeros(table.n_items)
        keys[items] = np.where(means[items, factor] < 0, -1, 1) if given is None else given[items]
        scales[draws.factors[factor]] = replace(whole, keys=keys)
        own_factor[draws.factors[factor]] = factor

    entries = _entries(scales, own_factor, _general_structure(fit, general), table, k)
    lost = undetermined_factors(fit)[0]
    for key, entry in entries.items():
        if key[1] in lost or len(lost) == k:
            entries[key] = entry._replace(
                note=f"factor not found, see diagnose; {entry.note}".rstrip("; ")
            )
    index = _ordered_index(list(entries))
    result = with_notes(list(entries.values()), index, ci_prob)
    result.attrs["items"] = {n: table.items[s.keys != 0].tolist() for n, s in scales.items()}
    result.attrs["reversed"] = {n: table.items[s.keys < 0].tolist() for n, s in scales.items()}
    return result


def _entries(
    scales: dict[str, _Scale], own_factor: dict[str, int], general: Entry, table: Table, k: int
) -> dict[tuple[str, str], Entry]:
    """Return the rows of the table, by measure and scale."""
    whole, entries = scales[ALL], {}
    draws, latent = whole.draws, ", latent responses" if table.categories else ""
    empty = Entry(np.nan, "undefined: no item loads most on it")
    for name, scale in scales.items():
        note = f"{np.count_nonzero(scale.keys)} items, {(scale.keys < 0).sum()} reversed{latent}"
        entries["omega_total", name] = Entry(scale.total(), note) if scale.keys.any() else empty
    if isinstance(general.value, np.ndarray):
        share = np.vecdot(whole.weights(draws), general.value) ** 2 / whole.moments()[1]
        general = Entry(share, general.note + latent)
    entries["omega_hierarchical", ALL] = general
    for name, factor in own_factor.items():
        loadings, variance = scales[name].moments()
        entries["omega_factor", name] = (
            Entry(loadings[:, factor] ** 2 / variance, latent[2:]) if variance.all() else empty
        )
    for name, scale in scales.items() if table.categories else ():
        entries["omega_categorical", name] = scale.categorical(table) if scale.keys.any() else empty

    def determined(part: slice) -> np.ndarray:
        some = draws.take(part)
        return determinacy(some.loadings, some.factor_corr, some.uniqueness)

    values = in_pieces(determined, len(draws), draws.loadings[0].size)
    note = "upper bound, from the latent responses" if table.categories else ""
    return entries | {
        ("determinacy", draws.factors[f]): Entry(values[:, f], note) for f in range(k)
    }


def _ordered_index(labels: list[tuple[str, str]]) -> pd.MultiIndex:
    """Return an index whose levels keep the order of the rows, so that look-ups do not warn."""
    codes, levels = zip(
        *(pd.Index(level).factorize() for level in zip(*labels, strict=True)), strict=True
    )
    return pd.MultiIndex(levels, codes, names=["measure", "scale"])
