"""The misfit of the responses behind ordinal items, from polychoric correlations.

It estimates the discrepancy that normal theory would find if those responses were seen, so that
RMSEA, CFI and TLI mean what they do for continuous items. Polychoric correlations are noisier
than Pearson's, and replicated tables show how much of the discrepancy is only that noise.
"""

import numpy as np

from bayesfa.core.draws import Draws
from bayesfa.core.estimates import Entry
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import Deviance
from bayesfa.goodness.misfit import replicate
from bayesfa.goodness.observed import Pairwise

# Polychoric matrices need not be positive definite. Below this eigenvalue the discrepancy goes
# on as a parabola, which changes it only where a model overstates some variance twofold.
_KNEE = 0.5
# Each draw takes an eigendecomposition. So many values in all, but enough for an interval.
_BUDGET, _LEAST_DRAWS = 2_000_000, 100


def discrepancy(observed: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """Return sum(v - 1 - log v) over the eigenvalues v of implied^-1 observed, for each draw."""
    whiten = np.linalg.inv(np.linalg.cholesky(implied))
    values = np.linalg.eigvalsh(whiten @ observed @ whiten.mT)
    below = np.minimum(values / _KNEE - 1, 0)
    return (values - 1 - np.log(np.maximum(values, _KNEE)) - below + below**2 / 2).sum(axis=-1)


def _matrix(observed: Pairwise) -> np.ndarray:
    """Return the correlations, with NaN for pairs that have none."""
    corr = np.where(np.eye(len(observed.sd)), 1.0, np.nan)
    for _, left, right, values in observed.pairs():
        corr[left, right] = corr[right, left] = values
    return corr


def latent_deviance(
    observed: Pairwise, table: Table, draws: Draws, most: int, rng: np.random.Generator
) -> Deviance | None:
    """Return (n - 1) times the discrepancy, unless some pair of items has no correlation."""
    corr, p, dof = _matrix(observed), table.n_items, table.n_obs - 1
    if np.isnan(corr).any():
        return None
    some, null, larger = draws.thinned(most), [], []
    for d, draw in enumerate(some.each()):
        implied = some.take(slice(d, d + 1)).implied()[0]
        again = _matrix(Pairwise(replicate(table, draw, rng), table.is_ordinal, some))
        again = np.where(np.isnan(again), implied, again)
        null.append(dof * discrepancy(again, implied))
        larger.append(np.sum((again - implied) ** 2) >= np.sum((corr - implied) ** 2))
    implied = draws.thinned(max(_LEAST_DRAWS, _BUDGET // p**2)).implied()
    values, expected = dof * discrepancy(corr, implied), float(np.mean(null))
    # Independence adds a term that is linear in the correlations, and so free of their noise.
    gain = p - np.linalg.slogdet(implied)[1] - np.sum(np.linalg.inv(implied) * corr, axis=(1, 2))
    baseline = np.mean(values - expected + dof * gain)
    # The posterior's spread counts parameters in units of the noise. The p variances are given.
    spread = values.mean() - dof * discrepancy(corr, implied.mean(axis=0))
    effective = p + spread * p * (p - 1) / 2 / expected
    return Deviance(values, values.mean() - effective, expected, baseline, 0, np.mean(larger))


def of_latent_responses(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Return the indices with their notes. The statistic is too noisy to pass for a chi-square."""
    note = "of the latent responses, without the noise of their estimated correlations"
    noted = {n: Entry(entries[n].value, entries[n].note or note) for n in ("rmsea", "cfi", "tli")}
    return noted | {"chi_square": Entry(np.nan, "undefined for ordinal items; the test is ppp")}
