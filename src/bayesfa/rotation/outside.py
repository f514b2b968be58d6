"""Reading the draws of a model that bayesfa did not build."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.options import one_of
from bayesfa.core.saved import groups_of, make_tree
from bayesfa.data.labels import portable
from bayesfa.fits.sampled import standardise_outside
from bayesfa.models.coords import with_storable_coords
from bayesfa.models.quantities import DIMS
from bayesfa.rotation.companions import DRAWS, RAW, labelled

# Readers of a fit give these names a meaning, so a user's own variables must make way.
_RESERVED = {*DIMS, "mask", "free_loadings"}
_RESERVED_DIMS = ("item", "factor", "factor_", "column", "column_", "group")
_FACTOR_DIMS = ("factor", "column", RAW)
_FORMS = {
    "covariance": "positive definite correlation or covariance matrices",
    "cholesky": "lower Cholesky factors",
}
# The relative error of matrices that were computed in single precision.
_ROUNDING = 1e-6


def read_outside(
    draws: Any, given: dict[str, Any], factor_dim: Hashable | None, corr_form: str | None
) -> xr.DataTree:
    """Return a fit without parts. `given` has the loadings, noise_variance and factor_corr."""
    groups, given = _groups(draws, given)
    groups = {name: with_storable_coords(group) for name, group in groups.items()}
    posterior, sources = groups["posterior"], {}
    for role, value in given.items():
        if not isinstance(value, str):
            name = _unused(role, posterior.variables)
            posterior[name], value = labelled(value, name, posterior), name
        if value not in posterior.data_vars or not set(DRAWS) <= set(posterior[value].dims):
            choices = listed([str(name) for name in posterior.data_vars], 30)
            raise ValueError(
                f"{role}={value!r} is not a variable with the dimensions chain and draw. "
                f"The variables are {choices}. For draws of a model from bayesfa, pass model=."
            )
        sources[role] = value
    item, factor = _axes(posterior, sources, factor_dim)
    posterior = _checked(posterior, sources, item, factor)
    if "factor_corr" in sources and _is_root(posterior[sources["factor_corr"]], corr_form):
        sources["factor_cholesky"] = sources.pop("factor_corr")

    names = {item: "item", factor: RAW}
    for own in [*posterior.variables, *posterior.dims]:
        if own not in names and own in {*_RESERVED, *_RESERVED_DIMS, RAW}:
            names[own] = _unused(f"raw_{own}", {*posterior.variables, *names.values()})
    # In two steps, since one name may take the place of another.
    posterior = posterior.rename({old: (old,) for old in names})
    posterior = posterior.rename({(old,): new for old, new in names.items()})
    posterior = posterior.assign_coords(item=portable(posterior["item"].to_index()))
    posterior = posterior.assign_coords({dim: posterior[dim] for dim in (*DRAWS, RAW)})
    sources = {role: str(names.get(name, name)) for role, name in sources.items()}

    shape = posterior[sources["loadings"]].shape[:2]
    flat = {role: posterior[name].to_numpy().astype(float) for role, name in sources.items()}
    flat = {role: a.reshape(shape[0] * shape[1], *a.shape[2:]) for role, a in flat.items()}
    for name, values in standardise_outside(flat).items():
        if DIMS.get(name) == ("item",):
            posterior[name] = (*DRAWS, "item"), values.reshape(*shape, -1)
    library = posterior.attrs.get("inference_library", "Unknown sampler")
    settings = {
        "model": "outside",
        "parts": {},
        "options": {},
        "sources": sources,
        "renamed": {str(old): new for old, new in names.items()},
        "turned": {"like_loadings": {sources["loadings"]: RAW}},
        "changes": [],
        "edits": {},
        "data": {"n_obs": 0, "categories": [], "missing_values": None},
        "sampling": {"sampler": str(library), "rival": None},
    }
    if "noise_variance" not in sources:
        settings["unreadable"] = (
            "These draws hold loadings but no noise variances, which this result needs. "
            "Align the original draws again, and name their noise_variance=."
        )
    return make_tree(groups | {"posterior": posterior}, settings)


def _groups(draws: Any, given: dict[str, Any]) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Return the groups of any container of draws, and `given` with the loadings' name."""
    given = {"loadings": "loadings"} | given
    if isinstance(draws, xr.DataTree):
        if "posterior" not in (groups := groups_of(draws)):
            raise ValueError(
                f"These draws have the groups {list(groups)}, and no posterior. Pass the group "
                "to align, such as draws['prior']."
            )
        return groups, given
    if isinstance(draws, xr.Dataset):
        return {"posterior": draws.copy()}, given
    if isinstance(draws, xr.DataArray):
        draws = draws if "chain" in draws.dims else draws.expand_dims("chain")
        return {"posterior": xr.Dataset({"loadings": draws})}, given | {"loadings": "loadings"}
    arrays = draws if isinstance(draws, Mapping) else {"loadings": draws}
    name = given["loadings"]
    if not isinstance(name, str) or name not in arrays:
        raise ValueError(f"loadings={name!r} is not among the arrays {listed(list(arrays), 30)}.")
    if (ndim := np.ndim(arrays[name])) not in (3, 4):
        raise TypeError(
            "align takes a fit, a DataTree, or an array of (draw, item, factor) or (chain, draw, "
            f"item, factor); got a {type(arrays[name]).__name__} with {ndim} axes. To rotate one "
            "matrix use rotate, and to draw from a model use sample."
        )
    sizes = (1, *np.shape(arrays[name]))[-4:-2]
    posterior = xr.Dataset(coords={d: np.arange(n) for d, n in zip(DRAWS, sizes, strict=True)})
    variables = {name: labelled(array, name, posterior) for name, array in arrays.items()}
    return {"posterior": posterior.assign(variables)}, given


def _unused(name: str, taken: Collection[Hashable]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _own_dims(array: xr.DataArray) -> list[Hashable]:
    return [dim for dim in array.dims if dim not in DRAWS]


def _axes(
    posterior: xr.Dataset, sources: dict[str, str], factor_dim: Hashable | None
) -> tuple[Hashable, Hashable]:
    """Return the dimensions of the items and of the factors."""
    name, sizes = sources["loadings"], posterior.sizes
    dims = _own_dims(posterior[name])
    if len(dims) != 2:
        matrices = [str(n) for n, a in posterior.data_vars.items() if len(_own_dims(a)) == 2]
        raise ValueError(
            f"The loadings {name!r} have the dimensions {dims} after chain and draw, and need one "
            f"for the items and one for the factors. These have two: {listed(matrices, 30)}. "
            "For one factor, add a dimension with expand_dims('factor')."
        )
    noise = posterior[sources["noise_variance"]] if "noise_variance" in sources else xr.DataArray()
    # The clues to the factors' dimension, the surest first.
    for found in (
        [dim for dim in dims if dim == factor_dim or (not factor_dim and dim in _FACTOR_DIMS)],
        [dim for dim in dims if dim not in noise.dims and not factor_dim],
        [d for d in dims if [sizes[d]] != [sizes[n] for n in _own_dims(noise)] and not factor_dim],
        [dim for dim in dims if sizes[dim] < max(sizes[d] for d in dims) and not factor_dim],
    ):
        if len(found) == 1:
            return dims[1 - dims.index(found[0])], found[0]
    raise ValueError(
        f"Which dimension of {name!r} holds the factors? Give factor_dim= one of {dims}."
    )


def _checked(
    posterior: xr.Dataset, sources: dict[str, str], item: Hashable, factor: Hashable
) -> xr.Dataset:
    """Refuse values that are not what they were said to be. Put the axes in the usual order."""
    p, k = posterior.sizes[item], posterior.sizes[factor]
    shapes = {"loadings": (p, k), "noise_variance": (p,), "factor_corr": (k, k)}
    for role, name in sources.items():
        order = (*DRAWS, item, factor) if role == "loadings" else (*DRAWS, ...)
        array = posterior[name] = posterior[name].transpose(*order)
        if array.shape[2:] != shapes[role] and (
            role != "noise_variance" or np.prod(array.shape[2:]) > 1
        ):
            raise ValueError(
                f"{role}={name!r} has the shape {array.shape[2:]} in each draw. With {p} items and "
                f"{k} factors it needs {shapes[role]}."
            )
        if not array.size or not np.isfinite(array).all():
            raise ValueError(f"{role}={name!r} has no draws, or values that are not finite.")
        if role == "noise_variance" and not (array > 0).all():
            raise ValueError(f"noise_variance={name!r} must hold variances, which are above zero.")
    return posterior


def _is_root(array: xr.DataArray, form: str | None) -> bool:
    """Say whether these are Cholesky factors and not covariances, if they are clearly either."""
    matrices = array.to_numpy()
    diagonal = np.einsum("...kk->...k", matrices)
    tolerance = _ROUNDING * np.abs(diagonal).max(axis=-1)[..., None, None]
    symmetric = (np.abs(matrices - matrices.mT) <= tolerance).all()
    possible = {
        "covariance": symmetric and (np.linalg.eigvalsh(matrices) > 0).all(),
        "cholesky": (np.abs(np.triu(matrices, 1)) <= tolerance).all() and diagonal.all(),
    }
    forms = list(_FORMS) if form is None else [one_of(form, "factor_corr_form", list(_FORMS))]
    found = [each for each in forms if possible[each]]
    if not found:
        wanted = ", or their ".join(_FORMS[each] for each in forms)
        raise ValueError(f"factor_corr={array.name!r} must hold {wanted}.")
    if len(found) > 1 and not np.allclose(diagonal, 1, rtol=0, atol=_ROUNDING):
        raise ValueError(
            f"factor_corr={array.name!r} is diagonal, so it may hold the factors' variances or, "
            "as a Cholesky factor, their SDs. Say which with factor_corr_form='covariance' or "
            "factor_corr_form='cholesky'."
        )
    return found[0] == "cholesky"
