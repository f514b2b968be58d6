"""Refitting a changed model by NUTS, with the held-out rows at weight zero.

The user's changes are written in the units of the whole table, so every refit keeps those.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors

from bayesfa.core.saved import OBSERVED
from bayesfa.fits.joining import as_fit
from bayesfa.models.assembly import edits_of, origin_of
from bayesfa.models.float64 import double_precision
from bayesfa.models.graph import COPIED, POWERS
from bayesfa.models.spec import Spec
from bayesfa.numerics.blas import one_blas_thread
from bayesfa.sampling.gibbs import Plan
from bayesfa.sampling.nuts import compile_nuts, editable_copy, run_compiled
from bayesfa.sampling.verdict import sampling_problems

_WEIGHTS = "bayesfa_weights_of_"


def require_refittable(model: pm.Model) -> None:
    """Refuse a model in which a row is more than its term in the items' likelihood."""
    origin, edits = origin_of(model), edits_of(model)
    others = [v for v in model.basic_RVs + model.potentials if v.name in edits["added"]]
    if origin.block or edits["outcomes"] or any(v.name == "scores" for v in ancestors(others)):
        raise ValueError(
            "A model with outcomes, a factor_block or other terms of the rows' scores cannot be "
            "refitted without some rows. Use loo on its fit, without model=."
        )
    if OBSERVED in edits["replaced"]:
        raise ValueError("This model's likelihood was replaced. Use arviz.loo with your own.")
    if origin.spec.noise.equal_noise and origin.spec.noise.standardize:
        raise ValueError(
            "A changed, standardised PPCA cannot be refitted: the held-out rows would still set "
            "its noise. Use loo on its fit, without model=."
        )
    origin.spec.table.require_rows("Cross-validation")


def _row_weights(spec: Spec, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return for each observed variable the powers of its rows, in a fit to these rows alone."""
    is_in = np.isin(np.arange(spec.table.n_obs), rows).astype(float)
    if spec.power is None:
        return {OBSERVED: is_in}
    if not spec.table.has_latent or spec.power.max() <= 1:
        return {OBSERVED: is_in * spec.power}
    # A latent row that counts several times has copies, each with scores of its own.
    copies = np.repeat(is_in, np.maximum(spec.power - 1, 0).astype(int))
    return {OBSERVED: is_in * np.minimum(spec.power, 1), COPIED + OBSERVED: copies}


@double_precision()
def with_row_weights(model: pm.Model) -> pm.Model:
    """Return the model with each row's log-likelihood times a weight that can be swapped."""
    spec = origin_of(model).spec
    with editable_copy(model) as model:
        if POWERS in model.named_vars:
            model.potentials.remove(model[POWERS])
        for name, power in _row_weights(spec, np.arange(spec.table.n_obs)).items():
            observed, weights = model[name], pm.Data(_WEIGHTS + name, power)
            terms = pm.logp(observed, model.rvs_to_values[observed])
            model.observed_RVs.remove(observed)
            pm.Potential(f"weighted_likelihood_of_{name}", (weights * terms).sum())
    return model


@dataclass(frozen=True, eq=False)
class Reweighted:
    """A changed model, compiled for all its refits when the first one is needed."""

    model: pm.Model
    seed: int

    def __post_init__(self) -> None:
        require_refittable(self.model)

    @cached_property
    def compiled(self) -> Any:
        """The model for nutpie, with weights that `sample` sets."""
        return compile_nuts(self.model, np.random.default_rng(self.seed), with_row_weights)

    def sample(self, rows: np.ndarray, plan: Plan, seed: int) -> tuple[xr.DataTree, list[str]]:
        """Return the fit to these rows, and its convergence problems."""
        weights = _row_weights(origin_of(self.model).spec, rows)
        compiled = self.compiled.with_data(**{_WEIGHTS + name: w for name, w in weights.items()})
        with one_blas_thread():
            run, mixing = run_compiled(
                self.model, compiled, plan, None, np.random.default_rng(seed)
            )
        fit = as_fit(run, self.model, {"sampler": "nuts", "seed": seed, "seconds": 0.0})
        return fit, sampling_problems(fit, mixing)
