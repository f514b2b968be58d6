import itertools
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesfa as bfa
from bayesfa.models.assembly import assemble, spec_of
from bayesfa.models.counting import count_factors
from bayesfa.models.parts import FLAT_NOISE_PRIOR, Buffet, Design, Noise
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.state import allocate
from tests.sampling.joint import blank, unscaled
from tests.sampling.test_against_nuts import sample

pytestmark = pytest.mark.filterwarnings("error::bayesfa.ConvergenceWarning")


COLUMN_SHAPE, COLUMN_SCALE = Buffet.column_prior


def buffet(values, k, shape):
    return unscaled(values, Buffet(k, concentration=(shape, 1.0)), noise=Noise(FLAT_NOISE_PRIOR))


def run(spec, draws, sweeps):
    empty = {name: np.ones_like(a[0]) for name, a in allocate(spec, 1).items()}
    chain = Chain(spec, empty | {"mask": 0 * empty["mask"]}, np.random.default_rng(1))
    chain.sweeps, recorded = sweeps, allocate(spec, draws)
    chain.advance(200)
    chain.draw(recorded, slice(0, draws))
    return recorded


def shares_with_errors(values, levels):
    batches = (values.reshape(40, -1, 1) == levels).mean(axis=1)
    return batches.mean(axis=0), batches.std(axis=0, ddof=1) / np.sqrt(40)


@pytest.mark.slow
def test_without_a_likelihood_the_counts_follow_the_prior():
    p, k, rng = 8, 5, np.random.default_rng(0)
    spec = buffet(blank(30, p), k, 2.0)
    vars(spec)["rows"] = Rows(np.empty((p, 0)), np.empty((1, 0)), 0)
    drawn = run(spec, 8000, 20)

    def counts(mask, weights, noise):
        loadings = mask * weights
        sd = np.sqrt(np.sum(loadings**2, axis=-1) + noise)
        return mask.any(axis=1).sum(axis=1), count_factors(loadings / sd[..., None], 30)

    size = 100_000
    chance = rng.random((size, 1, k)) ** (k / rng.gamma(2, 1, (size, 1, 1)))
    sd = np.sqrt(COLUMN_SCALE / rng.gamma(COLUMN_SHAPE, 1, (size, 1, k)))
    noise = stats.geninvgauss(1, 0.02, scale=0.01).rvs((size, p), rng)
    direct = counts(rng.random((size, p, k)) < chance, sd * rng.normal(size=(size, p, k)), noise)
    sampled = counts(drawn["mask"], drawn["raw_loadings"], drawn["noise_variance"])
    for ours, theirs in zip(sampled, direct, strict=True):
        (a, error_a), (b, error_b) = (shares_with_errors(v, np.arange(4)) for v in (ours, theirs))
        assert np.all(np.abs(a - b) < 4 * np.hypot(error_a, error_b))


@pytest.mark.slow
def test_masks_agree_with_enumeration():
    """Each mask's evidence, by averaging the likelihood over draws from the prior."""
    n, p, k, size, rng = 8, 3, 2, 60_000, np.random.default_rng(0)
    x = 0.7 * rng.normal(size=(n, 1)) * [1, 1, 0.3] + 0.6 * rng.normal(size=(n, p))
    strength = rng.gamma(3, 1, (size, 1)) / k
    sd = np.sqrt(COLUMN_SCALE / rng.gamma(COLUMN_SHAPE, 1, (size, 1, k)))
    weights = sd * rng.normal(size=(size, p, k))
    noise = stats.geninvgauss(1, 0.02, scale=0.01).rvs((size, p), rng)
    mean, scatter = x.mean(axis=0), np.cov(x.T) * (n - 1)
    joint = np.zeros((p * k + 1, size))
    for bits in itertools.product([0, 1], repeat=p * k):
        mask = np.reshape(bits, (p, k))
        sizes = mask.sum(axis=0)
        prior = np.prod(strength * special.beta(sizes + strength, p - sizes + 1), axis=1)
        sigma = (weights * mask) @ (weights * mask).mT + noise[..., None] * np.eye(p)
        of_mean = sigma / n + Design.mean_sd**2 * np.eye(p)
        deviance = (n - 1) * np.linalg.slogdet(sigma)[1] + np.sum(
            np.linalg.inv(sigma) * scatter, (1, 2)
        )
        deviance += np.linalg.slogdet(of_mean)[1] + np.linalg.inv(of_mean) @ mean @ mean
        joint[mask.sum()] += prior * np.exp(-deviance / 2)
    batches = joint.reshape(len(joint), 40, -1).sum(axis=-1)
    exact = batches.sum(axis=1) / batches.sum()
    exact_error = (batches / batches.sum(axis=0)).std(axis=1) / np.sqrt(40)

    masks = run(buffet(x, k, 3.0), 20_000, 5)["mask"]
    shares, error = shares_with_errors(masks.sum(axis=(1, 2)), np.arange(p * k + 1))
    assert np.all(np.abs(shares - exact) < 4 * np.hypot(error, exact_error))
    assert np.hypot(error, exact_error).max() < 0.01


def mode(fit):
    return np.bincount(fit["posterior"]["n_factors"].values.ravel()).argmax()


def test_noise_has_no_factors():
    assert mode(sample(bfa.ibp(np.random.default_rng(0).normal(size=(300, 12))))) == 0


def test_the_default_truncation_grows(holzinger):
    spec = spec_of(bfa.ibp(holzinger))
    fit = sample(assemble(spec.with_loadings(n_factors=2)))
    assert mode(fit) == 3
    assert bfa.model_of(fit)["mask"].type.shape == fit["posterior"]["mask"].shape[2:] > (9, 5)


def test_a_truncation_that_grows_without_tuning_must_fit_in_memory(holzinger, monkeypatch):
    model = assemble(spec_of(bfa.ibp(holzinger)).with_loadings(n_factors=2))
    # 100 draws of two columns take 363 kB with their log-likelihood, and of six 565 kB.
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=450_000))
    with pytest.raises(MemoryError, match="6 factors"):
        bfa.sample(model, draws=100, tune=0, chains=1, random_seed=1, progressbar=False)


def test_a_users_truncation_is_kept_and_reported(holzinger):
    with pytest.warns(bfa.ConvergenceWarning, match="max_factors=2 binds"):
        fit = sample(bfa.ibp(holzinger, max_factors=2), draws=300, tune=100)
    assert fit["posterior"].sizes["raw_factor"] == 2


def test_a_changed_model_is_refused(holzinger):
    with bfa.ibp(holzinger) as model:
        pm.Potential("sparser", -model["mask"].sum())
    with pytest.raises(ValueError, match="added sparser"):
        bfa.sample(model)


@pytest.mark.slow
def test_prior_predictive_sampling_follows_the_concentration(holzinger):
    model = bfa.ibp(holzinger, max_factors=6, priors={"concentration": pm.Gamma.dist(400, 200)})
    prior = pm.sample_prior_predictive(1000, model=model, random_seed=1)
    assert prior["prior_predictive"]["x"].shape == (1, 1000, 301, 9)
    # An entry is on with probability (alpha / K) / (alpha / K + 1).
    shares = prior["prior"]["mask"].mean(("item", "column")).values
    assert abs(shares.mean() - 0.25) < 4 * shares.std() / np.sqrt(1000)
