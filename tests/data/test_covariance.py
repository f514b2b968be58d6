import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesfa.data import Covariance, prepare
from bayesfa.errors import DataError

FORMS = {
    "frame": lambda m: m,
    "rows in another order": lambda m: m.iloc[::-1],
    "names in a column": lambda m: m.reset_index(),
    "zeros above": np.tril,
    "zeros below": np.triu,
    "gaps above": lambda m: m.where(np.tri(9) > 0),
    "no diagonal": lambda m: m.where(np.tri(9, k=-1) > 0),
    "ragged": lambda m: [row[: k + 1] for k, row in enumerate(m.to_numpy().tolist())],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_printed_form_gives_the_full_matrix(scores, form):
    assert_allclose(Covariance(form(scores.corr()), 301).matrix, scores.corr())


def test_it_becomes_moments_with_means_matched_by_name(scores):
    table = prepare(Covariance(scores.cov(), 301.0, means=scores.mean().sample(9, random_state=0)))
    assert (table.values, table.n_obs, list(table.items)) == (None, 301, list(scores))
    assert_allclose(table.moments.mean, scores.mean())
    assert_allclose(table.moments.covariance, scores.cov())


def test_the_checks_do_not_depend_on_units(scores):
    covariance = (scores * np.logspace(-8, 8, 9)).cov()
    assert_allclose(Covariance(covariance, 301).matrix, covariance)


PAIR = [[1, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((5, 3)), {}, "square"),
        ([[1, 0.5], [0.4, 1]], {"items": "ab"}, r"not symmetric: \('a', 'b'\) is 0.5"),
        ([[1], [0.9, 1], [-0.9, 0.9, 1]], {}, "not positive definite"),
        ([[1], [5, 1]], {}, "correlation of 5"),
        ([[0], [0.5, 1]], {}, "diagonal"),
        ([[1], [np.nan, 1], [0.2, 0.3, 1]], {}, "no value"),
        ([[1], [0.5, 1], [0.2, 1]], {}, "1, 2, 2"),
        ([[1], [".5**", 1]], {}, r"\.5\*\*"),
        (PAIR, {"items": ["a", "a"]}, "repeated"),
        (PAIR, {"items": ["a", "b", "c"]}, "3 names"),
        (PAIR, {"n_obs": 2}, "at least 3 rows"),
        (PAIR, {"n_obs": 20.5}, "whole number"),
        (PAIR, {"means": [1]}, "means"),
        (PAIR, {"means": pd.Series({"a": 1, "b": 2})}, "no such column"),
    ],
)
def test_bad_matrices_are_refused(matrix, options, message):
    with pytest.raises(DataError, match=message):
        Covariance(matrix, **{"n_obs": 100} | options)


@pytest.mark.parametrize("ordinal", [True, [0]])
def test_ordinal_items_need_rows(ordinal):
    with pytest.raises(DataError, match="need the rows"):
        prepare(Covariance(PAIR, 100), ordinal=ordinal)
