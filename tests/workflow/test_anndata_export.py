"""`to_anndata` holds what the other results give, and survives an h5ad file."""

import sys

import anndata as ad
import numpy as np
import pytest

import bayesfa as bfa
from tests.kinds import PATTERN, data_of, fit_of, sampled

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def saved(fit, folder):
    bfa.to_anndata(fit).write_h5ad(folder / "fit.h5ad")
    return ad.read_h5ad(folder / "fit.h5ad")


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["none", "one", "ppca", "buffet", "confirmatory", "gaps", "student_t", "mixed"]
)
def test_it_holds_the_data_the_scores_and_the_summary(kind, tmp_path):
    fit = bfa.align(fit_of(kind).isel(draw=slice(None, None, 10)))
    adata, result, scores = saved(fit, tmp_path), bfa.summary(fit), bfa.factor_scores(fit)
    data, record = data_of(kind), adata.uns["bayesfa"]
    np.testing.assert_array_equal(adata.X, data)
    assert list(adata.obs_names) == list(map(str, data.index))
    assert list(adata.var_names) == list(map(str, data.columns))
    assert list(record["factors"]) == list(result.factors)
    np.testing.assert_allclose(adata.obsm["X_factors"], scores["score"])
    np.testing.assert_allclose(adata.obsm["X_factors_sd"], scores["score_sd"])
    for suffix, column in (("", "mean"), ("_sd", "sd")):
        np.testing.assert_allclose(adata.varm["loadings" + suffix].ravel(), result.loadings[column])
        np.testing.assert_allclose(adata.var["communality" + suffix], result.communality[column])
    if result.factor_corr is not None:
        np.testing.assert_allclose(record["factor_corr"].ravel(), result.factor_corr["mean"])


@pytest.mark.slow
def test_groups_keep_their_labels_and_their_own_loadings(tmp_path):
    pupils = bfa.datasets.holzinger_swineford(background=True).rename(columns={"school": "a/b"})
    pupils["x1"] = 10 * (1 + (pupils["x1"] > 5))
    pupils.iloc[0] = np.nan
    options = {"group": "a/b", "reference_group": "Pasteur", "invariance": "metric"}
    model = bfa.confirmatory(pupils, PATTERN, ordinal=["x1"], **options)
    fit = bfa.align(sampled(model, 20, tune=50, chains=1, cores=1, robust=False))
    adata = saved(fit, tmp_path)
    np.testing.assert_array_equal(adata.to_df()["x1"], pupils["x1"])
    assert adata.obs["a_b"].isna().iloc[0] and list(adata.obs["a_b"][1:]) == list(pupils["a/b"][1:])
    each, means = (
        adata.uns["bayesfa"]["by_group"],
        fit["posterior"]["loadings"].mean(["chain", "draw"]),
    )
    np.testing.assert_allclose(each["loadings"], means.sel(group=each["groups"]))
    np.testing.assert_allclose(adata.varm["loadings"], means.sel(group="Pasteur"))
    assert set(saved(bfa.select_group(fit, "Pasteur"), tmp_path).obs["a_b"]) == {"Pasteur"}


def test_a_fit_without_rows_is_refused():
    loadings = np.random.default_rng(0).normal(1, 0.1, (20, 6, 1))
    with pytest.raises(bfa.DataError, match="to_anndata needs the rows"):
        bfa.to_anndata(bfa.align(loadings))


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(ImportError, match=r"bayesfa\[anndata\]"):
        bfa.to_anndata(None)
