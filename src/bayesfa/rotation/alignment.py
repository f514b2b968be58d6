"""`align`: from raw draws to loadings that can be summarised."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.formats import listed
from bayesfa.core.levels import LEVELS
from bayesfa.core.saved import (
    SAVED_DIMS,
    groups_of,
    is_fit,
    make_tree,
    settings_of,
    shown_level,
    stacked,
    with_both_levels,
)
from bayesfa.core.views import has_levels, reference_view, require_all_groups
from bayesfa.fits.level_views import in_level
from bayesfa.fits.model_draws import fit_of_draws
from bayesfa.fits.sampled import as_sampled, sources
from bayesfa.fits.subjects import with_subject
from bayesfa.models.quantities import DIMS, view_variance
from bayesfa.models.structure import Arrays
from bayesfa.models.traits import traits_of
from bayesfa.numerics.progress import showing_progress
from bayesfa.rotation.axes import Axes, Request, modal_count
from bayesfa.rotation.companions import (
    DRAWS,
    RAW,
    on_factors,
    read_named,
    with_turned,
)
from bayesfa.rotation.groups import TURNED, turn_all
from bayesfa.rotation.level_axes import turn_levels
from bayesfa.rotation.outside import read_outside
from bayesfa.rotation.pointing import estimates_of
from bayesfa.rotation.reference import MIN_LIKENESS

__all__ = ["MAX_UNCONVERGED", "align", "align_quietly", "aligned_like", "modal_count"]

# So small a share of the draws hardly moves a mean or a limit.
MAX_UNCONVERGED = 0.01
Named = str | Sequence[str] | Mapping[str, Any]


def align(
    draws: Any,
    rotation: str | Mapping[str, str] | None = None,
    *,
    normalize: bool | None = None,
    oblique: bool | None = None,
    target: Any = None,
    parameter: float | None = None,
    names: Sequence[str] | None = None,
    n_factors: int | None = None,
    reference: Any = None,
    flip: str | Sequence[str] = (),
    like_loadings: Named = (),
    like_scores: Named = (),
    unturned: str | Sequence[str] = (),
    loadings: Any = None,
    noise_variance: Any = None,
    factor_corr: Any = None,
    factor_corr_form: str | None = None,
    factor_dim: Hashable | None = None,
    model: pm.Model | None = None,
    block: str | None = None,
    n_starts: int = 50,
    random_seed: int | None = 0,
) -> xr.DataTree:
    """Rotate every draw, and give the factors one order and sign in all draws and chains.

    The implied correlations, and so fit and LOO, do not change. An aligned fit can be aligned
    again: the result is that of aligning the original draws. Groups that share their loadings
    all take the reference group's rotation. In a configural model each is rotated on its own, and
    its factors are matched to the reference group's. Oblique axes are corrected for the noise in
    the draws, which would make the factors look less correlated than they are.

    Each of two levels is rotated on its own, unless they share their loadings. The rotation and
    its options, `names` and `n_factors` may then be dicts with the keys "within" and "between".

    Parameters
    ----------
    draws : xarray.DataTree, Dataset, dict or array
        A fit from `sample` or `align`, or the draws of any other factor model. An array holds
        loadings by (draw, item, factor) or (chain, draw, item, factor), and a dict such arrays.
    rotation : str, optional
        Any rotation of `rotate`, or "none", which only matches order and signs. The default is
        varimax, and principal axes for PPCA. For a buffet fit "none" is also called "sparse", as
        it keeps the zeros. That is its default if its common columns number the most probable
        count or one more, and none is general. Otherwise oblimin is. A confirmatory fit has only
        its signs matched, and takes no rotation.
    normalize, oblique, target, parameter
        As in `rotate`.
    names : list of str, optional
        Names of the factors, in the order that they have without names. For a buffet fit, names
        of its common factors.
    n_factors : int, optional
        How many factors of a buffet fit to rotate. The default is the most probable count.
    reference : xarray.DataTree, DataFrame or array, optional
        An aligned fit, or a matrix of loadings, whose order, signs and names the factors take.
        Without `rotation` they take its rotation too. With ``rotation="target"`` its loadings
        are the target.
    flip : str or list of str
        Factors to reverse, by the names that they have in the result.
    like_loadings, like_scores : str, list or dict
        Your variables that multiply the factors, such as regression coefficients, and those on
        the factors' own scale, such as scores or means. Each comes back as ``aligned_<name>``,
        now and in later alignments. A dict gives each name its dimension of factors, or its array.
    unturned : str or list of str
        Your variables on the factors that are meant to stay as sampled, without a warning.
    loadings, noise_variance, factor_corr : str or array, optional
        For the draws of another model, the variables that hold these. With `noise_variance`
        (variances, not SDs) the loadings are standardised. Without it `summary` and the plots
        show them in their own units. `factor_corr` may also be a covariance or a Cholesky factor.
    factor_corr_form : {"covariance", "cholesky"}, optional
        Which of the two `factor_corr` is. It is needed for diagonal matrices other than the
        identity, which could hold variances or SDs.
    factor_dim : str, optional
        The dimension of `loadings` that holds the factors, if names and sizes leave it open.
    model : pymc.Model, optional
        For draws that `pymc.sample` made from a model of this package, that model.
    block : str, optional
        The name of the `factor_block` to align, if the model has several. The result describes
        that block, and keeps the ``aligned_`` variables of those that were aligned before.
    n_starts : int, default 50
        Random starts in the search for the best optimum.
    random_seed : int or None, default 0
        Seed of those starts.

    Returns
    -------
    xarray.DataTree
        A new fit, with new ``loadings``, ``variance_explained`` and, for correlated factors,
        ``factor_corr``. Its ``alignment`` group holds each draw's ``transform``, its
        ``congruence`` with the mean loadings, and whether the draw is ``ambiguous`` and
        ``converged``. For a buffet fit it also holds ``presence``, ``inclusion`` and ``kind``.

    Warns
    -----
    ConvergenceWarning
        If the rotation did not converge in more than 1% of the draws.
    UserWarning
        If a variable of yours on the factors was not turned, or a factor is unlike the reference.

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
    given = _given(loadings=loadings, noise_variance=noise_variance, factor_corr=factor_corr)
    if (is_fit(draws) or model is not None) and (given or factor_dim is not None):
        raise ValueError(
            f"{[*given, 'factor_dim'][0]}= describes the draws of another model, and bayesfa "
            "knows the variables of these. Leave it out, or pass the original draws."
        )
    if factor_corr_form is not None and factor_corr is None:
        raise ValueError("factor_corr_form= says what factor_corr= holds. Give both, or neither.")
    if not is_fit(draws) and model:
        draws = fit_of_draws(model, draws)
    elif not is_fit(draws):
        draws = read_outside(draws, given, factor_dim, factor_corr_form)
    draws = with_subject(draws, block)
    options = _given(normalize=normalize, oblique=oblique, target=target, parameter=parameter)
    request = Request(rotation, options, names, n_factors, reference, flip, n_starts, random_seed)
    fit = _align(draws, request, _given(like_loadings=like_loadings, like_scores=like_scores))
    _warn(fit, [unturned] if isinstance(unturned, str) else unturned)
    return fit


def align_quietly(
    fit: xr.DataTree, rotation: str | None = None, *, n_factors: int | None = None
) -> xr.DataTree:
    """Do the work of `align` without its warnings, for callers that report convergence."""
    if shown := shown_level(fit):
        rotations, counts = ({LEVELS[shown.level]: x} for x in (rotation, n_factors))
        request = Request(rotations, n_factors=counts)
        return in_level(_align(with_both_levels(fit), request, {}), shown.level)
    return _align(with_subject(fit, None), Request(rotation, n_factors=n_factors), {})


def aligned_like(fit: xr.DataTree, aligned: xr.DataTree) -> xr.DataTree:
    """Align other draws of the same model as these were, without warnings."""
    if has_levels(fit) and traits_of(fit).pattern:
        return _align(fit, Request(flip=settings_of(aligned)["rotation"].get("flip", ())), {})
    return _align(fit, Request(None, reference=reference_view(aligned)), {})


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


@showing_progress("Aligning")
def _align(fit: xr.DataTree, request: Request, asked: dict[str, Named]) -> xr.DataTree:
    require_all_groups(fit, "align")
    settings, groups = settings_of(fit), groups_of(fit)
    posterior = groups["posterior"]
    if settings.get("rotation") or "loadings" not in posterior or has_levels(fit):
        sampled = as_sampled(fit)
    else:
        sampled = {name: stacked(fit, name) for name in TURNED if name in posterior}
    if not len(sampled["loadings"]) or not np.isfinite(sampled["loadings"].sum()):
        raise ValueError("The fit has no draws, or loadings that are not finite. Sample again.")

    order, k = list(posterior.data_vars), sampled["loadings"].shape[-1]
    raw = settings.get("factor_dim", RAW)
    posterior = _without_factors(posterior, is_aligned=bool(settings.get("rotation")))
    posterior, turned = read_named(posterior, asked, settings.get("renamed", {}), raw, k)
    axes, arrays = (turn_levels if has_levels(fit) else turn_all)(fit, sampled, request)
    arrays |= view_variance(arrays["loadings"], arrays.get("factor_corr"), traits_of(fit).views)
    if "sampled_sd" in sampled:
        scaled = sampled["sampled_sd"][:, :, None] * axes.aligned.transform
        axes = axes._replace(aligned=replace(axes.aligned, transform=scaled))
    if len(axes.labels) > k and turned["like_scores"]:
        raise ValueError(
            f"Schmid-Leiman adds a factor, and {k} scores do not determine {k + 1}. Leave out "
            "like_scores, or use rotation='bifactor'."
        )
    # What was named before stays named, unless it is now of the other kind.
    now = {name for names in turned.values() for name in names}
    for kind, earlier in settings.get("turned", {}).items():
        turned[kind] |= {n: dim for n, dim in earlier.items() if n in posterior and n not in now}

    if axes.aligned.transform.ndim > 3 and any(turned.values()):
        raise ValueError(
            "In a configural model each group's factors turn in their own way, so like_loadings "
            "and like_scores cannot follow them. Use alignment['transform'] for each group."
        )
    own = {*DIMS, *sources(fit).values(), *(f"aligned_{name}" for name in posterior)}
    named = {name for names in turned.values() for name in names}
    left = [name for name in on_factors(posterior, raw, k) if name not in own | named]
    posterior, alignment = _with_axes(posterior, axes, arrays)
    if {"paths", "defined"} & set(posterior):
        pointed = estimates_of(fit, arrays["loadings"]).reported()
        posterior = posterior.assign(
            {n: (posterior[n].dims, a.reshape(posterior[n].shape)) for n, a in pointed.items()}
        )
    blocks = [(turned, alignment["transform"])] + [
        (record["turned"], groups[group]["transform"].rename(factor=f"{name}_factor"))
        for name, record in settings.get("other_blocks", {}).items()
        if (group := f"{name}_alignment") in groups
    ]
    posterior = with_turned(posterior, blocks, settings.get("renamed", {}))
    # The order of the variables is the order of ArviZ's tables.
    order = [name for name in order if name in posterior]
    posterior = posterior[list(dict.fromkeys([*order, *posterior.variables]))]
    settings |= {"rotation": axes.record | {"unturned": left}, "turned": turned}
    return make_tree(groups | {"posterior": posterior, "alignment": alignment}, settings)


def _without_factors(posterior: xr.Dataset, is_aligned: bool) -> xr.Dataset:
    """Drop what an alignment replaces. What else is on the sampled factors loses their names."""
    dims = {"factor": RAW, "factor_": f"{RAW}_"}
    stale = [
        name
        for name, array in posterior.data_vars.items()
        if dims.keys() & {*array.dims} and (is_aligned or name in DIMS or name in TURNED)
    ]
    posterior = posterior.drop_vars([*stale, *dims], errors="ignore")
    for old, new in (dims | SAVED_DIMS).items():
        if old in posterior.dims:
            moved = posterior[[n for n, a in posterior.data_vars.items() if old in a.dims]]
            moved = moved.drop_vars(old, errors="ignore").rename_dims({old: new})
            posterior = posterior.drop_dims(old).assign(moved.data_vars)
    return posterior


def _with_axes(posterior: xr.Dataset, axes: Axes, arrays: Arrays) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the posterior with the aligned variables, and the ``alignment`` group."""
    aligned, labels, census, _ = axes
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    part = "level" if "levels" in axes.record else "group"

    def per_draw(values: np.ndarray, *dims: str) -> tuple[tuple[str, ...], np.ndarray]:
        dims = (part,) * (values.ndim - 1 - len(dims)) + dims
        return (*DRAWS, *dims), values.reshape(*shape, *values.shape[1:])

    posterior = posterior.assign({name: per_draw(a, *TURNED[name]) for name, a in arrays.items()})
    factor = np.array(labels, dtype=str)
    posterior = posterior.assign_coords(
        {d: factor for d in ("factor", "factor_") if d in posterior.dims}
    )

    alignment = xr.Dataset(
        {
            "transform": per_draw(aligned.transform, RAW, "factor"),
            "congruence": per_draw(aligned.congruence, "factor"),
            "ambiguous": per_draw(aligned.ambiguous),
            "converged": per_draw(aligned.converged),
        },
        coords={name: posterior[name].to_numpy() for name in (*DRAWS, "factor")},
    )
    if part in alignment.dims:
        alignment = alignment.assign_coords({part: posterior[part].to_numpy()})
    if census is not None:
        alignment = alignment.assign(
            presence=("factor", census.presence),
            inclusion=(("item", "factor"), census.inclusion),
            kind=("factor", census.kind),
        ).assign_coords(item=posterior["item"].to_numpy())
    return posterior, alignment


def fewer_factors_call(fit: xr.DataTree) -> str:
    """Return the call that rotates fewer of a buffet's factors, at the level shown alone."""
    if shown := shown_level(fit):
        level = LEVELS[shown.level]
        return f"align(fit, {{{level!r}: 'oblimin'}}, n_factors={{{level!r}: ...}})"
    return "align(fit, 'oblimin', n_factors=...)"


def rotation_remedy(fit: xr.DataTree) -> str:
    """Say what to do about a rotation that did not converge."""
    if "n_factors" in groups_of(fit)["posterior"]:
        return (
            "The buffet's last factors may be too weak to rotate. Rotate fewer, as in "
            f"{fewer_factors_call(fit)}, or use an orthogonal rotation."
        )
    return "Use fewer factors, the default parameter, or an orthogonal rotation."


def _warn(fit: xr.DataTree, unturned: Sequence[str]) -> None:
    """Warn the caller of `align` of what the result does not show by itself."""
    settings, failed = settings_of(fit), ~fit["alignment"]["converged"].to_numpy()
    record, renamed = settings["rotation"], settings.get("renamed", {})
    if failed.mean() > MAX_UNCONVERGED:
        warnings.warn(
            f"The {record['name']} rotation did not converge in {failed.sum()} of {failed.size} "
            f"draws, so the loadings should not be trusted. {rotation_remedy(fit)}",
            ConvergenceWarning,
            stacklevel=3,
        )
    meant = {renamed.get(name, name) for name in unturned}
    if left := [name for name in record["unturned"] if name not in meant]:
        warnings.warn(
            f"Not aligned: {listed(left)}. Such a variable belongs to the factors as sampled, not "
            f"to those in the tables. Pass like_loadings={left} if it multiplies the factors, "
            "like_scores= if it is on their scale, or unturned= to leave it so.",
            stacklevel=3,
        )
    factors = fit["alignment"].indexes["factor"]
    pairs: list[tuple[str, float | None]] = []
    of_factor = np.broadcast_to(record.get("factor_level", 0), len(factors))
    for level, own in enumerate(record.get("levels", [record])):
        pairs += zip(factors[of_factor == level], own.get("reference_congruence", ()), strict=False)
    if unlike := [f"{f} ({c:.2f})" for f, c in pairs if c is not None and c < MIN_LIKENESS]:
        warnings.warn(
            f"Unlike the reference, by their congruence: {listed(unlike)}. Do not read these as "
            "the same factors. rotation='target' turns the draws as close to it as they go.",
            stacklevel=3,
        )
