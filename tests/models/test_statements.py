"""What the text of a model means."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bayesfa as bfa
from bayesfa.data import prepare
from bayesfa.models import parts
from bayesfa.models.assembly import spec_of
from bayesfa.models.directions import Lead
from bayesfa.models.estimands import TextValues
from bayesfa.models.identification import count_parameters
from bayesfa.models.syntax.stated import read_pattern
from tests.models.test_syntax import QUICK

PATTERN = {"v": ["x1", "x2", "x3"], "t": ["x4", "x5", "x6"], "s": ["x7", "x8", "x9"]}
V, T, S = "v =~ x1 + x2 + x3\n", "t =~ x4 + x5 + x6\n", "s =~ x7 + x8 + x9\n"
UNIT = "v =~ NA*x1 + x2 + x3; v ~~ 1*v\nt =~ NA*x4 + x5 + x6; t ~~ 4*t\n"


@pytest.fixture(scope="module")
def read():
    table = bfa.datasets.holzinger_swineford(background=True)
    return lambda text, **options: spec_of(bfa.confirmatory(table, text, **options))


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
    assert count_parameters(built) == count_parameters(expected)


@settings(QUICK, max_examples=25)
@given(
    st.lists(st.sampled_from(["", "", "NA*", "a*", "b*", "NA*a*", "2*"]), min_size=9, max_size=9),
    st.lists(st.sampled_from([None, None, 4.0]), min_size=3, max_size=3),
)
def test_any_draw_meets_the_texts_constraints_and_no_others(holzinger, modifiers, variances):
    text = "".join(f"f{j // 3} =~ {m}x{j + 1}\n" for j, m in enumerate(modifiers))
    text += "".join(f"f{c} ~~ {v}*f{c}\n" for c, v in enumerate(variances) if v) + "one := 1"
    try:
        spec = read_pattern(text, holzinger, correlated=True).spec(prepare(holzinger))
    except bfa.DataError:
        assume(False)
    rng = np.random.default_rng(0)
    free = {name: rng.uniform(0.2, 0.4, (1, *v.shape)) for name, v in spec.variables.items()}
    formulas = [f"f{j // 3} =~ x{j + 1}" for j in range(9)] + [f"f{c} ~~ f{c}" for c in range(3)]
    found = TextValues(spec, free).of(formulas, data_units=True)[0, 0]

    names = [m[-2] if m[-2:] in ("a*", "b*") else f"x{j}" for j, m in enumerate(modifiers)]
    fixed = {name: 2.0 for name, m in zip(names, modifiers, strict=True) if m == "2*"}
    fixed |= {names[j]: 1.0 for j in (0, 3, 6) if modifiers[j] in ("", "a*", "b*")}
    names += ["f0", "f1", "f2"]
    fixed |= {f"f{c}": v for c, v in enumerate(variances) if v}
    np.testing.assert_allclose(found, [fixed.get(x, found[names.index(x)]) for x in names])
    # Besides, there are nine noise variances and three covariances.
    assert count_parameters(spec) == len(set(names) - set(fixed)) + 12


@pytest.mark.parametrize(
    ("text", "correlated", "links"),
    [
        (V + T + S + "t ~~ 0*s", True, [(0, 1), (0, 2)]),
        (V + T + S + "s ~~ t", False, [(1, 2)]),
        (V + T + S + "v + t ~~ 0*s; t ~~ 0*v", True, []),
        (V + T + S + "v ~ age", True, [(1, 2)]),
        (V + T + S + "t + s ~ v", True, [(1, 2)]),
        (V + T + S + "t ~ v; s ~ t", True, []),
        (V + T + S + "v + t + s ~ age + sex; age ~~ sex", True, [(0, 1), (0, 2), (1, 2)]),
        ("g =~ v + s\n" + V + T + S, True, [(1, 3)]),
        (V + T + "t + x7 ~ v", True, [(1, 2)]),
    ],
)
def test_which_factors_correlate(read, text, correlated, links):
    assert read(text, correlated=correlated).factors.links == links


def test_what_only_sets_a_scale_leaves_no_tie(read):
    assert read(UNIT + "t ~~ 0.6*v").factors == parts.Factors([], ((0, 1, 0.3),))
    second_order = parts.Factors([], higher={"g": [0, 1, 2]}, higher_leads=(Lead(0, 0),))
    assert read("g =~ NA*v + t + s; g ~~ 1*g\n" + UNIT + S).factors == second_order


def test_a_search_leaves_out_zeros_outcomes_and_mediators(read):
    text = V + T + "v =~ 0*x6; x1 ~~ x4 + 0*x2; x7 ~ v; x8 ~ x7"
    spec = read(text, cross_loadings="search", residual_pairs="search")
    outside = {(j, c) for j in range(6) for c in range(2) if j // 3 != c}
    assert set(spec.loadings.searched_loadings) == outside - {(5, 0)}
    assert set(spec.noise.searched_pairs) == set(combinations(range(6), 2)) - {(0, 3), (0, 1)}
    with pytest.raises(ValueError, match=r"Line 3 .*fixes a loading at 0"):
        read(text, cross_loadings=True)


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
        ("a == b", "no label of the model"),
        ("ab := a*b", "no label of the model"),
        ("t ~ a*v; a := 2*a", "a label or a definition already"),
        ("a := b; b := a", "defined by itself"),
        ("t ~ a*v; s ~ b*v; a == b^2", "Only linear"),
        ("t ~ a*v; a == 1; a == 2", "contradicts"),
        ("q =~ q + x1", "another name"),
        ("v ~ t; t ~ s; s ~ v", "feedback loop"),
        ("v ~ x1", "feedback loop"),
        ("x1 ~ v", "same path"),
        ("x1 ~~ -1*x1", "could be negative"),
        ("x1 ~ a*1; t ~ a*v", "different kinds"),
        ("t ~ 1e9*v", "over 10000 times"),
        ("v ~~ 1*v + 1*t; t ~~ 1*t", "merge"),
        ("v ~~ 1*v + 0.8*t; t ~~ 1*t + 0.8*s; s ~~ 1*s", "no valid matrix"),
        ("t ~ c(a, b)*v", "has no groups"),
        ("t ~ c(a, )*v", "is missing"),
        ("t ~ v*age", "only be a label"),
        ("t ~ age:x9", "add the product"),
        ("x1 | t1", "ordinal="),
        ("x1 ~*~ 1*x1", "ordinal="),
    ],
)
def test_what_is_no_model_is_refused_with_its_line(read, line, message):
    with pytest.raises(ValueError, match=f"Line 4 .*{message}") as caught:
        read(V + T + S + line)
    assert "remove" not in str(caught.value).lower()


@pytest.mark.parametrize(
    ("line", "loose"),
    [("v ~ 1", "'v ~ 1'"), ("t ~ v; t ~~ v", "'t ~ v'"), ("q =~ age; age ~~ age", "q")],
)
def test_what_the_moments_cannot_determine_is_named(read, line, loose):
    with pytest.raises(bfa.DataError, match=f"not identified.*{loose}"):
        read(V + T + line)


WORDS = ["v", "t", "q", "x1", "x2", "x7", "x8", "age", "sex", "1"]
MODIFIERS = ["", "", "", "0*", "1*", "-2*", "1e-9*", "1e9*", "NA*", "a*", "b*", "c(a, 1)*"]
lines = st.builds(
    "{} {} {}{}".format,
    st.sampled_from([*WORDS[:-1], "a", "b"]),
    st.sampled_from(["=~", "~", "~", "~~", "~~", ":=", "==", "|"]),
    st.sampled_from(MODIFIERS),
    st.sampled_from([*WORDS, "a", "t1"]),
)


@settings(QUICK, max_examples=40)
@given(st.lists(lines, min_size=1, max_size=3))
def test_any_lines_give_a_model_or_a_clear_error(read, added):
    try:
        spec = read(V + T + "\n".join(added))
    except ValueError as error:
        # A LinAlgError is a ValueError too.
        assert type(error) in (ValueError, bfa.DataError)
        assert str(error).startswith("Line ") or type(error) is bfa.DataError
    else:
        assert np.isfinite([tie[4] for tie in spec.design.tied]).all()
