"""A first look at a table: whether it has factors, and about how many."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bayesfa.classical import retention
from bayesfa.classical.estimators import bartlett_correction
from bayesfa.classical.moments import check_pairs, saturated_moments
from bayesfa.classical.spectrum import NEGLIGIBLE, Spectrum, spectrum_of, spectrum_of_matrix
from bayesfa.core.errors import DataError
from bayesfa.data import Table, prepare
from bayesfa.numerics.polychoric import latent_matrix

# Fewer tables of noise have no 95% quantile, and more hardly move it.
_FEWEST, _MOST = 20, 200
# The default number of tables keeps the work, in steps of EM or in pairs of cells, to seconds.
_EM_WORK, _ORDINAL_WORK = 3e6, 1e8
# Solving for one polychoric correlation costs about as much as counting this many rows.
_SOLVING_ROWS = 3000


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
        Bartlett's test: ``chi_square``, ``df`` and ``p_value``. None also with ordinal items.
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
        if (kmo := self.kmo_items) is not None:
            lines.append(f"KMO {self.kmo:.3f}; lowest for {kmo.idxmin()} ({kmo.min():.3f})")
        if self.bartlett is not None:
            chi_square, df, p_value = self.bartlett
            p = "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"
            lines.append(
                f"Bartlett's sphericity test: chi-square {chi_square:.1f} on {df} df, p {p}"
            )
        body = table.to_string(float_format="{:.3f}".format, na_rep="", index_names=False)
        return "\n".join([*lines, body, *self.notes])


def explore(
    data: Any,
    *,
    ordinal: bool | str | Iterable[Any] = False,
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
    ordinal : bool, "auto" or list of column names
        The items that are ordered categories, as for the models. They get polychoric
        correlations, and polyserial ones with continuous items.
    missing_values, allow
        As in `factor_analysis`: codes that mean a gap, and columns to exempt from the checks.
    n_simulations : int, optional
        Number of tables of noise, with the data's shape and gaps, for the parallel analysis.
        By default 200, and down to 20 where many gaps or ordinal items make each one slow.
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
    count = n_simulations
    if count is not None and (not isinstance(count, numbers.Integral) or count < _FEWEST):
        raise ValueError(f"n_simulations must be a whole number from {_FEWEST} up, got {count!r}.")
    table = prepare(data, ordinal=ordinal, missing_values=missing_values, allow=allow)
    n, p = table.n_obs, table.n_items
    has_gaps = table.values is not None and np.isnan(table.values).any()
    estimate = _polychoric if table.categories else _with_gaps if has_gaps else _complete
    spectrum, null, ratio, notes = estimate(table, count, np.random.default_rng(random_seed))

    kmo = kmo_items = bartlett = None
    rank = len(spectrum.values)
    if spectrum.is_singular:
        notes.append(
            f"KMO and Bartlett's test are not defined: the correlation matrix of {p} items has "
            f"only {rank} positive eigenvalues."
        )
    else:
        kmo, per_item = retention.sampling_adequacy(spectrum)
        kmo_items = pd.Series(per_item, pd.Index(table.items, name="item"), name="kmo")
        if ratio is not None:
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
        kaiser_count=int(np.count_nonzero(spectrum.values > 1 + NEGLIGIBLE)),
        parallel=pd.DataFrame(band, index),
        parallel_count=int(np.cumprod(spectrum.values > upper).sum()),
        map_values=pd.Series(partials, name="map").rename_axis("components removed"),
        map_count=int(partials.argmin()),
        kmo=kmo,
        kmo_items=kmo_items,
        bartlett=bartlett,
        notes=tuple(notes),
    )


# The correlations, the eigenvalues of noise, the likelihood ratio to independence, and notes.
type _Estimate = tuple[Spectrum, np.ndarray, float | None, list[str]]


def _complete(table: Table, count: int | None, rng: np.random.Generator) -> _Estimate:
    spectrum, n = spectrum_of(table), table.n_obs
    null = [retention.null_eigenvalues(n, table.n_items, rng) for _ in range(count or _MOST)]
    return spectrum, np.array(null), -n * float(np.log(spectrum.values).sum()), []


def _with_gaps(table: Table, count: int | None, rng: np.random.Generator) -> _Estimate:
    moments, values, n = saturated_moments(table), table.require_rows("EM"), table.n_obs
    seen = ~np.isnan(values)
    # A step of EM costs each row about the square of its number of gaps.
    work = np.mean(np.sum(~seen, axis=1) ** 2) * min(n, retention.NULL_ROWS)
    count = count or int(np.clip(_EM_WORK / work, _FEWEST, _MOST))
    try:
        null = [retention.null_eigenvalues_with_gaps(seen, rng) for _ in range(count)]
    except np.linalg.LinAlgError as error:
        raise DataError(
            "There are too many gaps for a parallel analysis: with them, even noise has a singular "
            "covariance. Drop the items with the most gaps, or count factors with bayesfa.ibp."
        ) from error
    covariance = moments.covariance * (n - 1) / n
    ratio = retention.independence_ratio(values, np.asarray(moments.mean), covariance)
    note = (
        f"{np.count_nonzero(~seen)} cells are empty. The correlations are EM estimates, and "
        f"the {count} tables of noise have the same gaps."
    )
    return spectrum_of_matrix(covariance), np.array(null), ratio, [note]


def _polychoric(table: Table, count: int | None, rng: np.random.Generator) -> _Estimate:
    check_pairs(table)
    values, is_ordinal = table.require_rows("A polychoric correlation"), table.is_ordinal
    work = table.n_items**2 / 2 * (table.n_obs + _SOLVING_ROWS)
    count = count or int(np.clip(_ORDINAL_WORK / work, _FEWEST, _MOST))
    null = [retention.null_eigenvalues_ordinal(values, is_ordinal, rng) for _ in range(count)]
    note = (
        f"{is_ordinal.sum()} items are ordinal. Their correlations are polychoric or polyserial, "
        f"from the rows that hold both items, and the {count} tables of noise shuffle each item's "
        "answers. Bartlett's test does not hold for such correlations."
    )
    return spectrum_of_matrix(latent_matrix(values, is_ordinal)), np.array(null), None, [note]
