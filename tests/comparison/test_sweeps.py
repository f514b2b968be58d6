import joblib
import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_info

import bayesfa as bfa
from tests.comparison.small import QUIET, sample


def test_each_fit_is_the_one_that_sample_gives(holzinger):
    threads = threadpool_info()
    fits = bfa.sweep(bfa.ppca, holzinger, [2, 0], draws=250, random_seed=0, cores=2, **QUIET)
    assert threadpool_info()[: len(threads)] == threads
    assert list(fits) == [2, 0]
    for k, fit in fits.items():
        xr.testing.assert_equal(fit, sample(bfa.ppca(holzinger, k)))


def test_one_warning_names_the_fits_that_have_not_converged(holzinger):
    with pytest.warns(bfa.ConvergenceWarning, match="(?s)With 1 factors.*With 2 factors"):
        bfa.sweep(bfa.ppca, holzinger, [1, 2], draws=10, tune=10, **QUIET)


def test_bad_requests_are_refused_before_sampling(holzinger):
    with pytest.raises(bfa.DataError, match="factors"):
        bfa.sweep(bfa.factor_analysis, holzinger, range(9))
    with pytest.raises(MemoryError, match="all its 3 fits"):
        bfa.sweep(bfa.ppca, holzinger, range(3), draws=10**10)
    with pytest.raises(TypeError, match="range"):
        bfa.sweep(bfa.ppca, holzinger, 3)
    with pytest.raises(TypeError, match="function"):
        bfa.sweep(bfa.ppca(holzinger, 1), holzinger, [1])
    with pytest.raises(ValueError, match="empty"):
        bfa.sweep(bfa.ppca, holzinger, [])


@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
def test_a_dask_cluster_gives_the_results_of_one_core(holzinger):
    distributed = pytest.importorskip("distributed")

    def work(cores):
        options = {"random_seed": 0, "cores": cores, **QUIET}
        fits = bfa.sweep(bfa.ppca, holzinger, [1, 2], draws=50, tune=50, chains=2, **options)
        return fits[2], bfa.kfold(fits[2], 3, refit_draws=50, **options)

    here, here_folds = work(1)
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        there, there_folds = work(None)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] >= 5
    xr.testing.assert_equal(here, there)
    np.testing.assert_array_equal(here_folds.elpd_i, there_folds.elpd_i)
    assert here_folds.problems == there_folds.problems != ()
