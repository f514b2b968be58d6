"""The joint-distribution test of a sampler against the PyMC model that defines its target.

Draw parameters and data from the model, and run the sampler on those data from those parameters.
If it leaves the posterior unchanged, the new parameters and the data are again a draw from the
model, so any statistic of the two has the same mean before and after. The repetitions are
independent, which makes a paired z-test exact.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
from scipy.special import ndtr, ndtri

from bayesfa.core.table import Table
from bayesfa.models import parts
from bayesfa.models.assembly import assemble
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.models.spec import Spec
from bayesfa.numerics.families import Transformation
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.responses import LatentRows
from bayesfa.sampling.state import as_draw, constrain


def unscaled(values, loadings, categories=None, priors=None, **others):
    """A spec that does not look at its data to scale them, as a generative model must not."""
    n, p = values.shape
    table = Table(np.arange(p), values, np.arange(n), np.arange(n), categories or {})
    if others.get("design", parts.Design()).regressors:
        table = replace(table, regressors=np.random.default_rng(0).normal(0.3, 1, (n, 2)))
    if categories:
        others["response"] = parts.Probit()
    spec = with_priors(Spec(table, loadings, scaling=(np.zeros(p), np.ones(p)), **others), priors)
    assert not spec.priors
    return spec


def linked(spec, counts=(), skewed=()):
    """Return the model with these items as counts, which have an offset, and these as skewed."""
    is_count = np.isin(np.arange(spec.table.n_items), counts)
    table = replace(
        spec.table,
        counts={j: (1.5 * (j % 3) - 0.5, 1.3 - 0.3 * (j % 3)) for j in counts},
        skewed={j: (0.5, 2.0, 0.1) for j in skewed},
        offset=np.random.default_rng(0).normal(0, 0.5, spec.table.values.shape) * is_count,
    )
    return replace(spec, table=table, response=parts.Linked(skew_sd=0.7))


def transformation(spec, free):
    """Return that of the skewed items. It takes their values by row, after any axis of draws."""
    skew, tail = (free[name][..., None, :] for name in ("raw_skew", "raw_skew_tail"))
    return Transformation(*spec.table.skew_constants, skew, tail)


def standardised(spec, free, x):
    """Return values on the scale of the parameters. Those of counts are only near it."""
    table, x = spec.table, x.copy()
    at = table.is_count
    x[..., at] = np.log(x[..., at] + 0.5) - table.offset_of_cells[:, at]
    if table.skewed:
        x[..., table.is_skewed] = transformation(spec, free).forward(x[..., table.is_skewed])
    return (x - spec.centre) / spec.scale


def prior_draws(spec, draws, seed):
    """Draw every variable of the PyMC model, with the spec's gaps in the data."""
    model = assemble(spec)
    variables = model.basic_RVs
    values = pm.draw(variables, draws, random_seed=seed, mode="FAST_COMPILE")
    drawn = dict(zip([v.name for v in variables], values, strict=True))
    drawn["x"] = np.where(np.isnan(spec.table.values), np.nan, drawn["x"])
    return drawn


def with_data(spec, values):
    return spec.on(replace(spec.table, values=values), same_scaling=True)


def statistics(spec, free, x):
    """Bounded functions of the parameters, and of the parameters with the data."""
    loadings = spec.structure.matrix("loadings", free)[:, 0]
    if "corr_cholesky" in free:
        loadings = loadings @ free["corr_cholesky"]
    draws, p = loadings.shape[:2]
    noise = free["noise_variance"].reshape(draws, -1) * np.ones(p)
    covariance = loadings @ loadings.mT + noise[:, None] * np.eye(p)
    mean = np.zeros((draws, p))
    mean[:, spec.table.has_mean] = free.get("raw_mean", 0.0)
    effects = spec.table.regressors @ free["raw_effects"] if "raw_effects" in free else 0.0
    residuals = np.nan_to_num(standardised(spec, free, x) - mean[:, None] - effects)
    result = {"log noise": np.log(noise), "log det": np.linalg.slogdet(covariance)[1]}
    for name, value in free.items():
        result[name] = np.arctan(value)
        result[f"|{name}|"] = np.arctan(np.abs(value))
    result["covariance"] = np.arctan(covariance)
    result["covariance by data"] = np.arctan(covariance * (residuals.mT @ residuals) / x.shape[1])
    result["distance"] = np.log1p(np.sum(residuals @ np.linalg.inv(covariance) * residuals, (1, 2)))
    if spec.table.has_links:
        for power in (1, 2, 3):
            result[f"moment {power}"] = np.arctan(np.mean(residuals**power, axis=1) / noise)
    if "mask" in free:
        result["columns"] = free["mask"].any(axis=1).sum(axis=1).astype(float)
    if "raw_thresholds" in free:
        result["threshold by data"] = np.arctan(
            free["raw_thresholds"] * (np.nanmean(x, axis=1)[:, spec.table.threshold_items] - 0.7)
        )
    flat = {name: value.reshape(draws, -1) for name, value in result.items()}
    return flat | {
        f"mean {name}": value.mean(axis=1, keepdims=True) for name, value in flat.items()
    }


def latent_responses(spec, point, scores, rng):
    """Draw the (item, row) values behind the categories and the gaps, given the scores."""
    loadings = spec.structure.matrix("loadings", as_draw(point))[0, 0]
    location = loadings @ point.get("corr_cholesky", np.eye(spec.k)) @ scores.T
    if "raw_effects" in point:
        location += (spec.table.regressors @ point["raw_effects"]).T
    latent, sd = standardised(spec, point, spec.table.values).T, np.sqrt(point["noise_variance"])
    for j in spec.table.categories:
        edges = np.array(
            [-np.inf, *point["raw_thresholds"][spec.table.threshold_items == j], np.inf]
        )
        codes = np.nan_to_num([latent[j], latent[j] + 1], nan=[[0], [-1]]).astype(int)
        latent[j] = location[j] + sd[j] * ndtri(
            rng.uniform(*ndtr((edges[codes] - location[j]) / sd[j]))
        )
    return latent


def largest_z(spec, *, draws, sweeps, seed, distort=None, links_alone=False):
    """Return the largest |z| and its statistic. `distort` changes the data, as a control.

    With `links_alone` there are no sweeps, which could hide a fault of the response's own moves.
    """
    before = prior_draws(spec, draws, seed)
    x, scores = before.pop("x"), before.pop("scores", None)
    log_rates = before.pop("log_rates", None)
    x = x if distort is None else distort(x)
    after = {name: np.empty_like(value) for name, value in before.items()}
    rng = np.random.default_rng(seed)
    # Any directions must do, if they do not depend on the state.
    directions = np.random.default_rng(0).normal(0, 0.2, (3, 2, len(spec.table.skewed)))
    for i in range(draws):
        this, point = with_data(spec, x[i]), {name: value[i] for name, value in before.items()}
        response = None
        if scores is not None:
            latent = latent_responses(this, point, scores[i], rng)
            if log_rates is not None:
                centre, scale = spec.table.count_constants
                latent[spec.table.is_count] = ((log_rates[i] - centre) / scale).T
            response = LatentRows(this, np.ascontiguousarray(latent))
        elif spec.table.skewed:
            response = LatentRows(this, np.ascontiguousarray(standardised(this, point, x[i]).T))
        if spec.table.skewed:
            response.directions = directions
        chain = Chain(this, point, rng, response)
        if links_alone:
            chain.update = chain.update._replace(sweep=lambda *_: None)
        chain.sweeps = sweeps
        chain.costs.stride = 2
        chain.draw(after, slice(i, i + 1))
    constrain(spec, after, rng)

    old, new = statistics(spec, before, x), statistics(spec, after, x)
    assert np.mean(old["log noise"] != new["log noise"]) > 0.9, "the sampler did not move"
    z = {}
    for name in old:
        change = new[name] - old[name]
        change = change[:, change.std(axis=0) > 1e-9]
        z[name] = np.abs(change.mean(axis=0) / change.std(axis=0) * np.sqrt(draws)).max(initial=0)
    worst = max(z, key=z.get)
    return z[worst], worst


def assert_moved(before, after, names):
    for name in names:
        assert np.mean(before[name] != after[name]) > 0.03, f"{name} did not move"


def largest_drift(change):
    """Return the largest z of the mean changes of (draw, statistic)."""
    change = change[:, change.std(axis=0) > 1e-9]
    return np.abs(change.mean(axis=0) / change.std(axis=0)).max() * np.sqrt(len(change))


def blank(n, p, gaps=False):
    values = np.zeros((n, p))
    if gaps:
        values[n // 3 :][np.random.default_rng(0).random((n - n // 3, p)) < 0.4] = np.nan
        values[np.isnan(values).all(axis=1), 0] = 0.0
    return values
