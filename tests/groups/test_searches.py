"""The search between groups: its symmetry, its priors, and what a fit says of it."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from tests.kinds import sampled

ITEMS = [f"q{j}" for j in range(1, 7)]
ONE = {"f": ITEMS}


def exact(n, loadings, means=0.0, sd=1.0):
    """Return a group whose rows have exactly the moments of one factor."""
    loadings = np.asarray(loadings, float) * np.ones(6)
    covariance = np.outer(loadings, loadings) * sd**2 + 0.5 * np.eye(6)
    matrix = pd.DataFrame(covariance, ITEMS, ITEMS)
    return bfa.Covariance(
        matrix, n, means=pd.Series(means + np.zeros(6), ITEMS), diagonal="variances"
    )


def probabilities(fit, kind, item):
    return (
        bfa.departures(fit).query("kind == @kind and item == @item").set_index("other").probability
    )


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["confirmatory", "factor_analysis"])
@pytest.mark.parametrize("kind", ["intercept", "loading"])
def test_either_half_of_the_groups_is_as_likely_to_be_the_one_that_differs(builder, kind):
    first = np.eye(6)[0]
    low, high = exact(2000, 0.7, -0.3 * first), exact(2000, 0.7, 0.3 * first)
    if kind == "loading":
        low, high = exact(2000, 0.7 - 0.12 * first), exact(2000, 0.7 + 0.12 * first)
    groups = {"A": low, "B": low, "C": high, "D": high}
    fit = sampled(getattr(bfa, builder)(groups, ONE if builder == "confirmatory" else 1), 500)
    # The prior of the loadings slightly favours one common value.
    np.testing.assert_allclose(probabilities(fit, kind, "q1"), 0.5, atol=0.15)
    assert bfa.diagnose(fit).ok


def test_the_order_of_the_groups_does_not_move_a_probability():
    large, small = exact(300, 0.7), exact(120, [1.15, 0.7, 0.7, 0.7, 0.7, 0.7], sd=0.6)
    found = [
        probabilities(sampled(bfa.confirmatory(groups, ONE), 1000), "loading", "q1").item()
        for groups in ({"a": large, "b": small}, {"a": small, "b": large})
    ]
    assert 0.3 < found[0] < 0.9
    assert found[0] == pytest.approx(found[1], abs=0.05)


def test_two_groups_differ_from_whichever_is_the_reference():
    groups = {"a": exact(900, 0.7), "b": exact(300, 0.7, 0.5 * np.eye(6)[2])}
    for reference, other, size in (("a", "b", 0.5), ("b", "a", -0.5)):
        fit = sampled(bfa.confirmatory(groups, ONE, reference_group=reference), 200)
        top = bfa.departures(fit).iloc[0]
        assert (top["kind"], top["item"], top["other"]) == ("intercept", "q3", other)
        assert top["mean"] == pytest.approx(size, abs=0.02)


@pytest.mark.slow
def test_linked_booklets_converge_on_the_groups_means():
    rng, group = np.random.default_rng(0), np.repeat(range(4), 400)
    values = 0.7 * (rng.normal(size=1600) + 0.4 * group)[:, None] + 0.7 * rng.normal(
        size=(1600, 15)
    )
    values[np.abs(np.arange(15) - 3 * group[:, None] - 2.5) > 3] = np.nan
    fit = bfa.align(sampled(bfa.confirmatory(values, {"f": range(15)}, group=group), 500))
    means = bfa.summary(fit).factor_mean
    assert bfa.diagnose(fit).ok
    assert (abs(means["mean"] - 0.4 * np.arange(4)) <= 3 * means["sd"]).all()
    assert means["sd"].max() < 0.25


def test_a_group_that_saw_no_item_of_a_factor_keeps_the_prior_of_its_mean():
    table = bfa.datasets.holzinger_swineford(background=True)
    table.loc[table["school"] == "Pasteur", ["x1", "x2", "x3"]] = np.nan
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6"
    fit = sampled(bfa.confirmatory(table, text, group="school", invariance="scalar"), 500)
    spread = fit.posterior["raw_factor_mean"].std(["chain", "draw"]).values
    assert spread[0] == pytest.approx(1.5, abs=0.1)
    assert spread[1] < 1


DOUBTFUL = {"a": exact(200, 0.7), "b": exact(200, 0.7, 0.22 * np.eye(6)[2])}


class TestPriors:
    def build(self, **priors):
        return bfa.confirmatory(DOUBTFUL, ONE, priors=priors)

    def test_the_prior_draws_follow_them(self):
        priors = {"departure": {"intercept": pm.Normal.dist(0, 2)}}
        model = self.build(departure_share=pm.Beta.dist(30, 10), **priors)
        prior = bfa.sample_prior(model, draws=300, random_seed=0).posterior
        sizes = prior["raw_departure"].std(["chain", "draw"]).to_series()
        assert prior["departure_on"].mean() == pytest.approx(0.75, abs=0.03)
        assert sizes.filter(like="intercept").mean() == pytest.approx(2, rel=0.06)
        assert sizes.filter(like="loading").mean() == pytest.approx(0.3, rel=0.06)

    def test_the_odds_of_a_finding_follow_its_prior_odds(self):
        odds = []
        for share in (0.02, 0.08):
            model = self.build(departure_share=pm.Beta.dist(1e4 * share, 1e4 * (1 - share)))
            on = sampled(model, 4000).posterior["departure_on"]
            others_off = on.drop_sel(candidate="intercept: q3, b").sum("candidate") == 0
            chance = on.sel(candidate="intercept: q3, b").where(others_off).mean().item()
            odds.append(chance / (1 - chance) / (share / (1 - share)))
        assert odds[0] == pytest.approx(odds[1], rel=0.2)

    def test_a_saved_fit_keeps_them(self, tmp_path):
        model = self.build(departure_variance={"loading": pm.InverseGamma.dist(3, 0.1)})
        sampled(model, 10, tune=10, chains=1).to_netcdf(tmp_path / "fit.nc")
        fit = xr.load_datatree(tmp_path / "fit.nc")
        saved = json.loads(fit.attrs["bayesfa"])["options"]["difference_priors"]
        assert saved["loading"] == {"share": [1, 4], "slab_variance": [3, pytest.approx(0.1)]}
        assert spec_of(bfa.model_of(fit)).design.difference_priors == saved
        assert fit.posterior["departure_variance"].sizes["learned_kind"] == 1

    @pytest.mark.parametrize(
        ("priors", "words"),
        [
            ({"departure": pm.Normal.dist(1, 1)}, "Normal distribution around zero"),
            ({"departure_share": pm.Uniform.dist(0, 1)}, "must be a Beta"),
            ({"departure": {"residual_pair": pm.Normal.dist(0, 1)}}, "this model searches for"),
            (
                {
                    "departure": pm.Normal.dist(0, 1),
                    "departure_variance": pm.InverseGamma.dist(1, 1),
                },
                "Give only one",
            ),
        ],
    )
    def test_others_are_refused(self, priors, words):
        with pytest.raises(ValueError, match=words):
            self.build(**priors)

    def test_a_model_without_a_search_has_none(self):
        with pytest.raises(ValueError, match="no prior called 'departure'"):
            priors = {"departure": pm.Normal.dist(0, 1)}
            bfa.confirmatory(DOUBTFUL, ONE, invariance="scalar", priors=priors)


def test_departures_are_found_by_their_labels():
    fit = bfa.align(sampled(bfa.confirmatory(DOUBTFUL, ONE), 50))
    order = np.random.default_rng(0).permutation(12)
    for shuffled in (fit.isel(candidate=order), fit.isel(departure_term=order)):
        pd.testing.assert_frame_equal(bfa.departures(shuffled), bfa.departures(fit))
    with pytest.raises(ValueError, match="cut down along candidate"):
        bfa.departures(fit.isel(candidate=[0, 1]))
