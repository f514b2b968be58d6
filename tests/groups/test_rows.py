"""Densities, scores and imputations of rows, against dense algebra on the raw parameters."""

import warnings

import numpy as np
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.comparison.folds import Split
from bayesfa.comparison.importance import importance_loo
from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.refits import Refitter, _Path
from bayesfa.comparison.row_densities import evaluate
from bayesfa.core.saved import stacked, table_of
from bayesfa.fits.conditional import row_log_likelihood
from bayesfa.fits.unadjusted import own_posterior
from tests.groups.conftest import GAPPED, ITEMS, PATTERN, PUPILS, columns, quick, raw_law


def first_draw(fit, rotation=None):
    return bfa.align(fit, rotation).isel(chain=[0], draw=[0])


@pytest.mark.parametrize(
    ("kind", "rotation"),
    [
        ("search", None),
        ("student_t", None),
        ("unseen", None),
        ("exploratory", "oblimin"),
        ("exploratory", "varimax"),
        ("configural", "oblimin"),
        ("covariates", "oblimin"),
    ],
)
def test_the_log_likelihood_is_the_model_s_before_and_after_align(fit_of, kind, rotation):
    fit = own_posterior(fit_of(kind))
    table, (mean, loadings, _, covariance, noise, _) = table_of(fit), raw_law(fit, 7)
    nu = stacked(fit, "nu")[7] if kind == "student_t" else np.inf
    stored = fit["log_likelihood"]["x"].to_numpy()
    for i in range(0, 301, 13):
        seen = ~np.isnan(table.values[i])
        matrix = loadings[i] @ covariance[i] @ loadings[i].T + np.diag(noise[i])
        law = stats.multivariate_t(mean[i, seen], matrix[np.ix_(seen, seen)], df=nu)
        assert stored[0, 7, i] == pytest.approx(law.logpdf(table.values[i, seen]))
    again = row_log_likelihood(bfa.align(fit, rotation), table)
    np.testing.assert_allclose(again, stored.reshape(again.shape))


def test_adjusted_rows_have_their_own_mean(fit_of):
    fit = own_posterior(fit_of("ibp"))
    draw = fit["posterior"].to_dataset().isel(chain=0, draw=3)
    u = (PUPILS["school"] == "Pasteur").to_numpy(float)
    mean = draw["item_mean"].values + np.outer(u - u.mean(), draw["direct_effects"].values[0])
    corr = draw["loadings"].values @ draw["loadings"].values.T + np.diag(draw["uniqueness"])
    law = stats.multivariate_normal(cov=corr * np.outer(draw["item_sd"], draw["item_sd"]))
    np.testing.assert_allclose(fit["log_likelihood"]["x"][0, 3], law.logpdf(PUPILS[ITEMS] - mean))
    slopes = np.polyfit(u, PUPILS[ITEMS], 1)[0]
    np.testing.assert_allclose(stacked(fit, "direct_effects").mean(0)[0], slopes, atol=0.06)


@pytest.mark.parametrize(("kind", "rotation"), [("search", None), ("exploratory", "oblimin")])
def test_scores_and_gaps_are_the_conditional_normal_s(fit_of, kind, rotation):
    fit, (mean, loadings, prior, covariance, noise, _) = (
        own_posterior(fit_of(kind)),
        raw_law(fit_of(kind), 0),
    )
    one, table = first_draw(fit, rotation), table_of(fit)
    label = "Pasteur" if kind == "search" else "Grant-White"
    reference = bfa.select_group(one, label)["posterior"]
    # Loadings times scores are the same on any axes, which gives the map between them.
    ours = (reference["loadings"] * reference["item_sd"])[0, 0].to_numpy()
    to_ours = np.linalg.lstsq(ours, loadings[np.argmax(PUPILS["school"] == label)])[0]
    scores, filled = bfa.factor_scores(one), bfa.impute(one)
    for i in range(0, 301, 7):
        seen, shared = ~np.isnan(table.values[i]), loadings[i] @ covariance[i]
        matrix = shared @ loadings[i].T + np.diag(noise[i])
        gain = np.linalg.solve(matrix[np.ix_(seen, seen)], shared[seen]).T
        change = gain @ (table.values[i] - mean[i])[seen]
        doubt = to_ours @ (covariance[i] - gain @ shared[seen]) @ to_ours.T
        np.testing.assert_allclose(scores["score"][i], to_ours @ (prior[i] + change), atol=1e-8)
        np.testing.assert_allclose(scores["score_sd"][i], np.sqrt(np.diag(doubt)))
        np.testing.assert_allclose(
            filled["value"][i, ~seen], (mean[i] + loadings[i] @ change)[~seen]
        )


def test_ordinal_rows_agree_with_a_grid(fit_of):
    fit = own_posterior(fit_of("ordinal"))
    one, table = first_draw(fit), table_of(fit)
    mean, loadings, _, covariance, noise, cuts = raw_law(fit, 0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    z, weights = (
        np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2),
        np.outer(weights, weights).ravel(),
    )
    logs, filled = evaluate(one, table).values[0], bfa.impute(one)
    for i in range(5, 301, 20):
        location = mean[i] + z @ (loadings[i] @ np.linalg.cholesky(covariance[i])).T
        edges = np.pad(cuts[i].reshape(4, 2), [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        chances = np.diff(stats.norm.cdf(edges, location[:, :4, None], noise[i, :4, None] ** 0.5))
        mass = weights / (2 * np.pi)
        for j in np.flatnonzero(~np.isnan(row := table.values[i])):
            density = stats.norm.pdf(row[j], location[:, j], noise[i, j] ** 0.5)
            mass = mass * (chances[:, j, int(row[j])] if j < 4 else density)
        assert logs[i] == pytest.approx(np.log(mass.sum()), abs=0.02)
        for j in np.flatnonzero(np.isnan(row[:4])):
            expected = mass @ chances[:, j] / mass.sum()
            np.testing.assert_allclose(filled["probability"][i, j], expected, atol=0.01)


def test_new_rows_get_what_the_same_fitted_rows_get(fit_of):
    fit, at = bfa.align(fit_of("search")), [300, 2, 200, 5]
    for function, name in ((bfa.factor_scores, "score"), (bfa.impute, "value")):
        np.testing.assert_allclose(function(fit, GAPPED.loc[at])[name], function(fit)[name][at])
    density = np.exp(fit["log_likelihood"]["x"]).mean(["chain", "draw"])[at]
    np.testing.assert_allclose(bfa.log_density(fit, GAPPED.loc[at]), np.log(density))
    view = bfa.select_group(fit, "Grant-White")
    np.testing.assert_allclose(
        bfa.factor_scores(view)["score"], bfa.factor_scores(fit)["score"][156:]
    )
    with pytest.raises(bfa.DataError, match="did not have: 'school'"):
        bfa.factor_scores(view, GAPPED)


def test_a_row_without_answers_has_the_prior_of_its_group_and_covariates(fit_of):
    fit = bfa.align(fit_of("search"))
    rows = PUPILS.loc[[200, 201]].assign(
        **dict.fromkeys(ITEMS, np.nan), school=["Grant-White", None]
    )
    scores, means = (
        bfa.factor_scores(fit, rows),
        fit["posterior"].to_dataset().mean(["chain", "draw"]),
    )
    age = PUPILS["age"][200] - PUPILS["age"].mean()
    expected = means["factor_mean"].sel(group="Grant-White") + age * means["factor_slopes"][0]
    np.testing.assert_allclose(scores["score"][0], expected)
    assert scores["score"][1].isnull().all()


def test_score_draws_are_plausible_values_for_a_covariate():
    rng, n = np.random.default_rng(0), 3000
    age = rng.normal(size=n)
    factor = 0.5 * age + np.sqrt(0.75) * rng.normal(size=n)
    items = 0.6 * factor[:, None] + 0.8 * rng.normal(size=(n, 5))
    fit = quick(bfa.factor_analysis(items, 1, covariates=age, invariance="scalar"))
    draws = bfa.factor_scores(fit, draws=20, random_seed=1)["score_draws"][..., 0].to_numpy()
    # The standard error is 0.017. Without the covariate the correlation would be 0.37.
    assert np.mean([np.corrcoef(d, age)[0, 1] for d in draws]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_loo_is_conditional_on_the_groups_and_agrees_with_refits():
    table, quiet = columns("school"), {"cores": 1, "progressbar": False}
    fits = {
        level: quick(bfa.confirmatory(table, PATTERN, group="school", invariance=level), 600)
        for level in ("metric", "strict")
    }
    fits["pooled"] = quick(bfa.confirmatory(table, PATTERN), 600)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        results = {name: bfa.loo(fit, **quiet) for name, fit in fits.items()}
        # By lavaan's AIC the metric model leads the strict one by 14 and the pooled one by 27.
        assert bfa.compare(results, **quiet).index.tolist() == ["metric", "strict", "pooled"]
        pairs = [(np.delete(np.arange(301), row), [row]) for row in (3, 290)]
        exact = bfa.kfold(fits["metric"], pairs, refit_draws=300, **quiet).elpd_i
    np.testing.assert_allclose(results["metric"].elpd_i[[3, 290]], exact, atol=0.15)
    with pytest.raises(bfa.DataError, match="cut across groups"):
        bfa.kfold(fits["metric"], table["school"], **quiet)


def test_the_bridge_adds_a_row_with_its_group_and_regressors(fit_of):
    refitter = Refitter.of(fit_of("search"), 25, 0)
    whole, split = refitter.spec.table, Split(np.array([200]))
    path = _Path(refitter, refitter.without(split), 200, [])
    rows = path.rows(split.training(301), 1.0)
    order = np.append(split.training(301), 200)
    for name in ("values", "group", "regressors"):
        np.testing.assert_allclose(getattr(rows, name), getattr(whole, name)[order])
    assert table_of(path.stage(0.5)[1]).group[-1] == whole.group[200]


def test_ordinal_items_can_be_adjusted():
    rng, batch, effects = np.random.default_rng(0), np.arange(800) % 2, np.array([1, 0, 0, 0, -0.5])
    latent = 0.7 * rng.normal(size=(800, 1)) + np.sqrt(0.51) * rng.normal(size=(800, 5))
    codes = np.digitize(latent + np.outer(batch, effects), [-0.5, 0.5, 1.2])
    fit = quick(bfa.factor_analysis(codes, 1, adjust_for=batch, ordinal=True))
    # Their standard error is 0.08.
    np.testing.assert_allclose(bfa.summary(fit).direct_effects["mean"], effects, atol=0.25)
    assert bfa.residuals(fit)["mean"].abs().max() < 0.08
    assert np.isfinite(importance_loo(fit, Effort(1, False)).elpd).all()
