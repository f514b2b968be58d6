"""Rows of a batch that the fit never saw, against a closed form and against known truth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.table import Table
from bayesfa.fits.parameters import Parameters
from bayesfa.scores.batch_shift import check_batch, shifted
from bayesfa.scores.continuous_rows import ContinuousRows
from tests.kinds import sampled

LOADINGS, ITEMS = np.linspace(0.7, 0.9, 12), [f"q{j}" for j in range(12)]


def batch(label, n, rng, kind="normal", effect=0.7):
    """Return a batch's rows, and their true scores."""
    z, noise = rng.normal(size=(n, 1)), rng.normal(size=(n, 12)) * np.sqrt(1 - LOADINGS**2)
    if kind == "student_t":
        root = np.sqrt(rng.gamma(2.5, 1 / 2.5, (n, 1)))
        z, noise = z / root, noise / root
    values = z * LOADINGS + noise + effect * rng.normal(0.7, 0.7, 12)
    if kind == "ordinal":
        values[:, :9] = np.digitize(values[:, :9], [-0.5, 0.3, 1.1])
    return pd.DataFrame(values, columns=ITEMS).assign(site=label), z[:, 0]


@cache
def fit_of(kind):
    rng = np.random.default_rng(0)
    table = pd.concat([batch(label, 400, rng, kind)[0] for label in ("north", "south")])
    options = {"ordinal": {"ordinal": ITEMS[:9]}, "student_t": {"likelihood": "student_t"}}
    table = table.reset_index(drop=True)
    model = bfa.factor_analysis(table, 1, adjust_for="site", **options.get(kind, {}))
    return bfa.align(sampled(model, 100, tune=100, chains=2, cores=1, robust=False))


@pytest.mark.slow
def test_the_shift_has_its_exact_posterior_also_with_gaps():
    rng, count = np.random.default_rng(0), 1500
    loadings, noise = rng.normal(size=(4, 2)), rng.uniform(0.2, 0.6, 4)
    values = np.where(rng.random((12, 4)) < 0.25, np.nan, rng.normal(5, 1, (12, 4)))
    precision, pull = np.zeros((4, 4)), np.zeros(4)
    for row in values:
        at = np.flatnonzero(~np.isnan(row))
        inverse = np.linalg.inv(loadings[at] @ loadings[at].T + np.diag(noise[at]))
        precision[np.ix_(at, at)] += inverse
        pull[at] += inverse @ row[at]
    draw = Parameters(np.zeros((12, 4)), loadings, noise, np.eye(2), None, np.empty(0))
    each = shifted([draw] * count, values, ContinuousRows(values), np.zeros(4, bool))
    errors = np.array([d.mean[0] for d in each]) - np.linalg.solve(precision, pull)
    white = errors @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=4 / np.sqrt(count))
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=4 * np.sqrt(2 / count))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "student_t", "ordinal"])
def test_the_sds_match_the_errors_in_small_batches(kind):
    rng, labels = np.random.default_rng(1), [f"new {b}" for b in range(80)]
    tables, truth = zip(*(batch(label, 10, rng, kind) for label in labels), strict=True)
    whole = pd.concat(tables, ignore_index=True)
    rows = whole.mask((rng.random(whole.shape) < 0.1) & whole.columns.isin(ITEMS))
    scores = bfa.factor_scores(fit_of(kind), rows, new_batch=labels, max_draws=50)
    errors = (scores["score"][:, 0] - np.concatenate(truth)) / scores["score_sd"][:, 0]
    # The rows of a batch share an error, so the batches are the independent units.
    squares = (errors.to_numpy() ** 2).reshape(80, 10).mean(axis=1)
    assert abs(squares.mean() - 1) < 3 * squares.std() / np.sqrt(80)


@pytest.mark.slow
def test_no_shift_changes_the_scores_and_imputed_values_follow_it():
    fit, rng = fit_of("normal"), np.random.default_rng(2)
    whole, known = batch("east", 200, rng)[0], batch("south", 5, rng)[0]
    rows = whole.assign(q0=whole["q0"].mask(whole.index < 100))
    moved = rows.assign(**{item: rows[item] + 0.3 for item in ITEMS})
    first, second = (bfa.factor_scores(fit, r, new_batch="east", draws=3) for r in (rows, moved))
    np.testing.assert_allclose(first["score"], second["score"], atol=1e-8)
    mixed = bfa.factor_scores(fit, pd.concat([rows, known]), new_batch={"site": ["east"]})
    np.testing.assert_allclose(mixed["score"][:200], first["score"])
    np.testing.assert_allclose(mixed["score"][200:], bfa.factor_scores(fit, known)["score"])
    filled = bfa.impute(fit, moved, new_batch="east", draws=2).isel(item=0, obs=slice(100))
    errors = (filled["value"] - whole["q0"][:100].to_numpy() - 0.3) / filled["value_sd"]
    # The error of the rows' mean, and that of the batch's effect, each have the SD 0.1.
    assert abs(errors.mean()) < 3 * np.hypot(0.1, 0.1) and abs(errors.std() - 1) < 3 * 0.07


@pytest.mark.slow
def test_only_a_named_label_with_enough_rows_is_a_new_batch():
    fit, rows = fit_of("normal"), batch("east", 30, np.random.default_rng(3))[0]
    slip = rows.assign(site=["nroth"] + ["east"] * 29)
    for data, label, message in [
        (rows, None, "new_batch={'site': 'east'}"),
        (slip, "east", r"did not have: 'site' \('nroth'; fitted: 'north', 'south'\)"),
        (slip, ["east", "nroth"], r"site\[nroth\] has 1 row with"),
        (rows.assign(site="North"), "North", "differ only by case"),
        (rows, ["east", "north"], "which the fit knows"),
        (rows, {"plate": "east"}, "only 'site' can have new labels"),
        (None, "east", "new rows only"),
    ]:
        with pytest.raises(ValueError, match=message):
            bfa.factor_scores(fit, data, new_batch=label)
    lacking = rows.assign(q3=np.nan)
    assert np.isfinite(bfa.factor_scores(fit, lacking, new_batch="east")["score_sd"]).all()
    with pytest.raises(bfa.DataError, match="fewer than 10 values of 'q3'"):
        bfa.impute(fit, lacking, new_batch="east")


@pytest.mark.slow
def test_a_batch_of_skewed_items_is_scored_as_its_logarithms_are():
    rng = np.random.default_rng(0)
    old = pd.concat([batch(label, 200, rng)[0] for label in ("north", "south")], ignore_index=True)
    new, scores = batch("east", 60, rng)[0], []
    for link, skewed in ((np.positive, False), (np.exp, ITEMS)):
        fitted, rows = (link(t[ITEMS]).assign(site=t["site"]) for t in (old, new))
        model = bfa.factor_analysis(fitted, 1, adjust_for="site", skewed=skewed)
        fit = sampled(model, 100, tune=100, chains=2, cores=1, robust=False)
        scores.append(bfa.factor_scores(fit, rows, new_batch="east", missing_values=[]))
    plain, linked = scores
    assert (abs(linked["score"] - plain["score"]) < plain["score_sd"]).all()


def test_counts_are_refused():
    with pytest.raises(ValueError, match="does not take counts"):
        check_batch(Table(np.array(["a"]), np.ones((20, 1)), counts={0: (0.0, 1.0)}), "site[c]")


@pytest.mark.slow
def test_groups_and_covariates_keep_their_part_in_the_scores():
    pupils = bfa.datasets.holzinger_swineford(background=True)
    pupils["site"] = np.array(["a", "b", "c"])[pupils.index % 3]
    roles = {"group": "school", "covariates": "age", "adjust_for": ["site", "sex"]}
    model = bfa.confirmatory(
        pupils.query("site != 'c'"), "f =~ x4 + x5 + x6", invariance="scalar", **roles
    )
    fit, rows = bfa.align(sampled(model, 100, tune=100, chains=2, cores=1)), pupils[2::3]
    scores = bfa.factor_scores(fit, rows, new_batch={"site": "c"})["score"][:, 0].to_pandas()
    prior = bfa.factor_scores(fit, rows.assign(site="a", x4=np.nan, x5=np.nan, x6=np.nan))
    left = (scores - prior["score"][:, 0].to_pandas()).groupby(rows["school"]).mean()
    np.testing.assert_allclose(left, 0, atol=4 / np.sqrt(48 * 200))
    with pytest.raises(ValueError, match="Say which has the new label"):
        bfa.factor_scores(fit, rows, new_batch="c")
    with pytest.raises(bfa.DataError, match="in the group 'Grant-White'"):
        bfa.factor_scores(fit, rows[:55], new_batch={"site": "c"})
