"""The tables of a summary that compare groups or levels, or relate the factors to covariates."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.estimates import describe
from bayesfa.core.formats import Grid, Report
from bayesfa.core.levels import SUFFIX
from bayesfa.core.saved import groups_of, stacked
from bayesfa.core.views import group_labels
from bayesfa.fits.sampled import free_draws
from bayesfa.models.estimands import sd_over_scale
from bayesfa.models.saved_parts import design_of
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import in_pieces
from bayesfa.report.layout import intervals

DEFAULT_DIFFERENCES = ("factor_mean", "factor_sd", "factor_slopes")
DIFFERENCES = (*DEFAULT_DIFFERENCES, "direct_effects")
SHARES = {"icc": "item", "factor_icc": "factor"}
MOST_ITEMS_HOLD = (
    "The search assumes that most items of each factor hold. If most of them shift the same way, "
    "no data can tell that from a difference in the factor."
)


def item_differences(fit: xr.DataTree) -> np.ndarray:
    """Return by (draw, group, item) the differences in means, in SDs of the reference group.

    An ordinal item's is that of its latent response. An item that either group never saw has NaN.
    """
    spec = Spec.from_fit(fit)
    structure, reference, free = spec.structure, spec.design.reference, free_draws(fit, spec)
    uniqueness = stacked(fit, "uniqueness")[:, reference]

    def differences(part: slice) -> np.ndarray:
        some = {name: array[part] for name, array in free.items()}
        matrices = {
            name: structure.matrix(name, some) for name in ("loadings", "effects", "noise", "paths")
        }
        means = structure.item_effects(matrices)[:, :, 0]
        scale = np.sqrt(matrices["noise"][:, reference] / uniqueness[part])
        return (means - means[:, [reference]]) / (scale * sd_over_scale(some)[:, None])[:, None]

    values = in_pieces(differences, len(uniqueness), math.prod(structure.shapes["loadings"]))
    return np.where(structure.seen & structure.seen[reference], values, np.nan)


def _pooled_measurement(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups' average loadings and uniquenesses, in the SDs of the reference group."""
    spec = Spec.from_fit(fit)
    structure, reference = spec.structure, spec.design.reference
    uniqueness = stacked(fit, "uniqueness")
    variance = structure.matrix("noise", free_draws(fit, spec)) / uniqueness
    variance = variance / variance[:, [reference]]
    shares = structure.seen / structure.seen.sum(axis=0)
    loadings = np.einsum(
        "dgjc,dgj,dgc->djc",
        stacked(fit, "loadings"),
        shares * np.sqrt(variance),
        1 / stacked(fit, "factor_sd"),
    )
    return loadings, np.sum(shares * variance * uniqueness, axis=1)


def unmoved_means(fit: xr.DataTree) -> np.ndarray | None:
    """Return by (draw, group, factor) the means that all items would suggest, if none differed.

    They are the least-squares fit of the groups' average loadings to the items' differences in
    means, weighted by the inverse uniquenesses. None if no item may differ.
    """
    design, posterior = design_of(fit), groups_of(fit)["posterior"]
    if "factor_mean" not in posterior or not group_labels(fit) or design.waves or design.from_zero:
        return None
    if not design.searches and not {"intercepts", "loadings"} & set(design.exempt):
        return None
    differences, (loadings, uniqueness) = item_differences(fit), _pooled_measurement(fit)
    weighted, means = loadings / uniqueness[..., None], np.empty_like(stacked(fit, "factor_mean"))
    for g in range(means.shape[1]):
        # An item that the group never saw says nothing, and a factor without items stays put.
        seen = weighted * ~np.isnan(differences[:, g, :, None])
        own = stacked(fit, "factor_mean")[:, g]
        left = np.nan_to_num(differences[:, g]) - np.matvec(loadings, own)
        means[:, g] = own + np.matvec(np.linalg.pinv(seen.mT @ loadings), np.vecmat(left, seen))
    return means


def shared_thresholds(fit: xr.DataTree) -> pd.Index:
    """Return the labels of the thresholds that the model makes equal in all groups."""
    spec = Spec.from_fit(fit)
    cells = spec.structure.matrix("thresholds", free_draws(fit, spec))
    is_shared = (cells == cells[:, :1]).all(axis=(0, 1))
    searched = [own.item for own in spec.structure.candidates if own.kind == "thresholds"]
    is_shared &= ~np.isin(spec.table.threshold_items, searched)
    return groups_of(fit)["posterior"].indexes["threshold"][is_shared]


class GroupTables:
    """The part of a summary about groups and regressors. A table that does not apply is None."""

    fit: xr.DataTree
    ci_prob: float
    digits: int

    def _described(self, name: str, draws: np.ndarray | None = None) -> pd.DataFrame | None:
        """Return the table of a variable, or of other draws with its dimensions."""
        posterior = groups_of(self.fit)["posterior"]
        if name not in posterior:
            return None
        levels = [posterior.indexes[d] for d in posterior[name].dims if d not in ("chain", "draw")]
        codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
        index = pd.MultiIndex(levels, list(codes), names=[level.name for level in levels])
        values = stacked(self.fit, name) if draws is None else draws
        return describe(values, index if levels[1:] else levels[0], self.ci_prob)

    @cached_property
    def factor_mean(self) -> pd.DataFrame | None:
        """Each group's factor means, in SDs of the reference group and as differences from it."""
        return self._described("factor_mean")

    @cached_property
    def _unmoved(self) -> np.ndarray | None:
        return unmoved_means(self.fit)

    @cached_property
    def unmoved_mean(self) -> pd.DataFrame | None:
        """The factor means that all items suggest, if those that differ are taken at face value."""
        return None if self._unmoved is None else self._described("factor_mean", self._unmoved)

    @cached_property
    def mean_moved(self) -> pd.DataFrame | None:
        """How far the items that differ moved each mean: `factor_mean` less `unmoved_mean`."""
        if self._unmoved is None:
            return None
        return self._described("factor_mean", stacked(self.fit, "factor_mean") - self._unmoved)

    @cached_property
    def factor_sd(self) -> pd.DataFrame | None:
        """Each group's factor SDs, as multiples of the reference group's."""
        return self._described("factor_sd")

    @cached_property
    def factor_slopes(self) -> pd.DataFrame | None:
        """SDs of each factor per unit of each covariate."""
        return self._described("factor_slopes")

    @cached_property
    def direct_effects(self) -> pd.DataFrame | None:
        """Units of each item per unit of each regressor, apart from what the factors carry."""
        return self._described("direct_effects")

    @cached_property
    def icc(self) -> pd.DataFrame | None:
        """The share of each item's variance that lies between clusters."""
        return self._described("icc")

    @cached_property
    def factor_icc(self) -> pd.DataFrame | None:
        """The share of each factor's variance that lies between clusters."""
        frame = self._described("factor_icc")
        return None if frame is None else frame[~frame.index.str.endswith(SUFFIX)]

    def _share_table(self, name: str) -> Report:
        """Return one of `SHARES` for the page, or nothing if the fit has no such table."""
        if (frame := getattr(self, name)) is None:
            return []
        effects = groups_of(self.fit)["posterior"].get("direct_effects", 0.0)
        given = ", beside the direct effects" * bool(np.nan_to_num(effects).any())
        title = f"Share of each {SHARES[name]}'s variance that lies between clusters{given}"
        return [
            Grid(title, pd.DataFrame({"ICC": intervals(frame, self.digits, False)}, frame.index))
        ]

    def _differences(self, name: str) -> Report:
        """Return one of `DIFFERENCES` for the page, or nothing if the fit has no such table."""
        frame, design = getattr(self, name), design_of(self.fit)
        if frame is None or frame.empty:
            return []
        caution: Report = (
            [MOST_ITEMS_HOLD]
            if "departure" in groups_of(self.fit)["posterior"] and design.searches
            else []
        )
        if name == "direct_effects":
            title = "Direct effects, in each item's units per unit of the regressor"
            return [Grid(title, self._wide(frame, any_scale=True).T)]
        if name == "factor_slopes":
            whole = "Total effects" if "paths" in groups_of(self.fit)["posterior"] else "Slopes"
            title = f"{whole}, in SDs of the factor per unit of the covariate"
            said = self.factor_mean is not None
            return [Grid(title, self._wide(frame, any_scale=True)), *caution * (not said)]
        if not design.groups:
            return [self._over_time(name, frame), *caution * (name == "factor_mean")]
        reference = design.groups[design.reference]
        if design.waves:
            return [
                self._over_time(name, frame, f" of {reference}"),
                *caution * (name == "factor_mean"),
            ]

        def others(table: pd.DataFrame) -> pd.DataFrame:
            cells = self._wide(table)
            return cells.drop(str(reference), errors="ignore")

        if name == "factor_sd":
            return [Grid(f"Factor SDs, as multiples of those of {reference}", others(frame))]
        given = ", at equal covariates" if design.regressors else ""
        title = f"Factor means, as differences from {reference} in its SDs{given}"
        if self.unmoved_mean is None or self.mean_moved is None:
            return [Grid(title, others(frame)), *caution]
        columns = {"difference": frame, "if no item differed": self.unmoved_mean}
        columns["moved by departures"] = self.mean_moved
        cells = pd.DataFrame({label: others(table).stack() for label, table in columns.items()})
        return [Grid(title, cells.set_axis([f"{g}: {f}" for g, f in cells.index])), *caution]

    def _over_time(self, name: str, frame: pd.DataFrame, whose: str = "") -> Grid:
        """Return the factors' means or SDs, where these are not compared with another group's."""
        cells = self._wide(frame).rename(index={"": "estimate"}).T
        if not design_of(self.fit).waves:
            return Grid("Factor means, in their own SDs", cells)
        if name == "factor_sd":
            return Grid(f"Factor SDs, as multiples of those at the first wave{whose}", cells)
        return Grid(f"Factor means, as changes from the first wave{whose} in its SDs", cells)

    def _wide(self, frame: pd.DataFrame, any_scale: bool = False) -> pd.DataFrame:
        """Return the intervals with the last level of the index in the columns."""
        columns = frame.index.get_level_values(-1).unique()
        cells = np.array(intervals(frame, self.digits, any_scale), dtype=object)
        keys = frame.index[:: len(columns)]
        rows = [", ".join(map(str, key[:-1])) if isinstance(key, tuple) else "" for key in keys]
        return pd.DataFrame(cells.reshape(-1, len(columns)), rows, columns)
