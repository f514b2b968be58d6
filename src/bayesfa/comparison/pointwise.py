"""A cross-validation estimate row by row, and its form as one of ArviZ's results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from bayesfa.comparison.folds import Split
from bayesfa.core.saved import groups_of, settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.models.spec import Spec
from bayesfa.models.traits import Traits, traits_of


@dataclass(frozen=True, eq=False)
class Estimate:
    """Each row's held-out and within-sample log density, with the errors of their sum.

    `elpd` is NaN for a row that no fold holds out. `pareto_k` is None for K-fold, and 0 for a
    row that was refitted. `shortfall` is roughly how far too few draws leave the sum too low.
    """

    elpd: np.ndarray
    lppd: np.ndarray
    n_draws: int
    method: str
    mcse: float
    integration_error: float = 0.0
    shortfall: float = 0.0
    pareto_k: np.ndarray | None = None
    splits: tuple[Split, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def high(self) -> np.ndarray:
        """The rows whose importance sampling cannot be trusted."""
        if self.pareto_k is None:
            return np.arange(0)
        return np.flatnonzero(self.pareto_k > good_k(self.n_draws))


def good_k(n_draws: int) -> float:
    """Return ArviZ's limit on the Pareto k for so many draws."""
    return float(min(1 - 1 / np.log10(n_draws), 0.7))


@dataclass(kw_only=True, repr=False)
class Provenance:
    """What a result holds beside ArviZ's fields: how it was made, of what, and its errors."""

    method: str
    mcse: float
    integration_error: float
    shortfall: float
    problems: tuple[str, ...]
    splits: tuple[Split, ...]
    table: Table
    settings: dict[str, Any]
    traits: Traits
    # None for a model that its parts do not describe: a changed one, or one that infers its size.
    spec: Spec | None
    # NaN where the model infers it.
    n_factors: float
    # What was predicted: the table's items, and other variables with their checksums.
    scored: dict[str, Any]

    def __str__(self) -> str:
        lines = [f"Method: {self.method}. Monte Carlo error of elpd: {self.mcse:.2g}."]
        if self.table.categories:
            lines.append(f"Error from integrating out the scores: {self.integration_error:.2g}.")
        if self.shortfall > self.mcse:
            lines.append(f"Averaging over few draws leaves elpd about {self.shortfall:.2g} low.")
        return "\n".join([super().__str__().rstrip(), "", *lines, *self.problems])


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(Provenance, ELPDDataLOO):
    """ArviZ's LOO result, with its provenance."""


@dataclass(kw_only=True, repr=False)
class KFold(Provenance, ELPDDataLOOKFold):
    """ArviZ's K-fold result, with its provenance."""


Result = LeaveOneOut | KFold


def as_result(
    estimate: Estimate, fit: xr.DataTree, rows: np.ndarray, data: dict[str, Any]
) -> Result:
    """Sum an estimate of these `data`, and label its `rows`."""
    scored, table, settings = ~np.isnan(estimate.elpd), table_of(fit), settings_of(fit)
    fixed = "n_factors" not in groups_of(fit)["posterior"]

    def by_row(name: str, values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values[scored], {"obs": rows[scored]}, "obs", name)

    elpd, penalty = estimate.elpd[scored], estimate.lppd - estimate.elpd
    shared: dict[str, Any] = {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(len(elpd) * elpd.var(ddof=min(1, len(elpd) - 1)))),
        "p": float(penalty[scored].sum()),
        "n_samples": estimate.n_draws,
        "n_data_points": len(elpd),
        "scale": "log",
        "warning": bool(estimate.problems),
        "elpd_i": by_row("elpd_i", estimate.elpd),
        "table": table,
        "scored": data,
        "settings": settings,
        "traits": traits_of(fit),
        "spec": Spec.from_fit(fit) if fixed and not settings["changes"] else None,
        "n_factors": Spec.from_fit(fit).k if fixed else np.nan,
    }
    for name in ("method", "mcse", "integration_error", "shortfall", "problems", "splits"):
        shared[name] = getattr(estimate, name)
    if estimate.pareto_k is None:
        pointwise = by_row("p_kfold_i", penalty)
        shared["good_k"] = None
        return KFold(n_folds=len(estimate.splits), p_kfold_i=pointwise, **shared)
    return LeaveOneOut(
        good_k=good_k(estimate.n_draws),
        pareto_k=by_row("pareto_k", estimate.pareto_k),
        p_loo_i=by_row("p_loo_i", penalty),
        **shared,
    )
