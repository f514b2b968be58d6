"""The predictive p, chi-square, RMSEA, CFI and TLI, from a deviance's excess over chance."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bayesfa.core.estimates import Entry
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import LEAST_UNFITTED, Deviance, Replicates
from bayesfa.goodness.inflation import Inflation
from bayesfa.goodness.noncentrality import noncentrality

FROM_DEVIANCE = ("chi_square", "df", "rmsea", "cfi", "tli")
# With a smaller share of its parameters determined by the data, as with a spare factor, their
# count would overstate RMSEA.
_IN_USE = 0.9
# An effective count that leaves less than this rounds to no degrees of freedom.
_LEAST_DF = 0.5
_NO_DF = Entry(np.nan, "undefined: no degrees of freedom")
_LATENT = "of the latent responses, without the noise of their estimated correlations"


class Judged(Protocol):
    """What the indices need to know of each group's rows."""

    @property
    def table(self) -> Table:
        """The rows."""

    @property
    def is_latent(self) -> bool:
        """Whether the deviance is that of latent responses."""

    @property
    def tests_means(self) -> bool:
        """Whether it takes in the means."""


def degrees_of_freedom(deviance: Deviance, n_parameters: float) -> Entry:
    """Return the moments less the parameters, or less the effective ones if those are fewer."""
    effective = max(deviance.effective, 0)
    # The Monte Carlo error of a short run is no reason to leave the count.
    error = deviance.draws.std() / np.sqrt(deviance.draws.size)
    if np.isnan(n_parameters) or effective + 2 * error < _IN_USE * n_parameters - 1:
        return Entry(deviance.n_moments - effective, "from the effective number of parameters")
    return Entry(deviance.n_moments - n_parameters)


def with_scale(note: str, inflation: Inflation) -> str:
    """Add to a note that its row is robust, if it is."""
    if not inflation.is_robust:
        return note
    robust = f"robust to non-normal rows and the design, with a scaling of {inflation.scale:.2f}"
    return f"{note}; {robust}" if note else robust


def ppp_of_replicates(
    replicates: Replicates, inflation: Inflation, groups: Sequence[Judged]
) -> float:
    """Return the predictive p. Rows that count as fewer give wider draws, with larger residuals."""
    widening = max(group.table.n_obs / group.table.n_counted for group in groups)
    return replicates.ppp(max(inflation.scale, widening))


def _chi_square(deviance: Deviance, excess: np.ndarray, df: float, tests_means: bool) -> Entry:
    """Return by draw a statistic that is near chi-square under a right model."""
    if deviance.noise is None:
        return Entry(np.maximum(excess + df, 0))
    if not tests_means:
        return Entry(np.nan, "undefined for ordinal items; the test is ppp")
    if df < _LEAST_DF:
        return _NO_DF
    if deviance.noise.unfitted < LEAST_UNFITTED * deviance.expected:
        return Entry(np.nan, "undefined: too few degrees of freedom to scale it; the test is ppp")
    scaled = excess * np.sqrt(2 * df / deviance.null_law(df)[1])
    return Entry(
        np.maximum(scaled + df, 0), "scaled for the noise of ordinal items; the test is ppp"
    )


def from_deviance(
    deviance: Deviance, freedom: Entry, inflation: Inflation, groups: Sequence[Judged]
) -> dict[str, Entry]:
    """Return the indices. Those of misfit are quantiles of the population's, in place of draws."""
    df, scale = float(freedom.value), inflation.scale
    null_mean, null_variance = deviance.null_law(max(df, _LEAST_DF))
    excess = deviance.draws.mean() - deviance.expected - (scale - 1) * null_mean
    around = deviance.draws - deviance.draws.mean()

    if deviance.null is None:
        assert deviance.replicates is not None
        ppp = ppp_of_replicates(deviance.replicates, inflation, groups)
    else:
        # What the deviance would be, were it as far from chance and the likelihood right.
        plain = deviance.expected + excess / (scale * np.sqrt(inflation.unevenness)) + around
        ppp = 1 - np.searchsorted(np.sort(deviance.null), plain).mean() / len(deviance.null)
    entries = {
        # The far tail is not known to more digits.
        "ppp": Entry(round(float(ppp), 4)),
        "chi_square": _chi_square(deviance, excess / scale + around, df, groups[0].tests_means),
        "df": freedom,
        "rmsea": _NO_DF,
    }

    def misfit(less_baseline: float) -> np.ndarray:
        """Return quantiles of the excess, with the error of it less so much of the baseline's."""
        mix = np.array([1, -less_baseline])
        growth = max(mix @ inflation.misfit @ mix, 0) * null_variance / (2 * null_mean)
        variance = null_variance * scale**2 * inflation.unevenness
        return noncentrality(excess, scale * null_mean, variance, growth, inflation.df)

    # The indices are the population's, which has no gaps.
    gain, baseline_gain = deviance.completion()
    note = _LATENT if groups[0].is_latent else ""
    baseline = deviance.baseline_excess - (inflation.baseline_scale - 1) * deviance.baseline_df
    chance = inflation.baseline_scale * np.sqrt(2 * deviance.baseline_df * inflation.unevenness)
    entries["cfi"] = entries["tli"] = Entry(np.nan, "undefined: the items hardly correlate")
    # Within chance of zero, the baseline's misfit is no yardstick.
    if baseline > 2 * chance:
        share = misfit(np.clip(excess / baseline, 0, 1)) / baseline * gain / baseline_gain
        entries["cfi"] = Entry(np.clip(1 - share, 0, 1), note)
        if df >= _LEAST_DF:
            entries["tli"] = Entry(1 - share * deviance.baseline_df / df, note)
    if df >= _LEAST_DF:
        n_obs = np.mean([group.table.n_obs for group in groups])
        entries["rmsea"] = Entry(np.sqrt(gain * misfit(0) / (df * (n_obs - 1))), note)
    else:
        entries["tli"] = _NO_DF
    for name, (value, own) in entries.items():
        if name != "df" and not np.isnan(value).all():
            entries[name] = Entry(value, with_scale(own, inflation))
    return entries
