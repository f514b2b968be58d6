import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesfa as bfa
from bayesfa.fits.unadjusted import own_posterior
from tests.kinds import data_of, fit_of, implied


def few(kind):
    return fit_of(kind).isel(draw=slice(5))


def dense(fit):
    sd = fit["posterior"]["item_sd"].values.reshape(-1, 9)
    return implied(fit) * sd[:, :, None] * sd[:, None]


@pytest.mark.parametrize("kind", ["none", "ppca", "confirmatory", "student_t", "covariance"])
def test_covariance_and_precision_are_the_dense_ones(kind):
    fit, chosen = few(kind), np.ix_(range(20), [8, 0, 3], [8, 0, 3])
    np.testing.assert_allclose(bfa.implied_covariance(fit).values.reshape(-1, 9, 9), dense(fit))
    for units, matrices in {"data": dense(fit), "standardised": implied(fit)}.items():
        got = bfa.implied_covariance(fit, units=units, precision=True, items=["x9", "x1", "x4"])
        assert got.dims == ("chain", "draw", "item", "item_") and got["item_"][0] == "x9"
        np.testing.assert_allclose(got.values.reshape(-1, 3, 3), np.linalg.inv(matrices[chosen]))


def test_rotation_leaves_the_covariance_near_the_sample_s(
    holzinger, holzinger_fit, holzinger_draws
):
    rotated, raw = map(bfa.implied_covariance, (holzinger_fit, holzinger_draws))
    np.testing.assert_allclose(rotated, raw, atol=1e-9)
    np.testing.assert_allclose(raw.mean(("chain", "draw")), holzinger.cov(), atol=0.1)


@pytest.mark.parametrize("kind", ["confirmatory", "student_t"])
def test_new_rows_have_scipy_s_density(kind, holzinger):
    fit, new = own_posterior(few(kind)), holzinger.head(3).set_axis(["a", "b", "c"]) + 0.3
    new.iloc[1, :4], new.iloc[2] = np.nan, np.nan
    got = bfa.log_density(fit, new[new.columns[::-1]])
    # Densities are those of the model's own posterior, even if the fit was adjusted.
    fit = own_posterior(fit)
    posterior = fit["posterior"]
    means = posterior["item_mean"].values.reshape(-1, 9)
    tails = posterior["nu"].values.ravel() if "nu" in posterior else np.full(20, np.inf)
    for label, seen in {"a": slice(None), "b": slice(4, None)}.items():
        logs = [
            stats.multivariate_t(mean[seen], matrix[seen, seen] * (1 - 2 / nu), nu).logpdf(
                new.loc[label].iloc[seen]
            )
            for mean, matrix, nu in zip(means, dense(fit), tails, strict=True)
        ]
        assert got[label] == pytest.approx(special.logsumexp(logs) - np.log(20))
    assert np.isnan(got["c"])


def test_the_probabilities_of_all_ordinal_answers_sum_to_one():
    rows = pd.MultiIndex.from_product([range(3)] * 3, names=["x1", "x4", "x7"]).to_frame(
        index=False
    )
    got = bfa.log_density(few("mixed"), rows.reindex(columns=data_of("mixed").columns))
    assert np.exp(got).sum() == pytest.approx(1, abs=0.01)


def test_top_items_of_a_sparse_fit():
    fit = bfa.align(fit_of("buffet"), "sparse")
    table, loadings = bfa.top_items(fit, 4), fit["posterior"]["loadings"].sel(factor="F1")
    mean = loadings.mean(("chain", "draw")).to_pandas()
    top = table.loc["F1"]
    assert list(top.index) == list(mean.abs().nlargest(4).index)
    np.testing.assert_allclose(
        top["inclusion"], fit["alignment"]["inclusion"].sel(factor="F1", item=top.index)
    )
    assert (table["sign"] <= table["inclusion"]).all() and table["inclusion"].min() < 1
    ranks = abs(loadings).to_series().unstack().rank(axis=1, ascending=False, method="max")
    np.testing.assert_allclose(top["in_top"], (ranks <= 4).mean()[top.index])


def test_the_factor_of_the_overall_level_is_told_from_a_contrast():
    truth = np.column_stack([np.full(40, 0.6), np.tile([0.4, -0.4], 20)])
    table = bfa.simulate(truth, 500, sds=np.linspace(1, 3, 40), with_scores=True, random_seed=1)
    items = table.iloc[:, :40]
    with pytest.warns(bfa.ConvergenceWarning):
        fit = bfa.sample(
            bfa.factor_analysis(items, 2), draws=50, tune=50, random_seed=1, progressbar=False
        )
    got = bfa.row_mean_correlation(bfa.align(fit, "target", target=truth, oblique=False))
    expected = table[["F1", "F2"]].corrwith(items.mean(axis=1))
    np.testing.assert_allclose(got["mean"], expected, atol=0.06)
    assert got["mean"].iloc[0] == pytest.approx(expected.iloc[0], abs=0.005)
