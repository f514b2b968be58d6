"""With stated signs, omega is that of a prior which does not pull the loadings towards zero."""

import numpy as np
import pymc as pm
import pytest

import bayesfa as bfa
from tests.kinds import sampled, simulated

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")

ALL = "(all items)"
LOADINGS = np.full((24, 1), 0.5)
BUILDERS = {
    "exploratory": lambda table, **options: bfa.factor_analysis(table, 1, **options),
    "confirmatory": lambda table, **options: bfa.confirmatory(
        table, {"f": list(range(24))}, **options
    ),
}


def log_odds(fit, **options):
    omega = bfa.reliability(fit, **options)["mean"]["omega_total", ALL]
    return np.log(omega / (1 - omega))


@pytest.mark.parametrize("kind", BUILDERS)
def test_stated_signs_undo_the_shrinkage_of_a_regression(kind):
    """A coefficient with the prior variance t and the error variance v shrinks by t / (t + v)."""
    fit = sampled(BUILDERS[kind](simulated(LOADINGS, 60, 0)))
    t = float(fit["posterior"]["communality"].mean())
    expected = 2 * np.log1p((1 - t) / 57 / t)
    assert log_odds(fit, reverse=[]) - log_odds(fit) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("kind", BUILDERS)
def test_a_prior_of_the_user_is_left_alone(kind):
    priors = {"loadings": pm.Normal.dist(0, 0.5)}
    fit = sampled(BUILDERS[kind](simulated(LOADINGS, 60, 0), priors=priors))
    assert log_odds(fit, reverse=[]) == log_odds(fit)
