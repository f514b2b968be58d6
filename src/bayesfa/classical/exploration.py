"""A first look at a table: whether it has factors, and about how many."""

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bayesfa.classical import retention
from bayesfa.classical.estimators import bartlett_correction
from bayesfa.classical.moments import saturated_moments
from bayesfa.classical.spectrum import spectrum_of, spectrum_of_matrix
from bayesfa.data import prepare
from bayesfa.errors import DataError


class Sphericity(NamedTuple):
    """Bartlett's test that all correlations are zero."""

    chi_square: float
    df: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Exploration:
    """The classical aids for choosing a number of factors.

    Attributes
    ----------
    n_obs, n_items : int
        The number of rows that hold a value, and of items.
    eigenvalues : Series
        The positive eigenvalues of the correlation matrix, indexed from 1.
    kaiser_count : int
        How many of them exceed 1.
    parallel : DataFrame
        For each, the ``mean``, ``lower`` (5%) and ``upper`` (95%) value under independent items.
    parallel_count : int
        Horn's count: how many leading eigenvalues exceed ``upper``.
    map_values : Series
        Velicer's mean squared partial correlation, by the number of components removed, from 0.
    map_count : int
        Where that is smallest.
    kmo : float or None
        The Kaiser-Meyer-Olkin measure. This and the next two are None if the matrix is singular.
    kmo_items : Series or None
        The same for each item.
    bartlett : Sphericity or None
        Bartlett's test: ``chi_square``, ``df`` and ``p_value``.
    notes : tuple of str
        What is not defined for this table, and how its gaps were handled.
    """

    n_obs: int
    n_items: int
    eigenvalues: pd.Series
    kaiser_count: int
    parallel: pd.DataFrame
    parallel_count: int
    map_values: pd.Series
    map_count: int
    kmo: float | None
    kmo_items: pd.Series | None
    bartlett: Sphericity | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        shown = max(self.parallel_count, self.map_count, 5) + 3
        columns = {"eigenvalue": self.eigenvalues, "noise 95%": self.parallel["upper"]}
        table = pd.DataFrame(columns).assign(MAP=self.map_values).head(shown)
        lines = [
            f"{self.n_obs} rows, {self.n_items} items",
            f"Number of factors: parallel analysis {self.parallel_count}, Velicer's MAP "
            f"{self.map_count}, eigenvalues above 1 (Kaiser) {self.kaiser_count}",
        ]
        if self.kmo_items is not None and self.bartlett is not None:
            chi_square, df, p_value = self.bartlett
            p_text = "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"
            lines += [
                f"KMO {self.kmo:.3f}; lowest for {self.kmo_items.idxmin()} "
                f"({self.kmo_items.min():.3f})",
                f"Bartlett's sphericity test: chi-square {chi_square:.1f} on {df} df, p {p_text}",
            ]
        body = table.to_string(float_format="{:.3f}".format, na_rep="", index_names=False)
        return "\n".join([*lines, body, *self.notes])


def explore(
    data: Any,
    *,
    missing_values: Any = None,
    allow: Any = (),
    n_simulations: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
) -> Exploration:
    """Return eigenvalues, the Kaiser count, parallel analysis, MAP, KMO and Bartlett's test.

    Parameters
    ----------
    data : table or Covariance
        Anything that the models take. With gaps, the correlations are the EM estimate.
    missing_values, allow : list, optional
        Codes that mean a gap, and columns to exempt from the input checks.
    n_simulations : int, optional
        Number of tables of noise, with the data's shape and gaps, for the parallel analysis.
        By default 200, and down to 20 where many gaps make each one slow.
    random_seed : int or Generator, optional
        Their seed. The default gives the same result each time.

    Returns
    -------
    Exploration
        Print it for a report.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> found = bfa.explore(bfa.datasets.holzinger_swineford())
    >>> found.parallel_count, found.map_count, round(found.kmo, 2)
    (3, 2, 0.75)
    """
    count = 200 if n_simulations is None else n_simulations
    if not isinstance(count, numbers.Integral) or count < 20:
        raise ValueError(f"n_simulations must be a whole number from 20 up, got {n_simulations!r}.")
    table = prepare(data, missing_values=missing_values, allow=allow)
    n, p = table.n_obs, table.n_items
    rng = np.random.default_rng(random_seed)
    notes = []
    if table.values is not None and np.isnan(table.values).any():
        moments, seen = saturated_moments(table), ~np.isnan(table.values)
        spectrum = spectrum_of_matrix(moments.covariance)
        null = _null_with_gaps(seen, n_simulations, rng)
        covariance = moments.covariance * (n - 1) / n
        ratio = retention.independence_ratio(table.values, np.asarray(moments.mean), covariance)
        notes.append(
            f"{np.count_nonzero(~seen)} cells are empty. The correlations are EM estimates, and "
            f"the {len(null)} tables of noise have the same gaps."
        )
    else:
        spectrum = spectrum_of(table)
        null = np.array([retention.null_eigenvalues(n, p, rng) for _ in range(count)])
        ratio = -n * float(np.log(spectrum.values).sum())

    kmo = kmo_items = bartlett = None
    rank = len(spectrum.values)
    if spectrum.is_singular:
        notes.append(
            f"KMO and Bartlett's test are not defined: the correlation matrix of {p} items has "
            f"rank {rank}, so its other {p - rank} eigenvalues are zero."
        )
    else:
        kmo, per_item = retention.sampling_adequacy(spectrum)
        kmo_items = pd.Series(per_item, pd.Index(table.items, name="item"), name="kmo")
        chi_square, df = float(ratio * bartlett_correction(n, p, 0)), p * (p - 1) // 2
        bartlett = Sphericity(chi_square, df, float(stats.chi2.sf(chi_square, df)))
    if n <= p:
        notes.append("With more items than rows, noise alone exceeds 1: ignore the Kaiser count.")

    index = pd.RangeIndex(1, rank + 1, name="component")
    lower, upper = np.quantile(null[:, :rank], [0.05, 0.95], axis=0)
    band = {"mean": null[:, :rank].mean(axis=0), "lower": lower, "upper": upper}
    partials = retention.average_partials(spectrum)
    return Exploration(
        n_obs=n,
        n_items=p,
        eigenvalues=pd.Series(spectrum.values, index, name="eigenvalue"),
        kaiser_count=int(np.count_nonzero(spectrum.values > 1 + 1e-12)),
        parallel=pd.DataFrame(band, index),
        parallel_count=int(np.cumprod(spectrum.values > upper).sum()),
        map_values=pd.Series(partials, name="map").rename_axis("components removed"),
        map_count=int(partials.argmin()),
        kmo=kmo,
        kmo_items=kmo_items,
        bartlett=bartlett,
        notes=tuple(notes),
    )


def _null_with_gaps(seen: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    if count is None:
        # A step of EM costs each row about the square of its number of gaps.
        work = np.mean(np.sum(~seen, axis=1) ** 2) * min(len(seen), retention.NULL_ROWS)
        count = int(np.clip(3e6 / work, 20, 200))
    try:
        return np.array([retention.null_eigenvalues_with_gaps(seen, rng) for _ in range(count)])
    except np.linalg.LinAlgError as error:
        raise DataError(
            "There are too many gaps for a parallel analysis: with them, even noise has a singular "
            "covariance. Drop the items with the most gaps, or count factors with bayesfa.ibp."
        ) from error
