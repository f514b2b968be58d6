"""The model that `compare` marks, for elpds that are set by hand and for real fits."""

from dataclasses import replace

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.comparison import ranking, refits
from bayesfa.models.traits import describe
from tests.comparison.small import QUIET
from tests.comparison.test_nesting import MODELS, spec
from tests.kinds import sampled


@pytest.fixture
def made_up(holzinger_loo):
    """A result of a named model. The margins between results add up as `margin` squared."""
    like, rng = holzinger_loo[3], np.random.default_rng(0)
    directions = iter(np.linalg.qr(np.c_[np.ones(301), rng.normal(size=(301, 20))])[0].T[1:])

    def make(name, elpd, p, margin=0.0, **errors):
        rows = like.elpd_i.copy(data=elpd / 301 + margin / 2 * next(directions))
        model = {"spec": spec(name), "traits": describe(spec(name)), "n_factors": spec(name).k}
        return replace(like, elpd=elpd, elpd_i=rows, p=p, **model, **{"mcse": 0.1} | errors)

    return make


def marked(results, **options):
    return bfa.compare(results, **options).query("smallest_adequate").index.tolist()


@pytest.mark.slow
def test_the_ladder_of_the_two_schools():
    """By lavaan's chi-squares metric holds (8 on 6 df), and scalar fails (40 on 6 df)."""
    levels = ["strict", "metric", "configural", "scalar"]
    fits = {n: sampled(MODELS[level](), tune=200, cores=1) for n, level in enumerate(levels)}
    assert marked(fits, cores=1, **QUIET) == [levels.index("metric")]


@pytest.mark.parametrize(
    ("best", "rejected", "inside"),
    [
        ("metric", "scalar", "strict"),
        ("metric", "partial", "partial strict"),
        ("three", "two equal", "three equal"),
        ("pair", "other pair", "reworded"),
        ("efa 3", "cross", "orthogonal"),
        ("three", "efa 2", "ppca"),
    ],
)
def test_a_special_case_of_a_rejected_model_is_not_marked(made_up, best, rejected, inside):
    results = {"a": made_up(inside, -12, 20, margin=15), "b": made_up(best, 0, 30)}
    assert marked(results) == ["a"]
    results["c"] = made_up(rejected, -10, 25, margin=5)
    for order in ("abc", "cba"):
        table = bfa.compare({name: results[name] for name in order})
        assert table.index[table["smallest_adequate"]].tolist() == ["b"]
        assert "special case of 'c', which is clearly worse than 'b'" in table.loc["a", "warning"]


def test_a_rejected_model_says_nothing_of_those_outside_it(made_up):
    results = {"metric": made_up("metric", 0, 30), "scalar": made_up("scalar", -10, 25, margin=5)}
    assert marked(results | {"own": made_up("partial strict", -12, 20, margin=15)}) == ["own"]


def test_a_model_that_loses_by_its_needless_parameters_rejects_nothing(made_up):
    results = {"pair": made_up("pair", 0, 31), "three": made_up("three", -2, 30)}
    assert marked(results | {"configural": made_up("configural", -17, 60, margin=8)}) == ["three"]


def test_even_the_first_row_is_not_marked_inside_a_rejected_model(made_up):
    elpd_and_p = {"strict": (2, 40), "metric": (0, 80), "scalar": (-15, 70)}
    assert marked({name: made_up(name, *own) for name, own in elpd_and_p.items()}) == ["metric"]


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({"elpd": -8, "margin": 10}, {"shortfall": 30}),
        ({"elpd": -8, "margin": 10}, {"mcse": 3}),
        ({"elpd": -8, "margin": 10, "integration_error": 3}, {}),
        ({"elpd": -20, "margin": 10, "shortfall": 15}, {}),
        ({"elpd": 10, "mcse": 20}, {}),
    ],
)
def test_nothing_is_marked_if_numerical_error_could_decide(made_up, small, large):
    results = {"a": made_up("three", p=30, **small), "b": made_up("cross", 0, 31, **large)}
    with pytest.warns(bfa.ConvergenceWarning, match="none is marked"):
        assert marked(results) == []
    exact = {"mcse": 0, "shortfall": 0, "integration_error": 0}
    assert len(marked({name: replace(own, **exact) for name, own in results.items()})) == 1


def test_a_clear_choice_survives_large_errors(made_up):
    errors = {"shortfall": 40, "mcse": 5}
    results = {"a": made_up("three", -300, 30, **errors), "b": made_up("cross", 0, 31, **errors)}
    assert marked(results) == ["b"]


def test_rows_whose_importance_sampling_failed_cannot_win_the_mark(made_up):
    failed = made_up("three", 3, 30)
    failed = replace(failed, pareto_k=failed.pareto_k * 0 + 2)
    with pytest.warns(bfa.ConvergenceWarning, match="none is marked"):
        assert marked({"failed": failed, "sound": made_up("cross", 0, 31)}) == []


def test_only_a_sweep_is_told_to_go_on(made_up):
    sweep = {2: made_up("efa 2", -50, 30), 3: made_up("efa 3", 0, 40)}
    for other, elpd, expected in [("three", -2, "other"), ("three", -30, 3), ("ppca", -2, "other")]:
        table = bfa.compare(sweep | {"other": made_up(other, elpd, 20, margin=5)})
        assert table.index[table["smallest_adequate"]].tolist() == [expected]
        assert not table["warning"].str.contains("Sweep").any()
    table = bfa.compare(sweep | {"other": made_up("ppca", -90, 20)})
    assert not table["smallest_adequate"].any() and "Sweep more" in table.loc[3, "warning"]
    twins = bfa.compare({"one": sweep[3], "again": made_up("efa 3", -1, 40)})
    assert not twins["warning"].any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
def test_folds_that_are_too_coarse_give_way_to_exact_loo(monkeypatch):
    values = np.random.default_rng(0).normal(size=(30, 4))
    values[0] = 6
    models = {k: bfa.ppca(values, k, missing_values=[], allow=range(4)) for k in (0, 1)}
    fits = {k: sampled(model, draws=100, tune=50, cores=1) for k, model in models.items()}

    def methods(**options):
        return set(bfa.compare(fits, refit_draws=20, cores=1, **QUIET, **options)["method"])

    # The outlier then needs a refit too many, and the folds say that they are far too low.
    monkeypatch.setattr(ranking, "MAX_REFITS", 0)
    monkeypatch.setattr(refits, "shortfall", lambda logs, weight: 100.0)
    assert methods(max_refits=0) == {"10-fold"}
    assert all(method.startswith("psis") for method in methods())
    with monkeypatch.context() as slow_chains:
        slow_chains.setattr(ranking, "mean_sweeps", lambda fit: 5000)
        assert methods() == {"10-fold"}
    monkeypatch.setattr(ranking, "_EXACT_WORK", 100)
    assert methods() == {"10-fold"}
