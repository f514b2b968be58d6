"""The path diagram, the departures and the information curves: their values and their text."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.plots import paths
from tests.kinds import fit_of, simulated
from tests.plots.legibility import faults

pytestmark = pytest.mark.slow

LONG = [f"Q{j} " + "I think that $5 is a lot_to pay, " * (1 + j % 3) + "ok" for j in range(40)]
KINDS = ["cross_loading", "residual_pair", "loading", "intercept", "direct_effect", "thresholds"]


def diagram_of(fit, monkeypatch, **options):
    monkeypatch.setattr(paths, "draw", lambda diagram, caption, above: diagram)
    return bfa.plot_paths(fit, **options)


@pytest.fixture(scope="module")
def two_levels(rough):
    """Forty long labels, five factors of which three have a higher one, and residual pairs."""
    root = np.linalg.cholesky(0.4 + 0.6 * np.eye(5))
    table = pd.DataFrame(simulated(0.7 * np.kron(root, np.ones((8, 1))), 300), columns=LONG)
    lines = [f"factor {j // 8} =~ `{name}`" for j, name in enumerate(LONG)]
    lines += [f"`{LONG[a]}` ~~ `{LONG[b]}`" for a, b in [(0, 1), (1, 2), (0, 30)]]
    lines += ["general distress =~ factor 0 + factor 1 + factor 2", "factor 0 ~~ factor 3"]
    return bfa.align(rough(bfa.confirmatory(table, "\n".join(lines))))


@pytest.mark.parametrize("plot", [bfa.plot_paths, bfa.plot_information])
def test_long_labels_stay_legible(two_levels, plot):
    assert faults(plot(two_levels)) == []


def test_the_diagram_has_the_models_paths_and_no_others(two_levels, monkeypatch):
    diagram, posterior = diagram_of(two_levels, monkeypatch), two_levels["posterior"]
    loadings, higher = (stacked(two_levels, n).mean(0) for n in ("loadings", "higher_loadings"))
    assert [edge[:2] for edge in diagram.loadings] == [(j // 8, j) for j in range(40)]
    np.testing.assert_allclose([edge.value for edge in diagram.loadings], loadings.sum(axis=1))
    np.testing.assert_allclose([edge.value for edge in diagram.slopes], higher[:3, 0])
    pairs = stacked(two_levels, "residual_corr").mean(axis=0)
    np.testing.assert_allclose([edge.value for edge in diagram.pairs], pairs[[0, 2, 1]])
    assert all(edge.named for edge in diagram.pairs)
    # The sampler's own correlations, which know nothing of the signs that `align` chose.
    raw = abs(posterior["raw_factor_corr"]).mean(["chain", "draw"])
    assert [edge[:2] for edge in diagram.links] == [(0, 3), (3, 4), (3, 5), (4, 5)]
    np.testing.assert_allclose([edge.value for edge in diagram.links[1:]], raw[1:])


def test_small_exploratory_loadings_are_hidden(holzinger_fit, monkeypatch):
    means = stacked(holzinger_fit, "loadings").mean(axis=0)
    values = [
        edge.value for edge in diagram_of(holzinger_fit, monkeypatch, hide_below=0.2).loadings
    ]
    np.testing.assert_allclose(sorted(values), sorted(means[abs(means) >= 0.2]))


@pytest.mark.parametrize("kind", ["one", "buffet", "cross_loadings", "orthogonal", "mixed"])
def test_other_kinds_of_fit(kind):
    fit = bfa.align(fit_of(kind).isel(draw=slice(60)))
    assert faults(bfa.plot_paths(fit)) + faults(bfa.plot_information(fit)) == []


def test_the_test_curve_is_the_tables():
    fit = bfa.align(fit_of("mixed").isel(draw=slice(60)))
    levels, curve = bfa.plot_information(fit, factors=["F2"]).axes[1].lines[0].get_data()
    np.testing.assert_allclose(
        curve, bfa.information(fit, at=levels).loc[("F2", "(test)"), "median"]
    )


def test_departures_of_every_kind():
    probability, mean = np.linspace(0, 1, 40), np.linspace(-0.5, 0.5, 40)
    table = pd.DataFrame({"kind": (KINDS * 7)[-40:], "item": LONG, "other": LONG[::-1]})
    table = table.assign(probability=probability, mean=mean, lower=mean - 0.1, upper=mean + 0.1)
    table["factor"] = np.where(table["kind"] == "loading", "visual", None)
    figure = bfa.plot_departures(table, most=12)
    assert faults(figure) == []
    bars = sorted((bar.get_y(), bar.get_width()) for bar in figure.axes[0].patches)
    np.testing.assert_allclose([width for _, width in bars], probability[:-13:-1])
    assert "on visual, in" in " ".join(figure.axes[0].get_yticklabels()[3].get_text().split())
    with pytest.raises(TypeError, match=r"departures\(fit\)"):
        bfa.plot_departures(fit_of("one"))


def test_with_covariates_the_arcs_join_residuals_and_found_loadings_are_dashed(rough, monkeypatch):
    table = bfa.datasets.holzinger_swineford(background=True)
    text = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; s =~ x7 + x8 + x9; v + t ~ age; s ~~ v"
    fit = bfa.align(rough(bfa.confirmatory(table, text, cross_loadings="search")))
    diagram, residual = (
        diagram_of(fit, monkeypatch, hide_below=0.9),
        stacked(fit, "factor_residual"),
    )
    assert [edge[:2] for edge in diagram.slopes] == [(3, 0), (3, 1)]
    assert [edge[:2] for edge in diagram.links] == [(0, 1), (0, 2)]
    corr = residual[:, 0, 1] / np.sqrt(residual[:, 0, 0] * residual[:, 1, 1])
    assert diagram.links[0].value == pytest.approx(corr.mean())
    likely = (stacked(fit, "loadings") != 0).mean(axis=0) > 0.5
    assert sum(not edge.named for edge in diagram.loadings) == likely.sum() - 9 > 0


def test_what_a_rotation_leaves_of_a_buffet_is_no_residual_pair(buffet, monkeypatch):
    fit = bfa.align(buffet, "oblimin", n_factors=2)
    n_pairs = (fit["alignment"]["kind"] == "pair").sum().item()
    assert len(diagram_of(fit, monkeypatch).pairs) <= n_pairs
