from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

from bayesfa.models.parts import (
    HEAVY_TAILS,
    SHARED_NOISE_PRIOR,
    Buffet,
    Design,
    Exploratory,
    Factors,
    Noise,
    Pattern,
    StudentT,
)
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import inner
from bayesfa.sampling import chain
from bayesfa.sampling.kernels.scores import draw_scores, regress, score_moments, update_mean
from bayesfa.sampling.kernels.types import keep
from bayesfa.sampling.kernels.weak_columns import stir_weak_columns
from bayesfa.sampling.updates import update_of
from tests.sampling.joint import blank, largest_z, linked, unscaled

# Each case has at most 300 statistics, of which one passes this by chance once in 500 runs.
LIMIT = 4.5
TRIANGULAR = Exploratory(2, "triangular", [2, 0], tail_prior=HEAVY_TAILS)
PATTERN = {"a": [0, 1, 2], "b": [2, 3, 4]}
MIXED = {0: [0, 1], 1: [0, 1, 2, 3], 3: [0, 1, 2]}
OWN = {
    "loadings": pm.Normal.dist([[0.5, 0], [0.3, -0.2], [0, 0.6], [0.1, 0.4]], [0.3, 0.5]),
    "noise_variance": pm.LogNormal.dist(np.linspace(-1.5, 0, 4), 0.4),
    "mean": pm.Normal.dist(0.5, 0.7),
}
ONE_NOISE = Noise(SHARED_NOISE_PRIOR, equal_noise=True)
CORRELATED = Factors(links=[(0, 1)], cholesky=True)
ADJUSTED = Design(1.0, 0.0, ["u", "v"], [0, 0], [1, 1])
VIEWS = {"small": [1, 4], "large": [0, 2, 3, 5]}
CASES = {
    "factor analysis": unscaled(blank(12, 5), TRIANGULAR),
    "wide, unconstrained": unscaled(blank(4, 6), Exploratory(2, tail_prior=HEAVY_TAILS)),
    "more items than a block": unscaled(
        blank(10, 43),
        Exploratory(2, tail_prior=HEAVY_TAILS, views={"a": [*range(41)], "b": [41, 42]}),
    ),
    "normal rows of loadings": unscaled(blank(12, 5), Exploratory(2)),
    "views": unscaled(blank(12, 6, gaps=True), Exploratory(2, tail_prior=HEAVY_TAILS, views=VIEWS)),
    "views, ordinal": unscaled(blank(12, 6), replace(TRIANGULAR, views=VIEWS), MIXED),
    "views, buffet": unscaled(blank(12, 6), Buffet(3, concentration=(4.0, 1.0), views=VIEWS)),
    "views, confirmatory": unscaled(
        blank(10, 5), Pattern(2, PATTERN, views={"a": [0, 3], "b": [1, 2, 4]}), factors=CORRELATED
    ),
    "no factors": unscaled(blank(6, 3), Exploratory(0)),
    "ppca": unscaled(blank(12, 4), TRIANGULAR, noise=ONE_NOISE),
    "gaps": unscaled(blank(21, 4, gaps=True), TRIANGULAR),
    "student-t ppca with gaps": unscaled(
        blank(9, 4, gaps=True),
        Exploratory(2, tail_prior=HEAVY_TAILS),
        noise=ONE_NOISE,
        response=StudentT(),
    ),
    "student-t": unscaled(
        blank(10, 4), Exploratory(1, tail_prior=HEAVY_TAILS), response=StudentT()
    ),
    "buffet": unscaled(blank(12, 5), Buffet(3, concentration=(4.0, 1.0))),
    "wide buffet": unscaled(blank(6, 61), Buffet(3, concentration=(1.0, 1.0))),
    "confirmatory": unscaled(blank(10, 5), Pattern(2, PATTERN, 0.3), factors=CORRELATED),
    "orthogonal with gaps": unscaled(blank(10, 5, gaps=True), Pattern(2, PATTERN)),
    "mixed ordinal with gaps": unscaled(
        blank(12, 4, gaps=True), Exploratory(2, tail_prior=HEAVY_TAILS), MIXED
    ),
    "ordinal buffet": unscaled(blank(12, 4), Buffet(2, concentration=(4.0, 1.0)), MIXED),
    "ordinal confirmatory": unscaled(blank(12, 5), Pattern(2, PATTERN), MIXED, factors=CORRELATED),
    "adjusted, ordinal with gaps": unscaled(
        blank(12, 4, gaps=True), Exploratory(1, tail_prior=HEAVY_TAILS), MIXED, design=ADJUSTED
    ),
    "adjusted student-t buffet": unscaled(
        blank(10, 4, gaps=True),
        Buffet(2, concentration=(4.0, 1.0)),
        design=ADJUSTED,
        response=StudentT(),
    ),
    "own priors, ordinal": unscaled(blank(12, 4, gaps=True), Exploratory(2), MIXED, OWN),
    "own priors, confirmatory": unscaled(
        blank(8, 6),
        Pattern(3, {"a": [0, 1], "b": [2, 3], "c": [4, 5]}),
        priors={"loadings": pm.Normal.dist(0.7, 0.1)},
        factors=Factors(links=[(0, 1), (0, 2), (1, 2)], cholesky=True),
    ),
    "own priors, student-t ppca": unscaled(
        blank(10, 4),
        Exploratory(2),
        priors=OWN | {"noise_variance": pm.Uniform.dist(0.2, 0.9), "nu": pm.Gamma.dist(4, 1)},
        noise=ONE_NOISE,
        response=StudentT(),
    ),
}
# Under the default prior, some log rates would be beyond what a float can count.
MODERATE = Exploratory(2, loading_prior=(5.0, 3.0), tail_prior=(4.0, 4.0))
NEAR = Design(1.0)
LINKED = {
    "counts": linked(unscaled(blank(12, 4), MODERATE, design=NEAR), counts=range(4)),
    "skewed": linked(unscaled(blank(12, 4), MODERATE, design=NEAR), skewed=range(4)),
    "every kind, adjusted, with gaps": linked(
        unscaled(blank(12, 5, gaps=True), MODERATE, {1: [0, 1, 2]}, design=ADJUSTED), [0, 2], [3]
    ),
    "buffet of counts and skewed items": linked(
        unscaled(blank(12, 4), Buffet(2, concentration=(4.0, 1.0)), design=NEAR), [0, 1, 3], [2]
    ),
    "confirmatory counts": linked(
        unscaled(
            blank(10, 5), Pattern(2, PATTERN, 0.3, (4.0, 2.0)), factors=CORRELATED, design=NEAR
        ),
        counts=range(5),
    ),
    "own priors, counts": linked(unscaled(blank(12, 4), Exploratory(2), priors=OWN), range(3)),
}
CASES |= LINKED


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    z, statistic = largest_z(CASES[case], draws=1500, sweeps=8, seed=1)
    assert z < LIMIT, statistic


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "factor analysis",
        "wide, unconstrained",
        "more items than a block",
        "views",
        "ppca",
        "adjusted, ordinal with gaps",
    ],
)
def test_the_sweep_for_many_items_keeps_it_too(case, monkeypatch):
    update = update_of(CASES[case])
    monkeypatch.setattr(chain, "update_of", lambda _: update._replace(sweep=update.shortcut.sweep))
    z, statistic = largest_z(CASES[case], draws=1500, sweeps=4, seed=1)
    assert z < LIMIT, statistic


@pytest.mark.slow
def test_the_moves_of_counts_keep_it_on_their_own():
    z, statistic = largest_z(LINKED["counts"], draws=1500, sweeps=20, seed=1, links_alone=True)
    assert z < LIMIT, statistic


@kernel
def stir_alone(rows, state, prior, sweeps, record, rng):
    for done in range(1, sweeps * len(record) + 1):
        residuals = update_mean(rows, state, prior, rng)
        scores, covariance = score_moments(residuals, state)
        draw_scores(scores, covariance, rows.n, rng)
        for _ in range(10):
            stir_weak_columns(residuals, scores, rows.n, state, prior, rng)
        # This shows whether the scores still fit the loadings.
        ff = inner(scores, scores).reshape(1, len(scores), len(scores))
        regress(residuals, scores, ff, np.full(1, float(rows.n)), state, prior, rng)
        keep(state.values, record, done, sweeps)


@pytest.mark.slow
@pytest.mark.parametrize("views", [{}, VIEWS], ids=["one view", "two views"])
def test_the_moves_of_weak_columns_keep_it_on_their_own(views, monkeypatch):
    spec = unscaled(blank(7, 6), Buffet(3, concentration=(2.0, 1.0), views=views))
    update = update_of(spec)._replace(sweep=stir_alone)
    monkeypatch.setattr(chain, "update_of", lambda _: update)
    z, statistic = largest_z(spec, draws=10_000, sweeps=3, seed=1)
    assert z < LIMIT, statistic


@pytest.mark.slow
def test_a_wrong_target_is_noticed():
    spec = CASES["factor analysis"]
    z, _ = largest_z(spec, draws=1500, sweeps=8, seed=1, distort=lambda x: 1.05 * x)
    assert z > LIMIT
