"""Joining a sampler's draws with their data and settings."""

from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.core.saved import OBSERVED, groups_of, make_tree, settings_of, store_table
from bayesfa.fits.conditional import row_log_likelihood
from bayesfa.models.assembly import changes_of, edits_of, origin_of, origins_of
from bayesfa.models.quantities import DIMS
from bayesfa.models.saved_parts import as_settings
from bayesfa.models.spec import Spec
from bayesfa.numerics.blas import one_blas_thread

# Above this many values (400 MB), the pointwise log-likelihood is left for `loo` to compute.
MAX_LOG_LIKELIHOOD = 50_000_000
# The group that holds a model's terms by row, where ArviZ must not take them for a log-likelihood.
ROW_TERMS = "row_terms"


class ScoreProducts(NamedTuple):
    """A buffet's `sampling.score_products` by (chain, draw), and the rows that each level has."""

    values: np.ndarray
    n_rows: list[int]


@dataclass(frozen=True, eq=False)
class Run:
    """What a sampler returns. `spec` differs from the one asked for if the truncation grew."""

    spec: Spec
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    tune: int
    rival: dict[str, Any] | None = None
    products: ScoreProducts | None = None
    modes: dict[str, Any] | None = None
    # What the fit of a user's larger model holds beside a builder's, or in its place.
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("bayesfa", "pymc", "arviz", "numba", "numpy")}


def as_fit(run: Run, model: pm.Model | None, sampling: dict[str, Any]) -> xr.DataTree:
    """Join a run with its data and settings."""
    (groups, data), sizes = store_table(run.spec.table), run.posterior.sizes
    changes = [] if model is None else changes_of(model)
    sampling |= {"draws": sizes["draw"], "chains": sizes["chain"], "tune": run.tune}
    settings = as_settings(run.spec.parts) | {
        "versions": _versions(),
        "changes": changes,
        "edits": edits_of(model) if changes else {},
        "data": data,
        "sampling": sampling | {"rival": run.rival, "modes": run.modes},
    }
    drawn = {"posterior": run.posterior, "sample_stats": run.sample_stats}
    return make_tree(drawn | groups | run.groups, settings | run.settings)


def stores_log_likelihood(spec: Spec, total_draws: int) -> bool:
    """Whether a fit with so many draws keeps its pointwise log-likelihood.

    One with a scheme keeps none. ArviZ would leave out single rows, and cannot weigh the held-out
    densities otherwise than the likelihood does.
    """
    table = spec.table
    if table.scheme.arrays():
        return False
    continuous_rows = table.values is not None and not (table.categories or table.has_links)
    return continuous_rows and total_draws * table.n_obs <= MAX_LOG_LIKELIHOOD


def with_log_likelihood(fit: xr.DataTree, spec: Spec) -> xr.DataTree:
    """Return the fit with its pointwise log-likelihood, if it is of a kind and size to keep one."""
    coords = {dim: fit["posterior"][dim].to_numpy() for dim in ("chain", "draw")}
    total = len(coords["chain"]) * len(coords["draw"])
    if spec.table.scheme.arrays() and "log_likelihood" in fit.children:
        groups = groups_of(fit)
        groups[ROW_TERMS] = groups.pop("log_likelihood")
        return make_tree(groups, settings_of(fit))
    if "rows" in settings_of(fit) or not stores_log_likelihood(spec, total):
        return fit
    with one_blas_thread():
        values = row_log_likelihood(fit, spec.table)
    values = values.reshape(*map(len, coords.values()), -1)
    group = xr.Dataset({OBSERVED: ((*coords, "obs"), values)}, coords | {"obs": spec.table.obs})
    return make_tree(groups_of(fit) | {"log_likelihood": group}, settings_of(fit))


def check_model(model: pm.Model) -> None:
    """Refuse a model that a fit could not describe."""
    origin_of(model)
    if taken := set(DIMS) & set(model.named_vars) | {"factor", "factor_"} & {*model.coords}:
        raise ValueError(f"A fit uses the names {sorted(taken)} itself. Rename yours.")
    for origin in origins_of(model):
        table, name = origin.spec.table, origin.name(OBSERVED)
        if name in model.named_vars and table.values is not None and changes_of(model):
            observed: Any = getattr(model.rvs_to_values.get(model[name]), "data", None)
            built = table.with_empty_rows().values if origin.block else origin.spec.observed
            if not np.array_equal(observed, np.asarray(built), equal_nan=True):
                raise ValueError(
                    "The model's data were replaced. Build a new model from the new data."
                )
