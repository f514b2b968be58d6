import json
import signal
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import bayesfa as bfa

matplotlib.use("Agg")
# The tests already run on every core.
threadpool_limits(1)

REFERENCE = Path(__file__).parent / "reference"


@pytest.fixture
def ctrl_c():
    """Let an interrupt raise. A shell starts background jobs with interrupts ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def reference():
    """Other software's answers by name, as in reference("holzinger_oblimin")["loadings"]."""
    return lambda name: json.loads((REFERENCE / f"{name}.json").read_text())


@pytest.fixture(scope="session")
def real_table():
    """A new copy of a real table by name, as in real_table("holzinger_swineford")."""
    return lambda name: pd.read_csv(REFERENCE / f"{name}.csv")


@pytest.fixture(scope="session")
def holzinger():
    return bfa.datasets.holzinger_swineford()


@pytest.fixture(scope="session")
def holzinger_draws(holzinger):
    return bfa.sample(bfa.factor_analysis(holzinger, 3), random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def holzinger_fit(holzinger_draws):
    return bfa.align(holzinger_draws, "oblimin")
