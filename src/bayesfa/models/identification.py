"""Whether the data could determine a model, and how many parameters it spends."""

from dataclasses import replace

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.options import whole_number
from bayesfa.core.table import Moments, Table
from bayesfa.data.problems import listing
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.parts import Buffet, Exploratory, Gaussian, Loadings, Noise, Pattern, Probit
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import chunks

# What a model may add to its loadings and noise, and all that shapes the items' covariance.
_ADDITIONS = ("loading_ratio", "raw_higher_loadings", "raw_residual_corr", "raw_factor_corr")
_SHAPING = ("raw_loadings", "free_loadings", *_ADDITIONS, "noise_variance")
# A small imaginary step gives derivatives without cancellation.
_STEP = 1e-20


def most_factors(p: int) -> int:
    """Return the largest k with (p - k)^2 >= p + k, where correlations outnumber parameters."""
    return max(k for k in range(p) if (p - k) ** 2 >= p + k)


def check_count(table: Table, n_factors: object, *, shared_noise: bool) -> int:
    """Return the number of factors, if the table can identify so many."""
    k, p = whole_number(n_factors, "n_factors", 0), table.n_items
    limit = p - 1 if shared_noise else most_factors(p)
    if k > limit:
        raise DataError(
            f"{p} items identify at most {limit} factors, and n_factors is {k}. "
            "Ask for fewer factors or add items."
        )
    if k > table.n_obs - 2:
        raise DataError(
            f"{table.n_obs} rows identify at most {table.n_obs - 2} factors, and n_factors is "
            f"{k}. Ask for fewer factors or add rows."
        )
    return k


def _enough_items(pattern: Pattern, n_items: int) -> np.ndarray:
    """Return a few items of each set of factors. More add nothing, and the check is quadratic."""
    kinds, which = np.unique(pattern_mask(pattern.pattern, n_items), axis=0, return_inverse=True)
    each = [np.flatnonzero(which == i)[: 2 * kind.sum() + 1] for i, kind in enumerate(kinds)]
    return np.sort(np.concatenate(each))


def _skeleton(spec: Spec) -> Spec:
    """Return the model of one group, without what only its priors identify."""
    table, pattern = spec.table, spec.parts.pattern
    kept = np.arange(table.n_items)
    loadings: Loadings = Exploratory(spec.k)
    # Only tied ordinal items differ from continuous ones here, in their fixed noise.
    categories = table.categories if pattern and pattern.ties else {}
    if pattern and (pattern.ties or spec.noise.residual_pairs):
        loadings = Pattern(spec.k, pattern.pattern, ties=pattern.ties)
    elif pattern:
        kept = _enough_items(pattern, table.n_items)
        own = {f: np.flatnonzero(np.isin(kept, at)).tolist() for f, at in pattern.pattern.items()}
        loadings = Pattern(spec.k, own)
    moments = Moments(table.n_obs, np.eye(len(kept)))
    return Spec(
        Table(table.items[kept], categories=categories, moments=moments),
        loadings,
        Noise(residual_pairs=spec.noise.residual_pairs),
        replace(spec.factors, cholesky=False),
        Probit() if categories else Gaussian(),
        scaling=(spec.centre[kept], spec.scale[kept]),
    )


def _loose_entries(spec: Spec) -> dict[str, np.ndarray]:
    """Return by variable the entries that can change without changing the items' covariance.

    Its derivative at a random point has full rank just if the model is locally identified almost
    everywhere. Only the rotations of exploratory axes are allowed for.
    """
    structure, p = spec.structure, spec.table.n_items
    sizes = {name: spec.variables[name].size for name in _SHAPING if name in spec.variables}
    bounds, lower, slopes = np.cumsum(list(sizes.values())), np.tril_indices(p), []
    point = np.random.default_rng(0).uniform(0.3, 0.9, bounds[-1])
    for part in chunks(len(point), 4 * p * p):
        stepped = point + 1j * _STEP * (np.arange(len(point))[part, None] == np.arange(len(point)))
        free = {name: np.zeros((len(stepped), *own.shape)) for name, own in spec.variables.items()}
        for name, values in zip(sizes, np.split(stepped, bounds[:-1], axis=1), strict=True):
            free[name] = values.reshape(free[name].shape)
        slopes.append(
            structure.item_covariance(structure.matrices(free))[:, 0, *lower].imag / _STEP
        )
    jacobian = np.concatenate(slopes)
    values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    slack = vectors[:, values < 1e-11 * values[-1]]
    if slack.shape[1] <= (0 if spec.parts.pattern else spec.k * (spec.k - 1) // 2):
        return {}
    each = zip(sizes, np.split(np.abs(slack).sum(axis=1) > 1e-5, bounds[:-1]), strict=True)
    return {name: np.flatnonzero(is_loose) for name, is_loose in each if is_loose.any()}


def _loose_pattern(spec: Spec, pattern: Pattern, loose: dict[str, np.ndarray]) -> str:
    """Say which factors of a pattern are at fault."""
    for name, items in pattern.pattern.items():
        if len(items) < 2:
            return (
                f"{name!r} has {len(items)} item(s), so it cannot be told from unique variance. "
                "Give it at least 3 items, or 2 if it correlates with another factor."
            )
    entries, _, _, factors = spec.structure.filled_by("loadings", "free_loadings")
    at = np.unique(factors[np.isin(entries, loose.get("free_loadings", ()))])
    remedy = ", or set correlated=False for a bifactor pattern." if spec.factors.links else "."
    return (
        f"the loadings of {spec.coords['factor'][at].tolist()} can change without changing the "
        "implied covariance. Give each of these factors at least 3 items, some of which load on no "
        f"other factor{remedy}"
    )


def check_rank(spec: Spec) -> None:
    """Refuse a model whose parameters the covariance of one group does not determine."""
    if not spec.parts.pattern and not spec.noise.residual_pairs:
        return  # `check_count` has the answer in closed form.
    skeleton = _skeleton(spec)
    if not (loose := _loose_entries(skeleton)):
        return
    pattern, added = skeleton.parts.pattern, [name for name in _ADDITIONS if name in loose]
    if pattern and not pattern.ties and added in ([], ["raw_factor_corr"]):
        raise DataError(
            f"The pattern is not identified: {_loose_pattern(skeleton, pattern, loose)}"
        )
    # The loadings and noise follow along, so name what was added to them, if anything was.
    labels = [
        label
        for name in added or ["free_loadings"]
        for label in skeleton.coords[skeleton.variables[name].dims[0]][loose.get(name, [])].tolist()
    ]
    raise DataError(
        f"The model is not identified: {listing(labels, 12)} can change without changing the "
        "implied covariance. A factor needs 3 items whose residuals do not correlate, or 2 and a "
        "correlated factor; a higher factor needs 3 factors. Remove some of these terms, or add "
        "items."
    )


def count_parameters(spec: Spec) -> float:
    """Return the free parameters, less those that would fit means and thresholds exactly."""
    pattern, table, k = spec.parts.pattern, spec.table, spec.k
    if isinstance(spec.loadings, Buffet) or (pattern and pattern.cross_loadings):
        return np.nan
    structure = spec.structure
    if structure.candidates:
        return np.nan
    sizes = {name: variable.size for name, variable in structure.variables.items()}
    count = sum(size for name, size in sizes.items() if name in structure.used)
    if "corr_cholesky" in sizes:
        count -= k * (k + 1) // 2
    n, q, _ = structure.shapes["effects"]
    if pattern is None:
        is_anchored = sizes.get("raw_factor_variance", 0) < n * k
        count -= len(structure.frames) * k * (k - 1) // 2 if is_anchored else k * k
    # A latent response has no variance to fit, and its unit is no parameter.
    tied = {tie[0] for tie in pattern.ties} if pattern else set()
    units = sum(cuts.item not in tied for cuts in structure.cuts)
    if table.categories and not structure.variables["noise_variance"].dims:
        units = 1
    count += n * len(table.categories) - units
    return count - n * (table.has_mean.sum() + len(table.threshold_items)) - (q - 1) * table.n_items
