"""Refits of a changed model by NUTS, against the Gibbs refits of the same posterior."""

import numpy as np
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.comparison.refits import Refitter, score
from bayesfa.sampling import reweighted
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
