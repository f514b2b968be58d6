from pathlib import Path

import matplotlib
import pytest
from threadpoolctl import threadpool_limits

import bayesfa as bfa

matplotlib.use("Agg")
# The tests already run on every core.
threadpool_limits(1)

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference values, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED


@pytest.fixture(scope="session")
def holzinger():
    return bfa.datasets.holzinger_swineford()


@pytest.fixture(scope="session")
def holzinger_draws(holzinger):
    return bfa.sample(bfa.factor_analysis(holzinger, 3), random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def holzinger_fit(holzinger_draws):
    return bfa.align(holzinger_draws, "oblimin")
