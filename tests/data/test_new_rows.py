import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bayesfa.core.errors import DataError
from bayesfa.data import Covariance, prepare, prepare_new


def test_columns_are_matched_by_name(scores):
    new = scores.iloc[:3, ::-1].assign(note="text", x2=4.0, x3=np.nan).rename(columns={"x1": " x1"})
    expected = scores.head(3).assign(x2=4.0, x3=np.nan)
    for data in (new, pl.from_pandas(new)):
        assert_array_equal(prepare_new(data, prepare(scores)).values, expected)


def test_integer_names_are_names_in_a_frame_and_not_in_an_array(scores):
    fitted = prepare(scores.set_axis(range(8, -1, -1), axis=1))
    array = scores.to_numpy()
    assert_array_equal(prepare_new(array, fitted).values, array)
    assert_array_equal(prepare_new(pd.DataFrame(array), fitted).values, array[:, ::-1])


@pytest.mark.parametrize("form", [lambda row: row[::-1], dict, list, np.array, xr.DataArray])
def test_one_row(scores, form):
    table = prepare_new(form(scores.iloc[7]), prepare(scores))
    assert_array_equal(table.values, scores.iloc[[7]])


def test_fitted_codes_apply_and_empty_rows_are_recorded(ratings):
    new = ratings.head(3).set_axis(["a", "b", "a"])
    new.iloc[1] = -99
    fitted = prepare(ratings, missing_values=[-99], ordinal=["q0"])
    table = prepare_new(new, fitted)
    assert (table.rows.tolist(), table.kept.tolist()) == (["a", "b", "a"], [0, 2])
    assert_array_equal(table.values, fitted.values[[0, 2]])
    assert prepare_new(new.iloc[[1]], fitted).values.shape == (0, 12)
    assert_array_equal(prepare_new(table, fitted).values, table.values)


def test_fitted_categories_apply_to_plain_text(ratings):
    words = ["none", "low", "mid", "high", "top"]
    text = ratings.assign(q0=np.array(words)[ratings.q0.astype(int) - 1])
    fitted = prepare(text.astype({"q0": pd.CategoricalDtype(words, ordered=True)}), ordinal=True)
    assert_array_equal(prepare_new(text, fitted).values, ratings - 1)
    with pytest.raises(DataError, match=r"'q0' \('huge'.*'q1' \(6;"):
        prepare_new(text.head(1).assign(q0="huge", q1=6), fitted)


@pytest.mark.parametrize(
    ("value", "message"),
    [("high", "Text"), (np.inf, "Infinite"), (-99, "missing codes"), (-1, "missing codes")],
)
def test_bad_values_are_refused(ratings, value, message):
    with pytest.raises(DataError, match=f"{message}.*'q3'"):
        prepare_new(ratings.head(1).assign(q3=value), prepare(ratings))


def test_absent_columns_are_refused(scores):
    with pytest.raises(DataError, match="absent: 'x1', 'x2'"):
        prepare_new(scores.iloc[:, 2:], prepare(scores))
    with pytest.raises(DataError, match="8 unnamed columns"):
        prepare_new(np.ones((2, 8)), prepare(scores))


def test_extreme_values_that_are_no_codes_pass(scores):
    new = scores.head(1).assign(x1=9.0, x2=250.0)
    with pytest.warns(UserWarning, match="far outside.*x2"):
        assert_array_equal(prepare_new(new, prepare(scores)).values, new)
    real = new.assign(x1=-99.0)
    with pytest.warns(UserWarning, match="far outside"):
        assert_array_equal(prepare_new(real, prepare(scores, missing_values=[])).values, real)
        assert_array_equal(prepare_new(real, prepare(scores), missing_values=[]).values, real)


def test_codes_are_found_against_a_covariance(scores):
    fitted = prepare(Covariance(scores.cov(), 301, means=scores.mean()))
    assert_array_equal(prepare_new(scores, fitted).values, scores)
    with pytest.raises(DataError, match=r"'x4' \(999"):
        prepare_new(scores.assign(x4=999), fitted)


WORDS = ["none", "low", "mid", "high", "top"]


@pytest.mark.parametrize("form", ["declared", "words of other items", "numbers of other items"])
@pytest.mark.parametrize("unseen", [1, 2, 5])
def test_an_unseen_category_is_read_as_its_neighbour(ratings, unseen, form):
    words = ratings.map(lambda x: WORDS[int(x) - 1]).astype(
        pd.CategoricalDtype(WORDS, ordered=True)
    )
    table = {"declared": ratings.assign(q0=words.q0), "words of other items": words}.get(
        form, ratings
    )
    fitted = prepare(table[ratings.q0 != unseen], ordinal=True)
    with pytest.warns(UserWarning, match="read as a neighbour.* in 'q0'"):
        new = prepare_new(table if form == "declared" else table.astype(object), fitted)
    # Of the neighbours of 2, the rarer is 1.
    expected = ratings.q0.replace(unseen, {1: 2, 2: 1, 5: 4}[unseen]).rank(method="dense") - 1
    assert_array_equal(new.values, (ratings - 1).assign(q0=expected))


def test_an_order_that_contradicts_the_fit_places_no_category(ratings):
    words = ratings.q0.map(lambda x: WORDS[int(x) - 1])
    table = ratings.assign(q0=pd.Categorical(words, WORDS, ordered=True))
    fitted = prepare(table[words != "top"], ordinal=["q0"])
    with pytest.raises(DataError, match=r"did not have: 'q0' \('top'"):
        prepare_new(table.assign(q0=pd.Categorical(words, ordered=True)), fitted)


UNITS = {
    "times ten": lambda d: d * 10,
    "a tenth": lambda d: d / 10,
    "standardised": lambda d: (d - d.mean()) / d.std(),
    "one item": lambda d: d.assign(x5=d.x5 * 2.54),
    "one row": lambda d: d.head(1) * 3,
    "narrow": lambda d: d.mean() + (d - d.mean()) / 100,
}


@pytest.mark.parametrize("convert", UNITS.values(), ids=UNITS)
def test_other_units_are_pointed_out(scores, convert):
    for data in (scores, Covariance(scores.cov(), 301, means=scores.mean())):
        with pytest.warns(UserWarning, match="far outside the fitted data in .*'x5'"):
            prepare_new(convert(scores), prepare(data), missing_values=[])


@pytest.mark.filterwarnings("error")
def test_rows_like_the_fitted_ones_pass_in_silence(scores, ratings):
    for table in (scores, ratings, np.exp(scores / 3)):
        fitted = prepare(table.iloc[::5])
        for new in (table, table + table.std(), *(table.iloc[k] for k in range(60))):
            assert prepare_new(new, fitted, missing_values=[]).n_items == table.shape[1]
