"""Measuring the scores of a model's real rows, and of rows simulated from it."""

from typing import Any

import numpy as np

from bayesfa.core.scheme import Units
from bayesfa.models.parts import Polychoric
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.polychoric import latent_matrix
from bayesfa.robust.coordinates import Coordinates
from bayesfa.robust.curvature import misfit_curvature
from bayesfa.robust.row_scores import GroupLaw
from bayesfa.robust.sandwich import Spread

# Up to so many coordinates, one map adjusts them all.
MOST_TOGETHER = 1000
# Rows to simulate: the least, so many for each coordinate, and the real number up to a limit.
_LEAST_SIMULATED, _EACH, _ENOUGH = 2000, 20, 5000
# A table of scores holds at most so many numbers, unless that leaves it fewer rows than this.
_MOST_SCORES, _FEWEST_ROWS = 20_000_000, 500
# A coordinate is absorbed by the clusters if they leave this little of its scores' variance.
_ABSORBED = 0.05
# So is an effect that rests on fewer rows or clusters than these.
_FEW_ROWS, _FEW_CLUSTERS = 10, 2.5
# Polychoric correlations are estimated again in batches of so many rows, within these numbers.
_BATCH, _FEWEST_BATCHES, _MOST_BATCHES = 300, 10, 60


class Measured:
    """What the rows of some groups show at the centre of their coordinates.

    Attributes
    ----------
    n_units
        The number of rows, or of a two-level model's clusters.
    spread, df
        Their scores, and the degrees of freedom of J.
    own_df
        By coordinate, those degrees of freedom, or fewer if few units lie behind it.
    slope, pull
        The slope of the weighted log-likelihood, and that less the slope of the one that was
        sampled, which is what rounding the rows' powers has left.
    is_absorbed
        The coordinates of which the clusters cannot tell the variance, such as their own effects.
    """

    def __init__(self, coordinates: Coordinates, rng: np.random.Generator) -> None:
        spec, self.coordinates = coordinates.spec, coordinates
        table, self.design = spec.table, spec.design_matrix
        self.values, self.spec = table.require_rows("Robust intervals"), spec
        self.power = self._powers()
        self.members = {g: np.flatnonzero(table.group_of_rows == g) for g in coordinates.groups}
        self.laws = {g: GroupLaw(coordinates, g, self.design) for g in coordinates.groups}
        self.rows = np.concatenate(list(self.members.values()))
        self.n_units = len(self.rows)

        self._products: dict[int, Any] = dict.fromkeys(self.members, 0.0)
        self._set_spread(self._expected(rng), self._observe())

    @property
    def most(self) -> int:
        """The most rows of a table of scores."""
        return max(_MOST_SCORES // self.coordinates.size, _FEWEST_ROWS)

    def _wanted(self, n_real: int) -> int:
        """Return how many rows or clusters to simulate."""
        each = _EACH * min(self.coordinates.size, MOST_TOGETHER)
        return min(max(_LEAST_SIMULATED, each, min(n_real, _ENOUGH)), self.most)

    def _set_spread(self, expected: np.ndarray, observed: np.ndarray) -> None:
        coordinates = self.coordinates
        # The simulated rows may miss a rare category or regressor, which the draws do not.
        missed = 0.5 / np.maximum(coordinates.variance, 1e-12) - np.vecdot(expected.T, expected.T)
        self.spread = Spread(expected, observed, np.maximum(coordinates.prior_precision, missed))

    def _powers(self) -> np.ndarray:
        return np.ones(len(self.values)) if self.spec.power is None else self.spec.power

    def _like(self, at: np.ndarray) -> np.ndarray:
        """Return rows with the gaps that the model sees in these."""
        return self.values[at]

    def bend(self) -> np.ndarray | None:
        """Return the observed information less the expected, for few enough coordinates."""
        misfits = {
            g: ((second - precision) / 2, precision / self.power[self.members[g]].sum())
            for g, (second, precision) in self._products.items()
        }
        return misfit_curvature(self.coordinates, misfits)

    def _pieces(self, g: int, rows: np.ndarray) -> list[np.ndarray]:
        each = self.coordinates.size + self.laws[g].columns.size
        return [rows[part] for part in chunks(len(rows), each)]

    def _expected(self, rng: np.random.Generator) -> np.ndarray:
        wanted, scores = self._wanted(len(self.rows)), []
        for g, rows in self.members.items():
            # A small group needs enough rows for the parameters that are its own.
            count = int(np.ceil(wanted * max(len(rows) / len(self.rows), 0.5 / len(self.members))))
            # They copy the real rows' gaps and regressors, whatever the order of those rows.
            rows = rows[np.lexsort([*self.design[rows].T, np.isnan(self.values[rows]).sum(axis=1)])]
            ends = np.cumsum(self.power[rows])
            copied = rows[np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])]
            for at in self._pieces(g, copied):
                simulated = self.laws[g].simulated(self._like(at), at, rng)
                scores.append(self.laws[g].scores(self.laws[g].read(simulated, at)))
                scores[-1] *= np.sqrt(ends[-1] / count)
        return np.vstack(scores)

    def _observe(self) -> np.ndarray:
        """Return the real rows' part of the spread, and keep what else they show."""
        table, size = self.spec.table, self.coordinates.size
        group = np.unique(table.group_of_rows[self.rows], return_inverse=True)[1]
        units = Units(
            table.scheme.take(self.rows), group, table.weight[self.rows], min(self.most, 20_000)
        )
        totals, pull, squares, done = (
            np.zeros((units.count, size)),
            np.zeros(size),
            np.zeros(size),
            0,
        )
        for g, rows in self.members.items():
            # The weights, on the scale of the powers with which the rows were sampled.
            weight = table.weight * self.power[rows].mean()
            for at in self._pieces(g, rows):
                conditioned = self.laws[g].read(self.values[at], at)
                scores = self.laws[g].scores(conditioned)
                if size <= MOST_TOGETHER:
                    self._products[g] += self.laws[g].products(conditioned, weight[at])
                pull += (weight[at] - self.power[at]) @ scores
                scores *= weight[at, None]
                units.add(totals, scores, slice(done, done := done + len(at)))
                squares += np.vecdot(scores.T, scores.T)
        self.pull = pull
        return self._of_units(units, group, totals, squares)

    def _of_units(
        self, units: Units, group: np.ndarray, totals: np.ndarray, squares: np.ndarray
    ) -> np.ndarray:
        """Return the same from the units' scores. `squares` is what independent rows would give."""
        observed, table = units.contrasts(totals), self.spec.table
        self.slope, self.df = totals.sum(axis=0), units.df
        behind = self._units_behind(units, group)
        self.own_df = np.clip(behind - 1, 1, self.df)
        self.is_absorbed = np.vecdot(observed.T, observed.T) < _ABSORBED * squares
        self.is_absorbed |= behind < (_FEW_ROWS if table.scheme.cluster is None else _FEW_CLUSTERS)
        # A slope fits its few units, which then vary less than they should. Groups are strata.
        is_slope = (self.coordinates.regressors > 0) & ~self.is_absorbed
        observed[:, is_slope] /= np.sqrt(1 - 1 / behind[is_slope])
        return observed

    def _units_behind(self, units: Units, group: np.ndarray) -> np.ndarray:
        """Return by coordinate how many units its slope, or the groups' differences, rest on."""
        of_groups = [units.behind(group == g) for g in range(group.max() + 1) if group.any()]
        of_slopes = map(units.behind, self.design[self.rows, 1:].T)
        counts = np.array([min(of_groups, default=np.inf), *of_slopes, np.inf])
        return counts[self.coordinates.regressors]


class MeasuredPairs(Measured):
    """The same for a model of polychoric correlations, whose variance shows between batches."""

    def _powers(self) -> np.ndarray:
        assert isinstance(self.spec.response, Polychoric)
        return super()._powers() * self.spec.response.row_worth

    def _like(self, at: np.ndarray) -> np.ndarray:
        return np.zeros((len(at), self.values.shape[1]))

    def _observe(self) -> np.ndarray:
        table, counts = self.spec.table, super()._powers().astype(int)
        most = int(np.clip(counts.sum() // _BATCH, _FEWEST_BATCHES, _MOST_BATCHES))
        units = Units(table.scheme, table.group_of_rows, table.weight, most)
        batches = [np.repeat(self.rows, counts * (units.of_row == u)) for u in range(units.count)]
        means, sizes = (
            np.array(list(map(self._mean_score, batches))),
            np.bincount(units.of_row, self.power),
        )
        self.slope = self.pull = np.zeros(self.coordinates.size)
        self.df, self.is_absorbed = units.df, np.zeros(self.coordinates.size, bool)
        self.own_df = np.full(self.coordinates.size, self.df)
        return units.contrasts(sizes[:, None] * (means - np.average(means, 0, sizes)))

    def _mean_score(self, at: np.ndarray) -> np.ndarray:
        """Return the mean score of normal rows with a batch's moments, up to a constant."""
        values, is_ordinal, law = (
            (self.values[at] - self.spec.centre) / self.spec.scale,
            self.spec.table.is_ordinal,
            self.laws[0],
        )
        mean = np.where(is_ordinal, 0.0, np.nanmean(values, axis=0))
        sd = np.where(is_ordinal, 1.0, np.nanstd(values, axis=0))
        sizes, axes = np.linalg.eigh(latent_matrix(values, is_ordinal) * np.outer(sd, sd))
        # A score is quadratic in the row, so pairs of opposite rows give its two parts.
        rows = np.vstack([mean, axes.T, np.zeros_like(mean)])
        centre, first = self.spec.centre + self.spec.scale * law.effects, np.zeros(len(rows), int)
        above, below = (
            law.scores(law.read(centre + s * self.spec.scale * rows, first)) for s in (1, -1)
        )
        return (above[0] - below[0]) / 2 + sizes @ ((above + below)[1:-1] / 2 - above[-1])


def measure(coordinates: Coordinates, rng: np.random.Generator) -> Measured:
    """Return what the rows show."""
    is_pairwise = isinstance(coordinates.spec.response, Polychoric)
    return (MeasuredPairs if is_pairwise else Measured)(coordinates, rng)
