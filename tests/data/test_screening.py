import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesfa.data import prepare
from tests.data.test_checks import blamed, refusal, suggested

AGREE = ["Strongly disagree", "Disagree", "Neither", "Agree", "Strongly agree"]


def latent(n=400, p=8):
    rng = np.random.default_rng(0)
    values = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, p))
    return pd.DataFrame(values * np.resize([1, 1, 1, -1], p)).add_prefix("q")


def cut(cuts=(-1.3, -0.5, 0.4, 1.2), levels=range(1, 9), **size):
    return latent(**size).apply(lambda column: np.array(levels)[np.searchsorted(cuts, column)])


def chance(table, share):
    return np.random.default_rng(1).random(table.shape) < share


def ordered(table, scale):
    return table.astype(pd.CategoricalDtype(scale, ordered=True))


def with_declared(table, **options):
    """Paste the `missing_values=` of the refusal into the call."""
    return prepare(table, **options | {"missing_values": suggested(refusal(table, **options))})


def mended(table, **options):
    """Evaluate the expression that the refusal suggests."""
    remedy = re.search(r"table[.\[].*?[)\]](?=\.( |$))", refusal(table, **options))[0]
    return eval(remedy, {"table": table, "pd": pd})


def assert_same_up_to_reversal(got, clean):
    agreement = pd.DataFrame(got.values).corrwith(pd.DataFrame(clean.values))
    np.testing.assert_allclose(agreement.abs(), 1)


@pytest.mark.parametrize(("table", "typed"), [(cut(), 33), (latent().round(1) + 9, 94.0)])
def test_a_mistyped_cell_is_named_by_row_and_column(table, typed):
    table = table.set_axis(table.index.map("p{}".format))
    table.loc["p17", "q3"] = typed
    assert re.search(rf"'q3' \({typed:g} among .*row 'p17'", refusal(table))
    assert_array_equal(with_declared(table).values, table.replace(typed, np.nan))
    assert_array_equal(prepare(table, heavy_tails=True).values, table)


@pytest.mark.parametrize("code", [0, 6, 7, 12, 95, 555, -10])
@pytest.mark.parametrize("columns", [["q2"], ["q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7"]])
def test_codes_on_no_list(code, columns):
    table = cut()
    table[columns] = table[columns].mask(chance(table[columns], 0.12), code)
    assert_array_equal(with_declared(table).values, table.replace(code, np.nan))


@pytest.mark.parametrize("code", [0, 7, 996])
def test_whole_rows_of_a_code(code):
    table = cut()
    table.iloc[::50] = code
    assert_array_equal(with_declared(table).values, table.drop(table.index[::50]))


def test_zero_for_no_answer_among_ones_and_twos():
    table = cut([0], n=600, p=12)
    table = table.mask(chance(table, 0.02), 0)
    table.iloc[::60] = 0
    assert_array_equal(with_declared(table).values, table.replace(0, np.nan).dropna(how="all"))


@pytest.mark.parametrize("lines", [["sum"], ["mean", "sum"], ["count", "mean", "std"]])
def test_summary_rows(lines):
    clean = cut().astype(float)
    table = pd.concat([clean, clean.agg(lines).round(2)])
    assert f"Row {lines[0]!r}" in refusal(table)
    assert_array_equal(mended(table), clean)


def test_a_last_row_of_middle_answers_is_no_mean():
    table = cut([-0.5, 0.5], n=3000)
    table.iloc[-1] = 2
    assert prepare(table).n_obs == 3000


@pytest.mark.parametrize("scale", [[*AGREE, "Weiss nicht"], ["Weiss nicht", *AGREE]])
def test_no_opinion_at_an_end_of_the_scale(scale):
    answers = cut(levels=AGREE)
    undecided = chance(answers, 0.1)
    got = with_declared(ordered(answers.mask(undecided, "Weiss nicht"), scale), ordinal=True)
    assert_array_equal(got.values, (cut() - 1).mask(undecided))


def test_no_opinion_that_some_people_give_far_more_often():
    table = cut(n=800)
    habit = np.random.default_rng(2).beta(0.4, 3.6, (800, 1))
    table = table.mask(chance(table, habit), 6)
    assert_array_equal(with_declared(table).values, table.replace(6, np.nan).dropna(how="all"))


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(
    "scale", [AGREE, ["nie", "selten", "oft", "immer"], ["low", "mid", "high"]]
)
def test_categories_in_alphabetical_order(scale, count):
    clean = ordered(cut(np.linspace(-1, 1, len(scale) - 1), scale), scale)
    wrong = clean.columns[:count]
    table = clean.astype(dict.fromkeys(wrong, pd.CategoricalDtype(sorted(scale), ordered=True)))
    assert blamed(table, ordinal=True) == set(wrong)
    got = prepare(mended(table, ordinal=True), ordinal=True)
    assert_same_up_to_reversal(got, prepare(clean, ordinal=True))
    assert prepare(table, ordinal=True, allow=list(wrong)).categories[0] == sorted(scale)


@pytest.mark.parametrize("count", [1, 8])
def test_numbers_that_were_given_to_sorted_labels(count):
    table = cut()
    table.iloc[:, :count] = cut(levels=[5, 2, 3, 1, 4]).iloc[:, :count]
    assert_same_up_to_reversal(prepare(mended(table)), prepare(cut()))


@pytest.mark.parametrize("complete", [0, 1])
def test_forms_that_share_no_item(complete):
    table = latent()
    table.iloc[complete:200, :4] = table.iloc[200:, 4:] = np.nan
    assert "'q4', 'q5', 'q6', 'q7' are hardly ever" in refusal(table)
    assert list(prepare(mended(table)).items) == ["q0", "q1", "q2", "q3"]
    assert prepare(table.assign(q0=latent().q0)).n_items == 8


REAL = {
    "days per week without a 6": lambda n: cut(
        [-0.5, 0, 0.4, 0.8, 1.1, 1.3], [0, 1, 2, 3, 4, 5, 7], n=n
    ),
    "scoring scheme": lambda n: cut([-0.5, 0.4, 1.2], [0, 1, 3, 9], n=n),
    "scale from -1 to 7": lambda n: cut(
        [-1.9, -1.8, -1.5, -1, -0.3, 0.3, 0.9, 1.6], range(-1, 8), n=n
    ),
    "floor": lambda n: (50 + 10 * latent(n)).round().where(latent(n) > -0.8, 0),
    "change scores": lambda n: (2 * latent(n) + 3).round(),
    "U-shaped": lambda n: cut([-0.3, -0.1, 0.1, 0.3], n=n),
    "skewed counts": lambda n: np.random.default_rng(1).poisson(np.exp(latent(n))),
    "heavy tails": lambda n: latent(n) / np.random.default_rng(1).chisquare(3, (n, 1)) ** 0.5,
    "styles of answering": lambda n: (
        (4 + latent(n) * np.random.default_rng(1).lognormal(0.5, 0.6, (n, 1))).round().clip(1, 7)
    ),
    "names like an ID's": lambda n: (
        (4000 * latent(n) + 15000).round().rename(columns={"q0": "NO", "q1": "ethnic_id"})
    ),
    "rare answers that agree": lambda n: cut([0], n=n).assign(
        a=np.arange(n) == 4, b=np.arange(n) == 4
    ),
}


@pytest.mark.parametrize("n", [40, 300, 3000])
@pytest.mark.parametrize("make", REAL.values(), ids=REAL)
def test_real_values_pass(make, n):
    table = make(n)
    assert_array_equal(prepare(table).values, np.array(table, dtype=float))


def test_a_typing_error_outside_the_compared_rows():
    table = cut(n=30_000, p=4)
    for row in range(5):
        assert blamed(table.assign(q1=table.q1.mask(table.index == row, 555))) == {"q1"}


def two_scales(n=1500, seed=0):
    """Five items from 0 to 10, beside three from 1 to 4 that go closely with each other only."""
    rng = np.random.default_rng(seed)
    first, second = rng.multivariate_normal([0, 0], [[1, -0.25], [-0.25, 1]], n).T[..., None]
    long = np.digitize(0.8 * first + 0.6 * rng.normal(size=(n, 5)), np.linspace(-1.6, 2.2, 10))
    short = np.digitize(0.92 * second + 0.39 * rng.normal(size=(n, 3)), [-1.2, 0.2, 1.0]) + 1
    return pd.DataFrame(np.hstack([long, short])).add_prefix("q")


def heaped(seed):
    """Items from 0 to 10, on which some people give a 10 to whatever they favour at all."""
    rng = np.random.default_rng(seed)
    table = (
        7 + 1.3 * (0.7 * rng.normal(size=(1500, 1)) + 0.7 * rng.normal(size=(1500, 4)))
    ).round()
    rounds_up = (rng.random((1500, 1)) < 0.25) & (rng.random(table.shape) < 0.8) & (table >= 7)
    return pd.DataFrame(np.where(rounds_up, 10, table.clip(0, 10)))


def skipped_block(seed):
    table = two_scales(seed=seed)
    return table.assign(**table.iloc[400:, 5:])


def careless_zeros(seed):
    """A few people give 0 to an item on which nobody else goes below 4."""
    table = two_scales(seed=seed).iloc[:, :5]
    top = table.sum(axis=1).sort_values().index[800:1200:50]
    return table.assign(q0=(table.q0 + 3).clip(3, 10).mask(table.index.isin(top), 0))


def abundances(seed):
    rng = np.random.default_rng(seed)
    logs = rng.normal(1, 1, 60) + rng.normal(size=(100, 1)) + rng.standard_t(5, (100, 60))
    return pd.DataFrame(rng.poisson(np.exp(logs.clip(max=8))))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make", [lambda seed: two_scales(seed=seed), heaped, skipped_block, careless_zeros, abundances]
)
def test_what_real_studies_hold_passes(make, seed):
    assert_array_equal(prepare(make(seed)).values, make(seed))


@pytest.mark.parametrize("code", [-9, 9999])
def test_a_customary_code_among_abundances(code):
    table = abundances(0)
    table.iloc[:4, table.max().argmin()] = code
    assert np.isnan(with_declared(table).values).sum() == 4


def test_a_code_that_is_an_answer_in_the_other_items():
    table = cut(n=800)
    undecided = chance(table, 0.2)[:, 0]
    table["q0"] = table["q0"].clip(upper=4).mask(undecided, 5)
    assert suggested(refusal(table)) == {"q0": [5]}


def test_a_code_in_most_items_spares_those_whose_scale_is_a_step_longer():
    table = cut(n=1000, p=10)
    table = table.mask(chance(table, 0.15), 6)
    table[["q8", "q9"]] = cut([-1.5, -0.8, -0.2, 0.5, 1.2], n=1000, p=10)[["q8", "q9"]]
    assert suggested(refusal(table)) == {f"q{j}": [6] for j in range(8)}


def test_a_few_whole_rows_show_a_code_that_matters_in_no_single_item():
    table = cut([0], n=2000, p=10)
    table.iloc[::200] = 0
    table["children"] = np.resize([0, 0, 1, 2], 2000)
    assert suggested(refusal(table)) == {f"q{j}": [0] for j in range(10)}


def test_a_rare_code_is_declared_for_its_whole_scale():
    table = cut().assign(age=np.arange(400) * 7 % 60 + 5)
    table.iloc[::40, :3] = table.iloc[5, 3:4] = 7
    assert suggested(refusal(table)) == {f"q{j}": [7] for j in range(4)}


@pytest.mark.parametrize("others", [0, 2])
@pytest.mark.parametrize("zeros", [False, True])
def test_a_composition_is_named_and_its_log_ratios_pass(zeros, others):
    amounts = np.exp(latent(p=6))
    amounts = amounts.mask(amounts < 0.2 * zeros, 0)
    table = (100 * amounts.div(amounts.sum(axis=1), axis=0)).round(2)
    table = table.join(cut().iloc[:, 8 - others :])
    message = refusal(table)
    assert re.search("composition.*sums to 100", message)
    assert "Drop it" not in message
    ratios = eval(re.search(r"table\.apply.*\]\)(?=\. )", message)[0], {"table": table, "np": np})
    assert prepare(ratios).n_items == 5 + others
    if not zeros:
        assert_allclose(
            ratios.iloc[:, 0] - ratios.iloc[:, 1],
            np.log(table[ratios.columns[0]] / table[ratios.columns[1]]),
        )
    assert (
        prepare(table, **eval(f"dict({re.search(r'allow=.*?]', message)[0]})")).n_items
        == 6 + others
    )


def test_a_composition_of_more_parts_than_rows():
    counts = abundances(0).head(40)
    assert "composition" in refusal(counts.div(counts.sum(axis=1), axis=0))


def test_centred_rows_get_no_logarithms():
    assert "before each row was centred" in refusal(latent().sub(latent().mean(axis=1), axis=0))
