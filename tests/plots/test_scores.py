import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bayesfa as bfa
from bayesfa.plots.names import Names

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit(holzinger_fit):
    return holzinger_fit.isel(draw=slice(25))


def test_each_label_gets_the_scores_of_its_own_rows(fit):
    labels = pd.Series(np.repeat(["$b$", "a", None], [100, 200, 1]), name="site")
    ax = bfa.plot_scores(fit, labels.sample(frac=1, random_state=0), factors=["F3", "F1"]).axes[0]
    scores = bfa.factor_scores(fit)["score"].sel(factor=["F3", "F1"]).values
    for dots, expected in zip(ax.collections, np.split(scores, [100, 300]), strict=True):
        np.testing.assert_allclose(dots.get_offsets(), expected)
    texts = ax.get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["$b$", "a", "no label"]
    assert not texts[0].get_parse_math()


@pytest.mark.parametrize("factors", [["F1", "F2"], ["F2"]])
def test_the_key_says_what_it_is_and_hides_no_row(fit, factors):
    figure = bfa.plot_scores(fit, factors=factors)
    figure.canvas.draw()
    ax = figure.axes[0]
    (key,) = ax.artists
    assert key.findobj(Text)[0].get_text().startswith("Key: the 89% credible")
    box, points = key.get_window_extent(), ax.transData.transform(ax.collections[0].get_offsets())
    assert ax.bbox.y0 < box.y0 < box.y1 < points[:, 1].min()


def test_numbers_get_a_scale_and_one_factor_gets_strips(fit, holzinger):
    dots = bfa.plot_scores(fit, holzinger["x1"].to_numpy()).axes[0].collections[0]
    np.testing.assert_allclose(dots.get_array(), holzinger["x1"])
    ax = bfa.plot_scores(fit, holzinger["x1"] > 5, factors="F2").axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["False", "True"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Conscientiousness"],
        ["low", "Conscientiousness"],
        ["worst_concave_", "points"],
        ["Selbst-", "wirksamkeit"],
        ["0.123456789012345"],
        ["我喜欢和很多人在一起参加各种", "聚会"],
    ],
)
def test_a_label_never_breaks_inside_a_word(lines):
    label = (" " if lines[0] == "low" else "").join(lines)
    assert Names.wrapped([label], 14).texts == ["\n".join(lines)]


def test_labels_that_cannot_be_shown_are_refused(fit):
    with pytest.raises(ValueError, match="301 rows"):
        bfa.plot_scores(fit, ["a", "b"])
    with pytest.raises(ValueError, match="301 different"):
        bfa.plot_scores(fit, np.arange(301).astype(str))
