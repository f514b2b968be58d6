"""Categories in a wrong order, judged against the scores that relate the items best."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from bayesfa.data.screening.related import predicted, standardised

# The chi-square, beyond its degrees of freedom, that refuses an order. Single items are many.
_EVIDENCE_SHARED, _EVIDENCE_ALONE = 8, 12
# With fewer answers per category, the best order fits the noise.
_PER_CATEGORY = 8
# The gain in explained variance that matters. One item needs more than a shared scale, because a
# real variable such as education can have a bent relation to the rest.
_GAIN_SHARED, _GAIN_ALONE = 0.05, 0.075


def wrong_orders(
    values: np.ndarray,
    ranks: np.ndarray,
    scales: dict[int, dict[float, Any]],
    strays: dict[int, list[float]],
) -> Iterator[tuple[int, list[Any]]]:
    """Yield columns and a better order of their labels. `scales` maps their values to labels."""
    z = standardised(ranks)
    marks = {j: values[:, [j]] == np.array(list(levels)) for j, levels in scales.items()}
    groups = defaultdict(list)
    for j, levels in scales.items():
        labels = list(levels.values())
        # An item may lack a label of the scale that it shares.
        full = (tuple(s.values()) for s in scales.values())
        wider = (s for s in full if [label for label in s if label in labels] == labels)
        groups[max(wider, key=len) if isinstance(labels[0], str) else tuple(labels)].append(j)
    shared = [(scale, columns) for scale, columns in groups.items() if len(columns) > 2]
    done: set[int] = set()
    for scale, columns in shared + [(tuple(scales[j].values()), [j]) for j in scales]:
        if done.isdisjoint(columns):
            held = np.zeros((len(z), len(columns), len(scale)))
            for k, j in enumerate(columns):
                held[:, k, [scale.index(label) for label in scales[j].values()]] = marks[j]
            is_alphabetical = isinstance(scale[0], str) and list(scale) == sorted(scale)
            order = _better_order(held, z, np.array(columns), is_alphabetical)
            if order is None:
                continue
            done.update(columns)
            # One stray value, with the others in order, is a code rather than a wrong order.
            odd = {scales[j][x] for j in columns for x in strays.get(j, ())}
            steps = np.diff([k for k in order if scale[k] not in odd])
            if is_alphabetical or len(odd) != 1 or steps.min() < 0 < steps.max():
                yield from [(j, [scale[k] for k in order]) for j in columns]


def _better_order(
    held: np.ndarray, z: np.ndarray, columns: np.ndarray, is_alphabetical: bool
) -> np.ndarray | None:
    """Test one order for `columns`, whose answers `held` marks by row, column and category."""
    n, p, size = held.shape
    seen, counts = held.any(axis=2), held.sum(axis=(0, 1))
    if counts.sum() < _PER_CATEGORY * size:
        return None
    root = np.sqrt(np.maximum(counts, 1))
    centred = (held - seen[..., None] * held.sum(0) / np.maximum(seen.sum(0), 1)[:, None]) / root
    flat = centred.reshape(n, -1)
    # Items that share a wrong order vouch for each other, so only their categories are compared.
    cross = (flat.T @ (flat if p > 1 else np.delete(z, columns, axis=1))).reshape(p, size, -1)
    if p > 1:
        cross *= 1 - np.eye(p).repeat(size, axis=1)[:, None]
    scores = np.linalg.eigh(np.einsum("jak,jbk->ab", cross, cross))[1][:, -1] / root
    steps = np.arange(size) - (size - 1) / 2
    order = np.argsort(scores * np.sign(scores @ steps or 1))
    # Both ends against the middle is a style of answering.
    is_folded = {0, size - 1} in ({*order[:2]}, {*order[-2:]})
    is_style = is_folded and abs(np.corrcoef(scores, steps**2)[0, 1]) > 0.75 and not is_alphabetical
    if is_style or np.all(np.diff(order) > 0):
        return None
    fits = []
    for numbers in (steps, np.argsort(order)):
        trial = z.copy()
        trial[:, columns] = standardised(np.where(seen, held @ numbers, np.nan))
        guess = np.nan_to_num(predicted(trial, columns))
        fits.append(np.sum(guess * trial[:, columns]) / seen.sum())
    means = np.einsum("ij,ijk->k", guess, held) / root**2
    # A few careless rows can fill a rare category.
    weights = np.where(counts >= _PER_CATEGORY, counts, 1e-9)
    curves = (isotonic_regression(means, weights=weights, increasing=up).x for up in (True, False))
    misfit = min(weights @ (means - curve) ** 2 for curve in curves) / (1 - min(fits[1], 0.8) ** 2)
    # The cells of one row share their evidence, and labels rarely sort by chance.
    evidence = misfit / min(p, 3) * (3 if is_alphabetical and size > 3 else 1)
    gain = max(fits[1], 0) ** 2 - max(fits[0], 0.1) ** 2
    least, needed = (_GAIN_SHARED, _EVIDENCE_SHARED) if p > 1 else (_GAIN_ALONE, _EVIDENCE_ALONE)
    return order if gain > least and evidence > size + needed else None
