"""Nesting that is known from the models' algebra."""

from functools import cache
from itertools import pairwise

import numpy as np
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.nesting import is_nested

PUPILS = bfa.datasets.holzinger_swineford(background=True)
TESTS = PUPILS.filter(regex=r"^x\d")
V, T, S = "v =~ x1 + x2 + x3;", "t =~ x4 + x5 + x6;", "s =~ x7 + x8 + x9;"
RATED = PUPILS.assign(**{x: (3 * TESTS[x].rank(pct=True)) // 1.01 for x in ["x1", "x2", "x4"]})


def cfa(text=V + T + S, data=PUPILS, **options):
    return lambda: bfa.confirmatory(data, text, **options)


def schools(level, text=V + T + S, **options):
    return cfa(text, **{"group": "school", "invariance": level} | options)


MODELS = {level: schools(level) for level in ("configural", "metric", "scalar", "strict", "search")}
MODELS |= {
    "partial": schools("scalar", free={"intercepts": ["x3", "x7"]}),
    "partial strict": schools("strict", free={"intercepts": ["x3"]}),
    "other partial": schools("scalar", free={"intercepts": ["x2"]}),
    "other reference": schools("strict", reference_group="Pasteur"),
    "higher scalar": schools("scalar", V + T + S + "g =~ v + t + s"),
    "higher metric": schools("metric", V + T + S + "g =~ v + t + s"),
    "by sex": schools("configural", group="sex"),
    "ordinal scalar": schools("scalar", data=RATED, ordinal=["x1", "x2", "x4"]),
    "ordinal metric": schools("metric", S + T + V, data=RATED, ordinal=["x1", "x2", "x4"]),
    "ordinal": cfa(data=RATED, ordinal=["x1", "x2", "x4"]),
    "three": cfa(),
    "reworded": cfa(
        "c =~ x9 + x7 + x8; a =~ x3 + x2 + x1; b =~ x6 + x5 + x4", PUPILS.iloc[:, ::-1]
    ),
    "orthogonal": cfa(correlated=False),
    "one": cfa("g =~ " + " + ".join(TESTS)),
    "other three": cfa("a =~ x1 + x4 + x7; b =~ x2 + x5 + x8; c =~ x3 + x6 + x9"),
    "cross": cfa(V + T + S + "v =~ x9"),
    "shrunk": cfa(cross_loadings=True),
    "pair": cfa(V + T + S + "x7 ~~ x8"),
    "other pair": cfa(V + T + S + "x1 ~~ x4"),
    "two equal": cfa(V + "t =~ a*x4 + a*x5 + x6;" + S),
    "three equal": cfa(V + "t =~ b*x4 + b*x5 + b*x6;" + S),
    "opposed": cfa(V + "t =~ 1*x4 + -1*x5 + x6;" + S),
    "second order": cfa(V + T + S + "g =~ v + t + s"),
    "heavy": cfa(likelihood="student_t"),
    "own prior": cfa(priors={"loadings": pm.Normal.dist(0, 0.01)}),
    "age": cfa(covariates=["age"], invariance="scalar"),
    "age on one": cfa(V + T + S + "v ~ age", invariance="scalar"),
    "adjusted": cfa(adjust_for=["age", "sex"]),
    "ppca": lambda: bfa.ppca(TESTS, 2),
    "scaled ppca": lambda: bfa.ppca(TESTS, 2, standardize=True),
}
MODELS |= {f"efa {k}": lambda k=k: bfa.factor_analysis(TESTS, k) for k in (0, 2, 3, 4)}


@cache
def spec(name):
    return spec_of(MODELS[name]())


@pytest.mark.parametrize(
    "chain",
    [
        "three < strict < scalar < partial < metric < configural",
        "other reference < partial strict < partial",
        "higher scalar < higher metric < configural",
        "scalar < search < configural",
        "ordinal < ordinal scalar < ordinal metric",
        "efa 0 < orthogonal < reworded < cross < efa 3 < efa 4",
        "one < three < pair",
        "one < second order",
        "three equal < two equal < three < heavy",
        "opposed < three < shrunk",
        "orthogonal < age on one < age < adjusted",
        "ppca < efa 2",
        "scaled ppca < efa 3",
    ],
)
def test_each_model_is_strictly_inside_the_next(chain):
    names = chain.split(" < ")
    for inner, outer in pairwise(names):
        assert is_nested(spec(inner), spec(outer)), (inner, outer)
        assert not is_nested(spec(outer), spec(inner)), (outer, inner)


@pytest.mark.parametrize(
    "names", [("three", "reworded"), ("three", "second order"), ("strict", "other reference")]
)
def test_one_model_written_in_two_ways(names):
    first, second = map(spec, names)
    assert is_nested(first, second) and is_nested(second, first)


@pytest.mark.parametrize(
    "names",
    [
        ("partial", "other partial"),
        ("partial strict", "scalar"),
        ("strict", "by sex"),
        ("three", "other three"),
        ("pair", "other pair"),
        ("cross", "other pair"),
        ("opposed", "two equal"),
        ("three", "efa 2"),
        ("ppca", "scaled ppca"),
    ],
)
def test_neither_holds_the_other(names):
    first, second = map(spec, names)
    assert not is_nested(first, second) and not is_nested(second, first)


def test_what_a_prior_holds_back_is_not_counted_on():
    assert not is_nested(spec("orthogonal"), spec("own prior"))
    assert not is_nested(spec("efa 3"), spec("shrunk"))
    assert not is_nested(spec("metric"), spec("search"))


@pytest.mark.slow
def test_many_items_and_groups():
    table = bfa.simulate(np.kron(np.eye(5), np.full((5, 1), 0.7)), 500, random_seed=0)
    pattern = {f"f{c}": list(table)[5 * c : 5 * c + 5] for c in range(5)}
    strict, scalar, configural = (
        spec_of(bfa.confirmatory(table, pattern, group=np.arange(500) % 5, invariance=level))
        for level in ("strict", "scalar", "configural")
    )
    assert is_nested(strict, scalar) and is_nested(scalar, configural)
    assert not is_nested(configural, scalar) and not is_nested(scalar, strict)
