"""`sample_prior`: a fit whose draws ignore the data."""

from itertools import islice

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.core.options import as_seed, whole_number
from bayesfa.core.saved import OBSERVED
from bayesfa.models.assembly import origins_of, spec_of
from bayesfa.models.coords import coords_of
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.nuts import as_run
from bayesfa.sampling.run import as_fit, check_model

# Tries for each draw, where correlations must come out positive definite.
_TRIES = 200


def _draw(model: pm.Model, draws: int, seed: int) -> xr.Dataset:
    """Draw every variable but the observed ones."""
    import arviz as az  # Slow to import, and not needed to sample.

    origins = origins_of(model)
    own = {name for origin in origins for name in origin.terms}
    if foreign := [v.name for v in model.potentials if v.name not in own]:
        raise ValueError(
            f"Direct draws from the prior would ignore the potentials {foreign}. Write them as "
            "distributions, or draw from the model before you add them."
        )
    # The builders' potentials are a likelihood, or else only cut the prior's support.
    cuts = [v for v in model.potentials if v.name not in {o.name(OBSERVED) for o in origins}]
    variables = model.free_RVs + model.deterministics
    draw = pm.compile([], [*variables, *cuts], random_seed=seed, mode="FAST_COMPILE")
    tries = (draw() for _ in range(draws * _TRIES))
    kept = list(islice((t for t in tries if np.isfinite(t[len(variables) :]).all()), draws))
    if len(kept) < draws:
        raise ValueError(
            f"Under 1 in {_TRIES} draws from this prior has valid correlations, so it cannot be "
            "drawn from directly. Look at the prior of a model with fewer linked pairs."
        )
    arrays = {v.name: np.array([[one[i] for one in kept]]) for i, v in enumerate(variables)}
    coords = coords_of(model)
    dims = {name: list(each) for name, each in model.named_vars_to_dims.items() if all(each)}
    return az.dict_to_dataset(arrays, coords=coords, dims=dims, sample_dims=["chain", "draw"])


def sample_prior(
    model: pm.Model, *, draws: int = 1000, random_seed: int | np.random.Generator | None = None
) -> xr.DataTree:
    """Draw from the prior of a model, to see what it says before the data do.

    Parameters
    ----------
    model : pymc.Model
        Any model that `sample` takes. The data give only the items' labels and units, except
        that the scores of a `factor_block` are drawn given its rows.
    draws : int
        Number of independent draws.
    random_seed : int or Generator, optional
        One seed gives one result.

    Returns
    -------
    DataTree
        A fit whose ``posterior`` group holds the prior draws, so that `align`, `summary` and the
        plots take it. Functions that judge or predict rows refuse it.

    Raises
    ------
    ValueError
        If you added a potential, since direct draws would ignore it.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> prior = bfa.sample_prior(model, draws=200, random_seed=1)
    >>> bfa.summary(prior).communality.shape
    (9, 4)
    """
    check_model(model)
    check_memory(spec_of(model), 1, whole_number(draws, "draws", 4))
    seed = as_seed(random_seed)
    run = as_run(model, _draw(model, draws, seed), xr.Dataset(), 0)
    # ArviZ would take a log-likelihood for that of a posterior.
    for group in ("log_likelihood", "row_likelihood"):
        run.groups.pop(group, None)
    return as_fit(run, model, {"sampler": "prior", "seed": seed, "seconds": 0.0})
