"""AnnData and MuData give the same table as the DataFrame that they stand for."""

import subprocess
import sys

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesfa as bfa
from bayesfa.data import prepare, prepare_new
from bayesfa.data.annotated import annotated_frame, views_in
from bayesfa.data.background import prepare_with_background
from bayesfa.models.assembly import spec_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*not unique:UserWarning")

PUPILS = bfa.datasets.holzinger_swineford(background=True).rename(index="p{}".format)
PUPILS["room"] = np.arange(301) // 10
PUPILS["weight"] = np.random.default_rng(0).uniform(1, 2, 301)
ITEMS = [f"x{j}" for j in range(1, 10)]
PUPILS[ITEMS] = PUPILS[ITEMS].mask(PUPILS[ITEMS] < 1.5, 0.0)


def annotated(items=ITEMS, rows=slice(None), form=np.array, obs=None):
    some = PUPILS.iloc[rows]
    obs = some.drop(columns=ITEMS) if obs is None else some[obs]
    return ad.AnnData(form(some[items].to_numpy()), obs.copy(), pd.DataFrame(index=items))


def two_views():
    first = annotated(ITEMS[:5], slice(0, 280), obs=["school", "age"])
    second = annotated(ITEMS[5:], slice(300, 19, -1), sparse.csr_matrix, ["school", "weight"])
    second.var_names = ["x1", *ITEMS[6:]]
    return md.MuData({"rna": first, "protein": second})


def assert_same(table, expected):
    for field in ("items", "values", "rows", "group", "regressors"):
        np.testing.assert_array_equal(getattr(table, field), getattr(expected, field))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_array])
def test_x_is_the_table_and_a_sparse_zero_is_a_zero(form):
    assert_same(prepare(annotated(form=form)), prepare(PUPILS[ITEMS]))
    assert_same(prepare(annotated(form=form)[:99, 2:]), prepare(PUPILS[ITEMS].iloc[:99, 2:]))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_a_backed_file_is_read_whole_or_in_part(form, tmp_path):
    annotated(form=form).write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    assert_same(prepare(backed), prepare(PUPILS[ITEMS]))
    fitted = prepare(PUPILS[["x7", "x2", "x4"]])
    assert_same(prepare_new(backed, fitted), fitted)
    assert_same(prepare_new(backed[:50], fitted), fitted.take(slice(50)))


def test_x_may_be_in_dask():
    import dask.array as da

    assert_same(prepare(annotated(form=da.from_array)), prepare(PUPILS[ITEMS]))


def test_only_the_named_columns_of_obs_are_read():
    roles = {"group": "school", "covariates": ["age"], "adjust_for": "sex"}
    roles["collected"] = {"cluster": "room", "weights": "weight"}
    data = annotated()
    data.obs["depth"] = np.random.default_rng(1).normal(size=301)
    table = prepare_with_background(data, **roles)
    expected = prepare_with_background(PUPILS, **roles)
    assert_same(table, expected)
    np.testing.assert_array_equal(table.scheme.cluster, expected.scheme.cluster)
    np.testing.assert_array_equal(table.weight, expected.weight)
    assert_same(prepare_new(data[:7, ::-1], table), expected.take(slice(7)))
    assert_same(prepare_with_background(data, **roles | {"group": data.obs["school"]}), expected)


def test_every_builder_and_explore_take_it():
    data = annotated(form=sparse.csr_matrix)
    models = [
        bfa.factor_analysis(data, 2, time="room"),
        bfa.ppca(data, 2, cluster="room"),
        bfa.ibp(data, adjust_for="school", strata="sex"),
    ]
    assert all(list(model.coords["item"]) == ITEMS for model in models)
    model = bfa.confirmatory(data, "speed =~ x7 + x8 + x9; speed ~ age")
    assert list(model.coords["item"]) == ITEMS[6:] and "raw_slopes" in model.named_vars
    assert (
        bfa.explore(data, n_simulations=20).kmo == bfa.explore(PUPILS[ITEMS], n_simulations=20).kmo
    )


def test_what_would_not_fit_is_refused_with_its_size_unless_few_columns_are_needed():
    matrix = sparse.csr_matrix((200_000, 200_000))
    for data in (matrix, huge := ad.AnnData(matrix)):
        with pytest.raises(MemoryError, match=r"200,000 rows of 200,000 columns take 320\.0 GB"):
            bfa.factor_analysis(data, 2)
    assert annotated_frame(huge, items=["7", "3"]).shape == (200_000, 2)


def test_modalities_are_joined_by_name():
    data = two_views()
    views = {"rna": ["rna:x1", *ITEMS[1:5]], "protein": ["protein:x1", *ITEMS[6:]]}
    assert views_in(data) == views and views_in(annotated()) is views_in(PUPILS) is None
    expected = PUPILS[[*ITEMS, "school"]].rename(columns={"x1": "rna:x1", "x6": "protein:x1"})
    expected.iloc[280:, :5] = expected.iloc[:20, 5:9] = np.nan
    table = prepare_with_background(data, adjust_for="school")
    assert_same(table, prepare_with_background(expected.loc[data.obs_names], adjust_for="school"))
    assert_same(prepare_new(data, table), table)
    ages = annotated_frame(data, ["rna:age"])["rna:age"]
    np.testing.assert_array_equal(ages[PUPILS.index[:280]], PUPILS["age"][:280])
    with pytest.raises(bfa.DataError, match=r"Gaps: 'rna:age' \(21 rows"):
        bfa.factor_analysis(data, 2, covariates="rna:age")


def test_numbered_batches_stay_categories_across_modalities():
    data = two_views()
    for part in data.mod.values():
        part.obs["plate"] = (PUPILS["room"][part.obs_names] // 2).astype("category")
    rule = prepare_with_background(data, adjust_for="plate", allow=["plate"]).background.coding[0]
    assert rule["levels"] == list(range(16))


def test_what_is_ambiguous_is_refused():
    data = annotated()
    with pytest.raises(bfa.DataError, match=r"names 'shcool'.*'school'"):
        bfa.factor_analysis(data, 2, group="shcool")
    data.obs["x1"] = 1.0
    with pytest.raises(bfa.DataError, match="both a variable and a column of obs"):
        bfa.factor_analysis(data, 2, covariates="x1")
    with pytest.raises(bfa.DataError, match="has no X"):
        prepare(ad.AnnData(obs=data.obs, var=data.var))
    data = two_views()
    data["rna"].obs["site"], data["protein"].obs["site"] = "a", "b"
    with pytest.raises(bfa.DataError, match="Name one of 'rna:site', 'protein:site'"):
        bfa.factor_analysis(data, 2, adjust_for="site")
    data["rna"].obs_names = [f"{name}-1" for name in data["rna"].obs_names]
    with pytest.raises(bfa.DataError, match="no two of these share one"):
        prepare(data)
    data["rna"].obs_names = ["p0"] * 280
    with pytest.raises(bfa.DataError, match="'rna' repeats 'p0'"):
        prepare(data)
    with pytest.raises(bfa.DataError, match="axis=1"):
        prepare(
            md.MuData({"a": annotated(rows=slice(9)), "b": annotated(rows=slice(9, 30))}, axis=1)
        )


@pytest.mark.slow
def test_neither_package_is_imported():
    code = (
        "import sys, bayesfa as bfa; bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 2);"
        "assert not {'anndata', 'mudata'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_mudata_brings_its_views_and_an_offset_may_be_in_obs():
    reads = annotated(ITEMS[:4], form=lambda x: sparse.csr_matrix(np.round(3 * x)))
    reads.obs["log_depth"] = np.log(PUPILS["weight"])
    data = md.MuData({"reads": reads, "tests": annotated(ITEMS[4:], slice(20, None), obs=[])})
    options = {"counts": ITEMS[:4], "offset": "log_depth", "cluster": "room"}
    spec = spec_of(bfa.factor_analysis(data, 2, **options))
    assert spec.loadings.views == {"reads": [0, 1, 2, 3], "tests": [4, 5, 6, 7, 8]}
    np.testing.assert_allclose(spec.table.offset[:, 0], np.log(PUPILS["weight"]))
    assert np.isnan(spec.table.values[:20, 4:]).all()
    assert list(spec_of(bfa.confirmatory(data, "f =~ x5 + x6 + x7")).loadings.views) == ["tests"]
