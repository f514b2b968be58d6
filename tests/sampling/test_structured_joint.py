"""The sampler of structures against the PyMC model: its priors jointly, and its likelihood densely.

See `joint` for the test. The rows are drawn here, since the sampler must start from their latent
responses and missing cells, which the PyMC model integrates out.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayesfa.core.table import Table
from bayesfa.models import parts
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.models.graph import add_likelihood, add_parameters
from bayesfa.models.spec import Spec
from bayesfa.numerics.families import draw_counts
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.links import links_of
from bayesfa.sampling.state import constrain
from bayesfa.sampling.updates import update_of
from tests.sampling.joint import (
    assert_moved,
    blank,
    largest_drift,
    linked,
    standardised,
    transformation,
    with_data,
)

# Each case has up to 600 statistics, of which one passes this by chance once in 1000 runs.
LIMIT = 4.8
PATTERN = {"a": [0, 1, 2], "b": [3, 4]}
TIES = [(0, 0, 1.0, ["s"]), (1, 0, 1.0, ["s", "x"]), (3, 1, 2.0, ["t"]), (4, 1, 1.0, ["t", "x"])]
EQUAL = [("noise", g, 0, -1, 1.0, ["e"]) for g in (0, 1)]
EQUAL += [("effects", g, 0, 1, 1.0, ["i"]) for g in (0, 1)]
PAIRS = parts.Noise(residual_pairs=[(0, 3), (3, 4)], searched_pairs=[(0, 4), (1, 2)])
CORRELATED = parts.Factors(links=[(0, 1)])
MIXED = {0: [0, 1], 1: [0, 1, 2, 3], 3: [0, 1, 2]}


def spec_of(
    values, loadings, groups=0, regressors=0, categories=None, design=None, priors=None, **others
):
    (n, p), rng = values.shape, np.random.default_rng(0)
    table = Table(np.arange(p), values, np.arange(n), np.arange(n), categories or {})
    table = replace(table, group=np.arange(n) % groups if groups else None)
    table = replace(table, regressors=rng.normal(size=(n, regressors)) if regressors else None)
    if design is not None:
        names, centre, scale = list("uv"[:regressors]), [0] * regressors, [1] * regressors
        others["design"] = parts.Design(
            1.0, 0.0, names, centre, scale, groups=list("ABCD"[:groups]), **design
        )
    if categories:
        others["response"] = parts.Probit()
    spec = Spec(table, loadings, scaling=(np.zeros(p), np.ones(p)), **others)
    # Under the sparse defaults, too few draws would have a departure to test its moves.
    dense = {"departure_share": pm.Beta.dist(2, 3)} if spec.structure.candidates else {}
    return with_priors(spec, dense | (priors or {}))


def booklets(n, p, groups, unseen):
    values = blank(n, p)
    for g, items in unseen.items():
        values[np.ix_(np.arange(n) % groups == g, items)] = np.nan
    return values


VIEWS = {"small": [1, 4], "large": [0, 2, 3]}
SMALL = {"symmetric": True, "small_differences": {"intercept": (3.0, 0.6)}}
CASES = {
    "small differences, student-t": spec_of(
        booklets(20, 3, 4, {1: [0]}),
        parts.Exploratory(1),
        *(4, 1, None, SMALL | {"n_covariates": 1}),
        response=parts.StudentT(),
    ),
    "small differences, ordinal and counts": linked(
        spec_of(
            booklets(20, 4, 4, {2: [3]}),
            parts.Pattern(1, {"a": [0, 1, 2, 3]}, column_prior=(4.0, 2.0)),
            *(4, 0, {1: [0, 1, 2]}, SMALL),
        ),
        counts=[0],
        skewed=[],
    ),
    "views in groups": spec_of(
        blank(12, 5),
        parts.Exploratory(2, tail_prior=parts.HEAVY_TAILS, views=VIEWS),
        groups=2,
        design={"invariance": "scalar"},
    ),
    "views of a pattern": spec_of(
        blank(12, 5), parts.Pattern(2, PATTERN, views=VIEWS), factors=CORRELATED, noise=PAIRS
    ),
    "pairs": spec_of(
        blank(14, 5),
        parts.Exploratory(2, "triangular", [2, 0], tail_prior=parts.HEAVY_TAILS),
        noise=PAIRS,
    ),
    "ties, search, student-t, gaps": spec_of(
        blank(12, 5, gaps=True),
        parts.Pattern(2, PATTERN, searched_loadings=[(0, 1), (4, 0)]),
        design={"tied": [("loadings", 0, *tie) for tie in TIES]},
        factors=CORRELATED,
        noise=PAIRS,
        response=parts.StudentT(),
    ),
    "searched cross-loadings": spec_of(
        blank(12, 4),
        parts.Pattern(
            3,
            {"a": [0], "b": [1], "c": [2, 3]},
            searched_loadings=[(0, 1), (0, 2), (1, 0), (2, 0), (3, 0)],
        ),
        factors=parts.Factors(links=[(0, 1), (0, 2), (1, 2)]),
    ),
    "searched cross-loadings and pairs": spec_of(
        blank(12, 5),
        parts.Pattern(2, PATTERN, searched_loadings=[(0, 1), (1, 1), (3, 0), (4, 0)]),
        factors=CORRELATED,
        noise=PAIRS,
    ),
    "second order": spec_of(
        blank(12, 6),
        parts.Pattern(4, {"a": [0, 1], "b": [2, 3], "c": [4], "d": [5]}),
        factors=parts.Factors(links=[(0, 1), (3, 4)], higher={"g": [0, 1, 2]}),
    ),
    "search in groups, ordinal": spec_of(
        blank(18, 5, gaps=True),
        parts.Pattern(2, PATTERN),
        *(2, 2, MIXED, {"n_covariates": 1, "symmetric": True}),
        factors=CORRELATED,
        noise=parts.Noise(residual_pairs=[(1, 3)]),
    ),
    "exploratory search in four groups": spec_of(
        blank(24, 3), parts.exploratory(2, 3), 4, 1, design={"symmetric": True, "n_covariates": 1}
    ),
    "anchored search in three groups": spec_of(
        blank(18, 3), parts.Exploratory(1), 3, design={"anchor": 1, "reference": 1}
    ),
    "booklets, learned slabs": spec_of(
        booklets(24, 5, 4, {0: [3, 4], 1: [0], 2: [0]}),
        parts.Pattern(2, PATTERN),
        *(4, 0, {1: [0, 1], 3: [0, 1, 2]}, {"symmetric": True}),
        {"departure_variance": pm.InverseGamma.dist(3, 0.6)},
        factors=CORRELATED,
        noise=parts.Noise(residual_pairs=[(0, 3)]),
    ),
    "second order of format 2": spec_of(
        blank(20, 4),
        parts.Pattern(3, {"a": [0, 1], "b": [2], "c": [3]}),
        *(2, 0, None, {"invariance": "scalar"}),
        factors=parts.Factors(higher={"g": [0, 1, 2]}, shared_higher=False),
    ),
    "second order in groups": spec_of(
        blank(20, 4),
        parts.Pattern(3, {"a": [0, 1], "b": [2], "c": [3]}),
        *(2, 0, None, {"invariance": "metric", "tied": EQUAL}),
        factors=parts.Factors(higher={"g": [0, 1, 2]}),
    ),
    "configural, ordinal": spec_of(
        blank(16, 4), parts.exploratory(1, 4), 2, 0, MIXED, {"invariance": "configural"}
    ),
    "strict, student-t": spec_of(
        blank(16, 4),
        parts.exploratory(2, 4),
        *(2, 1, None, {"invariance": "strict", "n_covariates": 1, "exempt": {"intercepts": [2]}}),
        response=parts.StudentT(),
    ),
    "counts and skewed items in groups": linked(
        spec_of(
            booklets(18, 5, 3, {2: [2]}),
            parts.Exploratory(2, loading_prior=(5.0, 3.0), tail_prior=(4.0, 4.0)),
            *(3, 1, {1: [0, 1, 2]}, {"invariance": "metric", "n_covariates": 1}),
        ),
        counts=[0, 2, 4],
        skewed=[3],
    ),
    "counts with pairs and a search, gaps": linked(
        spec_of(
            blank(16, 5, gaps=True),
            parts.Pattern(2, PATTERN, column_prior=(4.0, 2.0)),
            *(2, 1, None, {"symmetric": True}),
            factors=CORRELATED,
            noise=parts.Noise(residual_pairs=[(1, 3)]),
        ),
        counts=[0, 1, 2, 4],
        skewed=[3],
    ),
}


def model_of(spec):
    # Without the check of identification, which models this small would not pass.
    with pm.Model(coords=spec.coords | {"obs": spec.table.obs}) as model:
        add_likelihood(spec, add_parameters(spec.structure))
    return model


def prior_draws(spec, draws):
    model = model_of(spec)
    values = pm.draw([model[n] for n in spec.variables], draws, random_seed=1, mode="FAST_COMPILE")
    free = dict(zip(spec.variables, values, strict=True))
    is_valid = spec.structure.is_valid(spec.structure.matrices(free))
    return {name: a[is_valid] for name, a in free.items()}


def dense(spec, free):
    """Return by (draw, row) the rows' means, covariances and thresholds."""
    structure, group = spec.structure, spec.table.group_of_rows
    m = structure.matrices(free)
    covariance, effects = structure.item_covariance(m), structure.item_effects(m)
    mean = np.einsum("iq,diqj->dij", spec.design_matrix, effects[:, group])
    return mean, covariance[:, group], m["thresholds"][:, group]


def statistics(spec, free, x):
    (mean, covariance, _), x = dense(spec, free), standardised(spec, free, x)
    errors = np.nan_to_num(x - mean)[..., None]
    each = [np.arctan(f(a)) for a in free.values() for f in (np.positive, np.abs)]
    each += [np.log(free["noise_variance"]), np.arctan(covariance[:, :2])]
    each += [np.arctan(np.mean(covariance * errors * errors.mT, axis=1))]
    each += [np.log1p(errors.mT @ np.linalg.solve(covariance, errors)).mean(axis=1)]
    each += [np.arctan(np.mean(np.nan_to_num(x) * mean, axis=1))]
    if "raw_thresholds" in free:
        cuts = dense(spec, free)[2]
        each += [np.arctan(np.nanmean(cuts * (x[..., spec.table.threshold_items] - 0.7), axis=1))]
    flat = [a.reshape(len(x), -1) for a in each]
    return np.hstack([*flat, *(a.mean(axis=1, keepdims=True) for a in flat)])


def largest_z(spec, draws=1000, stretch=1.0, switches=None):
    """`switches` is a move of the departures that is made in place of the sweep."""
    before, rng = prior_draws(spec, draws), np.random.default_rng(1)
    mean, covariance, cuts = dense(spec, before)
    latent = (np.linalg.cholesky(covariance) @ rng.normal(size=(*mean.shape, 1)))[..., 0]
    if "raw_nu" in before:
        nu = 2 + before["raw_nu"][:, None, None]
        latent /= np.sqrt(rng.chisquare(nu, (*mean.shape[:2], 1)) / nu)
    latent = mean + stretch * latent
    x, table = spec.centre + spec.scale * latent, spec.table
    x[..., table.is_count] = draw_counts((x + table.offset_of_cells)[..., table.is_count], rng)
    if table.skewed:
        x[..., table.is_skewed] = transformation(spec, before).inverse(x[..., table.is_skewed])
    for j in spec.table.categories:
        x[..., j] = np.sum(latent[..., [j]] > cuts[..., spec.table.threshold_items == j], axis=-1)
    x[:, np.isnan(spec.table.values)] = np.nan

    after = {name: np.empty_like(a) for name, a in before.items()}
    response = update_of(spec).responses[type(spec.response)](spec, latent[0].T)
    order = np.argsort(spec.table.group_of_rows, kind="stable")
    for i in range(len(x)):
        response.rows.columns[:] = latent[i, order].T
        response.codes[:] = np.nan_to_num(x[i, order] * spec.table.is_ordinal, nan=-1).T
        response.links = links_of(with_data(spec, x[i]), order)
        chain = Chain(spec, {name: a[i] for name, a in before.items()}, rng, response)
        chain.sweeps, chain.costs.stride, chain.learn = 8, 2, None
        chain.update = chain.update._replace(sweep=switches or chain.update.sweep)
        chain.draw(after, slice(i, i + 1))
    constrain(spec, after, rng)
    assert_moved(before, after, ["departure_on"] if switches else before)
    return largest_drift(statistics(spec, after, x) - statistics(spec, before, x))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    assert largest_z(CASES[case]) < LIMIT


def test_a_wrong_target_is_noticed():
    assert largest_z(CASES["pairs"], stretch=1.08) > LIMIT


@pytest.mark.parametrize("case", ["ties, search, student-t, gaps", "strict, student-t", "pairs"])
def test_the_pymc_likelihood_is_the_dense_one(case):
    spec = CASES[case]
    values = spec.table.values + np.random.default_rng(0).normal(size=spec.table.values.shape)
    spec = spec.on(replace(spec.table, values=values), same_scaling=True)
    model, free = model_of(spec), prior_draws(spec, 5)
    (mean, covariance, _), expected = dense(spec, free), []
    nu = 2 + free["raw_nu"][0] if "raw_nu" in free else np.inf
    for i, seen in enumerate(~np.isnan(values)):
        row = stats.multivariate_t(mean[0, i, seen], covariance[0, i][np.ix_(seen, seen)], nu)
        expected.append(row.logpdf(values[i, seen]))
    point = {model[name]: a[0] for name, a in free.items()}
    got = pm.logp(model["x"], values).eval(point, mode="FAST_COMPILE", on_unused_input="ignore")
    np.testing.assert_allclose(got, expected)


@pytest.mark.slow
def test_the_pymc_ordinal_likelihood_integrates_to_the_dense_one():
    values = np.array([[0, 2, np.nan, 1], [1, 0, 0.3, 2.0]])
    spec = spec_of(
        *(values, parts.Exploratory(1), 2, 0, MIXED, {"invariance": "metric"}),
        noise=parts.Noise(residual_pairs=[(1, 3)]),
    )
    model, rng = model_of(spec), np.random.default_rng(0)
    free = {name: a[:1] for name, a in prior_draws(spec, 2).items()}
    free["raw_loadings"][:], free["noise_variance"][:], free["raw_residual_corr"][:] = 0.6, 1, 0.5
    free["raw_mean"][:], free["raw_thresholds"][:] = 0.2, [0, -1, 0, 1, -0.5, 0.5]
    inputs = [model[name] for name in (*free, "scores")]
    logp = pm.compile(
        inputs, pm.logp(model["x"], values), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    point = [a[0] for a in free.values()]
    sampled = np.exp([logp(*point, rng.normal(size=(2, 3)))[0] for _ in range(2000)])
    (mean, covariance, _), at = dense(spec, free), [0, 1, 3]
    normal = stats.multivariate_normal(mean[0, 0, at], covariance[0, 0][np.ix_(at, at)])
    exact = normal.cdf([0, 1, 0.5], lower_limit=[-30, 0, -0.5])
    assert abs(sampled.mean() - exact) < 4 * sampled.std() / np.sqrt(2000) < 0.2 * exact
