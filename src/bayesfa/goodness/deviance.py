"""The misfit from which chi-square, RMSEA, CFI and TLI follow. That of groups adds up."""

from typing import Any, NamedTuple

import numpy as np

from bayesfa.core.table import Table


class Scatter(NamedTuple):
    """How a statistic that is no likelihood ratio varies under a right model.

    Attributes
    ----------
    variance, n_estimates
        Its variance at the true parameters, and the number of estimates that it compares.
    unfitted
        The part of its mean there that fitting the parameters does not take away.
    """

    variance: float
    n_estimates: int
    unfitted: float


class Deviance(NamedTuple):
    """Twice the log-likelihood ratio to the saturated model, or for ordinal items its estimate.

    Attributes
    ----------
    draws
        The statistic of each draw.
    expected
        Its mean at the true parameters.
    effective
        The number of parameters that the data determine.
    baseline_excess
        The independence model's statistic, less its mean when the items are independent.
    n_moments, baseline_df
        Parameters of the saturated model, and how many of them the baseline lacks. A latent
        response's variance counts as a moment and as a parameter.
    null
        For continuous items, draws of the statistic at the true parameters.
    worse_by, noise
        For ordinal items, how much worse each replicated table fits than the data, and the
        statistic's noise.
    """

    draws: np.ndarray
    expected: float
    effective: float
    baseline_excess: float
    n_moments: int
    baseline_df: int
    null: np.ndarray | None = None
    worse_by: np.ndarray | None = None
    noise: Scatter | None = None

    def ppp(self) -> float:
        """Return the probability that replicated data fit worse."""
        if self.null is None:
            assert self.worse_by is not None
            return float(np.mean(self.worse_by >= 0))
        return float(1 - np.searchsorted(np.sort(self.null), self.draws).mean() / len(self.null))

    def chi_square(self, df: float) -> np.ndarray:
        """Return by draw a statistic that is near chi-square under a right model.

        The noise of estimated moments is divided out, as Satorra and Bentler do: by its mean for
        each degree of freedom, and further for being uneven among the moments.
        """
        excess = self.draws - self.expected
        if self.noise is not None:
            variance, n_estimates, unfitted = self.noise
            unevenness = np.sqrt(variance * n_estimates / 2) / self.expected
            excess = excess / (unfitted / df * unevenness)
        return np.maximum(excess + df, 0)


def as_of_all_rows(values: np.ndarray, at_mean: float, table: Table) -> np.ndarray:
    """Return a statistic's draws as they would be if the likelihood had counted every row."""
    return at_mean + (values - at_mean) * table.n_counted / table.n_obs


def added_up(each: list[Deviance]) -> Deviance:
    """Return the deviance of several groups together."""
    total: dict[str, Any] = {}
    for name, parts in zip(Deviance._fields, zip(*each, strict=True), strict=True):
        if parts[0] is None:
            continue
        if name == "noise":
            total[name] = Scatter(*np.sum(parts, axis=0))
        else:
            total[name] = np.sum(parts, axis=0)
    return Deviance(**total)
