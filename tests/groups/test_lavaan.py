"""The Holzinger-Swineford models against lavaan's estimates, and the search by school."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.goodness import likelihood_ratio, slopes
from bayesfa.goodness.grouped import Group
from bayesfa.report.differences import unmoved_means
from tests.groups.conftest import ITEMS, MOMENTS, PATTERN, PUPILS, quick
from tests.models.test_scripts import assert_same_density, build

OPTIONS = {level: {"invariance": level} for level in ("configural", "metric", "scalar", "strict")}
OPTIONS["partial"] = {"invariance": "scalar", "free": {"intercepts": ["x3", "x7"]}}
OPTIONS = {name: options | {"group": "school"} for name, options in OPTIONS.items()}
OPTIONS["covariates"] = {"covariates": ["age", "female"], "invariance": "scalar"}
OPTIONS["search"] = {"group": "school"}


@cache
def fitted(name):
    table = PUPILS.assign(female=PUPILS["sex"] == "female")
    return bfa.align(quick(bfa.confirmatory(table, PATTERN, **OPTIONS[name]), 600))


def pairs_of(posterior, rows):
    """Yield the draws of each quantity of one group, and lavaan's estimate."""
    est = {(r.lhs, r.op, r.rhs if r.op != "~1" else ""): r.est for r in rows.itertuples()}
    for row in rows.itertuples():
        if row.op == "=~":
            yield posterior["loadings"].sel(factor=row.lhs, item=row.rhs), row.std
            if (row.rhs, "~1", "") in est:
                mean = est[row.rhs, "~1", ""] + row.est * est.get((row.lhs, "~1", ""), 0)
                yield posterior["item_mean"].sel(item=row.rhs), mean
        elif row.op == "~":
            yield posterior["factor_slopes"].sel(factor=row.lhs, covariate=row.rhs), row.std_nox
        elif row.op == "~~" and row.lhs in ITEMS:
            yield posterior["uniqueness"].sel(item=row.lhs), row.std
        elif row.lhs not in PATTERN or "factor_slopes" in posterior:
            continue
        elif row.op == "~~" and row.lhs != row.rhs:
            yield posterior["factor_corr"].sel(factor=row.lhs, factor_=row.rhs), row.std
        elif row.se and row.op == "~~":
            yield posterior["factor_sd"].sel(factor=row.lhs), row.est**0.5
        elif row.se:
            yield posterior["factor_mean"].sel(factor=row.lhs), row.est


@pytest.mark.parametrize("name", list(OPTIONS)[:-1])
def test_estimates_and_fit_are_lavaan_s(reference, name):
    fit, theirs = fitted(name), reference("holzinger_models")[name]
    rows, posterior = pd.DataFrame(theirs["parameters"]), fit["posterior"].to_dataset()
    if name == "covariates":
        pairs, corr = list(pairs_of(posterior, rows)), posterior["factor_corr"]
        pairs += [
            (corr[..., a, b], theirs["factor_corr"][a][b]) for a, b in ((0, 1), (0, 2), (1, 2))
        ]
    else:
        pairs = [
            p for g, own in rows.groupby("group") for p in pairs_of(posterior.sel(group=g), own)
        ]
    gaps = np.array([abs(draws.mean() - value) / draws.std() for draws, value in pairs])
    assert len(gaps) >= 27 and gaps.max() < 1
    indices = bfa.fit_indices(own_posterior(fit))
    assert indices.loc["df", "mean"] == theirs["fit"]["df"]
    for ours, other in (("chi_square", "chisq"), ("rmsea", "rmsea"), ("cfi", "cfi")):
        assert abs(indices.loc[ours, "mean"] - theirs["fit"][other]) < indices.loc[ours, "sd"]


def test_the_search_finds_the_intercepts_that_lavaan_s_users_free():
    fit = fitted("search")
    found = bfa.departures(fit).head(2)
    assert set(found["item"]) == {"x3", "x7"} and set(found["kind"]) == {"intercept"}
    assert found["probability"].min() > 0.5
    assert "assumes that most items" in repr(bfa.summary(fit))


def test_freeing_items_moves_the_means_as_it_does_in_lavaan(reference):
    def means(name):
        rows = pd.DataFrame(reference("holzinger_models")[name]["parameters"])
        return rows.query("op == '~1' and group == 'Pasteur'").set_index("lhs")["est"][
            list(PATTERN)
        ]

    result = bfa.summary(fitted("partial"))
    moved = result.mean_moved.loc["Pasteur"]
    assert (abs(moved["mean"] - (means("partial") - means("scalar"))) <= moved["sd"] + 0.005).all()
    assert bfa.summary(fitted("scalar")).mean_moved is None


def test_the_unmoved_means_only_change_their_scale_with_the_reference_group():
    first, second = (
        bfa.align(quick(bfa.confirmatory(PUPILS, PATTERN, group="school", reference_group=g), 100))
        for g in ("Grant-White", "Pasteur")
    )
    in_first_sds = -unmoved_means(second)[:, 0] * stacked(first, "factor_sd")[:, 1]
    np.testing.assert_allclose(unmoved_means(first)[:, 1], in_first_sds, atol=1e-8)


def test_moments_and_the_density_of_rows_give_the_same_statistic():
    """The closed form for complete rows, from rows or moments, against EM on the same rows."""
    rng, group = np.random.default_rng(0), Group.each(fitted("covariates").isel(draw=slice(20)))[0]
    closed = group.deviance(20, rng)
    basis = slopes.orthonormal(slopes.design_matrix(group.draws, 301), np.ones(301))
    by_rows = likelihood_ratio._from_rows(group.draws, group.table, basis, 1, 20, rng)
    np.testing.assert_allclose(by_rows.draws, closed.draws, atol=0.01)
    assert by_rows.effective == pytest.approx(closed.effective, abs=0.01)
    assert by_rows.baseline_excess == pytest.approx(closed.baseline_excess, abs=2)
    assert closed.null.mean() == pytest.approx(closed.expected, abs=0.4)

    moments = quick(bfa.confirmatory(MOMENTS, PATTERN, invariance="scalar"), 600)
    indices = (bfa.fit_indices(own_posterior(fit))["mean"] for fit in (moments, fitted("scalar")))
    np.testing.assert_allclose(*(own[["df", "chi_square"]] for own in indices), atol=2)


@pytest.mark.parametrize("kind", ["gaps", "ordinal"])
@pytest.mark.slow
def test_the_predictive_p_sees_an_intercept_that_differs(kind):
    truth, found = np.full(5, 0.7), []
    for shift in (0.0, 0.8):
        table = bfa.simulate(truth, 600, missing=0.05, random_seed=1).assign(g=np.arange(600) % 2)
        table["x1"] += shift * table["g"]
        if kind == "ordinal":
            table.iloc[:, :5] = table.iloc[:, :5].round().clip(-1, 1)
        ordinal = list(table)[:5] if kind == "ordinal" else False
        model = bfa.factor_analysis(table, 1, group="g", invariance="scalar", ordinal=ordinal)
        found.append(bfa.fit_indices(quick(model), replicates=40).loc["ppp", "mean"])
    assert found[0] > 0.01 > found[1]


@pytest.mark.slow
def test_the_plain_script_has_the_packaged_density():
    x, pattern = PUPILS[ITEMS].to_numpy()[::5], np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    group, u = np.arange(61) % 3, np.c_[PUPILS["age"], PUPILS["sex"] == "male"][::5]
    named = {"a": [0, 1, 2], "b": [3, 4, 5]}
    packaged = bfa.confirmatory(x[:, :6], named, group=group, covariates=u, invariance="scalar")
    shapes = {"noise_variance": (6, 3), "raw_factor_corr": (3, 1), "raw_slopes": (2, 2)}
    shapes |= {"raw_factor_mean": (2, 2), "raw_factor_variance": (2, 2)}

    def translate(point):
        return point | {name: point[name].reshape(shape) for name, shape in shapes.items()}

    assert_same_density(packaged, build("groups", x[:, :6], pattern[:6, :2], group, u), translate)
