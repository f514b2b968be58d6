"""Which of the ranked models to report, and whether numerical error could change that."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesfa.comparison.folds import windows
from bayesfa.comparison.pointwise import KFold, Result, shares
from bayesfa.models.nesting import is_nested

# The data cannot tell a model from another within this many standard errors, nor within this
# difference in elpd, below which the standard error is itself unreliable.
STANDARD_ERRORS, SMALL_DIFFERENCE = 2.0, 4.0
# The shortfall is a rough figure, and only this share of it is taken for certain.
_SURE_SHORTFALL = 0.5


class Choice(NamedTuple):
    """The model to report, by its position in the ranking.

    Attributes
    ----------
    smallest
        The smallest adequate model, if there is one.
    adequate
        Whether each model is as good as the best, and not refuted.
    passed_over
        For each model that its elpd alone would have put before `smallest`: the refuted model
        that holds it, which may be itself, and the model that refutes that one.
    """

    smallest: int | None
    adequate: np.ndarray
    passed_over: dict[int, tuple[int, int]]


def error_limits(ranked: list[Result]) -> np.ndarray:
    """Return by model the least and the most that exact arithmetic could add to its elpd."""
    limits, is_mixed = [], len({isinstance(result, KFold) for result in ranked}) > 1
    for result in ranked:
        noise = STANDARD_ERRORS * (result.mcse + result.integration_error)
        low, high = _SURE_SHORTFALL * result.shortfall - noise, result.shortfall + noise
        if not isinstance(result, KFold):
            # A row whose importance sampling failed may deserve its penalty twice.
            low -= abs(float(result.p_loo_i.where(result.pareto_k > result.good_k).sum()))
        elif is_mixed:
            # What training on fewer rows costs, beside a model that has LOO.
            high += result.p / (2 * (result.n_folds - 1))
        # Two such errors together stay within what counts as no difference.
        limits.append((low, high) if max(-low, high) > SMALL_DIFFERENCE / 2 else (0.0, 0.0))
    return np.array(limits)


class Chooser:
    """Applies the rule to results that are ranked best first, and have these sizes."""

    def __init__(self, ranked: list[Result], sizes: np.ndarray) -> None:
        self.ranked, self.sizes = ranked, sizes
        self.elpd = np.array([result.elpd for result in ranked])
        rows = np.array([shares(result) for result in ranked])
        # Of the difference between each pair of models.
        self.variance = np.array([rows.shape[1] * (rows - own).var(axis=1) for own in rows])
        self.is_inside = cache(self._is_inside)

    def _is_inside(self, inner: int, outer: int) -> bool:
        first, second = self.ranked[inner], self.ranked[outer]
        if inner == outer:
            return True
        if first.spec is None or second.spec is None:
            return False
        return windows(first.splits) == windows(second.splits) and is_nested(
            first.spec, second.spec
        )

    def choice(self) -> Choice:
        """Return the choice that the estimates give as they stand."""
        return self._choose(self.elpd, self.variance)

    def is_settled(self) -> bool:
        """Say whether the choice is the same wherever the elpds lie within their errors."""
        limits = error_limits(self.ranked)
        # Noise in the rows' estimates also widens the standard errors, and so the margins.
        noise = np.array([result.mcse**2 for result in self.ranked]) * limits.any(axis=1)
        variance = np.maximum(self.variance - noise - noise[:, None], 0)
        smallest = self.choice().smallest
        return all(
            self._choose(self.elpd + errors, variance).smallest == smallest
            for errors in _extremes(*limits.T)
        )

    def _choose(self, elpd: np.ndarray, variance: np.ndarray) -> Choice:
        margin = np.maximum(STANDARD_ERRORS * np.sqrt(variance), SMALL_DIFFERENCE)
        behind, count = elpd - elpd[:, None], np.array([result.p for result in self.ranked])
        # A needless parameter costs half an elpd, which says nothing against a special case.
        refutes = behind - np.maximum(count[:, None] - count, 0) / 2 > margin

        @cache
        def objection(model: int) -> tuple[int, int] | None:
            for outer, better in np.argwhere(refutes).tolist():
                # What the model itself refutes has failed for a reason that they do not share.
                if refutes[outer, model]:
                    continue
                if self.is_inside(model, outer) and not self.is_inside(better, outer):
                    return outer, better
            return None

        order = np.argsort(-elpd, kind="stable").tolist()
        best = next((model for model in order if objection(model) is None), None)
        close = behind[:, best or 0] <= margin[:, best or 0]
        objections = {m: found for m in np.flatnonzero(close).tolist() if (found := objection(m))}
        adequate = close & ~np.isin(np.arange(len(elpd)), list(objections))
        if not adequate.any():
            return Choice(None, adequate, objections)
        smallest = int(np.where(adequate, self.sizes, np.inf).argmin())
        before = (self.sizes < self.sizes[smallest]) | (elpd == elpd.max())
        return Choice(
            smallest, adequate, {m: found for m, found in objections.items() if before[m]}
        )


def _extremes(low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the errors that most favour each model in turn, and those that most harm it."""
    for is_own in np.eye(len(low), dtype=bool):
        yield np.where(is_own, high, low)
        yield np.where(is_own, low, high)
