"""The choice of a compiler, and each one's disk cache."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest

import bayesfa
from bayesfa.numerics.compiling import TESTED_RELEASES

PACKAGE = Path(bayesfa.__file__).parent
needs_tested_release = pytest.mark.skipif(
    (numba.__version__, llvmlite.__version__) not in TESTED_RELEASES,
    reason="The lean compiler is not used under this numba.",
)

# The smallest kernel that calls into another file.
PROGRAM = """
import numpy as np
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import cholesky

@kernel
def log_det(matrix):
    return cholesky(matrix, 1)

print(log_det(np.full((1, 1), 5.0)), len(log_det.stats.cache_hits))
"""
# Numba itself has already imported the class, so only the package misses it.
RENAMED_CLASS = """
import llvmlite, numba
from numba.core import codegen

codegen.Renamed = codegen.JITCodeLibrary
del codegen.JITCodeLibrary
{change}
import bayesfa
import numpy as np
from bayesfa.numerics.compiling import lane_kernel
from bayesfa.numerics.lanes import add_up, load

print(lane_kernel(lambda row: add_up(load(row, 1)))(np.arange(9.0)))
"""


@pytest.fixture(params=[pytest.param("0", marks=needs_tested_release), "1"], ids=["lean", "stock"])
def numerics(request, tmp_path, monkeypatch):
    """A copy of the package that holds only its numerics, to be run under each compiler."""
    monkeypatch.setenv("BAYESFA_STOCK_NUMBA", request.param)
    source, copy = PACKAGE / "numerics", tmp_path / "bayesfa" / "numerics"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy.parent / "__init__.py").touch()
    (copy / "probe.py").write_text(PROGRAM)
    return copy


def run(numerics, **environment):
    """Return the log determinant, and whether its kernel came from the cache."""
    environment = {n: v for n, v in os.environ.items() if n != "NUMBA_CACHE_DIR"} | environment
    done = subprocess.run(
        [sys.executable, "-B", "-m", "bayesfa.numerics.probe"],
        cwd=numerics.parents[1],
        env=environment,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    value, hits = done.stdout.split()
    return float(value), bool(int(hits))


@pytest.mark.slow
def test_an_edit_to_a_callee_in_another_file_gives_the_new_result(numerics):
    assert run(numerics) == (pytest.approx(np.log(5)), False)
    assert run(numerics) == (pytest.approx(np.log(5)), True)
    callee, line = numerics / "dense.py", "return log_det + math.log(product)"
    assert callee.read_text().count(line) == 1
    callee.write_text(callee.read_text().replace(line, line + " + 100.0"))
    assert run(numerics) == (pytest.approx(np.log(5) + 100), False)


def test_kernels_run_where_no_cache_can_be_written(numerics):
    # A file where each folder would go stops the superuser too, as permissions would not.
    (blocked := numerics / "__pycache__").touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    assert run(numerics, **places) == (pytest.approx(np.log(5)), False)
    assert not list(numerics.parents[1].rglob("*.nbi"))


@pytest.mark.slow
def test_checking_bounds_does_not_reuse_an_unchecked_kernel(numerics):
    assert run(numerics, NUMBA_BOUNDSCHECK="0") == (pytest.approx(np.log(5)), False)
    assert run(numerics, NUMBA_BOUNDSCHECK="1") == (pytest.approx(np.log(5)), False)


def with_a_renamed_class(change):
    environment = os.environ | {"BAYESFA_STOCK_NUMBA": "0"}
    command = [sys.executable, "-c", RENAMED_CLASS.format(change=change)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "numba.__version__ = '0.99.0'",
        "llvmlite.__version__ = '0.99.0'",
        "import os; os.environ['BAYESFA_STOCK_NUMBA'] = '1'",
    ],
    ids=["untested numba", "untested llvmlite", "stock is asked for"],
)
def test_a_renamed_private_class_stops_neither_the_import_nor_a_kernel(change):
    done = with_a_renamed_class(change)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == 36


@pytest.mark.slow
@needs_tested_release
def test_a_tested_release_gets_the_compiler_that_needs_that_class():
    assert "cannot import name 'JITCodeLibrary'" in with_a_renamed_class("").stderr


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_lean_compiler_imports_private_parts_of_numba():
    # The events are documented, although they lie in `numba.core`.
    public = ("numba.extending", "numba.types", "numba.config", "numba.core.event", "llvmlite.ir")
    users = {
        path.name
        for path in PACKAGE.rglob("*.py")
        for name in imported_names(path)
        if name.startswith(("numba.", "llvmlite.")) and not name.startswith(public)
    }
    assert users == {"lean.py"}
