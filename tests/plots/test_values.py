"""The marks in each figure are the numbers that the tables give."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.path import Path
from numpy.testing import assert_allclose
from scipy import stats

import bayesfa as bfa
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.plots.biplot import credible_ellipse

pytestmark = pytest.mark.slow


def rows_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def cells_of(figure):
    return figure.axes[0].collections[0].get_array().filled(np.nan)


def segments_of(ax):
    return np.array(ax.collections[-1].get_segments())


def marks_of(ax, marker):
    return [line.get_xydata() for line in ax.lines if line.get_marker() == marker]


def test_arviz_sets_the_default_interval(holzinger_fit):
    with az.rc_context({"stats.ci_prob": 0.5}):
        figure = bfa.plot_communality(holzinger_fit)
    expected = bfa.summary(holzinger_fit, ci_prob=0.5).communality
    assert_allclose(segments_of(figure.axes[0])[..., 0], expected[["lower", "upper"]])


def test_loadings_are_those_of_the_summary(holzinger_fit):
    expected = bfa.summary(holzinger_fit, sort=True, ci_prob=0.5).loadings
    figure = bfa.plot_loadings(holzinger_fit, sort=True, ci_prob=0.5, factors=["F1", "F2", "F3"])
    for ax in figure.axes:
        table = expected.xs(ax.get_title(), level="factor")
        assert rows_of(figure.axes[0]) == table.index.tolist()
        assert_allclose(segments_of(ax)[..., 0], table[["lower", "upper"]])
        for points, clear in zip(marks_of(ax, "o"), (False, True), strict=True):
            rows = table.iloc[points[:, 1].astype(int)]
            assert_allclose(points[:, 0], rows["mean"])
            assert len(rows) == ((table["lower"] * table["upper"] > 0) == clear).sum()
            assert ((rows["lower"] * rows["upper"] > 0) == clear).all()


def test_a_general_factor_does_not_set_the_order(holzinger_fit):
    fit = bfa.align(holzinger_fit, "bifactor")
    expected = bfa.summary(fit, sort=True).communality.index.tolist()
    assert rows_of(bfa.plot_loading_heatmap(fit, sort=True).axes[0]) == expected


def test_heatmap_follows_the_chosen_items_and_factors(holzinger_fit):
    items, factors = ["x9", "x1", "x5"], ["F3", "F1"]
    figure = bfa.plot_loading_heatmap(holzinger_fit, items=items, factors=factors)
    expected = holzinger_fit.posterior["loadings"].sel(item=items, factor=factors)
    assert_allclose(cells_of(figure), expected.mean(["chain", "draw"]))
    assert rows_of(figure.axes[0]) == items
    written = [float(t.get_text().replace("\N{MINUS SIGN}", "-")) for t in figure.axes[0].texts]
    assert_allclose(written, cells_of(figure).ravel(), atol=0.005)


def test_fixed_zeros_are_blank(confirmed):
    fixed = np.repeat(np.eye(2), 3, axis=0) == 0
    assert (np.isnan(cells_of(bfa.plot_loading_heatmap(confirmed))) == fixed).all()
    assert segments_of(bfa.plot_loadings(confirmed).axes[1])[:, 0, 1].tolist() == [3, 4, 5]


def test_communality_bars_stack_to_one(holzinger_fit):
    ax = bfa.plot_communality(holzinger_fit, sort=True).axes[0]
    expected = bfa.summary(holzinger_fit).communality.sort_values("mean", ascending=False)
    common, unique = ax.containers
    assert rows_of(ax) == expected.index.tolist()
    assert_allclose(common.datavalues, expected["mean"])
    assert_allclose([bar.get_x() + bar.get_width() for bar in unique], 1)
    assert_allclose(segments_of(ax)[..., 0], expected[["lower", "upper"]])


def test_residuals_are_observed_minus_implied(holzinger, holzinger_draws):
    items = ["x7", "x2", "x9", "x1"]
    loadings = own_posterior(holzinger_draws).posterior["loadings"].sel(item=items).to_numpy()
    expected = holzinger[items].corr().to_numpy() - (loadings @ loadings.mT).mean(axis=(0, 1))
    expected[np.triu_indices(4)] = np.nan
    figure = bfa.plot_residuals(holzinger_draws, items=items)
    assert_allclose(cells_of(figure), expected[1:, :-1], atol=1e-10)
    assert rows_of(figure.axes[0]) == items[1:]


def test_wide_fits_show_a_stated_selection(rough):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 1)) + rng.normal(size=(60, 170))
    values[:, 5] = rng.normal(size=60)
    values[:, 160] = values[:, 5] + 0.5 * rng.normal(size=60)
    fit = rough(bfa.factor_analysis(values, 1))

    ax = bfa.plot_communality(fit).axes[0]
    assert len(rows_of(ax)) == 150 and "5" not in rows_of(ax)
    assert "150 of 170" in ax.get_ylabel()
    expected, figure = bfa.residuals(fit)["mean"], bfa.plot_residuals(fit)
    assert "60 of 170" in figure.axes[0].get_xlabel()
    assert np.nanmax(cells_of(figure)) == pytest.approx(expected[5, 160])
    chosen = cells_of(bfa.plot_residuals(fit, items=[160, 7, 5]))
    assert_allclose(chosen, [[expected[7, 160], np.nan], [expected[5, 160], expected[5, 7]]])


@pytest.mark.parametrize("kind", ["ordinal", "covariance"])
def test_a_margin_has_the_residuals_of_the_whole(kind, holzinger, rough, monkeypatch):
    table = holzinger.iloc[:120, :5]
    if kind == "ordinal":
        codes = {"x1": 2, "x3": 4, "x4": 3}
        table = table.assign(**{x: pd.qcut(table[x], n, labels=False) for x, n in codes.items()})
        fit = rough(bfa.factor_analysis(table, 1, ordinal=list(codes)))
    else:
        fit = rough(bfa.factor_analysis(bfa.Covariance(table.cov(), 120), 1))
    whole = cells_of(bfa.plot_residuals(fit, items=["x4", "x2", "x3"]))
    monkeypatch.setattr("bayesfa.plots.heatmaps.MOST_ITEMS", 3)
    assert_allclose(cells_of(bfa.plot_residuals(fit, items=["x4", "x2", "x3"])), whole, atol=1e-6)


def test_an_ellipse_of_normal_draws_is_the_chi_square_contour():
    covariance = np.array([[4, 1.5], [1.5, 1]])
    draws = np.random.default_rng(0).multivariate_normal([3, -1], covariance, 40_000)
    outline = credible_ellipse(draws, 0.8) - [3, -1]
    distances = np.vecdot(outline @ np.linalg.inv(covariance), outline)
    assert_allclose(distances, stats.chi2.ppf(0.8, 2), rtol=0.05)


def test_biplot_shows_the_scores_and_ellipses_that_hold_their_share(holzinger_fit):
    factors = ["F3", "F1"]
    figure = bfa.plot_biplot(holzinger_fit, factors=factors, items=["x9"], rows=[7], ci_prob=0.7)
    ax = figure.axes[0]
    draws = holzinger_fit.posterior["loadings"].sel(item="x9", factor=factors).to_numpy()
    inside = Path(ax.patches[0].get_xy()).contains_points(draws.reshape(-1, 2))
    assert inside.mean() == pytest.approx(0.7, abs=0.005)

    cloud, marked = (
        bfa.factor_scores(holzinger_fit, max_draws=n)["score"].sel(factor=factors)
        for n in (100, 400)
    )
    to_score = ax.child_axes[0].get_xlim()[1] / ax.get_xlim()[1]
    assert_allclose(marks_of(ax, ".")[0] * to_score, cloud, atol=1e-8)
    assert_allclose(marks_of(ax, "s")[0] * to_score, marked.sel(obs=[7]), atol=1e-8)


def test_alignment_turns_rings_into_clouds(holzinger, rough):
    draws = rough(bfa.factor_analysis(holzinger.iloc[:, :6], 2, constraint="none"))
    figure = bfa.plot_alignment(draws, items=["x5"])
    before, after = (marks_of(ax, "o")[0] for ax in figure.axes[:2])
    assert_allclose(np.hypot(*before.T), np.hypot(*after.T))
    assert before.std(axis=0).min() > 0.4 and after.std(axis=0).max() < 0.1


def test_scree_of_a_fit_is_that_of_its_data(holzinger, holzinger_fit):
    expected = np.linalg.eigvalsh(holzinger.corr())[::-1]
    for data in (holzinger, holzinger_fit, bfa.explore(holzinger)):
        shown, above = marks_of(bfa.plot_scree(data, n_components=6).axes[0], "o")
        assert_allclose(shown[:, 1], expected[:6])
        assert above[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("rule", [{}, {"min_share": 0.15}])
def test_prior_and_posterior_count_follow_one_rule(buffet, rule):
    prior, posterior = bfa.plot_factor_count(buffet, **rule).axes[0].containers
    assert sum(posterior.datavalues) == pytest.approx(1)
    assert_allclose(posterior.datavalues, bfa.factor_count(buffet, **rule)[: len(posterior)])
    assert_allclose(prior.datavalues, bfa.factor_count_prior(buffet, **rule)[: len(prior)])


def test_gains_are_differences_of_elpd(holzinger, holzinger_draws):
    fits = bfa.sweep(bfa.factor_analysis, holzinger, [1, 0], draws=400, cores=1, random_seed=1)
    table = bfa.compare(fits | {3: holzinger_draws}, cores=1)
    ax = bfa.plot_elpd_gain(table).axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0 → 1", "1 → 3"]
    assert_allclose(marks_of(ax, "o")[0][:, 1], np.diff(table["elpd"].sort_index()))
    assert_allclose(np.ptp(segments_of(ax)[..., 1], axis=1), 2 * table["gain_se"][[1, 3]])
    # The elpd still rises at 3 factors, so no count is known to be adequate.
    assert not marks_of(ax, "D")
    marked = bfa.plot_elpd_gain(table.assign(smallest_adequate=table.index == 3)).axes[0]
    assert marks_of(marked, "D")[0][:, 0].tolist() == [1]

    assert "unreliable" in bfa.plot_elpd_gain(table.assign(warning="!")).axes[0].get_xlabel()
    two_families = pd.concat([table, table.rename(index="PPCA {}".format)])
    labels = bfa.plot_elpd_gain(two_families).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["1", "PPCA 1", "3", "PPCA 3"]
    with pytest.raises(ValueError, match="differ only in their number of factors"):
        bfa.plot_elpd_gain({0: fits[0]})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: bfa.plot_loadings(fit, items=["x0"]), ValueError, "x0.*columns are .*x1"),
        (lambda fit: bfa.plot_loadings(fit, factors=[]), ValueError, "factors is empty"),
        (lambda fit: bfa.plot_loadings(fit, ci_prob=89), ValueError, "ci_prob"),
        (lambda fit: bfa.plot_loadings(fit, ax=pyplot.subplots(2)[1]), ValueError, "each of 3"),
        (lambda fit: bfa.plot_communality(fit, ax=pyplot.figure()), TypeError, "not a Figure"),
        (lambda fit: bfa.plot_residuals(fit, items=["x1"]), ValueError, "needs two items"),
        (lambda fit: bfa.plot_residuals(fit.posterior.to_dataset()), TypeError, "Expected a fit"),
        (lambda fit: bfa.plot_biplot(fit, factors=["F1", "F1"]), ValueError, "two different"),
        (lambda fit: bfa.plot_biplot(fit, rows=[999]), ValueError, "rows names 999"),
        (lambda fit: bfa.plot_alignment(fit, factors=["F1", "F2", "F3"]), ValueError, "one or two"),
        (bfa.plot_factor_count, ValueError, "fixed number of factors"),
        (bfa.plot_elpd_gain, TypeError, "table of bayesfa.compare"),
    ],
)
def test_bad_requests_are_explained(holzinger_fit, call, error, message):
    with pytest.raises(error, match=message):
        call(holzinger_fit)
