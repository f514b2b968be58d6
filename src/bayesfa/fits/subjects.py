"""The fit of a user's model with one or more `factor_block`s.

Its posterior holds every variable under the model's own name. One block at a time is the subject
of the fit: that block's derived variables, data and settings stand where a builder's would.
"""

import pymc as pm
import xarray as xr

from bayesfa.core.migrations import Settings
from bayesfa.core.saved import OBSERVED, SAVED_DIMS, groups_of, make_tree, settings_of, store_table
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.models.assembly import (
    REPORTED_DIMS,
    Origin,
    changes_of,
    current_name,
    edits_of,
    origins_of,
)
from bayesfa.models.builders.block import SCORES
from bayesfa.models.coords import coords_of
from bayesfa.models.own_priors import evaluate
from bayesfa.models.quantities import DIMS
from bayesfa.models.saved_parts import as_settings
from bayesfa.models.spec import Spec

# What the settings say of the subject, and keep for each block while it is not.
_OWN = ("model", "parts", "options", "data", "changes", "edits", "sources", "factor_dim", "turned")


def saved_dims(model: pm.Model) -> dict[str, str]:
    """Return the fit's names for those dimensions of a model that it cannot keep."""
    origins = origins_of(model)
    # In a fit, groups are those of the factor model, and the other two are the subject's.
    taken = ["group"]
    if len(origins) > 1 or origins[0].name(OBSERVED) != OBSERVED:
        taken += ["item", "threshold"]
    return SAVED_DIMS | {dim: f"model_{dim}" for dim in taken if origins[0].block}


def block_records(model: pm.Model) -> tuple[dict[str, xr.Dataset], Settings]:
    """Return the groups and the settings that describe a model's blocks. The first is subject."""
    groups, blocks, dims = {}, {}, saved_dims(model)
    for origin in origins_of(model):
        stored, data = store_table(origin.spec.table)
        # The observed data are the whole model's, so a block's rows are kept with its input.
        groups[f"{origin.block}_input"] = stored["input"].merge(stored["observed_data"])
        blocks[origin.block] = _record(model, origin, dims) | {"data": data}
    first, *others = blocks
    groups["input"], groups["observed_data"] = groups.pop(f"{first}_input"), _observed(model)
    settings = blocks.pop(first) | {"block": first, "other_blocks": blocks}
    if others:
        settings["unreadable"] = (
            f"This model has the blocks {[first, *others]}. Say which one to read: "
            f"align(fit, block={first!r})."
        )
    return groups, settings


def _record(model: pm.Model, origin: Origin, dims: dict[str, str]) -> Settings:
    column = dims.get(origin.dims["column"], origin.dims["column"])
    now = {role: current_name(model, name) for role, name in origin.names.items()}
    return as_settings(origin.spec.parts) | {
        "changes": changes_of(model, origin),
        "edits": edits_of(model, origin),
        "sources": {role: name for role, name in now.items() if role != OBSERVED},
        "factor_dim": column,
        "turned": {"like_scores": {origin.name(SCORES): column}},
    }


def _observed(model: pm.Model) -> xr.Dataset:
    """Return the model's observed data, with their gaps."""
    variables = {}
    for rv in model.observed_RVs:
        values, given = evaluate(model.rvs_to_values[rv]), model.named_vars_to_dims.get(rv.name)
        dims = [dim or f"{rv.name}_dim_{i}" for i, dim in enumerate(given or [None] * values.ndim)]
        variables[rv.name] = dims, values
    used = {dim for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, coords_of(model, used))


def with_subject(fit: xr.DataTree, block: str | None) -> xr.DataTree:
    """Return the fit with this block as its subject. Without a name, the subject must be clear."""
    settings, groups = settings_of(fit), groups_of(fit)
    now, others = settings.get("block"), settings.get("other_blocks", {})
    if block is None and others and "unreadable" in settings:
        raise ValueError(settings["unreadable"])
    if block is None:
        return fit
    if block != now and block not in others:
        known = f"Its blocks are {[now, *others]}" if now else "It has none"
        raise ValueError(f"block={block!r} is not a factor_block of this fit's model. {known}.")
    settings.pop("unreadable", None)
    if block == now:
        return make_tree(groups, settings)
    if f"{block}_input" not in groups:
        raise ValueError("Turning to another block needs the whole fit, not only its posterior.")

    others[now] = {key: settings[key] for key in _OWN}
    for group in {"input", "alignment"} & set(groups):
        groups[f"{now}_{group}"] = groups.pop(group)
    groups["input"] = groups.pop(f"{block}_input")
    groups.pop(f"{block}_alignment", None)
    settings |= others.pop(block) | {"block": block, "rotation": None}
    rest = groups["posterior"].drop_vars([*DIMS], errors="ignore")
    reported = ["item", "factor_", "threshold", *(dim for dim in REPORTED_DIMS if dim != "group")]
    rest = rest.drop_dims(reported, errors="ignore")
    outline = rest.assign_coords(item=groups["input"]["item"].to_numpy())
    spec = Spec.from_fit(make_tree(groups | {"posterior": outline}, settings))
    free = {role: rest[settings["sources"][role]].to_numpy() for role in spec.variables}
    shown = derived_only(posterior_of(spec, free), spec).assign_coords(
        {d: rest[d] for d in ("chain", "draw")}
    )
    return make_tree(groups | {"posterior": shown.merge(rest)}, settings)


def derived_only(posterior: xr.Dataset, spec: Spec) -> xr.Dataset:
    """Return a block's own posterior without its free variables."""
    return posterior[[name for name in posterior.data_vars if name not in spec.variables]]
