import pytest

from bayesfa.models.spec import Options
from tests.sampling.joint import blank, largest_z, unscaled

# Each case has at most 300 statistics, of which one passes this by chance once in 500 runs.
LIMIT = 4.5
TRIANGULAR = Options(2, constraint="triangular", anchors=[2, 0])
PATTERN = {"a": [0, 1, 2], "b": [2, 3, 4]}
MIXED = {0: [0, 1], 1: [0, 1, 2, 3], 3: [0, 1, 2]}
CASES = {
    "factor analysis": ("factor_analysis", TRIANGULAR, blank(12, 5)),
    "wide, unconstrained": ("factor_analysis", Options(2), blank(4, 6)),
    "no factors": ("factor_analysis", Options(0), blank(6, 3)),
    "ppca": ("ppca", TRIANGULAR, blank(12, 4)),
    "gaps": ("factor_analysis", TRIANGULAR, blank(21, 4, gaps=True)),
    "student-t ppca with gaps": ("ppca", Options(2, "student_t"), blank(9, 4, gaps=True)),
    "student-t": ("factor_analysis", Options(1, "student_t"), blank(10, 4)),
    "buffet": ("ibp", Options(3, concentration=(4.0, 1.0)), blank(12, 5)),
    "confirmatory": (
        "confirmatory",
        Options(2, pattern=PATTERN, correlated=True, cross_loadings=0.3),
        blank(10, 5),
    ),
    "orthogonal with gaps": ("confirmatory", Options(2, pattern=PATTERN), blank(10, 5, gaps=True)),
    "mixed ordinal with gaps": ("factor_analysis", Options(2), blank(12, 4, gaps=True), MIXED),
    "ordinal buffet": ("ibp", Options(2, concentration=(4.0, 1.0)), blank(12, 4), MIXED),
    "ordinal confirmatory": (
        "confirmatory",
        Options(2, pattern=PATTERN, correlated=True),
        blank(12, 5),
        MIXED,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    z, statistic = largest_z(unscaled(*CASES[case]), draws=1500, sweeps=8, seed=1)
    assert z < LIMIT, statistic


def test_a_wrong_target_is_noticed():
    spec = unscaled(*CASES["factor analysis"])
    z, _ = largest_z(spec, draws=1500, sweeps=8, seed=1, distort=lambda x: 1.05 * x)
    assert z > LIMIT
