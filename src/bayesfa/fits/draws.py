"""`Draws`: a fit decoded once into plain arrays, whatever its model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import groups_of, reading_of, settings_of, stacked, table_of
from bayesfa.core.table import Table
from bayesfa.core.views import require_one_group
from bayesfa.fits.parameters import Parameters, SkewedItems
from bayesfa.numerics.families import Transformation
from bayesfa.numerics.given_items import score_covariance
from bayesfa.numerics.low_rank import Gaps, LowRank, log_density, row_distances, row_log_densities
from bayesfa.numerics.pieces import chunks, spread_evenly
from bayesfa.numerics.residual_columns import residual_columns, through_columns

type Items = slice | np.ndarray
_ALL = slice(None)
# The variables of a posterior that are fields of `Draws` as they stand.
_REPORTED = (
    "loadings",
    "uniqueness",
    "item_sd",
    "factor_corr",
    "item_mean",
    "thresholds",
    "nu",
    "n_factors",
    "noise_ratio",
)


@dataclass(frozen=True, eq=False)
class Draws:
    """The posterior with chains and draws joined on the first axis. Absent variables are None.

    Every covariance, density and score follows from `standardised`. A row with the centred
    `regressors` u has the mean ``item_mean + u @ effects``, and its scores on the reference group's
    scale are ``origin + u @ slopes + unit * factors``.
    """

    items: pd.Index
    factors: pd.Index
    loadings: np.ndarray
    uniqueness: np.ndarray
    item_sd: np.ndarray
    factor_corr: np.ndarray | None = None
    item_mean: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    nu: np.ndarray | None = None
    n_factors: np.ndarray | None = None
    noise_ratio: np.ndarray | None = None
    # The correlations of the residuals of these pairs of items, named or searched.
    pair_corr: np.ndarray | None = None
    pairs: tuple[Any, ...] = ()
    # So many of the last factors only stand for columns.
    n_observed: int = 0
    effects: np.ndarray | None = None
    slopes: np.ndarray | None = None
    origin: np.ndarray | None = None
    unit: np.ndarray | None = None
    # By (row, regressor). This is the only array whose first axis is not that of the draws.
    regressors: np.ndarray | None = None
    # Whether the means depend on regressors of which no rows were given.
    lacks_rows: bool = False
    # The constants of `Table.skewed`, and by (draw, skew or tail, skewed item) their parameters.
    skewed: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    skew: np.ndarray | None = None

    @classmethod
    def of(
        cls, fit: xr.DataTree, rows: Table | None = None, *, needs_noise: bool = True
    ) -> "Draws":
        """Read a fit without groups, or the view of one group, without copying its arrays.

        Without `rows` the draws are standardised as they are reported. With them they know each
        row's mean, and are standardised by what varies around it. Unless the reader
        `needs_noise`, the loadings of another model may come alone: see `has_noise`.
        """
        settings, posterior = settings_of(fit), groups_of(fit)["posterior"]
        is_bare = settings["model"] == "outside" and "uniqueness" not in posterior
        if (reason := settings.get("unreadable")) and (needs_noise or not is_bare):
            raise ValueError(reason)
        require_one_group(fit)
        arrays = {name: stacked(fit, name) for name in _REPORTED if name in posterior}
        if is_bare:
            unknown = np.broadcast_to(np.nan, arrays["loadings"].shape[:2])
            arrays |= {"uniqueness": unknown, "item_sd": unknown}
        if (reading := reading_of(fit)).pairs:
            names = [name for name in ("residual_corr", "searched_corr") if name in posterior]
            arrays["pair_corr"] = np.hstack([stacked(fit, name) for name in names])
        labels = posterior.indexes["item"], posterior.indexes["factor"]
        draws = cls(*labels, pairs=reading.pairs, n_observed=reading.n_observed, **arrays)  # type: ignore[arg-type]
        if "raw_skew" in posterior:
            skew = np.stack([stacked(fit, "raw_skew"), stacked(fit, "raw_skew_tail")], axis=1)
            draws = replace(draws, skewed=table_of(fit).skewed, skew=skew)
        has_regressors = "direct_effects" in posterior
        if rows is None:
            return replace(draws, lacks_rows=has_regressors)
        if "factor_sd" in posterior:
            draws = replace(draws, unit=stacked(fit, "factor_sd"))
        if "factor_mean" in posterior:
            draws = replace(draws, origin=stacked(fit, "factor_mean") * draws._score_sd())
        return draws._given_regressors(fit, rows) if has_regressors else draws

    def _score_sd(self) -> np.ndarray:
        """Return by (draw, 1) a score's SD, in which the factors' means and slopes are reported."""
        if self.nu is None:
            return np.ones((len(self), 1))
        return np.sqrt(self.nu / (self.nu - 2))[:, None]

    def _given_regressors(self, fit: xr.DataTree, rows: Table) -> "Draws":
        """Add the rows' regressors, and standardise again by what the covariates leave."""
        rows.require_rows("A model with covariates or adjust_for=")
        regressors = rows.regressors - np.array(reading_of(fit).regressor_centre)
        effects = stacked(fit, "direct_effects")
        if "factor_slopes" not in groups_of(fit)["posterior"]:
            return replace(self, effects=effects, regressors=regressors)

        # The covariates are the first regressors, and the only ones that move the factors.
        slopes = stacked(fit, "factor_slopes") * self._score_sd()[:, None]
        slopes = np.pad(slopes, [(0, 0), (0, effects.shape[1] - slopes.shape[1]), (0, 0)])
        unit = np.ones((len(self), len(self.factors))) if self.unit is None else self.unit
        effects = effects + (slopes / unit[:, None]) @ self.loadings.mT * self.scale()[:, None]

        residual = stacked(fit, "factor_residual")
        variance = np.vecdot(self.loadings @ residual, self.loadings) + self.uniqueness
        item_sd, factor_sd = np.sqrt(variance), np.sqrt(np.diagonal(residual, 0, 1, 2))
        thresholds = self.thresholds
        if thresholds is not None:
            thresholds = thresholds / item_sd[:, rows.threshold_items]
        return replace(
            self,
            loadings=self.loadings * factor_sd[:, None] / item_sd[..., None],
            uniqueness=self.uniqueness / variance,
            item_sd=self.item_sd * np.where(rows.is_ordinal, 1, item_sd),
            factor_corr=residual / factor_sd[:, None] / factor_sd[..., None],
            thresholds=thresholds,
            effects=effects / np.where(rows.is_ordinal, item_sd, 1)[:, None],
            slopes=slopes,
            unit=unit * factor_sd,
            regressors=regressors,
        )

    def __len__(self) -> int:
        return len(self.loadings)

    @property
    def has_noise(self) -> bool:
        """Whether the noise is known. If not it is NaN, and the loadings are not standardised."""
        return not np.isnan(self.uniqueness[:1, :1]).any()

    def take(self, part: slice | np.ndarray) -> "Draws":
        """Return some of the draws."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "regressors"}
        arrays = {name: a[part] for name, a in given.items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def thinned(self, most: int) -> "Draws":
        """Return at most so many evenly spaced draws."""
        return self if most >= len(self) else self.take(spread_evenly(len(self), most))

    def pieces(self, values_each: int = 0) -> Iterator["Draws"]:
        """Yield all draws, a few at a time. Each needs its loadings and so many more values."""
        return map(self.take, chunks(len(self), self.loadings[0].size + values_each))

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of Phi, which turns the first columns' z into the factors."""
        if self.factor_corr is None:
            k = self.loadings.shape[2]
            return np.broadcast_to(np.eye(k), (len(self), k, k))
        return np.linalg.cholesky(self.factor_corr)

    def structure(self, items: Items = _ALL) -> np.ndarray:
        """Return L Phi, the correlations of these items with the factors."""
        loadings = self.loadings[:, items]
        return loadings if self.factor_corr is None else loadings @ self.factor_corr

    @cached_property
    def _residual_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns and the diagonal of what the latent factors leave."""
        pairs, corr, variance = (
            np.array(self.pairs, int).reshape(-1, 2),
            self.pair_corr,
            self.uniqueness,
        )
        if self.n_observed:
            pairs, corr, variance = through_columns(self._observed_columns(), variance, pairs, corr)
        assert corr is not None
        shared, own = residual_columns(len(self.items), pairs, corr)
        return shared * np.sqrt(variance)[..., None], variance * own

    def _observed_columns(self) -> np.ndarray:
        return self.loadings @ self.root[..., -self.n_observed :]

    def standardised(self, items: Items = _ALL) -> tuple[np.ndarray, np.ndarray]:
        """Return C and d such that the correlations of these items are C C' + diag(d).

        The first columns of C are the factors, made uncorrelated. Any further ones are residual.
        An observed factor counts as residual and leaves its own column empty, since no integral
        over the scores could follow an item without noise.
        """
        loadings = self.loadings[:, items]
        columns = loadings if self.factor_corr is None else loadings @ self.root
        if not self.pairs and not self.n_observed:
            return columns, self.uniqueness[:, items]
        columns = columns * (np.arange(len(self.factors)) < len(self.factors) - self.n_observed)
        shared, own = (array[:, items] for array in self._residual_columns)
        return np.concatenate([columns, shared], axis=2), own

    def implied(self, left: Items = _ALL, right: Items = _ALL) -> np.ndarray:
        """Return the model's correlations by (draw, left item, right item)."""
        at = np.arange(len(self.items))
        block = self.standardised(left)[0] @ self.standardised(right)[0].mT
        block[:, *np.intersect1d(at[left], at[right], True, return_indices=True)[1:]] = 1.0
        return block

    def scale(self, items: Items = _ALL) -> np.ndarray:
        """Return the items' SDs, or for Student-t rows the roots of the scale matrix's diagonal."""
        sd = self.item_sd[:, items]
        return sd if self.nu is None else sd * np.sqrt(1 - 2 / self.nu)[:, None]

    def low_rank(self) -> LowRank:
        """Return each draw's mean and covariance, or scale matrix, in the data's own units.

        The mean is that of a row whose regressors are at their centre.
        """
        if self.lacks_rows:
            raise ValueError(
                "In a model with covariates or adjust_for=, each row has a mean of its own, and "
                "this result does not allow for that."
            )
        scale, (columns, noise) = self.scale(), self.standardised()
        mean = np.zeros_like(scale) if self.item_mean is None else self.item_mean
        # The likelihood of a standardised PPCA has the noise from before its calibration.
        noise = noise if self.noise_ratio is None else noise / self.noise_ratio
        return LowRank(mean, columns * scale[..., None], noise * scale**2)

    def coefficients(self) -> np.ndarray:
        """Return by (draw, 1 + regressor, item) the means at the centre, and then the effects."""
        mean = self.low_rank().mean[:, None]
        return mean if self.effects is None else np.concatenate([mean, self.effects], axis=1)

    def margin(self, items: np.ndarray, cuts: np.ndarray | None = None) -> "Draws":
        """Return the law of some items, on columns that no longer name factors.

        It keeps the thresholds that `cuts` selects.
        """

        def part(array: np.ndarray | None, at: np.ndarray | None) -> np.ndarray | None:
            return None if array is None or at is None else array[..., at]

        columns, noise = self.standardised(items)
        skewed = {i: self.skewed[j] for i, j in enumerate(items.tolist()) if j in self.skewed}
        among = np.searchsorted(sorted(self.skewed), items[list(skewed)]) if skewed else None
        return Draws(
            self.items[items],
            pd.RangeIndex(columns.shape[2]),
            columns,
            noise,
            self.item_sd[:, items],
            item_mean=part(self.item_mean, items),
            thresholds=part(self.thresholds, cuts),
            nu=self.nu,
            noise_ratio=part(self.noise_ratio, items),
            effects=part(self.effects, items),
            regressors=self.regressors,
            lacks_rows=self.lacks_rows,
            skewed=skewed,
            skew=part(self.skew, among),
        )

    def averaged(self, is_ordinal: np.ndarray) -> "Draws":
        """Return one law for all rows, once continuous items are moved to the regressors' mean.

        Ordinal answers cannot be moved, so for their responses the regressors become further
        columns. That law has no thresholds.
        """
        if self.regressors is None or self.effects is None:
            return self
        centre = self.regressors.mean(axis=0)
        mean = self.item_mean + centre @ self.effects
        if not is_ordinal.any():
            return replace(self, item_mean=mean, effects=None, slopes=None, regressors=None)
        spread = np.linalg.qr((self.regressors - centre) / np.sqrt(len(self.regressors)), mode="r")
        added = (spread @ self.effects * is_ordinal).mT
        (columns, noise), sd = self.standardised(), np.sqrt(1 + np.sum(added**2, axis=-1))
        columns = np.concatenate([columns, added], axis=-1) / sd[..., None]
        labels, mean = (self.items, pd.RangeIndex(columns.shape[2])), np.where(is_ordinal, 0, mean)
        return Draws(*labels, columns, noise / sd**2, self.item_sd, item_mean=mean)

    def score_variance(self, items: Items = _ALL) -> np.ndarray:
        """Return by (draw, factor) the variance that these normal items leave to the scores."""
        k, doubt = len(self.factors), score_covariance(*self.standardised(items))
        return np.vecdot(self.root @ doubt[:, :k, :k], self.root)

    def skews(self) -> list[SkewedItems | None]:
        """Return each draw's transformation of the skewed items, or None without any."""
        if self.skew is None:
            return [None] * len(self)
        at = np.array(sorted(self.skewed))
        centre, scale, floor = np.transpose([self.skewed[j] for j in at])
        return [SkewedItems(at, Transformation(centre, scale, floor, *own)) for own in self.skew]

    def each(self, factors: Items = slice(0)) -> Iterator[Parameters]:
        """Yield one draw at a time, for conditioning on rows and reading out these factors."""
        for some in self.pieces():
            (means, columns, noises), skews = some.low_rank(), some.skews()
            root = some.root if some.unit is None else some.root * some.unit[..., None]
            residual = columns.shape[2] - len(self.factors)
            readouts = np.pad(root[:, factors], [(0, 0), (0, 0), (0, residual)])
            # Most columns of a buffet draw are empty.
            for d, used in enumerate(columns.any(axis=1) | readouts.any(axis=1)):
                mean = np.array(means[d])
                origin = 0.0 if some.origin is None else some.origin[d, factors]
                if some.effects is not None:
                    mean = mean + some.regressors @ some.effects[d]
                if some.slopes is not None:
                    origin = origin + some.regressors @ some.slopes[d][:, factors]
                yield Parameters(
                    mean,
                    np.ascontiguousarray(columns[d][:, used]),
                    np.ascontiguousarray(noises[d]),
                    np.ascontiguousarray(readouts[d][:, used]),
                    None if some.nu is None else float(some.nu[d]),
                    np.empty(0) if some.thresholds is None else some.thresholds[d],
                    origin,
                    skews[d],
                )

    def row_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Return the (draw, row) log density of continuous rows, with NaN for their gaps.

        It is in the data's units. With regressors, these must be the draws' own rows.
        """
        result = np.empty((len(self), len(values)))
        if self.regressors is not None or self.skew is not None:
            columns = np.array(values.T, order="C")
            gaps, cells = Gaps.of(columns), np.sum(~np.isnan(values), axis=1)
            for d, draw in enumerate(self.each()):
                residuals = np.array((draw.responses(values) - draw.mean).T, order="C")
                distance, log_det = row_distances(residuals, gaps, draw.loadings, draw.noise)
                result[d] = log_density(distance, log_det, cells, draw.nu) + draw.log_jacobian(
                    values
                )
            return result
        density = row_log_densities(values, self.take(slice(1)).low_rank().mean[0])
        # The densities are computed four draws at a time.
        for part in chunks(len(self), values.shape[1] * (len(self.factors) + 1), unit=4):
            some = self.take(part)
            density(some.low_rank(), some.nu, result[part])
        return result
