import numpy as np
import pytest

from bayesfa.data import datasets


@pytest.fixture
def scores():
    return datasets.holzinger_swineford()


@pytest.fixture
def gappy(scores):
    """The scores with a fifth of the cells removed."""
    return scores.mask(np.random.default_rng(0).random(scores.shape) < 0.2)


@pytest.fixture
def wide():
    """40 rows of 120 items with two strong factors."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(40, 2)) @ rng.normal(size=(2, 120)) + rng.normal(size=(40, 120))
