import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold
from scipy import stats

import bayesfa as bfa
from bayesfa.comparison import importance, row_densities
from bayesfa.comparison.left_out import LeftOut
from bayesfa.models.assembly import spec_of
from tests.comparison.small import QUIET, as_changed, exact_elpd, exact_loo, noise_prior, sample

unconverged = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def noise(n, p):
    return np.random.default_rng(0).normal(size=(n, p)) * np.linspace(1, 2, p)


@pytest.fixture(scope="module")
def with_outlier():
    values = noise(30, 6)
    values[4] = [9, -14, 12, -16, 18, -20]
    return values, sample(bfa.ppca(values, 0, missing_values=[]))


def test_holzinger_swineford_has_the_reference_elpds(holzinger_loo):
    # From an independent sampler, under a slightly different prior.
    elpds = [result.elpd for result in holzinger_loo.values()]
    np.testing.assert_allclose(elpds, [-3880, -3798, -3750, -3747], atol=6)


def test_loo_is_arviz_loo_but_for_the_scaling_of_the_priors(
    holzinger_sweep, holzinger_loo, monkeypatch
):
    monkeypatch.setattr(importance, "_ROWS_PER_ITEM", 0)
    ours, theirs = bfa.loo(holzinger_sweep[2], **QUIET), az.loo(holzinger_sweep[2])
    # The size grows with the noise prior's rate. test_prior_shifts.py holds the exact values.
    assert ours.elpd - holzinger_loo[2].elpd == pytest.approx(6 * 9 / 301, rel=0.5)
    assert isinstance(ours, ELPDDataLOO)
    assert "Method: psis." in repr(ours)
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=0.005)
    np.testing.assert_allclose([ours.se, ours.p], [theirs.se, theirs.p], atol=0.05)


def test_rotation_chunks_and_a_stored_likelihood_change_nothing(
    holzinger_sweep, holzinger_loo, monkeypatch
):
    monkeypatch.setattr(importance, "_CHUNK_VALUES", 200_000)
    fit = bfa.align(holzinger_sweep[2], "oblimin").drop_nodes("log_likelihood")
    result = bfa.loo(fit, **QUIET)
    np.testing.assert_allclose(result.elpd_i, holzinger_loo[2].elpd_i, atol=0.005)
    assert result.mcse == pytest.approx(holzinger_loo[2].mcse, rel=0.2)


@pytest.mark.parametrize("standardize", [False, True])
def test_loo_is_exact_leave_one_out_with_the_scaling_redone(standardize):
    values = noise(100, 12)
    fit = sample(bfa.ppca(values, 0, standardize=standardize))
    result, exact = bfa.loo(fit, **QUIET), exact_loo(values, standardize=standardize)
    assert result.method == "psis"
    assert abs(result.elpd - exact.sum()) < 4 * result.mcse < 1.2
    if standardize:
        assert az.loo(fit).elpd - exact.sum() > 8


def test_a_row_of_high_pareto_k_is_refitted_also_after_reloading(with_outlier, tmp_path):
    values, fit = with_outlier
    fit.to_netcdf(tmp_path / "fit.nc")
    result = bfa.loo(xr.load_datatree(tmp_path / "fit.nc"), **QUIET)
    assert result.method == "psis + 1 refit"
    assert not result.warning
    assert (result.pareto_k <= result.good_k).all()
    assert "Refitted rows have a Pareto k of 0" in str(result) and "Only" not in str(result)
    exact = exact_loo(values, standardize=False)
    assert abs(result.elpd_i[4] - exact[4]) < 4 * result.mcse < 8
    with pytest.warns(
        bfa.ConvergenceWarning, match="1 of the rows had a Pareto k.*was not refitted"
    ):
        unmended = bfa.loo(as_changed(fit), **QUIET)
    assert unmended.warning
    assert unmended.elpd_i[4] - exact[4] > 20


def test_a_row_alone_in_an_outer_category_is_refitted():
    """Without factors, the exact elpd is an average over the prior of the threshold and noise."""
    ratings = pd.DataFrame({"rare": np.arange(60) == 9, "other": np.arange(60) % 2}).astype(int)
    fit = sample(bfa.factor_analysis(ratings, 0, ordinal=True))
    prior = pm.draw(
        [bfa.model_of(fit)[name] for name in ("raw_thresholds", "noise_variance")],
        50_000,
        random_seed=1,
    )
    chance = stats.norm.sf(prior[0][:, 0] / np.sqrt(prior[1][:, 0]))
    # The other item is a fair coin, to within 0.02 in logs.
    exact = np.log(np.average(chance, weights=(1 - chance) ** 59) / 2)
    result = bfa.loo(fit, **QUIET)
    assert result.method == "psis + 1 refit"
    assert result.elpd_i[9] == pytest.approx(exact, abs=0.3)


def test_an_answer_is_lone_among_the_rows_that_share_its_threshold():
    rng, group = np.random.default_rng(0), np.arange(40) % 2
    ratings = pd.DataFrame(2 * rng.integers(1, 4, (40, 4)), columns=list("abcd"))
    # The top of a is chosen once in each group, as is a middle of b. The bottom of c is twice.
    ratings.loc[[0, 1], "a"], ratings.loc[[2, 3], "b"], ratings.loc[4:7, "c"] = 7, 3, 1

    def lone(**options):
        spec = spec_of(bfa.confirmatory(ratings, {"f": list("abcd")}, ordinal=True, **options))
        k = LeftOut.of(spec.table).with_lone_answers(np.zeros(40), spec.table, spec.structure.cuts)
        return np.flatnonzero(k).tolist()

    assert lone(group=group, invariance="configural") == [0, 1]
    assert lone(group=group, invariance="scalar") == []
    assert lone(cluster=np.arange(40) // 2) == [0, 1]


@pytest.mark.slow
@unconverged
def test_too_many_refits_move_every_model_to_the_same_folds(with_outlier):
    values, fit = with_outlier
    robust = sample(bfa.ppca(values, 0, likelihood="student_t", missing_values=[]), draws=100)
    fits = {"normal": fit, "t": robust, "changed": as_changed(robust)}
    with pytest.warns(bfa.ConvergenceWarning, match="Other models needed K-fold"):
        table = bfa.compare(fits, max_refits=0, refit_draws=20, **QUIET)
    assert table["method"].to_dict() == {"normal": "10-fold", "t": "10-fold", "changed": "psis"}
    assert table.index[-1] == "normal"
    assert "10 of 10 refits did not converge" in table.loc["normal", "warning"]


def test_kfold_scales_inside_each_fold_and_scores_only_the_rows_held_out():
    values = noise(40, 5) * np.linspace(1, 3, 40)[:, None]
    model = bfa.ppca(pd.DataFrame(values, index=["a", "b"] * 20), 0, standardize=True)
    result = bfa.kfold(model, [(range(20), range(20, 30)), (range(30), range(30, 40))], **QUIET)
    prior = noise_prior(values)
    exact = [exact_elpd(values[:n], values[n : n + 10], prior, standardize=True) for n in (20, 30)]
    assert isinstance(result, ELPDDataLOOKFold)
    assert result.elpd_i["obs"].to_numpy().tolist() == ["a", "b"] * 10
    assert "Only 20 of the 40 rows were scored." in str(result)
    assert abs(result.elpd - np.sum(exact)) < 4 * result.mcse < 4


def test_tall_data_is_thinned_and_never_held_whole(monkeypatch):
    values = noise(30_000, 3)
    values[5] = 12
    fit = sample(bfa.ppca(values, 0, missing_values=[]), draws=500)
    monkeypatch.setattr(row_densities, "_CONTINUOUS_VALUES", 1)
    monkeypatch.setattr(importance, "_CHUNK_VALUES", 400_000)
    tracemalloc.start()
    result = bfa.loo(fit, cores=1, **QUIET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.n_samples == 200
    assert peak < 8 * 200 * 30_000
    assert np.isfinite(result.pareto_k[5])
    # With so many rows, LOO is the highest log-likelihood less the 4 parameters, and the outlier's
    # pull on them.
    squares = np.sum((values - values.mean(axis=0)) ** 2, axis=1)
    variance = squares.mean() / 3
    highest = -1.5 * len(values) * np.log(2 * np.pi * np.e * variance)
    penalty = 3 + np.mean((squares / variance - 3) ** 2) / 6
    assert abs(result.elpd - (highest - penalty)) < 4 * result.mcse < 1.5


@pytest.mark.slow
@unconverged
@pytest.mark.parametrize("kind", ["buffet", "confirmatory", "gaps", "ordinal"])
def test_kfold_and_loo_agree_for_every_kind_of_fit(holzinger, kind):
    table = holzinger.iloc[:150, :6]
    gapped = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    gapped.iloc[0] = np.nan
    model = {
        "buffet": lambda: bfa.ibp(table),
        "confirmatory": lambda: bfa.confirmatory(
            table, {"a": list(table)[:3], "b": list(table)[3:]}
        ),
        "gaps": lambda: bfa.ppca(gapped, 2, standardize=True, likelihood="student_t"),
        "ordinal": lambda: bfa.factor_analysis(gapped.round(), 1, ordinal=["x4", "x5", "x6"]),
    }[kind]()
    fit = sample(model, draws=200, tune=100, chains=2)
    options = {"refit_draws": 100, **QUIET}
    first, second = bfa.loo(fit, **options), bfa.kfold(fit, 3, **options)
    # Training on two thirds of the rows costs p / 4, and the choice of folds adds noise.
    gaps = (second.elpd_i - first.elpd_i).to_numpy()
    assert abs(gaps.sum() + first.p / 4) < 4 * np.sqrt(len(gaps)) * gaps.std()
    assert np.corrcoef(first.elpd_i, second.elpd_i)[0, 1] > 0.95
    assert (0 < first.integration_error < 0.01) == (kind == "ordinal")


def test_a_fit_that_has_not_converged_says_so(holzinger_sweep):
    with pytest.warns(bfa.ConvergenceWarning, match="not mixed enough"):
        result = bfa.loo(holzinger_sweep[1].isel(draw=slice(50)), refit_draws=20, **QUIET)
    assert result.warning
    assert "not mixed enough" in str(result)


def test_bad_requests_are_refused(holzinger, holzinger_sweep):
    model = bfa.ppca(bfa.Covariance(holzinger.cov(), 301), 1)
    with pytest.raises(bfa.DataError, match="needs the rows"):
        bfa.loo(sample(model))
    with pytest.raises(bfa.DataError, match="needs the rows"):
        bfa.kfold(model)
    with pytest.raises(ValueError, match="standardised PPCA cannot be refitted"):
        bfa.kfold(bfa.ppca(holzinger, 1, standardize=True, priors={"mean": pm.Cauchy.dist(0, 1)}))
    with pytest.raises(ValueError, match="likelihood was replaced"):
        bfa.loo(as_changed(holzinger_sweep[1], replaced=["x"]))
    with pytest.raises(ValueError, match="no log-likelihood of its outcomes"):
        bfa.loo(as_changed(holzinger_sweep[1], outcomes=["grade"]))
    with pytest.raises(ValueError, match="at least 40 draws"):
        bfa.loo(holzinger_sweep[1].isel(draw=slice(5)))
    with pytest.raises(TypeError, match="sample"):
        bfa.loo(model)
    late = holzinger.assign(x1=holzinger["x1"].where(holzinger.index >= 200))
    with pytest.raises(bfa.DataError, match="'x1' 0 values"):
        bfa.kfold(bfa.ppca(late, 0), [(range(200), range(200, 301))], **QUIET)
