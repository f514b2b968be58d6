"""Draws of other models, and the variables that turn with the factors."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import settings_of, stacked
from bayesfa.models.directions import Lead
from tests.rotation.made_up import common_part, correlated, fit_of, noisy, shuffled, spun
from tests.rotation.test_alignment import DRAWS, PATTERN, REQUESTS, TARGETS, confirmatory_fit
from tests.rotation.test_buffet import buffet_fit, sparse  # noqa: F401

RNG = np.random.default_rng(5)
UNITS = np.linspace(1, 8, 12)
W = spun(DRAWS) * UNITS[:, None]
PSI = (1 - (DRAWS**2).sum(axis=2)) * UNITS**2
BETA, SCORES = RNG.normal(size=(120, 3)), RNG.normal(size=(120, 7, 3))
ROOT = np.tril(RNG.uniform(0.2, 0.5, (120, 3, 3))) + np.eye(3)
ITEMS = [f"x{i + 1}" for i in range(12)]


def tree_of(dims=None, **arrays):
    arrays = {name: a.reshape(2, 60, *a.shape[1:]) for name, a in arrays.items()}
    return az.from_dict({"posterior": arrays}, dims=dims, coords={"test": ITEMS})


def named(**more):
    dims = {"W": ["test", "k"], "psi": ["test"], "beta": ["k"], "F": ["row", "k"]}
    return tree_of(dims, W=W, psi=PSI, **more)


def outside(draws=None, rotation="oblimin", **options):
    options = {"loadings": "W", "noise_variance": "psi"} | options
    return bfa.align(named() if draws is None else draws, rotation, **options)


def product(fit, prefix=""):
    return np.einsum("dik,dk->di", stacked(fit, f"{prefix}F"), stacked(fit, f"{prefix}beta"))


@pytest.mark.parametrize("corr", [{}, {"factor_corr": ROOT @ ROOT.mT}])
@pytest.mark.parametrize(("rotation", "oblique"), [*REQUESTS, ("none", None)])
def test_scores_times_coefficients_stay_as_they_were(rotation, oblique, corr):
    draws = named(beta=BETA, F=SCORES)
    options = {"target": TARGETS.get(rotation), "oblique": oblique, "like_loadings": "beta"} | corr
    if rotation == "schmid_leiman":
        with pytest.raises(ValueError, match="adds a factor"):
            outside(draws, rotation, like_scores="F", **options)
        fit = outside(draws, rotation, unturned="F", **options)
    else:
        fit = outside(draws, rotation, like_scores="F", flip="F2", **options)
        np.testing.assert_allclose(product(fit, "aligned_"), product(draws), rtol=0, atol=1e-8)
    turned = W @ fit["alignment"]["transform"].to_numpy().reshape(120, 3, -1)
    np.testing.assert_allclose(stacked(fit, "aligned_W"), turned, atol=1e-10)
    sd = stacked(fit, "item_sd")[..., None]
    np.testing.assert_allclose(stacked(fit, "loadings") * sd, turned, atol=1e-8)
    covariance = W @ corr.get("factor_corr", np.eye(3)) @ W.mT
    np.testing.assert_allclose(common_part(fit) * sd * sd.mT, covariance, atol=1e-8)


def test_every_container_gives_the_loadings_of_a_fit():
    expected = stacked(bfa.align(fit_of(spun(DRAWS)), "oblimin"), "loadings")
    clash = {"loadings": ["column", "factor_"], "uniqueness": ["column"]}
    for fit in (
        outside(),
        outside(named()["posterior"]),
        outside(named()["posterior"].to_dataset()),
        outside(tree_of(W=W.mT, psi=PSI)),
        outside({"W": W, "psi": PSI}),
        outside(noise_variance=named()["posterior"]["psi"] * 1),
        outside(
            tree_of(clash, loadings=W, uniqueness=PSI),
            loadings=None,
            noise_variance="uniqueness",
            factor_dim="factor_",
        ),
        bfa.align(W, "oblimin", noise_variance=PSI),
        bfa.align(W.reshape(2, 60, 12, 3), "oblimin", noise_variance=PSI.reshape(2, 60, 12)),
        bfa.align(spun(DRAWS), "oblimin"),
    ):
        np.testing.assert_allclose(stacked(fit, "loadings"), expected, atol=1e-6)


def test_a_cholesky_factor_is_read_as_its_matrix():
    fits = [outside(factor_corr=matrices) for matrices in (ROOT, ROOT @ ROOT.mT)]
    xr.testing.assert_allclose(*(fit.posterior["loadings"] for fit in fits))


def test_arrays_and_nameless_dimensions_can_be_turned():
    given = {"like_loadings": {"beta": BETA}, "like_scores": {"F": SCORES}}
    plain = bfa.align(W, "oblimin", noise_variance=PSI, **given)
    stan = tree_of(W=W, psi=PSI, beta=BETA, F=SCORES.mT)
    fit = outside(stan, like_loadings=["beta"], like_scores=["F"])
    np.testing.assert_allclose(product(plain, "aligned_"), product(plain))
    np.testing.assert_allclose(stacked(fit, "aligned_F").mT, stacked(plain, "aligned_F"))


def test_a_transition_matrix_turns_on_both_sides():
    both = {"like_loadings": {"A": "A_dim_1"}, "like_scores": {"A": "A_dim_0", "F": None}}
    fit = outside(named(A=ROOT, F=SCORES), **both)
    stepped = stacked(fit, "aligned_F") @ stacked(fit, "aligned_A").mT
    np.testing.assert_allclose(stepped @ stacked(fit, "aligned_W").mT, SCORES @ ROOT.mT @ W.mT)


def test_aligning_again_turns_the_same_variables(tmp_path):
    draws, like = named(beta=BETA, F=SCORES), {"like_loadings": "beta", "like_scores": "F"}
    before = draws.copy(deep=True)
    outside(draws, factor_corr=ROOT, **like).to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    assert "aligned_F" not in bfa.align(saved, "schmid_leiman").posterior
    direct = outside(draws, "varimax", factor_corr=ROOT, **like)
    xr.testing.assert_allclose(bfa.align(saved).posterior.dataset, direct.posterior.dataset)
    xr.testing.assert_identical(draws, before)


@pytest.mark.parametrize("dim", ["k", "factor", "column", None])
def test_a_variable_that_is_not_named_does_not_pass_as_aligned(dim):
    draws = tree_of(dim and {"W": ["test", dim], "beta": [dim]}, W=W, psi=PSI, beta=BETA)
    with pytest.warns(UserWarning, match="Not aligned: beta"):
        fit = outside(draws)
    assert "factor" not in fit.posterior["beta"].dims
    assert "column" not in fit.posterior.dims


def test_a_variable_added_to_a_fit_is_turned_or_loses_the_factors_names():
    draws = fit_of(spun(DRAWS), beta=(("factor",), BETA))
    with pytest.warns(UserWarning, match="Not aligned: beta"):
        assert bfa.align(draws).posterior["beta"].dims[-1] == "raw_factor"
    fit = bfa.align(draws, "promax", like_loadings="beta")
    covariances = stacked(fit, "loadings") @ stacked(fit, "factor_corr")
    np.testing.assert_allclose(
        covariances @ stacked(fit, "aligned_beta")[..., None], spun(DRAWS) @ BETA[..., None]
    )
    az.plot_forest(fit, var_names=["aligned_beta", "loadings"], backend="none")


@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize("rotation", [None, "oblimin", "schmid_leiman"])
def test_a_buffet_keeps_its_transform(sparse, rotation):  # noqa: F811
    draws = shuffled(sparse)
    fit = bfa.align(buffet_fit(draws), rotation, flip="F2")
    transform = fit["alignment"]["transform"].to_numpy().reshape(len(draws), 9, -1)
    np.testing.assert_allclose(draws @ transform, stacked(fit, "loadings"), atol=1e-12)


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", "bifactor"])
def test_means_and_slopes_imply_the_same_item_means(rotation):
    carried = {
        "factor_mean": (("group", "factor"), SCORES[:, :2]),
        "factor_slopes": (("covariate", "factor"), SCORES[:, 2:]),
    }
    with pytest.raises(ValueError, match="adds a factor"):
        bfa.align(fit_of(spun(DRAWS), **carried), "schmid_leiman")
    fit = bfa.align(fit_of(spun(DRAWS), **carried), rotation, flip="F1")
    for name, (_, values) in carried.items():
        implied = stacked(fit, name) @ stacked(fit, "loadings").mT
        np.testing.assert_allclose(implied, values @ spun(DRAWS).mT, atol=1e-10)


def test_higher_loadings_follow_the_signs_of_their_factors():
    draws, loadings, _ = confirmatory_fit()
    settings = settings_of(draws)
    settings["options"]["higher_leads"] = [Lead(0, 0), Lead(1, 1)]
    draws.attrs["bayesfa"] = json.dumps(settings)
    signs = np.sign((stacked(draws, "loadings") * loadings).sum(axis=1))[..., None]
    higher = np.array([[0.7, 0], [0.6, 0.5], [0, 0.4]])
    sampled = higher * signs * RNG.choice([-1, 1], (120, 1, 2))
    dims = ("chain", "draw", "factor", "higher_factor")
    draws["posterior"]["higher_loadings"] = xr.Variable(dims, sampled.reshape(2, 60, 3, 2))
    # The second factor is reversed by its first item, and with it the second higher factor.
    expected = np.array([[0.7, 0], [-0.6, 0.5], [0, -0.4]])
    assert np.allclose(stacked(bfa.align(draws), "higher_loadings"), expected)


def test_no_rotation_keeps_the_axes_and_what_the_model_has_settled():
    truth = noisy(PATTERN[:, [2, 0, 1]] * [1, -1, 1])
    labels = {"factor": ["c", "a", "b"]}
    fit = bfa.align(xr.DataArray(truth, labels, ("draw", "test", "factor")), "none")
    np.testing.assert_array_equal(stacked(fit, "loadings"), truth)
    assert list(fit.posterior["factor"]) == labels["factor"]
    switched = np.concatenate([shuffled(truth[:40]), truth[40:]])
    np.testing.assert_array_equal(
        stacked(bfa.align(switched, "none"), "loadings"), truth * [1, -1, 1]
    )


def test_a_later_wave_takes_the_references_rotation_order_signs_and_names():
    first = bfa.align(fit_of(DRAWS), "oblimin", names=["a", "b", "c"], flip="b", parameter=-0.1)
    later = fit_of(spun(noisy(correlated(PATTERN[:11] * [0.6, 1, 1.3]))))
    fit = bfa.align(later, reference=first)
    assert list(fit.posterior["factor"]) == ["a", "b", "c"]
    assert settings_of(fit)["rotation"]["parameter"] == -0.1
    expected = PATTERN[:11] * [0.6, -1, 1.3]
    np.testing.assert_allclose(stacked(fit, "loadings").mean(axis=0), expected, atol=0.1)
    assert stacked(fit, "factor_corr")[:, 0, 1].max() < 0

    published = pd.DataFrame(expected[:, [2, 1, 0]], ITEMS[:11], ["c", "b", "a"])
    fit = bfa.align(later, "target", reference=published)
    np.testing.assert_allclose(stacked(fit, "loadings").mean(axis=0), published, atol=0.01)
    fit = bfa.align(later, "oblimin", reference=published[["c"]])
    assert list(fit.posterior["factor"]) == ["c", "F2", "F3"]
    with pytest.warns(UserWarning, match="Unlike the reference"):
        bfa.align(fit_of(DRAWS[:, np.arange(12) * 5 % 12]), reference=first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loadings": "L"}, "loadings='L' is not a variable.*W, psi"),
        ({"loadings": "psi"}, "These have two: W"),
        ({"noise_variance": "W"}, r"needs \(12,\)"),
        ({"noise_variance": -PSI}, "above zero"),
        ({"factor_corr": ROOT.mT}, "lower Cholesky"),
        ({"factor_dim": "row"}, "factor_dim= one of"),
        ({"like_loadings": "psi"}, "no clear dimension of 3 factors.*are: W"),
        ({"like_scores": ["G"]}, "'G', which is not in the posterior"),
        ({"like_scores": "W", "like_loadings": "W"}, "in both"),
        ({"flip": "F4"}, r"Choose from \['F1'"),
        ({"reference": pd.DataFrame(PATTERN)}, "shares 0 items"),
    ],
)
def test_bad_input_is_named_with_the_choices(options, message):
    with pytest.raises(ValueError, match=message):
        outside(**options)


@pytest.mark.parametrize(
    "read",
    [
        bfa.summary,
        bfa.diagnose,
        bfa.plot_alignment,
        bfa.plot_biplot,
        bfa.plot_communality,
        bfa.plot_loading_heatmap,
        bfa.plot_loadings,
        bfa.reliability,
    ],
)
def test_with_noise_the_result_is_a_fit_and_without_it_the_loadings_are_read(read):
    assert str(read(outside()))
    assert str(read(az.thin(outside(), factor=2)))
    if read in (bfa.plot_communality, bfa.reliability):
        with pytest.raises(ValueError, match="name their noise_variance="):
            read(outside(noise_variance=None))
    else:
        assert str(read(outside(noise_variance=None)))


def test_loadings_alone_are_reported_in_their_own_units():
    fit = outside(noise_variance=None)
    result, means = bfa.summary(fit), stacked(fit, "aligned_W").mean(axis=0)
    np.testing.assert_allclose(result.loadings["mean"].unstack(), means)
    assert result.communality is result.variance_explained is result.salience is None
    text = result.to_text() + result.to_text(["structure", "membership"])
    assert "Loadings (in the model's own units)" in text and "nan" not in text
    assert "Factor correlations" in text and not result.diagnosis.undetermined
    mesh = bfa.plot_loading_heatmap(fit).axes[0].collections[0]
    np.testing.assert_allclose(mesh.get_array(), means)
    assert "not standardised" in bfa.plot_loadings(fit, top=3).get_supxlabel()
    for refusing in (bfa.plot_paths, bfa.implied_covariance, bfa.row_mean_correlation):
        with pytest.raises(ValueError, match="name their noise_variance="):
            refusing(fit)


def test_loadings_alone_show_a_factor_that_is_noise():
    noise = np.random.default_rng(0).normal(size=(120, 12, 1))
    fit = bfa.align(np.concatenate([DRAWS * UNITS[:, None], 0.3 * noise], axis=2), "none")
    assert bfa.diagnose(fit).undetermined == ["F4"]


@pytest.mark.parametrize(
    "read",
    [
        bfa.factor_scores,
        bfa.fit_indices,
        bfa.impute,
        bfa.kfold,
        bfa.loo,
        bfa.model_of,
        bfa.plot_residuals,
        bfa.plot_scree,
        bfa.residuals,
        lambda fit: bfa.factor_scores(fit, pd.DataFrame(SCORES[:12, :, 0].T, columns=ITEMS)),
    ],
)
def test_what_needs_rows_or_a_model_says_so(read):
    with pytest.raises(ValueError, match=r"needs the (rows|model)"):
        read(outside())


def test_the_summary_of_outside_draws_claims_nothing_of_their_data():
    text = bfa.summary(outside()).to_text()
    assert text.startswith("Outside factor model with 3 factors")
    assert "Gibbs" not in text
    assert "normal rows" not in text


def test_diagnose_judges_the_turned_variables():
    stuck = np.linalg.solve(
        spun(np.tile(np.eye(3), (120, 1, 1))),
        np.repeat([0, 1.0], 60)[:, None, None] + BETA[..., None] / 50,
    )
    mixing = bfa.diagnose(outside(named(beta=stuck[..., 0]), like_loadings="beta")).mixing
    assert mixing["r_hat"].idxmax().startswith("aligned_beta[F")
    assert mixing["r_hat"].max() > 1.5


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(("form", "variance"), [("covariance", 2), ("cholesky", 4)])
def test_a_diagonal_matrix_needs_its_form(k, form, variance, tmp_path):
    loadings = np.tile(0.35 * np.eye(k).repeat(3, axis=0), (20, 1, 1))
    options = {"noise_variance": 0.51, "factor_corr": 2 * np.eye(k)}
    with pytest.raises(ValueError, match="factor_corr_form='cholesky'"):
        bfa.align(loadings, "none", **options)
    bfa.align(loadings, "none", factor_corr_form=form, **options).to_netcdf(tmp_path / "fit.nc")
    again = bfa.align(xr.load_datatree(tmp_path / "fit.nc"), "none")
    common = 0.35**2 * variance
    np.testing.assert_allclose(stacked(again, "loadings").max(2) ** 2, common / (common + 0.51))


def test_the_form_is_found_in_any_units_and_a_wrong_one_is_refused():
    expected = stacked(outside(), "loadings")
    np.testing.assert_allclose(stacked(outside(factor_corr=np.eye(3)), "loadings"), expected)
    small = outside(loadings=W * 1e8, factor_corr=ROOT * 1e-8, unturned="W")
    np.testing.assert_allclose(common_part(small), common_part(outside(factor_corr=ROOT)))
    for matrices, form, message in [
        (ROOT, "covariance", "positive definite"),
        (ROOT @ ROOT.mT, "cholesky", "lower Cholesky"),
        (ROOT, "root", "factor_corr_form"),
        (None, "cholesky", "Give both"),
    ]:
        with pytest.raises(ValueError, match=message):
            outside(factor_corr=matrices, factor_corr_form=form)
