"""Tables in the wrong shape. Each remedy is cut from the message and run."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesfa.core.errors import DataError
from bayesfa.data import prepare, prepare_new
from bayesfa.data.misread import check_reading

WORDS = ["Never", "Rarely", "Sometimes", "Often", "Always"]


def remedy(data, pattern, read=prepare):
    with pytest.raises(DataError) as refusal:
        read(data)
    return re.search(pattern, str(refusal.value))[0]


def export(table, count):
    wording = [f'How often,\nif ever, "{name}"?' for name in table]
    ids = [f'{{"ImportId":"{name}"}}' for name in table]
    header = pd.DataFrame([wording, ids][:count], columns=table.columns)
    return pd.concat([header, table]).to_csv(index=False)


@pytest.mark.parametrize("count", [1, 2])
def test_extra_header_rows(ratings, count):
    text = export(ratings.assign(ResponseId="R_x"), count)
    table = pd.read_csv(io.StringIO(text))
    sliced = eval(remedy(table, r"table\.iloc\[\d:\]"))
    option = remedy(table, r"skiprows=\[.*?\]")
    for mended in (sliced, eval(f"pd.read_csv(io.StringIO(text), {option})")):
        assert_array_equal(prepare(mended, items=list(ratings)).values, ratings)
    assert (
        remedy(table, r"skiprows=\[.*?\]", lambda new: prepare_new(new, prepare(ratings))) == option
    )


def test_an_export_of_the_answers_words(ratings):
    text = export(ratings.map(lambda x: WORDS[int(x) - 1]), 2)
    assert remedy(pd.read_csv(io.StringIO(text)), r"iloc\[\d:\]") == "iloc[2:]"


def test_a_first_row_of_refusals_is_no_header(ratings):
    table = ratings.astype(object)
    table.iloc[0] = "refused"
    assert prepare(table, missing_values=["refused"]).n_obs == 299


LONG = {
    "melted": lambda d: d,
    "numbered items": lambda d: d.assign(item=d["item"].str[1:].astype(int)),
    "shuffled, some absent": lambda d: d.sample(frac=0.8, random_state=0),
    "described": lambda d: d.assign(
        age=d.who % 40, scale=d["item"].str.len(), seconds=d.index**0.5
    ),
    "some twice": lambda d: pd.concat([d, d.head(3)]),
    "indexed": lambda d: d.set_index("who"),
    "stacked": lambda d: d.set_index(["who", "item"])["answer"],
}


@pytest.mark.parametrize("form", LONG.values(), ids=LONG)
def test_long_format(ratings, form):
    table = form(ratings.reset_index(names="who").melt("who", var_name="item", value_name="answer"))
    wide = eval(remedy(table, r"(?<=a column: )table.*(pivot\(.*\)|unstack\(\))"))
    wide.columns = [f"q{str(name).lstrip('q')}" for name in wide]
    assert_array_equal(prepare(wide[ratings.columns]).values, ratings.where(wide.notna()))


def test_long_format_with_waves(ratings):
    waves = ratings.assign(who=np.arange(300) // 2, wave=np.arange(300) % 2)
    table = waves.melt(["who", "wave"])
    wide = eval(remedy(table, r"table\.pivot\(.*\)"))
    assert_array_equal(prepare(wide[ratings.columns]).values, ratings)


def test_narrow_tables_of_few_values_are_not_long():
    rng = np.random.default_rng(0)
    for n, p, top in rng.integers([20, 3, 2], [400, 6, 40], (300, 3)):
        table = pd.DataFrame(rng.integers(0, top, (n, p)))
        check_reading(table, list(map(str, table)))
    with pytest.raises(DataError, match="long format"):
        check_reading(table.reset_index().melt("index"), ["index", "variable", "value"])


def test_repeated_measures_of_many_items_are_not_long(ratings):
    waves = ratings.assign(wave=np.arange(300) % 3).set_axis(np.arange(300) // 3)
    assert prepare(waves, allow=["wave"]).n_obs == 300


def test_statas_missing_values(ratings, tmp_path):
    path = tmp_path / "ratings.dta"
    ratings.iloc[::9, 2] = np.nan
    ratings.to_stata(path, write_index=False)
    code = remedy(pd.read_stata(path, convert_missing=True), r"pandas\.read_stata\(.*?\)")
    assert_array_equal(prepare(eval(code, {"pandas": pd, "path": path})).values, ratings)


def test_statas_missing_values_as_text(ratings):
    table = ratings.astype(object)
    table.iloc[[3, 8], 2] = [".b", ".a"]
    option = remedy(table, r"missing_values=\{.*?\}")
    assert np.isnan(eval(f"prepare(table, {option})").values).sum() == 2


def test_value_labels_are_ordered_by_the_user_or_by_the_file(ratings):
    labelled = ratings.map(lambda x: WORDS[int(x) - 1]).astype("category")
    assert remedy(labelled, r"read_spss\(path, convert_categoricals=False\)")
    code = remedy(labelled, r"column\.astype\(.*?\)\)").replace(
        "[lowest, ..., highest]", str(WORDS)
    )
    mended = labelled.apply(lambda column: eval(code, {"pandas": pd, "column": column}))
    assert_array_equal(prepare(mended, ordinal=True).values, ratings - 1)


def test_a_separator_after_each_row_but_not_the_header(ratings):
    text = ratings.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1)
    option = remedy(pd.read_csv(io.StringIO(text)), "index_col=False")
    assert_array_equal(prepare(eval(f"pd.read_csv(io.StringIO(text), {option})")).values, ratings)


def test_a_separator_at_the_end_of_every_line_changes_nothing(ratings):
    table = pd.read_csv(io.StringIO(ratings.to_csv(index=False).replace("\n", ",,\n")))
    assert_array_equal(prepare(table).values, ratings)


@pytest.mark.parametrize("text", ["\u22121.5", "\u20131.5", "\uff0d\uff11\uff0e\uff15"])
def test_other_spellings_of_a_number(scores, text):
    table = scores.astype(object)
    table.iloc[0, 2] = text
    assert prepare(table).values[0, 2] == -1.5


def test_a_small_table_with_a_corner_of_zeros_is_no_triangle():
    table = pd.DataFrame(np.random.default_rng(0).random((8, 4)) * np.tri(8, 4)).add_prefix("v")
    check_reading(table, list(table))
    with pytest.raises(DataError, match="Covariance"):
        check_reading(table.where(table > 0), list(table))
