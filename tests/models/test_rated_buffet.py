"""A buffet of ordinal items does not count their coarseness as factors."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.models.assembly import spec_of
from bayesfa.models.counting import count_factors
from bayesfa.models.spec import Spec

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
SHORT = {"draws": 150, "tune": 100, "chains": 2, "random_seed": 1, "progressbar": False}


def latent(n, p, k, seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.5, 0.8, p)
    scores = rng.normal(size=(n, k))[:, np.arange(p) % k]
    return scores * sizes + rng.normal(size=(n, p)) * np.sqrt(1 - sizes**2)


def worth(values):
    return spec_of(bfa.ibp(values)).loadings.row_worth


def test_a_rows_worth_follows_the_variance_that_its_categories_keep():
    values = latent(200, 6, 1)
    halves = 1.0 * (values > np.median(values, axis=0))
    assert worth(values) == 1
    # The sign of a normal keeps 2 / pi of its variance.
    assert worth(halves) == pytest.approx((np.pi - 1) ** -2)
    mixed = np.column_stack([halves[:, :3], values[:, 3:]])
    assert worth(mixed) == pytest.approx((4 / (1 + 2 / np.pi) - 1) ** -2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "cuts"), [(200, [0.0]), (100, [-1.3, -0.5, 0.4, 1.2])])
def test_few_rows_of_ratings_give_the_true_count(n, cuts, seed):
    values = np.searchsorted(cuts, latent(n, 24, 3, seed) + np.linspace(-1, 1, 24))
    fit = bfa.sample(bfa.ibp(values), robust=False, **SHORT)
    assert bfa.factor_count(fit)[3] > 0.5
    counted = n * Spec.from_fit(fit).loadings.row_worth
    again = count_factors(stacked(fit, "loadings"), counted)
    np.testing.assert_array_equal(stacked(fit, "n_factors"), again)
    assert f"is above {np.sqrt(24 / counted) - 0.15:.2g}," in " ".join(
        str(bfa.summary(fit)).split()
    )


@pytest.mark.parametrize(("n", "sd"), [(200, 0.5), (1835, 1.0), (5000, 2.0)])
def test_the_thresholds_prior_widens_with_the_rows(n, sd):
    values = latent(n, 6, 1)
    model = bfa.ibp(1.0 * (values > np.median(values, axis=0)))
    assert spec_of(model).response.threshold_sd == pytest.approx(sd, abs=0.01)
