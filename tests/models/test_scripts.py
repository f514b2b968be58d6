"""The plain-PyMC scripts have the packaged models' densities, up to a constant."""

import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from tests.models.every_kind import seeded_points

SCRIPTS = Path(__file__).parents[2] / "models"
PATTERN = np.repeat(np.eye(2, dtype=bool), 3, axis=0)


def build(script, *args):
    return runpy.run_path(str(SCRIPTS / f"{script}.py"))["build"](*args)


def density(model):
    """The log density as a function of the untransformed free variables."""
    function = model.compile_logp(jacobian=False, mode="FAST_COMPILE")

    def at(point):
        values = {}
        for rv in model.free_RVs:
            value, transform = pt.as_tensor(point[rv.name]), model.rvs_to_transforms[rv]
            value = value if transform is None else transform.forward(value, *rv.owner.inputs)
            values[model.rvs_to_values[rv].name] = value.eval(mode="FAST_COMPILE")
        return float(function(values))

    return at


def prior_points(model):
    draws = pm.draw(model.free_RVs, 4, random_seed=1, mode="FAST_COMPILE")
    return [{v.name: d[i] for v, d in zip(model.free_RVs, draws, strict=True)} for i in range(4)]


def assert_same_density(packaged, plain, translate=dict):
    ours, theirs = density(packaged), density(plain)
    gaps = [ours(point) - theirs(translate(point)) for point in prior_points(packaged)]
    assert np.isfinite(gaps).all()
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-5)


@pytest.fixture(scope="module")
def x(holzinger):
    return holzinger.to_numpy()[:40, :6] * [1, 10, 0.1, 1, 1, 3]


@pytest.mark.parametrize("name", ["factor_analysis", "ppca"])
def test_exploratory(name, x):
    def translate(point):
        free = np.ones((6, 2), dtype=bool)
        free[4], free[1, 1] = False, False
        loadings = point["raw_loadings"]
        return point | {"diagonal": loadings[[4, 1], [0, 1]], "below": loadings[free]}

    assert_same_density(getattr(bfa, name)(x, 2, anchors=[4, 1]), build(name, x, [4, 1]), translate)


def test_student_t(x):
    packaged = bfa.factor_analysis(x, 2, likelihood="student_t", constraint="none")
    assert_same_density(packaged, build("student_t", x, 2))


@pytest.mark.slow
def test_confirmatory(x):
    packaged = bfa.confirmatory(x, {"a": [0, 1, 2], "b": [3, 4, 5]})
    assert_same_density(packaged, build("confirmatory", x, PATTERN))


def test_ordinal(x):
    codes = (x[:, :, None] > np.quantile(x, [0.3, 0.7], axis=0).T).sum(axis=-1)
    packaged = bfa.factor_analysis(codes, 2, ordinal=True, constraint="none")
    ours, theirs, rng = (
        density(packaged),
        density(build("ordinal", codes, 2)),
        np.random.default_rng(0),
    )
    gaps = []
    # Not prior draws, since OrderedProbit loses its digits far out in the tails.
    for _ in range(4):
        cuts = np.sort(rng.normal(0, 0.7, (6, 2)))
        point = {
            "raw_loadings": rng.normal(0, 0.3, (6, 2)),
            "loading_variance": rng.uniform(0.5, 3, 6),
            "noise_variance": rng.uniform(0.5, 1.5, 6),
            "scores": rng.normal(size=(40, 2)),
        }
        gaps.append(
            ours(point | {"raw_thresholds": cuts.ravel()})
            - theirs(point | {"raw_thresholds": cuts})
        )
    assert len(spec_of(packaged).table.threshold_items) == 12
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6)


@pytest.mark.slow
def test_counts():
    rng = np.random.default_rng(0)
    offset = rng.normal(size=30)
    counts = rng.poisson(np.exp(offset[:, None] + rng.normal(1, 1, (30, 6))))
    packaged = bfa.factor_analysis(counts, 2, counts=True, offset=offset, constraint="none")
    plain = build("counts", counts, offset, 2, *spec_of(packaged).table.count_constants)
    gaps = [density(packaged)(point) - density(plain)(point) for point in seeded_points(packaged)]
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6)


@pytest.mark.slow
def test_skewed():
    x = np.exp(np.random.default_rng(0).normal(size=(30, 6))) * [1, 10, -1, 1, 1, 3]
    packaged = bfa.factor_analysis(x, 2, skewed=True, constraint="none")
    assert_same_density(packaged, build("skewed", x, 2))


@pytest.mark.slow
def test_views(x):
    views = {"a": [0, 1, 2, 3], "b": [4, 5]}
    packaged = bfa.factor_analysis(x, 2, views=views, constraint="none")
    assert_same_density(packaged, build("views", x, np.array(list("aaaabb")), 2))


@pytest.mark.slow
def test_buffet_with_its_probabilities_integrated_out(x):
    packaged = bfa.ibp(x, max_factors=1, priors={"concentration": pm.Gamma.dist(1, 1)})
    ours, theirs = density(packaged), density(build("ibp", x, 1))
    gaps = []
    for size, point in enumerate(prior_points(packaged)):
        point |= {"mask": (np.arange(6) < 2 * size)[:, None].astype("int8")}
        point |= {"concentration": np.array([0.5, 1.0, 2.0, 4.0][size])}
        level = ours(point)

        def relative(u, point=point, level=level):
            return np.exp(theirs(point | {"uniform": np.array([u])}) - level)

        # In the fourth root of u, where the integrand is a polynomial or nearly so.
        nodes, weights = np.polynomial.legendre.leggauss(16)
        roots = (nodes + 1) / 2
        gaps.append(
            np.log(sum(w * 2 * t**3 * relative(t**4) for t, w in zip(roots, weights, strict=True)))
        )
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-5)


@pytest.mark.slow
def test_two_levels(x):
    cluster = np.arange(len(x)) % 17
    packaged = bfa.factor_analysis(x, 2, cluster=cluster, between=1)
    assert_same_density(packaged, build("two_levels", x, cluster, 2, 1))
