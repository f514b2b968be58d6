"""The labelled results of the classical estimators."""

from dataclasses import dataclass

import pandas as pd

# A uniqueness below this prints as zero.
_HEYWOOD = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A point estimate of a factor model, standardised and unrotated.

    Attributes
    ----------
    method : str
        The estimator.
    loadings : DataFrame
        Items by factors. Pass it to `bayesfa.rotate` to rotate it.
    uniqueness : Series
        The share of each item's variance that the factors leave.
    n_obs : int
        Number of rows that hold a value.
    converged : bool
        Whether the iteration settled.
    """

    method: str
    loadings: pd.DataFrame
    uniqueness: pd.Series
    n_obs: int
    converged: bool

    @property
    def communality(self) -> pd.Series:
        """The share of each item's variance that the factors explain."""
        return (1 - self.uniqueness).rename("communality")

    @property
    def variance_explained(self) -> pd.Series:
        """Each factor's share of the total variance."""
        return (self.loadings**2).mean().rename("variance_explained")

    @property
    def heywood(self) -> list[object]:
        """The items whose uniqueness is at or below zero."""
        return list(self.uniqueness.index[self.uniqueness < _HEYWOOD])

    def _footer(self) -> list[str]:
        lines = []
        if self.loadings.shape[1]:
            shares = (f"{name} {share:.3f}" for name, share in self.variance_explained.items())
            lines.append(f"Variance explained: {', '.join(shares)}")
        if self.heywood:
            lines.append(f"No unique variance is left in: {', '.join(map(str, self.heywood))}")
        if not self.converged:
            lines.append("The iteration did not converge.")
        return lines

    def __repr__(self) -> str:
        table = pd.concat([self.loadings, self.communality, self.uniqueness], axis=1)
        title = f"{self.method.capitalize()}, unrotated: {self.n_obs} rows, {len(table)} items"
        body = table.to_string(float_format="{:.3f}".format, max_rows=200, index_names=False)
        return "\n".join([title, body, *self._footer()])


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodSolution(Solution):
    """A maximum-likelihood `Solution`, with its measures of fit.

    Attributes
    ----------
    log_likelihood : float
        Of the observed cells, in the data's own units.
    bic : float
        -2 log-likelihood + log(n) for each parameter, means included. Lower is better.
    likelihood_ratio : float or None
        Twice the log-likelihood that an unrestricted covariance gains. None where the
        correlation matrix is singular, as with more items than rows.
    chi_square : float or None
        The likelihood ratio with Bartlett's correction.
    df : int
        Its degrees of freedom.
    p_value : float or None
        Of `chi_square`. None also when `df` is 0.
    n_starts, n_best : int
        The number of starts, and of those that reached this maximum.
    """

    log_likelihood: float
    bic: float
    likelihood_ratio: float | None
    chi_square: float | None
    df: int
    p_value: float | None
    n_starts: int
    n_best: int

    def _footer(self) -> list[str]:
        if self.chi_square is None:
            test = "Chi-square: not defined, because the correlation matrix is singular"
        else:
            test = f"Chi-square (Bartlett-corrected) {self.chi_square:.2f} on {self.df} df"
            test += "" if self.p_value is None else f", p = {self.p_value:.3g}"
        return [
            *super()._footer(),
            f"Log-likelihood {self.log_likelihood:.2f}, BIC {self.bic:.2f}",
            test,
            f"{self.n_best} of {self.n_starts} starts reached this maximum",
        ]
