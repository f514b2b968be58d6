"""A cross-validation estimate row by row, and its form as one of ArviZ's results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from bayesfa.comparison.folds import Split
from bayesfa.comparison.left_out import LeftOut, levelled
from bayesfa.core.saved import groups_of, settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.core.views import has_levels
from bayesfa.models.spec import Spec
from bayesfa.models.traits import Traits, traits_of


@dataclass(frozen=True, eq=False)
class Estimate:
    """Each row's held-out and within-sample log density, with the errors of their sum.

    `elpd` is NaN for a row that no fold holds out. `pareto_k` is that of the row's unit: None for
    K-fold, and 0 after a refit. `shortfall` is roughly how far too few draws leave the sum too low.
    The errors hold the rows' weights, and the densities do not.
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

    def high(self, units: LeftOut) -> np.ndarray:
        """Return the units whose importance sampling cannot be trusted."""
        if self.pareto_k is None:
            return np.arange(0)
        return np.unique(units.of_row[self.pareto_k > good_k(self.n_draws)])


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
    # None where no nesting is known: for a changed model, two levels, or an inferred size.
    spec: Spec | None
    # NaN where the model infers it.
    n_factors: float
    # What was predicted: the table's items, and other variables with their checksums.
    scored: dict[str, Any]
    units: LeftOut
    # Each row's own held-out log density, without its weight, or NaN if it was not scored.
    row_elpd: np.ndarray
    # Whether the rows of a cluster have one density together, which its first row then holds.
    is_joint: bool
    # The weight of each unit in `elpd_i`, unless they are single rows that count alike.
    sizes: np.ndarray | None

    def __str__(self) -> str:
        lines = [f"Method: {self.method}. Monte Carlo error of elpd: {self.mcse:.2g}."]
        if "refit" in self.method:
            lines.append(f"Refitted {self.units.noun} have a Pareto k of 0, and count as good.")
        if (scored := np.count_nonzero(~np.isnan(self.row_elpd))) < len(self.row_elpd):
            lines.append(f"Only {scored} of the {len(self.row_elpd)} rows were scored.")
        if not self.units.are_rows:
            lines.append(f"The points, and the standard error, are by {self.units.noun}.")
        if self.table.scheme.weight is not None:
            lines.append("The rows count by their sampling weights.")
        if self.table.has_latent:
            lines.append(f"Error from integrating out the scores: {self.integration_error:.2g}.")
        if self.shortfall > self.mcse:
            rounded = float(f"{self.shortfall:.2g}")
            lines.append(f"Averaging over few draws leaves elpd about {rounded:g} low.")
        return "\n".join([super().__str__().rstrip(), "", *lines, *self.problems])


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(Provenance, ELPDDataLOO):
    """ArviZ's LOO result, with its provenance."""


@dataclass(kw_only=True, repr=False)
class KFold(Provenance, ELPDDataLOOKFold):
    """ArviZ's K-fold result, with its provenance."""


Result = LeaveOneOut | KFold


def shares(result: Result) -> np.ndarray:
    """Return the terms of the elpd from whose variance, or their differences', errors follow."""
    totals = result.elpd_i.to_numpy()
    return totals if result.sizes is None else levelled(totals, result.sizes)


def as_result(estimate: Estimate, fit: xr.DataTree, units: LeftOut, data: dict[str, Any]) -> Result:
    """Sum an estimate of these `data` by unit, and over all."""
    scored, table, settings = ~np.isnan(estimate.elpd), table_of(fit), settings_of(fit)
    fixed, is_joint = "n_factors" not in groups_of(fit)["posterior"], has_levels(fit)
    sizes = units.totals(scored)
    if not (counts := sizes > 0).any():
        raise ValueError("The rows that were held out all have a weight of 0. Test other rows.")

    def by_unit(name: str, values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values[counts], {units.dim: units.labels[counts]}, units.dim, name)

    totals = units.totals(np.where(scored, estimate.elpd, 0))
    penalty = units.totals(np.where(scored, estimate.lppd - estimate.elpd, 0))
    elpd, are_alike = totals[counts], units.are_rows and table.scheme.weight is None
    if are_alike:
        variance = elpd.var(ddof=min(1, len(elpd) - 1))
    else:
        variance = levelled(elpd, sizes[counts]).var()
    shared: dict[str, Any] = {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(len(elpd) * variance)),
        "p": float(penalty.sum()),
        "n_samples": estimate.n_draws,
        "n_data_points": len(elpd),
        "scale": "log",
        "warning": bool(estimate.problems),
        "elpd_i": by_unit("elpd_i", totals),
        "units": units,
        "row_elpd": estimate.elpd,
        "sizes": None if are_alike else sizes[counts],
        "table": table,
        "scored": data,
        "settings": settings,
        "traits": traits_of(fit),
        "spec": Spec.from_fit(fit) if fixed and not (settings["changes"] or is_joint) else None,
        "is_joint": is_joint,
        "n_factors": Spec.from_fit(fit).k if fixed else np.nan,
    }
    for name in ("method", "mcse", "integration_error", "shortfall", "problems", "splits"):
        shared[name] = getattr(estimate, name)
    if estimate.pareto_k is None:
        pointwise = by_unit("p_kfold_i", penalty)
        shared["good_k"] = None
        return KFold(n_folds=len(estimate.splits), p_kfold_i=pointwise, **shared)
    pareto_k = np.full(len(sizes), np.nan)
    pareto_k[units.of_row[scored]] = estimate.pareto_k[scored]
    return LeaveOneOut(
        good_k=good_k(estimate.n_draws),
        pareto_k=by_unit("pareto_k", pareto_k),
        p_loo_i=by_unit("p_loo_i", penalty),
        **shared,
    )
