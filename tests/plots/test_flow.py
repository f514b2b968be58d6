"""Path diagrams with paths, waves and a general factor: their values, and that nothing collides."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Ellipse, FancyArrowPatch

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.plots import paths
from bayesfa.plots.diagram import Edge
from bayesfa.plots.flow import draw_flow
from bayesfa.plots.layers import Flow, Node, columns_of
from tests.kinds import sampled
from tests.plots.legibility import faults

pytestmark = pytest.mark.slow

PUPILS = bfa.datasets.holzinger_swineford(background=True)
THREE = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"


def crossed_nodes(figure):
    """The shapes through whose inside an arrow runs."""
    figure.draw_without_rendering()
    patches = figure.axes[0].patches
    arrows = [patch for patch in patches if isinstance(patch, FancyArrowPatch)]
    pieces = [curve for arrow in arrows for curve, _ in arrow.get_path().iter_bezier()]
    points = np.concatenate([curve(np.linspace(0, 1, 60)) for curve in pieces])

    def is_crossed(shape):
        # In these units an ellipse is the unit circle, and a box the unit square.
        own = shape.get_patch_transform().inverted().transform(points)
        if isinstance(shape, Ellipse):
            return (np.hypot(*own.T) < 0.95).any()
        return (np.abs(2 * own - 1).max(axis=1) < 0.95).any()

    return [shape for shape in patches if shape not in arrows and is_crossed(shape)]


def drawn(fit, monkeypatch, **options):
    """Check the figure, and return its nodes, arrows and links by name."""
    seen = []
    monkeypatch.setattr(paths, "draw_flow", lambda *both: seen.append(both[0]) or draw_flow(*both))
    figure = bfa.plot_paths(fit, **options)
    assert faults(figure) + crossed_nodes(figure) == []
    flow = seen[0]
    names = [node.name for node in flow.nodes]
    arrows = {(names[e.source], names[e.target]): e.value for e in flow.arrows}
    links = {frozenset((names[e.source], names[e.target])): e.value for e in flow.links}
    assert len(set(names)) == len(names) and all(edge.named for edge in flow.arrows)
    nodes = pd.DataFrame(flow.nodes, names).assign(column=columns_of(flow))
    return nodes, arrows, links


@pytest.mark.parametrize("seed", range(6))
def test_nothing_collides_in_a_random_model(seed):
    rng = np.random.default_rng(seed)
    nodes = [Node("word " * rng.integers(1, 6), n < 4, "0.50") for n in range(7)]
    nodes += [Node("item " * rng.integers(1, 9), False, "0.50", n // 2) for n in range(8)]
    rank = rng.permutation(7)
    arrows = [Edge(*rank[[*ab]], -0.5) for ab in combinations(range(7), 2) if rng.random() < 0.35]
    arrows += [Edge(n // 2, 7 + n, 0.7) for n in range(8)]
    links = [Edge(*ab, -0.25) for ab in combinations(range(15), 2) if rng.random() < 0.12]
    figure = draw_flow(Flow(nodes, arrows, links), "A caption.")
    assert faults(figure) + crossed_nodes(figure) == []


def test_a_mediation_of_observed_variables_is_least_squares(monkeypatch):
    text = "x4 ~ x1; x9 ~ x1; x5 ~ x4 + x9 + x1; x4 ~~ x9"
    fit = bfa.sample(
        bfa.confirmatory(PUPILS, text),
        chains=2,
        robust=False,
        random_seed=1,
        cores=1,
        progressbar=False,
    )
    nodes, arrows, links = drawn(fit, monkeypatch)
    assert nodes["column"].to_dict() == {"x1": 0, "x4": 1, "x9": 1, "x5": 2}
    assert not nodes["is_latent"].any() and len(arrows) == 5
    corr, causes = PUPILS[["x1", "x4", "x9", "x5"]].corr().to_numpy(), ["x1", "x4", "x9"]
    slopes = np.linalg.solve(corr[:3, :3], corr[:3, 3])
    left = corr[1:3, 1:3] - np.outer(corr[0, 1:3], corr[0, 1:3])
    # The priors move an estimate by less than half of its SD of 0.05.
    close = {"abs": 0.025}
    assert [arrows[cause, "x5"] for cause in causes] == pytest.approx(slopes, **close)
    partial = left[0, 1] / np.sqrt(left[0, 0] * left[1, 1])
    assert links == pytest.approx({frozenset(("x4", "x9")): partial}, **close)
    shares = nodes.loc[["x4", "x9", "x5"], "note"].astype(float).tolist()
    assert shares == pytest.approx([*np.diag(left), 1 - slopes @ corr[:3, 3]], **close)


def test_a_groups_paths_and_an_outcome_that_items_leaves_out(rough, monkeypatch):
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ a + age; x9 ~ b; x1 ~~ x4"
    model = bfa.confirmatory(PUPILS, text, group="school", invariance="configural")
    fit = bfa.select_group(bfa.align(rough(model)), "Pasteur")
    nodes, arrows, links = drawn(fit, monkeypatch, items=["x1", "x4"])
    means = fit["posterior"]["paths"].mean(["chain", "draw"]).to_series()
    expected = {tuple(label.split(" ~ ")[::-1]): value for label, value in means.items()}
    assert arrows.keys() == {*expected, ("a", "x1"), ("b", "x4")}
    assert {ends: arrows[ends] for ends in expected} == pytest.approx(expected)
    assert [*links.values()] == pytest.approx([stacked(fit, "residual_corr").mean()])
    assert nodes.loc[["a", "age", "b", "x9"], "column"].tolist() == [0, 0, 1, 2]


def test_waves_are_in_order_of_time_with_their_means(rough, monkeypatch):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)) + [1, 0, 0.5]
    values = np.repeat(scores, 3, axis=1) + rng.normal(size=(200, 9))
    table, waves = pd.DataFrame(values, columns=[f"x{j}" for j in range(1, 10)]), ["b", "c", "a"]
    fit = bfa.align(rough(bfa.confirmatory(table, THREE, waves={"f": waves}, invariance="scalar")))
    nodes, arrows, links = drawn(fit, monkeypatch)
    assert nodes.loc[waves, "column"].tolist() == [0, 1, 2]
    assert len(arrows) == 9 and len(links) == 3 + 9
    mean = float(fit["posterior"]["factor_mean"].sel(factor="a").mean())
    assert mean > 0.4 and f"mean {mean:.2f}" in nodes.loc["a", "note"]


def test_a_third_order_factor_comes_first(rough, monkeypatch):
    rng, values = np.random.default_rng(0), np.zeros((200, 1))
    for branches in (1, 3, 2, 2):
        values = np.repeat(values, branches, axis=1)
        values = values + 0.7 * rng.normal(size=values.shape)
    lines = [f"f{c} =~ x{2 * c} + x{2 * c + 1}" for c in range(6)]
    lines += [f"h{c} =~ f{2 * c} + f{2 * c + 1}" for c in range(3)] + ["g =~ h0 + h1 + h2"]
    table = pd.DataFrame(values).add_prefix("x")
    nodes, arrows, links = drawn(rough(bfa.confirmatory(table, "\n".join(lines))), monkeypatch)
    assert nodes.loc[["g", "h2", "f5"], "column"].tolist() == [0, 1, 2]
    assert len(arrows) == 3 + 6 + 12 and not links


def test_a_path_against_time_still_points_to_the_right():
    flow = Flow([Node("early", True), Node("late", True)], [Edge(1, 0, 0.5)], [], [[0, 1]])
    assert columns_of(flow) == [1, 0]


def test_a_general_factor_is_on_the_other_side_of_the_items(rough):
    pattern = {"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6"], "c": ["x7", "x8", "x9"]}
    pattern["g"] = [item for own in pattern.values() for item in own]
    figure = bfa.plot_paths(rough(bfa.confirmatory(PUPILS, pattern, correlated=False)))
    x = {text.get_text().split()[0]: text.get_position()[0] for text in figure.axes[0].texts}
    assert x["g"] < x["x1"] < x["a"] == x["b"] == x["c"]
    assert faults(figure) + crossed_nodes(figure) == []


def test_outcomes_of_mediators_show_their_own_residuals():
    pupils = bfa.datasets.holzinger_swineford()
    fit = sampled(bfa.confirmatory(pupils, "x4 ~ x1; x5 + x6 ~ x4 + x1"), 50, tune=50)
    found = bfa.summary(fit).parameters.loc[["x5 ~~ x5", "x6 ~~ x6", "x6 ~~ x5"], "mean"]
    shown = {text.get_text() for ax in bfa.plot_paths(fit).axes for text in ax.texts}
    assert {f"{value:.2f}" for value in found} <= {line for text in shown for line in text.split()}
