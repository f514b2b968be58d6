"""Reading older formats. Each function of the settings takes one format to the next."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

Settings = dict[str, Any]
# The parts of format 2 that only the general sweep could sample.
_GENERAL_PARTS = {"Constrained", "Restricted", "SecondOrder", "Paired", "Conditional"}


def _from_format_1(settings: Settings) -> Settings:
    """Name the parts, write down the priors that were constants, and sort the user's changes."""
    model, options = settings["model"], settings["options"]
    response = "StudentT" if options["likelihood"] == "student_t" else "Normal"
    parts = {
        "design": "OneGroup",
        "loadings": {"ibp": "Buffet", "confirmatory": "Pattern"}.get(model, "Free"),
        "noise": "Shared" if model == "ppca" else "PerItem",
        "factors": "Correlated"
        if options["correlated"] and options["n_factors"] > 1
        else "Orthogonal",
        "response": "Ordinal" if settings["data"]["categories"] else response,
    }
    priors = {
        "mean_sd": 3.0,
        "loading_prior": (2.0, 1.0),
        "column_prior": (1.5, 0.15),
        "noise_prior": (1.0, 1.0, 1e-8 if model == "ppca" else 1e-4),
        "lkj_eta": 1.0,
        "nu_prior": (2.0, 0.1),
        "threshold_sd": 2.0,
    }
    words = {"priors": "the prior of ", "added": "added ", "replaced": "replaced "}
    edits = {
        kind: [text.removeprefix(start) for text in settings["changes"] if text.startswith(start)]
        for kind, start in words.items()
    }
    # Format 1 does not say which of the replaced variables were fixed.
    edits |= {"fixed": edits["replaced"], "outcomes": []}
    return settings | {"parts": parts, "options": options | priors, "edits": edits}


def _parts_of_format_2(names: dict[str, str], options: Settings) -> tuple[dict[str, str], Settings]:
    """Return the parts' present names, and the fields for what their former names had said."""
    k, loadings = options["n_factors"], names["loadings"]
    is_general = bool(_GENERAL_PARTS & set(names.values()))
    fields: Settings = {"equal_noise": names["noise"] == "Shared", "flat_effects": is_general}
    if names["factors"] == "Correlated":
        fields |= {"links": list(combinations(range(k), 2)), "cholesky": not is_general}
    renamed = {
        "loadings": {
            "Free": "Exploratory",
            "Informed": "Exploratory",
            "Constrained": "Pattern",
        }.get(loadings, loadings),
        "factors": "Factors",
        "noise": "Noise",
        "design": "Design",
        "response": {"Normal": "Gaussian", "Ordinal": "Probit"}.get(
            names["response"], names["response"]
        ),
    }
    return renamed, fields


def _ties_of_format_2(record: Settings) -> Settings:
    """List the fixed and equal loadings in every group. They also fixed an ordinal item's unit."""
    options, ordinal = record["options"], dict(record["data"]["categories"])
    ties, groups = options.get("ties", ()), range(len(options.get("groups", ())) or 1)
    return {
        "tied": [("loadings", g, *tie) for tie in ties for g in groups],
        "fixed_units": sorted({item for item, *_ in ties if item in ordinal}),
    }


def _model_of_format_2(record: Settings) -> Settings:
    """Rename the parts, and write down the priors that were constants and the reference's role."""
    if not record["parts"]:
        return record
    old, sparse, dense = record["options"], (0.3, 4.0), (1.0, 4.0)
    names, options = _parts_of_format_2(record["parts"], old)
    slabs = {"loading": 0.3, "intercept": 0.5, "direct_effect": 0.25}
    options |= _ties_of_format_2(record) | {
        "ratio_sd": 3.0,
        "cross_loading_priors": {
            "cross_loading": {"share": sparse, "slab_variance": (3.0, 0.3675)}
        },
        "pair_priors": {"residual_pair": {"share": sparse, "slab_variance": (3.0, 0.27)}},
        "difference_priors": {kind: {"share": dense, "slab_sd": sd} for kind, sd in slabs.items()},
        "higher_leads": [(h, min(lower)) for h, lower in enumerate(old.get("higher", {}).values())],
        "shared_higher": False,
        "anchor": old.get("reference", 0),
        "symmetric": False,
        "factor_mean_sd": 1.5,
        "slope_sd": 1.0,
        "factor_variance_shape": 1.5,
    }
    return record | {"parts": names, "options": old | options}


def _from_format_2(settings: Settings) -> Settings:
    """Take the fit's own model to format 3, and those of its other blocks."""
    migrated = _model_of_format_2(settings)
    if blocks := settings.get("other_blocks"):
        migrated["other_blocks"] = {name: _model_of_format_2(own) for name, own in blocks.items()}
    return migrated


MIGRATIONS: dict[int, Callable[[Settings], Settings]] = {1: _from_format_1, 2: _from_format_2}


def with_student_t_mended(posterior: xr.Dataset, reference: int) -> xr.Dataset:
    """Standardise a Student-t posterior of format 2 by SDs, where it had used scales.

    The factors keep their axes. What varies around a row's mean grows by nu / (nu - 2), and what
    groups and covariates explain does not.
    """
    old: dict[Any, Any] = dict(posterior.variables)
    inflation, loadings, k = old["nu"] / (old["nu"] - 2), old["loadings"], posterior.sizes["factor"]
    identity = xr.Variable(("factor", "factor_"), np.eye(k))

    def across(values: xr.Variable) -> xr.Variable:
        return xr.Variable(["factor_" if d == "factor" else d for d in values.dims], values.data)

    corr = old.get("factor_corr", identity)
    residual = old.get("factor_residual", corr)
    total = corr + (inflation - 1) * residual
    factor_sd = (total * identity).sum("factor_") ** 0.5
    common = ((loadings * total).sum("factor") * across(loadings)).sum("factor_")
    variance = common + inflation * old["uniqueness"]
    unit = factor_sd.isel({"group": reference}, missing_dims="ignore")
    products, loadings = factor_sd * across(factor_sd), loadings * factor_sd / variance**0.5
    corr = total / products
    new = {
        "loadings": loadings,
        "uniqueness": 1 - common / variance,
        "communality": common / variance,
        "item_sd": old["item_sd"] * (variance / inflation) ** 0.5,
        "variance_explained": ((across(loadings) * corr).sum("factor_") * loadings).mean("item"),
        "factor_corr": corr,
        "factor_residual": inflation * residual / products,
    }
    gains = {"factor_mean": 1 / unit, "factor_slopes": 1 / unit, "factor_sd": factor_sd / unit}
    gains["higher_loadings"] = inflation**0.5 / factor_sd
    new |= {name: old[name] * gain for name, gain in gains.items() if name in old}
    dims = {name: old[name].dims for name in new if name in old}
    if "factor_residual" in old and k > 1:
        # Covariates now explain less, which can make orthogonal factors correlate a little.
        dims["factor_corr"] = dims["factor_residual"]
    return posterior.assign({name: new[name].transpose(*on) for name, on in dims.items()})
