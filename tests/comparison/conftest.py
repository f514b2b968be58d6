import pytest

import bayesfa as bfa


@pytest.fixture(scope="session")
def holzinger_sweep(holzinger):
    counts = range(1, 5)
    return bfa.sweep(
        bfa.factor_analysis, holzinger, counts, draws=500, random_seed=1, cores=1, progressbar=False
    )


@pytest.fixture(scope="session")
def holzinger_loo(holzinger_sweep):
    return {k: bfa.loo(fit, progressbar=False) for k, fit in holzinger_sweep.items()}
