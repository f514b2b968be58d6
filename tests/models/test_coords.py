"""A user's own labels reach a fit in a form that can be saved."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesfa as bfa
from tests.kinds import sampled
from tests.models.test_block import ITEMS, N, made_up_draws, outcome

DAYS = pd.date_range("2024-01-01", periods=N)
PAIRS = pd.MultiIndex.from_product([["a", "b"], range(N // 2)], names=["site", "number"])
# Each kind of label, and what becomes of the first.
LABELS = {
    "pairs": (PAIRS, "a, 0"),
    "zoned": (DAYS.tz_localize("Europe/Zurich"), "2024-01-01 00:00:00+01:00"),
    "periods": (DAYS.to_period("D"), "2024-01-01"),
    "intervals": (pd.interval_range(0, N), "(0, 1]"),
    "categories": (pd.CategoricalIndex([f"p{i}" for i in range(N)]), "p0"),
    "dates": (DAYS, np.datetime64("2024-01-01")),
    "durations": (DAYS - DAYS[0], np.timedelta64(0, "s")),
}
every_kind = pytest.mark.parametrize(("labels", "first"), LABELS.values(), ids=LABELS)


def reloaded(fit, folder):
    fit.to_netcdf(folder / "fit.nc")
    return xr.load_datatree(folder / "fit.nc")


def regression(labels):
    with pm.Model(coords={"obs": labels, "person": labels}) as model:
        outcome(bfa.factor_block(ITEMS.set_axis(labels), 1), dims="obs")
        pm.Normal("level", dims="person")
    return model


@pytest.mark.slow
@every_kind
def test_a_deterministic_of_a_builders_model(labels, first, tmp_path):
    with bfa.factor_analysis(ITEMS, 1) as model:
        model.add_coord("person", labels)
        pm.Deterministic("level", model["raw_mean"][0] * np.ones(N), dims="person")
    for fit in (sampled(model, 5, tune=5), bfa.sample_prior(model, draws=5)):
        assert reloaded(fit, tmp_path).posterior["level"]["person"].values[0] == first


@pytest.mark.slow
@every_kind
def test_a_block_on_the_users_rows(labels, first, tmp_path):
    model = regression(labels)
    draws = made_up_draws(model, 5)
    draws["posterior"] = draws["posterior"].to_dataset().assign_coords(coordinate(labels, "person"))
    fit = reloaded(bfa.align(draws, model=model, like_loadings="beta"), tmp_path)
    assert fit.posterior["person"].values[0] == first
    with (
        pytest.raises(ValueError, match="in another order"),
        pm.Model(coords={"obs": labels[::-1]}),
    ):
        bfa.factor_block(ITEMS.set_axis(labels), 1)


def coordinate(labels, dim):
    if isinstance(labels, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(labels, dim)
    return {dim: labels}


@every_kind
@pytest.mark.parametrize("dim", ["test", "person"])
def test_outside_draws(labels, first, dim, tmp_path):
    rng = np.random.default_rng(0)
    draws = xr.Dataset(
        {
            "W": (("chain", "draw", "test", "k"), rng.normal(1, 0.1, (1, 5, N, 1))),
            "sd": (("chain", "draw", "test"), np.ones((1, 5, N))),
            "F": (("chain", "draw", "person", "k"), rng.normal(size=(1, 5, N, 1))),
        }
    ).assign_coords(coordinate(labels, dim))
    data = xr.Dataset({"y": (dim, np.zeros(N))}, coordinate(labels, dim))
    tree = xr.DataTree.from_dict({"posterior": draws, "observed_data": data})
    fit = bfa.align(tree, loadings="W", noise_variance=draws["sd"] ** 2, like_scores="F")
    fit = reloaded(fit, tmp_path)
    assert fit["observed_data"][dim].values[0] == first
    if labels is PAIRS:
        assert list(fit["observed_data"]["number"].values[:2]) == [0, 1]
    assert np.isfinite(bfa.summary(fit).communality).all(axis=None)


@pytest.mark.parametrize("kind", ["pairs", "periods", "intervals"])
def test_the_label_that_a_selection_leaves(kind, tmp_path):
    labels, first = LABELS[kind]
    values = np.random.default_rng(0).normal(1, 0.1, (N, 5, 4, 1))
    draws = xr.DataArray(values, coordinate(labels, "day"), ("day", "draw", "test", "k"))
    assert reloaded(bfa.align(draws.isel(day=0)), tmp_path).posterior["day"].values == first


@pytest.mark.slow
def test_nuts_takes_every_kind(tmp_path):
    with regression(PAIRS) as model:
        for kind, (labels, _) in LABELS.items():
            model.add_coord(kind, labels)
            pm.Deterministic(f"by_{kind}", model["level"] + 1, dims=kind)
    fit = reloaded(sampled(model, 30, tune=30, chains=1), tmp_path)
    assert fit.posterior["scores"]["obs"][0] == fit["log_likelihood"]["obs"][0] == "a, 0"
    for kind, (_, first) in LABELS.items():
        assert fit.posterior[kind].values[0] == first
