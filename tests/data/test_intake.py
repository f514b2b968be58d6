import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bayesfa.core.errors import DataError
from bayesfa.data import prepare

CONTAINERS = {
    "nullable": lambda d: d.astype("Int64"),
    "arrow": lambda d: d.astype("int64[pyarrow]"),
    "single": lambda d: d.astype("float32"),
    "sparse": lambda d: d.astype(pd.SparseDtype(float)),
    "text": lambda d: d.map(lambda x: f" {x} "),
    "arrow text": lambda d: d.astype("string[pyarrow]"),
    "decimal": lambda d: d.map(Decimal, na_action="ignore"),
    "categorical": lambda d: d.astype("category"),
    "array": lambda d: d.to_numpy(),
    "masked": lambda d: np.ma.masked_equal(d.fillna(0).to_numpy(dtype=int), 0),
    "rows": lambda d: d.astype(object).where(d.notna(), None).to_numpy().tolist(),
    "records": lambda d: d.to_dict("records"),
    "dict": lambda d: d.to_dict("list"),
    "xarray": xr.DataArray,
    "xarray by name": lambda d: xr.DataArray(d.T, dims=("item", "obs")),
    "polars": lambda d: pl.from_pandas(d.astype("Int64")),
    "polars, 128 bits": lambda d: pl.from_pandas(d).cast(pl.Int128),
    "polars text": lambda d: pl.from_pandas(d).cast(pl.String).lazy(),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_numbers(ratings, convert):
    ratings.iloc[::7, 2] = np.nan
    assert_array_equal(prepare(convert(ratings)).values, ratings.to_numpy())


@pytest.mark.parametrize("dtype", [bool, "boolean", object, str, "bool[pyarrow]"])
def test_booleans_are_zero_and_one(ratings, dtype):
    assert_array_equal(prepare((ratings > 3).astype(dtype)).values, ratings > 3)


def test_the_table_neither_changes_nor_shares_the_input(ratings):
    array = np.asfortranarray(ratings.to_numpy(copy=True))
    array[0, 0] = -99
    before = array.copy()
    table = prepare(array, missing_values=[-99], ordinal=True)
    assert_array_equal(array, before)
    assert not np.shares_memory(table.values, array)
    assert prepare(table) is table


def test_empty_rows_are_set_aside(ratings):
    ratings.iloc[[0, 5]] = np.nan
    table = prepare(ratings.set_axis(ratings.index + 100))
    assert (table.n_obs, len(table.rows)) == (298, 300)
    assert table.obs[:5].tolist() == [101, 102, 103, 104, 106]


DAYS = pd.date_range("2020-01-01", periods=12)
LABELS = {
    "integers": (pd.Index(range(12, 0, -1), dtype="Int64"), 12),
    "floats": (pd.Index(np.arange(12) + 0.5), 0.5),
    "padded": (pd.Index([f" é{k} " for k in range(12)]), " é0 "),
    "dates": (DAYS, np.datetime64("2020-01-01")),
    "old dates": (pd.date_range("1500-01-01", periods=12, unit="s"), "1500-01-01 00:00:00"),
    "zones": (DAYS.tz_localize("UTC"), "2020-01-01 00:00:00+00:00"),
    "periods": (pd.period_range("2020-01", periods=12, freq="M"), "2020-01"),
    "levels": (pd.MultiIndex.from_product([list("abc"), range(4)]), "a, 0"),
    "mixed": (pd.Index([1, *"abcdefghij", None], dtype=object), "1"),
    "categories": (pd.CategoricalIndex(list("lkjihgfedcba")), "l"),
}


@pytest.mark.parametrize(("labels", "first"), LABELS.values(), ids=LABELS)
def test_labels_survive_netcdf(ratings, labels, first, tmp_path):
    repeated = labels[np.arange(300) % 12]
    table = prepare(ratings.set_axis(labels, axis=1).set_axis(repeated))
    assert table.items[0] == table.rows[0] == table.rows[12] == first
    coords = {"obs": table.obs, "item": table.items}
    xr.DataArray(table.values, coords).to_netcdf(tmp_path / "x.nc")
    loaded = xr.load_dataarray(tmp_path / "x.nc")
    assert_array_equal(loaded["item"], table.items)
    assert_array_equal(loaded["obs"], table.obs)


@pytest.mark.parametrize("ordinal", [False, True])
@pytest.mark.parametrize(
    ("code", "dtype"), [(-99, int), (-99.99, "float32"), (9, str), ("refused", object)]
)
def test_a_declared_code_gives_the_clean_table(ratings, code, dtype, ordinal):
    gaps = np.random.default_rng(0).random(ratings.shape) < 0.1
    gaps[4] = True
    coded = ratings.astype(object).mask(gaps, code).astype(dtype)
    with pytest.raises(DataError, match=f"{code}.*\n.*missing_values"):
        prepare(coded, ordinal=ordinal)
    table = prepare(coded, missing_values=[code], ordinal=ordinal)
    clean = prepare(ratings.mask(gaps), ordinal=ordinal)
    assert_array_equal(table.values, clean.values)
    assert_array_equal(table.kept, clean.kept)
    assert table.categories == clean.categories


def test_ordered_categories_keep_their_order_and_lose_the_unused(ratings):
    order = ["never", "rarely", "unused", "sometimes", "often", "always", "refused"]
    words = ratings["q0"].map(dict(enumerate(np.delete(order, 2).tolist(), 1)))
    words[0] = "refused"
    frame = ratings.assign(
        q0=pd.Categorical(words, order, ordered=True),
        q1=pd.Categorical(ratings["q1"], [5, 4, 3, 2, 1], ordered=True),
        q2=ratings["q2"] * 10,
    )
    options = {"ordinal": ["q2", "q0", "q1"], "missing_values": np.array(["refused"])}
    table = prepare(frame, **options)
    assert json.loads(json.dumps([table.missing_values, *table.categories.values()])) == [
        ["refused"],
        ["never", "rarely", "sometimes", "often", "always"],
        [5, 4, 3, 2, 1],
        [10, 20, 30, 40, 50],
    ]
    expected = ratings.assign(q0=ratings.q0 - 1, q1=5 - ratings.q1, q2=ratings.q2 - 1)
    expected.iloc[0, 0] = np.nan
    assert_array_equal(table.values, expected)
    enum = pl.from_pandas(ratings).with_columns(q0=pl.Series(list(words), dtype=pl.Enum(order)))
    assert prepare(enum, **options).categories[0] == table.categories[0]
    with pytest.raises(DataError, match=r"'q0'.*\n.*ordinal="):
        prepare(frame)


@pytest.mark.parametrize("rows", [15, 301])
def test_a_continuous_column_is_not_ordinal(scores, rows):
    with pytest.raises(DataError, match=r"looks continuous.*'x9'"):
        prepare(scores.head(rows), ordinal=["x9"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("scores.csv", "read_csv"),
        (np.ones(5), "2-D"),
        (np.ones((5, 5, 5)), "2-D"),
        (None, "2-D"),
        ([], "list of rows"),
        ([[1], [0.5, 1]], "Covariance"),
        (pd.DataFrame(), "at least 2 columns"),
        (pd.Series([1, 4, 2, 8, 5, 7]), "at least 2 columns"),
        (np.arange(12.0).reshape(3, 4), "Too few rows: 3"),
        (np.full((9, 4), np.nan), "Too few rows: 0"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        prepare(data)


@pytest.mark.parametrize("option", ["allow", "ordinal"])
def test_an_unknown_name_lists_the_columns(scores, option):
    with pytest.raises(DataError, match=f"{option} names 'x10'.*'x1', 'x2'"):
        prepare(scores, **{option: ["x10"]})


@pytest.mark.filterwarnings("error")
def test_random_tables_give_their_own_numbers_or_a_data_error():
    rng = np.random.default_rng(0)
    accepted = 0
    for _ in range(200):
        n, p = rng.choice([1, 4, 5, 9, 40, 200]), rng.choice([1, 2, 3, 8, 30])
        values = rng.standard_t(3, (n, p)) + rng.normal(size=(n, 1)) + rng.choice([0, 5, 1000])
        values = np.round(values, rng.choice([0, 1, 12])) * 10.0 ** rng.choice([-8, 0, 0, 8], p)
        values[rng.random((n, p)) < rng.choice([0, 0, 0.1, 0.6])] = np.nan
        dtype = str(rng.choice(["float64", "Float64", "object", "str", "float64[pyarrow]"]))
        try:
            table = prepare(pd.DataFrame(values).astype(dtype))
        except DataError:
            continue
        accepted += 1
        assert_array_equal(table.values, values[table.kept])
        assert np.isnan(np.delete(values, table.kept, axis=0)).all()
        assert np.all(np.nanstd(table.values, axis=0) > 0)
    assert accepted > 60
