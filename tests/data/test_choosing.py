import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesfa.core.errors import DataError
from bayesfa.data import Covariance, prepare


def test_auto_takes_few_whole_numbers_booleans_and_ordered_categories(ratings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "seven": rng.integers(1, 8, 300),
            "eight": rng.integers(1, 9, 300),
            "halves": ratings.q0 / 2,
            "yes": ratings.q1 > 3,
            "words": pd.cut(ratings.q2, [0, 2, 3, 5], labels=["low", "mid", "high"]),
            "gappy": ratings.q3.mask(ratings.index < 9, -99),
        }
    )
    table = prepare(frame, ordinal="auto", missing_values=[-99])
    assert table.items[table.is_ordinal].tolist() == ["seven", "yes", "words", "gappy"]
    named = prepare(frame, ordinal=table.items[table.is_ordinal], missing_values=[-99])
    assert_array_equal(table.values, named.values)
    assert list(prepare(ratings, ordinal="q1").categories) == [1]


def test_items_come_from_a_wider_table_in_its_order(scores):
    wide = scores.assign(id=scores.index, school="Pasteur")
    table = prepare(wide, items=["x3", "x1", "x2"], allow=["id"])
    assert table.items.tolist() == ["x1", "x2", "x3"]
    assert_array_equal(table.values, scores.iloc[:, :3])
    with pytest.raises(DataError, match=r"names 'x0'.*'x1', 'x2'"):
        prepare(wide, items=["x0", "x1"])
    with pytest.raises(DataError, match="Repeated names: 'x1'"):
        prepare(scores.rename(columns={"x9": "x1"}), items=["x1", "x2"])


def test_items_and_auto_without_rows(ratings):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(ratings.assign(school="Pasteur"), npartitions=2)
    published = Covariance(ratings.cov(), 300, means=ratings.mean())
    array = lazy[list(ratings)].to_dask_array(lengths=True)
    for data, items in ((lazy, ["q5", "q2"]), (published, ["q5", "q2"]), (array, [5, 2])):
        table = prepare(data, items=items, ordinal="auto")
        assert (table.items.tolist(), table.categories) == (items[::-1], {})
        assert_allclose(table.moments.covariance, ratings[["q2", "q5"]].cov())
        assert_allclose(table.moments.mean, ratings[["q2", "q5"]].mean())
