"""A two-level fit, seen as one ordinary fit for each level."""

from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.levels import LEVELS, Levels, ShownLevel, plain
from bayesfa.core.saved import SHOWN_LEVEL, WHOLE, alignment_of, groups_of, make_tree, settings_of
from bayesfa.core.views import has_levels
from bayesfa.models.estimands import Estimands
from bayesfa.models.quantities import BY_LEVEL, DIMS
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays

# The dimensions whose labels tell the levels apart by a suffix.
_SUFFIXED = ("factor", "factor_", "higher_factor", "pair", "path", "covariate", "regressor")


def _positions(spec: Spec, levels: Levels, level: int) -> dict[str, np.ndarray]:
    """Return by dimension which entries of the draws belong to a level, before any `align`."""
    factors, regressors = levels.factors(level), np.flatnonzero(levels.regressor_level == level)
    asked = Estimands(**spec.factors.estimands) if spec.factors.estimands else None
    paths = [levels.of_place(*asked.terms[path]) for path in asked.paths] if asked else []
    of_entries: dict[str, Any] = {
        "path": paths,
        "pair": [levels.level_of[a] for a, _ in spec.noise.residual_pairs],
        "threshold": np.take(levels.level_of, spec.table.threshold_items),
    }
    return {dim: np.flatnonzero(np.equal(own, level)) for dim, own in of_entries.items()} | {
        "level": np.array(level),
        "item": levels.items(level),
        "factor": factors[factors < spec.k],
        "factor_": factors[factors < spec.k],
        "higher_factor": factors[factors >= spec.k] - spec.k,
        "regressor": regressors,
        "covariate": regressors[regressors < spec.design.n_covariates],
    }


def _selected(draws: xr.Dataset, positions: dict[str, np.ndarray]) -> xr.Dataset:
    """Return a level's part, without the variables of which it has nothing but factors."""
    draws = draws.isel(positions, missing_dims="ignore").drop_vars("level", errors="ignore")
    empty = [dim for dim, at in positions.items() if not at.size and not dim.startswith("factor")]
    return draws.drop_dims(empty, errors="ignore")


def arrays_of_level(spec: Spec, sampled: Arrays, level: int) -> Arrays:
    """Return a level's part of the standardised variables by draw."""
    assert spec.levels is not None
    dims = {name: ("draw", *["level"] * (name in BY_LEVEL), *DIMS[name]) for name in sampled}
    draws = xr.Dataset({name: (dims[name], values) for name, values in sampled.items()})
    own = _selected(draws, _positions(spec, spec.levels, level))
    return {str(name): np.ascontiguousarray(values) for name, values in own.items()}


def in_level(fit: xr.DataTree, level: int) -> xr.DataTree:
    """Return the view of one level, which keeps the whole fit's draws beside its own."""
    spec, settings, nodes = Spec.from_fit(fit), settings_of(fit), groups_of(fit)
    levels, rotation = spec.levels, settings.get("rotation")
    assert levels is not None
    positions, components = _positions(spec, levels, level), levels.components(level).tolist()
    shown = ShownLevel(
        level,
        positions["item"].tolist(),
        components,
        positions["regressor"].tolist(),
        levels.factors(level).tolist(),
        len(levels.item_of),
        [[*map(components.index, spec.noise.residual_pairs[i])] for i in positions["pair"]],
        int(np.isin(spec.factors.observed, positions["factor"]).sum()),
        levels.n_counted[level],
        rotation,
    )
    nodes |= {WHOLE + name: nodes[name] for name in {"posterior", "alignment"} & set(nodes)}
    reported = [name for name in nodes["posterior"].data_vars if name in DIMS]
    if rotation:
        aligned = np.flatnonzero(np.equal(rotation["factor_level"], level))
        raw = {"raw_factor": positions["factor"]}
        positions |= {"factor": aligned, "factor_": aligned}
        settings["rotation"] = rotation["levels"][level]
        if not settings["rotation"]["oblique"]:
            reported = [name for name in reported if name != "factor_corr"]
        if "alignment" in nodes:
            nodes["alignment"] = _plainly(_selected(nodes["alignment"], positions | raw))
        else:
            # A posterior alone has that group's means among its settings.
            settings[WHOLE + "alignment"] = settings["alignment"]
            settings["alignment"] = _plainly(_selected(alignment_of(fit), positions)).to_dict()
    nodes["posterior"] = _plainly(_selected(nodes["posterior"][reported], positions))
    return make_tree(nodes, settings | {SHOWN_LEVEL: shown._asdict()})


def _plainly(draws: xr.Dataset) -> xr.Dataset:
    labels = {dim: draws.indexes[dim] for dim in _SUFFIXED if dim in draws.indexes}
    return draws.assign_coords({d: np.array([*map(plain, own)], str) for d, own in labels.items()})


def each_level(fit: xr.DataTree) -> list[xr.DataTree]:
    """Return the views of both levels, or nothing if the fit has only one."""
    return [in_level(fit, level) for level in range(len(LEVELS))] if has_levels(fit) else []
