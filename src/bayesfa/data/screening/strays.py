"""Values that do not behave like their number: codes, typing errors and "no opinion".

Evidence is counted in log odds. It comes from a value's place in its column, and from whether the
rows that hold it are extreme on the related items too.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesfa.data.screening.related import predicted, standardised
from bayesfa.data.screening.shared import STEPS, in_whole_rows, on_the_same_scale

# Customary codes are prior evidence only. They decide for items that correlate with nothing.
_NINES = 10.0 ** np.arange(2, 11) - 1
_LONG = [*np.outer(_NINES / 9, [6, 7, 8, 9]).flat, *(_NINES - 1), *(_NINES - 2), 32767, 32768, 1e20]
_LONG += [99.9, 99.99, 999.9, 999.99, 9999.9]
CODES = np.array([*range(-9, 0), 8, 9, -9.9, -9.99, *_LONG, *np.negative(_LONG)])
CODES = np.union1d(CODES, CODES.astype(np.float32))
_is_code = frozenset(CODES.tolist()).__contains__
# The share of clean tables that may be refused, if every tail were as heavy as a power law.
_LEVEL = 0.002
# A gap of this many times the range of the other values. Real values stay under about 5.
_FAR = 9
# The share of a column's sum of squares that moves its loading by about 0.03.
_MATERIAL = 0.08
# The end of a normal variable lies at least 1.6 SDs from the rest, wherever it is cut.
_END = 1.6
# The most that place alone says of a value that a floor or a scoring scheme would explain.
_EXPLAINED = 5
# A value next to the others must cost its item this much correlation. Real end categories can be
# a little odd, as when people agree with everything.
_HARM = 0.06
# More is asked of a value that is an answer in other items, as a negated item can be bent.
_HARM_IF_REAL_ELSEWHERE = 0.15
# In a real survey, careless rows can fill an end category that is rarer than this.
_RARE = 0.02
# The odds that such a value starts with. Its votes understate the evidence, since _END is a bound.
_ADJOINING = 2.5
# Rows whose other answers spread this many SDs more than usual have a style of answering.
_STYLE = 0.15
# Codes seldom fill more of a column than this, and real end categories often do.
_COMMON = 0.18
# An abundance reaches this many times its median. A table of them has this share of such columns.
_REACH, _ABUNDANT = 4, 0.25
# So many distinct values at a column's end may be strays without being customary codes.
_OUTERMOST = 20


class Suspect(NamedTuple):
    """The values of a column from `first` outwards, on the side -1 or 1."""

    column: int
    side: int
    first: float
    odds: float
    is_apart: bool


class _Side(NamedTuple):
    """What the table's columns show of one side, once they are turned to have it on top.

    `tail` is their usual tail index, and `bound` the end of the scale that most of them share.
    `scales` has the two ends of each rating scale whose last step is no gap.
    """

    side: int
    tail: float
    bound: float
    scales: set[tuple[float, float]]
    has_abundances: bool


def find_strays(
    values: np.ndarray, ranks: np.ndarray, ordered: dict[int, np.ndarray], p: int, heavy_tails: bool
) -> tuple[dict[int, list[float]], set[int]]:
    """Return the stray values of the `ordered` columns, and the columns in which they lie apart."""
    found = {j: spikes for j, column in ordered.items() if (spikes := _spikes(column))}
    apart = set(found)
    for j, side, first, _, is_apart in _convicted(
        _suspects(ordered, heavy_tails), values, ranks, p
    ):
        beyond = ordered[j][side * ordered[j] >= side * first]
        found[j] = np.union1d(found.get(j, []), beyond).tolist()
        apart |= {j} if is_apart else set()
    for j, code in in_whole_rows(values, ordered):
        found[j] = np.union1d(found.get(j, []), [code]).tolist()
    return on_the_same_scale(found, ordered), apart


def stands_apart(value: float, known: np.ndarray) -> bool:
    """Whether a new value lies implausibly far outside the `known` values for a customary code."""
    suspects = _suspects({0: np.sort(np.append(known, value))}, heavy_tails=True)
    return any(s.first == value and s.is_apart and s.odds > -np.log(_LEVEL) for s in suspects)


def _suspects(ordered: dict[int, np.ndarray], heavy_tails: bool) -> Iterator[Suspect]:
    """Yield each column's repeated end values and its values beyond a gap, if they matter."""
    for side in (-1, 1) if ordered else ():
        turned = {j: side * column[::side] for j, column in ordered.items()}
        columns = list(turned.values())
        usual = float(
            np.median([_tail_index(x[:-1])[0] for x in columns[:: len(columns) // 16 + 1]])
        )
        # A scale ends where most columns end, if many answers are there.
        top = np.sort([x[-1] for x in columns])[3 * (len(columns) - 1) // 4]
        at_top = sum(len(x) - np.searchsorted(x, top) for x in columns if x[-1] == top)
        levels = [x[np.append(True, x[1:] > x[:-1])] for x in columns]
        short = (x for x in levels if 2 < len(x) <= STEPS)
        scales = {(x[0], x[-1]) for x in short if x[-1] - x[-2] == np.diff(x).min()}
        has_abundances = side > 0 and np.mean(list(map(_is_abundance, columns, levels))) > _ABUNDANT
        table = _Side(side, usual, top if at_top >= 15 else np.nan, scales, bool(has_abundances))
        for j, column in turned.items():
            for suspect in _ends(j, column, table):
                if _is_code(suspect.first) or not (heavy_tails and suspect.is_apart):
                    yield suspect


def _is_abundance(column: np.ndarray, levels: np.ndarray) -> bool:
    """Whether a sorted column varies by multiples, even without three values that may be codes."""
    if column[0] < 0 or len(levels) < 6:
        return False
    return bool(levels[-4] > _REACH * (column[len(column) // 2] + np.diff(levels).min()))


def _tail_index(column: np.ndarray) -> tuple[float, float]:
    """Return Hill's index of a sorted column's upper tail, and the origin of its distances."""
    n, middle = len(column), column[(len(column) - 1) // 2]
    below = np.searchsorted(column, column[-1])
    step = column[-1] - column[below - 1] if 0 < below < n - 1 else 0.0
    offset = max(0.1 * (middle - column[n // 10]), 0.05 * (column[-1] - middle), step, 1e-100)
    top = column[-min(11, max(n // 5, 2)) :] - middle + offset
    # Ties hide the spacing, and say the less about the tail the fewer they are.
    hidden = step / top[-1] / np.sqrt(n - below)
    return max(np.log(top[1:] / top[0]).mean(), hidden, 0.01), column[-1] - top[-1]


def _ends(j: int, column: np.ndarray, table: _Side) -> Iterator[Suspect]:
    """Weigh the values at the top of a column, which is sorted after turning it to that side."""
    n, side = len(column), table.side
    starts = np.concatenate([[0], np.flatnonzero(column[1:] > column[:-1]) + 1])
    levels = column[starts]
    gaps = levels[1:] - levels[:-1]
    # A code at the other end is no part of the range.
    inner = next((x for x in levels[:-2] if abs(x) < 10 or not _is_code(side * x)), levels[0])
    step, last = gaps.min(), len(levels) - 1
    is_wide = gaps > np.maximum(1.5 * step, 0.2 * (levels[:-1] - inner))
    coded = (k for k in range(max(last - 2, 1), last) if _is_code(side * levels[k]))
    for k in sorted({*(np.flatnonzero(is_wide) + 1), *coded, last}):
        # So far from the end only codes are suspected, and wide tables have many such gaps.
        if k < last - _OUTERMOST and not _is_code(side * levels[k]):
            continue
        value, edge, gap, count = side * levels[k], levels[k - 1], gaps[k - 1], n - starts[k]
        rest, span = column[: starts[k]], edge - inner
        is_signed = side < 0 and value < 0 <= -edge and gap > 1.5 * step
        # A lone 99 among ages up to 65 is real, as is 8 among fractions. Codes lie away from 0.
        is_near = (10 < value < 2 * edge or (-9 < value < 10 and edge % 1 > 0)) and count < 3
        is_near = (is_near or (count == 1 and gap < 0.3 * span)) and not is_signed
        # Abundances vary by multiples, so the size of a gap says little, and a lone 99 is real.
        is_skewed = table.has_abundances and column[0] >= 0 and column[n // 2] < edge / 2
        is_near |= is_skewed and count == 1 and value < 100
        customary = side * value > 0 and not is_near and all(_is_code(side * x) for x in levels[k:])
        if customary and ((is_signed and value <= -7) or (abs(value) > 98 and gap > _FAR * span)):
            yield Suspect(j, side, value, np.inf, True)
            continue
        if span <= 0 or k < last - _OUTERMOST:
            continue
        ratio = gap / (span + step)
        # Many values beyond a gap are a second mode, or the start of a tail.
        is_mode = count > 0.1 * n and k < last - 3 * (customary or ratio > _FAR / 2)
        is_mode |= count > 0.25 * n and k < last and levels[0] == -levels[-1]
        is_mode |= count > 0.9 * n and k < last and not customary
        is_tail = k > 12 and not customary and gap < 0.5 * (levels[-1] - levels[k])
        is_apart = (is_wide[k - 1] or (customary and is_signed)) and not (is_mode or is_tail)
        # An item can skip one step of a scale that others fill, or several where it thins out.
        is_thin = starts[k] - starts[k - 1] < max(_RARE * n, 3)
        if k == last and gap < span and (gap <= 2 * step or is_thin):
            is_apart &= not any(low <= inner and high == levels[k] for low, high in table.scales)
        at_bound = edge == table.bound and rest[-2] == edge
        if is_apart:
            index, origin = _tail_index(rest)
            ties = np.searchsorted(column, levels[k], "right") - starts[k]
            index = max(index, (index + table.tail) / 2)
            t = ties * np.log1p(gap / max(edge - origin, step)) / index
            ratio = np.log1p(ratio) if is_skewed and not customary else ratio
            odds = max(min(np.inf if at_bound else 20 * np.log1p(t / 20), 4 + 4 * ratio), ratio)
            if customary:
                odds += min(np.log(abs(value) / min(step, 1)), 8) + 3 * is_signed + 3 * at_bound
            is_scheme = count > 1 and 1.5 * step < gaps[k - 2] > gap / 4 and k < 8
            is_floor = not customary and count >= 5 and (value == 0 or count > _COMMON * n)
            odds = min(odds, _EXPLAINED + ratio) if is_scheme or is_floor else odds
            odds = np.inf if ratio > _FAR and odds > 12 and value != 0 else odds
        # Without its end, an item must still vary in more than a few rows to be judged.
        elif k == last and count >= 3 and starts[k] - np.diff(starts).max() > 2 * _RARE * n:
            # A value is likelier a code if the other items lack it, and less so if it is common.
            odds = _ADJOINING + 2.5 * at_bound - 20 * np.clip(count / n - _COMMON, 0, 0.3)
        else:
            continue
        if (customary and is_apart) or rest.var() * len(rest) < (1 - _MATERIAL) * column.var() * n:
            yield Suspect(j, side, value, odds, is_apart)


def _spikes(ordered: np.ndarray) -> list[float]:
    """Return the long codes amid a column that occur far more often than the 20 nearest values."""
    if ordered[0] > -99 and ordered[-1] < 999:
        return []
    levels, counts = np.unique(ordered, return_counts=True)
    return [
        levels[k]
        for k in np.flatnonzero((counts >= 5) & ((levels <= -99) | (levels >= 999)))
        if _is_code(levels[k]) and len(levels) > 10
        if counts[k] >= 5 * np.sort(counts[max(k - 10, 0) : k + 11])[-2]
    ]


def _convicted(
    found: Iterator[Suspect], values: np.ndarray, ranks: np.ndarray, n_items: int
) -> Iterator[Suspect]:
    """Yield the suspects with enough evidence, alone or with the same value in other columns."""
    groups: dict[tuple[int, float], list[Suspect]] = defaultdict(list)
    for suspect in found:
        groups[suspect.side, suspect.first].append(suspect)
    needed, scores = np.log(n_items / _LEVEL), standardised(ranks)
    told = predicted(scores, np.arange(scores.shape[1]))
    for (side, first), group in groups.items():
        columns = np.array([suspect.column for suspect in group])
        own = values[:, columns]
        held = side * own >= side * first
        # A shortcut for wide tables: no cell's vote exceeds 5.
        if max(suspect.odds for suspect in group) + 5 * held.sum() <= needed:
            continue
        # A code in one item would vouch for the same code in another.
        rest, z = np.where(held, np.nan, ranks[:, columns]), scores.copy()
        z[:, columns] = standardised(rest)
        guess = predicted(z, columns)
        blanked, given = (_votes(side * rest, side * x, held) for x in (guess, told[:, columns]))
        # Blanking a real end everywhere weakens the guess, which makes that end look harmful. So
        # the item must also gain on the table as it stands.
        before = np.maximum(_correlation(own, guess), _correlation(own, told[:, columns]))
        harm = _correlation(np.where(held, np.nan, own), guess) - before
        # The cells of one row share their evidence.
        pooled = np.sum(blanked.sum(axis=1) / np.sqrt(np.maximum(held.sum(axis=1), 1)))
        is_shared = harm.mean() > _HARM and not _are_extreme(z, held.sum(axis=1))
        # Blanking a common answer distorts the other items, so they must agree as they stand.
        if held.mean() > _COMMON and given.sum() <= 0:
            pooled = min(pooled, 0)
        least = _HARM_IF_REAL_ELSEWHERE if pooled < 0 and len(group) > 2 else _HARM
        for k, (suspect, alone) in enumerate(zip(group, given.sum(axis=0), strict=True)):
            if suspect.is_apart:
                votes = max(alone + min(pooled, 0), pooled)
            else:
                # What is a code in the others may be an answer in this item.
                is_answer = harm[k] < 0 and alone < -needed
                votes = pooled if is_shared and not is_answer else 0
                is_harmful = harm[k] > least and held[:, k].mean() > _RARE
                if alone > max(votes, 0) and is_harmful and not _are_extreme(z, held[:, k]):
                    votes = alone
            if suspect.odds + votes > needed:
                yield suspect


def _are_extreme(z: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the weighted rows favour both ends of the other items, as some people do."""
    answers = np.count_nonzero(z, axis=1)
    spread = standardised(np.sum(z**2, axis=1) / np.where(answers, answers, np.nan))
    return bool(weights @ spread > _STYLE * weights.sum() + np.sqrt(np.sum(weights**2)))


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the correlation of each column of `a` with the same column of `b`."""
    both = ~np.isnan(a + b)
    a, b = (standardised(np.where(both, x, np.nan)) for x in (a, b))
    return np.sum(a * b, axis=0) / np.maximum(both.sum(axis=0), 1)


def _votes(own: np.ndarray, guess: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Return each held cell's log odds that its row is average, and not as extreme as its value.

    With r the correlation of an item and its `guess` in the other rows, a real end value moves
    the guess by s = 1.6 r or more, and a code leaves it at 0. The log odds are s (s / 2 - guess).
    """
    rest, held = ~np.isnan(own + guess), held & ~np.isnan(guess)
    count, n_held = np.maximum(rest.sum(axis=0), 1), held.sum(axis=0)
    guess = guess - np.sum(guess, axis=0, where=rest) / count
    shift = _END * np.maximum(_correlation(own, guess) - 0.5 / np.sqrt(count), 0)
    guess = np.where(held, np.clip(guess, -2, 3), 0.0)
    # Rows that are more extreme still speak for the value, even where r is hidden.
    shift = np.maximum(shift, guess.sum(axis=0) / (n_held + 2))
    return held * shift * (shift / 2 - guess) * count / (count + n_held)
