"""The parameters of a model's text, as lavaan gives them: standardised, or in the data's units.

The sampled factors have scales of their own. A factor's unit in the text follows from the cell that
the text fixes to set it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesfa.models.arithmetic import Step, evaluate
from bayesfa.models.parts import NO_VARIANCE, UNIT_NOISE
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays

# The matrix, the row and the column of a cell, as in `Tied`.
Place = tuple[str, int, int]


class Setter(NamedTuple):
    """A cell that the text fixes at a `value`, and so sets the unit of some (group, factor)s.

    In the text's units the cell is proportional to this `power` of that unit. The members of a
    noise variance are (group, item)s.
    """

    members: Sequence[Sequence[int]]
    group: int
    place: Place
    value: float
    power: int


class Estimands(NamedTuple):
    """What a text asks for. A fit saves these fields in `Factors.estimands`.

    Attributes
    ----------
    terms
        The place of each parameter, by its formula, such as ``f2 ~ f1``.
    paths
        The formulas of the regressions, and of loadings that no other variable holds.
    labels, definitions
        The formula and the group of each label, and each ``:=`` line, after those that it uses.
    units, setters
        Each factor's unit before the setters have acted, and those in the order in which they do.
    order
        The groups in the text's order, if ``c(...)`` or the origin of the means depends on it.
    is_theta
        Whether every ordinal item's unit is the SD of its residual, and not of its response.
    """

    terms: Mapping[str, Place]
    paths: Sequence[str]
    labels: Mapping[str, tuple[str, int]]
    definitions: Mapping[str, Sequence[Step]]
    units: Sequence[float]
    setters: Sequence[Sequence[Any]]
    order: Sequence[int]
    is_theta: bool = False


class _Multipliers(NamedTuple):
    """What the sampled items, factors and regressors are multiplied by, by (draw, group, ...)."""

    items: np.ndarray
    factors: np.ndarray
    regressors: np.ndarray


def covariate_covariance(spec: Spec) -> np.ndarray:
    """Return the covariance of the standardised covariates within each group."""
    n, q = spec.structure.shapes["loadings"][0], spec.design.n_covariates
    if not q:
        return np.zeros((n, 0, 0))
    if spec.levels:
        return np.array([spec.levels.covariates])
    design, table = spec.design_matrix[:, 1 : 1 + q], spec.table
    members = [table.group_of_rows == g for g in range(n)]
    each = [np.cov(design[own].T, ddof=0, aweights=table.weight[own]) for own in members]
    return np.array([np.atleast_2d(covariance) for covariance in each])


def sd_over_scale(free: Arrays) -> np.ndarray:
    """Return by draw the SD of a row around its mean over its scale, which is 1 if it is normal."""
    if "raw_nu" not in free:
        return np.ones(len(free["noise_variance"]))
    return np.sqrt(1 + 2 / free["raw_nu"])


class TextValues:
    """The estimands of some draws. `signs` point the factors, by (draw, group, factor)."""

    def __init__(self, spec: Spec, free: Arrays, signs: np.ndarray | float = 1.0) -> None:
        spec = spec.stacked
        self.spec, self.structure, self.free, self.signs = spec, spec.structure, free, signs
        self.asked, self.p = Estimands(**spec.factors.estimands), spec.table.n_items
        self.matrices = self.structure.matrices(free)
        self.covariance = self.structure.factor_covariance(self.matrices)
        self.spread = sd_over_scale(free)[:, None]

    @cached_property
    def _item_variance(self) -> np.ndarray:
        loadings, k = self.matrices["loadings"], self.spec.k
        return np.vecdot(loadings @ self.covariance[..., :k, :k], loadings) + self.matrices["noise"]

    @cached_property
    def _standard(self) -> _Multipliers:
        """The units in which every variable has the variance 1, with what covariates explain."""
        among = covariate_covariance(self.spec)

        def per_sd(variance: np.ndarray, effects: np.ndarray) -> np.ndarray:
            slopes = effects[:, :, 1 : 1 + among.shape[1]]
            explained = np.sum(among @ slopes * slopes, axis=-2)
            return (variance * self.spread[..., None] ** 2 + explained) ** -0.5

        variances = np.diagonal(self.covariance, 0, -2, -1)
        factors = per_sd(variances, self.structure.factor_effects(self.matrices))
        items = per_sd(self._item_variance, self.structure.item_effects(self.matrices))
        # A covariate may be constant within a group, and its standardised slope is then 0.
        with np.errstate(divide="ignore"):
            regressors = np.diagonal(among, 0, -2, -1) ** -0.5
        return _Multipliers(items, factors * self.signs, regressors[None])

    @cached_property
    def text_units(self) -> _Multipliers:
        """The units of the text. That of a latent response is its SD, or its residual's."""
        spec = self.spec
        own_sd = sd = np.sqrt(
            self.matrices["noise"] if self.asked.is_theta else self._item_variance
        )
        if spec.design.invariance != "configural":
            sd = np.broadcast_to(sd[:, [spec.design.anchor]], sd.shape)
        tied = [j for matrix, _, j, *_ in spec.design.tied if matrix == "noise"]
        of_ordinal = np.where(np.isin(np.arange(self.p), tied), UNIT_NOISE**-0.5, 1 / sd)
        items = np.where(spec.table.is_ordinal, of_ordinal, spec.scale)
        if spec.levels:
            items = items[..., spec.levels.item_of] * spec.levels.ratio
        units = _Multipliers(
            items,
            np.ones(self.covariance.shape[:-1]) * self.asked.units * self.signs,
            np.reshape(spec.design.regressor_scale, (1, 1, -1)),
        )
        # An item that departs from its common loading does not take the factor's unit along.
        common = self
        if "departure_on" in self.free and self.free["departure_on"].any():
            common = TextValues(spec, self.free | {"departure_on": 0 * self.free["departure_on"]})
        for members, g, place, value, power in map(Setter._make, self.asked.setters):
            if place[0] == "noise":
                units.items[:, *np.transpose(members)] = value**0.5 / own_sd[:, [g], place[1]]
            else:
                ratio = value / common._value(place, units)[:, [g]]
                units.factors[:, *np.transpose(members)] *= ratio ** (1 / power)
        return units

    @cached_property
    def _left(self) -> np.ndarray:
        return self.structure.left_variance(self.matrices)

    @cached_property
    def _corr(self) -> Arrays:
        structure, matrices = self.structure, self.matrices
        return {
            "links": structure.disturbance_corr(matrices),
            "pairs": structure.residual_corr(matrices),
        }

    def _value(self, place: Place, units: _Multipliers) -> np.ndarray:
        """Return a parameter by (draw, group)."""
        matrix, row, column = place
        if matrix == "effects":
            return self._effect(row, column, units)
        if matrix == "thresholds":
            unit = units.items[..., self.spec.table.threshold_items[row]]
            return self.matrices[matrix][..., row] * unit
        own = units.items if matrix in ("loadings", "noise", "pairs") else units.factors
        if matrix in ("loadings", "paths"):
            cell = self.matrices[matrix][..., row, column]
            return cell * own[..., row] / units.factors[..., column]
        variance = self.matrices["noise"] if own is units.items else self._left
        sds = [variance[..., at] ** 0.5 * own[..., at] * self.spread for at in (row, column)]
        if matrix in ("noise", "variance"):
            return sds[0] ** 2
        if matrix == "pairs":
            row, column = map(self.structure.paired.index, (row, column))
        return self._corr[matrix][..., row, column] * sds[0] * sds[1]

    def _effect(self, row: int, column: int, units: _Multipliers) -> np.ndarray:
        spec, effects = self.spec, self.matrices["effects"][..., column]
        is_item = column < self.p
        unit = units.items[..., column] if is_item else units.factors[..., column - self.p]
        if row:
            return effects[..., row] * unit / units.regressors[..., row - 1]
        # An intercept is the value where the regressors of the text's own slopes are 0.
        slopes = {d for m, _, d, to, *_ in spec.design.tied if (m, to) == ("effects", column) and d}
        means = np.divide(spec.design.regressor_centre, spec.design.regressor_scale)
        at_zero = effects[..., 0] - sum(effects[..., d] * means[d - 1] for d in slopes)
        return (at_zero + (spec.centre[column] / spec.scale[column] if is_item else 0)) * unit

    def of(self, formulas: Sequence[str], *, data_units: bool = False) -> np.ndarray:
        """Return some parameters by (draw, group, parameter)."""
        return self.at([self.asked.terms[formula] for formula in formulas], data_units=data_units)

    def at(self, places: Sequence[Place], *, data_units: bool = False) -> np.ndarray:
        """Return the parameters at some places, by (draw, group, place)."""
        units, each = self.text_units if data_units else self._standard, []
        for matrix, row, column in places:
            value = self._value((matrix, row, column), units)
            if matrix in ("links", "pairs") and not data_units:
                diagonal = "variance" if matrix == "links" else "noise"
                shares = (self._value((diagonal, at, -1), units) for at in (row, column))
                value = value / np.sqrt(next(shares) * next(shares))
            elif matrix in ("noise", "variance"):
                # What stands for a variance of 0 is given as that.
                value = value * (self.matrices[matrix][..., row] > 1.5 * NO_VARIANCE)
            each.append(value)
        return np.stack(each, axis=-1)

    def reported(self, *, data_units: bool = False) -> Arrays:
        """Return the "paths" by (draw, group, path) and what is "defined", if the text has any."""
        asked, reported = self.asked, {}
        if asked.paths:
            reported["paths"] = self.of(asked.paths, data_units=data_units)
        values = {
            label: self.of([formula], data_units=data_units)[:, g, 0]
            for label, (formula, g) in asked.labels.items()
        }
        for name, steps in asked.definitions.items():
            values[name] = np.broadcast_to(evaluate(steps, values), len(self.spread))
        if asked.definitions:
            reported["defined"] = np.column_stack([values[name] for name in asked.definitions])
        return reported
