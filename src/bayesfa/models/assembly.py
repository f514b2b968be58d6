"""From a `Spec` to its PyMC model, and back, with whatever the user has changed since."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from bayesfa.models import likelihoods, priors
from bayesfa.models.spec import Spec
from bayesfa.tree import OBSERVED

# The names that `priors=` takes, and the free variable that each stands for.
_PRIOR_NAMES = {
    "raw_loadings": "loadings",
    "free_loadings": "loadings",
    "noise_variance": "noise_variance",
    "raw_mean": "mean",
    "raw_nu": "nu",
    "column_variance": "column_variance",
}


@dataclass(eq=False)
class _Origin:
    """Tags a model's likelihood. Unlike an attribute of the model, a tag survives `pm.do`."""

    spec: Spec
    parts: dict[str, tuple[Any, ...]]


def _parts(model: pm.Model) -> dict[str, tuple[Any, ...]]:
    """Return the objects that define each term of the model's density."""
    return {
        variable.name: (
            variable,
            *variable.owner.inputs,
            model.rvs_to_values.get(variable),
            model.rvs_to_transforms.get(variable),
        )
        for variable in model.basic_RVs + model.potentials
    }


def _origin(model: pm.Model) -> _Origin:
    if isinstance(model, pm.Model):
        for variable in model.named_vars.values():
            if hasattr(variable.tag, "bayesfa"):
                return variable.tag.bayesfa
    raise TypeError(
        "Expected a model from bayesfa.factor_analysis, ppca, ibp or confirmatory, got another "
        f"{type(model).__name__}. Sample a model of your own with pymc.sample."
    )


def spec_of(model: pm.Model) -> Spec:
    """Return the `Spec` that a model was built from."""
    return _origin(model).spec


def changes_of(model: pm.Model) -> list[str]:
    """Say how the model's density differs from that of the default model."""
    origin, now = _origin(model), _parts(model)
    changes = [f"the prior of {name}" for name in origin.spec.priors]
    changes += [f"added {name}" for name in now if name not in origin.parts]
    changes += [
        f"replaced {name}"
        for name, before in origin.parts.items()
        if list(map(id, now.get(name, ()))) != list(map(id, before))
    ]
    return changes


def _variable(spec: Spec, name: str, default: Callable[..., TensorVariable]) -> TensorVariable:
    """Add a free variable with the user's prior if there is one, and otherwise by `default`."""
    dims = spec.dims[name]
    shape = tuple(len(spec.coords[dim]) for dim in dims)
    prior = spec.priors.get(_PRIOR_NAMES[name])
    if prior is None:
        return default(name, shape=shape, dims=dims or None)
    if hasattr(prior, "create_variable"):
        return prior.create_variable(name)
    if not isinstance(prior, TensorVariable) or prior.owner is None or prior.name is not None:
        raise TypeError(
            f"The prior of {_PRIOR_NAMES[name]!r} must be an unnamed distribution, such as "
            f"pm.HalfNormal.dist(1), not {prior!r}."
        )
    if (
        name in ("noise_variance", "column_variance", "raw_nu")
        and np.isfinite(pm.logp(prior, -1e-6).eval(mode="FAST_COMPILE")).any()
    ):
        raise ValueError(f"The prior of {_PRIOR_NAMES[name]!r} must be on positive values only.")
    return pm.modelcontext(None).register_rv(
        change_dist_size(prior, shape), name, dims=dims or None
    )


def _loadings(spec: Spec) -> TensorVariable:
    """Add the loadings, and return them as they would be on uncorrelated factors."""
    options, p, k = spec.options, spec.table.n_items, spec.options.n_factors
    if k == 0:
        return pt.constant(np.zeros((p, 1)))
    if spec.model in ("factor_analysis", "ppca"):
        return _variable(
            spec,
            "raw_loadings",
            lambda name, **_: priors.learned_loadings(name, p, k, options.anchors),
        )

    def column_sd() -> TensorVariable:
        return pt.sqrt(
            _variable(
                spec,
                "column_variance",
                lambda name, **size: pm.InverseGamma(
                    name, priors.COLUMN_SHAPE, priors.COLUMN_SCALE, **size
                ),
            )
        )

    if spec.model == "ibp":
        mask = priors.buffet("mask", pm.Gamma("concentration", *options.concentration), p, k)
        return mask * _variable(
            spec, "raw_loadings", lambda name, **size: pm.Normal(name, 0, column_sd(), **size)
        )

    items, columns = np.nonzero(spec.free)
    free = _variable(
        spec,
        "free_loadings",
        lambda name, **size: pm.Normal(
            name,
            0,
            pt.switch(spec.main[items, columns], column_sd()[columns], options.cross_loadings),
            **size,
        ),
    )
    loadings = pt.zeros((p, k))[items, columns].set(free)
    if "corr_cholesky" not in spec.dims:
        return loadings
    return loadings @ priors.corr_cholesky("corr_cholesky", k)


def assemble(spec: Spec) -> pm.Model:
    """Build the PyMC model."""
    table, p = spec.table, spec.table.n_items
    valid = sorted({_PRIOR_NAMES[name] for name in spec.dims if name in _PRIOR_NAMES})
    if unknown := [name for name in spec.priors if name not in valid]:
        raise ValueError(f"This model has no prior called {unknown[0]!r}. Choose from {valid}.")
    coords = spec.coords if table.values is None else spec.coords | {"obs": table.obs}

    # model=None keeps it out of any model that the caller has open.
    with pm.Model(coords=coords, model=None) as model:
        loadings = pt.specify_shape(_loadings(spec), (p, max(spec.options.n_factors, 1)))
        noise = np.ones(p) * _variable(
            spec,
            "noise_variance",
            lambda name, **size: priors.noise_variance(name, spec.noise_floor, **size),
        )
        mean = pt.zeros(p)
        if "raw_mean" in spec.dims:
            raw_mean = _variable(
                spec, "raw_mean", lambda name, **size: pm.Normal(name, 0, priors.MEAN_SD, **size)
            )
            mean = mean[np.flatnonzero(spec.has_mean)].set(raw_mean)
        nu = None
        if "raw_nu" in spec.dims:
            nu = 2 + _variable(
                spec, "raw_nu", lambda name, **_: pm.Gamma(name, priors.NU_SHAPE, priors.NU_RATE)
            )

        if table.values is None:
            jacobian = spec.rows.n * np.log(spec.scale).sum()
            total = likelihoods.reduced_logp(spec.rows, mean, loadings, noise) - jacobian
            observed = pm.Potential(OBSERVED, total)
        else:
            mean, noise = spec.centre + spec.scale * mean, spec.scale**2 * noise
            loadings = spec.scale[:, None] * loadings
            if table.categories:
                if spec.options.n_factors:
                    shape = (table.n_obs, spec.options.n_factors)
                    mean += pm.Normal("scores", shape=shape, dims=("obs", "column")) @ loadings.T
                location = pt.broadcast_to(mean, table.values.shape)
                cuts = priors.thresholds("raw_thresholds", spec.owners)
                observed = likelihoods.ordinal_rows(
                    table.values, spec.owners, location, noise, cuts
                )
            else:
                observed = likelihoods.continuous_rows(table.values, mean, loadings, noise, nu)
    observed.tag.bayesfa = _Origin(spec, _parts(model))
    return model
