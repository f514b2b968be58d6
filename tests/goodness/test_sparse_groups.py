"""Groups that answered so few items that they have one pair, or none."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.fits.unadjusted import own_posterior
from tests.kinds import sampled, simulated

ITEMS, SOUTH = ["a", "b", "c", "d"], np.arange(200) >= 120
# For each row of the second group, whether it answered each item.
ANSWERED = {
    "one item": np.tile([1, 0, 0, 0], (80, 1)),
    "two items": np.tile([1, 1, 0, 0], (80, 1)),
    "no pair": np.eye(4)[np.arange(80) % 4],
    "one answer": np.c_[np.ones(80), np.arange(80) == 0, np.zeros((80, 2))],
}
OPTIONS = {
    "normal": {},
    "heavy": {"likelihood": "student_t"},
    "ordinal": {"ordinal": ITEMS},
    "mixed": {"ordinal": ["a"], "covariates": ["u"]},
    "covariate": {"covariates": ["u"]},
}


def fit_of(answered, invariance="strict", **options):
    table = pd.DataFrame(simulated(np.full((4, 1), 0.7), 200), columns=ITEMS)
    for item in options.get("ordinal", ()):
        table[item] = table[item].round().clip(-1, 1)
    table.loc[SOUTH] = table.loc[SOUTH].where(ANSWERED[answered] > 0)
    table = table.assign(site=np.where(SOUTH, "south", "north"), u=np.sin(np.arange(200)))
    model = bfa.confirmatory(table, {"f": ITEMS}, group="site", invariance=invariance, **options)
    return table, sampled(model, draws=150, tune=100, chains=2, cores=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("answered", ANSWERED)
def test_a_right_model_fits_and_only_pairs_that_were_seen_have_residuals(answered, kind):
    _, fit = fit_of(answered, **OPTIONS[kind])
    pairs = bfa.residuals(fit).index.get_level_values("group").tolist()
    assert (pairs.count("north"), pairs.count("south")) == (6, answered == "two items")
    table = bfa.fit_indices(fit, replicates=20)
    mean = table["mean"]
    assert mean["ppp"] > 0.01
    assert (mean[["srmr_of_mean", "mean_abs_residual", "frobenius_error"]] < 0.25).all()
    assert all("undefined" in table.attrs["notes"][name] for name in mean.index[mean.isna()])
    south = bfa.select_group(fit, "south")
    assert len(bfa.residuals(south)) == pairs.count("south")
    own = bfa.fit_indices(south, replicates=20)["mean"]["srmr_of_mean"]
    np.testing.assert_allclose(own, mean["srmr_of_mean[south]"])


@pytest.mark.parametrize("invariance", ["metric", "scalar", "strict"])
def test_one_item_is_fitted_exactly_and_adds_no_degrees_of_freedom(invariance):
    """The group's own parameters can match any mean and variance, however many they are."""
    table, fit = fit_of("one item", invariance)
    fit = own_posterior(fit)
    mean, answers = bfa.fit_indices(fit)["mean"], table.loc[SOUTH, "a"]
    assert mean["df"] == 2
    alone = bfa.classical.maximum_likelihood(table.loc[~SOUTH, ITEMS], 1).likelihood_ratio
    assert mean["chi_square"] == pytest.approx(alone, abs=2)
    variance = np.mean(stacked(fit, "item_sd")[:, 1, 0] ** 2) / answers.var()
    shift = (stacked(fit, "item_mean")[:, 1, 0].mean() - answers.mean()) / answers.std()
    assert mean["srmr_of_mean[south]"] == pytest.approx(np.hypot(1 - variance, shift) / np.sqrt(2))
