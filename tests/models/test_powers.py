"""Weights and dependent rows in the likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import bayesfa as bfa
from bayesfa.core.saved import stacked, table_of
from bayesfa.core.scheme import Scheme, Units
from bayesfa.models.assembly import assemble, spec_of
from bayesfa.models.parts import Polychoric
from bayesfa.numerics.rounding import balanced_counts
from bayesfa.sampling.nuts import with_reduced_likelihood
from tests.kinds import sampled
from tests.robust.kinds import ITEMS, gapped, rated, survey

FOUR = ITEMS[:4]
COUNTS = np.tile([0, 1, 2, 0, 2], 30)
# A row of weight 0 would be left out of the table.
WEIGHTS = COUNTS + 1e-12


def log_density(model, **values):
    return model.compile_logp(mode="FAST_COMPILE")(model.initial_point() | values)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_the_pymc_model_and_the_sampler_count_a_row_by_its_weight(likelihood):
    table = gapped(survey(150))[FOUR]
    model = bfa.factor_analysis(table, 1, weights=WEIGHTS, likelihood=likelihood)
    spec = spec_of(model)
    repeated = spec.on(spec.table.repeated(COUNTS), same_scaling=True)
    assert log_density(model) == pytest.approx(log_density(assemble(repeated)))
    assert log_density(with_reduced_likelihood(model)) == pytest.approx(log_density(model))
    found, wanted = (np.nan_to_num(own.counted.rows.columns) for own in (spec, repeated))
    np.testing.assert_allclose(found @ found.T, wanted @ wanted.T)
    assert spec.counted.rows.n == 150


@pytest.mark.slow
def test_each_copy_of_an_ordinal_row_has_scores_of_its_own():
    model = bfa.factor_analysis(rated(survey(150))[FOUR], 1, weights=WEIGHTS, ordinal=True)
    spec = spec_of(model)
    repeated = assemble(spec.counted)
    scores = np.random.default_rng(0).normal(size=(150, 1))
    is_first = np.diff(np.repeat(np.arange(150), COUNTS), prepend=-1) > 0
    own = np.zeros((150, 1))
    own[COUNTS > 0] = scores[is_first]
    found = log_density(model, scores=own, copied_scores=scores[~is_first])
    # The scores of rows that do not count keep their prior.
    unused = -np.sum(COUNTS == 0) * np.log(2 * np.pi) / 2
    assert found - unused == pytest.approx(log_density(repeated, scores=scores))


def test_the_scale_of_the_weights_and_the_order_of_the_rows_do_not_matter():
    table = gapped(survey(150))[FOUR].assign(w=np.random.default_rng(0).gamma(2, size=150))
    power = spec_of(bfa.factor_analysis(table, 1, weights="w")).power
    other = table.assign(w=table["w"] * 1e6)[::-1]
    np.testing.assert_allclose(
        spec_of(bfa.factor_analysis(other, 1, weights="w")).power[::-1], power
    )


@pytest.mark.parametrize("ordinal", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_informative_weights_give_back_the_population(ordinal):
    cuts = {"thresholds": [-1, 0, 1]} if ordinal else {}
    people = bfa.simulate([0.7] * 4, 12_000, with_scores=True, random_seed=0, **cuts)
    chance = np.where(people.pop("F1").abs() > 1, 0.5, 0.1)
    drawn = people.assign(w=1 / chance)[np.random.default_rng(0).random(12_000) < chance]
    for robust in ("auto", False):
        model = bfa.factor_analysis(drawn, 1, weights="w", ordinal=ordinal)
        fit = sampled(model, 150, tune=50, robust=robust)
        # Without the weights it is 0.66.
        assert stacked(fit, "communality").mean() == pytest.approx(0.49, abs=0.03)


def test_rounding_keeps_the_moments_better_than_chance():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(2000, 8)), rng.uniform(0, 0.6, 2000)
    counts = balanced_counts(weights, values)
    assert set(counts) == {0, 1} and abs(counts.sum() - weights.sum()) < 3
    chance = np.sqrt(np.sum(weights * (1 - weights)))
    assert np.std(values.T * (counts - weights) @ values) < 0.3 * chance


def series(r, n=700, seed=0):
    values = lfilter([1], [1, -r], np.random.default_rng(seed).normal(size=(n, 10)), axis=0)
    return pd.DataFrame(values, pd.date_range("2020", periods=n))


def test_autocorrelated_series_count_as_bartlett_says():
    counted = spec_of(bfa.ibp(series(0.75))).table.n_counted
    # It errs on the low side, since the design effect is itself an estimate.
    assert 0.65 < counted / (700 * (1 - 0.75**2) / (1 + 0.75**2)) < 1
    shuffled = series(0.75).rename_axis("day").reset_index().sample(frac=1, random_state=0)
    as_text = shuffled.assign(day=shuffled["day"].astype(str))
    assert spec_of(bfa.ibp(as_text, time="day")).table.n_counted == counted
    assert spec_of(bfa.ibp(series(0.75), time=False)).table.power is None
    assert spec_of(bfa.ibp(series(0.0))).table.scheme.columns == {}


@pytest.mark.slow
def test_independent_series_get_no_factor():
    fit, naive = (sampled(bfa.ibp(series(0.8), time=time), 150, tune=100) for time in (None, False))
    assert bfa.factor_count(fit).idxmax() == 0 < bfa.factor_count(naive).idxmax()
    assert f"700 rows count as {table_of(fit).n_counted}" in str(bfa.summary(fit))


@pytest.mark.slow
def test_classes_that_differ_by_chance_give_no_finding():
    rng, classes = np.random.default_rng(0), np.arange(1000) // 25
    table = bfa.simulate([0.7] * 8, 1000, random_seed=0) + 0.4 * rng.normal(size=(40, 8))[classes]
    fit, naive = (
        sampled(bfa.factor_analysis(table, 1, group=classes % 2, cluster=cluster), 150, tune=100)
        for cluster in (classes, None)
    )
    assert (
        bfa.departures(fit)["probability"].max() < 0.5 < bfa.departures(naive)["probability"].max()
    )


def test_the_variance_of_a_stratified_total_is_the_textbooks():
    cluster, stratum = np.array([0, 0, 1, 2, 3, 3, 4]), np.array([0, 0, 0, 1, 1, 1, 1])
    units = Units(Scheme(cluster, stratum), np.zeros(7, int), np.ones(7))
    contrasts = units.contrasts(units.totals(np.arange(7.0)[:, None] ** 2))
    assert np.sum(contrasts**2) == pytest.approx(
        2 * np.var([1, 4], ddof=1) + 3 * np.var([9, 41, 36], ddof=1)
    )


def test_merged_units_keep_the_variance_of_a_sorted_table():
    values = np.sort(np.random.default_rng(0).normal(size=(20_000, 1)), axis=0)
    units = Units(Scheme(), np.zeros(20_000, int), np.ones(20_000), most=1000)
    assert np.sum(units.contrasts(units.totals(values)) ** 2) == pytest.approx(20_000, rel=0.15)


def test_a_tall_table_whose_gaps_depend_on_answers_gets_the_full_likelihood():
    table = bfa.simulate([0.7] * 6, 45_000, thresholds=[-1, 0, 1], random_seed=0)
    chance = np.random.default_rng(0).random(45_000)
    at_random, related = (
        table.assign(x1=table["x1"].mask(chance < share))
        for share in (0.1, 0.3 * (table["x2"] > 3))
    )
    assert isinstance(spec_of(bfa.ibp(at_random)).response, Polychoric)
    assert not isinstance(spec_of(bfa.ibp(related)).response, Polychoric)
