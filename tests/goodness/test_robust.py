"""Fit indices and residuals under weights, clusters and non-normal rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesfa as bfa
from bayesfa.classical.moments import GappedRows
from bayesfa.goodness.noncentrality import noncentrality
from tests.kinds import sampled, simulated

ITEMS = [f"x{j}" for j in range(1, 10)]
TEXT = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
PUPILS = bfa.datasets.holzinger_swineford(background=True)
GAPS = PUPILS.assign(x5=PUPILS["x5"].mask(PUPILS["x4"] > 4.5))
RATED = PUPILS.assign(**{x: (3 * PUPILS[x].rank(pct=True)) // 1.01 for x in ITEMS})
KINDS = {
    "normal": (PUPILS, {}),
    "gaps": (GAPS, {}),
    "student_t": (PUPILS, {"likelihood": "student_t"}),
    "groups": (PUPILS, {"group": "school", "invariance": "scalar"}),
    "covariates and gaps": (GAPS, {"covariates": ["age"], "invariance": "scalar"}),
    "ordinal": (RATED, {"ordinal": ITEMS}),
    "ordinal groups": (RATED, {"ordinal": ITEMS, "group": "school", "invariance": "scalar"}),
}

TOO_FEW = pytest.mark.xfail(
    reason="With 150 rows a group, polychoric noise grows faster than a scaling allows for."
)


def fitted(table, robust, text=TEXT, **options):
    model = bfa.confirmatory(table, text, allow=ITEMS, **options)
    return sampled(model, tune=100, chains=1, cores=1, robust=robust)


def scaling(indices):
    return float(indices.attrs["notes"]["rmsea"].split()[-1])


@pytest.mark.parametrize(("statistic", "df"), [(85.306, 24), (22.9, 12), (3.0, 5), (4165.5, 265)])
def test_the_misfit_has_the_limits_of_the_classical_interval(statistic, df):
    found = noncentrality(statistic - df, df, 2 * df, 1.0)
    assert np.mean(found == 0) == pytest.approx(stats.chi2.sf(statistic, df), abs=1e-3)
    for share in (0.05, 0.95):

        def missed(size, share=share):
            return stats.ncx2.sf(statistic, df, size) - share

        limit = 0 if missed(0) > 0 else optimize.brentq(missed, 0, 1e4)
        assert np.quantile(found, share) == pytest.approx(limit, rel=0.01)


@pytest.mark.parametrize("nu", [None, 5.0])
def test_em_counts_a_row_as_often_as_its_weight(nu):
    values = GAPS[ITEMS[3:6]].to_numpy()[:300]
    counts, start = np.arange(300) % 3, (np.zeros(3), np.eye(3))
    weighted, copied = GappedRows(values, nu, counts), GappedRows(values.repeat(counts, 0), nu)
    for ours, theirs in zip(
        weighted.step(np.vstack(start)), copied.step(np.vstack(start)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_whole_weights_give_the_moments_and_the_misfit_of_copied_rows(kind):
    table, options = KINDS[kind]
    # Informative weights that average 1 in each school. At exactly 0, a row would be dropped.
    table = table.sort_values(["school", "x1"]).groupby("school").head(144)
    counts = np.tile([2, 1, 0, 2, 0, 1], 48)
    fits = (
        fitted(table.assign(w=counts + 1e-9), False, weights="w", **options),
        fitted(table.iloc[np.arange(288).repeat(counts)].reset_index(drop=True), False, **options),
    )
    ours, theirs = (bfa.residuals(fit)["observed"].sort_index() for fit in fits)
    # Student-t correlations depend on the posterior of nu.
    np.testing.assert_allclose(ours, theirs, atol=5e-3 if kind == "student_t" else 2e-3)
    ours, theirs = (bfa.fit_indices(fit, replicates=40) for fit in fits)
    for name in ("rmsea", "cfi"):
        assert abs(ours["mean"][name] - theirs["mean"][name]) < 0.5 * theirs["sd"][name]
    assert ours["mean"]["srmr_of_mean"] == pytest.approx(theirs["mean"]["srmr_of_mean"], abs=0.003)
    assert "robust" not in str(ours)
    if kind in ("normal", "gaps"):
        ours, theirs = (bfa.reliability(fit).loc["alpha", "mean"] for fit in fits)
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=TOO_FEW if kind == "ordinal groups" else ()) for kind in KINDS],
)
def test_clusters_of_copies_add_no_evidence_of_misfit(kind):
    table, options = KINDS[kind]
    copies = pd.concat([table.assign(pupil=np.arange(301))] * 3, ignore_index=True)
    once = bfa.fit_indices(fitted(table, True, **options), replicates=40)
    thrice = bfa.fit_indices(fitted(copies, True, cluster="pupil", **options), replicates=40)
    assert scaling(thrice) == pytest.approx(3 * scaling(once), rel=0.1)
    for name in ("rmsea", "cfi"):
        assert abs(thrice["mean"][name] - once["mean"][name]) < 0.5 * once["sd"][name]
        assert thrice["sd"][name] == pytest.approx(once["sd"][name], rel=0.25)


@pytest.mark.slow
def test_heavy_tailed_rows_give_lavaan_s_robust_indices():
    """The figures are from lavaan 0.6.14 with estimator="MLR".

    Its scaling of 1.57 is too small in so few rows, so ours is held to that of elliptical rows.
    """
    table = PUPILS[ITEMS] - PUPILS[ITEMS].mean()
    spread = np.where(np.arange(301) % 5, 1, 2.2)
    table = table.mul(spread, axis=0)
    indices = bfa.fit_indices(fitted(table, True))
    found, kurtosis = indices["mean"], np.mean(spread**4) / np.mean(spread**2) ** 2
    assert found["chi_square"] == pytest.approx(104.166 / kurtosis, rel=0.1)
    assert found["rmsea"] == pytest.approx(0.0959, abs=0.005)
    assert found["cfi"] == pytest.approx(0.9200, abs=0.01)
    plain = bfa.fit_indices(fitted(table, False))["mean"]
    assert plain["chi_square"] == pytest.approx(104.166, rel=0.05)


@pytest.mark.slow
def test_the_residuals_of_copies_are_no_surer():
    copies = pd.concat([PUPILS.assign(pupil=np.arange(301))] * 4, ignore_index=True)
    fits = fitted(PUPILS, True), fitted(copies, True, cluster="pupil")
    once, again = (bfa.residuals(fit)["sd"] for fit in fits)
    assert (again / once).median() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_the_predictive_p_of_a_wide_table_allows_for_clusters():
    rows = simulated(np.full((70, 1), 0.6), 30).repeat(2, axis=0)
    model = bfa.factor_analysis(rows, 1, cluster=pd.Series(np.arange(60) // 2))
    plain, robust = (
        bfa.fit_indices(sampled(model, tune=100, chains=1, cores=1, robust=robust), replicates=40)
        for robust in (False, True)
    )
    assert plain["mean"]["ppp"] < 0.05 < robust["mean"]["ppp"]
