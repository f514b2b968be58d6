"""Cross-validation by clusters and stretches of time, and with weights."""

import json
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.special import logsumexp

import bayesfa as bfa
from bayesfa.comparison import importance
from bayesfa.comparison.folds import make_splits
from bayesfa.comparison.left_out import LeftOut, levelled
from bayesfa.comparison.sameness import require_same_data
from bayesfa.core.saved import settings_of
from bayesfa.models.assembly import spec_of
from bayesfa.models.parts import Design
from tests.comparison.small import QUIET, noise_prior, sample

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
ONE = QUIET | {"cores": 1}


def classes(seed, count, size, p=6, loading=0.7, between=0.4):
    """Return shuffled rows of one factor, whose classes have an effect on each item."""
    rng = np.random.default_rng(seed)
    school = rng.permutation(np.repeat(np.arange(count), size))
    values = loading * rng.normal(size=(len(school), 1)) + 0.7 * rng.normal(size=(len(school), p))
    values += between * rng.normal(size=(count, p))[school]
    return pd.DataFrame(values).add_prefix("x"), pd.Series(school, name="school")


def series(seed, n, p, r):
    """Return independent series of autocorrelation r."""
    noise = np.random.default_rng(seed).normal(size=(n + 100, p))
    return pd.DataFrame(signal.lfilter([1], [1, -r], noise, axis=0)[100:]).add_prefix("x")


def table_for(data, **options):
    return spec_of(bfa.factor_analysis(data, 0, **options)).table


def exact_rows(values, unit, power, *, standardize):
    """Return log p(row | other units) under PPCA without factors, by quadrature."""
    (grid, log_mass), p, result = noise_prior(values), values.shape[1], np.empty(len(values))
    for own in (unit == u for u in np.unique(unit)):
        train, w = values[~own], power[~own]
        scale = train.std(axis=0, ddof=1)
        scale = scale if standardize else np.full(p, np.sqrt(np.mean(scale**2)))
        old, new = ((rows - train.mean(axis=0)) / scale for rows in (train, values[own]))
        variance = 1 / (w.sum() / grid + 1 / Design.mean_sd**2)
        mean = (variance / grid)[:, None] * (w @ old)
        logs = log_mass + p / 2 * np.log(variance) - w.sum() * p / 2 * np.log(grid)
        logs += np.sum(mean**2, axis=1) / 2 / variance - np.sum(w @ old**2) / 2 / grid
        density = stats.norm.logpdf(new[:, None], mean, np.sqrt(grid + variance)[:, None]).sum(-1)
        result[own] = logsumexp(density + logs, axis=1) - logsumexp(logs) - np.log(scale).sum()
    return result


@pytest.fixture(scope="module")
def weighted():
    data, school = classes(0, 30, np.tile([2, 4, 6], 10), p=3, loading=0)
    weight = pd.Series(np.exp(0.4 * data["x0"]), name="weight")
    return data, school, weight / weight.mean()


@pytest.fixture(scope="module")
def weighted_fit(weighted):
    data, school, weight = weighted
    return sample(bfa.ppca(data, 0, standardize=False, cluster=school, weights=weight), 1000)


@pytest.mark.parametrize("standardize", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_loo_of_weighted_clusters_is_the_closed_form(weighted, weighted_fit, standardize):
    (data, school, weight), fit = weighted, weighted_fit
    if standardize:
        fit = sample(bfa.ppca(data, 0, standardize=True, cluster=school, weights=weight), 1000)
    rows = exact_rows(data.to_numpy(), school, weight.to_numpy(), standardize=standardize)
    exact, result = (weight * rows).groupby(school).sum(), bfa.loo(fit, max_draws=4000, **ONE)
    assert result.elpd_i["cluster"].to_numpy().tolist() == list(range(30))
    assert abs(result.elpd - exact.sum()) < 4 * result.mcse < 1.5
    # Taylor's standard error of a ratio, as survey software has it.
    beyond = (weight * (rows - np.average(rows, weights=weight))).groupby(school).sum()
    assert result.se == pytest.approx(np.sqrt(30 * beyond.var()), rel=0.03)
    assert "by clusters" in str(result)


def test_jobs_hold_whole_clusters(weighted_fit, monkeypatch):
    whole = bfa.loo(weighted_fit, **ONE)
    monkeypatch.setattr(importance, "_CHUNK_VALUES", 4000 * 5)
    # Each job measures the draws' efficiency, which sets the length of the smoothed tail.
    np.testing.assert_allclose(bfa.loo(weighted_fit, **ONE).elpd_i, whole.elpd_i, atol=0.05)


def test_arviz_gets_no_rows_to_leave_out(weighted_fit):
    with pytest.raises(TypeError, match=r"log.likelihood"):
        az.loo(weighted_fit)
    with pytest.raises(ValueError, match="count once"):
        bfa.by_cell(weighted_fit)


def test_adjusted_variables_do_not_count(weighted):
    fit = sample(bfa.factor_analysis(weighted[0], 0, cluster=weighted[1]), 100)
    adjusted = fit.copy(deep=True)
    adjusted["posterior"]["item_mean"] = fit["posterior"]["item_mean"] + 1
    adjusted.attrs["bayesfa"] = json.dumps(settings_of(fit) | {"robust": {"adjusted": True}})
    for result in (
        lambda fit: bfa.loo(fit, refit_draws=20, **ONE).elpd_i,
        lambda fit: bfa.kfold(fit, 2, refit_draws=20, **ONE).p_kfold_i,
        lambda fit: bfa.by_cell(fit)["log_likelihood"]["x"],
    ):
        np.testing.assert_allclose(result(adjusted), result(fit))


def test_explicit_folds_are_weighted_and_need_several_clusters(weighted, weighted_fit):
    data, school, weight = weighted
    test, rows = school < 3, exact_rows(data.values, school < 3, weight.values, standardize=False)
    with pytest.warns(bfa.ConvergenceWarning, match="only 3 of the clusters"):
        result = bfa.kfold(weighted_fit, [(~test, test)], **ONE)
    assert abs(result.elpd - (weight * rows)[test].sum()) < 4 * result.mcse < 0.5


@pytest.mark.slow
def test_a_heavy_outlier_is_bridged_at_its_own_density(weighted):
    data, weight = weighted[0].iloc[:40].copy(), pd.Series(np.tile([1.5, 0.5], 20), name="weight")
    data.iloc[0] = [7, -7, 7]
    model = bfa.ppca(data, 0, standardize=False, weights=weight, allow=True)
    result = bfa.loo(sample(model, 1000), **ONE)
    exact = weight * exact_rows(data.values, np.arange(40), weight.values, standardize=False)
    assert "refit" in result.method
    assert abs(result.elpd_i[0] - exact[0]) < 4 * result.mcse < 4


@pytest.mark.slow
def test_whole_weights_are_repeated_rows():
    data, _ = classes(1, 150, 1, p=4)
    data.iloc[::7, 1] = np.nan
    weight = pd.Series(np.tile([0, 1, 2], 50), name="weight")
    first = bfa.loo(sample(bfa.factor_analysis(data, 1, weights=weight), 1000), **ONE)
    repeated = data.loc[data.index.repeat(weight)].reset_index()
    model = bfa.factor_analysis(repeated, 1, cluster="index", allow=True)
    second = bfa.loo(sample(model, 1000), **ONE)
    assert first.n_data_points == second.n_data_points == 100
    # The 100 rows that have weight count as 100, and their copies as 150.
    assert abs(1.5 * first.elpd - second.elpd) < 4 * np.hypot(1.5 * first.mcse, second.mcse) < 1.5
    assert 1.5 * first.se == pytest.approx(second.se, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaps", "ordinal", "student_t", "groups", "search", "buffet"])
def test_importance_sampling_agrees_with_refits(kind):
    data, school = classes(2, 40, 5, p=5, between=0.3)
    options = {"cluster": school, "weights": (1 + school % 3).rename("weight")}
    if kind == "gaps":
        data.iloc[::5, 0] = np.nan
    if kind == "ordinal":
        data = (data > -0.5).astype(int) + (data > 0.5)
    options |= {
        "ordinal": {"ordinal": True},
        "student_t": {"likelihood": "student_t"},
        "groups": {"group": (school % 2).rename("g"), "covariates": [(school % 7).rename("age")]},
        "search": {"residual_pairs": "search"},
    }.get(kind, {})
    build = bfa.ibp if kind == "buffet" else partial(bfa.factor_analysis, n_factors=1)
    fit = sample(build(data, **options), 500, cores=1)
    quick = bfa.loo(fit, **ONE)
    assert quick.method.startswith("psis")
    pairs = [(school != c, school == c) for c in (2, 5, 8)]
    exact = bfa.kfold(fit, pairs, refit_draws=500, **ONE)
    errors = [each.mcse + each.integration_error for each in (quick, exact)]
    gap = float((quick.elpd_i - exact.elpd_i).sum())
    # Three clusters have under half of the error of all forty, and it is less than their penalty.
    assert abs(gap) < 4 * np.hypot(errors[0] / 2, errors[1]) < exact.p


@pytest.mark.slow
def test_the_classes_own_effects_are_not_taken_for_factors():
    gains = []
    for seed in (3, 4):
        data, school = classes(seed, 20, 40, p=8, between=0.5)
        sweep = partial(bfa.sweep, bfa.factor_analysis, data, [1, 2], draws=250, random_seed=0)
        gains.append(bfa.compare(sweep(**ONE), **ONE).loc[2, ["gain", "gain_se"]].tolist())
        by_class = bfa.compare(sweep(cluster=school, **ONE), refit_draws=100, **ONE)
        assert by_class.query("smallest_adequate").index.tolist() == [1]
        assert by_class["dse"].max() == pytest.approx(by_class.loc[2, "gain_se"])
    # By rows, a single table shows the false factor in most cases but not in all.
    gain, error = np.transpose(gains)
    assert gain.sum() > 2 * np.linalg.norm(error)


def test_the_error_does_not_grow_with_uneven_sizes():
    rng, sizes = np.random.default_rng(0), np.tile([1.0, 9.0], 5)
    totals = sizes * (-50 + rng.normal(size=(2000, 10)) / sizes)
    variance = np.mean([10 * levelled(each, sizes).var() for each in totals])
    assert variance == pytest.approx(totals.sum(axis=1).var(), rel=0.15)
    assert levelled(totals[0], sizes).sum() == pytest.approx(totals[0].sum())


def test_folds_keep_clusters_whole_and_spread_the_strata():
    data, school = classes(0, 20, np.arange(2, 22), p=3)
    table = table_for(data, cluster=school, strata=(school % 4).rename("region"))
    for split in make_splits(table, 5, None, 0):
        assert set(school[split.test]).isdisjoint(school[split.training(len(data))])
        assert sorted(school[split.test].unique() % 4) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="as many clusters, and there are 20"):
        make_splits(table, 21, None, 0)
    assert len(make_splits(table, data.index % 3, None, 0)) == 3


def test_stretches_follow_the_dependence_and_not_the_order_or_the_model():
    day = pd.Series(np.arange(200), name="day")
    counts = [len(LeftOut.of(table_for(series(0, 200, 4, r), time=day)).labels) for r in (0, 0.8)]
    assert counts[0] == 20 > 10 > counts[1]
    data = series(0, 200, 4, 0.8) + day.to_numpy()[:, None] / 50
    stretch = LeftOut.of(table_for(data, time=day)).of_row
    assert (np.diff(stretch) >= 0).all() and np.ptp(np.bincount(stretch)) <= 1
    shuffled = data.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = LeftOut.of(table_for(shuffled, time=day, adjust_for=[day])).of_row
    np.testing.assert_array_equal(other, stretch[shuffled.index])


def test_tables_that_were_collected_differently_are_refused(weighted):
    data, school, weight = weighted
    group, day = (school % 2).rename("group"), pd.Series(data.index, name="day")

    def compare(first, second):
        require_same_data({"a": table_for(data, **first), "b": table_for(data, **second)})

    for first, second, reason in [
        ({"cluster": school}, {}, "clusters differ"),
        ({"cluster": school}, {"cluster": school // 2}, "clusters differ"),
        ({"weights": weight}, {}, "weights differ"),
        ({"time": day}, {}, "times differ"),
        ({"weights": weight}, {"weights": weight, "group": group}, "groups differ"),
    ]:
        with pytest.raises(bfa.DataError, match=reason):
            compare(first, second)
    weight = weight / weight.groupby(group).transform("mean")
    compare(
        {"cluster": school, "weights": weight},
        {"cluster": 99 - school, "weights": 3 * weight, "group": group},
    )
