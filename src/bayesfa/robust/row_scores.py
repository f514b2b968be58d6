"""The slope of each row's log-likelihood in the coordinates, for real and for simulated rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma

from bayesfa.models.structure import Arrays
from bayesfa.robust.coordinates import Coordinates
from bayesfa.robust.item_families import ItemFamilies
from bayesfa.robust.sites import Sites, given_values

_OF_FACTORS = ("paths", "links", "variance", "total_variance")
# A small imaginary step gives derivatives without cancellation.
_STEP = 1e-20
# This share of the smallest eigenvalue of the paired residuals stays on the diagonal.
_OWN_SHARE = 0.9


class Conditioned(NamedTuple):
    """Rows under a `GroupLaw`, each with the precision matrix P of its cells.

    With a = `slopes` and w = `weight`, which is 1 unless the rows are Student-t, the slope of a
    row's log-likelihood is w a in its mean, and (w a a' - P) / 2 in its covariance. `of_cuts` and
    `of_others` are those in the thresholds, and in the variables that fill no cell.
    """

    given: Sites
    slopes: np.ndarray
    weight: np.ndarray
    design: np.ndarray
    of_cuts: np.ndarray
    of_others: Arrays


class GroupLaw:
    """One group's standardised rows at the centre, as mean + columns z + noise.

    The first columns are the factors, made uncorrelated by `root`, and the others residual pairs.
    """

    def __init__(self, coordinates: Coordinates, group: int, design: np.ndarray) -> None:
        self.coordinates, structure = coordinates, coordinates.structure
        self.k, self.paired, self.design = coordinates.spec.k, structure.paired, design
        self.matrices = {n: m[0, group] for n, m in structure.matrices(coordinates.point).items()}
        # By matrix, the cells that vary, and their (coordinate, cell) derivatives.
        self.jacobians = {}
        for name in filter(structure.varies, self.matrices):
            jacobian = coordinates.jacobian(name, group)
            used = np.flatnonzero(np.diff(jacobian.indptr))
            if len(used):
                self.jacobians[name] = used, jacobian[used].T.tocsr()
        self.effects, self.reach = (
            structure.item_effects(self.matrices),
            structure.reach(self.matrices),
        )
        self.root = np.linalg.cholesky(
            structure.factor_covariance(self.matrices)[: self.k, : self.k]
        )
        self.nu = 2 + coordinates.point["raw_nu"].item() if "raw_nu" in coordinates.point else None

        pairs, self.noise = structure.residual_corr(self.matrices), self.matrices["noise"].copy()
        own = _OWN_SHARE * np.linalg.eigvalsh(pairs).min(initial=1.0)
        shared = np.zeros((len(self.noise), len(pairs)))
        shared[self.paired] = np.linalg.cholesky(pairs - own * np.eye(len(pairs)))
        shared *= np.sqrt(self.noise)[:, None]
        self.noise[self.paired] *= own
        self.columns = np.hstack([self.matrices["loadings"] @ self.root, shared])

        self.cells = ItemFamilies(coordinates.spec, self.matrices["thresholds"], coordinates.point)

    def simulated(self, like: np.ndarray, at: Any, rng: np.random.Generator) -> np.ndarray:
        """Return rows from this law, with the design of the rows `at` and the gaps of `like`."""
        rows = rng.standard_normal(like.shape) * np.sqrt(self.noise)
        rows += rng.standard_normal((len(like), self.columns.shape[1])) @ self.columns.T
        if self.nu is not None:
            rows /= np.sqrt(rng.chisquare(self.nu, (len(like), 1)) / self.nu)
        values = self.cells.values_of(rows + self.design[at] @ self.effects, at, rng)
        values[np.isnan(like)] = np.nan
        return values

    def read(self, values: np.ndarray, at: Any) -> Conditioned:
        """Condition on values in the data's units, with the design of the rows `at`."""
        means = self.design[at] @ self.effects
        residuals = self.cells.responses_of(values) - means
        given, of_cuts = given_values(residuals, self.columns, self.noise), np.empty(0)
        if len(self.cells.latent):
            given, of_cuts = self.cells.conditioned(
                given, values, means, at, self.columns, self.noise
            )
        slopes, weight = given.residuals(self.columns), np.ones(len(values))
        of_others = self.cells.transformation_slopes(values, slopes)
        if (nu := self.nu) is not None:
            distance, count = (
                np.nansum(residuals * slopes, axis=1),
                np.sum(~np.isnan(values), axis=1),
            )
            weight = (nu + count) / (nu + distance)
            of_nu = digamma((nu + count) / 2) - digamma(nu / 2) - np.log1p(distance / nu)
            of_others["raw_nu"] = (of_nu + (weight * distance - count) / nu)[:, None] / 2
        return Conditioned(given, slopes, weight[:, None], self.design[at], of_cuts, of_others)

    def scores(self, rows: Conditioned) -> np.ndarray:
        """Return the slopes by (row, coordinate)."""
        cells = self._of_items(rows) | {"thresholds": rows.of_cuts}
        for name, slopes in self._of_factors(rows).items():
            cells[name] = slopes + cells[name].reshape(slopes.shape) if name in cells else slopes
        result = np.zeros((self.coordinates.size, len(rows.slopes)))
        for name, (used, jacobian) in self.jacobians.items():
            result += jacobian @ cells[name].reshape(len(rows.slopes), -1).T[used]
        for name, slopes in rows.of_others.items():
            at = self.coordinates.spans[name]
            result[at] = (slopes * self.coordinates.slopes[at]).T
        return result.T

    def products(self, rows: Conditioned, power: np.ndarray) -> np.ndarray:
        """Return the sums of w a a' and of P, with each row at its power."""
        precision, covariance = rows.given.precision, rows.given.covariance
        second = rows.slopes.T @ (power[:, None] * rows.weight * rows.slopes)
        power = power if len(precision) > 1 else power.sum(keepdims=True)
        roots = precision[..., None] * (self.columns @ np.linalg.cholesky(covariance))
        shared = np.tensordot(roots, power[:, None, None] * roots, ([0, 2], [0, 2]))
        return np.stack([second, np.diag(power @ precision) - shared])

    def _of_items(self, rows: Conditioned) -> dict[str, np.ndarray]:
        """Return the slopes in the loadings, noise and pairs, and in all that moves the means."""
        given, slopes, weight, design = rows[:4]
        k, precision, weighted = self.k, given.precision, weight * slopes
        structure = self.coordinates.structure
        means = design @ structure.factor_effects(self.matrices)
        factors = given.mean[:, :k] @ self.root.T + means[:, :k]
        doubt = self.columns @ (given.covariance[:, :, :k] @ self.root.T)
        of_factors = weighted @ self.matrices["loadings"] @ self.reach[:k]
        cells = {
            "loadings": weighted[:, :, None] * factors[:, None] - precision[:, :, None] * doubt,
            "effects": design[:, :, None] * np.hstack([weighted, of_factors])[:, None],
            # A path carries its cause's mean, besides what it does to the covariance.
            "paths": of_factors[:, :, None] * means[:, None],
            "noise": (weighted * slopes - precision + precision**2 * given.explained(self.columns))
            / 2,
        }
        if at := self.paired:
            scaled = precision[:, at, None] * self.columns[at]
            both = (
                weighted[:, at, None] * slopes[:, None, at] + scaled @ given.covariance @ scaled.mT
            )
            sd = np.sqrt(self.matrices["noise"][at])
            is_corr = ~structure.covariances["pairs"]
            cells["pairs"] = (
                both * np.where(is_corr, np.outer(sd, sd), 1) * (1 - np.eye(len(at))) / 2
            )
            cells["noise"][:, at] += (
                np.vecdot(cells["pairs"], is_corr * self.matrices["pairs"]) / sd**2
            )
        return cells

    def _of_factors(self, rows: Conditioned) -> dict[str, np.ndarray]:
        """Return the slopes in the matrices that make up the factors' covariance."""
        names, k = [name for name in _OF_FACTORS if name in self.jacobians], self.k
        if not names:
            return {}
        given, weight = rows.given, rows.weight
        mean, back = given.mean[:, :k], np.linalg.inv(self.root)
        second = (weight * mean)[:, :, None] * mean[:, None] + given.covariance[:, :k, :k]
        whitened, cells = (second - np.eye(k)).reshape(len(mean), -1) / 2, {}
        for name in names:
            matrix = self.matrices[name]
            steps = 1j * _STEP * np.eye(matrix.size).reshape(-1, *matrix.shape)
            stepped = self.coordinates.structure.factor_covariance(
                self.matrices | {name: matrix + steps}
            )
            change = back @ stepped[:, :k, :k].imag @ back.T / _STEP
            cells[name] = whitened @ change.reshape(matrix.size, -1).T
        return cells
