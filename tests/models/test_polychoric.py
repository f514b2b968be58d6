"""Very tall tables of ratings, which the default buffet reads through their correlations."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.models import parts
from bayesfa.models.assembly import spec_of
from bayesfa.models.tall_ratings import draw_thresholds
from bayesfa.numerics.polychoric import effective_rows, latent_matrix

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
CUTS, LOADING = np.array([0.3, 0.9, 1.4]), 0.7


def skewed(n, p, rng):
    latent = LOADING * rng.normal(size=(n, 1)) + np.sqrt(1 - LOADING**2) * rng.normal(size=(n, p))
    signs = np.resize([1, -1], p)
    return 1.5 + signs * (np.searchsorted(CUTS, signs * latent) - 1.5)


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    values = np.column_stack([skewed(32_000, 8, rng), rng.normal(5, 2, 32_000)])
    values[::50, 0] = np.nan
    return values


def test_only_large_tables_that_suit_it_are_summarised_and_only_by_default(tall):
    def response(values, **options):
        return type(spec_of(bfa.ibp(values, **options)).response)

    sparse = tall.copy()
    sparse[::3, 1] = np.nan
    assert response(tall) is parts.Polychoric
    assert response(tall, ordinal=list(range(8))) is parts.Probit
    assert response(tall[:31_000]) is response(sparse) is parts.Probit


@pytest.mark.slow
def test_a_summarised_fit_finds_the_truth_and_says_how(tall):
    fit = bfa.sample(bfa.ibp(tall), draws=200, tune=100, chains=2, random_seed=1, progressbar=False)
    fit = bfa.align(fit)
    posterior = fit["posterior"].to_dataset()
    assert bfa.factor_count(fit).idxmax() == 1
    assert "polychoric" in str(bfa.summary(fit))
    truth = {
        "thresholds": np.tile([*CUTS, *-CUTS[::-1]], 4),
        "uniqueness": [*[1 - LOADING**2] * 8, 1],
        "item_mean": [*[0] * 8, 5],
    }
    for name, values in truth.items():
        mean, sd = (f(posterior[name].values, axis=(0, 1)) for f in (np.mean, np.std))
        assert (np.abs(mean - values) < 4 * sd + 1e-3).all(), name
        assert sd.max() < 0.05
    scores = bfa.factor_scores(fit, tall[1:50], max_draws=5)["score"].values[:, 0]
    assert np.corrcoef(scores, tall[1:50, :8].sum(axis=1))[0, 1] > 0.95


def test_the_thresholds_are_drawn_from_the_posterior_of_the_pymc_model(tall):
    model, rng = bfa.ibp(tall, max_factors=1), np.random.default_rng(0)
    spec, point, logs = spec_of(model), model.initial_point(), []
    variable, logp = (
        model["raw_thresholds"],
        model.compile_logp(jacobian=False, mode="FAST_COMPILE"),
    )
    counts = np.array([(tall[:, :8] == c).sum(axis=0) for c in range(4)]).T
    draws = draw_thresholds(spec.table, 2000, rng)
    for cuts in draws[:3]:
        free = (
            model.rvs_to_transforms[variable].forward(pt.as_tensor(cuts)).eval(mode="FAST_COMPILE")
        )
        shares = np.diff(stats.norm.cdf(cuts).reshape(8, 3), prepend=0, append=1)
        dirichlet = np.sum(counts * np.log(shares)) + stats.norm.logpdf(cuts).sum()
        logs.append(logp(point | {model.rvs_to_values[variable].name: free}) - dirichlet)
    assert np.ptp(logs) < 1e-5
    below = stats.beta(counts[0, 0] + 1, counts[0, 1:].sum() + 3)
    assert stats.kstest(stats.norm.cdf(draws[:, 0]), below.cdf).pvalue > 1e-4


def test_effective_rows_allow_for_the_spread_of_polychoric_correlations():
    rng, ordinal = np.random.default_rng(0), np.ones(2, bool)
    tables = [skewed(2000, 2, rng) for _ in range(200)]
    spread = np.var([latent_matrix(values, ordinal)[0, 1] for values in tables])
    truth = np.where(np.eye(2), 1, LOADING**2)
    # The variance of 200 estimates has a relative error of 0.1.
    expected = (1 - LOADING**4) ** 2 / spread
    assert effective_rows(tables[0], ordinal, truth) == pytest.approx(expected, rel=0.35)
    assert effective_rows(tables[0], ordinal, np.where(np.eye(2), 1, 1.1)) == 0
