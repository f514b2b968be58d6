"""Another mode that the pilots found, and whether the rows really prefer the sampled one."""

from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.scheme import Units
from bayesfa.models.spec import Spec
from bayesfa.numerics.low_rank import Gaps, log_density, row_distances
from bayesfa.sampling.convergence import MIN_ESS
from bayesfa.sampling.responses import standardised_rows
from bayesfa.sampling.starts import Pilot
from bayesfa.sampling.state import Point

# A mode whose mean log-likelihood is further below the best is not worth a word, unless that gap
# is within so many of its standard errors.
_NOTED_GAP, _NOTED_ERRORS = 10.0, 2.0


def _row_heights(spec: Spec, point: Point) -> np.ndarray:
    """Return each row's log-likelihood at the end of a pilot."""
    structure, rows = spec.structure, standardised_rows(spec)
    matrices = structure.matrices({name: np.asarray(a)[None] for name, a in point.items()})
    matrices = {name: matrix[0, 0] for name, matrix in matrices.items()}
    columns = matrices["loadings"] @ np.linalg.cholesky(structure.factor_covariance(matrices))
    residuals = rows.columns - structure.item_effects(matrices).T @ rows.design
    distance, log_det = row_distances(
        residuals, Gaps.of(rows.columns), columns, matrices["noise"].copy()
    )
    nu = 2 + float(point["raw_nu"]) if "raw_nu" in spec.variables else None
    return log_density(distance, log_det, np.sum(~np.isnan(rows.columns), axis=0), nu)


def _gap_error(spec: Spec, best: Pilot, rival: Pilot) -> float:
    """Return how much the gap between two modes varies between samples, as Vuong (1989) does."""
    table = spec.table
    if table.values is None:
        return 0.0
    gaps = (_row_heights(spec, best.point) - _row_heights(spec, rival.point)) * table.weight
    units = Units(table.scheme, table.group_of_rows, table.weight)
    variance = np.sum(units.contrasts(units.totals(gaps[:, None])) ** 2)
    variance *= (table.n_counted / table.n_obs) ** 2
    # Two draws from one mode already differ by this much.
    within = 2 * sum(spec.variables[name].size for name in spec.structure.used)
    return float(np.sqrt(max(variance - within, 0)))


def rival_mode(spec: Spec, pilots: list[Pilot], posterior: xr.Dataset) -> dict[str, Any] | None:
    """Describe the highest pilot in a place that no chain visited, if it came close to the best."""
    draws = posterior["uniqueness"].to_numpy()
    # The pilots of latent responses ran on guesses at them, and so stand a little apart.
    is_guessed = spec.table.categories or spec.table.has_links
    if not pilots or is_guessed or draws[..., 0].size < MIN_ESS:
        return None
    low, high = draws.min(axis=(0, 1)), draws.max(axis=(0, 1))
    for pilot in pilots:
        away = np.maximum(low - pilot.uniqueness, pilot.uniqueness - high) > 0.1 * (high - low)
        if away.any():
            gap, error = pilots[0].height - pilot.height, _gap_error(spec, pilots[0], pilot)
            items = posterior["item"].to_numpy()[away].astype(str).tolist()
            is_near = gap < max(_NOTED_GAP, _NOTED_ERRORS * error)
            return {"gap": float(gap), "error": error, "items": items} if is_near else None
    return None
