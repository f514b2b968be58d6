"""PyMC's transforms clone a model's graph. Only what they really change counts as changed."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph import Constant, ancestors
from scipy import stats

import bayesfa as bfa
from bayesfa.models.assembly import changes_of, edits_of, spec_of
from tests.kinds import MODELS, PATTERN, data_of, sampled

KINDS = ["none", "ppca", "buffet", "confirmatory", "covariance", "gaps", "student_t", "mixed"]


def build(kind):
    if kind == "groups":
        table = data_of("mixed").assign(site=np.arange(301) % 2)
        return bfa.confirmatory(table, PATTERN, group="site", ordinal=["x1", "x4", "x7"])
    return MODELS[kind](data_of(kind))


@pytest.mark.filterwarnings("ignore:Intervention expression")
@pytest.mark.parametrize("kind", [*KINDS, "groups"])
def test_only_what_was_set_is_replaced(kind):
    model = build(kind)
    assert changes_of(model.copy().copy()) == []
    noise = model["noise_variance"]
    value = np.full(noise.type.shape, 0.5)
    for changed in (
        pm.do(model, {noise: value}),
        pm.do(model, {noise: noise + 1}),
        pm.observe(model, {noise: value}),
    ):
        assert changes_of(changed.copy()) == ["replaced noise_variance"]
        assert edits_of(changed)["fixed"] == ["noise_variance"]


def test_a_copy_gives_the_originals_gibbs_draws(holzinger):
    model = bfa.factor_analysis(holzinger, 1)
    expected = sampled(model, 10, tune=10)["posterior"]
    for clone in (model.copy(), cloudpickle.loads(cloudpickle.dumps(model))):
        xr.testing.assert_equal(sampled(clone, 10, tune=10)["posterior"], expected)


def test_other_transforms_and_data_are_changes(holzinger):
    model = bfa.factor_analysis(holzinger, 1)
    assert "replaced noise_variance" in changes_of(remove_value_transforms(model))
    assert changes_of(pm.observe(model, {"x": 2 * holzinger.to_numpy()})) == ["replaced x"]


def test_a_constant_deep_inside_the_likelihood_is_a_change(holzinger):
    model = bfa.factor_analysis(holzinger, 1)
    graph = fgraph_from_model(model)[0]
    constants = [v for v in ancestors(graph.outputs) if isinstance(v, Constant)]
    [centre] = [v for v in constants if np.array_equal(v.data, spec_of(model).centre)]
    graph.replace(centre, centre + 1)
    assert changes_of(model_from_fgraph(graph)) == ["replaced x"]


@pytest.mark.parametrize("change", [pm.do, pm.observe])
def test_known_scores_make_another_likelihood(change):
    assert "replaced x" in changes_of(change(build("mixed"), {"scores": np.zeros((301, 3))}))


def test_a_cloned_block_keeps_its_likelihood(holzinger):
    with pm.Model() as model:
        bfa.factor_block(holzinger, 2, name="skill")
    assert edits_of(model.copy())["replaced"] == []
    changed = pm.do(model, {"skill_noise_variance": np.full(9, 0.5)})
    assert edits_of(changed)["replaced"] == ["noise_variance"]


@pytest.mark.slow
def test_loo_with_known_noise_matches_the_closed_form(holzinger):
    """Without factors and with known noise, a left-out row has a normal predictive density."""
    table = holzinger.iloc[:, :4]
    model = pm.do(bfa.factor_analysis(table, 0), {"noise_variance": np.full(4, 0.8)})
    result = bfa.loo(sampled(model, 1000, chains=2, cores=1), progressbar=False)
    values, n = table.to_numpy(), len(table)
    others = (values.sum(axis=0) - values) / (n - 1)
    exact = stats.norm.logpdf(values, others, np.sqrt(0.8 * table.var() * n / (n - 1))).sum()
    assert result.elpd == pytest.approx(exact, abs=4 * result.mcse)
