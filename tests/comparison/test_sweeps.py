import threading
import traceback
import warnings
from functools import partial

import joblib
import numpy as np
import pytest
import xarray as xr
from threadpoolctl import ThreadpoolController, threadpool_info

import bayesfa as bfa
from bayesfa.comparison import importance
from bayesfa.comparison.jobs import Effort
from tests.comparison.small import QUIET, as_changed, sample


def test_each_fit_is_the_one_that_sample_gives(holzinger):
    threads = threadpool_info()
    fits = bfa.sweep(bfa.ppca, holzinger, [2, 0], draws=250, random_seed=0, cores=2, **QUIET)
    assert threadpool_info()[: len(threads)] == threads
    assert list(fits) == [2, 0]
    for k, fit in fits.items():
        xr.testing.assert_equal(fit, sample(bfa.ppca(holzinger, k)))


def test_jobs_take_every_core_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(joblib._parallel_backends, "cpu_count", lambda: 3)
    # Only jobs that run at once can pass it.
    barrier = threading.Barrier(3, timeout=20)
    assert sorted(Effort(None, False).run("", barrier.wait, [()] * 3)) == [0, 1, 2]
    with joblib.parallel_config(n_jobs=1):
        assert set(Effort(None, False).run("", threading.get_ident, [()] * 3)) == {
            threading.get_ident()
        }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "likelihood": "student_t"}, {"ordinal": ["x4"]}]
)
def test_only_the_main_thread_sets_what_the_process_shares(holzinger, options, monkeypatch):
    builder = partial(bfa.ppca if "standardize" in options else bfa.factor_analysis, **options)
    table, strays = holzinger.iloc[:80, :5].round({"x4": 0}), set()

    def watch(owner, name):
        def watched(*args, method=getattr(owner, name), **kwargs):  # noqa: B008
            if threading.current_thread() is not threading.main_thread():
                strays.add("".join(traceback.format_stack(limit=6)))
            return method(*args, **kwargs)

        monkeypatch.setattr(owner, name, watched)

    def work(cores):
        quiet = {"cores": cores, "progressbar": False}
        fit = bfa.sweep(builder, table, [0, 1], draws=30, tune=10, chains=2, **quiet)[1]
        bfa.loo(as_changed(fit), **quiet)
        bfa.kfold(fit, [(range(1, 80), [0]), (range(40), range(40, 80))], refit_draws=10, **quiet)

    monkeypatch.setattr(importance, "_CHUNK_VALUES", 2000)
    # Numba's compiler swaps the filters too, but under its own lock.
    work(1)
    watch(warnings.catch_warnings, "__enter__")
    watch(ThreadpoolController, "limit")
    work(2)
    assert not strays, "\n".join(strays)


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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "backend",
    ["sequential", "threading", "multiprocessing", pytest.param("loky", marks=pytest.mark.slow)],
)
def test_every_backend_of_joblib_gives_the_results_of_one_core(holzinger, backend, monkeypatch):
    monkeypatch.setattr(importance, "_CHUNK_VALUES", 20_000)

    def work(**options):
        sampling = {"draws": 50, "tune": 50, "chains": 2, "random_seed": 0}
        fits = bfa.sweep(bfa.ppca, holzinger, [1, 2], **sampling, **options)
        folds = bfa.kfold(fits[2], 2, refit_draws=20, **options)
        return folds.elpd, bfa.compare(fits, refit_draws=20, **options)

    here = work(cores=1, **QUIET)
    # Every array is large enough here for joblib to want to map it from disk.
    with joblib.parallel_config(backend=backend, n_jobs=2, max_nbytes=1):
        there = work(progressbar=True)
    assert here[0] == there[0]
    assert here[1].equals(there[1])
