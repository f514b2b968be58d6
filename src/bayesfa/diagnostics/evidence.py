"""The findings of `diagnose` on what the data support: the factors, and the likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bayesfa.core.formats import listed
from bayesfa.core.saved import is_adjusted, settings_of
from bayesfa.core.table import Table
from bayesfa.data.kinds import likely_counts, likely_skewed
from bayesfa.data.rough import rough_values
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.diagnostics.influence import (
    NOMINAL,
    Influence,
    coverage,
    influence,
    joined,
    spoilt_items,
)
from bayesfa.diagnostics.signs import is_determined, reversed_share, weakest_contrast
from bayesfa.fits.conditional import net_rows, straightened
from bayesfa.fits.draws import Draws
from bayesfa.rotation.alignment import modal_count

# Enough for a mean and an SD, and few enough to copy.
_DRAWS = 1000
# An item with no more values than this is better taken as ordinal.
_FEW_VALUES = 11
# The 95th and the 5th percentile of a skewed item lie unevenly about its median, by this share.
_SKEWED = 0.25
# A row is named if it moves an estimate by so many standard errors.
_NAMED_PULL = 1.5
# Robust intervals cannot be trusted if one row gives this share of an estimate's variance.
_ONE_ROW = 0.5
# A loading's sign is open if this share of the draws has the other one.
_OPEN_SIGN = 0.05
# An ordinal item is rare if fewer rows than this lie outside its most common category.
_RARE_ROWS = 10


def undetermined_factors(aligned: AlignedFit) -> tuple[list[str], list[str]]:
    """Return the factors whose sign the draws leave open, and the problem."""
    if aligned.traits.is_prior:
        return [], []
    # A buffet's count has weighed the evidence already. Its general column is no further factor.
    if aligned.is_counted and (aligned.rotation["n_factors"] or 0) <= modal_count(aligned.fit):
        return [], []
    draws, k, n = aligned.draws.thinned(_DRAWS), aligned.k, aligned.table.n_obs
    loadings, noise = draws.loadings[..., :k], draws.uniqueness.mean(axis=0)
    if not draws.has_noise:
        # What chance could give is not known, so only the spread of the draws counts.
        n, noise = 1, np.zeros(len(noise))
    # The draws of an outside model do not say how many rows it saw, but var(log SD) is 1 / 2n.
    n = n or int(0.5 / max(np.median(np.log(draws.item_sd).var(axis=0)), 1e-12)) + 1
    if own := bool(aligned.traits.equal_noise):
        loadings, noise = loadings / np.sqrt(noise)[:, None], np.ones(len(noise))
    fixed = aligned.traits.pattern is not None
    names = [
        name
        for f, name in enumerate(draws.factors[:k].tolist())
        # Fixed loadings, and a single indicator, determine a sign whatever the data.
        if f not in aligned.traits.signed
        if not is_determined(loadings[..., f], noise, n, own=own)
    ]
    remedy = "Use fewer factors, or collect more rows."
    if fixed:
        remedy = "Drop it from the pattern, give it items that correlate, or collect more rows."
    if names:
        return names, [
            f"Not found: {listed(names)}. The draws do not determine the sign of such a factor, so "
            "the data do not tell it from noise. Its mean loadings come from matching the draws' "
            f"signs, and must not be interpreted. {remedy}"
        ]
    # A pattern may name factors that nearly coincide, and Schmid-Leiman adds a column.
    if k < 2 or fixed or aligned.rotation["name"] == "schmid_leiman":
        return [], []
    corr = None if draws.factor_corr is None else draws.factor_corr[:, :k, :k]
    if is_determined(weakest_contrast(loadings, corr), noise, n, own=own):
        return [], []
    return [], [
        f"Not found: the data support fewer than {k} factors. The rotation spreads them over {k} "
        f"columns, which all look firm, but one combination of those is only noise. {remedy}"
    ]


def open_signs(aligned: AlignedFit) -> list[str]:
    """Return notes on rare items, and on first items of a pattern, whose sign is in doubt."""
    draws, k, table = aligned.draws, aligned.k, aligned.table
    if not k:
        return []
    notes, loadings = [], draws.thinned(_DRAWS).loadings[..., :k]
    is_open = reversed_share(loadings) > _OPEN_SIGN
    main = np.abs(loadings.mean(axis=0)).argmax(axis=1)
    rare = [
        table.items[j]
        for j in sorted(table.categories)
        if table.values is not None and is_open[j, main[j]]
        if pd.Series(table.values[:, j]).value_counts().iloc[1:].sum() < _RARE_ROWS
    ]
    if rare:
        notes.append(
            f"Under {_RARE_ROWS} rows differ from the usual answer to {listed(rare)}, too few to "
            "determine the sign of a loading. Do not key or reverse such an item by its mean."
        )
    by_items = [
        lead for lead in aligned.traits.leads if lead.row < len(is_open) and lead.factor < k
    ]
    leads = [draws.factors[lead.factor] for lead in by_items if is_open[lead.row, lead.factor]]
    if leads:
        notes.append(
            f"The first item of {listed(leads)} could load either way, so it does not settle "
            "which way the factor points. List a clearer item first."
        )
    return notes


def _influence_of(draws: Draws, table: Table) -> Influence:
    assert table.values is not None and draws.item_mean is not None
    loadings, noise = (part.mean(axis=0) for part in draws.standardised())
    rows = (table.values - draws.item_mean.mean(axis=0)) / draws.scale().mean(axis=0)
    for j in (*table.categories, *table.counts):
        # Ordinal items and counts only help to predict the others, by their normal scores.
        ranks = pd.Series(table.values[:, j]).rank()
        rows[:, j] = special.ndtri((ranks - 0.5) / ranks.count())
    nu = None if draws.nu is None else float(np.median(draws.nu))
    return influence(rows, loadings, noise, nu)


def likelihood_findings(groups: Sequence[AlignedFit]) -> tuple[list[str], list[str]]:
    """Return the problem and the note, if rows of continuous items contradict the likelihood."""
    draws, table, nu = groups[0].draws, groups[0].table, groups[0].draws.nu
    is_discrete = table.is_ordinal | table.is_count
    if table.values is None or is_discrete.all() or draws.item_mean is None:
        return [], []
    if not draws.thinned(_DRAWS).standardised()[0].any():
        return [], []
    given = [(Draws.of(group.fit, group.table).thinned(_DRAWS), group.table) for group in groups]
    given = [straightened(*pair) for pair in given]
    given = [(own, replace(rows, values=rough_values(rows))) for own, rows in given]
    each = [(own.averaged(table.is_ordinal), net_rows(rows)) for own, rows in given]
    measured = joined([_influence_of(*pair) for pair in each], [rows.n_obs for _, rows in each])
    obs = np.concatenate([rows.obs for _, rows in each])
    values = np.vstack([group.table.require_rows("diagnose") for group in groups])
    measured.n_rows[is_discrete] = 0
    spoilt = spoilt_items(measured)
    if not len(spoilt):
        return [], []
    likelihood, items = (
        "normal" if nu is None else "Student-t",
        listed(table.items[spoilt].tolist()),
    )
    remedy = _remedy(values, table, spoilt, nu is not None)
    j, row = spoilt[measured.pull[spoilt].argmax()], ""
    if measured.pull[j] > _NAMED_PULL:
        row = (
            f" Row {obs[measured.row[j]]} alone moves the correlation of "
            f"{table.items[j]} with the other items by {abs(measured.shift[j]):.2g}, or "
            f"{measured.pull[j]:.1f} standard errors: check it."
        )
    if not is_adjusted(groups[0].fit):
        covered = coverage(measured.inflation[spoilt]).mean()
        if settings_of(groups[0].fit).get("robust", {}).get("reason", "asked") in ("asked", "rows"):
            remedy = f"Sample with robust=True, which widens them, or mend the model. {remedy}"
        return [
            f"The rows contradict the {likelihood} likelihood, so the intervals of {items} are too "
            f"narrow: {NOMINAL:.0%} intervals of their loadings cover about {covered:.0%}.{row} "
            f"{remedy}"
        ], []
    finding = f"The rows contradict the {likelihood} likelihood in {items}."
    if measured.pull[j] ** 2 > _ONE_ROW * measured.inflation[j] and row:
        return [
            f"{finding} The intervals are robust, but "
            f"one row makes most of the width of some.{row} {remedy}"
        ], []
    return [], [
        f"{finding} The intervals allow for that, and a likelihood that suits these items would "
        f"make them narrower.{row} {remedy}"
    ]


def _look_like(values: np.ndarray, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the continuous items that look like counts, and like skewed amounts."""
    is_open = ~(table.is_ordinal | table.is_count | table.is_skewed)
    ordered = [np.sort(column[~np.isnan(column)]) for column in values.T]
    counts = likely_counts(ordered, is_open, table.offset is not None)
    return counts, likely_skewed(ordered, is_open & ~counts)


def _link_advice(items: np.ndarray, counts: np.ndarray, skewed: np.ndarray) -> list[str]:
    advice, where = [], "in a model other than ppca and with the normal likelihood"
    if counts.any():
        advice.append(
            f"Counts ({listed(items[counts].tolist())}): name these items in counts=[...], "
            f"{where}. If the rows differ in depth or effort, add offset=np.log(exposure)."
        )
    if skewed.any():
        advice.append(
            f"Skewed ({listed(items[skewed].tolist())}): name these items in skewed=[...], {where}."
        )
    return advice


def unlinked_items(table: Table) -> list[str]:
    """Return a note on items that were fitted as they are, but look like counts or skewed."""
    if table.values is None or not table.n_obs:
        return []
    advice = _link_advice(table.items, *_look_like(table.values, table))
    finding = "Some items were fitted as they are, and their skew can pass for a factor."
    return [" ".join([finding, *advice])] if advice else []


def _remedy(values: np.ndarray, table: Table, spoilt: np.ndarray, is_robust: bool) -> str:
    """Advise by the shape of each spoilt item: counts, few values, skewed, or none of these."""
    # Rare species are known as counts only beside the other items.
    counts, skewed = (mask[spoilt] for mask in _look_like(values, table))
    values, items, is_open = values[:, spoilt], table.items[spoilt], ~table.is_skewed[spoilt]
    few = ~counts & np.array([pd.Series(column).nunique() <= _FEW_VALUES for column in values.T])
    low, middle, high = np.nanquantile(values, [0.05, 0.5, 0.95], axis=0)
    skewed |= is_open & ~counts & ~few & (np.abs(high + low - 2 * middle) > _SKEWED * (high - low))
    advice = _link_advice(items, counts, skewed)
    if few.any():
        advice.append(
            f"Few values ({listed(items[few].tolist())}): name these items in ordinal=[...], "
            "in a model other than ppca and with the normal likelihood."
        )
    if (tailed := ~few & ~skewed & ~counts).any():
        cure = "build the model with likelihood='student_t'"
        if table.has_links:
            cure = "check their extreme values, and name them in skewed=[...] if they are not there"
        elif is_robust:
            cure = (
                "transform these items to normal scores, since one weight per row does not fit them"
            )
        advice.append(f"Heavy tails or outliers ({listed(items[tailed].tolist())}): {cure}.")
    return " ".join(advice)
