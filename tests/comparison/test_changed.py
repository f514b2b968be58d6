"""Refits of a changed model by NUTS, against the Gibbs refits of the same posterior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.comparison.refits import Refitter, score
from bayesfa.models.assembly import spec_of
from bayesfa.sampling import reweighted
from tests.comparison.test_left_out import ONE, classes
from tests.kinds import sampled

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


@pytest.fixture(scope="module")
def table(holzinger):
    table = holzinger.iloc[:40, 3:7].copy()
    table.iloc[0] += [3, -3, 0, 0]
    return table


def build(table, **options):
    return bfa.factor_analysis(table, 1, missing_values=[], **options)


@pytest.mark.slow
def test_a_changed_model_is_refitted_with_its_change(table, monkeypatch):
    """The potential and the prior give one posterior, of which Gibbs can sample only the second."""
    with build(table) as model:
        pm.Potential("pull", -0.5 * ((model["raw_mean"] - 0.5) ** 2).sum() / 0.1**2)
        pm.Normal("unused", initval=0.3)
    precision = 1 / 0.1**2 + 1 / 3**2
    prior = pm.Normal.dist(0.5 / 0.1**2 / precision, precision**-0.5)
    refitter = Refitter.of(sampled(build(table, priors={"mean": prior})), 1000, 0)
    spec = refitter.spec

    def exact(test):
        training = spec.table.take(np.delete(np.arange(40), test))
        fit, _ = refitter.sample(spec.on(training, same_scaling=True))
        return score(fit, spec.table.take(np.array(test)))

    # One compilation serves both calls.
    changed = reweighted.Reweighted(model, 0)
    monkeypatch.setattr("bayesfa.comparison.validation.Reweighted", lambda *_: changed)
    folds = bfa.kfold(model, [(range(30), range(30, 40))], progressbar=False)
    expected = exact(list(range(30, 40)))
    assert folds.elpd == pytest.approx(
        expected.elpd.sum(), abs=4 * np.hypot(folds.mcse, expected.variance**0.5)
    )
    assert folds.mcse < 0.3

    fit, _ = changed.sample(np.arange(40), reweighted.Plan(250, None, 4, 1, False), 0)
    with pytest.warns(bfa.ConvergenceWarning, match="model=model"):
        bfa.loo(fit, progressbar=False)
    mended, expected = bfa.loo(fit, model=model, progressbar=False), exact([0])
    assert "refit" in mended.method and mended.pareto_k.max() <= mended.good_k
    assert mended.elpd_i[0] == pytest.approx(
        expected.elpd[0], abs=4 * np.hypot(mended.mcse, expected.variance**0.5)
    )
    with pytest.raises(ValueError, match=r"kfold\(model\)"):
        bfa.kfold(fit)
    with pytest.raises(ValueError, match="not the model"):
        bfa.loo(fit, model=build(table))


def test_a_model_whose_rows_hold_more_than_items_is_refused(table):
    with build(table) as model:
        pm.Normal("grade", pm.Normal("level"), observed=np.zeros(40), dims="obs")
    with pytest.raises(ValueError, match="outcomes"):
        bfa.kfold(model)


@pytest.mark.slow
@pytest.mark.parametrize("ordinal", [False, True])
def test_a_refit_keeps_the_powers_of_its_rows(ordinal):
    """Without some rows, the density is that of a model which gives them a weight of 0."""
    data, _ = classes(0, 48, 1, p=3)
    data = (data > 0).astype(int) if ordinal else data
    weight = (data["x0"] * 0 + np.tile([1e-9, 1e-9, 1, 3], 12)).rename("weight")
    model = bfa.factor_analysis(data, 1, weights=weight, ordinal=ordinal)
    spec, weighted, rng = (
        spec_of(model),
        reweighted.with_row_weights(model),
        np.random.default_rng(0),
    )
    point = {n: rng.normal(a, 0.1) for n, a in model.initial_point(0).items()}
    logp = weighted.compile_logp(mode="FAST_COMPILE")
    whole = model.compile_logp(mode="FAST_COMPILE")(point)
    assert logp(point) == pytest.approx(whole)

    names = ["x", "copied_x"] if ordinal else ["x"]
    terms = model.compile_logp([model[n] for n in names], sum=False, mode="FAST_COMPILE")(point)
    # Rows 2 and 3 count once and three times, and the first two copies are of row 3.
    lost = terms[0][2] + terms[0][3] + (terms[1][:2].sum() if ordinal else 2 * terms[0][3])
    for name, power in reweighted._row_weights(spec, np.arange(4, 48)).items():
        weighted[reweighted._WEIGHTS + name].set_value(power)
    assert logp(point) == pytest.approx(whole - lost)


@pytest.mark.slow
def test_an_outcome_is_scored_by_weighted_clusters():
    """An outcome with a normal mean of its own has a closed form."""
    data, school = classes(0, 30, 3, p=3)
    weight, grade = (1 + school % 3) / 2, np.random.default_rng(0).normal(size=90)
    with bfa.factor_analysis(data, 0, cluster=school, weights=weight.rename("weight")) as model:
        pm.Normal("grade", pm.Normal("level"), observed=grade, dims="obs")
    fit = sampled(model, draws=500, cores=1)
    assert "log_likelihood" not in fit.children
    others = (grade.sum() - np.bincount(school, grade))[school]
    exact = weight @ stats.norm.logpdf(grade, others / 88, np.sqrt(1 + 1 / 88))
    result = bfa.loo(fit, var_names="grade", **ONE)
    assert result.n_data_points == 30 and abs(result.elpd - exact) < 4 * result.mcse < 0.5


@pytest.mark.slow
def test_nuts_refits_weighted_clusters_as_gibbs_does():
    data, school = classes(0, 30, 4, p=3)
    options = {"cluster": school, "weights": np.exp(0.5 * data["x0"]).rename("weight")}
    with bfa.factor_analysis(data, 0, **options) as model:
        pm.Normal("unused")
    pairs = [(school >= 5, school < 5)]
    nuts = bfa.kfold(model, pairs, refit_draws=250, **ONE)
    gibbs = bfa.kfold(bfa.factor_analysis(data, 0, **options), pairs, **ONE)
    assert abs(nuts.elpd - gibbs.elpd) < 4 * np.hypot(nuts.mcse, gibbs.mcse) < 1
