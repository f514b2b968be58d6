import numpy as np
import pandas as pd
import pytest

from bayesfa.data import datasets


@pytest.fixture
def scores():
    return datasets.holzinger_swineford()


@pytest.fixture
def ratings():
    """300 answers from 1 to 5 to twelve items, q0 to q11, of three correlated traits."""
    rng = np.random.default_rng(1)
    traits = 0.8 * rng.normal(size=(300, 3)) + 0.6 * rng.normal(size=(300, 1))
    latent = 0.7 * np.tile(traits, 4) + 0.7 * rng.normal(size=(300, 12))
    return pd.DataFrame(np.clip(np.round(3 + 1.25 * latent), 1, 5)).add_prefix("q")
