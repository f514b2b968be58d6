"""Items in several views, each with its own scale of loadings."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import stacked
from tests.kinds import sampled

# The first factor is in both views, and the second in the small one alone.
TRUTH = np.zeros((30, 2))
TRUTH[:26, 0], TRUTH[26:, 1] = 0.6, 0.8
TABLE = bfa.simulate(TRUTH, 300, random_seed=0)
VIEWS = {"large": list(TABLE.columns[:24]), "small": list(TABLE.columns[24:])}
SHARES = [[0.36, 0], [2 * 0.36 / 6, 4 * 0.64 / 6]]


@cache
def fitted():
    table = TABLE.copy()
    table.loc[:29, VIEWS["small"]] = np.nan
    return bfa.align(sampled(bfa.factor_analysis(table, 2, views=VIEWS), tune=100))


def test_the_shares_are_the_truths_although_some_rows_lack_a_view():
    shares = bfa.summary(fitted()).view_variance
    assert shares.index.tolist()[:3] == [("large", "F1"), ("large", "F2"), ("large", "(total)")]
    found = shares["mean"].unstack()
    np.testing.assert_allclose(found[["F1", "F2"]], SHARES, atol=0.05)
    assert shares.loc[("large", "F2"), "upper"] < 0.02
    assert "views large (24), small (6)" in str(bfa.summary(fitted()))


def test_the_shares_turn_with_the_factors_and_are_saved(tmp_path):
    fitted().to_netcdf(tmp_path / "fit.nc")
    fit = bfa.align(xr.load_datatree(tmp_path / "fit.nc"), "oblimin", names=["a", "b"])
    shares = fit["posterior"]["view_variance"]
    assert shares.dims[2:] == ("view", "factor") and shares["view"].values.tolist() == list(VIEWS)
    whole = np.array([0.8, 0.2]) @ stacked(fit, "view_variance")
    np.testing.assert_allclose(whole, stacked(fit, "variance_explained"))
    np.testing.assert_allclose(
        stacked(fit, "view_variance")[:, 1].sum(axis=1), stacked(fit, "communality")[:, 24:].mean(1)
    )


def test_an_anndata_names_each_items_view():
    pytest.importorskip("anndata")
    views = bfa.to_anndata(fitted(), max_draws=20).var["view"]
    assert views.tolist() == ["large"] * 24 + ["small"] * 6


def test_the_figure_shows_the_shares():
    ax = bfa.plot_views(fitted()).axes[0]
    drawn = [line.get_xdata() for line in ax.lines[:2]]
    np.testing.assert_allclose(drawn, stacked(fitted(), "view_variance").mean(axis=0))
    assert [text.get_text() for text in ax.get_legend().get_texts()][1] == "small (6 items)"


def test_with_one_factor_each_views_loadings_are_multivariate_t():
    model = bfa.factor_analysis(TABLE, 1, views=VIEWS, constraint="none")
    rng, point = np.random.default_rng(0), model.initial_point()
    loadings, logs = rng.normal(size=30), rng.normal(size=30)
    point |= {"raw_loadings": loadings[:, None], "loading_variance_log__": logs}
    found = model.compile_logp([model["raw_loadings"]], mode="FAST_COMPILE")(point)
    scale = 0.03 * 0.3
    wanted = [
        stats.multivariate_t(shape=np.diag(scale * np.exp(logs[at])), df=1).logpdf(loadings[at])
        for at in (slice(24), slice(24, 30))
    ]
    assert found == pytest.approx(sum(wanted))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: bfa.ibp(TABLE, views=VIEWS),
        lambda: bfa.ppca(TABLE / np.sqrt(1 - np.sum(TRUTH**2, axis=1)), 2, views=VIEWS),
        lambda: bfa.confirmatory(
            TABLE, {"a": TABLE.columns[:26], "b": TABLE.columns[26:]}, views=VIEWS
        ),
        lambda: bfa.factor_analysis(
            TABLE, 2, views=VIEWS, group=np.arange(300) % 2, invariance="scalar"
        ),
        lambda: bfa.factor_analysis(
            TABLE.assign(**{x: pd.qcut(TABLE[x], 4, labels=False) for x in VIEWS["small"]}),
            2,
            views=VIEWS,
            ordinal=VIEWS["small"],
        ),
    ],
)
def test_every_builder_takes_views(build):
    model = build()
    fit = bfa.align(sampled(model, 150, tune=100))
    found = stacked(fit, "view_variance")[..., :2]
    np.testing.assert_allclose(found.reshape(-1, 2, 2).mean(axis=0), SHARES, atol=0.06)
    assert "Variance explained in each view" in str(bfa.summary(fit))
    assert len(bfa.prior_sensitivity(fit)) and np.isfinite(bfa.loo(fit).elpd)
    assert np.isfinite(
        stacked(bfa.sample_prior(model, draws=20, random_seed=1), "view_variance")
    ).all()
    if "n_factors" in fit["posterior"]:
        assert bfa.factor_count(fit).idxmax() == 2
        bfa.plot_factor_count(fit)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (list(VIEWS.values()), "must be a dict"),
        ({"large": VIEWS["large"]}, "No view holds 'x25'"),
        (VIEWS | {"other": ["x1"]}, "Several views hold 'x1'"),
        (VIEWS | {"other": []}, "at least one item"),
        (VIEWS | {"other": ["y"]}, "The view 'other' names 'y'"),
        (VIEWS | {"small": "x25"}, "must be a list of items"),
    ],
)
def test_views_that_do_not_divide_the_items_are_refused(views, message):
    with pytest.raises((bfa.DataError, TypeError), match=message):
        bfa.factor_analysis(TABLE, 2, views=views)
