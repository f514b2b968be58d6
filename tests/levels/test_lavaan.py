"""Two-level texts against lavaan's estimates and fit."""

import pytest

import bayesfa as bfa
from tests.kinds import sampled
from tests.levels.conftest import ROOMS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two by two", "tied", "paths", "split cause"])
def test_estimates_and_fit_are_lavaans(name, reference):
    lavaan = reference("simulated_rooms")[name]
    model = bfa.confirmatory(ROOMS, lavaan["syntax"], cluster="room")
    fit = bfa.align(sampled(model, 500, robust=False))
    for level, word in enumerate(("within", "between"), 1):
        ours = bfa.summary(bfa.select_level(fit, word), units="data").parameters
        rows = [row for row in lavaan["parameters"] if row["level"] == level and row["se"]]
        for row in (row for row in rows if row["op"] != "~1" or " ~ " not in lavaan["syntax"]):
            own = ours.loc[f"{row['lhs']} {row['op'].removesuffix('1')} {row['rhs'] or 1}"]
            assert abs(own["mean"] - row["est"]) < own["sd"], row
    indices, theirs = bfa.fit_indices(fit)["mean"], lavaan["fit"]
    assert indices["df"] == theirs["df"]
    assert indices["chi_square"] == pytest.approx(theirs["chisq"], abs=5 + 0.02 * theirs["chisq"])
    assert indices["cfi"] == pytest.approx(theirs["cfi"], abs=0.01)
    if name in ("two by two", "tied"):
        assert indices["srmr_of_mean[within]"] == pytest.approx(theirs["srmr_within"], abs=0.003)
        assert indices["srmr_of_mean[between]"] == pytest.approx(theirs["srmr_between"], abs=0.02)
