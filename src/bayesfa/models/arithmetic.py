"""The arithmetic of a model's text, as steps for a stack. No text ever reaches Python's parser."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

# A number, a label, an operator, or a function's name followed by "(".
Step = float | str
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LABEL = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_NEGATIVE = "-("
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    _NEGATIVE: operator.neg,
    "abs(": np.abs,
    "exp(": np.exp,
    "log(": np.log,
    "log10(": np.log10,
    "log2(": np.log2,
    "plogis(": expit,
    "pnorm(": ndtr,
    "qlogis(": logit,
    "qnorm(": ndtri,
    "sqrt(": np.sqrt,
    "tanh(": np.tanh,
    "atanh(": np.arctanh,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
# As in R, -a^2 is -(a^2).
_RANK = {"+": 1, "-": 1, "*": 2, "/": 2, _NEGATIVE: 3, "^": 4}
_TOKEN = re.compile(rf"\s*(?:(?P<number>{NUMBER})|(?P<label>{LABEL})(?P<call>\s*\()?|(\*\*|\S))")


def read_steps(text: str) -> list[Step]:
    """Return an expression in postfix order. A ValueError says what is wrong with it."""
    steps: list[Step] = []
    waiting: list[str] = []
    wants_value = True
    for found in _TOKEN.finditer(text.strip()):
        token = "".join(found[0].split()).replace("**", "^")
        if wants_value and (found["call"] or token == "("):
            if found["call"] and token not in _FUNCTIONS:
                known = ", ".join(name[:-1] for name in _FUNCTIONS if name != _NEGATIVE)
                raise ValueError(f"There is no function {token[:-1]!r}. Choose from {known}.")
            waiting.append(token)
        elif wants_value and (found["number"] or found["label"]):
            steps.append(float(token) if found["number"] else token)
            wants_value = False
        elif wants_value and token in "+-":
            waiting += [_NEGATIVE] * (token == "-")
        elif not wants_value and token in _OPERATORS:
            # A power binds from the right.
            while waiting and _RANK.get(waiting[-1], 0) >= _RANK[token] + (token == "^"):
                steps.append(waiting.pop())
            waiting.append(token)
            wants_value = True
        elif not wants_value and token == ")":
            _close(steps, waiting)
        else:
            raise ValueError(f"{token[:20]!r} is out of place. Write arithmetic such as a*b + c.")
    if wants_value or any(step not in _RANK for step in waiting):
        raise ValueError("The arithmetic is unfinished: a label, a number or a ) is missing.")
    return steps + waiting[::-1]  # type: ignore[operator]


def _close(steps: list[Step], waiting: list[str]) -> None:
    while waiting and waiting[-1] in _RANK:
        steps.append(waiting.pop())
    if not waiting:
        raise ValueError("A ) closes nothing. Add its (.")
    if (opened := waiting.pop()) != "(":
        steps.append(opened)


def labels_in(steps: Sequence[Step]) -> list[str]:
    """Return the labels that an expression uses."""
    words = (step for step in steps if isinstance(step, str))
    return [word for word in words if word not in _FUNCTIONS and word not in _OPERATORS]


def evaluate(steps: Sequence[Step], values: Mapping[str, Any]) -> Any:
    """Return an expression's value. Where it has none, as for a negative root, that is NaN."""
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        for step in steps:
            if not isinstance(step, str):
                stack.append(np.float64(step))
            elif step in _FUNCTIONS:
                stack.append(_FUNCTIONS[step](stack.pop()))
            elif step in _OPERATORS:
                right = stack.pop()
                stack.append(_OPERATORS[step](stack.pop(), right))
            else:
                stack.append(values[step])
    return stack.pop()
