"""What a model's text means with groups, against what lavaan 0.6-14 makes of it."""

import re

import numpy as np
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from tests.kinds import sampled

THREE = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"
LABELLED = re.sub(r"x(\d)", r"l\1*x\1", THREE)


@pytest.fixture(scope="module")
def pupils():
    return bfa.datasets.holzinger_swineford(background=True)


def build(pupils, text, level, **options):
    return bfa.confirmatory(pupils, text, group="school", invariance=level, **options)


# A label on a first loading has no effect, since that loading is fixed.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "level", "df", "chi_square"),
    [
        (LABELLED, "metric", 54, 124.0),
        (THREE + "; x1 ~ i1*1; x5 ~ i5*1", "metric", 56, 151.6),
        (THREE + "; x2 ~~ e*x2", "configural", 49, 120.4),
        (THREE + "; x2 ~~ e*x2; x9 ~~ f*x9", "scalar", 62, 167.9),
        (THREE + "; x2 ~~ e*x2; x3 ~ i*1", "strict", 69, 181.5),
        (THREE + "; g =~ a + b + c", "metric", 56, 125.8),
        (THREE + "; a ~ s*age; c ~ t*age; a ~~ 0*c", "scalar", 82, 272.3),
        (THREE.replace("x1", "l*x1"), "configural", 48, 115.9),
        (LABELLED, "configural", 54, 124.0),
        (THREE + "; x2 ~~ c(NA, 1.1)*x2", "strict", 70, 181.6),
        (THREE + "; g =~ a + b + c; age ~ g", "scalar", 78, 206.2),
        ("x4 ~ x1 + x2", "scalar", 1, 0),
    ],
)
def test_an_accepted_text_is_lavaans_model(pupils, text, level, df, chi_square):
    fit = sampled(build(pupils, text, level), 100, tune=100, chains=2, robust=False)
    indices = bfa.fit_indices(fit)["mean"]
    assert indices["df"] == df
    assert indices["chi_square"] == pytest.approx(chi_square, abs=5 + 0.02 * chi_square)


def test_a_search_leaves_out_what_the_text_makes_equal(pupils):
    text = "a =~ x1 + l*x2 + x3; b =~ x4 + x5 + 0.9*x6; x3 ~ i*1; x5 ~~ e*x5"
    fit = sampled(build(pupils, text, "search"), 20, tune=20, chains=1)
    searched = bfa.departures(fit).groupby("kind")["item"].apply(sorted).to_dict()
    assert searched == {"loading": ["x1", "x3", "x5"], "intercept": ["x1", "x2", "x4", "x5", "x6"]}
    noise = (fit.posterior["uniqueness"] * fit.posterior["item_sd"] ** 2).diff("group")
    assert abs(noise.sel(item="x5")).max() < 1e-12 < abs(noise.sel(item="x4")).min()
    assert "fixed or equal parameters" in " ".join(str(bfa.summary(fit)).split())


def test_groups_share_second_order_loadings_in_the_datas_units(pupils):
    posterior = sampled(build(pupils, THREE + "; g =~ a + b + c", "metric"), 20, tune=20).posterior
    loadings = (posterior["higher_loadings"] * posterior["factor_sd"]).squeeze("higher_factor")
    ratios = loadings / loadings.sel(factor="a")
    np.testing.assert_allclose(ratios.isel(group=0), ratios.isel(group=1))


def test_a_noise_prior_by_item_serves_every_group(pupils):
    centres = np.array([0.2, 0.5, 0.8])
    priors = {"noise_variance": pm.Gamma.dist(4e5, 4e5 / centres)}
    model = build(pupils, "b =~ x4 + x5 + x6", "metric", priors=priors)
    posterior = sampled(model, 20, tune=50, chains=1).posterior
    noise = posterior["uniqueness"] * (posterior["item_sd"] / spec_of(model).scale) ** 2
    np.testing.assert_allclose(noise.mean(["chain", "draw"]), [centres] * 2, rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"group": np.arange(30) % 2},
        {"covariates": np.arange(30.0)},
        {"residual_pairs": [(0, 1)]},
        {"cross_loadings": "search"},
    ],
)
def test_too_many_items_are_refused_before_their_pattern_is_checked(options):
    # Checking this pattern would refuse it for another reason.
    pattern = {"two items": range(2), "the rest": range(2, 400)}
    options = options | {"correlated": False}
    with pytest.raises(bfa.DataError, match="at most 200 items"):
        bfa.confirmatory(np.random.default_rng(0).normal(size=(30, 400)), pattern, **options)
