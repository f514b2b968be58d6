"""`sample_prior`: a fit whose draws ignore the data."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import clone_replace

from bayesfa.core.formats import listed
from bayesfa.core.options import as_seed, whole_number
from bayesfa.core.saved import OBSERVED
from bayesfa.fits.joining import as_fit, check_model
from bayesfa.fits.model_draws import as_run
from bayesfa.models.assembly import edits_of, origins_of, spec_of
from bayesfa.models.coords import coords_of
from bayesfa.models.latent_scales import sharing_thresholds
from bayesfa.models.priors import SortedNormal
from bayesfa.models.quantities import DIMS
from bayesfa.models.structure import FIXED, Structure
from bayesfa.models.vague import draw_variances
from bayesfa.sampling.memory import check_memory
from bayesfa.workflow.correlations import draw_correlations

# Tries for each draw, where a search's correlations must come out positive definite.
_TRIES = 200
# Tries for one set of tied thresholds, which are cheap.
_THRESHOLD_TRIES = 2000


def _draw_thresholds(structure: Structure, n: int, rng: Generator) -> dict[str, np.ndarray]:
    """Return tied thresholds, of which each set is drawn again until it is in order.

    All sets at once would seldom be. What stays out of order is left to the model's potential.
    """
    prior = structure.prior_of("raw_thresholds", SortedNormal)
    if prior is None or prior.inside is None:
        return {}
    values, fixed = np.empty((n, len(prior.owners))), np.zeros(structure.shapes["thresholds"])
    for fill in (fill for fill in structure.fills["thresholds"] if not fill.factors):
        fixed.flat[fill.cells] = fill.weights
    for own in sharing_thresholds(structure):
        members, left = np.setdiff1d(np.hstack([cuts.members for cuts in own]), FIXED), np.arange(n)
        for _ in range(_THRESHOLD_TRIES):
            for run in np.unique(prior.owners[members]):
                at = np.flatnonzero(prior.owners == run)
                values[np.ix_(left, at)] = np.sort(rng.normal(0, prior.sd, (len(left), len(at))))
            is_crossed = np.zeros(len(left), bool)
            for item, groups, entries in own:
                given = fixed[groups][:, structure.threshold_items == item]
                cells = np.where(np.equal(entries, FIXED), given, values[left][:, None, entries])
                is_crossed |= (np.diff(cells) <= 0).any(axis=(1, 2))
            if not len(left := left[is_crossed]):
                break
    return {"raw_thresholds": values}


def _drawn_apart(model: pm.Model, n: int, rng: Generator) -> dict[str, np.ndarray]:
    """Return draws of the factor models' variables that PyMC would draw badly, by their names."""
    roots = {rv.name: rv for rv in model.free_RVs if not rvs_in_graph(rv.owner.inputs)}
    drawn: dict[str, np.ndarray] = {}
    for origin in origins_of(model):
        spec, edits = origin.spec, edits_of(model, origin)
        free = {role: v for role, v in spec.variables.items() if origin.name(role) in roots}
        positive = {role: roots[origin.name(role)] for role, v in free.items() if v.positive}
        own = draw_variances(positive, n, rng)
        as_built = [role for role in free if role not in edits["replaced"]]
        own |= draw_correlations(spec.structure, as_built, n, rng)
        own |= _draw_thresholds(spec.structure, n, rng) if "raw_thresholds" in as_built else {}
        drawn |= {origin.name(role): values for role, values in own.items()}
    return drawn


def _tries(model: pm.Model, outputs: list[Any], n: int, rng: Generator) -> Iterator[list[Any]]:
    """Yield draws of the outputs without end, and without regard to the potentials."""
    given = _drawn_apart(model, n, rng)
    inputs = {model[name]: model[name].type(name) for name in given}
    outputs = clone_replace(outputs, inputs)
    draw = pm.compile([*inputs.values()], outputs, random_seed=as_seed(rng), mode="FAST_COMPILE")
    while True:
        for i in range(n):
            yield draw(*(np.asarray(given[v.name][i], v.dtype) for v in inputs))
        given = _drawn_apart(model, n, rng)


def _draw(model: pm.Model, draws: int, rng: Generator) -> xr.Dataset:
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
    tries = islice(_tries(model, [*variables, *cuts], draws, rng), draws * _TRIES)
    kept = list(islice((t for t in tries if np.isfinite(t[len(variables) :]).all()), draws))
    if len(kept) < draws:
        raise ValueError(
            f"Under 1 in {_TRIES} draws from this prior has valid correlations and cuts, so it "
            "cannot be drawn from directly. Look at the prior of a model with fewer linked pairs "
            "or groups."
        )
    arrays = {v.name: np.array([[one[i] for one in kept]]) for i, v in enumerate(variables)}
    dims = {name: list(each) for name, each in model.named_vars_to_dims.items() if all(each)}
    return az.dict_to_dataset(
        arrays, coords=coords_of(model), dims=dims, sample_dims=["chain", "draw"]
    )


def _has_overflowed(draws: xr.DataArray) -> bool:
    # An item that a level lacks has NaN there.
    is_absent = draws.isnull().all(["chain", "draw"]) & ("level" in draws.dims)
    return not (np.isfinite(draws) | is_absent).all()


def _require_finite(model: pm.Model, posterior: xr.Dataset) -> None:
    """Refuse draws in which a factor model's variables have overflowed."""
    own = {*DIMS, *(name for origin in origins_of(model) for name in origin.names.values())}
    if broken := [n for n in sorted(own) if n in posterior and _has_overflowed(posterior[n])]:
        raise ValueError(
            f"This prior is so vague that its draws of {listed(broken)} are beyond the "
            "floating-point numbers. Choose a narrower one: the items are standardised, so no "
            "variance is much above 1."
        )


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
    with np.errstate(all="ignore"):
        drawn = _draw(model, draws, np.random.default_rng(seed))
        run = as_run(model, drawn, xr.Dataset(), 0, is_prior=True)
    _require_finite(model, run.posterior)
    return as_fit(run, model, {"sampler": "prior", "seed": seed, "seconds": 0.0})
