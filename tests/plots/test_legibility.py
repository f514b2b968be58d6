"""Every kind of fit can be drawn, and every name can be read."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesfa as bfa
from tests.plots.legibility import drawn_texts, faults

pytestmark = pytest.mark.slow

ONE_PANEL = [
    bfa.plot_loadings,
    bfa.plot_loading_heatmap,
    bfa.plot_communality,
    bfa.plot_residuals,
    bfa.plot_biplot,
]
OF_ITEMS = [*ONE_PANEL, bfa.plot_alignment]
STEM = "I often feel that other people do not understand what I tell them, even when I am "
NAMES = [STEM + "calm", STEM + "tired", "<b>", "50%_a", "$x$", "a|b", r"$\bad{$", "_first", "x9"]


@pytest.fixture(scope="module")
def named(holzinger, rough):
    draws = rough(bfa.factor_analysis(holzinger.set_axis(NAMES, axis=1), 3))
    return bfa.align(draws, "oblimin", names=["Verbal comprehension and memory", r"$\f{$", "_g"])


def test_the_check_finds_faults():
    figure = pyplot.figure()
    for x, text, size in [(0.5, "one", 10), (0.51, "two", 10), (0.99, "three", 10), (0, "4", 3)]:
        figure.text(x, 0.5, text, size=size)
    assert faults(figure) == ["cut off: 'three'", "tiny: '4'", "overlap: 'one' and 'two'"]


@pytest.mark.parametrize("plot", OF_ITEMS)
def test_long_and_odd_names_stay_whole_text(named, plot):
    figure = plot(named, items=NAMES)
    assert faults(figure) == []
    texts = drawn_texts(figure)
    words = " ".join(" ".join(text.get_text() for text in texts).split())
    assert [name for name in NAMES if name not in words] == []
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())


@pytest.mark.parametrize("plot", ONE_PANEL)
def test_a_plot_draws_in_the_given_axes_and_changes_nothing_else(confirmed, plot):
    before, settings = confirmed.copy(deep=True), dict(matplotlib.rcParams)
    figure = pyplot.figure(figsize=(10, 5))
    ax, other = (part.add_subplot() for part in figure.subfigures(1, 2))
    assert plot(confirmed, ax=ax) is figure
    assert ax.has_data() and not other.has_data()
    assert len(pyplot.get_fignums()) == 1
    assert confirmed.identical(before) and dict(matplotlib.rcParams) == settings


def test_many_items_do_not_collide(rough):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 120)) + rng.normal(size=(40, 120))
    fit = bfa.align(rough(bfa.factor_analysis(pd.DataFrame(values).add_prefix("Cyp4a"), 2)))
    for plot in (bfa.plot_communality, bfa.plot_residuals, bfa.plot_biplot):
        assert faults(plot(fit)) == []


def test_buffet_fits_show_their_common_factors(buffet):
    fit = bfa.align(buffet, "oblimin", n_factors=3)
    assert fit.posterior.sizes["factor"] > 3
    assert [ax.get_title() for ax in bfa.plot_loadings(fit).axes] == ["F1", "F2", "F3"]
    for plot in (bfa.plot_factor_count, bfa.plot_alignment, bfa.plot_biplot):
        assert faults(plot(buffet)) == []


@pytest.mark.parametrize("kind", ["ordinal", "student_t"])
def test_biplot_scores_rows_with_gaps_under_other_likelihoods(kind, holzinger, rough):
    table = holzinger.iloc[:60, :6].apply(lambda x: pd.qcut(x, 3, labels=False)).astype(float)
    table.iloc[0], table.iloc[1, 0] = np.nan, np.nan
    options = {"ordinal": True} if kind == "ordinal" else {"likelihood": kind}
    ax = bfa.plot_biplot(rough(bfa.factor_analysis(table, 2, **options)), rows=[1]).axes[0]
    assert [len(line.get_xdata()) for line in ax.lines if line.get_marker() == "."] == [59]
    assert "row 1" in [text.get_text() for text in ax.texts]


def test_a_covariance_has_items_but_no_rows(holzinger, rough):
    fit = rough(bfa.factor_analysis(bfa.Covariance(holzinger.cov(), 301), 3))
    legend = bfa.plot_biplot(fit).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Items"]
    assert faults(bfa.plot_scree(fit)) == []
    with pytest.raises(bfa.DataError, match="needs the rows"):
        bfa.plot_biplot(fit, rows=[0])


def test_one_factor_and_none(holzinger, rough):
    one, none = (rough(bfa.factor_analysis(holzinger.to_numpy(), k)) for k in (1, 0))
    labels = bfa.plot_loadings(one, items=[8, 0]).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["8", "0"]
    assert len(bfa.plot_alignment(one).axes) == 2
    with pytest.raises(ValueError, match="needs two factors"):
        bfa.plot_biplot(one)
    with pytest.raises(ValueError, match="no common factors"):
        bfa.plot_loadings(none)
    assert not any(bfa.plot_communality(none).axes[0].containers[0].datavalues > 1e-12)
