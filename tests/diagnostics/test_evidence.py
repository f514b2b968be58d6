import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.diagnostics.influence import influence, spoilt_items
from tests.kinds import sampled, simulated

ONE = np.full((8, 1), 0.7)


def quick(model):
    return bfa.align(sampled(model, draws=250, tune=100, chains=2), n_starts=5)


def found(fit, start):
    """Short chains fail on their ESS too, so pick out one problem."""
    return " ".join(text for text in bfa.diagnose(fit).problems if text.startswith(start))


def noted(fit):
    """A robust fit gets a note on its rows, where the model's own posterior gets a problem."""
    return " ".join(text for text in bfa.diagnose(fit).notes if text.startswith("The rows"))


@pytest.mark.slow
def test_noise_is_not_a_factor_and_a_modest_factor_is():
    def lost(size, seed):
        rows = simulated(np.full((6, 1), size), 100, seed)
        return bfa.diagnose(quick(bfa.factor_analysis(rows, 1))).undetermined == ["F1"]

    assert sum(lost(0.0, seed) for seed in range(6)) >= 5
    assert not any(lost(0.55, seed) for seed in range(3))


@pytest.mark.slow
def test_wide_noise_is_not_a_factor():
    tables = np.random.default_rng(0).normal(size=(4, 30, 200))
    assert sum(bool(found(quick(bfa.factor_analysis(t, 1)), "Not found")) for t in tables) >= 3


def test_a_surplus_factor_is_not_found():
    assert "fewer factors" in found(quick(bfa.factor_analysis(simulated(ONE, 200), 2)), "Not found")


def test_tables_and_figures_mark_a_factor_that_was_not_found():
    rows = pd.DataFrame(simulated(ONE * (np.arange(8) < 4)[:, None], 200), columns=list("abcdefgh"))
    fit = quick(bfa.confirmatory(rows, {"real": list("abcd"), "noise": list("efgh")}))
    assert bfa.diagnose(fit).undetermined == ["noise"]
    assert "(standardised). Not found: noise" in bfa.summary(fit).to_text("loadings")
    assert "not found" in str(bfa.reliability(fit).attrs["notes"])
    with pytest.warns(bfa.ConvergenceWarning, match="Not found: noise"):
        bfa.factor_scores(fit, max_draws=5)
    titles = [" ".join(ax.get_title().split()) for ax in bfa.plot_loadings(fit).axes]
    assert titles == ["real", "noise (not found)"]


def test_the_sign_of_a_very_rare_item_is_noted():
    rows = pd.DataFrame(simulated(ONE, 200) > 0).astype(int)
    rows["rare"] = (rows.index == (rows.sum(axis=1) - 4).abs().idxmin()).astype(int)
    notes = bfa.diagnose(quick(bfa.factor_analysis(rows, 1, ordinal=True))).notes
    assert any("usual answer to rare, too few" in note for note in notes)


@pytest.mark.slow
def test_skew_is_noted_and_the_remedy_cures_it():
    skewed = pd.DataFrame(np.exp(simulated(ONE, 500) * 0.7))
    assert "skewed=[" in noted(quick(bfa.factor_analysis(skewed, 1)))
    cured = quick(bfa.factor_analysis(skewed, 1, skewed=True))
    assert not found(cured, "The rows") and not noted(cured)


@pytest.mark.slow
def test_counts_are_sent_to_their_model_and_not_checked_as_normal_there():
    rows = bfa.simulate(ONE, 300, counts=True, means=1, random_seed=0)
    plain = bfa.diagnose(quick(bfa.factor_analysis(rows, 1)))
    assert "offset=" in " ".join(plain.problems + plain.notes)
    cured = quick(bfa.factor_analysis(rows, 1, counts=True))
    assert not found(cured, "The rows") and "counts=" not in str(bfa.diagnose(cured))


@pytest.mark.slow
def test_heavy_tails_fail_and_the_remedy_cures_it():
    rows = simulated(ONE, 400) / np.sqrt(np.random.default_rng(1).chisquare(4, (400, 1)) / 4)
    own = sampled(bfa.factor_analysis(rows, 1), draws=250, tune=100, chains=2, robust=False)
    assert "student_t" in found(own, "The rows")
    cured = quick(bfa.factor_analysis(rows, 1, likelihood="student_t"))
    assert not found(cured, "The rows") and not noted(cured)


def test_ratings_with_a_floor_are_sent_to_the_ordinal_model():
    rows = np.searchsorted([0.8, 1.3, 1.7, 2.1], simulated(ONE, 1000))
    assert "ordinal=" in noted(quick(bfa.factor_analysis(rows, 1, ordinal=False)))


def test_the_row_that_decides_is_named():
    rows = pd.DataFrame(simulated(ONE, 100), index=[f"day {i}" for i in range(100)])
    rows.iloc[17] = [8, -7, 6, 7, -6, 8, 5, 7]
    assert "Row day 17 alone" in found(quick(bfa.factor_analysis(rows, 1)), "The rows")


@pytest.mark.parametrize(
    ("n", "p", "gaps"), [(30, 8, 0), (300, 8, 0.3), (40, 500, 0), (5000, 6, 0)]
)
def test_normal_rows_pass(n, p, gaps):
    loadings, rng, alarms = np.full((p, 1), 0.7), np.random.default_rng(0), 0
    for seed in range(40):
        rows = np.where(rng.random((n, p)) < gaps, np.nan, simulated(loadings, n, seed))
        alarms += len(spoilt_items(influence(rows, loadings, np.full(p, 0.51)))) > 0
    assert alarms <= 2


def test_inflation_is_that_of_an_elliptical_distribution():
    # Rows whose squared radius is scaled by w inflate a correlation's variance by E[w^2] / E[w]^2.
    weight = np.random.default_rng(1).choice([0.5, 3], (100_000, 1), p=[0.8, 0.2])
    measured = influence(simulated(ONE, 100_000) * np.sqrt(weight), ONE, np.full(8, 0.51))
    np.testing.assert_allclose(measured.inflation, 2, rtol=0.08)
