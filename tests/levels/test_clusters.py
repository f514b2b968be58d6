"""Densities and scores of whole clusters, against dense algebra and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.core.clusters import Clusters
from bayesfa.core.saved import table_of
from bayesfa.fits.sampled import free_draws
from bayesfa.models.spec import Spec
from bayesfa.scores.cluster_scores import cluster_log_likelihood
from tests.kinds import sampled
from tests.levels.conftest import GAPPED, ITEMS, PLAIN, ROOMS
from tests.sampling.test_levels_joint import dense

pytestmark = pytest.mark.slow


def one_draw(fit):
    return fit.isel(chain=[0], draw=[7])


def cluster_laws(fit):
    """Yield each cluster's rows, and the mean and covariance of their standardised cells."""
    spec = Spec.from_fit(fit)
    mean, within, between, _ = (own[0] for own in dense(spec, free_draws(fit, spec)))
    for c in range(len(clusters := Clusters(spec.table))):
        at = np.flatnonzero(clusters.of_row == c)
        covariance = np.kron(np.eye(len(at)), within) + np.kron(np.ones((len(at),) * 2), between)
        yield at, mean[at].ravel(), covariance


@pytest.mark.parametrize("kind", ["plain", "shared", "covariates", "paths", "buffets"])
def test_a_clusters_density_is_the_dense_one(kind, fit_of):
    fit = one_draw(bfa.align(fit_of(kind)))
    spec, expected = Spec.from_fit(fit), []
    for at, mean, covariance in cluster_laws(fit):
        cells = ((spec.observed[at] - spec.centre) / spec.scale).ravel()
        seen = ~np.isnan(cells)
        law = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
        expected.append(law.logpdf(cells[seen]) - np.log(np.tile(spec.scale, len(at))[seen]).sum())
    np.testing.assert_allclose(cluster_log_likelihood(fit, spec.table)[0][0], expected, rtol=1e-6)


def test_an_ordinal_clusters_probability_is_the_dense_one(fit_of):
    fit = one_draw(fit_of("ordinal"))
    spec, misses = Spec.from_fit(fit), []
    cuts, table = dense(spec, free_draws(fit, spec))[3][0], spec.table
    got = cluster_log_likelihood(fit, table)[0][0]
    for c, (at, mean, covariance) in enumerate(cluster_laws(fit)):
        if len(at) > 3:
            continue
        cells = ((spec.observed[at] - spec.centre) / spec.scale).ravel()
        item = np.tile(np.arange(table.n_items), len(at))
        a, b = (np.flatnonzero(~np.isnan(cells) & (table.is_ordinal[item] == x)) for x in (0, 1))
        gain = np.linalg.solve(covariance[np.ix_(a, a)], covariance[np.ix_(a, b)]).T
        left = covariance[np.ix_(b, b)] - gain @ covariance[np.ix_(a, b)]
        given = stats.multivariate_normal(
            mean[b] + gain @ (cells[a] - mean[a]),
            left,
            seed=0,
            abseps=0,
            releps=1e-3,
            maxpts=200_000,
        )
        edges = [
            np.r_[-40, cuts[table.threshold_items == item[i]], 40][int(cells[i]) :][:2] for i in b
        ]
        low, high = np.transpose(edges)
        exact = stats.multivariate_normal(mean[a], covariance[np.ix_(a, a)]).logpdf(cells[a])
        exact += np.log(given.cdf(high, lower_limit=low)) - np.log(spec.scale[item[a]]).sum()
        misses.append(got[c] - exact)
    assert len(misses) > 8
    assert np.abs(misses).max() < 0.03


def test_scores_are_the_dense_conditional_ones(fit_of):
    fit = one_draw(bfa.align(fit_of("plain"), "oblimin"))
    scores, spec = bfa.factor_scores(fit), Spec.from_fit(fit)
    posterior = fit.posterior.to_dataset().isel(chain=0, draw=0)
    loadings = (posterior["loadings"] * posterior["item_sd"]).to_numpy() / spec.scale[:, None]
    within, between = loadings @ posterior["factor_corr"].to_numpy()
    for c, (at, mean, covariance) in enumerate(cluster_laws(fit)):
        cells = ((spec.observed[at] - spec.centre) / spec.scale).ravel()
        crossed = np.hstack(
            [np.kron(np.eye(len(at)), within[:, :2]), np.tile(between[:, 2:], (len(at), 1))]
        )
        gain = np.linalg.solve(covariance, crossed).T
        for name, expected in (
            ("", gain @ (cells - mean)),
            ("_sd", np.sqrt(1 - np.vecdot(gain, crossed.T))),
        ):
            got = np.append(scores[f"score{name}"][at], scores[f"cluster_score{name}"][c])
            np.testing.assert_allclose(got, expected, atol=1e-7)


def test_new_clusters_have_the_scores_of_the_same_fitted_ones(fit_of):
    fit, rooms = bfa.align(fit_of("paths")), ["r3", "r11"]
    rows = GAPPED[GAPPED["room"].isin(rooms)]
    fitted, new = (
        bfa.factor_scores(fit, data, max_draws=20)
        for data in (None, rows.assign(room="new " + rows["room"]))
    )
    np.testing.assert_allclose(new["score"], fitted["score"].sel(obs=rows.index))
    np.testing.assert_allclose(
        new["cluster_score_sd"].sel(cluster=["new r3", "new r11"]),
        fitted["cluster_score_sd"].sel(cluster=rooms),
    )
    with pytest.raises(bfa.DataError, match="room"):
        bfa.factor_scores(fit, rows.drop(columns="room"))
    with pytest.raises(bfa.DataError, match=r"'size'.*varies within the cluster"):
        bfa.factor_scores(fit, rows.assign(size=np.arange(len(rows)) / len(rows)))


@pytest.mark.parametrize("kind", ["covariates", "ordinal"])
def test_draws_of_scores_have_their_means_and_sds(kind, fit_of):
    scores = bfa.factor_scores(bfa.align(fit_of(kind), "oblimin"), draws=True, random_seed=1)
    for name in ("score", "cluster_score"):
        z = (scores[f"{name}_draws"] - scores[name]) / scores[f"{name}_sd"]
        assert abs(z.mean()) < 0.03
        assert z.std() == pytest.approx(1, abs=0.03)


def test_loo_is_near_refits_and_chooses_both_counts():
    fits = {
        counts: sampled(
            bfa.factor_analysis(PLAIN, counts[0], cluster="room", between=counts[1]), 1000
        )
        for counts in [(1, 2), (2, 1), (2, 2), (3, 2), (2, 3)]
    }
    fits["one level"] = sampled(bfa.factor_analysis(PLAIN, 2, cluster="room"))
    table = bfa.compare(fits, progressbar=False)
    assert table.index[table["smallest_adequate"]].tolist() == [(2, 2)]
    assert table.index[-1] in ("one level", (1, 2))
    folded = bfa.kfold(fits[2, 2], 20, refit_draws=150, progressbar=False)
    assert folded.n_data_points == ROOMS["room"].nunique()
    assert folded.elpd == pytest.approx(table.loc[[(2, 2)], "elpd"].item(), abs=6)
    with pytest.raises(ValueError, match="whole clusters"):
        bfa.kfold(fits[2, 2], np.arange(len(PLAIN)) % 3)


def test_an_item_of_the_cluster_counts_once(fit_of):
    fit = fit_of("paths")
    flat = sampled(bfa.factor_analysis(GAPPED[[*table_of(fit).items, "room"]], 1, cluster="room"))
    with pytest.raises(bfa.DataError, match="once"):
        bfa.compare({"two": fit, "one": flat})


def test_residuals_of_balanced_clusters_are_those_of_the_analysis_of_variance():
    rows = PLAIN.groupby("room").filter(lambda own: len(own) >= 6).groupby("room").head(6)
    rows[ITEMS] += np.random.default_rng(0).normal(size=(60, 8))[pd.factorize(rows["room"])[0]]
    fit = sampled(bfa.factor_analysis(rows, 1, cluster="room", between=1), 100)
    means = rows.groupby("room").mean()
    deviations = rows[ITEMS] - means.loc[rows["room"]].to_numpy()
    within = deviations.T @ deviations / (len(rows) - len(means))
    observed = bfa.residuals(fit)["observed"]
    for level, covariance in {"within": within, "between": means.cov(ddof=0) - within / 6}.items():
        corr = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        expected = [corr.loc[pair] for pair in observed[level].index]
        np.testing.assert_allclose(observed[level], expected, atol=1e-3)


def light_and_heavy():
    """Return clusters, and their rows with a kurtosis of 3 and of 6 within them."""
    rng, room = np.random.default_rng(0), np.arange(2000) % 200
    normal = 0.7 * rng.normal(size=(2000, 1)) + 0.7 * rng.normal(size=(2000, 5))
    shared = 0.5 * rng.normal(size=(200, 1))[room] + 0.2 * rng.normal(size=(200, 5))[room]
    return room, [normal + shared, normal * np.sqrt(rng.exponential(size=(2000, 1))) + shared]


@pytest.mark.slow
def test_the_buffets_intervals_allow_for_heavy_tails_too():
    room, (_, table) = light_and_heavy()

    def width(model, robust):
        draws = sampled(model, 500, robust=robust).posterior["communality"].sel(level="within")
        return draws.quantile([0.055, 0.945], ["chain", "draw"]).diff("quantile").mean()

    needed = width(bfa.factor_analysis(table, 1, cluster=room, between=1), True)
    buffets = bfa.ibp(table, cluster=room, between=True)
    assert width(buffets, False) < needed < width(buffets, "auto") < 1.4 * needed


def test_robust_intervals_widen_for_heavy_tails_alone():
    (room, tables), ratios = light_and_heavy(), []
    for table in tables:
        model = bfa.factor_analysis(table, 1, cluster=room, between=1)
        plain, robust, default = (
            sampled(model, 500, robust=x).posterior["communality"].std(["chain", "draw"])
            for x in (False, True, "auto")
        )
        ratios.append([(own / plain).mean("item").to_numpy() for own in (robust, default)])
    np.testing.assert_allclose(ratios, [[[1, 1], [1, 1]], [[2**0.5, 1]] * 2], atol=0.13)
    assert (ratios[0][1] == 1).all()
