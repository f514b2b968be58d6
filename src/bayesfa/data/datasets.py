"""Data sets that come with the package."""

from importlib.resources import files

import pandas as pd

from bayesfa.core.options import true_or_false


def holzinger_swineford(*, background: bool = False) -> pd.DataFrame:
    """Return the scores of 301 pupils on nine tests of mental ability.

    ``x1`` to ``x3`` are visual tests, ``x4`` to ``x6`` verbal tests, and ``x7`` to ``x9`` tests
    of speed. The data are from Holzinger and Swineford (1939); these numbers are the ones
    distributed with the MIT-licensed package semopy.

    Parameters
    ----------
    background : bool
        Whether to add each pupil's ``school`` (Grant-White or Pasteur), ``sex`` (female or male)
        and ``age`` in years.

    Returns
    -------
    DataFrame
        One row per pupil and one column per test.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> bfa.datasets.holzinger_swineford().shape
    (301, 9)
    >>> bfa.datasets.holzinger_swineford(background=True)["school"].value_counts().to_dict()
    {'Pasteur': 156, 'Grant-White': 145}
    """
    with files("bayesfa.data").joinpath("holzinger_swineford.csv").open() as file:
        table = pd.read_csv(file)
    if not true_or_false(background, "background"):
        return table.drop(columns=["school", "sex", "months"])
    return table.assign(age=table["months"] / 12).drop(columns="months")


def political_democracy() -> pd.DataFrame:
    """Return measures of industrialisation and democracy in 75 developing countries.

    ``x1`` to ``x3`` measure industrialisation in 1960. ``y1`` to ``y4`` rate democracy in 1960, and
    ``y5`` to ``y8`` are the same ratings in 1965. The data are from Bollen (1989); these numbers
    are the ones distributed with the MIT-licensed package semopy.

    Returns
    -------
    DataFrame
        One row per country.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> bfa.datasets.political_democracy().shape
    (75, 11)
    """
    with files("bayesfa.data").joinpath("political_democracy.csv").open() as file:
        return pd.read_csv(file)
