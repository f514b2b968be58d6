"""Codes by column, and the remedy that declares them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesfa as bfa
from bayesfa.core.saved import make_tree, store_table, table_of
from bayesfa.data import prepare, prepare_new
from tests.data.test_background import intake
from tests.data.test_checks import blamed, refusal, suggested
from tests.data.test_screening import two_scales

CODES = {f"q{j}": [88 if j < 5 else 8] for j in range(8)}


@pytest.fixture
def clean():
    table = two_scales(400)
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.03)


@pytest.fixture
def coded(clean):
    return clean.fillna({name: code for name, (code,) in CODES.items()})


@pytest.mark.parametrize(
    "form", [dict, pd.Series, lambda codes: {f" {name}": code for name, (code,) in codes.items()}]
)
def test_a_code_is_a_gap_in_its_own_column_only(clean, coded, form):
    assert (clean == 8).any(axis=None)
    assert_array_equal(prepare(coded, missing_values=form(CODES)).values, clean)


def test_the_remedy_is_the_codebook(coded):
    assert suggested(refusal(coded)) == CODES
    assert suggested(refusal(coded.iloc[:, :5])) == [88]


@pytest.mark.parametrize("declared", [[-9], {"q0": [-9], "q7": -9}])
def test_one_remedy_keeps_the_declared_codes_and_adds_numbers_and_words(clean, coded, declared):
    coded = coded.astype({"q1": object}).replace({"q1": {88: "refused"}})
    coded.loc[3, ["q0", "q7"]], clean.loc[3, ["q0", "q7"]] = -9, np.nan
    message = refusal(coded, missing_values=declared)
    assert "missing_values=[]" not in message
    assert_array_equal(prepare(coded, missing_values=suggested(message)).values, clean)


def test_the_remedy_spares_a_covariate_but_keeps_its_declared_codes(coded):
    table = coded.iloc[:, :5].assign(age=np.arange(400) * 7 % 75 + 18)
    with pytest.raises(bfa.DataError) as error:
        intake(table, covariates="age", missing_values=[-9])
    codes = suggested(str(error.value))
    assert codes["age"] == [-9]
    assert_array_equal(
        intake(table, covariates="age", missing_values=codes)[0].regressors[:, 0], table.age
    )
    with pytest.raises(bfa.DataError, match="Declared missing codes: 'age'"):
        intake(table, covariates="age", missing_values=codes | {"age": [88]})


def test_an_empty_list_vouches_for_its_own_column_only(coded):
    assert blamed(coded, missing_values={"q0": []}) == set(CODES) - {"q0"}
    assert blamed(coded, missing_values={}) == set(CODES)


def test_an_unknown_column_is_refused_but_an_unused_one_is_not(clean, coded):
    assert "missing_values names 'Q1'" in refusal(coded, missing_values={"Q1": [88]})
    assert_array_equal(
        prepare(coded, items=["q0", "q7"], missing_values=CODES).values,
        clean[["q0", "q7"]].dropna(how="all"),
    )


def test_the_classical_functions_take_codes_by_column(clean, coded):
    got = bfa.explore(coded, missing_values=CODES, n_simulations=20, random_seed=0)
    assert str(got) == str(bfa.explore(clean, n_simulations=20, random_seed=0))


def test_a_dask_table_has_gaps_in_the_named_columns_only(clean, coded):
    rows = dd.from_pandas(coded, npartitions=2)
    assert suggested(refusal(rows)) == CODES
    assert blamed(rows, missing_values={"q5": [8]}, allow=True) == {"q5"}
    complete = prepare(dd.from_pandas(clean.dropna(), npartitions=2), missing_values=CODES)
    assert_allclose(complete.moments.covariance, clean.dropna().cov())


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("prefix", ["", "new "])
def test_saved_codes_apply_to_new_rows_even_if_the_items_are_renamed(
    clean, coded, is_lazy, prefix, tmp_path
):
    data = dd.from_pandas(clean.dropna(), npartitions=2) if is_lazy else coded
    groups, settings = store_table(prepare(data, missing_values=CODES))
    coded = coded.add_prefix(prefix)
    groups["posterior"] = xr.Dataset(coords={"chain": [0], "draw": [0], "item": list(coded)})
    make_tree(groups, {"data": settings, "options": {}, "parts": {}}).to_netcdf(tmp_path / "fit.nc")
    fitted = table_of(xr.load_datatree(tmp_path / "fit.nc"))
    assert_array_equal(prepare_new(coded.iloc[:, ::-1], fitted).values, clean)


def test_the_remedy_for_new_rows_adds_to_the_fitted_codes(clean, coded):
    fitted = prepare(clean, missing_values=[88])
    with pytest.raises(bfa.DataError) as error:
        prepare_new(coded, fitted)
    assert_array_equal(
        prepare_new(coded, fitted, missing_values=suggested(str(error.value))).values, clean
    )
