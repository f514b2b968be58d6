import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import settings_of
from bayesfa.diagnostics.heywood import heywood_cases
from tests.kinds import edited, fit_of, sampled


def problems(fit):
    diagnosis = bfa.diagnose(fit)
    assert diagnosis.ok is False and "NOT OK" in str(diagnosis)
    return " ".join(diagnosis.problems)


@pytest.mark.parametrize("rotation", [None, "oblimin"])
def test_holzinger_is_ok(holzinger_draws, rotation):
    for draws in (holzinger_draws, fit_of("ppca"), fit_of("buffet")):
        diagnosis = bfa.diagnose(bfa.align(draws, rotation))
        assert diagnosis.ok is True, diagnosis
        assert diagnosis.heywood == []


@pytest.mark.parametrize("builder", [bfa.factor_analysis, bfa.ppca])
def test_an_item_without_noise_is_named_and_no_failure(builder):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(500, 6)) * [0, 0.7, 0.7, 0.7, 0.7, 0.7]
    table = pd.DataFrame(rng.normal(size=(500, 1)) + noise).add_prefix("q")
    draws = sampled(builder(table, 1), draws=400, tune=100)
    heywood = ["q0"] if builder is bfa.factor_analysis else []
    for rotation in (None, "oblimin"):
        diagnosis = bfa.diagnose(bfa.align(draws, rotation))
        assert diagnosis.ok, diagnosis
        assert diagnosis.heywood == heywood
        assert ("Heywood" in str(diagnosis)) == bool(heywood)


def test_chains_in_different_modes(holzinger):
    # One factor explains either block of items. Swapping the blocks gives the other mode.
    draws = sampled(bfa.factor_analysis(holzinger.iloc[:, 3:], 1))
    posterior = draws["posterior"].to_dataset().copy(deep=True)
    for name in ("loadings", "uniqueness", "communality"):
        posterior[name].values[2:] = np.roll(posterior[name].values[2:], 3, axis=2)
    assert "different modes" in problems(edited(draws, posterior=posterior))


def test_aligned_quantities_are_judged_too(holzinger_fit):
    # Swapping two factors in one chain leaves every invariant as it was.
    posterior = holzinger_fit["posterior"].to_dataset().copy(deep=True)
    posterior["loadings"].values[0] = posterior["loadings"].values[0][..., [1, 0, 2]]
    corr = posterior["factor_corr"].values
    corr[0] = corr[0][:, [1, 0, 2]][..., [1, 0, 2]]
    assert "the loading of" in problems(edited(holzinger_fit, posterior=posterior))


def test_divergences(holzinger_fit):
    diverging = np.zeros((4, 1000), dtype=bool)
    diverging[1, :3] = True
    sample_stats = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    fit = edited(holzinger_fit, sample_stats=sample_stats)
    assert "target_accept" in problems(fit)
    assert bfa.diagnose(fit).divergences == 3


def test_a_binding_truncation(holzinger):
    assert "max_factors=2 binds" in problems(
        sampled(bfa.ibp(holzinger, max_factors=2), draws=50, tune=50)
    )


def test_far_too_many_factors():
    assert "fewer factors" in problems(fit_of("too_many"))


def test_an_unconverged_rotation(holzinger_fit):
    alignment = holzinger_fit["alignment"].to_dataset().copy(deep=True)
    alignment["converged"].values[0, :200] = False
    assert "did not converge in 5%" in problems(edited(holzinger_fit, alignment=alignment))


@pytest.mark.parametrize(("gap", "ok"), [(1.0, False), (8.0, True)])
def test_a_rival_mode_is_reported_once(holzinger_fit, gap, ok):
    sampling = settings_of(holzinger_fit)["sampling"] | {"rival": {"gap": gap, "items": ["x1"]}}
    diagnosis = bfa.diagnose(edited(holzinger_fit, {"sampling": sampling}))
    assert diagnosis.ok is ok
    assert str(diagnosis).count("Another mode") == 1


def test_one_chain_is_noted(holzinger_fit):
    text = str(bfa.diagnose(holzinger_fit.isel(chain=[0], draw=slice(50))))
    assert "One chain" in text and "not mixed enough" in text and "R-hat nan" not in text


@pytest.mark.parametrize(
    ("estimate", "error", "flagged"),
    [
        (-0.05, 0.05, True),
        (0, 0.002, True),
        (-1, 0.002, True),
        (0.2, 0.05, False),
        (5e-4, 4e-5, False),
    ],
)
def test_heywood_depends_on_the_likelihood_at_zero(estimate, error, flagged):
    grid = np.geomspace(1e-6, 1, 20_000)
    log_mass = stats.norm.logpdf(grid, estimate, error) - 2 * grid - 1e-4 / grid + np.log(grid)
    mass = np.exp(log_mass - log_mass.max())
    draws = np.random.default_rng(0).choice(grid, (4000, 1), p=mass / mass.sum())
    assert heywood_cases(draws, 1e-4).tolist() == [flagged]
