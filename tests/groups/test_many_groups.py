"""Small differences in the intercepts of many groups."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.nesting import is_nested
from tests.models.test_scripts import build, density

ITEMS = list("abcdef")
QUICK = {"chains": 2, "draws": 250, "tune": 100, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def countries(n_groups, rows=200, sd=0.2):
    """Items of SD 10 within a group, whose intercepts differ by `sd` times that."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(n_groups), rows)
    scores = rng.normal(0, 0.5, n_groups)[group] + rng.normal(size=len(group))
    values = rng.normal(0, sd, (n_groups, 6))[group] + 0.7 * scores[:, None]
    values += rng.normal(0, 0.51**0.5, values.shape)
    return pd.DataFrame(10 * values, columns=ITEMS).assign(country=[f"c{g:02}" for g in group])


def model_of(table, pattern=None, **options):
    return bfa.confirmatory(table, pattern or {"trust": ITEMS}, group="country", **options)


def reported_sd(fit):
    text = " ".join(str(bfa.summary(fit)).split())
    found = re.search(r"their SD is (\S+) of an item's, 89% interval (\S+) to (\S+)\)", text)
    return [float(number) for number in found.groups()]


@pytest.mark.slow
def test_only_a_search_in_many_groups_has_them():
    few, many = countries(3, 20), countries(4, 20)
    assert "small_variance" in model_of(many).named_vars
    assert "small_variance" not in model_of(few).named_vars
    assert "small_variance" not in model_of(many, invariance="scalar").named_vars


@pytest.mark.slow
def test_an_intercept_that_the_text_makes_equal_has_none():
    text = "trust =~ a + b + c + d + e + f; b ~ c(i, i, i, i)*1"
    labels = model_of(countries(4, 20), text).coords["small_term"]
    assert {label.split(" | ")[0] for label in labels} == set("acdef")


@pytest.mark.slow
def test_they_do_not_count_as_free_intercepts():
    table = countries(4, 20)
    partial = model_of(table, invariance="scalar", free={"intercepts": ["a"]})
    assert not is_nested(spec_of(partial), spec_of(model_of(table)))


@pytest.mark.slow
def test_the_density_is_that_of_the_plain_script():
    table, rng, gaps = countries(4, 15), np.random.default_rng(0), []
    packaged, plain = (
        model_of(table),
        build("many_groups", table[ITEMS].values, np.arange(60) // 15),
    )
    ours, theirs = density(packaged), density(plain)
    for _ in range(3):
        point = {rv.name: rng.uniform(0.2, 0.9, rv.type.shape) for rv in plain.free_RVs}
        point["departure_on"] = rng.integers(2, size=point["departure_on"].shape)
        flat = {rv.name: point[rv.name].ravel().astype(rv.dtype) for rv in packaged.free_RVs}
        gaps.append(ours(flat) - theirs(point))
    assert np.isfinite(gaps).all()
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exploratory", "ordinal"])
def test_the_summary_gives_their_size(kind):
    table = countries(10)
    if kind == "ordinal":
        table[ITEMS] = np.digitize(table[ITEMS], [-10, -3, 3, 10])
        model = model_of(table, ordinal=True)
    else:
        model = bfa.factor_analysis(table, 1, group="country")
    fit = bfa.align(bfa.sample(model, robust=True, **QUICK))
    mean, lower, upper = reported_sd(fit)
    # 45 contrasts give an SD of 0.2 an error of about 0.025.
    assert lower < mean < upper
    assert abs(mean - 0.2) < 0.075


@pytest.mark.slow
def test_the_checks_of_a_fit_take_them(tmp_path):
    table = countries(5, 100)
    table.loc[table["country"] == "c01", "a"] = np.nan
    model = model_of(table)
    fit = bfa.sample(model, robust=True, **QUICK)
    fit.to_netcdf(tmp_path / "fit.nc")
    assert reported_sd(xr.load_datatree(tmp_path / "fit.nc")) == reported_sd(fit)
    scalar = bfa.sample(model_of(table, invariance="scalar"), **QUICK)
    assert bfa.loo(fit).elpd > bfa.loo(scalar).elpd
    assert bfa.fit_indices(fit).loc["ppp", "mean"] > bfa.fit_indices(scalar).loc["ppp", "mean"]
    assert np.isfinite(bfa.prior_sensitivity(fit, priors="small_variance")["prior"]).any()
    # The median SD of the prior is 0.02 / 0.674, and that of 400 draws has an error of 6%.
    prior = bfa.sample_prior(model, draws=400, random_seed=1)
    assert np.median(prior["posterior"]["small_variance"]) ** 0.5 == pytest.approx(0.03, rel=0.25)
    assert reported_sd(prior)[2] > 0.1
