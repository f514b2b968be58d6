"""`summary`: the tables that a paper needs."""

from collections.abc import Sequence

import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import check_fraction, in_data_units
from bayesfa.core.formats import Report, as_html, as_latex, as_markdown, as_text, listed
from bayesfa.core.options import whole_number
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.diagnostics.diagnosis import judge
from bayesfa.report.layout import DEFAULT_TABLES, Layout, heading
from bayesfa.report.tables import Tables

# Rows of a table that `print` and a notebook show.
_SHOWN = 150


class Summary(Tables):
    """The result of `summary`. Print it, export it, or read its DataFrames.

    Attributes
    ----------
    loadings, structure : pandas.DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper`` by item and factor.
        ``loadings["mean"].unstack()`` is the familiar matrix.
    communality, uniqueness, item_mean, item_sd : pandas.DataFrame
        The same columns by item.
    higher_loadings, variance_explained, factor_corr, thresholds, nu : pandas.DataFrame or None
        The same columns. A table that the fit does not have is None.
    salience, membership : pandas.DataFrame
        Item by factor probabilities: of a loading above `salient`, and of the largest loading.
    factor_count, factor_sizes, inclusion, residual_pairs : pandas.DataFrame or None
        For buffet fits.
    diagnosis : Diagnosis
        The result of `diagnose`.
    fit : xarray.DataTree
        The aligned fit that the tables describe.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.diagnosis = judge(self.aligned)

    def _report(self, tables: str | Sequence[str] | None, max_rows: int | None = None) -> Report:
        layout = Layout(self, max_rows)
        names = [tables] if isinstance(tables, str) else tables
        report: Report = [*heading(self.aligned, self.ci_prob), *self.diagnosis.verdict()]
        for name in DEFAULT_TABLES if names is None else names:
            if (grid := layout.grid(name)) is not None:
                # The mark stays with a table that is copied out without the verdict.
                if lost := [f for f in self.diagnosis.undetermined if f in grid.cells]:
                    grid = grid._replace(title=f"{grid.title}. Not found: {listed(lost)}")
                report.append(grid)
            elif names is not None:
                raise ValueError(f"This fit has no {name!r} table. Leave it out.")
        if not self.diagnosis.ok:
            # A long table scrolls the first verdict out of sight.
            report.append("Diagnosis: NOT OK. See the problems above the tables.")
        return report

    def to_text(self, tables: str | Sequence[str] | None = None) -> str:
        """Return the summary as plain text, with every row.

        Parameters
        ----------
        tables : str or list of str, optional
            Which tables follow the heading and the verdict. By default, those that the fit has
            of "factor_count", "factor_sizes", "loadings", "higher_loadings", "variance_explained",
            "factor_corr", "residual_pairs", "thresholds" and "nu". The others are "structure",
            "salience", "membership", "inclusion" and "item_moments".
        """
        return as_text(self._report(tables))

    def to_html(self, tables: str | Sequence[str] | None = None) -> str:
        """Return the summary as HTML. `tables` is as in `to_text`."""
        return as_html(self._report(tables))

    def to_markdown(self, tables: str | Sequence[str] | None = None) -> str:
        """Return the summary as Markdown. `tables` is as in `to_text`."""
        return as_markdown(self._report(tables))

    def to_latex(self, tables: str | Sequence[str] | None = None) -> str:
        """Return the summary as LaTeX for booktabs and longtable. `tables` is as in `to_text`."""
        return as_latex(self._report(tables))

    def __repr__(self) -> str:
        return as_text(self._report(None, _SHOWN))

    def _repr_html_(self) -> str:
        return as_html(self._report(None, _SHOWN))


def summary(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    sort: bool = False,
    hide_below: float = 0.0,
    salient: float = 0.3,
    units: str = "standardised",
    digits: int = 2,
) -> Summary:
    """Summarise a fit: loadings, communalities, variance explained and factor correlations.

    Every printed or exported form names the data, the rotation and the verdict of `diagnose`.

    Parameters
    ----------
    fit : xarray.DataTree
        From `sample` or `align`. Unaligned draws get the default rotation.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    sort : bool, default False
        Group the items by the factor of their largest loading, and order them by its size.
    hide_below : float, default 0
        Leave blank the loadings whose standardised mean is smaller. The DataFrames keep them.
    salient : float, default 0.3
        The size of a standardised loading that the ``salience`` table refers to.
    units : {"standardised", "data"}
        With "data", loadings are in each item's own units per unit of `factor_scores`, and
        communality and uniqueness are variances. Ordinal items stay on their latent scale.
    digits : int, default 2
        Decimals to print. Values in the data's units get one more significant digit than this.

    Returns
    -------
    Summary
        Printable, with the tables as DataFrames, and with ``to_latex``, ``to_markdown``,
        ``to_html`` and ``to_text``.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.align(bfa.sample(model, random_seed=1, progressbar=False), "oblimin")
    >>> result = bfa.summary(fit, sort=True, hide_below=0.3)
    >>> result.loadings.loc[("x5", "F1")].round(1).tolist()
    [0.9, 0.0, 0.8, 0.9]
    >>> latex = result.to_latex(["loadings", "factor_corr"])
    """
    return Summary(
        ci_prob=interval_probability(ci_prob),
        salient=check_fraction(salient, "salient", zero=True),
        data_units=in_data_units(units),
        sort=sort,
        hide_below=check_fraction(hide_below, "hide_below", zero=True),
        digits=whole_number(digits, "digits", 1),
        aligned=AlignedFit(fit),
    )
