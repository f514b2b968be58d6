"""Each level's rotation, and the one that shared loadings have."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.rotation.alignment import fewer_factors_call

pytestmark = pytest.mark.slow


def mean(fit, name):
    return fit.posterior[name].mean(["chain", "draw"])


@pytest.mark.parametrize("kind", ["plain", "shared", "covariates", "ordinal", "buffets"])
def test_no_rotation_changes_what_a_level_implies(kind, fit_of):
    turned = bfa.align(bfa.align(fit_of(kind), "oblimin"), "geomin")
    for level in ("within", "between"):
        views = [bfa.select_level(fit, level) for fit in (fit_of(kind), turned)]
        np.testing.assert_allclose(*map(bfa.implied_covariance, views), atol=1e-8)
    # Aligning twice is aligning once.
    once = bfa.align(fit_of(kind), "geomin")
    np.testing.assert_allclose(turned.posterior["loadings"], once.posterior["loadings"], atol=1e-8)


def test_options_may_differ_by_level(fit_of):
    fit = bfa.align(
        fit_of("plain"),
        {"within": "oblimin", "between": "varimax"},
        names={"between": ["a", "b"]},
        flip="a (between)",
    )
    within, between = (bfa.select_level(fit, level) for level in ("within", "between"))
    assert "factor_corr" in within.posterior
    assert "factor_corr" not in between.posterior
    assert np.sign(mean(between, "loadings").sum("item")).to_series().to_dict() == {"a": -1, "b": 1}
    again = bfa.align(fit_of("plain"), reference=fit)
    np.testing.assert_allclose(again.posterior["loadings"], fit.posterior["loadings"], atol=1e-6)
    with pytest.raises(ValueError, match="Within clusters"):
        bfa.align(fit, names=["a"])


def test_shared_loadings_stay_shared(fit_of):
    posterior = bfa.align(fit_of("shared"), "oblimin").posterior
    loadings = (posterior["loadings"] * posterior["item_sd"]).to_numpy()
    icc = posterior["factor_icc"].to_numpy()[..., None, :2]
    expected = loadings[:, :, 0, :, :2] * np.sqrt(icc / (1 - icc))
    np.testing.assert_allclose(loadings[:, :, 1, :, 2:], expected, atol=1e-8)
    # The factors have 0.36 and 0.45 times the variance between rooms that they have within.
    assert icc.mean() == pytest.approx(0.3, abs=0.08)
    with pytest.raises(ValueError, match="share their loadings"):
        bfa.align(fit_of("shared"), {"within": "oblimin"})


def test_tied_loadings_have_one_sign(fit_of):
    estimates = bfa.summary(fit_of("paths"), units="data").parameters["mean"]
    assert estimates["f =~ q2"] == pytest.approx(estimates["f (between) =~ q2 (between)"])
    assert estimates["size ~ f (between)"] > 0


def test_the_buffets_count_each_level(fit_of):
    counts = bfa.factor_count(fit_of("buffets"))
    assert counts[:, 2].min() > 0.8
    assert bfa.factor_count_prior(fit_of("buffets"), draws=200)[:, 2].max() < 0.3


def test_levels_are_compared_on_the_items_that_both_have(fit_of):
    within, between = (bfa.select_level(fit_of("paths"), name) for name in ("within", "between"))
    first, second = (mean(view, "loadings").to_pandas() for view in (within, between))
    assert "size" in second.index.difference(first.index)
    x, y = first["f"], second["f"].reindex(first.index)
    expected = abs(x @ y) / np.sqrt((x @ x) * (y @ y))
    for pair in ((within, between), (between, within)):
        assert bfa.congruence(*pair).loc["f", "of_means"] == pytest.approx(expected)


def test_the_advice_to_rotate_fewer_factors_leaves_the_other_level_alone(fit_of):
    fit = bfa.align(fit_of("buffets"))
    call = fewer_factors_call(bfa.select_level(fit, "between"))
    fewer = eval(call.replace("...", "1"), {"align": bfa.align, "fit": fit})
    assert len(bfa.summary(bfa.select_level(fewer, "between")).factors) == 1
    views = [bfa.select_level(each, "within") for each in (fit, fewer)]
    np.testing.assert_allclose(*(mean(view, "loadings") for view in views), atol=1e-12)
