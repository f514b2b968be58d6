"""A buffet that leaves out a factor between clusters says so."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.saved import groups_of
from bayesfa.sampling.missed_between import missed_between
from tests.kinds import edited

WORDS = "count between clusters and the ICCs are probably too low"


def test_it_follows_the_fits_iccs(fit_of):
    fit = fit_of("buffets")
    posterior = groups_of(fit)["posterior"]
    low = edited(fit, posterior=posterior.assign(icc=posterior["icc"] / 10))
    assert missed_between(fit) == missed_between(bfa.align(fit)) == []
    assert WORDS in missed_between(low)[0]
    assert missed_between(fit_of("none between")) == []


def rooms(between_sd):
    """Thirty rooms of six, whose factor has the same loadings as the pupils' has."""
    rng, room = np.random.default_rng(0), np.repeat(np.arange(30), 6)
    scores = rng.normal(size=180) + between_sd * rng.normal(size=30)[room]
    values = 0.8 * scores[:, None] + 0.6 * rng.normal(size=(180, 20))
    return pd.DataFrame(values).add_prefix("q").assign(room=room)


@pytest.mark.slow
@pytest.mark.parametrize("between_sd", [0.0, 0.7])
def test_a_factor_that_resembles_the_one_within_is_not_missed_in_silence(between_sd):
    model = bfa.ibp(rooms(between_sd), cluster="room", between=True)
    with pytest.warns(bfa.ConvergenceWarning) as caught:
        fit = bfa.sample(model, draws=50, tune=100, chains=2, random_seed=1, progressbar=False)
    assert bfa.factor_count(fit)["between"].idxmax() == 0
    assert (WORDS in str(caught[0].message)) == bool(between_sd)
    assert (WORDS in " ".join(bfa.diagnose(fit).problems)) == bool(between_sd)
