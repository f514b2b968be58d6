import warnings

import pytest
from matplotlib import pyplot

import bayesfa as bfa


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def rough():
    """Sample too briefly to converge, which a figure does not need."""

    def sample(model):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bfa.ConvergenceWarning)
            return bfa.sample(model, draws=50, tune=50, chains=2, random_seed=1, progressbar=False)

    return sample


@pytest.fixture(scope="session")
def buffet(holzinger, rough):
    return rough(bfa.ibp(holzinger))


@pytest.fixture(scope="session")
def confirmed(holzinger, rough):
    pattern = {"visual": ["x1", "x2", "x3"], "verbal": ["x4", "x5", "x6"]}
    return rough(bfa.confirmatory(holzinger.iloc[:, :6], pattern))
