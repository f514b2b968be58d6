"""What a fit holds beside its draws: its settings and its data. See ``docs/fit-format.md``."""

import json
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.data.table import Moments, Table

FORMAT = 1
OBSERVED = "x"
_ATTRIBUTE = "bayesfa"


def settings_of(fit: xr.DataTree) -> dict[str, Any]:
    """Return a fresh copy of the settings of a fit."""
    if not isinstance(fit, xr.DataTree) or _ATTRIBUTE not in fit.attrs:
        raise TypeError(
            f"Expected a fit from bayesfa.sample or bayesfa.align, got a {type(fit).__name__} "
            "without its settings. Call bayesfa.sample(model) first."
        )
    settings: dict[str, Any] = json.loads(fit.attrs[_ATTRIBUTE])
    if settings["format"] > FORMAT:
        raise ValueError(
            f"This fit has format {settings['format']}, and this bayesfa reads up to {FORMAT}. "
            "Upgrade bayesfa."
        )
    return settings


def make_tree(groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> xr.DataTree:
    """Join groups and settings into a fit. The arrays are shared, not copied."""
    tree = xr.DataTree.from_dict(groups)
    tree.attrs[_ATTRIBUTE] = json.dumps({**settings, "format": FORMAT})
    return tree


def groups_of(fit: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the groups of a fit, to make a new one from."""
    return {name: node.to_dataset() for name, node in fit.children.items()}


def stacked(fit: xr.DataTree, name: str) -> np.ndarray:
    """Return a posterior variable with chains and draws joined on the first axis."""
    values = fit["posterior"][name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def store_table(table: Table) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Return the groups, and the ``data`` settings, from which `table_of` restores a table."""
    coords = {"item": table.items}
    if table.moments is None:
        observed = {OBSERVED: (("obs", "item"), table.values)}
        constant = {"row_label": ("row", table.rows), "row_position": ("obs", table.kept)}
        obs = {"obs": table.obs}
        groups = {
            "observed_data": xr.Dataset(observed, coords | obs),
            "constant_data": xr.Dataset(constant, obs),
        }
    else:
        moments: dict[str, Any] = {"covariance": (("item", "item_"), table.moments.covariance)}
        if table.moments.mean is not None:
            moments["mean"] = ("item", table.moments.mean)
        groups = {"constant_data": xr.Dataset(moments, coords | {"item_": table.items})}
    settings = {
        "n_obs": table.n_obs,
        "categories": list(table.categories.items()),
        "missing_values": table.missing_values,
    }
    return groups, settings


def table_of(fit: xr.DataTree) -> Table:
    """Return the data that a fit was made from."""
    data = settings_of(fit)["data"]
    constant = fit["constant_data"].to_dataset()
    items = fit["posterior"]["item"].to_numpy()
    if "covariance" in constant:
        mean = constant["mean"].to_numpy() if "mean" in constant else None
        return Table(items, moments=Moments(data["n_obs"], constant["covariance"].to_numpy(), mean))
    return Table(
        items,
        values=fit["observed_data"][OBSERVED].to_numpy(),
        rows=constant["row_label"].to_numpy(),
        kept=constant["row_position"].to_numpy(),
        categories=dict(data["categories"]),
        missing_values=data["missing_values"],
    )
