"""`summary`: the tables that a paper needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import check_fraction, in_data_units
from bayesfa.core.formats import Grid, Report, as_html, as_latex, as_markdown, as_text, listed
from bayesfa.core.levels import LEVELS
from bayesfa.core.options import whole_number
from bayesfa.core.saved import settings_of, shown_level, table_of
from bayesfa.core.views import group_labels, has_levels, reference_of
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.diagnosis import Diagnosis
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.diagnostics.judging import judge
from bayesfa.fits.level_views import each_level
from bayesfa.report.differences import (
    DEFAULT_DIFFERENCES,
    DIFFERENCES,
    SHARES,
    GroupTables,
    shared_thresholds,
)
from bayesfa.report.layout import DEFAULT_TABLES, Layout, heading, level_heading
from bayesfa.report.summary_tables import SummaryTables
from bayesfa.report.text_tables import DEFAULT_TEXT_TABLES, TEXT_TABLES, TextTables

# Rows of a table that `print` and a notebook show.
_SHOWN, _SHOWN_GROUPS = 150, 4
# The tables that are the same in all groups.
_SHARED = ("skew", "nu")


def _marked(grid: Grid, undetermined: list[str]) -> Grid:
    """Keep the mark with a table that is copied out without the verdict."""
    lost = [factor for factor in undetermined if factor in grid.cells]
    return grid._replace(title=f"{grid.title}. Not found: {listed(lost)}") if lost else grid


class _Printed(GroupTables, TextTables):
    """The forms in which a summary is shown."""

    diagnosis: Diagnosis

    def _heading(self) -> list[str]:
        raise NotImplementedError

    def _grids(self, name: str, max_rows: int | None) -> list[Grid]:
        raise NotImplementedError

    def _report(self, tables: str | Sequence[str] | None, max_rows: int | None = None) -> Report:
        names = [tables] if isinstance(tables, str) else tables
        report: Report = [*self._heading(), *self.diagnosis.verdict()]
        usual = *SHARES, *DEFAULT_TEXT_TABLES, *DEFAULT_DIFFERENCES, *DEFAULT_TABLES
        for name in usual if names is None else names:
            found = self._table(name, max_rows, is_asked=names is not None)
            if not found and names is not None:
                raise ValueError(f"This fit has no {name!r} table. Leave it out.")
            report += [self._marked(part) if isinstance(part, Grid) else part for part in found]
        if not self.diagnosis.ok:
            # A long table scrolls the first verdict out of sight.
            report.append("Diagnosis: NOT OK. See the problems above the tables.")
        return report

    def _table(self, name: str, max_rows: int | None, *, is_asked: bool) -> Report:
        if name in TEXT_TABLES:
            return self._text_table(name)
        if name in SHARES:
            return self._share_table(name)
        if name not in DIFFERENCES:
            return list(self._grids(name, max_rows))
        # Without groups or waves to compare, the text's own intercepts say more.
        is_repeated = name == "factor_mean" and self.factor_sd is None and not is_asked
        return [] if is_repeated else self._differences(name)

    def _marked(self, grid: Grid) -> Grid:
        return _marked(grid, self.diagnosis.undetermined)

    def to_text(self, tables: str | Sequence[str] | None = None) -> str:
        """Return the summary as plain text, with every row.

        Parameters
        ----------
        tables : str or list of str, optional
            Which tables follow the heading and the verdict. By default, those that the fit has
            of "icc", "factor_icc", "paths", "defined", "r_squared", "factor_moments",
            "factor_mean", "factor_sd", "factor_slopes", "factor_count", "factor_sizes",
            "loadings", "higher_loadings", "variance_explained", "view_variance", "factor_corr",
            "residual_pairs", "thresholds", "skew" and "nu". The others are "parameters",
            "structure", "salience", "membership", "inclusion", "item_moments" and "direct_effects".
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


class Summary(SummaryTables, _Printed):
    """The result of `summary`. Print it, export it, or read its DataFrames.

    Attributes
    ----------
    loadings, structure : pandas.DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper`` by item and factor.
        ``loadings["mean"].unstack()`` is the familiar matrix.
    communality, uniqueness, item_mean, item_sd : pandas.DataFrame
        The same columns by item. None for another model's draws without noise variances.
    higher_loadings, variance_explained, factor_corr, thresholds, nu : pandas.DataFrame or None
        The same columns. A table that the fit does not have is None.
    skew : pandas.DataFrame or None
        The same columns by parameter and item, with ``skewed=``.
    item_scale : pandas.Series
        What each item's mean and SD are of: the data, a log rate, or another response.
    view_variance : pandas.DataFrame or None
        The same columns by view and factor, with ``views=``.
    salience, membership : pandas.DataFrame
        Item by factor probabilities: of a loading above `salient`, and of the largest loading.
    factor_count, factor_sizes, inclusion, residual_pairs : pandas.DataFrame or None
        For buffet fits.
    factor_slopes, direct_effects : pandas.DataFrame or None
        With ``covariates=`` or ``adjust_for=``.
    paths, defined, r_squared, parameters, factor_moments : pandas.DataFrame or None
        Of a text with paths, constraints or ``:=``. ``parameters`` is lavaan's whole table.
    factor_mean, factor_sd : pandas.DataFrame or None
        With ``waves=``: by factor, in SDs of the construct's first wave.
    diagnosis : Diagnosis
        The result of `diagnose`.
    fit : xarray.DataTree
        The aligned fit that the tables describe.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.diagnosis = judge(self.fit)

    def _heading(self) -> list[str]:
        if shown_level(self.fit):
            return level_heading([self.aligned], self.ci_prob)
        return heading(self.aligned, self.ci_prob)

    def _grids(self, name: str, max_rows: int | None) -> list[Grid]:
        grid = Layout(self, max_rows).grid(name)
        return [] if grid is None else [grid]


class GroupSummary(_Printed):
    """The result of `summary` for a fit with groups.

    It has the tables of `Summary`, with a first level ``group``, and these.

    Attributes
    ----------
    factor_mean, factor_sd : pandas.DataFrame or None
        By group and factor, in SDs of the reference group.
    unmoved_mean, mean_moved : pandas.DataFrame or None
        Where items may differ: the means that all items suggest if none did, and `factor_mean`
        less these.
    thresholds : pandas.DataFrame or None
        Those that the groups share are on the reference group's latent scale in every group.
    """

    def __init__(self, fit: xr.DataTree, **options: Any) -> None:
        self.fit, self.ci_prob, self.digits = (
            aligned_whole(fit),
            options["ci_prob"],
            options["digits"],
        )
        self.data_units = options["data_units"]
        self.diagnosis, views = judge(self.fit), AlignedFit.by_group(self.fit)
        tables = [SummaryTables(view, **options) for view in views]
        self._groups = dict(zip(group_labels(fit), tables, strict=True))
        self._reference = tables[reference_of(fit)]
        self._reference.aligned.aligned_here = not settings_of(fit).get("rotation")
        for own in tables:
            own.follow(self._reference)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        first = getattr(self._reference, name)
        if not isinstance(first, pd.DataFrame) or name in _SHARED:
            return first
        frames = {label: getattr(own, name) for label, own in self._groups.items()}
        if name == "thresholds":
            shared = np.c_[first.index.isin(shared_thresholds(self.fit))].repeat(first.shape[1], 1)
            frames = {label: own.mask(shared, first) for label, own in frames.items()}
        return pd.concat(frames, names=["group"])

    def _heading(self) -> list[str]:
        return heading(self._reference.aligned, self.ci_prob, table_of(self.fit))

    def _grids(self, name: str, max_rows: int | None) -> list[Grid]:
        is_cut = max_rows is not None and len(self._groups) > _SHOWN_GROUPS
        grids = []
        for label, own in self._groups.items():
            if (is_cut or name in _SHARED) and own is not self._reference:
                continue
            if (grid := Layout(own, max_rows).grid(name)) is not None:
                where = f", in {label}" + " (the exports hold every group)" * is_cut
                grids.append(grid._replace(title=grid.title + where * (name not in _SHARED)))
        return self._shared_once(grids, max_rows) if name == "thresholds" and grids else grids

    def _shared_once(self, grids: list[Grid], max_rows: int | None) -> list[Grid]:
        """Take the thresholds that all groups share out of their grids, into one of its own."""
        shared, first = (
            shared_thresholds(self.fit),
            Layout(self._reference, max_rows).grid("thresholds"),
        )
        assert first is not None
        label = list(self._groups)[reference_of(self.fit)]
        title = f"{first.title}, shared by all groups, on the latent scale of {label}"
        each = [Grid(title, first.cells[first.cells.index.isin(shared)])]
        each += [own._replace(cells=own.cells.drop(shared, errors="ignore")) for own in grids]
        return [grid for grid in each if len(grid.cells)]


class LevelSummary(_Printed):
    """The result of `summary` for a two-level fit.

    It has the tables of `Summary`, with a first level ``level``, and these. In those of slopes and
    of a text's parameters, a name that both levels have ends in "(between)" at the second.

    Attributes
    ----------
    icc : pandas.DataFrame
        By item, the share of its variance that lies between clusters.
    factor_icc : pandas.DataFrame or None
        The same by factor, if exploratory factors have the same loadings at both levels.
    """

    def __init__(self, fit: xr.DataTree, **options: Any) -> None:
        self.fit, self.data_units = aligned_whole(fit), options["data_units"]
        self.ci_prob, self.digits = options["ci_prob"], options["digits"]
        self.diagnosis = judge(self.fit)
        tables = [SummaryTables(AlignedFit(view), **options) for view in each_level(self.fit)]
        tables[0].aligned.aligned_here = not settings_of(fit).get("rotation")
        self._levels = dict(zip(LEVELS, tables, strict=True))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        each = {level: getattr(own, name) for level, own in self._levels.items()}
        frames = {level: x for level, x in each.items() if isinstance(x, pd.DataFrame | pd.Series)}
        if frames:
            return pd.concat(frames, names=["level"])
        return None if all(own is None for own in each.values()) else each

    def _heading(self) -> list[str]:
        return level_heading([own.aligned for own in self._levels.values()], self.ci_prob)

    def _grids(self, name: str, max_rows: int | None) -> list[Grid]:
        grids = {level: Layout(own, max_rows).grid(name) for level, own in self._levels.items()}
        return [
            grid._replace(title=f"{grid.title}, {level} clusters")
            for level, grid in grids.items()
            if grid is not None
        ]

    def _marked(self, grid: Grid) -> Grid:
        for level, own in self._levels.items():
            if grid.title.endswith(f"{level} clusters"):
                return _marked(grid, undetermined_factors(own.aligned)[0])
        return super()._marked(grid)


def summary(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    sort: bool = False,
    hide_below: float = 0.0,
    salient: float = 0.3,
    units: str = "standardised",
    digits: int = 2,
) -> Summary | GroupSummary | LevelSummary:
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
        Paths and defined parameters are then unstandardised, on the scales that the text gives its
        factors. Another model's loadings without noise variances are always in their own units.
    digits : int, default 2
        Decimals to print. Values in the data's units get one more significant digit than this.

    Returns
    -------
    Summary
        Printable, with the tables as DataFrames, and with ``to_latex``, ``to_markdown``,
        ``to_html`` and ``to_text``. For a fit with groups it is a `GroupSummary`, and for two
        levels a `LevelSummary`.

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
    options: dict[str, Any] = {
        "ci_prob": interval_probability(ci_prob),
        "salient": check_fraction(salient, "salient", zero=True),
        "data_units": in_data_units(units),
        "sort": sort,
        "hide_below": check_fraction(hide_below, "hide_below", zero=True),
        "digits": whole_number(digits, "digits", 1),
    }
    if group_labels(fit):
        return GroupSummary(fit, **options)
    if has_levels(fit):
        return LevelSummary(fit, **options)
    return Summary(AlignedFit(fit, needs_noise=False), **options)
