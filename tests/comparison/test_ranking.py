from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.comparison.model_weights import stacking_weights
from tests.comparison.small import QUIET, sample
from tests.scores.scored import fit_of


def test_a_sweep_s_table_is_arviz_s_with_the_gains_and_the_smallest_adequate(holzinger_loo):
    table = bfa.compare(holzinger_loo)
    theirs = az.compare({str(k): result for k, result in holzinger_loo.items()}, round_to="none")
    numbers = ["rank", "elpd", "se", "p", "elpd_diff", "dse"]
    np.testing.assert_allclose(table[numbers], theirs[numbers])
    np.testing.assert_allclose(table["weight"], theirs["weight"], atol=0.005)
    assert table.index[table["smallest_adequate"]].tolist() == [3]
    assert not table["warning"].any()
    pair = bfa.compare({k: holzinger_loo[k] for k in (1, 2)})
    assert table.loc[2, "gain"] == pytest.approx(-pair.loc[1, "elpd_diff"])
    assert table.loc[2, "gain_se"] == pytest.approx(pair.loc[1, "dse"])
    assert np.isnan(table.loc[1, "gain"])
    az.plot_compare(table, backend="none")


@pytest.mark.parametrize("weights", ["stacking", "bb-pseudo-bma", "pseudo-bma"])
def test_weights_are_the_same_for_rows_whose_density_underflows(holzinger_loo, weights):
    wide = {
        k: replace(result, elpd=result.elpd - 5000 * 301, elpd_i=result.elpd_i - 5000)
        for k, result in holzinger_loo.items()
    }
    first, second = (bfa.compare(results, weights=weights) for results in (holzinger_loo, wide))
    np.testing.assert_allclose(first[["weight", "se"]], second[["weight", "se"]], atol=1e-4)


@pytest.mark.parametrize(("n", "scale"), [(40, 1000), (2000, 0.01), (200_000, 1)])
def test_stacking_weights_meet_the_conditions_for_an_optimum(n, scale):
    noise = np.random.default_rng(0).normal(0, 0.3, (5, n))
    pointwise = scale * (noise - np.array([3, 1, 0, 0, 0.02])[:, None])
    weights, density = stacking_weights(pointwise), np.exp(pointwise - pointwise.max(axis=0))
    assert weights.sum() == pytest.approx(1)
    assert np.all((density / (weights @ density)).mean(axis=1) < 1 + 1e-5)


def test_shuffled_columns_are_the_same_data(holzinger, holzinger_loo):
    shuffled = sample(bfa.factor_analysis(holzinger.iloc[:, ::-1], 2))
    table = bfa.compare({("FA", 2): holzinger_loo[2], ("shuffled", 2): shuffled}, **QUIET)
    assert -table["elpd_diff"].iloc[1] < 4 * np.linalg.norm(table["error"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.iloc[1:], "301 against 300"),
        (lambda table: table.iloc[::-1], "another order"),
        (lambda table: table.drop(columns="x3"), "only one has x3"),
        (lambda table: table.assign(x2=table["x2"] * 10), "values differ in x2"),
        (lambda table: table.assign(x2=table["x2"].mask(table.index == 3)), "values differ in x2"),
        (lambda table: bfa.Covariance(table.cov(), 301), "'other' needs the rows"),
    ],
)
def test_other_data_is_refused(holzinger, holzinger_sweep, change, message):
    with pytest.raises(bfa.DataError, match=message):
        bfa.compare({"one": holzinger_sweep[1], "other": fit_of(bfa.ppca(change(holzinger), 1))})


def test_probabilities_are_not_ranked_against_densities(holzinger):
    fits = {
        name: fit_of(bfa.factor_analysis(holzinger.round(), 1, ordinal=ordinal))
        for name, ordinal in {"normal": False, "ordinal": ["x1"]}.items()
    }
    with pytest.raises(bfa.DataError, match=r"x1 as ordinal.*densities") as caught:
        bfa.compare(fits)
    assert "'normal' with ordinal=['x1']" in str(caught.value)
    assert "'ordinal' with ordinal=False" in str(caught.value)


def test_a_sweep_that_ends_while_the_elpd_rises_marks_nothing(holzinger, holzinger_loo):
    table = bfa.compare({k: holzinger_loo[k] for k in (1, 2)})
    assert not table["smallest_adequate"].any()
    assert "more factors" in table.loc[2, "warning"]
    table = bfa.compare({k: holzinger_loo[k] for k in (3, 4)})
    assert "Fewer factors" in table.loc[3, "warning"]
    # Three items identify no second factor.
    fits = {k: sample(bfa.factor_analysis(holzinger[["x4", "x5", "x6"]], k)) for k in (0, 1)}
    assert bfa.compare(fits, **QUIET)["smallest_adequate"].to_dict() == {1: True, 0: False}


def test_training_windows_are_compared_on_the_same_test_rows(holzinger_sweep):
    fit, future = holzinger_sweep[1], range(250, 301)
    results = {n: bfa.kfold(fit, [(range(250 - n, 250), future)], **QUIET) for n in (100, 250)}
    table = bfa.compare(results)
    assert table["elpd_diff"].min() == pytest.approx(-abs(results[100].elpd - results[250].elpd))
    with pytest.raises(ValueError, match="different training rows"):
        bfa.compare(results | {"fit": fit})


def test_a_fit_beside_a_kfold_result_gets_its_folds(holzinger_sweep, holzinger_loo):
    halves = bfa.kfold(holzinger_sweep[1], np.arange(301) % 2, **QUIET)
    table = bfa.compare({"result": halves, "fit": holzinger_sweep[1]}, **QUIET)
    pd.testing.assert_series_equal(table["elpd"], pd.Series(halves.elpd, table.index, name="elpd"))
    with pytest.raises(ValueError, match="same folds"):
        bfa.compare({"K-fold": halves, "LOO": holzinger_loo[2]})

    hidden = replace(halves, elpd=halves.elpd - 30.1, elpd_i=halves.elpd_i - 0.1, shortfall=50)
    with pytest.warns(bfa.ConvergenceWarning, match="max_refits=301"):
        table = bfa.compare({"best": halves, "hidden": hidden})
    assert table["warning"].str.startswith("Ranking unreliable").tolist() == [False, True]
    with pytest.warns(bfa.ConvergenceWarning, match="numerical error of 20"):
        bfa.compare({"best": halves, "noisy": replace(hidden, shortfall=0, mcse=20)})


def test_bad_requests_are_refused(holzinger, holzinger_sweep):
    for fits in ({}, [holzinger_sweep[1]], holzinger_sweep[1]):
        with pytest.raises(TypeError, match="dict of fits"):
            bfa.compare(fits)
    with pytest.raises(TypeError, match="'unsampled' is a Model"):
        bfa.compare({"unsampled": bfa.ppca(holzinger, 1)})
    with pytest.raises(ValueError, match="stacking"):
        bfa.compare(holzinger_sweep, weights="bic")
