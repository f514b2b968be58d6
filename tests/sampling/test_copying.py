"""Copies of models that have initial values, which PyMC refuses to make."""

import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_model

from bayesfa.sampling.nuts import editable_copy


def initial_values(model):
    return {variable.name: value for variable, value in model.rvs_to_initial_values.items()}


@pytest.mark.parametrize("frozen", [False, True])
def test_the_copy_and_the_model_both_keep_the_initial_values(frozen):
    with pm.Model() as model:
        pm.Normal("given", initval=0.5)
        pm.Normal("drawn", initval="prior")
        pm.Normal("plain")
    if frozen:
        model = freeze_model(model)
    copy = editable_copy(model)
    assert initial_values(copy) == {"given": 0.5, "drawn": "prior", "plain": None}
    assert initial_values(model) == initial_values(copy)
    with copy:
        pm.Normal("added")
    assert "added" not in model.named_vars


def test_a_model_that_cannot_be_copied_keeps_them_too():
    with pm.Model(), pm.Model("inner") as nested:
        pm.Normal("given", initval=0.5)
    with pytest.raises(ValueError, match="Nested"):
        editable_copy(nested)
    assert initial_values(nested) == {"inner::given": 0.5}
