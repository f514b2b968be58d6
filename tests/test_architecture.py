"""What the order of the packages, which import-linter holds, does not show."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import bayesfa as bfa

READERS = ["diagnostics", "scores", "goodness", "reliability", "report", "comparison", "plots"]
KINDS = "factor_analysis|ppca|ibp|confirmatory|normal|student_t"
ASKS_THE_KIND = re.compile(
    rf"""
    \["(model|likelihood|parts)"\] | get\("(model|likelihood|parts)"
    | (==|!=|\ in)\ [(\[{{]?"({KINDS})"
    | \.(model|likelihood|title)\ (==|!=|in\ |not\ in\ )
    | "\ (not\ )?in\ \S*(\["changes"\]|\.problems|\.notes|\.remarks|str\()
    | import\ .*\b(Free|Pattern|Buffet|PerItem|Shared|StudentT|Ordinal|parts)\b
    """,
    re.VERBOSE,
)


@pytest.mark.parametrize(
    "line",
    [
        'if settings["model"] != name:',
        'robust = kind == "student_t"',
        'if "the prior of mean" in settings["changes"]:',
        "if traits.model in names:",
        "from bayesfa.models.parts import Buffet",
    ],
)
def test_the_search_finds_such_questions(line):
    assert ASKS_THE_KIND.search(line)


@pytest.mark.parametrize("package", READERS)
def test_no_reader_of_a_fit_asks_for_its_kind(package):
    paths = list((Path(bfa.__file__).parent / package).rglob("*.py"))
    lines = [f"{path.name}: {line}" for path in paths for line in path.read_text().splitlines()]
    assert len(paths) > 1
    assert [line for line in lines if ASKS_THE_KIND.search(line)] == []


def test_public_names_outlive_every_import():
    before = {name: getattr(bfa, name) for name in bfa.__all__}
    for module in pkgutil.walk_packages(bfa.__path__, "bayesfa."):
        importlib.import_module(module.name)
    assert {name: getattr(bfa, name) for name in bfa.__all__} == before
    assert callable(bfa.reliability)


def test_the_classes_of_the_results_have_their_documented_path(holzinger_fit):
    from bayesfa.results import Diagnosis, Summary

    summary = bfa.summary(holzinger_fit.isel(draw=slice(10)))
    assert isinstance(summary, Summary) and isinstance(summary.diagnosis, Diagnosis)
