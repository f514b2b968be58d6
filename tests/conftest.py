from pathlib import Path

import matplotlib
import pytest

import bayesfa as bfa

matplotlib.use("Agg")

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
