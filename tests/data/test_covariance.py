import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesfa.core.errors import DataError
from bayesfa.data import Covariance, prepare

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
        ([[1], [".5 ns", 1]], {}, r"\.5 ns"),
        (PAIR, {"items": ["a", "a"]}, "Repeated names"),
        (PAIR, {"items": ["a", "b", "c"]}, "3 names"),
        (PAIR, {"n_obs": 2}, "at least 3 rows"),
        (PAIR, {"n_obs": 20.5}, "whole number"),
        (PAIR, {"means": [1]}, "means"),
        (PAIR, {"means": pd.Series({"a": 1, "b": 2})}, "must name each item"),
    ],
)
def test_bad_matrices_are_refused(matrix, options, message):
    with pytest.raises(DataError, match=message):
        Covariance(matrix, **{"n_obs": 100} | options)


@pytest.mark.parametrize("ordinal", [True, [0]])
def test_ordinal_items_need_rows(ordinal):
    with pytest.raises(DataError, match="need the rows"):
        prepare(Covariance(PAIR, 100), ordinal=ordinal)


@pytest.mark.parametrize("labels", [list("abcdefghi"), range(9), range(1, 10)])
def test_items_choose_from_a_labelled_matrix_by_name(scores, labels):
    scores.columns = labels
    items = list(scores.columns[[7, 2, 4]])
    found = Covariance(
        scores.corr(), 301, items=items, means=scores.mean().to_frame(), sds=dict(scores.std())
    )
    assert_allclose(found.matrix, scores[items].cov())
    assert_allclose(found.means, scores[items].mean())


def apa(table):
    """Names, M, SD and alpha, then numbered columns of a starred triangle without its last."""
    triangle = table.corr().map("{}*".format).where(np.tri(table.shape[1], k=-1) > 0).iloc[:, :-1]
    triangle.columns = [f"{j}." for j in range(1, table.shape[1])]
    margins = pd.DataFrame({"M": table.mean(), "S.D.": table.std(), "Alpha": 0.8})
    return margins.join(triangle).reset_index(names="Variable")


PAPERS = {
    "columns": lambda d: pd.concat([d.agg(["mean", "std"]).T, d.corr()], axis=1),
    "shuffled": lambda d: pd.concat([d.corr(), d.agg(["mean", "std"]).T], axis=1),
    "rows": lambda d: pd.concat([d.corr(), d.agg(["mean", "std"])]),
    "rows, names in a column": lambda d: pd.concat(
        [d.agg(["mean", "std"]), d.corr()]
    ).reset_index(),
    "covariances": lambda d: d.cov().assign(Mean=d.mean(), SD=d.std()),
    "reliabilities": lambda d: (d.corr() - 0.2 * np.eye(d.shape[1])).assign(M=d.mean(), SD=d.std()),
    "apa": apa,
}


@pytest.mark.parametrize("size", [5, 9])
@pytest.mark.parametrize("form", PAPERS)
def test_a_papers_table_is_no_rows_and_its_remedy_works(scores, form, size):
    scores = scores.iloc[:, :size]
    paper = PAPERS[form](scores)
    with pytest.raises(DataError, match=r"Covariance\(matrix, n_obs\)"):
        prepare(paper)
    found = Covariance(paper.iloc[::-1] if form == "shuffled" else paper, 301)
    assert list(found.items) == list(scores)
    assert_allclose(found.matrix, scores.cov())
    assert_allclose(found.means, scores.mean())


def test_items_may_be_named_like_means_and_sds(scores):
    matrix = scores.corr().rename(columns={"x1": "M", "x2": "SD"}).reset_index(drop=True)
    assert_allclose(Covariance(matrix, 301).matrix, matrix)


def test_means_printed_without_sds_are_not_used(scores):
    assert Covariance(scores.corr().assign(M=scores.mean()), 301).means is None


def test_a_diagonal_that_may_be_reliabilities_must_be_declared(scores):
    matrix = scores.corr().mask(np.eye(9) > 0, np.diag([0.81, 0.9, 0.74] * 3))
    with pytest.raises(DataError, match="diagonal='reliabilities'"):
        Covariance(matrix, 301)
    assert_allclose(Covariance(matrix, 301, diagonal="reliabilities").matrix, scores.corr())
    assert_allclose(Covariance(matrix, 301, diagonal="variances").matrix, matrix)
    small = scores.corr() * 0.87654321
    assert_allclose(Covariance(small, 301).matrix, small)


@pytest.mark.parametrize(("decimals", "moment"), [(2, "corr"), (3, "corr"), (2, "cov")])
def test_rounding_is_repaired_within_the_rounding(decimals, moment):
    rng, repaired = np.random.default_rng(0), 0
    for p in rng.integers(8, 30, 40):
        rows = pd.DataFrame(rng.normal(size=(p + 1, 1)) + 0.7 * rng.normal(size=(p + 1, p)))
        matrix = getattr(rows, moment)().round(decimals).to_numpy()
        found = Covariance(matrix, 200).matrix
        assert np.abs(found - matrix).max() <= 0.5 * 10.0**-decimals + 1e-12
        assert np.linalg.eigvalsh(found)[0] > 0
        repaired += np.linalg.eigvalsh(matrix)[0] < 0
    assert repaired >= 5


def test_a_matrix_as_spreadsheets_save_it(scores):
    def read(text):
        return Covariance(pd.read_csv(io.StringIO(text)), 301).matrix

    text = scores.corr().to_csv()
    assert_allclose(read(text.replace("\n", ",\n").replace("\nx4", "\n,,\nx4")), scores.corr())
    with pytest.raises(DataError, match="sep=';'"):
        read(text.replace(",", ";"))
    with pytest.raises(DataError, match="skiprows"):
        read("Table 1" + "," * 9 + "\n" + text)
