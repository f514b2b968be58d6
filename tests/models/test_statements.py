"""What the text of a model means."""

import numpy as np
import pandas as pd
import pytest
from bayesfa.models.syntax.support import fixed_variances
from hypothesis import assume, given
from hypothesis import strategies as st

import bayesfa as bfa
from bayesfa.data import prepare
from bayesfa.models import parts
from bayesfa.models.assembly import spec_of
from bayesfa.models.parts import Lead
from bayesfa.models.syntax.parameter_table import tabulate_text
from bayesfa.models.syntax.stated import read_pattern
from bayesfa.models.syntax.ties import find_ties
from tests.models.test_syntax import QUICK

PATTERN = {"v": ["x1", "x2", "x3"], "t": ["x4", "x5", "x6"], "s": ["x7", "x8", "x9"]}
V, T, S = "v =~ x1 + x2 + x3\n", "t =~ x4 + x5 + x6\n", "s =~ x7 + x8 + x9\n"
UNIT = "v =~ NA*x1 + x2 + x3; v ~~ 1*v\nt =~ NA*x4 + x5 + x6; t ~~ 4*t\n"


@pytest.fixture(scope="module")
def read(holzinger):
    table = holzinger.assign(age=0.0, sex=0.0)
    return lambda text, correlated=True: read_pattern(text, table, correlated=correlated)


@pytest.mark.parametrize(
    "text",
    [
        V + T + S,
        UNIT + S,
        "v =~ x1; v =~ l2*x2 + start(1)*x3\nt =~ 2*x4 + x5 + x6 + 0*x1\n" + S,
        V + T + S + "v ~~ phi*t + s; x1 ~~ x1; x2 ~~ e*x2; v ~~ NA*v; x1 + x2 ~ 1; x1 ~~ 0*x2",
    ],
)
def test_text_without_a_constraint_is_the_dict(holzinger, text):
    built, expected = (spec_of(bfa.confirmatory(holzinger, p)) for p in (text, PATTERN))
    assert built.parts == expected.parts


def test_one_shared_label_only_lends_a_scale_and_a_sign(holzinger):
    text = "v =~ x1 + a*x2 + x3\nt =~ NA*x4 + a*x5 + x6\n" + S
    built, expected = (spec_of(bfa.confirmatory(holzinger, p)) for p in (text, PATTERN))
    assert built.loadings.leads == [Lead(factor=1, row=4, sign=1, like=(1, 0))]
    assert built.with_loadings(leads=expected.loadings.leads).parts == expected.parts


@pytest.mark.parametrize(
    ("text", "ties"),
    [
        ("t =~ a*x4 + a*x5 + x6", {"x4": (1, "SD of t"), "x5": (1, "SD of t")}),
        ("t =~ x4 + -2*x5 + x6", {"x4": (1, "SD of t"), "x5": (-2, "SD of t")}),
        ("t =~ x4 + a*x5 + a*x6", {"x5": (1, "a"), "x6": (1, "a")}),
        ("t =~ x4 + a*x5 + b*x6; a == b", {"x5": (1, "a"), "x6": (1, "a")}),
        ('t =~ x4 + x5 + equal("t=~x5")*x6', {"x5": (1, "t=~x5"), "x6": (1, "t=~x5")}),
        ("t =~ NA*x4 + a*x4 + a*x5 + x6; t ~~ 1*t", {"x4": (1, "a"), "x5": (1, "a")}),
        ("t =~ x4 + x5 + a*x6; t ~~ 4*t; 0.3 == a", {"x4": (2,), "x6": (0.6,)}),
        (
            "v =~ x1 + b*x2; t =~ x4 + b*x5",
            {"x1": (1, "SD of v"), "x2": (1, "SD of v", "b")}
            | {"x4": (1, "SD of t"), "x5": (1, "SD of t", "b")},
        ),
        (
            "v =~ NA*a*x1 + b*x2; t =~ NA*a*x4 + b*x5; v ~~ 1*v",
            {"x1": (1, "a"), "x2": (1, "b"), "x4": (1, "a", "SD of t"), "x5": (1, "b", "SD of t")},
        ),
    ],
)
def test_ties(read, text, ties):
    assert {item: (weight, *names) for item, _, weight, names in read(text).ties} == ties


@QUICK
@given(
    st.lists(st.sampled_from(["", "NA*", "a*", "b*", "NA*a*", "2*"]), min_size=9, max_size=9),
    st.lists(st.sampled_from([None, None, 4.0]), min_size=3, max_size=3),
)
def test_the_ties_allow_just_the_loadings_that_the_text_does(modifiers, variances):
    """Loadings drawn as lavaan defines them satisfy the ties, and have as many dimensions."""
    text = "".join(f"f{j // 3} =~ {m}x{j}\n" for j, m in enumerate(modifiers))
    text += "".join(f"f{c} ~~ {v}*f{c}\n" for c, v in enumerate(variances) if v)
    table = tabulate_text(text, pd.DataFrame(columns=[f"x{j}" for j in range(9)]))
    try:
        ties = find_ties(table.measurements, fixed_variances(table))
    except bfa.DataError:
        assume(False)
    # In logs both are affine: an offset, and a column for each parameter.
    markers = [j for j in (0, 3, 6) if modifiers[j] in ("", "a*", "b*")]
    names = [m[-2] if m[-2:] in ("a*", "b*") else f"x{j}" for j, m in enumerate(modifiers)]
    ones = {names[j] for j in markers}
    theirs = []
    for j, (modifier, name) in enumerate(zip(modifiers, names, strict=True)):
        variance, fixed = variances[j // 3], modifier == "2*" or name in ones
        weight = (2 if modifier == "2*" else 1) * (variance or 1) ** 0.5
        theirs.append((weight, [name] * (not fixed) + [f"sd{j // 3}"] * (not variance)))
    tied = {item: (weight, names) for item, _, weight, names in ties}
    ours = [tied.get(f"x{j}", (1, [f"x{j}"])) for j in range(9)]

    def affine(terms):
        columns = sorted({name for _, names in terms for name in names})
        matrix = [[0] + [name in names for name in columns] for _, names in terms]
        return np.log([weight for weight, _ in terms]), np.array(matrix, float)

    (a, first), (b, second), rank = affine(theirs), affine(ours), np.linalg.matrix_rank
    assert rank(first) == rank(second) == rank(np.column_stack([first, second, a - b]))
    assert rank(second) == second.shape[1] - 1


@pytest.mark.parametrize(
    ("text", "correlated", "factors"),
    [
        (V + T + S + "t ~~ 0*s", True, parts.Factors(links=[(0, 1), (0, 2)])),
        (V + T + S + "s ~~ t", False, parts.Factors(links=[(1, 2)])),
        (V + T + S + "v + t ~~ 0*s; t ~~ 0*v", True, parts.Factors(links=[])),
        (UNIT + "t ~~ 0.6*v", True, parts.Factors(links=[], fixed_links=((0, 1, 0.3),))),
        (V + T + S + "v ~ age", True, parts.Factors(links=[(1, 2)])),
        (
            V + T + S + "v + t + s ~ age + sex; age ~~ sex",
            True,
            parts.Factors(links=[(0, 1), (0, 2), (1, 2)]),
        ),
        (
            "g =~ NA*v + t + s; g ~~ 1*g\n" + UNIT + S,
            True,
            parts.Factors(links=[], higher={"g": [0, 1, 2]}, higher_leads=(Lead(0, 0),)),
        ),
        (
            "g =~ v + s\n" + V + T + S + "v ~~ t",
            True,
            parts.Factors(links=[(0, 1), (1, 3)], higher={"g": [0, 2]}, higher_leads=(Lead(0, 0),)),
        ),
    ],
)
def test_which_factors_correlate(read, text, correlated, factors):
    stated = read(text, correlated)
    assert stated.factors == factors
    assert not stated.ties


def test_the_table_has_a_cell_for_whatever_a_text_can_state(holzinger):
    text = V + T + "g =~ v + t; t ~ b*v; x7 ~ t + 0.5*x8; v ~~ x9; x1 ~~ r*x4; x2 ~~ r*x5; g ~ 0*1"
    cells = tabulate_text(text, holzinger).cells[6:]
    assert [(c.matrix, c.row, c.column, c.value, c.label) for c in cells] == [
        ("paths", "v", "g", 1.0, None),
        ("paths", "t", "g", None, None),
        ("paths", "t", "v", None, None),
        ("loadings", "x7", "t", None, None),
        ("effects", "x7", "x8", 0.5, None),
        ("links", "v", "x9", None, None),
        ("residuals", "x1", "x4", None, "r"),
        ("residuals", "x2", "x5", None, "r"),
        ("intercepts", "g", "1", 0.0, None),
    ]


def test_pairs_paths_and_the_search(read, holzinger):
    stated = read(V + T + S + "v =~ 0*x9; x8 ~~ x7 + x1 + 0*x2; x7 ~~ x8; s + t ~ sex + 0*age")
    table = prepare(holzinger)
    assert stated.pairs(None) == [("x8", "x7"), ("x8", "x1")]
    assert stated.pairs(0) == [("x8", "x2")]
    assert stated.paths == {"sex": [1, 2], "age": []}
    outside = {(j, c) for j in range(9) for c in range(3) if j // 3 != c}
    assert set(stated.loadings(table, 0.0, True).searched_loadings) == outside - {(8, 0)}
    with pytest.raises(ValueError, match=r"Line 4 .*fixes a loading at 0"):
        stated.loadings(table, 0.1, False)


def test_names_match_as_r_or_a_typesetter_wrote_them(holzinger):
    names = ["item 1", "I\u2019m sad", "pre\u2013test"]
    table = holzinger.iloc[:, :3].set_axis(names, axis=1)
    for data in (table, bfa.Covariance(table.cov(), 301)):
        assert (
            read_pattern("f =~ item.1 + I'm sad + pre-test", data, correlated=True).items == names
        )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("q =~ x1 + X4", "Did you mean 'x4'"),
        ("q =~ x1 x4", r"Put a \+"),
        ("q =~ x1 + x4 + x4", "twice"),
        ("q =~ NA*x1 + x4 + x7", "'q' has no scale"),
        ("q =~ 0*x1 + x4 + x7", "'q' has no scale"),
        ("g =~ NA*v + t + s", "'g' has no scale"),
        ("q =~ NA*x1 + 1*x1 + x7", "both free and fixed"),
        ("q =~ a*x1 + a*x4 + 2*x4", "fixed at 1 and at 2"),
        ('q =~ x1 + equal("q=~x9")*x4', "no parameter"),
        ("a == b", "needs a label"),
        ("q =~ q + x1", "another name"),
        ("g =~ v + t + x9", "both factors and items"),
        ("g =~ v + t; h =~ g + s", "Third-order"),
        ("g =~ v + t; h =~ t + s", "one higher factor"),
        ("g =~ a*v + a*t", "cannot be constrained"),
        ("g =~ v + a*t + a*s", "cannot be constrained"),
        ("g =~ v + t + s; g ~~ 1*g", "cannot be constrained"),
        ("g =~ v + t + s; v ~~ 1*v", "residual variance"),
        ("x1 ~~ 0*x1", "variance cannot be fixed"),
        ("x1 ~~ e*x1; x2 ~~ e*x2", "variance cannot be fixed"),
        ("v ~~ 0*v", "positive number"),
        ("v ~~ e*v; t ~~ e*t", "positive number"),
        ("x1 ~~ 0.2*x2", "only at 0"),
        ("x1 ~~ r*x2; x4 ~~ r*x5", "cannot be tied"),
        ("v ~~ 0.3*t", "fixed variance"),
        ("v ~~ 1*v + 1*t; t ~~ 1*t", "merge"),
        ("v ~~ 1*v + 0.8*t; t ~~ 1*t + 0.8*s; s ~~ 1*s", "no valid matrix"),
        ("v ~~ x4", "two factors, or two items"),
        ("x1 ~~ age", "two factors, or two items"),
        ("v ~ t", "factor_corr"),
        ("x1 ~ age", "adjust_for="),
        ("v ~ x4", "both an item"),
        ("v ~ 2*age", "slope"),
        ("v ~ 0*age", "Every slope"),
        ("g =~ v + t + s; g ~ age", "Regressing each of its factors"),
        ("x1 ~ 0*1", "Intercepts"),
        ("v ~ 1", "mean 0"),
    ],
)
def test_what_cannot_be_expressed_is_refused_with_its_line(read, line, message):
    with pytest.raises(ValueError, match=f"Line 4 .*{message}"):
        read(V + T + S + line)
