"""The tables of a summary that hold a text's own parameters: paths, definitions and the rest."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.estimates import crossed, describe
from bayesfa.core.formats import Grid, Report
from bayesfa.core.levels import Levels, plain
from bayesfa.core.saved import SHOWN, groups_of, settings_of, shown_level, stacked
from bayesfa.core.views import group_labels
from bayesfa.models.estimands import Estimands, TextValues
from bayesfa.models.saved_parts import design_of, parts_of
from bayesfa.report.layout import intervals
from bayesfa.rotation.pointing import estimates_of

DEFAULT_TEXT_TABLES = ("paths", "defined", "r_squared", "factor_moments")
TEXT_TABLES = (*DEFAULT_TEXT_TABLES, "parameters")
_TITLES = {
    "paths": "Paths",
    "defined": "Defined parameters",
    "parameters": "Parameters",
    "factor_moments": "Intercepts and residual variances of the factors",
}


class TextTables:
    """The part of a summary that follows the model's text. A table that does not apply is None."""

    fit: xr.DataTree
    ci_prob: float
    digits: int
    data_units: bool

    @cached_property
    def _asked(self) -> Estimands | None:
        parts = parts_of(self.fit)
        if not parts or not parts.factors.estimands:
            return None
        asked = Estimands(**parts.factors.estimands)
        if not (shown := shown_level(self.fit)):
            return asked
        of_place = Levels(**parts.design.levels).of_place
        terms = {name: at for name, at in asked.terms.items() if of_place(*at) == shown.level}
        return asked._replace(terms=terms, paths=[path for path in asked.paths if path in terms])

    @cached_property
    def _estimates(self) -> TextValues:
        return estimates_of(self.fit)

    def _by_group(self, draws: np.ndarray, names: list[str], name: str) -> pd.DataFrame:
        """Describe (draw, group, name) values, for all groups or for the one that is shown."""
        index = pd.Index([*map(plain, names)] if shown_level(self.fit) else names, name=name)
        if group_labels(self.fit):
            groups = groups_of(self.fit)["posterior"].indexes["group"]
            return describe(draws, crossed(groups, index), self.ci_prob)
        shown = settings_of(self.fit).get(SHOWN, 0) if draws.shape[1] > 1 else 0
        return describe(draws[:, shown], index, self.ci_prob)

    @cached_property
    def paths(self) -> pd.DataFrame | None:
        """The regressions: standardised, or in the text's units."""
        if not self._asked or not (names := list(self._asked.paths)):
            return None
        if self.data_units:
            return self._by_group(self._estimates.of(names, data_units=True), names, "path")
        draws = stacked(self.fit, "paths")
        return self._by_group(draws.reshape(len(draws), -1, len(names)), names, "path")

    @cached_property
    def defined(self) -> pd.DataFrame | None:
        """The ``:=`` lines, from standardised parameters or from those in the text's units."""
        if not self._asked or not self._asked.definitions:
            return None
        draws = stacked(self.fit, "defined")
        if self.data_units:
            draws = self._estimates.reported(data_units=True)["defined"]
        index = pd.Index(list(self._asked.definitions), name="definition")
        return describe(draws, index, self.ci_prob)

    @cached_property
    def parameters(self) -> pd.DataFrame | None:
        """Every parameter, under its formula: standardised, or in the text's units."""
        if not self._asked:
            return None
        names = list(self._asked.terms)
        draws = self._estimates.of(names, data_units=self.data_units)
        return self._by_group(draws, names, "parameter")

    def _terms(self, *matrices: str) -> dict[str, tuple[int, int]]:
        terms = self._asked.terms if self._asked else {}
        return {
            name: (row, col) for name, (matrix, row, col) in terms.items() if matrix in matrices
        }

    @cached_property
    def r_squared(self) -> pd.DataFrame | None:
        """The share of variance that is explained in each variable with a regression."""
        regressed = [path.split(" ~ ")[0] for path in (self._asked.paths if self._asked else ())]
        variances = self._terms("variance", "noise")
        if not (names := [x for x in dict.fromkeys(regressed) if f"{x} ~~ {x}" in variances]):
            return None
        return self._by_group(
            1 - self._estimates.of([f"{x} ~~ {x}" for x in names]), names, "variable"
        )

    @cached_property
    def factor_moments(self) -> pd.DataFrame | None:
        """The factors' intercepts and variances in the text's units, as a growth curve has them."""
        p = groups_of(self.fit)["posterior"].sizes["item"]
        names = [name for name, (d, to) in self._terms("effects").items() if not d and to >= p]
        if (
            not names
            or not design_of(self.fit).from_zero
            or "factor_mean" not in groups_of(self.fit)["posterior"]
        ):
            return None
        names += self._terms("variance")
        return self._by_group(self._estimates.of(names, data_units=True), names, "parameter")

    def _text_table(self, name: str) -> Report:
        """Return one of `TEXT_TABLES` for the page, or nothing if the fit has no such table."""
        if (frame := getattr(self, name)) is None:
            return []
        own = (self.data_units and name != "r_squared") or name == "factor_moments"
        cells = np.array(intervals(frame, self.digits, own), dtype=object)
        rows = frame.index.get_level_values(-1).unique()
        columns = design_of(self.fit).groups if frame.index.nlevels > 1 else ["estimate"]
        units = "in the data's units" if own else "standardised"
        title = f"{_TITLES[name]} ({units})" if name in _TITLES else "Share of variance explained"
        return [Grid(title, pd.DataFrame(cells.reshape(len(columns), -1).T, rows, columns))]
