"""The arithmetic of := and ==, against Python's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesfa.models.arithmetic import evaluate, read_steps
from tests.models.test_syntax import QUICK

VALUES = {"a": 2.0, "b.1": 3.0}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a*b.1 + 1", 7),
        ("-a^2", -4),
        ("a^-1", 0.5),
        ("a^b.1^2", 512),
        ("a - b.1 - 1", -2),
        ("12/a/b.1", 2),
        ("(a + b.1) * -(1 - a)", 5),
        ("sqrt(a ** 2) + exp(log(.5e1))", 7),
        ("pnorm(0)", 0.5),
    ],
)
def test_precedence_is_rs(text, value):
    assert evaluate(read_steps(text), VALUES) == pytest.approx(value)


def test_depth_and_size_cost_no_recursion_and_no_time():
    assert evaluate(read_steps("(" * 5000 + "a" + ")" * 5000), VALUES) == 2
    assert evaluate(read_steps("9^9^9^9"), {}) == np.inf


@pytest.mark.parametrize(
    "text", ["", "a b", "a +", "(a", "a)", "open(a)", "a[0]", "sqrt()", "a, a"]
)
def test_what_is_no_arithmetic_is_refused(text):
    with pytest.raises(ValueError, match=r"place|missing|closes|no function"):
        read_steps(text)


sums = st.recursive(
    st.sampled_from(["a", "2", "0.5"]),
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("(-{})".format, inner)
    ),
)


@QUICK
@given(sums)
def test_any_sum_is_pythons(text):
    assert evaluate(read_steps(text), VALUES) == pytest.approx(eval(text, {"a": 2.0}))
