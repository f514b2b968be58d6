"""Each row's log-likelihood in a model that observes more than one table of items.

Given a row's own scores, its outcome is too well predicted for importance sampling to leave it
out. So the standard normal noise z behind the scores is averaged over a lattice that passes
through the drawn z. Under its prior, z is equally likely to be any point of that lattice. The
reciprocal of the average is therefore an exact importance weight, however coarse the lattice is.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.basic import conditional_logp
from pytensor.compile.mode import get_mode
from pytensor.graph import ancestors, clone_replace, vectorize_graph
from scipy.special import ndtr, ndtri

from bayesfa.core.migrations import Settings
from bayesfa.core.saved import OBSERVED
from bayesfa.models.assembly import origins_of
from bayesfa.models.builders.block import SCORE_NOISE, SCORES
from bayesfa.models.coords import coords_of
from bayesfa.models.own_priors import evaluate
from bayesfa.numerics.pieces import spread_evenly

# A prime. More points steady the weights, and cost one evaluation of the outcomes each.
POINTS = 31
# Draws times rows that are computed, and the fewest draws of a chain that a large table gets.
_MAX_VALUES, _MIN_DRAWS = 320_000, 100
# NumPy does the work of so many points at once, so compiling would cost more than it saves.
_MODE = get_mode("FAST_COMPILE").including("stabilize")
# The normal quantile function is finite this far from 0 and 1.
_EDGE = 1e-16
Groups = dict[str, xr.Dataset]


class _Density(NamedTuple):
    """Names of the density's terms that matter to a row, and a function that gives them all."""

    items: list[str]
    outcomes: list[str]
    # Parameters that depend on the scores, such as imputed outcomes.
    latent: list[str]
    compute: Callable[[dict[str, np.ndarray], np.ndarray], dict[str, np.ndarray]]


def lattice(k: int) -> np.ndarray:
    """Return the Korobov lattice in [0, 1)^k whose points lie farthest apart. The first is 0."""
    generators = [[pow(a, j, POINTS) for j in range(k)] for a in range(1, POINTS)]
    points = np.arange(POINTS)[:, None] * np.array(generators, dtype=int)[:, None] % POINTS / POINTS
    gaps = (np.minimum(points, 1 - points)[:, 1:] ** 2).sum(axis=2).min(axis=1)
    return points[gaps.argmax()]


def _compile(model: pm.Model, noise: list[pt.TensorVariable], widths: list[int]) -> _Density:
    """Compile the terms as a function of one draw, and of many values of the rows' noise."""
    inputs = {rv: rv.type(rv.name) for rv in model.free_RVs}
    values = inputs | {rv: model.rvs_to_values[rv].copy() for rv in model.observed_RVs}
    by_value = conditional_logp(values)
    logs = {rv.name: by_value[value] for rv, value in values.items() if rv not in noise}
    potentials = clone_replace(list(model.potentials), values)
    logs |= {term.name: log for term, log in zip(model.potentials, potentials, strict=True)}
    moving = {n for n, log in logs.items() if {inputs[z] for z in noise} & {*ancestors([log])}}

    items = [origin.name(OBSERVED) for origin in origins_of(model)]
    own = {name for origin in origins_of(model) for name in origin.terms}
    outcomes = [rv.name for rv in model.observed_RVs if rv.name not in own]
    outcomes += [term.name for term in model.potentials if term.name in moving]
    latent = [rv.name for rv in model.free_RVs if rv.name in moving]
    names, points = items + outcomes + latent, pt.dtensor3("points")
    edges = np.cumsum([0, *widths])
    # PyTensor broadcasts an axis of length 1, as of one factor, only if its type says so.
    batched = {
        inputs[z]: pt.specify_shape(points[:, :, edges[i] : edges[i + 1]], (None, *z.type.shape))
        for i, z in enumerate(noise)
    }
    outputs = vectorize_graph([logs[name] for name in names], batched)
    outputs = [out if n in moving else out[None] for n, out in zip(names, outputs, strict=True)]
    others = [value for rv, value in inputs.items() if rv not in noise]
    function = pm.compile([points, *others], outputs, on_unused_input="ignore", mode=_MODE)

    def compute(draw: dict[str, np.ndarray], points: np.ndarray) -> dict[str, np.ndarray]:
        logs = function(points, *(np.asarray(draw[v.name], v.dtype) for v in others))
        return dict(zip(names, logs, strict=True))

    return _Density(items, outcomes, latent, compute)


def _rows_of_terms(
    model: pm.Model, terms: _Density, draw: dict[str, np.ndarray], noise: np.ndarray, dim: str
) -> dict[str, np.ndarray | None]:
    """Return for each element of each term its row, or None if some element has no one row.

    An element belongs to the row whose scores move it, which finds repeated measures and subsets.
    Moving the rows that have each binary digit, and then the others, spells out that row's number.
    """
    n = len(noise)
    digits = np.arange(n) >> np.arange(max(n - 1, 1).bit_length())[:, None] & 1
    moves = np.concatenate([np.zeros((1, n)), digits, 1 - digits])[:, :, None]
    steps = np.random.default_rng(0).uniform(0.5, 1.5, noise.shape)
    rows: dict[str, np.ndarray | None] = {}
    for name, logs in terms.compute(draw, noise + moves * steps).items():
        flat = np.broadcast_to(logs, (len(moves), *logs.shape[1:])).reshape(len(moves), -1)
        has, lacks = np.split(~np.isclose(flat[1:], flat[0], rtol=1e-12, atol=0), 2)
        found = np.where((has != lacks).all(axis=0), 2 ** np.arange(len(has)) @ has, -1)
        # What the scores do not move has its row from its dimensions, or else from its length.
        dims = model.named_vars_to_dims.get(name) or [dim] * (logs.shape[1:2] == (n,))
        if dim in dims[: logs.ndim - 1]:
            stated = np.indices(logs.shape[1:])[dims.index(dim)].ravel()
            found = np.where((has | lacks).any(axis=0), found, stated)
        rows[name] = None if (found < 0).any() else found
    return rows


def row_likelihoods(model: pm.Model, sampled: xr.Dataset) -> tuple[Groups, Settings]:
    """Return the groups that `loo` reads, and the settings that describe them.

    ``log_likelihood`` has each table of items, and each outcome given the row's items.
    ``row_likelihood`` has all the ``items`` together, and all the ``outcomes`` given those.
    """
    origins = origins_of(model)
    dim, *other_dims = {origin.dims.get("obs", "obs") for origin in origins}
    if other_dims or dim not in model.coords:
        return {}, {"refusal": "its items are not all rows of one set of people"}
    if any(origin.spec.table.counts for origin in origins):
        return {}, {"refusal": "the counts' log rates cannot be integrated out beside an outcome"}
    free, n = {rv.name: rv for rv in model.free_RVs}, len(model.coords[dim])
    # A builder's model has scores only if its items are ordinal, and then they are the noise.
    names = [o.names.get(SCORE_NOISE, SCORES if o.spec.table.categories else "") for o in origins]
    names = [name for name in names if name in free]
    each = max(_MIN_DRAWS, _MAX_VALUES // (n * sampled.sizes["chain"]))
    sampled = sampled.isel(draw=spread_evenly(sampled.sizes["draw"], each))
    shape = (sampled.sizes["chain"], sampled.sizes["draw"])
    arrays = {name: sampled[name].to_numpy() for name in free}
    noise = np.concatenate([np.empty((*shape, n, 0)), *(arrays[name] for name in names)], axis=-1)
    terms = _compile(model, [free[name] for name in names], [arrays[z].shape[-1] for z in names])

    rows = _rows_of_terms(model, terms, {v: a[0, 0] for v, a in arrays.items()}, noise[0, 0], dim)
    if shared := [name for name, at in rows.items() if at is None]:
        return {}, {"refusal": f"{', '.join(shared)} cannot be divided among the rows of {dim!r}"}
    offsets = lattice(noise.shape[-1])[: POINTS if names else 1, None, :]
    observed = terms.items + terms.outcomes
    logs, together = np.empty((len(observed), *shape, n)), np.empty((2, *shape, n))
    for at in np.ndindex(shape):
        points = ndtri(((ndtr(noise[at]) + offsets) % 1).clip(_EDGE, 1 - _EDGE))
        computed = terms.compute({name: array[at] for name, array in arrays.items()}, points)
        by_row = {name: _summed(log, rows[name], n) for name, log in computed.items()}
        prior = sum((by_row[name] for name in terms.latent), np.zeros((1, n)))
        items = sum((by_row[name] for name in terms.items), np.zeros((1, n)))
        outcomes = sum((by_row[name] for name in terms.outcomes), np.zeros((1, n)))
        given = [prior] * len(terms.items) + [prior + items] * len(terms.outcomes)
        logs[:, *at] = [_average(by_row[v], w) for v, w in zip(observed, given, strict=True)]
        together[:, *at] = _average(items, prior), _average(outcomes, prior + items)

    coords = {d: sampled[d].to_numpy() for d in ("chain", "draw")} | coords_of(model, [dim])
    groups = {
        group: xr.Dataset({v: (list(coords), a) for v, a in zip(keys, values, strict=True)}, coords)
        for group, keys, values in [
            ("log_likelihood", observed, logs),
            ("row_likelihood", ["items", "outcomes"], together),
        ]
    }
    checksums = {rv.name: _checksum(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    return groups, {"items": terms.items, "outcomes": terms.outcomes, "checksums": checksums}


def _summed(logs: np.ndarray, rows: Any, n: int) -> np.ndarray:
    """Add up (point, ...) terms by row."""
    at = (np.arange(len(logs))[:, None] * n + rows).ravel()
    return np.bincount(at, logs.ravel(), len(logs) * n).reshape(-1, n)


def _average(logs: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Return the log of the weighted mean over the points. A term of 0 stays exactly 0."""
    if len(logs) == 1:
        return logs[0]
    both = np.stack(np.broadcast_arrays(logs + log_weights, log_weights))
    # SciPy's logsumexp takes longer to check so small an array than to add it up.
    top = both.max(axis=1)
    total = top + np.log(np.exp(both - top[:, None]).sum(axis=1))
    return total[0] - total[1]


def _checksum(data: pt.TensorVariable) -> int:
    return zlib.crc32(np.nan_to_num(evaluate(data).astype(float), nan=np.inf).tobytes())
