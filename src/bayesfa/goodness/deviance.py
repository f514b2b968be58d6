"""The misfit from which chi-square, RMSEA, CFI and TLI follow. That of groups adds up."""

from typing import Any, NamedTuple

import numpy as np

from bayesfa.core.table import Table

# Of an ordinal statistic's noise, so much must outlast the fitting to be told from the rest.
LEAST_UNFITTED = 0.1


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


class Replicates(NamedTuple):
    """By draw, the squared residuals of the data and of a table that is simulated from the draw."""

    real: np.ndarray
    replicated: np.ndarray

    def ppp(self, scale: float) -> float:
        """Return the share that fit worse, if the data are so many times as noisy."""
        return float(np.mean(scale * self.replicated >= self.real))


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
    replicates, noise
        For ordinal items, the fit of replicated tables, and the statistic's noise.
    hidden, baseline_hidden
        How much larger the two statistics would be if rows with gaps were complete.
    """

    draws: np.ndarray
    expected: float
    effective: float
    baseline_excess: float
    n_moments: int
    baseline_df: int
    null: np.ndarray | None = None
    replicates: Replicates | None = None
    noise: Scatter | None = None
    hidden: float = 0.0
    baseline_hidden: float = 0.0

    def completion(self) -> tuple[float, float]:
        """Return how complete rows would multiply the model's misfit, and the baseline's."""
        seen = self.draws.mean() - self.effective, self.baseline_excess + self.baseline_df
        return 1 + self.hidden / max(seen[0], 1), 1 + self.baseline_hidden / max(seen[1], 1)

    def null_law(self, df: float) -> tuple[float, float]:
        """Return the mean and variance at the best parameters, if the whole model is right."""
        if self.noise is None:
            assert self.null is not None
            unit = self.null.var() / (2 * self.expected)
            return df * unit, 2 * df * unit**2
        variance, n_estimates, unfitted = self.noise
        mean = max(unfitted, LEAST_UNFITTED * self.expected)
        # The noise is uneven among the moments, which adds to the variance.
        return mean, mean**2 / df * variance * n_estimates / self.expected**2


def as_of_all_rows(values: np.ndarray, at_mean: float, table: Table) -> np.ndarray:
    """Return a statistic's draws as they would be if the likelihood had counted every row."""
    return at_mean + (values - at_mean) * table.n_counted / table.n_obs


def added_up(each: list[Deviance]) -> Deviance:
    """Return the deviance of several groups together."""
    total: dict[str, Any] = {}
    for name, parts in zip(Deviance._fields, zip(*each, strict=True), strict=True):
        if parts[0] is None:
            continue
        if isinstance(parts[0], Scatter | Replicates):
            total[name] = type(parts[0])(*np.sum(parts, axis=0))
        else:
            total[name] = np.sum(parts, axis=0)
    return Deviance(**total)
