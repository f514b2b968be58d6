import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayesfa.core.errors import ConvergenceWarning
from bayesfa.rotation import rotate
from tests.rotation.made_up import correlated, signed_permutation, simple_structure, spun

CASES = {
    "varimax_kaiser": ("varimax", None),
    "varimax_raw": ("varimax", False),
    "quartimax_raw": ("quartimax", None),
    "equamax_raw": ("equamax", None),
    "oblimin_raw": ("oblimin", None),
    "oblimin_kaiser": ("oblimin", True),
    "geomin_oblique_delta_0.01_raw": ("geomin", None),
    "bifactor_orthogonal_raw": ("bifactor", None),
    "promax_m4_r_stats": ("promax", None),
}
# Holzinger-Swineford, by maximum likelihood and GPArotation 2022.10-2's oblimin.
HOLZINGER = np.array(
    [
        [0.488047, 0.244473, 0.272439, 0.834522, 0.839043, 0.823369, 0.228781, 0.269712, 0.376473],
        [
            0.313524,
            0.17313,
            0.407056,
            -0.152809,
            -0.209097,
            -0.128822,
            0.484531,
            0.621728,
            0.560757,
        ],
        [
            0.388567,
            0.4019,
            0.466164,
            -0.032075,
            -0.096995,
            0.015893,
            -0.459001,
            -0.268624,
            0.023936,
        ],
    ]
).T
OBLIMIN = np.array(
    [
        [0.1910, 0.0437, -0.0695, 0.8405, 0.8882, 0.8076, 0.0436, -0.0327, 0.0348],
        [0.6020, 0.5054, 0.6893, 0.0218, -0.0674, 0.0775, -0.1516, 0.1042, 0.3661],
        [0.0309, -0.1166, 0.0231, 0.0053, 0.0076, -0.0109, 0.7231, 0.7015, 0.4632],
    ]
).T
PURE = simple_structure(cross=0)
PHI = 0.35 + 0.65 * np.eye(3)
ITEMS = [f"x{i + 1}" for i in range(12)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("data", ["holzinger", "bfi"])
def test_rotations_match_r(reference, data, case):
    rotations = reference(f"{data}_classical")["rotations"]
    name, normalize = CASES[case]
    result = rotate(rotations["unrotated"], name, normalize=normalize)
    expected = rotations[case]
    moves = signed_permutation(result.loadings, expected["loadings"])
    np.testing.assert_allclose(result.loadings @ moves, expected["loadings"], atol=1e-3)
    corr = moves.T @ result.factor_corr @ moves
    np.testing.assert_allclose(corr, expected["factor_corr"], atol=1e-3)


@pytest.mark.parametrize("data", ["holzinger", "bfi"])
def test_schmid_leiman_matches_psych(reference, data):
    psych = reference(f"{data}_classical")
    general = rotate(psych["rotations"]["unrotated"], "schmid_leiman").loadings[:, 0]
    # The reference holds only the sizes.
    np.testing.assert_allclose(np.abs(general), psych["schmid_leiman_general_abs"], atol=1e-3)


def test_oblimin_gives_gparotations_loadings_sorted_and_positive():
    result = rotate(HOLZINGER, "oblimin")
    np.testing.assert_allclose(result.loadings, OBLIMIN, atol=1e-4)
    pairs = result.factor_corr[np.triu_indices(3, 1)]
    np.testing.assert_allclose(pairs, [0.3258, 0.2164, 0.2705], atol=1e-4)
    np.testing.assert_allclose(HOLZINGER @ result.transform, result.loadings, atol=1e-12)
    assert result.converged


@pytest.mark.parametrize("name", ["varimax", "oblimin", "promax"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_loadings_unit_does_not_matter(name, unit):
    scaled = rotate(HOLZINGER * unit, name).loadings / unit
    np.testing.assert_allclose(scaled, rotate(HOLZINGER, name).loadings, atol=1e-5)


def test_bifactor_recovers_a_bifactor_structure():
    truth = np.column_stack([np.linspace(0.35, 0.55, 12), 0.8 * PURE])
    np.testing.assert_allclose(rotate(spun(truth), "bifactor").loadings, truth, atol=1e-4)


def test_schmid_leiman_warns_of_a_group_factor_without_variance():
    phi = np.array([[1, 0.7, 0.7], [0.7, 1, 0.3], [0.7, 0.3, 1]])
    with pytest.warns(ConvergenceWarning, match="takes all the variance"):
        rotate(PURE @ np.linalg.cholesky(phi), "schmid_leiman")


def test_principal_axes_are_the_singular_vectors():
    vectors, lengths, _ = np.linalg.svd(HOLZINGER, full_matrices=False)
    loadings = rotate(HOLZINGER, "principal axes").loadings
    np.testing.assert_allclose(loadings * np.sign(loadings[0] / vectors[0]), vectors * lengths)


@pytest.mark.parametrize("oblique", [True, False])
def test_a_full_target_sets_order_and_signs(oblique):
    target = simple_structure()[:, ::-1] * [1, -1, 1]
    unrotated = spun(correlated(target) if oblique else target)
    result = rotate(unrotated, "target", target=target, oblique=oblique)
    np.testing.assert_allclose(result.loadings, target, atol=1e-5)
    np.testing.assert_allclose(result.factor_corr, PHI if oblique else np.eye(3), atol=1e-5)


def test_a_partial_target_may_be_a_dict_or_a_frame_in_another_order():
    unrotated = pd.DataFrame(spun(correlated(PURE)), ITEMS)
    members = {"c": ITEMS[8:], "a": ITEMS[:4], "b": ITEMS[4:8]}
    frame = pd.DataFrame(np.where(PURE > 0, np.nan, 0), ITEMS, list("abc")).loc[::-1, list("cab")]
    for target in (members, frame, xr.DataArray(frame, dims=["item", "factor"])):
        loadings = rotate(unrotated, "target", target=target).loadings
        assert (list(loadings.index), list(loadings.columns)) == (ITEMS, list("cab"))
        np.testing.assert_allclose(loadings, PURE[:, [2, 0, 1]], atol=1e-5)


def test_each_marker_loads_on_its_own_factor_alone():
    result = rotate(spun(correlated(PURE)), "markers", target=[9, 0, 5])
    np.testing.assert_allclose(result.loadings, PURE[:, [2, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(result.factor_corr, PHI)


def test_orthogonal_markers_give_a_cholesky_factor():
    marked = HOLZINGER[[4, 0, 7]]
    loadings = rotate(HOLZINGER, "markers", target=[4, 0, 7], oblique=False).loadings
    np.testing.assert_allclose(
        loadings[[4, 0, 7]], np.linalg.cholesky(marked @ marked.T), atol=1e-12
    )


@pytest.mark.parametrize("name", ["varimax", "promax", "oblimin"])
def test_an_empty_item_and_an_empty_factor_stay_empty(name):
    truth = np.pad(PURE, ((0, 1), (0, 1)))
    np.testing.assert_allclose(rotate(truth, name).loadings, truth, atol=0.02)


def test_random_starts_find_a_lower_optimum_than_one_start():
    unrotated = np.random.default_rng(0).uniform(-0.5, 0.5, (10, 20, 5))
    one = [rotate(matrix, "geomin", n_starts=0).optima["value"][0] for matrix in unrotated]
    many = [rotate(matrix, "geomin").optima for matrix in unrotated]
    gains = np.array(one) - [optima["value"][0] for optima in many]
    assert gains.min() > -1e-6
    assert gains.max() > 1e-3
    assert all(optima["value"].is_monotonic_increasing for optima in many)


def test_merging_factors_are_reported_and_still_reproduce_the_correlations():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        result = rotate(HOLZINGER, "oblimin", parameter=0.95, n_starts=2)
    assert not result.converged
    implied = result.loadings @ result.factor_corr @ result.loadings.T
    np.testing.assert_allclose(implied, HOLZINGER @ HOLZINGER.T, atol=1e-8)


@pytest.mark.parametrize(
    ("rotation", "options", "message"),
    [
        ("varimix", {}, "Unknown rotation 'varimix'. Choose from varimax"),
        ("varimax", {"oblique": True}, "These can: oblimin"),
        ("principal_axes", {"normalize": True}, "cannot have normalize=True"),
        ("varimax", {"parameter": 1}, "takes no parameter"),
        ("geomin", {"parameter": 0}, "delta, above 0"),
        ("oblimin", {"target": PURE}, "takes no target"),
        ("oblimin", {"names": ["a", "b"]}, "list of 3"),
        ("oblimin", {"names": "abc"}, "list of 3"),
        ("oblimin", {"names": ["a", "b", "a"]}, "must differ"),
        ("oblimin", {"n_starts": -1}, "n_starts"),
        ("target", {}, "needs target="),
        ("target", {"target": PURE[:, :2]}, r"shape \(12, 2\)"),
        ("target", {"target": np.full((12, 3), np.nan)}, "does not determine"),
        ("target", {"target": np.full((12, 3), np.nan), "oblique": False}, "does not determine"),
        ("target", {"target": np.full((12, 3), np.inf)}, "infinite"),
        ("target", {"target": PURE[:, [0, 1, 1]]}, "columns are the same"),
        ("target", {"target": pd.DataFrame(PURE, ["y", *ITEMS[1:]])}, r"\['x1', 'y'\]"),
        ("markers", {"target": ["x1", "x5"]}, "3 different items"),
        ("markers", {"target": ["x1", "x5", "y"]}, "target= names 'y'"),
        ("markers", {"target": ["x1", "x2", "x5"]}, "do not span"),
    ],
)
def test_bad_options_are_refused(rotation, options, message):
    with pytest.raises(ValueError, match=message):
        rotate(pd.DataFrame(PURE, ITEMS), rotation, **options)


@pytest.mark.parametrize(
    ("loadings", "rotation", "message"),
    [
        (PURE.T, "varimax", "Transpose"),
        (PURE[:, 0], "varimax", r"shape \(12,\)"),
        (np.where(PURE > 0, PURE, np.nan), "varimax", "missing or infinite"),
        (PURE[:, :2], "bifactor", "at least 3 factors"),
        (PURE[:, :1], "schmid_leiman", "at least 2 factors"),
    ],
)
def test_bad_matrices_are_refused(loadings, rotation, message):
    with pytest.raises(ValueError, match=message):
        rotate(loadings, rotation)
