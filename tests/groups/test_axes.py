"""What `align` promises of groups."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from tests.groups.conftest import PUPILS, quick


def test_shared_loadings_take_one_rotation_and_other_groups_correlate(fit_of):
    posterior = bfa.align(fit_of("exploratory"), "varimax", flip="F2")["posterior"].to_dataset()
    shared = posterior["loadings"] * posterior["item_sd"] / posterior["factor_sd"]
    np.testing.assert_allclose(shared.isel(group=0), shared.isel(group=1), atol=1e-10)
    corr = posterior["factor_corr"].isel(factor=0, factor_=1)
    assert abs(corr.isel(group=0)).max() < 1e-10 < corr.isel(group=1).std()
    one = bfa.rotate(posterior["loadings"][0, 0, 0].to_numpy(), "varimax").loadings
    np.testing.assert_allclose(
        np.sort(abs(one)), np.sort(abs(posterior["loadings"][0, 0, 0])), atol=1e-3
    )


def test_means_and_slopes_follow_the_factors(fit_of):
    def on_items(fit):
        posterior = fit["posterior"].to_dataset()
        loadings = posterior["loadings"].isel(group=0, drop=True)
        return [(loadings * posterior[n]).sum("factor") for n in ("factor_mean", "factor_slopes")]

    fit = fit_of("exploratory")
    turned = bfa.align(bfa.align(fit, "varimax"), "oblimin", flip="F1")
    for before, after in zip(on_items(fit), on_items(turned), strict=True):
        np.testing.assert_allclose(before, after, atol=1e-10)
    with pytest.raises(ValueError, match="Use rotation='bifactor'"):
        bfa.align(fit, "schmid_leiman")


def test_configural_groups_are_matched_whatever_their_own_order_and_signs():
    pattern, tables = np.repeat(np.eye(2), 4, axis=0), []
    # In the second group the other factor is the larger, and its largest item is a reversed one.
    for g, sizes in enumerate(([0.8] * 4 + [0.6] * 3 + [-0.3], [0.5] * 4 + [0.6] * 3 + [-0.9])):
        tables.append(bfa.simulate(pattern * np.c_[sizes], 400, random_seed=g).assign(g=g))
    table = pd.concat(tables, ignore_index=True)
    fit = bfa.align(quick(bfa.factor_analysis(table, 2, group="g", invariance="configural")))
    means = fit["posterior"]["loadings"].mean(["chain", "draw"]).to_numpy()
    assert (means[:, :4, 0] > 0.35).all() and (means[:, 4:7, 1] > 0.4).all()
    assert fit["alignment"]["transform"].dims[2] == "group"


def test_higher_loadings_keep_the_correlations_in_every_group():
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; g =~ a + b + c"
    draws = quick(bfa.confirmatory(PUPILS, text, group="school", invariance="scalar"))
    fit = bfa.align(draws, flip="b")
    higher, corr = (
        fit["posterior"][name].to_numpy() for name in ("higher_loadings", "factor_corr")
    )
    np.testing.assert_allclose(higher[..., 0, 0] * higher[..., 1, 0], corr[..., 0, 1])
    assert (higher.mean(axis=(0, 1))[:, 1, 0] < 0).all()
    assert "Pasteur" in bfa.summary(fit).higher_loadings.index
