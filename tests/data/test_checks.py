import ast
import io
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from bayesfa.core.errors import DataError
from bayesfa.data import prepare


def refusal(data, **options):
    with pytest.raises(DataError) as error:
        prepare(data, **options)
    return str(error.value)


def suggested(message):
    """Return the argument `missing_values` that a refusal says to paste."""
    return ast.literal_eval(re.search(r"missing_values=(\{.+?\}|\[.+?\])", message)[1])


def blamed(data, **options):
    faults = [line for line in refusal(data, **options).splitlines() if line.startswith("- ")]
    return {
        name for line in faults for name in re.findall(r"'([^']+)'", re.sub(r"\(.*?\)", "", line))
    }


def test_one_error_lists_every_column(ratings):
    frame = ratings.assign(
        id=np.arange(300),
        town=["Ely", "Rye"] * 150,
        when=pd.date_range("2020", periods=300),
        blank=np.nan,
        same=0.3,
        huge=ratings.q0.replace(5, np.inf),
        twin=ratings.q1,
        total=ratings.q2 + ratings.q3 + ratings.q4,
        q5=ratings.q5.mask(ratings.index < 3, -99),
    ).rename(columns={"q7": "q8 "})
    assert blamed(frame) == {*frame.columns[12:], "q5", "q8"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", np.arange(300)),
        ("n", np.arange(300)[::-1]),
        ("n", np.delete(np.arange(330), np.arange(0, 330, 11))),
        ("n", np.arange(300) * 7 % 300 + 1001),
        ("RespondentID", np.arange(300) * 7919 % 10007),
        ("subject_id", np.arange(300) // 3),
        ("m", 192601 + np.arange(300) // 12 * 100 + np.arange(300) % 12),
        ("d", pd.date_range("2001", periods=300).strftime("%Y%m%d").astype(int)),
        ("Year", 1990 + np.arange(300) % 20),
        ("StartDate", 44000 + np.sqrt(np.arange(300))),
    ],
)
def test_labels_in_a_column_are_refused_unless_allowed(ratings, name, values):
    frame = ratings.assign(**{name: values})
    assert blamed(frame) == {name}
    assert prepare(frame, allow=name).n_items == 13


@pytest.mark.parametrize("count", [1, 20, 200])
@pytest.mark.parametrize("code", [-1, -9, 9, 99, -99, 999, -99.99])
def test_codes_among_ratings(ratings, code, count):
    ratings.iloc[:count, 0] = code
    assert f"'q0' ({code} among values from 1 to 5; in row 0" in refusal(ratings)
    assert prepare(ratings, missing_values=[]).values[0, 0] == code
    assert prepare(ratings, allow=["q0"]).values[0, 0] == code


@pytest.mark.parametrize(
    ("mean", "sd", "codes"),
    [
        (0, 1, [-99]),
        (0, 5, [-99.99]),
        (100, 15, [999]),
        (5e4, 1e4, [-99]),
        (3, 1, [-99, 998, 999]),
        (0, 300, [-99] * 12),
    ],
)
def test_codes_among_measurements(scores, mean, sd, codes):
    scores["y"] = np.random.default_rng(0).normal(mean, sd, 301).round(2)
    scores.loc[: len(codes) - 1, "y"] = codes
    assert f"'y' ({', '.join(map(str, sorted(set(codes))))} among" in refusal(scores)


def test_declaring_one_code_does_not_hide_another(ratings):
    ratings.iloc[0, :2] = -99, 999
    assert blamed(ratings, missing_values=[-99]) == {"q1"}


ORDINARY = {
    "scale from -3 to 3": lambda rng, n: rng.integers(-3, 4, n),
    "scale without a zero": lambda rng, n: rng.choice([-2, -1, 1, 2], n),
    "scale up to 9": lambda rng, n: rng.integers(1, 10, n),
    "signs": lambda rng, n: rng.choice([-1, 1], n),
    "age of 99": lambda rng, n: np.append(rng.integers(18, 66, n - 1), 99),
    "percentiles": lambda rng, n: np.clip(rng.normal(70, 25, n).round(), 1, 99),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "sorted incomes": lambda rng, n: np.sort(rng.lognormal(10, 1, n).round()),
    "skewed counts": lambda rng, n: rng.poisson(rng.lognormal(0, 1, n)),
    "counts up to 99": lambda rng, n: np.append(rng.geometric(0.1, n - 1), 99),
    "outliers": lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) % 20, 1, 50),
}


@pytest.mark.parametrize("draw", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_columns_pass(ratings, draw):
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert prepare(ratings.assign(acid=draw(rng, 300))).n_items == 13


def test_ordinary_tables_pass(scores):
    ranks = scores.rank(method="first").sort_values("x1")
    waves = scores.set_axis([str(400.5 + k) for k in range(9)], axis=1)
    for data in (load_breast_cancer().data, load_wine().data, ranks, waves, scores.head(9)):
        assert prepare(data).n_obs == len(data)


DERIVED = {
    "sum": lambda d: {"T": d.iloc[:, :5].sum(axis=1)},
    "doubled sum": lambda d: {"T": 2 * d.iloc[:, :5].sum(axis=1)},
    "reverse-keyed": lambda d: {"T": d.q0 + d.q1 + 6 - d.q2},
    "mean": lambda d: {"T": d.iloc[:, :7].mean(axis=1).round(1)},
    "whole mean": lambda d: {"T": d.iloc[:, :5].mean(axis=1).round()},
    "nested": lambda d: {
        "T": d.sum(axis=1),
        "U": d.iloc[:, :4].sum(axis=1),
        "V": d.iloc[:, 4:].mean(axis=1).round(2),
    },
}


@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
def test_totals_are_named_wherever_they_stand(ratings, derive, direction, missing):
    ratings = ratings.mask(np.random.default_rng(0).random(ratings.shape) < missing)
    totals = derive(ratings)
    frame = ratings.assign(**totals).iloc[:, ::direction]
    assert blamed(frame) == set(totals)
    assert prepare(frame, allow=list(totals)).n_items == frame.shape[1]


def test_a_total_over_many_gaps(ratings):
    ratings = ratings.mask(np.random.default_rng(0).random(ratings.shape) < 0.5)
    assert blamed(ratings.assign(T=ratings.iloc[:, :8].sum(axis=1))) == {"T"}
    assert blamed(ratings.assign(T=ratings.mean(axis=1).round(2))) == {"T"}


def test_copies_in_other_units(scores):
    copies = scores.assign(F=32 + 1.8 * scores.x1, R=10 - scores.x2, I=(scores.x9 / 2.54).round(3))
    assert blamed(copies) == {"F", "R", "I"}


def test_a_wide_table_is_checked_without_a_square_matrix():
    values = np.random.default_rng(0).normal(size=(80, 1200))
    values[:, 900] = -2 * values[:, 3]
    values[:, 1198] = values[:, 700:704].mean(axis=1).round(2)
    tracemalloc.start()
    names = blamed(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert names == {"900", "1198"}
    assert peak < 8 * 1200**2


def test_the_grand_total_of_a_wide_table():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 200)))
    assert blamed(frame.assign(T=frame.sum(axis=1).round(1))) == {"T"}


FILES = {
    "sep=';'": lambda d: d.to_csv(index=False, sep=";"),
    "sep=';', and decimal": lambda d: (
        d.map("{:.2f}".format).to_csv(index=False, sep=";").replace(".", ",")
    ),
    "sep='\\t'": lambda d: d.to_csv(index=False, sep="\t"),
    "divided by spaces": lambda d: d.to_csv(index=False, sep=" "),
    "decimal=','": lambda d: d.to_csv(index=False, decimal=","),
    "taken for the header": lambda d: "Scores in 1939\n" + d.to_csv(index=False),
    "skiprows": lambda d: "Scores" + "," * 8 + "\n" + d.to_csv(index=False),
    "header=None": lambda d: d.to_csv(index=False, header=False),
    "index_col": lambda d: d.to_csv(),
    "header is repeated": lambda d: d.to_csv(index=False) * 2,
    "total of the rows above": lambda d: pd.concat([d, d.sum().to_frame().T]).to_csv(index=False),
    "Covariance(matrix": lambda d: d.corr().round(2).to_csv(),
    "Covariance(matrix, n_obs)": lambda d: d.cov().where(np.tri(9) > 0).to_csv(index=False),
}


@pytest.mark.parametrize(("cause", "save"), FILES.items(), ids=list(FILES))
def test_a_misread_file_names_its_cause(scores, cause, save):
    assert cause in refusal(pd.read_csv(io.StringIO(save(scores))))


@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_a_large_offset_does_not_make_a_row_the_mean_of_the_others(holzinger, offset):
    rows = holzinger + offset
    for n_rows in (101, 200, 301):
        assert len(prepare(rows.iloc[:n_rows]).values) == n_rows
    assert "mean of the rows above" in refusal(pd.concat([rows, rows.mean().to_frame().T]))


def test_ratings_without_a_header(ratings):
    text = ratings.astype(int).to_csv(index=False, header=False)
    assert "header=None" in refusal(pd.read_csv(io.StringIO(text)))
