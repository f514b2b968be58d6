"""Thresholds that are tied, fixed, freed or searched, and the level that shares only them."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.models.assembly import spec_of
from bayesfa.models.identification import count_parameters

SIZES = dict(zip(["u1", "u2", "u3", "u4", "u5", "u6"], [2, 3, 4, 5, 5, 7], strict=True))
TEXT = "f =~ u4 + u1 + u2 + u3 + u5 + u6"


def ratings(groups, n, wide=None):
    """Return rows whose items have `SIZES` categories. In group b, `wide` has a wide middle one."""
    rng, group = np.random.default_rng(0), np.repeat(list(groups), n)
    scores, table = rng.normal(size=len(group)) + 0.3 * (group == "b"), {"g": group}
    for item, size in SIZES.items():
        cuts = np.tile(stats.norm.ppf(np.arange(1, size) / size), (len(group), 1))
        if item == wide:
            cuts = np.tile(
                [-1.4, -0.32, 0.32, 1.4] if size == 5 else [-0.32, 0.32], (len(group), 1)
            )
            cuts[group == "b"] = [-1.4, -0.95, 0.95, 1.4] if size == 5 else [-0.95, 0.95]
        latent = 0.7 * scores + 0.71 * rng.normal(size=len(group))
        table[item] = np.sum(latent[:, None] > cuts, axis=1)
    return pd.DataFrame(table)


def model_of(table, text=TEXT, **options):
    return bfa.confirmatory(table, text, group="g", ordinal=list(SIZES), **options)


def fit_of(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        short = {"chains": 1, "tune": 150, "draws": 200, "robust": False} | options
        return bfa.sample(model, random_seed=1, progressbar=False, **short)


# From lavaan 0.6.14 under the theta parameterisation, for three groups. The levels are those of
# measEq.syntax(ID.cat = "Wu") in semTools 0.5.6, and the freed items come from group.partial.
@pytest.mark.parametrize(
    ("level", "freed", "df"),
    [
        ("configural", None, 27),
        ("thresholds", None, 45),
        ("metric", None, 55),
        ("scalar", None, 63),
        ("strict", None, 75),
        ("scalar", "u5", 55),
        ("scalar", "u2", 59),
    ],
)
def test_the_degrees_of_freedom_are_lavaans(level, freed, df):
    free = freed and {"thresholds": [freed]}
    spec = spec_of(model_of(ratings("abc", 100), invariance=level, free=free))
    assert 3 * 21 - count_parameters(spec) == df


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("; u3 | 1*t1 + 0*t2", {}, "thresholds of 'u3' must increase"),
        ("; u3 | a*t1 + a*t3", {}, "thresholds of 'u3' must increase"),
        ("", {"invariance": "scalar", "free": {"thresholds": list(SIZES)}}, "not identified"),
    ],
)
def test_impossible_thresholds_are_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        model_of(ratings("ab", 100), TEXT + text, **options)


def test_the_level_needs_ordinal_items_and_a_pattern():
    table = ratings("ab", 100)
    with pytest.raises(ValueError, match="needs a confirmatory model"):
        bfa.factor_analysis(table, 1, group="g", ordinal=True, invariance="thresholds")
    with pytest.raises(ValueError, match="needs ordinal items"):
        bfa.confirmatory(table, TEXT, group="g", invariance="thresholds")
    with pytest.raises(ValueError, match="only ordinal items have any"):
        bfa.confirmatory(table, TEXT, group="g", invariance="scalar", free={"thresholds": ["u5"]})


def test_a_design_saved_without_a_prior_of_thresholds_does_not_search_them():
    spec = spec_of(model_of(ratings("ab", 100)))
    older = {k: v for k, v in spec.design.difference_priors.items() if k != "thresholds"}
    before = replace(spec, design=replace(spec.design, difference_priors=older))
    searched = [c.item for c in spec.structure.candidates if c.kind == "thresholds"]
    assert sorted(spec.table.items[searched]) == ["u2", "u3", "u4", "u5", "u6"]
    assert {c.kind for c in before.structure.candidates} == {"loading", "intercept"}
    # There, only the binary item's noise is shared.
    assert before.variables["noise_variance"].size == 11


@pytest.mark.slow
@pytest.mark.parametrize("item", ["u2", "u5"])
def test_a_wide_middle_category_is_seen_and_blamed_on_the_thresholds(item):
    table = ratings("ab", 500, wide=item)
    found = bfa.departures(fit_of(model_of(table), robust=True)).query("probability > 0.5")
    assert found[["kind", "item", "other"]].to_numpy().tolist() == [["thresholds", item, "b"]]
    ppp = [
        bfa.fit_indices(fit_of(model_of(table, invariance="scalar", free=free)), replicates=50)
        for free in (None, {"thresholds": [item]})
    ]
    assert ppp[0].loc["ppp", "mean"] < 0.02 < ppp[1].loc["ppp", "mean"]


@pytest.mark.slow
def test_the_level_frees_each_groups_loadings_and_fits_its_margins():
    table = ratings("ab", 500)
    fit = fit_of(model_of(table, invariance="thresholds"), robust=True)
    assert "factor_mean" not in fit["posterior"]
    assert bfa.fit_indices(fit, replicates=20).loc["df", "mean"] == 27
    shares = stats.norm.cdf(stacked(fit, "thresholds").mean(axis=0)[:, 0])
    np.testing.assert_allclose(shares, 1 - table.groupby("g")["u1"].mean(), atol=0.02)
    assert "in b" in bfa.summary(fit).to_text("loadings")


@pytest.mark.slow
def test_tied_and_fixed_thresholds_keep_their_order_in_the_prior_and_the_posterior():
    lines = [f"{item} | c({item}a, {item}a)*t2" for item in ("u3", "u4", "u5")]
    text = "; ".join([TEXT, *lines, "u6 | -1*t1 + 1*t5"])
    model = model_of(ratings("ab", 200), text, invariance="configural")
    structure = spec_of(model).structure
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))
    for fit in (bfa.sample_prior(model, draws=50, random_seed=1), fit_of(model, robust=True)):
        assert (structure.category_widths({"thresholds": stacked(fit, "thresholds")}) > 0).all()


@pytest.mark.slow
def test_shared_thresholds_are_printed_once():
    model = model_of(ratings("ab", 100), invariance="scalar", free={"thresholds": ["u3"]})
    report = bfa.summary(fit_of(model, tune=30, draws=30))
    text, means = report.to_markdown("thresholds"), report.thresholds["mean"]
    assert "shared by all groups, on the latent scale of a" in text
    assert (text.count("u4: 0"), text.count("u3: 0")) == (1, 2)
    assert ((means["a"] != means["b"]) == means["a"].index.str.startswith("u3")).all()


@pytest.mark.slow
def test_two_pairs_of_groups_share_the_blame():
    table = ratings("ab", 600, wide="u5")
    table["g"] += np.tile(["1", "2"], 600)
    found = bfa.departures(fit_of(model_of(table), draws=300))
    own = found.query("kind == 'thresholds' and item == 'u5'")["probability"]
    # Either pair may be the odd one, and a chain that stays with one gives 0 and 1.
    assert own.between(0.05, 0.95).all()
    assert own.sum() == pytest.approx(2, abs=0.2)
