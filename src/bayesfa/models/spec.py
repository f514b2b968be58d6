"""A model as plain data, from which both its PyMC form and its sampler are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.data.table import Table
from bayesfa.models import priors
from bayesfa.models.statistics import Rows, centre_and_scale, reduce_table
from bayesfa.tree import settings_of, table_of


@dataclass(frozen=True)
class Options:
    """The choices of a builder, as they are saved with a fit. Items are given by position."""

    n_factors: int
    likelihood: str = "normal"
    standardize: bool = True
    constraint: str = "none"
    anchors: list[int] | None = None
    grow: bool = False
    concentration: tuple[float, float] = priors.CONCENTRATION
    pattern: dict[str, list[int]] | None = None
    correlated: bool = False
    cross_loadings: float = 0.0


@dataclass(frozen=True, eq=False)
class Spec:
    """Which model, on which table. The parameters describe (x - centre) / scale."""

    model: str
    table: Table
    options: Options
    centre: np.ndarray
    scale: np.ndarray
    rows: Rows
    priors: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: str, table: Table, options: Options, priors: Mapping[str, Any] | None = None
    ) -> "Spec":
        """Scale and reduce the table for this model."""
        centre, scale = centre_and_scale(
            table, common=not options.standardize, robust=options.likelihood == "student_t"
        )
        rows = reduce_table(table, centre, scale)
        return cls(model, table, options, centre, scale, rows, dict(priors or {}))

    @classmethod
    def from_fit(cls, fit: xr.DataTree) -> "Spec":
        """Return the model of a fit, without anything that the user changed in it."""
        settings = settings_of(fit)
        return cls.of(settings["model"], table_of(fit), Options(**settings["options"]))

    def on(self, table: Table) -> "Spec":
        """Return the same model of other rows, with their own scaling."""
        return Spec.of(self.model, table, self.options, self.priors)

    @property
    def noise_floor(self) -> float:
        """The constant that keeps the noise variance away from zero."""
        return priors.SHARED_NOISE_FLOOR if self.model == "ppca" else priors.NOISE_FLOOR

    @property
    def has_mean(self) -> np.ndarray:
        """Whether each item's mean is a parameter."""
        moments = self.table.moments
        return ~self.table.is_ordinal & (moments is None or moments.mean is not None)

    @property
    def owners(self) -> np.ndarray:
        """The item of each threshold."""
        categories = sorted(self.table.categories.items())
        return np.array([j for j, labels in categories for _ in labels[1:]], dtype=np.int64)

    @property
    def main(self) -> np.ndarray:
        """The loadings that a confirmatory pattern names, as an (item, factor) mask."""
        main = np.zeros((self.table.n_items, self.options.n_factors), dtype=bool)
        for column, items in enumerate((self.options.pattern or {}).values()):
            main[items, column] = True
        return main

    @property
    def free(self) -> np.ndarray:
        """The loadings of a confirmatory model that are not fixed at zero."""
        return self.main | (self.options.cross_loadings > 0)

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """Labels of the dimensions of the free variables."""
        items, columns = self.table.items, np.arange(self.options.n_factors)
        coords = {"item": items, "column": columns, "column_": columns}
        if self.table.categories:
            coords["continuous_item"] = items[self.has_mean]
            coords["threshold"] = np.array(
                [
                    f"{items[j]}: {below}|{above}"
                    for j, labels in sorted(self.table.categories.items())
                    for below, above in pairwise(labels)
                ]
            )
        if self.options.pattern is not None:
            names = list(self.options.pattern)
            coords["free_loading"] = np.array(
                [f"{items[j]}: {names[c]}" for j, c in np.argwhere(self.free)]
            )
        return coords

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The free variables that a fit keeps, with their dimensions."""
        k, matrix = self.options.n_factors, ("item", "column")
        present: list[tuple[str, tuple[str, ...], Any]] = [
            ("raw_loadings", matrix, k > 0 and self.model != "confirmatory"),
            ("free_loadings", ("free_loading",), self.model == "confirmatory"),
            ("mask", matrix, self.model == "ibp"),
            ("concentration", (), self.model == "ibp"),
            ("column_variance", ("column",), self.model in ("ibp", "confirmatory")),
            ("corr_cholesky", ("column", "column_"), self.options.correlated and k > 1),
            ("noise_variance", () if self.model == "ppca" else ("item",), True),
            (
                "raw_mean",
                ("continuous_item",) if self.table.categories else ("item",),
                self.has_mean.any(),
            ),
            ("raw_thresholds", ("threshold",), self.table.categories),
            ("raw_nu", (), self.options.likelihood == "student_t"),
        ]
        if self.model == "confirmatory" and "loadings" in self.priors:
            present = [entry for entry in present if entry[0] != "column_variance"]
        return {name: dims for name, dims, used in present if used}
