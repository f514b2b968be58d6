"""Whether the data could determine a model, and how many parameters it spends."""

from dataclasses import replace

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.options import whole_number
from bayesfa.core.table import Moments, Table
from bayesfa.data.problems import listing
from bayesfa.models.latent_scales import free_units
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.parts import Buffet, Exploratory, Loadings, Noise, Pattern
from bayesfa.models.priors import SortedNormal
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure
from bayesfa.numerics.pieces import chunks

# What a model may add to its loadings and noise, in the order in which an error blames them.
_ADDITIONS = (
    ("raw_paths", "raw_slopes", "raw_covariances", "raw_higher_loadings", "raw_residual_corr"),
    ("raw_factor_corr",),
    ("free_loadings", "raw_factor_variance"),
    ("raw_factor_mean",),
    ("noise_variance", "raw_mean", "raw_thresholds", "raw_effects"),
)
# The check is cubic in the parameters, and further groups seldom differ in kind.
_GROUPS, _MANY = 6, 1000
_TOWARDS_VALID = {"noise_variance": 2, "raw_factor_variance": 2, "raw_higher_loadings": 0.5}
_TOWARDS_VALID["raw_paths"], _DOUBLINGS = 0.25, 20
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
    """Return the model without what only its priors identify. Without ties, one group will do."""
    table, pattern, noise = (
        spec.table,
        spec.parts.pattern,
        Noise(residual_pairs=spec.noise.residual_pairs),
    )
    if pattern and spec.design.tied:
        design = replace(spec.design, symmetric=False, small_differences={}, from_zero=False)
        return replace(spec, loadings=Pattern(spec.k, pattern.pattern), noise=noise, design=design)
    kept = np.arange(table.n_items)
    loadings: Loadings = Exploratory(spec.k)
    if pattern and spec.noise.residual_pairs:
        loadings = Pattern(spec.k, pattern.pattern)
    elif pattern:
        kept = _enough_items(pattern, table.n_items)
        own = {f: np.flatnonzero(np.isin(kept, at)).tolist() for f, at in pattern.pattern.items()}
        loadings = Pattern(spec.k, own)
    table = Table(table.items[kept], moments=Moments(table.n_obs, np.eye(len(kept))))
    return Spec(table, loadings, noise, replace(spec.factors, cholesky=False))


def _moments(spec: Spec, matrices: Arrays) -> np.ndarray:
    """Return by (draw, moment) all that the rows can tell."""
    structure, table = spec.structure, spec.table
    covariance, effects = structure.item_covariance(matrices), structure.item_effects(matrices)
    # A latent response is known only in its own SDs, and from its thresholds.
    unit = np.where(table.is_ordinal, np.diagonal(covariance, 0, -2, -1) ** -0.5, 1)
    covariance = covariance * unit[..., :, None] * unit[..., None, :]
    cuts = matrices["thresholds"] - effects[:, :, 0, table.threshold_items]
    each = [
        covariance[..., *np.tril_indices(table.n_items)],
        effects[:, :, 0, table.has_mean],
        effects[:, :, 1:] * unit[:, :, None],
        cuts * unit[..., table.threshold_items],
    ]
    return np.hstack([moments.reshape(len(unit), -1) for moments in each])


def _loose_entries(spec: Spec) -> dict[str, np.ndarray]:
    """Return by variable the entries that can change without changing the law of the rows.

    Its derivative at a random point has full rank just if the model is locally identified almost
    everywhere. Only rotations of exploratory axes and units of latent responses are allowed for.
    """
    structure, p = spec.structure, spec.table.n_items
    groups = sorted(range(len(structure.seen)), key=lambda g: g != spec.design.anchor)[:_GROUPS]
    judged = _judged_entries(spec, groups)
    names = np.repeat(list(judged), [len(at) for at in judged.values()])
    if spec.parts.pattern and len(names) > _MANY + len(groups) * p * (
        p + len(spec.design.regressors) + 3
    ):
        # So many parameters outnumber the moments, and it would take long to say which do.
        return judged
    rng, slopes = np.random.default_rng(0), []
    point = {name: rng.uniform(0.3, 0.9, own.size) for name, own in spec.variables.items()}
    for part in chunks(len(names), 4 * p * p * len(groups)):
        steps = 1j * _STEP * (np.arange(len(names))[part, None] == np.arange(len(names)))
        flat = {name: np.tile(0j + values, (len(steps), 1)) for name, values in point.items()}
        for name, at in judged.items():
            flat[name][:, at] += steps[:, names == name]
        matrices = structure.matrices(structure.shaped(flat))
        moments = _moments(spec, {name: matrix[:, groups] for name, matrix in matrices.items()})
        slopes.append(moments.imag / _STEP)
    jacobian = np.concatenate(slopes)
    values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    slack = vectors[:, values < 1e-11 * values[-1]]
    if slack.shape[1] <= (0 if spec.parts.pattern else spec.k * (spec.k - 1) // 2):
        return {}
    is_loose = np.abs(slack).sum(axis=1) > 1e-5
    each = {name: at[is_loose[names == name]] for name, at in judged.items()}
    return {name: at for name, at in each.items() if len(at)}


def _judged_entries(spec: Spec, groups: list[int]) -> dict[str, np.ndarray]:
    """Return the entries that these groups use, but for searched ones and responses' units."""
    structure, judged = spec.structure, {}
    for name, variable in spec.variables.items():
        each = [structure.filled_by(matrix, name)[:2] for matrix in structure.shapes]
        at = np.unique(np.concatenate([entries[np.isin(g, groups)] for entries, g in each]))
        if name == "noise_variance":
            at = np.setdiff1d(at, _noise_of_units(structure))
        if len(at) and variable.gates is None:
            judged[name] = at
    return judged


def _noise_of_units(structure: Structure) -> list[int]:
    """Return for each free unit of latent responses one entry of the noise, which stands for it."""
    powers = free_units(structure).powers.get("noise_variance")
    return [] if powers is None else powers.argmax(axis=0).tolist()


def made_valid(structure: Structure, free: Arrays) -> Arrays:
    """Return a draw with larger variances and smaller paths, as far as fixed values demand.

    Thresholds that their ties put out of order are replaced.
    """
    cuts = structure.prior_of("raw_thresholds", SortedNormal)
    if cuts and cuts.inside is not None:
        is_crossed = structure.category_widths(structure.matrices(free)) <= 0
        free = free | {"raw_thresholds": cuts.inside[None]} if is_crossed.any() else free
    for _ in range(_DOUBLINGS):
        if structure.is_valid(structure.matrices(free)).all():
            return free
        free = {
            name: a * _TOWARDS_VALID[name] if name in _TOWARDS_VALID else a
            for name, a in free.items()
        }
    raise np.linalg.LinAlgError("The fixed values make no valid covariance matrix.")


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
    pattern, added = skeleton.parts.pattern, loose.keys() & _ADDITIONS[0]
    if pattern and not spec.design.tied and not added:
        raise DataError(
            f"The pattern is not identified: {_loose_pattern(skeleton, pattern, loose)}"
        )
    # The loadings and noise follow along, so name what was added to them, if anything was.
    blamed = next((names for names in _ADDITIONS if loose.keys() & names), tuple(loose))
    labels = [
        label
        for name in blamed
        for dim in (skeleton.variables[name].dims[:1] if name in loose else ())
        for label in skeleton.coords[dim][loose[name]].tolist()
    ]
    raise DataError(
        f"The model is not identified: {listing(labels or ['a variance'], 12)} can change without "
        "changing the implied means and covariances. A factor needs 3 items whose residuals do not "
        "correlate, or 2 and a correlated factor; a higher factor needs 3 factors; a factor's mean "
        "needs a fixed or shared intercept. Fix or tie some of these terms, or add items. As in "
        "lavaan's cfa(), residual variances and the factors' covariances are free unless the text "
        "fixes them."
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
    if pattern is None and (levels := spec.levels):
        # Shared loadings turn together.
        widths = np.bincount(levels.factor_level, minlength=2)[: 2 - levels.shares_loadings]
        count -= int(np.sum(widths * (widths - 1) // 2))
    elif pattern is None:
        is_anchored = sizes.get("raw_factor_variance", 0) < n * k
        count -= len(structure.frames) * k * (k - 1) // 2 if is_anchored else k * k
    # A latent response has no variance to fit, and its unit is no parameter.
    count += n * len(table.categories) - free_units(structure).size
    return count - n * (table.has_mean.sum() + len(table.threshold_items)) - (q - 1) * table.n_items
