"""Paths, means and definitions, against lavaan and against their own algebra."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.identification import count_parameters
from tests.conftest import REFERENCE
from tests.kinds import sampled

TEXTS = json.loads((REFERENCE / "lavaan_texts.json").read_text())
GENERATED = json.loads((REFERENCE / "generated_texts.json").read_text())
SURVEY = pd.read_csv(REFERENCE / "simulated_survey.csv")
TWO = "f =~ x1 + x2 + x3; g =~ x5 + x6 + x7;"


def model_of(case):
    options = {"group": "site"} if case["level"] else {}
    return bfa.confirmatory(SURVEY, case["text"], invariance=case["level"] or "scalar", **options)


def quick(model, draws=250, **options):
    return bfa.align(sampled(model, draws, tune=100, chains=2, cores=1, robust=False, **options))


@pytest.mark.parametrize("case", TEXTS[::4], ids=range(0, len(TEXTS), 4))
def test_a_text_has_lavaans_df(case):
    spec = spec_of(model_of(case))
    (n, p, _), q = spec.structure.shapes["loadings"], len(spec.design.regressors)
    assert n * p * (p + 1) / 2 + (n - 1) * p * q - count_parameters(spec) == case["df"]


@pytest.mark.slow
@pytest.mark.parametrize("case", TEXTS, ids=range(len(TEXTS)))
def test_a_text_fits_as_in_lavaan(case):
    indices = bfa.fit_indices(quick(model_of(case), 100))["mean"]
    assert indices["df"] == case["df"]
    assert indices["chi_square"] == pytest.approx(case["chisq"], abs=5 + 0.02 * case["chisq"])


@pytest.mark.parametrize(("line", "df"), [("age ~~ age", 37), ("age ~~ v*age", 38)])
def test_groups_may_share_the_moments_of_a_named_covariate(line, df):
    """The df are lavaan's."""
    spec = spec_of(model_of({"text": f"{TWO} f ~ age; {line}", "level": "scalar"}))
    assert 2 * 28 - count_parameters(spec) == df


@pytest.mark.parametrize("case", GENERATED, ids=lambda case: case["name"])
def test_the_output_of_semtools_has_its_df_or_needs_theta(case):
    cuts = [[2.3, 3, 3.7], [2.3, 3, 3.7], [2.6, 3.4], [3]] * 2
    table = SURVEY.assign(
        **{f"x{j}": np.digitize(SURVEY[f"x{j}"], c) for j, c in enumerate(cuts, 1)}
    )
    options = {"group": "site", "invariance": "configural"} if case["groups"] else {}
    if case["name"] == "binary groups delta Wu 2":
        with pytest.raises(ValueError, match=r"x4 ~\*~.*theta"):
            bfa.confirmatory(table, case["text"], ordinal=True, **options)
        return
    spec = spec_of(bfa.confirmatory(table, case["text"], ordinal=True, **options))
    n, p, _ = spec.structure.shapes["loadings"]
    assert n * p * (p + 1) / 2 - count_parameters(spec) == case["df"]


def test_a_third_order_factor_has_its_loadings_among_the_paths():
    text = TWO + "h =~ x9 + x10 + x11; k =~ x13 + x14 + x15; u =~ f + g; v =~ u + h + k"
    assert spec_of(bfa.confirmatory(SURVEY, text)).coords["path"].tolist() == ["v =~ u"]


@pytest.fixture(scope="module")
def bollen(reference):
    lavaan = reference("political_democracy_paths")
    return quick(
        bfa.confirmatory(bfa.datasets.political_democracy(), lavaan["syntax"]), 1000
    ), lavaan


@pytest.mark.slow
@pytest.mark.parametrize(("units", "column"), [("standardised", "std"), ("data", "est")])
def test_bollens_estimates_are_within_an_sd_of_lavaans(bollen, units, column):
    result = bfa.summary(bollen[0], units=units)
    ours = pd.concat([result.parameters, result.defined])
    for row in bollen[1]["parameters"]:
        name = row["lhs"] if row["op"] == ":=" else f"{row['lhs']} {row['op']} {row['rhs']}"
        assert abs(ours.loc[name, "mean"] - row[column]) < ours.loc[name, "sd"] + 1e-9, name


@pytest.mark.slow
def test_paths_imply_the_correlations_and_follow_a_flip(bollen):
    posterior, flipped = bollen[0].posterior, bfa.align(bollen[0], flip="dem60").posterior
    a, c, b = (posterior["paths"].sel(path=path) for path in posterior["path"].values)
    corr = posterior["factor_corr"].sel(factor="dem65", factor_="ind60")
    np.testing.assert_allclose(corr, c + a * b)
    np.testing.assert_allclose(posterior["defined"].sel(definition="indirect"), a * b)
    np.testing.assert_allclose(flipped["paths"], posterior["paths"] * [-1, 1, -1])
    np.testing.assert_allclose(flipped["defined"], posterior["defined"])


@pytest.mark.slow
def test_a_saved_fit_keeps_its_paths(bollen, tmp_path):
    bollen[0].to_netcdf(tmp_path / "fit.nc")
    texts = (
        bfa.summary(fit, units="data").to_text(["paths", "defined", "parameters"])
        for fit in (bollen[0], xr.load_datatree(tmp_path / "fit.nc"))
    )
    assert next(texts) == next(texts)


@pytest.mark.slow
def test_a_mediation_of_columns_is_least_squares_in_any_units():
    table = SURVEY.assign(
        m=1000 + 50 * SURVEY["x1"], y=SURVEY["x2"] / 100, x=40 + 10 * SURVEY["age"]
    )
    fit = quick(bfa.confirmatory(table, "m ~ a*x; y ~ b*m + x; ab := a*b; y ~ 1"))
    first = np.polyfit(table["x"], table["m"], 1)[0]
    second = np.linalg.lstsq(table[["m", "x"]].assign(one=1), table["y"])[0]
    result = bfa.summary(fit, units="data")
    found = pd.concat([result.paths, result.defined])
    misses = (found["mean"] - [first, *second[:2], first * second[0]]) / found["sd"]
    assert misses.abs().max() < 0.2
    assert "Path model" in str(result)
    assert "Loadings" not in str(result)


@pytest.mark.slow
def test_a_growth_curve_has_the_means_of_each_persons_line():
    text = "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 12*t2 + 24*t3 + 36*t4; i + s ~ 1;"
    text += "t1 + t2 + t3 + t4 ~ 0*1;" + "".join(f"t{t} ~~ e*t{t};" for t in range(1, 5))
    scores = 500 + 20 * SURVEY[["t1", "t2", "t3", "t4"]]
    found = bfa.summary(quick(bfa.confirmatory(scores, text))).factor_moments.loc[
        ["s ~ 1", "i ~ 1"]
    ]
    lines = np.polyfit([0, 12, 24, 36], scores.T, 1)
    assert np.all(np.abs(found["mean"] - lines.mean(axis=1)) < 0.25 * found["sd"])
    np.testing.assert_allclose(found["sd"], lines.std(axis=1) / np.sqrt(len(scores)), rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 12])
def test_a_slope_that_varies_little_is_found_from_any_origin_of_time(start):
    """With heavy tails, so that the intervals are widened. Each person's line is the check."""
    rng, times = np.random.default_rng(3), start + np.arange(4)
    lines = rng.normal([5, 0.4], [0.9, 0.15], (400, 2))
    values = lines[:, :1] + lines[:, 1:] * np.arange(4) + 0.5 * rng.standard_t(5, (400, 4))
    table = pd.DataFrame(values, columns=["t1", "t2", "t3", "t4"])
    text = "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; i + s ~ 1; t1 + t2 + t3 + t4 ~ 0*1; s =~ "
    model = bfa.confirmatory(table, text + " + ".join(map("{}*{}".format, times, table)))
    fit = bfa.align(sampled(model, 500, tune=200, chains=2, robust=True))
    found, slopes = bfa.summary(fit, units="data").parameters, np.polyfit(times, values.T, 1)[0]
    error = slopes.std() / 20
    assert found.loc["s ~ 1", "mean"] == pytest.approx(slopes.mean(), abs=error / 2)
    assert found.loc["s ~ 1", "sd"] == pytest.approx(error, rel=0.2)
    assert found.loc["s ~~ s", "lower"] < 0.15**2 < found.loc["s ~~ s", "upper"]


@pytest.mark.slow
def test_lists_follow_the_groups_first_rows_as_in_lavaan():
    text = TWO + "g ~ c(0, b)*f; twice := 2*b"
    fit = quick(bfa.confirmatory(SURVEY[::-1], text, group="site", invariance="metric"), 50)
    paths = fit.posterior["paths"].squeeze("path")
    assert not paths.sel(group="B").any()
    np.testing.assert_allclose(fit.posterior["defined"].squeeze(), 2 * paths.sel(group="A"))
    assert "groups in the order B, A" in " ".join(str(bfa.summary(fit)).split())


@pytest.mark.slow
@pytest.mark.parametrize(("line", "has_groups"), [("f ~ age", True), ("f ~ b*age", False)])
def test_a_slope_is_each_groups_own_unless_tied(line, has_groups):
    fit = quick(bfa.confirmatory(SURVEY, TWO + line, group="site", invariance="scalar"), 20)
    assert ("group" in fit.posterior["factor_slopes"].dims) == has_groups
    slopes = bfa.summary(fit, units="data").paths["mean"]
    assert np.isclose(*slopes) != has_groups


@pytest.mark.slow
def test_outcomes_and_mediators_are_no_part_of_a_scale():
    fit = quick(bfa.confirmatory(SURVEY, TWO + "income ~ f; g ~ income; grade ~ g"), 50)
    items = [f"x{j}" for j in (1, 2, 3, 5, 6, 7)]
    assert bfa.reliability(fit).attrs["items"]["(all items)"] == items
    assert bfa.summary(fit).loadings["mean"].unstack().shape == (6, 2)
    assert not bfa.diagnose(fit).heywood


@pytest.mark.slow
def test_an_ordinal_mediator_predicts_as_the_same_law_without_one():
    table = SURVEY[:300].assign(m=np.digitize(SURVEY["x9"][:300], [2.5, 3, 3.5]))
    first = "f =~ x1 + x2 + x3; m ~ f;"
    fits = (
        quick(bfa.confirmatory(table, first + rest, ordinal=["m"]), 500)
        for rest in ("grade ~ m + f", "grade ~ f")
    )
    mediated, paired = (bfa.loo(fit, max_refits=0, cores=1, progressbar=False) for fit in fits)
    assert mediated.elpd == pytest.approx(paired.elpd, abs=1.5)


@pytest.mark.slow
def test_a_published_matrix_gives_the_paths_of_its_rows():
    text, rows = TWO + "f ~ age + income; g ~ f + age", SURVEY.drop(columns="site")
    models = (
        bfa.confirmatory(data, text, invariance="scalar")
        for data in (rows, bfa.Covariance(rows.cov(), len(rows)))
    )
    of_rows, of_matrix = map(quick, models)
    first, second = (bfa.summary(fit).paths for fit in (of_rows, of_matrix))
    assert np.all(np.abs(first["mean"] - second["mean"]) < 0.3 * first["sd"])
    assert len({bfa.fit_indices(fit).loc["df", "mean"] for fit in (of_rows, of_matrix)}) == 1


@pytest.mark.slow
def test_a_covariate_far_from_zero_changes_only_the_intercepts():
    text = "i =~ 1*t1 + 1*t2 + 1*t3; s =~ 0*t1 + 1*t2 + 2*t3; t1 + t2 + t3 ~ 0*1; i + s ~ 1 + age"
    tables = SURVEY, SURVEY.assign(age=SURVEY["age"] + 2000)
    near, far = (
        bfa.summary(quick(bfa.confirmatory(t, text, invariance="scalar")), units="data")
        for t in tables
    )
    assert np.all(np.abs(near.paths["mean"] - far.paths["mean"]) < 0.25 * near.paths["sd"])
    moved = near.factor_moments.loc["i ~ 1", "mean"] - 2000 * far.paths.loc["i ~ age", "mean"]
    assert far.factor_moments.loc["i ~ 1", "mean"] == pytest.approx(moved, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "is_theta"), [("g ~ f", False), ("g ~ f + 0.1*age", True)])
def test_all_ordinal_items_have_one_kind_of_unit(line, is_theta):
    items = ["x1", "x2", "x3", "x5", "x6", "x7"]
    table = SURVEY[:300].assign(**{x: np.digitize(SURVEY[x][:300], [2.5, 3.5]) for x in items})
    fit = quick(bfa.confirmatory(table, TWO + line, ordinal=items, invariance="scalar"), 20)
    result = bfa.summary(fit, units="data")
    noise = result.parameters.loc[[f"{x} ~~ {x}" for x in items], "mean"]
    np.testing.assert_allclose(noise, 1 if is_theta else result.uniqueness["mean"])
    assert ("theta" in str(result)) == is_theta
