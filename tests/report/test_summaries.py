import re
from html.parser import HTMLParser

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.report.layout import TABLES
from tests.kinds import MODELS, data_of, edited, fit_of, sampled, simulated

NAMES = ["<b>", "50%_a", "$x$", "a|b", "[1](u)", "*a\\b", "two\nlines", "R&D", "x^2~#"]


@pytest.fixture(scope="module")
def result(holzinger_fit):
    return bfa.summary(holzinger_fit)


@pytest.fixture(scope="module")
def awkward(holzinger):
    draws = sampled(bfa.factor_analysis(holzinger.set_axis(NAMES, axis=1), 2))
    return bfa.summary(bfa.align(draws, "oblimin", names=["<i>", "communality"]))


@pytest.mark.parametrize(
    "name", ["loadings", "uniqueness", "communality", "factor_corr", "item_sd"]
)
def test_tables_are_arvizs(holzinger_fit, name):
    ours = getattr(bfa.summary(holzinger_fit, ci_prob=0.8), name)
    theirs = az.summary(holzinger_fit, var_names=[name], kind="stats", ci_prob=0.8, round_to="none")
    np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_unstacking_keeps_the_order_of_the_items():
    matrix = bfa.summary(fit_of("one")).loadings["mean"].unstack()
    assert matrix.index.tolist() == data_of("one").columns.tolist()


def test_structure_salience_and_membership(holzinger_fit, result):
    loadings, corr = stacked(holzinger_fit, "loadings"), stacked(holzinger_fit, "factor_corr")
    np.testing.assert_allclose(result.structure["mean"].unstack(), (loadings @ corr).mean(axis=0))
    salience = bfa.summary(holzinger_fit, salient=0.45).salience
    np.testing.assert_allclose(salience, (np.abs(loadings) > 0.45).mean(axis=0))
    np.testing.assert_allclose(result.membership, np.eye(3)[np.abs(loadings).argmax(2)].mean(0))


def test_no_item_belongs_to_a_general_factor(holzinger_draws):
    fit = bfa.align(holzinger_draws.isel(draw=slice(100)), "schmid_leiman")
    membership = bfa.summary(fit).membership
    assert membership.columns.tolist() == fit.posterior["factor"].values[1:].tolist()
    np.testing.assert_allclose(membership.sum(axis=1), 1)


def test_data_units_follow_a_change_of_units(holzinger):
    factor = np.array([1e6, 1, 1, 1e-6, 1, 1, 1, 1, 1])
    first, second = (
        bfa.summary(sampled(bfa.factor_analysis(table, 1)), units="data")
        for table in (holzinger, holzinger * factor)
    )
    np.testing.assert_allclose(second.loadings["mean"], first.loadings["mean"] * factor, rtol=0.05)
    variance = first.communality["mean"] + first.uniqueness["mean"]
    np.testing.assert_allclose(variance, holzinger.var(), rtol=0.04)
    # The first item now holds all the variance.
    share = second.communality["mean"]["x1"] / (second.item_sd["mean"]["x1"] ** 2)
    assert second.variance_explained["mean"]["(total)"] == pytest.approx(share, abs=0.005)
    assert re.search(r"x4 +\d\.\d\de-0[67]", str(second))


def test_sorting_and_hiding(holzinger_fit, result):
    tidy = bfa.summary(holzinger_fit, sort=True, hide_below=0.3)
    assert tidy.items.tolist()[:6] == ["x5", "x4", "x6", "x3", "x1", "x2"]
    pd.testing.assert_frame_equal(tidy.uniqueness, result.uniqueness.loc[tidy.items])
    assert tidy.loadings.loc[("x5", "F2")].equals(result.loadings.loc[("x5", "F2")])
    rows = {line[:2]: line for line in tidy.to_text("loadings").splitlines()}
    assert (rows["x5"].count("["), rows["x9"].count("[")) == (3, 4)


def test_printed_numbers_are_the_tables(result):
    mean, _, lower, upper = result.loadings.loc[("x5", "F1")]
    assert re.search(rf"x5 +{mean:.2f} \[{lower:.2f}, {upper:.2f}\]", str(result))
    assert f"{result.factor_corr['mean']['F3', 'F2']:.2f} [" in str(result).splitlines()[-1]
    assert "without Kaiser normalisation" in str(result)
    assert "not aligned" not in str(result)


def test_unaligned_draws_get_the_default_rotation(holzinger_draws):
    result = bfa.summary(holzinger_draws)
    assert "varimax, with Kaiser" in str(result) and "not aligned" in str(result)
    pd.testing.assert_frame_equal(result.loadings, bfa.summary(bfa.align(holzinger_draws)).loadings)
    assert "alignment" not in holzinger_draws.children


@pytest.mark.parametrize(
    "text", ["oblimin (gamma 0)", "promax (power 4)", "geomin (delta 0.01)", "quartimax, without"]
)
def test_the_rotation_is_named_with_its_parameter(holzinger_draws, text):
    fit = bfa.align(holzinger_draws.isel(draw=slice(20)), re.split("[ ,]", text)[0], n_starts=2)
    assert f"Rotation: {text}" in str(bfa.summary(fit))


def test_every_form_carries_a_bad_verdict(holzinger_fit):
    short = bfa.summary(holzinger_fit.isel(draw=slice(10)))
    forms = [short.to_latex("loadings"), short.to_markdown(), short.to_html(), short._repr_html_()]
    for text in [str(short), *forms]:
        assert "NOT OK" in text and "Sample" in text


def test_rows_and_cells_used():
    used = int(data_of("gaps").count().sum())
    assert f"299 of 301 rows (2 wholly empty) and {used} of 2709" in str(
        bfa.summary(fit_of("gaps"))
    )


def test_html_keeps_names_as_text(awkward):
    texts, tags, parser = [], set(), HTMLParser()
    parser.handle_data, parser.handle_starttag = texts.append, lambda tag, _: tags.add(tag)
    parser.feed(awkward.to_html())
    assert {name.replace("\n", " ") for name in [*NAMES, "<i>"]} <= set(texts)
    assert not tags & {"b", "i"}


def test_markdown_keeps_names_as_text(awkward):
    lines = [line for line in awkward.to_markdown("loadings").splitlines() if line.startswith("|")]
    rows = [re.split(r"(?<!\\)\|", line) for line in lines[2:]]
    assert {len(row) for row in rows} == {7}
    labels = [row[1].strip() for row in rows]
    assert labels[:5] == [r"\<b\>", r"50%\_a", r"\$x\$", r"a\|b", r"[1\](u)"]


def test_latex_keeps_names_as_text(awkward):
    body = awkward.to_latex("loadings").split("\\midrule\n")[1].splitlines()[:9]
    assert [line.split(" & ")[0] for line in body] == [
        r"\textless{}b\textgreater{}",
        r"50\%\_a",
        r"\$x\$",
        r"a\textbar{}b",
        "{[}1](u)",
        r"{*}a\textbackslash{}b",
        "two lines",
        r"R\&D",
        r"x\textasciicircum{}2\textasciitilde{}\#",
    ]


def test_long_tables_are_cut_on_screen_only(monkeypatch):
    monkeypatch.setattr("bayesfa.report.summaries._SHOWN", 50)
    result = bfa.summary(fit_of("wide"))
    assert "first 50 of 60 rows" in str(result) and "\n59 " not in str(result)
    assert "\n59 " in result.to_text()
    assert "longtable" in result.to_latex()


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_fit_before_and_after_saving(kind, tmp_path):
    fit = bfa.align(fit_of(kind))
    result = bfa.summary(fit)
    total = result.variance_explained["mean"]
    assert total["(total)"] == pytest.approx(result.communality["mean"].mean())
    assert total["(total)"] == pytest.approx(total.iloc[:-1].sum())
    assert (result.nu is None, result.thresholds is None) == (kind != "student_t", kind != "mixed")
    there = [n for n in TABLES if n == "item_moments" or getattr(result, n) is not None]
    there = [n for n in there if n in ("item_moments", "loadings") or not getattr(result, n).empty]
    assert "nan" not in result.to_text(there)
    if kind not in ("none", "one", "buffet", "covariance", "mixed"):
        return
    fit.to_netcdf(tmp_path / "fit.nc")
    assert bfa.summary(xr.load_datatree(tmp_path / "fit.nc")).to_latex(there) == result.to_latex(
        there
    )


def test_buffet_tables():
    result = bfa.summary(bfa.align(fit_of("buffet"), "sparse"))
    counts = result.factor_count
    np.testing.assert_allclose(counts.filter(like="chain").mean(axis=1), counts["posterior"])
    assert counts["prior"][3] < 0.2 < 0.8 < counts["posterior"][3]
    assert (result.factor_sizes["kind"] == "common").sum() == len(result.factors) == 3
    assert (result.inclusion >= result.salience).all(axis=None)


@pytest.mark.parametrize(
    ("count", "rotation", "shown", "other"),
    [(1, None, 1, "'sparse'"), (2, None, 2, "'sparse'"), (2, "sparse", 3, "'oblimin'")],
)
def test_a_count_that_differs_from_the_columns_is_reconciled(count, rotation, shown, other):
    draws = fit_of("buffet").isel(draw=slice(50))
    posterior = draws["posterior"].to_dataset()
    posterior["n_factors"] = xr.full_like(posterior["n_factors"], count)
    result = bfa.summary(bfa.align(edited(draws, posterior=posterior), rotation))
    text = " ".join(result.to_text("loadings").split())
    assert len(result.factors) == shown
    assert f"count is {count}, and the sparse form has 3 common columns" in text and other in text


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("one", "all continuous (normal rows)."),
        ("covariance", "all continuous (normal rows)."),
        ("student_t", "all continuous (Student-t rows)."),
        ("mixed", "ordinal (probit, on their latent scale): x1, x4, x7; continuous"),
    ],
)
def test_the_treatment_of_the_items_is_stated(kind, text):
    assert f"Items: {text}" in " ".join(str(bfa.summary(fit_of(kind))).split())


@pytest.mark.parametrize(
    ("standardize", "text"), [(True, "unit variance"), (False, "not rescaled")]
)
def test_the_scaling_of_ppca_is_stated(holzinger, standardize, text):
    fit = sampled(bfa.ppca(holzinger, 1, standardize=standardize), draws=50, tune=50)
    assert text in bfa.summary(fit).to_markdown("loadings")


def test_student_t_loadings_are_slopes_on_the_scores():
    rng = np.random.default_rng(0)
    rows = simulated(np.full((8, 1), 0.9), 600) / np.sqrt(rng.chisquare(3.5, (600, 1)) / 3.5)
    fit = sampled(bfa.factor_analysis(rows, 1, likelihood="student_t"), draws=100, tune=100)
    loadings = bfa.summary(fit, units="data").loadings["mean"]
    # On the scale of the items' SDs they would be 1.5 times as large.
    slopes = np.polyfit(bfa.factor_scores(fit)["score"].to_numpy()[:, 0], rows, 1)[0]
    assert (slopes / loadings).mean() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    "table",
    [
        lambda fit, **given: bfa.summary(fit, **given).loadings,
        lambda fit, **given: bfa.congruence(fit, np.eye(3).repeat(3, axis=0), **given),
        bfa.fit_indices,
        bfa.residuals,
        bfa.reliability,
    ],
)
def test_arviz_sets_the_default_interval(holzinger_fit, table):
    fit = holzinger_fit.isel(draw=slice(25))
    with az.rc_context({"stats.ci_prob": 0.5}):
        narrow = table(fit)
    assert narrow.equals(table(fit, ci_prob=0.5)) and not narrow.equals(table(fit))


def test_a_two_item_column_is_a_residual_correlation():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1500, 8))
    noise[:, 5] = 0.4 * noise[:, 2] + np.sqrt(1 - 0.4**2) * noise[:, 5]
    pairs = bfa.summary(
        sampled(bfa.ibp(rng.normal(size=(1500, 1)) + noise), tune=100)
    ).residual_pairs
    assert len(pairs) == 1
    assert pairs["mean"].iloc[0] == pytest.approx(0.4, abs=3 * pairs["sd"].iloc[0])
    assert (pairs["upper"] - pairs["lower"]).iloc[0] < 0.16


@pytest.mark.parametrize(
    "option",
    [{"ci_prob": 89}, {"units": "raw"}, {"hide_below": -1}, {"salient": "a"}, {"digits": 1.5}],
)
def test_bad_options_are_named(holzinger_fit, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        bfa.summary(holzinger_fit, **option)


def test_bad_requests(result, holzinger):
    with pytest.raises(ValueError, match="Choose from"):
        result.to_text("loading")
    with pytest.raises(ValueError, match="no 'nu' table"):
        result.to_latex("nu")
    with pytest.raises(TypeError, match=r"bayesfa\.sample"):
        bfa.summary(holzinger)
