"""Leave-one-out for a model that observes outcomes, or several tables, beside its items.

`sampling.outcomes` has stored each row's terms, with the scores integrated out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.comparison import scaling
from bayesfa.comparison.jobs import MIN_DRAWS, Effort
from bayesfa.comparison.left_out import LeftOut, unit_sums
from bayesfa.comparison.pointwise import Estimate
from bayesfa.comparison.row_densities import evaluate, log_mean_exp, relative_efficiency, thinned
from bayesfa.comparison.smoothing import TALL, weigh
from bayesfa.core.saved import OBSERVED, groups_of, make_tree, settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.fits.joining import ROW_TERMS
from bayesfa.models.spec import Spec


def chosen_variables(fit: xr.DataTree, var_names: str | Sequence[str] | None) -> list[str]:
    """Return the observed variables to score, which by default are all."""
    settings = settings_of(fit)
    rows = settings.get("rows", {"items": [OBSERVED], "outcomes": []})
    if OBSERVED in settings["edits"].get("replaced", ()):
        raise ValueError("This model's likelihood was replaced. Use arviz.loo with your own.")
    if "refusal" in rows:
        raise ValueError(
            f"loo leaves out one row at a time, and in this model {rows['refusal']}. Use "
            "pymc.compute_log_likelihood and arviz.loo, with a unit that suits the model."
        )
    if "rows" in settings and "row_likelihood" not in fit.children:
        raise ValueError("loo needs the whole fit of this model, not only its posterior.")
    if "rows" not in settings and settings["edits"].get("outcomes"):
        raise ValueError("This fit holds no log-likelihood of its outcomes. Sample it again.")
    known = rows["items"] + rows["outcomes"]
    names = [var_names] if isinstance(var_names, str) else list(var_names or known)
    whole = [set(known), set(rows["items"]), set(rows["outcomes"])]
    if not set(names) <= set(known) or (len(set(names)) > 1 and set(names) not in whole):
        raise ValueError(
            f"var_names={var_names!r} must be one of the observed variables {known}, or all the "
            f"items {rows['items']}, all the outcomes {rows['outcomes']}, or both."
        )
    return [name for name in known if name in names]


def scored_data(fit: xr.DataTree, names: Sequence[str]) -> dict[str, Any]:
    """Return checksums of what is scored beside a fit's one table, for `compare` to match."""
    rows = settings_of(fit).get("rows", {"items": [OBSERVED]})
    table = rows["items"] if len(rows["items"]) == 1 else []
    others = {name: rows["checksums"].get(name) for name in names if name not in table}
    return others | ({"items": None} if len(others) < len(names) else {})


def outcome_loo(fit: xr.DataTree, names: list[str], effort: Effort) -> Estimate:
    """Return PSIS-LOO of these variables. NaN for a row that has none of them.

    All of a unit's outcomes are left out, and its items too if any are scored. Only the items'
    likelihood has the rows' powers.
    """
    settings, groups = settings_of(fit), groups_of(fit)
    rows, table = settings["rows"], table_of(fit)
    with_items = any(name in rows["items"] for name in names)
    if with_items and scaling.leaks(fit):
        raise ValueError(
            "A standardised PPCA takes its noise from the left-out row too, and with outcomes "
            f"loo cannot correct for that. Pass var_names={rows['outcomes']}."
        )
    if table.categories and table.power is not None:
        raise ValueError(
            "With weights, an ordinal row's scores stand for none or several rows, so loo cannot "
            "tell its outcomes' share. Use loo on the model without its outcomes."
        )
    terms = groups[ROW_TERMS if ROW_TERMS in groups else "log_likelihood"]
    together = groups["row_likelihood"]
    # The lattice is too coarse for ordinal items, which have an integral of their own.
    own_integral = with_items and len(rows["items"]) == 1 and bool(table.categories)
    kept = np.intersect1d(groups["posterior"]["draw"], terms["draw"])
    stored = make_tree({"posterior": groups["posterior"].sel(draw=kept)}, settings)
    if own_integral or effort.max_draws:
        stored = thinned(stored, table.n_obs, effort.max_draws)
    at, chains = stored["posterior"]["draw"].to_numpy(), terms.sizes["chain"]
    if chains * len(at) < MIN_DRAWS:
        raise ValueError(f"LOO needs at least {MIN_DRAWS} draws. Sample with more draws.")

    def by_draw(array: xr.DataArray) -> np.ndarray:
        return array.sel(draw=at).to_numpy().reshape(chains * len(at), -1)

    items, outcomes, error = by_draw(together["items"]), by_draw(together["outcomes"]), 0.0
    if own_integral:
        items, error = evaluate(stored, scored_rows(fit))
    power = 1.0 if table.power is None else Spec.from_fit(fit).power
    left_out = outcomes + items * with_items * power
    if names == rows["items"]:
        scored = items
    else:
        scored = by_draw(terms[names[0]]) if len(names) == 1 else outcomes + items * with_items

    units = LeftOut.of(scored_rows(fit))
    order = np.argsort(units.of_row, kind="stable")
    present = order[scored.any(axis=0)[order]]
    wanted, unit = np.unique(units.of_row[present], return_inverse=True)
    log_ratios = -unit_sums(left_out.T[order], units.of_row[order])[wanted]
    scored, r_eff = scored[:, present], relative_efficiency(left_out[:, present], stored)
    elpd, lppd, pareto_k = np.full((3, len(order)), np.nan)
    elpd[present], pareto_k[present], influence = weigh(
        log_ratios, scored.T, r_eff, tall=len(order) > TALL, unit=unit, weight=units.weight[present]
    )
    lppd[present] = log_mean_exp(scored)
    if own_integral:
        cuts = Spec.from_fit(fit).structure.cuts
        pareto_k = units.with_lone_answers(pareto_k, scored_rows(fit), cuts)
    mcse = float(np.linalg.norm(influence))
    return Estimate(elpd, lppd, len(scored), "psis", mcse, error, pareto_k=pareto_k)


def scored_rows(fit: xr.DataTree) -> Table:
    """Return the table of a fit. A block also has the rows that hold only an outcome."""
    table = table_of(fit)
    return table.with_empty_rows() if settings_of(fit).get("block") else table
