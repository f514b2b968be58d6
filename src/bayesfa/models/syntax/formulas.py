"""From text in lavaan's syntax to statements of one parameter each."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, product
from typing import Any, NamedTuple

# What typesetting makes of the characters that the syntax needs.
_TYPESET = {
    "'": "\u2018\u2019\u201a\u2032\u00b4",
    '"': "\u201c\u201d\u201e\u2033",
    "~": "\u223c\u02dc\u2053\u301c",
    "*": "\u2217\u00d7\u22c5\u204e",
    "-": "\u2212\u2010\u2011\u2013\u2014",
    "": "\u200b\u200c\u200d\u2060\ufeff\u00ad",
}
_PLAIN = str.maketrans({odd: usual for usual, odds in _TYPESET.items() for odd in odds})
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
# R's prompt and the assignment around a pasted model, and a backslash at the end of a line.
_SURROUNDINGS = re.compile(r"""^\s*(?:R?>\s)?\s*(?:[\w.]+\s*(?:<-|=)\s*(?=['"]|$))?|\\\s*$""")
_TOKEN = re.compile(
    r"""(?P<comment>[#!].*)
    | (?P<text>(?<!\w)\w+\s*\((?:"[^"]*"|'[^']*'|[^()"'~+*#;]*)\) | (?<![\w.])[\d.]+[eE]\+\d+)
    | (?<![\w'"`])(?P<mark>['"`])(?P<quoted>[^\s~'"`][^~]*?)(?P=mark)(?!\w)
    | (?P<operator>~\*~ | =\s*~ | ~\s*~ | <~ | := | [=<>]= | [~<>|])
    | (?P<sign>[+*?;])
    | (?P<letter>.)""",
    re.VERBOSE,
)
_CALL = re.compile(r"""(\w*)\s*\(\s*['"]?(.*?)['"]?\s*\)""")
_INEQUALITY = "Inequalities are not supported. Remove the line: the priors keep variances positive."
_OPERATORS = {
    ":=": "Defined parameters are not supported. Compute them from the draws in fit.posterior.",
    "<~": "Formative factors are not supported. Regress a factor on the columns with ~ instead.",
    "|": "Thresholds are always free. Remove the line, and name the item in ordinal=.",
    "~*~": "Scaling factors are not supported. Remove the line, and name the item in ordinal=.",
} | dict.fromkeys(("<", ">", "<=", ">="), _INEQUALITY)
_CALLS = {
    "c": "Values by group are not supported. Use group=, invariance= and free= instead.",
    "efa": "Exploratory blocks are not supported. Use factor_analysis, and then align.",
    "prior": "Priors cannot be given in the text. Use priors= instead.",
}


class Line(NamedTuple):
    """A line of the text, counted from 1."""

    number: int
    text: str

    def error(self, reason: str, kind: type[ValueError] = ValueError) -> ValueError:
        """Return the error that refuses this line."""
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        return kind(f"Line {self.number} of the model ({shown}): {reason}")


class Statement(NamedTuple):
    """One name on each side of an operator, and the modifiers of the one on the right.

    `value` is from ``0.5*``, `freed` from ``NA*``, `labels` from ``a*`` and `start` from
    ``start(0.5)*``. `labelled` outlasts the labels that tie nothing within a group.
    """

    line: Line
    left: str
    operator: str
    right: str
    value: float | None = None
    freed: bool = False
    labels: tuple[str, ...] = ()
    start: float | None = None
    labelled: bool = False


class _Token(NamedTuple):
    kind: str
    text: str
    line: Line


def plain(text: str) -> str:
    """Return text as it was typed, before typesetting brought ligatures and look-alikes."""
    text = unicodedata.normalize("NFKC", text.translate(_PLAIN))
    return text.replace(" \u0303", "~").replace("\u0303", "~")


def number(text: str) -> float | None:
    """Return the number that `text` spells, perhaps in parentheses, if it does."""
    found = re.fullmatch(rf"\(?({_NUMBER})\)?", "".join(text.split()))
    return float(found[1]) if found else None


def _tokens(line: Line) -> Iterator[_Token]:
    """Yield the operators, the signs and the words between them."""
    matches = _TOKEN.finditer(_SURROUNDINGS.sub("", plain(line.text)))
    for is_word, run in groupby(matches, lambda match: match.lastgroup in ("text", "letter")):
        if is_word:
            # The quotes around the whole model end up on its first and last words.
            if word := " ".join("".join(match[0] for match in run).split()).strip("'\" "):
                yield _Token("word", word, line)
            continue
        for match in run:
            if match["quoted"]:
                yield _Token("quoted", match["quoted"].strip(), line)
            elif not match["comment"]:
                yield _Token(match["sign"] or "operator", "".join(match[0].split()), line)


def _continues(before: list[_Token], after: list[_Token]) -> bool:
    had, has = (any(token.kind == "operator" for token in side) for side in (before, after))
    joints = {before[-1].kind, after[0].kind} - {"word", "quoted"}
    return bool(joints) and not (had and has)


def _formulas(text: str) -> list[list[_Token]]:
    """Return the tokens of each formula, which may span lines or share one."""
    formulas: list[list[_Token]] = []
    for count, typed in enumerate(text.splitlines(), 1):
        tokens = _tokens(Line(count, typed.strip()))
        for ends, run in groupby(tokens, lambda token: token.kind == ";"):
            piece = list(run)
            # R's console puts a + before every further line of a string.
            prompted = piece[0].kind == "+"
            if ends or not piece[prompted:]:
                continue
            if formulas and _continues(formulas[-1], piece):
                twice = {formulas[-1][-1].kind, piece[prompted].kind} & {"+", "operator"}
                formulas[-1] += piece[prompted and bool(twice) :]
            else:
                formulas.append(piece[prompted:])
    return formulas


def _terms(side: list[_Token], operator: _Token) -> list[list[_Token]]:
    """Split one side at its + signs. A term alternates words with * or ?, and ends in a name."""
    terms: list[list[_Token]] = [[]]
    for token in side:
        if token.kind == "+":
            terms.append([])
        else:
            terms[-1].append(token)
    for term in terms:
        signs = [token.kind in ("*", "?") for token in term]
        if signs != [False, True] * (len(term) // 2) + [False]:
            raise (term or side or [operator])[-1].line.error(
                "A name or a + is missing. Write terms such as x1 + 0.5*x2 + a*x3 on each side "
                f"of {operator.text}."
            )
    return terms


def _modifiers(term: list[_Token]) -> dict[str, Any]:
    """Return the fields of a statement that the term's modifiers set."""
    fields: dict[str, Any] = {"labels": ()}
    for (kind, text, line), sign in zip(term[:-1:2], term[1::2], strict=True):
        call = _CALL.fullmatch(text)
        function, argument = call.groups() if call else ("", text)
        value = number(argument) if kind == "word" else None
        if value is not None and function in ("", "start"):
            field = "start" if function or sign.kind == "?" else "value"
            if fields.setdefault(field, value) != value:
                raise line.error(f"{term[-1].text!r} is given two values. Keep one.")
        elif text == "NA":
            fields["freed"] = True
        elif function in ("label", "equal") or re.fullmatch(r"[^\W\d][\w.]*|\.[^\W\d][\w.]*", text):
            fields["labels"] += ("".join(argument.split()),)
        else:
            general = f"{text!r} before * must be a number, NA or a label of one word."
            raise line.error(_CALLS.get(function, f"{general} Is a + missing?"))
    return fields


def parse(text: str) -> list[Statement]:
    """Return the statements of a model, with one for each pair of a left and a right name."""
    statements = []
    for tokens in _formulas(text):
        found = [i for i, token in enumerate(tokens) if token.kind == "operator"]
        if not found:
            raise tokens[0].line.error(
                "It has no operator. Write a factor as f =~ x1 + x2 + x3, end a line with + to "
                "continue it, and start a comment with #."
            )
        operator = tokens[found[0]]
        if operator.text in _OPERATORS:
            raise operator.line.error(_OPERATORS[operator.text])
        if len(found) > 1:
            raise tokens[found[1]].line.error(
                "It has two operators. Put each formula on a line of its own, or a ; between them."
            )
        left, right = (_terms(s, operator) for s in (tokens[: found[0]], tokens[found[0] + 1 :]))
        if operator.text == "==" and len(tokens) > 3:
            raise operator.line.error(
                "== can only set a label equal to another label or to a number. No standardised "
                "result depends on a factor's scale, so let the first loading set that."
            )
        for name, term in product(left, right):
            if len(name) > 1:
                _modifiers(name)
                raise name[0].line.error(f"A modifier belongs on the right of {operator.text}.")
            sides = name[0].text, operator.text, term[-1].text
            statements.append(Statement(term[-1].line, *sides, **_modifiers(term)))
    return statements
