"""The user's general factors, against the omegas of the loadings that made the data."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import block_diag

import bayesfa as bfa
from tests.kinds import sampled

ALL, CHOSEN = "(all items)", "(chosen items)"
BIFACTOR = np.c_[[0.7, 0.6, 0.5, 0.4] * 3, np.kron(np.eye(3), [[0.3], [0.4], [0.55], [0.6]])]
CRITERION = np.full((4, 1), 0.7)
# The covariance is exact, so only the priors and the Monte Carlo error are left.
N, CLOSE = 5000, 0.015


def items(start, stop):
    return [f"q{j}" for j in range(start, stop)]


def exact(loadings, corr=None):
    matrix = loadings @ (np.eye(loadings.shape[1]) if corr is None else corr) @ loadings.T
    np.fill_diagonal(matrix, 1)
    names = items(0, len(matrix))
    return bfa.Covariance(pd.DataFrame(matrix, names, names), N, diagonal="variances")


def quick(model):
    return sampled(model, draws=150, tune=200, chains=2, cores=1)


def blocks(general, start):
    specific = {f"{general}{c}": items(start + 4 * c, start + 4 * c + 4) for c in range(3)}
    return specific | {general: items(start, start + 12)}


def text(pattern):
    return "\n".join(f"{name} =~ {' + '.join(own)}" for name, own in pattern.items())


def share(loadings, column):
    """Return one orthogonal factor's share of the variance of the sum."""
    by_factor = loadings.sum(axis=0) ** 2
    return by_factor[column] / (by_factor.sum() + np.sum(1 - np.sum(loadings**2, axis=1)))


def assert_is_the_bifactor(table, scale, specific):
    found = table["mean"]
    assert found["omega_hierarchical", scale] == pytest.approx(share(BIFACTOR, 0), abs=CLOSE)
    ecv = np.sum(BIFACTOR[:, 0] ** 2) / np.sum(BIFACTOR**2)
    assert found["ecv", scale] == pytest.approx(ecv, abs=CLOSE)
    assert found["omega_factor", specific] == pytest.approx(share(BIFACTOR[:4], 1), abs=CLOSE)
    assert len(table.attrs["items"][specific]) == 4


@pytest.mark.parametrize("r", [0.3, -0.3])
def test_a_bifactor_beside_a_criterion(r):
    corr = np.eye(5)
    corr[0, 4] = corr[4, 0] = r
    pattern = text({"c": items(12, 16)} | blocks("g", 0)) + "\ng ~~ c"
    data = exact(block_diag(BIFACTOR, CRITERION), corr)
    fit = quick(bfa.confirmatory(data, pattern, correlated=False))
    assert_is_the_bifactor(bfa.reliability(fit, items=items(0, 12)), CHOSEN, "g0")
    table = bfa.reliability(fit)
    assert_is_the_bifactor(table, "g", "g0")
    assert np.isnan(table["mean"]["omega_hierarchical", ALL])
    assert "see g" in table.attrs["notes"]["omega_hierarchical", ALL]
    short = bfa.reliability(fit, items=items(0, 12)[::2])["mean"]["omega_hierarchical", CHOSEN]
    assert short == pytest.approx(share(BIFACTOR[::2], 0), abs=CLOSE)


def test_two_unrelated_general_factors_each_with_reversed_items():
    signs = np.where(np.isin(np.arange(24), [1, 14, 19]), -1, 1)[:, None]
    data = exact(signs * block_diag(BIFACTOR, BIFACTOR))
    fit = quick(bfa.confirmatory(data, blocks("a", 0) | blocks("b", 12), correlated=False))
    table = bfa.reliability(fit)
    for general, start, turned in (("a", 0, ["q1"]), ("b", 12, ["q14", "q19"])):
        assert_is_the_bifactor(table, general, f"{general}0")
        chosen = bfa.reliability(fit, items=items(start, start + 12))
        assert_is_the_bifactor(chosen, CHOSEN, f"{general}0")
        assert chosen.attrs["reversed"][CHOSEN] == table.attrs["reversed"][general] == turned


def test_a_second_order_factor_beside_a_criterion():
    higher, first = np.array([0.8, 0.7, 0.6, 0.2]), block_diag(*[CRITERION] * 4)
    corr = np.where(np.eye(4), 1, np.outer(higher, higher))
    pattern = {f"f{c}": items(4 * c, 4 * c + 4) for c in range(4)} | {"g": ["f0", "f1", "f2"]}
    fit = quick(bfa.confirmatory(exact(first, corr), text(pattern)))
    truth = share(np.c_[first @ higher, first * np.sqrt(1 - higher**2)][:12], 0)
    found = bfa.reliability(fit)["mean"]["omega_hierarchical"]
    assert found["g"] == pytest.approx(truth, abs=CLOSE) and np.isnan(found[ALL])
    chosen = bfa.reliability(fit, items=items(0, 12))["mean"]
    assert chosen["omega_hierarchical", CHOSEN] == pytest.approx(found["g"])


@cache
def exploratory():
    return quick(bfa.factor_analysis(exact(BIFACTOR), 4))


@pytest.mark.parametrize(
    ("target", "specific"),
    [
        (blocks("g", 0), "g0"),
        (np.where(BIFACTOR, np.nan, 0), "F2"),
        (BIFACTOR[:, ::-1], "F3"),
        (BIFACTOR + 0.001, "F2"),
    ],
    ids=["names", "zeros", "numbers", "no zeros"],
)
def test_the_general_factor_of_a_target(target, specific):
    fit = bfa.align(exploratory(), "target", target=target, oblique=False)
    assert_is_the_bifactor(bfa.reliability(fit), ALL, specific)


def test_a_target_whose_factors_a_reference_has_reordered():
    target, reference = np.where(BIFACTOR, np.nan, 0), np.roll(BIFACTOR, 1, axis=1)
    fit = bfa.align(exploratory(), "target", target=target, oblique=False, reference=reference)
    assert_is_the_bifactor(bfa.reliability(fit), ALL, "F3")


def test_a_target_with_a_criterion():
    draws = quick(bfa.factor_analysis(exact(block_diag(BIFACTOR, CRITERION)), 5))
    target = blocks("g", 0) | {"c": items(12, 16)}
    table = bfa.reliability(bfa.align(draws, "target", target=target, oblique=False))
    assert_is_the_bifactor(table, "g", "g0")


def test_other_targets_state_no_general_factor(holzinger_draws):
    varimax = bfa.align(holzinger_draws)["posterior"]["loadings"].mean(["chain", "draw"])
    echelon = np.where(np.tri(9, 3), np.nan, 0)
    for target in (varimax, echelon, np.kron(np.eye(3), np.ones((3, 1)))):
        fit = bfa.align(
            holzinger_draws.isel(draw=slice(20)), "target", target=target, oblique=False
        )
        assert bfa.reliability(fit).attrs["notes"]["omega_hierarchical", ALL] == "Schmid-Leiman"


@pytest.mark.parametrize("higher", ["", "\ng =~ f0 + f1 + f2"])
def test_every_group_is_keyed_as_the_reference_group(higher, tmp_path):
    first, corr = block_diag(*[CRITERION] * 4), np.where(np.eye(4), 1, 0.5)
    signs = np.where(np.arange(16) == 2, -1, 1)[:, None]
    data = {"odd": exact(signs * first, corr), "usual": exact(first, corr)}
    pattern = text({f"f{c}": items(4 * c, 4 * c + 4) for c in range(4)}) + higher
    model = bfa.confirmatory(data, pattern, invariance="configural", reference_group="usual")
    fit = bfa.align(quick(model))
    whole, odd = bfa.reliability(fit), bfa.select_group(fit, "odd")
    odd.to_netcdf(tmp_path / "odd.nc")
    for view in (odd, xr.load_datatree(tmp_path / "odd.nc")):
        own = bfa.reliability(view)
        np.testing.assert_allclose(own, whole.loc["odd"])
        assert not any(own.attrs["reversed"].values())
    truth = share(signs[:4] * CRITERION, 0)
    assert whole["mean"]["odd", "omega_total", "f0"] == pytest.approx(truth, abs=CLOSE)
    alone = bfa.reliability(az.thin(odd, factor=2))
    assert "this group alone" in alone.attrs["notes"]["omega_total", ALL]
