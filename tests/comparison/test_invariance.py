"""`invariance_table`: against lavaan and `compare`, where a change means nothing, and as text."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.comparison.invariance import scaled_difference
from bayesfa.results import InvarianceTable
from tests.groups.conftest import ITEMS, MOMENTS, PATTERN, PUPILS

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")

LEVELS = ["configural", "metric", "scalar"]
QUIET = {"cores": 1, "progressbar": False}
RATINGS = PUPILS.assign(**{item: pd.qcut(PUPILS[item], 3, labels=False) for item in ITEMS[:6]})
DATA = {"rows": PUPILS, "moments": MOMENTS, "fewer": PUPILS.iloc[1:]}
# lavaan 0.6.14 on these levels by school, with estimator="MLR", and its lavTestLRT.
PLAIN, SCALED = (
    np.array([115.85134, 124.04354, 164.10283]),
    np.array([121.74069, 125.99746, 166.74822]),
)
DF, SCALED_CHANGES, SRMR = (
    np.array([48, 54, 60]),
    [6.567202, 40.838391],
    [0.06786, 0.07165, 0.08245],
)


def sampled(model, draws, robust=False):
    return bfa.sample(model, draws=draws, tune=100, chains=2, robust=robust, random_seed=1, **QUIET)


@cache
def fitted(level, robust=False, data="rows", draws=500):
    design = {"group": "school", "invariance": level} if level else {}
    return sampled(bfa.confirmatory(DATA[data], PATTERN, **design), draws, robust)


def notes_of(table, name):
    return " ".join(table.attrs["notes"].get(name, ()))


def test_the_scaled_difference_is_lavaan_s():
    changes = [scaled_difference(PLAIN[at], SCALED[at], DF[at]) for at in ([0, 1], [1, 2], [2, 1])]
    np.testing.assert_allclose(changes, [*SCALED_CHANGES, -SCALED_CHANGES[1]], rtol=1e-4)
    assert np.isnan(scaled_difference(PLAIN[:2], PLAIN[:2] / [1.3, 1.0], DF[:2]))
    assert np.isnan(scaled_difference(PLAIN[:2], SCALED[:2], DF[[0, 0]]))


@pytest.mark.slow
def test_the_ladder_is_lavaan_s_and_the_elpd_is_that_of_compare(reference):
    fits = {level: fitted(level) for level in LEVELS}
    table = bfa.invariance_table(fits, **QUIET)
    theirs = pd.DataFrame(
        {level: reference("holzinger_models")[level]["fit"] for level in LEVELS}
    ).T
    assert table.index.tolist() == LEVELS and table["df"].tolist() == theirs["df"].tolist()
    np.testing.assert_allclose(table["chi_square"], theirs["chisq"], atol=5)
    # A mean of 1000 deviances with an SD near 11 has an error near 0.5, and a change has two.
    np.testing.assert_allclose(table["delta_chi_square"], theirs["chisq"].diff(), atol=2)
    for name in ("cfi", "rmsea"):
        np.testing.assert_allclose(table[f"delta_{name}"], theirs[name].diff(), atol=0.003)
    np.testing.assert_allclose(table["srmr"], SRMR, atol=0.003)
    worse = bfa.compare({level: fits[level] for level in LEVELS[1:]}, **QUIET).loc["scalar"]
    ours = table.loc["scalar", ["elpd", "delta_elpd", "delta_elpd_se"]]
    np.testing.assert_allclose(ours, worse[["elpd", "elpd_diff", "dse"]].astype(float), rtol=0.005)


@pytest.mark.slow
def test_robust_fits_get_the_scaled_difference_and_a_mix_gets_none():
    fits = {level: fitted(level, robust=True) for level in LEVELS} | {"plain": fitted("metric")}
    table = bfa.invariance_table(fits, elpd=False)
    changes = table["delta_chi_square"]
    np.testing.assert_allclose(changes.iloc[1:3], SCALED_CHANGES, atol=2, rtol=0.05)
    assert abs(changes["metric"] - table["chi_square"].diff()["metric"]) > 0.1
    assert np.isnan(changes["plain"]) and "the same robust=" in notes_of(table, "plain")


@pytest.mark.slow
def test_a_search_has_an_effective_df_and_other_groups_have_no_change():
    fits = {"search": fitted("search", draws=40), "pooled": fitted(None, draws=40)}
    with pytest.warns(bfa.ConvergenceWarning, match="'search': The chains have not mixed"):
        table = bfa.invariance_table(fits, elpd=False)
    assert "effective number" in notes_of(table, "search") and "UNRELIABLE" in table.to_latex()
    assert table.filter(like="delta").isna().all(axis=None) and table["cfi"].notna().all()


@pytest.mark.slow
def test_ordinal_items_have_no_change_in_chi_square():
    options = {"group": "school", "ordinal": True}
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6"
    fits = {
        level: sampled(bfa.confirmatory(RATINGS, text, invariance=level, **options), 100)
        for level in ("configural", "scalar")
    }
    row = bfa.invariance_table(fits, elpd=False).loc["scalar"]
    assert np.isnan(row["delta_chi_square"]) and row[["chi_square", "delta_cfi"]].notna().all()


@pytest.mark.slow
def test_matrices_have_no_elpd_and_other_data_are_refused():
    fits = {level: fitted(level, data="moments") for level in LEVELS[1:]}
    table = bfa.invariance_table(fits)
    assert table["elpd"].isna().all() and "no rows to leave out" in repr(table)
    assert table.loc["scalar", "delta_chi_square"] == pytest.approx(PLAIN[2] - PLAIN[1], abs=2)
    doubled = sampled(bfa.confirmatory(bfa.Covariance(2 * PUPILS[ITEMS].cov(), 301), PATTERN), 20)
    for other, reason in [
        (fitted("metric"), "only one of them has the rows"),
        (fitted(None, data="fewer", draws=20), "301 against 300"),
        (doubled, "covariances differ"),
    ]:
        with pytest.raises(bfa.DataError, match=reason):
            bfa.invariance_table(fits | {"other": other}, elpd=False)


@pytest.mark.parametrize("fits", [{}, [1], {"metric": "fit"}])
def test_what_is_no_dict_of_fits_is_refused(fits):
    with pytest.raises(TypeError, match="fit"):
        bfa.invariance_table(fits)


def test_exports_round_the_numbers_and_keep_labels_as_text(tmp_path):
    columns = {"df": [48.0, 53.84], "delta_cfi": [np.nan, -0.03891], "elpd": np.nan}
    table = InvarianceTable(columns, index=[7, "<b>50%_a|b"])
    table.attrs["notes"] = {7: ["One & all.", "Two."], "<b>50%_a|b": ["Two."]}
    latex = table.to_latex()
    assert r" & df & $\Delta$CFI \\" in latex and r"7 & 48 &  \\" in latex and latex.isascii()
    assert r"\textless{}b\textgreater{}50\%\_a\textbar{}b & 53.8 & $-$0.039 \\" in latex
    assert latex.index(r"7: One \& all.") < latex.index(r"\end{table}")
    assert r"| \<b\>50%\_a\|b | 53.8 | -0.039 |" in table.to_markdown()
    assert "<b>" not in table.to_html() and "7, &lt;b&gt;50%_a|b: Two." in table.to_html()
    assert repr(table).isascii() and "elpd" not in repr(table)
    assert "One" not in table.iloc[1:].to_text() and "53.84" in table.T.to_text()
    table.to_markdown(tmp_path / "table.md")
    assert (tmp_path / "table.md").read_text("utf-8") == table.to_markdown()
