"""Tied, fixed and searched thresholds in the joint test of `test_structured_joint`."""

import pymc as pm
import pytest

from bayesfa.models import parts
from bayesfa.sampling.structured.plan import schedule_of
from tests.sampling.joint import blank
from tests.sampling.test_structured_joint import CORRELATED, LIMIT, booklets, largest_z, spec_of

TWO_WAVES = parts.Pattern(2, {"early": [0, 1], "late": [2, 3]})
ONE_FACTOR = parts.Pattern(1, {"f": [0, 1, 2]})
RATED = {0: [0, 1, 2, 3], 1: [0, 1, 2], 2: [0, 1]}
# Items 0 and 2 are one question. Their thresholds are at 0 to 2, and at 3 to 5.
REPEATED = {0: [0, 1, 2, 3], 2: [0, 1, 2, 3]}
# Each is a group, a threshold, and its name or value.
PARTLY = [(0, 1, "a"), (1, 1, "a"), (0, 3, -0.5), (1, 3, "b"), (0, 5, 0.0), (1, 5, 0.0)]


def over_time(groups, may_depart):
    cells = [("thresholds", at, -1, f"t{at % 3}") for at in range(6)]
    cells += [("loadings", 0, 0, "l"), ("loadings", 2, 1, "l")]
    return [(m, g, a, b, 1.0, [x], may_depart) for m, a, b, x in cells for g in range(groups)]


def cut(g, at, value):
    return ("thresholds", g, at, -1, *((1.0, [value]) if isinstance(value, str) else (value, [])))


CASES = {
    "search in three groups": spec_of(
        booklets(18, 3, 3, {1: [1]}), ONE_FACTOR, 3, 0, RATED, {"symmetric": True}
    ),
    "search with a learned slab": spec_of(
        blank(12, 3),
        *(ONE_FACTOR, 2, 0, RATED, {"symmetric": True}),
        {"departure_variance": pm.InverseGamma.dist(3, 0.6)},
    ),
    "waves in groups, with drift and a covariance": spec_of(
        blank(16, 4, gaps=True),
        *(TWO_WAVES, 2, 1, REPEATED),
        {
            "tied": over_time(2, True) + [("pairs", g, 0, 2, 0.1, ["c"]) for g in (0, 1)],
            "waves": {"f": [0, 1]},
            "n_covariates": 1,
        },
        factors=CORRELATED,
        noise=parts.Noise(residual_pairs=[(0, 2)]),
    ),
    "waves whose responses are close": spec_of(
        blank(10, 4),
        *(TWO_WAVES, 0, 0, REPEATED),
        {"tied": over_time(1, False), "invariance": "scalar"},
        factors=parts.Factors(fixed_links=[(0, 1, 0.95)]),
        noise=parts.Noise(residual_pairs=[(0, 2)]),
    ),
    "some equal, some fixed": spec_of(
        blank(14, 3),
        *(ONE_FACTOR, 2, 0, RATED),
        {
            "invariance": "configural",
            "tied": [cut(*cell) for cell in PARTLY],
        },
    ),
    "the level": spec_of(blank(14, 3), ONE_FACTOR, 2, 0, RATED, {"invariance": "thresholds"}),
    "exempt": spec_of(
        blank(14, 3),
        ONE_FACTOR,
        2,
        0,
        RATED,
        {"invariance": "scalar", "exempt": {"thresholds": [0]}},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    assert largest_z(CASES[case], draws=1000) < LIMIT


def test_shifts_and_units_are_left_out_where_a_constraint_forbids_them():
    cuts = schedule_of(CASES["some equal, some fixed"]).cuts
    # Item 1 has a fixed threshold in the first group, and a threshold of 0 sets no unit.
    assert cuts.unit_of.tolist() == [[0, -1, 1], [0, 2, 3]]
    assert len(cuts.shifts) == 2
    cuts = schedule_of(CASES["waves in groups, with drift and a covariance"]).cuts
    assert cuts.unit_of.tolist() == [[0, -1, 0, -1]] * 2
