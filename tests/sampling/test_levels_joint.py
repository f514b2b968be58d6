"""The joint-distribution test for two levels, and their PyMC likelihood against a dense one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.core.clusters import Clusters
from bayesfa.models.assembly import spec_of
from bayesfa.models.parts import Buffet
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.state import constrain
from bayesfa.sampling.structured.clustered_rows import ClusteredRows
from bayesfa.sampling.structured.plan import schedule_of
from tests.sampling.joint import assert_moved, largest_drift, with_data
from tests.sampling.test_structured_joint import LIMIT, model_of, prior_draws

SIZES = [1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 9, 1, 2]
ITEMS = ["q1", "q2", "q3", "q4", "q5"]
TIED = "level: 1; f =~ q1 + a*q2 + b*q3 + q4; level: 2; f =~ q1 + a*q2 + b*q3 + q4; q1 ~~ 0*q1"
PATHS = (
    "level: 1; f =~ q1 + q2 + q3; q4 ~ f; f ~ age; q1 ~~ q2;"
    "level: 2; g =~ q1 + q2 + q3 + size; g ~ fees; q4 ~~ q4; q1 ~~ q3"
)


def table(gaps):
    rng, room = np.random.default_rng(0), np.repeat(np.arange(len(SIZES)), SIZES)
    rng.shuffle(room)
    values = rng.normal(size=(len(room), 1)) + rng.normal(size=(len(room), 6))
    values += rng.normal(size=(len(SIZES), 6))[room]
    frame = pd.DataFrame(values, columns=[*ITEMS, "age"]).assign(room=room)
    frame[["size", "fees"]] = rng.normal(size=(len(SIZES), 2))[room]
    if gaps:
        frame[ITEMS[:3]] = frame[ITEMS[:3]].mask(rng.random((len(room), 3)) < 0.25)
        frame.loc[room == 3, "size"] = np.nan
    return frame


def rated(frame):
    cut = {"q1": [0], "q2": [-1, 0, 1], "size": [-0.5, 0.5]}
    codes = {x: np.digitize(frame[x], at) + 0 * frame[x] for x, at in cut.items()}
    return frame.assign(**codes)


def two_factors():
    frame = table(False)
    frame[["q4", "q5", "age"]] += np.random.default_rng(1).normal(0, 6, (len(frame), 1))
    frame[ITEMS[:3]] += np.random.default_rng(2).normal(0, 6, (len(frame), 1))
    return rated(frame).drop(columns="fees")


def explored(frame, *others, **options):
    return bfa.factor_analysis(frame[[*ITEMS, "room", *others]], cluster="room", **options)


CASES = {
    "exploratory": lambda: explored(table(False), n_factors=2, between=1),
    "gaps, covariates and an item of the cluster": lambda: explored(
        table(True), "size", "age", "fees", n_factors=1, between=2, covariates=["age", "fees"]
    ),
    "shared loadings": lambda: explored(table(False), n_factors=2, between=2, invariance="metric"),
    "ordinal": lambda: explored(
        rated(table(True)),
        "size",
        "age",
        n_factors=1,
        between=1,
        ordinal=["q1", "q2", "size"],
        adjust_for="age",
    ),
    "no factor within": lambda: explored(table(False), n_factors=0, between=1),
    "ties": lambda: bfa.confirmatory(table(False), TIED, cluster="room"),
    "ordinal ties": lambda: bfa.confirmatory(
        rated(table(False)), TIED, cluster="room", ordinal=["q1", "q2"]
    ),
    "paths and pairs": lambda: bfa.confirmatory(table(True), PATHS, cluster="room"),
    "buffets": lambda: bfa.ibp(
        table(False)[[*ITEMS, "room"]], cluster="room", between=True, max_factors=2
    ),
    "buffets of ratings that borrow two factors": lambda: bfa.ibp(
        two_factors(), cluster="room", between=True, max_factors=2, ordinal=["q1", "q2", "size"]
    ),
}


def spec_for(case):
    spec = spec_of(CASES[case]())
    # Under wider priors, too few draws are valid, and the rows would say little of the rest.
    design = replace(spec.design, mean_sd=1.0, factor_mean_sd=1.0)
    if spec.parts.pattern or isinstance(spec.loadings, Buffet):
        spec = spec.with_loadings(column_prior=(3.0, 2.0))
    return replace(spec, factors=replace(spec.factors, path_sd=0.5), design=design)


def dense(spec, free):
    """Return by draw the standardised rows' means, both levels' covariances, and the cuts."""
    structure, levels = spec.structure, spec.levels
    m = structure.matrices(free)
    to_items = np.eye(levels.n_items)[levels.item_of] * levels.ratio[:, None]
    each = [to_items * np.equal(levels.level_of, level)[:, None] for level in range(2)]
    within, between = (own.T @ structure.item_covariance(m)[:, 0] @ own for own in each)
    mean = spec.design_matrix @ structure.item_effects(m)[:, 0] @ to_items
    return mean, within, between, m["thresholds"][:, 0]


def normals(covariance, n, rng):
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    return rng.normal(size=(len(root), n, root.shape[2])) @ root.mT


def statistics(spec, free, x):
    (mean, within, between, cuts), clusters = dense(spec, free), Clusters(spec.table)
    errors = np.nan_to_num(x - mean)
    means = np.eye(len(clusters))[clusters.of_row].T @ errors / clusters.sizes[:, None]
    around = errors - means[:, clusters.of_row]
    each = [np.arctan(f(a)) for a in free.values() for f in (np.positive, np.abs)]
    each += [np.log(free["noise_variance"]), np.arctan(within), np.arctan(between)]
    for covariance, rows in ((within, around), (between, means)):
        scatter = rows.mT @ rows / rows.shape[1]
        each += [np.arctan(covariance * scatter), np.arctan(covariance - scatter)]
    each += [np.arctan(np.mean(np.nan_to_num(x) * mean, axis=1))]
    each += [np.arctan(cuts * (np.nanmean(x, axis=1)[:, spec.table.threshold_items] - 0.7))]
    flat = [a.reshape(len(x), -1) for a in each if a.size]
    return np.hstack([*flat, *(a.mean(axis=1, keepdims=True) for a in flat)])


def largest_z(spec, draws=1200, stretch=1.0):
    before, rng, clusters = prior_draws(spec, draws), np.random.default_rng(1), Clusters(spec.table)
    mean, within, between, cuts = dense(spec, before)
    latent = mean + normals(within, spec.table.n_obs, rng)
    latent += stretch * normals(between, len(clusters), rng)[:, clusters.of_row]
    x = latent.copy()
    for j in spec.table.categories:
        own = cuts[:, None, spec.table.threshold_items == j]
        x[..., j] = np.sum(latent[..., [j]] > own, axis=-1)
    x[:, np.isnan(spec.table.values)] = np.nan

    # A chain would choose its ridges by its state. Any fixed ones must do as well.
    model = schedule_of(spec).model
    for move in model.moves[model.moves["ridge"] > 0]:
        size = move["stop"] - move["start"]
        model.members["power"][move["start"] : move["stop"]] = rng.normal(0, 0.3 / size, size)
    model.moves["width"][model.moves["ridge"] > 0] = 4.0
    after = {name: np.empty_like(a) for name, a in before.items()}
    for i in range(len(x)):
        values = spec.centre + spec.scale * x[i]
        response = ClusteredRows(spec, latent[i])
        response.codes = response._codes(with_data(spec, values))
        chain = Chain(spec, {name: a[i] for name, a in before.items()}, rng, response)
        chain.sweeps, chain.costs.stride, chain.learn = 8, 2, None
        chain.draw(after, slice(i, i + 1))
    constrain(spec, after, rng)
    assert_moved(before, after, before)
    return largest_drift(statistics(spec, after, x) - statistics(spec, before, x))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    assert largest_z(spec_for(case)) < LIMIT


def test_the_cases_have_columns_that_borrow():
    assert [spec_for(case).loadings.n_borrowing for case in CASES if "buffets" in case] == [1, 2]


@pytest.mark.slow
def test_a_wrong_variance_between_clusters_is_noticed():
    assert largest_z(spec_for("exploratory"), stretch=1.1) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("case", ["shared loadings", "paths and pairs", "no factor within"])
def test_the_pymc_likelihood_integrates_to_the_dense_one(case):
    spec = spec_for(case)
    model, free = model_of(spec), {n: a[:1] for n, a in prior_draws(spec, 20).items()}
    latent = [model[name] for name in ("cluster_scores", "cluster_residuals")]
    inputs, values = [*(model[name] for name in free), *latent], spec.observed
    logp = pm.compile(
        inputs, pm.logp(model["x"], values).sum(), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    (n, k), m = latent[0].type.shape, sum(own.type.shape[1] for own in latent)

    def given(v):
        return logp(*(a[0] for a in free.values()), v[:, :k], v[:, k:])

    # It is quadratic in each cluster's standard normals, so differences give the integral.
    steps, at_zero = np.eye(n * m).reshape(n, m, n, m), given(np.zeros((n, m)))
    integral = float(at_zero)
    for own in steps:
        up, down = (np.array([given(sign * step) for step in own]) for sign in (1, -1))
        pairs = np.array([[given(a + b) for b in own] for a in own])
        precision, slope = np.eye(m) + up + up[:, None] - pairs - at_zero, (up - down) / 2
        integral += (
            slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision)[1]
        ) / 2

    (mean, within, between, _), room = dense(spec, free), Clusters(spec.table).of_row
    covariance = np.kron(np.eye(len(room)), within[0]) + np.kron(room == room[:, None], between[0])
    seen, scale = ~np.isnan(values.ravel()), np.tile(spec.scale, len(room))
    law = stats.multivariate_normal(
        (spec.centre + spec.scale * mean[0]).ravel()[seen],
        (covariance * np.outer(scale, scale))[np.ix_(seen, seen)],
    )
    assert integral == pytest.approx(law.logpdf(values.ravel()[seen]), rel=1e-6)
