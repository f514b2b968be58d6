"""Fits saved by commit a9ceca7, in format 2, against what that commit made of them."""

import json

import numpy as np
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import FORMAT, groups_of, table_of
from bayesfa.fits.conditional import row_log_likelihood
from bayesfa.fits.sampled import as_sampled
from tests.core.format_2 import make

EXPECTED = json.loads((make.FOLDER / "expected.json").read_text())
# Moments less parameters. That commit left the count for these, misled by the noise of 24 draws.
COUNTED_DF = {"ties": 21 - 11, "second_order": 45 - 21}


def load(kind):
    return xr.load_datatree(make.FOLDER / f"{kind}.nc")


@pytest.mark.slow
# The release gave wrong means and slopes for Student-t rows.
@pytest.mark.parametrize("kind", [kind for kind in EXPECTED if kind != "student_t"])
def test_the_results_are_as_they_were(kind):
    found, expected = make.results(load(kind)), EXPECTED[kind]
    assert set(found) == set(expected) - {"log_density"}
    for name in set(expected) & set(make.TABLES):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-12, err_msg=name)
    shift = COUNTED_DF[kind] - expected["indices"]["df"] if kind in COUNTED_DF else 0
    for name in set(expected["indices"]) & {"df", "chi_square"}:
        assert found["indices"][name] == pytest.approx(expected["indices"][name] + shift)
    # That commit took RMSEA and CFI draw by draw. They now have the spread of the population's.
    table = bfa.fit_indices(load(kind))
    for name in set(expected["indices"]) & {"rmsea", "cfi"}:
        assert abs(table["mean"][name] - expected["indices"][name]) < table["sd"][name]
    np.testing.assert_allclose(found.get("scores", 0), expected.get("scores", 0), atol=1e-8)
    for now, then in zip(found.get("departures", ()), expected.get("departures", ()), strict=True):
        assert now == pytest.approx(then)


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPECTED)
def test_the_model_and_its_priors_are_as_they_were(kind):
    np.testing.assert_allclose(make.log_densities(load(kind)), EXPECTED[kind]["log_density"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPECTED)
def test_aligning_again_gives_the_saved_draws_in_the_present_format(kind, tmp_path):
    fit = load(kind)
    bfa.align(fit).to_netcdf(tmp_path / "fit.nc")
    again = xr.load_datatree(tmp_path / "fit.nc")
    assert json.loads(again.attrs["bayesfa"])["format"] == FORMAT
    xr.testing.assert_allclose(
        groups_of(again)["posterior"], groups_of(fit)["posterior"], atol=1e-4
    )


def test_a_student_t_fit_is_read_as_if_it_had_been_sampled_now():
    fit = load("student_t")
    read, saved = groups_of(fit)["posterior"], fit["posterior"]
    for name, values in as_sampled(fit).items():
        if name != "departure":
            now = read[name].to_numpy().reshape(values.shape)
            np.testing.assert_allclose(np.abs(now), np.abs(values), atol=1e-10, err_msg=name)
    assert (np.abs(read["factor_slopes"]) < np.abs(saved["factor_slopes"])).all()
    stored = fit["log_likelihood"]["x"].to_numpy()
    np.testing.assert_allclose(row_log_likelihood(fit, table_of(fit)).reshape(stored.shape), stored)
