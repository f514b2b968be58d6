import _thread
import subprocess
import sys
import threading
import time

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import FactorAnalysis

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.parts import FLAT_NOISE_PRIOR
from bayesfa.sampling import workers
from bayesfa.sampling.convergence import invariant_mixing
from bayesfa.sampling.gibbs import WarmStart
from bayesfa.sampling.run import refit
from bayesfa.sampling.starts import choose_starts
from tests.kinds import fit_of
from tests.sampling.test_against_nuts import assert_same_posterior, sample

must_converge = pytest.mark.filterwarnings("error::bayesfa.ConvergenceWarning")
short_run = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
UNCOMPILED = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.fixture(scope="module")
def cancer():
    return load_breast_cancer(as_frame=True).data


@short_run
def test_one_seed_gives_one_result_on_any_number_of_cores(holzinger, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", 0.0)
    model = bfa.factor_analysis(holzinger.mask(np.eye(301, 9, dtype=bool)), 2)
    one, two = (sample(model, draws=50, tune=60, cores=cores)["posterior"] for cores in (1, 2))
    assert one.equals(two)
    assert not np.array_equal(one["uniqueness"][0], one["uniqueness"][1])
    other = bfa.sample(model, draws=50, tune=60, random_seed=2, progressbar=False)
    assert not one.equals(other["posterior"])


@must_converge
def test_column_order_and_units_change_nothing(holzinger, holzinger_draws):
    order = np.random.default_rng(0).permutation(holzinger.columns)
    units = xr.DataArray(np.geomspace(1e-6, 1e6, 9), {"item": holzinger.columns.to_numpy()})
    table = (holzinger * units.values)[order]
    fit = bfa.sample(bfa.factor_analysis(table, 3), random_seed=2, progressbar=False)
    posterior = fit["posterior"].to_dataset().sel(item=holzinger.columns.to_numpy())
    posterior = posterior.assign(
        {name: posterior[name] / units for name in ("item_mean", "item_sd")}
    )
    assert_same_posterior({"posterior": xr.DataTree(posterior)}, holzinger_draws)


@must_converge
def test_a_covariance_gives_the_fit_of_its_rows(holzinger, holzinger_draws):
    fit = sample(bfa.factor_analysis(bfa.Covariance(holzinger.cov(), 301), 3))
    assert "log_likelihood" not in fit.children
    from_rows = holzinger_draws["posterior"].to_dataset().drop_vars("item_mean")
    assert_same_posterior(fit, {"posterior": xr.DataTree(from_rows)})


@short_run
def test_empty_rows_and_declared_codes_change_nothing(holzinger):
    clean = holzinger.mask(np.eye(301, 9, dtype=bool))
    messy = clean.reindex(range(-3, 305)).fillna(-99)
    first, second = (
        sample(bfa.factor_analysis(table, 2, missing_values=[-99]), draws=20, tune=20)
        for table in (clean, messy)
    )
    assert first["posterior"].equals(second["posterior"])


def test_ppca_agrees_with_its_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 3)) @ rng.normal(size=(3, 8)) + 0.7 * rng.normal(size=(50_000, 8))
    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    values[:5] = values[:5].mean()
    fit = sample(bfa.ppca(x, 3))
    assert "log_likelihood" not in fit.children
    posterior = fit["posterior"]
    loadings, sd = posterior["loadings"].values, posterior["item_sd"].values[..., None]
    implied = (
        (loadings @ loadings.mT + posterior["uniqueness"].values[..., None] * np.eye(8))
        * sd
        * sd.mT
    )
    gap = implied.mean(axis=(0, 1)) - (vectors * values) @ vectors.T
    assert np.abs(gap / implied.std(axis=(0, 1))).max() < 0.15


@pytest.mark.slow
@short_run
@pytest.mark.parametrize(("n", "p", "communality"), [(500, 200, 0.3), (60, 1000, 0.25)])
def test_communalities_are_not_inflated(n, p, communality):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(p, 5))
    loadings *= np.sqrt(communality / np.sum(loadings**2, axis=1, keepdims=True))
    x = rng.normal(size=(n, 5)) @ loadings.T + np.sqrt(1 - communality) * rng.normal(size=(n, p))
    fit = sample(bfa.factor_analysis(x, 5), draws=50, tune=50, chains=2)
    assert fit["posterior"]["communality"].mean() == pytest.approx(communality, abs=0.03)


@must_converge
def test_the_best_mode_is_found_and_a_worse_one_is_noticed(cancer):
    z = ((cancer - cancer.mean()) / cancer.std()).to_numpy()
    model = bfa.factor_analysis(z, 3)
    # The mean log-likelihood lies below the mode's by half the 147 parameters.
    height = sample(model)["log_likelihood"]["x"].sum("obs").mean("draw") + 147 / 2
    minor = FactorAnalysis(3, svd_method="lapack").fit(z)
    np.testing.assert_allclose(height - minor.score(z) * len(z), 515, atol=15)

    spec = spec_of(model)
    best = choose_starts(spec, 1, np.random.default_rng(0))[1][0].point
    worse = best | {"raw_loadings": minor.components_.T, "noise_variance": minor.noise_variance_}
    _, problems = refit(spec, WarmStart([best, worse] * 2), draws=300, tune=50, chains=4, seed=1)
    assert "chains disagree" in problems[0]


@must_converge
def test_tiny_uniquenesses_converge(cancer):
    # These rows are so far from normal that another sample could prefer the next mode.
    with pytest.warns(bfa.ConvergenceWarning, match="^Another mode.*give or take"):
        fit = bfa.sample(bfa.factor_analysis(cancer, 6), random_seed=1, progressbar=False)
    assert az.ess(fit, var_names="uniqueness")["uniqueness"].min() > 1000


def test_too_few_draws_warn_with_a_remedy(holzinger):
    with pytest.warns(bfa.ConvergenceWarning, match="times the draws"):
        sample(bfa.factor_analysis(holzinger, 3), draws=30)


def test_draws_beyond_memory_are_refused_at_once(holzinger):
    with pytest.raises(MemoryError, match=r"GB.*draws=\d+"):
        sample(bfa.factor_analysis(holzinger, 3), draws=10**11)


@pytest.mark.parametrize("threshold", [0.0, np.inf], ids=["threads", "no threads"])
def test_an_interrupt_raises(holzinger, holzinger_draws, monkeypatch, threshold, ctrl_c):
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", threshold)
    model = bfa.factor_analysis(holzinger, 3)
    threads = threading.active_count()
    timer = threading.Timer(0.5, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sample(model, draws=20_000, cores=2)
    timer.join()
    assert threading.active_count() <= threads


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_fit_opens_elsewhere(tmp_path, holzinger_draws):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing\n"
        "multiprocessing.set_start_method('spawn')\n"
        "import bayesfa as bfa\n"
        "model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)\n"
        "bfa.sample(model, cores=2, random_seed=1).to_netcdf('fit.nc')\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Sampling" in done.stderr
    fit = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_allclose(
        fit["log_likelihood"].dataset, holzinger_draws["log_likelihood"].dataset
    )
    assert bfa.diagnose(bfa.align(fit)).ok


def test_no_factors_is_the_model_of_independent_items(holzinger, tmp_path):
    sample(bfa.factor_analysis(holzinger, 0), robust=False).to_netcdf(tmp_path / "fit.nc")
    posterior = xr.load_datatree(tmp_path / "fit.nc")["posterior"]
    assert (posterior["uniqueness"] == 1).all()
    # With the mean integrated out, 301 standardised values and the prior leave this density.
    power, rate, _ = FLAT_NOISE_PRIOR
    exact = stats.geninvgauss(power - 150, 2 * np.sqrt(150 * rate), scale=np.sqrt(150 / rate))
    variances = (posterior["item_sd"] ** 2).mean(("chain", "draw")) / holzinger.var().to_numpy()
    np.testing.assert_allclose(variances, exact.mean(), atol=4 * exact.std() / np.sqrt(2000))
    np.testing.assert_allclose(
        posterior["item_sd"].mean(("chain", "draw")), holzinger.std(), rtol=0.01
    )
    np.testing.assert_allclose(
        posterior["item_mean"].std(("chain", "draw")), holzinger.std() / np.sqrt(301), rtol=0.06
    )


@short_run
def test_added_deterministics_are_kept(holzinger):
    with bfa.factor_analysis(holzinger, 1) as model:
        pm.Deterministic("noise_sd", model["noise_variance"] ** 0.5, dims="item")
    posterior = sample(model, draws=20, tune=20)["posterior"]
    np.testing.assert_allclose(posterior["noise_sd"] ** 2, posterior["noise_variance"])


@short_run
def test_an_ordinal_model_takes_deterministics_and_gives_its_log_prior(holzinger):
    with bfa.factor_analysis((holzinger > holzinger.median()) * 1, 1, ordinal=True) as model:
        pm.Deterministic("doubled", 2 * model["raw_thresholds"], dims="threshold")
    fit = sample(model, draws=5, tune=5, chains=1)
    thresholds = fit["posterior"]["raw_thresholds"]
    np.testing.assert_allclose(fit["posterior"]["doubled"], 2 * thresholds)
    without_scores = pm.do(model, {"scores": np.zeros((301, 1))})
    pm.stats.compute_log_prior(fit, model=without_scores, **UNCOMPILED)
    expected = stats.norm(0, 2).logpdf(thresholds).sum(axis=-1)
    np.testing.assert_allclose(fit["log_prior"]["raw_thresholds"], expected)


@short_run
def test_predictive_sampling_leaves_the_fit_its_data(holzinger):
    with bfa.factor_analysis(holzinger, 1) as model:
        pm.Deterministic("total", pm.Data("weights", np.ones(9)) @ model["noise_variance"])
    fit = sample(model, draws=5, tune=5, chains=1)
    before = bfa.factor_scores(fit)
    pm.sample_posterior_predictive(fit, model, extend_inferencedata=True, **UNCOMPILED)
    xr.testing.assert_equal(bfa.factor_scores(fit), before)


def test_chains_that_differ_only_in_their_cross_loadings_are_noticed():
    posterior = fit_of("cross_loadings")["posterior"].to_dataset().copy(deep=True)
    assert all(m.rhat < 1.05 for m in invariant_mixing(posterior, 6))
    # Other axes for one chain, with the same implied correlations.
    corr, mixed = posterior["factor_corr"].values[0], np.eye(3) + 0.2 * np.eye(3, k=1)
    turn = mixed / np.sqrt(np.einsum("ab,dbc,ac->da", mixed, corr, mixed))[..., None]
    posterior["loadings"][0] = posterior["loadings"].values[0] @ np.linalg.inv(turn)
    posterior["factor_corr"][0] = turn @ corr @ turn.mT
    assert max(m.rhat for m in invariant_mixing(posterior, 6)) > 1.1


def test_an_interrupt_does_not_wait_for_a_job(ctrl_c):
    began = time.monotonic()
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt), workers.open_workers(2, False) as pool:
        pool.map(0.0, pool.stop.wait, [20, 20])
    assert time.monotonic() - began < 10


def test_other_models_and_bad_options_are_refused(holzinger):
    with pytest.raises(TypeError, match=r"pymc\.sample"):
        bfa.sample(pm.Model())
    model = bfa.factor_analysis(holzinger, 1)
    for options in ({"sampler": "hmc"}, {"draws": 0}, {"chains": 1.5}, {"target_accept": 0.9}):
        with pytest.raises(ValueError, match=next(iter(options))):
            bfa.sample(model, **options)
    with pytest.raises(ValueError, match="data were replaced"):
        bfa.sample(pm.observe(model, {"x": 2 * holzinger.to_numpy()}))


@must_converge
@pytest.mark.slow
def test_gaps_agree_with_full_information_ml():
    rng = np.random.default_rng(0)
    table = 0.7 * rng.normal(size=(2000, 2)).repeat(5, axis=1) + rng.normal(0, 0.7, (2000, 10))
    table[table[:, 0] > 0.5, 1] = table[table[:, 0] < -0.5, 7] = np.nan
    fit = bfa.align(sample(bfa.factor_analysis(table, 2)), "oblimin")
    ours = fit["posterior"]["loadings"].mean(("chain", "draw")).values
    unrotated = bfa.classical.maximum_likelihood(table, 2, restarts=0).loadings
    theirs = np.asarray(bfa.rotate(unrotated, "oblimin").loadings)
    match = np.abs(ours.T @ theirs).argmax(axis=0)
    ours = ours[:, match] * np.sign(np.sum(ours[:, match] * theirs, axis=0))
    assert np.abs(ours - theirs).max() < 0.02
