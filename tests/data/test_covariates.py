"""Whether a covariate is an amount or a set of categories."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from tests.data.test_background import intake


def items(shift, seed=0):
    """Twelve items of one factor, each moved by its column of `shift`."""
    rng, n = np.random.default_rng(seed), len(shift)
    values = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, 12)) + shift
    return pd.DataFrame(values).add_prefix("q")


def batches(labels, n=240):
    at = np.arange(n) % len(labels)
    effects = np.random.default_rng(1).normal(0, 0.6, (len(labels), 12))
    return items(effects[at]).assign(u=np.array(labels)[at])


def refused(table, **roles):
    with pytest.raises(bfa.DataError) as error:
        intake(table, **roles)
    return str(error.value)


def retyped(table, message):
    return eval(re.search(r"table\.astype\(.*?\)", message)[0], {"table": table})


@pytest.mark.parametrize("role", ["adjust_for", "covariates"])
@pytest.mark.parametrize("labels", [range(1, 4), range(6), [101, 102, 205, 310], range(2001, 2021)])
def test_numbered_batches_are_refused_and_both_remedies_work(labels, role):
    table = batches(labels)
    table.iloc[::7, 0] = np.nan
    message = refused(table, **{role: "u"})
    assert "allow=['u']" in message
    assert intake(table, allow=["u"], **{role: "u"})[1].regressors == ["u"]
    assert len(intake(retyped(table, message), **{role: "u"})[1].regressors) == len(labels) - 1


AMOUNTS = {
    "age with a peak": (range(18, 80), lambda u: -(((u - 50) / 20) ** 2)),
    "a dose that saturates": ([0, 1, 2, 3], lambda u: 2 * (u > 0)),
    "a dose with an optimum": ([0, 10, 20, 30, 40], lambda u: -(((u - 20) / 15) ** 2)),
    "years of education": (range(8, 21), lambda u: 0.1 * u + 0.5 * (u >= 16)),
    "a dummy": ([0, 1], lambda u: u),
    "codes without an effect": (range(1, 7), lambda u: 0 * u),
}


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize(("levels", "effect"), AMOUNTS.values(), ids=AMOUNTS)
def test_amounts_get_one_slope(levels, effect, n):
    u = np.random.default_rng(1).choice(levels, n)
    table = items(np.outer(effect(u), np.linspace(-0.5, 1, 12))).assign(u=u)
    assert intake(table, adjust_for="u")[1].regressors == ["u"]


def test_an_amount_is_not_blamed_for_the_batches_that_it_goes_with():
    table = batches(list("abcdef"))
    table["dose"] = np.where(np.arange(240) < 210, np.arange(240) % 6, np.arange(240) // 3 % 6)
    assert "like categories: 'dose'" in refused(table.drop(columns="u"), adjust_for="dose")
    assert intake(table, adjust_for=["dose", "u"])[1].regressors[0] == "dose"


@pytest.mark.parametrize("role", ["adjust_for", "covariates"])
@pytest.mark.parametrize("ordered", [False, True])
def test_age_as_a_categorical_is_refused_and_both_remedies_work(role, ordered):
    age = np.arange(600) % 60 + 18.0
    table = items(0.02 * age[:, None]).assign(u=pd.Categorical(age, ordered=ordered))
    message = refused(table, **{role: "u"})
    assert intake(retyped(table, message), **{role: "u"})[1].regressors == ["u"]
    assert len(intake(table, allow=["u"], **{role: "u"})[1].regressors) == 59
    table["u"] = table["u"].cat.rename_categories({77.0: "77 or older"})
    assert "replace ['77 or older'] by numbers" in refused(table, **{role: "u"})


def test_many_declared_batches_need_no_effect():
    table = items(np.zeros((200, 1))).assign(u=pd.Categorical(np.arange(200) % 20 + 1))
    assert len(intake(table, adjust_for="u")[1].regressors) == 19


def test_an_id_has_no_slope_but_the_order_of_a_run_has():
    table = items(np.zeros((200, 1)))
    assert "IDs or row numbers" in refused(
        table.assign(person_id=range(200)), covariates="person_id"
    )
    assert intake(table.assign(run=range(200)), adjust_for="run")[1].regressors == ["run"]
