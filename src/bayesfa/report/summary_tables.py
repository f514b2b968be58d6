"""The tables of a summary, each computed when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesfa.core.estimates import COLUMNS, crossed, describe, moments_and_limits
from bayesfa.core.saved import groups_of, shown_level, stacked, whole_table_of
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.fits.draws import Draws
from bayesfa.numerics.pieces import in_pieces
from bayesfa.report.factor_counts import factor_count, factor_count_prior, probabilities

# A searched pair that is less probable than this is left to `departures`.
_LISTED_PAIR = 0.25

TOTAL = "(total)"
MINOR = "(minor columns)"
# The prior of the count is simulated with about so many draws times items, within these limits.
_PRIOR_VALUES, _PRIOR_DRAWS = 2_000_000, (1000, 4000)


@dataclass(eq=False, repr=False)
class SummaryTables:
    """The posterior of an aligned fit as DataFrames. A table that does not apply is None."""

    aligned: AlignedFit
    ci_prob: float
    salient: float
    data_units: bool
    sort: bool
    hide_below: float
    digits: int

    def __post_init__(self) -> None:
        self.fit, self.factors = self.aligned.fit, self.aligned.factors
        self._draws, self._k = self.aligned.draws, self.aligned.k
        self.has_noise = self._draws.has_noise
        self.data_units = self.data_units or not self.has_noise
        self._order = self.aligned.indicators
        if self.sort and self._k:
            self._order = self.aligned.grouped(self._order, np.arange(self._k))
        self.items = self._draws.items[self._order]

    def follow(self, other: "SummaryTables") -> None:
        """Put the items in the order that another group's tables have."""
        self._order, self.items = other._order, other.items

    def _over_items(self, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        n, p, k = self._draws.loadings.shape
        return in_pieces(compute, p, n * max(k, 1) // 4)

    def _scale(self, items: slice) -> np.ndarray:
        return self._draws.item_sd[:, items] if self.data_units else np.ones((1, 1))

    def _per_score(self, items: slice) -> np.ndarray:
        """Return the units of a loading. Student-t scores have scale 1, not variance 1."""
        return self._draws.scale(items) if self.data_units and self.has_noise else np.ones((1, 1))

    def _by_item(self, draws: Callable[[slice], np.ndarray]) -> pd.DataFrame:
        values = self._over_items(lambda part: moments_and_limits(draws(part), self.ci_prob))
        return pd.DataFrame(values[self._order], self.items, COLUMNS)

    def _by_item_and_factor(self, draws: Callable[[slice], np.ndarray]) -> pd.DataFrame:
        values = self._over_items(
            lambda part: moments_and_limits(
                draws(part)[..., : self._k] * self._per_score(part)[..., None], self.ci_prob
            )
        )
        values = values.reshape(len(self._draws.items), self._k, len(COLUMNS))[self._order]
        index = crossed(self.items, self.factors)
        return pd.DataFrame(values.reshape(-1, len(COLUMNS)), index, COLUMNS)

    def _matrix(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values[self._order], self.items, self.factors)

    def _sizes(self, items: slice) -> np.ndarray:
        return np.abs(self._draws.loadings[:, items, : self._k])

    @cached_property
    def loadings(self) -> pd.DataFrame:
        """Pattern loadings, by item and factor."""
        return self._by_item_and_factor(lambda part: self._draws.loadings[:, part])

    @cached_property
    def standardised_means(self) -> pd.DataFrame:
        """Posterior means of the standardised loadings, as an item by factor matrix."""
        return self._matrix(self.aligned.means)

    @cached_property
    def structure(self) -> pd.DataFrame:
        """Correlations of items with factors; in the data's units, slopes on each factor alone."""
        return self._by_item_and_factor(self._draws.structure)

    @cached_property
    def salience(self) -> pd.DataFrame | None:
        """Probability that the size of each standardised loading exceeds `salient`."""
        if not self.has_noise:
            return None
        shares = self._over_items(lambda part: (self._sizes(part) > self.salient).mean(axis=0))
        return self._matrix(shares)

    @cached_property
    def membership(self) -> pd.DataFrame:
        """Probability that a factor has the item's largest loading, a general factor apart."""
        groups = self.aligned.groups(np.arange(self._k))

        def shares(part: slice) -> np.ndarray:
            sizes = self._sizes(part)[..., groups]
            return ((sizes == sizes.max(-1, keepdims=True, initial=0)) & (sizes > 0)).mean(axis=0)

        return pd.DataFrame(self._over_items(shares)[self._order], self.items, self.factors[groups])

    @cached_property
    def communality(self) -> pd.DataFrame | None:
        """Each item's common share of variance; its common variance in the data's units."""
        if not self.has_noise:
            return None
        unique = self._draws.uniqueness
        return self._by_item(lambda part: (1 - unique[:, part]) * self._scale(part) ** 2)

    @cached_property
    def uniqueness(self) -> pd.DataFrame | None:
        """Each item's unique share of variance; its unique variance in the data's units."""
        if not self.has_noise:
            return None
        return self._by_item(lambda part: self._draws.uniqueness[:, part] * self._scale(part) ** 2)

    @cached_property
    def item_mean(self) -> pd.DataFrame | None:
        """Model-implied means, on each `item_scale`."""
        mean = self._draws.item_mean
        return None if mean is None else self._by_item(lambda part: mean[:, part])

    @cached_property
    def item_sd(self) -> pd.DataFrame | None:
        """Model-implied standard deviations, on each `item_scale`."""
        if not self.has_noise:
            return None
        return self._by_item(lambda part: self._draws.item_sd[:, part])

    @cached_property
    def variance_explained(self) -> pd.DataFrame | None:
        """Each factor's share of the total variance, in the chosen units, and the sum."""
        if not self.has_noise or not len(self._order):
            return None

        def shares(draws: Draws) -> np.ndarray:
            variance = draws.item_sd**2 if self.data_units else np.ones_like(draws.item_sd)
            weights = variance * np.isin(np.arange(len(draws.items)), self._order)
            weights = weights / weights.sum(axis=1, keepdims=True)
            shares = (weights[:, None, :] @ (draws.loadings * draws.structure()))[:, 0]
            return shares if self.aligned.is_counted else shares[:, : self._k]

        return self._with_total(np.concatenate([shares(some) for some in self._draws.pieces()]))

    @cached_property
    def view_variance(self) -> pd.DataFrame | None:
        """By view, each factor's share of its standardised items' variance, and the sum."""
        if not (views := self.aligned.traits.views):
            return None
        shares = stacked(self.fit, "view_variance")
        each = {name: self._with_total(shares[:, v]) for v, name in enumerate(views)}
        return pd.concat(each, names=["view"])

    def _with_total(self, values: np.ndarray) -> pd.DataFrame:
        """Describe (draw, column) shares of variance, with a buffet's minor columns together."""
        columns = dict(zip(self.factors, values.T, strict=False))
        if values.shape[1] > self._k:
            columns[MINOR] = values[:, self._k :].sum(axis=1)
        columns[TOTAL] = values.sum(axis=1)
        index = pd.Index(list(columns), name="factor")
        return describe(np.column_stack(list(columns.values())), index, self.ci_prob)

    @cached_property
    def factor_corr(self) -> pd.DataFrame | None:
        """Correlations by pair of factors. None if the factors are orthogonal."""
        corr, k = self._draws.factor_corr, self._k
        if corr is None or k < 2:
            return None
        index = crossed(self.factors, self.factors.rename("factor_"))
        return describe(corr[:, :k, :k], index, self.ci_prob)

    @cached_property
    def higher_loadings(self) -> pd.DataFrame | None:
        """Standardised loadings of the factors, by factor and higher factor."""
        if (higher := self.fit["posterior"].indexes.get("higher_factor")) is None:
            return None
        draws = stacked(self.fit, "higher_loadings")[:, : self._k]
        used = draws.any(axis=(0, 1))
        return describe(draws[..., used], crossed(self.factors, higher[used]), self.ci_prob)

    @cached_property
    def thresholds(self) -> pd.DataFrame | None:
        """Cut points of the ordinal items, on the standardised latent scale."""
        if self._draws.thresholds is None:
            return None
        index = groups_of(self.fit)["posterior"].indexes["threshold"]
        return describe(self._draws.thresholds, index, self.ci_prob)

    @cached_property
    def item_scale(self) -> pd.Series:
        """What each item's mean, SD and unstandardised loadings are of."""
        table, scales = self.aligned.table, np.full(len(self.items), "data", dtype=object)
        if shown := shown_level(self.fit):
            scales[whole_table_of(self.fit).is_ordinal[shown.items]] = "latent response"
        scales[list(table.categories)] = "latent response"
        scales[list(table.counts)] = "log rate" + " at offset 0" * (table.offset is not None)
        scales[list(table.skewed)] = "transformed"
        return pd.Series(scales[self._order], self.items, name="scale")

    @cached_property
    def skew(self) -> pd.DataFrame | None:
        """The two parameters of each skewed item's transformation, by parameter and item."""
        if (draws := self._draws.skew) is None:
            return None
        items = self._draws.items[sorted(self._draws.skewed)]
        return describe(
            draws, crossed(pd.Index(["skew", "tail"], name="parameter"), items), self.ci_prob
        )

    @cached_property
    def nu(self) -> pd.DataFrame | None:
        """Degrees of freedom of Student-t rows."""
        nu = self._draws.nu
        return None if nu is None else describe(nu, pd.Index(["nu"]), self.ci_prob)

    @cached_property
    def factor_count(self) -> pd.DataFrame | None:
        """Buffet: the prior and the posterior of the count, and its posterior in each chain."""
        if not self.aligned.is_counted:
            return None
        posterior, counts = factor_count(self.fit), groups_of(self.fit)["posterior"]["n_factors"]
        draws = int(np.clip(_PRIOR_VALUES // len(self.items), *_PRIOR_DRAWS))
        chains = {
            f"chain {chain}": probabilities(values, len(posterior) - 1)
            for chain, values in zip(counts["chain"].to_numpy(), counts.to_numpy(), strict=True)
        }
        prior = factor_count_prior(self.fit, draws=draws)
        return pd.DataFrame({"prior": prior, "posterior": posterior} | chains)

    @cached_property
    def inclusion(self) -> pd.DataFrame | None:
        """Unrotated buffet: the probability that each loading is not zero."""
        if not self.aligned.is_sparse:
            return None
        return self._matrix(self._over_items(lambda part: (self._sizes(part) > 0).mean(axis=0)))

    @cached_property
    def factor_sizes(self) -> pd.DataFrame | None:
        """Buffet: each column's kind, presence, expected salient items and share of variance."""
        if not self.aligned.is_counted:
            return None
        loadings, alignment = self._draws.loadings, self.aligned.alignment
        salient = self._over_items(lambda at: (np.abs(loadings[:, at]) > self.salient).mean(axis=0))
        shares = groups_of(self.fit)["posterior"]["variance_explained"].mean(["chain", "draw"])
        columns = {
            "kind": alignment["kind"].to_numpy(),
            "presence": alignment["presence"].to_numpy(),
            "salient_items": salient.sum(axis=0),
            "variance_explained": shares.to_numpy(),
        }
        return pd.DataFrame(columns, self._draws.factors)

    @cached_property
    def residual_pairs(self) -> pd.DataFrame | None:
        """Residual correlations: named, found by a search, or a buffet's two-item columns."""
        draws = self._draws
        if draws.pair_corr is not None:
            likely = (draws.pair_corr != 0).mean(axis=0) >= _LISTED_PAIR
            pairs, corr = np.array(draws.pairs)[likely], draws.pair_corr[:, likely]
        elif self.aligned.is_counted:
            columns = np.flatnonzero(self.aligned.alignment["kind"].to_numpy() == "pair")
            inclusion = (draws.loadings[..., columns] != 0).mean(axis=0)
            pairs = np.unique(np.sort(np.argsort(-inclusion, axis=0)[:2].T, axis=1), axis=0)
            rest = draws.loadings[:, pairs, self._k :]
            variance = draws.uniqueness[:, pairs] + (rest**2).sum(axis=-1)
            corr = rest.prod(axis=2).sum(axis=-1) / np.sqrt(variance.prod(axis=-1))
        else:
            return None
        index = pd.MultiIndex.from_arrays(
            [draws.items[pairs[:, 0]], draws.items[pairs[:, 1]]], names=["item", "item_"]
        )
        return describe(corr, index, self.ci_prob).assign(probability=(corr != 0).mean(axis=0))
