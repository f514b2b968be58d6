"""What a fit holds beside its draws: its settings and its data. See ``docs/fit-format.md``."""

import json
import zlib
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.levels import LEVELS, Levels, ShownLevel
from bayesfa.core.migrations import MIGRATIONS, Settings, with_student_t_mended
from bayesfa.core.scheme import ROW_FIELDS, Scheme
from bayesfa.core.table import Background, Moments, Table

FORMAT = 3
OBSERVED = "x"
# ArviZ's forest plot takes the name "column" for itself, so a fit has other names than its model.
SAVED_DIMS = {"column": "raw_factor", "column_": "raw_factor_"}
_ATTRIBUTE = "bayesfa"
# The setting that makes a fit the view of one group, and gives its position.
SHOWN = "shown_group"
# The same for one level, and what starts the names of the nodes that keep the whole fit's.
SHOWN_LEVEL, WHOLE = "shown_level", "whole_"
# The prefix of the copies of the free variables from which an adjusted fit's results follow.
ADJUSTED = "adjusted_"


def _posterior(fit: xr.DataTree) -> xr.DataTree:
    """Return the posterior group, which is all that `arviz.thin` leaves of a fit."""
    return fit.children.get("posterior", fit)


def _rows(fit: xr.DataTree) -> xr.DataTree | None:
    """Return the group with the items' values. A block keeps them apart from its model's data."""
    own = fit.children.get("input")
    return own if own is not None and OBSERVED in own else fit.children.get("observed_data")


def _label_codes(posterior: xr.DataTree) -> dict[str, list[int]]:
    """Return by dimension its size, and checksums of its labels as a set and in order."""
    codes = {}
    for dim in ("item", "factor", "factor_", "group", "regressor", "covariate"):
        if dim in posterior.variables and dim in posterior.dims:
            labels = posterior.variables[dim].to_numpy().astype(str).tolist()
            sums = (zlib.crc32("\0".join(order).encode()) for order in (sorted(labels), labels))
            codes[dim] = [len(labels), *sums]
    return codes


def _require_whole(fit: xr.DataTree, settings: Settings) -> None:
    """Refuse a fit with items, factors or rows cut out or reordered. They may be renamed."""
    posterior, rows = _posterior(fit), _rows(fit)
    rows = rows if settings["parts"] else None  # Those of an outside model are its own affair.
    if not {"chain", "draw"} <= set(posterior.dims):
        raise ValueError("This fit has lost its chains or draws. Select by a list: chain=[0].")
    now = _label_codes(posterior)
    edited = [
        dim
        for dim, (size, members, order) in settings.get("labels", {}).items()
        if now.get(dim, [None])[0] != size or (now[dim][1] == members and now[dim][2] != order)
    ]
    if rows is not None and rows.sizes.get("obs") != settings["data"]["n_obs"]:
        edited.append("obs")
    if "labels" not in settings and posterior.sizes["draw"]:
        # Format 1 has no record of its labels, but its shares of variance must add up.
        shares = (
            posterior.variables[name][0].to_numpy()
            for name in ("variance_explained", "communality")
        )
        edited += ["factor or item"] * (
            not np.allclose(next(shares).sum(-1), next(shares).mean(-1))
        )
    if edited:
        raise ValueError(
            f"This fit was cut down or reordered along {edited[0]}, so it no longer describes its "
            "model and data. Pass the whole fit, and select from the result. Only chains and "
            "draws may be selected beforehand"
            + (", and a group with bayesfa.select_group." if edited[0] == "group" else ".")
        )


def _settings_text(fit: Any) -> str | None:
    if not isinstance(fit, xr.DataTree):
        return None
    holders: list[Any] = [fit, *_posterior(fit).variables.values()]
    return next((h.attrs[_ATTRIBUTE] for h in holders if _ATTRIBUTE in h.attrs), None)


def is_fit(draws: Any) -> bool:
    """Say whether these draws have been through `sample` or `align`."""
    return _settings_text(draws) is not None


def settings_of(fit: xr.DataTree) -> Settings:
    """Return a fresh copy of the settings of a whole fit, in the current format."""
    if (text := _settings_text(fit)) is None:
        raise TypeError(
            f"Expected a fit from bayesfa.sample or bayesfa.align, got a {type(fit).__name__} "
            "without its settings. Call bayesfa.sample(model) first, or for the draws of another "
            "model bayesfa.align(draws, loadings=..., noise_variance=...)."
        )
    settings: Settings = json.loads(text)
    if settings["format"] > FORMAT:
        raise ValueError(
            f"This fit has format {settings['format']}, and this bayesfa reads up to {FORMAT}. "
            "Upgrade bayesfa."
        )
    for number in range(settings["format"], FORMAT):
        settings = MIGRATIONS[number](settings)
    _require_whole(fit, settings)
    return settings | {"format": FORMAT}


def make_tree(groups: dict[str, xr.Dataset], settings: Settings) -> xr.DataTree:
    """Join groups and settings into a fit. The arrays are shared, not copied."""
    tree = xr.DataTree.from_dict(groups)
    stamp = {"format": FORMAT, "labels": _label_codes(_posterior(tree))}
    if "alignment" in groups:
        stamp["alignment"] = alignment_of(tree).to_dict()
    tree.attrs[_ATTRIBUTE] = json.dumps(settings | stamp)
    # ArviZ's functions that return one group drop the tree's attributes, but not a coordinate's.
    tree["posterior"].coords["item"] = tree["posterior"]["item"].assign_attrs(tree.attrs).variable
    return tree


class Reading(NamedTuple):
    """What reading a fit's draws needs of its model. That of an outside model has none of these."""

    has_groups: bool
    reference: int
    pairs: tuple[Any, ...]
    regressor_centre: list[float]
    n_observed: int


def reading_of(fit: xr.DataTree) -> Reading:
    """Return the few options that the readers below the models need."""
    if shown := shown_level(fit):
        return Reading(False, 0, tuple(shown.pairs), [], shown.n_observed)
    options = settings_of(fit)["options"]
    pairs = (*options.get("residual_pairs", ()), *options.get("searched_pairs", ()))
    centre, n_observed = options.get("regressor_centre", []), len(options.get("observed", ()))
    return Reading(
        bool(options.get("groups")), options.get("reference", 0), pairs, centre, n_observed
    )


def levels_in(settings: Settings) -> Levels | None:
    """Return how a fit's model is divided, if it has two levels."""
    return Levels.of(settings["options"].get("levels", {}))


def without_levels(settings: Settings) -> Settings:
    """Return the settings of a two-level fit for draws whose items are its components."""
    return settings | {"options": settings["options"] | {"levels": {}}}


def shown_level(fit: xr.DataTree) -> ShownLevel | None:
    """Return what a fit shows, if it is the view of one level."""
    fields = settings_of(fit).get(SHOWN_LEVEL)
    return ShownLevel(**fields) if fields else None


def with_both_levels(fit: xr.DataTree) -> xr.DataTree:
    """Return the fit behind the view of a level. Any other comes back as it is."""
    if not (shown := shown_level(fit)):
        return fit
    nodes, settings = groups_of(fit), settings_of(fit)
    if WHOLE + "posterior" not in nodes:
        raise ValueError(
            "This is only the posterior of one level. Thin the fit before select_level, not after."
        )
    nodes |= {n.removeprefix(WHOLE): nodes.pop(n) for n in list(nodes) if n.startswith(WHOLE)}
    settings |= {
        n.removeprefix(WHOLE): settings.pop(n) for n in list(settings) if n.startswith(WHOLE)
    }
    del settings[SHOWN_LEVEL]
    return make_tree(nodes, settings | {"rotation": shown.rotation})


def is_adjusted(fit: xr.DataTree) -> bool:
    """Say whether the reported variables were adjusted to how much the rows vary."""
    return bool(settings_of(fit).get("robust", {}).get("adjusted"))


def has_correlated_columns(fit: xr.DataTree) -> bool:
    """Say whether a buffet's common columns were given the correlations of their scores."""
    return bool(settings_of(fit).get("robust", {}).get("correlated"))


def _to_mend(fit: xr.DataTree) -> int | None:
    """Return the reference group, if this is a Student-t fit with the faulty means of format 2."""
    names = _posterior(fit).variables
    if "nu" not in names or not ("factor_mean" in names or "factor_slopes" in names):
        return None
    saved = json.loads(_settings_text(fit) or "{}")
    return saved["options"]["reference"] if saved.get("format") == 2 else None


def groups_of(fit: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the groups of a fit, to read or to make a new one from."""
    nodes = fit.children or {"posterior": fit}
    groups = {name: node.to_dataset() for name, node in nodes.items()}
    if (reference := _to_mend(fit)) is not None:
        groups["posterior"] = with_student_t_mended(groups["posterior"], reference)
    return groups


def alignment_of(fit: xr.DataTree) -> xr.Dataset:
    """Return the ``alignment`` group's means over the draws. A posterior alone has a copy."""
    if "alignment" not in fit.children:
        return xr.Dataset.from_dict(settings_of(fit)["alignment"])
    group = fit["alignment"].to_dataset()
    means = group[["congruence", "ambiguous", "converged"]].mean(["chain", "draw"]).round(10)
    return means.assign({name: group[name] for name in ("kind", "presence") if name in group})


def stacked(fit: xr.DataTree, name: str) -> np.ndarray:
    """Return a posterior variable with chains and draws joined on the first axis."""
    posterior = _posterior(fit) if _to_mend(fit) is None else groups_of(fit)["posterior"]
    values = posterior.variables[name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def store_table(table: Table) -> tuple[dict[str, xr.Dataset], Settings]:
    """Return the groups, and the ``data`` settings, from which `table_of` restores a table."""
    coords, groups = {"item": table.items}, {}
    if table.moments is None:
        obs = {"obs": table.obs}
        groups["observed_data"] = xr.Dataset(
            {OBSERVED: (("obs", "item"), table.values)}, coords | obs
        )
        given = xr.Dataset(
            {"row_label": ("row", table.rows), "row_position": ("obs", table.kept)}, obs
        )
        if table.group is not None:
            given["row_group"] = ("obs", table.group)
        if table.regressors is not None:
            given["regressors"] = (("obs", "regressor"), table.regressors)
        given = given.assign({f"row_{n}": ("obs", a) for n, a in table.scheme.arrays().items()})
        if table.power is not None:
            given["row_power"] = ("obs", table.power)
        if table.offset is not None:
            given["offset"] = (("obs", "item"), table.offset)
    else:
        moments: dict[str, Any] = {"covariance": (("item", "item_"), table.moments.covariance)}
        if table.moments.mean is not None:
            moments["mean"] = ("item", table.moments.mean)
        if each := table.group_moments:
            moments["group_size"] = ("group", [own.n_obs for own in each])
            moments["group_covariance"] = (("group", "item", "item_"), [m.covariance for m in each])
            if table.moments.mean is not None:
                moments["group_mean"] = (("group", "item"), [own.mean for own in each])
        given = xr.Dataset(moments, coords | {"item_": table.items})
    settings = {
        "n_obs": table.n_obs,
        "categories": list(table.categories.items()),
        "counts": list(table.counts.items()),
        "skewed": list(table.skewed.items()),
        "offset_column": table.offset_column,
        "missing_values": table.missing_values,
        "column_codes": list(table.column_codes.items()),
        "scheme": {name: own for name, own in vars(table.scheme).items() if name not in ROW_FIELDS},
    }
    # PyMC's predictive sampling writes over constant_data.
    return groups | {"constant_data": given, "input": given}, settings


def table_of(fit: xr.DataTree) -> Table:
    """Return the data that a fit describes. A view has its group's, or its level's outline."""
    table, shown = whole_table_of(fit), settings_of(fit).get(SHOWN)
    if own := shown_level(fit):
        # An item's categories are those of its own component.
        at, units = enumerate(own.components), np.arange(own.n_counted)
        categories = {i: table.categories[j] for i, j in at if j in table.categories}
        items = _posterior(fit).variables["item"].to_numpy()
        return Table(items, None, units, units, categories, level=LEVELS[own.level])
    return table if shown is None else table.of_group(shown)


def whole_table_of(fit: xr.DataTree) -> Table:
    """Return the data that a fit was made from. Of a posterior alone, only their outline."""
    fit = with_both_levels(fit)
    settings, items = settings_of(fit), _posterior(fit).variables["item"].to_numpy()
    data, options = settings["data"], settings["options"]
    background = Background(**{key: options[key] for key in Background._fields if key in options})
    coding = {"categories": dict(data["categories"]), "missing_values": data["missing_values"]}
    coding |= {"column_codes": dict(data.get("column_codes", ())), "background": background}
    coding |= {kind: {j: tuple(a) for j, a in data.get(kind, ())} for kind in ("counts", "skewed")}
    coding["offset_column"] = data.get("offset_column")
    given = fit.children.get("input", fit.children.get("constant_data"))
    if given is None or not data["n_obs"]:
        return Table(items, rows=np.arange(data["n_obs"]), kept=np.arange(data["n_obs"]), **coding)
    arrays = {name: variable.to_numpy() for name, variable in given.variables.items()}
    if "covariance" in arrays:
        sizes = arrays.get("group_size", np.arange(0)).tolist()
        means = arrays.get("group_mean", [None] * len(sizes))
        each = list(map(Moments, sizes, arrays.get("group_covariance", ()), means))
        moments = Moments(data["n_obs"], arrays["covariance"], arrays.get("mean"))
        return Table(items, moments=moments, group_moments=each or None, **coding)
    values = (_rows(fit) or fit["observed_data"])[OBSERVED].to_numpy()
    coding |= {"group": arrays.get("row_group"), "regressors": arrays.get("regressors")}
    collected = {name: arrays.get(f"row_{name}") for name in ROW_FIELDS}
    coding["scheme"] = Scheme(**collected, **data.get("scheme", {}))  # type: ignore[arg-type]
    coding |= {"power": arrays.get("row_power"), "offset": arrays.get("offset")}
    return Table(items, values, arrays["row_label"], arrays["row_position"], **coding)
