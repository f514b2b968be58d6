"""The labels of groups, rows and columns, as users have them."""

import io
import tracemalloc
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bayesfa as bfa
from bayesfa.core.saved import table_of
from bayesfa.data import prepare_new
from bayesfa.data.coding import positions_in
from tests.data.test_background import BY_SCHOOL, EVERYTHING, ITEMS, PUPILS, changed, intake

SECOND = np.arange(301) % 2
ZURICH = [unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD")]
LABELS = {
    "tuples": [("a", np.int64(1)), ("b", np.int64(2))],
    "years": list(pd.period_range("2020", periods=2, freq="Y")),
    "zoned dates": list(pd.date_range("2020", periods=2, tz="Europe/Berlin")),
    "intervals": list(pd.interval_range(0, 2)),
}


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_groups_are_known_by_their_own_labels(labels, dtype):
    table = PUPILS[ITEMS].assign(g=pd.Series([labels[k] for k in SECOND], dtype=dtype))
    fitted, design = intake(table, group="g", reference_group=labels[1])
    assert design.reference == 1
    assert_array_equal(fitted.group, SECOND)
    assert_array_equal(prepare_new(table[::-1], fitted).group, SECOND[::-1])
    assert_array_equal(intake(table[ITEMS], group=table["g"].tolist())[0].group, SECOND)


@pytest.mark.slow
def test_a_fit_with_a_multiindex_and_zoned_dates_is_saved_and_selected_from(tmp_path):
    days = pd.date_range("2020", periods=301, tz="Europe/Berlin")
    table = PUPILS[["x4", "x5", "x6"]].assign(g=days[SECOND])
    table.index = pd.MultiIndex.from_arrays([days, SECOND], names=["day", "half"])
    table.columns = pd.MultiIndex.from_product([["test"], table.columns])
    model = bfa.confirmatory(
        table, {"f": list(table)[:3]}, group=("test", "g"), invariance="strict"
    )
    with pytest.warns(bfa.ConvergenceWarning):
        fit = bfa.sample(
            model, draws=10, tune=10, chains=2, cores=1, progressbar=False, random_seed=0
        )
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    assert len(bfa.select_group(fit, days[1])["posterior"]["factor"]) == 1
    assert_array_equal(prepare_new(table, table_of(fit)).group, SECOND)


def test_a_group_added_to_a_multiindex_of_columns_or_given_as_one():
    table = pd.concat({"test": PUPILS[ITEMS]}, axis=1)
    padded = table.copy()
    padded["g", ""] = SECOND
    assert_array_equal(intake(padded, group="g")[0].group, SECOND)
    assert_array_equal(
        intake(table, group=pd.MultiIndex.from_arrays([SECOND] * 2))[0].group, SECOND
    )


def test_a_word_is_the_same_in_either_unicode_form():
    site = np.where(SECOND, np.where(np.arange(301) < 150, *ZURICH), "Bern")
    table = PUPILS[ITEMS].assign(**{ZURICH[1]: site})
    fitted, design = intake(table, group=ZURICH[0], reference_group=ZURICH[1])
    assert (design.groups, design.reference) == (["Bern", ZURICH[0]], 1)
    assert_array_equal(prepare_new(table, fitted).group, SECOND)


def test_a_saved_fit_with_both_forms_keeps_them_apart():
    assert_array_equal(positions_in(ZURICH, pd.Series(ZURICH)), [0, 1])


@pytest.mark.parametrize("typed", [" Pasteur ", "PASTEUR", "pasteur", "Pasteur\u200b"])
def test_the_remedy_keeps_the_usual_spelling(typed):
    with pytest.raises(bfa.DataError) as error:
        intake(changed("school", typed, [0], BY_SCHOOL), group="school")
    assert str({typed: "Pasteur"}) in str(error.value)


@pytest.mark.parametrize("role", ["group", "covariates"])
@pytest.mark.parametrize("rows_each", [1, 4])
def test_an_id_is_refused_without_a_square_matrix(role, rows_each):
    n = 10_000
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(n, 3)))
    table["who"] = [f"p{i // rows_each}" for i in range(n)]
    tracemalloc.start()
    with pytest.raises(bfa.DataError, match=r"(?s)'who'.*an ID"):
        intake(table, **{role: "who"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * n


@pytest.mark.parametrize("column", ["school", "age", "sex"])
def test_a_gap_beside_the_items_together_with_a_code_in_one(column):
    with pytest.raises(bfa.DataError, match=r"'x2' \(-99"):
        intake(changed("x2", -99, [5], changed(column, None)), **EVERYTHING)


def test_no_rows_and_a_group():
    with pytest.raises(bfa.DataError, match="Too few rows"):
        intake(PUPILS.iloc[:0], **EVERYTHING)


@pytest.mark.parametrize("pattern", ["f =~ x1 + x2 + x3", {"f": ["x1", "x2", "x3"]}])
@pytest.mark.parametrize(
    ("title", "form", "remedy"),
    [
        ("", {"sep": ";"}, "sep=';'"),
        ("", {"sep": "\t"}, r"sep='\\t'"),
        ("Pupils" + "," * 8 + "\n", {}, "skiprows"),
        ("Pupils\n", {}, "skiprows"),
    ],
)
def test_confirmatory_names_a_misread_file(pattern, title, form, remedy):
    table = pd.read_csv(io.StringIO(title + PUPILS[ITEMS].to_csv(index=False, **form)))
    with pytest.raises(bfa.DataError, match=remedy):
        bfa.confirmatory(table, pattern)
