"""A model as plain data, from which both its PyMC form and its sampler are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.saved import Settings, groups_of, settings_of, whole_table_of
from bayesfa.core.table import Moments, Table
from bayesfa.models import parts
from bayesfa.models.own_priors import unwrapped
from bayesfa.models.parts import searches
from bayesfa.models.parts.part import Arrays, Part, Traits, Variable
from bayesfa.models.structured import checks, quantities
from bayesfa.models.structured.structure import Structure
from bayesfa.models.structured.terms import lay_out
from bayesfa.numerics.rows import Rows, reduce_moments, reduce_rows

_SLOTS = ("loadings", "factors", "noise", "design", "response")
# What a fit's ``options`` say where its parts have no such field.
_UNUSED_OPTIONS = {
    "constraint": "none",
    "anchors": None,
    "grow": False,
    "concentration": (1.0, 1.0),
    "pattern": None,
    "correlated": False,
    "cross_loadings": 0.0,
}
# A fit without parts holds the draws of a model that was built elsewhere.
_OUTSIDE = Traits("outside", "Outside factor model", rotation="varimax", n_parameters=np.nan)
# 80% of a normal variable lies within 1.2816 SDs. The median deviation of ratings is too often 0.
ROBUST_SHARE, _ROBUST_SDS = 0.8, 1.2816


def centre_and_scale(table: Table, *, common: bool, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from each column and divide it by: 0 and 1 for ordinal ones.

    With `common`, all columns share their root mean square scale. With `robust`, outliers do
    not set the scale, and so not the prior either.
    """
    if table.moments is not None:
        known = table.moments.mean
        centre = np.zeros(table.n_items) if known is None else known
        scale = np.sqrt(np.diag(table.moments.covariance))
    else:
        values = table.require_rows("Scaling")
        centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
        if robust:
            centre = np.nanmedian(values, axis=0)
            spread = np.nanquantile(np.abs(values - centre), ROBUST_SHARE, axis=0) / _ROBUST_SDS
            scale = np.where(spread > 0, spread, scale)
    if common:
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    # Leaving rows out can make a column constant.
    scale = np.where(scale > 0, scale, 1.0)
    return np.where(table.is_ordinal, 0.0, centre), np.where(table.is_ordinal, 1.0, scale)


@dataclass(frozen=True, eq=False)
class Spec:
    """A table and the parts of its model. The parameters describe (x - centre) / scale.

    `priors` holds those of the user's priors that no part can express. `scaling` is a centre and
    scale to use in place of the table's own.
    """

    table: Table
    loadings: parts.Free | parts.Pattern | parts.Buffet
    noise: parts.PerItem = field(default_factory=parts.PerItem)
    factors: parts.Orthogonal = field(default_factory=parts.Orthogonal)
    response: parts.Normal | parts.StudentT | parts.Ordinal = field(default_factory=parts.Normal)
    design: parts.OneGroup = field(default_factory=parts.OneGroup)
    priors: Mapping[str, Any] = field(default_factory=dict)
    scaling: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def from_fit(cls, fit: xr.DataTree) -> "Spec":
        """Return the model of a fit, with the priors that it was drawn under, but no edits."""
        settings, chosen = settings_of(fit), {}
        if not settings["parts"]:
            raise ValueError(
                "This needs the model of the fit, and these draws come from a model that bayesfa "
                "did not build. Use PyMC's and ArviZ's functions with that model."
            )
        for slot, name in settings["parts"].items():
            kind = getattr(parts, name)
            names = {f.name for f in fields(kind)} & set(settings["options"])
            chosen[slot] = kind(**{name: settings["options"][name] for name in names})
        return cls(whole_table_of(fit), **chosen)

    def settings(self) -> Settings:
        """Return what `from_fit` reads."""
        names = {slot: type(getattr(self, slot)).__name__ for slot in _SLOTS}
        return {"model": self.traits.model, "parts": names, "options": self.options}

    def with_priors(self, priors: Mapping[str, Any] | None) -> "Spec":
        """Return the model with a user's priors, inside the parts wherever they fit."""
        if not isinstance(priors, Mapping | None):
            raise TypeError(f"priors must be a dict of distributions by name, not {priors!r}.")
        left = {key: prior for key, prior in (priors or {}).items() if prior is not None}
        kinds = list(self.structure.shares) if self.is_structured else []
        dims = {v.key: v.dims for v in self.variables.values() if v.key}
        valid = sorted([*dims, *(searches.KEYS if kinds else ())])
        if unknown := [key for key in left if key not in valid]:
            raise ValueError(f"This model has no prior called {unknown[0]!r}. Choose from {valid}.")
        if {"loadings", "column_variance"} <= set(left):
            raise ValueError("A prior for 'loadings' leaves no 'column_variance'. Give only one.")
        for key in set(left) & set(dims):
            left[key] = unwrapped(left[key], dims[key], self.coords)
        if "noise_variance" in left and self.is_structured:
            left["noise_variance"] = unwrapped(left["noise_variance"], ("item",), self.coords)
        of_searches = searches.take_search_priors(left, kinds)
        chosen = {
            slot: getattr(self, slot).taking(self, left).searching_with(of_searches)
            for slot in _SLOTS
        }
        return replace(self, **chosen, priors=left)

    def on(self, table: Table, *, same_scaling: bool = False) -> "Spec":
        """Return the same model of other rows."""
        return replace(self, table=table, scaling=self._scaling if same_scaling else None)

    def with_loadings(self, **changes: Any) -> "Spec":
        """Return the model with other options for its loadings, without reducing the rows again."""
        spec = replace(self, loadings=replace(self.loadings, **changes))
        vars(spec).update(_scaling=self._scaling, rows=self.rows)
        return spec

    @property
    def parts(self) -> list[Part]:
        """The parts, in the order of their variables."""
        return [getattr(self, slot) for slot in _SLOTS]

    @property
    def k(self) -> int:
        """Number of columns of the loadings."""
        return self.loadings.n_factors

    @cached_property
    def options(self) -> dict[str, Any]:
        """The fields of all the parts."""
        return reduce(dict.__or__, map(vars, self.parts), _UNUSED_OPTIONS)

    @property
    def is_structured(self) -> bool:
        """Whether the parts are written as a `Structure`, and not each on its own."""
        return any(part.structured for part in self.parts)

    @cached_property
    def structure(self) -> Structure:
        """The parameters of a structured model, and the cells that they fill."""
        checks.check_width(self.table.n_items)
        if self.table.moments is None:
            self.table.require_rows("A model with groups, covariates, constraints or pairs")
        return lay_out(self)

    @cached_property
    def traits(self) -> Traits:
        """What the parts tell the readers of a fit."""
        traits = reduce(
            lambda traits, part: part.describe(self, traits), self.parts, Traits("", "")
        )
        if not self.is_structured:
            return traits
        has_data = self.table.values is not None or self.table.moments is not None
        count = checks.count_parameters(self, self.structure) if has_data else np.nan
        return traits._replace(n_parameters=count)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The free variables that a fit keeps."""
        if self.is_structured:
            return self.structure.variables
        return reduce(dict.__or__, (part.variables(self) for part in self.parts))

    @cached_property
    def part_coords(self) -> Arrays:
        """Labels of the dimensions that the parts bring."""
        columns, names = np.arange(self.k), [f"F{c + 1}" for c in range(self.k)]
        coords = {"item": self.table.items, "column": columns, "column_": columns}
        coords["factor"] = np.array(names, dtype=str)
        return reduce(dict.__or__, (part.coords(self) for part in self.parts), coords)

    @cached_property
    def coords(self) -> Arrays:
        """Labels of all the dimensions."""
        return self.part_coords | (self.structure.coords if self.is_structured else {})

    def prior_slopes(self, free: Arrays) -> Arrays:
        """Return `Part.prior_slopes` for the whole model."""
        if self.is_structured:
            return quantities.prior_slopes(self, self.structure, free)
        return reduce(dict.__or__, (part.prior_slopes(self, free) for part in self.parts))

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a free variable."""
        return tuple(len(self.coords[dim]) for dim in self.variables[name].dims)

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        robust, common = self.response.robust, not self.noise.standardize
        return self.scaling or centre_and_scale(self.table, common=common, robust=robust)

    @property
    def centre(self) -> np.ndarray:
        """What is subtracted from each column."""
        return self._scaling[0]

    @property
    def scale(self) -> np.ndarray:
        """What each column is then divided by."""
        return self._scaling[1]

    def _reduced(self, moments: Moments | None, at: Any = slice(None)) -> Rows:
        centre, scale = self._scaling
        if moments is None:
            values = self.table.require_rows("Reducing the table")
            return reduce_rows(values[at], self.design.matrix(self.table)[at], centre, scale)
        mean = None if moments.mean is None else (moments.mean - centre) / scale
        return reduce_moments(moments.n_obs, moments.covariance / np.outer(scale, scale), mean)

    @cached_property
    def rows(self) -> Rows:
        """The standardised table, in as few rows as possible."""
        return self._reduced(self.table.moments)

    @property
    def group_of_rows(self) -> np.ndarray:
        """The position of each row's group."""
        return np.zeros(self.table.n_obs, int) if self.table.group is None else self.table.group

    @cached_property
    def group_rows(self) -> list[Rows]:
        """Each group's `rows`."""
        if self.table.group_moments is not None:
            return list(map(self._reduced, self.table.group_moments))
        groups = range(len(self.options.get("groups", ())))
        return [self._reduced(None, self.table.group == g) for g in groups] or [self.rows]

    @cached_property
    def has_mean(self) -> np.ndarray:
        """Whether each item's mean is a parameter."""
        moments = self.table.moments
        return ~self.table.is_ordinal & (moments is None or moments.mean is not None)

    @cached_property
    def owners(self) -> np.ndarray:
        """The item of each threshold."""
        categories = sorted(self.table.categories.items())
        return np.array([j for j, labels in categories for _ in labels[1:]], dtype=np.int64)


def require_posterior(fit: xr.DataTree, purpose: str) -> None:
    """Refuse draws from the prior."""
    if settings_of(fit)["sampling"]["sampler"] == "prior":
        raise ValueError(
            f"{purpose} needs a posterior, and these draws are from the prior alone. Pass the "
            "result of bayesfa.sample."
        )


def traits_of(fit: xr.DataTree) -> Traits:
    """Return what is known of a fit's model, allowing for the user's edits."""
    settings = settings_of(fit)
    traits = Spec.from_fit(fit).traits if settings["parts"] else _OUTSIDE
    if settings["sampling"]["sampler"] == "prior":
        traits = traits._replace(title=f"THE PRIOR ONLY. {traits.title}", is_prior=True)
    if not settings["changes"]:
        return traits
    edits, posterior = settings["edits"], groups_of(fit)["posterior"]
    noise = posterior[settings.get("sources", {}).get("noise_variance", "noise_variance")]
    # Known noise variances are so many parameters fewer. Other ties are beyond counting.
    known = edits["fixed"] == ["noise_variance"] and not noise.std(("chain", "draw")).max() > 1e-12
    fewer = noise[0, 0].size if known else np.nan if edits["fixed"] else 0
    return traits._replace(
        remarks=(*traits.remarks, f"changed ({', '.join(settings['changes'])})"),
        n_parameters=traits.n_parameters - fewer,
        noise_floor=0.0
        if "noise_variance" in edits["priors"] + edits["fixed"]
        else traits.noise_floor,
        family=traits.family and (traits.family, *settings["changes"]),
    )
