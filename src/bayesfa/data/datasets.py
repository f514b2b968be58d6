"""Data sets that come with the package."""

from importlib.resources import files

import pandas as pd


def holzinger_swineford() -> pd.DataFrame:
    """Return the scores of 301 pupils on nine tests of mental ability.

    ``x1`` to ``x3`` are visual tests, ``x4`` to ``x6`` verbal tests, and ``x7`` to ``x9`` tests
    of speed. The data are from Holzinger and Swineford (1939); these numbers are the ones
    distributed with the MIT-licensed package semopy.

    Returns
    -------
    DataFrame
        One row per pupil and one column per test.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> bfa.datasets.holzinger_swineford().shape
    (301, 9)
    """
    with files("bayesfa.data").joinpath("holzinger_swineford.csv").open() as file:
        return pd.read_csv(file)
