"""Normal or Student-t rows with gaps, under any mean and scale matrix."""

from typing import NamedTuple

import numpy as np

from bayesfa.numerics.low_rank import log_density

_MAX_STEPS = 1000


class _Expected(NamedTuple):
    """By row: distance, log determinant and filled-in deviations. Last, their summed doubt."""

    distance: np.ndarray
    log_det: np.ndarray
    deviations: np.ndarray
    doubt: np.ndarray


class GappedRows:
    """Rows grouped by their gaps. They are normal if `nu` is None."""

    def __init__(self, values: np.ndarray, nu: float | None) -> None:
        seen = ~np.isnan(values)
        patterns, which, counts = np.unique(seen, axis=0, return_inverse=True, return_counts=True)
        rows = np.split(np.argsort(which.ravel()), np.cumsum(counts)[:-1])
        self.values, self.nu, self.cells = values, nu, seen.sum(axis=1)
        self._groups = [
            (at, np.ix_(pattern, pattern), np.ix_(at, pattern))
            for at, pattern in zip(rows, patterns, strict=True)
        ]

    def _expected(self, mean: np.ndarray, scale: np.ndarray) -> _Expected:
        n, p = self.values.shape
        deviations = np.nan_to_num(self.values - mean)
        solved, log_det, precision = np.zeros((n, p)), np.empty(n), np.zeros((p, p))
        for rows, block, cells in self._groups:
            inverse = np.linalg.inv(scale[block])
            log_det[rows] = 2 * np.log(np.diag(np.linalg.cholesky(scale[block]))).sum()
            solved[cells] = deviations[cells] @ inverse
            precision[block] += len(rows) * inverse
        doubt = n * scale - scale @ precision @ scale
        return _Expected((solved * deviations).sum(axis=1), log_det, solved @ scale, doubt)

    def log_likelihood(self, mean: np.ndarray, scale: np.ndarray) -> float:
        """Return the log density of all the observed cells."""
        distance, log_det, *_ = self._expected(mean, scale)
        return float(log_density(distance, log_det, self.cells, self.nu).sum())

    def maximise(
        self, mean: np.ndarray, scale: np.ndarray, *, diagonal: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best mean and scale matrix at this `nu`, by EM from the given ones.

        Raises LinAlgError if the rows do not determine them.
        """
        mask = np.eye(len(mean)) if diagonal else 1.0
        scale, reached = scale * mask, -np.inf
        for _ in range(_MAX_STEPS):
            distance, log_det, deviations, doubt = self._expected(mean, scale)
            value = log_density(distance, log_det, self.cells, self.nu).sum()
            if value - reached < 1e-4:
                return mean, scale
            weights = np.ones(len(distance))
            if self.nu is not None:
                weights = (self.nu + self.cells) / (self.nu + distance)
            shift = weights @ deviations / weights.sum()
            centred = deviations - shift
            # Dividing by the weights' sum, not by n, has the same fixed point and is faster.
            scale = mask * ((centred.T * weights) @ centred + doubt) / weights.sum()
            mean, scale, reached = mean + shift, (scale + scale.T) / 2, value
        raise np.linalg.LinAlgError("EM did not converge")
