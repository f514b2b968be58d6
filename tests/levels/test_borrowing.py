"""Columns between clusters that borrow the loadings of the factors within."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.levels import BETWEEN
from bayesfa.models.assembly import spec_of
from bayesfa.models.latent_scales import free_units
from bayesfa.models.leading_axes import simple_loadings
from bayesfa.models.quantities import standardise
from bayesfa.robust.smooth_forms import smooth_form
from tests.sampling.test_structured_joint import prior_draws

ROOM, ONE_FACTOR = np.repeat(np.arange(30), 6), np.full((20, 1), 0.8)


def rooms(between_sd, loadings=ONE_FACTOR):
    """Thirty rooms of six, whose factors have the same loadings as the pupils' have."""
    rng, (p, k) = np.random.default_rng(0), loadings.shape
    scores = rng.normal(size=(180, k)) + between_sd * rng.normal(size=(30, k))[ROOM]
    values = scores @ loadings.T + 0.6 * rng.normal(size=(180, p))
    return pd.DataFrame(values).add_prefix("q").assign(room=ROOM)


def two_factors(**options):
    table = rooms(0.7, np.kron(np.eye(2), np.full((4, 1), 0.8)))
    table = table.assign(q0=np.digitize(table["q0"], [-0.5, 0.5]))
    return spec_of(bfa.ibp(table, cluster="room", between=True, max_factors=3, **options))


def test_rough_loadings_find_the_pattern_of_correlated_factors():
    pattern, sd = np.kron(np.eye(2), np.full((5, 1), 0.8)), np.arange(1.0, 11.0)
    corr = pattern @ [[1, 0.5], [0.5, 1]] @ pattern.T + 0.36 * np.eye(10)
    found = np.abs(simple_loadings(corr * np.outer(sd, sd), 2)) / sd[:, None]
    # Components take in a fifth of each item's noise.
    expected = pattern / 0.8 * np.sqrt(0.64 + 0.36 / 5)
    assert found[:, np.argsort(-found[0])] == pytest.approx(expected, abs=1e-8)


def test_the_masks_keep_their_truncation_and_ratings_their_free_unit():
    spec = two_factors(ordinal=["q0"])
    assert spec.variables["mask"].shape == spec.variables["between_mask"].shape == (8, 3)
    assert spec.variables["borrowing_mask"].shape == (2, 2)
    assert free_units(spec.structure).size == 1


def test_nothing_is_borrowed_without_a_factor_within():
    table = rooms(0.0, np.zeros((6, 1)))
    assert "borrowing_mask" not in bfa.ibp(table, cluster="room", between=True).named_vars


def test_an_adjustment_reaches_the_columns_that_borrow():
    spec = two_factors(ordinal=False)
    free = prior_draws(spec, 40)
    free["between_mask"][:], free["borrowing_mask"][:] = 0, 1
    free["borrowing_raw_loadings"][:] = 0.3 * np.eye(2)
    form = smooth_form(spec, free)
    flat = form.flattened(free)
    flat["between_raw_loadings"] *= 1.2
    before, after = (
        spec.structure.matrix("loadings", own)[..., -2:]
        for own in (free, form.restored(flat, free))
    )
    assert after == pytest.approx(1.2 * before)


@pytest.mark.slow
def test_the_counts_prior_is_that_of_the_model():
    model = bfa.ibp(rooms(0.7).iloc[:, 12:], cluster="room", between=True, max_factors=2)
    spec = spec_of(model)
    counts = standardise(spec, prior_draws(spec, 4000))["n_factors"][:, BETWEEN]
    with pytest.warns(bfa.ConvergenceWarning):
        fit = bfa.sample(model, draws=10, tune=10, chains=2, random_seed=1, progressbar=False)
    prior = bfa.factor_count_prior(fit)["between"].to_numpy()
    assert prior == pytest.approx(np.bincount(counts, minlength=4) / len(counts), abs=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize("between_sd", [0.0, 0.7])
def test_few_clusters_show_a_factor_that_resembles_the_one_within(between_sd):
    model = bfa.ibp(rooms(between_sd), cluster="room", between=True)
    fit = bfa.sample(model, draws=100, tune=100, chains=2, random_seed=1, progressbar=False)
    assert bfa.factor_count(fit)["between"].idxmax() == bool(between_sd)
    between = (0.8 * between_sd) ** 2
    assert float(fit["posterior"]["icc"].mean()) == pytest.approx(between / (1 + between), abs=0.07)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_draws_without_a_factor_are_left_out_of_the_explained_common_variance():
    model = bfa.ibp(rooms(1.0), cluster="room", between=True)
    fit = bfa.sample(model, draws=100, tune=100, chains=2, random_seed=1, progressbar=False)
    between = bfa.select_level(bfa.align(fit, "sparse"), "between")
    whole = bfa.reliability(between)["mean"]["ecv", "(all items)"]
    between["posterior"]["loadings"].to_numpy()[:, :20] = 0
    table = bfa.reliability(between)
    assert table["mean"]["ecv", "(all items)"] == pytest.approx(whole, abs=0.02)
    assert "in the 80% of draws that have a factor" in str(table)
