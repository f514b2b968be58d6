import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.robust.column_correlations import drawn_correlations

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
SHORT = {"draws": 100, "tune": 100, "chains": 2, "random_seed": 1, "progressbar": False}


def two_factors(n, p, corr, rng):
    """Return rows whose two scores have exactly this sample correlation."""
    scores = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, 2))])).Q[:, 1:] * n**0.5
    scores = scores @ np.linalg.cholesky([[1, corr], [corr, 1]]).T
    return 0.8 * scores[:, np.arange(p) % 2] + 0.6 * rng.normal(size=(n, p))


def corr_of(fit):
    return fit["posterior"]["factor_corr"].to_numpy()[..., 0, 1].ravel()


@pytest.fixture(scope="module")
def wide():
    values = two_factors(80, 80, 0.3, np.random.default_rng(0))
    return values, bfa.sample(bfa.ibp(values), **SHORT)


@pytest.mark.parametrize(("n", "k"), [(30, 3), (30, 12), (8, 12)])
def test_known_scores_give_the_inverse_wishart_at_any_truncation(n, k):
    rng, size, information = np.random.default_rng(0), 8000, 1e6
    scores = rng.normal(size=(n, 3)) @ np.triu(np.ones((3, 3)))
    products = np.zeros((size, 2, k, k))
    products[:, 0, :3, :3] = information * np.eye(3)
    products[:, 1, :3, :3] = information**2 * scores.T @ scores
    ours = drawn_correlations(products, n, np.tile(np.arange(k) < 3, (size, 1)), rng)
    theirs = stats.invwishart(n + 3, scores.T @ scores + np.eye(3)).rvs(size, rng)
    sd = np.sqrt(np.diagonal(theirs, 0, 1, 2))
    for a, b in zip(*np.triu_indices(3, 1), strict=True):
        assert stats.ks_2samp(ours[:, a, b], theirs[:, a, b] / sd[:, a] / sd[:, b]).pvalue > 0.001
    assert (ours[:, 3:] == np.eye(k)[3:]).all()


@pytest.mark.parametrize("rotation", ["sparse", "oblimin"])
def test_the_factors_of_a_wide_table_correlate_as_their_scores_do(wide, rotation):
    corr = corr_of(bfa.align(wide[1], rotation))
    assert corr.mean() == pytest.approx(0.3, abs=0.06)
    assert corr.std() == pytest.approx((1 - 0.3**2) / 80**0.5, rel=0.25)


def test_the_models_own_posterior_stays_at_hand(wide):
    values, fit = wide
    own = bfa.sample(bfa.ibp(values), robust=False, **SHORT)
    assert corr_of(bfa.align(own, "oblimin")).mean() < 0.1
    back = own_posterior(bfa.align(fit, "oblimin"))["posterior"]
    assert "factor_corr" not in back
    np.testing.assert_allclose(back["loadings"], own["posterior"]["loadings"])
    np.testing.assert_array_equal(fit["posterior"]["n_factors"], own["posterior"]["n_factors"])
    assert "correlations that their scores have" in " ".join(str(bfa.summary(fit)).split())
    assert "their scores" not in str(bfa.summary(own))
    warned = [any("too near zero" in note for note in bfa.diagnose(f).notes) for f in (fit, own)]
    assert warned == [False, True]


def test_a_heading_gives_the_count_beside_another_number_of_factors(wide):
    text = " ".join(str(bfa.summary(bfa.align(wide[1], "oblimin", n_factors=1))).split())
    assert "most probable count is 2, and n_factors=1. The other factors are among the" in text


def test_no_rotation_or_file_changes_what_the_fit_implies(wide, tmp_path):
    fit, items = wide[1], [0, 1, 2, 3]
    implied = bfa.implied_covariance(fit, units="standardised", items=items)
    assert implied[..., 0, 1].mean() == pytest.approx(0.64 * 0.3, abs=0.06)
    for rotation in ("oblimin", "sparse", "varimax"):
        bfa.align(fit, rotation).to_netcdf(tmp_path / f"{rotation}.nc")
        fit = xr.load_datatree(tmp_path / f"{rotation}.nc")
        again = bfa.implied_covariance(fit, units="standardised", items=items)
        np.testing.assert_allclose(again, implied, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ratings", "gaps", "counts", "covariance", "robust", "adjusted"])
def test_every_kind_of_table_gets_them(kind):
    rng = np.random.default_rng(1)
    values, options = two_factors(150, 60, 0.25, rng), {"skewed": False}
    if kind == "adjusted":
        batch = np.arange(150) % 2
        values, options["adjust_for"] = values + 2 * batch[:, None], pd.DataFrame({"z": batch})
    data = {
        "ratings": lambda: np.searchsorted([-1, 0, 1], values),
        "gaps": lambda: np.where(rng.random(values.shape) < 0.2, np.nan, values),
        "counts": lambda: rng.poisson(np.exp(2 + values)),
        "covariance": lambda: bfa.Covariance(np.cov(values.T), n_obs=150),
    }.get(kind, lambda: values)()
    model = bfa.ibp(data, **({} if kind == "covariance" else options))
    fit = bfa.sample(model, robust=kind == "robust" or "auto", **SHORT)
    corr = corr_of(bfa.align(fit, "oblimin", n_factors=2))
    assert corr.mean() == pytest.approx(0.25, abs=0.06)
    assert corr.std() == pytest.approx((1 - 0.25**2) / 150**0.5, rel=0.3)
    assert "factor_corr" not in own_posterior(fit)["posterior"]


@pytest.mark.slow
def test_each_of_two_levels_gets_its_own():
    rng, room = np.random.default_rng(2), np.arange(1200) // 15
    values = two_factors(1200, 20, -0.1, rng) + two_factors(80, 20, 0.3, rng)[room]
    model = bfa.ibp(values, cluster=room, between=True, skewed=False, max_factors=5)
    fit = bfa.align(bfa.sample(model, **SHORT), "oblimin", n_factors=2)
    corr = fit["posterior"]["factor_corr"].mean(["chain", "draw"]).to_pandas()
    between = [name for name in corr if name.startswith(("F1", "F2")) and name not in ("F1", "F2")]
    assert corr.loc["F1", "F2"] == pytest.approx(-0.1, abs=0.03)
    assert corr.loc[*between] == pytest.approx(0.3, abs=0.08)


def test_the_misfit_is_that_of_the_correlated_columns(wide):
    values, fit = wide
    robust = bfa.sample(bfa.ibp(values), robust=True, **SHORT)
    for own in (fit, robust):
        residuals = bfa.residuals(own, max_pairs=None)
        across = (residuals.index.codes[0] + residuals.index.codes[1]) % 2 == 1
        assert residuals["implied"][across].mean() == pytest.approx(0.64 * 0.3, abs=0.04)
        assert abs(residuals["mean"][across].mean()) < 0.03
        srmr, uncorrelated = (
            bfa.fit_indices(each, replicates=20)["mean"]["srmr_of_mean"]
            for each in (own, own_posterior(own))
        )
        assert srmr < 0.6 * uncorrelated


def test_a_general_column_does_not_pass_for_uncorrelated_factors(wide):
    fit = bfa.sample(bfa.ibp(two_factors(400, 10, 0.6, np.random.default_rng(0))), **SHORT)
    sparse = bfa.align(fit, "sparse")
    assert corr_of(sparse).mean() < 0.2
    assert corr_of(bfa.align(fit)).mean() == pytest.approx(0.6, abs=0.06)
    for each in (fit, sparse):
        assert "holds what the factors share" in " ".join(str(bfa.summary(each)).split())
    # Where the columns carry the correlation themselves, the default keeps their zeros.
    assert bfa.align(wide[1])["posterior"].equals(bfa.align(wide[1], "sparse")["posterior"])
