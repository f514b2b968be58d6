import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.reliability.omega import categorical_omega
from tests.kinds import MODELS, fit_of, implied, sampled

ALL = "(all items)"


def test_by_definition(holzinger_fit):
    corr, unique = implied(holzinger_fit), stacked(holzinger_fit, "uniqueness")
    loadings, sd = stacked(holzinger_fit, "loadings"), stacked(holzinger_fit, "item_sd")
    mean = bfa.reliability(holzinger_fit)["mean"]
    assert mean["omega_total", ALL] == pytest.approx(1 - np.mean(unique.sum(1) / corr.sum((1, 2))))
    own = loadings[:, 3:6, 0].sum(axis=1) ** 2 / corr[:, 3:6, 3:6].sum(axis=(1, 2))
    assert mean["omega_factor", "F1"] == pytest.approx(own.mean())
    structure = loadings @ stacked(holzinger_fit, "factor_corr")
    explained = np.diagonal(structure.mT @ np.linalg.solve(corr, structure), axis1=1, axis2=2)
    np.testing.assert_allclose(mean["determinacy"], np.sqrt(explained).mean(axis=0))
    raw = 1 - (unique * sd**2).sum(axis=1) / np.einsum("di,dij,dj->d", sd, corr, sd)
    in_units = bfa.reliability(holzinger_fit, units="data")["mean"]
    assert in_units["omega_total", ALL] == pytest.approx(raw.mean())


def test_published_figures(holzinger, holzinger_draws):
    mean = bfa.reliability(holzinger_draws)["mean"]
    # From BayesianEFA's README.
    assert mean["omega_total", ALL] == pytest.approx(0.84, abs=0.01)
    # Schmid-Leiman general loadings from psych 2.2.9.
    general = sum([0.4948, 0.2954, 0.4141, 0.4453, 0.4137, 0.4571, 0.2321, 0.3472, 0.4477])
    expected = general**2 / holzinger.corr().to_numpy().sum()
    # With so many rows, neither estimate is lowered by noise in the oblique axes.
    many = sampled(bfa.factor_analysis(bfa.Covariance(holzinger.cov(), 100_000), 3), 100, tune=50)
    assert bfa.reliability(many)["mean"]["omega_hierarchical", ALL] == pytest.approx(
        expected, abs=0.005
    )
    named = bfa.reliability(bfa.align(holzinger_draws, "schmid_leiman"))["mean"]
    assert named["omega_hierarchical", ALL] == pytest.approx(mean["omega_hierarchical", ALL])


def test_reversed_items_change_nothing(holzinger, holzinger_fit):
    table = holzinger.assign(x2=-holzinger["x2"], x5=-holzinger["x5"])
    fit = bfa.align(sampled(bfa.factor_analysis(table, 3), draws=500), "oblimin")
    result, plain = bfa.reliability(fit), bfa.reliability(holzinger_fit)
    assert result.attrs["reversed"][ALL] == ["x2", "x5"]
    for measure in ("omega_total", "omega_hierarchical", "omega_factor"):
        ours, theirs = (sorted(t["mean"][measure]) for t in (result, plain))
        np.testing.assert_allclose(ours, theirs, atol=0.01)
    assert bfa.reliability(fit, reverse=[])["mean"]["omega_total", ALL] < 0.7
    declared = bfa.reliability(fit, reverse=["x2", "x5"])
    # Stated signs lift the omegas of the whole sum a little, and change nothing else.
    lifted = [("omega_total", ALL), ("omega_hierarchical", ALL)]
    np.testing.assert_allclose(declared.drop(lifted), result.drop(lifted))
    assert (declared["mean"] - result["mean"])[lifted].between(0, 0.005).all()
    with pytest.raises(ValueError, match="x10"):
        bfa.reliability(fit, reverse=["x10"])


def test_categorical_omega_is_the_correlation_of_parallel_forms():
    rng, n = np.random.default_rng(0), 400_000
    loadings, weights = np.array([0.9, -0.7, 0.6, 0.5]), np.array([1, -1, 1, 2.0])
    cuts = np.array([[1, np.nan, np.nan], [-1, 0, 1.5], [-0.5, 0.3, np.nan], [np.nan] * 3])
    latent = (
        rng.normal(size=(n, 1)) * loadings + rng.normal(size=(2, n, 4)) * (1 - loadings**2) ** 0.5
    )
    codes = np.where(np.isnan(cuts[:, 0]), latent, (latent[..., None] > cuts).sum(axis=-1))
    common = np.outer(loadings, loadings)[None]
    omega = categorical_omega(weights[None], common, common, cuts[None])[0]
    assert omega == pytest.approx(np.corrcoef(codes @ weights)[0, 1], abs=3 / np.sqrt(n))


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "none"])
def test_every_kind_of_fit(kind):
    table = bfa.reliability(fit_of(kind).isel(draw=slice(50)))
    mean = table["mean"]
    assert mean.dropna().between(0, 1).all()
    assert all("undefined" in table.attrs["notes"][label] for label in mean.index[mean.isna()])
    assert np.isnan(mean["omega_hierarchical", ALL]) == (kind == "orthogonal")
    assert not mean["omega_hierarchical", ALL] > mean["omega_total", ALL] + 1e-12
    if kind == "mixed":
        assert (mean["omega_categorical"] < mean["omega_total"]).all()
    if kind == "confirmatory":
        np.testing.assert_allclose(mean["omega_factor"], mean["omega_total"].iloc[1:])


def test_no_factor_is_refused():
    with pytest.raises(ValueError, match="no common factor"):
        bfa.reliability(fit_of("none"))
