"""What the order of the packages, which import-linter holds, does not show."""

import ast
import graphlib
import importlib
import pkgutil
from collections import defaultdict
from pathlib import Path

import pytest

import bayesfa as bfa

ROOT = Path(bfa.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text())
    )
    for path in ROOT.rglob("*.py")
}
READERS = ["diagnostics", "scores", "goodness", "reliability", "report", "comparison", "plots"]


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def imports(tree):
    """Return (module, name) for each import, also inside functions and for types alone."""
    found = [(a.name, None) for node in nodes(tree, ast.Import) for a in node.names]
    for node in nodes(tree, ast.ImportFrom):
        for alias in node.names:
            is_module = f"{node.module}.{alias.name}" in TREES
            found.append(
                (f"{node.module}.{alias.name}", None) if is_module else (node.module, alias.name)
            )
    return [(module, name) for module, name in found if module in TREES]


def modules_with(text):
    return {
        name for name, tree in TREES.items() if text in [c.value for c in nodes(tree, ast.Constant)]
    }


def in_order(trees):
    graph = {name: {module for module, _ in imports(tree)} for name, tree in trees.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_no_imports_form_a_circle():
    assert set(in_order(TREES)) == set(TREES)
    for_a_type = ast.parse("if TYPE_CHECKING:\n    from bayesfa.models.spec import Spec")
    with pytest.raises(graphlib.CycleError):
        in_order(TREES | {"bayesfa.models.parts": for_a_type})


def test_only_the_choice_of_a_sweep_asks_whether_a_model_is_plain():
    asking = {
        name
        for name, tree in TREES.items()
        if "needs_general_sweep" in [n.id for n in nodes(tree, ast.Name)]
    }
    assert asking == {"bayesfa.models.sweep_choice", "bayesfa.sampling.updates"}


def test_options_are_a_dict_only_in_the_saved_format():
    assert modules_with("options") == {
        "bayesfa.core.migrations",
        "bayesfa.core.saved",
        "bayesfa.fits.subjects",
        "bayesfa.models.saved_parts",
        "bayesfa.rotation.outside",
    }


def test_parts_are_data():
    tree = TREES["bayesfa.models.parts"]
    assert imports(tree) == []
    bases = {ast.unparse(base) for node in nodes(tree, ast.ClassDef) for base in node.bases}
    assert bases <= {"NamedTuple", "TypedDict"}


@pytest.mark.parametrize("package", READERS)
def test_no_reader_of_a_fit_asks_for_its_kind(package):
    kinds = {"Exploratory", "Pattern", "Buffet", "Gaussian", "StudentT", "Probit", "Polychoric"}
    kinds.add("Linked")
    readers = {name for name in TREES if name.startswith(f"bayesfa.{package}")}
    assert len(readers) > 1 and not readers & modules_with("parts")
    for reader in readers:
        names = {name for module, name in imports(TREES[reader]) if module.endswith(".parts")}
        assert not names & {None, *kinds}, reader


def test_no_two_files_or_classes_differ_only_by_a_plural_or_a_folder():
    places = defaultdict(list)
    for path in ROOT.rglob("[!_]*.py"):
        places["file", path.stem.removesuffix("s")].append(str(path))
    for name, tree in TREES.items():
        for node in nodes(tree, ast.ClassDef):
            places["class", node.name.lstrip("_").removesuffix("s")].append(name)
    assert [found for found in places.values() if len(found) > 1] == []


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
