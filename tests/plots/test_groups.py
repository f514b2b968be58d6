"""`plot_groups`: one scale, the marks of departures, and its text."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.plots import side_by_side
from tests.groups.conftest import ITEMS, PATTERN, PUPILS, RATINGS
from tests.plots.legibility import drawn_texts, faults

pytestmark = pytest.mark.slow

MODELS = {
    "pattern": lambda **design: bfa.confirmatory(PUPILS, PATTERN, **design),
    "ordinal": lambda **design: bfa.confirmatory(RATINGS, PATTERN, ordinal=ITEMS[:4], **design),
    "rotated": lambda **design: bfa.factor_analysis(PUPILS[[*ITEMS, "school"]], 2, **design),
}


def texts(figure):
    return [" ".join(text.get_text().split()) for text in drawn_texts(figure)]


@pytest.mark.parametrize("kind", MODELS)
def test_shared_loadings_are_equal_and_are_those_of_the_reference(rough, kind):
    model = MODELS[kind](group="school", invariance="metric", reference_group="Pasteur")
    fit = bfa.align(rough(model), "oblimin" if kind == "rotated" else None)
    figure, means = bfa.plot_groups(fit, "loadings"), stacked(fit, "loadings").mean(axis=0)
    assert np.abs(means[0] - means[1]).max() > 0.01
    for axes, own in zip(figure.axes, means[1].T, strict=True):
        _, first, second = axes.lines
        np.testing.assert_allclose([first.get_xdata(), second.get_xdata()], [own[own != 0]] * 2)
    assert "school" in texts(figure) and faults(figure) == []


def test_twenty_groups_with_departures_of_any_kind(rough, monkeypatch):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 30)
    table = pd.DataFrame(rng.normal(size=(600, 1)) + rng.normal(size=(600, 4)), columns=[*"abcd"])
    model = bfa.confirmatory(table.assign(country=group + 1), {"f": [*"abcd"]}, group="country")
    rows = [("loading", "b", 8, "f", 0.9), ("thresholds", "c", 8, None, 0.8)]
    rows += [("intercept", "a", g, None, 0.7) for g in range(10, 15)]
    rows += [("loading", "d", 3, "f", 0.4)]
    found = pd.DataFrame(rows, columns=["kind", "item", "other", "factor", "probability"])
    monkeypatch.setattr(side_by_side, "departures", lambda fit: found)
    fit = bfa.align(rough(model))
    means, loadings = bfa.plot_groups(fit), bfa.plot_groups(fit, "loadings")
    assert faults(means) + faults(loadings) == []
    assert {"country", "3", "8 (loading: b; thresholds: c)"} <= set(texts(means))
    assert {"a (intercept: 10, 11, 12 and 2 more)", "b (loading: 8)", "d"} <= set(texts(loadings))
    names = [text.get_text() for text in loadings.legends[0].get_texts()]
    assert names == ["1", "Others", "8", "Loading departs"]
    _, *points, ring = loadings.axes[0].lines
    np.testing.assert_allclose(ring.get_xydata(), points[7].get_xydata()[[1]])
