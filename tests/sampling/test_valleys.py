"""Chains that cross between two modes under a lifted prior, and still draw the posterior."""

import re

import numpy as np
import pytest
from scipy.linalg import block_diag

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.sampling import gibbs, valleys, workers
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.convergence import array_stats
from bayesfa.sampling.kernels.types import Lift
from bayesfa.sampling.starts import choose_starts

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def twins(n_obs=20):
    """Return one factor for two like triplets, so that each has it in half of the posterior."""
    triplet = 0.7 + 0.3 * np.eye(3)
    return bfa.factor_analysis(bfa.Covariance(block_diag(triplet, triplet), n_obs=n_obs), 1)


def first_has_it(fit):
    uniqueness = fit["posterior"]["uniqueness"].to_numpy()
    return 1.0 * (uniqueness[..., :3].sum(axis=-1) < uniqueness[..., 3:].sum(axis=-1))


def errors_apart(first, second):
    """Return the gap between two chains' means, in its Monte Carlo errors."""
    variances = [own.var() / array_stats.ess(own[None]) for own in (first, second)]
    return abs(first.mean() - second.mean()) / np.sqrt(sum(variances))


def model_of(kind):
    rng = np.random.default_rng(0)
    values = 0.7 * rng.normal(size=(40, 1)) + 0.7 * rng.normal(size=(40, 70))
    if kind == "wide":
        return bfa.factor_analysis(values, 1)
    values = values[:, :5]
    if kind == "ordinal":
        return bfa.factor_analysis(np.searchsorted([-0.5, 0.5], values), 1, ordinal=True)
    if kind == "counts":
        return bfa.factor_analysis(rng.poisson(np.exp(1.5 + values)), 1, counts=True)
    return bfa.factor_analysis(values, 1, likelihood=kind)


SLOW = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("ordinal", "counts", "student_t")]


@pytest.mark.parametrize("kind", ["normal", "wide", *SLOW])
def test_the_kept_draws_have_the_posterior_of_a_plain_chain(kind):
    spec, rng = spec_of(model_of(kind)), np.random.default_rng(1)
    start = choose_starts(spec, 1, rng)[0][0]
    plain, lifted = Chain(spec, start, rng), valleys.LiftedChain(spec, start, rng)
    for chain in (plain, lifted):
        chain.advance(100)
        chain.choose_sweep()

    weights = np.r_[1.0, 1.0, -0.5, np.ones(spec.table.n_items - 3) * (kind == "student_t")]

    def logs(record):
        """Return the position, and one of its terms."""
        own = np.log(plain.update.decode(spec, record)["noise_variance"])
        return np.column_stack([own @ weights, own[:, 1]])

    expected = logs(plain.record(5000, 2))
    low, middle, high = np.quantile(expected[:, 0], [0.1, 0.5, 0.9])
    lifted.use(Lift(weights, low, high, np.array([0.0, 0.3, 2.0, 0.5, 1.5])))
    visited, kept = logs(lifted.visit(5000, 2)[0]), logs(lifted.record(5000, 2))
    assert errors_apart(1.0 * (visited[:, 0] > low), 1.0 * (expected[:, 0] > low)) > 6
    for cut in (low, middle, high):
        assert errors_apart(1.0 * (kept[:, 0] > cut), 1.0 * (expected[:, 0] > cut)) < 3.5
    assert errors_apart(kept[:, 1], expected[:, 1]) < 3.5


@pytest.mark.slow
def test_two_like_modes_get_equal_weight_in_fewer_sweeps(monkeypatch):
    def pace(fit):
        return array_stats.ess(first_has_it(fit)) / fit["sample_stats"]["sweeps"].mean()

    fit = bfa.sample(twins(), random_seed=1, progressbar=False)
    ess = array_stats.ess(first_has_it(fit))
    assert ess > 400
    assert first_has_it(fit).mean() == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(ess))
    [note] = [note for note in bfa.diagnose(fit).notes if "two modes" in note]
    assert 40 <= int(re.search(r"(\d+)% of the draws", note)[1]) <= 50
    monkeypatch.setattr(gibbs, "lifted", lambda *_: None)
    monkeypatch.setattr(gibbs, "_EXTENSIONS", 3)
    assert pace(fit) > 5 * pace(bfa.sample(twins(), random_seed=1, progressbar=False))


def test_a_slow_variance_with_one_mode_is_no_valley():
    rng, logs = np.random.default_rng(0), np.zeros((4, 1000, 3))
    for draw in range(1, 1000):
        logs[:, draw] = 0.97 * logs[:, draw - 1] + 0.1 * rng.normal(size=(4, 3))
    assert valleys.find_valley(np.exp(logs)) is None
    logs[:2, :, 1] += 4
    lift = valleys.find_valley(np.exp(logs))
    assert np.abs(lift.weights).argmax() == 1
    assert (lift.high - lift.low) / abs(lift.weights[1]) == pytest.approx(4, abs=0.25)


def test_a_chain_that_the_lift_holds_gives_way_to_the_plain_ones(monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", 0.0)
    monkeypatch.setattr(gibbs, "_EXTENSIONS", 1)
    tried = []

    def with_a_trap(*given):
        tried.extend(chains := valleys.lifted(*given))
        lift = chains[1].prior.noise.lift
        chains[1].use(lift._replace(heights=lift.heights + 100))
        return chains

    monkeypatch.setattr(gibbs, "lifted", with_a_trap)
    one, two = (bfa.sample(twins(), random_seed=1, cores=c, progressbar=False) for c in (1, 2))
    assert len(tried) == 8
    assert one["posterior"].equals(two["posterior"])
    assert len(np.unique(one["posterior"]["uniqueness"][..., 0])) == 4000
