"""`align`: from a fit's raw draws to loadings that can be summarised."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core import saved as tree
from bayesfa.core.errors import ConvergenceWarning
from bayesfa.models.derived import unrotated
from bayesfa.rotation.buffet import Census, match_buffet, rotate_buffet
from bayesfa.rotation.draws import Aligned, orient_draws, rotate_draws, variance_explained
from bayesfa.rotation.methods import Method, choose_method, factor_labels
from bayesfa.rotation.search import RIVAL_SHARE

_DEFAULTS = {"factor_analysis": "varimax", "ppca": "principal_axes"}
SPARSE = "sparse"


def align(
    draws: xr.DataTree,
    rotation: str | None = None,
    *,
    normalize: bool | None = None,
    oblique: bool | None = None,
    target: Any = None,
    parameter: float | None = None,
    names: Sequence[str] | None = None,
    n_factors: int | None = None,
    n_starts: int = 50,
    random_seed: int | None = 0,
) -> xr.DataTree:
    """Rotate every draw, and give the factors one order and sign in all draws and chains.

    The implied correlations, and so fit and LOO, do not change. An aligned fit can be aligned
    again: the result is that of aligning the original draws.

    Parameters
    ----------
    draws : xarray.DataTree
        A fit from `sample` or `align`.
    rotation : str, optional
        Any rotation of `rotate`. The default is varimax for factor analysis and principal axes
        for PPCA. A buffet fit also takes "sparse", which only matches order and signs and so
        keeps the zeros. That is its default if its common columns number the most probable
        count or one more, and otherwise oblimin is. A confirmatory fit has only its signs
        matched, and takes no rotation.
    normalize, oblique, target, parameter
        As in `rotate`.
    names : list of str, optional
        Names of the factors, in the order that they have without names. For a buffet fit, names
        of its common factors.
    n_factors : int, optional
        How many factors of a buffet fit to rotate. The default is the most probable count.
    n_starts : int, default 50
        Random starts in the search for the best optimum.
    random_seed : int or None, default 0
        Seed of those starts.

    Returns
    -------
    xarray.DataTree
        A new fit, with new ``loadings``, ``variance_explained`` and, for correlated factors,
        ``factor_corr``. Its ``alignment`` group holds each draw's ``congruence`` with the mean
        loadings, and whether the draw is ``ambiguous`` and ``converged``. For a buffet fit it
        also holds ``presence``, ``inclusion`` and ``kind``.

    Warns
    -----
    ConvergenceWarning
        If the rotation did not converge in more than 1% of the draws.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> draws = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> fit = bfa.align(draws, "oblimin")
    >>> loadings = fit.posterior["loadings"].mean(["chain", "draw"]).to_pandas()
    >>> loadings["F1"].nlargest(3).index.tolist()
    ['x5', 'x4', 'x6']
    """
    options = {"normalize": normalize, "oblique": oblique, "target": target, "parameter": parameter}
    fit = align_quietly(draws, rotation, options, names, n_factors, n_starts, random_seed)
    _warn_if_unconverged(
        fit["alignment"]["converged"].to_numpy().ravel(), tree.settings_of(fit)["rotation"]["name"]
    )
    return fit


def align_quietly(
    draws: xr.DataTree,
    rotation: str | None = None,
    options: dict[str, Any] | None = None,
    names: Sequence[str] | None = None,
    n_factors: int | None = None,
    n_starts: int = 50,
    random_seed: int | None = 0,
) -> xr.DataTree:
    """Do the work of `align` without its warning, for callers that report convergence."""
    settings, options = tree.settings_of(draws), options or {}
    model = settings["model"]
    loadings, factor_corr = _unaligned(draws, settings)
    items = draws["posterior"]["item"].to_index()
    rotation = _DEFAULTS.get(model) if rotation is None else rotation
    _check_request(model, rotation, options, n_factors)

    method = census = None
    if model == "confirmatory":
        pattern = settings["options"]["pattern"]
        aligned = orient_draws(loadings, factor_corr, [members[0] for members in pattern.values()])
        names = list(pattern) if names is None else names
    elif rotation in (None, SPARSE):
        aligned, census = match_buffet(loadings)
        n_common = int((census.kind == "common").sum())
        # Correlated factors take one general column. Beyond that, columns are not factors.
        surplus = n_common - modal_count(draws)
        if rotation is None and surplus not in (0, 1):
            fit = align_quietly(draws, "oblimin", None, names, None, n_starts, random_seed)
            record = tree.settings_of(fit)["rotation"] | {"sparse_columns": n_common}
            return tree.make_tree(tree.groups_of(fit), settings | {"rotation": record})
    elif model == "ibp":
        n_factors = _count_to_rotate(draws, n_factors, loadings.shape[2])
        method = choose_method(rotation, items, n_factors, **options)
        aligned, census = rotate_buffet(loadings, n_factors, method, n_starts, random_seed)
    else:
        method = choose_method(rotation, items, loadings.shape[2], **options)
        if factor_corr is not None:
            loadings = loadings @ np.linalg.cholesky(factor_corr)
        scale = None
        if model == "ppca" and method.name == "principal_axes":
            # PCA's axes are those in the units where all items have the same noise variance.
            scale = tree.stacked(draws, "uniqueness") ** -0.5
        aligned, _ = rotate_draws(loadings, method, n_starts, random_seed, scale)

    if names is None and method is not None:
        names = method.labels
    k = aligned.loadings.shape[2]
    labels = factor_labels(names, k if census is None else int((census.kind == "common").sum()), k)
    record = _record(method, aligned) | {
        "n_factors": n_factors,
        "n_starts": int(n_starts),
        "seed": int(random_seed) if isinstance(random_seed, int | np.integer) else None,
    }
    groups = _with_alignment(tree.groups_of(draws), aligned, census, labels)
    return tree.make_tree(groups, settings | {"rotation": record})


def _unaligned(fit: xr.DataTree, settings: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the loadings and factor correlations as sampled, with chains and draws joined."""
    if settings.get("rotation"):
        loadings, factor_corr = unrotated(fit)
    else:
        loadings = tree.stacked(fit, "loadings")
        factor_corr = (
            tree.stacked(fit, "factor_corr") if "factor_corr" in fit["posterior"] else None
        )
    if not len(loadings) or not np.isfinite(loadings.sum()):
        raise ValueError("The fit has no draws, or loadings that are not finite. Sample again.")
    return loadings, factor_corr


def _check_request(
    model: str, rotation: str | None, options: dict[str, Any], n_factors: int | None
) -> None:
    """Refuse what would otherwise be ignored."""
    given = [name for name, value in options.items() if value is not None]
    if model == "confirmatory" and (rotation is not None or given):
        what = f"rotation={rotation!r}" if rotation is not None else f"{given[0]}="
        raise ValueError(
            f"A confirmatory fit takes no {what}: its pattern already fixes the axes, and a "
            "rotation would fill in its zeros. Call align(draws), or fit factor_analysis."
        )
    if n_factors is not None and model != "ibp":
        raise ValueError(
            f"n_factors={n_factors!r} applies to buffet fits only. To change the number of "
            f"factors of a {model} fit, build and sample the model again."
        )
    if rotation == SPARSE and model != "ibp":
        raise ValueError(
            f"rotation={SPARSE!r} keeps the zeros of a buffet fit, and a {model} fit has none. "
            "Name another rotation, such as 'oblimin'."
        )
    if rotation in (None, SPARSE) and (given or n_factors is not None):
        raise ValueError(
            f"{[*given, 'n_factors'][0]}= needs a rotation. Name one, such as rotation='oblimin'."
        )


def modal_count(fit: xr.DataTree) -> int:
    """Return a buffet fit's most probable number of factors."""
    return int(np.bincount(tree.stacked(fit, "n_factors").astype(int)).argmax())


def _count_to_rotate(fit: xr.DataTree, n_factors: int | None, n_columns: int) -> int:
    counts = tree.stacked(fit, "n_factors").astype(int)
    if n_factors is None:
        return modal_count(fit)
    if not isinstance(n_factors, int | np.integer) or not 0 <= n_factors <= n_columns:
        raise ValueError(
            f"n_factors must be a whole number from 0 to the fit's {n_columns} columns, got "
            f"{n_factors!r}. Its draws hold {counts.min()} to {counts.max()} factors."
        )
    return int(n_factors)


def _warn_if_unconverged(converged: np.ndarray, rotation: str | None) -> None:
    if converged.mean() < 0.99:
        warnings.warn(
            f"The {rotation} rotation did not converge in {(~converged).sum()} of "
            f"{len(converged)} draws, so the loadings should not be trusted. Use fewer factors, "
            "the default parameter, or an orthogonal rotation.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _record(method: Method | None, aligned: Aligned) -> dict[str, Any]:
    """Return the settings that say what was done and how it went."""
    record: dict[str, Any] = {
        "name": None if method is None else method.name,
        "normalize": method is not None and method.normalize,
        "oblique": aligned.factor_corr is not None,
        "general": method is not None and method.general,
        "parameter": None if method is None else method.power or method.parameter,
        "optima": [optimum._asdict() for optimum in aligned.optima],
        "rival_optima": sum(optimum.share >= RIVAL_SHARE for optimum in aligned.optima),
    }
    if method is not None and method.target is not None:
        record["target"] = np.where(np.isnan(method.target), None, method.target).tolist()  # type: ignore[call-overload]
    if method is not None and method.markers is not None:
        record["markers"] = method.markers.tolist()
    if aligned.heywood is not None:
        record["heywood"] = aligned.heywood
    return record


def _with_alignment(
    groups: dict[str, xr.Dataset], aligned: Aligned, census: Census | None, labels: list[str]
) -> dict[str, xr.Dataset]:
    """Return the groups with the factors replaced, and an ``alignment`` group."""
    posterior = groups["posterior"].drop_dims(["factor", "factor_"], errors="ignore")
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])

    def per_draw(values: np.ndarray, *dims: str) -> tuple[tuple[str, ...], np.ndarray]:
        return ("chain", "draw", *dims), values.reshape(*shape, *values.shape[1:])

    factor = np.array(labels, dtype=str)
    explained = variance_explained(aligned.loadings, aligned.factor_corr)
    posterior = posterior.assign(
        loadings=per_draw(aligned.loadings, "item", "factor"),
        variance_explained=per_draw(explained, "factor"),
    ).assign_coords(factor=factor)
    if aligned.factor_corr is not None:
        posterior["factor_corr"] = per_draw(aligned.factor_corr, "factor", "factor_")
        posterior = posterior.assign_coords(factor_=factor)
    # The order of the variables is the order of ArviZ's tables.
    order = [name for name in groups["posterior"].data_vars if name in posterior]
    posterior = posterior[list(dict.fromkeys([*order, *posterior.variables]))]

    alignment = xr.Dataset(
        {
            "congruence": per_draw(aligned.congruence, "factor"),
            "ambiguous": per_draw(aligned.ambiguous),
            "converged": per_draw(aligned.converged),
        },
        coords={name: posterior[name] for name in ("chain", "draw", "factor")},
    )
    if census is not None:
        alignment = alignment.assign(
            presence=("factor", census.presence),
            inclusion=(("item", "factor"), census.inclusion),
            kind=("factor", census.kind),
        ).assign_coords(item=posterior["item"])
    return groups | {"posterior": posterior, "alignment": alignment}
