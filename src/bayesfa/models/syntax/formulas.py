"""From text in lavaan's syntax to statements of one parameter each."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, islice, product
from typing import Any, NamedTuple

from bayesfa.models.arithmetic import LABEL, NUMBER, Step, read_steps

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
# Longer texts, and more parameters than this, are refused before any work is done on them.
MOST_CHARACTERS, MOST_TERMS = 200_000, 20_000
_MOST_MODIFIERS = 10
# Squares and ratios of numbers beyond this size, or its reciprocal, would swamp all else.
_LARGEST = 1e12
# R's prompt and the assignment around a pasted model, and a backslash at the end of a line.
_SURROUNDINGS = re.compile(r"""^(?:R?> )?(?:[\w.]+ ?(?:<-|=) ?(?=['"]|$))?|\\$""")
_TOKEN = re.compile(
    r"""(?P<comment>[#!].*)
    | (?P<text>(?<!\w)\w{1,20}\s?\((?:"[^"]{0,200}"|'[^']{0,200}'|[^()"'~+*#;]{0,2000})\)
        | (?<![\w.])[\d.]{1,30}[eE]\+\d+)
    | (?P<call>(?<!\w)(?:c|start|label|equal)\s?\(\s?(?:c\s?\()?
        (?:"[^"]{0,200}"|[^()"~*#;]){0,2000}+\)\)?)
    | (?<![\w'"`])(?P<mark>['"`])(?P<quoted>[^\s~'"`][^~]{0,200}?)(?P=mark)(?!\w)
    | (?P<operator>~\*~ | =\s?~ | ~\s?~ | <~ | := | [=<>]= | [~<>|])
    | (?P<sign>[+*?;])
    | (?P<letter>.)""",
    re.VERBOSE,
)
_CALL = re.compile(r"(\w*) ?\((.*)\)")
_BLOCK = re.compile(r"(level|group|block) ?: ?(\w*) ?(.*)", re.IGNORECASE)
# The operator of a heading such as ``level: 1``, whose right side is the level's name.
LEVEL = "level:"
# The operators whose sides are arithmetic.
EQUATIONS = (":=", "==")
_INEQUALITY = (
    "Inequalities are not supported. Every variance is positive already. For the probability "
    "that another one holds, define the difference with := and count its positive draws."
)
_OPERATORS = {
    "<~": "Formative factors are not supported. Regress a factor on the columns with ~ instead."
} | dict.fromkeys(("<", ">", "<=", ">="), _INEQUALITY)
_CALLS = {
    "efa": "Exploratory blocks are not supported. Use factor_analysis, and then align.",
    "prior": "Priors cannot be given in the text. Use priors= instead.",
} | dict.fromkeys(("lower", "upper"), _INEQUALITY)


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
    ``start(0.5)*``. ``c(a, b)*`` makes a statement for each of its `n_groups`, which holds in that
    `group` alone. An equation has its arithmetic on each side.
    """

    line: Line
    left: str
    operator: str
    right: str
    value: float | None = None
    freed: bool = False
    labels: tuple[str, ...] = ()
    start: float | None = None
    group: int = 0
    n_groups: int = 1

    @property
    def formula(self) -> str:
        """The parameter's name, such as ``f =~ x1``."""
        return f"{self.left} {self.operator} {self.right}"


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
    found = re.fullmatch(rf"\(?([-+]?{NUMBER})\)?", "".join(text.split()))
    return float(found[1]) if found else None


def _tokens(line: Line) -> Iterator[_Token]:
    """Yield the operators, the signs and the words between them."""
    matches = _TOKEN.finditer(_SURROUNDINGS.sub("", " ".join(plain(line.text).split())))
    for is_word, run in groupby(
        matches, lambda match: match.lastgroup in ("text", "call", "letter")
    ):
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


def _continues(before: list[_Token], had_operator: bool, after: list[_Token]) -> bool:
    joints = {before[-1].kind, after[0].kind} - {"word", "quoted"}
    is_open = before[-1].text[-1:] in "-/^(" or after[0].text[:1] in "-/^)"
    return (bool(joints) or is_open) and not (had_operator and _has_operator(after))


def _has_operator(tokens: list[_Token]) -> bool:
    return any(token.kind == "operator" for token in tokens)


def _formulas(text: str) -> list[list[_Token]]:
    """Return the tokens of each formula, which may span lines or share one."""
    formulas: list[list[_Token]] = []
    had_operator = False
    for count, typed in enumerate(text.splitlines(), 1):
        tokens = _tokens(Line(count, typed.strip()))
        for ends, run in groupby(tokens, lambda token: token.kind == ";"):
            piece = list(run)
            # R's console puts a + before every further line of a string.
            prompted = piece[0].kind == "+"
            if ends or not piece[prompted:]:
                continue
            if formulas and _continues(formulas[-1], had_operator, piece):
                twice = {formulas[-1][-1].kind, piece[prompted].kind} & {"+", "operator"}
                formulas[-1] += piece[prompted and bool(twice) :]
                had_operator |= _has_operator(piece)
            else:
                formulas.append(piece[prompted:])
                had_operator = _has_operator(piece)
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


def _check_size(value: float, line: Line) -> None:
    if value and not 1 / _LARGEST <= abs(value) <= _LARGEST:
        raise line.error(
            f"Numbers must be 0, or between {1 / _LARGEST:g} and {_LARGEST:g} in size. Give the "
            "columns other units."
        )


def _entries(token: _Token) -> tuple[str, list[str]]:
    """Return a modifier's function, if it has one, and its entry for each group or for all."""
    function, text = "", token.text
    if (call := _CALL.fullmatch(text)) and call[1] != "c":
        function, text = call[1], call[2].strip()
    call = _CALL.fullmatch(text)
    entries = call[2].split(",") if call and call[1] == "c" else [text]
    if not all(map(str.strip, entries)):
        raise token.line.error(
            f"An entry of {token.text[:40]!r} is missing. Write NA for a free one."
        )
    return function, [entry.strip(" '\"") for entry in entries]


def _modify(fields: dict[str, Any], token: _Token, function: str, entry: str, name: str) -> None:
    """Set the field of a statement that one entry of a modifier asks for."""
    value = number(entry) if token.kind == "word" else None
    if value is not None and function in ("", "start"):
        _check_size(value, token.line)
        if fields.setdefault("start" if function else "value", value) != value:
            raise token.line.error(f"{name!r} is given two values. Keep one.")
    elif entry == "NA" and function in ("", "start"):
        fields["freed"] = fields.get("freed") or not function
    elif function in ("label", "equal") or (not function and re.fullmatch(LABEL, entry)):
        fields["labels"] = fields.get("labels", ()) + ("".join(entry.split()),) * bool(entry)
    elif entry or function:
        general = f"{token.text[:40]!r} before * must be a number, NA or a label of one word."
        raise token.line.error(_CALLS.get(function, f"{general} Is a + missing?"))


def _modifiers(term: list[_Token]) -> list[dict[str, Any]]:
    """Return the fields that a term's modifiers set, in each group or in all."""
    if len(term) > 2 * _MOST_MODIFIERS:
        raise term[0].line.error(f"A term can have {_MOST_MODIFIERS} modifiers. Is a + missing?")
    read = [_entries(token) for token in term[:-1:2]]
    counts = {len(entries) for _, entries in read} - {1}
    if len(counts) > 1:
        raise term[0].line.error(f"The lists c(...) of {term[-1].text!r} differ in length.")
    n_groups = max(counts, default=1)
    each: list[dict[str, Any]] = [{"group": g, "n_groups": n_groups} for g in range(n_groups)]
    for token, sign, (function, entries) in zip(term[:-1:2], term[1::2], read, strict=True):
        for g, fields in enumerate(each):
            called = "start" if sign.kind == "?" else function
            _modify(fields, token, called, entries[g % len(entries)], term[-1].text)
    return each


def steps_of(side: str, line: Line) -> list[Step]:
    """Return one side of an equation as steps of arithmetic."""
    try:
        steps = read_steps(side)
    except ValueError as error:
        raise line.error(str(error)) from None
    for value in (step for step in steps if isinstance(step, float)):
        _check_size(value, line)
    return steps


def _statements(tokens: list[_Token]) -> Iterator[Statement]:
    """Yield those of one formula, after any heading."""
    block = _BLOCK.fullmatch(tokens[0].text) if tokens[0].kind == "word" else None
    if block and block[1].lower() == "level" and block[2]:
        yield Statement(tokens[0].line, "", LEVEL, block[2])
        # A formula may follow on the heading's line.
        if rest := [tokens[0]._replace(text=block[3])] * bool(block[3]) + tokens[1:]:
            yield from _formula(rest)
    elif block and not _has_operator(tokens):
        raise tokens[0].line.error(
            "The only blocks are level: 1 and level: 2. For groups, pass group= and write what "
            "differs as c(a, b)*."
        )
    else:
        yield from _formula(tokens)


def _formula(tokens: list[_Token]) -> Iterator[Statement]:
    found = [i for i, token in enumerate(tokens) if token.kind == "operator"]
    if not found:
        raise tokens[0].line.error(
            "It has no operator. Write a factor as f =~ x1 + x2 + x3, end a line with + to "
            "continue it, and start a comment with #."
        )
    operator, sides = tokens[found[0]], (tokens[: found[0]], tokens[found[0] + 1 :])
    if operator.text in _OPERATORS:
        raise operator.line.error(_OPERATORS[operator.text])
    if len(found) > 1:
        raise tokens[found[1]].line.error(
            "It has two operators. Put each formula on a line of its own, or a ; between them."
        )
    if operator.text in EQUATIONS:
        first, second = (" ".join(t.text for t in side).replace("* *", "^") for side in sides)
        if operator.text == ":=" and not re.fullmatch(LABEL, first):
            raise operator.line.error("Put one new name before :=, as in indirect := a*b.")
        steps_of(first, operator.line), steps_of(second, operator.line)
        yield Statement(operator.line, first, operator.text, second)
        return
    for name, term in product(*(_terms(side, operator) for side in sides)):
        if len(name) > 1:
            _modifiers(name)
            raise name[0].line.error(f"A modifier belongs on the right of {operator.text}.")
        for fields in _modifiers(term):
            yield Statement(term[-1].line, name[0].text, operator.text, term[-1].text, **fields)


def parse(text: str) -> list[Statement]:
    """Return the statements of a model, with one for each pair of a left and a right name."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"A model's text can have {MOST_CHARACTERS:,} characters, and this has {len(text):,}. "
            "For so many items, pass a dict of each factor's."
        )
    every = (statement for tokens in _formulas(text) for statement in _statements(tokens))
    statements = list(islice(every, MOST_TERMS + 1))
    if len(statements) > MOST_TERMS:
        raise statements[-1].line.error(
            f"A model's text can have {MOST_TERMS:,} terms. For so many items, pass a dict of "
            "each factor's."
        )
    return statements
