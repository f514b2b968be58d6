"""Whatever takes a fit reads two levels, or refuses them with the reason."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot

import bayesfa as bfa
from tests.levels.conftest import ITEMS, MODELS, PLAIN, TABLES, sampled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")]
OF_ONE_LEVEL = "plot_loadings plot_loading_heatmap plot_communality plot_alignment plot_residuals"
OF_BOTH = (
    "summary diagnose fit_indices residuals reliability factor_scores implied_covariance plot_paths"
)
REFUSED = (
    "impute by_cell row_weights to_anndata plot_scores plot_scree plot_groups plot_views departures"
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("kind", MODELS)
def test_both_levels_are_read(kind, fit_of):
    fit = fit_of(kind, True)
    results = {name: getattr(bfa, name)(fit) for name in OF_BOTH.split()}
    levels = ["within", "between"][: 1 if kind == "none between" else 2]
    assert results["summary"].loadings.index.unique("level").tolist() == levels
    assert results["reliability"].index.unique("level").tolist() == levels
    assert len(results["plot_paths"].axes) == len(levels)
    assert results["factor_scores"].sizes["obs"] == len(TABLES.get(kind, PLAIN))
    assert results["fit_indices"].loc["srmr_of_mean[within]", "mean"] < 0.06
    assert "between clusters" in bfa.summary(fit, units="data").to_latex()
    assert "icc" in bfa.prior_sensitivity(fit).index
    assert len(az.summary(bfa.align(fit), var_names=["icc"])) == fit.posterior.sizes["item"]
    for level in levels:
        view = bfa.select_level(fit, level)
        own = {name: getattr(bfa, name)(view) for name in f"{OF_BOTH} {OF_ONE_LEVEL}".split()}
        np.testing.assert_allclose(own["summary"].loadings, results["summary"].loadings.loc[level])
        np.testing.assert_allclose(own["residuals"], results["residuals"].loc[level])
        scores = results["factor_scores"]["score" if level == "within" else "cluster_score"]
        np.testing.assert_allclose(own["factor_scores"]["score"], scores)


def test_refusals_give_the_reason(fit_of):
    fit = bfa.align(fit_of("plain"))
    view = bfa.select_level(fit, "between")
    for name in REFUSED.split():
        for own in (fit, view):
            with pytest.raises(ValueError, match=f"{name} does not take a two-level fit: "):
                getattr(bfa, name)(own)
    for name in OF_ONE_LEVEL.split():
        with pytest.raises(ValueError, match="select_level"):
            getattr(bfa, name)(fit)
    for function in (
        bfa.align,
        bfa.loo,
        bfa.kfold,
        bfa.prior_sensitivity,
        lambda x: bfa.compare({"a": x}),
    ):
        with pytest.raises(ValueError, match="both levels together"):
            function(view)
    with pytest.raises(ValueError, match="'within' or 'between'"):
        bfa.select_level(fit, 2)


@pytest.mark.parametrize("kind", ["ordinal", "paths", "buffets"])
def test_a_saved_fit_reads_the_same(kind, fit_of, tmp_path):
    fit = bfa.align(fit_of(kind, True))
    for i, own in enumerate((fit, bfa.select_level(fit, "between"))):
        own.to_netcdf(path := tmp_path / f"{i}.nc")
        assert str(bfa.summary(xr.load_datatree(path))) == str(bfa.summary(own))


def test_the_model_comes_back_from_the_fit(fit_of):
    model = bfa.model_of(fit_of("paths"))
    assert set(model.named_vars) == set(MODELS["paths"]().named_vars)
    prior = bfa.sample_prior(MODELS["ordinal"](), draws=50, random_seed=1)
    assert "THE PRIOR ONLY" in str(bfa.summary(prior))


def test_counts_are_drawn_for_one_level(fit_of):
    fit = fit_of("buffets", True)
    with pytest.raises(ValueError, match="select_level"):
        bfa.plot_factor_count(fit)
    figure = bfa.plot_factor_count(bfa.select_level(fit, "between"))
    assert figure.axes[0].get_xlabel().endswith("between clusters")
    with pytest.raises(ValueError, match="between=True"):
        bfa.factor_count(fit_of("plain", True))


def test_a_ladder_tests_equal_loadings(fit_of):
    fits = {kind: fit_of(kind, True) for kind in ("plain", "shared")}
    fits["pooled"] = sampled(bfa.factor_analysis(PLAIN, 2, cluster="room"), 100)
    table = bfa.invariance_table(fits, elpd=False)
    # Each level's loadings number 2 p - 1, and sharing them frees three moments of the factors.
    assert table.loc["shared", "delta_df"] == 2 * len(ITEMS) - 1 - 3
    between = bfa.fit_indices(fits["shared"], random_seed=0).loc["srmr_of_mean[between]", "mean"]
    assert table.loc["shared", "srmr_between"] == pytest.approx(between)
    assert table.loc["pooled"].filter(like="delta").isna().all()
    assert "SRMR between" in table.to_markdown()


def test_chance_is_no_conflict_with_the_prior(fit_of):
    found = bfa.prior_sensitivity(fit_of("plain", True)).loc["icc", "diagnosis"]
    assert set(found) <= {"", "too few draws"}


@pytest.mark.parametrize("kind", ["plain", "buffets"])
def test_an_aligned_posterior_alone_keeps_its_rotation(kind, fit_of):
    fit = bfa.align(fit_of(kind), "oblimin")
    thin, whole = az.thin(fit, factor=2), fit.isel(draw=slice(0, None, 2))
    assert bfa.summary(thin).factor_corr.equals(bfa.summary(whole).factor_corr)
    assert "posterior alone" in str(bfa.diagnose(thin))
    alone, with_rows = (bfa.reliability(each).xs("omega_total", level=1) for each in (thin, whole))
    assert alone.equals(with_rows)
    views = [bfa.summary(bfa.select_level(each, "between")) for each in (thin, whole)]
    assert views[0].loadings.equals(views[1].loadings)
