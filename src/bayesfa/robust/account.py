"""What a fit records of its adjustment, and how that is put into words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.core.migrations import Settings
from bayesfa.core.saved import settings_of, whole_table_of, with_both_levels
from bayesfa.core.scheme import Units
from bayesfa.core.table import Table
from bayesfa.core.views import has_levels
from bayesfa.models.assembly import edits_of, origin_of
from bayesfa.models.spec import Spec

_OBSTACLES = {
    "moments": "a covariance matrix or a Dask table does not show how its rows vary",
    "changed": "the model was changed beyond its priors",
    "block": "the factors are a block of a larger model",
}
# A row or cluster dominates with this share of the weight, if that is so many times an even one.
_DOMINANT, _TIMES_EVEN = 0.1, 5
# What the record gives the widening of, and its name in the summary.
_MEASURED = {"communality": "communalities", "item_mean": "items' means"}


def obstacle(spec: Spec, edits: Mapping[str, Sequence[str]], block: str | None) -> str | None:
    """Return the key of the reason why a model's draws cannot be adjusted, if there is one."""
    if spec.table.values is None:
        return "moments"
    if block is not None:
        return "block"
    return "changed" if any(names for kind, names in edits.items() if kind != "priors") else None


def checked_option(robust: Any, model: pm.Model) -> Any:
    """Return `robust` as "auto", True or False. True is refused if it cannot be done."""
    if isinstance(robust, str) and robust == "auto":
        return robust
    if not isinstance(robust, bool | np.bool_):
        raise ValueError(f"robust must be 'auto', True or False, not {robust!r}.")
    origin = origin_of(model)
    if robust and (reason := obstacle(origin.spec, edits_of(model), origin.block)):
        raise ValueError(f"robust=True cannot be honoured: {_OBSTACLES[reason]}. Leave it out.")
    return bool(robust)


def record_of(before: xr.Dataset, after: xr.Dataset, reason: str, df: float) -> Settings:
    """Return the record of an adjusted posterior: the least, median and largest ratio of SDs."""
    widening = {}
    for name in (name for name in _MEASURED if name in before):
        old, new = (own[name].to_numpy().std(axis=(0, 1)) for own in (before, after))
        if (varies := old > 1e-9).any():
            widening[name] = np.quantile(new[varies] / old[varies], [0, 0.5, 1]).round(3).tolist()
    return {"adjusted": True, "reason": reason, "df": round(df, 1), "widening": widening}


def design_words(table: Table) -> str:
    """Name what makes the rows other than a simple sample."""
    scheme, words = table.scheme, []
    for labels, noun, keyword in (
        (scheme.cluster, "clusters", "cluster"),
        (scheme.stratum, "strata", "strata"),
    ):
        if keyword in scheme.columns:
            count = "the" if labels is None else len(np.unique(labels))
            words.append(f"{count} {noun} of {scheme.columns[keyword]}")
    if "weights" in scheme.columns:
        left_out = f" (without {scheme.n_weightless} rows of weight 0)" * bool(scheme.n_weightless)
        words.append(f"the weights in {scheme.columns['weights']}{left_out}")
    if scheme.frequencies:
        words.append(f"dependence over time in {scheme.columns['time']}")
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def describe(fit: xr.DataTree) -> str | None:
    """Say whether the intervals were adjusted, why, and by how much."""
    record, table = settings_of(fit).get("robust"), whole_table_of(fit)
    if record is None:
        return None
    # Two levels have the clusters in their likelihood.
    design = "" if has_levels(with_both_levels(fit)) else design_words(table)
    reason, remarks = record["reason"], ""
    if table.n_counted < 0.98 * table.n_obs:
        remarks = f" For what the model chooses, the {table.n_obs} rows count as {table.n_counted}."
    if record.get("correlated"):
        remarks += " The buffet's columns were given the correlations that their scores have."
    if not record["adjusted"]:
        why = {
            "asked": "as robust=False asked" + f", and do not allow for {design}" * bool(design),
            "rows": "as the rows vary no more than its likelihood says",
        }.get(reason) or f"and cannot be made robust: {_OBSTACLES[reason]}"
        return f"Intervals are the model's own posterior, {why}.{remarks}"
    why = {
        "design": f"to allow for {design}",
        "asked": "as robust=True asked",
        "pairs": "as the model takes every polychoric correlation to be the least precise",
        "rows": "as the rows vary more than the likelihood says",
    }[reason]
    ratios = [
        f"{middle:.2f} ({least:.2f} to {most:.2f}) for the {_MEASURED[name]}"
        for name, (least, middle, most) in record["widening"].items()
        if name == "communality" or reason == "design"
    ]
    amount = f" SDs are the model's own times {', and '.join(ratios)}." * bool(ratios)
    return f"Intervals are robust: adjusted to the sandwich covariance, {why}.{amount}{remarks}"


def _dominance(table: Table) -> list[str]:
    """Return the problem, if one row or cluster has so much weight that no variance shows it."""
    scheme = table.scheme
    if scheme.cluster is None and (scheme.weight is None or scheme.frequencies):
        return []
    units = Units(scheme, table.group_of_rows, table.weight, table.n_obs)
    sizes = units.sizes()
    if sizes.max() < max(_DOMINANT, _TIMES_EVEN / len(sizes)):
        return []
    row = np.argmax(units.of_row == sizes.argmax())
    name = (
        f"Row {table.obs[row]}" if scheme.cluster is None else f"The cluster {scheme.cluster[row]}"
    )
    return [
        f"{name} holds {sizes.max():.0%} of the weight, so the estimates follow it, and the "
        "intervals understate by how much. Check it, trim its weight, or fit without it too."
    ]


def design_problems(fit: xr.DataTree) -> list[str]:
    """Return the problem, if the intervals do not allow for the rows' design, or cannot."""
    record, table = settings_of(fit).get("robust", {}), whole_table_of(fit)
    if has_levels(with_both_levels(fit)):
        return _dominance(table) if record.get("adjusted") else []
    if (
        not (design := design_words(table))
        or record.get("adjusted")
        or record.get("reason") == "asked"
    ):
        return _dominance(table)
    if (reason := record.get("reason")) is None:
        cause, remedy = "the draws are not from bayesfa.sample", "Sample with that"
    else:
        cause, remedy = _OBSTACLES[reason], "Sample the model as it was built"
    return [f"The intervals do not allow for {design}, because {cause}. {remedy}."]
