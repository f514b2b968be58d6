"""The effect of a batch that the fit never saw, drawn from that batch's own rows.

Its rows are x = mean + shift + L z + e, with z and e as in the fit. Given a draw of the
parameters, Gibbs steps draw z and then the shift. The rows show only shift + L mean(z), so a last
move trades one against the other. For complete normal rows one step is then an exact draw from
N(mean(x) - mean, (L L' + Psi) / n). The rows do not change the fit's own parameters.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.fits.parameters import Parameters
from bayesfa.scores.continuous_rows import ContinuousRows
from bayesfa.scores.ordinal_rows import OrdinalRows

# The mean of n rows' factors has the SD 1 / sqrt(n), and every score inherits that error.
LEAST_ROWS = 10
# Steps before the first draw of the parameters, and steps that follow each change of them.
_WARM_UP, _STEPS = 40, 2
# The prior of a continuous item's shift is flat. An ordinal item's needs a bound, in SDs of its
# response, because all of a batch may give the lowest answer.
_ORDINAL_SD = 2.0


def check_batch(rows: Table, batch: str) -> None:
    """Refuse a new batch that has too few rows to show its own effect, or that has counts."""
    if rows.counts:
        raise ValueError(
            "new_batch does not take counts, whose batch effect lies behind their "
            "link. Fit the new rows together with the old ones, with their batch in adjust_for=."
        )
    count = int(np.sum(~np.isnan(rows.require_rows("new_batch")).all(axis=1)))
    if count >= LEAST_ROWS:
        return
    where = ""
    if rows.group is not None:
        where = f" in the group {rows.background.groups[rows.group[0]]!r}"
    raise DataError(
        f"The new batch {batch} has {count} row{'s' * (count != 1)} with values{where}, and needs "
        f"{LEAST_ROWS} to show its own effect. Pass all of its rows together. If the label is a "
        "slip for a fitted one, correct it."
    )


def shifted(
    draws: Iterable[Parameters],
    values: np.ndarray,
    rows: ContinuousRows | OrdinalRows,
    is_ordinal: np.ndarray,
) -> Iterator[Parameters]:
    """Yield each draw with a draw of the batch's effect added to its (row, item) means."""
    # A seed of its own, so that the scores' means and SDs are the same in every call.
    rng, level = np.random.default_rng(0), None
    for draw in draws:
        centre, responses = draw.mean.mean(axis=0), draw.responses(values)
        if level is None:
            seen = np.maximum(np.sum(~np.isnan(values), axis=0), 1)
            shift = np.where(is_ordinal, 0.0, np.nansum(responses - draw.mean, axis=0) / seen)
        else:
            shift = level - centre
        for _ in range(_WARM_UP if level is None else _STEPS):
            shift = _step(shift, draw, responses, rows, is_ordinal, rng)
        # The rows fix the batch's level, whatever a draw makes of the other batches.
        level = centre + shift
        yield draw._replace(mean=draw.mean + shift)


def _step(
    shift: np.ndarray,
    draw: Parameters,
    values: np.ndarray,
    rows: ContinuousRows | OrdinalRows,
    is_ordinal: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    z, weight = rows.draw(draw._replace(mean=draw.mean + shift), rng)
    expected = draw.mean + z @ draw.loadings.T
    residuals = values - expected
    if isinstance(rows, OrdinalRows):
        at, sd = is_ordinal, np.sqrt(draw.noise[is_ordinal])
        cuts = (rows.cuts(draw)[at] - shift[at, None]) / sd[:, None]
        noise = _within_categories(values[:, at], expected[:, at] / sd, cuts, rng)
        residuals[:, at] = shift[at] + sd * noise

    prior = is_ordinal / _ORDINAL_SD**2
    precision = weight @ ~np.isnan(values) / draw.noise + prior
    # An item that no row holds has no bearing on the scores, so any shift serves.
    precision = np.where(precision > 0, precision, 1 / draw.noise)
    centre = weight @ np.nan_to_num(residuals) / draw.noise / precision
    shift = rng.normal(centre, precision**-0.5)

    # Taking c from every z and adding L c to the shift leaves the likelihood as it is.
    pull = draw.loadings.T * prior
    inner = weight.sum() * np.eye(z.shape[1]) + pull @ draw.loadings
    jitter = np.linalg.cholesky(inner) @ rng.standard_normal(len(inner))
    return shift + draw.loadings @ np.linalg.solve(inner, weight @ z - pull @ shift + jitter)


def _within_categories(
    codes: np.ndarray, expected: np.ndarray, cuts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the standard normal noise that puts each response in its category. A gap stays NaN."""
    edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    items, at = np.arange(len(cuts)), np.nan_to_num(codes).astype(int)
    low, high = edges[items, at] - expected, edges[items, at + 1] - expected
    # The lower tail keeps its digits, so an interval above zero is mirrored.
    sign = np.where(low > 0, -1.0, 1.0)
    first, last = ndtr(sign * low), ndtr(sign * high)
    share = np.maximum(first + rng.random(codes.shape) * (last - first), np.finfo(float).tiny)
    return np.where(np.isnan(codes), np.nan, np.clip(sign * ndtri(share), low, high))
