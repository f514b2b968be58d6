import numpy as np
import pandas as pd
import pytest

from bayesfa.rotation import align, congruence, rotate
from tests.rotation.made_up import fit_of, noisy, simple_structure

PATTERN = simple_structure()
ITEMS = [f"x{i + 1}" for i in range(12)]


def fixed(draws):
    """An aligned fit whose loadings are exactly these draws."""
    leads = np.abs(draws.mean(axis=0)).argmax(axis=0)
    pattern = {f"F{j + 1}": [int(lead)] for j, lead in enumerate(leads)}
    return align(fit_of(draws, "confirmatory", pattern))


def test_a_matrix_is_matched_by_label_order_and_sign():
    draws = noisy(PATTERN, sd=0.1)
    published = pd.DataFrame(PATTERN[:, [2, 0]] * [1, -1], ITEMS, ["c", "a"]).iloc[::-1]
    table = congruence(fixed(draws), published, ci_prob=0.5)
    assert table.loc[["F1", "F3"], ["match", "sign"]].values.tolist() == [["a", -1], ["c", 1]]
    assert table.loc["F2"].isna().all()
    x, y = draws[:, :, 0], PATTERN[:, 0]
    cosine = x @ y / np.sqrt((x**2).sum(axis=1) * (y @ y))
    expected = [cosine.mean(), *np.quantile(cosine, [0.25, 0.75])]
    assert table.loc["F1", ["mean", "lower", "upper"]].tolist() == pytest.approx(expected)
    assert congruence(fixed(draws), rotate(PATTERN, "varimax"))["of_means"].min() > 0.98


@pytest.mark.parametrize("n_draws", [400, 300])
def test_fits_that_share_random_numbers_are_treated_as_independent(n_draws):
    first, second = noisy(PATTERN, 400, sd=0.1), noisy(1.001 * PATTERN, n_draws, sd=0.1)
    table = congruence(fixed(first), fixed(second))
    size = (PATTERN**2).sum(axis=0)
    np.testing.assert_allclose(table["mean"], size / (size + 12 * 0.1**2), atol=0.015)


def test_two_views_of_the_same_draws_are_paired_draw_by_draw():
    fit = align(fit_of(noisy(PATTERN, sd=0.1)))
    np.testing.assert_allclose(congruence(fit, fit)["lower"], 1)


def test_bad_input_is_refused():
    draws = fit_of(noisy(PATTERN))
    fit = align(draws)
    with pytest.raises(ValueError, match="needs aligned fits"):
        congruence(fit, draws)
    with pytest.raises(ValueError, match=r"differs in \['x12'\]"):
        congruence(fit, align(fit_of(noisy(PATTERN[:11]))))
    with pytest.raises(ValueError, match="has 11 rows"):
        congruence(fit, PATTERN[:11])
    with pytest.raises(ValueError, match="ci_prob"):
        congruence(fit, fit, ci_prob=89)
