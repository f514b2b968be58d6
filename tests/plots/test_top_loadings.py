"""`plot_loadings(top=)` draws what `top_items` lists."""

import numpy as np
import pytest
from matplotlib import pyplot

import bayesfa as bfa
from tests.plots.legibility import faults

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit(holzinger_fit):
    return bfa.align(holzinger_fit.isel(draw=slice(25)))


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_each_panel_has_its_own_largest_loadings(fit):
    figure, listed = bfa.plot_loadings(fit, top=4), bfa.top_items(fit, 4)
    for ax in figure.axes:
        own = listed.loc[ax.get_title()]
        assert names(ax) == own.index.tolist()
        limits = np.array(ax.collections[-1].get_segments())[..., 0]
        np.testing.assert_allclose(limits, own[["lower", "upper"]])
    assert not faults(figure)


def test_items_narrow_the_choice_and_each_factor_needs_its_axes(fit):
    ax = pyplot.subplots()[1]
    bfa.plot_loadings(fit, top=5, items=["x1", "x5"], factors=["F1"], ax=ax)
    assert names(ax) == ["x5", "x1"]
    with pytest.raises(ValueError, match="needs 3 Axes, not 1"):
        bfa.plot_loadings(fit, top=2, ax=ax)
    with pytest.raises(ValueError, match="top must be"):
        bfa.plot_loadings(fit, top=0)
