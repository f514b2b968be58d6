"""The text of a model: how it may be written, and how it is refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfa.models.syntax.formulas import parse

QUICK = settings(max_examples=80, deadline=None, derandomize=True, database=None)
MODEL = [("f", "=~", "x1"), ("f", "=~", "x2"), ("g", "=~", "x3"), ("x1", "~~", "x3")]


def triples(text):
    return [s[1:4] for s in parse(text)]


@pytest.mark.parametrize(
    "text",
    [
        "f=~x1+x2;g=~x3;x1~~x3;",
        "# Bollen's model; f =~ y\nf =~ x1 + ! first\n\n  x2\r\ng\n=~ x3\nx1 ~~\nx3",
        "f =~ x1\n  + x2\ng =~ x3\nx1 ~~ x3",
        "f =~ x1 + \\\n x2\ng = ~ x3\nx1 ~ ~ x3",
        "HS.model <- ' f =~ x1 + x2\n g =~ x3\n x1 ~~ x3 '",
        "model <-\n'f =~ x1 + x2; g =~ x3; x1 ~~ x3'",
        'model = """\nf =~ x1 + x2\ng =~ x3\nx1 ~~ x3\n"""',
        "R> m <- \u2018f =~ x1 +\n+   x2\n+ g =~ x3\n+\n+ x1 ~~ x3\n+ \u2019",
        "\ufefff\u00a0=\u223c x1 \uff0b x2\ng =\u02dc x3\nx1 \u223c\u223c x3",
        "f = \u0303 x1 + x2\ng =~ x3\nx1  \u0303 \u0303 x3",
        "'f' =~ \"x1\" + `x2`\ng =~ \u201cx3\u201d\nx1 ~~ 'x3'",
    ],
)
def test_a_pasted_model_reads_like_a_clean_one(text):
    assert triples(text) == MODEL


def test_modifiers():
    text = """f =~ NA*a*x1 + \u22120.5\u2217x2 + (-2)*x3 + 1e+2*x4 + start(.7)*x5 + 0.3?x6 +
        label("b")*x7 + "c"*x8 + equal("f =~ x7")*x9"""
    assert [s[4:8] for s in parse(text)] == [
        (None, True, ("a",), None),
        *((value, False, (), None) for value in (-0.5, -2, 100)),
        *((None, False, (), start) for start in (0.7, 0.3)),
        *((None, False, (label,), None) for label in ("b", "c", "f=~x7")),
    ]


def test_a_list_gives_a_statement_for_each_group():
    text = """f =~ c(1, NA)*c("a", b)*x1 + start(c(0.5, -1e+0))*l*x2"""
    assert [s[3:] for s in parse(text)] == [
        ("x1", 1, False, ("a",), None, 0, 2),
        ("x1", None, True, ("b",), None, 1, 2),
        ("x2", None, False, ("l",), 0.5, 0, 2),
        ("x2", None, False, ("l",), -1, 1, 2),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("f =~ x + " * 30_000, "200,000 characters"),
        ("a+" * 999 + "a ~~ " + "b+" * 999 + "b", "20,000 terms"),
    ],
    ids=["long", "crossed"],
)
def test_a_huge_text_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        parse(text)


def test_names_keep_their_spaces_and_quotes_protect_signs():
    text = "self esteem =~ I'm  fine + Q1.a + `C++ #1; yes!` + pay (log) + con\ufb01dent"
    names = ["I'm fine", "Q1.a", "C++ #1; yes!", "pay (log)", "confident"]
    assert triples(text) == [("self esteem", "=~", name) for name in names]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x4 + x5", "no operator"),
        ("g BY x4 x5", "no operator"),
        ("g =~ x4 + x5 h =~ x6", "two operators"),
        ("g =~ x4 +", "missing"),
        ("g =~ x4 + + x5", "missing"),
        ("g =~ x4 + a*", "missing"),
        ("=~ x4", "missing"),
        ("g =~ x4 a*x5", r"\+ missing"),
        ("g =~ 1*2*x4", "two values"),
        ("a*g =~ x4", "on the right"),
        ("g =~ c(a, b)*c(1, 2, 3)*x4", "differ in length"),
        ("g =~ " + "9" * 400 + "*x4", "Numbers must be"),
        ("group: a", "only blocks"),
        ('efa("b")*g =~ x4', "factor_analysis"),
        ('g =~ prior("normal(0,1)")*x4', "priors="),
        ("ab := a*", "unfinished"),
        ("a*b := a", "one new name"),
        ("ab := __import__(a)", "no function"),
        ("a > 0", "Inequalities"),
        ("g <~ x1 + x2", "Formative"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(ValueError, match=f"Line 3 .*{message}"):
        parse(f"f =~ x1 + x2 + x3\n# a comment\n{line}\nx1 ~~ x2")


names = st.from_regex(r"[a-z\u00e9][a-z0-9_.]{0,3}( [a-z0-9])?", fullmatch=True)
modifiers = st.one_of(
    st.sampled_from([None, "NA", "a", "lambda.2"]),
    st.floats(-1e12, 1e12).map(lambda v: round(v, 3)),
)
formulas = st.tuples(
    st.lists(names, min_size=1, max_size=2),
    st.sampled_from(["=~", "~~", "~"]),
    st.lists(st.tuples(modifiers, names), min_size=1, max_size=4),
)


@QUICK
@given(st.lists(formulas, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_any_layout_gives_back_the_statements_and_their_lines(model, random):
    text, expected = "", []
    for left, operator, right in model:
        text += " + ".join(left) + random.choice(["", " ", "\n"]) + operator
        terms = []
        for i, (modifier, name) in enumerate(right):
            joints = (
                ["+", " + ", " +\n", "\n\t+ ", " + # it's; a ~ b\n\n"] if i else ["", " ", "\n"]
            )
            text += random.choice(joints) + ("" if modifier is None else f"{modifier} *")
            text += random.choice(["{}", "`{}`", "\u201c{}\u201d"]).format(name)
            value = modifier if isinstance(modifier, float) else None
            labels = (modifier,) * (modifier in ("a", "lambda.2"))
            terms.append((name, value, modifier == "NA", labels, text.count("\n") + 1))
        expected += [(name, operator, *term) for name in left for term in terms]
        text += random.choice([";", "\n", " ;\n\n", " ! f =~ x\n"])
    assert [(*s[1:7], s.line.number) for s in parse(text)] == expected


@QUICK
@given(st.text("fx1 .+*~=;#\n'\"`()<:?-", max_size=25))
def test_any_text_is_read_or_refused_with_its_line(text):
    try:
        statements = parse(text)
    except ValueError as error:
        statements = []
        assert str(error).startswith("Line ")
    assert all(
        s.left and s.right and s.operator in ("=~", "~~", "~", "~*~", "==", ":=")
        for s in statements
    )
