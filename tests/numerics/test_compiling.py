"""The kernels' disk cache, in a copy of the package that holds only its numerics."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bayesfa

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


@pytest.fixture
def numerics(tmp_path):
    source, copy = Path(bayesfa.__file__).parent / "numerics", tmp_path / "bayesfa" / "numerics"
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
